"""Claiming a thread, and committing under that claim."""

from __future__ import annotations

import os
from _thread import allocate_lock
from collections.abc import Sequence
from contextlib import suppress
from typing import Final

from pausepoint.engine.checkpoint.session import Session
from pausepoint.engine.checkpoint.threads import Decision, Thread
from pausepoint.engine.errors import PausepointError, StorageError
from pausepoint.storage.compact.backend import Backend, Change, Claim, Entry, is_plain_text
from pausepoint.storage.compact.copies import copy_past
from pausepoint.storage.compact.lane import CompactLane, Part, loose
from pausepoint.storage.compact.log import log_entry
from pausepoint.storage.compact.records import Records
from pausepoint.storage.compact.ropes import Stored
from pausepoint.storage.compact.strands import Strands
from pausepoint.storage.errors import busy, claim_lost, no_checkpoint

MAX_THREAD_ID: Final = 500


def is_thread_id(thread_id: str) -> bool:
    return len(thread_id) <= MAX_THREAD_ID and is_plain_text(thread_id)


def find_entry(backend: Backend, thread_id: str) -> Entry | None:
    return backend.entry(thread_id) if is_thread_id(thread_id) else None


class CompactSession(Session):
    """A claim is a random token in the thread's row, which counts while its holder keeps it alive.

    Every commit checks the token, so a holder that was taken for dead can store nothing more.
    """

    def __init__(self, backend: Backend, records: Records, thread_id: str) -> None:
        if not is_thread_id(thread_id):
            raise StorageError(
                f"A thread id is text of at most {MAX_THREAD_ID} characters, without NUL or lone "
                f"surrogates. {thread_id[:40]!r} is not. Nothing was changed."
            )
        backend.setup()
        seen = backend.entry(thread_id)
        if seen and not backend.dead([seen.token]):
            raise busy(thread_id)
        token = int.from_bytes(os.urandom(8)) >> 2
        backend.hold(token)
        try:
            # Read again: the last holder may have committed once more before it let go.
            taken = backend.take(thread_id, seen.token if seen else None, token)
            head = backend.head(thread_id) if taken else None
            if head is None or head.entry.token != token:
                raise busy(thread_id)
        except BaseException:
            backend.let_go(token)
            raise
        self.backend = backend
        self.head = head
        """As it was claimed, and as it stays until the first commit."""
        self.claim = Claim(thread_id, head.entry.key, token)
        self.thread = None
        self.is_new = seen is None
        self.strands = Strands(backend.regrows)
        self.recent: dict[str, Stored] = {}
        """The last committed large value of each name, which any lane may refer to."""
        self._records = records
        self._lock = allocate_lock()
        self._released = False

    def writer(self, ns: str) -> CompactLane:
        return CompactLane(self, ns)

    def prepare_thread(self, thread: Thread) -> Part:
        return loose(self._records.changes(thread, self.thread))

    def prepare_decision(self, decision: Decision) -> Part:
        return loose([log_entry(decision)])

    def prepare_copy(self, source_thread_id: str, checkpoint_id: str) -> Part:
        source = find_entry(self.backend, source_thread_id)
        if source is None:
            raise no_checkpoint(source_thread_id, checkpoint_id)
        return loose(copy_past(self.backend, source, checkpoint_id))

    def commit(self, parts: Sequence[Part], durable: bool = False, wait: bool = True) -> bool:
        if not self._lock.acquire(wait):
            return False
        try:
            if self._released:
                raise claim_lost(self.claim.thread_id)
            changes: list[Change] = []
            turns: dict[CompactLane, int] = {}
            for more, lane, turn, _ in parts:
                changes += more
                if lane is not None:
                    # A row without its parent could never be read.
                    if turn - 1 != lane.committed and turn - 1 != turns.get(lane):
                        raise _orphan(self.claim.thread_id)
                    turns[lane] = turn
            if changes:
                # A commit whose answer is lost may still have happened.
                self.is_new = self.is_new and not wait
                if not self.backend.commit(self.claim, changes, durable, wait):
                    return False
                self.claim.commits += 1
                self.is_new = False
                for _, lane, turn, large in parts:
                    if lane is not None:
                        lane.committed = turn
                        if large:
                            self.recent.update(large)
            return True
        finally:
            self._lock.release()

    def release(self) -> None:
        with self._lock:
            if self._released:
                return
            self._released = True
            try:
                if self.is_new:
                    with suppress(PausepointError):
                        self.backend.commit(self.claim, [("drop_thread", ())], durable=False)
            finally:
                self.backend.let_go(self.claim.token)


def _orphan(thread_id: str) -> StorageError:
    return StorageError(
        f"An earlier step of thread {thread_id!r} was not stored, so this one cannot be. "
        "Retry the thread."
    )
