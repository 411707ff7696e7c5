"""The rules of a database, applied to the requests and threads of either engine."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from pausepoint.console.backends.engines import Engine
from pausepoint.console.review.requests import Edit, Replay, Request, Resume, SetBreakpoints, Skip
from pausepoint.console.review.views import Requirement, ThreadView
from pausepoint.engine.checkpoint.threads import Thread
from pausepoint.engine.proposals.admitting import admit, refuse_bypass
from pausepoint.engine.proposals.breakpoints import Sides, clears_any
from pausepoint.engine.proposals.entries import Admission
from pausepoint.engine.proposals.judging import Ruling, judge
from pausepoint.engine.proposals.reading import waiting_tasks
from pausepoint.engine.proposals.rules import Rules, parse_rules


def rules_in_force(engine: Engine) -> Rules:
    team = engine.records.team
    return parse_rules(team.get_rules() if team else None)


def ruling_on(engine: Engine, rules: Rules, thread: Thread) -> Ruling:
    if not rules or thread.proposal is None:
        return Ruling()
    proposal = thread.proposal._replace(graph=thread.graph)
    return judge(rules, proposal, waiting_tasks(engine.reader, thread))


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
    engine: Engine, view: ThreadView, request: Request, answers: Mapping[str, Any]
) -> Admission:
    """Count the request if it approves something, and raise if the rules do not permit it."""
    if not (view.requirement.rules or answers or request.as_graph):
        return Admission()
    if not (rules := rules_in_force(engine)):
        return Admission()
    thread = view.thread
    if thread.queued:
        thread = thread._replace(status=thread.queued.status)
    tasks = waiting_tasks(engine.reader, thread)
    if bypass := _bypass(view, request):
        for graph in {thread.graph, request.as_graph or thread.graph}:
            refuse_bypass(rules, thread._replace(graph=graph), tasks, bypass)
    if not isinstance(request.action, Resume):
        return Admission(rule=", ".join(view.requirement.rules) or None)
    return admit(rules, thread, tasks, request.reviewer or "", answers=answers)


def _bypass(view: ThreadView, request: Request) -> str | None:
    """What to call a request that could get a run past its pause without an approval."""
    match request.action:
        case Skip():
            return "A skip"
        case Replay():
            return "A replay"
        case Resume(accept_changes=True):
            return "--accept-changes"
        case Edit(at=at) if not at.ns and at.checkpoint_id not in (None, view.head.id):
            return "A branch from an earlier checkpoint"
        case SetBreakpoints(before, after) if _clears(view, before, after):
            return "Clearing a breakpoint"
    return "--as-graph" if request.as_graph not in (None, view.thread.graph) else None


def _clears(view: ThreadView, before: tuple[str, ...], after: tuple[str, ...]) -> bool:
    wanted: Sides = "*" if "*" in before else before, "*" if "*" in after else after
    shape = view.thread.shape
    return clears_any(view.breakpoints, wanted, shape["nodes"] if shape else view.nodes)
