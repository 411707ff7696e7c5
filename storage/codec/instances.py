"""Users' data classes, stored as `[class name, fields, ...]` and rebuilt without their `__init__`.

No validator or `__post_init__` runs on loading: the stored fields are what those produced. If the
class has changed since, a new field takes its default and a removed one is left out.
"""

import dataclasses
import sys
from collections.abc import Callable, Set
from enum import Enum, Flag
from functools import lru_cache
from types import MemberDescriptorType
from typing import Any, Final, TypeAlias

from pausepoint.storage.codec import classes
from pausepoint.storage.codec.kinds import Refusal, Unavailable, exactly
from pausepoint.storage.codec.limits import SCALARS

Dump: TypeAlias = Callable[[Any], list[Any]]

DATACLASS: Final = 100
MODEL: Final = 101
ENUM: Final = 102
NAMED_TUPLE: Final = 103
REGISTERED: Final = 104
FOREIGN: Final = 107
"""An instance that another library stored, and that was read without its class."""

registered: dict[type, tuple[Callable[[Any], Any], Callable[[Any], Any]]] = {}

_set = object.__setattr__


def dumper(cls: type) -> tuple[int, Dump] | None:
    """The extension code for this class, and what gives the parts of an instance."""
    for code, (fits, make_dump, _) in _FAMILIES.items():
        if fits(cls):
            return code, make_dump(cls, classes.name_of(cls))
    return None


def load(code: int, cls: type | None, parts: list[Any]) -> Any:
    if code == FOREIGN:
        return _build_foreign(cls, *parts)
    fits, _, build = _FAMILIES[code]
    if cls is None or not fits(cls):
        raise Unavailable
    return build(cls, *parts)


def new_fields(code: int, cls: Any, fields: dict[str, Any], *rest: Any) -> Set[str]:
    """Those that a class has gained since an instance was stored with these parts."""
    if code not in (MODEL, DATACLASS, NAMED_TUPLE):
        return frozenset()
    gained = _declared(cls).difference(fields)
    return gained.difference(*rest) if code == DATACLASS else gained


@lru_cache(maxsize=1024)
def _declared(cls: Any) -> frozenset[str]:
    if dataclasses.is_dataclass(cls):
        return frozenset(field.name for field in dataclasses.fields(cls))
    return frozenset(cls.__pydantic_fields__ if _is_model(cls) else cls._fields)


def _dump_dataclass(cls: type, name: str) -> Dump:
    attributes_of, declared = classes.attribute_reader(cls), _declared(cls)
    built_on = [base.__name__ for base in cls.__mro__[:-1] if classes.has_own_storage(base)]

    def dump(value: Any) -> list[Any]:
        if built_on:
            raise Refusal(value, f"it is also a {built_on[0]}, whose contents are not fields")
        fields = attributes_of(value)
        if fields.keys() >= declared:
            return [name, fields]
        return [name, fields, sorted(declared - fields.keys())]  # So they are not taken for new.

    return dump


def _build_dataclass(cls: Any, fields: dict[str, Any], left_to_class: Any = ()) -> Any:
    value = object.__new__(cls)
    for name, item in fields.items():
        if type(getattr(cls, name, None)) is MemberDescriptorType:
            _set(value, name, item)
        elif hasattr(value, "__dict__"):
            value.__dict__[name] = item
    if not fields.keys() >= cls.__dataclass_fields__.keys():
        for field in dataclasses.fields(cls):
            if field.name in fields or field.name in left_to_class:
                continue
            if getattr(value, field.name, field.default) is not field.default:
                continue  # A property.
            if field.default_factory is not dataclasses.MISSING:
                _set(value, field.name, field.default_factory())
            elif field.default is not dataclasses.MISSING:
                _set(value, field.name, field.default)
            elif field.init:
                raise Unavailable
    return value


def _is_model(cls: type) -> bool:
    pydantic = sys.modules.get("pydantic.main")
    return pydantic is not None and pydantic.BaseModel in cls.__mro__


def _dump_model(cls: Any, name: str) -> Dump:
    caches = classes.caches_of(cls)
    declared = set(cls.__pydantic_fields__)
    generic = cls.__pydantic_generic_metadata__
    arguments = None
    # `Box[int]` exists only once some code has asked for it, so it is stored as `Box` and `int`.
    if generic["origin"] and all(isinstance(each, type) for each in generic["args"]):
        name = classes.name_of(generic["origin"])
        arguments = [classes.name_of(each) for each in generic["args"]]

    def dump(value: Any) -> list[Any]:
        fields = classes.without(value.__dict__, caches)
        extra = value.__pydantic_extra__
        if not fields.keys() >= declared:
            raise Refusal(value, f"it lacks the field {min(declared - fields.keys())!r}")
        if extra:
            if clashes := fields.keys() & extra:
                raise Refusal(value, f"{min(clashes)!r} is both a field and an extra")
            fields = fields | extra
        # Usually every field is set, so the difference is the short thing to store.
        unset = sorted(value.__pydantic_fields_set__.symmetric_difference(fields))
        extras = None if extra is None else list(extra)
        return [name, fields, unset, extras, value.__pydantic_private__, arguments]

    return dump


def build_model(
    cls: Any,
    fields: dict[str, Any],
    unset: list[str],
    extras: list[str] | None,
    private: dict[str, Any] | None,
    arguments: list[str] | None,
) -> Any:
    if arguments:
        found = tuple(map(classes.find, arguments))
        if None in found:
            raise Unavailable
        cls = cls[found]
    given = fields.keys() ^ exactly(list, unset)
    declared = cls.__pydantic_fields__
    extra = None if extras is None else {n: fields[n] for n in extras if n not in declared}
    own = fields
    if fields.keys() != declared.keys():
        # A name with an underscore is an attribute that was set on the instance, never a field.
        own = {
            name: item
            for name, item in fields.items()
            if name in declared or (name.startswith("_") and name not in (extra or ()))
        }
        given &= own.keys() | (extra or {}).keys()
        _add_new_fields(declared, own)
    if cls.__private_attributes__:
        private = _with_new_private(cls.__private_attributes__, private)
    value = object.__new__(cls)
    _set(value, "__dict__", own)
    _set(value, "__pydantic_fields_set__", given)
    if not cls.__pydantic_root_model__:
        _set(value, "__pydantic_extra__", extra)
    if not cls.__pydantic_root_model__ or private is not None:
        _set(value, "__pydantic_private__", private)
    return value


def _add_new_fields(declared: dict[str, Any], fields: dict[str, Any]) -> None:
    for name, field in declared.items():
        if name not in fields:
            if field.is_required():
                raise Unavailable
            fields[name] = field.get_default(call_default_factory=True, validated_data=fields)


def _with_new_private(
    declared: dict[str, Any], private: dict[str, Any] | None
) -> dict[str, Any] | None:
    for name, attribute in declared.items():
        if name not in exactly(dict, private or {}):
            default = (attribute.default_factory or attribute.get_default)()
            if default is not sys.modules["pydantic_core"].PydanticUndefined:
                private = {**(private or {}), name: default}
    return private


def _dump_enum(cls: type, name: str) -> Dump:
    def dump(member: Any) -> list[Any]:
        if (
            not isinstance(member, Flag)
            and vars(cls)["_member_map_"].get(member._name_) is not member
        ):
            raise Refusal(member, "it is not one of its enum's members")
        shown = member._value_ if type(member._value_) in SCALARS else member._name_
        return [name, {"value": shown}, member._name_]

    return dump


def _build_enum(cls: Any, fields: dict[str, Any], name: str | None) -> Any:
    return cls(fields["value"]) if issubclass(cls, Flag) else cls[name]


def _dump_named_tuple(cls: Any, name: str) -> Dump:
    def dump(value: Any) -> list[Any]:
        if getattr(value, "__dict__", None):
            raise Refusal(value, "it has attributes besides its fields")
        return [name, dict(zip(cls._fields, value, strict=True))]

    return dump


def _build_named_tuple(cls: Any, fields: dict[str, Any]) -> Any:
    known = cls._field_defaults | fields
    return tuple.__new__(cls, [known[name] for name in cls._fields])


def _build_foreign(cls: Any, fields: dict[str, Any]) -> Any:
    """Of models only messages: LangGraph flattens those within another, and validates to load."""
    if issubclass(cls, Enum):
        return next(member for member in cls if member.value == fields["value"])
    if dataclasses.is_dataclass(cls):
        return _build_dataclass(cls, fields)
    if _is_model(cls) and cls.__module__.startswith("langchain_core.messages."):
        return build_model(cls, fields, [], [*fields], None, None)
    if hasattr(cls, "_field_defaults"):
        return _build_named_tuple(cls, fields)
    raise Unavailable


def _dump_registered(cls: type, name: str) -> Dump:
    return lambda value: [name, {"value": registered[cls][0](value)}]


_FAMILIES: Final[
    dict[int, tuple[Callable[[type], bool], Callable[[type, str], Dump], Callable[..., Any]]]
] = {
    REGISTERED: (
        registered.__contains__,
        _dump_registered,
        lambda cls, fields: registered[cls][1](fields["value"]),
    ),
    ENUM: (lambda cls: issubclass(cls, Enum), _dump_enum, _build_enum),
    MODEL: (_is_model, _dump_model, build_model),
    DATACLASS: (dataclasses.is_dataclass, _dump_dataclass, _build_dataclass),
    NAMED_TUPLE: (
        lambda cls: issubclass(cls, tuple) and hasattr(cls, "_field_defaults"),
        _dump_named_tuple,
        _build_named_tuple,
    ),
}
CODES: Final = frozenset({*_FAMILIES, FOREIGN})
