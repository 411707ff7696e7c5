"""A thread's status, which LangGraph does not store, from its head and from the ledger."""

from __future__ import annotations

import re
import zlib
from dataclasses import dataclass
from typing import Any, Final

from pausepoint.engine.checkpoint.tasks import Question
from pausepoint.engine.checkpoint.threads import Failure, Gate, Settings, Status, Thread
from pausepoint.engine.constants import MISSING, ROOT
from pausepoint.engine.proposals.summary import of_gates, of_questions, one_line
from pausepoint.storage.langgraph.graphs import KnownGraph, stored_name
from pausepoint.storage.langgraph.levels import Level
from pausepoint.storage.langgraph.source import time_of
from pausepoint.storage.langgraph.tasks import Task
from pausepoint.storage.threads import joined_breakpoints

_RAISED: Final = re.compile(r"""([\w.]+)\((?:(['"])(.*)\2|(.*))\)""", re.DOTALL)


@dataclass(frozen=True)
class Standing:
    """Where a thread stands."""

    root: Level
    graph: KnownGraph | None
    record: Thread | None
    """How the console last left it. Its `summary` is the `mark` that the thread then had, and its
    breakpoints are those that a reviewer added to the graph's own."""

    @property
    def mark(self) -> str:
        """Changes with every checkpoint, output, question, answer and error, at any level."""
        parts: list[Any] = []
        for level in self.root.walk():
            parts.append(level.stored.id)
            parts += [
                (task.id, bool(task.output), task.error, len(task.answers), _ids(task))
                for task in level.tasks
                if task.output or task.error or task.answers or task.asked
            ]
        return f"{zlib.crc32(ascii(parts).encode()):08x}"

    @property
    def questions(self) -> list[Question]:
        return [each for part in self.root.progress.values() for each in part.questions.values()]

    @property
    def open(self) -> list[Question]:
        return [question for question in self.questions if question.answer is MISSING]

    @property
    def stuck(self) -> list[tuple[Level, Task]]:
        """Tasks that failed on an answer. LangGraph gives them the same answer on every retry."""
        return [
            (level, task)
            for level in self.root.walk()
            for task in level.unfinished
            if task.answers and level.progress[task.id].error and not task.void
        ]

    @property
    def void(self) -> set[str]:
        return {task.id for level in self.root.walk() for task in level.tasks if task.void}

    def thread(self) -> Thread:
        stored, record, graph, mark = self.root.stored, self.record, self.graph, self.mark
        pending = tuple(task.node for task in self.root.unfinished)
        status, gate, failure = self._by_checkpoints()
        at = max(time_of(level.stored.id) for level in self.root.walk())
        if record and self._record_holds(record, mark, status):
            status, at = record.status, max(at, record.updated_at)
            gate = (gate or record.gate) if status == "paused" else None
            failure = (record.failure or failure) if status == "failed" else None
        settings = record.settings if record else Settings()
        if graph:
            settings = settings._replace(
                interrupt_before=joined_breakpoints(graph.before, settings.interrupt_before),
                interrupt_after=joined_breakpoints(graph.after, settings.interrupt_after),
            )
        thread = Thread(
            stored.thread_id,
            status,
            stored.id,
            stored.step,
            pending,
            created_at=at,
            updated_at=at,
            serial=zlib.crc32(f"{mark}{record.serial if record else 0}".encode()) % 1_000_000,
            graph=graph.name if graph else (record and record.graph) or stored_name(stored),
            gate=gate,
            failure=failure,
            settings=settings,
            shape=graph.shape if graph else None,
        )
        return thread._replace(summary=self._summary(thread))

    def _by_checkpoints(self) -> tuple[Status, Gate | None, Failure | None]:
        root = self.root
        if not root.tasks and not (root.stored.sealed and root.stored.source != "loop"):
            return "done", None, None
        errors = [(task.node, root.progress[task.id].error) for task in root.unfinished]
        # When one task fails, its siblings are cancelled.
        failures = [_failure(node, error) for node, error in errors if error]
        if real := [failure for failure in failures if failure.type != "CancelledError"]:
            return "failed", None, real[0]
        if asking := [task.node for task in root.unfinished if root.progress[task.id].open]:
            return "paused", Gate("question", tuple(dict.fromkeys(asking))), None
        if failures:
            return "cancelled", None, None
        inside = (gate for part in root.progress.values() for gate in part.gates)
        gate = root.gate or next(inside, None)
        return "paused" if gate else "unfinished", gate, None

    def _record_holds(self, record: Thread, mark: str, status: Status) -> bool:
        """Whether the app has left the thread alone since the console last acted on it."""
        if record.status == "crashed":
            return record.checkpoint_id == self.root.stored.id and status != "done"
        return record.status == "running" or record.summary == mark

    def _summary(self, thread: Thread) -> str:
        stored = self.root.stored
        if failure := thread.failure:
            return one_line(f"{failure.type}: {failure.message}")
        if thread.gate and thread.gate.reason == "question" and self.open:
            return of_questions(self.questions)
        if stored.sealed:
            return str(stored.values[ROOT].kind)
        if thread.status == "done" and stored.format < 3 and not self.graph:
            return "as far as this early format tells without the graph"
        waiting = thread.status == "unfinished" and thread.next
        gate = Gate("before", tuple(dict.fromkeys(thread.next))) if waiting else thread.gate
        keys = sorted(filter(stored.is_key, stored.versions), key=lambda key: -stored.versions[key])
        return of_gates([gate], map(stored.values.get, keys)) if gate else ""


def innermost_gate(root: Level) -> Gate | None:
    """A pause before what is pending, for a thread that the console itself has stopped."""
    level = [level for level in root.walk() if level.unfinished or level is root][-1]
    nodes = tuple(dict.fromkeys(task.node for task in level.unfinished))
    return Gate("before", nodes, level.stored.ns) if level.tasks else None


def _ids(task: Task) -> list[str]:
    return [asked.id for asked in task.asked]


def _failure(node: str, error: str) -> Failure:
    """LangGraph keeps only the `repr` of an exception."""
    if match := _RAISED.fullmatch(error):
        return Failure(node, match[1], match[3] or match[4] or "", "")
    return Failure(node, "Error", error, "")
