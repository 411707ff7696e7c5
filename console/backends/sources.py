"""How a backend that runs the user's code is handed their graphs."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from typing import Any, Final, Protocol, TypeAlias

from pausepoint.console.review.errors import RequestError
from pausepoint.engine.constants import Config
from pausepoint.engine.errors import PausepointError
from pausepoint.engine.tuples import NamedTuple

StoreChoice: TypeAlias = str | Callable[[], Any] | None
"""From `--store`: an existing SQLite file, a URL, `NO_STORE`, or a function that imports one."""
NO_STORE: Final = "none"


def checked_store(store: Any, base: type, engine: str) -> Any:
    """What `--store file.py:name` gave, if it is a store of that engine."""
    if isinstance(store, base):
        return store
    raise RequestError(
        f"--store gave a value of type {type(store).__name__}, not a {engine} store. Nothing "
        "was run."
    )


class BuildGraph(Protocol):
    """Calls a graph's factory for one action. The graph lasts until the block ends."""

    def __call__(
        self, config: Config, context: Any = None, store: Any = None
    ) -> AbstractContextManager[Any]: ...


class LoadedGraph(NamedTuple):
    name: str
    """From `compile(name=)`, else its key in `langgraph.json`, else its file or variable."""
    named: bool
    """Its author gave the name, which so binds a thread to it."""
    graph: Any
    key: str | None = None
    """In `langgraph.json`. LangGraph's server stores this with each thread."""
    build: BuildGraph | None = None
    """For a factory that takes a config or a runtime. `graph` is then only its outline."""
    target: str = ""
    """What `--graph` would take to load it from the working folder."""


class LoadedGraphs(NamedTuple):
    graphs: tuple[LoadedGraph, ...] = ()
    failures: Mapping[str, PausepointError] = {}
    """By label. Each blocks only the threads that none of the `graphs` owns."""


class GraphSource(Protocol):
    def load(self, config: Config | None = None) -> LoadedGraphs:
        """Import the graphs, once, from whichever thread asks first.

        With a thread's `config`, the factories that failed without it are called again.
        """

    def changed_files(self) -> list[str]:
        """The user's source files that were saved since they were imported. This is cheap."""

    def reload(self) -> LoadedGraphs:
        """Import the user's modules afresh. A run that is under way keeps the old code."""


class FixedGraphs:
    """A `GraphSource` whose code does not change. `get` gives the same graphs each time."""

    def __init__(self, get: Callable[[], LoadedGraphs]) -> None:
        self._get = get

    def load(self, config: Config | None = None) -> LoadedGraphs:
        return self._get()

    def changed_files(self) -> list[str]:
        return []

    def reload(self) -> LoadedGraphs:
        return self._get()


def is_langgraph(graph: object) -> bool:
    """By the names of its classes, which takes importing neither engine."""
    return any(kind.__module__.startswith("langgraph.") for kind in type(graph).__mro__)
