"""Proposals, and the filters and rules over them. Nothing here does I/O."""
