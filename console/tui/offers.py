"""Which of the keys that change something are worth showing in the footer."""

from __future__ import annotations

from collections.abc import Hashable

from pausepoint.console.render.keys import Asked, owner
from pausepoint.console.review.errors import OtherGraphError
from pausepoint.console.review.questions import Question
from pausepoint.console.review.views import CodeStatus, SourceInfo, ThreadView
from pausepoint.console.tui.reading import Reading


def offers(
    source: SourceInfo, reading: Reading | None, code: CodeStatus, selected: Hashable
) -> set[str]:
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
    meant = question_meant(view, selected)
    cases = {
        "agree": meant is not None and meant.id in view.agreeable,
        "answer": meant is not None and not meant.calls,
        "changed": any(question.changes for question in view.open),
        "edited": any(question.edited for question in view.open),
    }
    return found | {name for name, holds in cases.items() if holds}


def question_meant(view: ThreadView, selected: Hashable) -> Question | None:
    """The question that a key acts on: the selected one, else the first that is open."""
    key = owner(selected)
    wanted = key.id if isinstance(key, Asked) else None
    questions = view.open if view.thread.status == "paused" else []
    return next((each for each in questions if each.id == wanted), next(iter(questions), None))
