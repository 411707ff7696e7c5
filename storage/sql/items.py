"""The lasting store's rows, in both dialects."""

from __future__ import annotations

from typing import Any, Final, Protocol

from pausepoint.storage.compact.items import (
    ItemRow,
    Items,
    namespace_from,
    namespace_range,
    namespace_text,
)

NO_LIMIT: Final = 2**62

_COLUMNS: Final = "namespace, key, data, created_at, updated_at"
_UNDER: Final = "FROM pausepoint_items WHERE namespace >= ? AND namespace < ?"
_NEWEST_FIRST: Final = "ORDER BY updated_at DESC, namespace DESC, key DESC"


class Database(Protocol):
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
        rows = self._select(f"SELECT {_COLUMNS} {sql}", *parameters)
        return [ItemRow(namespace_from(namespace), *rest) for namespace, *rest in rows]

    def _change(self, sql: str, *parameters: Any) -> None:
        self._database.setup()
        self._database.update(sql, *parameters)

    def get(self, namespace: tuple[str, ...], key: str) -> ItemRow | None:
        sql = "FROM pausepoint_items WHERE namespace = ? AND key = ?"
        return next(iter(self._rows(sql, namespace_text(namespace, key), key)), None)

    def put(self, namespace: tuple[str, ...], key: str, data: bytes, at: float) -> None:
        sql = f"""INSERT INTO pausepoint_items ({_COLUMNS}) VALUES (?, ?, ?, ?, ?)
            ON CONFLICT (namespace, key)
            DO UPDATE SET data = excluded.data, updated_at = excluded.updated_at"""
        self._change(sql, namespace_text(namespace, key), key, data, at, at)

    def delete(self, namespace: tuple[str, ...], key: str) -> None:
        sql = "DELETE FROM pausepoint_items WHERE namespace = ? AND key = ?"
        self._change(sql, namespace_text(namespace, key), key)

    def under(self, prefix: tuple[str, ...], limit: int | None, offset: int) -> list[ItemRow]:
        # The keys are sorted alone, so that only the page's own data is read.
        sql = f"""FROM pausepoint_items WHERE (namespace, key) IN (
            SELECT namespace, key {_UNDER} {_NEWEST_FIRST} LIMIT ? OFFSET ?) {_NEWEST_FIRST}"""
        return self._rows(
            sql, *namespace_range(prefix), NO_LIMIT if limit is None else limit, offset
        )

    def namespaces(self, prefix: tuple[str, ...]) -> list[tuple[str, ...]]:
        sql = f"SELECT DISTINCT namespace {_UNDER} ORDER BY namespace"
        return [namespace_from(text) for (text,) in self._select(sql, *namespace_range(prefix))]
