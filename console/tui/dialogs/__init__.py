"""Modal screens. They are imported at the first key that needs one, not for the first screen."""
