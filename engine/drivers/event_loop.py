"""Drives a run on an asyncio event loop, which it never blocks."""

from __future__ import annotations

import asyncio
import types
from collections import deque
from collections.abc import AsyncGenerator, Callable, Coroutine, Generator, Iterator
from contextlib import contextmanager, suppress
from contextvars import Context, copy_context
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any, ClassVar
from weakref import WeakKeyDictionary

from pausepoint.engine.drivers import pool, sync
from pausepoint.engine.drivers.effects import (
    Await,
    CallAsync,
    CallOnThread,
    Cancelled,
    Driver,
    Emit,
    Io,
    Steps,
    T,
    Wait,
    Wakeup,
)
from pausepoint.engine.drivers.pool import Jobs

_QUICK_SECONDS = 0.0002
_NODE_THREADS = 64
_SAVER_THREADS = 8
_closing: set[asyncio.Future[None]] = set()


class AsyncioDriver:
    is_async = True
    open_streams: ClassVar[int] = 0

    def __init__(self) -> None:
        self.loop = asyncio.get_running_loop()

    def wakeup(self) -> Wakeup:
        waiter = asyncio.Event()
        return Wakeup(partial(_post, self.loop, waiter.set), waiter)

    def spawn(self, steps: Steps[None], jobs: Jobs) -> asyncio.Task[Any]:
        return self.loop.create_task(drive(steps))

    def spawn_on_thread(self, steps: Steps[None], jobs: Jobs) -> asyncio.Future[Any]:
        return on_thread(partial(sync.drive, steps), jobs)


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

    @contextmanager
    def one_taken(self) -> Iterator[None]:
        self.free -= 1
        try:
            yield
        finally:
            self.free += 1
            self._start_next()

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


def on_thread(function: Callable[[], T], jobs: Jobs | None) -> asyncio.Future[T]:
    """Run the user's sync code. It counts among `jobs` until it returns, even after a cancel."""
    return _threads_for(nodes=True).run(function, jobs)


async def _on_thread_briefly(function: Callable[[], T], jobs: Jobs) -> T:
    """Wait a moment for the thread before yielding, which is several times quicker if it is done.

    The loop is held up for `_QUICK_SECONDS` at most, whatever the function does.
    """
    threads, loop = _threads_for(nodes=True), asyncio.get_running_loop()
    if not threads.free:
        return await threads.run(function, jobs)
    outcomes: SimpleQueue[tuple[Any, BaseException | None]] = SimpleQueue()
    waiting: list[asyncio.Event] = []

    def work() -> None:
        try:
            outcomes.put((function(), None))
        except BaseException as raised:
            outcomes.put((None, raised))
        if waiting:
            _post(loop, waiting[0].set)

    jobs.submit(work)
    try:
        result, error = outcomes.get(timeout=_QUICK_SECONDS)
    except Empty:
        waiting.append(asyncio.Event())
        with threads.one_taken():
            if outcomes.empty():
                await waiting[0].wait()
        result, error = outcomes.get_nowait()
    if error is not None:
        raise error
    return result  # type: ignore[no-any-return]


async def _wait(effect: Wait) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(effect.timeout):
            await effect.wakeup.waiter.wait()
    effect.wakeup.waiter.clear()
    effect.wakeup.is_set = False


async def _outlast_cancel(effect: Io) -> tuple[asyncio.Future[Any], BaseException | None]:
    """The run must learn what was claimed or stored, so a cancel is handed back for later."""
    future = _threads_for(effect.waits_for_nodes).run(partial(copy_context().run, effect.run))
    cancel = None
    while not future.done():
        try:
            await asyncio.wait([future])
        except asyncio.CancelledError as cancelled:
            cancel = cancelled
    return future, cancel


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
                    future, cancelled = await _outlast_cancel(effect)
                    cancel = cancelled or cancel
                    result = future.result()
            elif cancel:
                error, cancel = cancel, None
            elif type(effect) is CallAsync:
                coroutine = effect.function(effect.argument, **effect.keywords)
                result = await _within(effect.variables, coroutine)
            elif type(effect) is CallOnThread:
                run = _on_thread_briefly if effect.is_often_quick else on_thread
                result = await run(effect.function, effect.jobs)
            elif type(effect) is Wait:
                await _wait(effect)
            elif type(effect) is Await:
                result = await effect.awaitable
            else:
                return effect
        except BaseException as raised:
            error = raised


async def complete(make_steps: Callable[[Driver], Steps[T]]) -> T:
    await let_streams_close()
    result: T = await drive(make_steps(AsyncioDriver()))
    return result


async def complete_on_thread(steps: Steps[T], jobs: Jobs | None, cancel: Callable[[], None]) -> T:
    """For steps with nothing to await, which so take one trip to a thread and not one each."""
    await let_streams_close()
    future: asyncio.Future[T] = on_thread(partial(sync.drive, steps), jobs)
    try:
        await asyncio.wait([future])
    except asyncio.CancelledError:
        cancel()
        await asyncio.wait([future], timeout=pool.GRACE_SECONDS)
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
            await asyncio.wait(closing, timeout=pool.GRACE_SECONDS)
