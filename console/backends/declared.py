"""The keys and types that a state declares, and typed JSON in those types."""

from __future__ import annotations

import dataclasses
import sys
import types
import typing
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

from pausepoint.console.review.errors import RequestError
from pausepoint.console.review.values import (
    Path,
    fields_of,
    items_of,
    json_keys,
    path_text,
)
from pausepoint.engine.checkpoint.threads import Shape
from pausepoint.engine.constants import INPUT, ROOT, is_internal
from pausepoint.engine.errors import suggest

JSON_TYPES = (str, int, float, bool, type(None), list, dict)


def require_keys(thread_id: str, keys: Iterable[str], types: Mapping[str, Any]) -> None:
    known = [key for key in types if not is_internal(key)]
    for key in keys:
        if known and key not in known:
            raise RequestError(
                f"Thread {thread_id!r} has no key {key!r}. {suggest(key, known)} "
                "Nothing was changed."
            )


def typed_input(given: Any, types: Mapping[str, Any], shape: Shape) -> Any:
    """A run's input in the declared types. A key with a reducer takes whatever that takes."""
    if ROOT in types:
        return typed_as(given, types.get(INPUT, types[ROOT]))
    if not isinstance(given, dict):
        raise RequestError("The input must be a JSON object with keys of the state.")
    _refuse_near_misses(given, types)
    typed = {key: typed_as(part, types.get(key, Any)) for key, part in given.items()}
    for key, (kind, _, declared) in shape["channels"].items():
        if kind == "LastValue" and key in typed and (why := _misfit(types[key], typed[key])):
            raise RequestError(f"The input's {key!r} is not {declared}: {why}. Nothing was run.")
    return typed


def _refuse_near_misses(given: Mapping[str, Any], types: Mapping[str, Any]) -> None:
    """A run ignores input that the state has no key for, which would hide a slip of the finger."""
    absent = {key.casefold(): key for key in types if key not in given and not is_internal(key)}
    for key in given:
        if is_internal(key) or (key.startswith("__") and key not in types):
            raise RequestError(f"{key!r} is reserved, and no key of the input. Nothing was run.")
    for key in given.keys() - types.keys():
        from difflib import get_close_matches

        for close in get_close_matches(key.casefold(), absent, n=1, cutoff=0.75):
            raise RequestError(
                f"The input has no key {key!r}. Did you mean {absent[close]!r}? Nothing was run."
            )


def typed_as(value: Any, declared: Any) -> Any:
    """JSON as the declared type. What does not fit stays as it is, for the engine to judge."""
    if declared is Any or declared is type(value):
        return value
    from pausepoint.engine.topology.typecheck import adapter_for

    with suppress(Exception):  # A user's validator may raise anything.
        converted = adapter_for(declared).validate_python(value)
        if _keeps(value, converted):
            return _with_own_classes(value, converted)
    return value


def _with_own_classes(typed: Any, converted: Any) -> Any:
    """For `BaseMessage` pydantic makes an instance of just that class, which no model takes."""
    messages = sys.modules.get("langchain_core.messages")
    if messages and type(converted) is messages.BaseMessage:
        return messages.convert_to_messages([typed])[0]
    if type(typed) is type(converted) is list:
        return [*map(_with_own_classes, typed, converted)]
    return converted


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
    return widened or type(converted) not in JSON_TYPES or type(converted) is type(typed)


def require_fit(declared: Any, old: Any, new: Any, path: Path) -> None:
    """The engine takes an instance on trust, and a model's own check passes "5" for 5."""
    if (why := _misfit(declared, new)) and not _misfit(declared, old):
        raise RequestError(f"{path_text(path)}: {why}. Nothing was changed.")


def _misfit(declared: Any, value: Any) -> str | None:
    if declared is Any or declared is type(value):
        return None  # Asking pydantic means importing it.
    from pausepoint.engine.topology.typecheck import misfit

    return misfit(declared, value)


def allowed_types(declared: Any) -> list[Any]:
    """The types that a declaration allows, besides `None`."""
    origin = typing.get_origin(declared)
    if origin in (typing.Annotated, typing.Required, typing.NotRequired):
        return allowed_types(typing.get_args(declared)[0])
    if origin in (typing.Union, types.UnionType):
        return [option for each in typing.get_args(declared) for option in allowed_types(each)]
    return [] if declared is type(None) else [declared]


def declared_part(value: Any, declared: Any, step: Any) -> Any:
    """The declared type of one part of `value`, as far as it can be told."""
    options = allowed_types(declared)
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
