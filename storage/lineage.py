"""Checkpoints as a family tree: how a config names one, and which of them belong together."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from typing import Any

from pausepoint.engine.checkpoint.records import CheckpointTuple, HistoryEntry, NodeUsage, Source
from pausepoint.engine.constants import Config, is_internal
from pausepoint.storage.errors import no_checkpoint


def address(config: Config) -> tuple[str, str, str | None]:
    """The thread, namespace and checkpoint that a config names."""
    named = config.get("configurable") or {}
    if named.get("thread_id") is None:
        raise ValueError('A saver needs a thread: pass {"configurable": {"thread_id": ...}}.')
    ns, checkpoint_id = named.get("checkpoint_ns"), named.get("checkpoint_id")
    return str(named["thread_id"]), ns or "", checkpoint_id or None


def history_entry(
    ns: str,
    checkpoint_id: str,
    *,
    parent_id: str | None,
    ts: float,
    source: Source | None,
    step: int | None,
    results: Iterable[Sequence[Any]],
    pending: Iterable[str],
    parents: dict[str, str] | None,
    notes: Mapping[str, Any],
) -> HistoryEntry:
    """The one place where a history entry is made. The values in `results` are not looked at."""
    nodes, keys = {}, {}
    for _, node, writes in results:
        nodes[node] = None
        for key, _ in writes:
            if not is_internal(key):
                keys[key] = None
    return HistoryEntry(
        ns,
        checkpoint_id,
        parent_id,
        ts,
        source or "update",
        step or 0,
        tuple(nodes),
        tuple(keys),
        tuple(dict.fromkeys(pending)),
        parents or {},
        tuple([NodeUsage(*row) for row in notes["usage"]]) if "usage" in notes else (),
    )


def entry_of(saved: CheckpointTuple) -> HistoryEntry:
    checkpoint, metadata = saved.checkpoint, saved.metadata
    sent = [send.node for send in checkpoint.get("pending_sends", ())]
    return history_entry(
        address(saved.config)[1],
        saved.id,
        parent_id=address(saved.parent_config)[2] if saved.parent_config else None,
        ts=datetime.fromisoformat(checkpoint["ts"]).timestamp(),
        source=metadata.get("source"),
        step=metadata.get("step"),
        results=checkpoint.get("results", ()),
        pending=[*sent, *checkpoint.get("triggered", ())],
        parents=metadata.get("parents"),
        notes=checkpoint.get("notes", {}),
    )


def has_metadata(metadata: Any, wanted: dict[str, Any] | None) -> bool:
    return not wanted or all(metadata.get(key) == value for key, value in wanted.items())


def past_of(
    history: Sequence[HistoryEntry], thread_id: str, checkpoint_id: str
) -> list[HistoryEntry]:
    """A root checkpoint, its ancestors and the subgraph checkpoints under them, oldest first."""
    known = {(entry.ns, entry.id): entry for entry in history}
    if ("", checkpoint_id) not in known:
        raise no_checkpoint(thread_id, checkpoint_id)
    past: dict[tuple[str, str], HistoryEntry] = {}

    def take(entry: HistoryEntry | None) -> None:
        while entry and (entry.ns, entry.id) not in past:
            past[entry.ns, entry.id] = entry
            entry = known.get((entry.ns, entry.parent_id or ""))

    take(known["", checkpoint_id])
    for entry in history:
        if entry.ns and ("", entry.parents.get("")) in past:
            take(entry)
    return sorted(past.values(), key=lambda entry: entry.id)
