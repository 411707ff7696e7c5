"""The events of `stream`, made by an observer of the run."""
