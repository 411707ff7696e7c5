"""The effects that a run yields, and the two drivers that carry them out."""
