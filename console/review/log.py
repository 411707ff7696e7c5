"""The decision log: an entry in words, and the entries that a search asks for."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Final

from pausepoint.console.review.backend import Backend
from pausepoint.console.text import ago
from pausepoint.engine.checkpoint.proposal import ProposedAction
from pausepoint.engine.checkpoint.threads import Decision, DecisionKind
from pausepoint.engine.proposals.calls import Choice
from pausepoint.engine.proposals.entries import CallVerdict, verdicts_in

_VERBS: Final[dict[DecisionKind, str]] = {
    "approve": "approved",
    "answer": "answered",
    "reject": "rejected",
    "edit": "edited",
    "skip": "skipped ahead as",
    "retry": "retried",
    "replay": "replayed",
    "supersede": "started a new run over",
}
VERDICTS: Final[dict[Choice, str]] = {
    "approve": "approved",
    "edit": "edited",
    "reject": "rejected",
    "respond": "responded to",
}
_PHRASES: Final[dict[DecisionKind, str]] = {
    "fork": "forked the thread",
    "breakpoints": "set the breakpoints of the thread",
    "withdraw": "withdrew the queued decision",
    "refuse": "could not carry out the decision",
    "rules": "set the rules",
    "import": "imported the thread",
    "prune": "pruned the thread",
    "delete": "deleted the thread",
    "damaged": "(this entry is damaged)",
}


def describe(decision: Decision) -> str:
    """What the reviewer did, as in "edited 'draft'"."""
    if decision.action in _PHRASES:
        return _PHRASES[decision.action]
    names = decision.after if decision.action == "edit" else decision.nodes
    listed = ", ".join(map(repr, dict.fromkeys(names)))
    return f"{_VERBS[decision.action]} {listed or 'the thread'}"


def decided(decision: Decision) -> str:
    """As in "kim approved 'pay' 3m ago"."""
    return f"{decision.reviewer} {describe(decision)} {ago(decision.at)}"


def awaits_another(decision: Decision) -> bool:
    """Whether it is an approval after which the rules asked for more."""
    return bool(decision.details.get("approval", 1) < decision.details.get("of", 1))


def in_effect(entries: Iterable[Decision]) -> Iterator[Decision]:
    """Without those that were logged when they were queued, and then never carried out."""
    return (entry for entry in entries if entry.outcome != "cancelled")


def actions_decided(decision: Decision) -> list[ProposedAction]:
    """An entry has all of its pause's actions, though it may have left some questions open."""
    actions = decision.proposal.actions if decision.proposal else ()
    if decision.action == "answer":
        return [each for each in actions if each.question_id in decision.after]
    if decision.action == "approve":
        asking = {each.task_id for each in actions if each.question_id}
        return [each for each in actions if each.task_id not in asking]
    return list(actions)


def verdicts_of(decision: Decision) -> list[CallVerdict]:
    """On each call that an answer decided. The entry must have been read with its values."""
    answers = decision.after if decision.action == "answer" else {}
    return [
        verdict
        for name, answer in answers.items()
        for verdict in verdicts_in(decision.before.get(name), answer)
    ]


def search_log(
    backend: Backend,
    thread_id: str | None = None,
    *,
    since: float | None = None,
    until: float | None = None,
    by: str | None = None,
    values: bool = False,
) -> Iterator[Decision]:
    """The entries from `since` up to `until`, by a reviewer or from an account, newest first."""
    # Reviewers' clocks differ, so an entry that is too old does not end the search.
    for entry in backend.decisions(thread_id, values=values):
        if (since is not None and entry.at < since) or (until is not None and entry.at >= until):
            continue
        if by is None or by.casefold() in (
            entry.reviewer.casefold(),
            (entry.account or "").casefold(),
        ):
            yield entry if values else with_answers(backend, entry)


def with_values(backend: Backend, entry: Decision) -> Decision:
    return next(backend.decisions(entry.thread_id, before=entry.number + 1, values=True))


def with_answers(backend: Backend, entry: Decision) -> Decision:
    """Enough to put an entry in one line. Only an answer needs its values for that."""
    return with_values(backend, entry) if entry.action == "answer" else entry
