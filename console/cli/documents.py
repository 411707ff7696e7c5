"""What `--json` prints."""

from __future__ import annotations

from typing import Any

from pausepoint.console.desk import (
    EDIT,
    MISSING,
    Ask,
    Change,
    Decision,
    Difference,
    Frame,
    Gate,
    HistoryRow,
    Plan,
    Review,
    ThreadRow,
    iso_time,
    node_path,
    path_text,
    to_json,
)

Document = dict[str, Any]


def row(found: ThreadRow) -> Document:
    return {
        "thread_id": found.thread_id,
        "graph": found.graph,
        "status": found.status,
        "next": found.next,
        "updated_at": iso_time(found.updated_at),
        "revision": found.revision,
        "summary": found.summary,
        "damaged": found.damaged,
    }


def thread(review: Review, frame: Frame) -> Document:
    """The status, revision, pause, breakpoints and error are the thread's; the rest the frame's."""
    record, at_head = review.thread, frame is review.head
    gate, failure = record.gate, record.failure
    return {
        "thread_id": record.thread_id,
        "graph": record.graph,
        "status": record.status,
        "checkpoint_id": frame.id,
        "subgraph": node_path(frame.ns),
        "step": frame.step,
        "revision": review.revision,
        "updated_at": iso_time(record.updated_at),
        "next": record.next if at_head else [task.node for task in frame.tasks],
        "pause": gate and _gate(gate),
        "breakpoints": [_gate(each) for each in review.breakpoints],
        "error": failure and failure._asdict(),
        "values": to_json(frame.values),
        "defaults": {each.name: each.default for each in frame.channels if each.default},
        "channel_versions": to_json(frame.versions),
        "versions_seen": to_json(frame.seen),
        "interrupts": [_question(ask) for ask in review.open if at_head],
    }


def _gate(gate: Gate) -> Document:
    return {"reason": gate.reason, "nodes": gate.nodes, "subgraph": node_path(gate.ns)}


def checkpoint(found: HistoryRow) -> Document:
    entry = found.entry
    return {
        "checkpoint_id": entry.id,
        "checkpoint_ns": entry.ns,
        "parent_id": entry.parent_id,
        "subgraph": node_path(entry.ns),
        "created_at": iso_time(entry.ts),
        "step": entry.step,
        "source": entry.source,
        "nodes": [node for node in entry.nodes if node != EDIT],
        "keys": entry.keys,
        "next": entry.next,
        "current": found.current,
        **({"match": found.match} if found.match else {}),
    }


def change(found: Change) -> Document:
    parts = [{"path": path_text(part.path), **_sides(part)} for part in found.parts]
    return {"key": found.key, "summary": found.summary, **_sides(found), "parts": parts}


def decision(found: Decision) -> Document:
    return {
        "number": found.number,
        "at": iso_time(found.at),
        "thread_id": found.thread_id,
        "reviewer": found.reviewer,
        "action": found.action,
        "nodes": found.nodes,
        "note": found.note,
        "revision": found.revision,
        "checkpoint_id": found.checkpoint_id,
        "before": to_json(found.before),
        "after": to_json(found.after),
    }


def plan(found: Plan) -> Document:
    return {
        "thread_id": found.review.thread_id,
        "revision": found.review.revision,
        "changes": [change(each) for each in found.changes],
        "skipped": found.skipped,
        "next": found.next,
    }


def _question(ask: Ask) -> Document:
    return {
        "id": ask.id,
        "value": to_json(ask.value),
        "response_schema": ask.schema,
        "path": ask.path,
        "asked_before_edit": ask.edited,
        "actions": [
            {"name": call.name, "args": to_json(call.args), "allowed": call.allowed}
            for call in ask.calls
        ],
    }


def _sides(found: Change | Difference) -> Document:
    """A side on which the value does not exist is left out, since `null` is a value."""
    sides = {"before": found.before, "after": found.after}
    return {name: to_json(value) for name, value in sides.items() if value is not MISSING}
