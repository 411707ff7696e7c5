"""`get_state` and `get_state_history`: stored checkpoints as a graph's user sees them."""

from collections.abc import Iterator
from typing import Any

from pausepoint.engine.checkpoint.format import Origin, marks_of, notes_of, origin_of, parent_id_of
from pausepoint.engine.checkpoint.namespaces import (
    call_around,
    join_ns,
    node_path,
    shared_namespace,
    snapshot_config,
)
from pausepoint.engine.checkpoint.records import (
    CheckpointTuple,
    TaskResult,
    Write,
    checkpoint_config,
)
from pausepoint.engine.checkpoint.saver import Saver
from pausepoint.engine.checkpoint.tasks import PendingTask
from pausepoint.engine.config import thread_id_of
from pausepoint.engine.constants import ROOT, Config, is_internal
from pausepoint.engine.persistence.recorder import Recorder
from pausepoint.engine.primitives import PregelTask, StateSnapshot
from pausepoint.engine.superstep.outputs import as_result
from pausepoint.engine.superstep.state import State
from pausepoint.engine.superstep.task import task_path
from pausepoint.engine.topology.marks import plan_at
from pausepoint.engine.topology.plan import Graph, Plan
from pausepoint.engine.tuples import NamedTuple


class _Subject(NamedTuple):
    """What a snapshot is made from, whether it is stored or only previewed."""

    thread_id: str
    ns: str
    id: str
    origin: Origin
    metadata: dict[str, Any]
    created_at: str | None
    values: dict[str, Any]
    tasks: list[PendingTask]


def _stored(saver: Saver, saved: CheckpointTuple) -> _Subject:
    thread_id, ns, _ = _named(saved.config)
    return _Subject(
        thread_id=thread_id,
        ns=ns,
        id=saved.id,
        origin=origin_of(saved),
        metadata=dict(saved.metadata),
        created_at=saved.checkpoint["ts"],
        values=saved.checkpoint["channel_values"],
        tasks=saver.get_tasks(saved),
    )


def preview(recorder: Recorder) -> StateSnapshot:
    """The snapshot that `get_state` would give once a recorder's edits were committed."""
    position, context = recorder.position, recorder.context
    tasks = [
        PendingTask(task.id, task.key, task.node.name, recorder.progress_of(task))
        for task in position.listed()
    ]
    subject = _Subject(
        thread_id=recorder.transaction.thread_id,
        ns=context.ns,
        id=position.ref.id,
        origin=recorder.origin,
        metadata={"step": position.ref.step, **context.metadata},
        created_at=None,
        values=position.channel_values(),
        tasks=tasks,
    )
    return _snapshot(position.plan, subject, None, is_live=True)


def _named(config: Config) -> tuple[str, str, str | None]:
    named = config["configurable"]
    return thread_id_of(config), named.get("checkpoint_ns") or "", named.get("checkpoint_id")


def plan_of(graph: Graph, saved: CheckpointTuple) -> Plan | None:
    """The plan of the graph that stored a checkpoint, where the code shows which that is."""
    return plan_at(graph.plan, node_path(_named(saved.config)[1]), marks_of(saved))


def get_state(graph: Graph, config: Config, subgraphs: bool) -> StateSnapshot:
    thread_id, ns, checkpoint_id = _named(config)
    saver = graph.require_saver()
    saved = saver.read_state(checkpoint_config(thread_id, ns, checkpoint_id))
    if saved is None:
        return StateSnapshot(
            {}, (), {"configurable": config["configurable"]}, None, None, None, (), ()
        )
    outcome = saver.read_outcome(saved.config) if checkpoint_id else None
    snapshot = _snapshot(
        plan_of(graph, saved), _stored(saver, saved), outcome, is_live=not checkpoint_id
    )
    if subgraphs:
        tasks = [
            task._replace(state=get_state(graph, task.state, True))
            if isinstance(task.state, dict)
            else task
            for task in snapshot.tasks
        ]
        snapshot = snapshot._replace(tasks=tuple(tasks))
    return snapshot


def finished_values(graph: Graph, config: Config) -> dict[str, Any]:
    """Each key that tasks wrote without ending a checkpoint's step, with those writes in it."""
    saver = graph.require_saver()
    if (saved := saver.read_state(config)) is None or (plan := plan_of(graph, saved)) is None:
        return {}
    subject = _stored(saver, saved)
    written = {key for task in subject.tasks for key, _ in task.progress.writes or ()}
    values = _state(plan, subject, is_live=True).values if written else {}
    return {key: value for key, value in values.items() if key in written}


def history(
    graph: Graph, config: Config, filter: dict[str, Any] | None, before: Config | None
) -> Iterator[StateSnapshot]:
    thread_id, ns, checkpoint_id = _named(config)
    saver = graph.require_saver()
    outcomes: dict[str, list[TaskResult]] = {}
    amended: set[str] = set()

    def note(saved: CheckpointTuple) -> None:
        if (parent_id := parent_id_of(saved)) is not None:
            if "amends" in notes_of(saved.checkpoint):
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
            yield _snapshot(plan_of(graph, saved), _stored(saver, saved), outcome, is_live=False)


def _named_id(config: Config) -> str | None:
    checkpoint_id: str | None = config.get("configurable", {}).get("checkpoint_id")
    return checkpoint_id


def _snapshot(
    plan: Plan | None, subject: _Subject, outcome: list[TaskResult] | None, is_live: bool
) -> StateSnapshot:
    """With `is_live`, tasks that finished in an open step count as having run."""
    results: dict[Any, Any] = {key: writes for key, _, writes in outcome or ()}
    if not is_live:
        results = {task.key: task.progress.writes for task in subject.tasks} | results
    tasks = tuple(_task(plan, subject, task, results.get(task.key)) for task in subject.tasks)
    source, parent_id = subject.origin

    def config_of(checkpoint_id: str) -> Config:
        parents = subject.metadata.get("parents")
        return snapshot_config(subject.thread_id, subject.ns, checkpoint_id, parents)

    return StateSnapshot(
        values=_values(plan, subject, is_live),
        next=tuple(task.node for task in subject.tasks if not (is_live and task.progress.is_done)),
        config=config_of(subject.id),
        metadata={**subject.metadata, "source": source},
        created_at=subject.created_at,
        parent_config=config_of(parent_id) if parent_id else None,
        tasks=tasks,
        interrupts=tuple(item for task in tasks for item in task.interrupts),
    )


def _values(plan: Plan | None, subject: _Subject, is_live: bool) -> Any:
    if plan is None:
        values = {key: value for key, value in subject.values.items() if not is_internal(key)}
        return values.get(ROOT, values)
    return _state(plan, subject, is_live).select(plan.state_keys)


def _state(plan: Plan, subject: _Subject, is_live: bool) -> State:
    state = State.restore(plan, subject.values)
    if is_live and (finished := [task for task in subject.tasks if task.progress.writes]):
        finished.sort(key=lambda task: (isinstance(task.key, int), task.key))
        state = state.with_finished(w for task in finished for w in task.progress.writes or ())
    return state


def _task(
    plan: Plan | None, subject: _Subject, task: PendingTask, result: list[Write] | None
) -> PregelTask:
    """`result` is what the task wrote, if its step has ended."""
    progress = task.progress
    asked = progress.open if result is None else progress.last_asked
    writes = progress.writes if result is None else result
    node = plan.nodes.get(task.node) if plan else None
    inner = join_ns(subject.ns, f"{task.node}:{task.id}")
    places = [each.ns for each in asked if each.ns != inner]
    places += [gate.ns for gate in progress.gates if gate.ns != subject.ns]
    subgraph = node.subgraph if node else None
    if subgraph and subgraph.checkpointer is True:
        inner = shared_namespace(inner)
    elif places:
        inner = call_around(places[0], inner)
    return PregelTask(
        id=task.id,
        name=task.node,
        path=task_path(task.key),
        error=progress.error,
        interrupts=tuple(question.interrupt for question in asked),
        state=checkpoint_config(subject.thread_id, inner)
        if subgraph or (places and not (node and node.graph))
        else None,
        result=None if writes is None else as_result(plan, writes) if plan else dict(writes),
    )
