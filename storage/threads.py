"""Thread records and decisions as plain lists, and the rules that every saver applies to them."""

from __future__ import annotations

from typing import Any

from pausepoint.engine.checkpoint.records import HistoryEntry
from pausepoint.engine.checkpoint.threads import (
    Breakpoints,
    Decision,
    Failure,
    Gate,
    Settings,
    Shape,
    Status,
    Thread,
    ThreadQuery,
    ThreadRow,
)


def thread_fields(thread: Thread) -> list[Any]:
    """All of a record but its shape."""
    gate, failure = thread.gate, thread.failure
    before, after, limit, configurable, withheld, context = thread.settings[:6]
    return [
        thread.thread_id,
        thread.status,
        thread.checkpoint_id,
        thread.step,
        list(thread.next),
        thread.created_at,
        thread.updated_at,
        thread.serial,
        thread.graph,
        thread.summary,
        gate and [gate.reason, list(gate.nodes), gate.ns],
        failure and list(failure),
        [
            before if before == "*" else list(before),
            after if after == "*" else list(after),
            limit,
            dict(configurable),
            list(withheld),
            list(context),
        ],
    ]


def checkpoint_of(fields: list[Any]) -> str:
    return str(fields[2])


def thread_from(fields: list[Any], shape: Shape | None = None) -> Thread:
    thread_id, status, checkpoint_id, step, pending, *rest = fields
    created_at, updated_at, serial, graph, summary, gate, failure, settings = rest
    before, after, limit, configurable, withheld, context = settings
    return Thread(
        thread_id,
        status,
        checkpoint_id,
        step,
        tuple(pending),
        created_at,
        updated_at,
        serial,
        graph,
        summary,
        gate and Gate(gate[0], tuple(gate[1]), gate[2]),
        failure and Failure(*failure),
        Settings(
            before if before == "*" else tuple(before),
            after if after == "*" else tuple(after),
            limit,
            tuple(configurable.items()),
            tuple(withheld),
            tuple(context),
        ),
        shape,
    )


def decision_fields(decision: Decision) -> list[Any]:
    """All of a log entry but its number and values."""
    return [
        decision.thread_id,
        decision.action,
        decision.reviewer,
        decision.at,
        decision.revision,
        decision.checkpoint_id,
        list(decision.nodes),
        decision.note,
        list(decision.before),
        list(decision.after),
    ]


def decision_from(fields: list[Any], number: int) -> Decision:
    """A log entry whose `before` and `after` map each key to None."""
    thread_id, action, reviewer, at, revision, checkpoint_id, nodes, note, before, after = fields
    keys = dict.fromkeys(before), dict.fromkeys(after)
    return Decision(
        thread_id, action, reviewer, at, revision, checkpoint_id, tuple(nodes), note, *keys, number
    )


def at_head(thread: Thread, status: Status, head: HistoryEntry | None) -> Thread:
    """A record stored as `running`, brought up to the thread's newest checkpoint."""
    if head is None:
        return thread._replace(status=status)
    return thread._replace(
        status=status,
        checkpoint_id=head.id,
        step=head.step,
        next=head.next,
        updated_at=max(head.ts, thread.updated_at),
    )


def implied_thread(thread_id: str, head: HistoryEntry, earlier: Thread | None = None) -> Thread:
    """The record of a thread whose newest checkpoint was stored with a bare `put`."""
    thread = earlier or Thread(thread_id, "done", head.id, head.step, (), head.ts, head.ts)
    gate = Gate("before", head.next) if head.next else None
    thread = thread._replace(serial=thread.serial + 1, gate=gate, failure=None)
    return at_head(thread, "paused" if gate else "done", head)


def inbox_row(thread: Thread, damaged: bool = False) -> ThreadRow:
    return ThreadRow(
        thread.thread_id,
        thread.graph,
        thread.status,
        thread.next,
        thread.summary,
        thread.updated_at,
        thread.revision,
        damaged,
    )


def searchable(thread_id: str, summary: str) -> str:
    """What the inbox's free text is looked for in."""
    return f"{thread_id}\n{summary}".casefold()


def matches(row: ThreadRow, query: ThreadQuery) -> bool:
    return (
        (not query.statuses or row.status in query.statuses)
        and (query.graph is None or row.graph == query.graph)
        and (query.node is None or query.node in row.next)
        and (
            not query.text
            or " ".join(query.words).casefold() in searchable(row.thread_id, row.summary)
        )
    )


def joined_breakpoints(first: Breakpoints, second: Breakpoints) -> Breakpoints:
    return "*" if first == "*" or second == "*" else tuple(dict.fromkeys((*first, *second)))
