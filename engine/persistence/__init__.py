"""What a run stores, when, and what it must never store."""
