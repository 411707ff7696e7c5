"""Runs one task to its end: with its retries, and its error handler if it fails for good."""

from __future__ import annotations

from collections.abc import Iterator
from time import time
from typing import Any

from pausepoint.engine.checkpoint.format import MEMO_FAILURE
from pausepoint.engine.constants import MISSING
from pausepoint.engine.drivers.effects import (
    Cancelled,
    Driver,
    Io,
    Steps,
    Wait,
)
from pausepoint.engine.errors import (
    CallRefusedError,
    GraphBubbleUp,
    InvalidUpdateError,
)
from pausepoint.engine.execution.attempt import attempt
from pausepoint.engine.execution.run import Run, TaskScope
from pausepoint.engine.execution.slots import keep
from pausepoint.engine.persistence.undo import StepStart
from pausepoint.engine.superstep.task import Task
from pausepoint.engine.topology.plan import Node
from pausepoint.engine.topology.retry import retry_delay


def perform(run: Run, task: Task, driver: Driver, alone: bool) -> Steps[None]:
    """Finish the task, or raise. `alone` says that the step has no other task."""
    scope, node = TaskScope(run, task), task.node
    if node.timeout and not driver.is_async:
        raise TypeError(
            f"Node {node.name!r} has a timeout, so this graph needs the async calls: ainvoke, "
            "astream."
        )
    task.has_run = True
    if node.retries or node.handler:
        steps = _recovering(scope, driver, alone)
    else:
        steps = attempt(scope, node, driver, alone)
    for observer in run.observers:
        steps = observer.around_task(task, steps)
    return steps


def _recovering(scope: TaskScope, driver: Driver, alone: bool) -> Steps[None]:
    node = scope.task.node
    scope.step_start = _watch_input(scope.run, scope.task, alone)
    # If a router raises, what a reducer changed in place is undone too, so it needs no copy.
    is_undone = bool(scope.step_start and scope.run.recorder) and scope.task.arg is MISSING
    if node.handler is None:
        return _retrying(scope, node, driver, alone and is_undone)
    return _handling_errors(scope, node.handler, driver, alone and is_undone)


def _watch_input(run: Run, task: Task, alone: bool) -> StepStart | None:
    """What the task is given, so that a failed attempt's changes in place are not made twice."""
    node, recorder = task.node, run.recorder
    if recorder and node.graph is not None and node.graph.checkpointer is not False:
        return None  # It goes on from its own checkpoint, with its own copy of the values.
    if not (node.retries or (alone and recorder and node.graph is None)):
        return None  # A handler repeats nothing, so it is not worth a copy of its own.
    is_sent = task.arg is not MISSING and bool(node.retries)
    if alone and not is_sent:
        start = run.step_start
    else:
        start = recorder.new_step_start() if recorder else StepStart()
    if is_sent:
        run.note_sent(start, task.arg)
    else:
        start.note(run.position.state)
    return start


def _start_again(scope: TaskScope, failure: Exception) -> None:
    start, among_others = scope.step_start, [*_in_parallel_steps(scope)]

    def is_shared(part: Any) -> bool:
        return any(each.run.step_inputs().has_beside(each.task, part) for each in among_others)

    if start is not None and (keys := start.undo(is_shared)):
        raise InvalidUpdateError(
            f"Node {scope.task.node.name!r} raised {type(failure).__name__} after it"
            f"{', or a parallel node,' if among_others else ''} changed "
            f"{', '.join(map(repr, keys))} in place. The change cannot be undone, so the run stops "
            "here. Retry the thread. In the code, return the new value instead."
        ) from failure
    scope.start_again()


def _in_parallel_steps(scope: TaskScope | None) -> Iterator[TaskScope]:
    """Of this task and those of the graphs around it, the ones that have others beside them."""
    while scope is not None:
        if len(scope.run.position.tasks) > 1:
            yield scope
        scope = scope.run.parent


def _handling_errors(scope: TaskScope, handler: Node, driver: Driver, alone: bool) -> Steps[None]:
    """After a pause or a kill the handler goes on with the same error, and the node does not."""
    if (failure := scope.task.failure) is None:
        try:
            return (yield from _retrying(scope, scope.task.node, driver, alone))
        except (GraphBubbleUp, CallRefusedError):
            raise
        except Exception as error:
            if _cannot_store(scope.run):
                raise
            _start_again(scope, failure := error)
        if (recorder := scope.run.recorder) is not None:
            plain = recorder.storable_error(failure) or recorder.storable_error(Exception(failure))
            keep(scope, MEMO_FAILURE, plain)
            yield Io(recorder.transaction.commit, recorder.transaction.try_commit)
    try:
        yield from _retrying(scope.for_handler(failure), handler, driver, alone=False)
    except Exception as error:
        if not isinstance(error, GraphBubbleUp | CallRefusedError):
            keep(scope, MEMO_FAILURE, None)  # A retry of the thread starts with the node.
        raise


def _retrying(scope: TaskScope, node: Node, driver: Driver, alone: bool) -> Steps[None]:
    attempts, scope.first_attempt_time = 1, time()
    while True:
        try:
            return (yield from attempt(scope, node, driver, alone))
        except (GraphBubbleUp, CallRefusedError):
            raise
        except Exception as error:
            delay = retry_delay(node.retries, error, attempts)
            if delay is None or _cannot_store(scope.run):
                raise
            _start_again(scope, error)
        yield Wait(driver.wakeup(), delay)
        if scope.run.must_stop():
            raise Cancelled
        attempts += 1


def _cannot_store(run: Run) -> bool:
    return run.recorder is not None and run.recorder.transaction.fault is not None
