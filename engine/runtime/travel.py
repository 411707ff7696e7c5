"""Finds the checkpoint that a config names, and branches from it if the thread has moved on.

This needs none of a graph's code, so it reaches subgraphs that a node calls in any way.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from time import time
from typing import TYPE_CHECKING, TypeAlias

from pausepoint.engine.checkpoint.namespaces import is_within, join_ns
from pausepoint.engine.checkpoint.records import CheckpointTuple, checkpoint_config, iso_time
from pausepoint.engine.checkpoint.tasks import PendingTask, Progress, Question, pending_tasks
from pausepoint.engine.checkpoint.writer import NamespaceWriter, Prepared, Step
from pausepoint.engine.constants import MISSING, NS_SEPARATOR, Config
from pausepoint.engine.errors import NotPausedError, UnknownCheckpointError
from pausepoint.engine.runtime.ledger import Ledger
from pausepoint.engine.runtime.marks import IdClock
from pausepoint.engine.runtime.subgraph import owner_of
from pausepoint.engine.runtime.task import Task

if TYPE_CHECKING:
    from pausepoint.engine.runtime.run import Run

Offered: TypeAlias = list[tuple[Question, Task]]
"""Questions that can be answered, each with the root task that keeps its answer."""


@dataclass
class Level:
    """One namespace on the way from the root graph to the checkpoint that was named."""

    ns: str
    lane: NamespaceWriter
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


def locate(ledger: Ledger, config: Config, root_only: bool = False) -> list[Level]:
    """The levels from the root down, each with a lane that stands at its checkpoint."""
    named = config["configurable"]
    ns = named.get("checkpoint_ns") or ""
    if root_only and ns:
        raise ValueError("New input goes to the root graph, but the config has a `checkpoint_ns`.")
    levels = [_open(ledger, ns, named.get("checkpoint_id"))]
    while levels[0].ns:
        inner = levels[0].require()
        parents = inner.metadata["parents"]
        outer_ns = max(parents, key=lambda each: (bool(each), each.count(NS_SEPARATOR)))
        owner = owner_of(inner) or levels[0].ns
        # An edit of the outer graph carries its tasks to a newer checkpoint than `parents` names.
        level = _open(ledger, outer_ns, None)
        if _owning_task(level, owner) is None:
            level = _open(ledger, outer_ns, parents[outer_ns])
        level.task = _owning_task(level, owner)
        levels.insert(0, level)
    if not named.get("checkpoint_id") and not is_current(levels):
        raise NotPausedError(
            f"Thread {ledger.thread_id!r} is no longer in subgraph {ns!r}. To go back there, name "
            "one of its checkpoints. Nothing was changed."
        )
    return levels


def _open(ledger: Ledger, ns: str, checkpoint_id: str | None) -> Level:
    lane = ledger.session.writer(ns)
    saved = head = lane.load() if ledger.found else None
    if head is not None and checkpoint_id not in (None, head.id):
        saved = lane.load(checkpoint_id)
    if saved is None and (ns or checkpoint_id):
        what = f"checkpoint {checkpoint_id!r}" if checkpoint_id else f"subgraph {ns!r}"
        raise UnknownCheckpointError(
            f"Thread {ledger.thread_id!r} has no {what}. Nothing was changed."
        )
    return Level(ns, lane, saved, head.id if head else None)


def _owning_task(level: Level, owner: str) -> PendingTask | None:
    owns = (t for t in level.tasks() if is_within(owner, join_ns(level.ns, f"{t.node}:{t.id}")))
    return next(owns, None)


def is_current(levels: list[Level]) -> bool:
    """Whether the named checkpoint is where the thread stands now."""
    unfinished = all(level.task and level.task.progress.writes is None for level in levels[:-1])
    return unfinished and all(level.is_head for level in levels)


def rewind(levels: list[Level], include_last: bool = True) -> list[Prepared]:
    """Make each level's checkpoint the head again, as a new one whose tasks start afresh.

    The task that leads down keeps its id, and so its subgraph's history.
    """
    parts: list[Prepared] = []
    parents: dict[str, str] = {}
    target_ns = levels[-1].ns
    for level in levels if include_last else levels[:-1]:
        kept = []
        if (leader := level.task) is not None:
            siblings = [t for t in level.tasks() if t.id != leader.id] if level.is_head else []
            level.task = leader._replace(progress=_outside(leader.progress, target_ns))
            kept = [*siblings, level.task]
        parts += _branch(level, kept, parents)
        parents = {**parents, level.ns: level.require().id}
    return parts


def _outside(progress: Progress, ns: str) -> Progress:
    """A task's progress without anything that happened in `ns`."""
    return Progress(
        questions={k: q for k, q in progress.questions.items() if not is_within(q.ns, ns)},
        gates=[gate for gate in progress.gates if not is_within(gate.ns, ns)],
        passed=progress.passed,
        ready=True,
    )


def _branch(level: Level, kept: list[PendingTask], parents: dict[str, str]) -> list[Prepared]:
    saved, clock = level.require(), IdClock()
    old = saved.checkpoint
    clock.stay_above(level.head_id or saved.id)
    notes = {k: v for k, v in old.get("notes", {}).items() if k in ("causes", "wide", "owner")}
    notes["task_ids"] = {repr(task.key): task.id for task in kept}
    step = Step(
        clock.next(), time(), "fork", saved.metadata["step"] + 1, {"parents": parents},
        old["channel_values"], old["channel_versions"], old["versions_seen"], (), {},
        old.get("pending_sends", []), old.get("triggered", []), [], notes, (),
    )  # fmt: skip
    progress = [stored for task in kept if (stored := task.progress.stored(task.id)).writes]
    parts = [level.lane.prepare(step)]
    if progress:
        parts.append(level.lane.prepare_writes(progress))
    level.head_id = step.id
    level.saved = CheckpointTuple(
        checkpoint_config(saved.config["configurable"]["thread_id"], level.ns, step.id),
        {**old, "id": step.id, "ts": iso_time(step.ts), "notes": notes, "results": []},
        {"source": "fork", "step": step.step, "parents": parents},
        saved.config,
        [(each.task_id, channel, value) for each in progress for channel, value in each.writes],
    )
    return parts


def first_questions(level: Level) -> list[tuple[Question, PendingTask]]:
    """What each task asked first, and so will ask again in a branch from this checkpoint."""
    return [
        (replace(question, answer=MISSING, replayed=True), task)
        for task in level.tasks()
        for question in list(task.progress.questions.values())[:1]
    ]


def offer(run: Run, levels: list[Level], asked: list[tuple[Question, PendingTask]]) -> Offered:
    """Give each of those questions to the branch's root task that will come to ask it."""
    by_key = {task.key: task for task in run.tasks}
    leader = levels[0].task
    return [(question, by_key[(leader or task).key]) for question, task in asked]
