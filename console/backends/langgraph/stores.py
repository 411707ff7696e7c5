"""The store that a graph is given: the one that its app uses, or none."""

from __future__ import annotations

import asyncio
import os
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from pathlib import Path
from typing import Any, Final

from langgraph.store.base import BaseStore

from pausepoint.console.backends.langgraph.bound import BoundGraph
from pausepoint.console.backends.langgraph.checkpointers import connect_file, connect_postgres
from pausepoint.console.backends.sources import NO_STORE, StoreChoice, checked_store
from pausepoint.console.review.errors import RequestError
from pausepoint.engine.errors import StorageError

_TABLES: Final = ("store_migrations", "vector_migrations")
"""A store's `setup` makes the first, and the second if it has a vector index."""
_ADVICE: Final = "Name the app's store with --store: its database, or file.py:name."


class _DatabaseStore(BaseStore):
    """LangGraph's store in a SQLite file or in PostgreSQL, for sync and async graphs alike.

    It connects for each batch, since a factory may keep it for as long as it likes.
    """

    supports_ttl = True

    def __init__(self, location: str) -> None:
        connect = _sqlite_store if os.path.isfile(location) else _postgres_store
        self._connect = partial(connect, location)
        with self._connect() as (_, tables):
            self.exists, self.has_index = (name in tables for name in _TABLES)

    def batch(self, ops: Iterable[Any]) -> list[Any]:
        with self._connect() as (store, _):
            results: list[Any] = store.batch(ops)
        return results

    async def abatch(self, ops: Iterable[Any]) -> list[Any]:
        return await asyncio.to_thread(self.batch, ops)


def app_store(choice: StoreChoice, bound: BoundGraph) -> Any:
    """The reviewer's choice, else the graph's own, else the one in the threads' database.

    It is None only if the reviewer says so, or if no part of the graph asks for a store.
    """
    if callable(choice):
        return checked_store(choice(), BaseStore, "LangGraph")
    if choice == NO_STORE:
        return None
    if choice is None and bound.graph.store is not None:
        return bound.graph.store
    location = choice or bound.reader.path or bound.reader.conninfo
    store = _DatabaseStore(str(location)) if location else None
    if store and store.exists and not store.has_index:
        return store
    if choice is None and bound.parts.store_user is None:
        return None
    if store and store.has_index:
        raise RequestError(
            "The app's store has a vector index, and only the app's code has its embeddings. "
            "Nothing was run. Name the store with --store file.py:name."
        )
    if choice:
        raise RequestError(f"The database of --store holds no store. Nothing was run. {_ADVICE}")
    raise RequestError(
        f"{bound.parts.store_user!r} uses a store, and neither the graph nor its database has one. "
        f"Nothing was run. {_ADVICE} If the app runs without one, give --store {NO_STORE}."
    )


@contextmanager
def _sqlite_store(path: str) -> Iterator[tuple[Any, set[str]]]:
    from langgraph.store.sqlite import SqliteStore

    with ExitStack() as opened:
        try:
            connection = opened.enter_context(closing(connect_file(Path(path))))
            connection.isolation_level = None
            rows = connection.execute(
                "SELECT name FROM sqlite_master WHERE name IN (?, ?)", _TABLES
            )
            tables = {name for (name,) in rows}
        except sqlite3.Error as error:
            raise StorageError(f"Cannot open the store in {path}: {error}.") from None
        yield SqliteStore(connection), tables


@contextmanager
def _postgres_store(conninfo: str) -> Iterator[tuple[Any, set[str]]]:
    with connect_postgres(conninfo) as connection:
        from langgraph.store.postgres import PostgresStore

        query = "SELECT name FROM unnest(%s::text[]) name WHERE to_regclass(name) IS NOT NULL"
        rows = connection.execute(query, [list(_TABLES)])
        yield PostgresStore(connection), {row["name"] for row in rows}
