"""Checkpoints as a family tree: how a config names one, and which of them belong together."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from pausepoint.engine.checkpoint.records import CheckpointTuple, HistoryEntry
from pausepoint.engine.constants import Config, is_internal
from pausepoint.storage.errors import no_checkpoint


def address(config: Config) -> tuple[str, str, str | None]:
    """The thread, namespace and checkpoint that a config names."""
    named = config.get("configurable") or {}
    if named.get("thread_id") is None:
        raise ValueError('A saver needs a thread: pass {"configurable": {"thread_id": ...}}.')
    ns, checkpoint_id = named.get("checkpoint_ns"), named.get("checkpoint_id")
    return str(named["thread_id"]), ns or "", checkpoint_id or None


def once_each(names: Iterable[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(names))


def history_entry(saved: CheckpointTuple) -> HistoryEntry:
    from datetime import datetime

    checkpoint, metadata = saved.checkpoint, saved.metadata
    sent = [send.node for send in checkpoint.get("pending_sends", ())]
    results = checkpoint.get("results", ())
    written = once_each(key for _, _, writes in results for key, _ in writes)
    return HistoryEntry(
        address(saved.config)[1],
        saved.id,
        address(saved.parent_config)[2] if saved.parent_config else None,
        datetime.fromisoformat(checkpoint["ts"]).timestamp(),
        metadata.get("source", "update"),
        metadata.get("step", 0),
        once_each(node for _, node, _ in results),
        tuple(key for key in written if not is_internal(key)),
        once_each([*sent, *checkpoint.get("triggered", ())]),
        metadata.get("parents", {}),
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
