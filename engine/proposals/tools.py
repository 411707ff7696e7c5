"""Checking a reviewer's edit of a tool call against the tool, before the approval is used up."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from numbers import Number
from typing import Any

from pausepoint.engine.errors import InvalidAnswerError, InvalidUpdateError, suggest
from pausepoint.engine.proposals.calls import ToolCall, calls_let_through, calls_of, read_calls
from pausepoint.engine.proposals.conversations import with_matching_copies
from pausepoint.engine.proposals.plain import fields_of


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
        if decided is not None and (problem := _edit_problem(call, decided, tools)):
            raise InvalidAnswerError(problem)


def with_checked_calls(old: Any, new: Any, tools: Mapping[str, Any]) -> Any:
    """`new` is one message or a list of them, written to the conversation `old`.

    Its edited calls are checked, and the provider's copies of them are made to agree. Any other
    value is returned as it is.
    """
    messages = old if isinstance(old, list | tuple) else ()
    was = {call.id: call for message in messages for call in _calls(message)}
    untouched = set(map(id, messages))

    def checked(message: Any) -> Any:
        if id(message) in untouched:
            return message
        for call in _calls(message):
            if problem := _edit_problem(was.get(call.id), call, tools):
                raise InvalidUpdateError(problem)
        return with_matching_copies(message)

    if not was:
        return new
    return [*map(checked, new)] if type(new) is list else checked(new)


def _calls(message: Any) -> list[ToolCall]:
    return calls_of(fields_of(message) or {})


def _edit_problem(old: ToolCall | None, new: ToolCall, tools: Mapping[str, Any]) -> str | None:
    if old and not old.error and old.name != new.name:
        return (
            f"An edit cannot turn the call of {old.name!r} into one of {new.name!r}. Nothing was "
            "changed. Reject the call, and say what to do in its place."
        )
    is_edited = old is None or repr(old.args) != repr(new.args)
    tool = tools.get(new.name) if is_edited and not new.error else None
    problem = tool and argument_problem(tool, new.args, old.args if old else None)
    return f"{problem} Nothing was changed." if problem else None


def argument_problem(tool: Any, arguments: Any, unedited: Any = None) -> str | None:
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
    return _model_problem(model, arguments, unedited, unfit) if is_model else None


def _model_problem(model: Any, arguments: dict[str, Any], unedited: Any, unfit: str) -> str | None:
    from pydantic import ValidationError

    try:
        validated = model.model_validate(arguments)
    except ValidationError as error:
        first = error.errors()[0]
        return f"{unfit} {'.'.join(map(str, first['loc']))}: {first['msg']}."
    name = next(_typed_as_text(arguments, validated, unedited), None)
    return name and f"{unfit} {name} is not text. Write it without quotes."


def _typed_as_text(given: Any, validated: Any, unedited: Any) -> Iterator[str]:
    """A tool would take "5000" for a number, which a rule on that number would not."""
    made, before = fields_of(validated) or {}, fields_of(unedited) or {}
    for name, value in (fields_of(given) or {}).items():
        is_edited_text = isinstance(value, str) and value != before.get(name)
        if is_edited_text and isinstance(made.get(name), Number):
            yield name
        inner = _typed_as_text(value, made.get(name), before.get(name))
        yield from (f"{name}.{each}" for each in inner)
