"""Nodes whose logic is written once, as a routine that yields the calls it needs made."""

import asyncio
from abc import abstractmethod
from collections.abc import Awaitable, Callable, Generator
from contextvars import copy_context
from functools import partial
from typing import Any, TypeAlias, TypeVar

from langchain_core.runnables import Runnable, RunnableConfig
from langchain_core.runnables.config import ensure_config, get_executor_for_config

from pausepoint.engine.drivers import event_loop
from pausepoint.engine.errors import GraphBubbleUp
from pausepoint.engine.execution.run import CURRENT_SCOPE
from pausepoint.engine.tuples import NamedTuple

T = TypeVar("T")


class Call(NamedTuple):
    """One piece of work, in its blocking and its awaitable form."""

    blocking: Callable[[], Any]
    awaitable: Callable[[], Awaitable[Any]]


Routine: TypeAlias = Generator[Call, Any, T]


def invoking(runnable: Runnable[Any, Any], value: Any, config: RunnableConfig) -> Call:
    return Call(lambda: runnable.invoke(value, config), lambda: runnable.ainvoke(value, config))


def together(routines: list[Routine[Any]], config: RunnableConfig) -> Routine[list[BaseException]]:
    """Follow routines at once. All of them finish, and the result is their errors and pauses."""
    settled = [_settled(routine) for routine in routines]

    def blocking() -> list[Any]:
        with get_executor_for_config(config) as pool:
            return list(pool.map(follow, settled))

    async def awaitable() -> list[Any]:
        slots = asyncio.Semaphore(config.get("max_concurrency") or len(settled))

        async def one(routine: Routine[Any]) -> Any:
            async with slots:
                return await afollow(routine)

        return await asyncio.gather(*map(one, settled))

    if len(settled) == 1:
        outcomes = [(yield from settled[0])]
    else:
        outcomes = yield Call(blocking, awaitable)
    return [error for error in outcomes if error is not None]


def _settled(routine: Routine[Any]) -> Routine[BaseException | None]:
    try:
        yield from routine
    except (Exception, GraphBubbleUp) as error:
        return error
    return None


def sync_only(key_of: Callable[[], str], blocking: Callable[[], Any]) -> Call:
    """Work that has no awaitable form, and so cannot be cancelled.

    Its thread keeps the run's claim. If nobody is left to take the result, it stays in the task's
    memo under that key, and the node's next start takes it from there.
    """
    scope = CURRENT_SCOPE.get()
    memo = scope.task.track().memo if scope else {}

    def keep(key: str) -> None:
        if key not in memo:
            memo[key] = blocking()

    def here() -> Any:
        return memo.pop(key) if memo and (key := key_of()) in memo else blocking()

    async def on_thread() -> Any:
        key, jobs = key_of(), scope.run.jobs if scope else None
        await event_loop.on_thread(partial(copy_context().run, keep, key), jobs)
        return memo.pop(key)

    return Call(here, on_thread)


def follow(routine: Routine[T]) -> T:
    resume: Callable[[Any], Call] = routine.send
    outcome = None
    while True:
        try:
            call = resume(outcome)
        except StopIteration as stop:
            result: T = stop.value
            return result
        try:
            resume, outcome = routine.send, call.blocking()
        except BaseException as error:
            resume, outcome = routine.throw, error


async def afollow(routine: Routine[T]) -> T:
    resume: Callable[[Any], Call] = routine.send
    outcome = None
    while True:
        try:
            call = resume(outcome)
        except StopIteration as stop:
            result: T = stop.value
            return result
        try:
            resume, outcome = routine.send, await call.awaitable()
        except BaseException as error:
            resume, outcome = routine.throw, error


class RoutineNode(Runnable[Any, Any]):
    @abstractmethod
    def routine(self, value: Any, config: RunnableConfig) -> Routine[Any]: ...

    def invoke(self, input: Any, config: RunnableConfig | None = None) -> Any:  # type: ignore[override]
        return follow(self.routine(input, ensure_config(config)))

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None) -> Any:  # type: ignore[override]
        return await afollow(self.routine(input, ensure_config(config)))
