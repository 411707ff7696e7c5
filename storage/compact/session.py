"""A claimed thread, and the commits under that claim."""

from __future__ import annotations

from _thread import allocate_lock
from collections.abc import Sequence
from contextlib import suppress
from typing import Self

from pausepoint.engine.checkpoint.session import Session
from pausepoint.engine.checkpoint.threads import Decision, Status, Thread
from pausepoint.engine.errors import PausepointError, StorageError, UnstorableValueError
from pausepoint.storage.compact.backend import AddLogEntry, Change, DropThread, SetOutcome
from pausepoint.storage.compact.copies import copy_past
from pausepoint.storage.compact.database import Database
from pausepoint.storage.compact.log import log_entry
from pausepoint.storage.compact.writer import CompactWriter, Part
from pausepoint.storage.errors import claim_lost, no_checkpoint, unstorable
from pausepoint.storage.format import unpack_proposal
from pausepoint.storage.threads import awaiting_at_claim, outcomes_of


class CompactSession(Session):
    def __init__(self, database: Database, thread_id: str, record_only: bool = False) -> None:
        """Claim a thread. Its record is left unread, so that a damaged one can be deleted."""
        self._database = database
        self._claimed = database.claim(thread_id, record_only)
        self._claim = self._claimed.claim
        self._lock = allocate_lock()
        self._released = False
        self._awaiting: Status | None = None
        self.entry = self._claim.head.entry
        self.rules = self._claim.head.rules
        self.filled = self._claimed.filled
        self.thread = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.release()

    def read_record(self) -> None:
        entry, proposal = self.entry, None
        if entry.record is None:
            return
        if entry.proposal is not None:
            stored = unpack_proposal(entry.thread_id, entry.proposal)
            proposal = stored.read()
            self._claimed.last_proposal = proposal, stored
        self.thread = self._database.records.read(entry, "crashed", proposal)
        self._claimed.recorded_head = self.thread.checkpoint_id
        self._awaiting = awaiting_at_claim(self.thread)

    def writer(self, ns: str) -> CompactWriter:
        return CompactWriter(self._claimed, ns)

    def prepare_thread(self, thread: Thread) -> Part:
        try:
            proposal = self._claimed.encode_proposal(thread.proposal) if thread.proposal else None
        except UnstorableValueError as error:
            raise unstorable("what the thread waits for", error) from None
        shape = self.thread.shape if self.thread else None
        return Part(self._database.records.changes(thread, proposal, shape), status=thread.status)

    def prepare_decision(self, decision: Decision) -> Part:
        account = self._database.backend.account
        return Part([], entry=log_entry(decision, account, (), self._claimed.encode_proposal))

    def prepare_copy(self, source_thread_id: str, checkpoint_id: str) -> Part:
        source = self._database.entry(source_thread_id)
        if source is None:
            raise no_checkpoint(source_thread_id, checkpoint_id)
        return Part(copy_past(self._database.backend, source, checkpoint_id))

    def commit(self, parts: Sequence[Part], durable: bool = False, wait: bool = True) -> bool:
        if not self._lock.acquire(wait):
            return False
        try:
            if self._released:
                raise claim_lost(self._claim.thread_id)
            changes, awaiting = self._changes_of(parts)
            if not changes:
                return True
            claim = self._claim
            # A commit whose answer is lost may still have happened.
            claim.is_new = claim.is_new and not wait
            if not self._database.backend.commit(claim, changes, durable, wait):
                return False
            claim.commits += 1
            claim.is_new, self._awaiting = False, awaiting
            for part in parts:
                if part.writer:
                    part.writer.committed = part.turn
                if part.large:
                    self._claimed.recent.update(part.large)
            return True
        finally:
            self._lock.release()

    def _changes_of(self, parts: Sequence[Part]) -> tuple[list[Change], Status | None]:
        """All that a commit changes, and what `_awaiting` is after it."""
        if len(parts) == 1 and (part := parts[0]).writer and not part.entry:
            # Most commits are one step. This is a fiftieth of such a step's time on SQLite.
            if part.turn - 1 != part.writer.committed:
                raise _orphan(self._claim.thread_id)
            return part.changes, self._awaiting
        changes: list[Change] = []
        entries: list[AddLogEntry] = []
        statuses: list[Status] = []
        turns: dict[CompactWriter, int] = {}
        for part in parts:
            changes += part.changes
            if writer := part.writer:
                # A row without its parent could never be read.
                if part.turn - 1 != turns.get(writer, writer.committed):
                    raise _orphan(self._claim.thread_id)
                turns[writer] = part.turn
            if part.entry:
                entries.append(part.entry)
            if part.status:
                statuses.append(part.status)
        if not (entries or statuses):
            return changes, self._awaiting
        earlier, own, awaiting = outcomes_of(self._awaiting, statuses, bool(entries))
        if earlier:
            changes.append(SetOutcome(self._claim.thread_id, earlier))
        if own is not None:
            entries[-1] = entries[-1]._replace(outcome=own)
        return [*changes, *entries], awaiting

    def release(self) -> None:
        with self._lock:
            if self._released:
                return
            self._released = True
            backend = self._database.backend
            try:
                if self._claim.is_new:
                    with suppress(PausepointError):
                        backend.commit(self._claim, [DropThread()], durable=False)
            finally:
                backend.let_go(self._claim.token)


def _orphan(thread_id: str) -> StorageError:
    return StorageError(
        f"An earlier step of thread {thread_id!r} was not stored, so this one cannot be. "
        "Retry the thread."
    )
