"""A store that lasts as long as the object."""

from __future__ import annotations

from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Any

from pausepoint.engine.store.items import ItemStore, refuse_extras
from pausepoint.engine.store.operations import Item, Namespace, Op


class InMemoryStore(ItemStore):
    """Items are listed in the order in which they, and their namespaces, were first added."""

    def __init__(self, *, index: None = None) -> None:
        refuse_extras(index, None)
        self._items: dict[Namespace, dict[str, Item]] = {}

    async def abatch(self, ops: Iterable[Op]) -> list[Any]:
        return self.batch(ops)

    def _read(self, namespace: Namespace, key: str) -> Item | None:
        return self._items.get(namespace, {}).get(key)

    def _under(self, prefix: Namespace, expected: int) -> Iterable[Item]:
        # Parallel nodes may write meanwhile, so each dict is copied before it is walked.
        for namespace in self._namespaces(prefix):
            yield from self._items[namespace].copy().values()

    def _namespaces(self, prefix: Namespace) -> Iterable[Namespace]:
        held = self._items.copy().items()
        return [each for each, items in held if items and each[: len(prefix)] == prefix]

    def _write(self, namespace: Namespace, key: str, value: dict[str, Any]) -> None:
        now, earlier = datetime.now(UTC), self._read(namespace, key)
        item = Item(namespace, key, value, earlier.created_at if earlier else now, now)
        self._items.setdefault(namespace, {})[key] = item

    def _remove(self, namespace: Namespace, key: str) -> None:
        self._items.get(namespace, {}).pop(key, None)
