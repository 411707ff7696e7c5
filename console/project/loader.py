"""From targets to graphs: a builder, a compiled graph, or a factory of either."""

from __future__ import annotations

import inspect
import os
import re
import sys
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, Final

from pausepoint.console.backends.sources import LoadedGraph, LoadedGraphs, is_langgraph
from pausepoint.console.project.changes import OwnModules, is_own_code
from pausepoint.console.project.errors import GraphLoadError, SettingsError
from pausepoint.console.project.factories import Factory
from pausepoint.console.project.imports import Importer, extend_path
from pausepoint.console.project.manifest import Sources, Target
from pausepoint.engine.constants import MISSING, Config
from pausepoint.engine.errors import suggest
from pausepoint.storage.codec import register_script

_SAYS_NOTHING: Final = re.compile(
    r"((make|build|create|get)_?)?(graph|app|builder|workflow|agent)?"
)
_GRAPH_CLASSES: Final = {"StateGraph", "CompiledStateGraph", "Pregel"}
_UNNAMED: Final = (None, "LangGraph")


class Loader:
    """The `GraphSource` of a project."""

    def __init__(self, sources: Sources, config: Config) -> None:
        self._sources = sources
        self._config = config
        self._targets = _labelled(sources.targets)
        self._lock = threading.RLock()
        self._entered = ExitStack()
        self._own: OwnModules | None = None
        self._importer = Importer()
        self._results: dict[str, LoadedGraph | GraphLoadError] = {}
        self._factories: dict[str, Factory] = {}
        self._loaded = LoadedGraphs()

    def load(self, config: Config | None = None) -> LoadedGraphs:
        with self._lock:
            own = self._prepare()
            for label in self._targets:
                failed = isinstance(self._results.get(label), GraphLoadError)
                if label not in self._results or (config and failed and label in self._factories):
                    self._results[label] = self._attempt(label, config or self._config, own)
                    self._loaded = self._sorted_out()
            return self._loaded

    def _sorted_out(self) -> LoadedGraphs:
        results = self._results.items()
        return LoadedGraphs(
            tuple(each for _, each in results if isinstance(each, LoadedGraph)),
            {label: each for label, each in results if isinstance(each, GraphLoadError)},
        )

    def changed_files(self) -> list[str]:
        if self._own is None or not self._lock.acquire(blocking=False):
            return []
        try:
            return self._own.changed()
        finally:
            self._lock.release()

    def reload(self) -> LoadedGraphs:
        with self._lock:
            own = self._prepare()
            own.watch(own.forget())
            self._importer, self._results, self._factories = Importer(), {}, {}
            return self.load()

    def load_object(self, target: Target) -> Any:
        """What a target names or, if that is a function, what it returns. It need be no graph."""
        with self._lock, _explained(target):
            self._prepare()
            made = self._look_up(target)
            if not inspect.isroutine(made):
                return made
            return self._entered.enter_context(
                Factory(made, target).called(self._config, to_run=False)
            )

    def close(self) -> None:
        """Leave the context managers that factories returned."""
        self._entered.close()

    def _prepare(self) -> OwnModules:
        if self._own is None:
            _set_environment(self._sources.variables())
            extend_path(self._sources.search_path)
            self._own = OwnModules()
        return self._own

    def _attempt(self, label: str, config: Config, own: OwnModules) -> LoadedGraph | GraphLoadError:
        target = self._targets[label]
        files = [os.path.realpath(target.file)] if target.file else []
        try:
            with _explained(target):
                return self._load(label, target, config)
        except GraphLoadError as error:
            # A module that fails is not kept in `sys.modules`, and mending it must be noticed.
            files += [file for file, _ in _own_lines(error.__cause__ or error)]
            return error
        finally:
            own.watch(files)

    def _load(self, label: str, target: Target, config: Config) -> LoadedGraph:
        if target.is_javascript:
            raise GraphLoadError(
                f"Graph {label!r} is written in JavaScript, which only its server can run. Give "
                "that server's URL with --db."
            )
        found, build = self._look_up(target), None
        if _is_graph(found):
            graph = _compiled(found, target)
        elif callable(found):
            factory = self._factories[label] = Factory(found, target)
            graph = self._entered.enter_context(_built(factory, target, config, to_run=False))
            build = partial(_built, factory, target) if factory.parameters else None
        else:
            raise _not_a_graph(target, "is", found)
        given = getattr(graph, "name", None)
        name, named = (label, label == target.name) if given in _UNNAMED else (str(given), True)
        source = os.path.relpath(target.file) if target.file else target.source
        return LoadedGraph(name, named, graph, target.name, build, f"{source}:{target.variable}")

    def _look_up(self, target: Target) -> Any:
        found: Any = self._importer.module(target)
        register_script(found)
        for name in target.variable.split("."):
            holder, found = found, getattr(found, name, MISSING)
            if found is MISSING:
                members = dict(inspect.getmembers_static(holder))
                public = [key for key in members if not key.startswith("_")]
                graphs = [key for key in public if _is_graph(members[key])]
                raise GraphLoadError(
                    f"Cannot load {target}: {target.source} has no {target.variable!r}. "
                    + suggest(name, graphs or public)
                )
        return found


@contextmanager
def _built(
    factory: Factory,
    target: Target,
    config: Config,
    context: Any = None,
    store: Any = None,
    *,
    to_run: bool = True,
) -> Iterator[Any]:
    with ExitStack() as opened:
        with _explained(target):
            # A factory may change the config that it is given.
            own = {**config, "configurable": dict(config.get("configurable", {}))}
            made = opened.enter_context(factory.called(own, context, store, to_run=to_run))
            if not _is_graph(made):
                raise _not_a_graph(target, "returned", made)
            graph = _compiled(made, target)
        yield graph


def _compiled(graph: Any, target: Target) -> Any:
    """Our threads remember their breakpoints, and LangGraph's server compiles what its file names.

    Any other LangGraph builder stays one, to be refused: its app compiles it with breakpoints.
    """
    if hasattr(graph, "invoke") or (is_langgraph(graph) and not target.name):
        return graph
    return graph.compile()


def _set_environment(variables: dict[str, str]) -> None:
    for name, value in variables.items():
        try:
            os.environ.setdefault(name, value)
        except UnicodeError:
            raise SettingsError(f"Setting the variable {name!r} needs a UTF-8 locale.") from None
        except (ValueError, OSError) as error:
            raise SettingsError(f"Cannot set the variable {name!r}: {error}.") from None


def _is_graph(value: Any) -> bool:
    """By the names of its classes, which takes importing neither engine."""
    return any(
        kind.__name__ in _GRAPH_CLASSES
        and kind.__module__.startswith(("pausepoint.", "langgraph."))
        for kind in type(value).__mro__
    )


def _labelled(targets: tuple[Target, ...]) -> dict[str, Target]:
    """A graph that was compiled without a name goes by its label."""

    def label(target: Target) -> str:
        module = target.file.stem if target.file else target.source.rpartition(".")[2]
        return target.name or (
            module if _SAYS_NOTHING.fullmatch(target.variable) else target.variable
        )

    distinct = {(each.file or each.source, each.variable): each for each in targets}.values()
    uses = Counter(map(label, distinct))
    return {label(each) if uses[label(each)] == 1 else str(each): each for each in distinct}


def _not_a_graph(target: Target, verb: str, value: Any) -> GraphLoadError:
    what = "None" if value is None else f"a value of type {type(value).__name__}"
    return GraphLoadError(
        f"Cannot load {target}: {target.variable!r} {verb} {what}. A target is a StateGraph, a "
        "compiled graph, or a function that returns one."
    )


@contextmanager
def _explained(target: Target) -> Iterator[None]:
    """Reports whatever the user's code raises in one line."""
    try:
        yield
    except (GraphLoadError, SettingsError):
        raise
    except SystemExit as error:
        raise GraphLoadError(
            f"Cannot load {target}: it exits while being imported{_place(error)}. Put the "
            'script\'s own work under `if __name__ == "__main__":`.'
        ) from error
    except Exception as error:
        raise GraphLoadError(f"Cannot load {target}: {_explain(error)}") from error


def _explain(error: Exception) -> str:
    said = f"{type(error).__name__}: {' '.join(str(error).split())}".rstrip(":. ")
    if isinstance(error, SyntaxError):
        return f"{said}."
    advice = ""
    if isinstance(error, ModuleNotFoundError):
        advice = f" Is it installed for {sys.executable}?"
        if (error.name or "").partition(".")[0] == "langgraph":
            advice += " In a clone of Pausepoint, run: pip install '.[langgraph]'"
    return f"{said}{_place(error)}.{advice}"


def _own_lines(error: BaseException) -> list[tuple[str, int | None]]:
    """The files and lines of the user's own code that an error passed, the innermost last."""
    import traceback

    lines = [(frame.filename, frame.lineno) for frame in traceback.extract_tb(error.__traceback__)]
    if isinstance(error, SyntaxError) and error.filename:
        lines.append((error.filename, error.lineno))
    return [(file, line) for file, line in lines if is_own_code(file)]


def _place(error: BaseException) -> str:
    lines = _own_lines(error)
    return " ({}, line {})".format(*lines[-1]) if lines else ""
