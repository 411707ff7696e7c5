"""Each library under the same few names, imported only in the process that measures it."""

from __future__ import annotations

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any


class Peer:
    """Gives `StateGraph`, `Send`, `Command` and the like as attributes."""

    homes: tuple[str, ...] = ()

    def __init__(self, folder: Path, postgres: str | None) -> None:
        self.folder = folder
        self.postgres_url = postgres
        self.file = folder / "threads.db"

    def __getattr__(self, name: str) -> Any:
        found = (getattr(import_module(home), name, None) for home in self.homes)
        return next(each for each in found if each is not None)


class Pausepoint(Peer):
    homes = ("pausepoint.engine",)
    imports = "from pausepoint.engine import StateGraph; from pausepoint.storage import SqliteSaver"

    def saver(self, kind: str) -> Any:
        from pausepoint import storage

        if kind == "postgres":
            saver = storage.PostgresSaver.from_conn_string(self.postgres_url)
        else:
            saver = storage.SqliteSaver.from_conn_string(str(self.file))
        saver.setup()
        return saver

    def async_saver(self) -> Any:
        return self.saver("sqlite")

    def store(self) -> Any:
        from pausepoint.storage import SqliteStore

        return SqliteStore(self.file)


class LangGraph(Peer):
    homes = ("langgraph.graph", "langgraph.types", "langgraph.channels", "langgraph.func")
    imports = (
        "from langgraph.graph import StateGraph; "
        "from langgraph.checkpoint.sqlite import SqliteSaver"
    )

    @contextmanager
    def saver(self, kind: str) -> Iterator[Any]:
        """`"sqlite"` is its best case, and `"sqlite default"` is as it comes."""
        if kind == "postgres":
            from langgraph.checkpoint.postgres import PostgresSaver

            with PostgresSaver.from_conn_string(self.postgres_url) as saver:
                saver.setup()
                yield saver
            return
        from langgraph.checkpoint.sqlite import SqliteSaver

        with closing(sqlite3.connect(self.file, check_same_thread=False)) as connection:
            if kind == "sqlite":
                connection.execute("PRAGMA synchronous=NORMAL")
            saver = SqliteSaver(connection)
            saver.setup()
            yield saver

    def async_saver(self) -> Any:
        from contextlib import asynccontextmanager

        from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver

        @asynccontextmanager
        async def opened() -> Any:
            async with AsyncSqliteSaver.from_conn_string(str(self.file)) as saver:
                await saver.conn.execute("PRAGMA synchronous=NORMAL")
                await saver.setup()
                yield saver

        return opened()

    @contextmanager
    def store(self) -> Iterator[Any]:
        from langgraph.store.sqlite import SqliteStore

        with SqliteStore.from_conn_string(str(self.file)) as store:
            store.conn.executescript("PRAGMA journal_mode=WAL; PRAGMA synchronous=NORMAL")
            yield store


class Delta(LangGraph):
    """LangGraph with the conversation in a `DeltaChannel`."""


class Bare(Peer):
    """No library: only the work that each of them has to do."""


class Burr(Peer):
    homes = ("burr.core",)


PEERS: dict[str, type[Peer]] = {
    "Pausepoint": Pausepoint,
    "LangGraph": LangGraph,
    "DeltaChannel": Delta,
    "create_agent": LangGraph,
    "Burr": Burr,
    "bare calls": Bare,
}
