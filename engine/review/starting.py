"""What a call of the root graph decides, and the record of that. No node runs here.

`record_start` claims the thread, checks the decision and commits it. The `Start` that it returns is
all that `execution.loop` needs to carry the decision out.
"""

from __future__ import annotations

from typing import Any

from pausepoint.engine.checkpoint.threads import DecisionKind
from pausepoint.engine.config import thread_id_of
from pausepoint.engine.constants import MISSING, START
from pausepoint.engine.drivers.sync import SYNC, drive
from pausepoint.engine.errors import InvalidUpdateError
from pausepoint.engine.execution.run import Start
from pausepoint.engine.persistence.recorder import Recorder, open_recorder, start_on_input
from pausepoint.engine.persistence.transaction import ThreadTransaction
from pausepoint.engine.primitives import Command
from pausepoint.engine.review import travel
from pausepoint.engine.review.answers import answered, match_answers
from pausepoint.engine.review.editor import Editor
from pausepoint.engine.superstep.context import RunContext
from pausepoint.engine.superstep.outputs import read_input

_PAST: dict[DecisionKind | None, str] = {
    "answer": "answered",
    "approve": "approved",
    "retry": "retried",
    None: "replayed",
}


def claim(context: RunContext) -> ThreadTransaction:
    saver, thread_id = context.graph.require_saver(), thread_id_of(context.config)
    return ThreadTransaction(saver, thread_id, context.options.signature)


def record_start(context: RunContext, input: Any) -> Start:
    """The thread stays claimed, for the run to release. If this raises, it is free again."""
    transaction = claim(context)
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
    recorder = start_on_input(context, transaction, level.writer, level.saved, level.head_id, input)
    transaction.describe(context)
    transaction.start(recorder.head if recorder.ref else None)
    if (found := transaction.found) and found.status == "paused":
        transaction.log("supersede", found.next)
        transaction.commit(durable=True)
    return recorder


def _resume(
    context: RunContext, transaction: ThreadTransaction, command: Command[Any] | None
) -> Recorder:
    thread = transaction.require_thread()
    levels = travel.locate(transaction, context.config)
    is_replay = not travel.is_current(levels)
    asked_there = travel.first_questions(levels[-1]) if is_replay else []
    if is_replay:
        target = levels[-1].require()
        travel.rewind(transaction, levels)
        transaction.log("replay", checkpoint_id=target.id)
    recorder = open_recorder(context, transaction, levels[0].writer, levels[0].saved)
    if is_replay:
        recorder.position.spend_step()  # The branch's first checkpoint counts as a step.
    recorder.require_nodes()
    recorder.require_classes()
    is_edited = command is not None and _edit(recorder, command, in_subgraph=len(levels) > 1)
    recorder.require_settled()

    action: DecisionKind | None = None
    if command is not None and command.resume is not MISSING:
        offered = travel.offer(recorder.position, levels, asked_there) if is_replay else None
        action = _answer(recorder, command.resume, offered)
    elif not is_replay:
        action = _approve(recorder)

    if is_edited and not is_replay and thread.status == "rejected" and not recorder.tasks:
        transaction.reject(recorder.head, thread.summary)
        transaction.commit(durable=True)
    elif action or is_edited or is_replay:
        # The decision is committed first: if a node dies after its side effect, it is on record.
        recorder.record_progress()
        transaction.describe(context, thread.settings)
        transaction.start(recorder.head, f"{_PAST[action]}, outcome unknown")
        transaction.commit(durable=True)
    return recorder


def _edit(recorder: Recorder, command: Command[Any], in_subgraph: bool) -> bool:
    """Apply the Command's `update` and `goto`, and return whether it has any."""
    writes, goto = read_input(recorder.context.plan, command)
    if not (writes or goto):
        return False
    if in_subgraph:
        raise InvalidUpdateError(
            "A Command's `update` and `goto` are for the root graph. Edit a subgraph with "
            "update_state and its config, then resume. Nothing was changed."
        )
    drive(Editor(recorder, SYNC).amend(writes, goto))
    return True


def _answer(recorder: Recorder, resume: Any, offered: travel.Offered | None) -> DecisionKind:
    transaction, tasks = recorder.transaction, recorder.position.tasks
    if offered is None:
        offered = [(question, task) for task in tasks for question in task.open_questions]
    owners = {question.interrupt.id: task for question, task in offered}
    status = transaction.require_thread().status
    pairs = match_answers(transaction.thread_id, status, [each for each, _ in offered], resume)
    before, after, accepted = {}, {}, {}
    for question, answer in pairs:
        key = question.interrupt.id
        decided = answered(question, answer, recorder.context.options.accept_changes)
        owners[key].take_answer(decided)
        before[key], after[key] = question.interrupt.value, answer
        if question.previous and (parts := decided.accepted[len(question.accepted) :]):
            before[f"{key} (earlier)"], accepted[key] = question.previous.value, parts
    nodes = (owners[key].node.name for key in after)
    details = {"accepted_changes": accepted} if accepted else {}
    transaction.log("answer", nodes, before=before, after=after, details=details)
    return "answer"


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
