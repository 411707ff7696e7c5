"""Who decided what, and what a run is doing now."""

from __future__ import annotations

import time
from collections.abc import Iterator, Sequence
from typing import Final

from pausepoint.console.render import changes, fields, proposal, status
from pausepoint.console.render.document import (
    DEFAULT,
    Block,
    Display,
    Item,
    Lazy,
    behind,
    keyed,
    text,
)
from pausepoint.console.render.keys import Entry
from pausepoint.console.render.lines import Line, Span, joined, wrap
from pausepoint.console.render.tree import Tree
from pausepoint.console.review.diff import diff_states
from pausepoint.console.review.log import describe
from pausepoint.console.review.runs import Event
from pausepoint.console.text import age
from pausepoint.engine.checkpoint.threads import Decision

_STYLES: Final = {
    "approve": "ok", "answer": "ok", "reject": "bad", "refuse": "bad", "edit": "human",
}  # fmt: skip
_EVENTS: Final = {
    "start": ("▶", "key", ""),
    "finish": ("✓", "ok", "dim"),
    "token": ("…", "key", ""),
    "custom": ("·", "data", ""),
    "print": ("»", "dim", ""),
    "error": ("✗", "bad", "bad"),
}
_INDENT: Final = ("  ", "")


def sentence(decision: Decision) -> Line:
    """Who did what, and why."""
    line = [
        (decision.reviewer, "bold"),
        (f" {describe(decision)}", _STYLES.get(decision.action, "")),
    ]
    if "approval" in decision.details:
        line.append((f" ({decision.details['approval']} of {decision.details.get('of')})", "human"))
    if other := decision.details.get("as_graph"):
        line.append((f" as graph {other!r}", "warn"))
    if decision.note:
        line += [(": ", ""), (decision.note, "italic")]
    if "unconfirmed" in decision.details:
        line.append((" (it may not have reached the server)", "warn"))
    if decision.outcome:
        line += [(" → ", "dim"), status.word(decision.outcome)]
    if decision.proposal and (held := decision.proposal.headline.fields):
        line += [("  ", ""), *fields.listed(fields.glance(held)[:3])]
    return line


def entry(decision: Decision, display: Display = DEFAULT) -> Iterator[Block]:
    """A line, which opens into the details."""
    key = Entry(decision.number)
    is_open = display.whole or key in display.toggled
    fold = ("▾ " if is_open else "▸ ", "dim")
    yield text(fold, (f"{clock(decision.at)}  ", "dim"), *sentence(decision), key=key)
    if is_open:
        yield from details(decision, display)


def details(decision: Decision, display: Display = DEFAULT) -> Iterator[Block]:
    """The circumstances, what was decided on, and an edit's diff or the answers."""
    key = Entry(decision.number)
    return keyed(behind(_INDENT, _details(decision, Tree(key, display._replace(whole=True)))), key)


def events(happened: Sequence[Event], scope: str = "run") -> Lazy:
    def item(index: int) -> Item:
        event = happened[index]
        start = [(f"{clock(event.at)}  ", "dim"), event_title(event)]
        said = (event.text.rstrip("\n"), _EVENTS[event.kind][2])

        def draw(width: int) -> list[Line]:
            if "\n" in said[0] or event.kind == "token":
                return [*wrap(start, width), *wrap([said], width, _INDENT)]
            return wrap([*start, (" ", ""), said], width)

        return Item(draw, (scope, event.at), event.text)

    return Lazy(len(happened), item)


def event_title(event: Event) -> Span:
    mark, style, _ = _EVENTS[event.kind]
    return f"{mark} {event.node}".rstrip(), style


def clock(at: float) -> str:
    """The local time, with the date unless it is today's."""
    is_today = time.localtime(at)[:3] == time.localtime()[:3]
    return time.strftime("%H:%M:%S" if is_today else "%Y-%m-%d %H:%M", time.localtime(at))


def _details(decision: Decision, tree: Tree) -> Iterator[Block]:
    facts = [
        decision.revision and f"on revision {decision.revision}",
        decision.account and f"account {decision.account}",
        decision.rule and f"under rule {decision.rule}",
        decision.waited is not None and f"waited {age(decision.waited)}",
    ]
    yield text(*joined((fact, "dim") for fact in facts if fact))
    for name, value in decision.details.items():
        if name not in ("approval", "of", "as_graph"):  # The entry's sentence has these.
            yield from tree.branch((name,), value)
    for index, action in enumerate(decision.proposal.actions if decision.proposal else ()):
        if action.payload is None or (action.kind == "question" and decision.action == "answer"):
            yield text(*proposal.action_line(action))
        else:
            yield from proposal.waiting_action(action, index, tree.display)
    if decision.erased:
        yield text(("Its values were erased.", "dim italic"))
    elif decision.action == "answer":
        for question, answer in decision.after.items():
            yield from tree.branch(("asked",), decision.before.get(question))
            yield from tree.branch(("answered",), answer)
    else:
        yield from changes.changes(diff_states(decision.before, decision.after))
