"""Pages and counts of threads, with `crashed` worked out from dead claims."""

from __future__ import annotations

import time
from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property
from typing import Final

from pausepoint.engine.checkpoint.proposal import Headline
from pausepoint.engine.checkpoint.saver import Reader
from pausepoint.engine.checkpoint.threads import (
    INBOX_ORDER,
    Status,
    Thread,
    ThreadQuery,
    ThreadRow,
)
from pausepoint.engine.errors import DamagedDataError
from pausepoint.engine.tuples import NamedTuple
from pausepoint.storage.compact.backend import FORMAT_VERSION, Backend, Listed
from pausepoint.storage.compact.listing import (
    Listing,
    Order,
    Section,
    Selection,
    listing_of,
    sections_of,
    selection_of,
)
from pausepoint.storage.format import CheckpointRow, read_listed
from pausepoint.storage.threads import at_head, inbox_row

_UNSETTLED: Final[tuple[Status, ...]] = ("running", "crashed")
"""These take their node and time from a checkpoint, so no index can order them."""


class Derived(NamedTuple):
    """What a paused thread that was stored without a proposal would have stored of it."""

    record: bytes
    headline: Headline | None
    listing: Listing


def derive(reader: Reader, thread: Thread, record: bytes) -> Derived:
    from pausepoint.engine.proposals.reading import read_proposal

    proposal = None
    with suppress(DamagedDataError):
        if whole := reader.get_thread(thread.thread_id):
            proposal = read_proposal(reader, whole)
    listing = listing_of(thread._replace(proposal=proposal))
    return Derived(record, proposal and proposal.headline, listing)


def read_row(listed: Listed, status: Status) -> tuple[ThreadRow, Thread | None]:
    """`status` is what to call a thread that was stored as `running`. A damaged record is None."""
    try:
        thread, headline = read_listed(listed.thread_id, listed.record)
    except DamagedDataError:
        at = listed.updated_at if type(listed.updated_at) is float else 0.0
        return ThreadRow(str(listed.thread_id), None, status, (), "", at, "", damaged=True), None
    head, damaged = None, False
    if listed.head_id is not None:
        try:
            head = CheckpointRow.read("", listed.head_id, listed.head)
        except DamagedDataError:
            damaged = True
    if thread.status == "running":
        thread = at_head(thread, status, head.entry("", str(listed.head_id)) if head else None)
    return inbox_row(thread, damaged, headline), thread


class Inbox:
    def __init__(self, backend: Backend) -> None:
        self.backend = backend
        self.damaged: set[str] = set()
        """The threads in which a read has met damage that listing them does not show."""
        self._derived: dict[str, Derived] = {}

    def page(
        self, reader: Reader, query: ThreadQuery, limit: int | None, offset: int
    ) -> list[ThreadRow]:
        return _Search(self, reader, query).page(limit, offset)

    def counts(self, reader: Reader, query: ThreadQuery) -> dict[Status, int]:
        return _Search(self, reader, query).counts()

    def derived(self, reader: Reader, thread: Thread, record: bytes) -> Derived:
        """Deriving reads the thread's state, so it is done once for each record."""
        known = self._derived.get(thread.thread_id)
        if known is None or known.record != record:
            known = self._derived[thread.thread_id] = derive(reader, thread, record)
        return known


class _Scanned(NamedTuple):
    """Threads that are searched here, since the database has no index of them."""

    rows: dict[str, ThreadRow]
    listings: dict[str, Listing]


class _Search:
    """One look at the threads that match a query."""

    def __init__(self, inbox: Inbox, reader: Reader, query: ThreadQuery) -> None:
        self._inbox = inbox
        self._backend = inbox.backend
        self._reader = reader
        self._query = query
        wanted, now = query.statuses or INBOX_ORDER, time.time()
        self._selections = [selection_of(query, s, now) for s in INBOX_ORDER if s in wanted]

    def page(self, limit: int | None, offset: int) -> list[ThreadRow]:
        rows: dict[str, ThreadRow] = {}
        sort = self._query.sort
        for section in (each for part in self._selections for each in sections_of(part, sort)):
            room = None if limit is None else limit - len(rows)
            if room is not None and room <= 0:
                break
            found = self._rows(section, room, offset)
            offset = max(0, offset - self._count(section.selection)) if offset and not found else 0
            # A thread that moves on between two queries would otherwise come twice.
            rows.update((row.thread_id, row) for row in found)
        return list(rows.values())

    def counts(self) -> dict[Status, int]:
        return {each.status: count for each in self._selections if (count := self._count(each))}

    def _rows(self, section: Section, limit: int | None, offset: int) -> list[ThreadRow]:
        if scanned := self._scanned(section.selection):
            return [scanned.rows[name] for name in section.pick(scanned.listings)[offset:][:limit]]
        listed = self._backend.threads(*section, limit, offset)
        return [self._read(each, each.status)[0] for each in listed]

    def _count(self, selection: Selection) -> int:
        if selection.status in _UNSETTLED and selection == Selection(selection.status):
            dead, running = self._dead, self._backend.running()
            died = len(dead.intersection(running))
            if selection.status == "running":
                return len(running) - died
            return died + self._backend.count(selection)
        if scanned := self._scanned(selection):
            return sum(map(selection.admits, scanned.listings.values()))
        return self._backend.count(selection)

    def _scanned(self, selection: Selection) -> _Scanned | None:
        if selection.status in _UNSETTLED:
            return self._unsettled
        needs_terms = selection.has or selection.lacks
        if selection.status == "paused" and needs_terms and not self._has_terms:
            return self._paused
        return None

    @cached_property
    def _has_terms(self) -> bool:
        return self._backend.stored_format() == FORMAT_VERSION

    @cached_property
    def _dead(self) -> set[int]:
        """Ask this before reading rows: a run that ends in between must not look crashed."""
        return self._backend.dead(self._backend.running())

    @cached_property
    def _unsettled(self) -> _Scanned:
        return self._scan(_UNSETTLED, self._dead)

    @cached_property
    def _paused(self) -> _Scanned:
        return self._scan(["paused"], set())

    def _scan(self, statuses: Iterable[Status], dead: set[int]) -> _Scanned:
        scanned = _Scanned({}, {})
        for status in statuses:
            selection = Selection(status, self._selections[0].graph)
            for listed in self._backend.threads(selection, Order(), None, 0):
                row, thread = self._read(listed, "crashed" if listed.token in dead else status)
                scanned.rows[row.thread_id] = row
                scanned.listings[row.thread_id] = self._listing(row, thread, listed.record)
        return scanned

    def _listing(self, row: ThreadRow, thread: Thread | None, record: bytes) -> Listing:
        if thread is None:
            return Listing(row.status, row.updated_at, None, "", row.thread_id.casefold(), {})
        if thread.status == "paused":
            return self._inbox.derived(self._reader, thread, record).listing
        return listing_of(thread)

    def _read(self, listed: Listed, status: Status) -> tuple[ThreadRow, Thread | None]:
        row, thread = read_row(listed, status)
        if thread and thread.status == "paused" and row.headline is None:
            derived = self._inbox.derived(self._reader, thread, listed.record)
            row = row._replace(headline=derived.headline)
        if row.thread_id in self._inbox.damaged:
            row = row._replace(damaged=True)
        return row, thread
