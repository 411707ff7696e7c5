"""The rows of a thread's history, read as far as they are needed. These calls block."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from itertools import islice
from typing import Final

from pausepoint.console.render.document import Block
from pausepoint.console.render.history import step_details
from pausepoint.console.review import history
from pausepoint.console.review.backend import Backend
from pausepoint.console.review.history import HistoryRow
from pausepoint.console.review.requests import Place
from pausepoint.console.review.steps import StepSummary, recorded, summarize
from pausepoint.console.review.views import State, ThreadView
from pausepoint.engine.checkpoint.records import HistoryEntry

PAGE: Final = 60
_SLICE: Final = 0.15
"""How long a search reads before it shows what it has."""
_RECENT_DECISIONS: Final = 200


class Steps:
    def __init__(self, backend: Backend, view: ThreadView, query: str) -> None:
        self.view, self.query = view, query
        self.rows: list[HistoryRow] = []
        self.summaries: dict[str, StepSummary] = {}
        self.complete = False
        self.searched = 0
        self._backend = backend
        self._source = self._walk()
        self._compared: tuple[State | None, ...] = ()

    def is_for(self, view: ThreadView, query: str) -> bool:
        was, now = self.view.thread, view.thread
        return (was.revision, was.status, self.query) == (now.revision, now.status, query)

    def read_to(self, index: int) -> None:
        """Read on to a row. A search reads on for a moment, however many rows that finds."""
        deadline = time.monotonic() + _SLICE
        while not self.complete:
            if time.monotonic() > deadline if self.query else len(self.rows) > index:
                return
            try:
                found = next(self._source)
            except StopIteration:
                self.complete = True
            else:
                self.searched += 1
                self.rows += [found] if found else []

    def find(self, wanted: Callable[[HistoryEntry], object], start: int = 0) -> int | None:
        """The first row from `start` on whose entry is wanted."""
        index = start
        while index < len(self.rows) or not self.complete:
            if index >= len(self.rows):
                self.read_to(index + PAGE)
            elif wanted(self.rows[index].entry):
                return index
            else:
                index += 1
        return None

    def greatest(self, measure: Callable[[StepSummary], float]) -> int | None:
        """The row with the most of something, unless none has any."""
        self.find(lambda entry: False)
        # A source that records usage needs no step's writes for this.
        has_usage = any(row.entry.usage for row in self.rows)
        amounts = [
            measure(recorded(row.entry) if has_usage else self.summary(row.entry))
            for row in self.rows
        ]
        return amounts.index(max(amounts)) if any(amounts) else None

    def summary(self, entry: HistoryEntry) -> StepSummary:
        if entry.id not in self.summaries:
            self.summaries[entry.id] = summarize(self._backend, self.view.thread, entry)
        return self.summaries[entry.id]

    def details(self, entry: HistoryEntry) -> list[Block]:
        backend, thread_id = self._backend, self.view.thread_id
        # From one row to the next, one of the two checkpoints has just been read.
        known = {each.id: each for each in self._compared if each and each.ns == entry.ns}
        state = known.get(entry.id) or backend.get_state(thread_id, Place(entry.ns, entry.id))
        parent = known.get(entry.parent_id or "") or history.parent_state(backend, thread_id, state)
        self._compared = (state, parent)
        edits = backend.decisions(thread_id) if entry.source == "update" else iter(())
        made_it = (
            each
            for each in islice(edits, _RECENT_DECISIONS)
            if each.checkpoint_id == entry.parent_id and abs(each.at - entry.ts) < 1
        )
        changed = history.diff(backend, thread_id, state, parent)
        return list(step_details(entry, changed, self.summary(entry), next(made_it, None)))

    def _walk(self) -> Iterator[HistoryRow | None]:
        if self.query:
            yield from history.search(self._backend, self.view.thread_id, self.query)
        else:
            yield from history.tree(self._backend.history(self.view.thread_id))
