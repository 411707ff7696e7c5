"""From a path, a URL or a checkpointer to its reader. Opening creates nothing."""

from __future__ import annotations

import os
import sqlite3
from contextlib import ExitStack, nullcontext, suppress
from typing import Any, Final

from pausepoint import storage
from pausepoint.engine.errors import DamagedDataError, StorageError, missing_extra
from pausepoint.storage.langgraph.checkpointer import CheckpointerSource, checkpointer_errors
from pausepoint.storage.langgraph.file import FileSource, is_langgraph_file
from pausepoint.storage.langgraph.reader import LangGraphReader
from pausepoint.storage.langgraph.side import SideStore, file_in_data_folder
from pausepoint.storage.langgraph.source import NotLangGraphError
from pausepoint.storage.location import is_connection_string

_POSTGRES_SAVERS: Final = ("PostgresSaver", "AsyncPostgresSaver")
_SEARCH_PATH: Final = """
SELECT setting FROM pg_settings WHERE name = 'search_path' AND source = 'session'"""


def open_database(location: str, *, read_only: bool = False) -> LangGraphReader | None:
    """A reader of a path or a URL, or None if that does not hold a LangGraph app's threads."""
    # Whoever opens it next says what is wrong with a file that is no database at all.
    with suppress(NotLangGraphError, DamagedDataError):
        is_url = location.strip().lower().startswith(("postgresql://", "postgres://"))
        if is_url or is_connection_string(location):
            return open_postgres(location, read_only=read_only)
        if os.path.isfile(location):
            return open_file(location, read_only=read_only)
    return None


def open_file(path: str | os.PathLike[str], *, read_only: bool = False) -> LangGraphReader:
    """A reader of the file of LangGraph's SQLite saver."""
    return _open_file(path, None, read_only)


def open_postgres(url: str, *, read_only: bool = False) -> LangGraphReader:
    """A reader of the tables of LangGraph's PostgreSQL saver."""
    scheme, _, rest = url.strip().partition("://")
    conninfo = url if is_connection_string(url) else f"{scheme.lower()}://{rest}"
    return _open_postgres(conninfo, None, read_only)


def open_checkpointer(saver: Any, *, project: str = "", read_only: bool = False) -> LangGraphReader:
    """A reader of any LangGraph checkpointer.

    One on SQLite or PostgreSQL is read as that database, so that its reviewers share their claims
    and their log with those who name the database. For any other these are kept in the user's data
    folder, in one file for each kind of checkpointer and each `project`.
    """
    with checkpointer_errors(saver):
        path, conninfo = _sqlite_file(saver), _postgres_conninfo(saver)
        if path and not is_langgraph_file(path):
            saver.get_tuple({"configurable": {"thread_id": ""}})  # Its first call makes its tables.
    if path and is_langgraph_file(path):
        return _open_file(path, saver, read_only)
    if conninfo:
        with suppress(NotLangGraphError):
            return _open_postgres(conninfo, saver, read_only)
    kind = type(saver)
    side_file = file_in_data_folder(f"{kind.__module__}.{kind.__qualname__} in {project}")
    side = SideStore(storage.SqliteSaver(side_file, read_only=read_only), [_earlier_place(saver)])
    return LangGraphReader(CheckpointerSource(saver), side, saver)


def _open_file(path: str | os.PathLike[str], saver: Any, read_only: bool) -> LangGraphReader:
    with ExitStack() as on_failure:
        source = FileSource(path)
        on_failure.callback(source.close)
        side = SideStore(storage.SqliteSaver(f"{source.path}.pausepoint", read_only=read_only))
        on_failure.pop_all()
    return LangGraphReader(source, side, saver)


def _open_postgres(conninfo: str, saver: Any, read_only: bool) -> LangGraphReader:
    with ExitStack() as on_failure:
        try:
            from pausepoint.storage.langgraph.postgres import PostgresSource
        except ImportError:
            raise StorageError(str(missing_extra("A PostgreSQL database", "postgres"))) from None
        source = PostgresSource(conninfo)
        on_failure.callback(source.close)
        if source.holds_native_threads():
            raise NotLangGraphError(
                f"{source.location} holds threads of Pausepoint's own engine, so LangGraph's "
                "cannot be reviewed there by its URL. It was not changed. Leave out --db, and name "
                "a graph that is compiled with its checkpointer."
            )
        if saver:
            source.use_serializer(saver.serde)
        side_saver = storage.PostgresSaver(conninfo, read_only=read_only)
        on_failure.callback(side_saver.close)
        side = SideStore(side_saver, [_earlier_place(saver)] if saver else source.names())
        on_failure.pop_all()
    return LangGraphReader(source, side, saver)


def _earlier_place(saver: Any) -> str:
    """What release 0.1.0 named a checkpointer's side file after."""
    connection = getattr(saver, "conn", None)
    dsn = getattr(getattr(connection, "info", None), "dsn", None)
    return str(dsn or getattr(connection, "conninfo", None) or os.getcwd())


def _sqlite_file(saver: Any) -> str:
    connection, query = getattr(saver, "conn", None), "PRAGMA database_list"
    if isinstance(connection, sqlite3.Connection):
        return str(connection.execute(query).fetchone()[2])
    if connection is None or not type(connection).__module__.startswith("aiosqlite"):
        return ""

    async def ask() -> str:
        await saver.setup()
        return str((await connection.execute_fetchall(query))[0][2])

    return str(_on_its_loop(saver, ask()))


def _postgres_conninfo(saver: Any) -> str:
    """How to reach the tables that one of LangGraph's PostgreSQL savers uses."""
    if not any(kind.__name__ in _POSTGRES_SAVERS for kind in type(saver).__mro__):
        return ""
    from psycopg.rows import tuple_row

    pooled = hasattr(saver.conn, "getconn")
    borrowed: Any = saver.conn.connection() if pooled else nullcontext(saver.conn)

    async def ask() -> str:
        async with borrowed as connection:
            cursor = await connection.cursor(row_factory=tuple_row).execute(_SEARCH_PATH)
            return _conninfo(connection.info, await cursor.fetchone())

    if hasattr(saver, "loop"):
        return str(_on_its_loop(saver, ask()))
    with borrowed as connection:
        cursor = connection.cursor(row_factory=tuple_row).execute(_SEARCH_PATH)
        return _conninfo(connection.info, cursor.fetchone())


def _conninfo(info: Any, search_path: tuple[str] | None) -> str:
    """`search_path` is one that the app set after it had connected."""
    from psycopg.conninfo import make_conninfo

    options = info.options
    if search_path:
        escaped = search_path[0].replace("\\", "\\\\").replace(" ", "\\ ")
        options = f"{options} -csearch_path={escaped}"
    return make_conninfo(info.dsn, password=info.password or None, options=options or None)


def _on_its_loop(saver: Any, coroutine: Any) -> Any:
    import asyncio

    return asyncio.run_coroutine_threadsafe(coroutine, saver.loop).result()
