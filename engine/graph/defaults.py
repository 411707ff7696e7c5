"""The defaults of a state class in words: a node gets them, so a reviewer has to see them."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator
from enum import Enum
from typing import Any, Final

from pausepoint.engine.graph.actions import name_of
from pausepoint.engine.graph.schema import is_model
from pausepoint.engine.runtime.config import looks_secret

_LONGEST: Final = 200
_PLAIN_MODULES: Final = ("datetime", "decimal", "fractions", "pathlib", "uuid")


def shown_defaults(schema: Any) -> dict[str, str]:
    """These are stored, so no factory is called, and nothing is told that may be a secret."""
    shown = {}
    for name, value, factory in _declared(schema):
        if factory in (list, dict, set, tuple, str) or (factory is None and _is_empty(value)):
            continue
        if factory is not None:
            shown[name] = f"computed by {name_of(factory)}".removesuffix(" by <lambda>")
        elif not _is_plain(name, value):
            shown[name] = f"a {type(value).__name__}"
        else:
            text = repr(value) if type(value) in (str, list, tuple, dict) else str(value)
            shown[name] = text if len(text) <= _LONGEST else text[: _LONGEST - 1] + "…"
    return shown


def _declared(schema: Any) -> Iterator[tuple[str, Any, Any]]:
    if is_model(schema):
        for name, info in schema.model_fields.items():
            if not info.is_required():
                yield name, info.default, info.default_factory
    elif dataclasses.is_dataclass(schema):
        for field in dataclasses.fields(schema):
            if field.default_factory is not dataclasses.MISSING:
                yield field.name, None, field.default_factory
            elif field.default is not dataclasses.MISSING:
                yield field.name, field.default, None


def _is_empty(value: Any) -> bool:
    return value is None or (type(value) in (str, list, tuple, dict, set) and not value)


def _is_plain(name: str, value: Any) -> bool:
    if type(value) in (list, tuple):
        return all(_is_plain(name, item) for item in value)
    if type(value) is dict:
        return all(_is_plain(f"{name} {key}", item) for key, item in value.items())
    if type(value) is str:
        return not looks_secret(name, value)
    is_number = value is None or isinstance(value, (int, float, Enum))
    return is_number or type(value).__module__.partition(".")[0] in _PLAIN_MODULES
