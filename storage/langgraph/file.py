"""The SQLite file of LangGraph's saver, opened so that it cannot be changed."""

from __future__ import annotations

import os
import sqlite3
from collections.abc import Hashable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, Final

from pausepoint.engine.errors import DamagedDataError, StorageError
from pausepoint.storage.langgraph.checkpoint import StoredCheckpoint, StoredWrite
from pausepoint.storage.langgraph.source import NotLangGraphError, SqlSource
from pausepoint.storage.langgraph.values import decode

_COLUMNS: Final = {
    "checkpoints": {"thread_id", "checkpoint_ns", "parent_checkpoint_id", "checkpoint", "metadata"},
    "writes": {"thread_id", "checkpoint_ns", "checkpoint_id", "task_id", "idx", "channel", "value"},
}
_LOCK_WAIT: Final = 10.0
_RECENT_ROWS: Final = 400
_PAGE: Final = 100


def is_langgraph_file(path: str | os.PathLike[str]) -> bool:
    """Whether a file has the tables of LangGraph's SQLite saver. Nothing is created."""
    if not os.path.isfile(path):
        return False
    try:
        with closing(FileSource(path)):
            return True
    except StorageError:
        return False


class FileSource(SqlSource):
    """Reads a file that its app may be writing.

    Even a read-only connection to a WAL database leaves `-wal` and `-shm` files behind, and fails
    in a read-only folder. So while no app has the file open it is read as immutable, and each
    query is repeated if the file turns out to have changed under it.
    """

    _connection: sqlite3.Connection | None

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path: Path = Path(os.path.realpath(path))
        self.location = os.fspath(path)
        self._journals = (f"{self.path}-wal", f"{self.path}-journal")
        super().__init__()
        self._opened_as: tuple[int, ...] = ()
        self._openings = 0
        self._last_rows: dict[str, tuple[Any, ...]] = {}
        self._row_count: int | None = None
        self._checked: Hashable = None
        try:
            self._check_tables()
            self._has_paths = "task_path" in self._columns("writes")
        except StorageError:
            self.close()
            raise

    def load(
        self, thread_id: str, ns: str, checkpoint_id: str | None = None, *, outline: bool = False
    ) -> StoredCheckpoint | None:
        named = () if checkpoint_id is None else (checkpoint_id,)
        with self.unchanging():
            rows = self._query(
                "SELECT CAST(checkpoint_id AS TEXT), CAST(parent_checkpoint_id AS TEXT), type,"
                " CAST(checkpoint AS BLOB), CAST(metadata AS BLOB) FROM checkpoints"
                f" WHERE thread_id = ? AND checkpoint_ns = ? {'AND checkpoint_id = ?' * len(named)}"
                " ORDER BY checkpoint_id DESC LIMIT 1",
                (thread_id, ns, *named),
            )
            if not rows:
                return None
            identity, parent, tag, checkpoint, metadata = rows[0]
            path = "task_path" if self._has_paths else "''"
            writes = self._query(
                f"SELECT task_id, {path}, channel, type, CAST(value AS BLOB) FROM writes"
                " WHERE thread_id = ? AND checkpoint_ns = ? AND checkpoint_id = ?"
                " ORDER BY rowid",
                (thread_id, ns, identity),
            )
        place = (thread_id, ns, identity, parent)
        with self.naming_damage(thread_id, identity):
            return StoredCheckpoint.parse(
                place,
                self.decode_state(tag, checkpoint, outline=outline),
                decode("json", metadata or b"{}"),
                [
                    StoredWrite(str(task), str(path), str(channel), self.decode(tag, value))
                    for task, path, channel, tag, value in writes
                ],
            )

    def history(
        self, thread_id: str, ns: str | None, before: str | None, limit: int | None
    ) -> list[tuple[str, str]]:
        given = {"thread_id = ?": thread_id, "checkpoint_ns = ?": ns, "checkpoint_id < ?": before}
        terms = {term: value for term, value in given.items() if value is not None}
        return self._query(
            "SELECT CAST(checkpoint_ns AS TEXT), CAST(checkpoint_id AS TEXT) FROM checkpoints"
            f" WHERE {' AND '.join(terms)} ORDER BY checkpoint_id DESC LIMIT ?",
            (*terms.values(), -1 if limit is None else limit),
        )

    def first_id(self, thread_id: str) -> str | None:
        query = "SELECT min(checkpoint_id) FROM checkpoints WHERE thread_id=? AND checkpoint_ns=''"
        return str(self._query(query, (thread_id,))[0][0])

    def recent_threads(self) -> list[str]:
        query = "SELECT thread_id FROM checkpoints ORDER BY rowid DESC LIMIT ?"
        return list(dict.fromkeys(str(row[0]) for row in self._query(query, (_RECENT_ROWS,))))

    def all_threads(self) -> Iterator[list[str]]:
        """No cursor stays open, since that would stop the app from emptying its log."""
        query = (
            "SELECT ifnull(CAST(thread_id AS BLOB), x'') FROM checkpoints"
            " WHERE thread_id >= CAST(? AS TEXT) AND thread_id < x''"
            " GROUP BY thread_id ORDER BY thread_id LIMIT ?"
        )
        start = b""
        while page := self._query(query, (start, _PAGE)):
            yield [row[0].decode(errors="replace") for row in page]
            if (last := max(row[0] for row in page)) < start:
                raise self._explain(sqlite3.DatabaseError("its index is out of order"))
            start = last + b"\0"
        # Counted this late because it reads the whole index, which a first screen must not.
        with self._lock:
            if self._row_count is None:
                self._row_count = self._rows_up_to_last()

    def changed_threads(self) -> list[str] | None:
        """Rows are added at the end of a table, also those that replace one."""
        with self.unchanging():
            if (token := self.change_token()) == self._checked:
                return []
            self._checked = token
            changed = self._threads_of_new_rows()
            for table in _COLUMNS:
                query = f"SELECT rowid, thread_id, checkpoint_id FROM {table} ORDER BY rowid DESC"
                self._last_rows[table] = next(iter(self._query(f"{query} LIMIT 1")), (0,))
            if self._row_count is not None:
                self._row_count = self._rows_up_to_last()
            return changed

    def change_token(self) -> Hashable:
        with self._lock:
            version = self._query("PRAGMA data_version")[0][0]
            return self._openings, version

    def _end_snapshot(self) -> None:
        if self._connection:
            self._connection.rollback()

    @contextmanager
    def released(self) -> Iterator[None]:
        with self._lock:
            self.close()
            yield

    def _check_tables(self) -> None:
        if "thread_ts" in self._columns("checkpoints"):
            raise StorageError(
                f"{self.location} was written by LangGraph 0.1, whose layout neither Pausepoint "
                "nor today's LangGraph reads. It was not changed. Files from 0.2 on can be opened."
            )
        if any(not needed <= self._columns(table) for table, needed in _COLUMNS.items()):
            raise NotLangGraphError(
                f"{self.location} is not a LangGraph database. It was not changed."
            )

    def _columns(self, table: str) -> set[str]:
        return {row[1] for row in self._query(f"PRAGMA table_info({table})")}

    def _threads_of_new_rows(self) -> list[str] | None:
        if not self._last_rows or self._row_count not in (None, self._rows_up_to_last()):
            return None
        threads: dict[str, None] = {}
        for table, last in self._last_rows.items():
            query = f"SELECT rowid, thread_id, checkpoint_id FROM {table} WHERE rowid >= ?"
            rows = self._query(f"{query} ORDER BY rowid", last[:1])
            # After a deletion, row numbers are used again. A replaced write only moves on.
            if last[0] and not (rows and any(row[1:] == last[1:] for row in rows)):
                return None
            threads.update((str(row[1]), None) for row in rows)
        return list(threads)

    def _rows_up_to_last(self) -> int:
        """It falls when threads are deleted. Counting all rows is much the faster query."""
        query = (
            "SELECT (SELECT count(*) FROM checkpoints)"
            " - (SELECT count(*) FROM checkpoints WHERE rowid > ?)"
        )
        return int(self._query(query, self._last_rows.get("checkpoints", (0,))[:1])[0][0])

    def _query(self, sql: str, parameters: tuple[Any, ...] = ()) -> list[Any]:
        with self._lock:
            while True:
                try:
                    connection = self._connect()
                    if self._in_snapshot and not connection.in_transaction:
                        connection.execute("BEGIN")
                    rows = connection.execute(sql, parameters).fetchall()
                except UnicodeEncodeError:
                    return []  # No stored id has a lone surrogate.
                except (sqlite3.Error, UnicodeDecodeError) as error:
                    if self._identity() == self._opened_as:
                        raise self._explain(error) from None
                else:
                    if self._identity() == self._opened_as:
                        return rows
                self.close()

    def _identity(self) -> tuple[int, ...]:
        """Which file this is and, unless an app has it open, which state of it."""
        try:
            status = os.stat(self.path)
        except OSError as error:
            raise StorageError(f"Cannot read {self.location}: {error.strerror}.") from None
        if any(map(os.path.exists, self._journals)):
            return (status.st_ino,)
        return status.st_ino, status.st_size, status.st_mtime_ns

    def _connect(self) -> sqlite3.Connection:
        if self._connection is None:
            self._opened_as = self._identity()
            self._openings += 1
            mode = "mode=ro" if len(self._opened_as) == 1 else "mode=ro&immutable=1"
            self._connection = sqlite3.connect(
                f"{self.path.as_uri()}?{mode}",
                uri=True,
                timeout=_LOCK_WAIT,
                isolation_level=None,
                check_same_thread=False,
            )
            self._connection.text_factory = lambda data: data.decode(errors="replace")
        return self._connection

    def _explain(self, error: Exception) -> StorageError:
        code = getattr(error, "sqlite_errorcode", sqlite3.SQLITE_CORRUPT) & 0xFF
        if code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
            return DamagedDataError(f"{self.location} is damaged: {error}. It was not changed.")
        return StorageError(f"Cannot read {self.location}: {error}. It was not changed.")
