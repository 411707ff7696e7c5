"""What programs call: `StateGraph`, the compiled graph, and the functional API."""
