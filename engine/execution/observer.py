"""How the layers above watch a run: streams and LangChain's callbacks are both observers."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from pausepoint.engine.checkpoint.records import Write
from pausepoint.engine.constants import Config
from pausepoint.engine.drivers.effects import Driver, Emit, Steps, T, Wakeup
from pausepoint.engine.errors import GraphInterrupt
from pausepoint.engine.persistence.recorder import Recorder
from pausepoint.engine.superstep.position import Position
from pausepoint.engine.superstep.state import State
from pausepoint.engine.superstep.task import Task


class RunObserver:
    """Is told what one run does, and changes nothing. Each subgraph has observers of its own."""

    needs_driver = False
    """Whether `around_task` awaits under asyncio, so that even sync tasks start on the loop."""

    def run_started(self, position: Position, recorder: Recorder | None, is_resumed: bool) -> None:
        """The run stands at its first checkpoint."""

    def checkpoint_reached(self) -> None: ...

    def step_started(self, tasks: Sequence[Task]) -> None: ...

    def around_run(
        self, input: Any, steps: Steps[T], output: Callable[[], Any], driver: Driver
    ) -> Steps[T]:
        return steps

    def around_task(self, task: Task, steps: Steps[None]) -> Steps[None]:
        return steps

    def around_call(
        self, call: partial[Any], config: Callable[[], Config], steps: Steps[T], driver: Driver
    ) -> Steps[T]:
        """One attempt at a `@task`, with the config that the task will find."""
        return steps

    def callbacks_for(self, task: Task) -> Any:
        """What LangChain code in a running task should find as its config's `callbacks`."""

    def custom_written(self, chunk: Any) -> None:
        """A node called its stream writer, on any thread."""

    def call_ended(self, task: Task, name: str, call: partial[Any], result: Any) -> None:
        """A `@task` that a node called has returned, on any thread."""

    def task_ended(self, task: Task) -> None:
        """It has finished, failed or come to wait."""

    def state_written(self, writes: Sequence[Write], state: State) -> None: ...

    def run_paused(self, pause: GraphInterrupt) -> None:
        """The root graph's pause is stored, and its thread is free."""


class Outbox:
    """The events that wait for the caller of `stream`. They may be put from any thread."""

    def __init__(self, is_live: bool) -> None:
        self.is_live = is_live
        """Whether events come while a node runs, so that nodes cannot have the caller's thread."""
        self.events: deque[Any] = deque()
        self.wakeup: Wakeup | None = None
        self._held: list[Any] = []

    def put(self, event: Any) -> None:
        self.events.append(event)
        if self.is_live and self.wakeup is not None:
            self.wakeup.set()

    def hold(self, event: Any) -> None:
        """For a question, which goes out once the run has stopped and it can be answered."""
        self._held.append(event)

    def release(self) -> None:
        self.events += self._held

    def flush(self) -> Steps[None]:
        while self.events:
            yield Emit(self.events.popleft())
