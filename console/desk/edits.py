"""Turning what a reviewer typed into a value of the right types.

An edit arrives as JSON. It is laid over the live value: a part that reads as before stays the very
same object, and a part that differs takes the type of what it replaces, or else its declared type.
"""

from __future__ import annotations

import ast
import copy
import dataclasses
import sys
import types
import typing
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Mapping, MutableMapping, Sequence
from contextlib import suppress
from difflib import get_close_matches
from typing import Any, NamedTuple

from pausepoint.console.desk.diff import align
from pausepoint.console.desk.errors import DeskError
from pausepoint.console.desk.values import (
    MASK,
    Path,
    brief,
    fields_of,
    is_secret,
    items_of,
    json_keys,
    leaves,
    parse_json,
    path_text,
    same,
    to_json,
    type_name,
    value_at,
)
from pausepoint.console.text import visible, visible_json
from pausepoint.engine.checkpoint.records import StoredObject, Unreadable
from pausepoint.engine.checkpoint.threads import Shape
from pausepoint.engine.constants import MISSING, ROOT, is_internal
from pausepoint.engine.errors import suggest

_JSON_TYPES = (str, int, float, bool, type(None), list, dict)


class Draft(NamedTuple):
    """A value as an editor holds it."""

    text: str
    is_json: bool
    newline: str = "\n"

    @classmethod
    def of(cls, value: Any, declared: Any = Any) -> Draft:
        if not holds_text(value, declared):
            return cls(visible_json(to_json(value), indent=2), True)
        text = to_json(value) or ""
        newline = "\r\n" if 0 < text.count("\r\n") == text.count("\n") else "\n"
        plain = text.replace(newline, "\n")
        # An editor would act on hidden characters or drop them. In a JSON string they are escapes.
        if visible(plain) != plain:
            return cls(visible_json(text), True)
        return cls(plain, False, newline)

    def parse(self, text: str) -> Any:
        return parse_json(text) if self.is_json else text.replace("\n", self.newline)

    def from_file(self, text: str) -> str:
        """What an external editor saved, without the final newline that such editors add."""
        text = text.replace("\r\n", "\n")
        return text if self.text.endswith("\n") else text.removesuffix("\n")


def holds_text(value: Any, declared: Any = Any) -> bool:
    """Whether what is typed for this value is the value itself, as opposed to JSON."""
    if value is not None and value is not MISSING:
        return fields_of(value) is None and items_of(value) is None and type(to_json(value)) is str
    options = _options(declared)
    return bool(options) and all(
        option is str
        or (typing.get_origin(option) is typing.Literal and type(option.__args__[0]) is str)
        for option in options
    )


def require_keys(thread_id: str, keys: Iterable[str], types: Mapping[str, Any]) -> None:
    known = [key for key in types if not is_internal(key)]
    for key in keys:
        if known and key not in known:
            raise DeskError(
                f"Thread {thread_id!r} has no key {key!r}. {suggest(key, known)} "
                "Nothing was changed."
            )


def typed_input(given: Any, types: Mapping[str, Any], shape: Shape) -> Any:
    """A run's input in the declared types. A key with a reducer takes whatever that takes."""
    from pausepoint.engine.graph.typecheck import misfit

    if ROOT in types:
        return typed_as(given, types[ROOT])
    if not isinstance(given, dict):
        raise DeskError("The input must be a JSON object with keys of the state.")
    _refuse_near_misses(given, types)
    typed = {key: typed_as(part, types.get(key, Any)) for key, part in given.items()}
    for key, (kind, _, declared) in shape["channels"].items():
        if kind == "LastValue" and key in typed and (why := misfit(types[key], typed[key])):
            raise DeskError(f"The input's {key!r} is not {declared}: {why}. Nothing was run.")
    return typed


def _refuse_near_misses(given: Mapping[str, Any], types: Mapping[str, Any]) -> None:
    """A run ignores input that the state has no key for, which would hide a slip of the finger."""
    absent = {key.casefold(): key for key in types if key not in given and not is_internal(key)}
    for key in given.keys() - types.keys():
        for close in get_close_matches(key.casefold(), absent, n=1, cutoff=0.75):
            raise DeskError(
                f"The input has no key {key!r}. Did you mean {absent[close]!r}? Nothing was run."
            )


def edited(old: Any, path: Path, typed: Any, declared: Any = Any, depth: int = 1) -> Any:
    """The value of the key `path[0]`, with `typed` at `path`. `old` is left as it is."""
    if depth == len(path):
        new = _overlay(old, typed, declared, path)
        if _masks(typed) and _holds_secret(old) and _masks(new) > _masks(old):
            raise _secret_moved(path)
        return new
    step = path[depth]
    part = value_at(old, (step,))
    if part is MISSING and not isinstance(old, Mapping):
        raise DeskError(f"There is no {path_text(path[: depth + 1])}. Nothing was changed.")
    new = edited(part, path, typed, _declared_part(old, declared, step), depth + 1)
    if new is part:
        return old
    if (items := items_of(old)) is not None:
        return _with_items(old, [*items[:step], new, *items[step + 1 :]])
    return _with_fields(old, {**(fields_of(old) or {}), step: new}, path[:depth])


def typed_as(value: Any, declared: Any) -> Any:
    """JSON as the declared type. What does not fit stays as it is, for the engine to judge."""
    if declared is Any or declared is type(value):
        return value
    from pausepoint.engine.graph.typecheck import adapter_for

    with suppress(Exception):  # A user's validator may raise anything.
        converted = adapter_for(declared).validate_python(value)
        if _keeps(value, converted):
            return converted
    return value


def _keeps(typed: Any, converted: Any) -> bool:
    """Whether a conversion kept all that was typed: pydantic drops unknown keys, and reads "1"."""
    if isinstance(typed, dict) and (fields := fields_of(converted)) is not None:
        keys = json_keys(fields)
        return all(
            name in keys and _keeps(part, fields[keys[name]]) for name, part in typed.items()
        )
    if isinstance(typed, list) and (items := items_of(converted)) is not None:
        return all(map(_keeps, typed, items))
    widened = type(typed) is int and type(converted) is float
    return widened or type(converted) not in _JSON_TYPES or type(converted) is type(typed)


def _overlay(old: Any, typed: Any, declared: Any, path: Path) -> Any:
    if old is not MISSING and same(to_json(old), typed):
        return old
    if isinstance(old, Unreadable | StoredObject):
        raise DeskError(
            f"{path_text(path)} cannot be edited, because its class ({type_name(old)}) is not "
            "loaded. Nothing was changed."
        )
    if isinstance(typed, dict) and (fields := fields_of(old)) is not None:
        keys, parts = json_keys(fields), {}
        for name, part in typed.items():
            key = keys.get(name, MISSING)
            if key is MISSING:
                key = _new_key(name, old, declared)
            inner = _declared_part(old, declared, key)
            parts[key] = _overlay(fields.get(key, MISSING), part, inner, (*path, key))
        return _with_fields(old, parts, path)
    if isinstance(typed, list) and (items := items_of(old)) is not None:
        return _with_items(old, list(_overlay_items(old, items, typed, declared, path)))
    if type(old) is float and type(typed) is int:
        return float(typed)
    if old is MISSING or typed is None or type(old) in _JSON_TYPES:
        return typed_as(typed, declared)
    return _like(old, typed, path)


def _overlay_items(
    old: Any, items: Sequence[Any], typed: list[Any], declared: Any, path: Path
) -> Iterator[Any]:
    shown = [to_json(item) for item in items]
    if _masks(typed) and _holds_secret(items) and not _tells_secrets_apart(shown, typed):
        raise _secret_moved(path)
    by_text = {repr(plain): item for plain, item in zip(shown, items, strict=True)}
    gone = by_text.keys() - set(map(repr, typed))
    are_messages = bool(items) and _is_langchain(items[0])
    by_id = {repr(item.id): item for item in items if _is_langchain(item) and item.id}
    for left, right in align(shown, typed):
        if right is None:
            continue
        part = typed[right]
        if left is not None and same(shown[left], part):
            yield items[left]
        elif repr(part) in by_text:
            yield by_text[repr(part)]
        else:
            was = items[left] if left is not None and repr(shown[left]) in gone else MISSING
            if are_messages and (identity := value_at(part, ("id",))) is not None:
                was = by_id.get(repr(identity), MISSING)
            if are_messages and was is MISSING:
                yield _new_message(part, (*path, right))
            else:
                yield _overlay(was, part, _declared_part(old, declared, right), (*path, right))


def _holds_secret(value: Any) -> bool:
    return any(map(is_secret, leaves(value)))


def _masks(value: Any) -> int:
    """How many texts in a value, secret or not, are the very mask that hides secrets."""
    texts = (
        leaf.get_secret_value() if hasattr(leaf, "get_secret_value") else leaf
        for leaf in leaves(value)
    )
    return sum(text in (MASK, MASK.encode()) for text in texts if isinstance(text, str | bytes))


def _tells_secrets_apart(shown: list[Any], typed: list[Any]) -> bool:
    """All secrets read alike, so an item's are known only by its place or by its other parts."""
    changed = sum(not same(*pair) for pair in zip(shown, typed, strict=False))
    if len(typed) >= len(shown) and changed <= 1:
        return True
    places = Counter(map(repr, shown))
    return all(places[repr(part)] == 1 for part in typed if _masks(part))


def _secret_moved(path: Path) -> DeskError:
    return DeskError(
        f"In {path_text(path)} it is not clear which secret {MASK} stands for. Nothing was "
        "changed. Change one item at a time, or type the secret itself."
    )


def _is_langchain(value: Any) -> bool:
    module = sys.modules.get("langchain_core.messages")
    return module is not None and isinstance(value, module.BaseMessage)


def _new_message(typed: Any, path: Path) -> Any:
    from uuid import uuid4

    from langchain_core.messages import convert_to_messages

    try:
        (message,) = convert_to_messages([typed])
    except (ValueError, KeyError, NotImplementedError):
        raise DeskError(
            f'{path_text(path)} is not a message, such as {{"type": "human", "content": "Hi"}}. '
            "Nothing was changed."
        ) from None
    message.id = message.id or str(uuid4())
    return message


def _like(old: Any, typed: Any, path: Path) -> Any:
    """`typed` as a value of the type of `old`, which JSON does not have."""
    from pydantic import PydanticUserError, TypeAdapter

    kind: Any = type(old)
    try:
        if isinstance(old, bytes | bytearray):
            return kind(memoryview(ast.literal_eval(typed)))
        if isinstance(old, set | frozenset) and isinstance(typed, list):
            known = {repr(to_json(member)): member for member in old}
            return kind(known.get(repr(member), member) for member in typed)
        if is_secret(old):
            return TypeAdapter(kind).validate_python(typed)
        if hasattr(old, "dtype") and hasattr(old, "tolist"):
            return sys.modules["numpy"].array(typed, dtype=old.dtype)[()]
        try:
            return TypeAdapter(kind).validate_python(typed)
        except PydanticUserError:
            return kind(typed)
    except (ValueError, TypeError, SyntaxError, OverflowError):
        choices = getattr(kind, "__members__", {}).values()
        hint = f" {suggest(typed, (str(each.value) for each in choices))}" if choices else ""
        raise DeskError(
            f"{path_text(path)} holds a {kind.__name__}, and {brief(typed, 40)!r} is not one."
            f"{hint} Nothing was changed."
        ) from None


def _new_key(name: str, old: Any, declared: Any) -> Any:
    """A key that was added, in the type of the others."""
    kinds = {type(key) for key in old} if isinstance(old, Mapping) else {str}
    arguments = typing.get_args(next(iter(_options(declared)), None))
    kind = kinds.pop() if len(kinds) == 1 else arguments[0] if len(arguments) == 2 else str
    with suppress(DeskError):
        return typed_as(parse_json(name) if kind in (int, float) else name, kind)
    return name


def _with_items(old: Any, items: list[Any]) -> Any:
    return type(old)(items, old.maxlen) if isinstance(old, deque) else type(old)(items)


def _with_fields(old: Any, fields: dict[Any, Any], path: Path) -> Any:
    new = copy.copy(old)
    if isinstance(new, MutableMapping):
        new.clear()
        for key, part in fields.items():
            new[key] = part
        return new
    if isinstance(old, StoredObject | Mapping):
        raise DeskError(f"{path_text(path)} is a {type_name(old)} that cannot be rebuilt here.")
    was = fields_of(old) or {}
    for name in fields.keys() ^ was.keys():
        hint = "It cannot be left out." if name in was else suggest(name, was)
        raise DeskError(
            f"{path_text(path)} is a {type_name(old)}, which has {'a' if name in was else 'no'} "
            f"field {name!r}. {hint} Nothing was changed."
        )
    changed = {name: part for name, part in fields.items() if part is not was[name]}
    for name, part in changed.items():
        _require_fit(_declared_part(old, Any, name), was[name], part, (*path, name))
    if isinstance(old, tuple):
        return new._replace(**changed)
    if hasattr(old, "__pydantic_fields_set__"):
        return _checked_model(old, changed, path)
    for name, part in changed.items():
        object.__setattr__(new, name, part)
    return new


def _require_fit(declared: Any, old: Any, new: Any, path: Path) -> None:
    """The engine takes an instance on trust, and a model's own check passes "5" for 5."""
    from pausepoint.engine.graph.typecheck import misfit

    if (why := misfit(declared, new)) and not misfit(declared, old):
        raise DeskError(f"{path_text(path)}: {why}. Nothing was changed.")


def _checked_model(old: Any, changed: dict[str, Any], path: Path) -> Any:
    """A copy with these fields, once the model's validators have passed them."""
    from pydantic import ValidationError

    new = old.model_copy(update=changed)
    try:
        type(old).model_validate(copy.deepcopy(dict(iter(new))), by_name=True)
    except ValidationError as error:
        # A field that was not edited is no fault of this edit.
        for problem in error.errors():
            if not problem["loc"] or problem["loc"][0] in changed:
                where = path_text((*path, *problem["loc"][:1]))
                raise DeskError(f"{where}: {problem['msg']}. Nothing was changed.") from None
    return new


def _options(declared: Any) -> list[Any]:
    """The types that a declaration allows, besides `None`."""
    origin = typing.get_origin(declared)
    if origin in (typing.Annotated, typing.Required, typing.NotRequired):
        return _options(typing.get_args(declared)[0])
    if origin in (typing.Union, types.UnionType):
        return [option for each in typing.get_args(declared) for option in _options(each)]
    return [] if declared is type(None) else [declared]


def _declared_part(value: Any, declared: Any, step: Any) -> Any:
    """The declared type of one part of `value`, as far as it can be told."""
    options = _options(declared)
    kind = options[0] if len(options) == 1 else None
    if field := getattr(type(value), "__pydantic_fields__", {}).get(step):
        return field.annotation
    if dataclasses.is_dataclass(value) or hasattr(value, "_fields"):
        kind = type(value)
    if arguments := typing.get_args(kind):
        if typing.get_origin(kind) is tuple and arguments[-1] is not ...:
            return arguments[step] if step in range(len(arguments)) else Any
        return arguments[-1 if isinstance(value, Mapping) else 0]
    with suppress(NameError, TypeError):
        return typing.get_type_hints(kind).get(step, Any)
    return Any
