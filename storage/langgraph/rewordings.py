"""What is on record about questions that changed after they were answered.

LangGraph keeps only a question's latest wording. So a thread's record has an entry under the id of
each such question: the wording that was answered (`previous`), the `parts` that differ from it, how
many `times` in a row it has changed, and the parts that a reviewer has `accepted` may differ.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from pausepoint.engine.checkpoint.comparing import describe_part
from pausepoint.engine.errors import QuestionChangedError
from pausepoint.engine.tuples import NamedTuple


class Rewordings(NamedTuple):
    """The entries, as one decision reads them."""

    entries: Mapping[str, dict[str, Any]]
    accept_changes: bool

    def of(self, name: str) -> dict[str, Any]:
        return self.entries.get(name, {})

    def accepted(self, name: str) -> list[str]:
        """Only a difference that has been shown can be accepted."""
        shown = self.of(name).get("parts", ()) if self.accept_changes else ()
        return [*self.of(name).get("accepted", ()), *shown]

    def logged(self, wordings: Mapping[str, Any]) -> dict[str, Any]:
        """The fields of the log's entry for answers to these questions, which are by id."""
        known = {name: self.of(name) for name in wordings if "parts" in self.of(name)}
        if not (known and self.accept_changes):
            return {"before": dict(wordings)}
        earlier = {f"{name} (earlier)": entry.get("previous") for name, entry in known.items()}
        parts = {name: entry["parts"] for name, entry in known.items()}
        return {"before": {**wordings, **earlier}, "details": {"accepted_changes": parts}}

    def changed(self, name: str, parts: list[str], *, by_edit: bool) -> dict[str, Any]:
        """The next entry of a question, but for `previous`. A change by an edit is not counted."""
        before = self.of(name).get("times", -1 if by_edit else 0)
        return {"parts": parts, "times": before + 1, "accepted": self.accepted(name)}


def require_steady(entry: Mapping[str, Any], node: str, thread_id: str) -> None:
    """A caller that answers in a loop would otherwise never end."""
    if entry["times"] > 1:
        raise QuestionChangedError(
            f"The question of {node!r} has changed twice in a row, now in "
            f"{', '.join(map(describe_part, entry['parts']))}. The answer was not used, and thread "
            f"{thread_id!r} still waits. If those parts may differ, answer with --accept-changes. "
            "Otherwise compute them in an earlier node."
        )
