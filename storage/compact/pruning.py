"""Deleting threads, and cutting finished ones down."""

from __future__ import annotations

import time
from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta

from pausepoint.engine.checkpoint.threads import (
    Decision,
    DecisionKind,
    Pruned,
    ThreadQuery,
    login_name,
)
from pausepoint.engine.errors import (
    DamagedDataError,
    StaleRevisionError,
    ThreadBusyError,
    UnknownThreadError,
)
from pausepoint.storage.compact.backend import Backend, Change, Entry
from pausepoint.storage.compact.chain import Chain
from pausepoint.storage.compact.copies import keep_only, last_rows, read_rows
from pausepoint.storage.compact.lane import loose
from pausepoint.storage.compact.log import log_entry
from pausepoint.storage.compact.records import Records, read_record
from pausepoint.storage.compact.session import CompactSession, find_entry


def _logged(
    entry: Entry, action: DecisionKind, reviewer: str | None, note: str | None = None
) -> Change:
    revision = checkpoint_id = ""
    with suppress(DamagedDataError):  # Deleting is the way to be rid of a damaged thread.
        thread = read_record(entry.thread_id, entry.record)
        revision, checkpoint_id = thread.revision, thread.checkpoint_id
    who, now = reviewer or login_name(), time.time()
    return log_entry(
        Decision(entry.thread_id, action, who, now, revision, checkpoint_id, note=note)
    )


def _deletion(entry: Entry, action: DecisionKind, reviewer: str | None) -> list[Change]:
    return [
        ("drop_values", (entry.thread_id,)),
        _logged(entry, action, reviewer),
        ("drop_history", ()),
        ("drop_thread", ()),
    ]


def delete_thread(
    backend: Backend, records: Records, thread_id: str, expect: str | None, reviewer: str | None
) -> None:
    if find_entry(backend, thread_id) is None:
        raise UnknownThreadError(f"There is no thread {thread_id!r}. Nothing was deleted.")
    session = CompactSession(backend, records, thread_id)
    try:
        entry = session.head.entry
        if expect is not None and not (
            entry.record and expect == records.read(entry, "crashed").revision
        ):
            raise StaleRevisionError(
                f"Thread {thread_id!r} changed after you opened it. Nothing was deleted. "
                "Review it again."
            )
        session.commit([loose(_deletion(entry, "delete", reviewer))], durable=True)
    finally:
        session.release()
    backend.reclaim()


def prune(
    backend: Backend,
    records: Records,
    older_than: timedelta | None,
    keep_last: int | None,
    dry_run: bool,
    reviewer: str | None,
    progress: Callable[[int, int], None] | None,
) -> Pruned:
    if keep_last is not None and keep_last < 1:
        raise ValueError("`keep_last` must be at least 1. Leave it out to delete whole threads.")
    if older_than is not None and older_than < timedelta(0):
        raise ValueError("`older_than` must not be negative. Nothing was pruned.")
    cutoff = time.time() - older_than.total_seconds() if older_than else float("inf")
    chosen = [
        (thread.thread_id, thread.record)
        for status in ("done", "rejected")
        for thread in backend.threads(status, ThreadQuery(), None, 0)
        if thread.updated_at < cutoff
    ]

    def plan(entry: Entry) -> tuple[int, list[Change]]:
        chain = Chain(backend, entry.thread_id, entry.key)
        if keep_last is None:
            count = sum(map(len, chain.pages(None, size=1024)))
            return count, _deletion(entry, "prune", reviewer)
        rows = read_rows(chain)
        kept = last_rows(rows, keep_last)
        if not (count := len(rows) - len(kept)):
            return 0, []
        note = f"Removed {count} checkpoints and kept the last {keep_last}."
        return count, [*keep_only(chain, rows, kept), _logged(entry, "prune", reviewer, note)]

    pruned, checkpoints = [], 0
    for done, (thread_id, record) in enumerate(chosen, 1):
        session = None
        try:
            session = None if dry_run else CompactSession(backend, records, thread_id)
            entry = session.head.entry if session else backend.entry(thread_id)
            # One that was run again since it was chosen is no longer old, or no longer finished.
            if entry and entry.record == record:
                count, changes = plan(entry)
                if changes:
                    if session:
                        session.commit([loose(changes)])
                    pruned.append(thread_id)
                    checkpoints += count
        except (ThreadBusyError, DamagedDataError):
            pass  # It stays as it is, and out of the result.
        finally:
            if session:
                session.release()
        if progress:
            progress(done, len(chosen))
    if pruned and not dry_run:
        backend.reclaim()
    if keep_last is None:
        return Pruned(tuple(pruned), (), checkpoints)
    return Pruned((), tuple(pruned), checkpoints)
