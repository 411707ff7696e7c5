"""Drives a run on an asyncio event loop, which it never blocks."""

from __future__ import annotations

import asyncio
import types
from collections.abc import AsyncGenerator, Callable, Coroutine, Generator
from contextlib import suppress
from contextvars import Context, copy_context
from functools import partial
from time import perf_counter
from typing import Any, ClassVar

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


def on_thread(function: Callable[[], T], jobs: Jobs | None = None) -> asyncio.Future[T]:
    future: asyncio.Future[T] = asyncio.get_running_loop().create_future()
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
        _post(future.get_loop(), lambda: None if future.done() else settle())

    (jobs or Jobs(None)).submit(work, report)
    return future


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
                    future = on_thread(partial(copy_context().run, effect.run))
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
                    result = await on_thread(partial(_call_sync, effect), effect.task.run.jobs)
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
    future = on_thread(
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
