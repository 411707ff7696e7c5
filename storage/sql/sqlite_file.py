"""One saver's connection to a SQLite database, and the locks that it holds there."""

from __future__ import annotations

import atexit
import os
import sqlite3
import sys
import time
from _thread import RLock
from collections.abc import Callable, Collection, Hashable, Sequence
from contextlib import AbstractContextManager, suppress
from typing import Any, Final, TypeVar
from weakref import WeakSet

from pausepoint.engine.errors import StorageError
from pausepoint.storage.errors import closed
from pausepoint.storage.sql import files, lockfile
from pausepoint.storage.sql.locks import Locks, MemoryLocks

T = TypeVar("T")

_FAILURES: Final = (sqlite3.Error, OSError, UnicodeDecodeError)


class SqliteFile:
    """Threads take the connection in turn, through `patiently`, and nobody holds it while waiting.

    A file that may not be written, and has no write-ahead log, is opened as a snapshot. That is
    opened again whenever the file has changed.
    """

    def __init__(self, location: str, timeout: float) -> None:
        self.location = location
        self.path = (
            None if location == ":memory:" else os.path.realpath(os.path.expanduser(location))
        )
        self.openings = 0
        """Changes whenever the connection closes or opens, perhaps to another file."""
        self._timeout = timeout
        self._turn = RLock()
        self._closed = False
        self._cursor: sqlite3.Cursor | None = None
        self._snapshot: tuple[int, bool] | None = None
        self._locks: Locks | MemoryLocks | None = None
        self._writer: AbstractContextManager[None] | None = None
        self._held: dict[int, tuple[int, ...]] = {}
        """The bytes that are locked for each of this saver's tokens."""
        if self.path:
            _on_disk.add(self)
        else:
            self._cursor, self._locks = files.connect(None).cursor(), MemoryLocks()
            files.create_tables(self._cursor.connection, location)

    def close(self) -> None:
        with self._turn:
            self._closed = True
            self._disconnect()
            # A run's node may still be at work, so its claim lasts until it lets go.
            if self._locks and not self._held:
                self._locks.close()
                self._locks = None

    def __del__(self, is_finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
        if is_finalizing():  # Modules may be empty by now, and the system frees the locks.
            return
        for token in [*self._held]:
            self.let_go(token)
        self.close()

    @property
    def is_snapshot(self) -> bool:
        return self._snapshot is not None

    def _stamp(self) -> tuple[int, bool]:
        return os.stat(str(self.path)).st_ctime_ns, os.path.exists(f"{self.path}-wal")

    def _connect(self) -> sqlite3.Cursor | None:
        """None while there is no database."""
        if self._snapshot and self._snapshot != self._stamp():
            self._disconnect()
        if self._cursor is None:
            if self._closed or self.path is None:
                raise closed(self.location)
            if files.has_content(self.path, self.location):
                try:
                    self._open(self.path)
                except BaseException:
                    self._disconnect()
                    raise
        return self._cursor

    def _open(self, path: str) -> None:
        locks = self._locks
        if not isinstance(locks, Locks) or locks.has_moved():
            if locks:
                locks.close()
            locks = self._locks = Locks(path, self.location)
        locks.connect()
        opened = files.open_existing(path, self.location)
        if opened is None:
            locks.disconnect()
            return
        connection, is_snapshot = opened
        self._cursor = connection.cursor()
        self._snapshot = self._stamp() if is_snapshot else None
        self.openings += 1
        if not is_snapshot and connection.execute("PRAGMA journal_mode").fetchall() == [("wal",)]:
            locks.keep_log()

    def _disconnect(self) -> None:
        with suppress(StorageError, OSError):
            # SQLite would leave the log behind, under the file's old name.
            if self._cursor and self._locks and not self._snapshot and self._locks.has_moved():
                self.empty_log()
        cursor, self._cursor, self._snapshot, self._writer = self._cursor, None, None, None
        self.openings += 1
        if self._locks:
            self._locks.disconnect()
        if cursor:
            cursor.connection.close()

    def _gone(self) -> StorageError:
        return StorageError(
            f"{self.location} was renamed, removed or replaced while it was open. Nothing more was "
            "stored. Open it again."
        )

    # Taking turns.

    def patiently(self, work: Callable[..., T], *arguments: Any) -> T:
        """Do it in this thread's turn, and again for as long as the file is locked."""
        started = pause = 0.0
        while True:
            try:
                with self._turn:
                    return work(*arguments)
            except _FAILURES as error:
                started = started or time.monotonic()
                if not files.is_busy(error) or time.monotonic() - started >= self._timeout:
                    raise files.explain(error, self.location, self._timeout) from error
            # SQLite's own waits grow to 100 ms, in which busier writers starve this one.
            pause = min(pause * 2 or 0.0002, 0.004)
            time.sleep(pause)

    def write(
        self, work: Callable[..., T], arguments: Sequence[Any], wait: bool = True
    ) -> T | None:
        """Call `work` with a cursor and the arguments, as the file's one writer.

        Without `wait`, return None if it would mean waiting. Every step of a run comes this way,
        so the first try is made here, without the calls that `patiently` takes.
        """
        if self._writer and self._turn.acquire(False):
            try:
                cursor, writer = self._cursor, self._writer
                if cursor and writer and not cursor.connection.in_transaction:
                    with writer:
                        return work(cursor, *arguments)
            except _FAILURES as error:
                if not files.is_busy(error):
                    raise files.explain(error, self.location, 0) from error
            finally:
                self._turn.release()
        return self.patiently(self._write, work, arguments) if wait else None

    # Statements, each within a turn.

    def fetch(self, sql: str, parameters: Sequence[Any] = ()) -> list[Any]:
        cursor = self._connect()
        return cursor.connection.execute(sql, parameters).fetchall() if cursor else []

    def _write(self, work: Callable[..., T], arguments: Sequence[Any]) -> T:
        cursor, writer = self._start_writing()
        if cursor.connection.in_transaction:
            # The collector closed an abandoned stream in the middle of another run's commit.
            raise StorageError("The end of an abandoned run was not stored. Retry its thread.")
        with writer:
            return work(cursor, *arguments)

    def _start_writing(self) -> tuple[sqlite3.Cursor, AbstractContextManager[None]]:
        cursor = self._connect()
        if cursor is None or self._locks is None:
            raise self._gone()
        writer = self._writer = self._writer or self._locks.writer()
        return cursor, writer

    def version(self) -> Hashable:
        by_others = tuple(self.fetch("PRAGMA data_version"))
        return self.openings, by_others, self._cursor and self._cursor.connection.total_changes

    def empty_log(self) -> None:
        self.write(sqlite3.Cursor.executescript, ["PRAGMA wal_checkpoint(TRUNCATE)"])

    # Tokens, each within a turn but for `let_go`, which an event loop must not wait for.

    def hold(self, token: int, *others: int) -> bool:
        """Lock a new token and some other bytes, or none if one of them is taken."""
        self._start_writing()
        # SQLite would go on writing to a file that has lost its name.
        if self._locks is None or self._locks.has_moved():
            raise self._gone()
        self._held[token] = ()
        try:
            for byte in (*others, token):
                if not self._locks.hold(byte):
                    return False
                self._held[token] = byte, *self._held[token]
            return True
        finally:
            if token not in self._held[token]:
                self.let_go(token)

    def let_go(self, token: int) -> None:
        locks = self._locks
        for byte in self._held.pop(token, ()):
            if locks:
                locks.let_go(byte)
        if self._closed:
            self.close()

    def dead(self, tokens: Collection[int]) -> set[int]:
        self._connect()
        return {token for token in tokens if not (self._locks and self._locks.is_alive(token))}

    def has_old_claims(self) -> bool:
        return bool(self._locks and self._locks.has_old_claims())


_on_disk: WeakSet[SqliteFile] = WeakSet()
_forking: list[SqliteFile] = []


def _before_fork() -> None:
    """SQLite forbids carrying a connection into a child, so both sides open theirs afresh."""
    for file in sorted(_on_disk, key=id):
        file._turn.acquire()
        _forking.append(file)
        with suppress(sqlite3.Error):
            file._disconnect()


def _after_fork() -> None:
    waiting = _forking.copy()
    _forking.clear()
    for file in waiting:
        file._turn.release()


def _after_fork_in_child() -> None:
    lockfile.forget_all()
    for file in _forking:
        file._locks, file._held = None, {}
    _after_fork()


@atexit.register
def _at_exit() -> None:
    """Have SQLite move its log into the database. A later exit handler can still use the saver."""
    for file in [*_on_disk]:
        with file._turn, suppress(sqlite3.Error):
            file._disconnect()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork_in_child
    )
