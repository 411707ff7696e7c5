"""The check of a decision against the rules. Every way of deciding goes through it."""

from __future__ import annotations

import json
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Final, NamedTuple

from pausepoint.engine.checkpoint.proposal import Proposal
from pausepoint.engine.checkpoint.tasks import digest_of
from pausepoint.engine.checkpoint.threads import Approval, Thread
from pausepoint.engine.errors import PausepointError
from pausepoint.engine.proposals.calls import calls_let_through, read_calls
from pausepoint.engine.proposals.judging import Ruling, judge_actions
from pausepoint.engine.proposals.making import LiveAction, WaitingTask, live_actions
from pausepoint.engine.proposals.plain import plain
from pausepoint.engine.proposals.rules import Rules, person

RULE_PREFIX: Final = "rule:"


class RuleError(PausepointError):
    """A decision that the rules in force do not permit. Nothing ran and nothing was changed."""


class Admission(NamedTuple):
    complete: bool = True
    """False if more approvals are needed: log it, store `approvals`, and run nothing."""
    approvals: tuple[Approval, ...] = ()
    """What the thread's record is to hold from now on."""
    rule: str | None = None
    """For the log: the rules that applied."""
    given: int = 1
    needed: int = 1


def admit(
    rules: Rules,
    thread: Thread,
    tasks: Sequence[WaitingTask],
    reviewer: str,
    *,
    answers: Mapping[str, Any] | None = None,
    edits: Any = None,
) -> Admission:
    """Count an approval, a retry or `answers` by question id, or raise `RuleError`.

    `tasks` are as they will be after the decision's own `edits` to the state.
    """
    actions = list(_let_through(tasks, answers))
    if is_rule(reviewer):
        check_reviewer(rules, thread, tasks, reviewer, approving=bool(actions))
        return Admission(rule=reviewer.removeprefix(RULE_PREFIX))
    if not rules:
        return Admission()
    ruling = _judge(rules, thread, actions)
    _require_permitted(ruling, thread, reviewer)
    approval = Approval(reviewer, time.time(), _digest(actions, answers or {}, edits))
    scope = approval.digest.partition(".")[0]
    others = tuple(each for each in thread.approvals if not each.digest.startswith(scope))
    rule = ", ".join(ruling.rules) or None
    if ruling.approvals == 1:
        return Admission(True, others, rule)
    given = (*_agreeing(thread, approval, ruling), approval)
    complete = len(given) >= ruling.approvals
    kept = others if complete else others + given
    return Admission(complete, kept, rule, len(given), ruling.approvals)


def check_again(
    rules: Rules,
    thread: Thread,
    tasks: Sequence[WaitingTask],
    reviewers: Sequence[str],
    *,
    answers: Mapping[str, Any] | None = None,
) -> None:
    """At execution: raise unless the rules now in force permit what `reviewers` approved."""
    ruling = _judge(rules, thread, list(_let_through(tasks, answers)))
    for reviewer in reviewers:
        _require_permitted(ruling, thread, reviewer)
    if len(set(map(person, reviewers))) < ruling.approvals:
        raise RuleError(
            f"{_named(ruling)} asks for {ruling.approvals} approvals of thread "
            f"{thread.thread_id!r}. Nothing was run."
        )


def refuse_bypass(rules: Rules, thread: Thread, tasks: Sequence[WaitingTask], what: str) -> None:
    """Raise if `what`, such as "A skip", could get around a rule that holds the thread."""
    ruling = _judge(rules, thread, live_actions(tasks))
    if ruling.restricts:
        raise RuleError(
            f"{what} is refused while {_named(ruling, 'rule')} holds thread {thread.thread_id!r}. "
            "Nothing was changed. Approve, edit or reject it."
        )


def is_rule(reviewer: str) -> bool:
    return person(reviewer).startswith(RULE_PREFIX)


def check_reviewer(
    rules: Rules, thread: Thread, tasks: Sequence[WaitingTask], reviewer: str, *, approving: bool
) -> None:
    """A decision is made in a rule's name only if that rule makes this decision now."""
    if not is_rule(reviewer):
        return
    due = _judge(rules, thread, live_actions(tasks)).due(time.time())
    if thread.status != "paused" or due != ("approve" if approving else "reject", reviewer):
        raise reserved_name(reviewer)


def reserved_name(reviewer: str) -> RuleError:
    return RuleError(
        f"A reviewer cannot be called {reviewer!r}: names that start with {RULE_PREFIX!r} are for "
        "what a rule decides. Nothing was changed."
    )


def _judge(rules: Rules, thread: Thread, actions: Sequence[LiveAction]) -> Ruling:
    proposal = thread.proposal or Proposal(thread.graph, "", (), {}, thread.updated_at)
    return judge_actions(rules, proposal._replace(graph=thread.graph), actions)


def _let_through(
    tasks: Sequence[WaitingTask], answers: Mapping[str, Any] | None
) -> Iterator[LiveAction]:
    """An approval sets going the tasks that ask nothing. An answer, only what it says yes to."""
    if not answers:
        yield from (action for action in live_actions(tasks) if action.question is None)
        return
    for task in tasks:
        for question in task.questions:
            if question.id not in answers:
                continue
            convention, calls = read_calls(question.value, question.response_schema)
            if convention is None:
                yield LiveAction(task, question)
                continue
            decided = calls_let_through(convention, calls, answers[question.id])
            yield from (LiveAction(task, question, call) for call in decided if call)


def _require_permitted(ruling: Ruling, thread: Thread, reviewer: str) -> None:
    if ruling.effect == "deny":
        reason = f" {ruling.reason}" if ruling.reason else ""
        raise RuleError(
            f"{_named(ruling)} denies what thread {thread.thread_id!r} would do.{reason} "
            "Nothing was changed. Edit or reject it."
        )
    if ruling.reviewers is not None and person(reviewer) not in ruling.reviewers:
        allowed = ", ".join(ruling.reviewers) or "nobody, since the rules share no reviewer"
        raise RuleError(
            f"{_named(ruling)} does not let {reviewer!r} approve thread {thread.thread_id!r}. "
            f"Nothing was changed. It can be approved by {allowed}."
        )


def _agreeing(thread: Thread, approval: Approval, ruling: Ruling) -> Iterator[Approval]:
    """The earlier approvals that count with this one. Those of other values are void."""
    what = approval.digest.rpartition(".")[0]
    for earlier in thread.approvals:
        is_own = person(earlier.reviewer) == person(approval.reviewer)
        if is_own and earlier.digest == approval.digest:
            raise RuleError(
                f"{earlier.reviewer} has already approved thread {thread.thread_id!r}. "
                f"{_named(ruling)} needs another reviewer. Nothing was changed."
            )
        is_permitted = ruling.reviewers is None or person(earlier.reviewer) in ruling.reviewers
        if is_own or not is_permitted or not earlier.digest.startswith(what):
            continue
        if earlier.digest != approval.digest:
            raise RuleError(
                f"{earlier.reviewer} gave thread {thread.thread_id!r} a different answer, and "
                f"{_named(ruling, 'rule')} needs the same one from each reviewer. Nothing was "
                "changed."
            )
        yield earlier


def _digest(actions: Sequence[LiveAction], answers: Mapping[str, Any], edits: Any) -> str:
    """Three parts: which questions are decided, what would run, and the plain answers."""
    runs = [(each.name, None if each.reads_state else each.payload) for each in actions]
    given = {e.question.id: answers[e.question.id] for e in actions if e.question and not e.call}
    texts = (
        json.dumps(plain(part), sort_keys=True, default=repr)
        for part in (sorted(answers), (runs, edits), given)
    )
    return ".".join(digest_of(text.encode(), 12).hex() for text in texts)


def _named(ruling: Ruling, word: str = "Rule") -> str:
    return f"{word} {' with '.join(map(repr, ruling.rules))}"
