"""The threads that run sync nodes, and the count of those that a run still has out."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable
from queue import Empty, SimpleQueue

MAX_THREADS = 32
"""How many sync tasks of one step run at once, unless `max_concurrency` says otherwise."""

GRACE_SECONDS = 0.2
"""How long a cancelled or timed-out call waits for sync nodes before it leaves them behind."""

_IDLE_SECONDS = 20

# The standard executor would do, but its threads keep the process alive while a node hangs.
_idle: list[SimpleQueue[Callable[[], None]]] = []
if hasattr(os, "register_at_fork"):  # Windows cannot fork.
    os.register_at_fork(after_in_child=_idle.clear)


def submit(job: Callable[[], None]) -> None:
    """Run `job` on a thread at once. Callers bound how many they submit."""
    try:
        inbox = _idle.pop()
    except IndexError:
        inbox = SimpleQueue()
        threading.Thread(target=_serve, args=(inbox,), name="pausepoint", daemon=True).start()
    inbox.put(job)


def _serve(inbox: SimpleQueue[Callable[[], None]]) -> None:
    while True:
        try:
            inbox.get(timeout=_IDLE_SECONDS)()
        except Empty:
            try:
                _idle.remove(inbox)
            except ValueError:  # A job is on its way.
                continue
            return
        _idle.append(inbox)


class Jobs:
    """The threads working for a run and its subgraphs. They cannot be stopped, only outlasted."""

    def __init__(self, parent: Jobs | None) -> None:
        self._above: tuple[Jobs, ...] = (parent, *parent._above) if parent else ()
        self._lock: threading.Lock = parent._lock if parent else threading.Lock()
        self._when_idle: Callable[[], None] | None = None
        self.count = 0

    def submit(self, job: Callable[[], None], then: Callable[[], None] | None = None) -> None:
        """Run `job` on a thread, and `then` once it no longer counts."""

        def counted() -> None:
            try:
                job()
            finally:
                for jobs in (self, *self._above):
                    jobs._leave()
                if then is not None:
                    then()

        with self._lock:
            for jobs in (self, *self._above):
                jobs.count += 1
        submit(counted)

    def _leave(self) -> None:
        with self._lock:
            self.count -= 1
            when_idle = None if self.count else self._when_idle
            if when_idle:
                self._when_idle = None
        if when_idle:
            when_idle()

    def finish(self, action: Callable[[], None], patience: float | None) -> None:
        """Do `action` after the last job: here if that ends in time, else on its thread."""
        ended = threading.Event()
        with self._lock:
            if self.count:
                self._when_idle = ended.set
            else:
                ended.set()
        if not ended.wait(patience):
            with self._lock:
                if self.count:
                    self._when_idle = action
                    return
        action()
