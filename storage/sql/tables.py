"""The backend that both SQL dialects share."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Collection, Sequence
from typing import Any, ClassVar, Final, Protocol

from pausepoint.engine.checkpoint.team import Job
from pausepoint.storage.compact.backend import (
    FORMAT_VERSION,
    AddLogEntry,
    Backend,
    Bound,
    Entry,
    Head,
    Listed,
    PieceSize,
    StoredCheckpoint,
    StoredLogEntry,
    StoredPiece,
    StoredWrites,
    TeamKind,
    new_token,
    read_rules,
)
from pausepoint.storage.compact.listing import AT_ONCE, JOBS, Listing, Order, Selection, TermRange
from pausepoint.storage.errors import held_by_old_release
from pausepoint.storage.sql import search
from pausepoint.storage.sql.changes import put_thread, statements
from pausepoint.storage.sql.items import NO_LIMIT, SqlItems

_FEW: Final = 1000
"""Sorting this many matches is as quick as finding a page of them among 100,000 in order."""

# No join: PostgreSQL would keep a plan that it made for empty tables, and read every checkpoint.
_WITH_HEAD: Final = f"""SELECT key, thread_id, token, status, record, {{}},
        {search.HEAD_ID}, {search.HEAD_DATA}, EXISTS (SELECT 1 FROM pausepoint_writes
            WHERE thread = t.key AND ns = '' AND checkpoint = {search.HEAD_ID} LIMIT 1 OFFSET 0),
        {{}}
    FROM pausepoint_threads AS t WHERE thread_id = ?"""
_HEAD: Final = _WITH_HEAD.format("NULL", "NULL")
_HEAD_FOR_CLAIM: Final = _WITH_HEAD.format(
    "proposal", "(SELECT data FROM pausepoint_team WHERE kind = 'rules' AND name = '')"
)

_SERVED: Final = "graph IN (SELECT name FROM pausepoint_team WHERE kind = 'graph')"
_DUE_AT_ONCE: Final = f"updated_at + {AT_ONCE}"
CRASHED: Final = f"status = 'crashed', notify_due = CASE WHEN {_SERVED} THEN {_DUE_AT_ONCE} END"
"""The assignments for a `running` thread whose claim is dead."""

_PUT_TEAM_ROW: Final = """INSERT INTO pausepoint_team VALUES (?, ?, ?)
    ON CONFLICT (kind, name) DO UPDATE SET data = excluded.data"""


class Transaction(Protocol):
    def execute(self, sql: str, parameters: Sequence[Any] = ..., /) -> Any:
        """Gives a cursor."""


def _make_due(job: Job) -> str:
    """The statement that gives a job to the threads that should have it, to be narrowed by AND."""
    statuses = ", ".join(f"'{status}'" for status in JOBS[job])
    return f"UPDATE pausepoint_threads SET {job}_due = {_DUE_AT_ONCE} WHERE status IN ({statuses})"


class SqlBackend(Backend):
    _FIND: ClassVar[str]
    """The function that gives the place of one text in another, or 0."""
    PLACE_IN_DATA: ClassVar[str]
    """The same for some bytes in the column `data`, as an expression."""

    @abstractmethod
    def select(self, sql: str, *parameters: Any) -> list[Any]:
        """No rows, if the database has not been set up."""

    @abstractmethod
    def update(self, sql: str, *parameters: Any, durable: bool = False) -> int:
        """Run one statement, and count the rows that it changed."""

    @abstractmethod
    def _exclusively(self, work: Callable[[Transaction], Any]) -> Any:
        """Run a durable transaction, during which no thread's row changes otherwise."""

    @abstractmethod
    def _add_terms(self, transaction: Transaction, key: int, listing: Listing) -> None: ...

    @abstractmethod
    def _has_old_claims(self, transaction: Transaction) -> bool:
        """Whether a 0.1.0 process holds a thread."""

    @abstractmethod
    def _format_within(self, transaction: Transaction) -> int | None: ...

    @abstractmethod
    def _upgrade_tables(self, transaction: Transaction) -> None: ...

    def _search(self, sql: str, *parameters: Any) -> list[Any]:
        """`select`, for a query whose best plan depends on its values."""
        return self.select(sql, *parameters)

    def is_current(self) -> bool:
        return self.stored_format() == FORMAT_VERSION

    @property
    def items(self) -> SqlItems:
        return SqlItems(self)

    def _migrate(self) -> None:
        """Proposals are derived beforehand, so that the one transaction is short."""
        from pausepoint.storage.compact.migration import PausedThreads

        def is_needed(transaction: Transaction) -> bool:
            if self._format_within(transaction) == FORMAT_VERSION:
                return False
            if self._has_old_claims(transaction):
                raise held_by_old_release(self.location)
            return True

        def migrate(transaction: Transaction) -> None:
            if not is_needed(transaction):
                return
            now = "SELECT thread_id, record, key FROM pausepoint_threads WHERE status = 'paused'"
            rows = transaction.execute(now).fetchall()
            if {thread_id: record for thread_id, record, _ in rows} != paused.records:
                return
            self._upgrade_tables(transaction)
            for thread_id, _, key in rows:
                if change := paused.migrated.get(thread_id):
                    transaction.execute(*put_thread(key, change))
                    self._add_terms(transaction, key, change.listing)

        paused = PausedThreads(self)
        while self._exclusively(is_needed):
            paused.read()
            self._exclusively(migrate)

    # One thread.

    def entry(self, thread_id: str, with_proposal: bool = False) -> Entry | None:
        proposal = "proposal" if with_proposal and self.is_current() else "NULL"
        rows = self.select(
            f"""SELECT key, thread_id, token, status, record, {proposal} FROM pausepoint_threads
            WHERE thread_id = ?""",
            thread_id,
        )
        return Entry._make(rows[0]) if rows else None

    def head(self, thread_id: str, for_claim: bool = False) -> Head | None:
        for row in self.select(_HEAD_FOR_CLAIM if for_claim else _HEAD, thread_id):
            head_id, data, has_writes, rules = row[6:]
            return Head(Entry._make(row[:6]), head_id, data, has_writes, read_rules(rules))
        return None

    def checkpoints(
        self, key: int, ns: str | None, bound: Bound | None, limit: int
    ) -> list[StoredCheckpoint]:
        where, values = "thread = ?", list[Any]((key,))
        if ns is not None:
            values.append(ns)
            where += " AND ns = ?"
        if bound:
            values.append(bound[1])
            where += f" AND id {bound[0]} ?"
        order = "ORDER BY id" if bound and bound[0] == ">" else "ORDER BY id DESC"
        page = f"FROM pausepoint_checkpoints WHERE {where} {order} LIMIT ?"
        sql = f"SELECT ns, id, data {page}"
        if ns is None:
            # No index orders all namespaces together, so sort the keys alone.
            sql = f"""SELECT ns, id, (SELECT data FROM pausepoint_checkpoints AS c
                    WHERE c.thread = page.thread AND c.ns = page.ns AND c.id = page.id)
                FROM (SELECT thread, ns, id {page}) AS page {order}"""
        return [*map(StoredCheckpoint._make, self.select(sql, *values, limit))]

    def writes(self, key: int, ns: str, low: str, high: str) -> list[StoredWrites]:
        sql = """SELECT checkpoint, task, transient, data FROM pausepoint_writes
            WHERE thread = ? AND ns = ? AND checkpoint BETWEEN ? AND ? ORDER BY checkpoint, task"""
        return [*map(StoredWrites._make, self.select(sql, key, ns, low, high))]

    def pieces(self, key: int, strand: int, start: int, stop: int) -> list[StoredPiece]:
        sql = """SELECT start, data FROM pausepoint_pieces
            WHERE thread = ? AND strand = ? AND start < ? AND start >= (
                SELECT max(start) FROM pausepoint_pieces
                WHERE thread = ? AND strand = ? AND start <= ?)
            ORDER BY start"""
        return [*map(StoredPiece._make, self.select(sql, key, strand, stop, key, strand, start))]

    def piece_sizes(self, key: int, strand: int | None = None) -> list[PieceSize]:
        sql = "SELECT strand, start, length(data) FROM pausepoint_pieces WHERE thread = ?"
        if strand is None:
            rows = self.select(sql, key)
        else:
            rows = self.select(f"{sql} AND strand = ? ORDER BY start DESC LIMIT 1", key, strand)
        return [*map(PieceSize._make, rows)]

    def shape(self, digest: bytes) -> bytes | None:
        rows = self.select("SELECT data FROM pausepoint_shapes WHERE digest = ?", digest)
        return rows[0][0] if rows else None

    def log_entries(
        self, thread_id: str | None, before: int | None, limit: int | None, values: bool
    ) -> list[StoredLogEntry]:
        thread: Sequence[str] = () if thread_id is None else (thread_id,)
        rows = self.select(
            f"""SELECT number, data, {"refs" if values else "NULL"},
                {"summary, outcome" if self.is_current() else "NULL, NULL"}, refs IS NULL
            FROM pausepoint_decisions WHERE {"thread_id = ? AND" if thread else ""} number < ?
            ORDER BY number DESC LIMIT ?""",
            *thread,
            NO_LIMIT if before is None else before,
            NO_LIMIT if limit is None else limit,
        )
        return [StoredLogEntry._make((*row[:-1], bool(row[-1]))) for row in rows]

    # The inbox.

    def _narrowest(self, selection: Selection, most: int) -> tuple[int, TermRange]:
        """Of the selection's ranges, with its size. Sizes are counted no further than `most`."""
        sized = []
        for terms in selection.has:
            sql, values = search.size_of(selection, terms, most)
            most = self._search(sql, *values)[0][0] if most else 0
            sized.append((most, terms))
        return min(sized, key=lambda pair: pair[0])

    def threads(
        self, selection: Selection, order: Order, limit: int | None, offset: int
    ) -> list[Listed]:
        start = None
        if selection.has or selection.lacks:
            if not self.is_current():
                if selection.has:
                    return []
                selection = selection._replace(lacks=())
            elif selection.has:
                size, terms = self._narrowest(selection, _FEW)
                if not size:
                    return []
                start = terms if size < _FEW else None
        sql, values = search.page(selection, order, start, self._FIND)
        rows = self._search(sql, *values, NO_LIMIT if limit is None else limit, offset)
        return [*map(Listed._make, rows)]

    def count(self, selection: Selection) -> int:
        start = None
        if (selection.has or selection.lacks) and not self.is_current():
            return 0 if selection.has else self.count(selection._replace(lacks=()))
        if selection.has:
            start = (
                self._narrowest(selection, NO_LIMIT)[1] if selection.has[1:] else selection.has[0]
            )
        sql, values = search.count(selection, start, self._FIND)
        return sum(count for (count,) in self._search(sql, *values))

    def running(self) -> list[int]:
        rows = self.select("SELECT token FROM pausepoint_threads WHERE status = 'running'")
        return [token for (token,) in rows]

    def mark_crashed(self, thread_id: str, token: int) -> None:
        # With another token in the row, a holder that only lost its lock can store nothing more.
        sql = f"""UPDATE pausepoint_threads SET token = ?, {CRASHED}
            WHERE thread_id = ? AND token = ? AND status = 'running'"""
        self.update(sql, new_token(), thread_id, token)

    # Rules, workers and their jobs.

    def team_rows(self, kind: TeamKind) -> dict[str, bytes]:
        sql = "SELECT name, data FROM pausepoint_team WHERE kind = ?"
        return dict(self.select(sql, kind)) if self.is_current() else {}

    def put_team_row(self, kind: TeamKind, name: str, data: bytes | None) -> None:
        def add_graph(transaction: Transaction) -> None:
            transaction.execute(_PUT_TEAM_ROW, (kind, name, data))
            for job in ("judge", "notify"):
                transaction.execute(f"{_make_due(job)} AND graph = ?", (name,))

        if data is None:
            sql = "DELETE FROM pausepoint_team WHERE kind = ? AND name = ?"
            self.update(sql, kind, name, durable=True)
        elif kind == "graph" and name not in self.team_rows(kind):
            self._exclusively(add_graph)
        else:
            self.update(_PUT_TEAM_ROW, kind, name, data, durable=True)

    def put_rules(self, data: bytes, entry: AddLogEntry) -> None:
        def put(transaction: Transaction) -> None:
            transaction.execute(_PUT_TEAM_ROW, ("rules", "", data))
            for statement in statements(0, entry):
                transaction.execute(*statement)
            transaction.execute(f"{_make_due('judge')} AND {_SERVED}")

        self._exclusively(put)

    def due(self, job: Job, graphs: Collection[str], now: float, limit: int) -> list[Listed]:
        if not self.is_current():
            return []
        of_graph = f"""SELECT * FROM (SELECT key, {job}_due AS due FROM pausepoint_threads
            WHERE graph = ? AND {job}_due <= ? ORDER BY {job}_due LIMIT ?) jobs"""
        rows = self.select(
            f"""SELECT {search.LISTED}
            FROM ({" UNION ALL ".join([of_graph] * len(graphs))} ORDER BY due LIMIT ?) page
            CROSS JOIN pausepoint_threads t WHERE t.key = page.key ORDER BY page.due""",
            *(value for graph in graphs for value in (graph, now, limit)),
            limit,
        )
        return [*map(Listed._make, rows)]

    def reschedule(self, job: Job, entry: Entry, until: float | None, due_by: float | None) -> bool:
        sql = f"UPDATE pausepoint_threads SET {job}_due = ? WHERE key = ? AND record = ?"
        if due_by is None:
            return bool(self.update(sql, until, entry.key, entry.record))
        sql += f" AND {job}_due <= ?"
        return bool(self.update(sql, until, entry.key, entry.record, due_by))
