"""All that the built-in stores share: checks, filters and paging, over five small methods."""

from __future__ import annotations

import operator
from abc import abstractmethod
from collections.abc import Iterable, Mapping
from itertools import islice, takewhile
from typing import Any, Final

from pausepoint.engine.errors import UnsupportedFeatureError, suggest
from pausepoint.engine.store.base import BaseStore
from pausepoint.engine.store.operations import (
    GetOp,
    InvalidNamespaceError,
    Item,
    ListNamespacesOp,
    MatchCondition,
    Namespace,
    Op,
    PutOp,
    SearchItem,
    SearchOp,
)

_EQUALITY: Final = {"$eq": operator.eq, "$ne": operator.ne}
_ORDER: Final = {"$gt": operator.gt, "$gte": operator.ge, "$lt": operator.lt, "$lte": operator.le}


class ItemStore(BaseStore):
    @abstractmethod
    def _read(self, namespace: Namespace, key: str) -> Item | None: ...

    @abstractmethod
    def _under(self, prefix: Namespace, expected: int) -> Iterable[Item]:
        """All items in and under a namespace. The caller is likely to stop after `expected`."""

    @abstractmethod
    def _namespaces(self, prefix: Namespace) -> Iterable[Namespace]: ...

    @abstractmethod
    def _write(self, namespace: Namespace, key: str, value: dict[str, Any]) -> None: ...

    @abstractmethod
    def _remove(self, namespace: Namespace, key: str) -> None: ...

    def batch(self, ops: Iterable[Op]) -> list[Any]:
        ops = list(ops)
        results = [self._result(op) for op in ops]
        for op in ops:
            if isinstance(op, PutOp) and op.value is None:
                self._remove(op.namespace, op.key)
            elif isinstance(op, PutOp):
                self._write(op.namespace, op.key, dict(op.value or {}))
        return results

    def _result(self, op: Op) -> Any:
        match op:
            case GetOp():
                return self._read(_checked(op.namespace), op.key)
            case SearchOp():
                items = self._under(_checked(op.namespace_prefix), op.offset + op.limit)
                found = (item for item in items if _fits_all(item.value, op.filter or {}))
                return [
                    SearchItem(**vars(i)) for i in islice(found, op.offset, op.offset + op.limit)
                ]
            case ListNamespacesOp():
                return self._listed(op)[op.offset : op.offset + op.limit]
            case PutOp():
                return _check_write(op)
        raise TypeError(f"{op!r} is not an operation on a store.")

    def _listed(self, op: ListNamespacesOp) -> list[Namespace]:
        conditions = op.match_conditions or ()
        start = next((each.path for each in conditions if each.match_type == "prefix"), ())
        found = self._namespaces(tuple(takewhile(lambda label: label != "*", start)))
        kept = (each for each in found if all(_meets(each, c) for c in conditions))
        return sorted({each[: op.max_depth] for each in kept})


def refuse_extras(index: object, ttl: object) -> None:
    if index:
        raise UnsupportedFeatureError(
            "Pausepoint's stores have no vector index. Nothing was stored. Remove `index`, and "
            "search by namespace and filter."
        )
    if ttl is not None:
        raise UnsupportedFeatureError("Items in Pausepoint's stores do not expire. Remove `ttl`.")


def _checked(namespace: Any) -> Namespace:
    if not isinstance(namespace, tuple) or not all(isinstance(each, str) for each in namespace):
        raise InvalidNamespaceError(
            f"A namespace is a tuple of texts, such as ('users', '7'), not {namespace!r}."
        )
    return namespace


def _check_write(op: PutOp) -> None:
    refuse_extras(op.index, op.ttl)
    if not _checked(op.namespace) or any(not label or "." in label for label in op.namespace):
        raise InvalidNamespaceError(
            f"An item's namespace needs labels that are not empty and have no period, unlike "
            f"{op.namespace!r}. Nothing was stored."
        )
    if not isinstance(op.value, Mapping | None):
        raise ValueError(f"An item's value is a dict, not a {type(op.value).__name__}.")


def _meets(namespace: Namespace, condition: MatchCondition) -> bool:
    size = len(condition.path)
    part = namespace[:size] if condition.match_type == "prefix" else namespace[-size:]
    return len(namespace) >= size and all(
        wanted in ("*", label) for wanted, label in zip(condition.path, part, strict=False)
    )


def _fits_all(value: Any, wanted: Mapping[str, Any]) -> bool:
    return isinstance(value, Mapping) and all(_fits(value.get(k), v) for k, v in wanted.items())


def _fits(value: Any, wanted: Any) -> bool:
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
        return type(value) is type(bound) is str and bool(_ORDER[sign](value, bound))
