"""Three conventions for asking a person about tool calls. The console knows each by its shape."""

from collections.abc import Callable
from typing import Any

from langchain_core.messages import ToolCall, ToolMessage

from pausepoint.engine import interrupt
from pausepoint.engine.agents.injection import ToolCallRequest

Execute = Callable[[ToolCallRequest], Any]

DECISIONS = ["approve", "edit", "reject", "respond"]


def batched(state: dict[str, Any]) -> dict[str, Any] | None:
    """A `post_model_hook`: one question for all the calls, as langchain's middleware asks it."""
    reply = state["messages"][-1]
    if not reply.tool_calls:
        return None
    question = {
        "action_requests": [_described(call) for call in reply.tool_calls],
        "review_configs": [
            {"action_name": call["name"], "allowed_decisions": DECISIONS}
            for call in reply.tool_calls
        ],
    }
    pairs = list(zip(reply.tool_calls, interrupt(question)["decisions"], strict=True))
    edited = reply.model_copy(update={"tool_calls": [_edited(*pair) for pair in pairs]})
    return {"messages": [edited, *filter(None, (_in_place_of(*pair) for pair in pairs))]}


def per_call(request: ToolCallRequest, execute: Execute) -> Any:
    """A `wrap_tool_call`: one question for each call, with the decisions in its schema."""
    call = request.tool_call
    if request.tool is None:
        return execute(request)
    arguments = request.tool.get_input_jsonschema()
    action = _object({"name": {"const": call["name"]}, "args": arguments})
    text = {"type": "string"}
    schema = {
        "oneOf": [
            _object({"type": {"const": "approve"}}),
            _object({"type": {"const": "edit"}, "edited_action": action}),
            _object({"type": {"const": "reject"}}, message=text),
            _object({"type": {"const": "respond"}, "message": text}),
        ]
    }
    question = {"type": "tool_approval", "tool_call_id": call["id"], **_described(call)}
    return _carry_out(request, execute, interrupt(question, response_schema=schema))


def agent_inbox(request: ToolCallRequest, execute: Execute) -> Any:
    """A `wrap_tool_call` that asks as LangChain's Agent Inbox expects."""
    call = request.tool_call
    question = {
        "action_request": {"action": call["name"], "args": call["args"]},
        "config": {f"allow_{each}": True for each in ("accept", "edit", "respond", "ignore")},
        "description": _described(call)["description"],
    }
    (answer,) = interrupt([question])
    decision = {
        "accept": {"type": "approve"},
        "edit": {"type": "edit", "edited_action": answer.get("args")},
        "response": {"type": "respond", "message": answer.get("args")},
        "ignore": {"type": "reject"},
    }[answer["type"]]
    return _carry_out(request, execute, decision)


def _carry_out(request: ToolCallRequest, execute: Execute, decision: dict[str, Any]) -> Any:
    call = _edited(request.tool_call, decision)
    return _in_place_of(call, decision) or execute(request.override(tool_call=call))


def _described(call: ToolCall) -> dict[str, Any]:
    description = f"The agent wants to call {call['name']}."
    return {"name": call["name"], "args": call["args"], "description": description}


def _edited(call: ToolCall, decision: dict[str, Any]) -> ToolCall:
    if decision["type"] != "edit":
        return call
    return {**call, "args": decision["edited_action"]["args"]}


def _in_place_of(call: ToolCall, decision: dict[str, Any]) -> ToolMessage | None:
    """The message that stands for a call that is not to be made."""
    if decision["type"] in ("approve", "edit"):
        return None
    if decision["type"] == "respond":
        return ToolMessage(decision["message"], name=call["name"], tool_call_id=call["id"])
    reason = f"A reviewer refused {call['name']}. {decision.get('message') or ''}".strip()
    return ToolMessage(reason, name=call["name"], tool_call_id=call["id"], status="error")


def _object(required: dict[str, Any], **optional: Any) -> dict[str, Any]:
    return {"type": "object", "properties": required | optional, "required": list(required)}
