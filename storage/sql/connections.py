"""Connections to PostgreSQL, made as the user's own URL, connection or pool would make them."""

from __future__ import annotations

import re
from collections.abc import Callable
from contextlib import suppress
from threading import BoundedSemaphore
from typing import Any, Final, TypeAlias, TypeVar

import psycopg
from psycopg.conninfo import conninfo_to_dict, make_conninfo
from psycopg.rows import tuple_row
from psycopg_pool import AsyncConnectionPool, ConnectionPool

from pausepoint.engine.errors import StorageError
from pausepoint.storage.errors import disconnected
from pausepoint.storage.location import check_url

T = TypeVar("T")
Connection: TypeAlias = psycopg.Connection[Any]

_DEFAULTS: Final[dict[str, Any]] = {
    "connect_timeout": 5,
    "keepalives_idle": 10,
    "keepalives_interval": 3,
    "keepalives_count": 3,
    "tcp_user_timeout": 30_000,
    "fallback_application_name": "pausepoint",
}
# The server's keepalives free the claims of a machine that vanished. Compiling a query or
# starting parallel workers takes longer than a page of the inbox. Older servers lack some names.
_SETTINGS: Final = """
SELECT set_config(name, value, false) FROM pg_settings JOIN (VALUES
    ('tcp_keepalives_idle', '10'), ('tcp_keepalives_interval', '3'), ('tcp_keepalives_count', '3'),
    ('lock_timeout', '30s'), ('idle_in_transaction_session_timeout', '30s'),
    ('idle_session_timeout', '0'), ('default_transaction_isolation', 'read committed'),
    ('client_encoding', 'UTF8'), ('jit', 'off'), ('max_parallel_workers_per_gather', '0')
) AS wanted (name, value) USING (name)"""
_SESSION: Final = b"""SELECT name, setting FROM pg_settings
    WHERE source = 'session' AND name !~ '^transaction_'
    UNION ALL SELECT 'role', current_setting('role')"""


class Source:
    """Opens connections like the user's, which claims need to have to themselves."""

    def __init__(self, conn: Any) -> None:
        self._open: Callable[[], Connection]
        if isinstance(conn, str):
            parameters = _parsed(conn)
            self._open = lambda: psycopg.connect(**_DEFAULTS | parameters)
        elif isinstance(conn, (psycopg.Connection, psycopg.AsyncConnection)):
            parameters, self._open = _parsed(conn.info.dsn), _imitate(conn)
        elif isinstance(conn, ConnectionPool):
            self._open = lambda: _like_pool(conn)
            parameters = _named_by(conn)
        elif isinstance(conn, AsyncConnectionPool):
            self._open = lambda: _like_async_pool(conn)
            parameters = _named_by(conn)
        else:
            raise StorageError("PostgresSaver needs a URL, or a psycopg connection or pool.")
        user, host, port, name = (parameters.get(k, "") for k in ("user", "host", "port", "dbname"))
        self.location = f"postgresql://{user and f'{user}@'}{host}{port and f':{port}'}/{name}"
        self.shares_sessions: bool | None = None
        """Whether a pooler hands each transaction to any session. Known once it has connected."""

    def connect(self) -> Connection:
        connection = self._connect()
        try:
            if self.shares_sessions is None:
                self.shares_sessions = self._is_shared(connection)
            if self.shares_sessions:
                connection.prepare_threshold = None
            else:
                connection.execute(_SETTINGS)
        except BaseException:
            connection.close()
            raise
        return connection

    def _connect(self) -> Connection:
        connection = self._open()
        connection.commit()
        connection.autocommit = True
        connection.isolation_level = None
        connection.row_factory, connection.cursor_factory = tuple_row, psycopg.RawCursor
        return connection

    def _is_shared(self, first: Connection) -> bool:
        if _session_of(first) == first.info.backend_pid:  # A pooler makes up its own number.
            return False
        with self._connect() as second:
            seen = {
                (each is first, _session_of(each)) for each in (first, second, second, first) * 3
            }
        return len(seen) > 2 or len({session for _, session in seen}) < 2


def _session_of(connection: Connection) -> int:
    return int(connection.execute("SELECT pg_backend_pid()", prepare=False).fetchall()[0][0])


def _parsed(conninfo: str) -> dict[str, Any]:
    check_url(conninfo)
    # The driver's own message quotes the string, password and all.
    with suppress(psycopg.Error, ValueError):
        return conninfo_to_dict(conninfo)
    raise StorageError(
        "The PostgreSQL URL cannot be read. Write postgresql://user:password@host:port/database, "
        "with any special character of the password percent-encoded."
    )


def _named_by(pool: Any) -> dict[str, Any]:
    """A pool may be given functions for its parameters, which are called only to connect."""
    conninfo = _parsed(pool.conninfo) if isinstance(pool.conninfo, str) else {}
    return conninfo | (pool.kwargs if isinstance(pool.kwargs, dict) else {})


def _with_defaults(conninfo: str) -> str:
    return make_conninfo("", **_DEFAULTS | _parsed(conninfo))


def _imitate(model: psycopg.BaseConnection[Any]) -> Callable[[], Connection]:
    """Connect with a connection's parameters, and repeat what `SET` has changed on it."""
    conninfo, password = _with_defaults(model.info.dsn), model.info.password or None
    kind = type(model) if isinstance(model, psycopg.Connection) else psycopg.Connection
    threshold, encoding = model.prepare_threshold, model.info.encoding
    # This call is the same for both kinds of connection, and starts no transaction.
    found = model.pgconn.exec_(_SESSION)
    if found.status != psycopg.pq.ExecStatus.TUPLES_OK:
        raise StorageError(
            "PostgresSaver cannot read the settings of this connection. Give it one that is idle."
        )
    settings = [
        [(found.get_value(row, column) or b"").decode(encoding) for column in (0, 1)]
        for row in range(found.ntuples)
    ]

    def connect() -> Connection:
        connection = kind.connect(conninfo, password=password, prepare_threshold=threshold)
        with psycopg.RawCursor(connection) as cursor:
            for setting in settings:
                cursor.execute("SELECT set_config($1, $2, false)", setting)
        return connection

    return connect


def _called(given: Any) -> Any:
    return given() if callable(given) else given


def _like_pool(pool: ConnectionPool[Any]) -> Connection:
    conninfo, options = _with_defaults(_called(pool.conninfo)), _called(pool.kwargs) or {}
    connection: Connection = pool.connection_class.connect(conninfo, **options)
    # psycopg_pool has no public name for the callback that it was given.
    if pool._configure:
        pool._configure(connection)
    return connection


def _like_async_pool(pool: AsyncConnectionPool[Any]) -> Connection:
    """Its class and callback need an event loop, so they make a model that is then imitated."""
    import asyncio
    from concurrent.futures import ThreadPoolExecutor
    from inspect import isawaitable

    async def resolved(given: Any) -> Any:
        value = _called(given)
        return await value if isawaitable(value) else value

    async def imitate() -> Callable[[], Connection]:
        conninfo, options = await resolved(pool.conninfo), await resolved(pool.kwargs) or {}
        async with await pool.connection_class.connect(
            _with_defaults(conninfo), **options
        ) as model:
            if pool._configure:
                await pool._configure(model)
            return _imitate(model)

    with ThreadPoolExecutor(1) as elsewhere:
        return elsewhere.submit(asyncio.run, imitate()).result()()


def is_lost(error: psycopg.Error) -> bool:
    """Whether the connection is gone. psycopg also calls a full disk or lock table operational."""
    state = error.sqlstate or ""
    return isinstance(error, psycopg.OperationalError) and state[:3] in ("", "080", "57P")


def explain(error: psycopg.Error, location: str) -> StorageError:
    reason = re.split(r"\s*\n", str(error))[0].removeprefix("connection failed: ")
    if is_lost(error):
        return disconnected(location, reason)
    advice = f" {error.diag.message_hint}" if error.diag.message_hint else ""
    return StorageError(f"{location} refused a request: {reason}. Its data is as it was.{advice}")


class Pool:
    """Connects in the caller, so a server that is down is reported at once, with the reason.

    psycopg's pool connects in the background, and its callers only learn that they waited too long.
    """

    def __init__(self, source: Source, size: int) -> None:
        self._source = source
        self._idle: list[Connection] = []
        self._turns = BoundedSemaphore(size)
        self._closed = False

    def use(self, work: Callable[[Connection], T]) -> T:
        with self._turns:
            try:
                connection = self._idle.pop()
            except IndexError:
                connection = self._source.connect()
            try:
                return work(connection)
            finally:
                self._give_back(connection)

    def _give_back(self, connection: Connection) -> None:
        if connection.pgconn.transaction_status == psycopg.pq.TransactionStatus.IDLE:
            self._idle.append(connection)
            if not self._closed:
                return
        connection.close()
        self._close_idle()  # If the server has restarted, they are all dead.

    def _close_idle(self) -> None:
        with suppress(IndexError):
            while True:
                self._idle.pop().close()

    def close(self) -> None:
        self._closed = True
        self._close_idle()
