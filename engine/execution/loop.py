"""The run loop, written once for both drivers: run the tasks, apply their writes, record, go on."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from pausepoint.engine.checkpoint.format import noted_gate
from pausepoint.engine.checkpoint.records import Write
from pausepoint.engine.checkpoint.threads import Breakpoints, Gate, Reason
from pausepoint.engine.constants import PARENT, START
from pausepoint.engine.drivers.effects import Cancelled, Driver, Io, Steps
from pausepoint.engine.errors import (
    CallRefusedError,
    GraphBubbleUp,
    GraphDrained,
    GraphInterrupt,
    GraphRecursionError,
    Refusal,
)
from pausepoint.engine.execution import stopping
from pausepoint.engine.execution.attempt import parent_command
from pausepoint.engine.execution.perform import perform
from pausepoint.engine.execution.run import Run, Start
from pausepoint.engine.execution.slots import note_graph_finished
from pausepoint.engine.superstep.state import State
from pausepoint.engine.superstep.task import Done, Failed, Task, Waiting, all_writes


def execute(
    run: Run, begin: Callable[[], Start], reads_storage: bool, driver: Driver
) -> Steps[GraphInterrupt | None]:
    """Run from where `begin` says to the end, or to a pause.

    The root graph returns its pause. A subgraph raises it in the task that runs the subgraph.
    """
    stopped: BaseException | None = None
    try:
        if reads_storage:
            yield Io(lambda: run.begin(begin()))
        else:
            run.begin(begin())
        yield from _supersteps(run, driver)
    except GeneratorExit:  # The driver is gone, so nothing more can be asked of it.
        stopping.abandon(run, Cancelled())
        raise
    except GraphInterrupt as pause:
        stopped = pause.with_traceback(None)  # Those frames would keep the run's state alive.
    except BaseException as error:
        stopped = error
    # The thread is free before the last events go out, so that whoever reads them can act on it.
    yield from stopping.stop(run, stopped)
    yield from _last_events(run, stopped)
    if isinstance(stopped, CallRefusedError) and run.parent is not None:
        raise run.parent.note_pause(Refusal(stopped))
    if not isinstance(stopped, GraphInterrupt | None):
        raise stopped
    if not stopped and run.parent is not None and run.recorder is not None:
        note_graph_finished(run.parent, run.context.call_ns)
    if stopped and run.parent is not None:
        raise run.parent.note_pause(stopped)
    if stopped and run.changed_question is not None:
        raise run.changed_question
    return stopped


def _last_events(run: Run, stopped: BaseException | None) -> Steps[None]:
    if run.outbox is not None:
        run.outbox.release()
    if isinstance(stopped, GraphInterrupt) and run.parent is None:
        # The result of a paused run includes what the tasks of its open step wrote.
        tasks, state = run.position.tasks, run.position.state
        writes = all_writes(tasks)
        if shown := writes or _subgraph_outputs(tasks):
            run.note_written(shown, state.with_finished(writes))
        for observer in run.observers:
            observer.run_paused(stopped)
    if run.outbox is not None and isinstance(stopped, Exception | GraphBubbleUp | None):
        yield from run.outbox.flush()


def _supersteps(run: Run, driver: Driver) -> Steps[None]:
    position, observers, outbox = run.position, run.observers, run.outbox
    options, is_async = run.context.options, driver.is_async
    has_gates = bool(options.before or options.after or options.single_step)
    may_inline = run.context.graph.step_timeout is None and not (outbox and outbox.is_live)
    transaction = run.recorder.transaction if run.recorder else None
    commit = Io(transaction.commit, transaction.try_commit) if transaction else None
    for observer in observers:
        observer.checkpoint_reached()
    _stay_at_unapproved_gate(run)
    while True:  # Python 3.11 speeds up a long call only at a plain jump back.
        if not (tasks := position.tasks):
            return
        task = tasks[0]
        for observer in observers:
            observer.step_started(tasks)
        # Input that no router reads is applied at once, and shares the next step's commit.
        if transaction and transaction.buffer and (outbox or not task.node.only_passes_input):
            if is_async and commit:
                yield commit
            else:
                transaction.commit()
        if outbox is not None and outbox.events:
            yield from outbox.flush()
        if run.is_cancelled or run.parent is not None or run.control is not None:
            _raise_if_told_to_stop(run)

        alone = len(tasks) == 1
        ready = tasks if alone and task.progress is None else _ready_tasks(run, tasks)
        # A sync task goes to a thread under asyncio, node and routers in one trip.
        if len(ready) == 1 and may_inline and (not is_async or ready[0].node.starts_on_loop):
            # Running a lone task here, not on a worker, makes a step a quarter quicker or more.
            try:
                yield from perform(run, ready[0], driver, alone)
            except (Exception, GraphBubbleUp) as error:
                run.stop_task(ready[0], error)
            for observer in observers:
                observer.task_ended(ready[0])
        elif ready:
            from pausepoint.engine.execution.parallel import ParallelStep

            yield from ParallelStep(run, ready, driver).finish()
        if not alone or type(task.outcome) is not Done or run.position.leaves_for_parent:
            _raise_unless_complete(run, tasks)
        _end_step(run, tasks, has_gates)


def _stay_at_unapproved_gate(run: Run) -> None:
    """A subgraph that is entered again stays at its breakpoint until that has been approved."""
    gate = noted_gate(run.position.ref.notes, run.context.ns)
    if gate and run.parent and gate.checkpoint_id not in run.parent.root_task.track().passed:
        raise GraphInterrupt(gates=[gate])


def _raise_if_told_to_stop(run: Run) -> None:
    if run.must_stop():
        raise Cancelled
    if run.control is not None and run.control.drain_reason is not None:
        raise GraphDrained(run.control.drain_reason)


def _ready_tasks(run: Run, tasks: Sequence[Task]) -> Sequence[Task]:
    """The tasks that have neither finished earlier nor still wait for a decision."""
    ready = []
    for task in tasks:
        if task.progress is None and type(task.outcome) is not Done:
            ready.append(task)
        elif task.is_done:
            run.position.leaves_for_parent |= any(key == PARENT for key, _ in task.writes)
        elif task.still_waits(run.context.root_task or task):
            task.go_on_waiting()
            for observer in run.observers:
                observer.task_ended(task)
        else:
            task.restart()
            ready.append(task)
    return ready


def _raise_unless_complete(run: Run, tasks: Sequence[Task]) -> None:
    """A failure outranks a pause, and a pause outranks a Command for the parent."""
    if unfinished := [task.outcome for task in tasks if type(task.outcome) is not Done]:
        for outcome in unfinished:
            if type(outcome) is Failed:
                raise outcome.error
        pauses = [outcome.pause for outcome in unfinished if type(outcome) is Waiting]
        if len(pauses) < len(unfinished):
            _raise_if_told_to_stop(run)
            raise Cancelled
        if run.parent is None:
            # Writes that clash should fail the step now, before anyone acts on its questions.
            writes = [write for write in all_writes(tasks) if write[0] != PARENT]
            run.position.state_after(tasks, writes, isolate=True)
        asked = [item for pause in pauses for item in pause.interrupts]
        raise GraphInterrupt(asked, [gate for pause in pauses for gate in pause.gates])
    if run.position.leaves_for_parent:
        raise parent_command(all_writes(tasks))


def _end_step(run: Run, ran: Sequence[Task], has_gates: bool) -> None:
    """Apply a complete step, record it, and raise if the run must not go on."""
    position, task = run.position, ran[0]
    done = task.outcome
    writes = done.writes if type(done) is Done and len(ran) == 1 else all_writes(ran)
    before, state = position.state, task.preview or _state_after(run, ran, writes)
    position.end_step(ran, state)
    if run.handoff is not None and task.node.name != START:
        run.handoff.writes += writes
    if shown := writes or _subgraph_outputs(ran):
        run.note_written(shown, state)
    position.move_on(position.ref.step + 1)
    gate = _gate_reached(run, ran) if has_gates else None
    is_out_of_steps = position.ref.step >= position.last_step
    if run.recorder is not None:
        if run.parent is not None and run.is_replaced:
            raise Cancelled
        if gate is not None:
            position.stop_at(gate)
        is_last = gate is not None or is_out_of_steps or not position.tasks
        run.recorder.record_step(ran, before, is_last)
        if run.parent is not None and position.ref.step == position.first_step + 1:
            _forget_answers(run.parent.root_task, ran)
    for observer in run.observers:
        observer.checkpoint_reached()
    if is_out_of_steps:
        raise _out_of_steps(run, gate)
    if gate is not None:
        raise GraphInterrupt(gates=[gate])


def _state_after(run: Run, ran: Sequence[Task], writes: list[Write]) -> State:
    try:
        return run.position.state_after(ran, writes)
    except Exception as error:
        if len(ran) == 1:
            run.stop_task(ran[0], error)
        raise


def _subgraph_outputs(tasks: Sequence[Task]) -> list[tuple[str, object]]:
    """These call for a `values` event even where they change nothing."""
    return [write for task in tasks for write in task.subgraph_output or ()]


def _forget_answers(root: Task, ran: Sequence[Task]) -> None:
    """Only the tasks of a resumed subgraph's first step can have had answers."""
    for task in ran:
        if task.progress is not None:
            root.forget_answers(task.ns)


def _gate_reached(run: Run, ran: Sequence[Task]) -> Gate | None:
    position, options = run.position, run.context.options
    if (
        run.recorder is None
        and run.parent
        and position.ref.id in run.parent.root_task.track().passed
    ):
        return None  # A subgraph that stores nothing comes past its approved gates again.
    after = "*" if options.single_step and position.tasks else options.after
    checks: tuple[tuple[Reason, Breakpoints, Sequence[Task]], ...] = (
        ("after", after, ran),
        ("before", options.before, position.tasks),
    )
    for reason, watched, tasks in checks:
        names = (task.node.name for task in tasks if task.node.name != START)
        if watched and (hit := [name for name in names if watched == "*" or name in watched]):
            return Gate(reason, tuple(dict.fromkeys(hit)), run.context.ns, position.ref.id)
    return None


def _out_of_steps(run: Run, gate: Gate | None) -> GraphRecursionError:
    error = GraphRecursionError(
        f"The run used up its recursion limit of {run.context.recursion_limit} steps. If it "
        "is meant to go on longer, raise `recursion_limit` in the config."
    )
    error.gate = gate
    return error
