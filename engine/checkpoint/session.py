"""How a run writes to a thread that it has claimed.

Writing has two halves. `prepare` encodes, touches no database, and leaves the caller free to go
on changing the values. `commit` stores any number of prepared parts in one transaction.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

from pausepoint.engine.checkpoint.records import CheckpointTuple, Source, TaskResult, Write
from pausepoint.engine.checkpoint.threads import Decision, Thread
from pausepoint.engine.primitives import Send

Prepared: TypeAlias = Any
"""Encoded data on its way to `commit`. Only the session that made it looks inside."""


@dataclass(slots=True)
class Step:
    """A new checkpoint, with what changed since the lane's previous one, which is its parent.

    The containers are the run's own: a lane reads them during `prepare` and keeps none.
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
    """May be dropped when the lane stores a `"loop"` step with results, which repeat these."""


class Lane(ABC):
    """A position in one namespace of a claimed thread. One thread of control uses it at a time."""

    unloaded: Mapping[str, str]
    """After `load`: the class of a `StoredObject`, by each channel, Send or write that has one."""

    @abstractmethod
    def load(self, checkpoint_id: str | None = None) -> CheckpointTuple | None:
        """Move to a checkpoint, by default the newest, and return values that nobody else holds.

        A lane that has loaded nothing starts a history: its first step has no parent. The
        checkpoint's `results` may be left out.
        """

    @abstractmethod
    def drifted(self, values: Mapping[str, Any]) -> list[str]:
        """Which of these channels no longer encode to what the lane last loaded or prepared."""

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
        """Encode pending writes for the lane's checkpoint, or raise `UnstorableValueError`."""


class Session(ABC):
    """The exclusive right to change one thread. Parallel subgraphs share it across OS threads."""

    thread: Thread | None
    """The record when it was claimed. `running` reads as `crashed`, since nobody else held it."""

    @abstractmethod
    def lane(self, ns: str) -> Lane:
        """A new lane. This touches no database."""

    @abstractmethod
    def prepare_thread(self, thread: Thread) -> Prepared: ...

    @abstractmethod
    def prepare_decision(self, decision: Decision) -> Prepared: ...

    @abstractmethod
    def prepare_copy(self, source_thread_id: str, checkpoint_id: str) -> Prepared:
        """Read a root checkpoint of another thread, to become this thread's history.

        The copy has its ancestors, their pending writes, and the subgraph checkpoints under them,
        all with the same ids. Alone among the `prepare` calls, this reads the database.
        """

    @abstractmethod
    def commit(self, parts: Sequence[Prepared], durable: bool = False, wait: bool = True) -> bool:
        """Store all parts or none, if the claim still holds; else raise `ClaimLostError`.

        Every commit survives a killed process. A `durable` one survives a power cut. Without
        `wait`, do nothing and return False if it would mean waiting: so an event loop can often
        do without a thread.
        """

    @abstractmethod
    def release(self) -> None:
        """Give up the claim. Never raises; a second call does nothing."""
