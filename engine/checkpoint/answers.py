"""The check of an answer against a JSON Schema, read as the model that it was made from reads it.

A stored schema is data from elsewhere, so it may be malformed, and it never gets to fetch a URL or
to take more than a moment.
"""

from __future__ import annotations

import json
import math
import sys
from collections.abc import Iterator
from functools import cache
from typing import Any, Final

from pausepoint.engine.errors import InvalidAnswerError
from pausepoint.engine.tuples import NamedTuple

_PATTERN_SECONDS: Final = 3
_SEARCH: Final = "import json,re,sys; print(bool(re.search(*json.load(sys.stdin))))"
_MAX_REFERENCES: Final = 50_000
"""How many `$ref`s one check may follow. A small schema can ask for billions."""


class Problem(NamedTuple):
    path: tuple[str | int, ...]
    message: str


class UnusableSchemaError(InvalidAnswerError):
    def __init__(self, why: str) -> None:
        super().__init__(
            f"The question's schema cannot be used: {why[:200]}. Nothing was changed. Mend the "
            "schema in the node, or reject the run."
        )


def schema_problem(value: Any, schema: dict[str, Any]) -> Problem | None:
    """The most telling way in which a JSON value does not fit, if there is one."""
    from jsonschema import exceptions
    from referencing.exceptions import Unresolvable

    try:
        error = exceptions.best_match(_validator(schema).iter_errors(value))
    except Unresolvable as missing:
        raise UnusableSchemaError(
            f"it refers to {missing.ref!r}, which is not part of it"
        ) from None
    except RecursionError:
        raise UnusableSchemaError("it refers to itself without end") from None
    except exceptions.SchemaError as fault:
        raise UnusableSchemaError(fault.message) from None
    except (TypeError, AttributeError, exceptions.UnknownType):
        raise UnusableSchemaError("a `$ref` in it leads to something that is no schema") from None
    return error and Problem(tuple(error.absolute_path), f"{error.message[:300]}.")


def _validator(schema: dict[str, Any]) -> Any:
    from jsonschema import Draft202012Validator, validators
    from referencing import Registry

    draft: Any = validators.validator_for(schema, default=Draft202012Validator)
    draft.check_schema(schema, format_checker=None)
    followed = iter(range(_MAX_REFERENCES))

    def reference(*arguments: Any) -> Any:
        if next(followed, None) is None:
            raise UnusableSchemaError(f"checking takes more than {_MAX_REFERENCES:,} references")
        return draft.VALIDATORS["$ref"](*arguments)

    keywords = {
        "$ref": reference,
        "pattern": _pattern,
        "patternProperties": _pattern_properties,
        "additionalProperties": _additional_properties,
        "multipleOf": _multiple_of,
        "format": _format,
        **{
            name: _bound(draft.VALIDATORS.get(name)) for name in _BOUNDS if name in draft.VALIDATORS
        },
    }
    # A `$schema` would have a `$ref` to the root switch back to jsonschema's own keywords.
    own = {key: part for key, part in schema.items() if key != "$schema"}
    # With a registry of its own, a validator never fetches what a `$ref` names.
    return validators.extend(draft, keywords)(own, registry=Registry())  # type: ignore[no-untyped-call]


def _failure(message: str) -> Any:
    from jsonschema import ValidationError

    return ValidationError(message)


_BOUNDS: Final = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum")


def _bound(compare: Any) -> Any:
    def check(validator: Any, bound: Any, value: Any, schema: Any) -> Iterator[Any]:
        if isinstance(value, float) and math.isnan(value):
            yield _failure("NaN is within no bounds")
        else:
            yield from compare(validator, bound, value, schema)

    return check


def _multiple_of(validator: Any, step: Any, value: Any, _schema: Any) -> Iterator[Any]:
    """In decimals, since 19.99 is no multiple of 0.01 in binary."""
    from fractions import Fraction

    if validator.is_type(value, "number"):
        is_finite = not isinstance(value, float) or math.isfinite(value)
        if not is_finite or Fraction(str(value)) % Fraction(str(step)):
            yield _failure(f"{value!r} is not a multiple of {step!r}")


def _format(_validator: Any, name: str, value: Any, _schema: Any) -> Iterator[Any]:
    from pydantic import TypeAdapter, ValidationError

    if isinstance(value, str) and (kind := _format_types().get(name)):
        try:
            TypeAdapter(kind).validate_python(value)
        except ValidationError:
            yield _failure(f"{value[:60]!r} is not a valid {name}")


@cache
def _format_types() -> dict[str, Any]:
    """The types that pydantic describes by these formats."""
    import datetime
    import ipaddress
    import uuid
    from importlib.util import find_spec

    from pydantic import AnyUrl, EmailStr

    return {
        "date": datetime.date,
        "date-time": datetime.datetime,
        "time": datetime.time,
        "duration": datetime.timedelta,
        "uuid": uuid.UUID,
        "uuid4": uuid.UUID,
        "uri": AnyUrl,
        "ipv4": ipaddress.IPv4Address,
        "ipv6": ipaddress.IPv6Address,
        "email": EmailStr if find_spec("email_validator") else None,
    }


def _pattern(_validator: Any, pattern: str, value: Any, _schema: Any) -> Iterator[Any]:
    if isinstance(value, str) and not _matches(pattern, value):
        yield _failure(f"{value[:60]!r} does not match {pattern!r}")


def _pattern_properties(validator: Any, patterns: Any, value: Any, _schema: Any) -> Iterator[Any]:
    for key in value if isinstance(value, dict) else ():
        for pattern, part in patterns.items():
            if _matches(pattern, str(key)):
                yield from validator.descend(value[key], part, path=key, schema_path=pattern)


def _additional_properties(validator: Any, allowed: Any, value: Any, schema: Any) -> Iterator[Any]:
    patterns = schema.get("patternProperties", ())
    for key in value if isinstance(value, dict) else ():
        if key in schema.get("properties", ()) or any(_matches(p, str(key)) for p in patterns):
            continue
        if allowed is False:
            yield _failure(f"Additional properties are not allowed ({key!r} was unexpected)")
        else:
            yield from validator.descend(value[key], allowed, path=key)


def _matches(pattern: str, text: str) -> bool:
    """By pydantic's engine, which takes linear time and knows `\\p{L}`, where that can be used."""
    from pydantic_core import SchemaError, SchemaValidator, core_schema

    try:
        matcher = SchemaValidator(core_schema.str_schema(pattern=pattern))
    except SchemaError:
        return _matches_with_backtracking(pattern, text)
    return matcher.isinstance_python(text)


def _matches_with_backtracking(pattern: str, text: str) -> bool:
    """Look-around needs Python's engine, which only another process can be stopped in."""
    import subprocess

    try:
        done = subprocess.run(
            [sys.executable, "-I", "-S", "-c", _SEARCH],
            input=json.dumps([pattern, text]),
            capture_output=True,
            text=True,
            timeout=_PATTERN_SECONDS,
        )
    except subprocess.TimeoutExpired:
        raise UnusableSchemaError(f"its pattern {pattern!r} takes too long on this text") from None
    if done.returncode:
        raise UnusableSchemaError(f"its pattern {pattern!r} is malformed")
    return done.stdout.strip() == "True"
