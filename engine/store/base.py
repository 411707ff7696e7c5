"""The calls that nodes make on a store. Each is one operation, given to `batch` or `abatch`."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Iterable, Mapping
from typing import Any, Concatenate, Literal, ParamSpec

from pausepoint.engine.errors import UnsupportedFeatureError
from pausepoint.engine.store.operations import (
    GetOp,
    ListNamespacesOp,
    MatchCondition,
    Namespace,
    Op,
    PutOp,
    SearchOp,
    check_labels,
)

P = ParamSpec("P")


def _get(namespace: Namespace, key: str, *, refresh_ttl: bool | None = None) -> Op:
    """The item, or None."""
    return GetOp(namespace, str(key), refresh_ttl is not False)


def _search(
    namespace_prefix: Namespace,
    /,
    *,
    query: str | None = None,
    filter: dict[str, Any] | None = None,
    limit: int = 10,
    offset: int = 0,
    refresh_ttl: bool | None = None,
) -> Op:
    """The items in and under a namespace whose values match `filter`."""
    return SearchOp(namespace_prefix, filter, limit, offset, query, refresh_ttl is not False)


def _put(
    namespace: Namespace,
    key: str,
    value: Mapping[str, Any],
    index: Literal[False] | list[str] | None = None,
    *,
    ttl: float | None = None,
) -> Op:
    """Add an item, or replace its value."""
    check_labels(namespace)
    return PutOp(namespace, str(key), value, index, ttl)


def _delete(namespace: Namespace, key: str) -> Op:
    """Remove an item, if there is one."""
    return PutOp(namespace, str(key), None)


def _list_namespaces(
    *,
    prefix: Namespace | None = None,
    suffix: Namespace | None = None,
    max_depth: int | None = None,
    limit: int = 100,
    offset: int = 0,
) -> Op:
    """The namespaces that hold an item, in order."""
    conditions = MatchCondition("prefix", prefix or ()), MatchCondition("suffix", suffix or ())
    return ListNamespacesOp(tuple(c for c in conditions if c.path), max_depth, limit, offset)


def _with_ttl(store: BaseStore, op: Op, given: Mapping[str, Any]) -> Op:
    """Fill in what the call left to the store's `ttl_config`."""
    if given.get("ttl") is not None and not store.supports_ttl:
        raise UnsupportedFeatureError(
            f"Items in a {type(store).__name__} do not expire. Remove `ttl`."
        )
    if not (config := store.ttl_config):
        return op
    if isinstance(op, PutOp) and op.value is not None and "ttl" not in given:
        return op._replace(ttl=config.get("default_ttl"))
    if isinstance(op, GetOp | SearchOp) and given.get("refresh_ttl") is None:
        return op._replace(refresh_ttl=config.get("refresh_on_read", True))
    return op


def _methods(
    operation: Callable[P, Op],
) -> tuple[Callable[Concatenate[Any, P], Any], Callable[Concatenate[Any, P], Awaitable[Any]]]:
    """The blocking and the awaitable method for one operation."""

    def blocking(self: BaseStore, /, *args: P.args, **kwargs: P.kwargs) -> Any:
        return self.batch([_with_ttl(self, operation(*args, **kwargs), kwargs)])[0]

    async def awaitable(self: BaseStore, /, *args: P.args, **kwargs: P.kwargs) -> Any:
        return (await self.abatch([_with_ttl(self, operation(*args, **kwargs), kwargs)]))[0]

    blocking.__doc__ = awaitable.__doc__ = operation.__doc__
    return blocking, awaitable


class BaseStore(ABC):
    """A store of your own needs only `batch`."""

    supports_ttl = False
    ttl_config: Mapping[str, Any] | None = None

    get, aget = _methods(_get)
    search, asearch = _methods(_search)
    put, aput = _methods(_put)
    delete, adelete = _methods(_delete)
    list_namespaces, alist_namespaces = _methods(_list_namespaces)

    @abstractmethod
    def batch(self, ops: Iterable[Op]) -> list[Any]:
        """The result of each operation. Its reads see the store as it was before its writes."""

    async def abatch(self, ops: Iterable[Op]) -> list[Any]:
        import asyncio

        return await asyncio.to_thread(self.batch, ops)
