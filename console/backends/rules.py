"""The rules of a database, applied to the requests and threads of either engine."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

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
from pausepoint.engine.proposals.admitting import admit, refuse_bypass, refuse_clearing, refuse_skip
from pausepoint.engine.proposals.breakpoints import Sides, removed
from pausepoint.engine.proposals.entries import Admission, is_plain_approval
from pausepoint.engine.proposals.judging import Ruling, judge
from pausepoint.engine.proposals.making import WaitingTask
from pausepoint.engine.proposals.reading import replayed_tasks, waiting_tasks
from pausepoint.engine.proposals.rules import Rules


def ruling_on(engine: Engine, rules: Rules, thread: Thread, warnings: Iterable[Notice]) -> Ruling:
    """No rule approves what may have acted already, or over an answer that a person has given."""
    if not rules or thread.proposal is None:
        return Ruling()
    proposal = thread.proposal._replace(graph=thread.graph)
    ruling = judge(rules, proposal, waiting_tasks(engine.reader, thread))
    is_answered = not all(map(is_plain_approval, thread.approvals))
    if ruling.approves and (is_answered or any(each.is_of_repeat for each in warnings)):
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
