"""Reading back the records that ride among a basic saver's pending writes."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any, Final, cast

from pausepoint.engine.checkpoint.records import Checkpoint, CheckpointTuple, PendingWrite
from pausepoint.engine.checkpoint.threads import Decision, Thread
from pausepoint.storage.codec import decode, encode
from pausepoint.storage.format import BasicDecision, BasicRecord
from pausepoint.storage.lineage import address, entry_of
from pausepoint.storage.threads import AWAITED, at_head, implied_thread

THREAD: Final = "__thread__"
DECISION: Final = "__decision__"
OUTCOME: Final = "__outcome__"
NOTHING: Final = "__nothing__"
"""Stands for a task's writes where it has none."""


def record_id(name: str, number: int) -> str:
    return f"{name}#{number:020}"


def records(saved: CheckpointTuple) -> dict[str, dict[int, list[tuple[str, Any]]]]:
    """A checkpoint's pending writes, by name and number."""
    found: dict[str, dict[int, list[tuple[str, Any]]]] = {}
    for task, channel, value in saved.pending_writes or ():
        name, _, number = task.rpartition("#")
        if not (len(number) == 20 and number.isdecimal()):
            name, number = task, "0"
        found.setdefault(name, {}).setdefault(int(number), []).append((channel, value))
    return found


def as_stored(
    saved: CheckpointTuple, build: bool = True, unloaded: dict[str, str] | None = None
) -> CheckpointTuple:
    """A copy of a checkpoint, with each task's latest writes and no bookkeeping."""

    def copy(value: Any, owner: str | None = None) -> Any:
        missing: list[str] = []
        copied = decode(encode(value), build=build, unloaded=missing)
        if missing and owner and unloaded is not None:
            unloaded[owner] = missing[0]
        return copied

    pending: list[PendingWrite] = [
        (task, channel, copy(value, channel))
        for task, versions in sorted(records(saved).items())
        if task not in (THREAD, DECISION, OUTCOME)
        for channel, value in versions[max(versions)]
        if channel != NOTHING
    ]
    return saved._replace(
        checkpoint=copy_checkpoint(saved.checkpoint, copy),
        metadata=copy(dict(saved.metadata)),
        pending_writes=pending,
    )


def copy_checkpoint(checkpoint: Checkpoint, copy: Any) -> Checkpoint:
    """`copy(value, owner)` copies one value."""
    values, sends = checkpoint["channel_values"], checkpoint.get("pending_sends", ())
    copied = {
        **checkpoint,
        "channel_values": {name: copy(value, name) for name, value in values.items()},
        "channel_versions": dict(checkpoint["channel_versions"]),
        "versions_seen": {node: dict(seen) for node, seen in checkpoint["versions_seen"].items()},
        "pending_sends": [type(send)(send.node, copy(send.arg, "Send")) for send in sends],
        "triggered": list(checkpoint.get("triggered", ())),
        "results": [
            (key, node, [(name, copy(value, None)) for name, value in writes])
            for key, node, writes in checkpoint.get("results", ())
        ],
        "notes": copy(checkpoint.get("notes", {}), None),
    }
    return cast(Checkpoint, copied)


def thread_of(thread_id: str, history: Iterable[CheckpointTuple], held: bool) -> Thread | None:
    """A thread's record, from its root checkpoints, newest first."""
    head, is_gated = None, False
    for saved in history:
        if head is None:
            head, is_gated = entry_of(saved), "gate" in saved.checkpoint.get("notes", {})
        if versions := records(saved).get(THREAD):
            thread = BasicRecord(*decode(encode(versions[max(versions)][0][1]))).thread()
            is_running = thread.status == "running"
            if thread.checkpoint_id < head.id and (is_gated or not is_running):
                # A checkpoint and its record take two calls, and the process died between them.
                return implied_thread(thread_id, head, thread)
            if not is_running:
                return thread
            thread = thread._replace(gate=None)
            return at_head(thread, "running" if held else "crashed", head)
    return head and implied_thread(thread_id, head)


def decisions_of(history: Iterable[CheckpointTuple], values: bool) -> list[Decision]:
    """The log entries among some checkpoints, newest first."""
    log: list[Decision] = []
    awaiting: dict[str, int] = {}
    for number, thread_id, name, stored in sorted(_log_writes(history), key=lambda each: each[0]):
        if name == DECISION:
            entry = BasicDecision(*stored)
            if not values:
                entry = entry._replace(before={}, after={}, payloads=())
            if entry.outcome == AWAITED:
                awaiting[thread_id] = len(log)
            log.append(BasicDecision(*decode(encode(list(entry)))).decision(number))
        elif (place := awaiting.pop(thread_id, None)) is not None:
            log[place] = replace(log[place], outcome=stored)
    return log[::-1]


def _log_writes(history: Iterable[CheckpointTuple]) -> Iterator[tuple[int, str, str, Any]]:
    """The number, thread, kind and value of each entry and each outcome."""
    for saved in history:
        found = records(saved)
        for name in (DECISION, OUTCOME):
            for number, writes in found.get(name, {}).items():
                yield number, address(saved.config)[0], name, writes[0][1]
