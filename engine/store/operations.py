"""What a store is asked, and what it gives back."""

import builtins
from collections.abc import Mapping
from dataclasses import dataclass, fields
from datetime import datetime
from typing import Any, Literal, TypeAlias

from pausepoint.engine.errors import PausepointError
from pausepoint.engine.tuples import NamedTuple

Namespace: TypeAlias = tuple[str, ...]


class InvalidNamespaceError(PausepointError, ValueError):
    """A namespace that no item can have."""


@dataclass
class Item:
    namespace: Namespace
    key: str
    value: builtins.dict[str, Any]
    created_at: datetime
    updated_at: datetime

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
