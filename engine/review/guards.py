"""What a decision must pass before it is recorded: the graph's name and the proposal."""

from __future__ import annotations

from collections.abc import Sequence

from pausepoint.engine.checkpoint.proposal import Proposal
from pausepoint.engine.checkpoint.threads import Shape, Thread, shape_at
from pausepoint.engine.config import thread_id_of
from pausepoint.engine.errors import GraphMismatchError, ProposalChangedError
from pausepoint.engine.persistence.proposing import (
    code_fingerprint,
    propose,
    unset_defaults,
    waiting_in,
)
from pausepoint.engine.persistence.recorder import Recorder
from pausepoint.engine.persistence.transaction import ThreadTransaction
from pausepoint.engine.proposals.defaults import changed_defaults, changed_keys, default_digests
from pausepoint.engine.proposals.fingerprint import has_changed
from pausepoint.engine.proposals.making import WaitingTask, live_actions, plain_payloads
from pausepoint.engine.review.rules import refuse_bypass
from pausepoint.engine.superstep.context import RunContext
from pausepoint.engine.topology.defaults import shortened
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
            why = why or _changed_actions(shown, tasks) or _gained_fields(shown, transaction)
        now = code_fingerprint(plan, (task.path for task in tasks))
        if has_changed(shown.fingerprint, now):
            transaction.note_details(fingerprint=now)
    if why := why or _replaced_keys(thread.shape, plan.shape, tasks):
        transaction.refuse(why, propose(recorder, tasks)._replace(since=shown.since), plan.shape)
        transaction.commit(durable=True)
        raise ProposalChangedError(f"Thread {thread.thread_id!r} was not resumed. {why}")


def _changed_since_shape(thread: Thread, plan: Plan, tasks: Sequence[WaitingTask]) -> str | None:
    """Where no run stored the proposal, what was shown are the defaults in the stored shape.

    A shape in format 1 has the start of their text, and a later one has none of it.
    """
    digests = default_digests(unset_defaults(thread.shape or plan.shape, tasks))
    stored, whole = (unset_defaults(each, tasks) for each in (plan.shape, plan.shown_shape))
    begun = {key: shortened(words) for key, words in whole.items()}
    return changed_defaults(digests, stored) and changed_defaults(digests, begun)


def _replaced_keys(was: Shape | None, now: Shape, tasks: Sequence[WaitingTask]) -> str | None:
    """If a key was renamed, a node would run without the value that was shown."""
    for path in dict.fromkeys(task.path[:-1] for task in tasks) if was != now else ():
        old, new = shape_at(was, path), shape_at(now, path)
        if old is None or new is None:
            continue
        gone = [key for key in old["channels"] if key not in new["channels"]]
        added = [key for key in new["channels"] if key not in old["channels"]]
        if why := changed_keys(gone, added):
            return why
    return None


def _changed_actions(shown: Proposal, tasks: Sequence[WaitingTask]) -> str | None:
    """A deploy can change what a stored value loads as: a new field takes its default."""
    old = [(each.path, each.name, each.payload) for each in shown.actions]
    live = live_actions(tasks)
    new = [
        (each.task.path, each.name, payload)
        for each, payload in zip(live, plain_payloads(live), strict=True)
    ]
    # NaN equals nothing, so values that differ are also compared as text.
    if old == new or not (differing := {*map(repr, old)} ^ {*map(repr, new)}):
        return None
    names = dict.fromkeys(repr(each[1]) for each in (*new, *old) if repr(each) in differing)
    return f"What {', '.join(names)} would be given changed after the run paused. Review it again."


def _gained_fields(shown: Proposal, transaction: ThreadTransaction) -> str | None:
    """The same for an object anywhere in the state, or in a finished task's result."""
    names = ", ".join(sorted(transaction.session.filled - {*shown.filled}))
    return names and (
        f"A class changed after the run paused, so {names} would take a default that nobody was "
        "shown. Nothing was run. Review it again."
    )
