"""Making the calls of a `ToolNode` take turns while their task has answers.

LangGraph runs them side by side, and hands out the task's answers in the order in which they happen
to ask. It stores one question of theirs, and does not say whose. So here the calls that have
answers go first, in the order of those, and then the others. A new answer goes to the first of them
that asks its question.
"""

from __future__ import annotations

import asyncio
import sys
from collections.abc import Callable, Coroutine, Iterator, Sequence
from contextlib import contextmanager
from contextvars import copy_context
from functools import partial
from types import SimpleNamespace
from typing import Any

from langchain_core.runnables.config import get_executor_for_config


class Pause(BaseException):
    """Carries a `GraphInterrupt` through a node's code, past any `except Exception`."""


class Turns:
    """Of the calls of one task, which are known by their position in the model's message."""

    def __init__(self, answered: Sequence[int]) -> None:
        self.current: int | None = None
        self.put_off: list[Callable[[], object]] = []
        """Each asks a question again that had to wait, since the new answer was to another."""
        self._answered = answered
        self._pauses: list[BaseException] = []

    def order(self, calls: int) -> Iterator[int]:
        """If any call has paused, this ends by pausing the node."""
        yield from (
            call for call in dict.fromkeys([*self._answered, *range(calls)]) if call < calls
        )
        for ask in self.put_off:
            with self.taken_by(None):
                ask()
        if self._pauses:
            raise self._pauses[0]

    @contextmanager
    def taken_by(self, call: int | None) -> Iterator[None]:
        self.current, waiting = call, len(self.put_off)
        try:
            yield
        except* Pause as raised:
            if len(self.put_off) == waiting:
                self._pauses.append(raised)
        finally:
            self.current = None


def take_turns(turns_now: Callable[[], Turns | None]) -> None:
    """Replace the two functions with which `ToolNode` starts its calls, for the whole process."""

    def turns_for(calls: Sequence[Any]) -> Turns | None:
        turns = turns_now()
        return turns if turns and turns.current is None and len(calls) > 1 else None

    def run_all(executor: Any, run: Callable[..., Any], *arguments: Sequence[Any]) -> Any:
        if not (turns := turns_for(arguments[0])):
            return executor.map(run, *arguments)
        results: list[Any] = [None] * len(arguments[0])
        for call in turns.order(len(results)):
            with turns.taken_by(call):
                results[call] = copy_context().run(run, *(each[call] for each in arguments))
        return results

    @contextmanager
    def executor_for(config: Any) -> Iterator[Any]:
        with get_executor_for_config(config) as executor:
            yield SimpleNamespace(map=partial(run_all, executor))

    async def gather(*calls: Coroutine[Any, Any, Any]) -> list[Any]:
        if not (turns := turns_for(calls)):
            return await asyncio.gather(*calls)
        results: list[Any] = [None] * len(calls)
        try:
            for call in turns.order(len(calls)):
                with turns.taken_by(call):
                    results[call] = await asyncio.create_task(calls[call])
        finally:
            for each in calls:
                each.close()
        return results

    if module := sys.modules.get("langgraph.prebuilt.tool_node"):
        own_asyncio = SimpleNamespace(**vars(asyncio) | {"gather": gather})
        vars(module).update(get_executor_for_config=executor_for, asyncio=own_asyncio)
