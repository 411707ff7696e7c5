"""A saver for tests and scripts."""

from pausepoint.storage.sql.sqlite import SqliteSaver


class InMemorySaver(SqliteSaver):
    """Keeps threads for as long as it lives, with the same behaviour as a saver on disk."""

    def __init__(self, *, serde: None = None) -> None:
        super().__init__(":memory:", serde=serde)

    def close(self) -> None:
        """Do nothing: the threads stay readable after a `with` block."""
