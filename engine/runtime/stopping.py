"""How a run stops: what it stores about its end, its pause or its failure, and its release."""

from __future__ import annotations

from contextlib import suppress
from functools import partial
from typing import Any

from pausepoint.engine.checkpoint.secrets import split_configurable
from pausepoint.engine.checkpoint.threads import Failure, Gate, Settings, Status
from pausepoint.engine.constants import MISSING, START
from pausepoint.engine.errors import (
    GraphBubbleUp,
    GraphInterrupt,
    GraphRecursionError,
    PausepointError,
    UnstorableValueError,
)
from pausepoint.engine.proposals import summary
from pausepoint.engine.runtime.effects import Cancelled, Io, Steps
from pausepoint.engine.runtime.perform import keep_output
from pausepoint.engine.runtime.run import Run
from pausepoint.engine.runtime.task import listed
from pausepoint.engine.topology.schema import fields_of

GRACE_SECONDS = 0.2
"""How long a cancelled or timed-out call waits for sync nodes before it leaves them behind."""


def stop(run: Run, stopped: BaseException | None) -> Steps[None]:
    if stopped is None or isinstance(stopped, GraphBubbleUp):
        if run.lane is not None or (run.ledger and run.parent is None):
            is_routine = run.parent is not None and stopped is None and not run.saves_at_exit
            yield Io(partial(_close, run, stopped), run.try_commit if is_routine else None)
        return
    is_patient = isinstance(stopped, Exception | Cancelled) and not run.cancelled
    run.cancelled = run.cancelled or not isinstance(stopped, Exception)
    if run.ledger is not None or run.jobs.count:

        def close_now() -> bool:
            # A cancelled call frees its thread without a turn of the event loop, if it can.
            if at_once := run.cancelled and not run.jobs.count:
                abandon(run, stopped)
            return at_once

        close = partial(abandon, run, stopped, None if is_patient else GRACE_SECONDS)
        yield Io(close, close_now, waits_for_nodes=is_patient and run.jobs.count > 0)


def abandon(run: Run, error: BaseException, patience: float | None = 0) -> None:
    """Store a failure or a cancel, and free the thread once no sync node is still running on it."""

    def close() -> None:
        with suppress(PausepointError):  # The caller must hear of the first error, not this one.
            _close(run, error)

    run.jobs.finish(close, patience)


def _close(run: Run, stopped: BaseException | None) -> None:
    ledger = run.ledger
    if ledger is None:
        return
    try:
        if run.is_under_way and run.lane is not None and not ledger.fault:
            refused = _prepare_remains(run, stopped)
            if isinstance(stopped, GraphBubbleUp | None) and refused:
                stopped = refused
            status = None
            if run.parent is None and run.stored_mark is not None:
                status, details = _outcome(run, stopped)
                run.parts.append(ledger.record(status, **position(run), **details))
            if run.outer and run.saves_at_exit and isinstance(stopped, GraphInterrupt):
                run.outer.parts += run.parts  # It is stored with the root's pause, or not at all.
            else:
                run.commit(durable=status == "paused")
            if refused:
                raise refused
    finally:
        if run.parent is None:
            ledger.session.release()


def _prepare_remains(run: Run, stopped: BaseException | None) -> UnstorableValueError | None:
    """Prepare whatever the steps have left unstored, and return why some of it cannot be."""
    try:
        if run.unstored_results is not None:
            source = "input" if run.tasks and run.tasks[0].node.name == START else "loop"
            run.checkpoint(source, run.tasks, run.unstored_results, exact=True)  # type: ignore[arg-type]
        elif isinstance(stopped, GraphInterrupt):
            _store_drift(run)
    except UnstorableValueError as error:
        return error
    for task in run.tasks:
        keep_output(task)
    try:
        run.save_progress()
    except UnstorableValueError as error:
        for task in run.tasks:
            with suppress(UnstorableValueError):
                run.save_progress([task])
        return error
    return None


def _store_drift(run: Run) -> None:
    """At a pause within a step, store what earlier nodes changed in place."""
    if run.drift_checked and all(task.writes is None for task in run.tasks):
        return
    # A router's preview may have been reduced in place. That write is not part of the state yet.
    previewed = {key for task in run.tasks if task.staged for key in task.staged.changed}
    if previewed.isdisjoint(drifted := run.mutated_in_place()) and drifted:
        run.frame.version += 1
        run.amend("loop", [])


def position(run: Run) -> dict[str, Any]:
    """Where the thread's record should say that it stands."""
    mark = run.stored_mark
    assert mark is not None
    waiting = (task.node.name for task in listed(run.tasks) if task.writes is None)
    return {"checkpoint_id": mark.id, "step": mark.step, "next": tuple(waiting)}


def description(run: Run, earlier: Settings | None = None) -> dict[str, Any]:
    """What the thread's record says of the graph, and of how to resume it the same way."""
    earlier = earlier or Settings()
    storable, withheld = split_configurable(run.config)
    settings = Settings(
        run.options.before,
        run.options.after,
        run.config.get("recursion_limit", earlier.recursion_limit),
        tuple({**dict(earlier.configurable), **storable}.items()),
        tuple(dict.fromkeys((*earlier.withheld, *withheld))),
        tuple(dict.fromkeys((*earlier.context, *map(str, fields_of(run.context))))),
    )
    named = {"graph": run.graph.given_name} if run.graph.given_name else {}
    return {"settings": settings, "shape": run.plan.shape, **named}


def _outcome(run: Run, stopped: BaseException | None) -> tuple[Status, dict[str, Any]]:
    details = description(run) if run.ledger and run.ledger.thread is None else {}
    if stopped is None:
        return "done", details
    if isinstance(stopped, GraphInterrupt):
        own = [gate for gate in stopped.gates if gate.ns == run.ns]
        return "paused", details | waiting_details(run, own[0] if own else None)
    if isinstance(stopped, GraphRecursionError) and stopped.gate and stopped.gate.ns == run.ns:
        return "paused", details | waiting_details(run, stopped.gate)
    if not isinstance(stopped, Exception | SystemExit):
        return "cancelled", details
    failure = _failure(run, stopped)
    line = summary.one_line(f"{failure.type}: {failure.message}".removesuffix(": "))
    return "failed", details | {"failure": failure, "summary": line}


def waiting_details(run: Run, gate: Gate | None = None) -> dict[str, Any]:
    """The pause of a run that waits: its questions, else a subgraph's breakpoint, else `gate`."""
    tasks = listed(run.tasks)
    begun = [(task, task.progress) for task in tasks if task.progress is not None]
    if asking := [task.node.name for task, progress in begun if progress.open]:
        questions = [
            question
            for _, progress in begun
            for question in progress.questions.values()
            if progress.writes is None or question.answer is not MISSING
        ]
        gate = Gate("question", tuple(dict.fromkeys(asking)))
        return {"gate": gate, "summary": summary.of_questions(questions)}
    nested = [each for task, progress in begun if task.writes is None for each in progress.gates]
    pending = tuple(dict.fromkeys(task.node.name for task in tasks if task.writes is None))
    gates = nested or [gate or Gate("before", pending)]
    gate = gates[0]
    frame = run.frame
    keys = [key for key in run.plan.state_keys if key in frame.stored]
    keys.sort(key=lambda key: -frame.versions.get(key, 0))
    return {"gate": gate, "summary": summary.of_gates(gates, (frame.stored[key] for key in keys))}


def _failure(run: Run, error: BaseException) -> Failure:
    import traceback

    node = next((task.node.name for task in run.tasks if task.error is error), None)
    frames = [
        frame
        for frame in traceback.extract_tb(error.__traceback__)
        if not frame.filename.startswith(_ENGINE)
    ]
    report = traceback.TracebackException.from_exception(error, limit=-40)
    report.stack = traceback.StackSummary.from_list(frames[-40:])
    text = "".join(report.format())
    return Failure(
        node, type(error).__name__, _printable(str(error), 2000), _printable(text, 20000)
    )


def _printable(text: str, limit: int) -> str:
    return text[:limit].encode(errors="replace").decode()


_ENGINE = __file__.removesuffix("stopping.py")
