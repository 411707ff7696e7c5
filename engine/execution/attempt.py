"""One attempt at a task: its node, and then its routers."""

from __future__ import annotations

from contextlib import suppress
from contextvars import Context
from functools import partial
from operator import itemgetter
from time import perf_counter
from typing import Any

from pausepoint.engine.checkpoint.format import MEMO_RETURNED, Target
from pausepoint.engine.checkpoint.records import Write
from pausepoint.engine.constants import END, MISSING, PARENT, START
from pausepoint.engine.drivers.effects import (
    CallAsync,
    CallOnThread,
    Driver,
    Effect,
    Steps,
    Wait,
)
from pausepoint.engine.errors import (
    GraphInterrupt,
    ParentCommand,
    PausepointError,
    Refusal,
)
from pausepoint.engine.execution.run import CURRENT_SCOPE, Run, Start, TaskScope
from pausepoint.engine.execution.runtime import injected
from pausepoint.engine.persistence.untracked import UntrackedFilter
from pausepoint.engine.primitives import Command
from pausepoint.engine.proposals.conversations import with_results
from pausepoint.engine.superstep.handoff import settled
from pausepoint.engine.superstep.outputs import checked_targets, read_output
from pausepoint.engine.superstep.position import Position
from pausepoint.engine.superstep.state import State
from pausepoint.engine.superstep.task import Done, Failed, Task, Waiting
from pausepoint.engine.topology.actions import Action
from pausepoint.engine.topology.plan import Graph, Node

_NO_KEYWORDS: dict[str, Any] = {}


def attempt(scope: TaskScope, node: Node, driver: Driver, alone: bool) -> Steps[None]:
    run, task = scope.run, scope.task
    position, recorder = run.position, run.recorder
    variables = run.variables.copy()  # The task's own, so that what its node sets goes no further.
    variables.run(CURRENT_SCOPE.set, scope)
    started = 0 if recorder is None else perf_counter()
    try:
        try:
            if node.graph is not None:
                output = yield from _graph_call(scope, node, node.graph, driver)
            elif task.progress is not None and MEMO_RETURNED in task.progress.memo:
                output = task.progress.memo.pop(MEMO_RETURNED)
            elif driver.is_async and node.name != START:
                output = yield _node_call(scope, node, variables)
            else:
                output = _call_here(scope, node.action, variables, position.input_of(task))
        except ParentCommand as raised:
            task.is_handed_up = True
            output = [Command(update=each.update, goto=each.goto) for each in raised.commands]
        except (Exception, GraphInterrupt, BaseExceptionGroup):
            yield from wait_for_calls(scope, driver)
            raise
        if scope.calls:
            yield from wait_for_calls(scope, driver)
        if scope.pauses:
            raise GraphInterrupt  # The node caught a pause, and must not go on without an answer.
        task.returned = output
        plan = position.plan
        is_plain = type(output) is dict and not plan.is_root and plan.named_keys.issuperset(output)
        done = (
            Done(node, [*output.items()], (), ()) if is_plain else _read_result(run, node, output)
        )
        if run.handoff is not None and node.name != START and plan.settlers:
            done.writes = settled(plan, done.writes)
        if node.routers and not (position.leaves_for_parent and PARENT in dict(done.writes)):
            # A lone task's preview becomes the next state, so its reducers run just once.
            is_shared = not alone or (recorder is not None and not recorder.stores_every_step)
            state = position.state_after((task,), done.writes, is_shared)
            task.preview = state if alone else None
            done.routed = yield from _route(scope, node, state, variables, driver)
        task.finish(done)
    except (GraphInterrupt, BaseExceptionGroup) as stopped:
        raise _as_one_pause(scope, stopped) from None
    except BaseException:
        for future in scope.calls:
            future.cancel()
        raise
    finally:
        scope.made_config = None
        if recorder is not None:
            task.seconds += perf_counter() - started


def wait_for_calls(scope: TaskScope, driver: Driver) -> Steps[None]:
    """A `@task` that is under way ends before its caller does, so that its result is kept."""
    wakeup = driver.wakeup()
    for future in scope.calls:  # A running call may add more.
        if not future.done():
            future.add_done_callback(lambda _: wakeup.set())
        while not future.done():
            yield Wait(wakeup)
        if not future.cancelled():
            future.exception()  # The node has had its chance to look, so asyncio need not warn.


def _as_one_pause(scope: TaskScope, stopped: BaseException) -> BaseException:
    """All the pauses of an attempt, of which a node that works in parallel lets out only one."""
    # Their tracebacks lead back to them and to the scope, and would keep the run's state alive.
    pauses = [pause.with_traceback(None) for _, pause in sorted(scope.pauses, key=itemgetter(0))]
    scope.pauses = []
    if refusals := [pause.error for pause in pauses if isinstance(pause, Refusal)]:
        return refusals[0]
    if isinstance(stopped, GraphInterrupt):
        pauses.append(stopped)
    elif isinstance(stopped, BaseExceptionGroup):
        paused, errors = stopped.split(GraphInterrupt)
        if errors is not None:
            return stopped if paused is None else errors
    asked = {item.id: item for pause in pauses for item in pause.interrupts}
    gates = dict.fromkeys(gate for pause in pauses for gate in pause.gates)
    return GraphInterrupt([*asked.values()], [*gates])


def _read_result(run: Run, node: Node, output: Any) -> Done:
    plan = run.position.plan
    writes, goto = read_output(plan, output, plan.channels, f"node {node.name!r}")
    if PARENT in dict(writes):
        if run.parent is None:
            raise parent_command(writes)
        run.position.leaves_for_parent = True
    return Done(node, writes, goto, ())


def parent_command(writes: list[Write]) -> ParentCommand:
    """The Commands that tasks wrote to `PARENT`, ready to be raised.

    The step's other writes end with it, but for the results of tool calls made beside a hand-off.
    """
    written = (value for key, value in writes if key == PARENT)
    return ParentCommand(*(Command(update=with_results(u, writes), goto=to) for u, to in written))


def _route(
    scope: TaskScope, node: Node, state: State, variables: Context, driver: Driver
) -> Steps[list[Target]]:
    position = scope.run.position
    plan = position.plan
    values = (
        position.with_managed(state, position.remaining_steps) if plan.managed else state.values
    )
    targets: list[Target] = []
    for action, read, branch in node.routers:
        if driver.is_async and action.may_block:
            choice = yield _router_call(scope, action, variables, read(values))
        else:
            choice = _call_here(scope, action, variables, read(values))
        if type(choice) is str and branch.ends is None and (choice in plan.nodes or choice == END):
            targets.append(choice)
        else:
            chosen = branch.targets(node.name, choice)
            targets += checked_targets(plan, chosen, f"the router after {node.name!r}")
    if scope.pauses:
        raise GraphInterrupt
    return targets


def ask_routers(
    position: Position, task: Task, state: State, driver: Driver
) -> Steps[list[Target]]:
    """Where a task's routers would go from a state. An edit asks this, and nothing is stored."""
    run = Run(position.context._replace(is_stored=False, root_task=None))
    run.begin(Start(position))
    # On a task of its own, a router that asks a question finds no answer and leaves no trace.
    scope = TaskScope(run, Task(task.ref, task.node, task.key, task.arg))
    run.variables.run(CURRENT_SCOPE.set, scope)
    return _route(scope, task.node, state, run.variables, driver)


def _call_here(scope: TaskScope, action: Action, variables: Context, state: Any) -> Any:
    if action.sync is None:
        raise TypeError(
            f"{action.name}() at node {scope.task.node.name!r} is async, so this graph needs the "
            "async calls: ainvoke, astream, aupdate_state."
        )
    if action.injected:
        return variables.run(action.sync, state, **injected(action.injected, scope))
    return variables.run(action.sync, state)


def _graph_call(scope: TaskScope, node: Node, graph: Graph, driver: Driver) -> Steps[Any]:
    steps = graph.run_as_node(scope, driver)
    if node.timeout is None:
        return steps
    from pausepoint.engine.execution.timeouts import limited_steps

    return limited_steps(scope, node.name, node.timeout, steps)


def _node_call(scope: TaskScope, node: Node, variables: Context) -> Effect:
    action, task = node.action, scope.task
    state = scope.run.position.input_of(task)
    if (function := action.coroutine) is None:

        def call() -> Any:
            task.returned = _call_here(scope, action, variables, state)
            return task.returned

        return CallOnThread(call, scope.run.jobs)
    if node.timeout is not None:
        from pausepoint.engine.execution.timeouts import limited

        function = partial(limited, scope, node.name, node.timeout, function)
    keywords = injected(action.injected, scope) if action.injected else _NO_KEYWORDS
    return CallAsync(function, state, keywords, variables)


def _router_call(scope: TaskScope, action: Action, variables: Context, state: Any) -> Effect:
    if action.coroutine is None:
        call = partial(_call_here, scope, action, variables, state)
        return CallOnThread(call, scope.run.jobs, is_often_quick=True)
    return CallAsync(action.coroutine, state, injected(action.injected, scope), variables)


def keep_output(position: Position, task: Task) -> None:
    """If a task was cut off after its node returned, note the output so that it runs only once."""
    node, outcome, plan = task.node, task.outcome, position.plan
    has_failed = type(outcome) is Failed and isinstance(outcome.error, Exception)
    if task.is_done or has_failed or type(outcome) is Waiting or task.returned is MISSING:
        return
    if task.graph is not None or node.name == START:
        return
    with suppress(PausepointError, TypeError):  # Running it again will report what is wrong.
        writes, goto = read_output(plan, task.returned, plan.channels, "")
        untracked = UntrackedFilter(plan)
        own = Command(update=untracked.writes(writes), goto=untracked.targets(goto))
        for_parent = [value for key, value in writes if key == PARENT]
        up = [Command(graph=PARENT, update=update, goto=to) for update, to in for_parent]
        task.remember(MEMO_RETURNED, [own, *up])
