"""A value in little room: all of it where it is short, and otherwise its start or its kind."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from typing import Any, Final

from pausepoint.console.render.lines import Line, Span, fit, wrap
from pausepoint.console.review.values import (
    as_message,
    brief,
    fields_of,
    items_of,
    to_json,
    type_name,
)
from pausepoint.console.text import byte_size, count, visible_json
from pausepoint.engine.constants import MISSING

PREVIEW_CHARACTERS: Final = 600
_PREVIEW_LINES: Final = 8
_SHORT: Final = 60
_SMALLEST_ATTACHMENT: Final = 256
_DATA_URL: Final = r"data:([\w.+-]+/[\w.+-]+)(?:;[\w=.-]{1,40}){0,3};base64,"
_BASE64: Final = r"[A-Za-z0-9+/_-]*={0,2}"
_BASE64_NAMES: Final = ("base64", "data", "file_data")
_TYPE_NAMES: Final = ("mime_type", "media_type", "mimeType", "format")
_OTHER_SCALAR: Final = r"-?\d+(\.\d+)?|true|false|null"


def attachment(value: Any, name: Any = None, holder: Mapping[Any, Any] | None = None) -> str | None:
    """The type and size of an inline image or file: bytes, a data URL, or a block's base64."""
    if not isinstance(value, str | bytes | bytearray) or len(value) < _SMALLEST_ATTACHMENT:
        return None
    declared = next((holder[each] for each in _TYPE_NAMES if holder and each in holder), None)
    kind = declared if isinstance(declared, str) else None
    if not isinstance(value, str):
        return f"{kind or 'binary'}, {byte_size(len(value))}"
    start = 0
    if url := value.startswith("data:") and re.match(_DATA_URL, value):
        kind, start = url[1], url.end()
    elif kind is None or name not in _BASE64_NAMES:
        return None
    if not re.compile(_BASE64).fullmatch(value, start):
        return None
    return f"{kind}, {byte_size((len(value) - start) * 3 // 4)}"


def has_parts(value: Any) -> bool:
    return bool(fields_of(value) or items_of(value))


def is_plain_text(value: Any) -> bool:
    """Whether it is text that needs no quotes to be told from a number, or to show a space."""
    if not isinstance(value, str) or not value:
        return False
    return value == value.strip() and not re.fullmatch(_OTHER_SCALAR, value)


def spelled(value: Any) -> str:
    """All of a value as text. Text is quoted only if it could be mistaken for something else."""
    if isinstance(value, str):
        return value if is_plain_text(value) else visible_json(value)
    if _is_small_number(value):
        return str(value)
    shown = to_json(value)
    named = fields_of(value) is not None and not isinstance(value, Mapping)
    said = shown if isinstance(shown, str) else visible_json(shown)
    return f"{type_name(value)} {said}" if named else said


def is_short(value: Any) -> bool:
    """Whether it has no parts, and one short line says all there is to say."""
    if isinstance(value, str):
        return len(value) <= _SHORT and "\n" not in value
    if _is_small_number(value):
        return True
    is_large_array = isinstance(size := getattr(value, "size", 0), int) and size > _SHORT
    return not (has_parts(value) or is_large_array) and len(brief(value)) <= _SHORT


def is_flat(value: Any) -> bool:
    """Whether it has parts, and all of them fit on a short line."""
    fields = fields_of(value)
    parts = items_of(value) or () if fields is None else fields.values()
    fits = 0 < len(parts) <= _SHORT // 3 and all(map(is_short, parts))
    return fits and len(spelled(value)) <= _SHORT + 12


def are_numbers(items: Iterable[Any]) -> bool:
    return all(map(_is_small_number, items))


def shown(value: Any, width: int = 120) -> Span:
    """Whole if it is short, and otherwise its start."""
    if value is MISSING:
        return "empty", "dim italic"
    if is_short(value):
        return spelled(value), "" if isinstance(value, str) else "data"
    return brief(value, min(width, 300)), "" if isinstance(value, str) else "dim"


def preview(whole: str, indent: str, width: int, style: str = "") -> list[Line]:
    """The first lines of a text, and its length if there is more."""
    start = whole[:PREVIEW_CHARACTERS].replace("\r\n", "\n").rstrip("\n")
    lines = wrap([(start, style)], width, (f"{indent}│ ", "faint"))
    if len(lines) <= _PREVIEW_LINES and len(whole) <= PREVIEW_CHARACTERS:
        return lines
    more = f"{indent}… {count(len(whole), 'character')} in all (enter)"
    return [*lines[: _PREVIEW_LINES - 1], fit([(more, "dim italic")], width)]


def about(value: Any) -> str:
    """As in "2,000 characters" and "Order, 3 fields"."""
    if isinstance(value, str):
        return count(len(value), "character")
    if (items := items_of(value)) is not None:
        return count(len(items), "message" if items and as_message(items[0]) else "item")
    if isinstance(value, Mapping):
        return count(len(value), "key")
    fields = fields_of(value)
    return f"{type_name(value)}, {count(len(fields), 'field')}" if fields else type_name(value)


def _is_small_number(value: Any) -> bool:
    """The commonest leaf of a very large value, so it is told apart first."""
    return type(value) in (int, float) and abs(value) < 1e18
