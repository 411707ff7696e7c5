"""One thread: how it stands, why, and all that a decision on it would act on."""

from __future__ import annotations

import re
import time
from collections.abc import Iterator, Sequence
from typing import Final

from pausepoint.console.render import changes, proposal, state, status
from pausepoint.console.render.document import (
    BLANK,
    DEFAULT,
    PRINTED,
    Block,
    Display,
    behind,
    heading,
    long_text,
    more,
    row,
    text,
    unselectable,
)
from pausepoint.console.render.keys import Asked
from pausepoint.console.render.lines import Line, joined
from pausepoint.console.render.tree import Tree
from pausepoint.console.review.background import Background
from pausepoint.console.review.diff import diff_states
from pausepoint.console.review.inbox import short_id
from pausepoint.console.review.log import VERDICTS, decided, describe
from pausepoint.console.review.values import fields_of, same, type_name
from pausepoint.console.review.views import ENDED, ThreadView, WaitingAnswer
from pausepoint.console.text import age, ago, count
from pausepoint.engine.checkpoint.threads import Approval, Decision
from pausepoint.engine.constants import MISSING
from pausepoint.engine.proposals.entries import is_plain_approval, verdicts_in

_TRACEBACK_LINES: Final = 8
_FOLDERS: Final = r'^( *File ")[^"]+(?=[/\\][^/\\"]+[/\\][^/\\"]+")'
"""In a traceback's line, all of a path but its last folder and its file."""
_CAUSES: Final = {
    "crashed": "Its process died.",
    "cancelled": "It was cancelled.",
    "unfinished": "It waits at a breakpoint, runs elsewhere, or was killed.",
}


def headline(view: ThreadView) -> Line:
    """As in "refunds · paused before pay · waiting 3h · 1 of 2 approvals"."""
    thread, needed = view.thread, view.requirement.approvals
    parts = [
        (thread.graph or "", ""),
        (status.standing(thread, view.gates), status.mark(thread.status)[1]),
    ]
    if thread.status == "paused":
        since = view.proposal.since if view.proposal else thread.updated_at
        parts.append((f"waiting {age(time.time() - since)}", "dim"))
        if needed > 1:
            parts.append((f"{view.approval_count} of {needed} approvals", "human"))
    return joined(parts)


def title(view: ThreadView, *, short: bool = False) -> Line:
    """The thread's id before its headline."""
    return [
        (short_id(view.thread_id) if short else view.thread_id, "bold"),
        (" · ", "dim"),
        *headline(view),
    ]


def review(
    view: ThreadView,
    background: Background,
    display: Display = DEFAULT,
    saw: state.Seen | None = None,
) -> Iterator[Block]:
    """The situation, the state of each graph that a decision sets going, and recent changes."""
    yield from situation(view, background, display)
    for each in (*view.held, view.head):
        yield from state.task_results(each, display)
    for held in view.held:
        yield from (BLANK, heading(f"In {status.subgraph_name(held.ns)}"))
        yield from state.table(held, display)
    yield from (BLANK, heading("In the whole graph" if view.held else "State"))
    yield from state.table(view.head, display, saw, background.previous)
    yield from edits(background, glance=True)
    if background.changes:
        yield from (BLANK, heading("Changed since the last pause"))
        yield from changes.changes(background.changes, "since", glance=True)


def situation(
    view: ThreadView, background: Background | None = None, display: Display = DEFAULT
) -> Iterator[Block]:
    """Why a thread has stopped, and each action with its arguments."""
    thread = view.thread
    latest = background.latest if background else None
    if thread.status in ENDED:
        yield _ending(view, latest)
        return
    if failure := thread.failure if thread.status == "failed" else None:
        yield text((f"{failure.node or 'The run'} raised {failure.type}", "bad bold"))
        yield long_text(failure.message, "", ("  ", ""), "failure", failure.traceback)
    elif cause := _CAUSES.get(thread.status):
        yield text((cause, f"{status.mark(thread.status)[1]} bold"))
        if latest and thread.status == "crashed":
            yield text((f"{decided(latest)}; the outcome is unknown.", ""))
    yield from answers(view)
    yield from proposal.actions(view, display)
    yield from notices(view)
    if background:
        yield from _recent(background)
    yield from proposal.arguments(view, display)
    yield from proposal.questions(view, display)
    yield from _output(view, display)
    if failure and failure.traceback:
        yield from _traceback(failure.traceback, display)


def preview(view: ThreadView) -> Iterator[Block]:
    """A thread among several that are decided at once, with each action's short fields."""
    yield text(*title(view, short=True))
    yield from behind(("  ", ""), _in_brief(view))


def notices(view: ThreadView) -> Iterator[Block]:
    """What a reviewer should know before deciding."""
    thread, rules = view.thread, view.requirement
    if queued := thread.queued:
        is_handed_over = queued.status == "running"
        did = (
            "A stopping worker handed the run on"
            if is_handed_over
            else f"{queued.reviewer} decided"
        )
        yield text((f"◔ {did} {ago(queued.at)}.", "key"))
    answering = {each for answer in view.waiting_answers.values() for each in answer.given_by}
    for approval in view.approvals:
        if approval not in answering:
            did = "✓ Approved" if is_plain_approval(approval) else "✎ Answered"
            yield text((f"{did} by {_given(view, [approval])}.", "ok"))
    if rules.rules and thread.status == "paused":
        named = ", ".join(map(repr, rules.rules))
        style = "bad" if rules.verdict == "deny" else "human"
        yield text((f"§ Rule {named}: ", f"{style} bold"), (_demands(view), style))
    for task in view.head.tasks:
        if task.handling is not None and not task.finished and thread.status not in ENDED:
            raised = f"{task.node} raised {type_name(task.handling)}"
            yield text((f"⚠ {raised}. Its error handler goes on in its place.", "warn"))
    for warning in (*(each.text for each in view.warnings), view.fault):
        if warning:
            yield text((f"⚠ {warning}", "warn"))


def answers(view: ThreadView) -> Iterator[Block]:
    for each in view.waiting_answers.values():
        yield from waiting_answer(view, each)


def waiting_answer(view: ThreadView, answer: WaitingAnswer) -> Iterator[Block]:
    """What agreeing would send, with nothing folded."""
    key = Asked(answer.question.id, is_answer=True)
    by = f"✎ Answered by {_given(view, answer.given_by)}"
    if answer.value is MISSING:
        yield text((f"{by}. Give the same answer, which cannot be shown.", "human"), key=key)
        return
    lead = ". Agreeing sends:" if view.thread.status == "paused" else ":"
    yield text((by + lead, "human bold"), key=key)
    tree, verdicts = Tree(key, PRINTED), verdicts_in(answer.question.value, answer.value)
    if not verdicts:
        yield from tree.inside((), answer.value, 1)
    for index, each in enumerate(verdicts):
        call = each.runs or each.asked
        label = [(f"{VERDICTS[each.choice]} ", "human bold"), (call.name, "data bold")]
        yield from tree.branch((index,), each.response or each.reason or call.args, 1, label)


def edits(background: Background, *, glance: bool = False) -> Iterator[Block]:
    for decision, changed in background.edits:
        did = f"{decision.reviewer} {describe(decision)}"
        yield from (BLANK, heading(did, (f"  {ago(decision.at)}", "dim"), style="human bold"))
        if decision.note:
            yield long_text(decision.note, "italic", ("  ", ""))
        yield from changes.changes(changed, ("edit", decision.number), glance=glance)


def news(old: ThreadView, new: ThreadView, latest: Decision | None) -> Iterator[Block]:
    """What someone else changed while the thread was on the screen."""
    yield heading("Changed while you were reading", style="warn bold")
    if latest:
        yield text((f"{decided(latest)}.", ""))
    was, now = status.standing(old.thread), status.standing(new.thread)
    if was != now:
        yield text((f"It was {was}, and is now {now}.", ""))
    asked = {question.id: question.value for question in old.open}
    if any(not same(asked.get(question.id), question.value) for question in new.open):
        yield text(("It asks a different question.", ""))
    yield from changes.changes(diff_states(old.head.values, new.head.values), "news", glance=True)
    yield BLANK


def _ending(view: ThreadView, latest: Decision | None) -> Block:
    if view.thread.status == "rejected" and latest and latest.action == "reject":
        return text((f"Rejected by {latest.reviewer}: ", "bold"), (latest.note or "", ""))
    return text((f"This run is {view.thread.status}.", "bold"))


def _in_brief(view: ThreadView) -> Iterator[Block]:
    if failure := view.thread.failure if view.thread.status == "failed" else None:
        yield row((f"{failure.type}: {failure.message}", "bad"))
    yield from unselectable(answers(view))
    yield from proposal.in_brief(view)
    yield from notices(view)


def _given(view: ThreadView, approvals: Sequence[Approval]) -> str:
    """As in "ann 3m ago (question 2)"."""
    ids, question = [each.id for each in view.questions], approvals[0].question
    which = f" (question {ids.index(question) + 1})" if question in ids and len(ids) > 1 else ""
    return ", ".join(f"{each.reviewer} {ago(each.at)}" for each in approvals) + which


def _demands(view: ThreadView) -> str:
    rules = view.requirement
    if rules.verdict != "ask":
        verdict = "denied" if rules.verdict == "deny" else "allowed"
        return f"{verdict}. {rules.reason or ''}".strip()
    said = f"needs {count(rules.approvals, 'approval')}"
    if rules.reviewers:
        said += f" from {', '.join(rules.reviewers)}"
    if rules.expires_at is not None:
        left = rules.expires_at - time.time()
        said += f", and expires in {age(left)}" if left > 0 else ", and has expired"
    return f"{said}."


def _recent(background: Background) -> Iterator[Block]:
    if background.queued:
        yield row(("◔ Queued, not yet changed: ", "key"), (changes.summary(background.queued), ""))
    for decision, changed in background.edits[:1]:
        yield row((f"✎ {decision.reviewer} edited: ", "human"), (changes.summary(changed), ""))
    if background.changes:
        yield row(("Since the last pause: ", "dim"), (changes.summary(background.changes), ""))


def _traceback(whole: str, display: Display) -> Iterator[Block]:
    """Folded, it is the last lines, with only the end of each file's path."""
    yield from (BLANK, heading("Traceback"))
    # Python's row of carets points at nothing once the line above it is wrapped.
    lines = [line for line in whole.splitlines() if line.strip(" ^~")]
    if not (display.whole or "traceback" in display.toggled):
        if (earlier := len(lines) - _TRACEBACK_LINES) > 1:
            yield more(count(earlier, "earlier line"), "traceback")
            lines = lines[earlier:]
        lines = [re.sub(_FOLDERS, r"\1…", line) for line in lines]
    yield long_text("\n".join(lines), "dim", ("│ ", "faint"), "traceback", whole)


def _output(view: ThreadView, display: Display) -> Iterator[Block]:
    """At a breakpoint after a node: what it wrote."""
    for node, wrote in view.output.items():
        written = fields_of(wrote) or ({"updates": wrote} if wrote else {})
        names = joined(((str(key), "key") for key in written), (", ", ""))
        yield text((f"{node} wrote: ", ""), *(names or [("nothing", "dim")]))
        tree = Tree(("output", node), display, limit=4)
        for key, value in written.items():
            # What the state holds just as it was written is in the table of channels.
            if not same(value, view.deciding[0].values.get(key, MISSING)):
                yield from tree.branch((key,), value, 1)
