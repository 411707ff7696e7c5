"""A store that lasts as long as the object."""

from __future__ import annotations

from collections.abc import Iterable
from datetime import UTC, datetime
from itertools import islice
from typing import Any

from pausepoint.engine.store.base import BaseStore
from pausepoint.engine.store.items import Changes, ItemStore, refuse_extras
from pausepoint.engine.store.operations import Item, Namespace, Op, PutOp


class InMemoryStore(ItemStore[Item]):
    """Items are listed in the order in which they, and their namespaces, were first added."""

    def __init__(self, *, index: None = None) -> None:
        refuse_extras(index, None)
        self._items: dict[Namespace, dict[str, Item]] = {}

    def keep_in(self, lasting: BaseStore) -> None:
        """From now on store all changes there, and read it first. The console does this."""
        layered = _Layered(lasting, self._items)
        vars(self).update(batch=layered.batch, abatch=layered.abatch)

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


class _Layered(InMemoryStore):
    """A lasting store, and beneath it the items of a store in memory that it does not have."""

    abatch = BaseStore.abatch

    def __init__(self, lasting: BaseStore, items: dict[Namespace, dict[str, Item]]) -> None:
        self._lasting, self._items = lasting, items

    def _read(self, namespace: Namespace, key: str) -> Item | None:
        return self._lasting.get(namespace, key) or super()._read(namespace, key)

    def _under(self, prefix: Namespace, text: str, limit: int) -> list[Item]:
        stored: list[Item] = self._lasting.search(prefix, limit=limit)
        # They are reached only if all that is stored has been read.
        places = {(item.namespace, item.key) for item in stored}
        beneath = super()._under(prefix, text, limit)
        return [*stored, *(each for each in beneath if (each.namespace, each.key) not in places)][
            :limit
        ]

    def _namespaces(self, prefix: Namespace, limit: int) -> list[Namespace]:
        stored = self._lasting.list_namespaces(prefix=prefix or None, limit=limit)
        return sorted({*stored, *super()._namespaces(prefix, limit)})[:limit]

    def _write(self, changes: Changes) -> None:
        self._lasting.batch([PutOp(*place, value) for place, value in changes.items()])
        super()._write(dict.fromkeys(changes))
