"""How a run stops: it records its end, its pause or its failure, and frees its thread."""

from __future__ import annotations

from contextlib import suppress
from functools import partial

from pausepoint.engine.drivers import pool
from pausepoint.engine.drivers.effects import Cancelled, Io, Steps
from pausepoint.engine.errors import (
    GraphBubbleUp,
    GraphDrained,
    GraphInterrupt,
    GraphRecursionError,
    InPlaceChangeError,
    PausepointError,
)
from pausepoint.engine.execution.attempt import keep_output
from pausepoint.engine.execution.run import Run
from pausepoint.engine.persistence.pauses import record_failure, record_pause
from pausepoint.engine.persistence.recorder import Recorder


def stop(run: Run, stopped: BaseException | None) -> Steps[None]:
    recorder = run.recorder
    if isinstance(stopped, GraphBubbleUp | None):
        if recorder is None:
            return
        if stopped is None and run.parent is not None and recorder.stores_every_step:
            yield Io(recorder.transaction.commit, recorder.transaction.try_commit)
        else:
            yield Io(partial(_close, run, stopped))
        return
    # A failure waits for the sync nodes that are still running. A cancel or a timeout does not.
    is_patient = isinstance(stopped, Exception | Cancelled) and not run.is_cancelled
    if not isinstance(stopped, Exception):
        run.cancel()
    if recorder is not None or run.jobs.count:
        close = partial(abandon, run, stopped, None if is_patient else pool.GRACE_SECONDS)
        yield Io(close, waits_for_nodes=is_patient and run.jobs.count > 0)


def abandon(run: Run, error: BaseException, patience: float | None = 0) -> None:
    """Store a failure or a cancel, and free the thread once no sync node is still running on it."""

    def close() -> None:
        with suppress(PausepointError):  # The caller must hear of the first error, not this one.
            _close(run, error)

    run.jobs.finish(close, patience)


def _close(run: Run, stopped: BaseException | None) -> None:
    if (recorder := run.recorder) is None or run.is_replaced:
        return
    transaction = recorder.transaction
    try:
        if transaction.is_running and not transaction.fault:
            _store_remains(run, recorder, stopped)
    finally:
        if run.parent is None:
            transaction.release()


def _store_remains(run: Run, recorder: Recorder, stopped: BaseException | None) -> None:
    is_root, transaction = run.parent is None, recorder.transaction
    if is_root:
        transaction.add_held()
    else:
        transaction.left_at[run.context.ns] = run.position
    for task in run.position.tasks:
        keep_output(run.position, task)
    problem = recorder.record_remains(isinstance(stopped, GraphInterrupt))
    if problem and isinstance(stopped, GraphBubbleUp | None):
        stopped = problem
    elif stopped and isinstance(problem, InPlaceChangeError):
        stopped.add_note(str(problem))
    is_paused = is_root and recorder.ref is not None and _record_status(run, recorder, stopped)
    transaction.commit(durable=is_paused)
    if problem:
        raise problem


def _record_status(run: Run, recorder: Recorder, stopped: BaseException | None) -> bool:
    """Return whether the thread now waits for someone, which must survive a power cut."""
    transaction = recorder.transaction
    if isinstance(stopped, GraphInterrupt):
        record_pause(recorder, next((gate for gate in stopped.gates if not gate.ns), None))
        return True
    if isinstance(stopped, GraphRecursionError) and stopped.gate and not stopped.gate.ns:
        record_pause(recorder, stopped.gate)
        return True
    if isinstance(stopped, GraphDrained) and run.control and run.control.handover:
        transaction.hand_over(recorder.head, run.control.handover)
        return True
    if stopped is None:
        transaction.finish(recorder.head)
    elif isinstance(stopped, GraphDrained) or not isinstance(stopped, Exception | SystemExit):
        transaction.cancel(recorder.head)
    else:
        record_failure(recorder, stopped)
    return False
