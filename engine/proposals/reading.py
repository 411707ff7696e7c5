"""Finding the tasks that wait in a thread, at every level of its subgraphs."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache
from typing import Any

from pausepoint.engine.checkpoint.format import Question, marks_of
from pausepoint.engine.checkpoint.namespaces import is_within, join_ns, node_path
from pausepoint.engine.checkpoint.proposal import Proposal
from pausepoint.engine.checkpoint.records import CheckpointTuple, checkpoint_config
from pausepoint.engine.checkpoint.saver import Reader
from pausepoint.engine.checkpoint.tasks import PendingTask, waiting_gates
from pausepoint.engine.checkpoint.threads import Gate, Shape, Thread, shape_at
from pausepoint.engine.constants import MISSING, NS_SEPARATOR, is_internal
from pausepoint.engine.primitives import Send
from pausepoint.engine.proposals.making import WaitingTask, make_proposal
from pausepoint.engine.tuples import NamedTuple


class PendingStep(NamedTuple):
    """The unfinished step of one graph or subgraph."""

    state: Mapping[str, Any]
    tasks: Sequence[PendingTask]
    sends: Sequence[Send]
    marks: Sequence[str] = ()

    @classmethod
    def of(cls, saved: CheckpointTuple, tasks: Sequence[PendingTask]) -> PendingStep:
        values = saved.checkpoint["channel_values"]
        state = {key: value for key, value in values.items() if not is_internal(key)}
        return cls(state, tasks, saved.checkpoint.get("pending_sends", ()), marks_of(saved))


def read_proposal(reader: Reader, thread: Thread) -> Proposal | None:
    """The stored proposal of a thread that waits, or one derived from its checkpoints."""
    if thread.status in ("running", "done", "rejected"):
        return None
    if thread.proposal:
        return thread.proposal
    return make_proposal(thread.graph, waiting_tasks(reader, thread), since=thread.updated_at)


def waiting_tasks(
    reader: Reader, thread: Thread, checkpoint_id: str | None = None
) -> list[WaitingTask]:
    """What waits now or, with a `checkpoint_id`, what started from that root checkpoint."""

    def read(ns: str, checkpoint_id: str | None = None) -> PendingStep | None:
        saved = reader.inspect(checkpoint_config(thread.thread_id, ns, checkpoint_id))
        return saved and PendingStep.of(saved, reader.get_tasks(saved))

    root = read("", checkpoint_id or thread.checkpoint_id)
    gate = thread.gate if checkpoint_id in (None, thread.checkpoint_id) else None
    return tasks_under(root, gate, thread.shape, read) if root else []


def replayed_tasks(
    reader: Reader, thread: Thread, ns: str, checkpoint_id: str | None
) -> list[WaitingTask]:
    """What a replay starts at once: a checkpoint's tasks, and the questions that they asked."""
    saved = reader.inspect(checkpoint_config(thread.thread_id, ns, checkpoint_id))
    if saved is None:
        return []
    step = PendingStep.of(saved, reader.get_tasks(saved))
    tasks = [_waiting(step, ns, task, thread.shape) for task in step.tasks]
    return tasks + [
        WaitingTask(tuple(node_path(each.ns)), task.id, step.state, questions=[each.interrupt])
        for task in step.tasks
        for each in task.progress.questions.values()
    ]


def tasks_under(
    root: PendingStep,
    gate: Gate | None,
    shape: Shape | None,
    read: Callable[[str], PendingStep | None],
) -> list[WaitingTask]:
    """The innermost tasks that wait. `read` gives a subgraph's step, if it stores one.

    The root's tasks hold the questions and breakpoints of all the subgraphs under them.
    """
    unfinished = [task for task in root.tasks if task.progress.writes is None]
    gates = [each for each in waiting_gates(gate, unfinished) if each.ns]
    if not gates and not any(task.progress.questions for task in unfinished):
        return [_waiting(root, "", task, shape) for task in unfinished]
    step_at = cache(lambda ns: read(ns) if ns else root)
    found: list[WaitingTask] = []
    for task in unfinished:
        inside = [each for each in gates if is_within(each.ns, f"{task.node}:{task.id}")]
        under = [*_asking(task, step_at), *_held(task, inside, step_at, shape)]
        found += under or [_waiting(root, "", task, shape)]
    return found


def _asking(
    holder: PendingTask, step_at: Callable[[str], PendingStep | None]
) -> Iterator[WaitingTask]:
    by_asker: dict[str, list[Question]] = {}
    for question in holder.progress.open:
        asker = question.ns or f"{holder.node}:{holder.id}"
        by_asker.setdefault(asker, []).append(question)
    for asker, questions in by_asker.items():
        ns, _, task = asker.rpartition(NS_SEPARATOR)
        step = step_at(ns)
        task_id = task.partition(":")[2] or holder.id
        state = step.state if step else {}
        yield WaitingTask(
            tuple(node_path(asker)),
            task_id,
            state,
            questions=[question.interrupt for question in questions],
            is_edited=any(question.edited for question in questions),
            marks=step.marks if step else (),
        )


def _held(
    holder: PendingTask,
    gates: Sequence[Gate],
    step_at: Callable[[str], PendingStep | None],
    shape: Shape | None,
) -> Iterator[WaitingTask]:
    """The tasks that wait at the breakpoints of a task's subgraphs."""
    deeper = [gate.ns for gate in gates] + [question.ns for question in holder.progress.open]
    for ns, gate in {gate.ns: gate for gate in gates}.items():
        path, step = tuple(node_path(ns)), step_at(ns)
        tasks = [task for task in step.tasks if task.progress.writes is None] if step else []
        if step and tasks:
            for task in tasks:
                own = join_ns(ns, f"{task.node}:{task.id}")
                if not any(is_within(other, own) for other in deeper):
                    yield _waiting(step, ns, task, shape)
        elif not step and gate.reason == "before":
            yield from (WaitingTask((*path, node), holder.id, {}) for node in gate.nodes)
        else:
            # What goes on after a subgraph's last node is the node that ran the subgraph.
            yield WaitingTask(path, holder.id, step.state if step else {}, runs_tools=False)


def _waiting(step: PendingStep, ns: str, task: PendingTask, shape: Shape | None) -> WaitingTask:
    path = node_path(ns) if ns else ()
    shape = shape_at(shape, path)
    tool_nodes = shape.get("tool_nodes") if shape else None
    is_sent = isinstance(task.key, int) and task.key < len(step.sends)
    return WaitingTask(
        path=(*path, task.node),
        task_id=task.id,
        state=step.state,
        send=step.sends[int(task.key)].arg if is_sent else MISSING,
        runs_tools=task.node in tool_nodes if tool_nodes else None,
        marks=step.marks,
    )
