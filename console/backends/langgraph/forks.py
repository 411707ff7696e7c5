"""Copying a checkpoint and its past to a new thread. No id depends on the thread's."""

from __future__ import annotations

from typing import Any

from pausepoint.console.backends.langgraph.checkpointers import Proxy
from pausepoint.console.backends.langgraph.staging import writes_by_task
from pausepoint.engine.checkpoint.records import checkpoint_config
from pausepoint.storage.langgraph import LangGraphReader, StoredCheckpoint


def copy_thread(
    reader: LangGraphReader, saver: Proxy, start: StoredCheckpoint, to: str, *, is_head: bool
) -> None:
    """Copy a root checkpoint, its ancestors and their subgraphs."""
    lineage: dict[str, StoredCheckpoint] = {}
    stored: StoredCheckpoint | None = start
    while stored and stored.id not in lineage:
        lineage[stored.id], parent = stored, stored.parent_id
        stored = reader.load(start.thread_id, "", parent, outline=True) if parent else None
    # What came of an older checkpoint is no part of the copy, which does that step afresh.
    begun = lineage.keys() - (() if is_head else (start.id,))
    for ns, checkpoint_id in reader.checkpoint_ids(start.thread_id):
        inner = reader.load(start.thread_id, ns, checkpoint_id, outline=True) if ns else None
        if inner and inner.metadata["parents"].get("") in begun:
            _copy(saver, inner, to, with_writes=True)
    # The newest root checkpoint goes in before the others, so that no older one is ever the head.
    for each in lineage.values():
        _copy(saver, each, to, with_writes=each.id in begun)


def _copy(saver: Proxy, stored: StoredCheckpoint, to: str, *, with_writes: bool) -> None:
    saved: Any = saver.get_tuple(checkpoint_config(stored.thread_id, stored.ns, stored.id))
    paths = {write.task_id: write.task_path for write in stored.writes}
    config = checkpoint_config(to, stored.ns, stored.id)
    for task, writes in writes_by_task(saved).items() if with_writes else ():
        saver.put_writes(config, writes, task, paths.get(task, ""))
    parent = checkpoint_config(to, stored.ns, stored.parent_id)
    saver.put(parent, saved.checkpoint, saved.metadata, saved.checkpoint["channel_versions"])
