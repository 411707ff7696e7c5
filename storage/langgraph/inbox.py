"""The inbox of a LangGraph database. No status is stored there, so each is worked out once."""

from __future__ import annotations

import json
import sqlite3
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Final

from pausepoint.engine.checkpoint.threads import INBOX_ORDER, Status, ThreadQuery, ThreadRow
from pausepoint.storage.langgraph.source import Source
from pausepoint.storage.threads import searchable

_SCHEMA: Final = """
PRAGMA journal_mode = OFF;
CREATE TABLE rows (
    thread_id TEXT PRIMARY KEY, graph TEXT, rank INTEGER, next TEXT, summary TEXT,
    updated_at REAL, revision TEXT, damaged INTEGER, folded TEXT, sweep INTEGER
) WITHOUT ROWID;
CREATE INDEX inbox ON rows (rank, updated_at DESC, thread_id);
"""


class Inbox:
    """Rows in a temporary SQLite database, so that memory does not grow with their number.

    A sweep reads every thread, the recent ones first. Threads that change go ahead of it.
    """

    def __init__(self, source: Source, read_row: Callable[[str], ThreadRow | None]) -> None:
        self.version = 0
        """Grows when a row changes."""
        self._source = source
        self._read_row = read_row
        self._lock = threading.RLock()
        self._rows = sqlite3.connect("", isolation_level=None, check_same_thread=False)
        self._rows.executescript(_SCHEMA)
        self._stale: dict[str, None] = {}
        self._sweep: Iterator[None] | None = None
        self._sweeps = 0
        self._sweep_wanted = True
        self._done = self._total = 0

    def invalidate(self, thread_ids: Iterable[str] | None = None) -> None:
        """Have these threads read again, or all of them."""
        with self._lock:
            if thread_ids is None:
                self._sweep_wanted = True
                thread_ids = self._source.recent_threads()
            self._stale.update(dict.fromkeys(thread_ids))

    def catch_up(self, seconds: float) -> tuple[int, int] | None:
        deadline = time.monotonic() + seconds
        with self._lock:
            self.invalidate(self._source.changed_threads())
        while True:
            # The lock is free between threads, so that a page is never kept waiting for long.
            with self._lock:
                if not self._advance():
                    return None
                if time.monotonic() >= deadline:
                    return self._done, self._total

    def page(self, query: ThreadQuery | None, limit: int | None, offset: int) -> list[ThreadRow]:
        rows = self._select(
            "thread_id, graph, rank, next, summary, updated_at, revision, damaged",
            query,
            f"ORDER BY rank, updated_at DESC, thread_id LIMIT {-1 if limit is None else limit:d}"
            f" OFFSET {offset:d}",
        )
        return [
            ThreadRow(
                name, graph, INBOX_ORDER[rank], tuple(json.loads(nodes)), text, at, mark, bad == 1
            )
            for name, graph, rank, nodes, text, at, mark, bad in rows
        ]

    def counts(self, query: ThreadQuery | None) -> dict[Status, int]:
        rows = self._select("rank, count(*)", query, "GROUP BY rank")
        return {INBOX_ORDER[rank]: number for rank, number in rows}

    def close(self) -> None:
        with self._lock:
            self._rows.close()

    def _advance(self) -> bool:
        """Do one small piece of the work, or say that none is left."""
        if self._sweep_wanted and not self._sweep:
            self._sweep_wanted = False
            self._sweeps += 1
            self._sweep = self._every_thread()
        if self._stale:
            thread_id = next(iter(self._stale))
            self._refresh(thread_id)
            del self._stale[thread_id]
        elif self._sweep:
            try:
                next(self._sweep)
            except StopIteration:
                self._sweep = None
            except BaseException:
                self._sweep, self._sweep_wanted = None, True
                raise
        else:
            return False
        return True

    def _every_thread(self) -> Iterator[None]:
        self._done = self._total = 0
        total = 0
        for page in self._source.all_threads():
            total += len(page)
            yield
        self._total = total
        query = "SELECT 1 FROM rows WHERE thread_id = ? AND sweep = ?"
        for page in self._source.all_threads():
            for thread_id in page:
                if not self._rows.execute(query, (thread_id, self._sweeps)).fetchone():
                    self._refresh(thread_id)
                self._done = min(self._done + 1, total)
                yield
        gone = self._rows.execute("DELETE FROM rows WHERE sweep < ?", (self._sweeps,))
        self.version += gone.rowcount

    def _refresh(self, thread_id: str) -> None:
        row = self._read_row(thread_id)
        if row is None:
            gone = self._rows.execute("DELETE FROM rows WHERE thread_id = ?", (thread_id,))
            self.version += gone.rowcount
            return
        summary = _storable(row.summary)
        fields = (
            row.graph and _storable(row.graph),
            INBOX_ORDER.index(row.status),
            json.dumps(row.next),
            summary,
            row.updated_at,
            row.revision,
            row.damaged,
            searchable(thread_id, summary),
        )
        old = self._rows.execute("SELECT * FROM rows WHERE thread_id = ?", (thread_id,)).fetchone()
        self.version += old is None or old[1:-1] != fields
        self._rows.execute(
            "REPLACE INTO rows VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
            (thread_id, *fields, self._sweeps),
        )

    def _select(self, columns: str, query: ThreadQuery | None, rest: str) -> list[Any]:
        query = query or ThreadQuery()
        given = {
            "graph = ?": query.graph,
            "EXISTS (SELECT 1 FROM json_each(next) WHERE value = ?)": query.node,
            "instr(folded, ?)": query.text and " ".join(query.words).casefold(),
        }
        terms = {term: _storable(value) for term, value in given.items() if value}
        ranks = ", ".join(str(INBOX_ORDER.index(status)) for status in query.statuses)
        where = " AND ".join([*terms, f"rank IN ({ranks})" if ranks else "1"])
        with self._lock:
            sql = f"SELECT {columns} FROM rows WHERE {where} {rest}"
            return self._rows.execute(sql, tuple(terms.values())).fetchall()


def _storable(text: str) -> str:
    return text.encode(errors="replace").decode()
