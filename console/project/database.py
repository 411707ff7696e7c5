"""Which database a project means, and the engine for the threads in it."""

import os
import sys
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from pausepoint import storage
from pausepoint.console.backends.engines import Engine
from pausepoint.console.backends.native import NativeEngine
from pausepoint.console.backends.sources import GraphSource, LoadedGraph, StoreChoice, is_langgraph
from pausepoint.console.project.errors import GraphLoadError, SettingsError
from pausepoint.console.project.settings import data_folder, is_project, is_server
from pausepoint.engine.checkpoint.saver import Saver
from pausepoint.engine.errors import StorageError
from pausepoint.engine.tuples import NamedTuple
from pausepoint.storage import SqliteSaver, open_saver


class Database(NamedTuple):
    engine: Engine
    label: str
    """Where it is, without a password."""


class Opener(NamedTuple):
    """The graphs are imported only if they decide where the database is, or what kind to create."""

    graphs: GraphSource | None
    closing: ExitStack
    create: bool
    read_only: bool
    store: StoreChoice = None

    def open(self, location: str) -> Database:
        if is_server(location):
            return self._on_server(location)
        if self.create and _is_blank(location):
            folder = os.getcwd()
            is_for_langgraph = _on_langgraph(self._loaded())
            if os.getcwd() != folder:  # Scripts often change to their own folder.
                location = os.path.join(folder, location)
            # Importing may have made the file: the app's saver connects before it has tables.
            if is_for_langgraph:
                made = None if _is_blank(location) else self._langgraph_at(location)
                return made or self._new_langgraph_file(location)
        try:
            return self._native(location, create=self.create)
        except StorageError:
            # Asked only now, since importing the reader would slow every other start.
            if database := self._langgraph_at(location):
                return database
            raise

    def open_default(self, manifest: Path | None) -> Database:
        """The graphs' own database, or else the one in the user's data folder."""
        try:
            graphs = self._loaded()
        except GraphLoadError as error:
            if manifest is None:
                raise
            raise GraphLoadError(f"{error} {_server_hint(manifest)}") from error.__cause__
        if own := self._own_database(graphs):
            if isinstance(own.engine.reader, SqliteSaver):
                # The module may have closed its own connection, and would not honour --read-only.
                return self._native(own.label, create=self.create)
            return own
        is_for_langgraph = _on_langgraph(graphs)
        location = str(data_folder() / ("langgraph.db" if is_for_langgraph else "threads.db"))
        if self.create:
            data_folder().mkdir(mode=0o700, parents=True, exist_ok=True)
        if self.create or os.path.exists(location):
            database = self.open(location)
        else:
            database = Database(self._empty(is_for_langgraph), location)
        if manifest and is_for_langgraph:
            database.engine.lacks = (_server_hint(manifest),)
        return database

    def _empty(self, is_for_langgraph: bool) -> Engine:
        """Looking makes no file."""
        if not is_for_langgraph:
            return NativeEngine(storage.InMemorySaver())
        from langgraph.checkpoint.memory import InMemorySaver

        from pausepoint.storage.langgraph import open_checkpointer

        return self._langgraph(open_checkpointer(InMemorySaver(), read_only=True)).engine

    def _loaded(self) -> Sequence[LoadedGraph]:
        if self.graphs is None:
            return ()
        graphs, failures = self.graphs.load()
        if not graphs:
            raise next(iter(failures.values()))
        return graphs

    def _on_server(self, location: str) -> Database:
        if database := self._langgraph_at(location):
            return database
        try:
            return self._native(location, create=False)
        except StorageError:
            if not self.create:
                raise
        if _on_langgraph(self._loaded()):
            raise SettingsError(
                "The graph is LangGraph's, and that database has no tables of LangGraph's "
                "PostgreSQL saver. Nothing was created. Have the app call its saver's setup() or, "
                "for another checkpointer, compile the graph with it and leave --db out."
            )
        return self._native(location, create=True)

    def _native(self, location: str, *, create: bool) -> Database:
        saver = open_saver(location, create=create, read_only=self.read_only)
        self.closing.enter_context(saver)
        return Database(NativeEngine(saver, self.store), saver.location)

    def _langgraph_at(self, location: str) -> Database | None:
        from pausepoint.storage.langgraph import open_database

        reader = open_database(location, read_only=self.read_only)
        return self._langgraph(reader) if reader else None

    def _langgraph(self, reader: Any) -> Database:
        from pausepoint.console.backends.langgraph import LangGraphEngine

        self.closing.enter_context(reader)
        return Database(LangGraphEngine(reader, self.store), reader.location)

    def _new_langgraph_file(self, path: str) -> Database:
        from pausepoint.console.backends.langgraph import require_langgraph

        require_langgraph()
        from pausepoint.console.backends.langgraph.checkpointers import create_file

        return self._langgraph(create_file(path))

    def _own_database(self, graphs: Sequence[LoadedGraph]) -> Database | None:
        """The one that the graphs were compiled with, unless it ends with their process."""
        found = {own.label: (each.name, own) for each in graphs if (own := self._own(each))}
        if len(found) > 1:
            listed = ", ".join(f"{name!r} in {place}" for place, (name, _) in found.items())
            raise SettingsError(
                f"The graphs keep their threads in different databases: {listed}. "
                "Choose one with --db or --graph."
            )
        return next((database for _, database in found.values()), None)

    def _own(self, loaded: LoadedGraph) -> Database | None:
        saver = getattr(loaded.graph, "checkpointer", None)
        if not hasattr(saver, "get_tuple"):
            return None
        if is_langgraph(loaded.graph):
            if type(saver).__module__ == "langgraph.checkpoint.memory":
                return None
            from pausepoint.storage.langgraph import open_checkpointer

            project = _project_of(loaded)
            return self._langgraph(
                open_checkpointer(saver, project=project, read_only=self.read_only)
            )
        location = getattr(saver, "location", type(saver).__name__)
        if (
            not isinstance(saver, Saver)
            or isinstance(saver, storage.InMemorySaver)
            or location == ":memory:"
        ):
            return None
        return Database(NativeEngine(saver, self.store), location)


def _is_blank(path: str) -> bool:
    return not os.path.exists(path) or (os.path.isfile(path) and os.path.getsize(path) == 0)


def _on_langgraph(graphs: Sequence[LoadedGraph]) -> bool:
    kinds = {is_langgraph(each.graph): each.name for each in graphs}
    if len(kinds) > 1:
        raise SettingsError(
            f"{kinds[True]!r} is a LangGraph graph and {kinds[False]!r} is a Pausepoint graph, and "
            "one database cannot hold both. Choose one with --graph."
        )
    return True in kinds


def _project_of(loaded: LoadedGraph) -> str:
    """The top folder of a graph's project, which is the same from every working folder."""
    source = loaded.target.rpartition(":")[0]
    file = Path(getattr(sys.modules.get(source), "__file__", None) or source).resolve()
    return str(next(filter(is_project, file.parents), file.parent))


def _server_hint(manifest: Path) -> str:
    return (
        f"The threads of {manifest} are kept by its LangGraph server. Start that with `langgraph "
        "dev`, and run: pausepoint --db http://127.0.0.1:2024. For a deployment or a database of "
        "the app's own, give its URL or path with --db."
    )
