"""Comparing values as they would be stored: by content and type, whatever the order of keys."""

from __future__ import annotations

import dataclasses
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from typing import Any, Final

from pausepoint.engine.checkpoint.records import StoredObject
from pausepoint.engine.checkpoint.tasks import digest_of
from pausepoint.engine.constants import ATOMS, MISSING
from pausepoint.engine.primitives import Interrupt

_SCHEMA: Final = "<schema>"
_WORD: Final = "#"
_MARK: Final = "-1c1c-41c1-a"
_MADE_UP_ID: Final = re.compile(f"lc_|[0-9a-f]{{8}}{_MARK}")
"""The ids that LangChain and `new_message_id` give to messages, which differ on every start."""
_ADDRESS: Final = re.compile(" at 0x[0-9a-fA-F]+")
_DEEPEST_DIGESTED: Final = 32


def new_message_id() -> str:
    """A UUID with 92 random bits and a mark, by which comparisons know to pass over it."""
    digits = os.urandom(12).hex()
    return f"{digits[:8]}{_MARK}{digits[8:11]}-{digits[12:]}"


def changed_parts(old: Interrupt, new: Interrupt, ignored: Iterable[str] = ()) -> list[str]:
    """Where two wordings of a question differ, such as `order.total`, or `text#3` for a word.

    A part is ignored with all that is inside it. `*` stands for any one key or index.
    """
    found = [*differences(old.value, new.value)]
    found += differences(old.response_schema, new.response_schema, _SCHEMA)
    patterns = [_steps(name) for name in ignored]
    return [part for part in found if not any(_covers(each, _steps(part)) for each in patterns)]


def describe_part(part: str) -> str:
    """A result of `changed_parts`, for a person."""
    path, mark, word = part.rpartition(_WORD)
    if mark and word.isdecimal():
        return f"word {word} of {describe_part(path)}"
    if part.startswith(_SCHEMA):
        return "its response_schema"
    return repr(part) if part else "its value"


def _steps(part: str) -> list[str]:
    return [step for step in part.replace(_WORD, "." + _WORD).split(".") if step]


def _covers(pattern: list[str], path: list[str]) -> bool:
    if path[:1] == [_SCHEMA] and pattern[:1] != [_SCHEMA]:
        return False
    pairs = zip(pattern, path, strict=False)
    return len(pattern) <= len(path) and all(wanted in ("*", step) for wanted, step in pairs)


def differences(old: Any, new: Any, path: str = "") -> Iterator[str]:
    """The dotted paths of the smallest parts in which two values differ."""
    if old is new:
        return
    if isinstance(old, str) and isinstance(new, str):
        yield from _changed_words(old, new, path)
        return
    old_parts, new_parts = parts_of(old), parts_of(new)
    if not _is_same_kind(old, new):
        yield path
    elif old_parts is not None and new_parts is not None:
        for key in {**old_parts, **new_parts}:
            inner = f"{path}.{key}" if path else str(key)
            yield from differences(old_parts.get(key, MISSING), new_parts.get(key, MISSING), inner)
    elif not _is_equal(old, new):
        yield path


def _changed_words(old: str, new: str, path: str) -> Iterator[str]:
    if old == new:
        return
    old_words, new_words = old.split(" "), new.split(" ")
    if len(old_words) != len(new_words) or len(old_words) == 1:
        yield path
        return
    for number, pair in enumerate(zip(old_words, new_words, strict=True), 1):
        if pair[0] != pair[1]:
            yield f"{path}{_WORD}{number}"


def _is_same_kind(old: Any, new: Any) -> bool:
    """A stored value whose class is not loaded comes back as its base, or as a `StoredObject`."""
    if isinstance(old, StoredObject) and not isinstance(new, StoredObject):
        return old.name == type(new).__qualname__
    return isinstance(new, type(old)) and isinstance(old, bool) == isinstance(new, bool)


def _is_equal(old: Any, new: Any) -> bool:
    if hasattr(old, "equals"):  # A pandas frame or series.
        return bool(old.equals(new))
    if hasattr(old, "tolist") and hasattr(old, "shape"):  # An array.
        return not any(True for _ in differences(old.tolist(), new.tolist()))
    kind: Any = type(old)
    if kind.__eq__ is object.__eq__ and getattr(old, "__dict__", None):
        # A registered class need not define equality, and a loaded copy is another object.
        return not any(True for _ in differences(vars(old), vars(new)))
    # NaN is the one value that differs from itself, and it is stored as it is.
    return bool(old == new or (old != old and new != new))


def parts_of(value: Any) -> Mapping[Any, Any] | None:
    """What a container or an object holds, by key, index or field; `None` for any other value."""
    kind: Any = type(value)
    if kind in ATOMS:
        return None
    if isinstance(value, (dict, Mapping)):
        return value
    if isinstance(value, (list, tuple)):
        return dict(enumerate(value))
    if kind is StoredObject:
        fields: dict[str, Any] = value.fields
        return fields
    if (names := _model_fields(kind)) is not None:
        declared = {name: getattr(value, name, MISSING) for name in names}
        # A `RemoveMessage` says nothing but its id.
        if _MADE_UP_ID.match(str(declared.get("id"))) and declared.get("type") != "remove":
            declared["id"] = None
        return declared | (value.model_extra or {})
    if dataclasses.is_dataclass(kind):
        return {each.name: getattr(value, each.name, MISSING) for each in dataclasses.fields(kind)}
    if isinstance(value, BaseException):
        return {"args": value.args}
    return None


@lru_cache(maxsize=1024)
def _model_fields(kind: Any) -> tuple[str, ...] | None:
    is_model = hasattr(kind, "__pydantic_validator__") and hasattr(kind, "model_extra")
    return tuple(kind.model_fields) if is_model else None


def value_digest(value: Any, salt: str, bare: list[Any] | None = None) -> str:
    """A short text that equal values share, in any process.

    An object with no `repr` counts only by its class, and is added to `bare`.
    """
    text = salt + _spelled(value, 0, [] if bare is None else bare)
    return digest_of(text.encode(errors="backslashreplace"), 8).hex()


def _spelled(value: Any, depth: int, bare: list[Any]) -> str:
    if type(value) in ATOMS:
        return repr(value)
    if depth > _DEEPEST_DIGESTED:
        return ""
    if type(value) in (dict, list) and not value:
        return "()"  # As below, but sooner. Each message has several.
    if isinstance(value, (set, frozenset)):
        items = [_spelled(item, depth + 1, bare) for item in value]
    elif (parts := parts_of(value)) is not None:
        items = [
            f"{key!r}:{repr(item) if type(item) in ATOMS else _spelled(item, depth + 1, bare)}"
            for key, item in parts.items()
        ]
    elif hasattr(value, "equals") and hasattr(value, "to_csv"):  # `repr` shortens a pandas value,
        return str(value.to_csv())
    elif hasattr(value, "tolist") and hasattr(value, "shape"):  # and an array.
        return f"{value.shape}{_ADDRESS.sub('', repr(value.tolist()))}"
    else:
        kind: Any = type(value)
        if kind.__repr__ is object.__repr__:
            bare.append(value)
            return str(kind.__name__)
        # An address, as in the `repr` of a tool's function, says nothing of the value.
        return _ADDRESS.sub("", repr(value))
    return f"({','.join(sorted(items))})"
