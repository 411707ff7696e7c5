"""How a run writes checkpoints to one namespace of a thread.

Writing has two halves. `prepare` encodes, touches no database, and leaves the caller free to go
on changing the values. `commit` stores any number of prepared parts in one transaction.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any, TypeAlias

from pausepoint.engine.checkpoint.baseline import Baseline
from pausepoint.engine.checkpoint.records import CheckpointTuple, Source, TaskResult, Write
from pausepoint.engine.checkpoint.threads import Decision
from pausepoint.engine.primitives import Send
from pausepoint.engine.tuples import NamedTuple

Prepared: TypeAlias = Any
"""Encoded data on its way to `commit`. Only the session that made it looks inside."""


@dataclass(slots=True, eq=False, repr=False)
class Step:
    """A new checkpoint, with what changed since the writer's previous one, which is its parent.

    The containers are the run's own: a writer reads them during `prepare` and keeps none.
    """

    id: str
    ts: float
    source: Source
    step: int
    metadata: dict[str, Any]
    """All but `source` and `step`. One run passes the same, unchanged object at every step."""
    values: dict[str, Any]
    versions: dict[str, int]
    seen: dict[str, dict[str, int]]
    changed: Collection[str]
    """Channels with a new value or version. One that is not in `values` has been emptied."""
    seen_changed: Mapping[str, dict[str, int] | None]
    """The part of `seen` that changed. None stands for a node that is no longer in it."""
    sends: list[Send]
    triggered: list[str]
    results: list[TaskResult]
    notes: dict[str, Any]
    trusted: Collection[str]
    """Lists whose reducer leaves old items alone: one not in `results` is unchanged if it `is`."""
    may_rest: bool = True
    """Whether the run may pause or end here."""


class TaskWrites(NamedTuple):
    """The progress of one task of an unfinished step. It replaces that task's earlier writes."""

    task_id: str
    writes: list[Write]
    transient: bool
    """May be dropped when the writer stores a `"loop"` step with results, which repeat these."""


class LoadedList:
    """A conversation as a run was given it. While it is unchanged, nothing need read it again."""

    items: list[Any]
    baseline: Baseline
    """Only a copy may be moved on."""
    digest: tuple[int, str] = (0, "")
    """Kept for the calls that are given it: how many of its items were digested, and the result."""

    def is_start_of(self, items: list[Any]) -> bool:
        own = self.items
        return items[0] is own[0] and self.baseline.holds(items[: len(own)], exactly=True)


class NamespaceWriter(ABC):
    """A position in one namespace of a claimed thread. One thread of control uses it at a time."""

    unloaded: Mapping[str, str]
    """After `load`: the class of a `StoredObject`, by each channel, Send or write that has one."""

    baselines: Mapping[str, Baseline] = MappingProxyType({})
    """After `load`: those of the channels for which the writer has one at hand."""

    @abstractmethod
    def fingerprint(self, value: Any) -> bytes:
        """What differs whenever the value's stored form does, or raise `UnstorableValueError`."""

    def baseline_of(self, value: Any) -> Baseline:
        if loaded := self.loaded_start(value):
            (baseline := loaded.baseline.copy()).follow(value)
            return baseline
        return Baseline(value, self.fingerprint)

    def loaded_start(self, value: Any) -> LoadedList | None:
        """The conversation that a list starts with, if any writer of the session loaded that."""
        return None

    @abstractmethod
    def load(self, checkpoint_id: str | None = None) -> CheckpointTuple | None:
        """Move to a checkpoint, by default the newest, and return values that nobody else holds.

        A writer that has loaded nothing starts a history: its first step has no parent. The
        checkpoint's `results` may be left out.
        """

    @abstractmethod
    def mutated_in_place(self, values: Mapping[str, Any]) -> list[str]:
        """Which of these channels no longer encode to what the writer last loaded or prepared."""

    @abstractmethod
    def prepare(
        self, step: Step, decision: Decision | None = None, edited: Collection[str] = ()
    ) -> Prepared:
        """Encode a step and move to it, or raise `UnstorableValueError` and stay.

        `decision` is logged with it, with the old and new values of the `edited` channels as its
        `before` and `after`.
        """

    @abstractmethod
    def prepare_writes(self, tasks: Sequence[TaskWrites]) -> Prepared:
        """Encode pending writes for the writer's checkpoint, or raise `UnstorableValueError`."""
