"""The saver for a team on several machines."""

from __future__ import annotations

import logging
import os
import re
from collections.abc import Callable, Collection, Hashable, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import groupby
from threading import RLock
from typing import Any, Final, TypeVar
from weakref import WeakSet

import psycopg
from psycopg import errors
from psycopg.conninfo import conninfo_to_dict, make_conninfo
from psycopg_pool import AsyncConnectionPool, ConnectionPool, PoolClosed, PoolTimeout

from pausepoint.engine.errors import StorageError, refuse_unsupported
from pausepoint.storage.compact.backend import FORMAT_VERSION, Change, Claim
from pausepoint.storage.compact.saver import CompactSaver
from pausepoint.storage.errors import (
    claim_lost,
    closed,
    disconnected,
    newer_format,
    opened_read_only,
)
from pausepoint.storage.location import check_url
from pausepoint.storage.sql.tables import CHANGES, SCHEMA, SqlBackend

# We report a lost server ourselves. With no handler, the driver's notes go to the terminal too.
logging.getLogger("psycopg").addHandler(logging.NullHandler())

T = TypeVar("T")
Connection = psycopg.Connection[Any]

_IDENTITY: Final = "BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY"
_TYPES: Final = {
    "reused_never": _IDENTITY,
    "serial": _IDENTITY,
    "text": 'TEXT COLLATE "C"',
    "blob": "BYTEA",
    "clustered": "",
}
_SETUP_LOCK: Final = -int.from_bytes(b"PsPt")
"""Tokens are never negative."""

# The row lock keeps the token until the commit ends. The shared lock is granted only if the
# claim's own exclusive one is gone.
_HOLD: Final = """
CREATE FUNCTION pausepoint_hold(BIGINT, BIGINT, BOOLEAN) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF NOT $3 THEN PERFORM set_config('synchronous_commit', 'off', true); END IF;
    PERFORM FROM pausepoint_threads WHERE key = $1 AND token = $2 FOR SHARE;
    IF NOT FOUND OR pg_try_advisory_xact_lock_shared($2) THEN RAISE 'claim lost'; END IF;
END $$"""
_CHECK: Final = "SELECT pausepoint_hold($1, $2, $3)"

_DEFAULTS: Final[dict[str, Any]] = {
    "connect_timeout": 5,
    "keepalives_idle": 10,
    "keepalives_interval": 3,
    "keepalives_count": 3,
    "tcp_user_timeout": 30_000,
    "fallback_application_name": "pausepoint",
}
# The server's keepalives free the claims of a machine that vanished. Older servers lack some names.
_SETTINGS: Final = """
SELECT set_config(name, value, false) FROM pg_settings JOIN (VALUES
    ('tcp_keepalives_idle', '10'), ('tcp_keepalives_interval', '3'), ('tcp_keepalives_count', '3'),
    ('lock_timeout', '30s'), ('idle_in_transaction_session_timeout', '30s'),
    ('idle_session_timeout', '0'), ('default_transaction_isolation', 'read committed')
) AS wanted (name, value) USING (name)"""


class PostgresSaver(CompactSaver):
    """Threads in a PostgreSQL database, whose tables the first run creates.

    `conn` is a URL or a connection string. Of a psycopg connection or pool, only the connection
    parameters are used: claims need connections that nothing else touches.
    """

    def __init__(
        self, conn: Any, *, serde: None = None, read_only: bool = False, pool_size: int = 10
    ) -> None:
        refuse_unsupported(serde=serde)
        super().__init__(PostgresBackend(_parameters(conn), read_only, pool_size))


AsyncPostgresSaver = PostgresSaver


def _parameters(conn: Any) -> dict[str, Any]:
    extra: Any = {}
    if isinstance(conn, (psycopg.Connection, psycopg.AsyncConnection)):
        conn, extra = conn.info.dsn, {"password": conn.info.password or None}
    elif isinstance(conn, (ConnectionPool, AsyncConnectionPool)):
        conn, extra = conn.conninfo, conn.kwargs or {}
    if not isinstance(conn, str) or not isinstance(extra, dict):
        raise StorageError(
            "PostgresSaver needs a URL, or a psycopg connection or pool with fixed parameters."
        )
    check_url(conn)
    known = {option.keyword.decode() for option in psycopg.pq.Conninfo.get_defaults()}
    # The driver's own message quotes the string, password and all.
    with suppress(psycopg.Error, ValueError):
        return conninfo_to_dict(conn, **{name: extra[name] for name in known & extra.keys()})
    raise StorageError(
        "The PostgreSQL URL cannot be read. Write postgresql://user:password@host:port/database, "
        "with any special character of the password percent-encoded."
    )


@lru_cache(256)
def _native(sql: str) -> bytes:
    return sql.replace("?", "$").encode()


@lru_cache(64)
def _one_statement(kinds: tuple[Any, ...]) -> bytes:
    """The claim's check and some inserts of three fields each, for one round trip."""
    inserts = []
    for index, kind in enumerate(kinds):
        fields = ", ".join(f"${3 * index + field}" for field in (4, 5, 6))
        inserts.append(f"i{index} AS ({CHANGES[kind][0].replace('?2, ?3, ?4', fields)})")
    return _native(f"WITH {', '.join(inserts)} {_CHECK}")


def _configure(connection: Connection) -> None:
    connection.execute(_SETTINGS)


class PostgresBackend(SqlBackend):
    """Statements go through a pool. One more connection holds an advisory lock for each claim."""

    _FIND = "strpos"

    def __init__(self, parameters: dict[str, Any], read_only: bool, pool_size: int) -> None:
        user, host, port, name = (parameters.get(k, "") for k in ("user", "host", "port", "dbname"))
        self.location = f"postgresql://{user and f'{user}@'}{host}{port and f':{port}'}/{name}"
        self._conninfo = make_conninfo("", **_DEFAULTS | parameters)
        self._options: dict[str, Any] = {"autocommit": True, "cursor_factory": psycopg.RawCursor}
        self._read_only = read_only
        self._pool_size = pool_size
        self._closed = self._set_up = False
        self._anchor: Connection | None = None
        self._pool: ConnectionPool[Any] | None = None
        self._lock = RLock()
        _open.add(self)
        try:
            self.exists()
        except BaseException:
            self.close()
            raise

    def _anchored(self, sql: str, *parameters: Any) -> None:
        """Run a statement where the claims are. If that connection is lost, so are they."""
        with self._lock:
            if self._closed:
                raise closed(self.location)
            if self._anchor:
                with suppress(psycopg.OperationalError):
                    self._anchor.execute(sql, parameters)
                    return
                self._anchor.close()
            self._anchor = None
            self._anchor = psycopg.connect(self._conninfo, **self._options)
            _configure(self._anchor)
            self._anchor.execute(sql, parameters)

    def _connected(self) -> ConnectionPool[Any]:
        with self._lock:
            if self._pool is None:
                # A pool waits in silence for a server that is down. This fails at once, with why.
                self._anchored("SELECT")
                self._pool = ConnectionPool(
                    self._conninfo,
                    kwargs=self._options,
                    configure=_configure,
                    min_size=1,
                    max_size=self._pool_size,
                    timeout=30,
                    num_workers=1,
                    open=True,
                )
            return self._pool

    def _use(self, work: Callable[[Connection], T], repeatable: bool = False) -> T:
        pool = None
        try:
            pool = self._pool or self._connected()
            connection = pool.getconn()
            try:
                return work(connection)
            finally:
                pool.putconn(connection)
        except psycopg.Error as error:
            failure = error
        state = failure.sqlstate or ""
        reason = re.split(r"\s*\n", str(failure))[0].removeprefix("connection failed: ")
        gone = isinstance(failure, psycopg.OperationalError) and state[:3] in ("", "080", "57P")
        if not gone:
            raise StorageError(
                f"{self.location} refused a request: {reason}. Its data is as it was."
            ) from failure
        if pool:
            with self._lock:
                if self._pool is pool:
                    self._pool = None
            pool.close(timeout=0)
            unsent = isinstance(failure, PoolClosed)
            if (repeatable or unsent) and not isinstance(failure, PoolTimeout):
                return self._use(work)
        raise disconnected(self.location, reason) from failure

    def _select(self, sql: str, *parameters: Any) -> list[Any]:
        if not self._set_up and not self.exists():
            return []
        return self._use(
            lambda connection: connection.execute(_native(sql), parameters, binary=True).fetchall(),
            repeatable=True,
        )

    def _update(self, sql: str, *parameters: Any) -> int:
        statement = _native(
            f"""WITH changed AS ({sql} RETURNING 1)
            SELECT count(*), set_config('synchronous_commit', 'off', true) FROM changed"""
        )
        rows = self._use(lambda connection: connection.execute(statement, parameters).fetchall())
        return int(rows[0][0])

    def _has_tables(self, connection: Connection) -> bool:
        # The catalog is read as a table, which shows what another process has just created.
        found = """SELECT FROM pg_tables
            WHERE tablename = 'pausepoint_format' AND schemaname = ANY(current_schemas(false))"""
        if not connection.execute(found).rowcount:
            return False
        ((version,),) = connection.execute("SELECT max(version) FROM pausepoint_format")
        if version > FORMAT_VERSION:
            raise newer_format(self.location, version, FORMAT_VERSION)
        return True

    def exists(self) -> bool:
        self._set_up = self._use(self._has_tables, repeatable=True)
        return self._set_up

    def setup(self) -> None:
        def create(connection: Connection) -> None:
            with connection.transaction():
                connection.execute("SELECT pg_advisory_xact_lock($1)", [_SETUP_LOCK])
                if not self._has_tables(connection):
                    for statement in SCHEMA:
                        connection.execute(statement.format_map(_TYPES).encode())
                    connection.execute(_HOLD.encode())
                    version = f"SELECT {FORMAT_VERSION} AS version"
                    connection.execute(f"CREATE TABLE pausepoint_format AS {version}".encode())

        if self._read_only:
            raise opened_read_only(self.location)
        if not self._set_up:
            self._use(create, repeatable=True)
            self._set_up = True

    def close(self) -> None:
        with self._lock:
            self._closed = True
            pool, anchor, self._pool, self._anchor = self._pool, self._anchor, None, None
        if pool:
            pool.close()
        if anchor:
            anchor.close()

    def __del__(self) -> None:
        if self._anchor:
            self._anchor.close()

    def version(self) -> Hashable:
        return tuple(self._select("SELECT pg_current_snapshot()::text"))

    def hold(self, token: int) -> None:
        self._use(lambda _: self._anchored("SELECT pg_advisory_lock($1)", token))

    def let_go(self, token: int) -> None:
        with self._lock:
            if self._anchor:
                try:
                    self._anchor.execute("SELECT pg_advisory_unlock($1)", [token])
                except psycopg.Error:
                    self._anchor.close()

    def dead(self, tokens: Collection[int]) -> set[int]:
        held = """SELECT classid::bigint << 32 | objid::bigint FROM pg_locks
            WHERE locktype = 'advisory' AND mode = 'ExclusiveLock' AND objsubid = 1"""
        return set(tokens) - {token for (token,) in self._select(held)} if tokens else set()

    def commit(
        self, claim: Claim, changes: Sequence[Change], durable: bool, wait: bool = True
    ) -> bool:
        if not wait:
            return False
        check = [claim.key, claim.token, durable]
        kinds = tuple(kind for kind, _ in changes)

        def apply(connection: Connection) -> None:
            if len(kinds) <= 12 and set(kinds) <= {"checkpoint", "piece"}:
                fields = [field for _, each in changes for field in each]
                connection.execute(_one_statement(kinds), check + fields)
                return
            with connection.pipeline(), connection.transaction(), connection.cursor() as cursor:
                cursor.execute(_CHECK, check)
                for kind, run in groupby(changes, key=lambda change: change[0]):
                    rows = [(claim.key, *each) for _, each in run]
                    for statement in CHANGES[kind]:
                        cursor.executemany(_native(statement), rows)

        try:
            self._use(apply)
        except StorageError as error:
            if isinstance(error.__cause__, errors.RaiseException):
                raise claim_lost(claim.thread_id) from None
            raise
        return True

    def reclaim(self) -> None:
        tables = ", ".join(f"pausepoint_{name}" for name in ("checkpoints", "pieces", "writes"))
        vacuum = f"VACUUM (SKIP_LOCKED) {tables}".encode()
        self._use(lambda connection: connection.execute(vacuum, prepare=False), repeatable=True)


_open: WeakSet[PostgresBackend] = WeakSet()


def _after_fork() -> None:
    """A child must neither speak on its parent's connections nor keep their claims alive."""
    for backend in _open:
        if backend._anchor and not backend._anchor.closed:
            with open(os.devnull) as nothing:
                os.dup2(nothing.fileno(), backend._anchor.fileno())
        backend._anchor = backend._pool = None
        backend._lock = RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
