"""Calls of `@task` functions. They run beside the node that makes them, and are done only once."""

from __future__ import annotations

import asyncio
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from contextvars import copy_context
from functools import partial
from itertools import count
from threading import Lock
from time import monotonic, time
from typing import Any

from pausepoint.engine.checkpoint.format import MEMO_RAISED, MEMO_RESULT
from pausepoint.engine.config import TASK_KEY
from pausepoint.engine.constants import Config
from pausepoint.engine.drivers import event_loop, sync
from pausepoint.engine.drivers.effects import Await, Cancelled, Driver, Io, Steps, Wait
from pausepoint.engine.drivers.pool import MAX_THREADS
from pausepoint.engine.errors import GraphBubbleUp, GraphInterrupt
from pausepoint.engine.execution.attempt import wait_for_calls
from pausepoint.engine.execution.run import CURRENT_PART, CURRENT_SCOPE, Part, TaskScope
from pausepoint.engine.execution.runtime import injected
from pausepoint.engine.execution.slots import Slot, claim_slot, keep
from pausepoint.engine.execution.timeouts import limited
from pausepoint.engine.superstep.state import detached
from pausepoint.engine.topology.retry import RetryPolicy, retry_delay
from pausepoint.engine.topology.spec import Timeout
from pausepoint.engine.tuples import NamedTuple


class TaskFunction(NamedTuple):
    source: Callable[..., Any]
    name: str
    is_async: bool
    retries: tuple[RetryPolicy, ...]
    timeout: Timeout | None
    fillable: dict[str, float]
    """The parameters that the run fills in if a call leaves them out, each with its place."""


class _CallScope(TaskScope):
    """One attempt at a `@task`. What happens in it also happens in its caller."""

    def __init__(self, caller: TaskScope, name: str, part: Part, attempt: int) -> None:
        super().__init__(caller.run, caller.task)
        self._caller, self._name, self.attempt = caller, name, attempt
        self._whole = part._replace(per_attempt={})

    @property
    def is_retry(self) -> bool:
        return self.attempt > 1 or self._caller.is_retry

    @property
    def config(self) -> Config:
        if self.made_config is None:
            outer = self._caller.config
            self.made_config = outer | {
                "metadata": outer["metadata"] | {"langgraph_node": self._name},
                "configurable": outer["configurable"] | {TASK_KEY: self},
            }
        return self.made_config

    def note_call(self, future: Any) -> None:
        super().note_call(future)
        self._caller.note_call(future)

    def note_pause(self, pause: GraphInterrupt) -> GraphInterrupt:
        return self._caller.note_pause(super().note_pause(pause))

    def heartbeat(self) -> None:
        super().heartbeat()
        self._caller.heartbeat()

    def note_activity(self) -> None:
        self.active_at = monotonic()
        self._caller.note_activity()


def start_call(
    scope: TaskScope, function: TaskFunction, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Any:
    """On an event loop the future is asyncio's, and elsewhere a `concurrent.futures.Future`."""
    is_on_loop, loop = _is_on_event_loop(), scope.run.loop
    if function.is_async and not is_on_loop and loop is None:
        raise TypeError(f"The task {function.name}() is async, so use `ainvoke` or `astream`.")
    slot = claim_slot(scope, f"{function.name}:", [args, kwargs])
    scope.note_activity()
    future: Any = asyncio.Future() if is_on_loop else Future()
    if _settle_as_before(scope, slot, future):
        return future
    part = scope.current_part.inner(slot.name.removeprefix(scope.part), len(scope.calls))
    once = partial(_once, scope, function, slot, part, partial(function.source, *args, **kwargs))
    if not function.is_async:
        future = _threads_of(scope).submit(partial(copy_context().run, sync.drive, once(sync.SYNC)))
    elif is_on_loop:
        future = asyncio.ensure_future(_in_turn(scope, once))
    else:
        future = asyncio.run_coroutine_threadsafe(_in_turn(scope, once), loop)
    scope.note_call(future)
    return asyncio.wrap_future(future) if is_on_loop else future


def _settle_as_before(scope: TaskScope, slot: Slot, future: Any) -> bool:
    """Give a call the outcome that it had on an earlier start of the node, if it had one.

    That goes for an error too. The node caught it and went on, perhaps to pay in another way.
    """
    memo = scope.task.track().memo
    errors = memo.get(MEMO_RAISED + slot.name, ())
    if slot.tries < len(errors):
        error, is_reopened = errors[slot.tries]
        if is_reopened:
            slot.reopen()
        future.set_exception(error)
    elif MEMO_RESULT + slot.name in memo:
        future.set_result(detached(memo[MEMO_RESULT + slot.name]))
    return bool(future.done())


def _note_error(scope: TaskScope, slot: Slot, error: Exception) -> None:
    # Stored answers or results inside the call would make a retry fail in the same way.
    is_reopened = not scope.per_attempt
    task, recorder, key = scope.task, scope.run.recorder, MEMO_RAISED + slot.name
    if recorder is not None and (plain := recorder.storable_error(error)) is not None:
        task.remember(key, [*task.track().memo.get(key, ()), [plain, is_reopened]])
    if is_reopened:
        slot.reopen()


def _is_on_event_loop() -> bool:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True


def _once(
    caller: TaskScope,
    function: TaskFunction,
    slot: Slot,
    part: Part,
    call: partial[Any],
    driver: Driver,
) -> Steps[Any]:
    run, started = caller.run, time()
    for number in count(1):
        if run.must_stop():
            raise Cancelled
        scope = _CallScope(caller, function.name, part, number)
        scope.first_attempt_time = started
        try:
            result = yield from _observed(scope, function, call, driver)
            break
        except GraphBubbleUp:
            raise
        except Exception as error:
            if (delay := retry_delay(function.retries, error, number)) is None:
                _note_error(scope, slot, error)
                raise
            caller.task.forget_errors(part.prefix)
        finally:
            scope.made_config = None
            caller.note_activity()
        yield Wait(driver.wakeup(), delay)
    # The caller may change the result, and must get it as it was when the node starts again.
    keep(caller, MEMO_RESULT + slot.name, detached(result))
    if run.recorder is not None:
        yield Io(run.recorder.transaction.commit, run.recorder.transaction.try_commit)
    for observer in run.observers:
        observer.call_ended(caller.task, function.name, call, result)
    return result


def _observed(
    scope: TaskScope, function: TaskFunction, call: partial[Any], driver: Driver
) -> Steps[Any]:
    # Each call has a copy of the context, so these need not be set back.
    CURRENT_SCOPE.set(scope)
    CURRENT_PART.set(scope.whole)
    steps = _attempt(scope, function, call, driver)
    for observer in scope.run.observers:
        steps = observer.around_call(call, lambda: scope.config, steps, driver)
    return steps


def _attempt(
    scope: TaskScope, function: TaskFunction, call: partial[Any], driver: Driver
) -> Steps[Any]:
    left_out = (name for name, place in function.fillable.items() if place >= len(call.args))
    filled = injected((name for name in left_out if name not in call.keywords), scope)
    if function.timeout is not None:
        call = partial(limited, scope, function.name, function.timeout, call)
    try:
        result = (yield Await(call(**filled))) if function.is_async else call(**filled)
    except (Exception, GraphInterrupt, BaseExceptionGroup):
        yield from wait_for_calls(scope, driver)  # A retry would start them a second time.
        raise
    if scope.calls:
        yield from wait_for_calls(scope, driver)
    if scope.pauses:
        raise GraphInterrupt  # Were the result kept, the answer would never reach whoever asked.
    return result


async def _in_turn(scope: TaskScope, once: Callable[[Driver], Steps[Any]]) -> Any:
    """Run an async task, with no more of its caller's at once than `max_concurrency`."""
    steps = once(event_loop.AsyncioDriver())
    if not (limit := scope.run.context.config.get("max_concurrency")):
        return await event_loop.drive(steps)
    async with scope.per_attempt.setdefault((scope.part, "turns"), asyncio.Semaphore(limit)):
        return await event_loop.drive(steps)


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
