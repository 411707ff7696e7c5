"""Nodes whose logic is written once, as a plan that yields the calls it needs made."""

import asyncio
from abc import abstractmethod
from collections.abc import Awaitable, Callable, Generator, Iterable
from typing import Any, NamedTuple, TypeAlias, TypeVar

from langchain_core.runnables import Runnable, RunnableConfig
from langchain_core.runnables.config import ensure_config, get_executor_for_config

from pausepoint.engine.errors import GraphBubbleUp

T = TypeVar("T")


class Call(NamedTuple):
    """One piece of work, in its blocking and its awaitable form."""

    blocking: Callable[[], Any]
    awaitable: Callable[[], Awaitable[Any]]


Plan: TypeAlias = Generator[Call, Any, T]


def invoking(runnable: Runnable[Any, Any], value: Any, config: RunnableConfig) -> Call:
    return Call(lambda: runnable.invoke(value, config), lambda: runnable.ainvoke(value, config))


def together(plans: list[Plan[Any]], config: RunnableConfig) -> Call:
    """Follow plans at once. All of them finish, and the result is their errors."""
    settled = [_settled(plan) for plan in plans]

    def blocking() -> list[Any]:
        if len(settled) < 2:
            return _raised(map(follow, settled))
        with get_executor_for_config(config) as pool:
            return _raised(pool.map(follow, settled))

    async def awaitable() -> list[Any]:
        slots = asyncio.Semaphore(config.get("max_concurrency") or len(settled))

        async def one(plan: Plan[Any]) -> Any:
            async with slots:
                return await afollow(plan)

        return _raised(await asyncio.gather(*map(one, settled)))

    return Call(blocking, awaitable)


def _settled(plan: Plan[Any]) -> Plan[Exception | None]:
    try:
        yield from plan
    except (Exception, GraphBubbleUp) as error:
        return error
    return None


def _raised(outcomes: Iterable[Exception | None]) -> list[Exception]:
    return [error for error in outcomes if error is not None]


def follow(plan: Plan[T]) -> T:
    resume: Callable[[Any], Call] = plan.send
    outcome = None
    while True:
        try:
            call = resume(outcome)
        except StopIteration as stop:
            result: T = stop.value
            return result
        try:
            resume, outcome = plan.send, call.blocking()
        except BaseException as error:
            resume, outcome = plan.throw, error


async def afollow(plan: Plan[T]) -> T:
    resume: Callable[[Any], Call] = plan.send
    outcome = None
    while True:
        try:
            call = resume(outcome)
        except StopIteration as stop:
            result: T = stop.value
            return result
        try:
            resume, outcome = plan.send, await call.awaitable()
        except BaseException as error:
            resume, outcome = plan.throw, error


class PlannedNode(Runnable[Any, Any]):
    @abstractmethod
    def plan(self, value: Any, config: RunnableConfig) -> Plan[Any]: ...

    def invoke(self, input: Any, config: RunnableConfig | None = None) -> Any:  # type: ignore[override]
        return follow(self.plan(input, ensure_config(config)))

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None) -> Any:  # type: ignore[override]
        return await afollow(self.plan(input, ensure_config(config)))
