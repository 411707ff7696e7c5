"""`typing.NamedTuple` at a sixth of its cost on import. Type checkers see the real one.

The real one compiles each annotation, and a constructor for each class, which was a seventh of the
time that a command takes. Here classes of one size share the constructor's code.
"""

from collections import namedtuple
from collections.abc import Iterable
from functools import cache
from types import CodeType, FunctionType
from typing import TYPE_CHECKING, Any, ClassVar, Final, Self

_MOST_FIELDS: Final = 20
_PLACES: Final = [f"at{at}" for at in range(_MOST_FIELDS)]
_WIDEST: Any = namedtuple("_WIDEST", _PLACES)  # type: ignore[misc]
"""Its getters work on any tuple, and are quicker than properties."""
_new: Final = tuple.__new__


class _Tuple(tuple[Any, ...]):
    __slots__ = ()
    if TYPE_CHECKING:  # `get_type_hints` would list it among each class's fields.
        _fields: ClassVar[tuple[str, ...]]

    @classmethod
    def _make(cls, values: Iterable[Any]) -> Self:
        made = _new(cls, values)
        if len(made) != len(cls._fields):
            raise TypeError(f"{cls.__name__} has {len(cls._fields)} fields, not {len(made)}")
        return made

    def _asdict(self) -> dict[str, Any]:
        return dict(zip(self._fields, self, strict=True))

    def _replace(self, /, **changes: Any) -> Self:
        changed = _new(type(self), map(changes.pop, self._fields, self))
        if changes:
            raise TypeError(f"{type(self).__name__} has no field {min(changes)!r}")
        return changed

    __replace__ = _replace

    def __getnewargs__(self) -> tuple[Any, ...]:
        return tuple(self)

    def __repr__(self) -> str:
        fields = (f"{name}={value!r}" for name, value in self._asdict().items())
        return f"{type(self).__name__}({', '.join(fields)})"


@cache
def _constructor_code(size: int) -> CodeType:
    places = "".join(f"{place}, " for place in _PLACES[:size])
    code: CodeType = eval(f"lambda cls, {places}: _new(cls, ({places}))").__code__
    return code


class _Declaration(type):
    def __new__(mcs, name: str, bases: tuple[type, ...], body: dict[str, Any]) -> Any:
        made: Any = type(name, (_Tuple,), {**body, "__slots__": ()})
        fields = made._fields = made.__match_args__ = tuple(made.__annotations__)  # type: ignore[misc]
        made._field_defaults = {field: body[field] for field in fields if field in body}
        code = _constructor_code(len(fields)).replace(
            co_varnames=("_cls", *fields), co_name=name, co_qualname=name
        )
        new = FunctionType(code, globals(), "__new__", (*made._field_defaults.values(),))
        new.__annotations__ = made.__annotations__
        made.__new__ = staticmethod(new)
        for at, field in enumerate(fields):
            setattr(made, field, getattr(_WIDEST, _PLACES[at]))
        return made


if TYPE_CHECKING:
    from typing import NamedTuple as NamedTuple
else:
    NamedTuple = type.__new__(_Declaration, "NamedTuple", (), {})
