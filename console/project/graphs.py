"""From targets to graphs: a builder, a compiled graph, or a factory of either."""

from __future__ import annotations

import inspect
import os
import re
import sys
import threading
from collections import Counter
from collections.abc import Awaitable
from contextlib import AbstractAsyncContextManager, AbstractContextManager, ExitStack
from pathlib import Path
from typing import Any

from pausepoint.console.desk import is_langgraph, run_async
from pausepoint.console.project.errors import GraphLoadError, SettingsError
from pausepoint.console.project.imports import Importer, extend_path
from pausepoint.console.project.settings import Sources, Target
from pausepoint.engine.constants import MISSING, Config
from pausepoint.engine.errors import suggest
from pausepoint.storage.codec import register_script

_SAYS_NOTHING = re.compile(r"((make|build|create|get)_?)?(graph|app|builder|workflow|agent)?")
_GRAPH_CLASSES = {"StateGraph", "CompiledStateGraph", "Pregel"}


class Loader:
    """Called for the graphs by label. It imports them once, from whichever thread asks first."""

    def __init__(self, sources: Sources, config: Config) -> None:
        self._sources = sources
        self._config = config
        self._lock = threading.Lock()
        self._entered = ExitStack()
        self._graphs: dict[str, Any] | None = None

    def __call__(self) -> dict[str, Any]:
        with self._lock:
            if self._graphs is None:
                _set_environment(self._sources.variables())
                extend_path(self._sources.search_path)
                importer = Importer()
                labelled = _labelled(self._sources.targets).items()
                self._graphs = {label: self._load(each, importer) for label, each in labelled}
            return self._graphs

    def close(self) -> None:
        """Leave the context managers that factories returned."""
        self._entered.close()

    def _load(self, target: Target, importer: Importer) -> Any:
        try:
            module = importer.module(target)
            register_script(module)
            found = _look_up(module, target)
            graph = found if _is_graph(found) else self._make(found, target)
            # Ours remember their breakpoints, and a LangGraph server compiles what its file names.
            if not hasattr(graph, "invoke") and (target.name or not is_langgraph(graph)):
                graph = graph.compile()
        except GraphLoadError:
            raise
        except SystemExit as error:
            raise GraphLoadError(
                f"Cannot load {target}: it exits while being imported{_place(error)}. Put the "
                'script\'s own work under `if __name__ == "__main__":`.'
            ) from error
        except Exception as error:
            raise GraphLoadError(f"Cannot load {target}: {_explain(error)}") from error
        return graph

    def _make(self, factory: Any, target: Target) -> Any:
        if not callable(factory):
            raise _not_a_graph(target, "is", factory)
        made = _call(factory, self._config, target)
        if inspect.isawaitable(made):
            made = _wait(made)
        if isinstance(made, AbstractContextManager):
            made = self._entered.enter_context(made)
        elif isinstance(made, AbstractAsyncContextManager):
            made = self._enter_async(made)
        if not _is_graph(made):
            raise _not_a_graph(target, "returned", made)
        return made

    def _enter_async(self, manager: AbstractAsyncContextManager[Any]) -> Any:
        """One task holds it open: anyio, and so every MCP client, refuses to be left by another."""
        import asyncio

        async def enter() -> Any:
            opened = asyncio.get_running_loop().create_future()
            closing = asyncio.Event()

            async def hold() -> None:
                async with manager as graph:
                    opened.set_result(graph)
                    await closing.wait()

            async def leave() -> None:
                closing.set()
                await holder

            holder = asyncio.create_task(hold())
            await asyncio.wait((opened, holder), return_when=asyncio.FIRST_COMPLETED)
            if holder.done():
                holder.result()
            self._entered.callback(lambda: run_async(leave()))
            return opened.result()

        return run_async(enter())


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


def _look_up(module: Any, target: Target) -> Any:
    found = module
    for name in target.variable.split("."):
        holder, found = found, getattr(found, name, MISSING)
        if found is MISSING:
            members = {
                key: part for key, part in inspect.getmembers_static(holder) if key[0] != "_"
            }
            graphs = [key for key, part in members.items() if _is_graph(part)]
            raise GraphLoadError(
                f"Cannot load {target}: {target.source} has no {target.variable!r}. "
                + suggest(name, graphs or members)
            )
    return found


def _call(factory: Any, config: Config, target: Target) -> Any:
    parameters = inspect.signature(factory).parameters.values()
    named = [
        each for each in parameters if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
    ]
    needed = [each for each in named if each.default is each.empty]
    wanting = needed or [each for each in named if each.name == "config"]
    if not wanting:
        return factory()
    first = wanting[0]
    if len(wanting) > 1 or not re.search("conf|cfg|^_$", f"{first}".lower().partition("=")[0]):
        raise GraphLoadError(
            f"Cannot load {target}: a factory takes nothing or a `config`, and this one needs "
            f"{', '.join(repr(each.name) for each in wanting)}."
        )
    return (
        factory(config) if first.kind is first.POSITIONAL_ONLY else factory(**{first.name: config})
    )


def _wait(awaitable: Awaitable[Any]) -> Any:
    async def result() -> Any:
        return await awaitable

    return run_async(result())


def _not_a_graph(target: Target, verb: str, value: Any) -> GraphLoadError:
    what = "None" if value is None else f"a value of type {type(value).__name__}"
    return GraphLoadError(
        f"Cannot load {target}: {target.variable!r} {verb} {what}. A target is a StateGraph, a "
        "compiled graph, or a function that returns one."
    )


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


def _place(error: BaseException) -> str:
    """The innermost line of the user's own code."""
    import sysconfig
    import traceback

    ours = Path(__file__).parents[2]
    folders = [sysconfig.get_path(name) for name in ("stdlib", "purelib")]
    folders += [f"{ours / part}{os.sep}" for part in ("console", "engine", "storage")]
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        if not frame.filename.startswith(("<", *folders)):
            return f" ({frame.filename}, line {frame.lineno})"
    return ""
