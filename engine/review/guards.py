"""What a decision must pass before it is recorded: the graph's name, the proposal and the rules.

Most databases have no rules, so the code for them is imported only where there are some.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from pausepoint.engine.checkpoint.format import Question
from pausepoint.engine.checkpoint.namespaces import node_path
from pausepoint.engine.checkpoint.proposal import Proposal
from pausepoint.engine.checkpoint.threads import Thread
from pausepoint.engine.config import thread_id_of
from pausepoint.engine.errors import GraphMismatchError, ProposalChangedError, RuleError
from pausepoint.engine.persistence.proposing import (
    code_fingerprint,
    propose,
    unset_defaults,
    waiting_in,
)
from pausepoint.engine.persistence.recorder import Recorder
from pausepoint.engine.persistence.transaction import ThreadTransaction
from pausepoint.engine.proposals.defaults import changed_defaults, default_digests
from pausepoint.engine.proposals.entries import ADMITTED, RULE_PREFIX, Admission, is_rule
from pausepoint.engine.proposals.fingerprint import has_changed
from pausepoint.engine.proposals.making import WaitingTask, live_actions
from pausepoint.engine.proposals.plain import plain
from pausepoint.engine.proposals.reading import PendingStep, tasks_under, waiting_tasks
from pausepoint.engine.review.travel import Level
from pausepoint.engine.superstep.context import RunContext
from pausepoint.engine.topology.plan import Plan


def claim(context: RunContext, *, is_preview: bool = False) -> ThreadTransaction:
    saver, thread_id = context.graph.require_saver(), thread_id_of(context.config)
    signature = context.options.signature
    transaction = ThreadTransaction(saver, thread_id, signature, is_preview=is_preview)
    try:
        if transaction.found and not is_preview:
            require_own_graph(context, transaction, transaction.found)
    except BaseException:
        transaction.release()
        raise
    return transaction


def require_own_graph(context: RunContext, transaction: ThreadTransaction, thread: Thread) -> None:
    """Two agents often have the same nodes, so only their names tell the sandbox from the live."""
    graph, wanted = context.graph, context.options.signature.as_graph
    if wanted not in (None, graph.name):
        raise GraphMismatchError(
            f"`as_graph` is {wanted!r}, but this graph is {graph.name!r}. Nothing was changed."
        )
    if graph.given_name in (None, thread.graph):
        return
    if wanted:
        refuse_bypass(transaction, "Using another graph")
        transaction.note_details(as_graph=wanted, from_graph=thread.graph)
        transaction.take_name(graph)
    elif thread.settings.named and graph.is_named:
        raise GraphMismatchError(
            f"Thread {thread.thread_id!r} was started on the graph {thread.graph!r}, and this one "
            f"is {graph.name!r}. Nothing was changed. To use it all the same, pass "
            f"as_graph={graph.name!r}."
        )


# The proposal


def require_as_proposed(recorder: Recorder) -> None:
    """If what would run is not what was shown, store the new proposal and raise."""
    transaction, plan = recorder.transaction, recorder.position.plan
    thread, tasks = transaction.require_thread(), waiting_in(recorder)
    shown = thread.proposal or propose(recorder, tasks)._replace(since=thread.updated_at)
    if thread.proposal is None:
        transaction.note_proposal(shown)
    if thread.proposal is None or shown.fingerprint is None:
        why = _changed_since_shape(thread, plan, tasks)
    else:
        why = changed_defaults(shown.defaults, unset_defaults(plan.shown_shape, tasks))
        if thread.status == "paused":
            why = why or _changed_actions(shown, tasks)
        now = code_fingerprint(plan, (task.path for task in tasks))
        if has_changed(shown.fingerprint, now):
            transaction.note_details(fingerprint=now)
    if why:
        transaction.refuse(why, propose(recorder, tasks)._replace(since=shown.since), plan.shape)
        transaction.commit(durable=True)
        raise ProposalChangedError(f"Thread {thread.thread_id!r} was not resumed. {why}")


def _changed_since_shape(thread: Thread, plan: Plan, tasks: Sequence[WaitingTask]) -> str | None:
    """Where no run stored the proposal, what was shown are the defaults in the stored shape.

    A shape in format 1 has their text, and a later one does not.
    """
    digests = default_digests(unset_defaults(thread.shape or plan.shape, tasks))
    stored, whole = (unset_defaults(each, tasks) for each in (plan.shape, plan.shown_shape))
    return changed_defaults(digests, stored) and changed_defaults(digests, whole)


def _changed_actions(shown: Proposal, tasks: Sequence[WaitingTask]) -> str | None:
    """A deploy can change what a stored value loads as: a new field takes its default."""
    old = [(each.path, each.name, each.payload) for each in shown.actions]
    new = [
        (each.task.path, each.name, None if each.reads_state else plain(each.payload))
        for each in live_actions(tasks)
    ]
    # NaN equals nothing, so values that differ are also compared as text.
    if old == new or not (differing := {*map(repr, old)} ^ {*map(repr, new)}):
        return None
    names = dict.fromkeys(repr(each[1]) for each in (*new, *old) if repr(each) in differing)
    return f"What {', '.join(names)} would be given changed after the run paused. Review it again."


# The rules


def admit(recorder: Recorder, answers: Mapping[str, Any], is_edited: bool) -> Admission:
    """Count an approval or `answers`, on what would run after the decision's own edit."""
    transaction, request = recorder.transaction, recorder.transaction.request
    reviewer = transaction.reviewer
    is_handed_over = request is not None and request.status == "running"
    if is_handed_over or not (transaction.session.rules or is_rule(reviewer)):
        return ADMITTED
    from pausepoint.engine.proposals import admitting
    from pausepoint.engine.proposals.rules import parse_rules

    thread = _judged(recorder)
    if is_edited:
        thread = thread._replace(approvals=())
    rules, tasks = parse_rules(transaction.session.rules), waiting_in(recorder)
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
        from pausepoint.engine.proposals.admitting import check_reviewer
        from pausepoint.engine.proposals.rules import parse_rules

        rules, tasks = parse_rules(transaction.session.rules), waiting_in(recorder)
        check_reviewer(rules, _judged(recorder), tasks, reviewer, approving=False)
        transaction.note_rule(reviewer.removeprefix(RULE_PREFIX))


def refuse_bypass(transaction: ThreadTransaction, what: str, after: Recorder | None = None) -> None:
    """Raise if a rule holds the thread as it is stored, or as `what` would leave it, at `after`."""
    if not transaction.session.rules or (thread := transaction.found) is None:
        return
    if thread.status not in ("done", "rejected"):
        _refuse_if_held(transaction, thread, waiting_tasks(transaction.saver, thread), what)
    if after is not None:
        _refuse_if_held(transaction, _judged(after), waiting_in(after), what)


def refuse_replay(transaction: ThreadTransaction, level: Level, asked: Sequence[Question]) -> None:
    """A replay runs its checkpoint's tasks at once, and may answer their questions in advance."""
    if not transaction.session.rules:
        return
    thread, step = transaction.require_thread(), PendingStep.of(level.require(), level.tasks())
    afresh = [task._replace(progress=type(task.progress)()) for task in step.tasks]
    outer = tuple(node_path(level.ns))
    tasks = [
        task._replace(path=(*outer, *task.path))
        for task in tasks_under(step._replace(tasks=afresh), None, None, lambda ns: None)
    ]
    tasks += [
        WaitingTask(tuple(node_path(each.ns)), "", step.state, questions=[each.interrupt])
        for each in asked
    ]
    _refuse_if_held(transaction, thread, tasks, "A replay")


def _refuse_if_held(
    transaction: ThreadTransaction, thread: Thread, tasks: Sequence[WaitingTask], what: str
) -> None:
    from pausepoint.engine.proposals import admitting
    from pausepoint.engine.proposals.rules import parse_rules

    admitting.refuse_bypass(parse_rules(transaction.session.rules), thread, tasks, what)


def _judged(recorder: Recorder) -> Thread:
    """The thread under the name of the graph that is about to run it, unless it has a given one."""
    thread, graph = recorder.transaction.require_thread(), recorder.context.graph
    takes_name = graph.given_name and (graph.is_named or not thread.graph)
    return thread._replace(graph=graph.given_name) if takes_name else thread
