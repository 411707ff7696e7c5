"""The log's entry for a decision, made in one way whoever records it."""

from __future__ import annotations

import time
from collections.abc import Iterable
from typing import Any

from pausepoint.engine.checkpoint.threads import Decision, DecisionKind, Thread


def log_entry(
    thread: Thread,
    action: DecisionKind,
    reviewer: str,
    nodes: Iterable[str] | None = None,
    **fields: Any,
) -> Decision:
    """A decision on `thread` as it is, with its proposal. `nodes` default to the pending ones."""
    now, proposal = time.time(), thread.proposal
    fields.setdefault("checkpoint_id", thread.checkpoint_id)
    return Decision(
        thread_id=thread.thread_id,
        action=action,
        reviewer=reviewer,
        at=now,
        revision=thread.revision,
        nodes=tuple(dict.fromkeys(thread.next if nodes is None else nodes)),
        proposal=proposal,
        waited=max(now - proposal.since, 0) if proposal else None,
        **fields,
    )
