"""Ending a thread's pending work without leaving a tool call that has no result."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

from pausepoint.engine.checkpoint.records import Write
from pausepoint.engine.checkpoint.threads import DecisionKind
from pausepoint.engine.constants import END
from pausepoint.engine.drivers.sync import SYNC, drive
from pausepoint.engine.persistence.opening import open_recorder
from pausepoint.engine.persistence.recorder import Recorder
from pausepoint.engine.persistence.transaction import ThreadTransaction
from pausepoint.engine.primitives import Overwrite
from pausepoint.engine.proposals.calls import calls_of, calls_without_result, conversation_key
from pausepoint.engine.proposals.conversations import closing_results, result_ids
from pausepoint.engine.proposals.plain import fields_of
from pausepoint.engine.review.held_calls import results_kept_by_tasks, writes_kept_by_tasks
from pausepoint.engine.review.travel import Level
from pausepoint.engine.superstep.context import RunContext
from pausepoint.engine.superstep.outputs import read_input
from pausepoint.engine.superstep.position import Position


def end_pending(
    recorder: Recorder, action: DecisionKind, reason: str, answered: Collection[str] = ()
) -> None:
    """Drop what is pending and keep what had finished, as one logged checkpoint."""
    from pausepoint.engine.review.editor import Editor
    from pausepoint.engine.review.revising import Edit

    position = recorder.position
    if updates := writes_kept_by_tasks(position):
        position.adopt(position.state.with_finished(updates))
    writes = _closing_writes(recorder, reason, answered)
    drive(Editor(recorder, SYNC, is_current=False).apply([Edit(END, writes)], action))


def end_open_calls(
    context: RunContext, transaction: ThreadTransaction, level: Level, input: Any
) -> Recorder | None:
    """Before new input: if it drops tool calls that wait, end them, and stand after that."""
    found, saved = transaction.found, level.saved
    if not found or not saved or not level.is_head or found.status in ("done", "rejected"):
        return None
    if (key := conversation_key(saved.checkpoint["channel_values"])) is None:
        return None
    recorder = open_recorder(context, transaction, level.writer, saved)
    recorder.require_classes()
    settled = _settled_by(input, recorder.position, key)
    reason = "New input came before it was approved." if found.status == "paused" else ""
    end_pending(recorder, "supersede", reason, settled)
    return recorder


def _settled_by(input: Any, position: Position, key: str) -> set[str]:
    """The calls that the input gives a result to, or takes out of the conversation."""
    writes = [write for write in read_input(position.plan, input)[0] if write[0] == key]
    after = position.state.with_finished(writes).values.get(key) or ()
    kept = {call.id for message in after for call in calls_of(fields_of(message) or {})}
    waiting = calls_without_result(position.state.values.get(key))
    return result_ids(after) | {call.id for call in waiting if call.id and call.id not in kept}


def _closing_writes(recorder: Recorder, reason: str, answered: Collection[str]) -> list[Write]:
    position = recorder.position
    values = position.values_seen()
    if (key := conversation_key(values)) is None or key in position.plan.untracked:
        return []
    waiting = {call.id for call in calls_without_result(values[key])} - {*answered}
    made = [each for each in results_kept_by_tasks(position) if result_ids([each]) & waiting]
    status = recorder.transaction.require_thread().status
    closing = closing_results(values, status, reason, {*answered, *result_ids(made)})
    if not (results := made + closing.get(key, [])):
        return []
    # Only some reducers are known to append.
    return [(key, results if key in position.plan.trusted else Overwrite(values[key] + results))]
