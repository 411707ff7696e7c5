"""The rules of a database, applied to the requests and threads of either engine."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any, Final

from pausepoint.console.backends.engines import Engine
from pausepoint.console.backends.reading import read_state
from pausepoint.console.review.requests import (
    Action,
    Edit,
    Replay,
    Request,
    Resume,
    SetBreakpoints,
    Skip,
)
from pausepoint.console.review.views import Notice, Requirement, ThreadView
from pausepoint.engine.checkpoint.namespaces import node_path
from pausepoint.engine.checkpoint.threads import Thread
from pausepoint.engine.proposals.admitting import (
    admit,
    refuse_bypass,
    refuse_clearing,
    refuse_skip,
    void_approvals,
)
from pausepoint.engine.proposals.breakpoints import Sides, removed
from pausepoint.engine.proposals.entries import Admission, is_plain_approval, is_rule
from pausepoint.engine.proposals.judging import Ruling, judge
from pausepoint.engine.proposals.making import WaitingTask
from pausepoint.engine.proposals.reading import replayed_tasks, waiting_tasks
from pausepoint.engine.proposals.rules import Rules

MAX_RULE_DECISIONS: Final = 100
"""After so many on one thread with no person's in between, a person is asked."""


def with_ruling(engine: Engine, rules: Rules, view: ThreadView) -> ThreadView:
    """What the rules require, and where they will do less than they say."""
    thread = view.thread
    ruling = ruling_on(engine, rules, thread, view.warnings)
    notices = []
    if ruling.approves and thread.status == "paused" and is_at_limit(engine, thread):
        text = f"Rules have decided {MAX_RULE_DECISIONS} times in a row, so it is a person's turn."
        ruling, notices = ruling.left_to_people(), [Notice("no rule", text)]
    requirement = requirement_of(ruling)
    answers = {each: entry.after[each.question] for each, entry in view.answered.items()}
    tasks = waiting_tasks(engine.reader, thread) if thread.approvals else []
    void = tuple(void_approvals(rules, thread, tasks, answers))
    for name in dict.fromkeys(each.reviewer for each in void):
        text = f"What {name} decided does not count: the rules no longer let {name} approve."
        notices.append(Notice("void", text))
    return view._replace(requirement=requirement, void=void, warnings=(*view.warnings, *notices))


def is_at_limit(engine: Engine, thread: Thread) -> bool:
    recent = engine.reader.list_decisions(thread.thread_id, limit=MAX_RULE_DECISIONS, values=False)
    return len(recent) == MAX_RULE_DECISIONS and all(is_rule(each.reviewer) for each in recent)


def ruling_on(engine: Engine, rules: Rules, thread: Thread, warnings: Iterable[Notice]) -> Ruling:
    """No rule approves what may have acted already, or over an answer that a person has given.

    Nor does one after a refusal: a renamed key refuses one decision, so that a person sees it.
    """
    if not rules or thread.proposal is None:
        return Ruling()
    proposal = thread.proposal._replace(graph=thread.graph)
    ruling = judge(rules, proposal, waiting_tasks(engine.reader, thread))
    is_answered = not all(map(is_plain_approval, thread.approvals))
    is_for_people = is_answered or thread.refusal
    if ruling.approves and (is_for_people or any(each.is_of_repeat for each in warnings)):
        return ruling.left_to_people()
    return ruling


def requirement_of(ruling: Ruling) -> Requirement:
    return Requirement(
        ruling.effect,
        ruling.rules,
        ruling.approvals,
        ruling.reviewers or (),
        ruling.expires_at,
        ruling.reason or None,
    )


def admit_request(
    engine: Engine, rules: Rules, view: ThreadView, request: Request, answers: Mapping[str, Any]
) -> Admission:
    """Count the request if it approves something, and raise if the rules do not permit it."""
    thread, action = view.thread, request.action
    if thread.queued:
        thread = thread._replace(status=thread.queued.status)
    tasks = waiting_tasks(engine.reader, thread)
    for graph in {thread.graph, request.as_graph or thread.graph}:
        _refuse_bypass(engine, rules, view, thread._replace(graph=graph), tasks, action)
        if request.as_graph not in (None, thread.graph):
            refuse_bypass(rules, thread._replace(graph=graph), tasks, "--as-graph")
    if not isinstance(action, Resume):
        return Admission(rule=", ".join(view.requirement.rules) or None)
    return admit(rules, thread, tasks, request.reviewer or "", answers=answers)


def _refuse_bypass(
    engine: Engine,
    rules: Rules,
    view: ThreadView,
    thread: Thread,
    tasks: list[WaitingTask],
    action: Action,
) -> None:
    """Refuse a request that could get a run past a pause without an approval."""
    match action:
        case Skip(node, at=at):
            state = read_state(engine.reader, thread, at).values
            refuse_skip(rules, thread, tasks, [WaitingTask((*node_path(at.ns), node), "", state)])
        case Replay(at):
            again = replayed_tasks(engine.reader, thread, at.ns, at.checkpoint_id)
            refuse_bypass(rules, thread, tasks + again, "A replay")
        case Resume(accept_changes=True):
            refuse_bypass(rules, thread, tasks, "--accept-changes")
        case Edit(at=at) if not at.ns and at.checkpoint_id not in (None, view.head.id):
            refuse_bypass(rules, thread, tasks, "A branch from an earlier checkpoint")
        case SetBreakpoints(before, after):
            wanted: Sides = "*" if "*" in before else before, "*" if "*" in after else after
            nodes = thread.shape["nodes"] if thread.shape else view.nodes
            if any(cleared := removed(view.breakpoints, wanted, nodes)):
                refuse_bypass(rules, thread, tasks, "Clearing a breakpoint")
                refuse_clearing(rules, thread, removed(cleared, thread.settings.added, nodes))
