"""A graph at work in one namespace, and the scope in which one of its tasks runs."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from functools import cached_property
from itertools import count
from threading import Lock
from time import monotonic, time
from typing import Any, TypeAlias
from uuid import UUID

from pausepoint.engine.checkpoint.format import MEMO_REMAINING
from pausepoint.engine.checkpoint.records import Write
from pausepoint.engine.checkpoint.tasks import digest_of
from pausepoint.engine.checkpoint.threads import QueuedRequest
from pausepoint.engine.config import TASK_KEY
from pausepoint.engine.constants import HANDLER, MISSING, Config
from pausepoint.engine.drivers.effects import Driver, Wakeup
from pausepoint.engine.drivers.pool import Jobs
from pausepoint.engine.errors import GraphInterrupt, QuestionChangedError
from pausepoint.engine.execution.observer import Outbox, RunObserver
from pausepoint.engine.persistence.recorder import Recorder
from pausepoint.engine.persistence.undo import StepInputs, StepStart
from pausepoint.engine.superstep.context import RunContext
from pausepoint.engine.superstep.handoff import Handoff
from pausepoint.engine.superstep.position import Position
from pausepoint.engine.superstep.state import State
from pausepoint.engine.superstep.task import Task
from pausepoint.engine.tuples import NamedTuple

Place: TypeAlias = tuple[int, ...]
"""Which of a node's calls something happened in, and which call inside that one."""

_listing_inputs = Lock()


class RunControl:
    """Stops a run between two steps, from any thread or a signal handler.

    The run raises `GraphDrained` and its thread is `cancelled`. With a `handover` the thread is
    queued with that request instead, in the same commit.
    """

    def __init__(self) -> None:
        self.handover: QueuedRequest | None = None
        self.drain_reason: str | None = None

    def request_drain(
        self, reason: str = "shutdown", handover: QueuedRequest | None = None
    ) -> None:
        self.handover = handover
        self.drain_reason = reason

    @property
    def drain_requested(self) -> bool:
        return self.drain_reason is not None


class Start(NamedTuple):
    """Where a run begins. Any decision that led to it is on record already."""

    position: Position
    recorder: Recorder | None = None
    is_resumed: bool = False


class Run:
    """Ties the owners of a run's state together. Its own state is its result and its cancel."""

    position: Position
    loop: Any = None
    """The event loop of an async call, on which its sync nodes can start async tasks."""
    _is_replaced = False

    def __init__(
        self,
        context: RunContext,
        parent: TaskScope | None = None,
        *,
        observers: Sequence[RunObserver] = (),
        outbox: Outbox | None = None,
        control: RunControl | None = None,
        handoff: Handoff | None = None,
    ) -> None:
        self.context = context
        self.parent = parent
        self.observers = observers
        self.outbox = outbox
        self.control = control
        self.handoff = handoff
        self.recorder: Recorder | None = None
        self.jobs: Jobs = Jobs(parent.run.jobs if parent else None)
        self.variables = copy_context()
        self.pid = os.getpid()
        self.is_cancelled = False
        self._cancelled: dict[str, Run] = parent.run._cancelled if parent else {}
        """The subgraphs of the whole run that were cancelled, by the call that each is."""
        self.is_resumed = False
        self.result_state: State | None = None
        """The state as of the last step that wrote an output key."""
        self.changed_question: QuestionChangedError | None = None
        """What the root graph raises once its pause is stored."""
        self.refused: tuple[str, ...] = ()
        """In the root graph, the namespaces of the tasks that had a call refused in this run."""
        self._outputs_all = context.output_keys == context.plan.state_keys
        self._wakeup: Wakeup | None = None
        self._last_sent: StepStart | None = None
        self._step_inputs: StepInputs | None = None

    def begin(self, start: Start) -> None:
        self.position, self.recorder, self.is_resumed = start
        self.context = start.position.context  # With what was learned from the claimed thread.
        if start.is_resumed:
            self.result_state = start.position.state
        for observer in self.observers:
            observer.run_started(*start)

    @property
    def root(self) -> Run:
        return self if self.parent is None else self.parent.run.root

    @cached_property
    def step_start(self) -> StepStart:
        """For tasks that run alone. It lasts, so that unchanged values are not copied again."""
        return StepStart() if self.recorder is None else self.recorder.step_start

    @property
    def is_replaced(self) -> bool:
        """A timeout left this subgraph's sync node running, and a retry has taken its place.

        It must store no more checkpoints, since one of them could become the head.
        """
        return self._is_replaced or (self.parent is not None and self.parent.run.is_replaced)

    def take_place(self) -> None:
        if earlier := self._cancelled.pop(self.context.call_ns, None):
            earlier._is_replaced = True

    def step_inputs(self) -> StepInputs:
        """Made once for a step, since each of thousands of Sends may fail."""
        position = self.position
        with _listing_inputs:
            if self._step_inputs is None or self._step_inputs.tasks is not position.tasks:
                self._step_inputs = StepInputs(position.tasks, position.state)
            return self._step_inputs

    def note_sent(self, start: StepStart, argument: Any) -> None:
        start.note_argument(argument, self._last_sent)
        self._last_sent = start

    @property
    def output(self) -> Any:
        return self.result_state.select(self.context.output_keys) if self.result_state else None

    def note_written(self, writes: Sequence[Write], state: State) -> None:
        if self._outputs_all or touches(writes, self.context.output_keys):
            self.result_state = state
        for observer in self.observers:
            observer.state_written(writes, state)

    def stop_task(self, task: Task, error: BaseException) -> None:
        task.stop(error, self.context.root_task or task)
        if self.context.plan.managed and isinstance(error, GraphInterrupt):
            task.remember(MEMO_REMAINING, self.position.remaining_for(task))

    def cancel(self) -> None:
        self.is_cancelled = True
        if self.parent is not None:
            self._cancelled[self.context.call_ns] = self

    def must_stop(self) -> bool:
        return self.is_cancelled or (self.parent is not None and self.parent.run.must_stop())

    def wakeup(self, driver: Driver) -> Wakeup:
        if self._wakeup is None:
            self._wakeup = driver.wakeup()
            if self.outbox is not None:
                self.outbox.wakeup = self._wakeup
        return self._wakeup


def touches(writes: Sequence[Write], keys: str | Collection[str]) -> bool:
    return not dict(writes).keys().isdisjoint((keys,) if isinstance(keys, str) else keys)


class TaskScope:
    """A task while it runs: what its node's code can reach, over all attempts."""

    # Most nodes never need these, so they cost nothing until they are set.
    attempt = 1
    heartbeat_at = 0.0
    active_at = 0.0
    has_idle_timeout = False
    _whole: Part | None = None
    step_start: StepStart | None = None
    """For undoing a failed attempt's changes in place."""
    failure: Exception | None = None
    """In an error handler, what the node raised."""
    made_config: Config | None = None
    """It refers to this scope, so each attempt drops it. A run's state is then freed as it ends."""

    def __init__(self, run: Run, task: Task) -> None:
        self.run = run
        self.task = task
        self.pauses: list[tuple[Place, GraphInterrupt]] = []
        """All that were raised inside this attempt, whether or not the node let them out."""
        self.calls: list[Any] = []
        """The futures of the `@task` functions that this attempt has called."""

    def __deepcopy__(self, _memo: Any) -> TaskScope:
        """A node may copy its config, which names this scope."""
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        """In another process, the config names no task."""
        return type(None), ()

    @property
    def root_task(self) -> Task:
        """The root graph's task that this one runs under. Its progress holds all the answers."""
        return self.run.context.root_task or self.task

    @property
    def config(self) -> Config:
        if self.made_config is None:
            config = self.run.context.task_config(self.task)
            config["configurable"][TASK_KEY] = self
            traced = (observer.callbacks_for(self.task) for observer in self.run.observers)
            config["callbacks"] = next(filter(None, traced), config.get("callbacks"))
            self.made_config = config
        return self.made_config

    def next_slot(self, kind: str) -> str:
        """Names this attempt's next question or call, the same way on every attempt."""
        part = self.part
        counter = self.per_attempt.setdefault((part, kind), count())
        return f"{part}{next(counter)}"

    @property
    def per_attempt(self) -> dict[tuple[str, str], Any]:
        """Counters and the like, by part and kind, which start afresh with each attempt."""
        return self.current_part.per_attempt

    @property
    def part(self) -> str:
        """The prefix that `numbered_apart` has given to slots, here."""
        return self.current_part.prefix

    @property
    def current_part(self) -> Part:
        part = CURRENT_PART.get()
        return part if part is not None and part.task is self.task else self.whole

    @property
    def whole(self) -> Part:
        # A node's own threads may be the first to ask, and must all get the same one.
        return self._whole or vars(self).setdefault("_whole", Part(self.task, "", (), {}))

    @property
    def id(self) -> str:
        """A `@task` call or an error handler has its own."""
        if not (prefix := self.whole.prefix):
            return self.task.id
        return str(UUID(bytes=digest_of(f"{self.task.id}/{prefix}".encode())))

    @cached_property
    def first_attempt_time(self) -> float:
        """Set before an attempt that may be retried. For any other, it is when it first asks."""
        return time()

    @property
    def is_under_idle_timeout(self) -> bool:
        parent = self.run.parent
        return self.has_idle_timeout or (parent is not None and parent.is_under_idle_timeout)

    @property
    def is_retry(self) -> bool:
        return self.attempt > 1

    def start_again(self) -> None:
        """Forget the attempt that failed."""
        self.attempt += 1
        self.pauses, self.calls = [], []
        self.task.returned, self.task.preview = MISSING, None
        self.task.forget_errors()
        self.whole.per_attempt.clear()

    def for_handler(self, failure: Exception) -> TaskScope:
        """A handler's questions, calls and attempts are numbered apart from its node's."""
        scope = TaskScope(self.run, self.task)
        scope.failure, scope.step_start = failure, self.step_start
        scope._whole = self.whole.inner(HANDLER, 0)
        return scope

    def note_call(self, future: Any) -> None:
        self.calls.append(future)

    def note_pause(self, pause: GraphInterrupt) -> GraphInterrupt:
        self.pauses.append((self.current_part.place, pause))
        return pause

    def write_custom(self, chunk: Any) -> None:
        self.note_activity()
        for observer in self.run.observers:
            observer.custom_written(chunk)

    def heartbeat(self) -> None:
        self.heartbeat_at = monotonic()
        if self.run.parent is not None:
            self.run.parent.heartbeat()

    def note_activity(self) -> None:
        """Something happened that counts against an idle timeout, here or in a node above."""
        self.active_at = monotonic()
        if self.run.parent is not None:
            self.run.parent.note_activity()

    def count_tokens(self, input_tokens: int, output_tokens: int) -> None:
        """For this task, and for those whose subgraphs it is in."""
        self.task.count_tokens(input_tokens, output_tokens)
        if self.run.parent is not None:
            self.run.parent.count_tokens(input_tokens, output_tokens)


class Part(NamedTuple):
    """One of the things that a node does side by side: a tool call or a `@task`."""

    task: Task
    prefix: str
    place: Place
    per_attempt: dict[tuple[str, str], Any]

    def inner(self, name: str, place: int) -> Part:
        prefix = f"{self.prefix}{name.encode().hex()}/"
        return Part(self.task, prefix, (*self.place, place), self.per_attempt)


CURRENT_SCOPE: ContextVar[TaskScope | None] = ContextVar("pausepoint_task", default=None)
CURRENT_PART: ContextVar[Part | None] = ContextVar("pausepoint_part", default=None)


def current_scope(caller: str) -> TaskScope:
    if (scope := CURRENT_SCOPE.get()) is None:
        raise RuntimeError(
            f"{caller}() works only inside a running node. In a thread that the node starts, "
            "call it through `contextvars.copy_context().run`."
        )
    return scope


@contextmanager
def numbered_apart(name: str, place: int) -> Iterator[None]:
    """Number the questions and calls in this block apart from the node's others.

    Its questions are listed by `place`, whichever block comes to ask first.
    """
    scope = CURRENT_SCOPE.get()
    token = CURRENT_PART.set(scope.current_part.inner(name, place) if scope else None)
    try:
        yield
    finally:
        CURRENT_PART.reset(token)
