"""Turning what a reviewer typed into a value of the right types.

An edit arrives as JSON. It is laid over the live value: a part that reads as before stays the very
same object, and a part that differs takes the type of what it replaces, or else its declared type.
"""

from __future__ import annotations

import ast
import copy
import sys
import typing
from collections import Counter, deque
from collections.abc import Iterator, Mapping, MutableMapping, Sequence
from contextlib import suppress
from typing import Any

from pausepoint.console.backends.declared import (
    JSON_TYPES,
    allowed_types,
    declared_part,
    require_fit,
    typed_as,
)
from pausepoint.console.review.diff import align
from pausepoint.console.review.errors import RequestError
from pausepoint.console.review.values import (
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
from pausepoint.engine.checkpoint.records import StoredObject, Unreadable
from pausepoint.engine.checkpoint.secrets import MASK
from pausepoint.engine.constants import MISSING
from pausepoint.engine.errors import suggest


def edited(old: Any, path: Path, typed: Any, declared: Any = Any, depth: int = 1) -> Any:
    """The value of the key `path[0]`, with `typed` at `path`. `old` is left as it is."""
    if depth == len(path):
        new = _overlay(old, typed, declared, path)
        if _masks(typed) and _holds_secret(old) and _masks(new) > _masks(old):
            raise _secret_moved(path)
        return new
    step, fields = path[depth], fields_of(old)
    if fields and step not in fields:
        step = json_keys(fields).get(str(step), step)  # A stored request has only JSON's keys.
    part = value_at(old, (step,))
    if part is MISSING and not isinstance(old, Mapping):
        raise RequestError(f"There is no {path_text(path[: depth + 1])}. Nothing was changed.")
    new = edited(part, path, typed, declared_part(old, declared, step), depth + 1)
    if new is part:
        return old
    if (items := items_of(old)) is not None:
        return _with_items(old, [*items[:step], new, *items[step + 1 :]])
    return _with_fields(old, {**(fields_of(old) or {}), step: new}, path[:depth])


def _overlay(old: Any, typed: Any, declared: Any, path: Path) -> Any:
    if _is_langchain(old):
        typed = _with_defaults(typed, type(old))
    if old is not MISSING and same(to_json(old), typed):
        return old
    if isinstance(old, Unreadable | StoredObject):
        raise RequestError(
            f"{path_text(path)} cannot be edited, because its class ({type_name(old)}) is not "
            "loaded. Nothing was changed."
        )
    if isinstance(typed, dict) and (fields := fields_of(old)) is not None:
        keys, parts = json_keys(fields), {}
        for name, part in typed.items():
            key = keys.get(name, MISSING)
            if key is MISSING:
                key = _new_key(name, old, declared)
            inner = declared_part(old, declared, key)
            parts[key] = _overlay(fields.get(key, MISSING), part, inner, (*path, key))
        return _with_fields(old, parts, path)
    if isinstance(typed, list) and (items := items_of(old)) is not None:
        return _with_items(old, list(_overlay_items(old, items, typed, declared, path)))
    if type(old) is float and type(typed) is int:
        return float(typed)
    if old is MISSING or typed is None or type(old) in JSON_TYPES:
        return typed_as(typed, declared)
    return _like(old, typed, path)


def _overlay_items(
    old: Any, items: Sequence[Any], typed: list[Any], declared: Any, path: Path
) -> Iterator[Any]:
    shown = [to_json(item) for item in items]
    classes = {item.type: type(item) for item in items if _is_langchain(item)}
    if classes:
        typed = [
            _with_defaults(each, classes.get(str(value_at(each, ("type",))))) for each in typed
        ]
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
            if are_messages and value_at(part, ("type",)) not in (
                MISSING,
                value_at(was, ("type",)),
            ):
                was = MISSING
            if are_messages and was is MISSING:
                yield _new_message(part, (*path, right))
            else:
                yield _overlay(was, part, declared_part(old, declared, right), (*path, right))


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


def _secret_moved(path: Path) -> RequestError:
    return RequestError(
        f"In {path_text(path)} it is not clear which secret {MASK} stands for. Nothing was "
        "changed. Change one item at a time, or type the secret itself."
    )


def _is_langchain(value: Any) -> bool:
    module = sys.modules.get("langchain_core.messages")
    return module is not None and isinstance(value, module.BaseMessage)


def _with_defaults(typed: Any, message_class: Any) -> Any:
    """A message is shown without the fields that have their defaults, and so is typed that way."""
    if message_class is None or not isinstance(typed, dict):
        return typed
    whole = {}
    for name, field in message_class.model_fields.items():
        if name in typed or not field.is_required():
            whole[name] = to_json(field.get_default(call_default_factory=True))
    return whole | typed


def _new_message(typed: Any, path: Path) -> Any:
    from uuid import uuid4

    from langchain_core.messages import convert_to_messages

    try:
        (message,) = convert_to_messages([typed])
    except (ValueError, KeyError, NotImplementedError):
        raise RequestError(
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
        raise RequestError(
            f"{path_text(path)} holds a {kind.__name__}, and {brief(typed, 40)!r} is not one."
            f"{hint} Nothing was changed."
        ) from None


def _new_key(name: str, old: Any, declared: Any) -> Any:
    """A key that was added, in the type of the others."""
    kinds = {type(key) for key in old} if isinstance(old, Mapping) else {str}
    arguments = typing.get_args(next(iter(allowed_types(declared)), None))
    kind = kinds.pop() if len(kinds) == 1 else arguments[0] if len(arguments) == 2 else str
    with suppress(RequestError):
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
        raise RequestError(f"{path_text(path)} is a {type_name(old)} that cannot be rebuilt here.")
    was = fields_of(old) or {}
    for name in fields.keys() ^ was.keys():
        hint = "It cannot be left out." if name in was else suggest(name, was)
        raise RequestError(
            f"{path_text(path)} is a {type_name(old)}, which has {'a' if name in was else 'no'} "
            f"field {name!r}. {hint} Nothing was changed."
        )
    changed = {name: part for name, part in fields.items() if part is not was[name]}
    for name, part in changed.items():
        require_fit(declared_part(old, Any, name), was[name], part, (*path, name))
    if isinstance(old, tuple):
        return new._replace(**changed)
    if hasattr(old, "__pydantic_fields_set__"):
        return _checked_model(old, changed, path)
    for name, part in changed.items():
        object.__setattr__(new, name, part)
    return new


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
                raise RequestError(f"{where}: {problem['msg']}. Nothing was changed.") from None
    return new
