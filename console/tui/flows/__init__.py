"""What the keys that change something do, from the first dialog to the request."""
