"""Noticing the runs that have begun to wait since the console was opened."""

from __future__ import annotations

from typing import Final

from pausepoint.console.review.backend import Backend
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


def _since(row: ThreadRow) -> float:
    return row.headline.since if row.headline else row.updated_at
