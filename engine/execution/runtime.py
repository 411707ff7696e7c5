"""What a node can learn about the task that is running it."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Generic

from typing_extensions import TypeVar

from pausepoint.engine.checkpoint.tasks import digest_of
from pausepoint.engine.constants import PREVIOUS, Config
from pausepoint.engine.errors import NodeError
from pausepoint.engine.execution.run import RunControl, TaskScope, current_scope
from pausepoint.engine.primitives import StreamWriter

if TYPE_CHECKING:
    from pausepoint.engine.store.base import BaseStore

ContextT = TypeVar("ContextT", default=Any)


@dataclass(frozen=True, slots=True)
class ExecutionInfo:
    checkpoint_id: str
    checkpoint_ns: str
    task_id: str
    thread_id: str | None = None
    run_id: str | None = None
    node_attempt: int = 1
    node_first_attempt_time: float | None = None
    call: str = field(default="", repr=False)
    """Tells the tool calls of one task apart."""

    @property
    def idempotency_key(self) -> str:
        """The same on every retry of this task, and different for any other."""
        call = self.call and digest_of(self.call.encode(), 8).hex()
        return ":".join(filter(None, (self.thread_id, self.task_id, call)))


_FIELDS = ("context", "store", "stream_writer", "previous", "execution_info", "control")


def _discard(_chunk: Any) -> None:
    """The writer of a node that is called outside any run."""


class Runtime(Generic[ContextT]):
    """Given to a node or router with a `runtime` parameter."""

    server_info = None
    """Only a LangGraph server has one."""

    def __init__(
        self,
        *,
        context: ContextT = None,  # type: ignore[assignment]
        store: BaseStore | None = None,
        stream_writer: StreamWriter = _discard,
        previous: Any = None,
        execution_info: ExecutionInfo | None = None,
        control: RunControl | None = None,
        scope: TaskScope | None = None,
    ) -> None:
        self.context = context
        self.store = store
        self.stream_writer = stream_writer
        self.previous = previous
        """In an `entrypoint`, what its last call on this thread saved."""
        self._info, self._control, self._scope = execution_info, control, scope

    @property
    def execution_info(self) -> ExecutionInfo | None:
        if (scope := self._scope) is None or self._info:
            return self._info
        task, context = scope.task, scope.run.context
        run_id = context.config.get("run_id")
        return ExecutionInfo(
            task.ref.id,
            task.ns,
            scope.id,
            context.thread_id,
            run_id and str(run_id),
            scope.attempt,
            scope.first_attempt_time,
            scope.part.removeprefix(scope.whole.prefix),
        )

    @property
    def control(self) -> RunControl | None:
        return self._control or (self._scope.run.root.control if self._scope else None)

    @property
    def drain_reason(self) -> str | None:
        return self.control.drain_reason if self.control else None

    @property
    def drain_requested(self) -> bool:
        return self.drain_reason is not None

    def override(self, **changes: Any) -> Runtime[ContextT]:
        """A copy with other values for some of the constructor's arguments."""
        given = {name: getattr(self, name) for name in _FIELDS}
        return Runtime(**(given | changes), scope=self._scope)

    def merge(self, other: Runtime[ContextT]) -> Runtime[ContextT]:
        """A copy with each value that `other` has."""
        values = {name: getattr(other, name) for name in _FIELDS}
        given = (name for name, each in values.items() if each is not None and each is not _discard)
        return self.override(**{name: values[name] for name in given})

    def heartbeat(self) -> None:
        """Tell the node's idle timeout that it is making progress."""
        if self._scope is not None:
            self._scope.heartbeat()


def runtime_of(scope: TaskScope) -> Runtime[Any]:
    run = scope.run
    return Runtime(
        context=run.context.options.context,
        store=run.context.store_for_nodes,
        stream_writer=scope.write_custom,
        previous=run.position.state.values.get(PREVIOUS),
        scope=scope,
    )


def _node_error(scope: TaskScope) -> NodeError | None:
    return None if scope.failure is None else NodeError(scope.task.node.name, scope.failure)


_INJECTED: dict[str, Callable[[TaskScope], Any]] = {
    "config": lambda scope: scope.config,
    "runtime": runtime_of,
    "writer": lambda scope: scope.write_custom,
    "previous": lambda scope: runtime_of(scope).previous,
    "store": lambda scope: scope.run.context.store_for_nodes,
    "error": _node_error,
}


def injected(names: Iterable[str], scope: TaskScope) -> dict[str, Any]:
    """The arguments that a node or router asks for by name, besides the state."""
    return {name: _INJECTED[name](scope) for name in names}


def get_config() -> Config:
    """The config of the running node."""
    return current_scope("get_config").config


def get_runtime(context_schema: type[ContextT] | None = None) -> Runtime[ContextT]:
    """The running node's `Runtime`. `context_schema` only informs type checkers."""
    return runtime_of(current_scope("get_runtime"))


def get_store() -> BaseStore | None:
    """The store that the running graph was compiled with."""
    return current_scope("get_store").run.context.store_for_nodes


def get_stream_writer() -> StreamWriter:
    """A function that sends its argument to the `"custom"` stream."""
    return current_scope("get_stream_writer").write_custom


def remaining_steps() -> int:
    """How many more supersteps the recursion limit allows after the running one."""
    return current_scope("remaining_steps").run.position.remaining_steps
