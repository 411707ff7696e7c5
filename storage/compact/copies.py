"""Selecting part of a thread's history: to copy it, or to drop the rest."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Collection, Iterable, Iterator
from itertools import chain
from typing import TypeAlias

from pausepoint.engine.constants import NS_SEPARATOR
from pausepoint.engine.errors import DamagedDataError
from pausepoint.storage.compact.backend import (
    Backend,
    Change,
    DropCheckpoint,
    DropPieces,
    DropWrites,
    Entry,
    PutCheckpoint,
    PutPiece,
    PutWrites,
    StoredCheckpoint,
)
from pausepoint.storage.compact.reader import Found, ThreadReader
from pausepoint.storage.compact.ropes import ranges
from pausepoint.storage.compact.strands import pieces_for
from pausepoint.storage.format import SEAL_SIZE, CheckpointRow, LogValues, Ref
from pausepoint.storage.lineage import Link, Place, past_of

Span: TypeAlias = tuple[int, int]


def used_spans(refs: Iterable[Ref | None]) -> dict[int, list[Span]]:
    """The ranges of each strand that some values use, in order and apart from each other."""
    longest: dict[tuple[int, int], int] = {}
    for strand, start, stop in ranges(refs):
        if stop > longest.get((strand, start), 0):
            longest[strand, start] = stop
    used: dict[int, list[Span]] = {}
    for (strand, start), stop in sorted(longest.items()):
        spans = used.setdefault(strand, [])
        if spans and start <= spans[-1][1]:
            spans[-1] = spans[-1][0], max(stop, spans[-1][1])
        else:
            spans.append((start, stop))
    return used


def _new_pieces(reader: ThreadReader, strand: int, spans: Iterable[Span]) -> Iterator[PutPiece]:
    """Pieces for just these bytes: a stored one may also hold text that is to be left behind."""
    for start, stop in spans:
        yield from pieces_for(strand, start, reader.read_bytes([[strand, start, stop]]))


def _refs_of(rows: Iterable[StoredCheckpoint]) -> Iterator[Ref | None]:
    for row in rows:
        yield from CheckpointRow.read(*row).refs()


def _link(stored: StoredCheckpoint) -> Link:
    row = CheckpointRow.read(*stored)
    return Link(stored[0], stored[1], row.parent, (row.parents or {}).get(""))


def logged_refs(reader: ThreadReader) -> Iterator[Ref]:
    """The values in a thread's log, which share bytes with its checkpoints."""
    for entry in reader.backend.log_entries(reader.thread_id, None, None, values=True):
        if entry.values is not None:
            values = LogValues.read(entry.values, f"Log entry {entry.number}")
            yield from values.before + values.after


# Copying


def copy_rows(
    reader: ThreadReader, rows: list[StoredCheckpoint], also: Iterable[Ref] = ()
) -> list[PutPiece | PutCheckpoint | PutWrites]:
    """What stores these rows, newest first, in another thread, and the bytes of `also` too."""
    changes: list[PutPiece | PutCheckpoint | PutWrites] = []
    for strand, spans in used_spans(chain(_refs_of(rows), also)).items():
        changes += _new_pieces(reader, strand, spans)
    writes = reader.writes_of(rows)
    for ns, checkpoint_id, data in reversed(rows):
        changes.append(PutCheckpoint(ns, checkpoint_id, data))
        changes += [PutWrites(ns, *each) for each in writes.get((ns, checkpoint_id), ())]
    return changes


def copy_past(backend: Backend, source: Entry, checkpoint_id: str) -> list[Change]:
    """What stores a root checkpoint of another thread, with all that led to it."""
    try:
        return _copy_past(ThreadReader(backend, source), checkpoint_id)
    except DamagedDataError:  # The source is not claimed, so it may just have been pruned.
        return _copy_past(ThreadReader(backend, source), checkpoint_id)


def _copy_past(reader: ThreadReader, checkpoint_id: str) -> list[Change]:
    rows = reader.all_rows()
    past = past_of(map(_link, rows), reader.thread_id, checkpoint_id)
    rows = [row for row in rows if row[:2] in past]
    changes: list[Change] = [*copy_rows(reader, rows)]
    reader.require_unpruned(rows)
    return changes


# Trimming


def last_rows(rows: list[StoredCheckpoint], count: int) -> set[Place]:
    """The newest root rows, and the subgraph rows that they can still resume or show."""
    roots = [row for row in rows if not row[0]][:count]
    notes = (CheckpointRow.read(*row).notes for row in roots)
    tasks = {task for each in notes for task in each.get("task_ids", {}).values()}
    kept = {("", checkpoint_id) for _, checkpoint_id, _ in roots}
    namespaces = set()
    for link in (_link(row) for row in rows if row[0]):
        _, colon, task = link.ns.partition(NS_SEPARATOR)[0].rpartition(":")
        # A subgraph with its own memory has no task in its name, and goes on from its newest.
        is_remembered = not colon and link.ns not in namespaces
        if is_remembered or task in tasks or ("", link.root_id) in kept:
            kept.add((link.ns, link.id))
        namespaces.add(link.ns)
    return kept


def keep_only(
    reader: ThreadReader, rows: list[StoredCheckpoint], kept: Collection[Place]
) -> list[Change]:
    """Drop all other rows, with their writes and bytes."""
    changes: list[Change] = []
    refs: list[Ref | None] = [*logged_refs(reader)]
    writes = reader.writes_of(rows)
    for ns, checkpoint_id, sealed in rows:
        if (ns, checkpoint_id) not in kept:
            changes.append(DropCheckpoint(ns, checkpoint_id))
            if (ns, checkpoint_id) in writes:
                changes.append(DropWrites(ns, checkpoint_id))
            continue
        row = CheckpointRow.read(ns, checkpoint_id, sealed)
        if row.parent and (ns, row.parent) not in kept:
            row = _as_first(reader, Found(ns, checkpoint_id, row))
            changes.append(DropCheckpoint(ns, checkpoint_id))
            changes.append(PutCheckpoint(ns, checkpoint_id, row.pack(ns, checkpoint_id, 0)))
        refs += row.refs()
    return [*changes, *_drop_unused_bytes(reader, used_spans(refs))]


def _as_first(reader: ThreadReader, found: Found) -> CheckpointRow:
    """A row that loses its parent becomes a keyframe."""
    metadata, channels, seen = reader.fold(found)
    return found.row._replace(parent=None, depth=0, metadata=metadata, channels=channels, seen=seen)


def _drop_unused_bytes(reader: ThreadReader, used: dict[int, list[Span]]) -> Iterator[Change]:
    for strand, start, size in reader.backend.piece_sizes(reader.key):
        stop, spans = start + size - SEAL_SIZE, used.get(strand, [])
        near = spans[max(bisect_left(spans, (start,)) - 1, 0) : bisect_left(spans, (stop,))]
        needed = [(max(low, start), min(high, stop)) for low, high in near if high > start]
        if needed != [(start, stop)]:
            yield DropPieces(strand, start, start + 1)
            yield from _new_pieces(reader, strand, needed)
