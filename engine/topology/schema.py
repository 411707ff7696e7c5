"""From a state class to channels, and between its instances and their values."""

from __future__ import annotations

import copy
import dataclasses
import inspect
import re
from collections.abc import Callable, Collection, Mapping
from functools import partial
from typing import Annotated, Any, NotRequired, Required, TypeAlias, get_origin, get_type_hints

from pausepoint.engine.channels.base import BaseChannel
from pausepoint.engine.channels.kinds import BinaryOperatorAggregate, DeltaChannel, LastValue
from pausepoint.engine.channels.managed import Managed
from pausepoint.engine.constants import ROOT
from pausepoint.engine.errors import UnsupportedFeatureError

Channel: TypeAlias = BaseChannel[Any, Any, Any]
Values: TypeAlias = dict[str, Any]


def is_model(schema: Any) -> bool:
    """Whether it is a pydantic model, told without importing pydantic."""
    return isinstance(schema, type) and hasattr(schema, "__pydantic_validator__")


def field_types(schema: Any) -> dict[str, Any]:
    """The annotations of a state class's keys; none for a state that is one value."""
    if is_model(schema):
        return {name: field.rebuild_annotation() for name, field in schema.model_fields.items()}
    cls = schema if get_origin(schema) in (None, Annotated) else get_origin(schema)
    if get_origin(schema) is Annotated or not isinstance(cls, type):
        return {}
    hints = get_type_hints(cls, include_extras=True)
    if dataclasses.is_dataclass(cls):
        return {field.name: hints[field.name] for field in dataclasses.fields(cls)}
    return hints


def channels_of(schema: Any) -> dict[str, Channel]:
    hints = field_types(schema)
    # A class that declares no keys yet is still a class of keys.
    if not hints and not (hasattr(schema, "__total__") or _has_fields(schema)):
        hints = {ROOT: schema}
    return {key: _channel(key, hint) for key, hint in hints.items() if not _managed(hint)}


def managed_keys(schema: Any) -> dict[str, Managed]:
    """The keys whose value the run works out for each step, such as `RemainingSteps`."""
    found = ((key, _managed(hint)) for key, hint in field_types(schema).items())
    return {key: managed for key, managed in found if managed}


def _managed(hint: Any) -> Managed | None:
    return next((extra for extra in _unwrap(hint)[1] if isinstance(extra, Managed)), None)


def _has_fields(schema: Any) -> bool:
    return is_model(schema) or dataclasses.is_dataclass(schema)


def _unwrap(hint: Any) -> tuple[Any, list[Any]]:
    """A type without its qualifiers, and the extras of its `Annotated` layers, outermost last."""
    extras: list[Any] = []
    while True:
        origin = get_origin(hint)
        if origin is Annotated:
            extras[:0] = hint.__metadata__
            hint = hint.__origin__
        elif origin in (Required, NotRequired) or getattr(origin, "_name", "") == "ReadOnly":
            hint = hint.__args__[0]
        else:
            return hint, extras


def _channel(key: str, hint: Any) -> Channel:
    typ, extras = _unwrap(hint)
    channel: Channel = LastValue(typ)
    for extra in reversed(extras):
        kind = extra if isinstance(extra, type) else type(extra)
        if kind.__module__.startswith(("langgraph.channels", "langgraph.managed")):
            raise UnsupportedFeatureError(
                f"Key {key!r} uses LangGraph's {kind.__name__}. Import it from pausepoint.engine."
            )
        if isinstance(extra, DeltaChannel):
            channel = extra.declared_as(typ)
            break
        if issubclass(kind, BaseChannel):
            channel = extra(typ) if extra is kind else copy.copy(extra)
            break
        if callable(extra) and (extra is extras[-1] or _takes_two(extra)):
            if not _takes_two(extra):
                raise ValueError(
                    f"The reducer of key {key!r} must take two arguments, the current value and "
                    f"the write, but {extra!r} does not."
                )
            channel = BinaryOperatorAggregate(typ, extra)
            break
    channel.key = key
    return channel


def _takes_two(function: Callable[..., Any]) -> bool:
    try:
        inspect.signature(function).bind(None, None)
    except TypeError:
        return False
    except ValueError:  # Built-ins such as `max` publish no signature.
        pass
    return True


def defaults_of(schema: Any) -> dict[str, Callable[[], Any]]:
    """For each field with a declared default, a function that makes a fresh one."""
    if is_model(schema):
        return {
            name: partial(field.get_default, call_default_factory=True, validated_data={})
            for name, field in schema.model_fields.items()
            if not field.is_required()
        }
    defaults: dict[str, Callable[[], Any]] = {}
    for field in dataclasses.fields(schema) if dataclasses.is_dataclass(schema) else ():
        if field.default_factory is not dataclasses.MISSING:
            defaults[field.name] = field.default_factory
        elif field.default is not dataclasses.MISSING:
            defaults[field.name] = partial(copy.deepcopy, field.default)
    return defaults


def reader_of(schema: Any, keys: Collection[str], all_keys: int) -> Callable[[Values], Any]:
    """A function from the graph's values to what a node with this input schema receives."""
    if list(keys) == [ROOT]:
        return lambda values: values.get(ROOT)

    def pick(values: Values) -> Values:
        return {key: values[key] for key in keys if key in values}

    select = dict.copy if len(keys) == all_keys else pick
    if is_model(schema):
        # The state is keyed by field name, whatever aliases the model has.
        return lambda values: schema.model_validate(select(values), by_name=True)
    if not isinstance(schema, type) or issubclass(schema, dict):
        return select
    fields = dataclasses.fields(schema) if dataclasses.is_dataclass(schema) else ()
    late = [field.name for field in fields if not field.init]

    def build(values: Values) -> Any:
        given = select(values)
        after = [(name, given.pop(name)) for name in late if name in given] if late else ()
        instance = schema(**given)
        for name, value in after:
            object.__setattr__(instance, name, value)
        return instance

    return build


def values_of(instance: Any) -> Values | None:
    """The keys that an instance of a state class sets, or `None` if it is not such an instance."""
    cls = type(instance)
    if is_model(cls):
        return {
            name: value
            for name, field in cls.model_fields.items()
            if (value := getattr(instance, name)) is not None
            or field.default is not None
            or name in instance.model_fields_set
        }
    if dataclasses.is_dataclass(cls):
        names = [field.name for field in dataclasses.fields(cls)]
    else:
        names = [name for base in cls.__mro__ for name in inspect.get_annotations(base)]
    found = {name: getattr(instance, name) for name in names if hasattr(instance, name)}
    return found if names else None


def attributes_of(value: Any) -> Mapping[str, Any]:
    """The named parts of a mapping or an object; none for anything else."""
    if value is None:
        return {}
    return (
        value if isinstance(value, Mapping) else values_of(value) or getattr(value, "__dict__", {})
    )


def with_attributes(value: Any, changes: Mapping[str, Any]) -> Any:
    """A shallow copy of a dict or an object, even a frozen one, with some parts replaced."""
    if isinstance(value, dict):
        return {**value, **changes}
    value = copy.copy(value)
    for name, part in changes.items():
        object.__setattr__(value, name, part)
    return value


def type_name(typ: Any) -> str:
    """A declared type as a person would write it, without module paths."""
    text = typ.__name__ if type(typ) is type else str(typ).removeprefix("<class '").strip("'>")
    return re.sub(r"\b(?:[A-Za-z_]\w*\.|<locals>\.)+(?=[\w<])|<locals>\.", "", text)[:120]
