"""A run that this process started, as it can be watched from any thread."""

import threading
import time
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Mapping
from contextvars import ContextVar
from typing import Any, Final, Literal, TypeAlias

from pausepoint.console.review.values import as_message, brief
from pausepoint.engine.checkpoint.namespaces import node_path
from pausepoint.engine.constants import NS_SEPARATOR
from pausepoint.engine.tuples import NamedTuple

EventKind: TypeAlias = Literal["start", "finish", "token", "custom", "print", "error"]

_KEPT_RUNS: Final = 50
_MAX_EVENTS: Final = 2_000
_MAX_EVENT_TEXT: Final = 20_000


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


class Run(Transcript, ABC):
    def __init__(self, thread_id: str) -> None:
        super().__init__()
        self.thread_id = thread_id
        self.error: BaseException | None = None
        """Why the graph failed."""
        self.cancelled = False
        self._finished = threading.Event()

    @property
    def finished(self) -> bool:
        return self._finished.is_set()

    def wait(self, timeout: float | None = None) -> bool:
        """Block until the run stops, and say whether it has."""
        return self._finished.wait(timeout)

    @abstractmethod
    def cancel(self) -> None:
        """Stop the run. A sync node cannot be stopped, and holds the thread until it returns."""

    def record_chunk(self, ns: tuple[str, ...], mode: str, data: Any) -> None:
        """Record an item of the `tasks`, `messages` or `custom` stream."""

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


class RecentRuns:
    """By thread, the runs that are under way and the latest of those that have ended."""

    def __init__(self) -> None:
        self.by_thread: Mapping[str, Run] = {}
        """It is replaced, never changed, so any thread may go through it."""
        self._lock = threading.Lock()

    def add(self, run: Run) -> None:
        with self._lock:
            others = [each for each in self.by_thread.values() if each.thread_id != run.thread_id]
            dropped = [each for each in others if each.finished][:-_KEPT_RUNS]
            kept = (each for each in (*others, run) if each not in dropped)
            self.by_thread = {each.thread_id: each for each in kept}


current_run: Final[ContextVar[Run | None]] = ContextVar("current_run", default=None)
"""Inside a node, the run that it belongs to."""

stray_output: Final = Transcript()
"""What was printed outside any run, such as while a graph was imported."""


def record_print(text: str) -> None:
    (current_run.get() or stray_output).record("print", "", text)
