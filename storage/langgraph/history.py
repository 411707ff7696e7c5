"""LangGraph's checkpoints as the records that Pausepoint's own savers hand out."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from typing import Any, Final, cast

from pausepoint.engine.checkpoint import records
from pausepoint.engine.checkpoint.records import (
    CHECKPOINT_VERSION,
    Checkpoint,
    CheckpointTuple,
    HistoryEntry,
    NodeUsage,
    TaskResult,
    Unreadable,
    checkpoint_config,
    iso_time,
)
from pausepoint.engine.constants import INPUT, INTERRUPT, START, is_internal
from pausepoint.engine.primitives import Interrupt, Overwrite
from pausepoint.engine.proposals.plain import fields_of
from pausepoint.storage.langgraph.checkpoint import StoredCheckpoint
from pausepoint.storage.langgraph.delta import read_deltas
from pausepoint.storage.langgraph.layout import CONTROL, time_of
from pausepoint.storage.langgraph.progress import ProgressReader
from pausepoint.storage.langgraph.source import Source
from pausepoint.storage.langgraph.tasks import StoredTask

_DELTA: Final = Unreadable("delta", "only its changes are stored here")


def as_tuple(
    progress: ProgressReader, stored: StoredCheckpoint, reworded: Mapping[str, Mapping[str, Any]]
) -> CheckpointTuple:
    """The values of its `delta_keys` are left out. `reworded` is from the thread's record."""
    snapshot = progress.snapshot(stored)
    for part in snapshot.progress.values():
        for name, question in part.questions.items():
            if "previous" in reworded.get(name, ()):
                question.previous = Interrupt(reworded[name]["previous"], name)

    def shown(channels: dict[str, Any]) -> dict[str, Any]:
        return {key: of for key, of in channels.items() if stored.is_key(key) or is_internal(key)}

    checkpoint = Checkpoint(
        v=CHECKPOINT_VERSION,
        id=stored.id,
        ts=iso_time(time_of(stored.id)),
        channel_values=shown(stored.values),
        channel_versions=shown(stored.versions),
        versions_seen={
            node: shown(seen)
            for node, seen in stored.seen.items()
            if seen and (node in stored.nodes_run or is_internal(node))
        },
        pending_sends=stored.sends,
        triggered=[task.node for task in snapshot.tasks if isinstance(task.key, str)],
        results=_results(progress, stored, progress.parent(stored)),
        notes={
            "task_ids": {
                repr(task.key if isinstance(task.key, int) else task.node): task.id
                for task in snapshot.tasks
            }
        },
    )
    return CheckpointTuple(
        checkpoint_config(stored.thread_id, stored.ns, stored.id),
        checkpoint,
        # The rest of the metadata is the run's config, which may hold the app's secrets.
        {"source": _source(stored), "step": stored.step, "parents": stored.metadata["parents"]},
        checkpoint_config(stored.thread_id, stored.ns, stored.parent_id)
        if stored.parent_id
        else None,
        [
            (task_id, channel, value)
            for task_id, part in snapshot.progress.items()
            for channel, value in part.stored(task_id).writes
        ],
    )


def read_entries(
    source: Source, progress: ProgressReader, thread_id: str, places: list[tuple[str, str]]
) -> list[HistoryEntry]:
    """The entry of each namespace and id in `places`, which are the newest first."""

    @lru_cache(maxsize=8)  # Each checkpoint is read as itself, and then as a parent.
    def load(ns: str, checkpoint_id: str) -> StoredCheckpoint | None:
        return source.load(thread_id, ns, checkpoint_id, outline=True)

    entries: list[HistoryEntry] = []
    counters: dict[str, TokenCounter] = {}
    for ns, checkpoint_id in reversed(places):
        if not (stored := load(ns, checkpoint_id)):
            continue
        parent = load(ns, stored.parent_id) if stored.parent_id else None
        if ns not in counters:
            counters[ns] = TokenCounter(_earlier_values(source, parent))
        results = _results(progress, stored, parent)
        usage = counters[ns].usage(results, _seconds(stored, parent))
        entries.append(_entry(stored, results, progress.tasks(stored), usage))
    return entries[::-1]


class TokenCounter:
    """Counts each message's tokens once: a node may return messages that the state already has."""

    def __init__(self, earlier_values: Iterable[Any]) -> None:
        self._counted: set[str] = set()
        self._count(earlier_values)

    def usage(self, results: list[TaskResult], seconds: float | None) -> tuple[NodeUsage, ...]:
        """Nodes that ran side by side each get the time of their step. Call this oldest first."""
        by_node: dict[str, list[Any]] = {}
        for _, node, writes in results:
            by_node.setdefault(node, []).extend(value for _, value in writes)
        tokens = {node: self._count(values) for node, values in by_node.items()}
        if seconds is None:
            return ()
        nodes = (node for node in tokens if node not in (START, INPUT))
        return tuple(NodeUsage(node, seconds, *tokens[node]) for node in nodes)

    def _count(self, values: Iterable[Any]) -> tuple[int, int]:
        read = written = 0
        for message_id, usage in _model_messages(values):
            if message_id not in self._counted:
                read += _number(usage.get("input_tokens"))
                written += _number(usage.get("output_tokens"))
            if message_id:
                self._counted.add(message_id)
        return read, written


def _model_messages(values: Iterable[Any]) -> Iterator[tuple[str, dict[str, Any]]]:
    for value in values:
        value = value.value if isinstance(value, Overwrite) else value
        for item in value if isinstance(value, list) else [value]:
            fields = fields_of(item) or {}
            if isinstance(usage := fields.get("usage_metadata"), dict):
                yield str(fields.get("id") or ""), usage


def _number(value: Any) -> int:
    return value if isinstance(value, int) else 0


def _earlier_values(source: Source, outline: StoredCheckpoint | None) -> list[Any]:
    if not (stored := outline and source.load(outline.thread_id, outline.ns, outline.id)):
        return []
    deltas = read_deltas(source, stored).values()
    return [*stored.values.values(), *(delta.items for delta in deltas)]


def _seconds(stored: StoredCheckpoint, parent: StoredCheckpoint | None) -> float | None:
    """The time between two checkpoints, unless the run stopped between them."""
    if parent is None or stored.source != "loop" or stored.sealed:
        return None
    # On resuming, LangGraph marks every channel as seen by the interrupt.
    resumed = stored.seen.get(INTERRUPT) != parent.seen.get(INTERRUPT)
    if resumed or any(write.channel in CONTROL for write in parent.writes):
        return None
    return max(time_of(stored.id) - time_of(parent.id), 0.0)


def _entry(
    stored: StoredCheckpoint,
    results: list[TaskResult],
    pending: list[StoredTask],
    usage: tuple[NodeUsage, ...],
) -> HistoryEntry:
    return HistoryEntry(
        ns=stored.ns,
        id=stored.id,
        parent_id=stored.parent_id,
        ts=time_of(stored.id),
        source=_source(stored),
        step=stored.step,
        nodes=tuple(dict.fromkeys(node for _, node, _ in results if node != INPUT)),
        keys=tuple(dict.fromkeys(key for _, _, writes in results for key, _ in writes)),
        next=tuple(task.node for task in pending if task.node != INPUT),
        parents=stored.metadata["parents"],
        usage=usage,
    )


def _source(stored: StoredCheckpoint) -> records.Source:
    known = stored.source in ("input", "update", "fork")
    return cast(records.Source, stored.source if known else "loop")


def _results(
    progress: ProgressReader, stored: StoredCheckpoint, parent: StoredCheckpoint | None
) -> list[TaskResult]:
    """What led from the parent. A step's writes hang on the checkpoint that it started from."""
    if parent is None or stored.source in ("input", "fork"):
        return []
    if stored.source == "update":
        written = (key for key, n in stored.versions.items() if n != parent.versions.get(key))
        keys = [key for key in stored.note.get("keys", written) if stored.is_key(key)]
        node = next(iter(stored.note.get("as_node", ())), INPUT)
        return [(node, node, [(key, stored.values.get(key, _DELTA)) for key in keys])]
    tasks = progress.tasks(parent)
    if isinstance(named := stored.metadata.get("writes"), dict):  # Early releases list them here.
        tasks = [
            StoredTask("", node, node, list(writes.items()) if isinstance(writes, dict) else [])
            for node, writes in named.items()
        ]
    return [
        (task.key, task.node, [write for write in task.output if stored.is_key(write[0])])
        for task in tasks
    ]
