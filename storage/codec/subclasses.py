"""Subclasses of the built-in types, and exceptions.

They are rebuilt by their built-in base, so none of the subclass's own code runs. Where its module
is not imported, the value loads as that base.
"""

import builtins
from collections import OrderedDict
from collections.abc import Callable
from types import MemberDescriptorType
from typing import Any, Final

from pausepoint.engine.tuples import NamedTuple
from pausepoint.storage.codec import classes
from pausepoint.storage.codec.kinds import Refusal, Unavailable, exactly

SUBCLASS: Final = 105
"""`[class name, contents]`"""
EXCEPTION: Final = 106
"""`[class name, fields, name of its built-in base]`"""


class Base(NamedTuple):
    copy: Callable[[Any], Any]
    """Gives the contents as the base itself, whatever methods the subclass overrides."""
    fill: Callable[[Any, Any], None] | None = None
    """For a mutable base, whose `__new__` ignores its argument."""


def _fill_ordered(value: Any, contents: dict[Any, Any]) -> None:
    for key, item in contents.items():
        OrderedDict.__setitem__(value, key, item)


_BASES: Final[dict[type, Base]] = {
    str: Base(str.__str__),
    int: Base(int.__int__),
    float: Base(float.__float__),
    complex: Base(complex.__complex__),
    bytes: Base(bytes.__bytes__),
    tuple: Base(lambda value: tuple(tuple.__iter__(value))),
    frozenset: Base(frozenset.copy),
    bytearray: Base(bytearray.copy, bytearray.__init__),
    list: Base(list.copy, list.extend),
    set: Base(set.copy, set.update),
    dict: Base(lambda value: dict(dict.items(value)), dict.update),
    OrderedDict: Base(lambda value: OrderedDict(OrderedDict.items(value)), _fill_ordered),
}


def base_of(cls: type) -> type | None:
    """The built-in type that a class extends in Python. A class in C may hold hidden data."""
    native = next(each for each in cls.__mro__ if not classes.is_in_python(each))
    is_alone = all(classes.is_in_python(each) or each in native.__mro__ for each in cls.__mro__)
    return native if native in _BASES and is_alone else None


def subclass_dumper(cls: type) -> Callable[[Any], list[Any]] | None:
    if (base := base_of(cls)) is None:
        return None
    name, attributes_of = classes.name_of(cls), classes.attribute_reader(cls, ignoring=base)

    def dump(value: Any) -> list[Any]:
        if attributes := attributes_of(value):
            raise Refusal(
                value,
                f"it has the attribute {min(attributes)!r} besides its {base.__name__}. Store a "
                f"plain {base.__name__}, or see pausepoint.storage.codec.register_type",
            )
        return [name, _BASES[base].copy(value)]

    return dump


def load_subclass(cls: Any, contents: Any) -> Any:
    base = contents.__class__
    fill = _BASES[base].fill
    if cls is None or base_of(cls) != base:
        return contents
    value = base.__new__(cls, contents)
    if fill:
        fill(value, contents)
    return value


def builtin_base(cls: type) -> Any:
    return next(
        each
        for each in cls.__mro__
        if vars(builtins).get(each.__name__) is each and issubclass(each, BaseException)
    )


def exception_fields(error: BaseException) -> dict[str, Any]:
    """Its `args`, and its attributes, such as an `OSError`'s `errno`."""
    cls = type(error)
    if any(classes.has_own_storage(each) and each.__module__ != "builtins" for each in cls.__mro__):
        raise Refusal(error, "its class is compiled, and keeps more than `args`; store str(error)")
    fields = {"args": error.args}
    for name, value in classes.attribute_reader(cls, ignoring=BaseException)(error).items():
        is_unset = value is None and name not in vars(error)
        # An AttributeError holds the whole object that lacked the attribute.
        is_target = name == "obj" and isinstance(error, AttributeError)
        if not (is_unset or is_target):
            fields.setdefault(name, value)
    return fields


def load_exception(cls: Any, fields: dict[str, Any], base_name: str) -> BaseException:
    if cls is None or not issubclass(cls, BaseException):
        cls = vars(builtins).get(base_name)
        if not (isinstance(cls, type) and issubclass(cls, BaseException)):
            raise Unavailable
    attributes = dict(fields)
    args = exactly(tuple, attributes.pop("args"))
    is_group = issubclass(cls, BaseExceptionGroup)
    fixed = [attributes.pop(name) for name in ("message", "exceptions")] if is_group else []
    # Of several built-in bases, only the one that lays the instance out may make it.
    maker = cls
    while classes.is_in_python(maker):
        maker = maker.__base__
    error: BaseException = maker.__new__(cls, *fixed)
    vars(BaseException)["args"].__set__(error, args)
    for name, value in attributes.items():
        slot = next((vars(each)[name] for each in cls.__mro__ if name in vars(each)), None)
        if type(slot) is MemberDescriptorType:
            slot.__set__(error, value)
        else:
            vars(error)[name] = value
    return error
