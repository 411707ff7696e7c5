"""Decisions on a whole thread that run no node: reject, fork, and change breakpoints."""

from __future__ import annotations

from pausepoint.engine.checkpoint.format import notes_of
from pausepoint.engine.checkpoint.records import CheckpointTuple, checkpoint_config
from pausepoint.engine.checkpoint.saver import Saver
from pausepoint.engine.config import thread_id_of
from pausepoint.engine.constants import Config
from pausepoint.engine.errors import ConflictError, NotPausedError, UnknownCheckpointError
from pausepoint.engine.persistence.opening import open_recorder
from pausepoint.engine.persistence.pauses import record_pause
from pausepoint.engine.persistence.transaction import ThreadTransaction
from pausepoint.engine.proposals.breakpoints import Sides, in_force, removed, with_breakpoints
from pausepoint.engine.proposals.entries import breakpoint_fields
from pausepoint.engine.review import travel
from pausepoint.engine.review.closing import end_pending
from pausepoint.engine.review.guards import claim, require_own_graph
from pausepoint.engine.review.rules import (
    admit_rejection,
    refuse_bypass,
    refuse_clearing,
)
from pausepoint.engine.superstep.context import RunContext

_REJECTED = "A reviewer rejected it."


def reject(context: RunContext) -> Config:
    with claim(context) as transaction:
        if (status := transaction.require_thread().status) in ("done", "rejected"):
            raise NotPausedError(
                f"Thread {transaction.thread_id!r} is already {status}, so there is nothing to "
                "reject."
            )
        writer = transaction.session.writer("")
        recorder = open_recorder(context, transaction, writer, writer.load())
        admit_rejection(recorder)
        recorder.position.clear_joins()
        note = transaction.signature.note
        end_pending(recorder, "reject", f"A reviewer rejected it: {note}" if note else _REJECTED)
        transaction.reject(recorder.head, transaction.signature.note or "")
        transaction.commit(durable=True)
        return checkpoint_config(transaction.thread_id, "", recorder.position.ref.id)


def set_breakpoints(context: RunContext, wanted: Sides) -> None:
    with claim(context) as transaction:
        settings, nodes = transaction.require_thread().settings, context.plan.nodes
        compiled = context.options.before, context.options.after
        old = in_force(compiled, settings, nodes)
        if any(cleared := removed(old, wanted, nodes)):
            refuse_bypass(transaction, "Clearing a breakpoint")
            refuse_clearing(transaction, removed(cleared, settings.added, nodes))
        transaction.change_settings(with_breakpoints(settings, compiled, wanted, nodes))
        transaction.log("breakpoints", **breakpoint_fields(old, wanted))
        transaction.commit(durable=True)


def fork(context: RunContext, thread_id: str) -> Config:
    saver, source_id = context.graph.require_saver(), thread_id_of(context.config)
    if context.config["configurable"].get("checkpoint_ns"):
        raise ValueError("A fork starts from a checkpoint of the root graph, not of a subgraph.")
    source = saver.get_thread(source_id)
    saved = saver.read(context.config) if source else None
    if source is None or saved is None:
        raise UnknownCheckpointError(f"Thread {source_id!r} has no such checkpoint to fork.")
    context = context._replace(thread_id=thread_id)
    with ThreadTransaction(saver, thread_id, context.options.signature) as transaction:
        if transaction.found is not None:
            raise ConflictError(f"There already is a thread {thread_id!r}. Nothing was changed.")
        require_own_graph(context, transaction, source)
        # The new thread has no record until the second commit, so nobody sees it half made.
        transaction.add(transaction.session.prepare_copy(source_id, saved.id))
        transaction.commit()
        writer = transaction.session.writer("")
        level = travel.Level("", writer, writer.load(), saved.id)
        is_head = saved.id == source.checkpoint_id
        if not is_head and _was_begun(saver, saved):
            travel.rewind(transaction, [level])
        recorder = open_recorder(context, transaction, writer, level.saved)
        transaction.describe(context)
        transaction.inherit(source)
        if context.options.signature.as_graph:
            transaction.take_name(context.graph)
        gate = source.gate if is_head else None
        if recorder.tasks or gate:
            record_pause(recorder, gate)
        else:
            transaction.finish(recorder.head)
        transaction.log("fork", checkpoint_id=saved.id, before={"thread": source_id})
        transaction.commit(durable=True)
        return checkpoint_config(thread_id, "", recorder.position.ref.id)


def _was_begun(saver: Saver, saved: CheckpointTuple) -> bool:
    """Whether its tasks left answers or subgraph runs, which the fork must not take for its own."""
    if saved.pending_writes or "task_ids" in notes_of(saved.checkpoint):
        return True
    history = saver.list_history(thread_id_of(saved.config), ns=None)
    return any(each.parents.get("") == saved.id for each in history)
