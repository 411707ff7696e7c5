"""Looking into any value of a state, whether stored or live, without its class."""

import json
import math
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from datetime import date, time
from typing import Any, Final, TypeAlias

from pausepoint.console.review.errors import RequestError
from pausepoint.console.text import count
from pausepoint.engine.checkpoint.records import StoredObject, Unreadable
from pausepoint.engine.checkpoint.secrets import MASK
from pausepoint.engine.constants import MISSING
from pausepoint.engine.proposals.plain import fields_of as fields_of
from pausepoint.engine.proposals.plain import is_secret as is_secret
from pausepoint.engine.proposals.plain import unwrapped
from pausepoint.engine.tuples import NamedTuple

Path: TypeAlias = tuple[Any, ...]
"""A key of the state, then the indexes, keys and field names that lead into its value."""

MAX_JSON_DEPTH: Final = 200
_SCALARS: Final = frozenset({str, int, float, bool, type(None)})
_JSON_SLIPS: Final = {
    ("```",): "it has a ``` fence around it",
    ("//", "/*", "#"): "JSON has no comments",
    ("'", "‘", "“", "”"): "JSON needs straight double quotes",
    ("True", "False", "None"): "JSON spells these true, false and null",
}
_ROLES: Final = frozenset({"human", "ai", "tool", "system", "chat", "function"})


class Message(NamedTuple):
    """A chat message: langchain's, or a dict with a role and content."""

    role: str
    name: str | None
    content: Any
    tool_calls: Sequence[Any]

    @property
    def text(self) -> str:
        blocks = self.content if isinstance(self.content, list) else [self.content or ""]
        return "\n".join(map(_block_text, blocks))


def type_name(value: Any) -> str:
    return value.name if isinstance(value, StoredObject) else type(value).__name__


def items_of(value: Any) -> Sequence[Any] | None:
    """The parts of a value that has an order."""
    if isinstance(value, list | tuple) and not hasattr(value, "_fields"):
        return value
    return list(value) if isinstance(value, deque) else None


def value_at(value: Any, path: Path) -> Any:
    """The part of `value` that `path` leads to, or `MISSING`."""
    for step in path:
        if (fields := fields_of(value)) is not None:
            value = fields.get(step, MISSING)
        elif (items := items_of(value)) and isinstance(step, int) and step < len(items):
            value = items[step]
        else:
            return MISSING
    return value


def leaves(value: Any) -> Iterator[Any]:
    """The parts of a value that have no parts of their own."""
    fields = fields_of(value)
    if (parts := items_of(value) if fields is None else fields.values()) is None:
        yield value
    for part in parts or ():
        yield from leaves(part)


def path_text(path: Path) -> str:
    """As in `messages[3].content`."""
    steps = (f".{step}" if isinstance(step, str) else f"[{brief(step)}]" for step in path)
    return "".join(steps).removeprefix(".")


def as_message(value: Any) -> Message | None:
    fields = fields_of(value)
    if not fields or "content" not in fields:
        return None
    role, kind = fields.get("role"), fields.get("type")
    if not isinstance(role, str):
        if type_name(value).endswith(("Message", "MessageChunk")):
            role = type_name(value).partition("Message")[0].lower()
        elif isinstance(kind, str) and kind in _ROLES:
            role = kind
        else:
            return None
    name, calls = fields.get("name"), items_of(fields.get("tool_calls"))
    return Message(role, name if isinstance(name, str) else None, fields["content"], calls or ())


def to_json(value: Any) -> Any:
    """`value` in JSON's types, with secrets masked. Objects become their fields."""
    if type(value) in _SCALARS:
        if isinstance(value, float) and not math.isfinite(value):
            return str(value)
        # Python refuses to print an integer of more than 4,300 digits in decimal.
        return hex(value) if isinstance(value, int) and value.bit_length() > 14_000 else value
    if (fields := fields_of(value)) is not None:
        keys = json_keys(fields)
        return {name: to_json(fields[key]) for name, key in keys.items()}
    if (items := items_of(value)) is not None:
        return [to_json(item) for item in items]
    if is_secret(value):
        return MASK
    if isinstance(value, set | frozenset):
        return sorted(map(to_json, value), key=repr)
    if (inner := unwrapped(value)) is not value:
        return to_json(inner)
    if isinstance(value, Unreadable):
        return f"<{value.kind}: {value.detail}>" if value.detail else f"<{value.kind}>"
    if hasattr(value, "to_dict") and hasattr(value, "columns"):  # A pandas frame.
        return to_json(value.to_dict("records"))
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, bytes | bytearray):
        return repr(bytes(value))
    if hasattr(value, "tolist"):
        return to_json(value.tolist())
    for plain in (int, float):
        if isinstance(value, plain):
            return to_json(plain(value))
    return None if value is MISSING else str(value)


def comparable(writes: Sequence[tuple[str, Any]]) -> list[Any]:
    """A step's writes as sorted JSON, with each message cut down to what two runs can share."""

    def stable(value: Any) -> Any:
        if type(value) is not dict and (message := as_message(value)):
            calls = [
                [value_at(call, (key,)) for key in ("name", "args")] for call in message.tool_calls
            ]
            return to_json({"role": message.role, "content": message.content, "calls": calls})
        if (fields := fields_of(value)) is not None:
            return {name: stable(fields[key]) for name, key in json_keys(fields).items()}
        items = items_of(value)
        return to_json(value) if items is None else [stable(item) for item in items]

    pairs = ([key, stable(value)] for key, value in writes)
    return sorted(pairs, key=lambda pair: json.dumps(pair, sort_keys=True))


def json_keys(fields: Mapping[Any, Any]) -> dict[str, Any]:
    """Each key by the name that JSON gives it. Keys that would share one, as 1 and "1", do not."""
    names: dict[str, Any] = {}
    for key in fields:
        name = key
        if type(key) is not str:
            name = plain if isinstance(plain := to_json(key), str) else json.dumps(plain)
            while name in names or (name in fields and name != key):
                name = f"{name} ({type_name(key)})"
        names[name] = key
    return names


def parse_json(text: str) -> Any:
    """JSON as a person types or saves it."""
    try:
        value = json.loads(
            text.removeprefix("\ufeff"),
            object_pairs_hook=_without_repeats,
            parse_float=_finite,
            parse_constant=_finite,
        )
    except json.JSONDecodeError as error:
        where = f"line {error.lineno}, column {error.colno}"
        raise RequestError(f"That is not valid JSON: {_json_fault(error)} ({where}).") from None
    except ValueError as error:
        raise RequestError(f"That JSON cannot be read: {error}") from None
    except RecursionError:
        raise _too_deep() from None
    level = [value]
    for _ in range(MAX_JSON_DEPTH):
        nested = (each.values() if isinstance(each, dict) else items_of(each) for each in level)
        level = [part for parts in nested for part in parts or ()]
        if not level:
            return value
    raise _too_deep()


def brief(value: Any, width: int = 120) -> str:
    """One line about a value, at a cost that does not depend on the value's size."""
    text = ""
    for piece in _pieces(value, width, top=True):
        text += piece
        if len(text) > width:
            return text[: width - 1] + "…"
    return text


def same(left: Any, right: Any) -> bool:
    """Whether two values are equal, and of one type, all the way down: 1 is not `True`."""
    if left is right:
        return True
    if (
        type(left) is StoredObject
        and left.origin is not None
        and left.origin == getattr(right, "origin", None)
    ):
        return True
    if type_name(left) != type_name(right):
        return False
    if type(left) in _SCALARS or type(left) is bytes:
        return bool(left == right or (left != left and right != right))
    if (ours := fields_of(left)) is not None and (theirs := fields_of(right)) is not None:
        return ours.keys() == theirs.keys() and all(same(ours[key], theirs[key]) for key in ours)
    if (first := items_of(left)) is not None and (second := items_of(right)) is not None:
        return len(first) == len(second) and all(map(same, first, second))
    if hasattr(left, "equals"):  # A pandas frame or series.
        return bool(left.equals(right))
    if hasattr(left, "tobytes") and hasattr(left, "dtype") and not left.dtype.hasobject:
        is_alike = (left.dtype, left.shape) == (right.dtype, right.shape)
        return is_alike and bool(left.tobytes() == right.tobytes())
    return bool(left == right if is_secret(left) else to_json(left) == to_json(right))


def _pieces(value: Any, width: int, top: bool = False) -> Iterator[str]:
    if isinstance(value, str):
        cut = value[: width + 1]
        yield (
            " ".join(cut.split()) + ("…" if len(value) > len(cut) else "")
            if top and cut
            else (json.dumps(cut, ensure_ascii=False))
        )
    elif isinstance(value, bytes | bytearray):
        yield f"{count(len(value), 'byte')}: {bytes(value[:width])!r}"
    elif message := as_message(value):
        calls = (f"→ {brief(value_at(call, ('name',)))}" for call in message.tool_calls[:width])
        said = brief(message.text, width) if message.content else ""
        yield " ".join(filter(None, (f"{message.role}:", said, *calls)))
    elif (fields := fields_of(value)) is not None:
        plain = isinstance(value, Mapping)
        yield "{" if plain else f"{type_name(value)}("
        for index, (key, part) in enumerate(fields.items()):
            yield f"{', ' if index else ''}{brief(key, width)}{': ' if plain else '='}"
            yield from _pieces(part, width)
        yield "}" if plain else ")"
    elif isinstance(value, list | tuple | deque | set | frozenset):
        yield "["
        for index, item in enumerate(value):
            yield ", " if index else ""
            yield from _pieces(item, width)
        yield "]"
    elif hasattr(value, "tolist") and getattr(value, "size", 0) > width:
        yield f"array of {value.dtype}, shape {value.shape}"
    elif hasattr(value, "columns") and hasattr(value, "shape"):
        yield f"{type_name(value)} of shape {value.shape}"
    else:
        shown = to_json(value)
        yield shown if isinstance(shown, str) else json.dumps(shown, ensure_ascii=False)


def _block_text(block: Any) -> str:
    text = block.get("text") if isinstance(block, dict) else block
    return text if isinstance(text, str) else brief(block, 300)


def _json_fault(error: json.JSONDecodeError) -> str:
    """The usual slips by name. The text is never quoted, since it may hold a key."""
    before, rest = error.doc[: error.pos].rstrip(), error.doc[error.pos :].lstrip()
    if not before and not rest:
        return "it is empty"
    if (before.endswith(",") and rest[:1] in "]}") or "trailing comma" in error.msg:
        return "a comma has nothing after it"
    for starts, fault in _JSON_SLIPS.items():
        if rest.startswith(starts):
            return fault
    return error.msg


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if key in found:
            raise RequestError(f"That JSON has the key {key!r} twice in one object.")
        found[key] = value
    return found


def _finite(text: str) -> float:
    """Python reads NaN, which JSON does not have and which passes every bound of a schema."""
    if not math.isfinite(number := float(text)):
        raise RequestError("That JSON has a number that is not finite.")
    return number


def _too_deep() -> RequestError:
    return RequestError(f"That JSON is nested more than {MAX_JSON_DEPTH} levels deep.")
