"""The SQL backend: tables and queries in common, and a dialect each for SQLite and PostgreSQL."""
