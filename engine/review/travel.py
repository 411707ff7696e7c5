"""Finds the checkpoint that a config names, and branches from it if the thread has moved on.

This needs none of a graph's code, so it reaches subgraphs that a node calls in any way.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from time import time
from typing import Any, TypeAlias

from pausepoint.engine.checkpoint.format import MEMO_CALL, Progress, Question, owner_of
from pausepoint.engine.checkpoint.namespaces import is_within, join_ns
from pausepoint.engine.checkpoint.records import CheckpointTuple, checkpoint_config, iso_time
from pausepoint.engine.checkpoint.tasks import PendingTask, pending_tasks
from pausepoint.engine.checkpoint.writer import NamespaceWriter, Step
from pausepoint.engine.constants import MISSING, NS_SEPARATOR, Config
from pausepoint.engine.errors import NotPausedError, UnknownCheckpointError
from pausepoint.engine.persistence.transaction import ThreadTransaction
from pausepoint.engine.superstep.ids import CheckpointIds
from pausepoint.engine.superstep.position import Position
from pausepoint.engine.superstep.task import Task

_INHERITED_NOTES = ("causes", "wide", "owner", "marks")

Offered: TypeAlias = list[tuple[Question, Task]]
"""Questions that can be answered, each with the root task that keeps its answer."""


@dataclass(eq=False, repr=False)
class Level:
    """One namespace on the way from the root graph to the checkpoint that was named."""

    ns: str
    writer: NamespaceWriter
    saved: CheckpointTuple | None
    head_id: str | None
    task: PendingTask | None = None
    """The task that runs the next level."""

    def require(self) -> CheckpointTuple:
        assert self.saved is not None
        return self.saved

    @property
    def is_head(self) -> bool:
        return self.saved is None or self.saved.id == self.head_id

    def tasks(self) -> list[PendingTask]:
        saved = self.require()
        return pending_tasks(saved.checkpoint, saved.pending_writes or ())


def locate(transaction: ThreadTransaction, config: Config) -> list[Level]:
    """The levels from the root down, each with a writer that stands at its checkpoint."""
    named = config["configurable"]
    ns = named.get("checkpoint_ns") or ""
    levels = [_open(transaction, ns, named.get("checkpoint_id"))]
    while levels[0].ns:
        inner = levels[0].require()
        parents = inner.metadata["parents"]
        outer_ns = max(parents, key=lambda each: (bool(each), each.count(NS_SEPARATOR)))
        owner = owner_of(inner) or levels[0].ns
        # An edit of the outer graph carries its tasks to a newer checkpoint than `parents` names.
        level = _open(transaction, outer_ns, None)
        if _owning_task(level, owner) is None:
            level = _open(transaction, outer_ns, parents[outer_ns])
        level.task = _owning_task(level, owner)
        levels.insert(0, level)
    if not named.get("checkpoint_id") and not is_current(levels):
        raise NotPausedError(
            f"Thread {transaction.thread_id!r} is no longer in subgraph {ns!r}. To go back "
            "there, name one of its checkpoints. Nothing was changed."
        )
    return levels


def _open(transaction: ThreadTransaction, ns: str, checkpoint_id: str | None) -> Level:
    writer = transaction.session.writer(ns)
    saved = head = writer.load() if transaction.found else None
    if head is not None and checkpoint_id not in (None, head.id):
        saved = writer.load(checkpoint_id)
    if saved is None and (ns or checkpoint_id):
        what = f"checkpoint {checkpoint_id!r}" if checkpoint_id else f"subgraph {ns!r}"
        raise UnknownCheckpointError(
            f"Thread {transaction.thread_id!r} has no {what}. Nothing was changed."
        )
    return Level(ns, writer, saved, head.id if head else None)


def _owning_task(level: Level, owner: str) -> PendingTask | None:
    owns = (t for t in level.tasks() if is_within(owner, join_ns(level.ns, f"{t.node}:{t.id}")))
    return next(owns, None)


def is_current(levels: list[Level]) -> bool:
    """Whether the named checkpoint is where the thread stands now."""
    unfinished = all(level.task and not level.task.progress.is_done for level in levels[:-1])
    return unfinished and all(level.is_head for level in levels)


def rewind(transaction: ThreadTransaction, levels: list[Level], include_last: bool = True) -> None:
    """Make each level's checkpoint the head again, as a new one whose tasks start afresh.

    The task that leads down keeps its id, and so its subgraph's history.
    """
    parents: dict[str, str] = {}
    target_ns = levels[-1].ns
    for level in levels if include_last else levels[:-1]:
        kept = []
        if (leader := level.task) is not None:
            siblings = [t for t in level.tasks() if t.id != leader.id] if level.is_head else []
            level.task = leader._replace(progress=_outside(leader.progress, target_ns))
            kept = [*siblings, level.task]
        _branch(transaction, level, kept, parents)
        parents = {**parents, level.ns: level.require().id}


def _outside(progress: Progress, ns: str) -> Progress:
    """A task's progress without anything that happened in `ns`."""
    return Progress(
        questions={k: q for k, q in progress.questions.items() if not is_within(q.ns, ns)},
        gates=[gate for gate in progress.gates if not is_within(gate.ns, ns)],
        passed=progress.passed,
        ready=True,
        memo={key: value for key, value in progress.memo.items() if key.startswith(MEMO_CALL)},
    )


def _branch(
    transaction: ThreadTransaction, level: Level, kept: list[PendingTask], parents: dict[str, str]
) -> None:
    saved = level.require()
    old, number = saved.checkpoint, saved.metadata["step"] + 1
    notes: dict[str, Any] = {
        name: note for name, note in old.get("notes", {}).items() if name in _INHERITED_NOTES
    }
    notes["task_ids"] = {repr(task.key): task.id for task in kept}
    step = Step(
        id=CheckpointIds(level.ns, level.head_id, saved.id).next(number),
        ts=time(),
        source="fork",
        step=number,
        metadata={"parents": parents},
        values=old["channel_values"],
        versions=old["channel_versions"],
        seen=old["versions_seen"],
        changed=(),
        seen_changed={},
        sends=old.get("pending_sends", []),
        triggered=old.get("triggered", []),
        results=[],
        notes=notes,
        trusted=(),
    )
    transaction.add(level.writer.prepare(step))
    if progress := [stored for task in kept if (stored := task.progress.stored(task.id)).writes]:
        transaction.add(level.writer.prepare_writes(progress))
    level.head_id = step.id
    level.saved = CheckpointTuple(
        checkpoint_config(saved.config["configurable"]["thread_id"], level.ns, step.id),
        {**old, "id": step.id, "ts": iso_time(step.ts), "notes": notes, "results": []},
        {"source": "fork", "step": step.step, "parents": parents},
        saved.config,
        [(each.task_id, channel, value) for each in progress for channel, value in each.writes],
    )


def first_questions(level: Level) -> list[tuple[Question, PendingTask]]:
    """What each task asked first, and so will ask again in a branch from this checkpoint."""
    return [
        (replace(question, answer=MISSING, replayed=True), task)
        for task in level.tasks()
        for question in list(task.progress.questions.values())[:1]
    ]


def offer(
    position: Position, levels: list[Level], asked: list[tuple[Question, PendingTask]]
) -> Offered:
    """Give each of those questions to the branch's root task that will come to ask it."""
    by_key = {task.key: task for task in position.tasks}
    leader = levels[0].task
    return [(question, by_key[(leader or task).key]) for question, task in asked]
