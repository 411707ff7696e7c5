"""The log entries of decisions that no graph is called for: queued, counted or taken back."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal

from pausepoint.console.backends.engines import Engine
from pausepoint.console.backends.execution import Job
from pausepoint.console.review.diff import Change, logged_values
from pausepoint.console.review.requests import AskAgain, Replay, Resume, SetBreakpoints, Skip
from pausepoint.console.review.views import ThreadView
from pausepoint.engine.checkpoint.threads import Decision, DecisionKind, Thread
from pausepoint.engine.proposals.entries import breakpoint_fields, log_entry


def entry_for(view: ThreadView, job: Job, changes: Sequence[Change] = ()) -> Decision:
    """The entry that the engine would make if it were called now."""
    request, admission = job.request, job.admission
    details: dict[str, Any] = {"as_graph": request.as_graph} if request.as_graph else {}
    if admission.needed > 1:
        details |= {"approval": admission.given, "of": admission.needed}
    entry = log_entry(
        view.thread,
        _kind(view, job),
        job.call.reviewer,
        note=request.note,
        rule=admission.rule,
        details=details,
        **logged_values(changes),
    )
    match request.action:
        case Resume(accept_changes=accepts) if job.answers:
            asked = [each for each in view.open if each.id in job.answers]
            if accepts:
                details["accept_changes"] = True
            questions = {each.id: each.value for each in asked}
            nodes = tuple(each.path[0] for each in asked)
            return replace(entry, nodes=nodes, before=questions, after=dict(job.answers))
        case Skip(node):
            return replace(entry, nodes=(node,))
        case Replay(at):
            return replace(entry, checkpoint_id=at.checkpoint_id or entry.checkpoint_id)
        case SetBreakpoints(before, after):
            return replace(entry, **breakpoint_fields(view.breakpoints, (before, after)))
    return entry


def return_to_waiting(
    engine: Engine, thread: Thread, why: Literal["withdraw", "refuse"], by: str, note: str | None
) -> None:
    """Take a thread out of the queue, without carrying out its request."""
    assert thread.queued is not None
    was = thread.queued.status
    engine.record(
        thread,
        log_entry(thread, why, by, note=note),
        status="cancelled" if was == "running" else was,
        queued=None,
        refusal=note if why == "refuse" else None,
    )


def _kind(view: ThreadView, job: Job) -> DecisionKind:
    if isinstance(job.request.action, Resume):
        return "answer" if job.answers else "approve" if view.thread.status == "paused" else "retry"
    if isinstance(job.request.action, AskAgain):
        return "retry"
    kind = job.request.kind
    return kind if kind in ("reject", "skip", "replay", "breakpoints") else "edit"
