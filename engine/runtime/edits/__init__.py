"""Changing a stored thread without running it."""
