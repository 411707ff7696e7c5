"""Keeping a conversation fit to send to a model after a reviewer's decision."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Any, Final

from pausepoint.engine.checkpoint.records import Write
from pausepoint.engine.checkpoint.threads import Status
from pausepoint.engine.proposals.calls import calls_of, calls_without_result, conversation_key
from pausepoint.engine.proposals.plain import fields_of

_NOT_MADE: Final = "This call was not made."
_UNKNOWN: Final = "The run stopped before this call returned, so its outcome is unknown."


def closing_results(
    state: Mapping[str, Any], status: Status, reason: str, answered: Collection[str] = ()
) -> dict[str, list[Any]]:
    """A result for each call of the last AI message that has none, by the conversation's key.

    Providers refuse a conversation with such a call. `status` is the thread's before the decision,
    and `answered` has the ids of calls whose results are on their way, as in new input.
    """
    if (key := conversation_key(state)) is None:
        return {}
    text = f"{_NOT_MADE if status == 'paused' else _UNKNOWN} {reason}".strip()
    calls = [c for c in calls_without_result(state[key]) if c.id and c.id not in answered]
    results: list[Any]
    if isinstance(state[key][-1], dict):
        results = [{"role": "tool", "tool_call_id": call.id, "content": text} for call in calls]
    else:
        from uuid import uuid4

        from langchain_core.messages import ToolMessage

        results = [
            ToolMessage(text, tool_call_id=call.id, name=call.name, status="error", id=str(uuid4()))
            for call in calls
        ]
    return {key: results} if results else {}


def result_ids(update: Any) -> set[str]:
    """The calls for which an input, or a node's output, holds results."""
    fields = fields_of(update)
    found = set()
    for value in [update] if fields is None else fields.values():
        for message in value if isinstance(value, list | tuple) else [value]:
            if isinstance(call_id := (fields_of(message) or {}).get("tool_call_id"), str):
                found.add(call_id)
    return found


def with_results(update: Any, writes: Sequence[Write]) -> Any:
    """An update that passes on a conversation, with those results in `writes` that it lacks."""
    if type(update) is not dict or (key := conversation_key(update)) is None:
        return update
    waiting = {call.id for call in calls_without_result(update[key])}
    lists = (value if type(value) is list else [value] for name, value in writes if name == key)
    results = [each for listed in lists for each in listed if result_ids([each]) & waiting]
    messages = update[key]
    end = next(
        at for at in range(len(messages), 0, -1) if calls_of(fields_of(messages[at - 1]) or {})
    )
    return update | {key: [*messages[:end], *results, *messages[end:]]}


def with_matching_copies(message: Any) -> Any:
    """An AI message whose provider's copies of its calls agree with its `tool_calls`.

    For some providers langchain sends those copies, and not `tool_calls`. The message itself is
    returned if nothing differs.
    """
    fields = fields_of(message) or {}
    calls = {call.id: call for call in calls_of(fields) if call.id and not call.error}
    if not calls:
        return message
    changes: dict[str, Any] = {}
    if isinstance(content := fields.get("content"), list):
        changes["content"] = [_matching(block, calls) for block in content]
    extra = fields.get("additional_kwargs") or {}
    if isinstance(raw := extra.get("tool_calls"), list):
        changes["additional_kwargs"] = {**extra, "tool_calls": [_matching(c, calls) for c in raw]}
    if all(fields[name] == value for name, value in changes.items()):
        return message
    return message | changes if isinstance(message, dict) else message.model_copy(update=changes)


def _matching(block: Any, calls: Mapping[str, Any]) -> Any:
    if not isinstance(block, dict):
        return block
    call = calls.get(str(block.get("call_id"))) or calls.get(str(block.get("id")))
    if call is None:
        return block
    if isinstance(block.get("function"), dict):
        return {**block, "function": _with_arguments(block["function"], call)}
    return _with_arguments(block, call) if "name" in block else block


def _with_arguments(copy: dict[str, Any], call: Any) -> dict[str, Any]:
    import json

    changed = {**copy, "name": call.name}
    for key in copy.keys() & {"args", "input", "arguments", "partial_json"}:
        if not isinstance(copy[key], str):
            changed[key] = call.args
        elif _parsed(copy[key]) != call.args and copy.get("type") != "custom_tool_call":
            changed[key] = json.dumps(call.args, ensure_ascii=False, default=str)
    return changed


def _parsed(text: str) -> Any:
    import json

    try:
        return json.loads(text or "{}")
    except (ValueError, RecursionError):
        return None
