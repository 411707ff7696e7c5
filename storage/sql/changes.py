"""The statements that apply a claimed thread's changes, in both dialects."""

from __future__ import annotations

from typing import Any, Final, TypeAlias

from pausepoint.storage.compact import backend as rows
from pausepoint.storage.compact.backend import Change, PutThread

Statement: TypeAlias = tuple[str, tuple[Any, ...]]
"""SQL with a plain `?` for each value, and those values. Python 3.12.3 warns of a numbered one."""

_IF_SERVED: Final = """(SELECT CAST(? AS DOUBLE PRECISION) FROM pausepoint_team
    WHERE kind = 'graph' AND name = ?)"""
"""A job's time if workers serve the graph, and otherwise NULL."""

_DROP_TERMS: Final = "DELETE FROM pausepoint_terms WHERE thread = ?"
_PUT_THREAD: Final = f"""UPDATE pausepoint_threads
    SET status = ?, updated_at = ?, graph = ?, nodes = ?, search = ?, record = ?, proposal = ?,
        run_due = ?, judge_due = {_IF_SERVED}, notify_due = {_IF_SERVED}
    WHERE key = ?"""

_WITH_KEY: Final[dict[type, tuple[str, ...]]] = {
    rows.PutCheckpoint: (
        "INSERT INTO pausepoint_checkpoints (thread, ns, id, data) VALUES (?, ?, ?, ?)",
    ),
    rows.PutPiece: (
        "INSERT INTO pausepoint_pieces (thread, strand, start, data) VALUES (?, ?, ?, ?)",
    ),
    rows.PutWrites: (
        """INSERT INTO pausepoint_writes VALUES (?, ?, ?, ?, ?, ?)
        ON CONFLICT (thread, ns, checkpoint, task)
        DO UPDATE SET transient = excluded.transient, data = excluded.data""",
    ),
    rows.DropTransientWrites: (
        """DELETE FROM pausepoint_writes
        WHERE thread = ? AND ns = ? AND checkpoint = ? AND transient = 1""",
    ),
    rows.DropWrites: (
        "DELETE FROM pausepoint_writes WHERE thread = ? AND ns = ? AND checkpoint = ?",
    ),
    rows.DropCheckpoint: (
        "DELETE FROM pausepoint_checkpoints WHERE thread = ? AND ns = ? AND id = ?",
    ),
    rows.DropPieces: (
        """DELETE FROM pausepoint_pieces
        WHERE thread = ? AND strand = ? AND start >= ? AND start < ?""",
    ),
    rows.DropHistory: tuple(
        f"DELETE FROM pausepoint_{table} WHERE thread = ?"
        for table in ("checkpoints", "pieces", "writes")
    ),
    rows.DropThread: (_DROP_TERMS, "DELETE FROM pausepoint_threads WHERE key = ?"),
}
"""These take the thread's key, and then the fields of the change."""

_WITHOUT_KEY: Final[dict[type, str]] = {
    rows.PutShape: "INSERT INTO pausepoint_shapes VALUES (?, ?) ON CONFLICT DO NOTHING",
    rows.AddLogEntry: """INSERT INTO pausepoint_decisions (thread_id, data, refs, summary, outcome)
        VALUES (?, ?, ?, ?, ?)""",
    rows.EraseLogValues: "UPDATE pausepoint_decisions SET refs = NULL WHERE thread_id = ?",
    rows.EraseLogSummaries: "UPDATE pausepoint_decisions SET summary = NULL WHERE thread_id = ?",
}
_EXTEND_PIECE: Final = """UPDATE pausepoint_pieces SET data = ?
    WHERE thread = ? AND strand = ? AND start = ?"""
_SET_OUTCOME: Final = """UPDATE pausepoint_decisions SET outcome = ?
    WHERE outcome = '' AND number = (SELECT number FROM pausepoint_decisions
        WHERE thread_id = ? AND outcome IS NOT NULL ORDER BY number DESC LIMIT 1)"""


def statements(key: int, change: Change) -> list[Statement]:
    """For `PutThread`, the new terms are left to the dialect, which adds them in bulk."""
    if keyed := _WITH_KEY.get(type(change)):
        return [(sql, (key, *change)) for sql in keyed]
    if isinstance(change, rows.ExtendPiece):
        return [(_EXTEND_PIECE, (change.data, key, change.strand, change.start))]
    if isinstance(change, PutThread):
        return [put_thread(key, change), (_DROP_TERMS, (key,))]
    if isinstance(change, rows.SetOutcome):
        return [(_SET_OUTCOME, (change.outcome, change.thread_id))]
    return [(_WITHOUT_KEY[type(change)], change)]


def put_thread(key: int, change: PutThread) -> Statement:
    listing = change.listing
    status, updated_at, graph, nodes, search, _ = listing
    jobs = listing.due("run"), listing.due("judge"), graph, listing.due("notify"), graph
    columns = status, updated_at, graph, nodes, search, change.record, change.proposal
    return _PUT_THREAD, (*columns, *jobs, key)
