"""Statuses and nodes in words."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Final

from pausepoint.console.render.lines import Span
from pausepoint.engine.checkpoint.namespaces import node_path
from pausepoint.engine.checkpoint.threads import Gate, Status, Thread
from pausepoint.engine.constants import DEFAULT_HANDLER, EDIT, END, HANDLER, START

_MARKS: Final[dict[Status, Span]] = {
    "paused": ("●", "warn"),
    "failed": ("✗", "bad"),
    "crashed": ("!", "bad"),
    "queued": ("◔", "key"),
    "running": ("▶", "key"),
    "unfinished": ("○", "warn"),
    "cancelled": ("■", "dim"),
    "rejected": ("⊘", "dim"),
    "done": ("✓", "ok"),
}
_NAMES: Final = {START: "START", END: "END", EDIT: "an edit", DEFAULT_HANDLER: "the error handler"}
_WAITS: Final = {"question": "asking in", "before": "paused before", "after": "paused after"}


def mark(status: Status) -> Span:
    """A sign that tells the status without colour too."""
    return _MARKS[status]


def word(status: Status) -> Span:
    return status, _MARKS[status][1]


def standing(thread: Thread, gates: Sequence[Gate] = ()) -> str:
    """As in "paused before review" and "failed in pay". `gates` are all that it waits at."""
    gate, failure = thread.gate, thread.failure
    if thread.status == "failed" and failure and failure.node:
        return f"failed in {failure.node}"
    if thread.status != "paused" or gate is None:
        return thread.status
    places: dict[str, list[str]] = {}
    for each in dict.fromkeys((gate._replace(checkpoint_id=""), *gates)):
        inside = node_path(each.ns)
        places.setdefault(each.reason, []).extend(path_name((*inside, node)) for node in each.nodes)
    return ", and ".join(f"{_WAITS[why]} {tally(nodes)}".rstrip() for why, nodes in places.items())


def node_name(node: str) -> str:
    if node.startswith(HANDLER):
        return f"{node.removeprefix(HANDLER)}'s error handler"
    return _NAMES.get(node, node)


def path_name(path: Iterable[str]) -> str:
    """A node after the nodes whose subgraphs it is in, as in "billing › pay"."""
    return " › ".join(path)


def subgraph_name(ns: str) -> str:
    return path_name(node_path(ns))


def tally(nodes: Iterable[str]) -> str:
    """As in "search ×3, rank"."""
    counts = Counter(nodes)
    return ", ".join(node_name(node) + (f" ×{n:,}" if n > 1 else "") for node, n in counts.items())
