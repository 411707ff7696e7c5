"""The five views of a thread."""
