"""Inbox rows in memory, for a source that cannot filter or sort them itself."""

from __future__ import annotations

import heapq
import threading
from collections.abc import Iterator

from pausepoint.engine.checkpoint.proposal import Proposal
from pausepoint.engine.checkpoint.threads import INBOX_ORDER, Status, ThreadQuery, ThreadRow
from pausepoint.engine.proposals.filters import matches, sort_key

_Entry = tuple[ThreadRow, Proposal | None]


class RowTable:
    """They are never written to disk, since an app that encrypts has its values in them."""

    def __init__(self) -> None:
        self.version = 0
        """Grows when a row changes."""
        self._lock = threading.Lock()
        self._by_status: dict[Status, dict[str, _Entry]] = {status: {} for status in INBOX_ORDER}

    def ids(self, *statuses: Status) -> list[str]:
        with self._lock:
            return [name for each in statuses or INBOX_ORDER for name in self._by_status[each]]

    def put(self, row: ThreadRow, proposal: Proposal | None = None) -> None:
        entry = row, proposal.without_payloads() if proposal else None
        with self._lock:
            self.version += self._pop(row.thread_id) != entry
            self._by_status[row.status][row.thread_id] = entry

    def remove(self, thread_id: str) -> None:
        with self._lock:
            self.version += self._pop(thread_id) is not None

    def page(self, query: ThreadQuery | None, limit: int | None, offset: int) -> list[ThreadRow]:
        query, found = query or ThreadQuery(), list[_Entry]()
        end = None if limit is None else offset + limit
        for _, entries in self._matching(query):
            wanted = len(entries) if end is None else end - len(found)
            found += heapq.nsmallest(
                wanted, entries, key=lambda entry: (sort_key(query, *entry), entry[0].thread_id)
            )
            if len(found) == end:
                break
        return [row for row, _ in found[offset:]]

    def counts(self, query: ThreadQuery | None) -> dict[Status, int]:
        groups = self._matching(query or ThreadQuery())
        return {status: len(entries) for status, entries in groups if entries}

    def _matching(self, query: ThreadQuery) -> Iterator[tuple[Status, list[_Entry]]]:
        by_status_alone = query._replace(statuses=(), sort=None) == ThreadQuery()
        for status in INBOX_ORDER:
            if query.statuses and status not in query.statuses:
                continue
            with self._lock:
                entries = list(self._by_status[status].values())
            yield status, entries if by_status_alone else [e for e in entries if matches(query, *e)]

    def _pop(self, thread_id: str) -> _Entry | None:
        holder = next((group for group in self._by_status.values() if thread_id in group), None)
        return holder.pop(thread_id) if holder else None
