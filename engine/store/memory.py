"""A store that lasts as long as the object."""

from __future__ import annotations

from collections.abc import Iterable
from datetime import UTC, datetime
from itertools import islice
from typing import Any

from pausepoint.engine.store.items import Changes, ItemStore, refuse_extras
from pausepoint.engine.store.operations import Item, Namespace, Op


class InMemoryStore(ItemStore[Item]):
    """Items are listed in the order in which they, and their namespaces, were first added."""

    def __init__(self, *, index: None = None) -> None:
        refuse_extras(index, None)
        self._items: dict[Namespace, dict[str, Item]] = {}

    async def abatch(self, ops: Iterable[Op]) -> list[Any]:
        return self.batch(ops)

    def _read(self, namespace: Namespace, key: str) -> Item | None:
        return self._items.get(namespace, {}).get(key)

    def _under(self, prefix: Namespace, text: str, limit: int) -> list[Item]:
        found: list[Item] = []
        for namespace in self._held(prefix):
            found += islice(self._items[namespace].values(), limit - len(found))
            if len(found) == limit:
                break
        return found

    def _namespaces(self, prefix: Namespace, limit: int) -> list[Namespace]:
        return sorted(self._held(prefix))[:limit]

    def _held(self, prefix: Namespace) -> Iterable[Namespace]:
        # Parallel nodes may add a namespace meanwhile, so a copy is walked.
        size, items = len(prefix), self._items
        return (each for each in [*items] if each[:size] == prefix and items[each])

    def _value(self, row: Item) -> dict[str, Any]:
        return row.value

    def _item(self, row: Item, kind: type[Item]) -> Item:
        if kind is Item:
            return row
        return kind(row.namespace, row.key, row.value, row.created_at, row.updated_at)

    def _write(self, changes: Changes) -> None:
        now = datetime.now(UTC)
        for (namespace, key), value in changes.items():
            items = self._items.setdefault(namespace, {})
            if value is None:
                items.pop(key, None)
            else:
                created = earlier.created_at if (earlier := items.get(key)) else now
                items[key] = Item(namespace, key, value, created, now)
