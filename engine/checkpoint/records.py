"""A checkpoint, as a saver hands it out."""

from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, Final, Literal, NotRequired, TypeAlias, TypedDict

from pausepoint.engine.constants import Config
from pausepoint.engine.primitives import Send
from pausepoint.engine.tuples import NamedTuple

CHECKPOINT_VERSION: Final = 1

Source: TypeAlias = Literal["input", "loop", "update", "fork"]
Write: TypeAlias = tuple[str, Any]
PendingWrite: TypeAlias = tuple[str, str, Any]
"""Task id, channel and value."""

TaskKey: TypeAlias = str | int
"""Names a task within its step: the node's name, or the index of its `Send`."""

TaskResult: TypeAlias = tuple[TaskKey, str, list[Write]]
"""A finished task: its key, its node, and its writes to the state in order."""


class Checkpoint(TypedDict):
    """The channels between two supersteps. Those written together get the same version."""

    v: int
    id: str
    ts: str
    channel_values: dict[str, Any]
    channel_versions: dict[str, int]
    versions_seen: dict[str, dict[str, int]]
    pending_sends: NotRequired[list[Send]]
    triggered: NotRequired[list[str]]
    """The nodes that run next, besides those of `pending_sends`."""
    results: NotRequired[list[TaskResult]]
    """What led here from the parent: the step's tasks, or an edit."""
    notes: NotRequired[dict[str, Any]]
    """The engine's own bookkeeping, which a saver keeps as it is. Plain msgpack types only."""


class CheckpointMetadata(TypedDict, total=False):
    """Also holds the run's `metadata` and its storable `configurable` values."""

    source: Source
    step: int
    parents: dict[str, str]


class CheckpointTuple(NamedTuple):
    config: Config
    checkpoint: Checkpoint
    metadata: CheckpointMetadata
    parent_config: Config | None = None
    pending_writes: list[PendingWrite] | None = None

    @property
    def id(self) -> str:
        return self.checkpoint["id"]

    @property
    def writes(self) -> dict[str, Any]:
        """What each node wrote to reach this checkpoint; a list where it wrote several times."""
        by_node: dict[str, list[dict[str, Any]]] = {}
        for _, node, writes in self.checkpoint.get("results", ()):
            updates = by_node.setdefault(node, [])
            updates.append({})
            for key, value in writes:
                if key in updates[-1]:
                    updates.append({})
                updates[-1][key] = value
        return {node: each[0] if len(each) == 1 else each for node, each in by_node.items()}


class NodeUsage(NamedTuple):
    """What one node of a step used, over all its tasks. Waiting for a person does not count."""

    node: str
    seconds: float
    input_tokens: int = 0
    output_tokens: int = 0


class HistoryEntry(NamedTuple):
    """A checkpoint without its values: one row of a thread's history."""

    ns: str
    id: str
    parent_id: str | None
    ts: float
    source: Source
    step: int
    nodes: tuple[str, ...]
    """The nodes that ran to reach it, each once; for an edit, its `as_node`."""
    keys: tuple[str, ...]
    """The keys of the state that were written."""
    next: tuple[str, ...]
    parents: dict[str, str]
    """For a subgraph's checkpoint, the checkpoint of each enclosing namespace."""
    usage: tuple[NodeUsage, ...] = ()
    """Of the step that led here. A checkpoint's notes hold it as rows under "usage"."""


@dataclass(frozen=True, slots=True)
class StoredObject:
    """An instance whose class was not loaded. Storing it again stores the same object."""

    module: str
    name: str
    fields: dict[str, Any] = field(hash=False)
    origin: Any = None
    """What the codec needs to store it again."""
    wraps: bool = False
    """It only stands for `fields["value"]`, as an enum's member or a registered type does."""


@dataclass(frozen=True, slots=True)
class Unreadable:
    """Stands for a value that cannot be shown: `kind` is, say, "encrypted" or "pickled"."""

    kind: str
    detail: str = ""


def checkpoint_config(thread_id: str, ns: str = "", checkpoint_id: str | None = None) -> Config:
    """The config that names a checkpoint, or without an id the head of a namespace."""
    named = {"thread_id": thread_id, "checkpoint_ns": ns}
    if checkpoint_id is not None:
        named["checkpoint_id"] = checkpoint_id
    return {"configurable": named}


def iso_time(seconds: float) -> str:
    """A Unix time as a checkpoint's `ts`."""
    return datetime.fromtimestamp(seconds, UTC).isoformat()
