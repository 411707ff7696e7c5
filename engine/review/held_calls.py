"""A Send holds its own copy of a tool call, and perhaps of the state. An edit must reach those."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from pausepoint.engine.checkpoint.records import TaskKey
from pausepoint.engine.constants import MISSING
from pausepoint.engine.primitives import Send
from pausepoint.engine.proposals.calls import ToolCall, calls_of, calls_without_result, sent_calls
from pausepoint.engine.proposals.plain import fields_of
from pausepoint.engine.review.rebasing import rebased
from pausepoint.engine.superstep.position import Position
from pausepoint.engine.superstep.state import same
from pausepoint.engine.superstep.task import Task
from pausepoint.engine.topology.schema import Values, attributes_of, with_attributes


def renew_sent_calls(position: Position, tasks: Mapping[TaskKey, Task], before: Values) -> None:
    """After an edit of `before`. A task whose calls were all answered or removed is skipped."""
    after = position.state.values
    edited = {key: after[key] for key in position.state.changed if key in after}
    calls: dict[str | None, tuple[ToolCall, ToolCall | None]] = {}
    for key, value in edited.items():
        waiting = calls_without_result(before.get(key))
        ids = [call.id for call in waiting]
        calls |= {c.id: (c, _as_it_waits(value, c.id)) for c in waiting if ids.count(c.id) == 1}

    def renewed(item: Any) -> Any:
        old, new = calls.get(item.get("id"), (None, None))
        if old is None:
            return item
        return new and {**item, "args": rebased(old.args, new.args, item.get("args"))}

    for index, send in enumerate(position.triggers.sends):
        task = tasks.get(index)
        if not sent_calls(argument := send.arg) or (task and task.is_done):
            continue
        if isinstance(argument, list | tuple):
            argument = [*filter(None, map(renewed, argument))]
        elif "tool_call" not in argument:
            argument = renewed(argument)
        elif call := renewed(argument["tool_call"]):
            argument = argument | {"tool_call": call} | _state_in(argument, before, edited)
        else:
            argument = None
        if argument:
            position.replace_send(index, Send(send.node, argument))
        elif task:
            task.skip()


def _as_it_waits(messages: Any, call_id: str | None) -> ToolCall | None:
    for message in reversed(messages) if isinstance(messages, list) else ():
        fields = fields_of(message) or {}
        if fields.get("tool_call_id", MISSING) == call_id:
            break
        if call := next((call for call in calls_of(fields) if call.id == call_id), None):
            return call
    return None


def _state_in(argument: dict[str, Any], before: Values, edited: Values) -> dict[str, Any]:
    """With the new value of each edited key that it had passed along as it was."""
    if not (sent := attributes_of(state := argument.get("state"))):
        return {}
    changes = {key: now for key, now in edited.items() if same(sent.get(key), before.get(key))}
    return {"state": with_attributes(state, changes)}
