"""The inbox of a LangGraph database. No status is stored there, so each is worked out once."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from itertools import islice
from typing import Final, TypeAlias

from pausepoint.engine.checkpoint.saver import Reader
from pausepoint.engine.checkpoint.threads import Thread, ThreadRow
from pausepoint.storage.langgraph.rows import RowTable
from pausepoint.storage.langgraph.source import Source
from pausepoint.storage.threads import inbox_row

_BATCH: Final = 10
_SWEEP_BATCH: Final = 50

ReadThreads: TypeAlias = Callable[[Mapping[str, Thread | None]], Mapping[str, Thread | None]]
"""From ids with their records to the threads that exist, with None for one that is damaged."""


class Index:
    """A sweep reads every thread, the recent ones first. Threads that change go ahead of it."""

    def __init__(self, source: Source, side_store: Reader, read_threads: ReadThreads) -> None:
        self.rows = RowTable()
        self._source = source
        self._side_store = side_store
        self._read_threads = read_threads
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

    def read_changes(self) -> None:
        """Read a few of the threads that have changed, and leave the sweep where it is."""
        with self._lock:
            self.invalidate(self._source.changed_threads())
            if self._stale:
                self._advance()

    def _advance(self) -> bool:
        """Do one small piece of the work, or say that none is left."""
        if self._sweep_wanted and not self._sweep:
            self._sweep_wanted = False
            self._swept = set()
            self._sweep = self._every_thread()
        if self._stale:
            batch = list(islice(self._stale, _BATCH))
            self._refresh(batch, recorded=batch)
            for thread_id in batch:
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
        # Most threads have no record. One that gets its first from now on will be stale too.
        recorded = {row.thread_id for row in self._side_store.list_threads()}
        for start in range(0, len(thread_ids), _SWEEP_BATCH):
            batch = thread_ids[start : start + _SWEEP_BATCH]
            self._refresh([each for each in batch if each not in self._swept], recorded)
            self._done += len(batch)
            yield
        # One that was read early in the sweep may have been deleted before it was listed.
        self._stale.update(dict.fromkeys(set(self.rows.ids()).difference(thread_ids)))

    def _refresh(self, thread_ids: list[str], recorded: Container[str]) -> None:
        records = {
            each: self._side_store.get_thread(each) if each in recorded else None
            for each in thread_ids
        }
        threads = self._read_threads(records) if records else {}
        for thread_id in thread_ids:
            if thread := threads.get(thread_id):
                self.rows.put(inbox_row(thread), thread.proposal)
            elif thread_id in threads:
                self.rows.put(ThreadRow(thread_id, None, "failed", (), "damaged", 0.0, "", True))
            else:
                self.rows.remove(thread_id)
        self._swept.update(thread_ids)
