"""Calling a function that returns a graph, in each of the forms that LangGraph's server takes."""

from __future__ import annotations

import inspect
import re
from collections.abc import Awaitable, Iterator
from contextlib import AbstractAsyncContextManager, AbstractContextManager, contextmanager
from typing import Any, Final

from pausepoint.console.backends.event_loop import run_async
from pausepoint.console.project.errors import GraphLoadError
from pausepoint.console.project.manifest import Target
from pausepoint.engine.constants import Config

_RUNTIME: Final = r"\b(Server|_Execution|_Read)Runtime\b"
_CONFIG: Final = "conf|cfg|^_$"


class Factory:
    """It takes nothing, a config, a `ServerRuntime`, or both."""

    def __init__(self, function: Any, target: Target) -> None:
        self._function = function
        named = [
            each
            for each in inspect.signature(function).parameters.values()
            if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
        ]
        self.parameters = [
            each
            for each in named
            if each.default is each.empty or each.name == "config" or _is_runtime(each)
        ]
        others = [each for each in self.parameters if not _is_runtime(each)]
        # The server hands the config to a factory's one other parameter, whatever its name.
        if len(others) > 1 or not (target.name or all(map(_is_config, others))):
            raise GraphLoadError(
                f"Cannot load {target}: a factory takes a `config`, a `ServerRuntime`, both or "
                f"nothing, and this one needs {', '.join(repr(each.name) for each in others)}."
            )

    @contextmanager
    def called(
        self, config: Config, context: Any = None, store: Any = None, *, to_run: bool
    ) -> Iterator[Any]:
        """What it returns. A context manager stays open for as long as this one does."""
        by_position, by_name = [], {}
        for each in self.parameters:
            given = _server_runtime(context, store, to_run) if _is_runtime(each) else config
            if each.kind is each.POSITIONAL_ONLY:
                by_position.append(given)
            else:
                by_name[each.name] = given
        made = self._function(*by_position, **by_name)
        if inspect.isawaitable(made):
            made = run_async(_awaited(made))
        if isinstance(made, AbstractAsyncContextManager):
            made = _held_open(made)
        if isinstance(made, AbstractContextManager):
            with made as graph:
                yield graph
        else:
            yield made


def _is_runtime(parameter: inspect.Parameter) -> bool:
    """By the annotation's text, since it may be postponed or imported only for type checkers."""
    return bool(re.search(_RUNTIME, str(parameter.annotation)))


def _is_config(parameter: inspect.Parameter) -> bool:
    return bool(re.search(_CONFIG, str(parameter).lower().partition("=")[0]))


def _server_runtime(context: Any, store: Any, to_run: bool) -> Any:
    """A factory may leave its tools out unless it is told that the graph will run."""
    # `ServerRuntime` is the union of these two, which the SDK has no public name for.
    from langgraph_sdk.runtime import _ExecutionRuntime, _ReadRuntime

    if to_run:
        return _ExecutionRuntime(access_context="threads.create_run", store=store, context=context)
    return _ReadRuntime(access_context="assistants.read", store=store)


async def _awaited(awaitable: Awaitable[Any]) -> Any:
    return await awaitable


@contextmanager
def _held_open(manager: AbstractAsyncContextManager[Any]) -> Iterator[Any]:
    """One task holds it open: anyio, and so every MCP client, refuses to be left by another."""
    import asyncio
    from concurrent.futures import Future

    opened: Future[Any] = Future()
    closing = asyncio.Event()

    async def hold() -> None:
        async with manager as graph:
            opened.set_result(graph)
            await closing.wait()

    async def enter() -> asyncio.Task[None]:
        holder = asyncio.create_task(hold())
        either = (asyncio.wrap_future(opened), holder)
        await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        if holder.done():
            holder.result()
        return holder

    async def leave() -> None:
        closing.set()
        await holder

    holder = run_async(enter())
    try:
        yield opened.result()
    finally:
        asyncio.run_coroutine_threadsafe(leave(), holder.get_loop()).result()
