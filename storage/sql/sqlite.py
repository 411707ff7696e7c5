"""The default saver: one SQLite file, shared by the processes of one machine."""

from __future__ import annotations

import os
import sqlite3
import time
from collections.abc import Callable, Collection, Hashable, Sequence
from functools import cache
from sqlite3 import Cursor
from typing import Any, Final, TypeVar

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
from pausepoint.storage.errors import busy, claim_lost, opened_read_only
from pausepoint.storage.location import is_connection_string
from pausepoint.storage.sql import files
from pausepoint.storage.sql.changes import statements
from pausepoint.storage.sql.locks import byte_of
from pausepoint.storage.sql.sqlite_file import SqliteFile
from pausepoint.storage.sql.tables import SqlBackend, Transaction

T = TypeVar("T")

_HOLDS: Final = "FROM pausepoint_threads WHERE key = ? AND token = ?"
_STEP: Final = f"INSERT INTO pausepoint_checkpoints SELECT key, ?, ?, ? {_HOLDS}"
_CHECK: Final = f"SELECT 1 {_HOLDS}"
_ADD: Final = "INSERT OR IGNORE INTO pausepoint_threads (thread_id, token) VALUES (?, ?)"
_SWAP: Final = "UPDATE pausepoint_threads SET token = ? WHERE key = ? AND token = ?"
_ADD_TERM: Final = "INSERT INTO pausepoint_terms (thread, status, term, flags) VALUES (?, ?, ?, ?)"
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
    _FIND = "instr"
    PLACE_IN_DATA = "instr(data, ?)"
    extends_pieces = True

    def __init__(self, location: str, read_only: bool, timeout: float) -> None:
        self.location = location
        self._file = SqliteFile(location, timeout)
        self._read_only = read_only
        self._current_at: int | None = None
        """The opening of the file in which it was found to have the current format."""
        self._awaited: Hashable = None
        try:
            self.stored_format()
        except BaseException:
            self.close()
            raise

    @property
    def account(self) -> str:
        return _user_name(os.geteuid()) if os.name == "posix" else login_name()

    def close(self) -> None:
        self._file.close()

    # Setting up.

    def stored_format(self) -> int | None:
        if self._current_at == self._file.openings:
            return FORMAT_VERSION
        rows = self.select("PRAGMA user_version")
        if rows == [(FORMAT_VERSION,)]:
            self._current_at = self._file.openings
        return int(rows[0][0]) if rows else None

    def setup(self) -> None:
        if self._read_only:
            raise opened_read_only(self.location)
        if self.stored_format() is None:
            self._file.patiently(files.create_file, self._file.path, self.location)
        if self._file.is_snapshot:
            raise files.read_only(self.location)
        if not self.is_current():
            self._migrate()

    def _has_old_claims(self, transaction: Transaction) -> bool:
        return self._file.has_old_claims()

    def _format_within(self, transaction: Transaction) -> int | None:
        return self.stored_format()

    def _upgrade_tables(self, transaction: Transaction) -> None:
        files.upgrade_tables(transaction.execute)

    # Statements.

    def select(self, sql: str, *parameters: Any) -> list[Any]:
        return self._file.patiently(self._file.fetch, sql, parameters)

    def update(self, sql: str, *parameters: Any, durable: bool = False) -> int:
        def change(cursor: Cursor) -> int:
            return cursor.execute(sql, parameters).rowcount

        return int(self._exclusively(change) if durable else self._file.write(change, ()) or 0)

    def _exclusively(self, work: Callable[[Any], Any]) -> Any:
        return self._file.write(_transact, (True, work))

    def _add_terms(self, transaction: Any, key: int, listing: Listing) -> None:
        _add_terms(transaction, key, listing)

    def version(self) -> Hashable:
        return self._file.patiently(self._file.version)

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
            self._file.write(Cursor.executescript, ["PRAGMA incremental_vacuum(4096)"])
            if self.select("PRAGMA page_count") == before:
                break
        self._file.empty_log()

    # Claims.

    def claim(self, thread_id: str) -> Claim:
        """The thread's byte keeps others out, so the token can wait for the first commit."""
        self.setup()
        token = new_token()
        if not self._file.patiently(self._file.hold, token, byte_of(thread_id)):
            raise busy(thread_id)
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

    def hold(self, token: int) -> None:
        self._file.patiently(self._file.hold, token)

    def let_go(self, token: int) -> None:
        self._file.let_go(token)

    def dead(self, tokens: Collection[int]) -> set[int]:
        return self._file.patiently(self._file.dead, tokens) if tokens else set()

    def commit(
        self, claim: Claim, changes: Sequence[Change], durable: bool, wait: bool = True
    ) -> bool:
        step = changes[0]
        if (
            type(step) is PutCheckpoint
            and len(changes) == 1
            and not durable
            and claim.replaces is None
        ):
            return bool(self._file.write(_store_step, (claim, step), wait))
        if self._file.write(_transact, (durable, _apply, claim, changes), wait):
            claim.replaces = None
            return True
        return False


def _transact(cursor: Cursor, durable: bool, work: Callable[..., T], *arguments: Any) -> T:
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


def _apply(cursor: Cursor, claim: Claim, changes: Sequence[Change]) -> bool:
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
            _add_terms(cursor, claim.key, change.listing)
    return True


def _store_step(cursor: Cursor, claim: Claim, step: PutCheckpoint) -> bool:
    """One statement both checks the claim and adds the checkpoint."""
    ns, name, row = step
    # sqlite3 binds a bytearray at once, and for bytes first looks for an adapter.
    if not cursor.execute(_STEP, (ns, name, bytearray(row), claim.key, claim.token)).rowcount:
        raise claim_lost(claim.thread_id)
    return True


def _add_terms(cursor: Cursor, key: int, listing: Listing) -> None:
    rows = [(key, listing.status, term, flags) for term, flags in listing.terms.items()]
    cursor.executemany(_ADD_TERM, rows)
