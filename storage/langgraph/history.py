"""LangGraph's checkpoints as the records that Pausepoint's own savers hand out."""

from __future__ import annotations

from typing import cast

from pausepoint.engine.checkpoint.records import (
    CHECKPOINT_VERSION,
    Checkpoint,
    CheckpointTuple,
    HistoryEntry,
    Source,
    TaskResult,
    Unreadable,
    checkpoint_config,
    iso_time,
)
from pausepoint.engine.constants import INPUT, is_internal
from pausepoint.storage.langgraph.levels import Level, Survey
from pausepoint.storage.langgraph.source import Stored, time_of
from pausepoint.storage.langgraph.tasks import Task

DELTA_COUNTERS = "counters_since_delta_snapshot"

_DELTA = Unreadable("delta", "only its changes are stored here; load the graph to see it whole")


def delta_keys(stored: Stored) -> list[str]:
    """Keys whose value is missing because it takes their reducer to put it together."""
    counters = stored.metadata.get(DELTA_COUNTERS)
    keys = counters if isinstance(counters, dict) else ()
    return [key for key in keys if key in stored.versions and key not in stored.values]


def as_tuple(survey: Survey, level: Level) -> CheckpointTuple:
    stored = level.stored

    def shown(channel: str) -> bool:
        return stored.is_key(channel) or is_internal(channel)

    values = {key: value for key, value in stored.values.items() if shown(key)}
    checkpoint = Checkpoint(
        v=CHECKPOINT_VERSION,
        id=stored.id,
        ts=iso_time(time_of(stored.id)),
        channel_values=values | dict.fromkeys(delta_keys(stored), _DELTA),
        channel_versions={key: number for key, number in stored.versions.items() if shown(key)},
        versions_seen={
            node: {key: number for key, number in seen.items() if shown(key)}
            for node, seen in stored.seen.items()
            if seen and (node in stored.nodes_run or is_internal(node))
        },
        pending_sends=stored.sends,
        triggered=[task.node for task in level.tasks if isinstance(task.key, str)],
        results=_results(survey, stored, survey.parent(stored, outline=False)),
        notes={
            "task_ids": {
                repr(task.key if isinstance(task.key, int) else task.node): task.id
                for task in level.tasks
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
            for task_id, progress in level.progress.items()
            for channel, value in progress.stored(task_id).writes
        ],
    )


def as_entry(survey: Survey, stored: Stored, parent: Stored | None) -> HistoryEntry:
    results = _results(survey, stored, parent)
    return HistoryEntry(
        stored.ns,
        stored.id,
        stored.parent_id,
        time_of(stored.id),
        _source(stored),
        stored.step,
        tuple(dict.fromkeys(node for _, node, _ in results if node != INPUT)),
        tuple(dict.fromkeys(key for _, _, writes in results for key, _ in writes)),
        tuple(task.node for task in survey.tasks(stored) if task.node != INPUT),
        stored.metadata["parents"],
    )


def _source(stored: Stored) -> Source:
    known = stored.source in ("input", "update", "fork")
    return cast(Source, stored.source if known else "loop")


def _results(survey: Survey, stored: Stored, parent: Stored | None) -> list[TaskResult]:
    """What led from the parent. A step's writes hang on the checkpoint that it started from."""
    if parent is None or stored.source in ("input", "fork"):
        return []
    if stored.source == "update":
        written = (key for key, n in stored.versions.items() if n != parent.versions.get(key))
        keys = [key for key in stored.note.get("keys", written) if stored.is_key(key)]
        node = next(iter(stored.note.get("as_node", ())), INPUT)
        return [(node, node, [(key, stored.values.get(key, _DELTA)) for key in keys])]
    tasks = survey.tasks(parent)
    if isinstance(named := stored.metadata.get("writes"), dict):  # Early releases list them here.
        tasks = [
            Task("", node, node, list(writes.items()) if isinstance(writes, dict) else [])
            for node, writes in named.items()
        ]
    return [
        (task.key, task.node, [write for write in task.output if stored.is_key(write[0])])
        for task in tasks
    ]
