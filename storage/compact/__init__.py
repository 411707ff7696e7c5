"""The storage logic that SQLite, PostgreSQL and Redis share.

A checkpoint is a `Row` that holds what changed since its parent, and now and then everything. A
large value is a rope: ranges of append-only strands of bytes, which later values share. A
`Backend` stores rows and the pieces of strands without looking inside them.
"""
