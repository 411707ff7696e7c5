"""The lasting store's rows, in both dialects."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import chain
from typing import Any, ClassVar, Final, Protocol

from pausepoint.storage.compact.items import (
    ItemRow,
    Items,
    namespace_from,
    namespace_range,
    namespace_text,
)

NO_LIMIT: Final = 2**62

_AT_ONCE: Final = 100
_COLUMNS: Final = "namespace, key, data, created_at, updated_at"
_UNDER: Final = "FROM pausepoint_items WHERE namespace >= ? AND namespace < ?"
_LATEST_FIRST: Final = "ORDER BY updated_at DESC, namespace DESC, key DESC"
# Each round leaps to the next namespace. DISTINCT would walk through all the items of each.
_NAMESPACES: Final = f"""WITH RECURSIVE found (name) AS (
        SELECT min(namespace) {_UNDER}
        UNION ALL SELECT (
            SELECT min(namespace) FROM pausepoint_items WHERE namespace > name AND namespace < ?)
        FROM found WHERE name IS NOT NULL)
    SELECT name FROM found WHERE name IS NOT NULL LIMIT ?"""


class Database(Protocol):
    PLACE_IN_DATA: ClassVar[str]

    def setup(self) -> None: ...
    def is_current(self) -> bool: ...
    def select(self, sql: str, *parameters: Any) -> list[Any]: ...
    def update(self, sql: str, *parameters: Any, durable: bool = False) -> int: ...


class SqlItems(Items):
    def __init__(self, database: Database) -> None:
        self._database = database

    def _select(self, sql: str, *parameters: Any) -> list[Any]:
        return self._database.select(sql, *parameters) if self._database.is_current() else []

    def _rows(self, sql: str, *parameters: Any) -> list[ItemRow]:
        return [*map(ItemRow._make, self._select(f"SELECT {_COLUMNS} {sql}", *parameters))]

    def _change(self, sql: str, *parameters: Any) -> None:
        self._database.setup()
        self._database.update(sql, *parameters)

    def get(self, namespace: tuple[str, ...], key: str) -> ItemRow | None:
        sql = "FROM pausepoint_items WHERE namespace = ? AND key = ?"
        return next(iter(self._rows(sql, namespace_text(namespace, key), key)), None)

    def put(self, rows: Sequence[ItemRow]) -> None:
        rows = sorted(rows)  # Two statements that lock rows in the same order cannot deadlock.
        for start in range(0, len(rows), _AT_ONCE):
            some = rows[start : start + _AT_ONCE]
            sql = f"""INSERT INTO pausepoint_items ({_COLUMNS})
                VALUES {", ".join(["(?, ?, ?, ?, ?)"] * len(some))} ON CONFLICT (namespace, key)
                DO UPDATE SET data = excluded.data, updated_at = excluded.updated_at"""
            self._change(sql, *chain.from_iterable(some))

    def delete(self, namespace: tuple[str, ...], key: str) -> None:
        sql = "DELETE FROM pausepoint_items WHERE namespace = ? AND key = ?"
        self._change(sql, namespace_text(namespace, key), key)

    def under(self, prefix: tuple[str, ...], limit: int, part: bytes = b"") -> list[ItemRow]:
        sql, values = _UNDER, list[Any](namespace_range(prefix))
        if part:
            sql += f" AND {self._database.PLACE_IN_DATA} > 0"
            values.append(part)
        # Sorting only the keys takes SQLite a third of the time.
        sql = f"""FROM pausepoint_items WHERE (namespace, key) IN (
            SELECT namespace, key {sql} {_LATEST_FIRST} LIMIT ?) {_LATEST_FIRST}"""
        return self._rows(sql, *values, min(limit, NO_LIMIT))

    def namespaces(self, prefix: tuple[str, ...], limit: int) -> list[tuple[str, ...]]:
        found = self._select(
            _NAMESPACES, *(bounds := namespace_range(prefix)), bounds[1], min(limit, NO_LIMIT)
        )
        return [namespace_from(text) for (text,) in found]
