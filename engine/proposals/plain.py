"""Any value of a state as plain data, whether it is live or was read without its class."""

from __future__ import annotations

import dataclasses
import math
import re
import sys
from collections import deque
from collections.abc import Iterator, Mapping
from enum import Enum
from types import SimpleNamespace
from typing import Any, Final

from pausepoint.engine.checkpoint.proposal import Fields, Scalar
from pausepoint.engine.checkpoint.records import StoredObject, Unreadable
from pausepoint.engine.checkpoint.secrets import MASK, looks_secret
from pausepoint.engine.constants import INPUT, is_internal

MAX_FIELDS: Final = 24
FIELD_WIDTH: Final = 100

_MAX_DEPTH: Final = 80
_FIELD_DEPTH: Final = 3
_LISTED_ITEMS: Final = 5
_SCANNED: Final = 200
_SECRET_CLASSES: Final = frozenset({"SecretStr", "SecretBytes", "Secret"})
_AS_THEY_ARE: Final = frozenset({str, float, bool, bytes, type(None)})
_WITHOUT_PARTS: Final = _AS_THEY_ARE | {int, list}


def is_secret(value: Any) -> bool:
    if isinstance(value, StoredObject):
        return value.name in _SECRET_CLASSES
    return hasattr(value, "get_secret_value")


def fields_of(value: Any) -> Mapping[Any, Any] | None:
    """The named parts of a dict or an object, or None for any other value."""
    if type(value) is dict:
        return value
    if type(value) in _WITHOUT_PARTS or is_secret(value):
        return None
    if isinstance(value, StoredObject):
        return None if unwrapped(value) is not value else value.fields
    if hasattr(value, "__pydantic_fields_set__"):
        held, declared = value.__dict__, getattr(type(value), "__pydantic_fields__", ())
        if len(held) > len(declared):  # A cached property is no part of the value.
            held = {name: held[name] for name in declared if name in held}
        return {**held, **(value.__pydantic_extra__ or {})}
    if isinstance(value, SimpleNamespace):
        return vars(value)
    if isinstance(value, Mapping):
        return value
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return dict(zip(value._fields, value, strict=True))
    if dataclasses.is_dataclass(value) and not isinstance(value, type | Unreadable):
        names = (field.name for field in dataclasses.fields(value))
        return {name: getattr(value, name) for name in names if hasattr(value, name)}
    return None


def unwrapped(value: Any) -> Any:
    """The value of an enum's member. Anything else is returned as it is."""
    if isinstance(value, Enum):
        return value.value
    if isinstance(value, StoredObject) and value.wraps and not is_secret(value):
        return value.fields["value"]
    return value


def is_decimal(value: Any) -> bool:
    decimal = sys.modules.get("decimal")
    return decimal is not None and isinstance(value, decimal.Decimal)


def plain(value: Any, depth: int = 0) -> Any:
    """`value` in JSON's types and bytes. Objects become dicts, and secrets are masked."""
    kind = type(value)
    if kind in _AS_THEY_ARE:
        return value
    if kind is int:
        return value if value.bit_length() < 64 else _long_number(value)
    if depth > _MAX_DEPTH:
        return "<nested too deeply to list>"
    if (fields := fields_of(value)) is not None:
        made: dict[str, Any] = {}
        for key, part in fields.items():
            made[key if type(key) is str else _key_text(key, fields)] = plain(part, depth + 1)
        return made
    if isinstance(value, list | tuple | deque):
        return [plain(item, depth + 1) for item in value]
    if isinstance(value, set | frozenset):
        return sorted((plain(item, depth + 1) for item in value), key=repr)
    return _plain_leaf(value, depth)


def _plain_leaf(value: Any, depth: int) -> Any:
    if is_secret(value):
        return MASK
    if (inner := unwrapped(value)) is not value:
        return plain(inner, depth + 1)
    if isinstance(value, Unreadable):
        return f"<{value.kind}>"
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, bytes | bytearray):
        return bytes(value)
    if isinstance(value, int | float):
        return plain(int(value) if isinstance(value, int) else float(value))
    if isinstance(value, BaseException):
        return {"error": type(value).__name__, "args": plain(value.args, depth + 1)}
    if hasattr(value, "isoformat"):
        return value.isoformat()
    if hasattr(value, "tolist"):
        return plain(value.tolist(), depth + 1)
    # An address would differ in each process, and the proposal with it.
    return re.sub(r" at 0x[0-9a-fA-F]+", "", str(value))


def _long_number(value: int) -> str:
    # Python refuses to print more than 4,300 decimal digits.
    return str(value) if value.bit_length() < 14_000 else hex(value)


def _key_text(key: Any, fields: Mapping[Any, Any]) -> str:
    text = str(plain(key))
    return f"{text} ({type(key).__name__})" if text in fields and text != key else text


def leaves(value: Any) -> Iterator[Any]:
    """The parts of a plain value that have no parts of their own."""
    if isinstance(value, dict | list):
        for part in value.values() if isinstance(value, dict) else value:
            yield from leaves(part)
    else:
        yield value


def short_fields(value: Any) -> Fields:
    """The values that identify a payload or a state, outermost first, by dotted name.

    Long text is cut, and whatever looks like a secret is left out. The cost does not depend on the
    size of the value. Past `MAX_FIELDS`, numbers are kept before text.
    """
    top = fields_of(value)
    if top and INPUT in top:  # An entrypoint's input stands where a graph has its state.
        return short_fields(top[INPUT])
    found: Fields = {}
    waiting = deque([("", {"value": value} if top is None else top, 1)])
    budget = _SCANNED
    while waiting and budget:
        prefix, fields, depth = waiting.popleft()
        for key, part in fields.items():
            if not budget:
                break
            budget -= 1
            if type(key) is not str or key[:2] == "__" or is_internal(key):
                continue
            if (inner := fields_of(part)) is not None:
                if depth < _FIELD_DEPTH and not looks_secret(key, None):
                    waiting.append((f"{prefix}{key}.", inner, depth + 1))
            elif (short := _short(part)) is not None and not looks_secret(key, short):
                found[one_line(prefix + key)] = short
    if len(found) > MAX_FIELDS:
        kept = set(sorted(found, key=lambda name: isinstance(found[name], str))[:MAX_FIELDS])
        return {name: short for name, short in found.items() if name in kept}
    return found


def _short(value: Any) -> Scalar | None:
    if type(value) is str:
        return one_line(value) or None
    if isinstance(value, list | tuple):
        return _short_list(value)
    if is_decimal(value) and value.is_finite() and type(value)(repr(float(value))) == value:
        return float(value)
    if is_secret(value) or (hasattr(value, "__len__") and not isinstance(value, str)):
        return None
    value = plain(value)
    if isinstance(value, str):
        return _short(value)
    is_number = isinstance(value, int | float) and math.isfinite(value)
    return value if is_number else None


def _short_list(items: list[Any] | tuple[Any, ...]) -> str | None:
    """A few names or numbers in a row, or the text of a conversation's last message."""
    if not items:
        return None
    if (last := fields_of(items[-1])) is not None:
        return one_line(text_of(last.get("content"))) or None
    first = items[:_LISTED_ITEMS]
    if any(isinstance(item, list | tuple) or fields_of(item) is not None for item in first):
        return None
    shown = [str(short) for item in first if (short := _short(item)) is not None]
    return one_line(", ".join(shown + ["…"] * (len(items) > _LISTED_ITEMS))) or None


def text_of(content: Any) -> str:
    """The first text in a message's content."""
    for block in content if isinstance(content, list) else [content]:
        text = block.get("text") if isinstance(block, dict) else block
        if isinstance(text, str) and text:
            return text
    return ""


def one_line(text: str, width: int = FIELD_WIDTH) -> str:
    start = text[: 4 * width]
    if not start.isprintable():
        start = " ".join(start.encode(errors="replace").decode().replace("\0", "?").split())
    is_cut = len(start) > width or len(text) > 4 * width
    return start[: width - 1] + "…" if is_cut else start
