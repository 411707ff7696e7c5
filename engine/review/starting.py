"""What a call of the root graph decides, and the record of that. No node runs here.

`record_start` claims the thread, checks the decision and commits it. The `Start` that it returns is
all that `execution.loop` needs to carry the decision out.
"""

from __future__ import annotations

from typing import Any

from pausepoint.engine.checkpoint.format import Question
from pausepoint.engine.checkpoint.tasks import PendingTask
from pausepoint.engine.checkpoint.threads import DecisionKind, Gate, Settings
from pausepoint.engine.constants import MISSING, START
from pausepoint.engine.drivers.sync import SYNC, drive
from pausepoint.engine.errors import InvalidUpdateError
from pausepoint.engine.execution.run import Start
from pausepoint.engine.persistence.opening import open_recorder, start_on_input
from pausepoint.engine.persistence.pauses import record_pause
from pausepoint.engine.persistence.recorder import Recorder
from pausepoint.engine.persistence.transaction import ThreadTransaction
from pausepoint.engine.primitives import Command
from pausepoint.engine.proposals.entries import ADMITTED, Admission
from pausepoint.engine.review import travel
from pausepoint.engine.review.closing import end_open_calls
from pausepoint.engine.review.guards import claim, require_as_proposed
from pausepoint.engine.review.rules import (
    admit,
    refuse_bypass,
    refuse_replay,
)
from pausepoint.engine.superstep.context import RunContext
from pausepoint.engine.superstep.outputs import read_input
from pausepoint.engine.superstep.task import Task
from pausepoint.engine.tuples import NamedTuple

_PAST: dict[DecisionKind | None, str] = {
    "answer": "answered",
    "approve": "approved",
    "retry": "retried",
    None: "replayed",
}


class Answer(NamedTuple):
    question: Question
    task: Task
    given: Any


def record_start(context: RunContext, input: Any) -> Start:
    """The thread stays claimed, for the run to release. If this raises, it is free again."""
    transaction = claim(context)
    context = context.on_thread(transaction.found.settings if transaction.found else Settings())
    try:
        is_command = isinstance(input, Command)
        if input is None or (is_command and (transaction.found or input.resume is not MISSING)):
            recorder = _resume(context, transaction, input)
            return Start(recorder.position, recorder, is_resumed=True)
        recorder = _take_new_input(context, transaction, input)
        return Start(recorder.position, recorder)
    except BaseException:
        transaction.release()
        raise


def _take_new_input(context: RunContext, transaction: ThreadTransaction, input: Any) -> Recorder:
    if context.config["configurable"].get("checkpoint_ns"):
        raise ValueError("New input goes to the root graph, but the config has a `checkpoint_ns`.")
    (level,) = travel.locate(transaction, context.config)
    found = transaction.found
    if recorder := end_open_calls(context, transaction, level, input):
        recorder.position.take_input(input)
        recorder.record_input()
    else:
        saved, head_id = level.saved, level.head_id
        recorder = start_on_input(context, transaction, level.writer, saved, head_id, input)
        if found and (found.status == "paused" or context.options.signature.as_graph):
            transaction.log("supersede", found.next)
    transaction.describe(context)
    transaction.start(recorder.head if recorder.ref else None)
    if found and found.status == "paused":
        transaction.commit(durable=True)
    return recorder


def _resume(
    context: RunContext, transaction: ThreadTransaction, command: Command[Any] | None
) -> Recorder:
    thread = transaction.require_thread()
    levels = travel.locate(transaction, context.config)
    is_replay = not travel.is_current(levels)
    asked_there = _rewind(transaction, levels) if is_replay else []
    recorder = open_recorder(context, transaction, levels[0].writer, levels[0].saved)
    recorder.require_nodes()
    recorder.require_classes()
    if is_replay:
        recorder.position.spend_step()  # The branch's first checkpoint counts as a step.
    elif thread.status not in ("done", "rejected"):
        require_as_proposed(recorder)
    is_edited = command is not None and _edit(recorder, command, in_subgraph=len(levels) > 1)
    recorder.require_settled()
    if context.options.accept_changes:
        refuse_bypass(transaction, "Accepting changes")
        transaction.note_details(accept_changes=True)

    answers: list[Answer] = []
    if command is not None and command.resume is not MISSING:
        offered = travel.offer(recorder.position, levels, asked_there) if is_replay else None
        answers = _answers(recorder, command.resume, offered)
    if is_replay or thread.status in ("done", "rejected"):
        admission = ADMITTED
    else:
        admission = admit(recorder, {q.interrupt.id: given for q, _, given in answers}, is_edited)
    if not admission.complete:
        _count_approval(recorder, answers, admission, is_edited)
        return recorder

    action = _answer(recorder, answers) if answers else None if is_replay else _approve(recorder)
    if is_edited and not is_replay and thread.status == "rejected" and not recorder.tasks:
        transaction.reject(recorder.head, thread.summary)
        transaction.commit(durable=True)
    elif action or is_edited or is_replay or transaction.request:
        # The decision is committed first: if a node dies after its side effect, it is on record.
        recorder.record_progress()
        transaction.describe(context, thread.settings)
        transaction.start(recorder.head, f"{_PAST[action]}, outcome unknown", admission.approvals)
        transaction.commit(durable=True)
    return recorder


def _rewind(
    transaction: ThreadTransaction, levels: list[travel.Level]
) -> list[tuple[Question, PendingTask]]:
    """Begin a replay, and return the questions that were first asked at its checkpoint."""
    target, asked = levels[-1].require(), travel.first_questions(levels[-1])
    refuse_replay(transaction, levels[-1].ns, target.id)
    travel.rewind(transaction, levels)
    transaction.log("replay", checkpoint_id=target.id)
    return asked


def _count_approval(
    recorder: Recorder, answers: list[Answer], admission: Admission, is_edited: bool
) -> None:
    """Log an approval that is not the last one that the rules ask for, and let nothing run."""
    transaction, position = recorder.transaction, recorder.position
    thread = transaction.require_thread()
    if answers:
        _log_answers(transaction, answers)
    else:
        transaction.log("approve" if thread.status == "paused" else "retry", thread.next)
    if is_edited:
        recorder.record_progress()
        record_pause(recorder, thread.gate if thread.gate and not thread.gate.ns else None)
    transaction.count_approvals(admission.approvals)
    transaction.commit(durable=True)
    for task in position.tasks:
        if not task.is_done and not task.still_waits(task):
            task.hold_at(Gate("before", (task.node.name,), "", position.ref.id))


def _edit(recorder: Recorder, command: Command[Any], in_subgraph: bool) -> bool:
    """Apply the Command's `update` and `goto`, and return whether it has any."""
    from pausepoint.engine.review.editor import Editor

    writes, goto = read_input(recorder.context.plan, command)
    if not (writes or goto):
        return False
    if in_subgraph:
        raise InvalidUpdateError(
            "A Command's `update` and `goto` are for the root graph. Edit a subgraph with "
            "update_state and its config, then resume. Nothing was changed."
        )
    drive(Editor(recorder, SYNC).amend(writes, goto))
    if goto:
        refuse_bypass(recorder.transaction, "A goto", recorder)
    return True


def _answers(recorder: Recorder, resume: Any, offered: travel.Offered | None) -> list[Answer]:
    """Each answer in `resume`, checked, with its question and the task that keeps it."""
    from pausepoint.engine.proposals.tools import check_edited_calls
    from pausepoint.engine.review.answers import match_answers

    transaction, context = recorder.transaction, recorder.context
    if offered is None:
        tasks = recorder.position.tasks
        offered = [(question, task) for task in tasks for question in task.open_questions]
    owners = {question.interrupt.id: task for question, task in offered}
    status = transaction.require_thread().status
    pairs = match_answers(transaction.thread_id, status, [each for each, _ in offered], resume)
    for question, given in pairs:
        asked = question.interrupt
        check_edited_calls(asked.value, asked.response_schema, given, context.plan.tools)
    return [Answer(question, owners[question.interrupt.id], given) for question, given in pairs]


def _answer(recorder: Recorder, answers: list[Answer]) -> DecisionKind:
    from pausepoint.engine.review.answers import answered

    accepted = {}
    for question, task, given in answers:
        decided = answered(question, given, recorder.context.options.accept_changes)
        task.take_answer(decided)
        if question.previous and (parts := decided.accepted[len(question.accepted) :]):
            accepted[question.interrupt.id] = parts
    _log_answers(recorder.transaction, answers, accepted)
    return "answer"


def _log_answers(
    transaction: ThreadTransaction,
    answers: list[Answer],
    accepted: dict[str, list[str]] | None = None,
) -> None:
    """`accepted` has, by question, the changed parts that the reviewer accepted."""
    before, after = {}, {}
    for question, _, given in answers:
        key = question.interrupt.id
        before[key], after[key] = question.interrupt.value, given
        if accepted and key in accepted and question.previous:
            before[f"{key} (earlier)"] = question.previous.value
    nodes = (answer.task.node.name for answer in answers)
    details = {"accepted_changes": accepted} if accepted else {}
    transaction.log("answer", nodes, before=before, after=after, details=details)


def _approve(recorder: Recorder) -> DecisionKind | None:
    """Let through what waits for no answer. Return `None` if there is nothing to let through."""
    status = recorder.transaction.require_thread().status
    if status in ("done", "rejected"):
        return None
    unfinished = [task for task in recorder.position.tasks if not task.is_done]
    if status == "paused":
        for task in unfinished:
            task.approve()
    going = [task.node.name for task in unfinished if not task.still_waits(task)]
    if status == "paused" and unfinished and not going:
        return None
    action: DecisionKind = "approve" if status == "paused" else "retry"
    recorder.transaction.log(action, (name for name in going if name != START))
    return action
