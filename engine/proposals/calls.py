"""Tool calls that wait: in a conversation, in a Send, or in a question that asks about them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, Final, Literal, TypeAlias

from pausepoint.engine.constants import ROOT
from pausepoint.engine.proposals.plain import fields_of
from pausepoint.engine.tuples import NamedTuple

Choice: TypeAlias = Literal["approve", "edit", "reject", "respond"]
Convention: TypeAlias = Literal["batched", "per call", "inbox"]
"""langchain's middleware asks in one of the first two forms, and Agent Inbox in the third."""

CHOICES: Final[tuple[Choice, ...]] = ("approve", "edit", "reject", "respond")
INBOX_TYPES: Final = dict(zip(CHOICES, ("accept", "edit", "ignore", "response"), strict=True))
_INBOX_FLAGS: Final = ("allow_accept", "allow_edit", "allow_ignore", "allow_respond")


class ToolCall(NamedTuple):
    name: str
    args: Any
    description: str = ""
    allowed: tuple[Choice, ...] = CHOICES
    args_schema: dict[str, Any] | None = None
    id: str | None = None
    error: str | None = None
    """Why the model's text could not be parsed. `args` is then that text."""


class Verdict(NamedTuple):
    """The decision on one call. `detail` is the new arguments, the reason or the response."""

    choice: Choice
    detail: Any = None


# In a conversation


def conversation_key(state: Mapping[str, Any]) -> str | None:
    """The key of the conversation whose last AI message has calls without a result."""
    keys = sorted(state, key=lambda key: key not in ("messages", ROOT))
    return next((key for key in keys if calls_without_result(state[key])), None)


def unanswered_calls(state: Mapping[str, Any]) -> list[ToolCall]:
    """Those of every conversation in the state, since a ToolNode may read any key."""
    calls: list[ToolCall] = []
    for value in state.values():
        if found := calls_without_result(value):
            earlier = {call.id: call for call in calls}
            calls += [call for call in found if repr(call) != repr(earlier.get(call.id))]
    return calls


def calls_without_result(messages: Any) -> list[ToolCall]:
    """Those of the last AI message, malformed ones too."""
    answered = set()
    for message in reversed(messages) if isinstance(messages, list) else ():
        fields = fields_of(message)
        if fields is None or not ("content" in fields or "tool_calls" in fields):
            break
        if isinstance(call_id := fields.get("tool_call_id"), str):
            answered.add(call_id)
        elif _is_from_model(fields):
            return [call for call in calls_of(fields) if call.id not in answered]
    return []


def _is_from_model(message: Mapping[str, Any]) -> bool:
    kind = message.get("role") or message.get("type")
    return "tool_calls" in message or kind in ("ai", "assistant", "AIMessageChunk")


def calls_of(message: Mapping[str, Any]) -> list[ToolCall]:
    """The calls among the fields of one message."""
    calls = []
    for key in ("tool_calls", "invalid_tool_calls"):
        listed = message.get(key)
        for item in listed if isinstance(listed, list | tuple) else ():
            call = _as_call(item) or ToolCall("?", item, error="It has no name.")
            is_malformed = key == "invalid_tool_calls" and not call.error
            calls.append(call._replace(error="It could not be parsed.") if is_malformed else call)
    return calls


def _as_call(item: Any) -> ToolCall | None:
    """From langchain's form of a call, or from OpenAI's, whose arguments are JSON text."""
    fields = fields_of(item) or {}
    call_id = None if fields.get("id") is None else str(fields["id"])
    if "args" in fields and "name" in fields:
        error = str(fields["error"]) if fields.get("error") else None
        return ToolCall(str(fields["name"] or "?"), fields["args"], id=call_id, error=error)
    function = fields_of(fields.get("function")) or {}
    if "name" not in function:
        return None
    import json

    name, text = str(function["name"]), function.get("arguments", "{}")
    try:
        return ToolCall(name, json.loads(text) if isinstance(text, str) else text, id=call_id)
    except (ValueError, RecursionError):
        return ToolCall(name, text, id=call_id, error="Its arguments are not JSON.")


def sent_calls(argument: Any) -> list[ToolCall]:
    """The calls in a Send's argument, in the forms that a ToolNode takes."""
    match argument:
        case {"__type": "tool_call_with_context", "tool_call": call}:
            items = [call]
        case [*_, {"type": "tool_call"}]:
            items = list(argument)
        case {"type": "tool_call"}:
            items = [argument]
        case _:
            return []
    return [_as_call(item) or ToolCall("?", item, error="It has no name.") for item in items]


# In a question


def read_calls(
    value: Any, schema: dict[str, Any] | None
) -> tuple[Convention | None, tuple[ToolCall, ...]]:
    """The convention of a question and its calls. One that fits none is a plain question."""
    try:
        match value:
            case {"action_requests": [_, *_] as requests, "review_configs": [*configs]}:
                by_name = {config["action_name"]: config for config in configs}
                return "batched", tuple(_batched(each, by_name[each["name"]]) for each in requests)
            case {"type": "tool_approval", "name": str(), "args": _}:
                return "per call", (_per_call(value, schema),)
            case {"action_request": _}:
                return "inbox", (_inbox(value),)
            case [{"action_request": _}, *_]:
                return "inbox", tuple(map(_inbox, value))
    except (KeyError, TypeError, AttributeError):
        pass
    return None, ()


def calls_beside(
    value: Any, schema: dict[str, Any] | None, state: Mapping[str, Any]
) -> list[ToolCall]:
    """The calls of its message that a batched question leaves out. Any answer lets them run."""
    convention, asked = read_calls(value, schema)
    if convention != "batched":
        return []
    beside, edited = unanswered_calls(state), []
    for call in asked:
        same = (each for each in beside if each[:2] == call[:2])
        if found := next(same, None):
            beside.remove(found)
        else:
            edited.append(call)
    for call in edited:
        if not (found := next((each for each in beside if each.name == call.name), None)):
            return []  # The question is about another conversation, such as a subagent's.
        beside.remove(found)
    return [call for call in beside if not call.error]


def _batched(request: Any, config: Any) -> ToolCall:
    allowed = tuple(choice for choice in CHOICES if choice in config["allowed_decisions"])
    about = _description(request)
    return ToolCall(
        str(request["name"]), request["args"], about, allowed, config.get("args_schema")
    )


def _per_call(request: Any, schema: dict[str, Any] | None) -> ToolCall:
    call = ToolCall(request["name"], request["args"], _description(request))
    if isinstance(call_id := request.get("tool_call_id"), str):
        call = call._replace(id=call_id)
    if not schema:
        return call
    whole = _defined(schema, schema)
    options = (_defined(each, schema) for each in whole.get("oneOf", whole.get("anyOf", [whole])))
    offered = {option["properties"]["type"]["const"]: option for option in options}
    arguments = None
    if "edit" in offered:
        action = _defined(offered["edit"]["properties"]["edited_action"], schema)
        arguments = {"$defs": schema.get("$defs", {}), **action["properties"]["args"]}
    allowed = tuple(choice for choice in CHOICES if choice in offered)
    return call._replace(allowed=allowed, args_schema=arguments)


def _defined(part: Any, schema: dict[str, Any]) -> Any:
    """Pydantic refers to each model by one step into `$defs`."""
    return schema["$defs"][part["$ref"].rpartition("/")[2]] if "$ref" in part else part


def _inbox(request: Any) -> ToolCall:
    flags = zip(CHOICES, _INBOX_FLAGS, strict=True)
    allowed = tuple(choice for choice, flag in flags if request["config"].get(flag))
    action = request["action_request"]
    return ToolCall(str(action["action"]), action["args"], _description(request), allowed)


def _description(request: Any) -> str:
    """A call's description, without the copy of its name and arguments that langchain appends."""
    text = str(request.get("description") or "")
    text = text.removesuffix(f"\n\nTool: {request.get('name')}\nArgs: {request.get('args')}")
    return "" if text == "Tool execution requires approval" else text


def answer_from(
    convention: Convention, calls: Sequence[ToolCall], verdicts: Sequence[Verdict]
) -> Any:
    """The answer, in the question's own convention, with one verdict for each call."""
    write = _inbox_response if convention == "inbox" else _middleware_decision
    decisions = [write(*pair) for pair in zip(calls, verdicts, strict=True)]
    if convention == "batched":
        return {"decisions": decisions}
    return decisions if convention == "inbox" else decisions[0]


def _middleware_decision(call: ToolCall, verdict: Verdict) -> dict[str, Any]:
    if verdict.choice == "edit":
        return {"type": "edit", "edited_action": {"name": call.name, "args": verdict.detail}}
    if verdict.choice == "respond" or (verdict.choice == "reject" and verdict.detail):
        return {"type": verdict.choice, "message": verdict.detail}
    return {"type": verdict.choice}


def _inbox_response(call: ToolCall, verdict: Verdict) -> dict[str, Any]:
    args = {
        "approve": {"action": call.name, "args": call.args},
        "edit": {"action": call.name, "args": verdict.detail},
        "reject": None,
        "respond": verdict.detail,
    }
    return {"type": INBOX_TYPES[verdict.choice], "args": args[verdict.choice]}


def calls_let_through(
    convention: Convention, calls: Sequence[ToolCall], answer: Any
) -> list[ToolCall | None]:
    """Each call as an answer would have it run, or None where it would not.

    An answer that cannot be read is taken to approve, so that rules still apply to it.
    """
    decisions = answer if isinstance(answer, list | tuple) else [answer]
    if convention == "batched":
        decisions = (fields_of(answer) or {}).get("decisions", ())
    if not isinstance(decisions, list | tuple) or len(decisions) != len(calls):
        return list(calls)
    return [_decided(*pair) for pair in zip(calls, decisions, strict=True)]


def _decided(call: ToolCall, decision: Any) -> ToolCall | None:
    fields = fields_of(decision) or {}
    if fields.get("type") in ("reject", "respond", "ignore", "response"):
        return None
    # Agent Inbox repeats the action when it accepts, and an agent may run that copy.
    edited = fields_of(fields.get("edited_action") or fields.get("args")) or {}
    name = edited.get("name", edited.get("action", call.name))
    return call._replace(name=str(name), args=edited.get("args", call.args))
