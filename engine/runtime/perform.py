"""Runs one task: its node, then its routers, again if its retry policy says so."""

from __future__ import annotations

from contextlib import suppress
from contextvars import Context
from typing import TYPE_CHECKING, Any

from pausepoint.engine.checkpoint.tasks import Target
from pausepoint.engine.constants import MISSING, PARENT, START
from pausepoint.engine.errors import GraphBubbleUp, ParentCommand, PausepointError
from pausepoint.engine.graph.retry import retry_delay
from pausepoint.engine.primitives import Command
from pausepoint.engine.runtime.effects import Call, Cancelled, Driver, Steps, Wait
from pausepoint.engine.runtime.frame import checked_targets
from pausepoint.engine.runtime.outputs import read_output
from pausepoint.engine.runtime.scope import CURRENT_TASK

if TYPE_CHECKING:
    from pausepoint.engine.graph.actions import Action
    from pausepoint.engine.runtime.state import State
    from pausepoint.engine.runtime.task import Task

_NOTHING: dict[str, Any] = {}
_RETURNED = "__returned__"


def perform(task: Task, driver: Driver, alone: bool) -> Steps[None]:
    """Leave the outcome on the task, or raise. `alone` says that the step has no other task."""
    steps = _retrying(task, driver) if task.node.retries else _attempt(task, driver, alone)
    tracer = task.run.tracer
    return steps if tracer is None else tracer.around_task(task, steps)


def _retrying(task: Task, driver: Driver) -> Steps[None]:
    run = task.run
    while True:
        try:
            return (yield from _attempt(task, driver, alone=False))
        except GraphBubbleUp:
            raise
        except Exception as error:
            delay = retry_delay(task.node.retries, error, task.attempt)
            if delay is None or (run.ledger and run.ledger.fault):
                raise
        yield Wait(driver.bell(), delay)
        if run.is_cancelled():
            raise Cancelled
        task.start_again()


def _attempt(task: Task, driver: Driver, alone: bool) -> Steps[None]:
    run, node = task.run, task.node
    plan = run.plan
    context = enter(task)
    try:
        if node.graph is not None:
            output = yield from node.graph.run_as_node(task, driver)
        elif node.name == START:
            output = run.frame.stored[START]
        elif task.progress is not None and _RETURNED in task.progress.memo:
            output = task.progress.memo.pop(_RETURNED)
        elif driver.is_async:
            output = yield _call(task, node.action, context, task.input(), is_router=False)
        else:
            output = _call_now(task, node.action, context, task.input())
    except ParentCommand as raised:
        output = [Command(update=each.update, goto=each.goto) for each in raised.commands]

    task.output = output
    if type(output) is dict and plan.named_keys.issuperset(output) and not plan.is_root:
        writes = [*output.items()]
    else:
        writes, task.goto = read_output(plan, output, plan.channels, f"node {node.name!r}")
        if for_parent := [value for key, value in writes if key == PARENT]:
            if run.parent is None:
                raise parent_command(for_parent)
            run.leaves_for_parent = True
            task.writes = writes
            return
    if run.handoff is not None and node.name != START:
        writes = run.handoff.settled(writes)
    if node.routers:
        # A lone task's preview becomes the next state, so its reducers run just once.
        state = run.state_after([task], writes, not alone or run.saves_at_exit)
        task.staged = state if alone else None
        task.routed = yield from route(task, state, context, driver)
    task.writes = writes


def route(task: Task, state: State, context: Context, driver: Driver) -> Steps[list[Target]]:
    """Ask a node's routers where to go from this state."""
    targets: list[Target] = []
    for action, read, branch in task.node.routers:
        if driver.is_async:
            choice = yield _call(task, action, context, read(state.values), is_router=True)
        else:
            choice = _call_now(task, action, context, read(state.values))
        if type(choice) is str and branch.ends is None and choice != START:
            targets.append(choice)
        else:
            targets += checked_targets(branch.targets(task.node.name, choice))
    return targets


def keep_output(task: Task) -> None:
    """If a task was cut off after its node returned, note the output so that it runs only once."""
    node, veil = task.node, task.run.veil
    is_cut_off = task.writes is None and not isinstance(task.error, Exception)
    if is_cut_off and task.output is not MISSING and node.graph is None and node.name != START:
        with suppress(PausepointError, TypeError):  # Running it again will report what is wrong.
            writes, goto = read_output(task.run.plan, task.output, task.run.plan.channels, "")
            up = [Command(graph=PARENT, update=w[0], goto=w[1]) for k, w in writes if k == PARENT]
            own = Command(update=veil.writes(writes), goto=veil.targets(goto))
            task.track().memo[_RETURNED] = [own, *up]
            task.is_saved = False


def enter(task: Task) -> Context:
    """A context of the task's own, so that what its node sets goes no further."""
    context = task.run.variables.copy()
    context.run(CURRENT_TASK.set, task)
    return context


def _call(task: Task, action: Action, context: Context, state: Any, is_router: bool) -> Call:
    injected = _injected(task, action) if action.injected else _NOTHING
    return Call(action, context, state, injected, task, is_router)


def _call_now(task: Task, action: Action, context: Context, state: Any) -> Any:
    if action.sync is None:
        raise TypeError(
            f"{action.name}() at node {task.node.name!r} is async, so this graph needs the async "
            "calls: ainvoke, astream, aupdate_state."
        )
    if action.injected:
        return context.run(action.sync, state, **_injected(task, action))
    return context.run(action.sync, state)


def _injected(task: Task, action: Action) -> dict[str, Any]:
    return {name: getattr(task, name) for name in action.injected}


def parent_command(written: list[Any]) -> ParentCommand:
    """The Commands that tasks wrote to `PARENT`, ready to be raised."""
    return ParentCommand(*(Command(update=update, goto=goto) for update, goto in written))
