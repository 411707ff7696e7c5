"""`put` and `put_writes` on a built-in saver, for callers other than the engine."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import datetime
from typing import Any

from pausepoint.engine.checkpoint.records import (
    Checkpoint,
    CheckpointMetadata,
    CheckpointTuple,
    Write,
    checkpoint_config,
)
from pausepoint.engine.checkpoint.session import Session
from pausepoint.engine.checkpoint.writer import NamespaceWriter, Prepared, Step, TaskWrites
from pausepoint.engine.constants import Config
from pausepoint.engine.errors import StorageError
from pausepoint.storage.errors import no_checkpoint
from pausepoint.storage.lineage import address, entry_of
from pausepoint.storage.threads import implied_thread


def put(
    session: Session, config: Config, checkpoint: Checkpoint, metadata: CheckpointMetadata
) -> Config:
    thread_id, ns, parent_id = address(config)
    saved = CheckpointTuple(
        checkpoint_config(thread_id, ns, checkpoint["id"]), checkpoint, metadata
    )
    if session.writer(ns).load(saved.id):
        raise StorageError(
            f"Thread {thread_id!r} already has checkpoint {saved.id!r}, and "
            "history is never rewritten. Nothing was changed. Use a new id."
        )
    writer = session.writer(ns)
    parent = writer.load(parent_id) if parent_id else None
    if parent_id and not parent:
        raise no_checkpoint(thread_id, parent_id)
    parts = [prepare_whole(writer, saved, parent)]
    if not ns and (not session.thread or session.thread.checkpoint_id < saved.id):
        record = implied_thread(thread_id, entry_of(saved), session.thread)
        parts.append(session.prepare_thread(record))
    session.commit(parts)
    return saved.config


def put_writes(session: Session, config: Config, writes: Sequence[Write], task_id: str) -> None:
    thread_id, ns, checkpoint_id = address(config)
    writer = session.writer(ns)
    if not writer.load(checkpoint_id):
        raise no_checkpoint(thread_id, str(checkpoint_id))
    session.commit([writer.prepare_writes([TaskWrites(task_id, [*writes], transient=False)])])


def prepare_whole(
    writer: NamespaceWriter, saved: CheckpointTuple, parent: CheckpointTuple | None
) -> Prepared:
    """Prepare a whole checkpoint as a step from `parent`, at which the writer stands."""
    checkpoint = saved.checkpoint
    metadata: dict[str, Any] = dict(saved.metadata)
    old: Any = parent.checkpoint if parent else {}
    mutated = writer.mutated_in_place(checkpoint["channel_values"])
    step = Step(
        id=saved.id,
        ts=datetime.fromisoformat(checkpoint["ts"]).timestamp(),
        source=metadata.pop("source", None),
        step=metadata.pop("step", None),
        metadata=metadata,
        values=checkpoint["channel_values"],
        versions=checkpoint["channel_versions"],
        seen=checkpoint["versions_seen"],
        changed=dict.fromkeys([*mutated, *_emptied_or_renumbered(old, checkpoint)]),
        seen_changed=dict.fromkeys(old.get("versions_seen", ())) | checkpoint["versions_seen"],
        sends=checkpoint.get("pending_sends", []),
        triggered=checkpoint.get("triggered", []),
        results=checkpoint.get("results", []),
        notes=checkpoint.get("notes", {}),
        trusted=(),
    )
    return writer.prepare(step)


def _emptied_or_renumbered(old: Any, new: Checkpoint) -> list[str]:
    before, after = old.get("channel_versions", {}), new["channel_versions"]
    emptied = [name for name in old.get("channel_values", ()) if name not in new["channel_values"]]
    return emptied + [name for name in [*after, *before] if after.get(name) != before.get(name)]
