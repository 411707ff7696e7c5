"""One reviewer at a time on a thread of a server.

The API has no conditional write but one: creating a thread under an id that is taken gives 409. So
a lock is an empty thread whose id is derived from that of the thread that it guards.
"""

from __future__ import annotations

import time
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Final

from pausepoint.console.backends.server.connection import ANSWER_SECONDS, Json, UnansweredError
from pausepoint.console.backends.server.states import unix_time
from pausepoint.console.backends.server.threads import SCRATCH, Threads
from pausepoint.engine.errors import ClaimLostError, StorageError, ThreadBusyError

LEASE_SECONDS: Final = 120.0
"""After this long, by the server's clock, a lock counts as left by a process that has died."""
_ABANDONED_IN_A_ROW: Final = 10
_TTL_MINUTES: Final = 10
_RETRY_SECONDS: Final = 0.1


class Lock:
    def __init__(self, thread_id: str) -> None:
        self._thread_id = thread_id
        self._asked_at = time.monotonic()
        self.has_written = False
        self.keep = False
        """A request may still arrive at the server, so nobody is to act until the lease ends."""

    @contextmanager
    def writing(self) -> Iterator[None]:
        """For a request that changes the thread. It has to end within the lease."""
        if time.monotonic() - self._asked_at > LEASE_SECONDS - 2 * ANSWER_SECONDS:
            raise ClaimLostError(
                f"The server took too long over thread {self._thread_id!r}, so another reviewer "
                "may have it by now. Look at the thread before you try again."
            )
        self.has_written = True
        try:
            yield
        except UnansweredError:
            self.keep = True
            raise


@contextmanager
def locked(threads: Threads, thread_id: str, reviewer: str) -> Iterator[Lock]:
    """An abandoned lock cannot be deleted safely by two who race, so the next id is taken."""
    lock, passed = Lock(thread_id), list[Json]()
    for number in range(_ABANDONED_IN_A_ROW):
        lock_id = str(uuid.uuid5(uuid.UUID(thread_id), f"pausepoint lock {number}"))
        if own := _create(threads, lock_id, reviewer):
            break
        if not (held := threads.row(lock_id)):
            raise _busy(thread_id, {})
        passed.append(held)
    else:
        raise _busy(thread_id, passed[-1])
    released = [own]
    try:
        for held in passed:
            age = unix_time(own["created_at"]) - unix_time(held["created_at"])
            # If it is gone or new, another reviewer has cleared it in the meantime.
            if age < LEASE_SECONDS or not _is_still_there(threads, held):
                raise _busy(thread_id, held)
        released = [*passed, own]
        yield lock
    finally:
        with suppress(StorageError), threads.connection.client() as client:
            for each in () if lock.keep else released:
                client.threads.delete(each["thread_id"])


@contextmanager
def locked_in_turn(threads: Threads, thread_id: str, reviewer: str) -> Iterator[Lock]:
    """For the rest of a decision. Others hold the lock only until they are refused."""
    deadline = time.monotonic() + ANSWER_SECONDS
    with ExitStack() as held:
        while True:
            try:
                lock = held.enter_context(locked(threads, thread_id, reviewer))
                break
            except ThreadBusyError:
                if time.monotonic() > deadline:
                    raise
                time.sleep(_RETRY_SECONDS)
        yield lock


def _create(threads: Threads, lock_id: str, reviewer: str) -> Json | None:
    with suppress(ThreadBusyError), threads.connection.client() as client:
        row: Json = client.threads.create(
            thread_id=lock_id,
            if_exists="raise",
            metadata={SCRATCH: True, "reviewer": reviewer},
            ttl=_TTL_MINUTES,
        )
        return row
    return None


def _is_still_there(threads: Threads, held: Json) -> bool:
    now = threads.row(held["thread_id"])
    return now is not None and now["created_at"] == held["created_at"]


def _busy(thread_id: str, held: Json) -> ThreadBusyError:
    who = (held.get("metadata") or {}).get("reviewer") or "another reviewer"
    return ThreadBusyError(
        f"Thread {thread_id!r} is being decided by {who}. Nothing was changed. Look at it again. "
        f"If their request was cut off, the thread is free {LEASE_SECONDS:g} s after it."
    )
