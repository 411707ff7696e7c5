"""What a reviewer does to a stored thread: decide, edit, go back in time, and look."""
