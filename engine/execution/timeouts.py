"""The `timeout` of an async node, a subgraph or a `@task`."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable
from time import monotonic
from typing import Any, Literal

from pausepoint.engine.drivers.effects import Await, Steps
from pausepoint.engine.drivers.event_loop import drive
from pausepoint.engine.errors import NodeTimeoutError
from pausepoint.engine.execution.observer import RunObserver
from pausepoint.engine.execution.run import TaskScope
from pausepoint.engine.superstep.task import Task
from pausepoint.engine.topology.spec import Timeout


async def limited(
    scope: TaskScope,
    name: str,
    timeout: Timeout,
    function: Callable[..., Awaitable[Any]],
    /,
    *arguments: Any,
    **keywords: Any,
) -> Any:
    started = monotonic()
    scope.has_idle_timeout = timeout.idle is not None
    running = asyncio.ensure_future(function(*arguments, **keywords))
    try:
        while not running.done():
            deadline, kind = _next_deadline(scope, timeout, started)
            if (now := monotonic()) >= deadline:
                for future in scope.calls:  # The attempt would otherwise wait for its tasks.
                    future.cancel()
                raise NodeTimeoutError(name, now - started, kind, timeout.run, timeout.idle)
            await asyncio.wait([running], timeout=deadline - now)
        return running.result()
    finally:
        if running.cancel():  # A retry must not start while this attempt is still cleaning up.
            await asyncio.wait([running])


def limited_steps(scope: TaskScope, name: str, timeout: Timeout, steps: Steps[Any]) -> Steps[Any]:
    return (yield Await(limited(scope, name, timeout, drive, steps)))


class StepActivity(RunObserver):
    """A subgraph whose tasks end keeps the nodes around it from counting as idle."""

    def __init__(self, parent: TaskScope) -> None:
        self._parent = parent

    def task_ended(self, task: Task) -> None:
        self._parent.note_activity()


def _next_deadline(
    scope: TaskScope, timeout: Timeout, started: float
) -> tuple[float, Literal["idle", "run"]]:
    deadlines: list[tuple[float, Literal["idle", "run"]]] = []
    if timeout.run is not None:
        deadlines.append((started + timeout.run, "run"))
    if timeout.idle is not None:
        active_at = 0 if timeout.needs_heartbeat else scope.active_at
        idle_since = max(started, scope.heartbeat_at, active_at)
        deadlines.append((idle_since + timeout.idle, "idle"))
    return min(deadlines)
