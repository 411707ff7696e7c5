"""The user's graphs: imported on first need, and matched to the threads that they wrote."""

from __future__ import annotations

import threading
from collections.abc import Callable, Collection, Mapping
from typing import Any, TypeAlias

from pausepoint.console.desk.engines import Engine, bind
from pausepoint.console.desk.errors import NoGraphError
from pausepoint.engine.checkpoint.saver import Reader
from pausepoint.engine.checkpoint.threads import Thread
from pausepoint.engine.errors import PausepointError, suggest

LoadGraphs: TypeAlias = Callable[[], Mapping[str, Any]]
"""Imports the graphs: builders or compiled graphs of either engine, each under a label."""


class Graphs:
    def __init__(self, load: LoadGraphs | None, reader: Reader) -> None:
        self._load = load
        self._reader = reader
        self._lock = threading.Lock()
        self._engines: list[Engine] | None = None if load else []
        self._error: PausepointError | None = None

    @property
    def loaded(self) -> bool:
        """Whether the other calls answer at once, without importing anything."""
        return self._engines is not None

    def load(self) -> list[Engine]:
        """Import the graphs, once. A failed import is raised again, and not repeated."""
        with self._lock:
            if self._engines is None and self._load and not self._error:
                try:
                    graphs = self._load().items()
                    self._engines = [bind(label, graph, self._reader) for label, graph in graphs]
                except PausepointError as error:
                    self._error = error
            if self._error:
                raise self._error
            return self._engines or []

    def named(self, name: str | None) -> Engine:
        """The graph that a new run is for."""
        engines = self.some()
        fitting = [engine for engine in engines if name in (None, engine.name)]
        if len(fitting) == 1:
            return fitting[0]
        if not fitting:
            known = (engine.name for engine in engines)
            raise NoGraphError(f"No loaded graph is named {name!r}. {suggest(name, known)}")
        raise NoGraphError(f"Several graphs are loaded: {_names(fitting)}. Choose one with --name.")

    def owning(self, thread: Thread, nodes: Collection[str]) -> Engine:
        """The graph with the thread's stored name, else the only one with all of `nodes`."""
        engines = self.some()
        named = [engine for engine in engines if engine.name == thread.graph]
        if len(named) == 1:
            return named[0]
        fitting = [each for each in named or engines if set(nodes) <= set(each.shape["nodes"])]
        if len(fitting) > 1 and thread.shape:
            stored = set(thread.shape["nodes"])
            fitting = [each for each in fitting if stored <= set(each.shape["nodes"])] or fitting
        if len(fitting) == 1:
            return fitting[0]
        if fitting:
            raise NoGraphError(
                f"Thread {thread.thread_id!r} fits several graphs: {_names(fitting)}. Nothing was "
                "changed. Load only its own with --graph."
            )
        raise NoGraphError(
            f"Thread {thread.thread_id!r} has the nodes {', '.join(map(repr, sorted(nodes)))}, "
            f"which fit none of the loaded graphs: {_names(engines)}. Nothing was changed. "
            "Load its graph with --graph."
        )

    def some(self) -> list[Engine]:
        """The graphs, of which there must be at least one."""
        if engines := self.load():
            return engines
        raise NoGraphError(
            "No graph is loaded, so threads can only be browsed. Name yours with "
            "--graph file.py:name."
        )


def _names(engines: list[Engine]) -> str:
    return ", ".join(repr(engine.name) for engine in engines)
