"""Every error that the engine and the savers raise on purpose."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, Literal

from pausepoint.engine.primitives import Command, Gate, Interrupt
from pausepoint.engine.tuples import NamedTuple


class PausepointError(Exception):
    """Its message is written for a person: what happened, and what to do."""


class InvalidUpdateError(PausepointError):
    """A write or an edit that the state cannot take."""


class ConcurrentWriteError(InvalidUpdateError):
    """Several writes in one step to a key that takes one."""

    def __init__(self, key: str, nodes: Sequence[str] = (), overwrites: bool = False) -> None:
        super().__init__(key, nodes, overwrites)
        self.key, self.nodes, self.overwrites = key, nodes, overwrites

    def __str__(self) -> str:
        names = " and ".join(map(repr, self.nodes[:4])) + (" and more" if self.nodes[4:] else "")
        by = f", by {names}" if names else ""
        if self.overwrites:
            return f"Key {self.key!r} got more than one Overwrite in one step{by}. Keep only one."
        return (
            f"Key {self.key!r} was written more than once in one step{by}, and holds one value. "
            f"Give it a reducer, as in `{self.key}: Annotated[list, operator.add]`, or write it "
            "from one node only."
        )


class InPlaceChangeError(InvalidUpdateError):
    """A value was changed in place, and the node that did it may be one that starts again."""

    def __init__(self, keys: Sequence[str], is_stored: bool = True) -> None:
        super().__init__(keys, is_stored)
        self.keys, self.is_stored = keys, is_stored

    def __str__(self) -> str:
        stored = "The changed value is stored" if self.is_stored else "A crash lost the change"
        return (
            f"Key {', '.join(map(repr, self.keys))} was changed in place, either by a node that "
            f"has finished or by one that would start again and repeat the change. {stored}. "
            "Check the value and save it with an edit, then resume. In the code, return the new "
            "value instead."
        )


class EmptyChannelError(PausepointError):
    """A read of a channel that holds no value."""


class EmptyInputError(PausepointError):
    """A run with neither input nor anything to continue."""


class GraphRecursionError(PausepointError, RecursionError):
    """A run that used up its `recursion_limit`."""

    gate: Gate | None = None
    """The breakpoint that it had just reached, at which the thread now waits."""


class UnsupportedFeatureError(PausepointError, NotImplementedError):
    """A LangGraph feature that Pausepoint does not have."""


class ConflictError(PausepointError):
    """Someone else got there first. Nothing ran and nothing was changed."""


class ThreadBusyError(ConflictError):
    """Another run or edit holds the thread."""


class StaleRevisionError(ConflictError):
    """The thread is no longer at the revision given as `expect=`."""


class ProposalChangedError(ConflictError):
    """What would run is no longer what was shown. Nothing ran, and the thread waits again."""


class RuleError(PausepointError):
    """A decision that the rules in force do not permit. Nothing ran and nothing was changed."""


class ClaimLostError(ConflictError):
    """The run no longer holds its thread, so it may store nothing more."""


class UnknownThreadError(EmptyInputError, LookupError):
    """No thread has this id."""


class UnknownCheckpointError(EmptyInputError, LookupError):
    """The thread has no checkpoint with this id."""


class NotPausedError(PausepointError, RuntimeError):
    """A decision on a thread that is not waiting for one of that kind."""


class UnknownInterruptError(PausepointError):
    """An answer to a question that is not open."""


class AmbiguousAnswerError(PausepointError, RuntimeError):
    """An answer without an id, while several questions are open."""


class InvalidAnswerError(PausepointError, ValueError):
    """An answer that does not fit its question's `response_schema`."""


class QuestionChangedError(PausepointError):
    """A question came out differently twice in a row. The thread waits on its latest wording."""


class GraphMismatchError(PausepointError):
    """The thread waits on a node that this graph does not have."""


class StorageError(PausepointError):
    """The database cannot be used: locked, full, read-only, unreachable, foreign or too new."""


class DisconnectedError(StorageError):
    """The database's server cannot be reached now. It may be back in a moment."""


class DamagedDataError(StorageError):
    """Stored bytes are not what was written."""


class UnstorableValueError(PausepointError, TypeError):
    """A value that would not come back equal and of the same type."""


class CallRefusedError(GraphMismatchError):
    """A node called a graph or a `@task` in a way that only a person can let through.

    The call did not fail, so no `except`, retry policy or error handler is told that it did.
    """


class MissingClassError(PausepointError):
    """A node would run on a stored value whose class is not loaded."""


class NodeTimeoutError(Exception):
    """A node outlasted its `timeout`. It is no `TimeoutError`, which a retry policy passes over."""

    def __init__(
        self,
        node: str,
        elapsed: float,
        kind: Literal["idle", "run"],
        run_timeout: float | None = None,
        idle_timeout: float | None = None,
    ) -> None:
        super().__init__(node, elapsed, kind, run_timeout, idle_timeout)
        self.node, self.elapsed, self.kind = node, elapsed, kind
        self.run_timeout, self.idle_timeout = run_timeout, idle_timeout
        self.timeout = (run_timeout if kind == "run" else idle_timeout) or elapsed

    def __str__(self) -> str:
        what = "ran" if self.kind == "run" else "made no progress"
        return f"Node {self.node!r} {what} for longer than its timeout, {self.timeout:g} s."


class NodeError(NamedTuple):
    """What an `error_handler` gets for a parameter of this type."""

    node: str
    error: BaseException


class GraphBubbleUp(BaseException):
    """Control flow that passes through a node.

    Like a cancel it is no `Exception`, so that a node's error handling cannot take a pause for a
    failure and carry on without the answer.
    """


class GraphInterrupt(GraphBubbleUp):
    """A pause on its way out of the run: open questions, breakpoints, or both."""

    def __init__(self, interrupts: Sequence[Interrupt] = (), gates: Sequence[Gate] = ()) -> None:
        super().__init__(tuple(interrupts))
        self.interrupts = tuple(interrupts)
        self.gates = tuple(gates)


class Refusal(GraphInterrupt):
    """Leaves a node's code as a pause does, and then fails the node with its `error`."""

    def __init__(self, error: CallRefusedError) -> None:
        super().__init__()
        self.error = error


class GraphDrained(GraphBubbleUp, Exception):
    """The run stopped between two steps, as its `RunControl` asked. `invoke(None)` goes on."""

    def __init__(self, reason: str = "shutdown") -> None:
        super().__init__(f"The run was stopped between two steps: {reason}.")
        self.reason = reason


class ParentCommand(GraphBubbleUp, Exception):
    """Commands on their way from a subgraph to the node that runs it."""

    def __init__(self, *commands: Command[Any]) -> None:
        super().__init__(*commands)
        self.commands = commands


def suggest(name: object, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known name, or else lists them."""
    import difflib

    names = list(known)
    by_folded = {candidate.casefold(): candidate for candidate in names}
    if close := difflib.get_close_matches(str(name).casefold(), by_folded, n=1):
        return f"Did you mean {by_folded[close[0]]!r}?"
    listed = ", ".join(map(repr, names[:12])) + (", ..." if len(names) > 12 else "")
    return f"The choices are {listed}." if names else "There are none."


def refuse_unsupported(**arguments: object) -> None:
    """Raise for the first of these LangGraph arguments that was given."""
    for name, value in arguments.items():
        if value is not None:
            raise UnsupportedFeatureError(
                f"Pausepoint does not have LangGraph's `{name}`. Remove it, or keep this graph on "
                "LangGraph: the console reviews those too."
            )


def refuse_foreign(value: object) -> None:
    """LangGraph's own objects would pass here for plain data, and their meaning would be lost."""
    if type(value).__module__.startswith("langgraph."):
        raise InvalidUpdateError(
            f"This {type(value).__name__} is LangGraph's own. Import it from pausepoint.engine, "
            "and build every graph that this one calls with Pausepoint too."
        )


def missing_extra(feature: str, extra: str) -> ImportError:
    return ImportError(
        f"{feature} needs Pausepoint's `{extra}` extra. In a clone of the project, run: "
        f"pip install '.[{extra}]'"
    )
