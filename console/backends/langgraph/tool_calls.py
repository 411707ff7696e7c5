"""Running each call of a `ToolNode` to its end once, and in turns while their task has answers.

LangGraph runs them side by side, and hands out the task's answers in the order in which they happen
to ask. It stores one question of theirs, and does not say whose. So here the calls that have
answers go first, in the order of those, and then the others. A new answer goes to the first of them
that asks its question.
"""

from __future__ import annotations

import asyncio
import sys
from collections.abc import Awaitable, Callable, Coroutine, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar, copy_context
from functools import partial
from types import SimpleNamespace
from typing import Any, Final, Protocol

from langchain_core.runnables.config import get_executor_for_config
from langgraph.errors import GraphBubbleUp

from pausepoint.console.backends.langgraph.kept import Call, Keeper
from pausepoint.engine.constants import MISSING
from pausepoint.engine.proposals.calls import ToolCall, sent_calls, unanswered_calls
from pausepoint.engine.proposals.plain import fields_of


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

    def order(self, due: Sequence[int]) -> Iterator[int]:
        """If any call has paused, this ends by pausing the node."""
        yield from (call for call in dict.fromkeys([*self._answered, *due]) if call in due)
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


class Host(Protocol):
    """The task in which a `ToolNode` runs."""

    turns: Turns | None
    keeper: Keeper

    def pass_over(self, finished: Sequence[Call]) -> None: ...


_RUNNING: Final[ContextVar[tuple[Host, Call] | None]] = ContextVar("tool call", default=None)


def running_call(host: Host) -> Call | None:
    running = _RUNNING.get()
    return running[1] if running and running[0] is host else None


class _Batch:
    """The calls that a `ToolNode` starts together."""

    def __init__(self, host: Host, calls: Sequence[ToolCall]) -> None:
        self._host = host
        self._names, self.calls = zip(*map(host.keeper.find, calls), strict=True)
        self._due = [at for at, call in enumerate(self.calls) if call.result is MISSING]
        host.pass_over([call for call in self.calls if call.result is not MISSING])

    def run(self, executor: Any, start: Callable[[int], Any]) -> None:
        def run_one(at: int) -> None:
            _RUNNING.set((self._host, self.calls[at]))
            self._finish(at, start(at))

        try:
            if turns := self._host.turns:
                for at in turns.order(self._due):
                    with turns.taken_by(at):
                        copy_context().run(run_one, at)
            else:
                futures = [executor.submit(run_one, at) for at in self._due]
                _raise_first([future.exception() for future in futures])
        except* Pause:
            self._host.keeper.note_pause()
            raise

    async def arun(self, started: Sequence[Awaitable[Any]]) -> None:
        async def run_one(at: int) -> None:
            _RUNNING.set((self._host, self.calls[at]))
            await asyncio.to_thread(self._finish, at, await started[at])

        try:
            if turns := self._host.turns:
                for at in turns.order(self._due):
                    with turns.taken_by(at):
                        await asyncio.create_task(run_one(at))
            else:
                # A call that was left running could act after the run has ended, and be lost.
                _raise_first(await asyncio.gather(*map(run_one, self._due), return_exceptions=True))
        except* Pause:
            await asyncio.to_thread(self._host.keeper.note_pause)
            raise

    def _finish(self, at: int, result: Any) -> None:
        self.calls[at].result = result
        self._host.keeper.keep(self._names[at], self.calls[at])


def _raise_first(outcomes: Sequence[BaseException | None]) -> None:
    """A failure goes before a pause, or an answer would retry it with nobody told."""
    errors = [error for error in outcomes if error is not None]
    failures = [e for e in errors if isinstance(e, Exception) and not isinstance(e, GraphBubbleUp)]
    if errors:
        raise (failures or errors)[0]


def _as_proposed(variables: Mapping[str, Any]) -> list[ToolCall]:
    """The calls of the `ToolNode` method that has these local variables, as in its input.

    Early releases have by now added the state and the store to their arguments.
    """
    given = variables.get("input")
    proposed = sent_calls(given) or unanswered_calls(fields_of(given) or {"": given})
    calls = [
        ToolCall(call["name"], call["args"], id=call["id"])
        for call in variables.get("tool_calls", ())
    ]
    is_same = [(c.id, c.name) for c in proposed] == [(c.id, c.name) for c in calls]
    return proposed if is_same else calls


def watch_calls(host_now: Callable[[], Host | None]) -> None:
    """Replace the two functions with which `ToolNode` starts its calls, for the whole process."""
    module = sys.modules.get("langgraph.prebuilt.tool_node")
    if module is None or vars(module).get("asyncio") is not asyncio:
        return

    def batch_of(variables: Mapping[str, Any]) -> _Batch | None:
        if (host := host_now()) is None or running_call(host):
            return None
        calls = _as_proposed(variables)
        return _Batch(host, calls) if len(calls) > 1 else None

    def run_all(executor: Any, run: Callable[..., Any], *arguments: Sequence[Any]) -> Any:
        if not (batch := batch_of(sys._getframe(1).f_locals)):
            return executor.map(run, *arguments)
        batch.run(executor, lambda at: run(*(each[at] for each in arguments)))
        return [call.result for call in batch.calls]

    @contextmanager
    def executor_for(config: Any) -> Iterator[Any]:
        with get_executor_for_config(config) as executor:
            yield SimpleNamespace(map=partial(run_all, executor))

    async def gather(*calls: Coroutine[Any, Any, Any]) -> list[Any]:
        with ExitStack() as unstarted:
            for each in calls:
                unstarted.callback(each.close)
            if not (batch := batch_of(sys._getframe(1).f_locals)):
                unstarted.pop_all()
                return await asyncio.gather(*calls)
            await batch.arun(calls)
        return [call.result for call in batch.calls]

    own_asyncio = SimpleNamespace(**vars(asyncio) | {"gather": gather})
    vars(module).update(get_executor_for_config=executor_for, asyncio=own_asyncio)
