"""Runs in the background, where no node can block or take down the program that started them."""

from __future__ import annotations

import threading
from collections.abc import AsyncGenerator, Callable, Coroutine
from contextlib import aclosing, suppress
from typing import TYPE_CHECKING, Any, Final, TypeVar

from pausepoint.console.review.runs import Run, current_run
from pausepoint.console.review.tracebacks import from_user_frame
from pausepoint.engine.errors import PausepointError

if TYPE_CHECKING:
    import asyncio

T = TypeVar("T")

NODE_THREADS: Final = 512
"""Nodes that hang keep their threads, and must not use up those of later runs."""

_BLOCKED_AFTER: Final = 2.0


class LocalRun(Run):
    """Follows a stream on the shared loop. `release` is called off the loop when it has ended."""

    def __init__(
        self, thread_id: str, stream: AsyncGenerator[Any, None], release: Callable[[], None]
    ) -> None:
        super().__init__(thread_id)
        self._release = release
        self._refusal: PausepointError | None = None
        self._accepted = threading.Event()
        self._loop = _event_loop()
        self._loop.call_soon_threadsafe(self._begin, stream)

    def wait_until_accepted(self) -> None:
        """Block until the decision is stored. If it was refused, raise the reason."""
        # A node that blocks the loop holds back the first chunk, but it has started.
        while not self._accepted.wait(0.5) and _responds(self._loop):
            pass
        if self._refusal:
            raise self._refusal

    def cancel(self) -> None:
        if not self.cancelled and not self.finished:
            self.cancelled = True
            self._loop.call_soon_threadsafe(lambda: self._loop.call_soon(self._task.cancel))

    def _begin(self, stream: AsyncGenerator[Any, None]) -> None:
        self._task = self._loop.create_task(self._follow(stream))

    async def _follow(self, stream: AsyncGenerator[Any, None]) -> None:
        import asyncio
        import traceback

        current_run.set(self)
        try:
            async with aclosing(stream):
                async for chunk in stream:
                    self._accepted.set()
                    self.record_chunk(*chunk)
        except asyncio.CancelledError:
            self.cancelled = True
        except BaseException as error:  # A node may call `sys.exit`.
            if isinstance(error, PausepointError) and not self._accepted.is_set():
                self._refusal = error
            else:
                self.error = error
                self.record(
                    "error", "", from_user_frame("".join(traceback.format_exception(error)))
                )
        finally:
            self._loop.run_in_executor(None, self._end)

    def _end(self) -> None:
        try:
            self._release()
        finally:
            self._finished.set()
            self._accepted.set()


def run_async(work: Coroutine[Any, Any, T]) -> T:
    """Block on a coroutine, on the loop that runs use. Async clients are bound to one loop."""
    import asyncio

    return asyncio.run_coroutine_threadsafe(work, _event_loop()).result()


_loops: list[asyncio.AbstractEventLoop] = []
_starting = threading.Lock()


def _event_loop() -> asyncio.AbstractEventLoop:
    """The shared loop, or a new one if an async node is blocking that."""
    import asyncio
    from concurrent.futures import ThreadPoolExecutor

    with _starting:
        if not _loops or not _responds(_loops[-1]):
            loop = asyncio.new_event_loop()
            loop.set_default_executor(ThreadPoolExecutor(NODE_THREADS))
            threading.Thread(target=_serve, args=(loop,), name="runs", daemon=True).start()
            _loops.append(loop)
        return _loops[-1]


def _serve(loop: asyncio.AbstractEventLoop) -> None:
    while True:
        # asyncio lets these two out of the loop, after it has also handed them to their task.
        with suppress(SystemExit, KeyboardInterrupt):
            loop.run_forever()


def _responds(loop: asyncio.AbstractEventLoop) -> bool:
    answered = threading.Event()
    loop.call_soon_threadsafe(answered.set)
    return answered.wait(_BLOCKED_AFTER)
