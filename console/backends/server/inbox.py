"""The inbox of a server, which can neither filter by our fields nor name a pending node.

So the threads are listed page by page, those that wait first, and the state of each that waits is
read once. From then on only what has changed is asked for.
"""

from __future__ import annotations

import threading
import time
from collections.abc import Iterator
from typing import Any, Final

from pausepoint.console.backends.server.connection import Json, NotFoundError, ServerFailedError
from pausepoint.console.backends.server.states import unix_time
from pausepoint.console.backends.server.threads import RECORD, SCRATCH, Threads
from pausepoint.engine.checkpoint.threads import ThreadRow
from pausepoint.storage.langgraph import RowTable
from pausepoint.storage.threads import inbox_row

POLL_SECONDS: Final = 1.0
_COUNT_SECONDS: Final = 10.0
_FIRST_PAGE: Final = 20
_LARGEST_PAGE: Final = 1_000
_FOLLOWED_RUNS: Final = 5
_OVERLAP_SECONDS: Final = 5.0
"""A change may be committed after another that has a later time."""
_COLUMNS: Final = [
    "thread_id",
    "status",
    "metadata",
    "created_at",
    "updated_at",
    "state_updated_at",
]


class Inbox:
    def __init__(self, threads: Threads) -> None:
        self.rows = RowTable()
        self._threads = threads
        self._lock = threading.Lock()
        self._read_at: dict[str, str] = {}
        """By id, the `updated_at` of each thread when it was last read."""
        self._work: Iterator[None] | None = None
        self._progress: tuple[int, int] | None = (0, 0)
        self._latest = self._settled_at = 0.0
        self._next_poll = self._next_count = 0.0

    @property
    def is_indexing(self) -> bool:
        return self._progress is not None

    def hurry(self) -> None:
        """Something is known to have changed."""
        self._next_poll = 0.0

    def catch_up(self, seconds: float) -> tuple[int, int] | None:
        """Read for about this long: threads done and in all, or None once all have been read."""
        deadline = time.monotonic() + seconds
        while True:
            with self._lock:
                if not self._advance():
                    return None
                if self._progress and time.monotonic() >= deadline:
                    return self._progress

    def _advance(self) -> bool:
        """Make one request, or say that none is due."""
        if self._work is None:
            if not self._progress and time.monotonic() < self._next_poll:
                return False
            self._next_poll = time.monotonic() + POLL_SECONDS
            self._work = self._every_thread() if self._progress else self._changes()
        work, self._work = self._work, None  # After an error it starts again.
        try:
            next(work)
        except StopIteration:
            return self._progress is not None or not self._next_poll
        self._work = work
        return True

    def _every_thread(self) -> Iterator[None]:
        listed: set[str] = set()
        newest = next(self._listing(sort_by="updated_at"), None)
        total = self._count()
        # Offsets hold still in the order of creation, which is how the last listing misses none.
        for options in ({"status": "interrupted", "sort_by": "updated_at"}, {}):
            for row in self._listing(**{"sort_by": "created_at", **options}):
                listed.add(row["thread_id"])
                self._progress = min(len(listed), total), total
                self._read(row)
                yield
        for thread_id in self._read_at.keys() - listed:
            self._forget(thread_id)
        self._note_latest(unix_time(newest["updated_at"]) if newest else 0.0)
        self._next_count = time.monotonic() + _COUNT_SECONDS
        self._progress = None

    def _changes(self) -> Iterator[None]:
        latest, is_settled = self._latest, time.monotonic() > self._settled_at
        for row in self._listing(sort_by="updated_at"):
            changed_at = unix_time(row["updated_at"])
            if changed_at < self._latest - (0 if is_settled else _OVERLAP_SECONDS):
                break
            latest = max(latest, changed_at)
            self._read(row)
            yield
        self._note_latest(latest)
        # The steps of a run leave its thread's row as it is.
        for thread_id in self.rows.ids("running")[:_FOLLOWED_RUNS]:
            if running := self._threads.row(thread_id):
                self._read_state(running)
            yield
        if time.monotonic() >= self._next_count:
            self._next_count = time.monotonic() + _COUNT_SECONDS
            if self._count() - self._count(metadata={SCRATCH: True}) != len(self.rows.ids()):
                self._progress = 0, 0  # Some were deleted, and only a listing tells which.

    def _note_latest(self, changed_at: float) -> None:
        if changed_at != self._latest:
            self._latest, self._settled_at = changed_at, time.monotonic() + _OVERLAP_SECONDS

    def _listing(self, **options: Any) -> Iterator[Json]:
        def read(client: Any, **page: int) -> Any:
            return client.threads.search(select=_COLUMNS, sort_order="desc", **page, **options)

        return self._threads.connection.listed(read, _FIRST_PAGE, _LARGEST_PAGE)

    def _count(self, **options: Any) -> int:
        with self._threads.connection.client() as client:
            return int(client.threads.count(**options))

    def _read(self, row: Json) -> None:
        thread_id, metadata = row["thread_id"], row.get("metadata") or {}
        if SCRATCH in metadata:
            self._forget(thread_id)
        elif self._read_at.get(thread_id) != row["updated_at"]:
            if row["status"] == "idle" and RECORD not in metadata:
                self.rows.put(_without_state(row, damaged=False))
            else:
                self._read_state(row)
            self._read_at[thread_id] = row["updated_at"]

    def _read_state(self, row: Json) -> None:
        try:
            # A listing leaves out the error of a run.
            whole = self._threads.row(row["thread_id"]) if row["status"] == "error" else row
            thread = self._threads.of_row(whole or row).thread()
        except (NotFoundError, ServerFailedError):  # Its graph may be gone from the server.
            if self._threads.row(row["thread_id"]):
                self.rows.put(_without_state(row, damaged=True))
            else:
                self._forget(row["thread_id"])
        else:
            self.rows.put(inbox_row(thread), thread.proposal)

    def _forget(self, thread_id: str) -> None:
        self._read_at.pop(thread_id, None)
        self.rows.remove(thread_id)


def _without_state(row: Json, *, damaged: bool) -> ThreadRow:
    return ThreadRow(
        row["thread_id"],
        (row.get("metadata") or {}).get("graph_id"),
        "failed" if damaged else "done",
        next=(),
        summary="the server cannot read it" if damaged else "",
        updated_at=unix_time(row["updated_at"]),
        revision=row["updated_at"],
        damaged=damaged,
    )
