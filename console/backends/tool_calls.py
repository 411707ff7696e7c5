"""An edited tool call: it fits its tool, stays that tool, and reads the same in all its copies."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from pausepoint.console.review.errors import RequestError
from pausepoint.console.review.values import fields_of, items_of, same
from pausepoint.engine.proposals.calls import ToolCall, calls_of
from pausepoint.engine.proposals.conversations import with_matching_copies
from pausepoint.engine.proposals.tools import argument_problem


def with_checked_calls(old: Any, new: Any, tools: Mapping[str, Any]) -> Any:
    """An edited value. If it is a conversation, its edited calls are checked and copied."""
    messages = items_of(old) or ()
    was = {call.id: call for message in messages for call in _calls(message)}
    if not was or type(new) is not list:
        return new
    untouched = set(map(id, messages))
    for message in new:
        for call in () if id(message) in untouched else _calls(message):
            _check(call, was.get(call.id), tools)
    return [each if id(each) in untouched else with_matching_copies(each) for each in new]


def _check(call: ToolCall, old: ToolCall | None, tools: Mapping[str, Any]) -> None:
    if old and not old.error and old.name != call.name:
        raise RequestError(
            f"An edit cannot turn the call of {old.name!r} into one of {call.name!r}. Nothing was "
            "changed. Reject the call, and say what to do in its place."
        )
    is_edited = old is None or not same(old.args, call.args)
    tool = tools.get(call.name) if is_edited and not call.error else None
    if tool and (problem := argument_problem(tool, call.args)):
        raise RequestError(f"{problem} Nothing was changed.")


def _calls(message: Any) -> list[ToolCall]:
    return calls_of(fields_of(message) or {})
