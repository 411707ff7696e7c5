"""What deciding will set going: a line for each action, then every question and argument."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterator
from itertools import islice
from typing import Any, Final

from pausepoint.console.render import changes, fields, status
from pausepoint.console.render.document import (
    BLANK,
    DEFAULT,
    Block,
    Display,
    Item,
    Lazy,
    heading,
    long_text,
    more,
    row,
    text,
    unselectable,
)
from pausepoint.console.render.keys import Action, Asked
from pausepoint.console.render.leaves import is_short, shown
from pausepoint.console.render.lines import Line, Span
from pausepoint.console.render.tree import Tree
from pausepoint.console.review.questions import Question
from pausepoint.console.review.requests import Reject, Resume
from pausepoint.console.review.values import path_text
from pausepoint.console.review.views import ThreadView
from pausepoint.console.text import count, visible_json
from pausepoint.engine.checkpoint.proposal import ProposedAction
from pausepoint.engine.constants import MISSING
from pausepoint.engine.proposals.calls import ToolCall

_NOUNS: Final = {"question": "question", "call": "tool call", "node": "node"}
_MARKS: Final = {"question": ("? ", "warn bold"), "call": ("→ ", "dim"), "node": ("▶ ", "key")}
_VERBS: Final = {
    "paused": "Approving runs",
    "running": "Running",
    "failed": "Retrying runs",
    "crashed": "Retrying runs",
}
_QUEUED_VERBS: Final = {
    "resume": "A worker will run",
    "reject": "A worker will end the run, and drop",
    "skip": "A worker will skip ahead from",
    "replay": "A worker will replay, in place of",
    "ask_again": "A worker will ask again about",
}
_MOST_LINES: Final = 30
_MOST_OF_STATE: Final = 8
_MOST_SENDS: Final = 10
_INDENT: Final = ("  ", "")


def _verb(view: ThreadView) -> str:
    asks = any(action.kind == "question" for action in view.actions)
    if (queued := view.thread.queued) is None:
        # Where an answer waits, a plain approval is refused.
        is_asking = (asks or bool(view.waiting_answers)) and view.thread.status == "paused"
        return "Waiting on" if is_asking else _VERBS.get(view.thread.status, "Resuming runs")
    kind, action = queued.request.get("kind", ""), queued.request.get("action", {})
    if kind == "resume" and (asks or action.get("answers") or action.get("verdicts")):
        return "A worker will take the decision to"
    return _QUEUED_VERBS.get(kind, "A worker will make a change, and not run")


def opening(view: ThreadView) -> Item:
    """The number of actions, as in "Approving runs 2 tool calls"."""
    verb, actions = _verb(view), view.actions
    if not actions:
        finished = status.tally(task.node for task in view.head.tasks)
        following = f"whatever follows {finished}" if finished else "nothing; the run ends"
        runs = status.tally(view.runs) or following
        return text((f"{verb}: ", "bold"), (runs, "key bold"))
    kinds = Counter(action.kind for action in actions)
    counted = [count(number, _NOUNS[kind]) for kind, number in kinds.items()]
    if len(kinds) == 1:
        return text((f"{verb} {counted[0]}", "bold"))
    return text(
        (f"{verb} {count(len(actions), 'action')}", "bold"), (f": {', '.join(counted)}", "")
    )


def action_line(action: ProposedAction) -> Line:
    """An action's name and short fields."""
    details = fields.exact(action.fields, _MOST_OF_STATE if action.reads_state else None)
    if wording := _wording(action):
        details = [shown(wording), (" · " if details else "", "faint"), *details]
    return [*_title(action), ("  ", ""), *details]


def in_brief(view: ThreadView) -> Iterator[Block]:
    """For a preview of many runs: each action's short fields, and each call's arguments.

    Only the first line of each call has a key.
    """
    yield opening(view)
    for index, action in enumerate(view.actions):
        key = (view.thread_id, index) if action.kind == "call" else None
        if action.kind == "node" or action.payload == action.fields or is_short(action.payload):
            yield text(*action_line(action), key=key)
        else:
            yield text(*_title(action), key=key)
            yield from unselectable(islice(waiting_action(action, index), 1, None))


def rejecting(view: ThreadView, rejection: Resume | Reject) -> Line:
    """What a rejection would do."""
    if isinstance(rejection, Reject):
        pending = status.tally(view.runs) or "anything more"
        has_begun = view.open or view.thread.status != "paused"
        verb = "finishing" if has_begun else "running"
        return [(f"Ends the run without {verb} ", ""), (pending, "key bold"), (".", "")]
    asked = [each for each in view.open if each.id in rejection.verdicts]
    refused = ", ".join(each.name for question in asked for each in question.calls)
    line = [("Refuses ", ""), (refused, "data bold"), (". The run goes on.", "")]
    for question in asked:
        for each in view.unasked_calls(question).values():
            line += [("\nRuns all the same: ", "warn bold"), *action_line(each)]
    return line


def actions(view: ThreadView, display: Display = DEFAULT) -> Iterator[Block]:
    """The number of actions, and a line for each."""
    yield opening(view)
    every = view.actions
    if len(every) == 1 and (every[0].kind != "node" or not every[0].reads_state):
        return  # Its line heads its arguments, just below.
    is_whole = display.whole or "actions" in display.toggled
    listed = every if is_whole else every[:_MOST_LINES]
    yield Lazy(len(listed), lambda at: row(*action_line(_without_prose(listed[at]))))
    if len(listed) < len(every):
        yield more(count(len(every) - len(listed), "more action"), "actions")


def arguments(view: ThreadView, display: Display = DEFAULT) -> Iterator[Block]:
    """The calls that wait at a breakpoint, with nothing folded, and the arguments of Sends."""
    every = view.actions
    own = [(at, each) for at, each in enumerate(every) if each.question_id is None]
    sends = [(at, each) for at, each in own if each.kind == "node" and not each.reads_state]
    calls = [(at, each) for at, each in own if each.kind == "call"]
    listed = sends if display.whole or "sends" in display.toggled else sends[:_MOST_SENDS]
    if len(every) > 1 and (calls or sends):
        is_unasked = any(map(view.unasked_calls, view.open)) and not view.gates
        yield from (BLANK, heading("Also runs, whatever the answer" if is_unasked else "Arguments"))
    for index, action in (*calls, *listed):
        yield from waiting_action(action, index, display)
    if len(listed) < len(sends):
        yield more(count(len(sends) - len(listed), "more task"), "sends")


def waiting_action(
    action: ProposedAction, index: int, display: Display = DEFAULT
) -> Iterator[Block]:
    key = Action(index)
    yield text(*_title(action), key=key)
    if action.error:
        yield long_text(action.error, "bad", _INDENT, key)
    tree = Tree(key, display._replace(whole=display.whole or action.kind != "node"))
    yield from tree.inside((), action.payload, 1)


def questions(view: ThreadView, display: Display = DEFAULT) -> Iterator[Block]:
    """The open questions in full, then a line for each that has its answer."""
    every = view.questions if view.open else ()
    for number, each in sorted(enumerate(every, 1), key=lambda pair: pair[1].answer is not MISSING):
        place = f" {number} of {len(every)}" if len(every) > 1 else ""
        if len(view.actions) > 1 or len(every) > 1:
            yield BLANK
        if each.answer is not MISSING:
            key = ("answered", each.id)
            label = [(f"✓ Question{place}", "ok")]
            yield from Tree(key, display).branch(("answer",), each.answer, label=label)
            continue
        title = ("Approval" if each.calls else "Question") + place
        where: list[Span] = [(f"  {status.path_name(each.path)}", "dim")]
        if display.whole:
            where.append((f" · id {each.id}", "dim"))
        yield heading(title, *where, style="warn bold", key=Asked(each.id))
        yield from question(each, display)
        if display.whole and each.schema and not each.calls:
            yield from _takes(each.schema)


def question(asked: Question, display: Display = DEFAULT) -> Iterator[Block]:
    """A question or its calls, with nothing folded."""
    key = Asked(asked.id)
    if asked.edited:
        yield text(("⚠ Asked before the state was edited.", "warn"))
    if asked.previous is not MISSING:
        yield text(("⚠ The question changed after it was answered, so it waits again.", "warn"))
        yield from changes.changes(asked.changes)
        yield text(("It now asks:", "dim"))
    if not asked.calls:
        yield from Tree(key, display._replace(whole=True)).inside((), asked.value, 1)
    for index, each in enumerate(asked.calls):
        yield from call(each, Asked(asked.id, index), display)


def call(waiting: ToolCall, key: Hashable, display: Display = DEFAULT) -> Iterator[Block]:
    allowed = (f"  {' · '.join(waiting.allowed)}", "dim")
    yield text(_MARKS["call"], (waiting.name, "data bold"), allowed, key=key)
    if waiting.description:
        yield long_text(waiting.description, "italic", _INDENT, key)
    yield from Tree(key, display._replace(whole=True)).inside((), waiting.args, 1)


def _without_prose(action: ProposedAction) -> ProposedAction:
    """Without the fields that were cut, for a page that has them whole further down."""
    short = {name: each for name, each in action.fields.items() if not str(each).endswith("…")}
    return action._replace(fields=short) if action.reads_state else action


def _wording(action: ProposedAction) -> str | None:
    """A question's own words, which its fields leave out."""
    if action.kind != "question":
        return None
    parts = action.payload if isinstance(action.payload, dict) else {"value": action.payload}
    others = (part for name, part in parts.items() if name not in action.fields)
    return next((part for part in others if isinstance(part, str)), None)


def _title(action: ProposedAction) -> Line:
    outer = action.path[:-1]
    line = [_MARKS[action.kind], (f"{status.path_name(outer)} › " if outer else "", "dim")]
    line.append((action.name, "data bold" if action.kind == "call" else "key bold"))
    return [*line, (" ✗ malformed", "bad bold")] if action.error else line


def _takes(schema: dict[str, Any]) -> Iterator[Block]:
    """The answer that a question wants, for those who type it as JSON."""
    from pausepoint.console.review.forms import Form

    parts = Form.of(schema).fields
    if len(parts) == 1 and not parts[0].path:
        yield text(("Takes ", "dim"), (visible_json(schema), ""))
        return
    yield text(("Takes an object with", "dim"))
    for part in parts:
        # The hint of any other kind begins by naming it.
        kind = "text" if part.kind == "text" else " | ".join(map(visible_json, part.choices))
        about = (kind, part.hint, "" if part.required else "optional", part.description)
        said = ", ".join(filter(None, about))
        yield text((path_text(part.path), "key"), (f"  {said}", ""), margin=_INDENT)
