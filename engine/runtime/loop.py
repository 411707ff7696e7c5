"""The run loop, written once for both drivers: plan, run, apply, save."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

from pausepoint.engine.checkpoint.threads import Breakpoints, Gate, Reason
from pausepoint.engine.constants import PARENT, START
from pausepoint.engine.errors import GraphInterrupt, GraphRecursionError
from pausepoint.engine.runtime import entry, stopping
from pausepoint.engine.runtime.config import DEFAULT_RECURSION_LIMIT
from pausepoint.engine.runtime.crew import Crew
from pausepoint.engine.runtime.effects import Cancelled, Driver, Io, Steps
from pausepoint.engine.runtime.perform import parent_command, perform
from pausepoint.engine.runtime.run import Run
from pausepoint.engine.runtime.task import Task


def execute(run: Run, input: Any, driver: Driver) -> Steps[GraphInterrupt | None]:
    """Run to the end or to a pause, which the root graph returns and a subgraph raises."""
    stopped: BaseException | None = None
    try:
        if entry.reads_storage(run):
            yield Io(partial(entry.begin, run, input))
        else:
            entry.begin(run, input)
        yield from _supersteps(run, driver)
    except GeneratorExit:  # The driver is gone, so nothing more can be asked of it.
        stopping.abandon(run, Cancelled())
        raise
    except BaseException as error:
        stopped = error
    # The thread is free before the last events go out, so that whoever reads them can act on it.
    yield from stopping.stop(run, stopped)
    if run.sink is not None:
        run.sink.release()
    if isinstance(stopped, GraphInterrupt) and run.parent is None:
        run.events.paused(stopped)
    if run.sink is not None and isinstance(stopped, Exception | None):
        yield from run.sink.flush()
    if stopped is None or (isinstance(stopped, GraphInterrupt) and run.parent is None):
        return stopped
    raise stopped


def _supersteps(run: Run, driver: Driver) -> Steps[None]:
    events, sink, options = run.events, run.sink, run.options
    has_gates = bool(options.before or options.after or options.single_step)
    inline = run.graph.step_timeout is None and not (sink and sink.is_live)
    is_async, commit = driver.is_async, Io(run.commit, run.try_commit)
    events.checkpoint_reached()
    entry.check_gate(run)
    while True:  # Python 3.11 speeds up a long call only at a plain jump back.
        if not (tasks := run.tasks):
            return
        if run.modes:
            events.tasks_begin(tasks)
        # Input that no router reads is applied at once, and shares the next step's commit.
        if run.parts and (sink or tasks[0].node.name != START or tasks[0].node.routers):
            if is_async:
                yield commit
            else:
                run.commit()
        if sink is not None and sink.buffer:
            yield from sink.flush()
        if run.is_cancelled():
            raise Cancelled

        task = tasks[0]
        alone = len(tasks) == 1
        ready = tasks if alone and task.progress is None else _ready(run, tasks)
        if len(ready) == 1 and inline and (not is_async or _stays_on_loop(ready[0])):
            try:
                yield from perform(ready[0], driver, alone)
            except Exception as error:
                ready[0].stop(error)
            if run.modes:
                events.task_ended(ready[0])
        elif ready:
            yield from Crew(run, ready, driver).finish()
        if not alone or task.writes is None or run.leaves_for_parent:
            _raise_unless_complete(run, tasks)

        upcoming = _apply(run, tasks)
        gate = _gate(run, tasks, upcoming) if has_gates else None
        out_of_steps = run.mark.step >= run.last_step
        if run.lane is not None:
            _save(run, tasks, upcoming, gate, gate is not None or out_of_steps or not upcoming)
        run.tasks = upcoming

        if out_of_steps:
            raise _out_of_steps(run, gate)
        if run.modes:
            events.checkpoint_reached()
        if gate is not None:
            raise GraphInterrupt(gates=[gate])


def _stays_on_loop(task: Task) -> bool:
    """A sync task goes to a thread instead, node and routers in one trip."""
    return not task.node.is_sync or (task.node.name == START and not task.node.routers)


def _ready(run: Run, tasks: Sequence[Task]) -> Sequence[Task]:
    """The tasks that have neither finished earlier nor still wait for a decision."""
    ready = []
    for task in tasks:
        if task.writes is not None:
            run.leaves_for_parent |= any(key == PARENT for key, _ in task.writes)
        elif task.progress is not None and task.is_waiting():
            asked = [question.interrupt for question in task.progress.open]
            task.error = GraphInterrupt(asked, task.progress.gates)
            run.events.task_ended(task)
        else:
            task.is_saved = False
            ready.append(task)
    return ready


def _raise_unless_complete(run: Run, tasks: Sequence[Task]) -> None:
    """A failure outranks a pause, and a pause a Command for the parent."""
    if unfinished := [task for task in tasks if task.writes is None]:
        pauses = []
        for task in unfinished:
            if isinstance(task.error, GraphInterrupt):
                pauses.append(task.error)
            elif task.error is not None:
                raise task.error
        if len(pauses) < len(unfinished):
            raise Cancelled
        if run.parent is None:
            # Writes that clash should fail the step now, before anyone acts on its questions.
            done = [write for task in tasks for write in task.writes or () if write[0] != PARENT]
            run.state_after(tasks, done, isolate=True)
        asked = [item for pause in pauses for item in pause.interrupts]
        raise GraphInterrupt(asked, [gate for pause in pauses for gate in pause.gates])
    if run.leaves_for_parent:
        written = [value for task in tasks for key, value in task.writes or () if key == PARENT]
        raise parent_command(written)


def _apply(run: Run, tasks: Sequence[Task]) -> Sequence[Task]:
    """Apply the step's writes together, and plan the next step."""
    task = tasks[0]
    alone = len(tasks) == 1
    writes = task.writes or [] if alone else [w for each in tasks for w in each.writes or ()]
    try:
        state = task.staged or run.state_after(tasks, writes)
    except Exception as error:
        if alone:
            task.stop(error)
        raise
    run.frame.advance(tasks, state)
    if run.handoff is not None and task.node.name != START:
        run.handoff.writes += writes
    if shown := writes or run.events.handed_back(tasks):
        run.events.state_written(shown)
    return run.move_on(run.mark.step + 1)


def _gate(run: Run, ran: Sequence[Task], upcoming: Sequence[Task]) -> Gate | None:
    options = run.options
    if run.lane is None and run.parent and run.mark.id in run.parent.top.track().passed:
        return None  # A subgraph that stores nothing comes past its approved gates again.
    after = "*" if options.single_step and upcoming else options.after
    checks: tuple[tuple[Reason, Breakpoints, Sequence[Task]], ...] = (
        ("after", after, ran),
        ("before", options.before, upcoming),
    )
    for reason, watched, tasks in checks:
        names = (task.node.name for task in tasks if task.node.name != START)
        if watched and (hit := [name for name in names if watched == "*" or name in watched]):
            return Gate(reason, tuple(dict.fromkeys(hit)), run.ns, run.mark.id)
    return None


def _save(
    run: Run, ran: Sequence[Task], upcoming: Sequence[Task], gate: Gate | None, is_last: bool
) -> None:
    if gate is not None:
        # The pause may be stored after this checkpoint. A kill in between must not open the gate.
        run.mark.notes["gate"] = [gate.reason, list(gate.nodes), gate.checkpoint_id]
    results = []
    for task in ran:
        results.append((task.key, task.node.name, task.writes or []))
    if run.saves_at_exit:
        earlier = run.unstored_results if run.handoff and run.unstored_results else []
        earlier += results
        run.unstored_results = earlier
        return
    # A node that asks starts again from its top, so only the changes made in place before it
    # may be stored with its pause.
    exact = is_last
    for task in upcoming:
        exact = exact or task.node.asks
    run.checkpoint("loop", upcoming, results, exact)


def _out_of_steps(run: Run, gate: Gate | None) -> GraphRecursionError:
    limit = run.config.get("recursion_limit", DEFAULT_RECURSION_LIMIT)
    error = GraphRecursionError(
        f"The run used up its recursion limit of {limit} steps. If it "
        "is meant to go on longer, raise `recursion_limit` in the config."
    )
    error.gate = gate
    return error
