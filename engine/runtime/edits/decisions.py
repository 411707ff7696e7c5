"""Decisions on a whole thread that run no node: reject, fork, and change breakpoints."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from pausepoint.engine.checkpoint.records import CheckpointTuple, checkpoint_config
from pausepoint.engine.checkpoint.threads import Breakpoints
from pausepoint.engine.constants import END, Config
from pausepoint.engine.errors import ConflictError, NotPausedError, UnknownCheckpointError
from pausepoint.engine.proposals import summary
from pausepoint.engine.runtime import travel
from pausepoint.engine.runtime.config import thread_id_of
from pausepoint.engine.runtime.driver import SYNC, drive
from pausepoint.engine.runtime.edits.checkpoints import apply
from pausepoint.engine.runtime.edits.pending import Edit
from pausepoint.engine.runtime.ledger import Ledger, Signature
from pausepoint.engine.runtime.run import Run
from pausepoint.engine.runtime.stopping import description, position, waiting_details

if TYPE_CHECKING:
    from pausepoint.engine.graph.compiled import CompiledStateGraph


@contextmanager
def _claimed(graph: CompiledStateGraph, thread_id: str, signature: Signature) -> Iterator[Ledger]:
    ledger = Ledger(graph.require_saver(), thread_id, signature)
    try:
        ledger.check_revision()
        yield ledger
    finally:
        ledger.session.release()


def _stand(graph: CompiledStateGraph, config: Config, ledger: Ledger) -> tuple[Run, travel.Level]:
    """A run at the head of the claimed thread."""
    run = Run(graph, config, graph.default_options())
    run.ledger, run.thread_id = ledger, ledger.thread_id
    lane = run.open_lane()
    saved = lane.load()
    run.restore(saved)
    return run, travel.Level("", lane, saved, saved.id if saved else None)


def reject(graph: CompiledStateGraph, config: Config, signature: Signature) -> Config:
    with _claimed(graph, thread_id_of(config), signature) as ledger:
        if (status := ledger.require_thread().status) in ("done", "rejected"):
            raise NotPausedError(
                f"Thread {ledger.thread_id!r} is already {status}, so there is nothing to reject."
            )
        run, _ = _stand(graph, config, ledger)
        # A half-met join would otherwise count this run's branches towards the next run's.
        for channel in run.plan.joins.keys() & run.frame.stored:
            run.frame.clear(channel)
        drive(apply(run, [Edit(END, [])], SYNC, "reject"))
        line = summary.one_line(signature.note or "")
        run.parts.append(ledger.record("rejected", summary=line, **position(run)))
        run.commit(durable=True)
        return checkpoint_config(ledger.thread_id, "", run.mark.id)


def set_breakpoints(
    graph: CompiledStateGraph,
    config: Config,
    before: Breakpoints,
    after: Breakpoints,
    signature: Signature,
) -> None:
    with _claimed(graph, thread_id_of(config), signature) as ledger:
        thread = ledger.require_thread()
        old, new = (
            thread.settings,
            thread.settings._replace(interrupt_before=before, interrupt_after=after),
        )
        ledger.thread = thread._replace(settings=new)
        # `crashed` is never stored: it is how `running` reads once nobody holds the thread.
        status = "running" if thread.status == "crashed" else thread.status
        record = ledger.record(
            status, gate=thread.gate, failure=thread.failure, summary=thread.summary
        )
        logged = ledger.log(
            "breakpoints",
            before={"before": old.interrupt_before, "after": old.interrupt_after},
            after={"before": before, "after": after},
        )
        ledger.commit([record, logged], durable=True)


def fork(graph: CompiledStateGraph, config: Config, thread_id: str, signature: Signature) -> Config:
    saver, source_id = graph.require_saver(), thread_id_of(config)
    if config["configurable"].get("checkpoint_ns"):
        raise ValueError("A fork starts from a checkpoint of the root graph, not of a subgraph.")
    source = saver.get_thread(source_id)
    saved = saver.read(config) if source else None
    if source is None or saved is None:
        raise UnknownCheckpointError(f"Thread {source_id!r} has no such checkpoint to fork.")
    with _claimed(graph, thread_id, signature) as ledger:
        if ledger.found is not None:
            raise ConflictError(f"There already is a thread {thread_id!r}. Nothing was changed.")
        # The new thread has no record until the second commit, so nobody sees it half made.
        ledger.commit([ledger.session.prepare_copy(source_id, saved.id)])
        run, level = _stand(graph, config, ledger)
        is_head = saved.id == source.checkpoint_id
        if not is_head and _was_begun(ledger, saved):
            run.parts += travel.rewind([level])
            run.restore(level.saved)
        gate = source.gate if is_head else None
        details = waiting_details(run, gate) if run.tasks or gate else {}
        described = description(run) | {"settings": source.settings}
        if source.graph:
            described["graph"] = source.graph
        status = "paused" if details else "done"
        run.parts.append(ledger.record(status, **position(run), **details, **described))  # type: ignore[arg-type]
        run.parts.append(ledger.log("fork", checkpoint_id=saved.id, before={"thread": source_id}))
        run.commit(durable=True)
        return checkpoint_config(thread_id, "", run.mark.id)


def _was_begun(ledger: Ledger, saved: CheckpointTuple) -> bool:
    """Whether its tasks left answers or subgraph runs, which the fork must not take for its own."""
    if saved.pending_writes or "task_ids" in saved.checkpoint.get("notes", {}):
        return True
    history = ledger.saver.list_history(thread_id_of(saved.config), ns=None)
    return any(each.parents.get("") == saved.id for each in history)
