"""`get_state` and `get_state_history`: stored checkpoints as a graph's user sees them."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from pausepoint.engine.checkpoint.namespaces import join_ns, node_path, shared_namespace
from pausepoint.engine.checkpoint.records import CheckpointTuple, TaskResult, checkpoint_config
from pausepoint.engine.checkpoint.saver import Saver
from pausepoint.engine.checkpoint.tasks import PendingTask
from pausepoint.engine.constants import ROOT, Config, is_internal
from pausepoint.engine.primitives import PregelTask, StateSnapshot
from pausepoint.engine.runtime.config import thread_id_of
from pausepoint.engine.runtime.edits.values import with_finished
from pausepoint.engine.runtime.outputs import as_result
from pausepoint.engine.runtime.run import Run, origin_of
from pausepoint.engine.runtime.state import State
from pausepoint.engine.runtime.task import listed, task_path

if TYPE_CHECKING:
    from pausepoint.engine.graph.compiled import CompiledStateGraph
    from pausepoint.engine.graph.plan import Plan


def _named(config: Config) -> tuple[str, str, str | None]:
    named = config["configurable"]
    return thread_id_of(config), named.get("checkpoint_ns") or "", named.get("checkpoint_id")


def _plan_at(graph: CompiledStateGraph, ns: str) -> Plan | None:
    """The plan of the graph that runs in a namespace, where the code shows which that is."""
    plan = graph.plan
    for name in node_path(ns):
        if (node := plan.nodes.get(name)) is None or node.subgraph is None:
            return None
        plan = node.subgraph.plan
    return plan


def get_state(graph: CompiledStateGraph, config: Config, subgraphs: bool) -> StateSnapshot:
    thread_id, ns, checkpoint_id = _named(config)
    saver = graph.require_saver()
    saved = saver.read_state(checkpoint_config(thread_id, ns, checkpoint_id))
    if saved is None:
        return StateSnapshot(
            {}, (), {"configurable": config["configurable"]}, None, None, None, (), ()
        )
    outcome = saver.read_outcome(saved.config) if checkpoint_id else None
    snapshot = _snapshot(saver, _plan_at(graph, ns), saved, outcome, is_live=not checkpoint_id)
    if subgraphs:
        tasks = [
            task._replace(state=get_state(graph, task.state, True))
            if isinstance(task.state, dict)
            else task
            for task in snapshot.tasks
        ]
        snapshot = snapshot._replace(tasks=tuple(tasks))
    return snapshot


def history(
    graph: CompiledStateGraph, config: Config, filter: dict[str, Any] | None, before: Config | None
) -> Iterator[StateSnapshot]:
    thread_id, ns, checkpoint_id = _named(config)
    saver, plan = graph.require_saver(), _plan_at(graph, ns)
    outcomes: dict[str, list[TaskResult]] = {}
    amended: set[str] = set()

    def note(saved: CheckpointTuple) -> None:
        if saved.parent_config is not None:
            parent_id = saved.parent_config["configurable"]["checkpoint_id"]
            if "amends" in saved.checkpoint.get("notes", {}):
                amended.add(parent_id)
            elif saved.metadata["source"] in ("loop", "update"):
                outcomes.setdefault(parent_id, []).extend(saved.checkpoint.get("results", ()))

    if before and (newer := saver.read(checkpoint_config(thread_id, ns, _named_id(before)))):
        note(newer)
    where = checkpoint_config(thread_id, ns, checkpoint_id)
    for saved in saver.read_history(where, filter=filter, before=before):
        note(saved)
        outcome = outcomes.pop(saved.id, None)
        if saved.id not in amended:
            if outcome is None and (filter or before or checkpoint_id):
                outcome = saver.read_outcome(saved.config)
            yield _snapshot(saver, plan, saved, outcome, is_live=False)


def _named_id(config: Config) -> str | None:
    checkpoint_id: str | None = config.get("configurable", {}).get("checkpoint_id")
    return checkpoint_id


def _snapshot(
    saver: Saver,
    plan: Plan | None,
    saved: CheckpointTuple,
    outcome: list[TaskResult] | None,
    is_live: bool,
) -> StateSnapshot:
    """With `is_live`, tasks that finished in an open step count as having run."""
    thread_id, ns, _ = _named(saved.config)
    pending = saver.get_tasks(saved)
    stored = saved.checkpoint["channel_values"]
    if plan is None:
        values = {key: value for key, value in stored.items() if not is_internal(key)}
        values = values.get(ROOT, values)
    else:
        state = State.restore(plan, stored)
        in_order = sorted(pending, key=lambda task: (isinstance(task.key, int), task.key))
        if is_live and (writes := [w for task in in_order for w in task.progress.writes or ()]):
            state = with_finished(state, writes)
        values = state.select(plan.state_keys)
    results: dict[Any, Any] = {key: writes for key, _, writes in outcome or ()}
    if not is_live:
        results = {task.key: task.progress.writes for task in pending} | results
    tasks = tuple(_task(plan, task, results.get(task.key), thread_id, ns) for task in pending)
    source, parent_id = origin_of(saved)
    parents = saved.metadata.get("parents")

    def config_of(checkpoint_id: str) -> Config:
        config = checkpoint_config(thread_id, ns, checkpoint_id)
        if parents:
            config["configurable"]["checkpoint_map"] = {**parents, ns: checkpoint_id}
        return config

    return StateSnapshot(
        values,
        tuple(task.node for task in pending if not is_live or task.progress.writes is None),
        config_of(saved.id),
        {**saved.metadata, "source": source},
        saved.checkpoint["ts"],
        config_of(parent_id) if parent_id else None,
        tasks,
        tuple(item for task in tasks for item in task.interrupts),
    )


def _task(plan: Plan | None, task: PendingTask, writes: Any, thread_id: str, ns: str) -> PregelTask:
    progress = task.progress
    has_ended = writes is not None
    writes = writes if has_ended else progress.writes
    if has_ended:
        asked = [progress.questions[key] for key in progress.latest if key in progress.questions]
    else:
        asked = progress.open
    node = plan.nodes.get(task.node) if plan else None
    inner = join_ns(ns, f"{task.node}:{task.id}")
    places = [question.ns for question in asked] + [g.ns for g in progress.gates if g.ns != ns]
    has_inner = any(place != inner for place in places) and not (node and node.graph)
    if node and node.subgraph and node.subgraph.checkpointer is True:
        inner = shared_namespace(inner)
    return PregelTask(
        task.id,
        task.node,
        task_path(task.key),
        progress.error,
        tuple(question.interrupt for question in asked),
        checkpoint_config(thread_id, inner) if has_inner or (node and node.subgraph) else None,
        None if writes is None else as_result(plan, writes) if plan else dict(writes),
    )


def preview(_root: Run, run: Run) -> StateSnapshot:
    """The snapshot that `get_state` would give once a run's prepared edits were stored."""
    writes = [write for task in run.tasks for write in task.writes or ()]
    tasks = tuple(
        _task(
            run.plan,
            PendingTask(task.id, task.key, task.node.name, task.track()),
            task.writes,
            run.thread_id or "",
            run.ns,
        )
        for task in listed(run.tasks)
    )
    return StateSnapshot(
        with_finished(run.frame.state, writes).select(run.plan.state_keys),
        tuple(task.node.name for task in listed(run.tasks) if task.writes is None),
        run.events.config_of(run.mark.id),
        {"source": run.source, "step": run.mark.step, **run.metadata},
        None,
        run.events.config_of(run.parent_id) if run.parent_id else None,
        tasks,
        tuple(item for task in tasks if task.result is None for item in task.interrupts),
    )
