"""The checkpointers that a graph is given while the console acts through it."""

from __future__ import annotations

import asyncio
import copy
import os
import sqlite3
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any, Final

from langgraph.checkpoint.base import BaseCheckpointSaver, CheckpointTuple

from pausepoint.console.backends.langgraph.classes import CheckedSerializer
from pausepoint.engine.checkpoint.records import Write
from pausepoint.engine.checkpoint.secrets import without_credentials
from pausepoint.engine.errors import StorageError, missing_extra
from pausepoint.storage.langgraph import LangGraphReader, checkpointer_errors, open_file

LOCK_WAIT: Final = 30.0


def create_file(path: str) -> LangGraphReader:
    """Make a database for LangGraph's SQLite saver, readable by its owner only."""
    try:
        os.makedirs(os.path.dirname(os.path.abspath(path)), exist_ok=True)
        os.close(os.open(path, os.O_WRONLY | os.O_CREAT, 0o600))
        with closing(sqlite3.connect(path, timeout=LOCK_WAIT)) as connection:
            _sqlite_saver(connection).setup()
    except (OSError, sqlite3.Error) as error:
        raise StorageError(f"Cannot create {path}: {error}.") from None
    return open_file(path)


@contextmanager
def connected(reader: LangGraphReader, graph: Any, *, to_write: bool = False) -> Iterator[Any]:
    """LangGraph's own checkpointer for a database. `to_write` first proves it writable."""
    with ExitStack() as opened:
        if reader.path:
            saver = opened.enter_context(_file_saver(reader, to_write))
        elif reader.checkpointer is not None:
            saver = copy.copy(reader.checkpointer)
        else:
            saver = opened.enter_context(_postgres_saver(reader, to_write))
        # The graph's serializer holds the key, if the app encrypts its checkpoints.
        saver.serde = CheckedSerializer(getattr(graph.checkpointer, "serde", saver.serde), graph)
        yield saver


@contextmanager
def _file_saver(reader: LangGraphReader, to_write: bool) -> Iterator[Any]:
    assert reader.path
    try:
        connection = connect_file(reader.path)
    except sqlite3.Error as error:
        raise StorageError(f"Cannot open {reader.location}: {error}.") from None
    try:
        try:
            connection.execute(
                "DELETE FROM writes WHERE 0" if to_write else "PRAGMA query_only = 1"
            )
            connection.rollback()
        except sqlite3.Error as error:
            raise _unwritable(reader, error) from None
        yield _sqlite_saver(connection)
    finally:
        # Only a connection that may write, if it is the last, folds the log back into the file.
        with reader.released():
            connection.close()


def connect_file(path: Path) -> sqlite3.Connection:
    """A connection as LangGraph's savers and stores want it, which creates no file."""
    uri = f"{path.resolve().as_uri()}?mode=rw"
    return sqlite3.connect(uri, uri=True, timeout=LOCK_WAIT, check_same_thread=False)


def _sqlite_saver(connection: sqlite3.Connection) -> Any:
    try:
        from langgraph.checkpoint.sqlite import SqliteSaver
    except ImportError:
        raise StorageError(str(missing_extra("Acting on a LangGraph file", "langgraph"))) from None
    return SqliteSaver(connection)


@contextmanager
def _postgres_saver(reader: LangGraphReader, to_write: bool) -> Iterator[Any]:
    with connect_postgres(str(reader.conninfo)) as connection:
        import psycopg
        from langgraph.checkpoint.postgres import PostgresSaver

        try:
            for table in ("checkpoints", "checkpoint_blobs", "checkpoint_writes") * to_write:
                connection.execute(f"INSERT INTO {table} SELECT * FROM {table} WHERE false")
        except psycopg.Error as error:
            raise _unwritable(reader, error) from None
        yield PostgresSaver(connection)


def connect_postgres(conninfo: str) -> Any:
    """A connection as LangGraph's savers and stores want it."""
    try:
        import langgraph.checkpoint.postgres  # noqa: F401
        import psycopg
        from psycopg.rows import dict_row
    except ImportError:
        raise StorageError(
            "Acting on LangGraph's PostgreSQL tables needs the package that the app uses for them. "
            "Nothing was changed. Run: pip install langgraph-checkpoint-postgres"
        ) from None
    try:
        return psycopg.connect(conninfo, autocommit=True, row_factory=dict_row)
    except psycopg.ProgrammingError:  # Its text would quote the password.
        raise StorageError("That is not a PostgreSQL URL. Nothing was changed.") from None
    except psycopg.Error as error:
        cause = without_credentials(str(error).partition("\n")[0])
        raise StorageError(f"Cannot reach PostgreSQL: {cause}. Nothing was changed.") from None


def _unwritable(reader: LangGraphReader, error: Exception) -> StorageError:
    return StorageError(f"Cannot write to {reader.location}: {error}. Nothing ran or was changed.")


class Proxy(BaseCheckpointSaver[Any]):
    """Passes calls on to another checkpointer, and serves async graphs with its sync calls."""

    def __init__(self, inner: Any) -> None:
        self.serde: Any = inner.serde
        self.inner = inner

    def as_stored(self, value: Any) -> Any:
        """A copy, as it would come back from the database."""
        return self.serde.loads_typed(self.serde.dumps_typed(value))

    def get_tuple(self, config: Any) -> CheckpointTuple | None:
        with checkpointer_errors(self.inner):
            saved: CheckpointTuple | None = self.inner.get_tuple(config)
        return saved

    def list(self, config: Any, **options: Any) -> Iterator[CheckpointTuple]:
        with checkpointer_errors(self.inner):
            return iter([*self.inner.list(config, **options)])

    def put(self, config: Any, checkpoint: Any, metadata: Any, new_versions: Any) -> Any:
        with checkpointer_errors(self.inner):
            return self.inner.put(config, checkpoint, metadata, new_versions)

    def put_writes(
        self, config: Any, writes: Sequence[Write], task_id: str, task_path: str = ""
    ) -> None:
        with checkpointer_errors(self.inner):
            self.inner.put_writes(config, writes, task_id, task_path)

    def get_delta_channel_history(self, **options: Any) -> Any:
        with checkpointer_errors(self.inner):
            return self.inner.get_delta_channel_history(**options)

    def get_next_version(self, current: Any, channel: None) -> Any:
        return self.inner.get_next_version(current, channel)

    def with_allowlist(self, extra_allowlist: Any) -> Proxy:
        """`CheckedSerializer` keeps that list."""
        return self

    async def aget_tuple(self, config: Any) -> CheckpointTuple | None:
        return await asyncio.to_thread(self.get_tuple, config)

    async def alist(self, config: Any, **options: Any) -> AsyncIterator[CheckpointTuple]:
        for saved in await asyncio.to_thread(self.list, config, **options):
            yield saved

    async def aput(self, *arguments: Any, **options: Any) -> Any:
        return await asyncio.to_thread(self.put, *arguments, **options)

    async def aput_writes(
        self, config: Any, writes: Sequence[Write], task_id: str, task_path: str = ""
    ) -> None:
        await asyncio.to_thread(self.put_writes, config, writes, task_id, task_path)

    async def aget_delta_channel_history(self, **options: Any) -> Any:
        return await asyncio.to_thread(self.get_delta_channel_history, **options)
