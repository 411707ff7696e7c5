"""`typing.NamedTuple` at a sixth of its cost on import. Type checkers see the real one.

The real one checks each annotation and compiles a constructor for each class. For the console's
classes, that was a twentieth of the time that a command takes. In return, an instance that is
given keywords or defaults takes a microsecond longer to make.
"""

from collections import namedtuple
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, ClassVar, Final, Self

_MOST_FIELDS: Final = 20
_WIDEST: Any = namedtuple("_WIDEST", [f"at{at}" for at in range(_MOST_FIELDS)])  # type: ignore[misc]
_GETTERS: Final = [getattr(_WIDEST, f"at{at}") for at in range(_MOST_FIELDS)]
"""They work on any tuple, and are quicker than properties."""


class _Tuple(tuple[Any, ...]):
    __slots__ = ()
    _fields: ClassVar[tuple[str, ...]]
    _field_defaults: ClassVar[dict[str, Any]]

    def __new__(cls, /, *values: Any, **named: Any) -> Self:
        if named or len(values) != len(cls._fields):
            rest, given = cls._fields[len(values) :], cls._field_defaults | named
            if len(values) > len(cls._fields) or not {*named} <= {*rest} <= given.keys():
                raise TypeError(f"{cls.__name__} takes {', '.join(cls._fields) or 'nothing'}")
            values += tuple(map(given.__getitem__, rest))
        return tuple.__new__(cls, values)

    @classmethod
    def _make(cls, values: Iterable[Any]) -> Self:
        return cls(*values)

    def _asdict(self) -> dict[str, Any]:
        return dict(zip(self._fields, self, strict=True))

    def _replace(self, /, **changes: Any) -> Self:
        return type(self)(**self._asdict() | changes)

    def __getnewargs__(self) -> tuple[Any, ...]:
        return tuple(self)

    def __repr__(self) -> str:
        fields = (f"{name}={value!r}" for name, value in self._asdict().items())
        return f"{type(self).__name__}({', '.join(fields)})"


class _Declaration(type):
    def __new__(mcs, name: str, bases: tuple[type, ...], body: dict[str, Any]) -> Any:
        made: Any = type(name, (_Tuple,), {**body, "__slots__": ()})
        made._fields = made.__match_args__ = tuple(made.__annotations__)  # type: ignore[misc]
        made._field_defaults = {each: body[each] for each in made._fields if each in body}
        for at, field in enumerate(made._fields):
            setattr(made, field, _GETTERS[at])
        return made


if TYPE_CHECKING:
    from typing import NamedTuple as NamedTuple
else:
    NamedTuple = type.__new__(_Declaration, "NamedTuple", (), {})
