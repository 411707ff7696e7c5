"""What a thread's record says when its run stops: why it waits, or how it failed."""

from __future__ import annotations

import os
from collections.abc import Iterator
from typing import Any

from pausepoint.engine.checkpoint.format import Question
from pausepoint.engine.checkpoint.proposal import Proposal
from pausepoint.engine.checkpoint.secrets import redacted
from pausepoint.engine.checkpoint.threads import Failure, Gate
from pausepoint.engine.constants import MISSING
from pausepoint.engine.persistence.proposing import propose
from pausepoint.engine.persistence.recorder import Recorder
from pausepoint.engine.persistence.transaction import ThreadTransaction
from pausepoint.engine.proposals import summary
from pausepoint.engine.superstep.position import Position

_ENGINE = os.path.dirname(os.path.dirname(__file__)) + os.sep
_FRAMES = 40


def record_pause(recorder: Recorder, own: Gate | None = None) -> None:
    """Every pause is recorded here. `own` is the root graph's breakpoint, if it stopped at one."""
    position = recorder.position
    begun = [task.progress for task in position.listed() if task.progress and not task.is_done]
    gates = [gate for progress in begun for gate in progress.gates]
    if asking := [task.node.name for task in position.listed() if task.open_questions]:
        gate, questions = Gate("question", tuple(dict.fromkeys(asking))), _questions(position)
        line = summary.of_both(gates, questions) if gates else summary.of_questions(questions)
    else:
        gates = gates or [own or Gate("before", position.unfinished_nodes())]
        gate, line = gates[0], summary.of_gates(gates, _newest_first(position))
    proposal = _continuing(recorder.transaction, propose(recorder))
    recorder.transaction.pause(recorder.head, gate, line, proposal, position.plan.shape)


def _questions(position: Position) -> list[Question]:
    return [
        question
        for task in position.listed()
        for question in (task.progress.questions.values() if task.progress else ())
        if not task.is_done or question.answer is not MISSING
    ]


def _newest_first(position: Position) -> Iterator[Any]:
    values, versions = position.triggers.values, position.triggers.versions
    keys = [key for key in position.plan.state_keys if key in values]
    return (values[key] for key in sorted(keys, key=lambda key: -versions.get(key, 0)))


def _continuing(transaction: ThreadTransaction, new: Proposal) -> Proposal:
    """After an edit, or a run that left some actions waiting, it is still the same wait."""
    found = transaction.found
    if found is None or found.status != "paused":
        return new
    old = found.proposal or new._replace(since=found.updated_at, actions=())
    if transaction.is_running:
        waited = {(each.task_id, each.question_id) for each in old.actions}
        if not any((each.task_id, each.question_id) in waited for each in new.actions):
            return new
    is_same_code = {each.path for each in old.actions} == {each.path for each in new.actions}
    fingerprint = (is_same_code and old.fingerprint) or new.fingerprint
    # An edit does not show the reviewer what a deploy has added since the pause.
    filled = new.filled if transaction.is_running else old.filled
    return new._replace(since=old.since, fingerprint=fingerprint, filled=filled)


def record_failure(recorder: Recorder, error: BaseException) -> None:
    node = next((task.node.name for task in recorder.tasks if task.error is error), None)
    context = recorder.context

    def storable(text: str, limit: int) -> str:
        safe = redacted(text, context.config, context.options.context)
        return safe[:limit].encode(errors="replace").decode()

    message, trace = storable(str(error), 2000), storable(_traceback(error), 20000)
    # A position that is ahead of what was stored is not where a retry starts.
    proposal = propose(recorder) if recorder.position.ref is recorder.ref else None
    failure = Failure(node, type(error).__name__, message, trace)
    recorder.transaction.fail(recorder.head, failure, proposal)


def _traceback(error: BaseException) -> str:
    """Without the engine's frames, so that it starts at the user's."""
    import traceback

    frames = traceback.extract_tb(error.__traceback__)
    own = [frame for frame in frames if not frame.filename.startswith(_ENGINE)]
    report = traceback.TracebackException.from_exception(error, limit=-_FRAMES)
    report.stack = traceback.StackSummary.from_list(own[-_FRAMES:])
    return "".join(report.format())
