"""A thread's status, which LangGraph does not store, from its head and from the side store."""

from __future__ import annotations

import re
import time
import zlib
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Final

from pausepoint.engine.checkpoint.format import Question
from pausepoint.engine.checkpoint.threads import (
    Failure,
    Gate,
    Settings,
    Shape,
    Status,
    Thread,
)
from pausepoint.engine.constants import MISSING, ROOT
from pausepoint.engine.proposals.breakpoints import in_force, with_added
from pausepoint.engine.proposals.summary import gist, of_gates, of_questions, summary_line
from pausepoint.storage.langgraph.graphs import KnownGraph, given_name
from pausepoint.storage.langgraph.layout import time_of
from pausepoint.storage.langgraph.progress import Snapshot
from pausepoint.storage.langgraph.tasks import StoredTask

_RAISED: Final = re.compile(r"""([\w.]+)\((?:(['"])(.*)\2|(.*))\)""", re.DOTALL)


@dataclass(frozen=True)
class DerivedStatus:
    """Where a thread stands."""

    root: Snapshot
    graph: KnownGraph | None
    record: Thread | None
    """How the console last left it. Its `summary` is the `mark` that the thread then had."""
    app_encrypts: bool = False

    @cached_property
    def mark(self) -> str:
        """Changes with every checkpoint, output, question, answer and error, at any depth."""
        parts: list[Any] = []
        for snapshot in self.root.walk():
            parts.append(snapshot.checkpoint.id)
            parts += [
                (task.id, bool(task.output), task.error, len(task.answers), _ids(task))
                for task in snapshot.tasks
                if task.started or task.answers
            ]
        return f"{zlib.crc32(ascii(parts).encode()):08x}"

    @property
    def confidential(self) -> bool:
        """The app encrypts its state and the side store does not, so none of it may go there."""
        return self.app_encrypts or any(each.checkpoint.encrypted for each in self.root.walk())

    @property
    def questions(self) -> list[Question]:
        return [each for part in self.root.progress.values() for each in part.questions.values()]

    @property
    def open(self) -> list[Question]:
        return [question for question in self.questions if question.answer is MISSING]

    @property
    def notices(self) -> list[tuple[str, Any]]:
        """Each node that waits after a `NodeInterrupt`, with the message that it raised."""
        return [
            (task.node, notice)
            for snapshot in self.root.walk()
            for task in snapshot.unfinished
            if task.id not in snapshot.inner and snapshot.progress[task.id].gates
            for notice in task.notices
        ]

    @property
    def stuck(self) -> list[tuple[Snapshot, StoredTask]]:
        """Tasks that failed on an answer. LangGraph gives them the same answer on every retry."""
        return [
            (snapshot, task)
            for snapshot in self.root.walk()
            for task in snapshot.unfinished
            if task.answers and snapshot.progress[task.id].error and not task.void
        ]

    @property
    def void(self) -> set[str]:
        return {task.id for snapshot in self.root.walk() for task in snapshot.tasks if task.void}

    @property
    def innermost_gate(self) -> Gate | None:
        """A pause before what is pending, for a thread that the console itself has stopped."""
        snapshot = [each for each in self.root.walk() if each.unfinished or each is self.root][-1]
        nodes = tuple(dict.fromkeys(task.node for task in snapshot.unfinished))
        return Gate("before", nodes, snapshot.checkpoint.ns) if snapshot.tasks else None

    @property
    def valid_record(self) -> Thread | None:
        """The record, if the app has left the thread alone since the console last acted on it."""
        record = self.record
        if record is None or record.status == "running":
            return record
        if record.status == "crashed":
            same_head = record.checkpoint_id == self.root.checkpoint.id
            return record if same_head and not self._has_ended else None
        return record if record.summary == self.mark else None

    @property
    def recorded_shape(self) -> Shape | None:
        """That of the graph under which the console last saw the thread wait."""
        return self.valid_record.shape if self.valid_record else None

    def thread(self) -> Thread:
        """All but the proposal, which takes the state's values."""
        stored, record, graph = self.root.checkpoint, self.record, self.graph
        status, gate, failure = self._by_checkpoints()
        at = max(time_of(snapshot.checkpoint.id) for snapshot in self.root.walk())
        thread = Thread(
            stored.thread_id,
            status,
            stored.id,
            stored.step,
            tuple(task.node for task in self.root.unfinished),
            created_at=at,
            updated_at=at,
            serial=zlib.crc32(f"{self.mark}{record.serial if record else 0}".encode()) % 1_000_000,
            graph=self._graph_name(),
            gate=gate,
            failure=failure,
            settings=self._settings(),
            shape=graph.shape if graph else None,
        )
        if valid := self.valid_record:
            thread = _as_recorded(thread, valid)
        return thread._replace(summary=self._summary(thread))

    def next_record(self, **changes: Any) -> Thread:
        """What to commit to the side store: the thread as it stands, with these changes."""
        thread, record, valid = self.thread(), self.record, self.valid_record
        changed = thread._replace(
            serial=record.serial + 1 if record else 1,
            updated_at=time.time(),
            summary=self.mark,
            shape=self.recorded_shape,
            proposal=valid.proposal if valid else None,
        )._replace(**changes)
        # The rest of the settings is worked out on reading.
        own = changed.settings._replace(interrupt_before=(), interrupt_after=(), configurable=())
        failure = None if self.confidential else changed.failure
        return changed._replace(settings=own, failure=failure)

    @property
    def _has_ended(self) -> bool:
        stored = self.root.checkpoint
        return not self.root.tasks and not (stored.sealed and stored.source != "loop")

    def _by_checkpoints(self) -> tuple[Status, Gate | None, Failure | None]:
        root = self.root
        if self._has_ended:
            return "done", None, None
        errors = [(task.node, root.progress[task.id].error) for task in root.unfinished]
        # When one task fails, its siblings are cancelled.
        failures = [failure_from(node, error) for node, error in errors if error]
        if real := [failure for failure in failures if failure.type != "CancelledError"]:
            return "failed", None, real[0]
        if asking := [task.node for task in root.unfinished if root.progress[task.id].open]:
            return "paused", Gate("question", tuple(dict.fromkeys(asking))), None
        if failures:
            return "cancelled", None, None
        inside = (gate for part in root.progress.values() for gate in part.gates)
        gate = root.gate or next(inside, None)
        return "paused" if gate else "unfinished", gate, None

    def _graph_name(self) -> str | None:
        """A graph that fits does not make the thread its own if the thread names another."""
        given, graph = given_name(self.root.checkpoint, self.record), self.graph
        if graph and (given is None or graph.is_called(given)):
            return graph.name
        return given or (self.record.graph if self.record else None)

    def _settings(self) -> Settings:
        own, graph = self.record.settings if self.record else Settings(), self.graph
        # Release 0.1.0 stored a reviewer's breakpoints in these two fields.
        own = with_added(own, (own.interrupt_before, own.interrupt_after))
        compiled = (graph.before, graph.after) if graph else ((), ())
        before, after = in_force(compiled, own, graph.shape["nodes"] if graph else ())
        named = own.named or self.root.checkpoint.graph_name is not None
        return own._replace(interrupt_before=before, interrupt_after=after, named=named)

    def _summary(self, thread: Thread) -> str:
        stored = self.root.checkpoint
        if failure := thread.failure:
            return summary_line(f"{failure.type}: {failure.message}")
        if thread.gate and thread.gate.reason == "question" and self.open:
            return of_questions(self.questions)
        if stored.sealed:
            return str(stored.values[ROOT].kind)
        if thread.status == "done" and stored.format < 3 and not self.graph:
            return "as far as this early format tells without the graph"
        waiting = thread.status == "unfinished" and thread.next
        gate = Gate("before", tuple(dict.fromkeys(thread.next))) if waiting else thread.gate
        keys = sorted(filter(stored.is_key, stored.versions), key=lambda key: -stored.versions[key])
        telling = [*(gist(notice) for _, notice in self.notices), *map(stored.values.get, keys)]
        return of_gates([gate], telling) if gate else ""


def _as_recorded(thread: Thread, record: Thread) -> Thread:
    # A queued thread keeps what it waits on, for when the request is withdrawn or refused.
    resting = record.queued.status if record.queued else record.status
    return thread._replace(
        status=record.status,
        updated_at=max(thread.updated_at, record.updated_at),
        gate=(thread.gate or record.gate) if resting == "paused" else None,
        failure=(record.failure or thread.failure) if resting == "failed" else None,
        approvals=record.approvals,
        queued=record.queued,
        refusal=record.refusal,
        reworded=record.reworded,
    )


def _ids(task: StoredTask) -> list[str]:
    return [asked.id for asked in task.asked]


def failure_from(node: str, error: str) -> Failure:
    """LangGraph keeps only the `repr` of an exception."""
    if match := _RAISED.fullmatch(error):
        return Failure(node, match[1], match[3] or match[4] or "", "")
    return Failure(node, "Error", error, "")
