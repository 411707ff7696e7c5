"""What a node can learn about the task that is running it."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Generic, NoReturn

from typing_extensions import TypeVar

from pausepoint.engine.constants import Config
from pausepoint.engine.errors import UnsupportedFeatureError
from pausepoint.engine.primitives import StreamWriter

if TYPE_CHECKING:
    from pausepoint.engine.runtime.task import Task

ContextT = TypeVar("ContextT", default=Any)

CURRENT_TASK: ContextVar[Task | None] = ContextVar("pausepoint_task", default=None)
_PART: ContextVar[tuple[Task | None, str]] = ContextVar("pausepoint_part", default=(None, ""))


@dataclass(frozen=True, slots=True)
class ExecutionInfo:
    checkpoint_id: str
    checkpoint_ns: str
    task_id: str
    thread_id: str | None = None
    run_id: str | None = None
    node_attempt: int = 1

    @property
    def idempotency_key(self) -> str:
        """The same on every retry of this task, and different for any other."""
        return f"{self.thread_id}:{self.task_id}" if self.thread_id else self.task_id


def _discard(_chunk: Any) -> None:
    """The writer of a run whose custom events nobody reads."""


class Runtime(Generic[ContextT]):
    """Given to a node or router with a `runtime` parameter."""

    def __init__(
        self,
        *,
        context: ContextT = None,  # type: ignore[assignment]
        stream_writer: StreamWriter = _discard,
        task: Task | None = None,
    ) -> None:
        self.context = context
        self.stream_writer = stream_writer
        self._task = task

    @property
    def execution_info(self) -> ExecutionInfo | None:
        if (task := self._task) is None:
            return None
        run_id = task.run.config.get("run_id")
        return ExecutionInfo(
            task.mark.id, task.ns, task.id, task.run.thread_id, run_id and str(run_id), task.attempt
        )

    @property
    def store(self) -> NoReturn:
        raise UnsupportedFeatureError(
            "Pausepoint does not have LangGraph's `store`. Pass your own through `context`."
        )


def current_task(caller: str) -> Task:
    if (task := CURRENT_TASK.get()) is None:
        raise RuntimeError(
            f"{caller}() works only inside a running node. In a thread that the node starts, "
            "call it through `contextvars.copy_context().run`."
        )
    return task


def get_config() -> Config:
    """The config of the running node."""
    return current_task("get_config").config


def get_runtime(context_schema: type[ContextT] | None = None) -> Runtime[ContextT]:
    """The running node's `Runtime`. `context_schema` only informs type checkers."""
    return current_task("get_runtime").runtime


def get_stream_writer() -> StreamWriter:
    """A function that sends its argument to the `"custom"` stream."""
    return current_task("get_stream_writer").writer


def remaining_steps() -> int:
    """How many more supersteps the recursion limit allows after the running one."""
    task = current_task("remaining_steps")
    return task.run.last_step - task.mark.step - 1


def task_memo() -> dict[str, Any]:
    """A dict that is stored when the running task pauses or fails, for when it restarts."""
    return current_task("task_memo").track().memo


@contextmanager
def question_scope(name: str) -> Iterator[None]:
    """Number the questions and subgraph calls in this block apart from the node's others."""
    task = CURRENT_TASK.get()
    token = _PART.set((task, f"{part_of(task)}{name.encode().hex()}/"))
    try:
        yield
    finally:
        _PART.reset(token)


def part_of(task: Task | None) -> str:
    owner, name = _PART.get()
    return name if owner is task else ""
