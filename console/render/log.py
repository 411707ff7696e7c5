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
from pausepoint.console.review.log import VERDICTS, actions_decided, describe, verdicts_of
from pausepoint.console.review.runs import Event
from pausepoint.console.text import age
from pausepoint.engine.checkpoint.proposal import Fields
from pausepoint.engine.checkpoint.threads import Decision
from pausepoint.engine.proposals.calls import ToolCall
from pausepoint.engine.proposals.plain import short_fields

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
_SUBJECTS: Final = 3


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
    subjects = [each for each in _subjects(decision) if each]
    if len(subjects) > _SUBJECTS:
        subjects[_SUBJECTS:] = [[(f"{len(subjects) - _SUBJECTS} more", "dim")]]
    for index, subject in enumerate(subjects):
        line += [("; " if index else "  ", "faint"), *subject]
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


def _subjects(decision: Decision) -> Iterator[Line]:
    """What was decided on: each action that an answer is about, or else the first."""
    # What was not approved as it stood comes first, so that a long line never leaves it out.
    verdicts = sorted(verdicts_of(decision), key=lambda each: each.choice == "approve")
    for verdict in verdicts:
        said = (f"{VERDICTS[verdict.choice]} ", _STYLES.get(verdict.choice, "human"))
        line = [said, *_call(verdict.asked)]
        if verdict.choice == "edit" and verdict.runs:
            line += [(" into ", "human"), *_call(verdict.runs)]
        yield line
    actions = actions_decided(decision)
    for action in actions if decision.action == "answer" else actions[:1]:
        if action.kind == "question" and decision.action == "answer" and not decision.erased:
            given = short_fields(decision.after[action.question_id or ""])
            with_answer = [(" with " if action.fields else "with ", "dim"), *fields.exact(given, 3)]
            yield [*_glance(action.fields), *(with_answer if given else ())]
        elif not verdicts:
            yield _glance(action.fields)


def _call(call: ToolCall) -> Line:
    held = _glance(short_fields(call.args))
    return [(call.name, "data"), (" " if held else "", ""), *held]


def _glance(held: Fields) -> Line:
    return fields.listed(fields.glance(held)[:3])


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
    elif decision.action == "fork":
        for name, source in decision.before.items():
            yield text((f"from {name.removesuffix('_id')} {source}", ""))
    elif decision.action == "answer":
        for question, answer in decision.after.items():
            yield from tree.branch(("asked",), decision.before.get(question))
            yield from tree.branch(("answered",), answer)
    else:
        yield from changes.changes(diff_states(decision.before, decision.after))
