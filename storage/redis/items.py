"""The lasting store's rows, as a hash and a sorted set for each namespace."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import chain, groupby
from operator import itemgetter

from pausepoint.storage.compact.items import (
    ItemRow,
    Items,
    namespace_from,
    namespace_range,
    namespace_text,
)
from pausepoint.storage.redis import scripts
from pausepoint.storage.redis.client import Client
from pausepoint.storage.redis.scripts import PREFIX

_ALL = 2**62


class RedisItems(Items):
    def __init__(self, client: Client, setup: Callable[[], None]) -> None:
        self._client = client
        self._setup = setup

    def _rows(self, names: Sequence[tuple[str, str]]) -> list[ItemRow]:
        asked = [
            ("HMGET", f"{PREFIX}items:{at}", *(field + key for _, key in run for field in "dcu"))
            for at, run in groupby(names, itemgetter(0))
        ]
        fields = chain.from_iterable(self._client.send_each(asked))
        found = zip(fields, fields, fields, strict=True)
        return [
            ItemRow(namespace, key, data, float(created), float(updated))
            for (namespace, key), (data, created, updated) in zip(names, found, strict=True)
            if data is not None
        ]

    def get(self, namespace: tuple[str, ...], key: str) -> ItemRow | None:
        return next(iter(self._rows([(namespace_text(namespace, key), key)])), None)

    def put(self, rows: Sequence[ItemRow]) -> None:
        self._setup()
        for row in rows:
            self._client.run(scripts.PUT_ITEM, row.namespace, row.key, row.updated_at, row.data)

    def delete(self, namespace: tuple[str, ...], key: str) -> None:
        text = namespace_text(namespace, key)
        self._setup()
        self._client.run(scripts.PUT_ITEM, text, key)

    def under(self, prefix: tuple[str, ...], limit: int, part: bytes = b"") -> list[ItemRow]:
        namespaces, last = self._texts(prefix, _ALL), min(limit, _ALL) - 1
        newest = [
            ("ZREVRANGE", f"{PREFIX}changed:{at}", 0, last, "WITHSCORES") for at in namespaces
        ]
        changes = [
            (float(time), namespace, key.decode())
            for namespace, flat in zip(namespaces, self._client.send_each(newest), strict=True)
            for key, time in zip(flat[::2], flat[1::2], strict=True)
        ]
        page = sorted(changes, reverse=True)[:limit]
        return self._rows([(namespace, key) for _, namespace, key in page])

    def namespaces(self, prefix: tuple[str, ...], limit: int) -> list[tuple[str, ...]]:
        return [*map(namespace_from, self._texts(prefix, min(limit, _ALL)))]

    def _texts(self, prefix: tuple[str, ...], limit: int) -> list[str]:
        low, high = namespace_range(prefix)
        found = self._client.send(
            "ZRANGEBYLEX", f"{PREFIX}namespaces", f"[{low}", f"({high}", "LIMIT", 0, limit
        )
        return [text.decode() for text in found]
