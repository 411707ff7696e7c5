"""Which of the keys that change something are worth showing in the footer."""

from __future__ import annotations

from pausepoint.console.review.errors import OtherGraphError
from pausepoint.console.review.views import CodeStatus, SourceInfo
from pausepoint.console.tui.reading import Reading


def offers(source: SourceInfo, reading: Reading | None, code: CodeStatus) -> set[str]:
    """The kinds of request that a thread allows, and the finer cases that have a label."""
    found = set() if source.read_only or code in ("none", "broken") else {"new"}
    if code in ("changed", "broken"):
        found.add("stale code")
    if reading is None:
        return found
    view = reading.view
    # The key still runs a thread on a graph of another name, after a yes.
    overridable = (kind for kind, why in view.refusals.items() if isinstance(why, OtherGraphError))
    found |= {"thread", *overridable, *(view.allowed if view.served or code != "broken" else ())}
    if not reading.background.edits:
        found.discard("undo")
    if "resume" not in found:
        return found
    if view.thread.status not in ("paused", "unfinished"):
        return found | {"retry"}
    cases = {
        "answer": bool(view.open) and not view.open[0].calls,
        "changed": any(question.changes for question in view.open),
        "edited": any(question.edited for question in view.open),
    }
    return found | {name for name, holds in cases.items() if holds}
