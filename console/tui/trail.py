"""The line above the tabs: the path so far, what is pending, and what is sure to follow."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Final

from pausepoint.console.render.lines import Line, fit, joined, width_of
from pausepoint.console.render.status import node_name, tally
from pausepoint.console.review.views import ENDED, ThreadView
from pausepoint.engine.checkpoint.records import HistoryEntry
from pausepoint.engine.constants import START

_MOST_AHEAD: Final = 4


def trail(view: ThreadView, latest: Sequence[HistoryEntry], width: int) -> Line:
    """`latest` is newest first. Where room is short, the far future goes first, then the past."""
    past = [
        ("START", "dim") if entry.nodes in ((), (START,)) else (f"{tally(entry.nodes)} ✓", "ok")
        for entry in reversed(latest)
        if entry.source == "loop"
    ]
    ended = view.thread.status in ENDED
    pending = view.head.next or [task.node for task in view.head.tasks if not ended]
    now = (f"▶ {tally(pending)}", "warn bold") if pending else ("END", "bold")
    ahead = [(each, "dim") for each in _ahead(view)]
    cut = bool(latest and latest[-1].parent_id)
    while True:
        line = joined([("…" * cut, "dim"), *past, now, *ahead], (" → ", "dim"))
        if width_of(line) <= width or not past:
            return fit(line, width)
        if len(ahead) > 1:
            ahead.pop()
        else:
            past, cut = past[1:], True


def _ahead(view: ThreadView) -> list[str]:
    shape, pending = view.thread.shape, set(view.head.next)
    node = pending.pop() if len(pending) == 1 else None
    ahead: list[str] = []
    while node and shape and len(ahead) < _MOST_AHEAD:
        edges = [edge for edge in shape["edges"] if edge[0] == node]
        is_choice = any(conditional for _, _, conditional, _ in edges)
        if edges:
            ahead.append((" | " if is_choice else ", ").join(node_name(edge[1]) for edge in edges))
        node = edges[0][1] if len(edges) == 1 and not is_choice else None
    return ahead
