"""Checking a reviewer's edit of a tool call against the tool, before the approval is used up."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from pausepoint.engine.errors import InvalidAnswerError, suggest
from pausepoint.engine.proposals.calls import calls_let_through, read_calls


def check_edited_calls(
    value: Any, schema: dict[str, Any] | None, answer: Any, tools: Mapping[str, Any]
) -> None:
    """Refuse an answer that turns a call into another tool, or gives one unfit arguments.

    `value` and `schema` are the question's, and `tools` has the graph's tools by name.
    """
    convention, calls = read_calls(value, schema)
    if convention is None:
        return
    for call, decided in zip(calls, calls_let_through(convention, calls, answer), strict=True):
        if decided is None or decided is call:
            continue
        if decided.name != call.name:
            raise InvalidAnswerError(
                f"An edit cannot turn the call of {call.name!r} into one of {decided.name!r}. "
                "Nothing was changed. Reject the call, and say what to do in its place."
            )
        is_edited = decided.args != call.args and call.name in tools
        if is_edited and (problem := argument_problem(tools[call.name], decided.args)):
            raise InvalidAnswerError(f"{problem} Nothing was changed.")


def argument_problem(tool: Any, arguments: Any) -> str | None:
    """Why a langchain tool would refuse these arguments, or would silently drop one of them."""
    unfit = f"These arguments do not fit the tool {tool.name!r}:"
    if not isinstance(arguments, dict):
        return f"{unfit} they must be an object, by name."
    model = tool.tool_call_schema
    is_model = hasattr(model, "model_validate")
    schema = model.model_json_schema() if is_model else model
    if not isinstance(schema, dict):
        return None
    known = schema.get("properties", {})
    takes_any = schema.get("additionalProperties") or "kwargs" in known
    for name in () if takes_any else arguments:
        if name not in known:
            return f"{unfit} it has no argument {name!r}. {suggest(name, known)}"
    if lacking := [name for name in schema.get("required", ()) if name not in arguments]:
        return f"{unfit} it needs {lacking[0]!r}."
    return _model_problem(model, arguments, unfit) if is_model else None


def _model_problem(model: Any, arguments: dict[str, Any], unfit: str) -> str | None:
    from pydantic import ValidationError

    try:
        model.model_validate(arguments)
    except ValidationError as error:
        first = error.errors()[0]
        return f"{unfit} {'.'.join(map(str, first['loc']))}: {first['msg']}."
    return None
