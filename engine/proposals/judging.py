"""What the rules say about a pause. Each action is judged on its own, on its whole values."""

from __future__ import annotations

import math
import time
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any, Literal, TypeAlias

from pausepoint.engine.checkpoint.proposal import STATE_PREFIX, Proposal
from pausepoint.engine.checkpoint.threads import FieldTest
from pausepoint.engine.constants import INPUT, MISSING
from pausepoint.engine.proposals.calls import Verdict, answer_from, read_calls
from pausepoint.engine.proposals.filters import COMPARE, same_kind
from pausepoint.engine.proposals.making import LiveAction, WaitingTask, live_actions
from pausepoint.engine.proposals.plain import fields_of, is_decimal, is_secret, leaves, plain
from pausepoint.engine.proposals.rules import Effect, Rule, Rules, person
from pausepoint.engine.tuples import NamedTuple

Truth: TypeAlias = bool | None
"""None is unknown: the field is missing, null, NaN or of another type."""


class Ruling(NamedTuple):
    effect: Effect = "ask"
    rules: tuple[str, ...] = ()
    """The names of the rules behind the effect. With none, one person decides."""
    reason: str = ""
    approvals: int = 1
    reviewers: tuple[str, ...] | None = None
    """Who may approve, if not everyone."""
    expires_at: float | None = None
    on_expiry: Literal["reject", "approve"] = "reject"
    expiry_rule: str | None = None
    answers: dict[str, Any] | None = None
    """By question id, what to answer when a rule approves."""
    changes_at: float | None = None
    """When to judge again: the deadline, or when an `age` term turns."""

    @property
    def restricts(self) -> bool:
        """Whether it takes more than any one person's word to go on."""
        return self.effect == "deny" or self.approvals > 1 or self.reviewers is not None

    @property
    def approves(self) -> bool:
        """Whether a rule would let it run with no person, now or at the deadline."""
        return self.effect == "allow" or self.on_expiry == "approve"

    def permits(self, reviewer: str) -> bool:
        return self.reviewers is None or person(reviewer) in self.reviewers

    def left_to_people(self) -> Ruling:
        """The same, for a pause that no rule may approve."""
        if not self.approves:
            return self
        return Ruling("ask", self.rules, approvals=self.approvals, reviewers=self.reviewers)

    def due(self, now: float) -> tuple[Literal["reject", "approve"], str] | None:
        """What a worker is to do now, and the reviewer's name that it does it under."""
        if self.effect != "ask":
            return "reject" if self.effect == "deny" else "approve", f"rule:{self.rules[0]}"
        if self.expires_at is not None and now >= self.expires_at:
            return self.on_expiry, f"rule:{self.expiry_rule}"
        return None


class _Judged(NamedTuple):
    action: LiveAction
    denying: list[Rule]
    asking: list[Rule]
    approving: list[Rule]
    """Those that approve it: at once, or at their deadline. Empty if any of `asking` does not."""


def judge(
    rules: Rules, proposal: Proposal, tasks: Sequence[WaitingTask], now: float | None = None
) -> Ruling:
    return judge_actions(rules, proposal, live_actions(tasks), now)


def judge_actions(
    rules: Rules, proposal: Proposal, actions: Sequence[LiveAction], now: float | None = None
) -> Ruling:
    """Deny beats ask, and ask beats allow. A pause is allowed only if all of its actions are."""
    age = (time.time() if now is None else now) - proposal.since
    rules = tuple(rule for rule in rules if rule.when.graph in (None, proposal.graph))
    judged = [_judged(rules, action, age) for action in actions]
    if denying := _distinct([rule for each in judged for rule in each.denying]):
        return Ruling("deny", _names(denying), _reasons(denying))
    asking = _distinct([rule for each in judged for rule in each.asking])
    answers = _answers(judged) if judged and all(each.approving for each in judged) else None
    if not asking and answers is not None:
        allowing = _distinct([each.approving[0] for each in judged])
        return Ruling("allow", _names(allowing), _reasons(allowing), answers=answers)
    ruling = _strictest(asking, proposal.since, answers)
    turns = [each for rule in rules for each in (rule.when.older_than, rule.when.newer_than)]
    times = [proposal.since + each for each in turns if each is not None and each > age]
    return ruling._replace(changes_at=min(filter(None, (*times, ruling.expires_at)), default=None))


def _judged(rules: Rules, action: LiveAction, age: float) -> _Judged:
    truths = [(rule, truth) for rule in rules if (truth := _holds(rule, action, age)) is not False]
    denying = [rule for rule, truth in truths if rule.then == "deny" and truth]
    asking = [(rule, truth) for rule, truth in truths if rule.then != "allow"]
    if not asking:
        approving = [rule for rule, truth in truths if truth]
    elif all(truth and rule.on_expiry == "approve" for rule, truth in asking):
        approving = [rule for rule, _ in asking]
    else:
        approving = []
    if action.call and (action.call.error or "approve" not in action.call.allowed):
        approving = []
    if action.call and not action.question and not _is_known_to_run_calls(action.task):
        approving = [rule for rule in approving if rule.when.node]
    return _Judged(action, denying, [rule for rule, _ in asking], approving)


def _is_known_to_run_calls(task: WaitingTask) -> bool:
    """Any other node may do more than the calls, so a rule that approves must name the node."""
    is_known = task.runs_tools is not None or task.send is not MISSING or bool(task.questions)
    return is_known or task.path[-1] == "tools"


def _answers(judged: Sequence[_Judged]) -> dict[str, Any] | None:
    """The answer to each question, or None if the rules give one of them no single answer."""
    answers = {}
    for question, group in groupby(judged, lambda each: each.action.question):
        if question is None:
            continue
        convention, calls = read_calls(question.value, question.response_schema)
        if convention:
            answers[question.id] = answer_from(convention, calls, [Verdict("approve")] * len(calls))
            continue
        given = [rule.answer for rule in next(group).approving if rule.answer is not MISSING]
        if len(set(map(repr, given))) != 1:
            return None
        answers[question.id] = given[0]
    return answers


def _strictest(asking: list[Rule], since: float, answers: dict[str, Any] | None) -> Ruling:
    lists = [rule.reviewers for rule in asking if rule.reviewers is not None]
    reviewers = tuple(n for n in lists[0] if all(n in each for each in lists)) if lists else None
    approvals = max((rule.approvals for rule in asking), default=1)
    ruling = Ruling("ask", _names(asking), _reasons(asking), approvals, reviewers)
    if not (deadlines := [(rule.expires, rule.name) for rule in asking if rule.expires]):
        return ruling
    seconds, name = min(deadlines) if answers is None else max(deadlines)
    return ruling._replace(
        expires_at=since + seconds,
        on_expiry="reject" if answers is None else "approve",
        expiry_rule=name,
        answers=answers,
    )


def _distinct(rules: list[Rule]) -> list[Rule]:
    return list({rule.name: rule for rule in rules}.values())


def _names(rules: list[Rule]) -> tuple[str, ...]:
    return tuple(rule.name for rule in rules)


def _reasons(rules: list[Rule]) -> str:
    return " ".join(rule.reason for rule in rules if rule.reason)


def _holds(rule: Rule, action: LiveAction, age: float) -> Truth:
    """One false term means no match. Otherwise one unknown term makes the whole unknown."""
    is_known = True
    for truth in _terms(rule, action, age):
        if truth is False:
            return False
        is_known = is_known and truth is not None
    return True if is_known else None


def _terms(rule: Rule, action: LiveAction, age: float) -> Iterator[Truth]:
    when, path = rule.when, action.task.path
    yield when.node in (None, *path, "/".join(path))
    yield when.tool is None or (action.call is not None and action.call.name == when.tool)
    yield (when.older_than or -math.inf) <= age
    yield when.newer_than is None or age < when.newer_than
    for test in when.fields:
        # A field of the state that merely shares a name must never let an action through.
        yield _compared(test, _field(test.name, action, or_state=rule.then != "allow"))
    if when.words:
        texts = [str(each).casefold() for each in (action.name, *leaves(plain(action.payload)))]
        for word in when.words:
            yield any(word.casefold() in text for text in texts)


def _field(name: str, action: LiveAction, or_state: bool) -> Any:
    if name.startswith(STATE_PREFIX):
        return _at(action.task.state, name.removeprefix(STATE_PREFIX))
    payload = action.payload
    value = _at({"value": payload} if fields_of(payload) is None else payload, name)
    return _at(action.task.state, name) if value is MISSING and or_state else value


def _at(value: Any, name: str) -> Any:
    if (fields := fields_of(value)) is None:
        return MISSING
    if INPUT in fields:  # An entrypoint's input stands where a graph has its state.
        return _at(fields[INPUT], name)
    first, _, rest = name.partition(".")
    if rest and first in fields:
        return _at(fields[first], rest)
    return fields.get(name, MISSING)


def _compared(test: FieldTest, value: Any) -> Truth:
    wanted: Any = test.value
    if value is MISSING or is_secret(value):
        return None
    if is_decimal(value):
        if value.is_nan() or isinstance(wanted, str | bool):
            return None
        return COMPARE[test.operator](value, type(value)(repr(wanted)))
    if type(value) is not int:
        value = plain(value)
    if not isinstance(value, str | int | float) or value != value or not same_kind(value, wanted):
        return None
    return COMPARE[test.operator](value, wanted)
