"""Chat messages in a tree of values: who spoke, and what is folded away."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Final

from pausepoint.console.render.leaves import attachment, has_parts, is_short, preview, spelled
from pausepoint.console.render.lines import Line, fit, width_of, wrap
from pausepoint.console.review.values import (
    Message,
    as_message,
    brief,
    fields_of,
    items_of,
    value_at,
)
from pausepoint.console.text import count

_ROLES: Final = {
    "human": "human", "user": "human", "ai": "key", "assistant": "key", "tool": "data",
    "function": "data", "system": "dim", "developer": "dim", "chat": "dim",
}  # fmt: skip
_BOOKKEEPING: Final = frozenset(
    "additional_kwargs response_metadata name id tool_calls invalid_tool_calls usage_metadata "  # noqa: SIM905
    "artifact tool_call_chunks chunk_position".split()
)
"""Every langchain message has these fields. One that is empty says nothing."""
_CALLS: Final = ("tool_calls", "invalid_tool_calls")
_TAGS: Final = ("status", "tool_call_id", "id")
_MOST_CALLS: Final = 8


def message_of(value: Any) -> Message | None:
    message = as_message(value)
    return message if message and message.role in _ROLES else None


def has_failed(fields: Mapping[Any, Any]) -> bool:
    return isinstance(status := fields.get("status"), str) and status == "error"


def _speaker(value: Any, message: Message) -> Line:
    line = [(message.role, f"bold {_ROLES[message.role]}")]
    if message.name:
        line.append((f" {message.name}", "dim"))
    if has_failed(fields_of(value) or {}):
        line.append((" ✗ error", "bad bold"))
    return line


def title(value: Any, message: Message) -> Line:
    """The first line of an open message."""
    fields = fields_of(value) or {}
    said = " · ".join(f"{name} {spelled(fields[name])}" for name in tags(fields))
    return [*_speaker(value, message), (f"  {said}" if said else "", "faint")]


def tags(fields: Mapping[Any, Any]) -> list[str]:
    return [name for name in _TAGS if isinstance(tag := fields.get(name), str) and is_short(tag)]


def is_usual_call(call: Any) -> bool:
    """Whether a name, an id and arguments are all there is to it."""
    if not isinstance(call, dict) or call.keys() - {"type"} != {"name", "args", "id"}:
        return False
    is_named = isinstance(call["name"], str) and isinstance(call["id"], str)
    return is_named and call.get("type", "tool_call") == "tool_call"


def other_fields(fields: Mapping[Any, Any], message: Message) -> list[Any]:
    """Those that a message's speaker and content do not tell, the calls first."""

    def is_told(name: Any, value: Any) -> bool:
        if name in ("role", "type", "name") and isinstance(value, str):
            return value == (message.name if name == "name" else message.role)
        empty = value is None or (isinstance(value, list | dict) and not value)
        return name == "content" or (name in _BOOKKEEPING and empty)

    others = (name for name, value in fields.items() if not is_told(name, value))
    return sorted(others, key=lambda name: name not in _CALLS)


def folded(value: Any, message: Message, indent: str, width: int) -> list[Line]:
    """Who spoke, the start of the text and of each call, and how many fields are folded."""
    fields, inner = fields_of(value) or {}, indent + "  "
    style = "bad" if has_failed(fields) else ""
    hidden = len(other_fields(fields, message)) + has_parts(message.content)
    head = [(indent, ""), *_speaker(value, message), ("  ", "")]
    tail = [(f"  ▸{hidden}", "faint")] if hidden else []
    said = _said(message.content)
    if is_short(said) and width_of([*head, (said, ""), *tail]) <= width:
        lines = [fit([*head, (said, style), *tail] if said else [*head[:-1], *tail], width)]
    else:
        lines = [fit([*head[:-1], *tail], width), *preview(said, inner, width, style)]
    calls = [(kind, call) for kind in _CALLS for call in items_of(fields.get(kind)) or ()]
    for kind, call in calls[:_MOST_CALLS]:
        name, args = (brief(value_at(call, (part,)), 300) for part in ("name", "args"))
        mark = ("→ ", "dim") if kind == "tool_calls" else ("✗ malformed ", "bad")
        lines += wrap([mark, (name, "data"), (f" {args}", "")], width, (inner, ""))
    if (unseen := len(calls) - _MOST_CALLS) > 0:
        lines.append(fit([(f"{inner}… {count(unseen, 'more call')}", "dim italic")], width))
    return lines


def _said(content: Any) -> str:
    """A message's text, with a few words for each block that is not text."""

    def in_words(block: Any) -> str:
        said = value_at(block, ("text",)) if has_parts(block) else block
        if kind := _attached(block):
            return f"‹{kind}›"
        return said if isinstance(said, str) else brief(block, 300)

    return "\n".join(map(in_words, items_of(content) or [content] * bool(content)))


def _attached(value: Any, name: Any = None, holder: Mapping[Any, Any] | None = None) -> str | None:
    if (fields := fields_of(value)) is None:
        return attachment(value, name, holder)
    return next(filter(None, (_attached(part, key, fields) for key, part in fields.items())), None)
