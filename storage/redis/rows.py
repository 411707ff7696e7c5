"""The names of a thread's rows, and its changes as `scripts.COMMIT` takes them."""

from __future__ import annotations

from typing import Any, Final, assert_never

from pausepoint.storage.compact import backend as rows
from pausepoint.storage.redis.search import listing_words

LAST: Final = b"\xff"
"""Sorts after any UTF-8."""


def row_name(kind: str, *parts: str) -> bytes:
    """Kinds: c a checkpoint, a the same by id alone, w a task's writes."""
    return (kind + "\0".join(parts)).encode()


def piece_name(strand: int, start: int) -> bytes:
    return b"p%016x%016x" % (strand, start)


def log_words(entry: rows.AddLogEntry) -> list[Any]:
    return [entry.thread_id, entry.data, entry.values, entry.summary or ""]


def words(change: rows.Change) -> list[Any]:
    match change:
        case rows.PutCheckpoint(ns, name, data):
            return ["set", row_name("c", ns, name), data, "set", row_name("a", name, ns), ""]
        case rows.PutPiece(strand, start, data) | rows.ExtendPiece(strand, start, data):
            return ["set", piece_name(strand, start), data]
        case rows.PutWrites(ns, name, task_id, transient, data):
            return ["set", row_name("w", ns, name, task_id), b"%d%b" % (transient, data)]
        case rows.PutThread(record, proposal, listing):
            return ["thread", *listing_words(listing), record, proposal or ""]
        case rows.PutShape(digest, data):
            return ["shape", digest, data]
        case rows.AddLogEntry(outcome=outcome):
            return ["log", *log_words(change), "-" if outcome is None else outcome]
        case rows.SetOutcome(outcome=status):
            return ["outcome", status]
        case rows.EraseLogValues(thread_id):
            return ["erase", "refs", thread_id]
        case rows.EraseLogSummaries(thread_id):
            return ["erase", "summaries", thread_id]
        case rows.DropTransientWrites(ns, name) | rows.DropWrites(ns, name):
            under, mark = (
                row_name("w", ns, name, ""),
                "" if type(change) is rows.DropWrites else "1",
            )
            return ["remove_range", under, under + LAST, mark]
        case rows.DropCheckpoint(ns, name):
            return ["remove", row_name("c", ns, name), "remove", row_name("a", name, ns)]
        case rows.DropPieces(strand, start, stop):
            return ["remove_range", piece_name(strand, start), piece_name(strand, stop), ""]
        case rows.DropHistory():
            return ["drop_history"]
        case rows.DropThread():
            return ["drop_thread"]
        case _:
            assert_never(change)
