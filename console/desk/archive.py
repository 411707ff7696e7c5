"""The half of the desk that only reads, and so needs none of the user's code."""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from pausepoint.console.desk import history
from pausepoint.console.desk.diff import Change, diff_states
from pausepoint.console.desk.engines import Indexing
from pausepoint.console.desk.history import HistoryRow, Route
from pausepoint.console.desk.log import describe
from pausepoint.console.desk.review import (
    Background,
    Frame,
    Review,
    read_background,
    read_frame,
    read_review,
    read_thread,
    stored_frames,
)
from pausepoint.console.text import age
from pausepoint.engine.checkpoint.records import HistoryEntry
from pausepoint.engine.checkpoint.saver import Reader
from pausepoint.engine.errors import StaleRevisionError, UnknownCheckpointError


class Archive:
    def __init__(self, reader: Reader) -> None:
        self.reader = reader

    def catch_up(self, seconds: float) -> tuple[int, int] | None:
        """From the first call on, a reader that finds statuses slowly lists what it has so far."""
        return self.reader.catch_up(seconds) if isinstance(self.reader, Indexing) else None

    def review(self, thread_id: str, expect: str | None = None) -> Review:
        review = read_review(self.reader, thread_id)
        if expect is not None and expect != review.revision:
            raise self._stale(thread_id)
        return review

    def background(self, review: Review) -> Background:
        return read_background(self.reader, review)

    def frame(self, review: Review, ns: str = "", checkpoint_id: str | None = None) -> Frame:
        """A checkpoint by its full id, or the head of a namespace."""
        if not ns and checkpoint_id in (None, review.head.id):
            return review.head
        return read_frame(self.reader, review.thread, ns, checkpoint_id)

    def waiting_frames(self, review: Review) -> list[Frame]:
        return [*stored_frames(self.reader, review.thread, review.subgraphs)]

    def find_frame(self, review: Review, prefix: str) -> Frame:
        entry = history.find_checkpoint(self.reader, review.thread_id, prefix)
        return self.frame(review, entry.ns, entry.id)

    def history(self, thread_id: str) -> Iterator[HistoryRow]:
        read_thread(self.reader, thread_id)
        return history.tree(history.entries(self.reader, thread_id))

    def search(self, thread_id: str, query: str) -> Iterator[HistoryRow | None]:
        return history.search(self.reader, thread_id, query)

    def written_steps(self, review: Review, frame: Frame) -> dict[str, int]:
        return {key: entry.step for key, entry in self.last_writes(review, frame).items()}

    def last_writes(self, review: Review, frame: Frame) -> dict[str, HistoryEntry]:
        """The step that last wrote each key of the state."""
        writers: dict[str, HistoryEntry] = {}
        for entry in self.ancestry(review, frame):
            for key in entry.keys:
                writers.setdefault(key, entry)
            if frame.values.keys() <= writers.keys():
                break
        return writers

    def route(self, review: Review) -> Route:
        return history.route(self.ancestry(review, review.head), review.head)

    def ancestry(self, review: Review, frame: Frame) -> Iterator[HistoryEntry]:
        return history.ancestry(self.reader, review.thread_id, frame)

    def versions_read(self, review: Review, frame: Frame, node: str) -> dict[str, Any]:
        return history.versions_read(self.reader, review.thread_id, frame, node)

    def parent(self, review: Review, frame: Frame) -> Frame | None:
        """The checkpoint before, unless there is none or it has been pruned."""
        with suppress(UnknownCheckpointError):
            return self.frame(review, frame.ns, frame.parent_id) if frame.parent_id else None
        return None

    def diff(self, review: Review, after: Frame, before: Frame | None = None) -> list[Change]:
        """From `before`, by default the parent, to `after`."""
        before = before or self.parent(review, after)
        return diff_states(before.values if before else {}, after.values)

    def _stale(self, thread_id: str) -> StaleRevisionError:
        cause = ""
        for last in self.reader.list_decisions(thread_id, limit=1, values=False):
            cause = f": {last.reviewer} {describe(last)} {age(time.time() - last.at)} ago"
        return StaleRevisionError(
            f"Thread {thread_id!r} changed after you opened it{cause}. Review it again."
        )
