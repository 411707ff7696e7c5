"""Holding each call of a graph to the rules of its database.

Most databases have none, so the code that judges is imported only where there are some.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from pausepoint.engine.checkpoint.threads import Thread
from pausepoint.engine.errors import RuleError
from pausepoint.engine.persistence.proposing import (
    waiting_in,
)
from pausepoint.engine.persistence.recorder import Recorder
from pausepoint.engine.persistence.transaction import ThreadTransaction
from pausepoint.engine.proposals.breakpoints import Sides
from pausepoint.engine.proposals.entries import ADMITTED, RULE_PREFIX, Admission, is_rule
from pausepoint.engine.proposals.making import WaitingTask
from pausepoint.engine.proposals.plain import fields_of
from pausepoint.engine.proposals.reading import replayed_tasks, waiting_tasks
from pausepoint.engine.topology.marks import plan_at
from pausepoint.engine.topology.plan import Plan

if TYPE_CHECKING:
    from pausepoint.engine.proposals.rules import Rules


def admit(recorder: Recorder, answers: Mapping[str, Any], is_edited: bool) -> Admission:
    """Count an approval or `answers`, on what would run after the decision's own edit."""
    transaction, request = recorder.transaction, recorder.transaction.request
    reviewer = transaction.reviewer
    is_handed_over = request is not None and request.status == "running"
    # An answer that waits still holds once the rules that made it wait are gone.
    has_answers = bool(transaction.require_thread().approvals)
    if is_handed_over or not (transaction.session.rules or has_answers or is_rule(reviewer)):
        return ADMITTED
    from pausepoint.engine.proposals import admitting

    thread = _judged(recorder)
    if is_edited:
        thread = thread._replace(approvals=())
    rules, tasks = _rules(transaction), waiting_in(recorder)
    if not is_rule(reviewer):
        tasks = _as_nodes_read_it(recorder.position.plan, tasks)
    admission = admitting.admit(rules, thread, tasks, reviewer, answers=answers)
    if request is not None and not admission.complete:
        raise RuleError(
            f"The rules now ask for {admission.needed} approvals of thread "
            f"{thread.thread_id!r}. Nothing was run."
        )
    transaction.note_rule(admission.rule)
    if admission.needed > 1:
        transaction.note_details(approval=admission.given, of=admission.needed)
    return admission


def admit_rejection(recorder: Recorder) -> None:
    """Any person may reject. A rule may only if it denies the pause, or its deadline is past."""
    transaction = recorder.transaction
    if is_rule(reviewer := transaction.reviewer):
        from pausepoint.engine.proposals import admitting

        rules, tasks = _rules(transaction), waiting_in(recorder)
        admitting.check_reviewer(rules, _judged(recorder), tasks, reviewer, approving=False)
        transaction.note_rule(reviewer.removeprefix(RULE_PREFIX))


def refuse_bypass(transaction: ThreadTransaction, what: str, after: Recorder | None = None) -> None:
    """Raise if a rule holds the thread as it is stored, or as `what` would leave it, at `after`."""
    if (rules := _rules(transaction)) and (thread := transaction.found):
        from pausepoint.engine.proposals import admitting

        admitting.refuse_bypass(rules, thread, _stored_tasks(transaction), what)
        if after is not None:
            admitting.refuse_bypass(rules, _judged(after), waiting_in(after), what)


def refuse_skip(transaction: ThreadTransaction, skipped: Sequence[WaitingTask]) -> None:
    if (rules := _rules(transaction)) and (thread := transaction.found):
        from pausepoint.engine.proposals import admitting

        admitting.refuse_skip(rules, thread, _stored_tasks(transaction), skipped)


def refuse_replay(transaction: ThreadTransaction, ns: str, checkpoint_id: str) -> None:
    if (rules := _rules(transaction)) and (thread := transaction.found):
        from pausepoint.engine.proposals import admitting

        tasks = replayed_tasks(transaction.saver, thread, ns, checkpoint_id)
        admitting.refuse_bypass(rules, thread, tasks + _stored_tasks(transaction), "A replay")


def refuse_clearing(transaction: ThreadTransaction, cleared: Sides) -> None:
    if rules := _rules(transaction):
        from pausepoint.engine.proposals import admitting

        admitting.refuse_clearing(rules, transaction.require_thread(), cleared)


def _stored_tasks(transaction: ThreadTransaction) -> list[WaitingTask]:
    return waiting_tasks(transaction.saver, transaction.require_thread())


def _as_nodes_read_it(plan: Plan, tasks: list[WaitingTask]) -> list[WaitingTask]:
    """A state class fills in defaults and converts values, and rules judge what the node gets."""
    states: dict[int, Mapping[str, Any]] = {}
    for task in {id(task.state): task for task in tasks}.values():
        inner, read = plan_at(plan, task.path[:-1], task.marks), None
        with suppress(TypeError, ValueError):  # The node will fail on it in the same way.
            read = inner and fields_of(inner.read_state(dict(task.state)))
        states[id(task.state)] = {**task.state, **(read or {})}
    return [task._replace(state=states[id(task.state)]) for task in tasks]


def _rules(transaction: ThreadTransaction) -> Rules:
    if not transaction.session.rules:
        return ()
    from pausepoint.engine.proposals.rules import parse_rules

    return parse_rules(transaction.session.rules)


def _judged(recorder: Recorder) -> Thread:
    """The thread under the name of the graph that is about to run it, unless it has a given one."""
    thread, graph = recorder.transaction.require_thread(), recorder.context.graph
    takes_name = graph.given_name and (graph.is_named or not thread.graph)
    return thread._replace(graph=graph.given_name) if takes_name else thread
