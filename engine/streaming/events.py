"""The events of each stream mode. None is built unless someone has asked for its mode."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from functools import partial
from time import time
from typing import Any

from pausepoint.engine.checkpoint.namespaces import snapshot_config
from pausepoint.engine.checkpoint.records import Write, checkpoint_config, iso_time
from pausepoint.engine.constants import INTERRUPT, ROOT, START, Config
from pausepoint.engine.errors import GraphInterrupt
from pausepoint.engine.execution.observer import RunObserver
from pausepoint.engine.execution.run import touches
from pausepoint.engine.persistence.recorder import Recorder
from pausepoint.engine.primitives import Interrupt
from pausepoint.engine.streaming.stream import Stream
from pausepoint.engine.superstep.context import RunContext
from pausepoint.engine.superstep.outputs import as_result
from pausepoint.engine.superstep.position import Position
from pausepoint.engine.superstep.state import State
from pausepoint.engine.superstep.task import Done, Failed, Task, Waiting


def streams_above(observers: Sequence[RunObserver]) -> list[Stream]:
    """The streams of a run's callers that also want the events of its subgraphs."""
    watching = (observer for observer in observers if isinstance(observer, StreamEvents))
    return [stream for observer in watching for stream in observer.streams if stream.subgraphs]


class StreamEvents(RunObserver):
    """Tells of one run to its own caller, and to those above that listen to subgraphs."""

    _position: Position
    _recorder: Recorder | None

    def __init__(self, context: RunContext, own: Stream | None, above: list[Stream]) -> None:
        self.streams = [*above, own] if own else above
        self._context = context
        self._modes: frozenset[str] = frozenset().union(*(each.modes for each in self.streams))
        self._keys: str | Collection[str] = context.output_keys
        if own and own.yielded and not context.options.output_keys:
            self._keys = context.plan.state_keys
        self._wants_tasks = not self._modes.isdisjoint(("tasks", "debug"))
        self._wants_results = self._wants_tasks or not self._modes.isdisjoint(
            ("updates", "messages")
        )
        self._wants_checkpoints = not self._modes.isdisjoint(("checkpoints", "debug"))

    def _emit(self, mode: str, data: Any) -> None:
        for stream in self.streams:
            if mode in stream.modes:
                stream.put(self._context.ns, mode, data)

    def _emit_with_debug(self, mode: str, kind: str, step: int, payload: dict[str, Any]) -> None:
        self._emit(mode, payload)
        if "debug" in self._modes:
            stamp = iso_time(time())
            self._emit(
                "debug", {"step": step, "timestamp": stamp, "type": kind, "payload": payload}
            )

    def run_started(self, position: Position, recorder: Recorder | None, is_resumed: bool) -> None:
        self._position, self._recorder = position, recorder
        if is_resumed and not position.plan.is_entrypoint:
            self._emit_values(position.state)

    def custom_written(self, chunk: Any) -> None:
        self._emit("custom", chunk)

    def call_ended(self, task: Task, name: str, call: partial[Any], result: Any) -> None:
        for stream in self.streams:
            if stream.on_writes is not None:
                given = (*call.args, *call.keywords.values())
                stream.on_writes(self._position, task, [(name, result)], name, given)
        self._emit("updates", {name: result})

    def run_paused(self, pause: GraphInterrupt) -> None:
        if not pause.interrupts:
            self._emit("updates", {INTERRUPT: ()})

    # The mode "values".

    def state_written(self, writes: Sequence[Write], state: State) -> None:
        if "values" in self._modes and touches(writes, self._keys):
            self._emit_values(state)

    def _emit_values(self, state: State, interrupts: tuple[Interrupt, ...] = ()) -> None:
        plan = state.plan
        for stream in self.streams:
            if "values" in stream.modes:
                as_class = stream.is_v2 and self._keys is plan.state_keys
                data = plan.read_state(state.values) if as_class else state.select(self._keys)
                stream.put(self._context.ns, "values", data, interrupts)

    # The mode "checkpoints".

    def checkpoint_reached(self) -> None:
        if not self._wants_checkpoints or (recorder := self._recorder) is None:
            return
        position = self._position
        ref = position.ref
        if ref is recorder.ref:
            source, parent_id = recorder.origin
        else:  # With `durability="exit"` it is not stored.
            source = "loop" if ref.step > position.first_step + 1 else "input"
            parent_id = recorder.ref.id if recorder.ref else None
        tasks = self._in_announced_order(position.tasks)
        payload = {
            "config": self._config_of(ref.id),
            "parent_config": self._config_of(parent_id) if parent_id else None,
            "values": position.state.select(position.plan.state_keys),
            "metadata": {"source": source, "step": ref.step, **self._context.metadata},
            "next": [task.node.name for task in tasks],
            "tasks": [self._task_summary(task) for task in tasks],
        }
        self._emit_with_debug("checkpoints", "checkpoint", ref.step, payload)

    def _config_of(self, checkpoint_id: str) -> Config:
        context = self._context
        return snapshot_config(context.thread_id or "", context.ns, checkpoint_id, context.parents)

    def _in_announced_order(self, tasks: Sequence[Task]) -> Sequence[Task]:
        """Sends, then nodes by name; on resuming from an edit or a fork, as a snapshot has them."""
        if len(tasks) == 1:
            return tasks
        if self._resumes_edited_head():
            return self._position.listed(tasks)
        return sorted(tasks, key=lambda task: isinstance(task.key, str))

    def _resumes_edited_head(self) -> bool:
        recorder = self._recorder
        if recorder is None or recorder.loaded is None or self._context.ns:
            return False
        found = recorder.transaction.found
        head = (found.checkpoint_id, found.step) if found else None
        is_head = head == (recorder.loaded.id, self._position.ref.step)
        return is_head and recorder.origin.source in ("update", "fork")

    def _task_summary(self, task: Task) -> dict[str, Any]:
        summary: dict[str, Any] = {"id": task.id, "name": task.node.name}
        progress = task.progress
        if progress and progress.error:
            summary["error"] = progress.error
        else:
            if task.writes:
                summary["result"] = as_result(self._context.plan, task.writes)
            asked = progress.last_asked if progress else ()
            summary["interrupts"] = tuple(_plain(question.interrupt) for question in asked)
        inner = task.node.subgraph and checkpoint_config(self._context.thread_id or "", task.ns)
        return {**summary, "state": inner}

    # The modes "updates" and "tasks".

    def step_started(self, tasks: Sequence[Task]) -> None:
        if self._wants_tasks:
            for task in self._in_announced_order(tasks):
                if task.node.name != START:
                    self._emit_with_debug("tasks", "task", task.ref.step + 1, self._start_of(task))
        for task in tasks if "updates" in self._modes else ():
            if type(done := task.outcome) is Done:
                update = {done.author.name: self._update(done.writes)}
                self._emit("updates", {**update, "__metadata__": {"cached": True}})

    def _start_of(self, task: Task) -> dict[str, Any]:
        payload = {"id": task.id, "name": task.node.name, "input": self._position.input_of(task)}
        payload["triggers"] = task.triggers
        own = ("langgraph_", "thread_id", "checkpoint_")
        given = self._context.config["metadata"] | (task.node.spec.metadata or {})
        metadata = {key: value for key, value in given.items() if not key.startswith(own)}
        if tags := self._context.config["tags"]:
            metadata["tags"] = tags
        return {**payload, "metadata": metadata} if metadata else payload

    def task_ended(self, task: Task) -> None:
        outcome = task.outcome
        if task.node.name == START:
            return
        if type(outcome) is Done:
            if self._wants_results:
                self._task_done(task, outcome)
        elif type(outcome) is Failed:
            self._emit_result(task, (), error=outcome.error)
        elif type(outcome) is Waiting and (asked := outcome.pause.interrupts):
            self._emit("updates", {INTERRUPT: asked})
            self._emit_values(self._position.state, asked)
            self._emit_result(task, (), asked=asked)

    def _task_done(self, task: Task, done: Done) -> None:
        writes = task.subgraph_output or done.writes
        if self._position.leaves_for_parent and not task.subgraph_output:
            return
        for stream in self.streams:
            if stream.on_writes is not None and not task.is_handed_up:
                stream.on_writes(self._position, task, writes)
        if "updates" in self._modes:
            self._emit("updates", {done.author.name: self._update(writes)})
        if self._wants_tasks:
            self._emit_result(task, writes)

    def _emit_result(
        self,
        task: Task,
        writes: Sequence[Write],
        error: BaseException | None = None,
        asked: Sequence[Interrupt] = (),
    ) -> None:
        payload = {
            "id": task.id,
            "name": task.node.name,
            "error": error,
            "result": as_result(self._context.plan, writes),
            "interrupts": [_plain(item) for item in asked],
        }
        self._emit_with_debug("tasks", "task_result", task.ref.step + 1, payload)

    def _update(self, writes: Sequence[Write]) -> Any:
        keys = ROOT if self._context.plan.is_root else self._keys
        if isinstance(keys, str):
            values = [value for key, value in writes if key == keys]
            return values[0] if len(values) == 1 else values or None
        shown = [write for write in writes if write[0] in keys]
        update = dict(shown)
        if len(update) < len(shown):  # A key was written twice.
            return [{key: value} for key, value in shown]
        return update or None


def _plain(item: Interrupt) -> dict[str, Any]:
    return {"value": item.value, "id": item.id, "response_schema": item.response_schema}
