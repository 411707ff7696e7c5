"""The default saver: one SQLite file, shared by the processes of one machine."""

from __future__ import annotations

import os
import sqlite3
import time
from _thread import RLock
from collections.abc import Callable, Collection, Hashable, Sequence
from contextlib import suppress
from typing import Any, Final, TypeVar
from weakref import WeakSet

from pausepoint.engine.errors import StorageError, refuse_unsupported
from pausepoint.storage.compact.backend import Change, Claim
from pausepoint.storage.compact.saver import CompactSaver
from pausepoint.storage.errors import claim_lost, closed, opened_read_only
from pausepoint.storage.sql import files, locks
from pausepoint.storage.sql.tables import CHANGES, SqlBackend

T = TypeVar("T")

_HOLDS: Final = "FROM pausepoint_threads WHERE key = ?1 AND token = ?2"
_STEP: Final = f"INSERT INTO pausepoint_checkpoints SELECT key, ?3, ?4, ?5 {_HOLDS}"
_CHECK: Final = f"SELECT 1 {_HOLDS}"
_FAILURES: Final = (sqlite3.Error, OSError, UnicodeDecodeError)


class SqliteSaver(CompactSaver):
    """Threads in a SQLite file, which the first run creates.

    `conn` is a path, `":memory:"`, or a `sqlite3.Connection`, of which only the path is used. A
    locked file is waited for, for up to `timeout` seconds.
    """

    def __init__(
        self,
        conn: str | os.PathLike[str] | sqlite3.Connection,
        *,
        serde: None = None,
        read_only: bool = False,
        timeout: float = 30.0,
    ) -> None:
        refuse_unsupported(serde=serde)
        if isinstance(conn, sqlite3.Connection):
            conn = tuple(conn.execute("PRAGMA database_list").fetchone())[2] or ":memory:"
        if not isinstance(conn, (str, os.PathLike)) or not os.fspath(conn):
            raise StorageError(
                "SqliteSaver needs the path of a file. It opens its own connection, which serves "
                'async code too: write SqliteSaver("runs.db").'
            )
        if "://" in (location := os.fspath(conn)) or location.startswith("file:"):
            raise StorageError(
                "SqliteSaver takes a path, not a URL. Nothing was created. For a server, use "
                "PostgresSaver or RedisSaver."
            )
        super().__init__(SqliteBackend(location, read_only, timeout))


def _is_busy(error: Exception) -> bool:
    code = getattr(error, "sqlite_errorcode", 0) & 0xFF
    return code in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_PROTOCOL)


class SqliteBackend(SqlBackend):
    """One connection, which threads take in turn and nobody holds while waiting."""

    _FIND = "instr"
    regrows = True

    def __init__(self, location: str, read_only: bool, timeout: float) -> None:
        self.location = location
        self._connection: sqlite3.Connection | None = None
        self._lock = RLock()
        self._read_only = read_only
        self._timeout = timeout
        self._closed = False
        self._opened = 0
        self._snapshot: tuple[int, bool] | None = None
        self._held: set[int] = set()
        self._path = None
        if location == ":memory:":
            self._connection = files.connect(None)
            self._cursor = self._connection.cursor()
            files.create_tables(self._connection, location)
        else:
            self._path = os.path.realpath(os.path.expanduser(location))
            _on_disk.add(self)
            self.exists()

    def _stamp(self) -> tuple[int, bool]:
        return os.stat(str(self._path)).st_ctime_ns, os.path.exists(f"{self._path}-wal")

    def _connect(self) -> sqlite3.Connection | None:
        """The connection, or None while there is no database."""
        if self._snapshot and self._snapshot != self._stamp():
            self._disconnect()
        if self._connection is None:
            if self._closed or self._path is None:
                raise closed(self.location)
            if opened := files.open_existing(self._path, self.location):
                self._connection, snapshot = opened
                self._cursor = self._connection.cursor()
                self._snapshot = self._stamp() if snapshot else None
                self._opened += 1
                self._file = locks.identity_of(self._path)
        return self._connection

    def _disconnect(self) -> None:
        connection, self._connection, self._snapshot = self._connection, None, None
        if connection:
            connection.close()

    def _patiently(self, work: Callable[..., T], *arguments: Any) -> T:
        started = pause = 0.0
        while True:
            try:
                with self._lock:
                    return work(*arguments)
            except _FAILURES as error:
                started = started or time.monotonic()
                if not _is_busy(error) or time.monotonic() - started >= self._timeout:
                    raise files.explain(error, self.location, self._timeout) from error
            # SQLite's own waits grow to 100 ms, in which busier writers starve this one.
            pause = min(pause * 2 or 0.0002, 0.004)
            time.sleep(pause)

    def _writer(self) -> sqlite3.Connection:
        if connection := self._connect():
            return connection
        raise self._removed()

    def _removed(self) -> StorageError:
        return StorageError(
            f"{self.location} was removed or replaced while it was open. Nothing more was stored. "
            "Open it again."
        )

    def exists(self) -> bool:
        return self._patiently(self._connect) is not None

    def setup(self) -> None:
        if self._read_only:
            raise opened_read_only(self.location)
        if not self.exists():
            self._patiently(files.create_file, self._path, self.location)
            self.exists()
        if self._snapshot:
            raise files.read_only(self.location)

    def close(self) -> None:
        with self._lock:
            self._closed = True
            self._disconnect()
        if self._path:
            locks.close(self._path)

    def __del__(self) -> None:
        self.close()

    def _select(self, sql: str, *parameters: Any) -> list[Any]:
        return self._patiently(self._fetch, sql, parameters)

    def _fetch(self, sql: str, parameters: Sequence[Any]) -> list[Any]:
        connection = self._connect()
        return connection.execute(sql, parameters).fetchall() if connection else []

    def _update(self, sql: str, *parameters: Any) -> int:
        return self._patiently(lambda: self._writer().execute(sql, parameters).rowcount)

    def version(self) -> Hashable:
        with self._lock:
            others = tuple(self._select("PRAGMA data_version"))
            return self._opened, others, self._connection and self._connection.total_changes

    def hold(self, token: int) -> None:
        if self._path is None:
            self._held.add(token)
        elif os.name != "posix":
            raise StorageError("Runs on a SQLite file need POSIX locks. On Windows, use WSL.")
        else:
            self._patiently(self._hold_on_disk, self._path, token)

    def _hold_on_disk(self, path: str, token: int) -> None:
        # SQLite would go on writing to a file that has lost its name.
        if locks.identity_of(path) != self._file:
            raise self._removed()
        locks.hold(path, token)

    def let_go(self, token: int) -> None:
        if self._path is None:
            self._held.discard(token)
        else:
            locks.let_go(token)
            if self._closed:
                locks.close(self._path)

    def dead(self, tokens: Collection[int]) -> set[int]:
        if self._path is None or not tokens:
            return set(tokens) - self._held
        return self._patiently(locks.dead, self._path, tokens)

    def commit(
        self, claim: Claim, changes: Sequence[Change], durable: bool, wait: bool = True
    ) -> bool:
        if self._lock.acquire(wait):
            try:
                return self._commit(claim, changes, durable)
            except _FAILURES as error:
                if not _is_busy(error):
                    raise files.explain(error, self.location, 0) from error
            finally:
                self._lock.release()
        return wait and self._patiently(self._commit, claim, changes, durable)

    def _commit(self, claim: Claim, changes: Sequence[Change], durable: bool) -> bool:
        connection = self._connection or self._writer()
        if connection.in_transaction:
            # The collector closed an abandoned stream in the middle of another run's commit.
            raise StorageError(f"The end of thread {claim.thread_id!r} was not stored. Retry it.")
        kind, fields = changes[0]
        if durable or kind != "checkpoint" or len(changes) > 1:
            self._transact(connection, claim, changes, durable)
            return True
        ns, name, row = fields
        # sqlite3 binds a bytearray at once, and for bytes first looks for an adapter.
        if self._cursor.execute(_STEP, (claim.key, claim.token, ns, name, bytearray(row))).rowcount:
            return True
        raise claim_lost(claim.thread_id)

    def _transact(
        self, connection: sqlite3.Connection, claim: Claim, changes: Sequence[Change], durable: bool
    ) -> None:
        execute, key = connection.cursor().execute, claim.key
        if durable:
            execute("PRAGMA synchronous = FULL")
        try:
            execute("BEGIN IMMEDIATE")
            kind, fields = changes[0]
            if kind == "checkpoint":
                holds, changes = execute(_STEP, (key, claim.token, *fields)).rowcount, changes[1:]
            else:
                holds = len(execute(_CHECK, (key, claim.token)).fetchall())
            if not holds:
                raise claim_lost(claim.thread_id)
            for kind, fields in changes:
                for statement in CHANGES[kind]:
                    execute(statement, (key, *fields))
            execute("COMMIT")
        finally:
            if connection.in_transaction:
                connection.rollback()
            if durable:
                execute("PRAGMA synchronous = NORMAL")

    def reclaim(self) -> None:
        # In small bites, so that other writers get their turn.
        while self._select("PRAGMA freelist_count") != [(0,)]:
            before = self._select("PRAGMA page_count")
            self._patiently(lambda: self._writer().executescript("PRAGMA incremental_vacuum(4096)"))
            if self._select("PRAGMA page_count") == before:
                break
        self._select("PRAGMA wal_checkpoint(TRUNCATE)")


_on_disk: WeakSet[SqliteBackend] = WeakSet()
_forking: list[SqliteBackend] = []


def _before_fork() -> None:
    """SQLite forbids carrying a connection into a child, so both sides open theirs afresh."""
    for backend in sorted(_on_disk, key=id):
        backend._lock.acquire()
        _forking.append(backend)
        with suppress(sqlite3.Error):
            backend._disconnect()


def _after_fork() -> None:
    backends = _forking.copy()
    _forking.clear()
    for backend in backends:
        backend._lock.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork
    )
