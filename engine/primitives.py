"""The values with which nodes and callers steer a run."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from datetime import timedelta
from types import GenericAlias
from typing import Any, ClassVar, Generic, Literal, TypeAlias, TypeVar

from pausepoint.engine.constants import MISSING, Config, plain_name
from pausepoint.engine.tuples import NamedTuple

Durability: TypeAlias = Literal["sync", "async", "exit"]
StreamMode: TypeAlias = Literal[
    "values", "updates", "custom", "messages", "tasks", "checkpoints", "debug"
]
StreamWriter: TypeAlias = Callable[[Any], None]
Reason: TypeAlias = Literal["before", "after", "question"]

N = TypeVar("N", bound=Hashable)


class Gate(NamedTuple):
    """Why a run waits, and in which namespace."""

    reason: Reason
    nodes: tuple[str, ...]
    ns: str = ""
    checkpoint_id: str = ""
    """For a subgraph's breakpoint, the checkpoint that an approval lets through."""


@dataclass(init=False, slots=True, unsafe_hash=True)
class Send:
    """Run `node` in the next step, on `arg` in place of the state."""

    node: str
    arg: Any

    def __init__(self, node: str, arg: Any, *, timeout: None = None) -> None:
        if timeout is not None:
            raise NotImplementedError("A Send takes no `timeout`. Give it to add_node.")
        self.node = node if type(node) is str else plain_name(node)
        self.arg = arg


@dataclass(frozen=True, kw_only=True, slots=True, repr=False)
class Command(Generic[N]):
    """Update the state and choose what runs next, or answer a question."""

    graph: str | None = None
    update: Any = None
    resume: Any = MISSING
    goto: Send | N | Sequence[Send | N] = ()

    PARENT: ClassVar[Literal["__parent__"]] = "__parent__"

    def __repr__(self) -> str:
        unset = {"graph": None, "update": None, "resume": MISSING, "goto": ()}
        given = (name for name, default in unset.items() if getattr(self, name) is not default)
        return f"Command({', '.join(f'{name}={getattr(self, name)!r}' for name in given)})"


@dataclass(slots=True)
class Overwrite:
    """A write that replaces a key's value without going through its reducer."""

    value: Any
    type: str = "__overwrite__"


@dataclass(slots=True)
class Interrupt:
    """A question that a node asked. `response_schema` is a JSON Schema, if it has one."""

    value: Any
    id: str = "placeholder-id"
    response_schema: dict[str, Any] | None = None

    __class_getitem__: ClassVar[Any] = classmethod(GenericAlias)


class TimeoutPolicy(NamedTuple):
    """How long one attempt of an async node may take in all, and may go without progress.

    Progress is a call of `runtime.heartbeat()` and, with `refresh_on="auto"`, also a stream write
    or a model's token, in the node or its subgraphs.
    """

    run_timeout: float | timedelta | None = None
    idle_timeout: float | timedelta | None = None
    refresh_on: Literal["auto", "heartbeat"] = "auto"


class StateUpdate(NamedTuple):
    """One edit within `bulk_update_state`."""

    values: Any
    as_node: str | None = None
    task_id: str | None = None


class PregelTask(NamedTuple):
    """One run of one node, as a snapshot lists it."""

    id: str
    name: str
    path: tuple[Any, ...]
    error: str | None = None
    interrupts: tuple[Interrupt, ...] = ()
    state: "Config | StateSnapshot | None" = None
    result: Any = None


class StateSnapshot(NamedTuple):
    """A thread at one checkpoint."""

    values: Any
    next: tuple[str, ...]
    config: Config
    metadata: dict[str, Any] | None
    created_at: str | None
    parent_config: Config | None
    tasks: tuple[PregelTask, ...]
    interrupts: tuple[Interrupt, ...]
