"""The tables of LangGraph's PostgreSQL saver, read in read-only transactions."""

from __future__ import annotations

import time
from collections.abc import Hashable, Iterator
from contextlib import suppress
from typing import Any, Final

import psycopg

from pausepoint.engine.checkpoint.records import Unreadable
from pausepoint.engine.errors import StorageError
from pausepoint.engine.tuples import NamedTuple
from pausepoint.storage.langgraph.checkpoint import StoredCheckpoint, StoredWrite
from pausepoint.storage.langgraph.layout import SENDS
from pausepoint.storage.langgraph.source import NotLangGraphError, SqlSource
from pausepoint.storage.langgraph.values import decode
from pausepoint.storage.sql import connections

_PAGE: Final = 200
_TAIL_BLOCKS: Final = 32
_SCAN_SLICE: Final = 0.05
_REST_FACTOR: Final = 20
"""Scanning for changes keeps the server busy for a twentieth of the time at most."""

_COLUMNS: Final = """
SELECT relname || '.' || attname, format_type(atttypid, NULL)
FROM pg_attribute JOIN pg_class ON pg_class.oid = attrelid
WHERE attrelid IN (
    to_regclass('checkpoints'), to_regclass('checkpoint_blobs'), to_regclass('checkpoint_writes')
)"""
# An outline leaves the state's values on the server. Only the channels that trigger nodes have a
# colon or begin with `__pregel`.
# The transaction that stored a write is the only record of its order. An error or an interrupt has
# a negative index, and comes after the output that was stored with it.
_CHECKPOINTS: Final = """
SELECT thread, checkpoint_id, parent_checkpoint_id, checkpoint::text, metadata::text, ARRAY(
    SELECT (channel, type, CASE WHEN NOT %s OR channel ~ '^__pregel|:' THEN blob END)
    FROM jsonb_each_text(CASE jsonb_typeof(versions) WHEN 'object' THEN versions END), LATERAL (
        SELECT channel, type, blob FROM checkpoint_blobs
        WHERE (thread_id, checkpoint_ns, channel, version) = (thread, ns, key, value) LIMIT 1
    ) AS found WHERE type <> 'empty'
), ARRAY(
    SELECT (task_id, {path}, channel, type, blob) FROM checkpoint_writes
    WHERE (thread_id, checkpoint_ns, checkpoint_id) = (thread, ns, wanted.checkpoint_id)
    ORDER BY age(xmin) DESC, idx < 0, idx
), (SELECT max(checkpoint_ns) > '' FROM checkpoints WHERE thread_id = thread)
FROM unnest(%s::text[]) AS thread, LATERAL (
    SELECT *, checkpoint_ns AS ns, checkpoint -> 'channel_versions' AS versions FROM checkpoints
    WHERE thread_id = thread AND checkpoint_ns = %s {named} ORDER BY checkpoint_id DESC LIMIT 1
) AS wanted"""
# The sum of the ids of the transactions that stored a thread's rows changes with any of them.
_THREADS: Final = """
SELECT thread_id, sum(xmin::text::bigint) + (
    SELECT coalesce(sum(xmin::text::bigint), 0) FROM checkpoint_writes
    WHERE checkpoint_writes.thread_id = checkpoints.thread_id
) FROM checkpoints WHERE thread_id {} %s GROUP BY thread_id ORDER BY thread_id LIMIT %s"""
_TAIL: Final = """
SELECT thread_id, max(xmin::text::bigint) FROM {0} WHERE ctid >= (
    SELECT format('(%%s,0)', greatest(
        pg_relation_size('{0}') / current_setting('block_size')::int - %s, 0
    ))::tid
) GROUP BY thread_id ORDER BY 2 DESC"""


class _Row(NamedTuple):
    thread_id: str
    id: str
    parent_id: str | None
    checkpoint: bytes
    metadata: bytes
    blobs: list[tuple[str, str, bytes | None]]
    writes: list[tuple[str, str, str, str, bytes]]
    has_subgraphs: bool


class PostgresSource(SqlSource):
    """The tables have no index by time, and we may add none. So changes are found in two ways.

    New rows mostly go to the last blocks of a table, which can be read at once. The rest, and
    deletions, are found by a slow scan that goes round all threads while anything changes.
    """

    _connection: psycopg.Connection[Any] | None

    def __init__(self, conninfo: str) -> None:
        self.conninfo: str = conninfo
        self._server = connections.Source(conninfo)
        self.location = self._server.location
        super().__init__()
        self._heads: dict[str, _Row] = {}
        self._heads_are_whole = False
        self._marks: dict[str, int] = {}
        self._listed = False
        self._tail: set[tuple[str, int]] = set()
        self._unreported: dict[str, None] | None = None
        self._changes = 0
        self._tail_read_at: Hashable = None
        self._scan_began_at: Hashable = None
        self._scan: Iterator[list[str]] | None = None
        self._next_scan = 0.0
        try:
            self._has_paths = "checkpoint_writes.task_path" in self._checked_columns()
        except StorageError:
            self.close()
            raise

    def names(self) -> Iterator[str]:
        """What an app's pool, or else its connection, reports if it was made from `conninfo`."""
        yield self.conninfo
        with suppress(psycopg.Error), psycopg.connect(self.conninfo) as connection:
            yield connection.info.dsn

    def holds_native_threads(self) -> bool:
        """Whether Pausepoint's own engine has stored checkpoints beside LangGraph's."""
        ((exists,),) = self._query("SELECT to_regclass('pausepoint_checkpoints') IS NOT NULL")
        return bool(exists and self._query("SELECT 1 FROM pausepoint_checkpoints LIMIT 1"))

    def load(
        self, thread_id: str, ns: str, checkpoint_id: str | None = None, *, outline: bool = False
    ) -> StoredCheckpoint | None:
        with self.unchanging():
            if not (row := self._row(thread_id, ns, checkpoint_id, outline)):
                return None
            with self.naming_damage(thread_id, row.id):
                return StoredCheckpoint.parse(
                    (thread_id, ns, row.id, row.parent_id),
                    self._checkpoint(row, ns),
                    decode("json", row.metadata),
                    self._writes(row),
                )

    def preload(self, thread_ids: list[str], *, outline: bool) -> None:
        rows = self._rows(thread_ids, "", None, outline)
        self._heads, self._heads_are_whole = {row.thread_id: row for row in rows}, not outline

    def history(
        self, thread_id: str, ns: str | None, before: str | None, limit: int | None
    ) -> list[tuple[str, str]]:
        given = {"thread_id =": thread_id, "checkpoint_ns =": ns, "checkpoint_id <": before}
        terms = {f"{term} %s": value for term, value in given.items() if value is not None}
        return self._query(
            f"SELECT checkpoint_ns, checkpoint_id FROM checkpoints WHERE {' AND '.join(terms)}"
            " ORDER BY checkpoint_id DESC LIMIT %s",
            *terms.values(),
            limit,
        )

    def first_id(self, thread_id: str) -> str | None:
        query = "SELECT min(checkpoint_id) FROM checkpoints WHERE thread_id=%s AND checkpoint_ns=''"
        first: str | None = self._query(query, thread_id)[0][0]
        return first

    def recent_threads(self) -> list[str]:
        return [row[0] for row in self._query(_TAIL.format("checkpoints"), _TAIL_BLOCKS)]

    def all_threads(self) -> Iterator[list[str]]:
        for page in self._pages():
            for thread_id, mark in page.items():
                self._marks.setdefault(thread_id, mark)
            yield list(page)
        self._listed = True

    def changed_threads(self) -> list[str] | None:
        with self._lock:
            self._look_for_changes()
            changed, self._unreported = self._unreported, {}
        return None if changed is None else list(changed)

    def change_token(self) -> Hashable:
        with self._lock:
            self._look_for_changes()
            return self._changes

    def _end_snapshot(self) -> None:
        self._heads = {}
        if self._connection:
            with suppress(psycopg.Error):  # The next query finds the server gone.
                self._connection.commit()

    def _checked_columns(self) -> dict[str, str]:
        columns = dict(self._query(_COLUMNS))
        if not {"checkpoint_blobs.blob", "checkpoint_writes.blob"} <= columns.keys():
            raise NotLangGraphError(
                f"{self.location} does not have LangGraph's tables. It was not changed."
            )
        if columns.get("checkpoints.checkpoint_id") != "text":
            raise StorageError(
                f"{self.location} has LangGraph's tables, but not those of its PostgresSaver. It "
                "was not changed. If a LangGraph server uses it, give --db the server's URL. "
                "Otherwise leave out --db, and name a graph that is compiled with its checkpointer."
            )
        return columns

    def _row(
        self, thread_id: str, ns: str, checkpoint_id: str | None, outline: bool
    ) -> _Row | None:
        if head := self._heads.get(thread_id):
            if ns and not head.has_subgraphs:
                return None
            if not ns and checkpoint_id in (None, head.id) and (outline or self._heads_are_whole):
                return head
        return next(iter(self._rows([thread_id], ns, checkpoint_id, outline)), None)

    def _rows(
        self, thread_ids: list[str], ns: str, checkpoint_id: str | None, outline: bool
    ) -> list[_Row]:
        named = () if checkpoint_id is None else (checkpoint_id,)
        query = _CHECKPOINTS.format(
            path="task_path" if self._has_paths else "''::text",
            named="AND checkpoint_id = %s" if named else "",
        )
        return [_Row(*row) for row in self._query(query, outline, thread_ids, ns, *named)]

    def _checkpoint(self, row: _Row, ns: str) -> Any:
        """A checkpoint's own column holds only the scalars among its values."""
        checkpoint = decode("json", row.checkpoint)
        if not isinstance(checkpoint, dict):
            return None
        inline = checkpoint.get("channel_values")
        values = dict(inline) if isinstance(inline, dict) else {}
        for channel, tag, data in row.blobs:
            values[channel] = None if data is None else self.decode_state(tag, data)
            if isinstance(values[channel], Unreadable) and (channel == SENDS or ":" in channel):
                return values[channel]  # Without its triggers, the thread would look finished.
        is_early = checkpoint.get("v") in (1, 2, 3)  # These leave Sends among the parent's writes.
        if (
            is_early
            and row.parent_id
            and (parent := self._row(row.thread_id, ns, row.parent_id, True))
        ):
            writes = self.in_step_order(self._writes(parent))
            values[SENDS] = [write.value for write in writes if write.channel == SENDS]
        return {**checkpoint, "channel_values": values}

    def _writes(self, row: _Row) -> list[StoredWrite]:
        return [
            StoredWrite(task, path, channel, self.decode(tag, data))
            for task, path, channel, tag, data in row.writes
        ]

    def _pages(self) -> Iterator[dict[str, int]]:
        """Each thread with a number that changes when it does."""
        rows = self._query(_THREADS.format(">="), "", _PAGE)
        while rows:
            yield {thread_id: int(mark) for thread_id, mark in rows}
            if len(rows) < _PAGE:
                return
            rows = self._query(_THREADS.format(">"), rows[-1][0], _PAGE)

    def _look_for_changes(self) -> None:
        moment = self._query("SELECT txid_current_snapshot()::text")[0][0]
        if moment != self._tail_read_at:
            tail = {
                (thread_id, latest)
                for table in ("checkpoints", "checkpoint_writes")
                for thread_id, latest in self._query(_TAIL.format(table), _TAIL_BLOCKS)
            }
            self._report([thread_id for thread_id, _ in tail - self._tail])
            self._tail, self._tail_read_at = tail, moment
        if self._scan_began_at is None:  # The first listing stands in for the first scan.
            self._scan_began_at = moment
        if self._scan is None and self._listed and moment != self._scan_began_at:
            self._scan, self._scan_began_at = self._differing_threads(), moment
        if self._scan and time.monotonic() >= self._next_scan:
            self._scan_a_little(self._scan)

    def _scan_a_little(self, scan: Iterator[list[str]]) -> None:
        started = time.monotonic()
        self._scan = None
        try:
            for changed in scan:
                self._report(changed)
                if time.monotonic() - started > _SCAN_SLICE:
                    self._scan = scan
                    break
        except StorageError:
            self._scan_began_at = "before a scan that failed"
            raise
        self._next_scan = started + (time.monotonic() - started) * _REST_FACTOR

    def _differing_threads(self) -> Iterator[list[str]]:
        gone = set(self._marks)
        for page in self._pages():
            changed = [name for name, mark in page.items() if self._marks.get(name) != mark]
            self._marks.update(page)
            gone.difference_update(page)
            yield changed
        for thread_id in gone:
            del self._marks[thread_id]
        yield list(gone)

    def _report(self, thread_ids: list[str]) -> None:
        self._changes += bool(thread_ids)
        for thread_id in thread_ids:
            self._marks.setdefault(thread_id, 0)  # So that its deletion is noticed.
        if self._unreported is not None:
            self._unreported.update(dict.fromkeys(thread_ids))

    def _query(self, sql: str, *parameters: Any) -> list[Any]:
        with self.unchanging():
            idle = self._connection and self._connection.info.transaction_status.name == "IDLE"
            try:
                return self._connect().execute(sql.encode(), parameters, binary=True).fetchall()
            except UnicodeEncodeError:
                return []  # No stored id has a lone surrogate.
            except psycopg.Error as error:
                if isinstance(error, psycopg.DataError) and not error.sqlstate:
                    return []  # Nor a NUL.
                self.close()
                # It may have restarted since the last query.
                if idle and connections.is_lost(error):
                    return self._query(sql, *parameters)
                raise connections.explain(error, self.location) from None

    def _connect(self) -> psycopg.Connection[Any]:
        if self._connection is None:
            self._connection = self._server.connect()
            self._connection.autocommit, self._connection.cursor_factory = False, psycopg.Cursor
            self._connection.read_only = True
            self._connection.isolation_level = psycopg.IsolationLevel.REPEATABLE_READ
        return self._connection
