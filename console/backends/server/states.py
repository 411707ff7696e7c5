"""A checkpoint as the server's API gives it. Nothing here does I/O."""

from __future__ import annotations

import zlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cached_property
from typing import Any

from pausepoint.console.backends.server.connection import Json
from pausepoint.console.review.questions import Question
from pausepoint.console.review.views import State, Task
from pausepoint.engine.checkpoint.namespaces import node_path
from pausepoint.engine.checkpoint.records import Write
from pausepoint.engine.checkpoint.tasks import is_question_id
from pausepoint.engine.checkpoint.threads import Shape, shape_at
from pausepoint.engine.constants import MISSING, ROOT
from pausepoint.engine.primitives import Interrupt
from pausepoint.engine.proposals.calls import read_calls
from pausepoint.engine.proposals.making import WaitingTask


def unix_time(text: str | None) -> float:
    return datetime.fromisoformat(text).timestamp() if text else 0.0


@dataclass(frozen=True)
class ServerTask:
    id: str
    node: str
    result: Any
    """What it wrote, or None until it has finished."""
    error: str | None
    interrupts: list[Interrupt]
    ns: str | None
    """Of its subgraph, if the server knows it to run one."""
    inner: ServerState | None
    """The head of that subgraph, if it has started and was asked for."""
    is_edited: bool = False
    """Its questions are from before an edit. The server has closed them, and takes no answer."""

    @classmethod
    def parse(cls, task: Json) -> ServerTask:
        inner = ServerState.parse(task.get("state"))
        return cls(
            task["id"],
            task["name"],
            task.get("result"),
            str(task["error"]) if task.get("error") else None,
            [
                Interrupt(each.get("value"), str(each.get("id")), each.get("response_schema"))
                for each in task.get("interrupts") or ()
            ],
            inner.ns if inner else (task.get("checkpoint") or {}).get("checkpoint_ns"),
            inner,
        )

    @property
    def writes(self) -> list[Write]:
        if self.result is None:
            return []
        return list(self.result.items()) if isinstance(self.result, dict) else [(ROOT, self.result)]

    @property
    def questions(self) -> list[Interrupt]:
        return [each for each in self.interrupts if is_question_id(each.id)]

    @property
    def notices(self) -> list[Any]:
        """The message of each `NodeInterrupt`, which takes no answer."""
        return [each.value for each in self.interrupts if not is_question_id(each.id)]


@dataclass(frozen=True)
class ServerState:
    ns: str
    id: str
    parent_id: str | None
    at: float
    values: Json
    metadata: Json
    tasks: list[ServerTask]

    @classmethod
    def parse(cls, state: Json | None) -> ServerState | None:
        """None for the empty state that the server gives where there is no checkpoint."""
        if not state or not state.get("checkpoint") or not state.get("created_at"):
            return None
        values = state["values"]
        return cls(
            state["checkpoint"].get("checkpoint_ns", ""),
            state["checkpoint"]["checkpoint_id"],
            (state.get("parent_checkpoint") or {}).get("checkpoint_id"),
            unix_time(state["created_at"]),
            values if isinstance(values, dict) else {} if values is None else {ROOT: values},
            state.get("metadata") or {},
            [ServerTask.parse(task) for task in state["tasks"]],
        )

    @property
    def source(self) -> str:
        return str(self.metadata.get("source", "loop"))

    @property
    def step(self) -> int:
        return int(self.metadata.get("step", -1))

    @property
    def unfinished(self) -> list[ServerTask]:
        return [task for task in self.tasks if task.result is None]

    @property
    def misrouted(self) -> list[ServerTask]:
        """LangGraph takes a task whose router raised for finished, and drops all that follows it.

        An error also stays on record after a retry has succeeded.
        """
        return [task for task in self.tasks if task.error and task.result is not None]

    @property
    def next(self) -> tuple[str, ...]:
        return tuple(task.node for task in self.unfinished)

    @cached_property
    def mark(self) -> str:
        """Changes with every checkpoint, output, question and error, at any depth."""
        parts = [
            (state.id, [(t.id, t.result is None, t.error, t.interrupts) for t in state.tasks])
            for state in self.walk()
        ]
        return f"{zlib.crc32(ascii(parts).encode()):08x}"

    def walk(self) -> Iterator[ServerState]:
        """This state, and the head of each subgraph that is under way in it."""
        yield self
        for task in self.unfinished:
            if task.inner:
                yield from task.inner.walk()

    def innermost(self) -> Iterator[tuple[ServerState, ServerTask]]:
        """The tasks that wait. One around a subgraph has only copies of that one's questions."""
        for task in self.unfinished:
            if task.inner and task.inner.unfinished:
                yield from task.inner.innermost()
            else:
                yield self, task

    def waiting_tasks(self) -> list[WaitingTask]:
        return [
            WaitingTask(state.path_to(task), task.id, state.values, questions=task.questions)
            for state, task in self.innermost()
        ]

    def asked(self, ns: str) -> list[Json]:
        """The questions that an edit of that namespace closes, or that earlier ones have."""
        return [
            {"ns": state.ns, "node": task.node, "question": [q.value, q.id, q.response_schema]}
            for state, task in self.innermost()
            if state.ns == ns or task.is_edited
            for q in task.questions[:1]
        ]

    def still_asking(self, asked: list[Json]) -> ServerState:
        """With those questions back on the pending tasks of the nodes that asked them."""
        left, tasks = [each for each in asked if each["ns"] == self.ns], []
        for task in self.tasks:
            own = next((each for each in left if each["node"] == task.node), None)
            if own and task.result is None and not task.interrupts:
                left.remove(own)
                task = replace(task, interrupts=[Interrupt(*own["question"])], is_edited=True)
            tasks.append(replace(task, inner=task.inner and task.inner.still_asking(asked)))
        return replace(self, tasks=tasks)

    def questions(self, reworded: Mapping[str, Json]) -> Iterator[Question]:
        for state, task in self.innermost():
            for asked in task.questions:
                schema = asked.response_schema if isinstance(asked.response_schema, dict) else None
                convention, calls = read_calls(asked.value, schema)
                yield Question(
                    asked.id,
                    asked.value,
                    schema,
                    state.path_to(task),
                    edited=task.is_edited,
                    convention=convention,
                    calls=calls,
                    previous=reworded.get(asked.id, {}).get("previous", MISSING),
                )

    def path_to(self, task: ServerTask) -> tuple[str, ...]:
        return (*node_path(self.ns), task.node)

    def view(self, root_shape: Shape | None) -> State:
        shape = shape_at(root_shape, node_path(self.ns))
        tasks = (
            Task(task.id, task.node, task.result is not None, _is_held(task), task.error)
            for task in self.tasks
        )
        return State(self.ns, self.id, self.parent_id, self.step, self.values, tuple(tasks), shape)


def _is_held(task: ServerTask) -> bool:
    waiting = task.inner.innermost() if task.inner else ()
    return any(not (each.questions or each.error) for _, each in waiting)
