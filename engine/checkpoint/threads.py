"""What is stored about a thread as a whole: its status, its pause and the decisions on it."""

import zlib
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cache
from typing import Any, Literal, NotRequired, TypeAlias, TypedDict

from pausepoint.engine.checkpoint.proposal import Headline, Proposal, Scalar
from pausepoint.engine.primitives import Gate as Gate
from pausepoint.engine.primitives import Interrupt
from pausepoint.engine.primitives import Reason as Reason
from pausepoint.engine.tuples import NamedTuple

Status: TypeAlias = Literal[
    "running", "paused", "queued", "failed", "crashed", "cancelled", "done", "rejected",
    "unfinished",
]  # fmt: skip
"""A saver reports `crashed` for a thread stored as `running` whose claim is dead.

`unfinished` appears only in LangGraph's files, and as an outcome in the log.
"""

INBOX_ORDER: tuple[Status, ...] = (
    "paused", "failed", "crashed", "queued", "running", "unfinished", "cancelled", "rejected",
    "done",
)  # fmt: skip

Breakpoints: TypeAlias = Literal["*"] | tuple[str, ...]
DecisionKind: TypeAlias = Literal[
    "approve", "answer", "reject", "edit", "skip", "retry", "replay", "fork", "supersede",
    "breakpoints", "withdraw", "refuse", "rules", "import", "prune", "delete", "damaged",
]  # fmt: skip
"""`refuse` is a worker's refusal of a queued request.

`damaged` stands in for an entry of the log that can no longer be read.
"""


class Failure(NamedTuple):
    """What stopped a run. `node` is `None` where no single node is to blame."""

    node: str | None
    type: str
    message: str
    traceback: str


class Settings(NamedTuple):
    """How the thread was last run, so that the console can resume it in the same way."""

    interrupt_before: Breakpoints = ()
    interrupt_after: Breakpoints = ()
    recursion_limit: int | None = None
    configurable: tuple[tuple[str, Any], ...] = ()
    """The scalar values that were stored."""
    withheld: tuple[str, ...] = ()
    """Names in `configurable` whose values were not stored: secrets and objects."""
    context: tuple[str, ...] = ()
    """Names in the run's `context`, whose values are never stored."""
    added: tuple[Breakpoints, Breakpoints] = ((), ())
    """Before and after: the breakpoints that a reviewer added to this thread."""
    cleared: tuple[Breakpoints, Breakpoints] = ((), ())
    """Before and after: the graph's breakpoints that a reviewer cleared on this thread."""
    replaced: tuple[Breakpoints | None, Breakpoints | None] = (None, None)
    """Before and after: what the last call passed in place of the compiled breakpoints."""
    named: bool = False
    """Whether the graph's name was given by its author, and so binds the thread to that graph."""


TEXT_DEFAULT = "text, shown once the graph is loaded"
"""What a stored shape has in place of a default that holds text."""


class Shape(TypedDict):
    """A graph without its code, in plain JSON types. One graph always gives the same object."""

    nodes: list[str]
    edges: list[list[Any]]
    """`[source, target, conditional, label or None]`; `START` and `END` appear here only."""
    channels: dict[str, list[str | None]]
    """Per key of the state: `[kind of channel, reducer's name or None, declared type]`."""
    subgraphs: dict[str, "Shape"]
    defaults: NotRequired[dict[str, str]]
    """In words, what a node gets for a key that has no value. Those that are empty are left out."""
    tool_nodes: NotRequired[list[str]]
    """The nodes that run the tool calls of the last AI message."""
    starts: NotRequired[dict[str, str]]
    """In words, what a key with a reducer holds before its first write, unless that is empty."""


def shape_at(shape: Shape | None, path: Iterable[str]) -> Shape | None:
    """Of the subgraph that these nodes lead to, if it is known."""
    for node in path:
        shape = shape["subgraphs"].get(node) if shape else None
    return shape


class Approval(NamedTuple):
    """One of the several approvals that a rule asks for."""

    reviewer: str
    at: float
    digest: str
    """Of what was approved. The approvals of a pause count together only if theirs are equal."""
    question: str = ""
    """The id of the question that it answers. It is empty for a breakpoint or a retry."""


class QueuedRequest(NamedTuple):
    """A decision that is on record, and waits for a worker to carry it out."""

    request: dict[str, Any]
    """In JSON types."""
    reviewer: str
    at: float
    status: Status
    """What the thread's status was, and is again if the request is withdrawn or refused."""


class Thread(NamedTuple):
    """A thread's stored record.

    It is written at decisions, pauses and ends, not at every step: for one stored as `running`, a
    saver takes `checkpoint_id`, `step`, `next` and `updated_at` from the newest root checkpoint.
    """

    thread_id: str
    status: Status
    checkpoint_id: str
    step: int
    next: tuple[str, ...]
    created_at: float
    updated_at: float
    serial: int = 0
    """Counts the writes of this record."""
    graph: str | None = None
    summary: str = ""
    gate: Gate | None = None
    failure: Failure | None = None
    settings: Settings = Settings()
    shape: Shape | None = None
    proposal: Proposal | None = None
    """What deciding will set going. A thread stored in format 1 has none until it is derived."""
    approvals: tuple[Approval, ...] = ()
    queued: QueuedRequest | None = None
    refusal: str | None = None
    """Why the last decision was not carried out, so that the thread waits again."""
    reworded: dict[str, dict[str, Any]] = {}  # noqa: RUF012
    """Of a LangGraph thread, which cannot store it: by id, how an open question has changed."""

    @property
    def revision(self) -> str:
        return revision_of(self.checkpoint_id, self.serial)

    @property
    def approval_count(self) -> int:
        """Each question is approved on its own. This is the most approvals that one has."""
        return max(Counter(each.question for each in self.approvals).values(), default=0)


class ThreadRow(NamedTuple):
    """One line of the inbox. Listing these decodes no state."""

    thread_id: str
    graph: str | None
    status: Status
    next: tuple[str, ...]
    summary: str
    updated_at: float
    revision: str
    damaged: bool = False
    headline: Headline | None = None
    approvals: int = 0
    """The thread's `approval_count`."""


Operator: TypeAlias = Literal["=", "!=", "<", "<=", ">", ">="]


class FieldTest(NamedTuple):
    """A comparison with a field. Numbers match only numbers, and text only text."""

    name: str
    operator: Operator
    value: Scalar


class Sort(NamedTuple):
    """By a field or, if `name` is "age", by the time waited.

    In either direction the order is numbers, text, true and false, and those that lack the field.
    """

    name: str
    descending: bool = False


class ThreadQuery(NamedTuple):
    """A filter on the inbox. A thread must match every part that is given."""

    statuses: tuple[Status, ...] = ()
    graph: str | None = None
    node: str | None = None
    """One of the pending nodes."""
    text: str | tuple[str, ...] | None = None
    """Literal texts, each in the id, the summary, the title or a field, in any letter case."""
    tool: str | None = None
    """The name of one of the waiting tool calls."""
    fields: tuple[FieldTest, ...] = ()
    """Each must hold for one of the `searchable_fields` of the thread's proposal."""
    older_than: float | None = None
    """Seconds since the wait began or, for a thread that does not wait, since its last change."""
    newer_than: float | None = None
    sort: Sort | None = None
    """The order within each status, in place of the latest change first."""

    @property
    def words(self) -> tuple[str, ...]:
        return tuple(filter(None, (self.text,) if isinstance(self.text, str) else self.text or ()))


@dataclass(frozen=True, slots=True)
class Pause:
    """What a paused thread waits for."""

    reason: Reason
    nodes: tuple[str, ...]
    """The nodes with the breakpoint, or those that ask."""
    interrupts: tuple[Interrupt, ...]
    output: Any
    """For `"after"`, what the node wrote; by node where there are several."""
    revision: str
    ns: str = ""
    """The subgraph that holds the breakpoint."""
    breakpoints: tuple[Gate, ...] = ()
    """All that `invoke(None)` lets through. Parallel subgraphs may each wait at one."""


@dataclass(frozen=True, slots=True)
class Decision:
    """One entry of the append-only log.

    For an edit, `before` and `after` hold the edited keys. For an answer they hold the questions
    and their answers, by question id.
    """

    thread_id: str
    action: DecisionKind
    reviewer: str
    at: float
    revision: str
    """The revision that was decided on."""
    checkpoint_id: str
    nodes: tuple[str, ...] = ()
    note: str | None = None
    before: dict[str, Any] = field(default_factory=dict)
    after: dict[str, Any] = field(default_factory=dict)
    number: int = 0
    """Its place in the database's log, which the saver assigns."""
    proposal: Proposal | None = None
    """What was decided on. Pruning erases its payloads, and deleting erases all of it."""
    account: str | None = None
    """The system user, PostgreSQL role or Redis user that stored it. The saver fills this in."""
    rule: str | None = None
    """The rules that applied, by name."""
    waited: float | None = None
    """For how many seconds the thread had waited."""
    outcome: Status | None = None
    """The status in which the run that this set going came to rest, once it has.

    A run that was stopped part of the way is `unfinished`. `cancelled` is a queued decision that
    was never carried out.
    """
    erased: bool = False
    """Its values were removed by a prune or a deletion."""
    details: dict[str, Any] = field(default_factory=dict)
    """Short JSON values that are never erased, such as `as_graph` or the code's `fingerprint`."""


class Pruned(NamedTuple):
    """What `prune` removed or, in a dry run, would remove."""

    deleted: tuple[str, ...]
    trimmed: tuple[str, ...]
    checkpoints: int


def revision_of(checkpoint_id: str, serial: int) -> str:
    """A short token that changes with every checkpoint and every decision."""
    return f"{serial}-{zlib.crc32(checkpoint_id.encode()):08x}"


@cache
def login_name() -> str:
    """The reviewer of a decision that names none."""
    import getpass

    try:
        return getpass.getuser()
    except (KeyError, OSError):  # A container's user id often has no name.
        return "unknown"
