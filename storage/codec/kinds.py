"""What the writer and the reader know about a kind of value that msgpack does not have."""

from collections.abc import Callable
from typing import Any

from pausepoint.engine.tuples import NamedTuple


class Refusal(Exception):
    """A value cannot be stored. The path to it is filled in on the way out."""

    def __init__(self, value: object, reason: str = "") -> None:
        self.culprit = type(value)
        self.reason = reason
        self.path: list[Any] = []


class Attribute(str):
    """A step of a path that is written `.name`, not `['name']`."""


class Unavailable(Exception):
    """Sound data that cannot be built here: its class is gone or changed, say."""


def exactly(cls: type, part: Any) -> Any:
    """Check a stored part. Given another type, some constructors allocate or loop without end."""
    if type(part) is not cls:
        raise ValueError(f"{type(part).__name__} in place of {cls.__name__}")
    return part


def nowhere(value: Any, path: list[Any]) -> list[Any]:
    return path[1:]


class Kind(NamedTuple):
    """One class, stored as the extension `code` around a list of parts.

    Codes are part of the file format: never change or reuse one. They start at 16, clear of
    LangGraph's, so that neither's bytes can be mistaken for the other's.
    """

    code: int
    module: str
    name: str
    dump: Callable[[Any], list[Any]]
    load: Callable[..., Any] = lambda cls, *parts: cls(*parts)
    """Takes the class and the parts, which may be anything if the data is damaged."""
    locate: Callable[[Any, list[Any]], list[Any]] = nowhere
    """Turns a path through the parts into a path through the value."""
    show: Callable[..., dict[str, Any]] | None = None
    """For a class of another library: its fields, for a reader that imports nothing."""


class Origin:
    """The bytes that a `StoredObject` came from. Its repr hides them, as they may be a secret."""

    __slots__ = ("code", "fields", "payload")

    def __init__(self, code: int, payload: bytes, fields: dict[str, Any]) -> None:
        self.code = code
        self.payload = payload
        self.fields = fields

    def __eq__(self, other: object) -> bool:
        return type(other) is Origin and (self.code, self.payload) == (other.code, other.payload)

    def __hash__(self) -> int:
        return hash(self.payload)

    def __repr__(self) -> str:
        return f"<{len(self.payload)} stored bytes>"


def in_fields(value: Any, path: list[Any]) -> list[Any]:
    """For a path through a part that is a dict of the value's fields."""
    return [*map(Attribute, path[1:2]), *path[2:]]
