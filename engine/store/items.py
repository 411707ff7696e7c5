"""All that the built-in stores share: checks, filters and paging, over a few small methods."""

from __future__ import annotations

import operator
from abc import abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import date
from functools import partial
from itertools import groupby, islice, takewhile
from typing import Any, Final, Generic, TypeAlias, TypeVar

from pausepoint.engine.constants import ATOMS
from pausepoint.engine.errors import UnsupportedFeatureError, suggest
from pausepoint.engine.store.base import BaseStore
from pausepoint.engine.store.operations import (
    GetOp,
    Item,
    ListNamespacesOp,
    MatchCondition,
    Namespace,
    Op,
    PutOp,
    SearchItem,
    SearchOp,
    check_labels,
    checked_namespace,
)

Row = TypeVar("Row")
T = TypeVar("T")
Changes: TypeAlias = dict[tuple[Namespace, str], dict[str, Any] | None]
"""By namespace and key, the new value, or None to delete the item."""

_GROWTH: Final = 64
_EQUALITY: Final = {"$eq": operator.eq, "$ne": operator.ne}
_LOGIC: Final = ("$and", "$or", "$not")
_ORDER: Final = {"$gt": operator.gt, "$gte": operator.ge, "$lt": operator.lt, "$lte": operator.le}


class ItemStore(BaseStore, Generic[Row]):
    """A `Row` is an item as the store holds it."""

    index_config = None

    @abstractmethod
    def _read(self, namespace: Namespace, key: str) -> Row | None: ...

    @abstractmethod
    def _under(self, prefix: Namespace, text: str, limit: int) -> Sequence[Row]:
        """The first items in and under a namespace. Those without `text` may be left out."""

    @abstractmethod
    def _namespaces(self, prefix: Namespace, limit: int) -> Sequence[Namespace]:
        """The first that start with `prefix` and hold an item, in order."""

    @abstractmethod
    def _value(self, row: Row) -> dict[str, Any]: ...

    @abstractmethod
    def _item(self, row: Row, kind: type[Item]) -> Item: ...

    @abstractmethod
    def _write(self, changes: Changes) -> None:
        """Refuse them all if one cannot be stored."""

    def _sifted(self, rows: Iterable[Row], wanted: Mapping[str, Any]) -> Iterable[Row]:
        """Leave out rows that can be told not to match without reading their values."""
        return rows

    def batch(self, ops: Iterable[Op]) -> list[Any]:
        results = []
        changes: Changes = {}
        for op in ops:
            results.append(self._result(op))
            if isinstance(op, PutOp):
                changes[op.namespace, str(op.key)] = (
                    None if op.value is None else _as_dict(op.value)
                )
        if changes:
            self._write(changes)
        return results

    def _result(self, op: Op) -> Any:
        if isinstance(op, GetOp):
            row = self._read(checked_namespace(op.namespace), str(op.key))
            return None if row is None else self._item(row, Item)
        if isinstance(op, PutOp):
            return _check_write(op)
        if isinstance(op, SearchOp):
            return self._found(op)
        if isinstance(op, ListNamespacesOp):
            return self._listed(op)
        raise TypeError(f"{op!r} is not an operation on a store.")

    def _found(self, op: SearchOp) -> list[Item]:
        def pick(rows: Iterable[Row]) -> Iterable[Row]:
            if not (wanted := op.filter):
                return rows
            sifted = self._sifted(rows, wanted)
            return (row for row in sifted if _fits_all(self._value(row), wanted))

        if sign := next((key for key in op.filter or () if key in _LOGIC), None):
            raise ValueError(f"A filter has no operator {sign!r}. Search once for each case.")
        read = partial(
            self._under, checked_namespace(op.namespace_prefix), _longest_text(op.filter)
        )
        return [self._item(row, SearchItem) for row in _page(op, read, pick, 8 if op.filter else 1)]

    def _listed(self, op: ListNamespacesOp) -> list[Namespace]:
        def pick(found: Iterable[Namespace]) -> Iterable[Namespace]:
            for condition in conditions:
                found = filter(partial(_meets, condition), found)
            if op.max_depth is None:
                return found
            return (cut for cut, _ in groupby(each[: op.max_depth] for each in found))

        conditions = op.match_conditions or ()
        start = next((each.path for each in conditions if each.match_type == "prefix"), ())
        read = partial(self._namespaces, tuple(takewhile(lambda label: label != "*", start)))
        return _page(op, read, pick)


def _page(
    op: SearchOp | ListNamespacesOp,
    read: Callable[[int], Sequence[T]],
    pick: Callable[[Sequence[T]], Iterable[T]],
    rows_per_pick: int = 1,
) -> list[T]:
    """Read ever more rows, until enough of them are picked.

    Each read begins at the first row again. Going on from the last would skip an item whenever
    someone else changed or deleted one in between.
    """
    if op.limit < 0 or op.offset < 0:
        raise ValueError(f"`limit` and `offset` cannot be negative: {op.limit}, {op.offset}.")
    stop = op.offset + op.limit
    size = stop * rows_per_pick
    while True:
        rows = read(size)
        picked = list(islice(pick(rows), stop))
        if len(picked) == stop or len(rows) < size:
            return picked[op.offset :]
        size *= _GROWTH


def refuse_extras(index: object, ttl: object) -> None:
    if index:
        raise UnsupportedFeatureError(
            "Pausepoint's stores have no vector index. Nothing was stored. Remove `index`, and "
            "search by namespace and filter."
        )
    if ttl is not None:
        raise UnsupportedFeatureError("Items in Pausepoint's stores do not expire. Remove `ttl`.")


def _check_write(op: PutOp) -> None:
    refuse_extras(op.index, op.ttl)
    check_labels(op.namespace)


def _as_dict(value: Any) -> dict[str, Any]:
    """A pydantic model gives its fields."""
    try:
        return dict(value)
    except (TypeError, ValueError):
        raise ValueError(f"An item's value is a dict, not a {type(value).__name__}.") from None


def _longest_text(wanted: Any) -> str:
    """One that every value that fits has in it."""
    if not isinstance(wanted, dict):
        return wanted if type(wanted) is str else ""
    parts = (part for key, part in wanted.items() if key != "$ne" and key not in _ORDER)
    return max(map(_longest_text, parts), key=len, default="")


def _meets(condition: MatchCondition, namespace: Namespace) -> bool:
    size = len(condition.path)
    part = namespace[:size] if condition.match_type == "prefix" else namespace[-size:]
    return len(namespace) >= size and all(
        wanted in ("*", label) for wanted, label in zip(condition.path, part, strict=False)
    )


def _fits_all(value: Any, wanted: Mapping[str, Any]) -> bool:
    return isinstance(value, (dict, Mapping)) and all(
        map(_fits, map(value.get, wanted), wanted.values())
    )


def _fits(value: Any, wanted: Any) -> bool:
    if type(wanted) in ATOMS:
        return bool(value == wanted)
    if isinstance(wanted, Mapping) and any(str(key).startswith("$") for key in wanted):
        return all(_compares(value, sign, bound) for sign, bound in wanted.items())
    if isinstance(wanted, Mapping):
        return _fits_all(value, wanted)
    if isinstance(wanted, list | tuple) and isinstance(value, list | tuple):
        return len(value) == len(wanted) and all(map(_fits, value, wanted))
    return bool(value == wanted)


def _compares(value: Any, sign: str, bound: Any) -> bool:
    if sign in _EQUALITY:
        return bool(_EQUALITY[sign](value, bound))
    if sign not in _ORDER:
        raise ValueError(f"A filter has no operator {sign!r}. {suggest(sign, _EQUALITY | _ORDER)}")
    try:
        return bool(_ORDER[sign](float(value), float(bound)))
    except (TypeError, ValueError):
        # Dates in ISO form compare as text. An item that lacks the field does not match.
        is_ordered = type(value) is type(bound) and isinstance(bound, str | date)
        return is_ordered and bool(_ORDER[sign](value, bound))
