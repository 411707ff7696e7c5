"""What a reviewer asks for, as plain data that can be stored for a worker or sent to a server."""

import os
from typing import Any, Final, Literal, Self, TypeAlias

from pausepoint.console.review.errors import RequestError
from pausepoint.console.review.values import Path, to_json
from pausepoint.engine.proposals.calls import Verdict
from pausepoint.engine.tuples import NamedTuple


class Place(NamedTuple):
    """A checkpoint of a thread or, without an id, the head of a namespace."""

    ns: str = ""
    checkpoint_id: str | None = None


HEAD: Final = Place()


class Start(NamedTuple):
    """Run on new input. On a thread that exists, this continues it and supersedes its pause."""

    input: Any
    graph: str | None = None
    before: tuple[str, ...] = ()
    """Breakpoints to add: a node, `outer/inner` inside a subgraph, or `*`."""
    after: tuple[str, ...] = ()


class Resume(NamedTuple):
    """Go on. With nothing set, this passes the breakpoints or retries the run."""

    answers: dict[str, Any] = {}  # noqa: RUF012
    """By question id."""
    verdicts: dict[str, tuple[Verdict, ...]] = {}  # noqa: RUF012
    """By question id, one for each of its tool calls."""
    single_step: bool = False
    accept_changes: bool = False
    """The answers also hold if the parts that `Question.changes` shows change again."""


class AskAgain(NamedTuple):
    """Run the asking nodes without an answer, so that they ask on the state as it is now."""


class Reject(NamedTuple):
    """End the run without running what is pending. The request's note is the reason."""


class Edit(NamedTuple):
    """Replace values, past their reducers. At a checkpoint before the head this starts a branch."""

    values: tuple[tuple[Path, Any], ...] = ()
    """JSON values by path."""
    at: Place = HEAD


class Skip(NamedTuple):
    """Go on as if `node` had just returned `output`, which does go through the reducers."""

    node: str
    output: Any = None
    values: tuple[tuple[Path, Any], ...] = ()
    at: Place = HEAD


class Undo(NamedTuple):
    """Take back the last edit, as a new edit."""


class Replay(NamedTuple):
    """Run again from a checkpoint, as a new branch."""

    at: Place


class Fork(NamedTuple):
    """Copy a checkpoint and its past to a new thread, by default under a new id."""

    at: Place = HEAD
    to: str | None = None


class SetBreakpoints(NamedTuple):
    """All the breakpoints that are to be in force."""

    before: tuple[str, ...]
    after: tuple[str, ...]


class Repair(NamedTuple):
    """Mend what `ThreadView.fault` describes."""


class Withdraw(NamedTuple):
    """Take back a queued request that no worker has taken."""


Action: TypeAlias = (
    Start | Resume | AskAgain | Reject | Edit | Skip | Undo | Replay | Fork | SetBreakpoints
    | Repair | Withdraw
)  # fmt: skip
Kind: TypeAlias = Literal[
    "start", "resume", "ask_again", "reject", "edit", "skip", "undo", "replay", "fork",
    "breakpoints", "repair", "withdraw",
]  # fmt: skip

ACTIONS: Final[dict[Kind, type[Action]]] = {
    "start": Start, "resume": Resume, "ask_again": AskAgain, "reject": Reject, "edit": Edit,
    "skip": Skip, "undo": Undo, "replay": Replay, "fork": Fork, "breakpoints": SetBreakpoints,
    "repair": Repair, "withdraw": Withdraw,
}  # fmt: skip
_KINDS: Final = {action: kind for kind, action in ACTIONS.items()}

RUNS_NODES: Final[frozenset[Kind]] = frozenset({"start", "resume", "ask_again", "replay"})
NEVER_QUEUED: Final[frozenset[Kind]] = frozenset({"start", "fork", "repair"})


class Request(NamedTuple):
    """A reviewer's request, with the revision that they saw."""

    thread_id: str
    """Empty in a `Start` that is to get a new id."""
    action: Action
    revision: str | None = ""
    """Empty if the thread must not exist yet. None takes the thread as it is."""
    note: str | None = None
    reviewer: str | None = None
    """By default the one that the backend was opened for."""
    confirmed: bool = False
    """The reviewer said yes to `ThreadView.caution`."""
    here: bool = False
    """Run in this process although workers serve the graph."""
    as_graph: str | None = None
    """Use the loaded graph of this name although the thread was started on another."""

    @property
    def kind(self) -> Kind:
        return _KINDS[type(self.action)]

    def to_json(self) -> dict[str, Any]:
        document: dict[str, Any] = to_json(self)
        return {**document, "kind": self.kind}

    @classmethod
    def from_json(cls, document: dict[str, Any]) -> Self:
        try:
            fields = dict(document)
            make: Any = ACTIONS[fields.pop("kind")]
            parts = {name: _restored(name, part) for name, part in fields.pop("action").items()}
            return cls(action=make(**parts), **fields)
        except (KeyError, TypeError, ValueError, AttributeError) as error:
            raise RequestError(
                f"The stored request cannot be read ({error!r}). Nothing was run. If a newer "
                "Pausepoint made it, upgrade this one."
            ) from None


def new_thread_id(prefix: str) -> str:
    return f"{prefix}-{os.urandom(4).hex()}"


def _restored(name: str, part: Any) -> Any:
    """A field of an action, with the tuples that JSON made into lists and objects."""
    match name:
        case "at":
            return Place(**part)
        case "values":
            return tuple((tuple(path), value) for path, value in part)
        case "verdicts":
            return {key: tuple(Verdict(**each) for each in given) for key, given in part.items()}
        case "before" | "after":
            return tuple(part)
    return part
