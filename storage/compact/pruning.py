"""Deleting threads, and cutting finished ones down."""

from __future__ import annotations

import time
from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta

from pausepoint.engine.checkpoint.threads import Decision, DecisionKind, Pruned, login_name
from pausepoint.engine.errors import (
    DamagedDataError,
    StaleRevisionError,
    ThreadBusyError,
    UnknownThreadError,
)
from pausepoint.engine.tuples import NamedTuple
from pausepoint.storage.compact.backend import (
    Change,
    DropHistory,
    DropThread,
    Entry,
    EraseLogSummaries,
    EraseLogValues,
    Listed,
    SetOutcome,
)
from pausepoint.storage.compact.copies import keep_only, last_rows
from pausepoint.storage.compact.database import Database, is_thread_id
from pausepoint.storage.compact.listing import Order, Selection
from pausepoint.storage.compact.log import log_entry, read_entry
from pausepoint.storage.compact.session import CompactSession
from pausepoint.storage.compact.writer import Part
from pausepoint.storage.format import read_record
from pausepoint.storage.threads import awaiting_at_claim, outcomes_of


def _logged(
    database: Database,
    entry: Entry,
    action: DecisionKind,
    reviewer: str | None,
    note: str | None = None,
) -> Change:
    revision = checkpoint_id = ""
    with suppress(DamagedDataError):  # Deleting is the way to be rid of a damaged thread.
        thread = read_record(entry.thread_id, entry.record)
        revision, checkpoint_id = thread.revision, thread.checkpoint_id
    who, now = reviewer or login_name(), time.time()
    decision = Decision(entry.thread_id, action, who, now, revision, checkpoint_id, note=note)
    return log_entry(decision, database.backend.account)


def _removal(entry: Entry, logged: Change) -> list[Change]:
    return [EraseLogValues(entry.thread_id), logged, DropHistory(), DropThread()]


def _last_outcome(database: Database, entry: Entry) -> list[Change]:
    """For a decision that still awaits its outcome, which a deleted thread could never give it."""
    awaiting = None
    with suppress(DamagedDataError):
        if entry.record:
            awaiting = awaiting_at_claim(database.records.read(entry, "crashed"))
    outcome = outcomes_of(awaiting, ["cancelled"], logs=True).earlier
    return [SetOutcome(entry.thread_id, outcome)] if outcome else []


def _was_pruned(database: Database, thread_id: str) -> bool:
    backend = database.backend
    newest = backend.log_entries(thread_id, None, 1, False) if is_thread_id(thread_id) else []
    return any(read_entry(backend, each, with_values=False).action == "prune" for each in newest)


def delete_thread(
    database: Database, thread_id: str, expect: str | None, reviewer: str | None
) -> None:
    if not (database.entry(thread_id) or (expect is None and _was_pruned(database, thread_id))):
        raise UnknownThreadError(f"There is no thread {thread_id!r}. Nothing was deleted.")
    with CompactSession(database, thread_id) as session:
        entry = session.entry
        if expect is not None and not (
            entry.record and expect == database.records.read(entry, "crashed").revision
        ):
            raise StaleRevisionError(
                f"Thread {thread_id!r} changed after you opened it. Nothing was deleted. "
                "Review it again."
            )
        removal = _removal(entry, _logged(database, entry, "delete", reviewer))
        changes = [*_last_outcome(database, entry), EraseLogSummaries(thread_id), *removal]
        session.commit([Part(changes)], durable=True)
    database.backend.reclaim()


class Pruning(NamedTuple):
    """One call of `prune`."""

    database: Database
    keep_last: int | None
    dry_run: bool
    reviewer: str | None

    def run(
        self, older_than: timedelta | None, progress: Callable[[int, int], None] | None
    ) -> Pruned:
        if self.keep_last is not None and self.keep_last < 1:
            raise ValueError(
                "`keep_last` must be at least 1. Leave it out to delete whole threads."
            )
        chosen = self._choose(older_than)
        removed: dict[str, int] = {}
        for done, thread in enumerate(chosen, 1):
            # A busy or damaged thread stays as it is, and out of the result.
            with suppress(ThreadBusyError, DamagedDataError):
                if (count := self._prune(thread)) is not None:
                    removed[thread.thread_id] = count
            if progress:
                progress(done, len(chosen))
        if removed and not self.dry_run:
            self.database.backend.reclaim()
        if self.keep_last is None:
            return Pruned(tuple(removed), (), sum(removed.values()))
        return Pruned((), tuple(removed), sum(removed.values()))

    def _choose(self, older_than: timedelta | None) -> list[Listed]:
        if older_than is not None and older_than < timedelta(0):
            raise ValueError("`older_than` must not be negative. Nothing was pruned.")
        cutoff = time.time() - older_than.total_seconds() if older_than else float("inf")
        return [
            thread
            for finished in (Selection("done"), Selection("rejected"))
            for thread in self.database.backend.threads(finished, Order(), None, 0)
            if thread.updated_at < cutoff
        ]

    def _prune(self, chosen: Listed) -> int | None:
        """How many checkpoints were removed, or None if the thread stays as it is."""
        if self.dry_run:
            return self._plan(chosen, self.database.entry(chosen.thread_id))[0]
        with CompactSession(self.database, chosen.thread_id) as session:
            count, changes = self._plan(chosen, session.entry)
            session.commit([Part(changes)])
        return count

    def _plan(self, chosen: Listed, entry: Entry | None) -> tuple[int | None, list[Change]]:
        # One that was run again since it was chosen is no longer old, or no longer finished.
        if entry is None or entry.record != chosen.record:
            return None, []
        reader = self.database.reader(entry)
        rows = reader.all_rows()
        if self.keep_last is None:
            return len(rows), _removal(entry, _logged(self.database, entry, "prune", self.reviewer))
        kept = last_rows(rows, self.keep_last)
        if not (count := len(rows) - len(kept)):
            return None, []
        note = f"Removed {count} checkpoints and kept the last {self.keep_last}."
        logged = _logged(self.database, entry, "prune", self.reviewer, note)
        return count, [*keep_only(reader, rows, kept), logged]
