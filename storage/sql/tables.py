"""The tables, and every statement that both dialects run."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar, Final

from pausepoint.engine.checkpoint.threads import Status, ThreadQuery
from pausepoint.storage.compact.backend import (
    Backend,
    Bound,
    Entry,
    Head,
    Kind,
    Listed,
    node_list,
    plain_text,
)

SCHEMA: Final = (
    """CREATE TABLE pausepoint_threads (
        key {reused_never}, thread_id {text} NOT NULL UNIQUE, token BIGINT NOT NULL,
        status {text}, updated_at DOUBLE PRECISION, graph {text}, nodes {text}, search {text},
        record {blob})""",
    "CREATE INDEX pausepoint_inbox ON pausepoint_threads (status, updated_at, key)",
    """CREATE TABLE pausepoint_checkpoints (
        thread BIGINT NOT NULL, ns {text} NOT NULL, id {text} NOT NULL, data {blob} NOT NULL,
        PRIMARY KEY (thread, ns, id)) {clustered}""",
    """CREATE TABLE pausepoint_pieces (
        thread BIGINT NOT NULL, strand BIGINT NOT NULL, start BIGINT NOT NULL,
        data {blob} NOT NULL, PRIMARY KEY (thread, strand, start))""",
    """CREATE TABLE pausepoint_writes (
        thread BIGINT NOT NULL, ns {text} NOT NULL, checkpoint {text} NOT NULL,
        task {text} NOT NULL, transient INTEGER NOT NULL, data {blob} NOT NULL,
        PRIMARY KEY (thread, ns, checkpoint, task))""",
    "CREATE TABLE pausepoint_shapes (digest {blob} PRIMARY KEY, data {blob} NOT NULL)",
    """CREATE TABLE pausepoint_decisions (
        number {serial}, thread_id {text} NOT NULL, data {blob} NOT NULL, refs {blob})""",
    "CREATE INDEX pausepoint_log ON pausepoint_decisions (thread_id, number)",
)

# ?1 is the thread's key, and the fields of the change follow.
CHANGES: Final[dict[Kind, tuple[str, ...]]] = {
    "checkpoint": ("INSERT INTO pausepoint_checkpoints VALUES (?1, ?2, ?3, ?4)",),
    "piece": ("INSERT INTO pausepoint_pieces VALUES (?1, ?2, ?3, ?4)",),
    "regrow": (
        "UPDATE pausepoint_pieces SET data = ?4 WHERE thread = ?1 AND strand = ?2 AND start = ?3",
    ),
    "write": (
        """INSERT INTO pausepoint_writes VALUES (?1, ?2, ?3, ?4, ?5, ?6)
        ON CONFLICT (thread, ns, checkpoint, task)
        DO UPDATE SET transient = excluded.transient, data = excluded.data""",
    ),
    "thread": (
        """UPDATE pausepoint_threads
        SET status = ?2, updated_at = ?3, graph = ?4, nodes = ?5, search = ?6, record = ?7
        WHERE key = ?1""",
    ),
    "shape": ("INSERT INTO pausepoint_shapes VALUES (?2, ?3) ON CONFLICT DO NOTHING",),
    "decision": ("INSERT INTO pausepoint_decisions (thread_id, data, refs) VALUES (?2, ?3, ?4)",),
    "drop_transient": (
        """DELETE FROM pausepoint_writes
        WHERE thread = ?1 AND ns = ?2 AND checkpoint = ?3 AND transient = 1""",
    ),
    "drop_writes": (
        "DELETE FROM pausepoint_writes WHERE thread = ?1 AND ns = ?2 AND checkpoint = ?3",
    ),
    "drop_checkpoint": (
        "DELETE FROM pausepoint_checkpoints WHERE thread = ?1 AND ns = ?2 AND id = ?3",
    ),
    "drop_pieces": (
        """DELETE FROM pausepoint_pieces
        WHERE thread = ?1 AND strand = ?2 AND start >= ?3 AND start < ?4""",
    ),
    "drop_values": ("UPDATE pausepoint_decisions SET refs = NULL WHERE thread_id = ?2",),
    "drop_history": tuple(
        f"DELETE FROM pausepoint_{table} WHERE thread = ?1"
        for table in ("checkpoints", "pieces", "writes")
    ),
    "drop_thread": ("DELETE FROM pausepoint_threads WHERE key = ?1",),
}

_ALL: Final = 2**62
_HEAD: Final = (
    "FROM pausepoint_checkpoints WHERE thread = t.key AND ns = '' ORDER BY id DESC LIMIT 1"
)
_WITH_HEAD: Final = f"""SELECT key, thread_id, token, status, record, c.id, c.data, EXISTS (
        SELECT 1 FROM pausepoint_writes WHERE thread = t.key AND ns = '' AND checkpoint = c.id)
    FROM pausepoint_threads AS t LEFT JOIN pausepoint_checkpoints AS c
        ON c.thread = t.key AND c.ns = '' AND c.id = (SELECT id {_HEAD})
    WHERE thread_id = ?1"""
# Two statements, since one that names `status` writes its index even for the same value.
_TAKE: Final = """UPDATE pausepoint_threads SET token = ?2
    WHERE thread_id = ?1 AND token = ?3 AND COALESCE(status, '') <> 'running'"""
_TAKE_CRASHED: Final = """UPDATE pausepoint_threads SET token = ?2, status = 'crashed'
    WHERE thread_id = ?1 AND token = ?3 AND status = 'running'"""


class SqlBackend(Backend):
    """Statements number their parameters as SQLite does: ?1, ?2."""

    _FIND: ClassVar[str]
    """The function that gives the place of one text in another, or 0."""

    @abstractmethod
    def _select(self, sql: str, *parameters: Any) -> list[Any]: ...

    @abstractmethod
    def _update(self, sql: str, *parameters: Any) -> int:
        """Run one statement, which need not survive a power cut, and count the rows it changed."""

    def entry(self, thread_id: str) -> Entry | None:
        rows = self._select(
            "SELECT key, token, status, record FROM pausepoint_threads WHERE thread_id = ?1",
            thread_id,
        )
        return Entry(rows[0][0], thread_id, *rows[0][1:]) if rows else None

    def head(self, thread_id: str) -> Head | None:
        rows = self._select(_WITH_HEAD, thread_id)
        return Head(Entry._make(rows[0][:5]), *rows[0][5:]) if rows else None

    def _matching(self, status: Status, query: ThreadQuery) -> tuple[str, list[Any]]:
        tests: list[tuple[str, str]] = [("status = ?", status)]
        if query.graph is not None:
            tests.append(("graph = ?", plain_text(query.graph)))
        if query.node is not None:
            tests.append((f"{self._FIND}(nodes, ?) > 0", node_list(query.node)))
        if query.text:
            tests.append(
                (f"{self._FIND}(search, ?) > 0", plain_text(" ".join(query.words).casefold()))
            )
        where = " AND ".join(test.replace("?", f"?{n}") for n, (test, _) in enumerate(tests, 1))
        return f"FROM pausepoint_threads WHERE {where}", [value for _, value in tests]

    def threads(
        self, status: Status, query: ThreadQuery, limit: int | None, offset: int
    ) -> list[Listed]:
        matching, values = self._matching(status, query)
        # The inner query skips along the index; only the page's own rows are fetched.
        rows = self._select(
            f"""SELECT thread_id, token, status, updated_at, record,
                (SELECT id {_HEAD}), (SELECT data {_HEAD})
            FROM pausepoint_threads AS t WHERE key IN (
                SELECT key {matching} ORDER BY updated_at DESC, key DESC
                LIMIT ?{len(values) + 1} OFFSET ?{len(values) + 2})
            ORDER BY updated_at DESC, key DESC""",
            *values,
            _ALL if limit is None else limit,
            offset,
        )
        return list(map(Listed._make, rows))

    def count(self, status: Status, query: ThreadQuery) -> int:
        matching, values = self._matching(status, query)
        return sum(count for (count,) in self._select(f"SELECT count(*) {matching}", *values))

    def running(self) -> list[int]:
        rows = self._select("SELECT token FROM pausepoint_threads WHERE status = 'running'")
        return [token for (token,) in rows]

    def checkpoints(
        self, key: int, ns: str | None, bound: Bound | None, limit: int
    ) -> list[tuple[str, str, bytes]]:
        where, values = "thread = ?1", list[Any]((key, limit))
        if ns is not None:
            values.append(ns)
            where += " AND ns = ?3"
        if bound:
            values.append(bound[1])
            where += f" AND id {bound[0]} ?{len(values)}"
        order = "ORDER BY id" if bound and bound[0] == ">" else "ORDER BY id DESC"
        page = f"FROM pausepoint_checkpoints WHERE {where} {order} LIMIT ?2"
        if ns is not None:
            return self._select(f"SELECT ns, id, data {page}", *values)
        # No index orders all namespaces together, so sort the keys alone.
        return self._select(
            f"""SELECT ns, id, (SELECT data FROM pausepoint_checkpoints AS c
                WHERE c.thread = ?1 AND c.ns = page.ns AND c.id = page.id)
            FROM (SELECT ns, id {page}) AS page {order}""",
            *values,
        )

    def writes(self, key: int, ns: str, low: str, high: str) -> list[tuple[str, str, int, bytes]]:
        return self._select(
            """SELECT checkpoint, task, transient, data FROM pausepoint_writes
            WHERE thread = ?1 AND ns = ?2 AND checkpoint BETWEEN ?3 AND ?4
            ORDER BY checkpoint, task""",
            *(key, ns, low, high),
        )

    def pieces(self, key: int, strand: int, start: int, stop: int) -> list[tuple[int, bytes]]:
        return self._select(
            """SELECT start, data FROM pausepoint_pieces
            WHERE thread = ?1 AND strand = ?2 AND start < ?4 AND start >= (
                SELECT max(start) FROM pausepoint_pieces
                WHERE thread = ?1 AND strand = ?2 AND start <= ?3)
            ORDER BY start""",
            *(key, strand, start, stop),
        )

    def piece_sizes(self, key: int, strand: int | None = None) -> list[tuple[int, int, int]]:
        sizes = "SELECT strand, start, length(data) FROM pausepoint_pieces WHERE thread = ?1"
        if strand is None:
            return self._select(sizes, key)
        return self._select(f"{sizes} AND strand = ?2 ORDER BY start DESC LIMIT 1", key, strand)

    def shape(self, digest: bytes) -> bytes | None:
        rows = self._select("SELECT data FROM pausepoint_shapes WHERE digest = ?1", digest)
        return rows[0][0] if rows else None

    def decisions(
        self, thread_id: str | None, before: int | None, limit: int | None, values: bool
    ) -> list[tuple[int, bytes, bytes | None]]:
        thread: Sequence[str] = () if thread_id is None else (thread_id,)
        return self._select(
            f"""SELECT number, data, {"refs" if values else "NULL"} FROM pausepoint_decisions
            WHERE number < ?1 {"AND thread_id = ?3" if thread else ""}
            ORDER BY number DESC LIMIT ?2""",
            _ALL if before is None else before,
            _ALL if limit is None else limit,
            *thread,
        )

    def take(self, thread_id: str, previous: int | None, token: int) -> bool:
        if previous is None:
            add = """INSERT INTO pausepoint_threads (thread_id, token) VALUES (?1, ?2)
                ON CONFLICT DO NOTHING"""
            return self._update(add, thread_id, token) == 1
        swap = thread_id, token, previous
        return bool(self._update(_TAKE, *swap) or self._update(_TAKE_CRASHED, *swap))
