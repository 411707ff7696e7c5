"""Selecting part of a thread's history: to copy it for a fork, or to drop the rest."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterable

from pausepoint.engine.constants import NS_SEPARATOR
from pausepoint.engine.errors import DamagedDataError
from pausepoint.storage.compact.backend import Backend, Change, Entry
from pausepoint.storage.compact.chain import Chain
from pausepoint.storage.compact.ropes import ranges
from pausepoint.storage.compact.rows import SEAL_SIZE, Ref, Row, unpack
from pausepoint.storage.compact.strands import add_pieces
from pausepoint.storage.lineage import past_of

Rows = dict[tuple[str, str], Row]


def read_rows(chain: Chain) -> Rows:
    """Every row of a thread, newest first."""
    return {
        (ns, checkpoint_id): Row.read(ns, checkpoint_id, sealed)
        for page in chain.pages(None, size=1024)
        for ns, checkpoint_id, sealed in page
    }


def _used(refs: Iterable[Ref | None]) -> dict[int, list[tuple[int, int]]]:
    """The ranges of each strand that some values spell, in order and apart from each other."""
    used: dict[int, list[tuple[int, int]]] = {}
    for strand, start, stop in sorted(ranges(refs)):
        spans = used.setdefault(strand, [])
        if spans and start <= spans[-1][1]:
            spans[-1] = spans[-1][0], max(stop, spans[-1][1])
        else:
            spans.append((start, stop))
    return used


def _store_again(
    chain: Chain, strand: int, spans: Iterable[tuple[int, int]], changes: list[Change]
) -> None:
    """Store just these bytes: a piece may also hold text that is to be left behind."""
    for start, stop in spans:
        add_pieces(changes, strand, start, chain.spell([[strand, start, stop]]))


def copy_past(backend: Backend, source: Entry, checkpoint_id: str) -> list[Change]:
    try:
        return _copy(backend, source, checkpoint_id)
    except DamagedDataError:  # The source is not claimed, so it may just have been pruned.
        return _copy(backend, source, checkpoint_id)


def _copy(backend: Backend, source: Entry, checkpoint_id: str) -> list[Change]:
    chain = Chain(backend, source.thread_id, source.key)
    rows = read_rows(chain)
    history = [row.entry(*name) for name, row in rows.items()]
    past = {
        (e.ns, e.id): rows[e.ns, e.id] for e in past_of(history, source.thread_id, checkpoint_id)
    }
    changes: list[Change] = []
    for strand, used in _used(ref for row in past.values() for ref in row.refs()).items():
        _store_again(chain, strand, used, changes)
    spans: dict[str, tuple[str, str]] = {}
    for (ns, name), row in past.items():
        changes.append(("checkpoint", (ns, name, row.pack(ns, name, 0))))
        spans[ns] = spans.get(ns, (name,))[0], name
    for ns, (low, high) in spans.items():
        writes = backend.writes(source.key, ns, low, high)
        changes += [("write", (ns, *write)) for write in writes if (ns, write[0]) in past]
    # Pruning drops rows along with their writes, so this notices it.
    if not all(chain.find("", name) for name in spans[""]):
        return copy_past(backend, source, checkpoint_id)
    return changes


def last_rows(rows: Rows, count: int) -> Rows:
    """The newest root rows, and the subgraph rows that they can still resume or show."""
    roots = [name for ns, name in rows if not ns][:count]
    tasks = {task for name in roots for task in rows["", name].notes.get("task_ids", {}).values()}
    kept_roots, namespaces, kept = set(roots), set(), {}
    for (ns, name), row in rows.items():
        if not ns:
            keep = name in kept_roots
        else:
            _, colon, task = ns.partition(NS_SEPARATOR)[0].rpartition(":")
            # A subgraph with its own memory has no task in its name, and goes on from its newest.
            remembered = not colon and ns not in namespaces
            keep = remembered or task in tasks or (row.parents or {}).get("") in kept_roots
            namespaces.add(ns)
        if keep:
            kept[ns, name] = row
    return kept


def keep_only(chain: Chain, rows: Rows, kept: Rows) -> list[Change]:
    """Drop all other rows. One that loses its parent becomes a keyframe."""
    changes: list[Change] = []
    refs: list[Ref | None] = []
    for (ns, name), row in rows.items():
        if (ns, name) not in kept:
            changes += [("drop_checkpoint", (ns, name)), ("drop_writes", (ns, name))]
            continue
        if row.parent and (ns, row.parent) not in kept:
            frame = chain.frame((ns, name, row))
            row = row._replace(parent=None, depth=0, **frame._asdict())
            changes.append(("drop_checkpoint", (ns, name)))
            changes.append(("checkpoint", (ns, name, row.pack(ns, name, 0))))
        refs += row.refs()
    for number, _, sealed in chain.backend.decisions(chain.thread_id, None, None, values=True):
        if sealed is not None:
            before, after = unpack("values", sealed, f"Log entry {number}")
            refs += before + after
    used = _used(refs)
    for strand, start, size in chain.backend.piece_sizes(chain.key):
        stop, spans = start + size - SEAL_SIZE, used.get(strand, [])
        near = spans[max(bisect_left(spans, (start,)) - 1, 0) : bisect_left(spans, (stop,))]
        needed = [(max(low, start), min(high, stop)) for low, high in near if high > start]
        if needed != [(start, stop)]:
            changes.append(("drop_pieces", (strand, start, start + 1)))
            _store_again(chain, strand, needed, changes)
    return changes
