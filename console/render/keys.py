"""What an item stands for, so that a screen can select it, fold it and act on it."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass

from pausepoint.console.review.values import Path


@dataclass(frozen=True, slots=True)
class Part:
    """A part of a value. `scope` is the namespace of a state, or the key of what else holds it."""

    scope: Hashable
    path: Path
    rest: bool = False
    """The row that stands for the items left out."""


@dataclass(frozen=True, slots=True)
class Asked:
    """A question, or one of its tool calls."""

    id: str
    call: int = 0


@dataclass(frozen=True, slots=True)
class Action:
    """A tool call or a Send that waits at a breakpoint, by its index in the proposal."""

    index: int


@dataclass(frozen=True, slots=True)
class Step:
    ns: str
    id: str


@dataclass(frozen=True, slots=True)
class Node:
    name: str
    path: tuple[str, ...] = ()
    """The nodes whose subgraphs it is in."""


@dataclass(frozen=True, slots=True)
class Subgraph:
    ns: str


@dataclass(frozen=True, slots=True)
class Entry:
    """An entry of the log."""

    number: int


def owner(key: Hashable) -> Asked | Action | None:
    """The question or the action that an item belongs to."""
    held = key.scope if isinstance(key, Part) else key
    return held if isinstance(held, Asked | Action) else None
