"""Calls of `@task` functions. They run beside the node that makes them, and are done only once."""

from __future__ import annotations

import asyncio
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from contextvars import copy_context
from functools import partial
from threading import Lock
from typing import Any, NamedTuple

from pausepoint.engine.checkpoint.format import MEMO_RESULT
from pausepoint.engine.drivers import event_loop, sync
from pausepoint.engine.drivers.effects import Await, Cancelled, Driver, Io, Steps, Wait
from pausepoint.engine.drivers.pool import MAX_THREADS
from pausepoint.engine.errors import GraphBubbleUp
from pausepoint.engine.execution.run import TaskScope, numbered_apart
from pausepoint.engine.execution.slots import claim_slot, keep
from pausepoint.engine.execution.timeouts import limited
from pausepoint.engine.superstep.state import detached
from pausepoint.engine.topology.retry import RetryPolicy, retry_delay
from pausepoint.engine.topology.spec import Timeout


class TaskFunction(NamedTuple):
    source: Callable[..., Any]
    name: str
    is_async: bool
    retries: tuple[RetryPolicy, ...]
    timeout: Timeout | None


def start_call(
    scope: TaskScope, function: TaskFunction, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Any:
    """On an event loop the future is asyncio's, and elsewhere a `concurrent.futures.Future`."""
    is_on_loop = _is_on_event_loop()
    if function.is_async and not is_on_loop:
        raise TypeError(f"The task {function.name}() is async, so call it from async code.")
    slot = claim_slot(scope, f"{function.name}:", [args, kwargs])
    call, place = partial(function.source, *args, **kwargs), len(scope.calls)
    if function.is_async:
        steps = _once(scope, function, slot, place, call, event_loop.AsyncioDriver())
        future: Any = asyncio.ensure_future(event_loop.drive(steps))
    else:
        steps = _once(scope, function, slot, place, call, sync.SYNC)
        future = _threads_of(scope).submit(partial(copy_context().run, sync.drive, steps))
    scope.calls.append(future)
    return asyncio.wrap_future(future) if is_on_loop else future


def _is_on_event_loop() -> bool:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True


def _once(
    scope: TaskScope,
    function: TaskFunction,
    slot: str,
    place: int,
    call: Callable[[], Any],
    driver: Driver,
) -> Steps[Any]:
    run, memo, key = scope.run, scope.task.track().memo, MEMO_RESULT + slot
    if key in memo:
        return detached(memo[key])
    if run.must_stop():
        raise Cancelled
    with numbered_apart(slot.removeprefix(scope.part), place):
        result = yield from _retrying(scope, function, call, driver)
    # The caller may change the result, and must get it as it was when the node starts again.
    keep(scope, key, detached(result))
    if run.recorder is not None:
        yield Io(run.recorder.transaction.commit, run.recorder.transaction.try_commit)
    for observer in run.observers:
        observer.call_ended(function.name, result)
    return result


def _retrying(
    scope: TaskScope, function: TaskFunction, call: Callable[[], Any], driver: Driver
) -> Steps[Any]:
    if function.timeout is not None:
        call = partial(limited, scope, function.name, function.timeout, call)
    attempts = 1
    while True:
        try:
            return (yield Await(call())) if function.is_async else call()
        except GraphBubbleUp:
            raise
        except Exception as error:
            if (delay := retry_delay(function.retries, error, attempts)) is None:
                raise
        yield Wait(driver.wakeup(), delay)
        attempts += 1
        scope.restart_numbering()


def _threads_of(scope: TaskScope) -> _Threads:
    """Each caller has its own, so that a task never waits for a thread that its caller holds."""
    threads: _Threads = scope.per_attempt.setdefault((scope.part, "threads"), _Threads(scope))
    return threads


class _Threads:
    """Runs sync tasks, no more at once than `max_concurrency`."""

    def __init__(self, scope: TaskScope) -> None:
        self._jobs = scope.run.jobs
        self._free: int = scope.run.context.config.get("max_concurrency") or MAX_THREADS
        self._queue: deque[tuple[Future[Any], Callable[[], Any]]] = deque()
        self._lock = Lock()

    def submit(self, work: Callable[[], Any]) -> Future[Any]:
        future: Future[Any] = Future()
        with self._lock:
            self._queue.append((future, work))
            if self._free:
                self._free -= 1
                self._jobs.submit(self._drain)
        return future

    def _drain(self) -> None:
        while True:
            with self._lock:
                if not self._queue:
                    self._free += 1
                    return
                future, work = self._queue.popleft()
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(work())
                except BaseException as error:
                    future.set_exception(error)
