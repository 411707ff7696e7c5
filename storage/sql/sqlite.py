"""The default saver: one SQLite file, shared by the processes of one machine."""

from __future__ import annotations

import os
import sqlite3
import time
from _thread import RLock
from collections.abc import Callable, Collection, Hashable, Sequence
from contextlib import AbstractContextManager, suppress
from functools import cache
from typing import Any, Final, TypeVar
from weakref import WeakSet

from pausepoint.engine.checkpoint.threads import login_name
from pausepoint.engine.errors import StorageError, refuse_unsupported
from pausepoint.storage.compact.backend import (
    FORMAT_VERSION,
    Change,
    Claim,
    PutCheckpoint,
    PutThread,
    new_token,
)
from pausepoint.storage.compact.listing import Listing
from pausepoint.storage.compact.saver import CompactSaver
from pausepoint.storage.errors import busy, claim_lost, closed, opened_read_only
from pausepoint.storage.location import is_connection_string
from pausepoint.storage.sql import files, lockfile
from pausepoint.storage.sql.changes import statements
from pausepoint.storage.sql.locks import Locks, MemoryLocks, byte_of
from pausepoint.storage.sql.tables import SqlBackend, Transaction

T = TypeVar("T")

_HOLDS: Final = "FROM pausepoint_threads WHERE key = ? AND token = ?"
_STEP: Final = f"INSERT INTO pausepoint_checkpoints SELECT key, ?, ?, ? {_HOLDS}"
_CHECK: Final = f"SELECT 1 {_HOLDS}"
_ADD: Final = "INSERT OR IGNORE INTO pausepoint_threads (thread_id, token) VALUES (?, ?)"
_SWAP: Final = "UPDATE pausepoint_threads SET token = ? WHERE key = ? AND token = ?"
_ADD_TERM: Final = "INSERT INTO pausepoint_terms (thread, status, term, flags) VALUES (?, ?, ?, ?)"
_FAILURES: Final = (sqlite3.Error, OSError, UnicodeDecodeError)
_LONGEST_NAP: Final = 0.04
"""Between an idle worker's looks at the file. SQLite has no way to announce a commit."""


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
        location = os.fspath(conn)
        if "://" in location or location.startswith("file:") or is_connection_string(location):
            raise StorageError(
                "SqliteSaver takes a path, not a URL or a connection string. Nothing was created. "
                "For a server, use PostgresSaver or RedisSaver."
            )
        super().__init__(SqliteBackend(location, read_only, timeout))


@cache
def _user_name(user_id: int) -> str:
    """Unlike the login name, this does not come from the environment."""
    import pwd

    try:
        return pwd.getpwuid(user_id).pw_name
    except KeyError:  # A container's user id often has no name.
        return str(user_id)


class SqliteBackend(SqlBackend):
    """One connection, which threads take in turn and nobody holds while waiting."""

    _FIND = "instr"
    extends_pieces = True

    def __init__(self, location: str, read_only: bool, timeout: float) -> None:
        self.location = location
        self._connection: sqlite3.Connection | None = None
        self._locks: Locks | MemoryLocks | None = None
        self._lock = RLock()
        self._read_only = read_only
        self._timeout = timeout
        self._closed = self._current = False
        self._opened = 0
        self._snapshot: tuple[int, bool] | None = None
        self._writer: AbstractContextManager[None] | None = None
        self._held: dict[int, tuple[int, ...]] = {}
        """The bytes that are locked for each of this saver's tokens."""
        self._awaited: Hashable = None
        self._path = None
        if location == ":memory:":
            self._connection, self._locks = files.connect(None), MemoryLocks()
            self._cursor = self._connection.cursor()
            files.create_tables(self._connection, location)
        else:
            self._path = os.path.realpath(os.path.expanduser(location))
            _on_disk.add(self)
            try:
                self.stored_format()
            except BaseException:
                self.close()
                raise

    @property
    def account(self) -> str:
        return _user_name(os.geteuid()) if os.name == "posix" else login_name()

    # The connection.

    def _stamp(self) -> tuple[int, bool]:
        return os.stat(str(self._path)).st_ctime_ns, os.path.exists(f"{self._path}-wal")

    def _connect(self) -> sqlite3.Connection | None:
        """The connection, or None while there is no database."""
        if self._snapshot and self._snapshot != self._stamp():
            self._disconnect()
        if self._connection is None:
            if self._closed or self._path is None:
                raise closed(self.location)
            if files.has_content(self._path, self.location):
                try:
                    self._open(self._path)
                except BaseException:
                    self._disconnect()
                    raise
        return self._connection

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
        self._connection, snapshot = opened
        self._cursor = self._connection.cursor()
        self._snapshot = self._stamp() if snapshot else None
        self._opened += 1
        if not snapshot and self._cursor.execute("PRAGMA journal_mode").fetchall() == [("wal",)]:
            locks.keep_log()

    def _disconnect(self) -> None:
        if self._connection and self._locks and not self._snapshot:
            with suppress(StorageError, OSError):
                if self._locks.has_moved():
                    # SQLite would leave the log behind, under the file's old name.
                    self._empty_log()
        connection, self._connection, self._snapshot = self._connection, None, None
        self._current, self._writer = False, None
        if self._locks:
            self._locks.disconnect()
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
                if not files.is_busy(error) or time.monotonic() - started >= self._timeout:
                    raise files.explain(error, self.location, self._timeout) from error
            # SQLite's own waits grow to 100 ms, in which busier writers starve this one.
            pause = min(pause * 2 or 0.0002, 0.004)
            time.sleep(pause)

    def _writing(self) -> AbstractContextManager[None]:
        """For each statement that writes. Within it, `_cursor` is connected."""
        if self._writer is None:
            if not (self._connect() and self._locks):
                raise self._removed()
            self._writer = self._locks.writer()
        return self._writer

    def _removed(self) -> StorageError:
        return StorageError(
            f"{self.location} was renamed, removed or replaced while it was open. Nothing more was "
            "stored. Open it again."
        )

    def stored_format(self) -> int | None:
        if self._current:
            return FORMAT_VERSION
        rows = self.select("PRAGMA user_version")
        self._current = rows == [(FORMAT_VERSION,)] and not self._snapshot
        return int(rows[0][0]) if rows else None

    def setup(self) -> None:
        if self._read_only:
            raise opened_read_only(self.location)
        if self._current:
            return
        if self.stored_format() is None:
            self._patiently(files.create_file, self._path, self.location)
        outdated = not self.is_current()
        if self._snapshot:
            raise files.read_only(self.location)
        if outdated:
            self._migrate()

    def close(self) -> None:
        with self._lock:
            self._closed = True
            self._disconnect()
            # A run's node may still be at work, so its claim lasts until it lets go.
            if self._locks and not self._held:
                self._locks.close()
                self._locks = None

    def __del__(self) -> None:
        for token in [*self._held]:
            self.let_go(token)
        self.close()

    # Statements.

    def select(self, sql: str, *parameters: Any) -> list[Any]:
        return self._patiently(self._fetch, sql, parameters)

    def _fetch(self, sql: str, parameters: Sequence[Any]) -> list[Any]:
        connection = self._connect()
        return connection.execute(sql, parameters).fetchall() if connection else []

    def update(self, sql: str, *parameters: Any, durable: bool = False) -> int:
        if durable:
            return int(self._exclusively(lambda cursor: cursor.execute(sql, parameters).rowcount))
        return self._patiently(self._update, sql, parameters)

    def _update(self, sql: str, parameters: Sequence[Any]) -> int:
        with self._writing():
            return self._cursor.execute(sql, parameters).rowcount

    def _exclusively(self, work: Callable[[Transaction], Any]) -> Any:
        return self._patiently(self._transact, True, work)

    def _transact(self, durable: bool, work: Callable[..., T], *arguments: Any) -> T:
        with self._writing():
            cursor = self._cursor
            if durable:
                cursor.execute("PRAGMA synchronous = FULL")
            try:
                cursor.execute("BEGIN IMMEDIATE")
                result = work(cursor, *arguments)
                cursor.execute("COMMIT")
            finally:
                if cursor.connection.in_transaction:
                    cursor.connection.rollback()
                if durable:
                    cursor.execute("PRAGMA synchronous = NORMAL")
        return result

    def _add_terms(self, transaction: Transaction, key: int, listing: Listing) -> None:
        rows = [(key, listing.status, term, flags) for term, flags in listing.terms.items()]
        self._cursor.executemany(_ADD_TERM, rows)

    def _has_old_claims(self, transaction: Transaction) -> bool:
        return bool(self._locks and self._locks.has_old_claims())

    def _format_within(self, transaction: Transaction) -> int | None:
        return self.stored_format()

    def _upgrade_tables(self, transaction: Transaction) -> None:
        files.upgrade_tables(transaction.execute)

    def version(self) -> Hashable:
        with self._lock:
            others = tuple(self.select("PRAGMA data_version"))
            return self._opened, others, self._connection and self._connection.total_changes

    def wait(self, timeout: float) -> None:
        deadline, nap = time.monotonic() + timeout, 0.002
        while (left := deadline - time.monotonic()) > 0:
            time.sleep(min(nap, left))
            nap = min(nap * 2, _LONGEST_NAP)
            if (version := self.version()) != self._awaited:
                self._awaited = version
                return

    def reclaim(self) -> None:
        # In small bites, so that other writers get their turn.
        while self.select("PRAGMA freelist_count") != [(0,)]:
            before = self.select("PRAGMA page_count")
            self._patiently(self._run_script, "PRAGMA incremental_vacuum(4096)")
            if self.select("PRAGMA page_count") == before:
                break
        self._empty_log()

    def _empty_log(self) -> None:
        self._patiently(self._run_script, "PRAGMA wal_checkpoint(TRUNCATE)")

    def _run_script(self, sql: str) -> None:
        with self._writing():
            self._cursor.executescript(sql)

    # Claims.

    def claim(self, thread_id: str) -> Claim:
        """The thread's byte keeps others out, so the token can wait for the first commit."""
        self.setup()
        token = self._patiently(self._hold_with_thread, thread_id)
        try:
            head, is_new = self.head(thread_id, for_claim=True), False
            if head is None:
                is_new = bool(self.update(_ADD, thread_id, token))
                head = self.head(thread_id, for_claim=True)
            elif head.entry.status == "running":
                self.mark_crashed(thread_id, head.entry.token)
                head = self.head(thread_id, for_claim=True)
            if head is None:
                raise busy(thread_id)
        except BaseException:
            self.let_go(token)
            raise
        replaces = None if is_new else head.entry.token
        return Claim(thread_id, head.entry.key, token, head, is_new, replaces=replaces)

    def _hold_with_thread(self, thread_id: str) -> int:
        token, byte = new_token(), byte_of(thread_id)
        locks = self._writable_locks()
        if not locks.hold(byte):
            raise busy(thread_id)
        self._held[token] = token, byte
        locks.hold(token)
        return token

    def hold(self, token: int) -> None:
        self._held[token] = (token,)
        self._patiently(lambda: self._writable_locks().hold(token))

    def _writable_locks(self) -> Locks | MemoryLocks:
        self._writing()
        # SQLite would go on writing to a file that has lost its name.
        if self._locks is None or self._locks.has_moved():
            raise self._removed()
        return self._locks

    def let_go(self, token: int) -> None:
        # Without `_lock`, which an event loop must not wait for.
        locks = self._locks
        for byte in self._held.pop(token, ()):
            if locks:
                locks.let_go(byte)
        if self._closed:
            self.close()

    def dead(self, tokens: Collection[int]) -> set[int]:
        return self._patiently(self._dead, tokens) if tokens else set()

    def _dead(self, tokens: Collection[int]) -> set[int]:
        self._connect()
        return {token for token in tokens if not (self._locks and self._locks.is_alive(token))}

    def commit(
        self, claim: Claim, changes: Sequence[Change], durable: bool, wait: bool = True
    ) -> bool:
        if self._lock.acquire(wait):
            try:
                return self._commit(claim, changes, durable)
            except _FAILURES as error:
                if not files.is_busy(error):
                    raise files.explain(error, self.location, 0) from error
            finally:
                self._lock.release()
        return wait and self._patiently(self._commit, claim, changes, durable)

    def _commit(self, claim: Claim, changes: Sequence[Change], durable: bool) -> bool:
        if self._connection and self._connection.in_transaction:
            # The collector closed an abandoned stream in the middle of another run's commit.
            raise StorageError(f"The end of thread {claim.thread_id!r} was not stored. Retry it.")
        step = changes[0]
        if (
            type(step) is PutCheckpoint
            and len(changes) == 1
            and not durable
            and claim.replaces is None
        ):
            with self._writer or self._writing():
                _store_step(self._cursor, claim, step)
        else:
            self._transact(durable, self._apply, claim, changes)
            claim.replaces = None
        return True

    def _apply(self, cursor: sqlite3.Cursor, claim: Claim, changes: Sequence[Change]) -> None:
        if claim.replaces is not None:
            if not cursor.execute(_SWAP, (claim.token, claim.key, claim.replaces)).rowcount:
                raise claim_lost(claim.thread_id)
        elif type(step := changes[0]) is PutCheckpoint:
            _store_step(cursor, claim, step)
            changes = changes[1:]
        elif not cursor.execute(_CHECK, (claim.key, claim.token)).fetchall():
            raise claim_lost(claim.thread_id)
        for change in changes:
            for sql, values in statements(claim.key, change):
                cursor.execute(sql, values)
            if type(change) is PutThread and change.listing.terms:
                self._add_terms(cursor, claim.key, change.listing)


def _store_step(cursor: sqlite3.Cursor, claim: Claim, step: PutCheckpoint) -> None:
    """One statement both checks the claim and adds the checkpoint."""
    ns, name, row = step
    # sqlite3 binds a bytearray at once, and for bytes first looks for an adapter.
    if not cursor.execute(_STEP, (ns, name, bytearray(row), claim.key, claim.token)).rowcount:
        raise claim_lost(claim.thread_id)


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


def _after_fork_in_child() -> None:
    lockfile.forget_all()
    for backend in _forking:
        backend._locks, backend._held = None, {}
    _after_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork_in_child
    )
