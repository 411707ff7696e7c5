"""The decision log in words."""

from typing import Final

from pausepoint.engine.checkpoint.threads import Decision, DecisionKind

_VERBS: Final[dict[DecisionKind, str]] = {
    "approve": "approved",
    "answer": "answered",
    "reject": "rejected",
    "edit": "edited",
    "skip": "skipped ahead as",
    "retry": "retried",
    "replay": "replayed",
    "fork": "forked",
    "supersede": "started a new run over",
    "breakpoints": "set the breakpoints of",
    "prune": "pruned",
    "delete": "deleted",
}


def describe(decision: Decision) -> str:
    """What the reviewer did, as in "edited 'draft'"."""
    if decision.action == "damaged":
        return "(this entry is damaged)"
    names = decision.after if decision.action == "edit" else decision.nodes
    if decision.action in ("breakpoints", "fork", "prune", "delete"):
        names = ()
    listed = ", ".join(map(repr, dict.fromkeys(names)))
    return f"{_VERBS[decision.action]} {listed or 'the thread'}"
