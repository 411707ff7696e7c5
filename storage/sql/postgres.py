"""The saver for a team on several machines."""

from __future__ import annotations

import json
import logging
import os
import re
import time
from collections.abc import Callable, Collection, Hashable, Sequence
from functools import lru_cache
from itertools import count, groupby
from threading import Lock, RLock
from typing import Any, Final, TypeVar
from weakref import WeakSet

import psycopg
from psycopg import errors

from pausepoint.engine.errors import StaleRevisionError, StorageError, refuse_unsupported
from pausepoint.storage.compact.backend import (
    FORMAT_VERSION,
    Change,
    Claim,
    Head,
    PutThread,
    Taken,
    claim_on_server,
)
from pausepoint.storage.compact.listing import Listing
from pausepoint.storage.compact.saver import CompactSaver
from pausepoint.storage.errors import busy, claim_lost, closed, newer_format, opened_read_only
from pausepoint.storage.sql.changes import Statement, statements
from pausepoint.storage.sql.connections import Connection, Pool, Source, explain, is_lost
from pausepoint.storage.sql.postgres_schema import CHANNEL, CREATE, UPGRADE
from pausepoint.storage.sql.tables import CRASHED, SqlBackend, Transaction

# We report a lost server ourselves. With no handler, the driver's notes go to the terminal too.
logging.getLogger("psycopg").addHandler(logging.NullHandler())

T = TypeVar("T")

_SETUP_LOCK: Final = -int.from_bytes(b"PsPt")
"""Tokens are never negative."""

_CHECK: Final = "SELECT pausepoint_hold(?, ?, ?)"
# For a commit without a claim: the function raises unless the thread is free and as it was read.
# The row lock keeps claims out until the commit ends.
_CHECK_UNCLAIMED: Final = """SELECT pausepoint_hold(0, 0, true) WHERE NOT EXISTS (
    SELECT FROM pausepoint_threads WHERE key = ?
    AND CASE WHEN record = ? THEN pg_try_advisory_xact_lock_shared(token) END FOR UPDATE)"""
_NO_TOKEN: Final = -1
_HELD: Final = """SELECT classid::bigint << 32 | objid::bigint FROM pg_locks
    WHERE locktype = 'advisory' AND mode = 'ExclusiveLock' AND objsubid = 1"""
_ADD_TERMS: Final = """INSERT INTO pausepoint_terms (thread, status, term, flags)
    SELECT ?, ?, key, value::integer FROM json_each_text(?::json)"""
# A shared lock on the old token is granted only if its holder's own is gone. CASE keeps the
# planner from trying that on other rows first.
_IS_FREE: Final = """thread_id = (SELECT id FROM wanted) AND CASE
    WHEN thread_id = (SELECT id FROM wanted) THEN pg_try_advisory_xact_lock_shared(token) END"""
_TAKE: Final = f"""WITH wanted AS (SELECT ?::text AS id, ?::bigint AS new),
    crashed AS (UPDATE pausepoint_threads SET token = (SELECT new FROM wanted), {CRASHED}
        WHERE {_IS_FREE} AND status = 'running' RETURNING 'replaced'),
    resting AS (UPDATE pausepoint_threads SET token = (SELECT new FROM wanted)
        WHERE {_IS_FREE} AND status IS DISTINCT FROM 'running' RETURNING 'replaced'),
    added AS (INSERT INTO pausepoint_threads (thread_id, token) SELECT id, new FROM wanted
        WHERE NOT EXISTS (SELECT FROM pausepoint_threads WHERE thread_id = id)
        ON CONFLICT DO NOTHING RETURNING 'added')
    SELECT *, set_config('synchronous_commit', 'off', true)
    FROM (TABLE crashed UNION ALL TABLE resting UNION ALL TABLE added) AS taken"""
_MOST_IN_ONE: Final = 16
_PATIENCE: Final = 30.0


class PostgresSaver(CompactSaver):
    """Threads in a PostgreSQL database, whose tables the first run creates.

    `conn` is a URL, a connection string, or a psycopg connection or pool. The saver opens its own
    connections in the same way, since claims need ones that nothing else touches.
    """

    def __init__(
        self, conn: Any, *, serde: None = None, read_only: bool = False, pool_size: int = 10
    ) -> None:
        refuse_unsupported(serde=serde)
        super().__init__(PostgresBackend(Source(conn), read_only, pool_size))


AsyncPostgresSaver = PostgresSaver


@lru_cache(512)
def _native(sql: str) -> bytes:
    numbers = count(1)
    return re.sub(r"\?", lambda _: f"${next(numbers)}", sql).encode()


@lru_cache(128)
def _as_one(parts: tuple[str, ...], check: str) -> bytes | None:
    """Statements and then the claim's check as one, which spares a transaction's round trips.

    The parts of a statement do not see each other's changes, so this is None if they need to.
    """
    tables = [re.findall(r"pausepoint_(\w+)", sql)[0] for sql in parts]
    for table in set(tables):
        verbs = [sql.split()[0] for sql, own in zip(parts, tables, strict=True) if own == table]
        only_adds = table in ("checkpoints", "pieces") and set(verbs) == {"INSERT"}
        replaces_terms = table == "terms" and verbs == ["DELETE", "INSERT"]
        if verbs[1:] and not (only_adds or replaces_terms):
            return None
    named = ", ".join(f"part{number} AS ({sql})" for number, sql in enumerate(parts))
    return _native(f"WITH {named} {check}")


def _terms_statement(key: int, listing: Listing) -> Statement:
    return _ADD_TERMS, (key, listing.status, json.dumps(listing.terms, ensure_ascii=False))


class _Transaction:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def execute(self, sql: str, parameters: Sequence[Any] = (), /) -> Any:
        return self._connection.execute(_native(sql), parameters)


class PostgresBackend(SqlBackend):
    """Statements go through a pool. One more connection holds an advisory lock for each claim."""

    _FIND = "strpos"
    PLACE_IN_DATA = "position(? IN data)"

    def __init__(self, source: Source, read_only: bool, pool_size: int) -> None:
        self.location = source.location
        self._source = source
        self._read_only = read_only
        self._pool_size = pool_size
        self._closed = self._writable = False
        self._format: int | None = None
        self._account = ""
        self._start_afresh()
        _open.add(self)
        try:
            self.stored_format()
        except BaseException:
            self.close()
            raise

    def _start_afresh(self) -> None:
        self._pool = Pool(self._source, self._pool_size)
        self._claims: Connection | None = None
        self._listener: Connection | None = None
        self._claiming = RLock()
        self._listening = Lock()

    @property
    def account(self) -> str:
        return self._account

    def _use(self, work: Callable[..., T], *arguments: Any, repeatable: bool = False) -> T:
        """Only `repeatable` work is sent again if the connection turns out to be lost."""
        deadline = time.monotonic() + _PATIENCE
        while not self._closed:
            try:
                return self._pool.use(lambda connection: work(connection, *arguments))
            except psycopg.Error as error:
                if isinstance(error, errors.OutOfMemory) and time.monotonic() < deadline:
                    time.sleep(0.05)  # The lock table is full, so the server undid the work.
                elif repeatable and is_lost(error):
                    repeatable = False
                else:
                    raise explain(error, self.location) from error
        raise closed(self.location)

    def close(self) -> None:
        self._closed = True
        self._pool.close()
        with self._claiming:
            if self._claims:
                self._claims.close()
        with self._listening:
            if self._listener:
                self._listener.close()

    def __del__(self) -> None:
        self.close()

    # Setting up.

    def _format_within(self, transaction: Transaction) -> int | None:
        # The catalog is read as a table, which shows what another process has just created.
        found = """SELECT FROM pg_tables
            WHERE tablename = 'pausepoint_format' AND schemaname = ANY(current_schemas(false))"""
        if not transaction.execute(found).rowcount:
            return None
        ((version,),) = transaction.execute("SELECT max(version) FROM pausepoint_format")
        if version > FORMAT_VERSION:
            raise newer_format(self.location, version, FORMAT_VERSION)
        return int(version)

    def stored_format(self) -> int | None:
        if self._format != FORMAT_VERSION:
            self._format = self._use(self._format_within, repeatable=True)
        return self._format

    def setup(self) -> None:
        if self._read_only:
            raise opened_read_only(self.location)
        if not self._writable:
            self._check_server()
            if self.stored_format() is None:
                self._use(self._create_tables, repeatable=True)
            if not self.is_current():
                self._migrate()
            self._writable = True

    def _check_server(self) -> None:
        if self._source.shares_sessions:
            raise StorageError(
                f"{self.location} is a pooler in transaction mode, and a claim needs a session of "
                "its own. Nothing ran and nothing was changed. Connect to the server directly, or "
                "through a pooler in session mode."
            )
        about = "SELECT session_user::text, current_setting('server_encoding')"
        ((self._account, encoding),) = self._use(_fetch, about, (), repeatable=True)
        if encoding not in ("UTF8", "SQL_ASCII"):  # The second stores any bytes as they come.
            raise StorageError(
                f"{self.location} is encoded in {encoding}, which cannot hold all text. Nothing "
                "ran and nothing was changed. Use a database created with ENCODING 'UTF8'."
            )

    def _create_tables(self, connection: Connection) -> None:
        with connection.transaction():
            connection.execute("SELECT pg_advisory_xact_lock($1)", [_SETUP_LOCK])
            if self._format_within(_Transaction(connection)) is None:
                for statement in CREATE:
                    connection.execute(statement.encode())

    def _has_old_claims(self, transaction: Transaction) -> bool:
        held = f"SELECT FROM pausepoint_threads WHERE token IN ({_HELD}) LIMIT 1"
        return bool(transaction.execute(held).rowcount)

    def _upgrade_tables(self, transaction: Transaction) -> None:
        for statement in UPGRADE:
            transaction.execute(statement)

    # Statements.

    def select(self, sql: str, *parameters: Any, prepare: bool | None = None) -> list[Any]:
        if not (self._format or self.stored_format()):
            return []
        return self._use(_fetch, sql, parameters, prepare, repeatable=True)

    def _search(self, sql: str, *parameters: Any) -> list[Any]:
        return self.select(sql, *parameters, prepare=False)

    def update(self, sql: str, *parameters: Any, durable: bool = False) -> int:
        hasty = "" if durable else ", set_config('synchronous_commit', 'off', true)"
        counted = f"WITH changed AS ({sql} RETURNING 1) SELECT count(*){hasty} FROM changed"
        return int(self._use(_fetch, counted, parameters)[0][0])

    def _exclusively(self, work: Callable[[Transaction], Any]) -> Any:
        def transact(connection: Connection) -> Any:
            with connection.transaction():
                connection.execute("LOCK TABLE pausepoint_threads IN EXCLUSIVE MODE")
                return work(_Transaction(connection))

        return self._use(transact)

    def _add_terms(self, transaction: Transaction, key: int, listing: Listing) -> None:
        transaction.execute(*_terms_statement(key, listing))

    def version(self) -> Hashable:
        return tuple(self.select("SELECT pg_current_snapshot()::text"))

    def wait(self, timeout: float) -> None:
        with self._listening:
            if self._closed:
                raise closed(self.location)
            try:
                if self._listener and not self._listener.closed:
                    for _ in self._listener.notifies(timeout=timeout, stop_after=1):
                        pass
                else:  # Jobs may have come while nobody listened, so this does not wait.
                    self._listener = self._source.connect()
                    self._listener.execute(f"LISTEN {CHANNEL}".encode())
            except psycopg.Error as error:
                if self._listener:
                    self._listener.close()
                raise explain(error, self.location) from error

    def reclaim(self) -> None:
        tables = ", ".join(f"pausepoint_{name}" for name in ("checkpoints", "pieces", "writes"))
        vacuum = f"VACUUM (SKIP_LOCKED) {tables}".encode()
        self._use(lambda connection: connection.execute(vacuum, prepare=False), repeatable=True)

    # Claims.

    def hold(self, token: int) -> None:
        lock = "SELECT pg_advisory_lock($1)"
        with self._claiming:
            if self._closed:
                raise closed(self.location)
            try:
                if self._claims and not self._claims.closed:
                    try:
                        self._claims.execute(lock, [token])
                        return
                    except psycopg.OperationalError as error:
                        # Any other failure leaves the connection and its claims as they are.
                        if not is_lost(error):
                            raise
                        self._claims.close()
                self._claims = self._source.connect()
                self._claims.execute(lock, [token])
            except psycopg.Error as error:
                raise explain(error, self.location) from error

    def let_go(self, token: int) -> None:
        with self._claiming:
            if self._claims and token != _NO_TOKEN:
                try:
                    self._claims.execute("SELECT pg_advisory_unlock($1)", [token])
                except psycopg.Error:
                    self._claims.close()

    def claim(self, thread_id: str) -> Claim:
        return claim_on_server(self, thread_id, self._take)

    def claim_record(self, thread_id: str) -> Claim:
        """The commit does the checking, which spares three of a claim's four round trips."""
        self.setup()
        entry = self.entry(thread_id, with_proposal=True)
        if entry is None or entry.status in (None, "running"):
            return self.claim(thread_id)
        return Claim(thread_id, entry.key, _NO_TOKEN, Head(entry, None, None, True), is_new=False)

    def _take(self, thread_id: str, token: int) -> Taken | None:
        rows = self._use(_fetch, _TAKE, (thread_id, token), repeatable=True)
        return rows[0][0] if rows else None

    def dead(self, tokens: Collection[int]) -> set[int]:
        return set(tokens) - {token for (token,) in self.select(_HELD)} if tokens else set()

    def commit(
        self, claim: Claim, changes: Sequence[Change], durable: bool, wait: bool = True
    ) -> bool:
        if not wait:
            return False
        parts: list[Statement] = []
        for change in changes:
            parts += statements(claim.key, change)
            if type(change) is PutThread and change.listing.terms:
                parts.append(_terms_statement(claim.key, change.listing))
        check: Statement = _CHECK, (claim.key, claim.token, durable)
        if claim.token == _NO_TOKEN:
            check = _CHECK_UNCLAIMED, (claim.key, claim.head.entry.record)
        try:
            self._use(_apply, parts, check)
        except StorageError as error:
            if isinstance(error.__cause__, errors.RaiseException):
                raise self._conflict(claim) from None
            raise
        return True

    def _conflict(self, claim: Claim) -> Exception:
        """Why a commit failed its check."""
        if claim.token != _NO_TOKEN:
            return claim_lost(claim.thread_id)
        now = self.entry(claim.thread_id)
        if now and now.record == claim.head.entry.record:
            return busy(claim.thread_id)
        return StaleRevisionError(f"Thread {claim.thread_id!r} has changed.")


def _fetch(
    connection: Connection, sql: str, parameters: Sequence[Any], prepare: bool | None = None
) -> list[Any]:
    return connection.execute(_native(sql), parameters, binary=True, prepare=prepare).fetchall()


def _apply(connection: Connection, parts: list[Statement], check: Statement) -> None:
    if len(parts) <= _MOST_IN_ONE and (one := _as_one(tuple([sql for sql, _ in parts]), check[0])):
        connection.execute(one, [value for _, values in (*parts, check) for value in values])
        return
    with connection.pipeline(), connection.transaction(), connection.cursor() as cursor:
        cursor.execute(_native(check[0]), check[1])
        for sql, alike in groupby(parts, key=lambda part: part[0]):
            cursor.executemany(_native(sql), [values for _, values in alike])


_open: WeakSet[PostgresBackend] = WeakSet()


def _after_fork() -> None:
    """A child must neither speak on its parent's connections nor keep their claims alive."""
    for backend in _open:
        if backend._claims and not backend._claims.closed:
            with open(os.devnull) as nothing:
                os.dup2(nothing.fileno(), backend._claims.fileno())
        backend._start_afresh()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
