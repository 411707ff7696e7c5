"""The inbox of a LangGraph database. No status is stored there, so each is worked out once."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterable, Iterator

from pausepoint.engine.checkpoint.threads import Thread, ThreadRow
from pausepoint.engine.errors import DamagedDataError
from pausepoint.storage.langgraph.rows import RowTable
from pausepoint.storage.langgraph.source import Source
from pausepoint.storage.threads import inbox_row


class Index:
    """A sweep reads every thread, the recent ones first. Threads that change go ahead of it."""

    def __init__(self, source: Source, read_thread: Callable[[str], Thread | None]) -> None:
        self.rows = RowTable()
        self._source = source
        self._read_thread = read_thread
        self._lock = threading.RLock()
        self._stale: dict[str, None] = {}
        self._sweep: Iterator[None] | None = None
        self._sweep_wanted = True
        self._swept: set[str] = set()
        self._done = self._total = 0

    def invalidate(self, thread_ids: Iterable[str] | None = None) -> None:
        """Have these threads read again, or all of them."""
        with self._lock:
            if thread_ids is None:
                self._sweep_wanted = True
                thread_ids = self._source.recent_threads()
            self._stale.update(dict.fromkeys(thread_ids))

    def catch_up(self, seconds: float) -> tuple[int, int] | None:
        deadline = time.monotonic() + seconds
        with self._lock:
            self.invalidate(self._source.changed_threads())
        while True:
            with self._lock:
                if not self._advance():
                    return None
                if time.monotonic() >= deadline:
                    return self._done, self._total

    def _advance(self) -> bool:
        """Do one small piece of the work, or say that none is left."""
        if self._sweep_wanted and not self._sweep:
            self._sweep_wanted = False
            self._swept = set()
            self._sweep = self._every_thread()
        if self._stale:
            thread_id = next(iter(self._stale))
            self._refresh(thread_id)
            del self._stale[thread_id]
        elif self._sweep:
            try:
                next(self._sweep)
            except StopIteration:
                self._sweep = None
            except BaseException:
                self._sweep, self._sweep_wanted = None, True
                raise
        else:
            return False
        return True

    def _every_thread(self) -> Iterator[None]:
        self._done = self._total = 0
        thread_ids: list[str] = []
        for page in self._source.all_threads():
            thread_ids += page
            yield
        self._total = len(thread_ids)
        for thread_id in thread_ids:
            if thread_id not in self._swept:
                self._refresh(thread_id)
            self._done += 1
            yield
        # One that was read early in the sweep may have been deleted before it was listed.
        self._stale.update(dict.fromkeys(set(self.rows.ids()).difference(thread_ids)))

    def _refresh(self, thread_id: str) -> None:
        try:
            if thread := self._read_thread(thread_id):
                self.rows.put(inbox_row(thread), thread.proposal)
            else:
                self.rows.remove(thread_id)
        except DamagedDataError:
            self.rows.put(ThreadRow(thread_id, None, "failed", (), "damaged", 0.0, "", True))
        self._swept.add(thread_id)
