"""The events of `stream`. None is built unless someone has asked for its mode."""

from __future__ import annotations

from collections import deque
from collections.abc import Collection, Sequence
from time import time
from typing import TYPE_CHECKING, Any, get_args

from pausepoint.engine.checkpoint.records import Write, checkpoint_config, iso_time
from pausepoint.engine.constants import INTERRUPT, NS_SEPARATOR, ROOT, START, Config
from pausepoint.engine.errors import GraphInterrupt, UnsupportedFeatureError, suggest
from pausepoint.engine.primitives import Interrupt, StreamMode
from pausepoint.engine.runtime.edits.values import with_finished
from pausepoint.engine.runtime.effects import Bell, Emit, Steps
from pausepoint.engine.runtime.outputs import as_result
from pausepoint.engine.runtime.task import Task, listed

if TYPE_CHECKING:
    from pausepoint.engine.runtime.run import Run


def stream_modes(given: str | Sequence[str]) -> frozenset[str]:
    modes = frozenset((given,) if isinstance(given, str) else given)
    for mode in modes.difference(get_args(StreamMode)):
        if mode == "tools":
            raise UnsupportedFeatureError(
                "Pausepoint does not have LangGraph's `tools` stream mode."
            )
        raise ValueError(f"There is no stream mode {mode!r}. {suggest(mode, get_args(StreamMode))}")
    return modes


class Sink:
    """One caller's stream: collects events from any thread, in the shape that it asked for."""

    def __init__(
        self, mode: str | Sequence[str], printed: frozenset[str], subgraphs: bool, typed: bool
    ) -> None:
        self.yielded = stream_modes(mode)
        self.printed = printed
        self.modes = self.yielded | printed
        self.names_mode = isinstance(mode, list | tuple | set)
        self.subgraphs = subgraphs
        self.typed = typed
        """Whether events are the dicts of `version="v2"`."""
        self.is_live = subgraphs or not self.modes.isdisjoint(("custom", "messages"))
        self.buffer: deque[Any] = deque()
        self.held: list[Any] = []
        """Questions, which go out once the run has stopped and they can be answered."""
        self.bell: Bell | None = None
        self.messages: Any = None

    def put(self, ns: str, mode: str, data: Any, interrupts: tuple[Interrupt, ...] = ()) -> None:
        asks = bool(interrupts) or _tells_of_question(mode, data)
        if interrupts and not self.typed:
            data = {**(data if isinstance(data, dict) else {}), INTERRUPT: interrupts}
        if mode in self.printed:
            print(f"[{mode}]{f'[{ns}]' if ns else ''} {data!r}")
        if mode not in self.yielded:
            return
        if self.typed or self.subgraphs:
            path = tuple(ns.split(NS_SEPARATOR)) if ns else ()
            if not self.typed:
                data = (path, mode, data) if self.names_mode else (path, data)
            else:
                extra = {"interrupts": interrupts} if mode == "values" else {}
                data = {"type": mode, "ns": path, "data": data, **extra}
        elif self.names_mode:
            data = (mode, data)
        (self.held if asks else self.buffer).append(data)
        if self.is_live and self.bell is not None:
            self.bell.ring()

    def release(self) -> None:
        self.buffer += self.held

    def flush(self) -> Steps[None]:
        while self.buffer:
            yield Emit(self.buffer.popleft())


class Events:
    """Tells one run's story to its own caller, and to those above that listen to subgraphs."""

    def __init__(self, run: Run) -> None:
        self.run = run
        above = [sink for sink in run.outer.events.sinks if sink.subgraphs] if run.outer else []
        self.sinks: list[Sink] = [*above, run.sink] if run.sink else above
        self.modes: frozenset[str] = frozenset().union(*(sink.modes for sink in self.sinks))
        self.keys: str | Collection[str] = run.output_keys
        if run.sink and run.sink.yielded and not run.options.output_keys:
            self.keys = run.plan.state_keys
        self._any_key = run.output_keys == run.plan.state_keys
        self._tasks = not self.modes.isdisjoint(("tasks", "debug"))

    def emit(self, mode: str, data: Any) -> None:
        for sink in self.sinks:
            if mode in sink.modes:
                sink.put(self.run.ns, mode, data)

    def _trace(self, mode: str, kind: str, step: int, payload: dict[str, Any]) -> None:
        self.emit(mode, payload)
        if "debug" in self.modes:
            stamp = iso_time(time())
            self.emit("debug", {"step": step, "timestamp": stamp, "type": kind, "payload": payload})

    def _values(self, state: Any, interrupts: tuple[Interrupt, ...] = ()) -> None:
        plan = self.run.plan
        for sink in self.sinks:
            if "values" in sink.modes:
                as_class = sink.typed and self.keys is plan.state_keys
                data = plan.read_state(state.values) if as_class else state.select(self.keys)
                sink.put(self.run.ns, "values", data, interrupts)

    def state_resumed(self) -> None:
        run = self.run
        run.latest = run.frame.state
        self._values(run.latest)

    def state_written(self, writes: list[Write], state: Any = None) -> None:
        run = self.run
        state = state or run.frame.state
        if self._any_key or _touches(writes, run.output_keys):
            run.latest = state
        if self.modes and _touches(writes, self.keys):
            self._values(state)

    def handed_back(self, tasks: Sequence[Task]) -> list[Write]:
        """The output of subgraphs, which calls for a `values` event even if it changes nothing."""
        return [write for task in tasks for write in task.shown or ()]

    def checkpoint_reached(self) -> None:
        run = self.run
        if run.lane is None or self.modes.isdisjoint(("checkpoints", "debug")):
            return
        is_stored = run.mark is run.stored_mark
        source = (
            run.source if is_stored else "loop" if run.mark.step > run.first_step + 1 else "input"
        )
        parent_id = run.parent_id if is_stored else run.stored_mark and run.stored_mark.id
        tasks = self._announced(run.tasks)
        payload = {
            "config": self.config_of(run.mark.id),
            "parent_config": self.config_of(parent_id) if parent_id else None,
            "values": run.frame.state.select(run.plan.state_keys),
            "metadata": {"source": source, "step": run.mark.step, **run.metadata},
            "next": [task.node.name for task in tasks],
            "tasks": [self._task_summary(task) for task in tasks],
        }
        self._trace("checkpoints", "checkpoint", run.mark.step, payload)

    def _announced(self, tasks: Sequence[Task]) -> list[Task]:
        """Sends, then nodes by name; on resuming from an edit or a fork, as a snapshot has them."""
        run = self.run
        found = run.found
        is_head = (
            found
            and found.step == run.mark.step
            and run.loaded
            and run.loaded.id == found.checkpoint_id
        )
        if is_head and run.source in ("update", "fork"):
            return listed(tasks)
        return sorted(tasks, key=lambda task: isinstance(task.key, str))

    def _task_summary(self, task: Task) -> dict[str, Any]:
        summary: dict[str, Any] = {"id": task.id, "name": task.node.name}
        progress = task.progress
        if progress and progress.error:
            summary["error"] = progress.error
        else:
            if task.writes:
                summary["result"] = as_result(self.run.plan, task.writes)
            asked = progress.latest if progress else ()
            known = progress.questions if progress else {}
            summary["interrupts"] = tuple(_plain(known[k].interrupt) for k in asked if k in known)
        nested = checkpoint_config(self.run.thread_id or "", task.ns)
        return {**summary, "state": nested if task.node.subgraph else None}

    def config_of(self, checkpoint_id: str) -> Config:
        run = self.run
        config = checkpoint_config(run.thread_id or "", run.ns, checkpoint_id)
        if run.parents:
            config["configurable"]["checkpoint_map"] = {**run.parents, run.ns: checkpoint_id}
        return config

    def tasks_begin(self, tasks: Sequence[Task]) -> None:
        if self._tasks:
            for task in self._announced(tasks):
                if task.node.name != START:
                    self._trace("tasks", "task", task.mark.step + 1, self._start_of(task))
        for task in tasks:
            if task.writes is not None and "updates" in self.modes:
                update = self._update(task.writes)
                self.emit("updates", {task.node.name: update, "__metadata__": {"cached": True}})

    def _start_of(self, task: Task) -> dict[str, Any]:
        payload = {"id": task.id, "name": task.node.name, "input": task.input()}
        payload["triggers"] = task.triggers
        own = ("langgraph_", "thread_id", "checkpoint_")
        metadata = {key: value for key, value in task.metadata.items() if not key.startswith(own)}
        if tags := self.run.config["tags"]:
            metadata["tags"] = tags
        return {**payload, "metadata": metadata} if metadata else payload

    def task_ended(self, task: Task) -> None:
        if not self.modes or task.node.name == START:
            return
        error, writes = task.error, task.shown or task.writes or []
        asked = error.interrupts if isinstance(error, GraphInterrupt) else ()
        if isinstance(error, GraphInterrupt) and not asked:
            return
        if asked:
            self.emit("updates", {INTERRUPT: asked})
            self._values(self.run.frame.state, asked)
        elif error is None and self.run.leaves_for_parent and not task.shown:
            return
        elif error is None:
            for sink in self.sinks:
                if sink.messages is not None:
                    sink.messages.node_wrote(task, writes)
            if "updates" in self.modes:
                self.emit("updates", {task.node.name: self._update(writes)})
        if self._tasks:
            payload = {
                "id": task.id,
                "name": task.node.name,
                "error": None if asked else error,
                "result": as_result(self.run.plan, writes),
                "interrupts": [_plain(item) for item in asked],
            }
            self._trace("tasks", "task_result", task.mark.step + 1, payload)

    def _update(self, writes: Sequence[Write]) -> Any:
        keys = ROOT if self.run.plan.is_root else self.keys
        if isinstance(keys, str):
            values = [value for key, value in writes if key == keys]
            return values[0] if len(values) == 1 else values or None
        shown = [write for write in writes if write[0] in keys]
        update = dict(shown)
        return update or None if len(update) == len(shown) else [{k: v} for k, v in shown]

    def paused(self, pause: GraphInterrupt) -> None:
        """The root graph's last events. Its result includes what tasks of the open step wrote."""
        run = self.run
        writes = [write for task in run.tasks for write in task.writes or ()]
        if shown := writes or self.handed_back(run.tasks):
            self.state_written(shown, with_finished(run.frame.state, writes))
        if not pause.interrupts:
            self.emit("updates", {INTERRUPT: ()})


def _tells_of_question(mode: str, data: Any) -> bool:
    if mode == "updates":
        return bool(data.get(INTERRUPT))
    payload = data["payload"] if mode == "debug" else data if mode == "tasks" else {}
    return bool(payload.get("interrupts"))


def _touches(writes: list[Write], keys: str | Collection[str]) -> bool:
    return any(key == keys if isinstance(keys, str) else key in keys for key, _ in writes)


def _plain(item: Interrupt) -> dict[str, Any]:
    return {"value": item.value, "id": item.id, "response_schema": item.response_schema}
