"""What the reviewer is told unasked: new runs to review, and decisions that came to nothing."""

from __future__ import annotations

from typing import Final

from pausepoint.console.review.backend import Backend
from pausepoint.console.review.errors import explain
from pausepoint.console.review.inbox import short_id
from pausepoint.console.review.runs import Run
from pausepoint.engine.checkpoint.threads import ThreadQuery, ThreadRow

_LATEST: Final = 50


class Arrivals:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._newest: float | None = None
        """When the latest known wait began, by the clock of whoever stored it."""
        self._known: set[tuple[str, tuple[str, ...]]] = set()
        """Where threads were seen to wait. Some sources date a wait from its last edit."""

    @property
    def is_primed(self) -> bool:
        return self._newest is not None

    def read(self) -> list[ThreadRow]:
        """Those that are new since the last call, but for the runs that this console set going."""
        rows = self._backend.list_threads(ThreadQuery(("paused",)), limit=_LATEST)
        newest, known = self._newest, self._known
        self._newest = max([newest or 0.0, *map(_since, rows)])
        self._known = {(row.thread_id, row.next) for row in rows}
        fresh = [row for row in rows if newest is not None and _since(row) > newest]
        return [
            row
            for row in fresh
            if (row.thread_id, row.next) not in known and row.thread_id not in self._backend.runs
        ]


def setback(backend: Backend, run: Run) -> str | None:
    """Why a run that has ended did not go on as its reviewer will assume, if it did not."""
    name = short_id(run.thread_id)
    is_paused = (row := backend.get_row(run.thread_id)) and row.status == "paused"
    if run.error:
        why = explain(run.error).partition("\n")[0]
        return f"{name} {'waits again' if is_paused else 'failed'}: {why}"
    if not is_paused:
        return None
    view = backend.get_thread(run.thread_id)
    if view.thread.refusal:
        return f"{name} waits again: {view.thread.refusal}"
    changed = any(question.changes for question in view.open)
    return f"{name} asks something else now, so it waits again." if changed else None


def _since(row: ThreadRow) -> float:
    return row.headline.since if row.headline else row.updated_at
