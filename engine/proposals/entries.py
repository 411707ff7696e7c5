"""What is recorded of a decision, in one way whoever records it."""

from __future__ import annotations

import time
from collections.abc import Iterable
from typing import Any, Final

from pausepoint.engine.checkpoint.tasks import digest_of
from pausepoint.engine.checkpoint.threads import Approval, Decision, DecisionKind, Thread
from pausepoint.engine.errors import RuleError
from pausepoint.engine.proposals.breakpoints import Sides
from pausepoint.engine.proposals.calls import Choice, ToolCall, calls_let_through, read_calls
from pausepoint.engine.proposals.plain import fields_of, plain
from pausepoint.engine.tuples import NamedTuple

RULE_PREFIX: Final = "rule:"
_CUT_SHORT: Final = ("failed", "crashed", "cancelled")


class Admission(NamedTuple):
    complete: bool = True
    """False if more approvals are needed: log it, store `approvals`, and run nothing."""
    approvals: tuple[Approval, ...] = ()
    """What the thread's record is to hold from now on."""
    rule: str | None = None
    """For the log: the rules that applied."""
    given: int = 1
    needed: int = 1


ADMITTED: Final = Admission()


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
    if action in ("edit", "skip") and thread.status in _CUT_SHORT:
        # The thread now pauses like any other, so only the log knows that its nodes had begun.
        cut_short = {"status": thread.status, "nodes": list(thread.next)}
        fields["details"] = {**fields.get("details", {}), "cut_short": cut_short}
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


def breakpoint_fields(old: Sides, new: Sides) -> dict[str, Any]:
    """Of the entry for a change of the breakpoints in force."""
    before, after = ({"before": each[0], "after": each[1]} for each in (old, new))
    return {"before": before, "after": after}


class CallVerdict(NamedTuple):
    choice: Choice
    asked: ToolCall
    runs: ToolCall | None = None
    """The call as it would run, unless it would not."""
    response: Any = None
    """What the model gets in place of the call's result."""
    reason: Any = None
    """What the model is told of a rejection."""


def verdicts_in(question: Any, answer: Any) -> list[CallVerdict]:
    """What an answer decides on each call of a question. A plain question has none."""
    convention, calls = read_calls(question, None)
    if convention is None:
        return []
    verdicts = []
    for index, runs in enumerate(calls_let_through(convention, calls, answer)):
        asked = calls[index]
        if runs:
            is_as_asked = plain(runs[:2]) == plain(asked[:2])
            verdicts.append(CallVerdict("approve" if is_as_asked else "edit", asked, runs))
            continue
        given = (fields_of(answer) or {})["decisions"] if convention == "batched" else answer
        said = fields_of(given[index] if isinstance(given, list | tuple) else given) or {}
        if said["type"] in ("respond", "response"):
            response = said.get("message", said.get("args"))
            verdicts.append(CallVerdict("respond", asked, response=response))
        else:
            verdicts.append(CallVerdict("reject", asked, reason=said.get("message")))
    return verdicts


def is_plain_approval(approval: Approval) -> bool:
    """False for a rejection or an edit of a call, and for an answer to any other question.

    The third part of its digest is of the answer, and is that of no answer if it only approves.
    """
    return approval.digest.split(".")[2:] in ([], [digest_of(b"{}", 12).hex()])


def is_rule(reviewer: str) -> bool:
    return reviewer.lstrip().casefold().startswith(RULE_PREFIX)


def reserved_name(reviewer: str) -> RuleError:
    return RuleError(
        f"A reviewer cannot be called {reviewer!r}: names that start with {RULE_PREFIX!r} are for "
        "what a rule decides. Nothing was changed."
    )
