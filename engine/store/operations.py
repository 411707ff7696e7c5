"""What a store is asked, and what it gives back."""

import builtins
from collections.abc import Mapping
from dataclasses import dataclass, fields
from datetime import datetime
from operator import attrgetter
from typing import Any, Final, Literal, TypeAlias

from pausepoint.engine.errors import PausepointError
from pausepoint.engine.tuples import NamedTuple

Namespace: TypeAlias = tuple[str, ...]

_is_text: Final = str.__instancecheck__
_own_fields: Final = attrgetter("namespace", "key", "value", "created_at", "updated_at")


class InvalidNamespaceError(PausepointError, ValueError):
    """A namespace that no item can have."""


def checked_namespace(namespace: Any) -> Namespace:
    if not isinstance(namespace, tuple) or not all(map(_is_text, namespace)):
        raise InvalidNamespaceError(
            f"A namespace is a tuple of texts, such as ('users', '7'), not {namespace!r}."
        )
    return namespace


def check_labels(namespace: Any) -> None:
    if not checked_namespace(namespace) or any(not label or "." in label for label in namespace):
        raise InvalidNamespaceError(
            f"An item's namespace needs labels that are not empty and have no period, unlike "
            f"{namespace!r}. Nothing was stored."
        )


@dataclass(eq=False)
class Item:
    namespace: Namespace
    key: str
    value: builtins.dict[str, Any]
    created_at: datetime
    updated_at: datetime

    def __post_init__(self) -> None:
        """It also takes what `dict` gives."""
        self.namespace = tuple(self.namespace)
        for name in ("created_at", "updated_at"):
            if isinstance(text := getattr(self, name), str):
                setattr(self, name, datetime.fromisoformat(text))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Item) and _own_fields(self) == _own_fields(other)

    def __hash__(self) -> int:
        return hash((self.namespace, self.key))

    def dict(self) -> builtins.dict[str, Any]:
        """Its fields, with the namespace as a list and the times as text."""
        return {field.name: getattr(self, field.name) for field in fields(self)} | {
            "namespace": list(self.namespace),
            "created_at": self.created_at.isoformat(),
            "updated_at": self.updated_at.isoformat(),
        }


@dataclass(eq=False)
class SearchItem(Item):
    score: float | None = None
    """Always None, since no store here has a vector index."""


class GetOp(NamedTuple):
    namespace: Namespace
    key: str
    refresh_ttl: bool = True


class SearchOp(NamedTuple):
    namespace_prefix: Namespace
    filter: dict[str, Any] | None = None
    limit: int = 10
    offset: int = 0
    query: str | None = None
    refresh_ttl: bool = True


class PutOp(NamedTuple):
    """A `value` of None deletes the item."""

    namespace: Namespace
    key: str
    value: Mapping[str, Any] | None
    index: Literal[False] | list[str] | None = None  # type: ignore[assignment]
    ttl: float | None = None


class MatchCondition(NamedTuple):
    """A `*` in the path stands for any one label."""

    match_type: Literal["prefix", "suffix"]
    path: Namespace


class ListNamespacesOp(NamedTuple):
    match_conditions: tuple[MatchCondition, ...] | None = None
    max_depth: int | None = None
    limit: int = 100
    offset: int = 0


Op: TypeAlias = GetOp | SearchOp | PutOp | ListNamespacesOp
Result: TypeAlias = Item | list[Item] | list[SearchItem] | list[Namespace] | None
