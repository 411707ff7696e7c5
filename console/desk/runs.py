"""Runs in the background, where no node can block or take down the program that started them."""

from __future__ import annotations

import threading
import time
from collections import deque
from collections.abc import AsyncGenerator, Coroutine
from contextlib import aclosing, suppress
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, Final, Literal, NamedTuple, TypeAlias, TypeVar

from pausepoint.console.desk.engines import Chunk
from pausepoint.console.desk.values import as_message, brief
from pausepoint.engine.checkpoint.namespaces import node_path
from pausepoint.engine.constants import NS_SEPARATOR
from pausepoint.engine.errors import PausepointError

if TYPE_CHECKING:
    import asyncio

T = TypeVar("T")
EventKind: TypeAlias = Literal["start", "finish", "token", "custom", "print", "error"]

NODE_THREADS: Final = 512
"""Nodes that hang keep their threads, and must not use up those of later runs."""

_BLOCKED_AFTER: Final = 2.0
_MAX_EVENTS: Final = 2_000
_MAX_EVENT_TEXT: Final = 20_000

_current_run: ContextVar[Run | None] = ContextVar("current_run", default=None)
"""Inside a node, the run that it belongs to."""


class Event(NamedTuple):
    at: float
    kind: EventKind
    node: str
    text: str


class Transcript:
    def __init__(self) -> None:
        self.version = 0
        """Grows with every event."""
        self._events: deque[Event] = deque(maxlen=_MAX_EVENTS)
        self._lock = threading.Lock()

    @property
    def events(self) -> list[Event]:
        """The latest events. Tokens and prints that follow each other are joined."""
        with self._lock:
            return list(self._events)

    def record(self, kind: EventKind, node: str, text: str) -> None:
        with self._lock:
            last = self._events[-1] if self._events else None
            flowing = last and kind in ("token", "print") and (last.kind, last.node) == (kind, node)
            if last and flowing and len(last.text) < _MAX_EVENT_TEXT:
                self._events[-1] = last._replace(text=last.text + text[:_MAX_EVENT_TEXT])
            else:
                self._events.append(Event(time.time(), kind, node, text[-_MAX_EVENT_TEXT:]))
            self.version += 1


stray_output: Final = Transcript()
"""What was printed outside any run, such as while a graph was imported."""


def record_print(text: str) -> None:
    (_current_run.get() or stray_output).record("print", "", text)


class Run(Transcript):
    """A run that this process started. It may be watched and cancelled from any thread."""

    def __init__(self, thread_id: str, stream: AsyncGenerator[Chunk, None]) -> None:
        super().__init__()
        self.thread_id = thread_id
        self.error: BaseException | None = None
        """Why the graph failed."""
        self.cancelled = False
        self._refusal: PausepointError | None = None
        self._accepted = threading.Event()
        self._finished = threading.Event()
        self._loop = _event_loop()
        self._loop.call_soon_threadsafe(self._begin, stream)

    @property
    def finished(self) -> bool:
        return self._finished.is_set()

    def accepted(self) -> Run:
        """Block until the decision is stored. If it was refused, raise the reason."""
        # A node that blocks the loop holds back the first chunk, but it has started.
        while not self._accepted.wait(0.5) and _responds(self._loop):
            pass
        if self._refusal:
            raise self._refusal
        return self

    def wait(self, timeout: float | None = None) -> bool:
        """Block until the run stops, and say whether it has. A refusal is raised."""
        return self._finished.wait(timeout) and self.accepted().finished

    def settle(self, seconds: float = 1) -> None:
        """Give a run that has stored its last step a moment to let go of its thread."""
        self._finished.wait(seconds)

    def cancel(self) -> None:
        """Stop the run. A sync node cannot be stopped, and holds the thread until it returns."""
        if not self.cancelled and not self.finished:
            self.cancelled = True
            self._loop.call_soon_threadsafe(lambda: self._loop.call_soon(self._task.cancel))

    def _begin(self, stream: AsyncGenerator[Chunk, None]) -> None:
        self._task = self._loop.create_task(self._follow(stream))

    async def _follow(self, stream: AsyncGenerator[Chunk, None]) -> None:
        import asyncio
        import traceback

        _current_run.set(self)
        try:
            async with aclosing(stream):
                async for chunk in stream:
                    self._accepted.set()
                    self._take(*chunk)
        except asyncio.CancelledError:
            self.cancelled = True
        except BaseException as error:  # A node may call `sys.exit`.
            if isinstance(error, PausepointError) and not self._accepted.is_set():
                self._refusal = error
            else:
                self.error = error
                self.record("error", "", "".join(traceback.format_exception(error)))
        finally:
            self._finished.set()
            self._accepted.set()

    def _take(self, ns: tuple[str, ...], mode: str, data: Any) -> None:
        def inside(node: object) -> str:
            return " › ".join((*node_path(NS_SEPARATOR.join(ns)), *([str(node)] if node else ())))

        if mode == "custom":
            self.record("custom", inside(None), brief(data, 2_000))
        elif mode == "messages":
            if (message := as_message(data[0])) and message.role == "ai" and message.content:
                self.record("token", inside(data[1].get("langgraph_node")), message.text)
        elif "result" not in data:
            self.record("start", inside(data["name"]), "")
        elif not data.get("error"):
            said = "waits for an answer" if data.get("interrupts") else brief(data["result"], 400)
            self.record("finish", inside(data["name"]), said)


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
