"""What `--json` prints."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Final, TypeAlias

from pausepoint.console.review.diff import Change, Difference
from pausepoint.console.review.questions import Question
from pausepoint.console.review.values import path_text, to_json
from pausepoint.console.review.views import Preview, Requirement, State, ThreadView
from pausepoint.engine.checkpoint.namespaces import node_path
from pausepoint.engine.checkpoint.proposal import Proposal, ProposedAction
from pausepoint.engine.checkpoint.records import iso_time
from pausepoint.engine.checkpoint.tasks import as_one
from pausepoint.engine.checkpoint.threads import Decision, Gate, ThreadRow
from pausepoint.engine.constants import EDIT, MISSING

if TYPE_CHECKING:
    from pausepoint.console.review.history import HistoryRow
    from pausepoint.console.review.steps import StepSummary

Document: TypeAlias = dict[str, Any]

_ERASED: Final = "<erased>"


def row(found: ThreadRow) -> Document:
    headline = found.headline
    return {
        "thread_id": found.thread_id,
        "graph": found.graph,
        "status": found.status,
        "next": found.next,
        "updated_at": iso_time(found.updated_at),
        "revision": found.revision,
        "summary": found.summary,
        "damaged": found.damaged,
        "title": headline and headline.title,
        "fields": headline.fields if headline else {},
        "actions": headline.actions if headline else 0,
        "waiting_since": headline and iso_time(headline.since),
        "approvals": found.approvals,
    }


def thread(view: ThreadView, state: State) -> Document:
    """The status, revision, pause, proposal and error are the thread's; the rest the state's."""
    record, at_head = view.thread, state is view.head
    gate = as_one(view.gates) if view.gates else record.gate
    failure, queued = record.failure, record.queued
    return {
        "thread_id": record.thread_id,
        "graph": record.graph,
        "status": record.status,
        "checkpoint_id": state.id,
        "subgraph": node_path(state.ns),
        "step": state.step,
        "revision": view.revision,
        "updated_at": iso_time(record.updated_at),
        "next": record.next if at_head else [task.node for task in state.tasks],
        "pause": gate and _gate(gate),
        "breakpoints": [_gate(each) for each in view.gates],
        "error": failure and failure._asdict(),
        "proposal": view.proposal and _proposal(view.proposal),
        "rules": ruling(view.requirement),
        "approvals": [_by(each.reviewer, each.at) for each in view.approvals],
        "queued": queued and _by(queued.reviewer, queued.at),
        "warnings": [notice._asdict() for notice in view.warnings],
        "values": to_json(state.values),
        "defaults": {each.name: each.default for each in state.channels if each.default},
        "channel_versions": to_json(state.versions),
        "versions_seen": to_json(state.seen),
        "task_results": [
            {"node": task.node, "task": name, "result": to_json(result)}
            for task in state.tasks
            for name, result in task.results
        ],
        "interrupts": [_question(each) for each in view.open if at_head],
    }


def ruling(found: Requirement) -> Document:
    return {
        "effect": found.verdict,
        "names": found.rules,
        "reason": found.reason or None,
        "approvals": found.approvals,
        "reviewers": found.reviewers,
        "expires_at": found.expires_at and iso_time(found.expires_at),
    }


def checkpoint(found: HistoryRow, summary: StepSummary) -> Document:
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
        "seconds": summary.seconds,
        "input_tokens": summary.input_tokens,
        "output_tokens": summary.output_tokens,
        "error": summary.error,
        **({"match": found.match} if found.match else {}),
    }


def change(found: Change) -> Document:
    parts = [{"path": path_text(part.path), **_sides(part)} for part in found.parts]
    return {"key": found.key, "summary": found.summary, **_sides(found), "parts": parts}


def decision(found: Decision) -> Document:
    def values(held: dict[str, Any]) -> Any:
        return dict.fromkeys(held, _ERASED) if found.erased else to_json(held)

    return {
        "number": found.number,
        "at": iso_time(found.at),
        "thread_id": found.thread_id,
        "reviewer": found.reviewer,
        "account": found.account,
        "action": found.action,
        "nodes": found.nodes,
        "note": found.note,
        "rule": found.rule,
        "waited": found.waited,
        "outcome": found.outcome,
        "revision": found.revision,
        "checkpoint_id": found.checkpoint_id,
        "proposal": found.proposal and _proposal(found.proposal, erased=found.erased),
        "before": values(found.before),
        "after": values(found.after),
        "erased": found.erased,
        "details": found.details,
    }


def edit(preview: Preview, now: ThreadView, *, saved: bool) -> Document:
    return {
        "thread_id": now.thread_id,
        "status": now.thread.status,
        "revision": now.revision,
        "saved": saved,
        "changes": [change(each) for each in preview.changes],
        "skipped": preview.skipped,
        "next": preview.next,
    }


def _by(reviewer: str, at: float) -> Document:
    return {"reviewer": reviewer, "at": iso_time(at)}


def _gate(gate: Gate) -> Document:
    return {"reason": gate.reason, "nodes": gate.nodes, "subgraph": node_path(gate.ns)}


def _proposal(found: Proposal, *, erased: bool = False) -> Document:
    return {
        "graph": found.graph,
        "title": found.title,
        "since": iso_time(found.since),
        "fingerprint": found.fingerprint,
        "actions": [_action(each, erased) for each in found.actions],
    }


def _action(found: ProposedAction, erased: bool) -> Document:
    return {
        "kind": found.kind,
        "name": found.name,
        "path": found.path,
        "question_id": found.question_id,
        "call_id": found.call_id,
        "fields": found.fields,
        "payload": _ERASED if erased and not found.reads_state else to_json(found.payload),
        "error": found.error,
    }


def _question(asked: Question) -> Document:
    return {
        "id": asked.id,
        "value": to_json(asked.value),
        "response_schema": asked.schema,
        "path": asked.path,
        "asked_before_edit": asked.edited,
        "changes": [part for each in asked.changes for part in change(each)["parts"]],
        "actions": [
            {"name": call.name, "args": to_json(call.args), "allowed": call.allowed}
            for call in asked.calls
        ],
    }


def _sides(found: Change | Difference) -> Document:
    """A side on which the value does not exist is left out, since `null` is a value."""
    sides = {"before": found.before, "after": found.after}
    return {name: to_json(value) for name, value in sides.items() if value is not MISSING}
