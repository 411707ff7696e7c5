"""A graph as its builder describes it."""

from datetime import timedelta
from typing import Any

from pausepoint.engine.channels.managed import Managed
from pausepoint.engine.constants import DEFAULT_HANDLER, HANDLER
from pausepoint.engine.primitives import TimeoutPolicy
from pausepoint.engine.topology.actions import Action
from pausepoint.engine.topology.branches import BranchSpec
from pausepoint.engine.topology.retry import RetryPolicy
from pausepoint.engine.topology.schema import Channel
from pausepoint.engine.tuples import NamedTuple


class Timeout(NamedTuple):
    """A checked `TimeoutPolicy`, in seconds."""

    run: float | None
    idle: float | None
    needs_heartbeat: bool

    @classmethod
    def of(cls, given: float | timedelta | TimeoutPolicy | None) -> "Timeout | None":
        policy = given if isinstance(given, TimeoutPolicy) else TimeoutPolicy(run_timeout=given)
        if policy.refresh_on not in ("auto", "heartbeat"):
            raise ValueError(f"refresh_on is 'auto' or 'heartbeat', not {policy.refresh_on!r}.")
        run, idle = _seconds(policy.run_timeout), _seconds(policy.idle_timeout)
        return cls(run, idle, policy.refresh_on == "heartbeat") if run or idle else None


def _seconds(limit: float | timedelta | None) -> float | None:
    seconds = limit.total_seconds() if isinstance(limit, timedelta) else limit
    if seconds is not None and not seconds > 0:
        raise ValueError(f"A timeout must be longer than 0 seconds, but is {limit!r}.")
    return seconds


def require_async(name: str, action: Action) -> None:
    if action.coroutine is None:
        raise ValueError(
            f"{name!r} has a timeout but is not async, and Python cannot stop a thread. Make it "
            "`async def`, or set the graph's step_timeout."
        )


class NodeSpec(NamedTuple):
    """A node as it was added to a builder."""

    action: Action
    input_schema: Any
    retry_policy: tuple[RetryPolicy, ...] = ()
    defer: bool = False
    metadata: dict[str, Any] | None = None
    ends: dict[str, str | None] = {}  # noqa: RUF012
    """Where its Commands may go, with a label for the drawing."""
    timeout: Timeout | None = None
    error_handler: Action | None = None


class NodeDefaults(NamedTuple):
    retry_policy: tuple[RetryPolicy, ...] = ()
    timeout: Timeout | None = None
    error_handler: Action | None = None


class GraphSpec:
    def __init__(
        self, state_schema: Any, context_schema: Any, input_schema: Any, output_schema: Any
    ) -> None:
        self.state_schema = state_schema
        self.context_schema = context_schema
        self.input_schema = input_schema or state_schema
        self.output_schema = output_schema or state_schema
        self.nodes: dict[str, NodeSpec] = {}
        self.edges: set[tuple[str, str]] = set()
        self.waiting_edges: set[tuple[tuple[str, ...], str]] = set()
        self.branches: dict[str, dict[str, BranchSpec]] = {}
        self.channels: dict[str, Channel] = {}
        self.managed: dict[str, Managed] = {}
        self.schemas: dict[Any, tuple[str, ...]] = {}
        """The keys of each state class that the graph or one of its nodes uses."""
        self.defaults = NodeDefaults()

    def with_defaults(self, name: str, spec: NodeSpec) -> NodeSpec:
        retry_policy, timeout, _ = self.defaults
        if retry_policy and not spec.retry_policy:
            spec = spec._replace(retry_policy=retry_policy)
        if timeout and not spec.timeout:
            spec = spec._replace(timeout=timeout)
        if spec.timeout:
            require_async(name, spec.action)
        return spec

    def error_handler_of(self, node: str) -> tuple[str, NodeSpec] | None:
        """The handler as a node, with the name under which streams show it."""
        spec = self.nodes[node]
        if (action := spec.error_handler or self.defaults.error_handler) is None:
            return None
        name = HANDLER + node if spec.error_handler else DEFAULT_HANDLER
        return name, self.with_defaults(name, NodeSpec(action, spec.input_schema))
