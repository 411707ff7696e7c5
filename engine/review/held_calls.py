"""A task may hold its own copy of a tool call or a conversation. An edit must reach that too."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any, TypeAlias

from pausepoint.engine.checkpoint.format import Target
from pausepoint.engine.checkpoint.records import TaskKey, Write
from pausepoint.engine.constants import MISSING
from pausepoint.engine.errors import InvalidUpdateError
from pausepoint.engine.primitives import Command, Send
from pausepoint.engine.proposals.calls import ToolCall, calls_of, calls_without_result, sent_calls
from pausepoint.engine.proposals.conversations import result_ids
from pausepoint.engine.proposals.plain import fields_of
from pausepoint.engine.review.rebasing import rebased
from pausepoint.engine.superstep.outputs import read_output
from pausepoint.engine.superstep.position import Position
from pausepoint.engine.superstep.state import same
from pausepoint.engine.superstep.task import Task
from pausepoint.engine.topology.schema import Values, attributes_of, with_attributes

_Revision: TypeAlias = tuple[ToolCall, ToolCall | None]
"""A call that waited before an edit, and what waits in its place."""


def renew_held_calls(position: Position, tasks: Mapping[TaskKey, Task], before: Values) -> None:
    """After an edit of `before`. A task whose calls were all answered or removed is skipped."""
    after = position.state.values
    edited = {key: after[key] for key in position.state.changed if key in after}
    calls = [pair for key in edited for pair in _revisions(before.get(key), edited[key])]
    if tasks:
        _refuse_if_finished(position, calls)
    conversations = {
        key: value
        for key, value in edited.items()
        if key in position.plan.settlers or calls_without_result(before.get(key))
    }
    for index, send in enumerate(position.triggers.sends):
        if (task := tasks.get(index)) and task.is_done:
            continue
        if not sent_calls(send.arg):
            argument = _with_edits(send.arg, before, conversations)
        elif not (argument := _with_calls(send.arg, calls)):
            if task:
                task.skip()
            continue
        elif isinstance(argument, dict) and "state" in argument:
            argument["state"] = _with_edits(argument["state"], before, edited)
        position.replace_send(index, Send(send.node, argument))


def without_held_calls(position: Position, goto: list[Target]) -> list[Target]:
    """A `goto` must not start a second task for a call that a Send holds already."""
    held = {
        (send.node, call.id) for send in position.triggers.sends for call in sent_calls(send.arg)
    }
    tool_nodes = {node for node, _ in held if position.plan.nodes[node].runs_tools}
    for send in (each for each in goto if isinstance(each, Send)):
        for call in sent_calls(send.arg):
            if (send.node, call.id) in held:
                raise InvalidUpdateError(
                    f"The call {call.name} ({call.id}) has been sent to {send.node!r}, and would "
                    "run twice. Nothing was changed. To change it, update its message."
                )
        held |= {(send.node, call.id) for call in sent_calls(send.arg)}
    sent = {call_id for _, call_id in held}
    targets: list[Target] = []
    for node in goto:
        if isinstance(node, Send) or node not in tool_nodes:
            targets.append(node)
            continue
        key = getattr(position.plan.nodes[node].action.source, "messages_key", "messages")
        for call in calls_without_result(position.values_seen().get(key)):
            if not call.error and call.id not in sent:
                sent.add(call.id)
                targets.append(Send(node, [_as_sent(call)]))
    return targets


def _as_sent(call: ToolCall) -> dict[str, Any]:
    return {"name": call.name, "args": call.args, "id": call.id, "type": "tool_call"}


def results_kept_by_tasks(position: Position) -> Iterator[Any]:
    """A ToolNode keeps the results of the calls that it made before another call stopped it."""
    for task in position.tasks:
        memo = task.progress.memo if task.progress and not task.is_done else {}
        for key, entry in memo.items():
            if key.startswith("tool:"):
                yield from entry[1]


def writes_kept_by_tasks(position: Position) -> list[Write]:
    """The updates of those kept results that are Commands for this graph."""
    commands = (each for each in results_kept_by_tasks(position) if isinstance(each, Command))
    own: list[Any] = [Command(update=each.update) for each in commands if each.graph is None]
    return read_output(position.plan, own, position.plan.channels, "a tool")[0] if own else []


def _refuse_if_finished(position: Position, revisions: list[_Revision]) -> None:
    """A call whose result a task still keeps seems to wait, in the conversation."""
    finished = result_ids([*results_kept_by_tasks(position)])
    finished.update(*(result_ids(dict([write])) for write in writes_kept_by_tasks(position)))
    for old, new in revisions:
        if old.id in finished and new and not same(old.args, new.args):
            raise InvalidUpdateError(
                f"The call {old.name} ({old.id}) has already run, and with other arguments it "
                "would run again. Nothing was changed."
            )


def _revisions(before: Any, after: Any) -> Iterator[_Revision]:
    """Calls that share an id are told apart by their order."""
    earlier: Counter[str | None] = Counter()
    for call in calls_without_result(before):
        yield call, next(iter(_waiting(after, call.id)[earlier[call.id] :]), None)
        earlier[call.id] += 1


def _waiting(messages: Any, call_id: str | None) -> list[ToolCall]:
    for message in reversed(messages) if isinstance(messages, list) else ():
        fields = fields_of(message) or {}
        if fields.get("tool_call_id", MISSING) == call_id:
            break
        if calls := [call for call in calls_of(fields) if call.id == call_id]:
            return calls
    return []


def _with_calls(argument: Any, revisions: list[_Revision]) -> Any:
    """A new argument of the same form, or an empty one if none of its calls is left."""
    if isinstance(argument, list | tuple):
        return [*filter(None, (_with_calls(call, revisions) for call in argument))]
    if "tool_call" in argument:
        call = _with_calls(argument["tool_call"], revisions)
        return call and argument | {"tool_call": call}
    named = [pair for pair in revisions if pair[0].id == argument.get("id")]
    if not named:
        return dict(argument)
    old, new = next((pair for pair in named if same(pair[0].args, argument.get("args"))), named[0])
    return new and argument | {"args": rebased(old.args, new.args, argument.get("args"))}


def _with_edits(state: Any, before: Values, edited: Values) -> Any:
    """It follows each edited key that it passed along whole, and each message that it holds."""
    sent, changes = attributes_of(state), {}
    for key in edited.keys() & sent.keys():
        old, new, own = before.get(key), edited[key], sent[key]
        if same(own, old):
            changes[key] = new
        elif type(own) is type(old) is type(new) is list and not same(own, new):
            was, now = ({getattr(m, "id", None): m for m in each} for each in (old, new))
            stale = {name for name in was if name and not same(was[name], now.get(name))}
            renewed = (now.get(m.id) if getattr(m, "id", None) in stale else m for m in own)
            changes[key] = [each for each in renewed if each is not None] if stale else own
    return with_attributes(state, changes) if changes else state
