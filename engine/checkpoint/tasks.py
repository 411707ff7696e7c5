"""The tasks that start from a stored checkpoint. Listing them needs none of the graph's code."""

from __future__ import annotations

from _blake2 import blake2b  # What hashlib gives, without the 2 ms that it takes to load OpenSSL.
from collections.abc import Iterable, Sequence
from typing import Any

from pausepoint.engine.checkpoint.format import Notes, Progress, Target, notes_of, progress_by_task
from pausepoint.engine.checkpoint.records import Checkpoint, PendingWrite, TaskKey
from pausepoint.engine.checkpoint.threads import Gate, Reason
from pausepoint.engine.primitives import Send
from pausepoint.engine.tuples import NamedTuple


class PendingTask(NamedTuple):
    """A task that starts from a checkpoint. Its subgraph's namespace ends in `node:id`."""

    id: str
    key: TaskKey
    node: str
    progress: Progress


def waiting_gates(shown: Gate | None, tasks: Iterable[PendingTask]) -> tuple[Gate, ...]:
    """Every breakpoint that an approval lets through. A thread's record has only one, `shown`."""
    own = [shown] if shown and shown.reason != "question" else []
    held = (gate for task in tasks if not task.progress.is_done for gate in task.progress.gates)
    return tuple(dict.fromkeys(gate._replace(checkpoint_id="") for gate in (*own, *held)))


def as_one(gates: Sequence[Gate]) -> Gate:
    """Names all that `invoke(None)` lets through."""
    reason: Reason = "before" if any(gate.reason == "before" for gate in gates) else "after"
    nodes = dict.fromkeys(node for gate in gates for node in gate.nodes)
    return Gate(reason, tuple(nodes), gates[0].ns)


def node_of(target: Target) -> str:
    return target.node if isinstance(target, Send) else target


def is_question_id(key: Any) -> bool:
    return isinstance(key, str) and len(key) == 32 and not key.strip("0123456789abcdef")


def digest_of(data: bytes, size: int = 16) -> bytes:
    return blake2b(data, digest_size=size).digest()


def task_id(checkpoint_id: str, notes: Notes, key: TaskKey) -> str:
    """A task's id: the same on every retry, and across an edit that keeps the task."""
    if "task_ids" in notes and (kept := notes["task_ids"].get(repr(key))):
        return kept
    text = digest_of(f"{checkpoint_id}{key!r}".encode()).hex()
    return f"{text[:8]}-{text[8:12]}-{text[12:16]}-{text[16:20]}-{text[20:]}"


def pending_tasks(checkpoint: Checkpoint, writes: Iterable[PendingWrite]) -> list[PendingTask]:
    """Sends first, then the triggered nodes."""
    progress = progress_by_task(writes)
    keyed: list[tuple[TaskKey, str]] = [
        *enumerate(send.node for send in checkpoint.get("pending_sends", ())),
        *((node, node) for node in checkpoint.get("triggered", ())),
    ]
    notes = notes_of(checkpoint)
    tasks = []
    for key, node in keyed:
        identity = task_id(checkpoint["id"], notes, key)
        tasks.append(PendingTask(identity, key, node, progress.get(identity) or Progress()))
    return tasks
