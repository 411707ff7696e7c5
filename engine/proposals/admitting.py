"""The check of a decision against the rules. Every way of deciding goes through it."""

from __future__ import annotations

import json
import time
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from typing import Any

from pausepoint.engine.checkpoint.proposal import Proposal
from pausepoint.engine.checkpoint.tasks import digest_of
from pausepoint.engine.checkpoint.threads import Approval, Thread
from pausepoint.engine.errors import RuleError
from pausepoint.engine.primitives import Interrupt
from pausepoint.engine.proposals.breakpoints import Sides
from pausepoint.engine.proposals.calls import calls_let_through, read_calls
from pausepoint.engine.proposals.entries import (
    RULE_PREFIX,
    Admission,
    is_plain_approval,
    is_rule,
    reserved_name,
    verdicts_in,
)
from pausepoint.engine.proposals.judging import Ruling, judge_actions
from pausepoint.engine.proposals.making import LiveAction, WaitingTask, beside, live_actions
from pausepoint.engine.proposals.plain import plain
from pausepoint.engine.proposals.rules import Rules, person


def admit(
    rules: Rules,
    thread: Thread,
    tasks: Sequence[WaitingTask],
    reviewer: str,
    *,
    answers: Mapping[str, Any] | None = None,
) -> Admission:
    """Count an approval, a retry or `answers` by question id, or raise `RuleError`.

    `tasks` are as they will be after the decision's own edits of the state.
    """
    actions = list(_let_through(tasks, answers))
    if is_rule(reviewer):
        approving = any(each.question or not answers for each in actions)
        check_reviewer(rules, thread, tasks, reviewer, approving=approving)
        if not approving and (ruling := _judge(rules, thread, actions)).restricts:
            raise RuleError(
                f"{_named(ruling)} holds a call of thread {thread.thread_id!r} that would run even "
                "if the others were rejected. Nothing was changed."
            )
        return Admission(rule=reviewer.removeprefix(RULE_PREFIX))
    if not (rules or thread.approvals):
        return Admission()
    ruling = _judge(rules, thread, actions)
    _require_permitted(ruling, thread, reviewer)
    own = list(_approvals(tasks, actions, reviewer, answers))
    scopes = tuple(each.digest.partition(".")[0] for each in own)
    others = tuple(each for each in thread.approvals if not each.digest.startswith(scopes))
    rule = ", ".join(ruling.rules) or None
    if ruling.approvals == 1 and not any(each.question for each in actions):
        return Admission(True, others, rule)  # Whatever others said, one person may say no.
    given = {each.question: (*_agreeing(thread, each, ruling), each) for each in own}
    fewest = min(map(len, given.values()))
    if fewest >= ruling.approvals:
        return Admission(True, others, rule, fewest, ruling.approvals)
    _require_countable(thread, own, given, ruling)
    return Admission(False, (*others, *chain(*given.values())), rule, fewest, ruling.approvals)


def void_approvals(
    rules: Rules, thread: Thread, tasks: Sequence[WaitingTask], answers: Mapping[Approval, Any]
) -> Iterator[Approval]:
    """Those that `admit` would not count, since their authors may no longer approve.

    An answer that is not in `answers` is taken to let through all that its question asks for.
    """
    for each in thread.approvals:
        if not each.question:
            actions = [*_let_through(tasks, None)]
        elif each in answers:
            actions = [*_let_through(tasks, {each.question: answers[each]})]
        else:
            actions = [
                a for a in live_actions(tasks) if a.question and a.question.id == each.question
            ]
        if not _judge(rules, thread, actions).permits(each.reviewer):
            yield each


def refuse_bypass(rules: Rules, thread: Thread, tasks: Sequence[WaitingTask], what: str) -> None:
    """Raise if `what`, such as "A replay", could get around a rule that holds these tasks."""
    # A question from before an edit may no longer say what its node would do. The state does.
    as_nodes = [LiveAction(task) for task in tasks if task.is_edited]
    ruling = _judge(rules, thread, [*live_actions(tasks), *as_nodes])
    if ruling.restricts:
        raise RuleError(
            f"{what} is refused while {_named(ruling, 'rule')} holds thread {thread.thread_id!r}. "
            "Nothing was changed. Approve, edit or reject it."
        )


def refuse_skip(
    rules: Rules, thread: Thread, tasks: Sequence[WaitingTask], skipped: Sequence[WaitingTask]
) -> None:
    """A skip can also stand in for a node that is not pending, and so pass over its pause."""
    pending = {task.path for task in tasks}
    ahead = [task for task in skipped if task.path not in pending]
    refuse_bypass(rules, thread, [*tasks, *ahead], "A skip")


def refuse_clearing(rules: Rules, thread: Thread, cleared: Sides) -> None:
    """Rules apply only at pauses, so a graph's breakpoint stays if one could ever hold it."""
    before, after = cleared
    nodes = {part for name in before for part in (name, *name.split("/"))}
    for rule in rules:
        is_about = bool(after) or (bool(before) and rule.when.node in (None, *nodes))
        restricts = Ruling(rule.then, approvals=rule.approvals, reviewers=rule.reviewers).restricts
        if is_about and restricts and rule.when.graph in (None, thread.graph):
            raise RuleError(
                f"Clearing a breakpoint is refused, since rule {rule.name!r} may need to hold "
                f"thread {thread.thread_id!r} there. Nothing was changed."
            )


def check_reviewer(
    rules: Rules, thread: Thread, tasks: Sequence[WaitingTask], reviewer: str, *, approving: bool
) -> None:
    """A decision is made in a rule's name only if that rule makes this decision now."""
    if not is_rule(reviewer):
        return
    ruling = _judge(rules, thread, live_actions(tasks))
    if not all(map(is_plain_approval, thread.approvals)):
        ruling = ruling.left_to_people()
    due = ruling.due(time.time())
    verdict, name = "approve" if approving else "reject", reviewer.removeprefix(RULE_PREFIX)
    if all(rule.name != name for rule in rules):
        raise reserved_name(reviewer)
    if thread.status != "paused" or due != (verdict, reviewer):
        raise RuleError(
            f"Rule {name!r} does not {verdict} thread {thread.thread_id!r} as the loaded graph "
            f"reads its state, so a reviewer cannot be called {reviewer!r}. Nothing was changed."
        )


def _judge(rules: Rules, thread: Thread, actions: Sequence[LiveAction]) -> Ruling:
    proposal = thread.proposal or Proposal(thread.graph, "", (), {}, thread.updated_at)
    return judge_actions(rules, proposal._replace(graph=thread.graph), actions)


def _let_through(
    tasks: Sequence[WaitingTask], answers: Mapping[str, Any] | None
) -> Iterator[LiveAction]:
    """An approval sets going the tasks that ask nothing. An answer sets going what it says yes to,
    and the calls beside its question."""
    if not answers:
        yield from (action for action in live_actions(tasks) if not action.task.questions)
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
            yield from beside(task, question)


def _require_permitted(ruling: Ruling, thread: Thread, reviewer: str) -> None:
    if ruling.effect == "deny":
        reason = f" {ruling.reason}" if ruling.reason else ""
        raise RuleError(
            f"{_named(ruling)} denies what thread {thread.thread_id!r} would do.{reason} "
            "Nothing was changed. Edit or reject it."
        )
    if not ruling.permits(reviewer):
        allowed = ", ".join(ruling.reviewers or ()) or "nobody, since the rules share no reviewer"
        raise RuleError(
            f"{_named(ruling)} does not let {reviewer!r} approve thread {thread.thread_id!r}. "
            f"Nothing was changed. It can be approved by {allowed}."
        )


def _approvals(
    tasks: Sequence[WaitingTask],
    actions: Sequence[LiveAction],
    reviewer: str,
    answers: Mapping[str, Any] | None,
) -> Iterator[Approval]:
    """One for each question, so that answers count alike whether they come together or apart."""
    now = time.time()
    if not answers:
        yield Approval(reviewer, now, _digest([], actions, {}))
        return
    for task in tasks:
        for question in task.questions:
            if question.id in answers:
                digest = _digest_of_answer(task, question, answers[question.id])
                yield Approval(reviewer, now, digest, question.id)


def _digest_of_answer(task: WaitingTask, question: Interrupt, answer: Any) -> str:
    """Two people may reject a call for different reasons, and still agree."""
    asked = [each for each in live_actions([task]) if each.question is question]
    verdicts = [
        (each.choice, each.runs and each.runs[:2], each.response)
        for each in verdicts_in(question.value, answer)
    ]
    is_as_asked = {choice for choice, _, _ in verdicts} == {"approve"}
    given = {} if is_as_asked else {question.id: verdicts or answer}
    return _digest([question.id], [*asked, *beside(task, question)], given)


def _agreeing(thread: Thread, approval: Approval, ruling: Ruling) -> Iterator[Approval]:
    """Other people's approvals that count with this one. Those of other values are void."""
    what = approval.digest.rpartition(".")[0]
    for earlier in thread.approvals:
        is_own = person(earlier.reviewer) == person(approval.reviewer)
        if is_own or not ruling.permits(earlier.reviewer) or not earlier.digest.startswith(what):
            continue
        if earlier.digest != approval.digest:
            raise RuleError(
                f"{earlier.reviewer} gave thread {thread.thread_id!r} a different answer, and "
                "each reviewer must give the same one. Nothing was changed. Give that answer "
                f"(resume --agree), have {earlier.reviewer} answer again, or reject it."
            )
        yield earlier._replace(question=approval.question)  # Older records lack it.


def _require_countable(
    thread: Thread,
    own: Sequence[Approval],
    given: Mapping[str, Sequence[Approval]],
    ruling: Ruling,
) -> None:
    """Refuse a decision that cannot run yet, if counting it would change nothing or mislead."""
    # A decision runs whole or not at all, so such a question would wait with all its approvals.
    if ready := [name for name, each in given.items() if len(each) >= ruling.approvals]:
        raise RuleError(
            f"Only some of these questions of thread {thread.thread_id!r} would have their "
            f"{ruling.approvals} approvals. Nothing was changed. Answer those first, each with "
            f"--interrupt: {', '.join(ready[:5])}."
        )
    earlier = {(person(each.reviewer), each.digest) for each in thread.approvals}
    if all((person(each.reviewer), each.digest) in earlier for each in own):
        raise RuleError(
            f"{own[0].reviewer} has already approved thread {thread.thread_id!r}. "
            f"{_named(ruling)} needs another reviewer. Nothing was changed."
        )


def _digest(questions: list[str], actions: Sequence[LiveAction], given: dict[str, Any]) -> str:
    """Three parts: the question, what is proposed, and any answer other than a plain approval.

    Waiting threads hold these, so a change here voids the approvals that they have been given.
    """
    runs = [(each.task.task_id, each.name, each.call and each.call.args) for each in actions]
    texts = (
        json.dumps(plain(part), sort_keys=True, default=repr) for part in (questions, runs, given)
    )
    return ".".join(digest_of(text.encode(), 12).hex() for text in texts)


def _named(ruling: Ruling, word: str = "Rule") -> str:
    return f"{word} {' with '.join(map(repr, ruling.rules))}"
