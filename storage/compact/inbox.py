"""Pages and counts of threads, with `crashed` worked out from dead claims."""

from __future__ import annotations

from collections.abc import Container
from functools import cached_property
from typing import Final

from pausepoint.engine.checkpoint.threads import INBOX_ORDER, Status, ThreadQuery, ThreadRow
from pausepoint.engine.errors import DamagedDataError
from pausepoint.storage.compact.backend import Backend, Listed
from pausepoint.storage.compact.records import read_record
from pausepoint.storage.compact.rows import Row
from pausepoint.storage.threads import at_head, inbox_row, matches

_UNSETTLED: Final[tuple[Status, ...]] = ("running", "crashed")


class Inbox:
    """One look at the threads that match a query."""

    def __init__(self, backend: Backend, query: ThreadQuery, damaged: Container[str]) -> None:
        self._backend = backend
        self._query = query
        self._damaged = damaged
        wanted = query.statuses or INBOX_ORDER
        self._statuses = [status for status in INBOX_ORDER if status in wanted]

    def page(self, limit: int | None, offset: int) -> list[ThreadRow]:
        rows: dict[str, ThreadRow] = {}
        for status in self._statuses:
            room = None if limit is None else limit - len(rows)
            if room is not None and room <= 0:
                break
            if status in _UNSETTLED:
                found = [row for row in self._unsettled if row.status == status][offset:][:room]
            else:
                listed = self._backend.threads(status, self._query, room, offset)
                found = [self._row(thread, status) for thread in listed]
            offset = max(0, offset - self._count(status)) if offset and not found else 0
            # A thread that moves on between two queries would otherwise come twice.
            rows.update((row.thread_id, row) for row in found)
        return list(rows.values())

    def counts(self) -> dict[Status, int]:
        return {status: count for status in self._statuses if (count := self._count(status))}

    def _count(self, status: Status) -> int:
        if status not in _UNSETTLED:
            return self._backend.count(status, self._query)
        if self._query._replace(statuses=()) != ThreadQuery():
            return sum(row.status == status for row in self._unsettled)
        dead = self._dead
        running = self._backend.running()
        died = len(dead.intersection(running))
        if status == "running":
            return len(running) - died
        return died + self._backend.count("crashed", self._query)

    @cached_property
    def _dead(self) -> set[int]:
        """Ask this before reading rows: a run that ends in between must not look crashed."""
        return self._backend.dead(self._backend.running())

    @cached_property
    def _unsettled(self) -> list[ThreadRow]:
        """These take their node and time from a checkpoint, so no index can order them."""
        dead, rows = self._dead, []
        for status in _UNSETTLED:
            for thread in self._backend.threads(status, self._query._replace(node=None), None, 0):
                rows.append(self._row(thread, "crashed" if thread.token in dead else status))
        rows = [row for row in rows if matches(row, self._query)]
        return sorted(rows, key=lambda row: row.updated_at, reverse=True)

    def _row(self, listed: Listed, status: Status) -> ThreadRow:
        try:
            thread = read_record(listed.thread_id, listed.record)
        except DamagedDataError:
            at = listed.updated_at if type(listed.updated_at) is float else 0.0
            return ThreadRow(str(listed.thread_id), None, status, (), "", at, "", damaged=True)
        head, damaged = None, thread.thread_id in self._damaged
        if listed.head_id is not None:
            try:
                head = Row.read("", listed.head_id, listed.head)
            except DamagedDataError:
                damaged = True
        if thread.status == "running":
            thread = at_head(thread, status, head.entry("", str(listed.head_id)) if head else None)
        return inbox_row(thread, damaged)
