"""Drives a run on an asyncio event loop, which it never blocks."""

from __future__ import annotations

import asyncio
import types
from collections import deque
from collections.abc import AsyncGenerator, Callable, Coroutine, Generator
from contextlib import suppress
from contextvars import Context, copy_context
from functools import partial
from time import perf_counter
from typing import Any, ClassVar
from weakref import WeakKeyDictionary

from pausepoint.engine.runtime import driver
from pausepoint.engine.runtime.effects import (
    Await,
    Bell,
    Call,
    Cancelled,
    Driver,
    Emit,
    Io,
    Steps,
    T,
    Wait,
)
from pausepoint.engine.runtime.pool import Jobs
from pausepoint.engine.runtime.run import Run
from pausepoint.engine.runtime.stopping import GRACE_SECONDS

_QUICK_SECONDS = 0.0002
_NODE_THREADS = 64
_SAVER_THREADS = 8
_closing: set[asyncio.Future[None]] = set()


class AsyncioDriver:
    is_async = True
    open_streams: ClassVar[int] = 0

    def __init__(self) -> None:
        self.loop = asyncio.get_running_loop()

    def bell(self) -> Bell:
        waiter = asyncio.Event()
        return Bell(partial(_post, self.loop, waiter.set), waiter)

    def spawn(self, steps: Steps[None], jobs: Jobs) -> asyncio.Task[Any]:
        return self.loop.create_task(drive(steps))


def _post(loop: asyncio.AbstractEventLoop, callback: Callable[[], Any]) -> None:
    with suppress(RuntimeError):  # A thread may outlast the loop that started it.
        loop.call_soon_threadsafe(callback)


class _Threads:
    """One event loop's share of the threads, so that a burst of runs does not start one each."""

    def __init__(self, size: int) -> None:
        self.free = size
        self.queue: deque[tuple[asyncio.Future[Any], Callable[[], Any], Jobs]] = deque()

    def run(self, function: Callable[[], T], jobs: Jobs | None = None) -> asyncio.Future[T]:
        future: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        self.queue.append((future, function, jobs or Jobs(None)))
        self._start_next()
        return future

    def _start_next(self) -> None:
        while self.free and self.queue:
            future, function, jobs = self.queue.popleft()
            if not future.done():
                self.free -= 1
                self._start(future, function, jobs)

    def _start(self, future: asyncio.Future[T], function: Callable[[], T], jobs: Jobs) -> None:
        settle: Callable[[], None]

        def work() -> None:
            nonlocal settle
            try:
                settle = partial(future.set_result, function())
            except StopIteration as error:  # A future refuses this one exception.
                settle = partial(future.set_exception, RuntimeError(f"A node raised {error!r}."))
            except BaseException as error:
                settle = partial(future.set_exception, error)

        def report() -> None:
            self.free += 1
            self._start_next()
            if not future.done():
                settle()

        jobs.submit(work, partial(_post, future.get_loop(), report))


_threads: WeakKeyDictionary[asyncio.AbstractEventLoop, tuple[_Threads, _Threads]]
_threads = WeakKeyDictionary()


def _threads_for(nodes: bool) -> _Threads:
    """The saver has threads of its own, so that storing a result never waits behind a node."""
    loop = asyncio.get_running_loop()
    if loop not in _threads:
        _threads[loop] = _Threads(_SAVER_THREADS), _Threads(_NODE_THREADS)
    return _threads[loop][nodes]


@types.coroutine
def _within(context: Context, coroutine: Coroutine[Any, Any, T]) -> Generator[Any, Any, T]:
    """Await in another context. A task would do the same at ten times the cost."""
    resume: Any = coroutine.send
    value: Any = None
    while True:
        try:
            waiting_for = context.run(resume, value)
        except StopIteration as end:
            return end.value  # type: ignore[no-any-return]
        try:
            resume, value = coroutine.send, (yield waiting_for)
        except BaseException as error:
            resume, value = coroutine.throw, error


def _call_sync(call: Call) -> Any:
    action, started = call.action, perf_counter()
    assert action.sync is not None
    result = call.context.run(action.sync, call.state, **call.injected)
    if call.is_router:
        # Most routers take a hundredth of the time of a trip to a thread, but some call a model.
        action.pace = max(perf_counter() - started, 0.9 * (action.pace or 0))
    else:
        call.task.output = result
    return result


async def _wait(effect: Wait) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(effect.timeout):
            await effect.bell.waiter.wait()
    effect.bell.waiter.clear()
    effect.bell.rung = False


async def drive(steps: Steps[T], error: BaseException | None = None) -> Any:
    """Carry out effects until the run ends or emits, and return its result or the `Emit`."""
    result: Any = None
    cancel: BaseException | None = None
    while True:
        try:
            effect = steps.send(result) if error is None else steps.throw(error)
        except StopIteration as end:
            if cancel:
                raise cancel from None
            return end.value
        result = error = None
        try:
            if type(effect) is Io:
                if effect.attempt is None or not effect.attempt():
                    future = _threads_for(effect.waits_for_nodes).run(
                        partial(copy_context().run, effect.run)
                    )
                    # The run must learn what was claimed or stored, so a cancel waits its turn.
                    while not future.done():
                        try:
                            await asyncio.wait([future])
                        except asyncio.CancelledError as cancelled:
                            cancel = cancelled
                    result = future.result()
            elif cancel:
                error, cancel = cancel, None
            elif type(effect) is Call:
                action = effect.action
                if action.coroutine is not None:
                    coroutine = action.coroutine(effect.state, **effect.injected)
                    result = await _within(effect.context, coroutine)
                elif action.pace is not None and action.pace < _QUICK_SECONDS:
                    result = _call_sync(effect)
                else:
                    result = await _threads_for(nodes=True).run(
                        partial(_call_sync, effect), effect.task.run.jobs
                    )
            elif type(effect) is Wait:
                await _wait(effect)
            elif type(effect) is Await:
                result = await effect.awaitable
            else:
                return effect
        except BaseException as raised:
            error = raised


async def complete(run: Run, make_steps: Callable[[Driver], Steps[T]]) -> Any:
    """Run to the end. A graph with nothing to await takes one trip to a thread, not one a step."""
    await let_streams_close()
    if not run.plan.is_sync or run.tracer is not None:
        return await drive(make_steps(AsyncioDriver()))
    future = _threads_for(nodes=True).run(
        partial(driver.drive, make_steps(driver.SYNC)), run.outer.jobs if run.outer else None
    )
    try:
        await asyncio.wait([future])
    except asyncio.CancelledError:
        run.cancelled = True
        await asyncio.wait([future], timeout=GRACE_SECONDS)
        if not future.cancel():
            future.exception()
        raise
    return future.result()


async def stream(make_steps: Callable[[Driver], Steps[Any]]) -> AsyncGenerator[Any, None]:
    """Yield what a run emits. Closing this cancels the run."""
    await let_streams_close()
    steps = make_steps(AsyncioDriver())
    AsyncioDriver.open_streams += 1
    try:
        while type(effect := await drive(steps)) is Emit:
            try:
                yield effect.event
            except BaseException:
                closed = asyncio.get_running_loop().create_future()
                _closing.add(closed)
                try:
                    with suppress(Cancelled):
                        await drive(steps, Cancelled())
                finally:
                    _closing.discard(closed)
                    closed.set_result(None)
                raise
    finally:
        AsyncioDriver.open_streams -= 1


async def let_streams_close() -> None:
    """A stream left with `break` holds its claim until it closes, a few turns of the loop later."""
    if AsyncioDriver.open_streams:
        for _ in range(3):
            await asyncio.sleep(0)
        loop = asyncio.get_running_loop()
        if closing := [each for each in _closing.copy() if each.get_loop() is loop]:
            await asyncio.wait(closing, timeout=GRACE_SECONDS)
