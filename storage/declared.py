"""Whether a record from outside has the types that it declares. This needs no pydantic."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from types import UnionType
from typing import (
    Any,
    Literal,
    TypeAlias,
    Union,
    get_args,
    get_origin,
    get_type_hints,
    is_typeddict,
)

Check: TypeAlias = Callable[[Any], bool]


def has_type(value: Any, declared: Any) -> bool:
    """A list passes for a tuple, since msgpack has only one of them."""
    return _check(declared)(value)


@cache
def _check(declared: Any) -> Check:
    origin, parts = get_origin(declared), get_args(declared)
    if declared in (Any, object):
        return lambda value: True
    if origin is Literal:
        return lambda value: type(value) is str and value in parts
    if origin in (Union, UnionType):
        options = [_check(part) for part in parts]
        return lambda value: any(check(value) for check in options)
    if origin in (dict, Mapping):
        key, item = map(_check, parts)
        return lambda value: (
            type(value) is dict and all(key(k) and item(v) for k, v in value.items())
        )
    if origin in (list, tuple, Sequence):
        return _items_check(parts, is_fixed=origin is tuple and ... not in parts)
    if is_typeddict(declared) or dataclasses.is_dataclass(declared) or hasattr(declared, "_fields"):
        return _record_check(declared)
    allowed = (int, float) if declared is float else (declared,)
    return lambda value: type(value) in allowed


def _items_check(parts: tuple[Any, ...], is_fixed: bool) -> Check:
    def check(value: Any) -> bool:
        if type(value) not in (list, tuple):
            return False
        if is_fixed:
            return len(value) == len(checks) and all(
                fits(v) for fits, v in zip(checks, value, strict=True)
            )
        return all(map(checks[0], value))

    checks = [_check(part) for part in parts if part is not ...]
    return check


def _record_check(declared: Any) -> Check:
    # Looked up late, since a record may hold others of its own type.
    checks = cache(lambda: {name: _check(hint) for name, hint in get_type_hints(declared).items()})
    if is_typeddict(declared):
        return lambda value: (
            type(value) is dict
            and all(fits(value[name]) for name, fits in checks().items() if name in value)
        )
    return lambda value: (
        type(value) is declared
        and all(fits(getattr(value, name)) for name, fits in checks().items())
    )
