"""The engine's own stored layouts: a checkpoint's notes, and a task's progress.

Savers keep both as they are given. Every layout here only ever grows at its end, so that what an
earlier release stored is read by the same code.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, Final, TypeAlias, TypedDict, cast

from pausepoint.engine.checkpoint.records import (
    Checkpoint,
    CheckpointTuple,
    PendingWrite,
    Source,
    TaskKey,
    Write,
)
from pausepoint.engine.checkpoint.threads import Gate
from pausepoint.engine.checkpoint.writer import TaskWrites
from pausepoint.engine.constants import INTERRUPT, MISSING
from pausepoint.engine.primitives import Interrupt, Send
from pausepoint.engine.tuples import NamedTuple

Target: TypeAlias = str | Send

Causes: TypeAlias = dict[str, list[list[TaskKey]]]
"""For each node of the last step: the tasks that its Commands chose, and those its routers did."""


class Notes(TypedDict, total=False):
    """What a checkpoint holds for the engine, in plain msgpack types."""

    causes: Causes
    wide: bool
    """The step that led here had several tasks."""
    task_ids: dict[str, str]
    """By the `repr` of its key, the id of each task that was carried over from the parent."""
    gate: list[Any]
    """The breakpoint at which the run stopped here: see `gate_row`."""
    amends: list[Any]
    """This checkpoint stands in for its parent, whose `Origin` this is."""
    owner: str
    """In a namespace that several calls of a subgraph share, the call that made it."""
    usage: list[list[Any]]
    """The `NodeUsage` rows of the step that led here."""
    unsettled: list[str]
    """Keys that were changed in place, perhaps by a node that would change them again."""
    marks: list[str]
    """Which graph each node of the namespace called, unless all are themselves graphs."""


class Origin(NamedTuple):
    """A checkpoint's source and parent, as a snapshot gives them."""

    source: Source
    parent_id: str | None


def notes_of(checkpoint: Checkpoint) -> Notes:
    return cast(Notes, checkpoint.get("notes", {}))


def origin_of(saved: CheckpointTuple) -> Origin:
    if amends := notes_of(saved.checkpoint).get("amends"):
        return Origin(*amends)
    return Origin(saved.metadata["source"], parent_id_of(saved))


def parent_id_of(saved: CheckpointTuple) -> str | None:
    return saved.parent_config["configurable"]["checkpoint_id"] if saved.parent_config else None


def owner_of(saved: CheckpointTuple) -> str | None:
    return notes_of(saved.checkpoint).get("owner")


def marks_of(saved: CheckpointTuple | None) -> list[str]:
    return notes_of(saved.checkpoint).get("marks", []) if saved else []


def gate_row(gate: Gate) -> list[Any]:
    return [gate.reason, list(gate.nodes), gate.checkpoint_id]


def noted_gate(notes: Notes, ns: str) -> Gate | None:
    if "gate" not in notes:
        return None
    reason, nodes, checkpoint_id = notes["gate"]
    return Gate(reason, tuple(nodes), ns, checkpoint_id)


# The channels of a task's pending writes that are not keys of the state.
_ROUTES: Final = "__routes__"
_PROGRESS: Final = "__progress__"
_ERROR: Final = "__error__"
_CHANGES: Final = "__changes__"
_USAGE: Final = "__usage__"
_MEMO: Final = "__memo__"
_RESERVED: Final = frozenset((_ROUTES, _PROGRESS, _ERROR, _CHANGES, _USAGE, _MEMO, INTERRUPT))

# The keys of a task's memo that are the engine's.
MEMO_RETURNED: Final = "__returned__"
"""What the node returned, if the task was cut off before its routers had run."""
MEMO_FAILURE: Final = "__failure__"
"""The error that the node's error handler is dealing with, or `None` once that has failed too."""
MEMO_REMAINING: Final = "__remaining__"
"""The `RemainingSteps` that the node was first given. A resume has a new recursion limit."""
MEMO_CALL: Final = "__call__"
"""Followed by a slot: the digest of the input of a graph or `@task` that the node called."""
REPLACED: Final = "replaced"
"""Under a call's key followed by `?`: a call with other input was made in its place."""
MEMO_REFUSED: Final = "__refused__"
"""The node failed because a finished call came with other input, so a retry runs such calls."""
MEMO_EDITED: Final = "__edited__"
"""The state was edited after the node had made calls."""
MEMO_CHANGED: Final = "__changed__"
"""The keys that had been changed in place when the task finished, before its step was stored."""
MEMO_RAISED: Final = "__raised__"
"""Followed by a slot: each error of that `@task`, and whether the slot was open again after it."""
MEMO_RESULT: Final = "__result__"
"""Followed by a slot: what that `@task` returned. By a namespace: that graph has finished."""
_TASK_SLOT: Final = r"(?:[0-9a-f]*/)*([^|]+):\d+"
"""The calls that it is within, each in hex, then its name and its number."""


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
    """The state was edited after the question was asked."""
    replayed: bool = False
    """Answered in another branch: the answer waits for this branch to ask the same."""
    previous: Interrupt | None = None
    """The wording that was answered, if the node then asked this instead."""
    changes: int = 0
    """How many times in a row it has changed without an edit."""
    ignored: list[str] = field(default_factory=list)
    """The parts that its author lets change."""
    accepted: list[str] = field(default_factory=list)
    """The parts that a reviewer has let change."""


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
    usage: list[Any] = field(default_factory=list)
    """The seconds, input tokens and output tokens that it has used so far."""
    handled: bool = False
    """The node failed, and the writes are its error handler's."""

    @property
    def is_done(self) -> bool:
        return self.writes is not None

    @property
    def open(self) -> list[Question]:
        if self.is_done:
            return []
        return [question for question in self.questions.values() if question.answer is MISSING]

    @property
    def task_results(self) -> list[tuple[str, Any]]:
        """The name and the result of each finished `@task` that its node will go on with."""
        slots = (key.removeprefix(MEMO_RESULT) for key in self.memo if key.startswith(MEMO_RESULT))
        return [
            (named[1], self.memo[MEMO_RESULT + slot])
            for slot in slots
            if not self.is_done and (named := re.fullmatch(_TASK_SLOT, slot))
            if self.memo.get(f"{MEMO_CALL}{slot}?") != REPLACED
        ]

    @property
    def last_asked(self) -> list[Question]:
        return [self.questions[key] for key in self.latest if key in self.questions]

    @property
    def waiting(self) -> bool:
        return not self.is_done and not self.ready and bool(self.gates or self.open)

    def stored(self, task_id: str) -> TaskWrites:
        writes: list[Write] = []
        if self.writes is not None:
            writes += [*self.writes, (_ROUTES, [self.goto, self.routed, self.handled, self.usage])]
        elif self.usage:
            writes.append((_USAGE, self.usage))
        if self.error is not None:
            writes.append((_ERROR, self.error))
        if self.questions:
            writes += _question_writes(self.questions)
        memo = {} if self.is_done else self.memo
        if self.questions or self.gates or self.passed or memo:
            asked = [_question_row(question) for question in self.questions.values()]
            gates = [[reason, list(nodes), *place] for reason, nodes, *place in self.gates]
            writes.append((_PROGRESS, [asked, self.latest, gates, self.passed, self.ready, memo]))
        is_lasting = not self.is_done or self.questions or self.error
        return TaskWrites(task_id, writes, transient=not is_lasting)


def memo_writes(task_id: str, key: str, value: Any) -> TaskWrites:
    """One entry of a task's memo, stored on its own so that the others need not be stored again."""
    return TaskWrites(f"{task_id}/{key}", [(_MEMO, value)], transient=True)


def progress_by_task(pending_writes: Iterable[PendingWrite]) -> dict[str, Progress]:
    grouped: dict[str, list[Write]] = {}
    memos = []
    for task_id, channel, value in pending_writes:
        if channel == _MEMO:
            memos.append((*task_id.split("/", 1), value))
        else:
            grouped.setdefault(task_id, []).append((channel, value))
    found = {task_id: _read_progress(writes) for task_id, writes in grouped.items()}
    for task_id, key, value in memos:
        found.setdefault(task_id, Progress()).memo[key] = value
    return found


def _question_row(question: Question) -> list[Any]:
    row = [question.ns, question.slot, question.answer_type, question.edited, question.replayed]
    return row if question.answer is MISSING else [*row, question.answer]


def _question_writes(questions: dict[str, Question]) -> list[Write]:
    writes: list[Write] = [(INTERRUPT, [question.interrupt for question in questions.values()])]
    changes = {
        key: [question.previous, question.changes, question.ignored, question.accepted]
        for key, question in questions.items()
        if question.previous or question.ignored or question.accepted
    }
    return [*writes, (_CHANGES, changes)] if changes else writes


def _read_progress(writes: list[Write]) -> Progress:
    found = {channel: value for channel, value in writes if channel in _RESERVED}
    progress = Progress(error=found.get(_ERROR), usage=found.get(_USAGE, []))
    if _ROUTES in found:
        progress.writes = [write for write in writes if write[0] not in _RESERVED]
        progress.goto, progress.routed, *added = found[_ROUTES]
        if added:
            progress.handled, progress.usage = added
    if _PROGRESS in found:
        asked, progress.latest, gates, progress.passed, progress.ready, progress.memo = found[
            _PROGRESS
        ]
        progress.gates = [Gate(reason, tuple(nodes), *place) for reason, nodes, *place in gates]
        for item, row in zip(found.get(INTERRUPT, ()), asked, strict=True):
            ns, slot, answer_type, edited, replayed, *answer = row
            progress.questions[item.id] = Question(
                item, ns, slot, answer_type, answer[0] if answer else MISSING, edited, replayed
            )
        for key, row in found.get(_CHANGES, {}).items():
            question = progress.questions[key]
            question.previous, question.changes, question.ignored, question.accepted = row
    return progress
