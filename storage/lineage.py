"""Checkpoints as a family tree: how a config names one, and which of them belong together."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from typing import Any, TypeAlias

from pausepoint.engine.checkpoint.records import CheckpointTuple, HistoryEntry, NodeUsage, Source
from pausepoint.engine.constants import Config, is_internal
from pausepoint.engine.tuples import NamedTuple
from pausepoint.storage.errors import no_checkpoint

Place: TypeAlias = tuple[str, str]
"""A namespace and a checkpoint id."""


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
    nodes: dict[str, None] = {}
    keys: dict[str, None] = {}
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


class Link(NamedTuple):
    """Where a checkpoint stands in its thread."""

    ns: str
    id: str
    parent_id: str | None
    root_id: str | None
    """For a subgraph's checkpoint, the root checkpoint that it ran under."""


def past_of(links: Iterable[Link], thread_id: str, checkpoint_id: str) -> set[Place]:
    """A root checkpoint, its ancestors and the subgraph checkpoints under them."""
    known = {(link.ns, link.id): link for link in links}
    if ("", checkpoint_id) not in known:
        raise no_checkpoint(thread_id, checkpoint_id)
    past: set[Place] = set()

    def take(link: Link | None) -> None:
        while link and (link.ns, link.id) not in past:
            past.add((link.ns, link.id))
            link = known.get((link.ns, link.parent_id or ""))

    take(known["", checkpoint_id])
    for link in known.values():
        if link.ns and ("", link.root_id) in past:
            take(link)
    return past
