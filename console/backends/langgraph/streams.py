"""Drives a graph's stream, sync or async, from a thread that outlasts all of its nodes."""

from __future__ import annotations

import asyncio
import threading
from collections.abc import AsyncGenerator, Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import aclosing, closing, suppress
from contextvars import ContextVar, copy_context
from functools import cache
from typing import Any, Final

from langgraph import errors, runtime

from pausepoint.console.backends.engines import STREAM_MODES, Chunk
from pausepoint.console.backends.event_loop import NODE_THREADS
from pausepoint.console.backends.langgraph.checkpointers import LOCK_WAIT

_SECONDS_TO_STORE: Final = 2.0
"""How long a cancelled step gets to end by itself, once its sync work has returned."""

_in_threads: ContextVar[set[Future[Any]] | None] = ContextVar("in_threads", default=None)


class _WatchedExecutor(ThreadPoolExecutor):
    """An async run's sync nodes and tools run here. The claim must outlast them."""

    def submit(self, function: Any, /, *arguments: Any, **options: Any) -> Future[Any]:
        future = super().submit(function, *arguments, **options)
        if (running := _in_threads.get()) is not None:
            running.add(future)
            future.add_done_callback(running.discard)
        return future


@cache
def _watch(loop: asyncio.AbstractEventLoop) -> None:
    loop.set_default_executor(_WatchedExecutor(NODE_THREADS))


class Stream:
    def __init__(self) -> None:
        self.cancelled = False
        self.may_start = threading.Event()
        """No task of the outermost graph starts until this is set."""
        self._loop = asyncio.get_running_loop()
        self._chunks: asyncio.Queue[Chunk | None] = asyncio.Queue()
        self._task: asyncio.Task[Any] | None = None
        self._running: set[Future[Any]] = set()
        # This also stops a subgraph between its steps. LangGraph 1.0 does not have it.
        self._control = runtime.RunControl() if hasattr(runtime, "RunControl") else None

    async def of(self, work: Callable[[], None]) -> AsyncGenerator[Chunk, None]:
        """The chunks of `work`, which runs in a thread and calls `drive`. It is waited for."""
        ended: Future[None] = Future()

        def serve() -> None:
            try:
                work()
            except BaseException as error:
                ended.set_exception(error)
            else:
                ended.set_result(None)
            self._emit(None)

        threading.Thread(target=copy_context().run, args=(serve,), daemon=True).start()
        try:
            while chunk := await self._chunks.get():
                yield chunk
        finally:
            if not ended.done():
                await self._cancel()
                while await self._chunks.get():
                    pass
        ended.result()

    def drive(
        self, graph: Any, given: Any, is_async: bool, stops: Callable[[], bool], **options: Any
    ) -> None:
        """Block until the graph has stopped and none of its nodes is running.

        `stops` is asked as each task of the outermost graph is about to start.
        """
        # By default LangGraph saves behind the run, and a kill repeats finished steps.
        options |= {"stream_mode": list(STREAM_MODES), "subgraphs": True, "durability": "sync"}
        if self._control:
            options["control"] = self._control
        with suppress(getattr(errors, "GraphDrained", ())):  # type: ignore[arg-type]
            if is_async:
                self._drive_async(graph.astream(given, **options), stops)
                return
            with closing(graph.stream(given, **options)) as chunks:
                for chunk in chunks:
                    if _is_start(chunk):
                        self._wait_to_start()
                    if _is_start(chunk) and stops():
                        break
                    self._emit(chunk)

    def _drive_async(self, chunks: AsyncGenerator[Chunk, None], stops: Callable[[], bool]) -> None:
        async def follow() -> None:
            _watch(self._loop)
            _in_threads.set(self._running)
            self._task = asyncio.current_task()
            with suppress(asyncio.CancelledError):
                async with aclosing(chunks):
                    async for chunk in chunks:
                        if _is_start(chunk) and not self.may_start.is_set():
                            await asyncio.to_thread(self._wait_to_start)
                        if _is_start(chunk) and stops():
                            break
                        self._chunks.put_nowait(chunk)

        try:
            asyncio.run_coroutine_threadsafe(follow(), self._loop).result()
        finally:
            wait(self._running.copy())

    def _wait_to_start(self) -> None:
        """Not for ever: if an earlier write fails, LangGraph stores no checkpoint."""
        self.may_start.wait(LOCK_WAIT)
        self.may_start.set()

    async def _cancel(self) -> None:
        self.cancelled = True
        if self._control:
            self._control.request_drain()
        if self._task is None:
            return
        # Sync nodes and tools cannot be stopped. Cancelling now would drop what they return.
        if running := [asyncio.wrap_future(each) for each in self._running.copy()]:
            await asyncio.gather(*running, return_exceptions=True)
            await asyncio.wait([self._task], timeout=_SECONDS_TO_STORE)
        self._task.cancel()

    def _emit(self, chunk: Chunk | None) -> None:
        self._loop.call_soon_threadsafe(self._chunks.put_nowait, chunk)


def _is_start(chunk: Chunk) -> bool:
    """LangGraph yields the starts of a step's tasks after its breakpoints, and before any runs."""
    ns, mode, data = chunk
    return not ns and mode == "tasks" and "result" not in data
