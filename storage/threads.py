"""The rules that every saver applies to thread records and to the log."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Final, Literal

from pausepoint.engine.checkpoint.proposal import Headline
from pausepoint.engine.checkpoint.records import HistoryEntry
from pausepoint.engine.checkpoint.threads import (
    Gate,
    Status,
    Thread,
    ThreadRow,
)
from pausepoint.engine.tuples import NamedTuple

AWAITED: Final = ""
"""The stored outcome of a log entry whose run has not come to rest. A thread has at most one."""

_UNDER_WAY: Final = frozenset({"running", "queued"})


class Outcomes(NamedTuple):
    """What one commit does to the outcomes in a thread's log."""

    earlier: Status | None
    """For the entry that awaits one."""
    own: Literal[""] | Status | None
    """For the commit's last entry, if that sets a run going."""
    awaiting: Status | None
    """What to pass to `outcomes_of` for the session's next commit."""


def awaiting_at_claim(thread: Thread | None) -> Status | None:
    if thread and thread.queued and thread.queued.status == "running":
        return "running"  # A worker handed it over, so the decision has been acted on.
    return thread.status if thread and thread.status in ("queued", "crashed") else None


def outcome_at(status: Status) -> Status:
    """Of a run that came to rest. The outcome `cancelled` is kept for a decision that never ran."""
    return "unfinished" if status == "cancelled" else status


def outcomes_of(awaiting: Status | None, statuses: Sequence[Status], logs: bool) -> Outcomes:
    """For a commit that stores records with these statuses, and perhaps `logs` a decision.

    `awaiting` is the thread's status if an entry may await its outcome, and otherwise None.
    """
    at_rest = outcome_at(statuses[-1]) if statuses and statuses[-1] not in _UNDER_WAY else None
    earlier: Status | None = None
    if awaiting:
        earlier = "crashed" if awaiting == "crashed" else at_rest
        if earlier and logs and awaiting == "queued":
            # Carrying out a request logs nothing, so it was withdrawn or refused.
            earlier = "cancelled"
        if earlier is None:
            return Outcomes(None, None, awaiting)
    if not logs or _UNDER_WAY.isdisjoint(statuses):
        return Outcomes(earlier, None, None)
    return Outcomes(earlier, at_rest, None) if at_rest else Outcomes(earlier, AWAITED, "running")


def at_head(thread: Thread, status: Status, head: HistoryEntry | None) -> Thread:
    """A record stored as `running`, brought up to the thread's newest checkpoint."""
    if head is None:
        return thread._replace(status=status)
    return thread._replace(
        status=status,
        checkpoint_id=head.id,
        step=head.step,
        next=head.next,
        updated_at=max(head.ts, thread.updated_at),
    )


def implied_thread(thread_id: str, head: HistoryEntry, earlier: Thread | None = None) -> Thread:
    """The record of a thread whose newest checkpoint was stored with a bare `put`."""
    thread = earlier or Thread(thread_id, "done", head.id, head.step, (), head.ts, head.ts)
    gate = Gate("before", head.next) if head.next else None
    thread = thread._replace(serial=thread.serial + 1, gate=gate, failure=None)
    # What was proposed, approved or queued was for the earlier checkpoint.
    thread = thread._replace(proposal=None, approvals=(), queued=None, refusal=None)
    return at_head(thread, "paused" if gate else "done", head)


def inbox_row(thread: Thread, damaged: bool = False, headline: Headline | None = None) -> ThreadRow:
    """`headline` is for a record that was read without its proposal."""
    return ThreadRow(
        thread.thread_id,
        thread.graph,
        thread.status,
        thread.next,
        thread.summary,
        thread.updated_at,
        thread.revision,
        damaged,
        thread.proposal.headline if thread.proposal else headline,
        thread.approval_count,
    )
