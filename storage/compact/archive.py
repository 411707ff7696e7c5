"""A stored thread as an `Archive`, and an archive from anywhere as changes to a new thread."""

from __future__ import annotations

from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator
from itertools import takewhile
from typing import Final

from pausepoint.engine.checkpoint.records import HistoryEntry
from pausepoint.engine.checkpoint.threads import Decision, Thread
from pausepoint.engine.errors import DamagedDataError
from pausepoint.storage.codec import MAX_BYTES, decode, encode
from pausepoint.storage.compact.backend import (
    AddLogEntry,
    Change,
    PutCheckpoint,
    PutWrites,
    StoredLogEntry,
)
from pausepoint.storage.compact.copies import logged_refs, used_spans
from pausepoint.storage.compact.listing import is_plain_text
from pausepoint.storage.compact.reader import ThreadReader
from pausepoint.storage.compact.ropes import LONGEST_ROPE, length, ranges
from pausepoint.storage.compact.strands import pieces_for
from pausepoint.storage.declared import has_type
from pausepoint.storage.format import (
    DECISION,
    Archive,
    ArchivedDecision,
    BasicRecord,
    CheckpointRow,
    LogValues,
    Ref,
    StoredProposal,
    damaged,
    pack_decision,
    pack_summary,
    pack_writes,
    read_decision,
    read_writes,
    unpack_summary,
)

_LARGEST_ROW: Final = 8 * MAX_BYTES
"""What the values of one checkpoint may come to, though they share their bytes in the file."""

_YEAR_9999: Final = 253_370_764_800


def archive_of(reader: ThreadReader, thread: Thread) -> Archive:
    stored = reader.all_rows()
    rows = [(ns, name, CheckpointRow.read(ns, name, data)) for ns, name, data in reversed(stored)]
    refs = [*logged_refs(reader), *(ref for _, _, row in rows for ref in row.refs())]
    # Entries before an erased one are about an earlier thread of this id.
    log = reader.backend.log_entries(reader.thread_id, None, None, values=True)
    own_log = list(takewhile(lambda entry: not entry.erased, log))
    archive = Archive(
        record=encode(list(BasicRecord.of(thread))),
        rows=[(ns, name, row[:]) for ns, name, row in rows],
        writes=[
            (ns, name, task, int(transient), read_writes(ns, name, task, data))
            for (ns, name), tasks in reader.writes_of(stored).items()
            for _, task, transient, data in tasks
        ],
        spans=[
            (strand, start, reader.read_bytes([[strand, start, stop]]))
            for strand, spans in used_spans(refs).items()
            for start, stop in spans
        ],
        log=[_archived(entry)[:] for entry in reversed(own_log)],
    )
    reader.require_unpruned(stored)
    return archive


def _archived(entry: StoredLogEntry) -> ArchivedDecision:
    what = f"Log entry {entry.number}"
    return ArchivedDecision(
        encode(DECISION.dump(read_decision(entry.data, what))),
        *LogValues.read(entry.values, what),
        unpack_summary(entry.summary, what) if entry.summary else None,
        entry.outcome or None,
    )


def changes_for(archive: Archive, thread_id: str) -> list[Change]:
    """What stores a checked archive, but for the thread's record."""
    changes: list[Change] = [piece for span in archive.spans for piece in pieces_for(*span)]
    for ns, name, fields in archive.rows:
        row = CheckpointRow(*fields)
        is_beside_text = any(ranges(row.refs()))
        changes.append(PutCheckpoint(ns, name, row.pack(ns, name, 0 if is_beside_text else None)))
    for ns, name, task, transient, writes in archive.writes:
        changes.append(PutWrites(ns, name, task, transient, pack_writes(ns, name, task, writes)))
    return changes + [_imported(ArchivedDecision(*entry), thread_id) for entry in archive.log]


def _imported(entry: ArchivedDecision, thread_id: str) -> AddLogEntry:
    """Anyone can write a file, so the log says which of its entries it only took from one."""
    decision = DECISION.load(decode(entry.fields, build=False))
    details = {**decision.details, "imported": True}
    return AddLogEntry(
        thread_id,
        pack_decision(decision, thread_id=thread_id, details=details),
        LogValues(entry.before, entry.after, entry.payloads).pack(),
        pack_summary(entry.summary) if entry.summary else None,
        entry.outcome,
    )


# Checks. The checksum shows that a file is as it was written, but not who wrote it.


def check_archive(archive: Archive) -> Thread:
    """The thread's record, if all that the inbox, the history and the log rely on holds."""
    try:
        _require(has_type(archive, Archive))
        thread = BasicRecord(*decode(archive.record, build=False)).thread()
        _require(has_type(thread, Thread) and thread.status != "unfinished")
        _require_times(thread.created_at, thread.updated_at)
        _require_times(thread.proposal.since if thread.proposal else 0)
        _check_ropes(archive, [*_row_refs(archive), *_write_refs(archive), *_log_refs(archive)])
        _check_places(archive, thread)
    except (TypeError, ValueError, LookupError, AttributeError) as error:
        raise damaged("The archive") from error
    return thread


def _require(holds: object) -> None:
    if not holds:
        raise DamagedDataError


def _require_times(*times: float) -> None:
    _require(all(0 <= seconds < _YEAR_9999 for seconds in times))


def _row_refs(archive: Archive) -> Iterator[Ref | None]:
    """Each row must be well formed, and come after the parent that it builds on."""
    depths: dict[tuple[str, str | None], int] = {}
    for ns, name, fields in archive.rows:
        row = CheckpointRow(*fields)
        _require(has_type(row, CheckpointRow) and has_type(row.entry(ns, name), HistoryEntry))
        _require((ns, name) not in depths and (row.parent is None or (ns, row.parent) in depths))
        # Trimming makes a keyframe of a row, and leaves the depths after it as they were.
        _require(depths[ns, row.parent] < row.depth if row.depth else row.metadata)
        _require_times(row.ts)
        _require(sum(stop - start for _, start, stop in ranges(row.refs())) <= _LARGEST_ROW)
        depths[ns, name] = row.depth
        yield from row.refs()


def _write_refs(archive: Archive) -> Iterator[Ref]:
    sizes: Counter[tuple[str, str]] = Counter()
    for ns, name, _, _, writes in archive.writes:
        refs = [ref for _, ref in writes]
        sizes[ns, name] += sum(stop - start for _, start, stop in ranges(refs))
        _require(sizes[ns, name] <= _LARGEST_ROW)
        yield from refs


def _log_refs(archive: Archive) -> Iterator[Ref]:
    for entry in (ArchivedDecision(*fields) for fields in archive.log):
        _require(has_type(entry, ArchivedDecision))
        proposal = StoredProposal(entry.summary, entry.payloads).read() if entry.summary else None
        decision = DECISION.load(decode(entry.fields, build=False), proposal=proposal)
        _require(has_type(decision, Decision))
        _require_times(decision.at)
        _require(
            (len(decision.before), len(decision.after)) == (len(entry.before), len(entry.after))
        )
        yield from entry.before + entry.after


def _check_ropes(archive: Archive, refs: list[Ref | None]) -> None:
    spans = sorted((strand, start, start + len(data)) for strand, start, data in archive.spans)
    for (strand, start, stop), following in zip(spans, [*spans[1:], None], strict=False):
        _require(0 <= strand < 2**63 and 0 <= start < stop < 2**53)
        _require(following is None or following > (strand, stop))
    for ref in refs:
        _require(ref is None or has_type(ref, Ref))
        if isinstance(ref, list):
            _require(len(ref) <= LONGEST_ROPE and sum(map(length, ref)) <= MAX_BYTES)
    for strand, start, stop in ranges(refs):
        holder, low, high = spans[bisect_right(spans, (strand, start + 1)) - 1]
        _require(holder == strand and low <= start < stop <= high)


def _check_places(archive: Archive, thread: Thread) -> None:
    places = {(ns, name) for ns, name, _ in archive.rows}
    _require(not thread.checkpoint_id or ("", thread.checkpoint_id) in places)
    _require(all((ns, name) in places for ns, name, *_ in archive.writes))
    keys = [*map("".join, places), *(task for _, _, task, *_ in archive.writes)]
    _require(all(is_plain_text(key) for key in keys))
