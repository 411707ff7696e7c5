"""What an item stands for, so that a screen can select it, fold it and act on it."""

from collections.abc import Hashable

from pausepoint.console.review.values import Path
from pausepoint.engine.tuples import NamedTuple


class Part(NamedTuple):
    """A part of a value. `scope` is the namespace of a state, or the key of what else holds it."""

    scope: Hashable
    path: Path
    rest: bool = False
    """The row that stands for the items left out."""


class Asked(NamedTuple):
    """A question, one of its tool calls, or the answer to it that waits for agreement."""

    id: str
    call: int = 0
    is_answer: bool = False


class Action(NamedTuple):
    """A tool call or a Send that waits at a breakpoint, by its index in the proposal."""

    number: int


class Step(NamedTuple):
    ns: str
    id: str


class Node(NamedTuple):
    name: str
    path: tuple[str, ...] = ()
    """The nodes whose subgraphs it is in."""


class Subgraph(NamedTuple):
    ns: str


class Entry(NamedTuple):
    """An entry of the log."""

    number: int


def owner(key: Hashable) -> Asked | Action | None:
    """The question or the action that an item belongs to."""
    held = key.scope if isinstance(key, Part) else key
    return held if isinstance(held, Asked | Action) else None
