"""State, triggers and tasks, and how one step leads to the next. Nothing here does I/O."""
