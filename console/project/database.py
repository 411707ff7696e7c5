"""Which database a project means, and opening it."""

from __future__ import annotations

import os
from collections.abc import Mapping
from contextlib import ExitStack
from typing import Any, NamedTuple

from pausepoint.console.desk import LoadGraphs, is_langgraph
from pausepoint.console.project.errors import SettingsError
from pausepoint.console.project.settings import data_folder
from pausepoint.engine.checkpoint.saver import Reader, Saver
from pausepoint.storage import InMemorySaver, LangGraphFileError, SqliteSaver, open_saver


class Database(NamedTuple):
    reader: Reader
    label: str
    """Where it is, without a password."""


def open_database(
    location: str | None,
    load_graphs: LoadGraphs | None,
    closing: ExitStack,
    *,
    create: bool,
    read_only: bool,
) -> Database:
    """The graphs are imported only if they decide where the database is, or what kind to create."""
    create = create and load_graphs is not None  # With no graph to run, it is a mistyped path.
    if location is None:
        graphs = load_graphs() if load_graphs else {}
        if own := _own_database(graphs):
            # The module may have closed its own connection, and would not honour --read-only.
            if isinstance(own.reader, SqliteSaver):
                return _open(own.label, closing, create=create, read_only=read_only)
            return own
        location = str(data_folder() / ("langgraph.db" if _on_langgraph(graphs) else "threads.db"))
        if create:
            data_folder().mkdir(mode=0o700, parents=True, exist_ok=True)
        elif not os.path.exists(location):
            return Database(InMemorySaver(), location)  # Looking must not make the file.

    if create and load_graphs and "://" not in location and not os.path.exists(location):
        folder = os.getcwd()
        graphs = load_graphs()
        if os.getcwd() != folder:  # Scripts often change to their own folder.
            location = os.path.join(folder, location)
        if _on_langgraph(graphs) and not os.path.exists(location):
            from pausepoint.console.desk.langgraph import create_file

            closing.callback((created := create_file(location)).close)
            return Database(created, location)
    return _open(location, closing, create=create, read_only=read_only)


def _open(location: str, closing: ExitStack, *, create: bool, read_only: bool) -> Database:
    try:
        saver = closing.enter_context(open_saver(location, create=create, read_only=read_only))
    except LangGraphFileError:
        from pausepoint.storage.langgraph import open_file

        closing.callback((reader := open_file(location)).close)
        return Database(reader, location)
    return Database(saver, saver.location)


def _on_langgraph(graphs: Mapping[str, Any]) -> bool:
    kinds = {is_langgraph(graph): label for label, graph in graphs.items()}
    if len(kinds) > 1:
        raise SettingsError(
            f"{kinds[True]!r} is a LangGraph graph and {kinds[False]!r} is a Pausepoint graph, and "
            "one database cannot hold both. Choose one with --graph."
        )
    return True in kinds


def _own_database(graphs: Mapping[str, Any]) -> Database | None:
    """The one store that the graphs were compiled with, unless it ends with their process."""
    found = {}
    for label, graph in graphs.items():
        if database := _langgraph_store(graph) if is_langgraph(graph) else _store(graph):
            found[database.label] = (label, database)
    if len(found) > 1:
        listed = ", ".join(f"{label!r} in {place}" for place, (label, _) in found.items())
        raise SettingsError(
            f"The graphs keep their threads in different databases: {listed}. "
            "Choose one with --db or --graph."
        )
    return next((database for _, database in found.values()), None)


def _store(graph: Any) -> Database | None:
    saver = graph.checkpointer
    if not isinstance(saver, Saver) or isinstance(saver, InMemorySaver):
        return None
    location = getattr(saver, "location", type(saver).__name__)
    return None if location == ":memory:" else Database(saver, location)


def _langgraph_store(graph: Any) -> Database | None:
    from pausepoint.console.desk.langgraph import own_checkpointer
    from pausepoint.storage.langgraph import open_checkpointer

    saver = own_checkpointer(graph)
    if saver is None:
        return None
    reader = open_checkpointer(saver)
    return Database(reader, reader.location)
