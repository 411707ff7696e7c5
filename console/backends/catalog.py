"""The user's graphs: imported on first need, and matched to the threads that they wrote."""

import threading
from collections.abc import Collection, Iterator
from contextlib import contextmanager

from pausepoint.console.backends.engines import Call, Engine, Runner
from pausepoint.console.backends.sources import GraphSource, LoadedGraph, LoadedGraphs
from pausepoint.console.review.errors import NoGraphError, OtherGraphError
from pausepoint.console.review.views import CodeStatus
from pausepoint.engine.checkpoint.threads import Thread
from pausepoint.engine.constants import Config
from pausepoint.engine.errors import PausepointError, suggest
from pausepoint.engine.tuples import NamedTuple


class Graph(NamedTuple):
    loaded: LoadedGraph
    runner: Runner
    """For a factory this is an outline. `Catalog.runner_for` gives the one that may run."""

    @property
    def name(self) -> str:
        return self.loaded.name


class _Bound(NamedTuple):
    imported: LoadedGraphs
    graphs: list[Graph]
    failures: dict[str, PausepointError]


class Catalog:
    def __init__(self, source: GraphSource | None, engine: Engine) -> None:
        self._source = source
        self._engine = engine
        self._lock = threading.Lock()
        self._bound = None if source else _Bound(LoadedGraphs(), [], {})

    @property
    def is_loaded(self) -> bool:
        """Whether the other calls answer at once, without importing anything."""
        return self._bound is not None

    @property
    def is_empty(self) -> bool:
        """Whether no graph was named at all."""
        return self._source is None

    @property
    def status(self) -> CodeStatus:
        if self._source is None:
            return "none"
        if self._bound is None:
            return "unloaded"
        if self._source.changed_files():
            return "changed"
        return "broken" if self._bound.failures and not self._bound.graphs else "loaded"

    def load(self, *, reload: bool = False) -> list[Graph]:
        """The graphs that can be loaded. If there are only failures, the first is raised."""
        bound = self._bind(reload=reload)
        if bound.failures and not bound.graphs:
            raise next(iter(bound.failures.values()))
        return bound.graphs

    @property
    def failures(self) -> dict[str, PausepointError]:
        return self._bound.failures if self._bound else {}

    def named(self, name: str | None) -> Graph:
        """The graph of that name or, without one, the only graph."""
        graphs = self.load()
        if not graphs:
            raise no_graph()
        fitting = [each for each in graphs if name is None or name in (each.name, each.loaded.key)]
        if len(fitting) == 1:
            return fitting[0]
        if fitting:
            raise NoGraphError(
                f"Several graphs are loaded: {_names(fitting)}. Choose one with --name."
            )
        known = (each.name for each in graphs)
        raise self.failures.get(name or "") or NoGraphError(
            f"No loaded graph is named {name!r}. {suggest(name, known)}"
        )

    def owner(self, thread: Thread, nodes: Collection[str], config: Config | None = None) -> Graph:
        """The graph with the thread's stored name, else the only one with all of `nodes`.

        With the thread's `config`, a factory that could not be called without it is tried again.
        """
        bound = self._bind()
        if bound.failures and config is not None:
            bound = self._bind(config=config)
        graphs, failures = bound.graphs, bound.failures
        named = [e for e in graphs if thread.graph and thread.graph in (e.name, e.loaded.key)]
        if len(named) == 1:
            return named[0]
        if failure := failures.get(thread.graph or ""):
            raise failure
        fitting = _with_nodes(named or graphs, nodes)
        if len(fitting) > 1 and thread.shape:
            fitting = _with_nodes(fitting, thread.shape["nodes"]) or fitting
        if not fitting and failures:
            raise next(iter(failures.values()))
        if len(fitting) != 1:
            raise _no_single_fit(thread, nodes, fitting, graphs)
        return same_name(thread, fitting[0])

    @contextmanager
    def runner_for(self, graph: Graph, call: Call) -> Iterator[Runner]:
        """A factory is called with the thread's own settings, and stays open for the block."""
        loaded = graph.loaded
        if loaded.build is None:
            yield graph.runner
            return
        context, store = self._engine.factory_arguments(graph.runner, call)
        with loaded.build(call.run_config(), context, store) as built:
            yield self._engine.bind(loaded._replace(graph=built), outline=False)

    def _bind(self, *, reload: bool = False, config: Config | None = None) -> _Bound:
        if self._bound and (self._source is None or not (reload or config)):
            return self._bound
        assert self._source is not None
        with self._lock:
            imported = self._source.reload() if reload else self._source.load(config)
            if self._bound is None or reload or _differs(self._bound.imported, imported):
                self._engine.forget_graphs()
                graphs, failures = [], dict(imported.failures)
                for loaded in imported.graphs:
                    try:
                        graphs.append(Graph(loaded, self._engine.bind(loaded, outline=True)))
                    except PausepointError as error:
                        failures[loaded.name] = error
                self._bound = _Bound(imported, graphs, failures)
            return self._bound


def same_name(thread: Thread, graph: Graph) -> Graph:
    """Refuse a graph whose author gave it another name than the thread's graph was given."""
    is_other = thread.graph not in (graph.name, graph.loaded.key)
    if is_other and thread.settings.named and graph.loaded.named:
        raise OtherGraphError(
            f"Thread {thread.thread_id!r} was started on the graph {thread.graph!r}, and the one "
            f"that is loaded is {graph.name!r}. Nothing was changed. Load its own graph, or run "
            f"it on this one with --as-graph {graph.name}.",
            graph.name,
        )
    return graph


def no_graph() -> NoGraphError:
    return NoGraphError(
        "No graph is loaded, so threads can only be browsed. Name yours with --graph file.py:name."
    )


def _differs(old: LoadedGraphs, new: LoadedGraphs) -> bool:
    return [id(each.graph) for each in old.graphs] != [id(each.graph) for each in new.graphs]


def _with_nodes(graphs: list[Graph], nodes: Collection[str]) -> list[Graph]:
    return [each for each in graphs if set(nodes) <= set(each.runner.shape["nodes"])]


def _no_single_fit(
    thread: Thread, nodes: Collection[str], fitting: list[Graph], graphs: list[Graph]
) -> NoGraphError:
    if not graphs:
        return no_graph()
    if fitting:
        return NoGraphError(
            f"Thread {thread.thread_id!r} fits several graphs: {_names(fitting)}. Nothing was "
            "changed. Load only its own with --graph."
        )
    return NoGraphError(
        f"Thread {thread.thread_id!r} has the nodes {', '.join(map(repr, sorted(nodes)))}, "
        f"which fit none of the loaded graphs: {_names(graphs)}. Nothing was changed. "
        "Load its graph with --graph or, if its nodes were renamed, pass --as-graph NAME."
    )


def _names(graphs: list[Graph]) -> str:
    return ", ".join(repr(each.name) for each in graphs)
