"""The defaults of a state class in words: a node gets them, so a reviewer has to see them."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Mapping
from contextlib import suppress
from enum import Enum
from typing import Any, Final

from pausepoint.engine.checkpoint.secrets import looks_secret
from pausepoint.engine.checkpoint.threads import TEXT_DEFAULT
from pausepoint.engine.topology.actions import name_of
from pausepoint.engine.topology.schema import field_types, is_model

_LONGEST: Final = 200
_DEEPEST: Final = 3
_PLAIN_MODULES: Final = ("datetime", "decimal", "fractions", "pathlib", "uuid")


def shown_defaults(state: Any, inputs: Mapping[str, Any], *, text: bool = False) -> dict[str, str]:
    """By key, for a state class and each node's input class, which may have its own.

    No factory is called, and nothing is told that looks like a secret. Any text may be one, so only
    the words made without `text` may be stored.
    """
    readers: dict[int, list[str]] = {}
    for node, schema in inputs.items():
        if schema is not state:
            readers.setdefault(id(schema), []).append(node)
    common, others = _in_words(state, text), dict[str, list[str]]()
    for nodes in readers.values():
        own = _in_words(schema := inputs[nodes[0]], text)
        for key in field_types(schema) if own or common else ():
            if own.get(key) != common.get(key):
                others.setdefault(key, []).append(f"{own.get(key, 'empty')} for {', '.join(nodes)}")
    return common | {
        key: f"{common.get(key, 'empty')}, but {'; '.join(each)}" for key, each in others.items()
    }


def shown_starts(channels: Mapping[str, Any]) -> dict[str, str]:
    """By key, the start of each of these unwritten reducers, such as the 0 of an `int`.

    The channels may be LangGraph's, which raise an error of their own when they have no value.
    """
    words = {}
    for key, channel in channels.items():
        with suppress(Exception):
            start = channel.get()
            if hasattr(start, "__float__") and not start:
                words[key] = str(start)  # A zero of any kind, which is no secret.
            elif start:
                words[key] = f"a new {type(start).__name__}"
    return words


def _in_words(schema: Any, with_text: bool) -> dict[str, str]:
    words = {}
    for name, value, factory, has_repr in _declared(schema):
        if factory in (list, dict, set, tuple, str) or (factory is None and _is_empty(value)):
            continue
        if factory is not None:
            words[name] = f"computed by {name_of(factory)}".removesuffix(" by <lambda>")
        elif not has_repr or looks_secret(name, value) or not _is_plain(value, 0):
            words[name] = f"{type(value).__name__}, not shown"
        elif not with_text and _has_text(value):
            words[name] = TEXT_DEFAULT
        else:
            text = repr(value) if type(value) in (str, list, tuple, dict) else str(value)
            words[name] = text if with_text else shortened(text)
    return words


def shortened(words: str) -> str:
    """As a stored shape has them."""
    return words if len(words) <= _LONGEST else words[: _LONGEST - 1] + "…"


def _declared(schema: Any) -> Iterator[tuple[str, Any, Any, bool]]:
    if is_model(schema):
        for name, info in schema.model_fields.items():
            if not info.is_required():
                yield name, info.default, info.default_factory, info.repr
    elif dataclasses.is_dataclass(schema):
        for field in dataclasses.fields(schema):
            if field.default_factory is not dataclasses.MISSING:
                yield field.name, None, field.default_factory, field.repr
            elif field.default is not dataclasses.MISSING:
                yield field.name, field.default, None, field.repr


def _is_empty(value: Any) -> bool:
    return value is None or (type(value) in (str, list, tuple, dict, set) and not value)


def _has_text(value: Any) -> bool:
    if type(value) in (list, tuple, dict):
        return any(map(_has_text, value.values() if type(value) is dict else value))
    return type(value) is str


def _is_plain(value: Any, depth: int) -> bool:
    if type(value) in (list, tuple, dict):
        parts = [*value, *value.values()] if type(value) is dict else value
        return depth < _DEEPEST and all(_is_plain(part, depth + 1) for part in parts)
    if type(value) is str:
        # Within a list or a dict, any text may be the name of what stands beside it.
        return not (depth and looks_secret(value, value))
    if isinstance(value, int):
        return value.bit_length() <= 3 * _LONGEST
    is_simple = value is None or isinstance(value, (float, Enum))
    return is_simple or type(value).__module__.partition(".")[0] in _PLAIN_MODULES
