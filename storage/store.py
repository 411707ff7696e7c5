"""The lasting store, written once over the item rows of SQLite, PostgreSQL and Redis."""

from __future__ import annotations

import re
import time
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from importlib import import_module
from typing import Any, ClassVar, Final, Self

from pausepoint.engine.errors import DamagedDataError, MissingClassError, missing_extra
from pausepoint.engine.store.items import Changes, ItemStore, refuse_extras
from pausepoint.engine.store.operations import Item, Namespace
from pausepoint.storage.codec import decode, encode
from pausepoint.storage.compact.items import ItemRow, namespace_from, namespace_text
from pausepoint.storage.compact.listing import is_plain_text
from pausepoint.storage.compact.saver import CompactSaver
from pausepoint.storage.format import damaged, seal, unseal

_time = datetime.fromtimestamp
_EXTENSION: Final = rb"[\xc7-\xc9\xd4-\xd8]"
"""How msgpack starts a value of another type, such as a `Decimal`, which may equal any number."""


class DatabaseStore(ItemStore[ItemRow]):
    """Keeps items in a saver's database, beside its threads. The latest change is listed first."""

    def __init__(self, saver: CompactSaver) -> None:
        self._saver = saver

    def setup(self) -> None:
        """Create the database now. The first `put` does so by itself."""
        self._saver.setup()

    def _read(self, namespace: Namespace, key: str) -> ItemRow | None:
        return self._saver.items.get(namespace, key)

    def _under(self, prefix: Namespace, text: str, limit: int) -> list[ItemRow]:
        # The codec writes any text as UTF-8, also that of a subclass or an enum's member.
        return self._saver.items.under(prefix, limit, text.encode() if is_plain_text(text) else b"")

    def _sifted(self, rows: Iterable[ItemRow], wanted: Mapping[str, Any]) -> Iterable[ItemRow]:
        for key, number in wanted.items():
            if type(key) is str and type(number) in (bool, int, float) and abs(number) < 2**53:
                rows = _possibly_holding(rows, key, number)
        return rows

    def _namespaces(self, prefix: Namespace, limit: int) -> list[Namespace]:
        return self._saver.items.namespaces(prefix, limit)

    def _value(self, row: ItemRow) -> dict[str, Any]:
        unloaded: list[str] = []
        try:
            data = bytes(unseal(row.key, row.data, ""))
        except DamagedDataError:
            raise damaged(_named(row)) from None
        value: dict[str, Any] = decode(data, unloaded=unloaded, checked=True)
        if unloaded:
            raise MissingClassError(
                f"{_named(row)} holds a {unloaded[0]}. Import its module first."
            )
        return value

    def _item(self, row: ItemRow, kind: type[Item]) -> Item:
        created, updated = _time(row.created_at, UTC), _time(row.updated_at, UTC)
        return kind(namespace_from(row.namespace), row.key, self._value(row), created, updated)

    def _write(self, changes: Changes) -> None:
        rows, deleted = [], []
        for (namespace, key), value in changes.items():
            text, now = namespace_text(namespace, key), time.time()
            if value is None:
                deleted.append((namespace, key))
            else:
                rows.append(ItemRow(text, key, seal(key, encode(value)), now, now))
        self._saver.items.put(rows)
        for namespace, key in deleted:
            self._saver.items.delete(namespace, key)


def _possibly_holding(rows: Iterable[ItemRow], key: str, number: float) -> Iterable[ItemRow]:
    """A dict is stored with each value right after its key, unless it is itself an extension."""
    alike = (int(number), float(number), -float(number), bool(number))
    forms = b"|".join(re.escape(encode(each)) for each in alike if each == number)
    holds = re.compile(b"%b(?:%b|%b)" % (re.escape(encode(key)), forms, _EXTENSION)).search
    is_extension = re.compile(_EXTENSION).match
    return (row for row in rows if holds(row.data) or is_extension(row.data))


def _named(row: ItemRow) -> str:
    return f"The item {row.key!r} in {namespace_from(row.namespace)!r}"


def store_of(saver: object) -> DatabaseStore | None:
    """The store in a built-in saver's database."""
    return DatabaseStore(saver) if isinstance(saver, CompactSaver) else None


class _OpenedStore(DatabaseStore):
    """A store with a connection of its own. It takes what the saver of its database takes."""

    _SAVER: ClassVar[tuple[str, str, str]]
    """The saver's module and class, and the extra that it needs."""

    def __init__(self, conn: Any, *, index: None = None, ttl: None = None, **options: Any) -> None:
        refuse_extras(index, ttl)
        module, name, extra = self._SAVER
        try:
            saver = getattr(import_module(f"pausepoint.storage.{module}"), name)
        except ImportError as error:
            raise missing_extra(type(self).__name__, extra) from error
        super().__init__(saver(conn, **options))

    @classmethod
    def from_conn_string(cls, conn_string: Any, **options: Any) -> Self:
        """Open a store, to be used as it is or in a `with` or `async with` block."""
        return cls(conn_string, **options)

    def close(self) -> None:
        self._saver.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *error: Any) -> None:
        await self._saver.__aexit__(*error)


class SqliteStore(_OpenedStore):
    _SAVER = "sql.sqlite", "SqliteSaver", ""


class PostgresStore(_OpenedStore):
    _SAVER = "sql.postgres", "PostgresSaver", "postgres"


class RedisStore(_OpenedStore):
    _SAVER = "redis", "RedisSaver", "redis"
