"""The tasks of an unfinished step, and their progress as pending writes."""

from __future__ import annotations

from _blake2 import blake2b  # What hashlib gives, without the 2 ms that it takes to load OpenSSL.
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, Final, NamedTuple

from pausepoint.engine.checkpoint.records import Checkpoint, PendingWrite, TaskKey, Write
from pausepoint.engine.checkpoint.threads import Gate
from pausepoint.engine.checkpoint.writer import TaskWrites
from pausepoint.engine.constants import INTERRUPT, MISSING
from pausepoint.engine.primitives import Interrupt, Send

_ROUTES: Final = "__routes__"
_PROGRESS: Final = "__progress__"
_ERROR: Final = "__error__"

Target = str | Send


@dataclass(slots=True)
class Question:
    """A question, and its answer once it has one."""

    interrupt: Interrupt
    ns: str
    """The namespace of the task that asked: `node:task_id` at each level of subgraph."""
    slot: str = ""
    """Which of that task's `interrupt()` calls it was."""
    answer_type: str | None = None
    """The name of the Python type behind its `response_schema`, if that was given as a type."""
    answer: Any = MISSING
    edited: bool = False
    """The state was edited after the question was asked or, if it has an answer, answered."""
    replayed: bool = False
    """Answered in another branch: the answer waits for this branch to ask the same."""


@dataclass(slots=True)
class Progress:
    """How far a task has come. A task that runs a subgraph holds that subgraph's questions too."""

    writes: list[Write] | None = None
    """Its writes to the state, once it has finished."""
    goto: list[Target] = field(default_factory=list)
    """What its Commands chose."""
    routed: list[Target] = field(default_factory=list)
    """What its conditional edges chose."""
    questions: dict[str, Question] = field(default_factory=dict)
    latest: list[str] = field(default_factory=list)
    """The ids of the questions that it last stopped on."""
    gates: list[Gate] = field(default_factory=list)
    """Breakpoints at which its subgraphs wait."""
    passed: list[str] = field(default_factory=list)
    """Checkpoints of its subgraphs whose breakpoint a reviewer has approved."""
    ready: bool = False
    """A decision was made for it, so it runs even though something in it still waits."""
    error: str | None = None
    memo: dict[str, Any] = field(default_factory=dict)
    """What the node noted for its next start, such as the tool calls that it has already made."""

    @property
    def open(self) -> list[Question]:
        if self.writes is not None:
            return []
        return [question for question in self.questions.values() if question.answer is MISSING]

    @property
    def waiting(self) -> bool:
        return self.writes is None and not self.ready and bool(self.gates or self.open)

    def stored(self, task_id: str) -> TaskWrites:
        writes: list[Write] = []
        if self.writes is not None:
            writes += [*self.writes, (_ROUTES, [self.goto, self.routed])]
        if self.error is not None:
            writes.append((_ERROR, self.error))
        if self.questions:
            writes.append((INTERRUPT, [question.interrupt for question in self.questions.values()]))
        memo = self.memo if self.writes is None else {}
        if self.questions or self.gates or self.passed or memo:
            asked = [
                [q.ns, q.slot, q.answer_type, q.edited, q.replayed]
                + ([] if q.answer is MISSING else [q.answer])
                for q in self.questions.values()
            ]
            gates = [[reason, list(nodes), *place] for reason, nodes, *place in self.gates]
            writes.append((_PROGRESS, [asked, self.latest, gates, self.passed, self.ready, memo]))
        lasting = self.writes is None or self.questions or self.error
        return TaskWrites(task_id, writes, transient=not lasting)

    @classmethod
    def restore(cls, writes: list[Write]) -> Progress:
        special = (_ROUTES, _PROGRESS, _ERROR, INTERRUPT)
        found = {channel: value for channel, value in writes if channel in special}
        progress = cls(error=found.get(_ERROR))
        if _ROUTES in found:
            progress.writes = [write for write in writes if write[0] not in special]
            progress.goto, progress.routed = found[_ROUTES]
        if _PROGRESS in found:
            asked, progress.latest, gates, *rest = found[_PROGRESS]
            progress.passed, progress.ready, progress.memo = rest
            progress.gates = [Gate(why, tuple(nodes), *place) for why, nodes, *place in gates]
            for item, details in zip(found.get(INTERRUPT, ()), asked, strict=True):
                ns, slot, kind, edited, replayed, *answer = details
                progress.questions[item.id] = Question(
                    item, ns, slot, kind, answer[0] if answer else MISSING, edited, replayed
                )
        return progress


class PendingTask(NamedTuple):
    """A task that starts from a checkpoint. Its subgraph's namespace ends in `node:id`."""

    id: str
    key: TaskKey
    node: str
    progress: Progress


def waiting_gates(shown: Gate | None, tasks: Iterable[PendingTask]) -> tuple[Gate, ...]:
    """Every breakpoint that an approval lets through. A thread's record has only one, `shown`."""
    own = [shown] if shown and shown.reason != "question" else []
    held = (gate for task in tasks if task.progress.writes is None for gate in task.progress.gates)
    return tuple(dict.fromkeys(gate._replace(checkpoint_id="") for gate in (*own, *held)))


def node_of(target: Target) -> str:
    return target.node if isinstance(target, Send) else target


def is_question_id(key: Any) -> bool:
    return isinstance(key, str) and len(key) == 32 and not key.strip("0123456789abcdef")


def digest_of(data: bytes, size: int = 16) -> bytes:
    return blake2b(data, digest_size=size).digest()


def task_id(checkpoint_id: str, notes: dict[str, Any], key: TaskKey) -> str:
    """A task's id: the same on every retry, and across an edit that keeps the task."""
    if "task_ids" in notes and (kept := notes["task_ids"].get(repr(key))):
        return str(kept)
    text = digest_of(f"{checkpoint_id}{key!r}".encode()).hex()
    return f"{text[:8]}-{text[8:12]}-{text[12:16]}-{text[16:20]}-{text[20:]}"


def progress_by_task(pending_writes: Iterable[PendingWrite]) -> dict[str, Progress]:
    grouped: dict[str, list[Write]] = {}
    for task, channel, value in pending_writes:
        grouped.setdefault(task, []).append((channel, value))
    return {task: Progress.restore(writes) for task, writes in grouped.items()}


def pending_tasks(checkpoint: Checkpoint, writes: Iterable[PendingWrite]) -> list[PendingTask]:
    """Sends first, then the triggered nodes. This needs none of the graph's code."""
    progress = progress_by_task(writes)
    keyed: list[tuple[TaskKey, str]] = [
        *enumerate(send.node for send in checkpoint.get("pending_sends", ())),
        *((node, node) for node in checkpoint.get("triggered", ())),
    ]
    notes = checkpoint.get("notes", {})
    tasks = []
    for key, node in keyed:
        identity = task_id(checkpoint["id"], notes, key)
        tasks.append(PendingTask(identity, key, node, progress.get(identity) or Progress()))
    return tasks
