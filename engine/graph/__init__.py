"""What a graph is: its schema, its builder and its compiled form."""
