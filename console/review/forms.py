"""A JSON Schema as a list of fields to fill in, and the check of a value against one."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Final, Literal, TypeAlias

from pausepoint.console.review.errors import FieldError, RequestError
from pausepoint.console.review.values import brief, parse_json, same, to_json, value_at
from pausepoint.console.text import visible, visible_json
from pausepoint.engine.checkpoint.answers import schema_problem
from pausepoint.engine.constants import MISSING

Schema: TypeAlias = dict[str, Any]
Kind: TypeAlias = Literal["text", "integer", "number", "choice", "json"]

_MAX_DEPTH: Final = 4
"""Deeper objects, and so recursive ones, are typed as JSON."""
_KINDS: Final[dict[str, Kind]] = {"string": "text", "integer": "integer", "number": "number"}
_BOUNDS: Final = {
    "minimum": "≥ {}", "exclusiveMinimum": "> {}", "maximum": "≤ {}", "exclusiveMaximum": "< {}",
    "minLength": "at least {} characters", "maxLength": "at most {} characters", "format": "{}",
}  # fmt: skip


@dataclass(frozen=True, slots=True)
class Field:
    """One input. Its text is blank when it is left out, and for a choice it is an index."""

    path: tuple[str, ...]
    kind: Kind
    required: bool
    description: str = ""
    hint: str = ""
    choices: tuple[Any, ...] = ()
    default: Any = MISSING
    blank: Any = MISSING
    """What leaving a required field blank stands for, if anything."""
    words: tuple[tuple[str, Any], ...] = ()
    """Texts that stand for another value, in any letter case."""

    def text_for(self, value: Any) -> str:
        if value is MISSING:
            return ""
        if self.kind == "choice":
            return next((str(at) for at, each in enumerate(self.choices) if same(each, value)), "")
        if self.kind == "text":
            return "" if value is None else visible(str(value))
        return visible_json(to_json(value))

    def value_from(self, text: str) -> Any:
        if not text.strip():
            if self.required and self.blank is MISSING:
                raise FieldError(self.path, "This is required.")
            return self.blank if self.required else MISSING
        if self.kind == "choice":
            return self.choices[int(text)]
        if self.kind == "text":
            return dict(self.words).get(text.strip().lower(), text)
        try:
            value = parse_json(text)
        except RequestError as error:
            if self.kind == "json":
                raise FieldError(self.path, str(error)) from None
            value = text
        if self.kind != "json" and value is not None and not _is_number(value):
            raise FieldError(self.path, f"{brief(text, 40)!r} is not a number.")
        return value


@dataclass(frozen=True, slots=True)
class Form:
    schema: Schema
    fields: tuple[Field, ...]

    @classmethod
    def of(cls, schema: Schema) -> Form:
        """Where a schema has no better form, the one field is the whole value as JSON."""
        try:
            return cls(schema, tuple(_fields(schema, schema, (), True)))
        except (LookupError, TypeError, AttributeError):
            return cls(schema, (Field((), "json", True),))

    @classmethod
    def like(cls, example: Any) -> Form:
        """A form for an object that has no schema, from the values that it holds."""
        named = {str: "string", int: "number", float: "number", bool: "boolean"}
        fields = example if isinstance(example, dict) else {}
        parts = {name: {"type": named.get(type(part), "")} for name, part in fields.items()}
        return cls.of({"properties": parts, "required": list(parts)})

    def texts(self, value: Any = MISSING) -> list[str]:
        """What each field starts with: its part of `value`, else its default."""
        parts = ((field, value_at(value, field.path)) for field in self.fields)
        return [field.text_for(field.default if part is MISSING else part) for field, part in parts]

    def read(self, texts: list[str], start: Any = MISSING, *, partly: bool = False) -> Any:
        """The value that the texts spell. Whatever of `start` was not retyped is kept.

        `partly` lets required fields be blank.
        """
        value = to_json(start) if start is not MISSING else {}
        for field, text in zip(self.fields, texts, strict=True):
            was = value_at(start, field.path)
            if was is not MISSING and text == field.text_for(was):
                continue
            part = MISSING if partly and not text.strip() else field.value_from(text)
            if not field.path:
                return part
            value = value if isinstance(value, dict) else {}
            holder = value
            for name in field.path[:-1]:
                if not isinstance(holder.get(name), dict):
                    holder[name] = {}
                holder = holder[name]
            if part is MISSING:
                holder.pop(field.path[-1], None)
            else:
                holder[field.path[-1]] = part
        return value


def check(value: Any, schema: Schema) -> None:
    """Raise `FieldError` for the most telling way in which `value` does not fit."""
    if problem := schema_problem(value, schema):
        raise FieldError(*problem)


def resolve(schema: Schema, root: Schema) -> Schema:
    """A schema with its local `$ref` written out."""
    if not str(reference := schema.get("$ref", "")).startswith("#"):
        return schema
    target = root
    for name in reference.split("/")[1:]:
        target = target[name.replace("~1", "/").replace("~0", "~")]
    return {**target, **{key: part for key, part in schema.items() if key != "$ref"}}


def alternatives(schema: Schema, root: Schema) -> list[Schema]:
    schema = resolve(schema, root)
    options = schema.get("anyOf") or schema.get("oneOf")
    if isinstance(kinds := schema.get("type"), list):
        options = [{**schema, "type": kind} for kind in kinds]
    return [resolve(option, root) for option in options] if options else [schema]


def _fields(
    declared: Schema, root: Schema, path: tuple[str, ...], required: bool
) -> Iterator[Field]:
    every = alternatives(declared, root)
    options = [option for option in every if option.get("type") != "null"]
    nullable = len(options) < len(every)
    schema = {**resolve(declared, root), **(options[0] if len(options) == 1 else {})}
    parts = schema.get("properties")
    if parts and len(every) == 1 and required and len(path) < _MAX_DEPTH:
        for name, part in parts.items():
            part = part if isinstance(part, dict) else {}
            yield from _fields(part, root, (*path, name), name in schema.get("required", ()))
        return
    choices = _choices(options)
    named = str(schema.get("type", "")) if len(options) == 1 else ""
    kind = "choice" if choices else _KINDS.get(named, "json")
    bounds = [form.format(schema[name]) for name, form in _BOUNDS.items() if name in schema]
    label = {"json": f"JSON {named}".strip(), "integer": "whole number", "number": "number"}
    hint = ", ".join(filter(None, [label.get(kind), *bounds]))
    default = schema.get("default", choices[0] if len(choices) == 1 and required else MISSING)
    empty: Any = {"array": [], "object": {}}.get(named, MISSING) if path else MISSING
    about = str(schema.get("description", "")) if path else ""
    blank = None if nullable else empty
    yield Field(path, kind, required, about, hint, choices, default, blank)


def _choices(options: list[Schema]) -> tuple[Any, ...]:
    choices: list[Any] = []
    for option in options:
        if "enum" in option or "const" in option:
            choices += option.get("enum") or [option["const"]]
        elif option.get("type") == "boolean":
            choices += [True, False]
        else:
            return ()
    return tuple(choices)


def _is_number(value: Any) -> bool:
    return type(value) is int or (type(value) is float and math.isfinite(value))
