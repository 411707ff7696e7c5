"""A server's thread as a reviewer sees it: its status, why it waits, and its proposal."""

from __future__ import annotations

import json
import uuid
import zlib
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Final, TypedDict

from pausepoint.console.backends.engines import as_breakpoints
from pausepoint.console.backends.server.connection import Connection, Json, NotFoundError
from pausepoint.console.backends.server.graphs import Graphs, ServerGraph, breakpoints_under
from pausepoint.console.backends.server.states import ServerState, unix_time
from pausepoint.console.review.requests import HEAD, Place
from pausepoint.engine.checkpoint.namespaces import node_path
from pausepoint.engine.checkpoint.proposal import Proposal
from pausepoint.engine.checkpoint.threads import (
    Failure,
    Gate,
    Settings,
    Shape,
    Status,
    Thread,
)
from pausepoint.engine.errors import UnknownCheckpointError, UnknownThreadError
from pausepoint.engine.proposals.breakpoints import Sides
from pausepoint.engine.proposals.making import make_proposal
from pausepoint.engine.proposals.summary import gist, of_gates, summary_line
from pausepoint.storage.langgraph import failure_from, layout, with_notices, with_proposal

RECORD: Final = "pausepoint"
"""The key of a thread's metadata that holds its `Record`."""
SCRATCH: Final = "pausepoint_scratch"
"""The key of the metadata of a thread that is made, for a moment, as a lock or a trial."""
DECISION: Final = "pausepoint_decision"
"""The key of a run's metadata that says which entry of the log started it."""

_READS: Final = 3


class Record(TypedDict, total=False):
    """What the server does not store about a thread, and reviewers need."""

    added: list[Any]
    cleared: list[Any]
    """As in `Settings`."""
    origin: str
    """For a fork, the thread whose last run stands in until it has one of its own."""
    withdrawn_run: str
    """A run that was cancelled before it began."""
    asking_run: str
    """The latest run that had answered questions asked first. It counts in the revision."""
    reworded: dict[str, Json]
    """The entries of `Rewordings`."""
    mark: str
    """The rest counts only while the thread's state has this mark."""
    rejected: bool
    since: float
    as_node: str
    asked: list[Json]
    """The questions that were open before an edit."""


def is_uuid(text: str) -> bool:
    try:
        return str(uuid.UUID(text)) == text.lower()
    except ValueError:
        return False


class Threads:
    def __init__(self, connection: Connection, graphs: Graphs) -> None:
        self.connection = connection
        self.graphs = graphs

    def row(self, thread_id: str) -> Json | None:
        if not is_uuid(thread_id):
            return None
        try:
            with self.connection.client() as client:
                row: Json = client.threads.get(thread_id)
        except NotFoundError:
            return None
        return row

    def require_row(self, thread_id: str) -> Json:
        if row := self.row(thread_id):
            return row
        raise UnknownThreadError(f"There is no thread {thread_id!r} on {self.connection.url}.")

    def read(self, thread_id: str) -> ServerThread:
        """Its row and its state take two requests, so they are repeated if it has changed."""
        row = self.require_row(thread_id)
        for _ in range(_READS):
            thread = self.of_row(row)
            row = self.require_row(thread_id)
            if row["updated_at"] == thread.row["updated_at"]:
                break
        return thread

    def of_row(self, row: Json) -> ServerThread:
        head = self.state(row["thread_id"], subgraphs=True)
        if not (head and row["status"] == "error" and head.misrouted and not head.unfinished):
            thread = ServerThread(self, row, head, head.mark if head else "")
            if head and (asked := thread.record.get("asked")):
                thread.head = head.still_asking(asked)
            return thread
        # A retry would end the run here, so the step is shown, and later run, from its start.
        start = self.require_state(row["thread_id"], Place("", head.id))
        start = replace(start, tasks=[replace(task, result=None) for task in start.tasks])
        return ServerThread(self, row, start, head.mark, repeats_step=True)

    def state(
        self, thread_id: str, at: Place = HEAD, *, subgraphs: bool = False
    ) -> ServerState | None:
        if at.checkpoint_id and not is_uuid(at.checkpoint_id):
            return None
        checkpoint = None if at == HEAD else checkpoint_of(at)
        with self.connection.client() as client:
            state = client.threads.get_state(thread_id, checkpoint, subgraphs=subgraphs)
        return ServerState.parse(state)

    def require_state(self, thread_id: str, at: Place, *, subgraphs: bool = False) -> ServerState:
        if state := self.state(thread_id, at, subgraphs=subgraphs):
            return state
        raise UnknownCheckpointError(
            f"Thread {thread_id!r} has no checkpoint {at.checkpoint_id or at.ns!r}."
        )

    def last_step(self, thread_id: str, state: ServerState) -> ServerState | None:
        """The checkpoint whose tasks led to this one, looking past the edits since."""
        for _ in range(layout.MAX_EDITS):
            if state.source == "input" or not state.parent_id:
                break
            parent = self.state(thread_id, Place(state.ns, state.parent_id))
            if parent is None or state.source == "loop":
                return parent
            state = parent
        return None

    def runs(self, thread_id: str) -> list[Json]:
        """The latest few, newest first."""
        with self.connection.client() as client:
            return list(client.runs.list(thread_id, limit=5))

    def store_record(self, thread_id: str, record: Record) -> None:
        with self.connection.client() as client:
            client.threads.update(thread_id, metadata={RECORD: record})


def checkpoint_of(at: Place) -> Json:
    named = {"checkpoint_id": at.checkpoint_id} if at.checkpoint_id else {}
    return {"checkpoint_ns": at.ns, **named}


@dataclass
class ServerThread:
    """One reading of a thread. What takes another request is read when it is first needed."""

    _threads: Threads = field(repr=False)
    row: Json
    head: ServerState | None
    """None until a run has stored a checkpoint."""
    mark: str
    """Of the head as the server gave it."""
    repeats_step: bool = False
    """A router raised, so going on means running the head's whole step again."""

    @property
    def id(self) -> str:
        return str(self.row["thread_id"])

    @property
    def metadata(self) -> Json:
        return self.row.get("metadata") or {}

    @property
    def assistant(self) -> str | None:
        return self.metadata.get("assistant_id")

    @cached_property
    def graph(self) -> ServerGraph | None:
        return self._threads.graphs.of(self.assistant)

    @cached_property
    def record(self) -> Record:
        stored: Any = self.metadata.get(RECORD)
        record: Any = dict(stored) if isinstance(stored, dict) else {}
        if record.get("mark") != self.mark:
            for name in ("mark", "rejected", "since", "as_node", "asked"):
                record.pop(name, None)
        return Record(**record)  # type: ignore[typeddict-item]

    @cached_property
    def runs(self) -> list[Json]:
        return self._threads.runs(self.id)

    @cached_property
    def last_run(self) -> Json:
        runs, origin = self.runs, self.record.get("origin")
        if not runs and origin and self._threads.row(origin):
            return {**next(iter(self._threads.runs(origin)), {}), "status": "success"}
        return next((run for run in runs if run["run_id"] != self.record.get("withdrawn_run")), {})

    @property
    def shape(self) -> Shape | None:
        return self.graph.shape if self.graph else None

    @cached_property
    def settings(self) -> Settings:
        """Breakpoints that the app passed with its last run replace the graph's."""
        given, ours = self.last_run.get("kwargs") or {}, self.last_run.get("metadata") or {}
        passed = given.get("interrupt_before"), given.get("interrupt_after")
        before, after = ours[DECISION]["replaced"] if DECISION in ours else passed
        settings = Settings(
            added=_sides(self.record.get("added")),
            cleared=_sides(self.record.get("cleared")),
            replaced=(as_breakpoints(before) or None, as_breakpoints(after) or None),
            named=True,
        )
        before, after = breakpoints_under(self.graph, settings)
        return settings._replace(interrupt_before=before, interrupt_after=after)

    @cached_property
    def status(self) -> Status:
        if self.row["status"] == "busy":
            return "running"
        if self.record.get("rejected"):
            return "rejected"
        if self.row["status"] == "error":
            return "failed"
        if not (self.head and self.head.unfinished):
            return "done"
        if any(task.interrupts for _, task in self.head.innermost()):
            return "paused"
        was_cancelled = self.last_run.get("status") == "interrupted"
        return "cancelled" if was_cancelled and self.head.source == "loop" else "paused"

    @cached_property
    def gates(self) -> tuple[Gate, ...]:
        """Why it waits: its questions first, then each breakpoint."""
        if self.status != "paused" or self.head is None:
            return ()
        asking = [state.path_to(t)[0] for state, t in self.head.innermost() if t.questions]
        gates = [Gate("question", tuple(dict.fromkeys(asking)))] if asking else []
        stopped: dict[str, tuple[ServerState, list[str]]] = {}
        for state, task in self.head.innermost():
            if not task.questions:
                stopped.setdefault(state.ns, (state, []))[1].append(task.node)
        return (*gates, *(self._breakpoint(*each) for each in stopped.values()))

    def output(self) -> dict[str, Any]:
        """At a breakpoint after a node: what each node wrote."""
        gate = next(iter(self.gates), None)
        if not (self.head and gate and gate.reason == "after"):
            return {}
        state = next(each for each in self.head.walk() if each.ns == gate.ns)
        step = self._threads.last_step(self.id, state)
        return {t.node: t.result for t in step.tasks if t.node in gate.nodes} if step else {}

    def thread(self) -> Thread:
        """All but the settings, which a row of the inbox does without."""
        head, proposal, failure = self.head, self._proposal(), self._failure()
        own = [self._own_breakpoints(), self.record.get("asking_run")]
        changes = json.dumps([self.mark, self.row.get("state_updated_at"), own])
        thread = Thread(
            self.id,
            self.status,
            head.id if head else "",
            head.step if head else -1,
            head.next if head else (),
            created_at=unix_time(self.row["created_at"]),
            updated_at=unix_time(self.row["updated_at"]),
            serial=zlib.crc32(changes.encode()) % 1_000_000,
            graph=self.metadata.get("graph_id"),
            summary=self._summary(proposal, failure),
            gate=next(iter(self.gates), None),
            failure=failure,
        )
        return with_proposal(thread, proposal)

    def _own_breakpoints(self) -> tuple[Sides, Sides]:
        return _sides(self.record.get("added")), _sides(self.record.get("cleared"))

    def _breakpoint(self, state: ServerState, pending: list[str]) -> Gate:
        prefix = "".join(f"{node}/" for node in node_path(state.ns))
        after = self.settings.interrupt_after
        if after and (step := self._threads.last_step(self.id, state)):
            ran = dict.fromkeys(task.node for task in step.tasks)
            if nodes := tuple(node for node in ran if after == "*" or prefix + node in after):
                return Gate("after", nodes, state.ns)
        return Gate("before", tuple(dict.fromkeys(pending)), state.ns)

    def _failure(self) -> Failure | None:
        if self.status != "failed":
            return None
        for task in self.head.unfinished if self.head else ():
            failure = failure_from(task.node, task.error) if task.error else None
            if failure and failure.type != "CancelledError":  # That is only a sibling's.
                return failure
        error = self.row.get("error") or {}
        message = error.get("message") or "The server's own log has the cause."
        return Failure(None, error.get("error") or "Error", message, "")

    def _proposal(self) -> Proposal | None:
        if self.head is None or self.status in ("running", "done", "rejected"):
            return None
        since = self.record.get("since") or max(state.at for state in self.head.walk())
        graph = self.metadata.get("graph_id")
        proposal = make_proposal(graph, self.head.waiting_tasks(), since=since)
        waiting = (task for _, task in self.head.innermost())
        return with_notices(proposal, {t.node: t.notices[0] for t in waiting if t.notices})

    def _summary(self, proposal: Proposal | None, failure: Failure | None) -> str:
        if failure:
            return summary_line(f"{failure.type}: {failure.message}")
        if not (self.head and proposal and self.gates):
            return ""
        interrupts = [each for _, task in self.head.innermost() for each in task.interrupts]
        if self.gates[0].reason == "question":
            return summary_line(gist(interrupts[0].value)) or "a question"
        telling = [gist(each.value) for each in interrupts] or self.head.values.values()
        return of_gates(self.gates, telling)


def _sides(stored: Any) -> Sides:
    before, after = stored or ((), ())
    return as_breakpoints(before), as_breakpoints(after)
