"""`StateGraph`: collects nodes and edges, checks them, and compiles."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from datetime import timedelta
from typing import TYPE_CHECKING, Any, Generic, Literal, Self

from pausepoint.engine.api.compiled import CompiledStateGraph, ContextT, InputT, OutputT, StateT
from pausepoint.engine.channels.kinds import LastValue, reducer_of
from pausepoint.engine.checkpoint.saver import Saver
from pausepoint.engine.constants import END, INTERRUPT, NS_SEPARATOR, START, is_internal, plain_name
from pausepoint.engine.errors import refuse_unsupported, suggest
from pausepoint.engine.primitives import TimeoutPolicy
from pausepoint.engine.topology.actions import Action, name_of
from pausepoint.engine.topology.branches import BranchSpec, PathMap
from pausepoint.engine.topology.plan import Plan
from pausepoint.engine.topology.retry import Retries, listed_policies
from pausepoint.engine.topology.schema import Channel, channels_of, managed_keys
from pausepoint.engine.topology.spec import GraphSpec, NodeDefaults, NodeSpec, Timeout

if TYPE_CHECKING:
    from pausepoint.engine.store.base import BaseStore


class StateGraph(GraphSpec, Generic[StateT, ContextT, InputT, OutputT]):
    """A graph whose nodes read a shared state and return updates to it."""

    def __init__(
        self,
        state_schema: Any,
        context_schema: Any = None,
        *,
        input_schema: Any = None,
        output_schema: Any = None,
    ) -> None:
        super().__init__(state_schema, context_schema, input_schema, output_schema)
        for schema in (state_schema, self.input_schema, self.output_schema):
            self._add_schema(schema)

    def _add_schema(self, schema: Any) -> None:
        if schema in self.schemas:
            return
        channels = channels_of(schema)
        for key, channel in channels.items():
            if key == INTERRUPT or is_internal(key):
                raise ValueError(f"The key {key!r} is reserved. Give it another name.")
            known = self.channels.setdefault(key, channel)
            if type(channel) is not LastValue and not _alike(known, channel):
                raise ValueError(
                    f"Key {key!r} has a different channel or reducer in {name_of(schema)} than in "
                    "the graph's state. Declare it the same way in both."
                )
        managed = managed_keys(schema)
        self.managed |= managed
        self.schemas[schema] = (*channels, *managed)

    def add_node(
        self,
        node: Any,
        action: Any = None,
        *,
        defer: bool = False,
        metadata: dict[str, Any] | None = None,
        input_schema: Any = None,
        retry_policy: Retries = None,
        destinations: dict[str, str] | tuple[str, ...] | None = None,
        cache_policy: None = None,
        error_handler: Any = None,
        timeout: float | timedelta | TimeoutPolicy | None = None,
        trace_policy: None = None,
    ) -> Self:
        """Add `action` under the name `node`, or `node` itself under its own name."""
        refuse_unsupported(cache_policy=cache_policy, trace_policy=trace_policy)
        name, action = (
            (plain_name(node), action) if isinstance(node, str) else (name_of(node), node)
        )
        if action is None:
            raise RuntimeError(f"Node {name!r} has nothing to run: add_node({name!r}, function).")
        if name in self.nodes:
            raise ValueError(f"The graph already has a node {name!r}.")
        if name in (START, END) or NS_SEPARATOR in name or ":" in name:
            raise ValueError(f"A node cannot be named {name!r}: START, END, '|' and ':' are taken.")
        call = Action(action)
        schema = input_schema or call.input_schema or self.state_schema
        self._add_schema(schema)
        ends = destinations if destinations is not None else call.command_targets()
        labelled: dict[str, str | None] = (
            {**ends} if isinstance(ends, dict) else dict.fromkeys(ends)
        )
        self.nodes[name] = NodeSpec(
            action=call,
            input_schema=schema,
            retry_policy=listed_policies(retry_policy),
            defer=defer,
            metadata=metadata,
            ends=labelled,
            timeout=Timeout.of(timeout),
            error_handler=Action(error_handler) if error_handler else None,
        )
        return self

    def set_node_defaults(
        self,
        *,
        retry_policy: Retries = None,
        cache_policy: None = None,
        error_handler: Any = None,
        timeout: float | timedelta | TimeoutPolicy | None = None,
    ) -> Self:
        """Set these for every node that has none of its own."""
        refuse_unsupported(cache_policy=cache_policy)
        old = self.defaults
        self.defaults = NodeDefaults(
            listed_policies(retry_policy) or old.retry_policy,
            Timeout.of(timeout) or old.timeout,
            Action(error_handler) if error_handler else old.error_handler,
        )
        return self

    def add_edge(self, start_key: str | Sequence[str], end_key: str) -> Self:
        """Run `end_key` after `start_key` or, given a list, once all of those have run."""
        starts = tuple(map(plain_name, [start_key] if isinstance(start_key, str) else start_key))
        end_key = plain_name(end_key)
        if END in starts or end_key == START:
            raise ValueError("An edge cannot leave END or lead to START.")
        if isinstance(start_key, str):
            self.edges.add((starts[0], end_key))
        else:
            self._require("A join", (*starts, end_key))
            self.waiting_edges.add((starts, end_key))
        return self

    def add_sequence(self, nodes: Sequence[Any]) -> Self:
        """Add nodes, each a function or a `(name, function)` pair, with edges in that order."""
        if not nodes:
            raise ValueError("A sequence needs at least one node.")
        previous = None
        for node in nodes:
            name, action = node if isinstance(node, tuple) else (name_of(node), node)
            self.add_node(name, action)
            if previous is not None:
                self.add_edge(previous, name)
            previous = name
        return self

    def add_conditional_edges(self, source: str, path: Any, path_map: PathMap = None) -> Self:
        """After `source`, run whatever `path(state)` returns, looked up in `path_map` if given."""
        branch = BranchSpec.from_path(path, path_map, infer_schema=True)
        name = "condition" if name_of(path) == "<lambda>" else name_of(path)
        if name in self.branches.setdefault(plain_name(source), {}):
            raise ValueError(f"Node {source!r} already has a router named {name!r}.")
        if branch.input_schema is not None:
            self._add_schema(branch.input_schema)
        self.branches[source][name] = branch
        return self

    def set_entry_point(self, key: str) -> Self:
        return self.add_edge(START, key)

    def set_finish_point(self, key: str) -> Self:
        return self.add_edge(key, END)

    def set_conditional_entry_point(self, path: Any, path_map: PathMap = None) -> Self:
        return self.add_conditional_edges(START, path, path_map)

    def set_conditional_entry_points(
        self, entries: Sequence[str | Callable[..., Any] | tuple[Any, PathMap]]
    ) -> Self:
        """Start at several places at once: each a node, a router, or `(router, path_map)`."""
        for entry in entries:
            if isinstance(entry, str):
                self.set_entry_point(entry)
                continue
            path, path_map = entry if isinstance(entry, tuple) else (entry, None)
            branch = BranchSpec.from_path(path, path_map, infer_schema=True)
            self._add_schema(branch.input_schema or self.state_schema)
            routers = self.branches.setdefault(START, {})
            routers[f"{name_of(path)}:{len(routers)}"] = branch
        return self

    def validate(self, interrupt: Sequence[str] | None = None) -> Self:
        """Raise `ValueError` for any name that is not a node, or if nothing follows START."""
        for start, end in sorted(self.edges):
            self._require(f"The edge from {start!r} to {end!r}", (start, end))
        for source, branches in self.branches.items():
            ends = [end for branch in branches.values() for end in (branch.ends or {}).values()]
            self._require(f"A conditional edge from {source!r}", (source, *ends))
        for name, spec in self.nodes.items():
            self._require(f"A destination of {name!r}", spec.ends)
        self._require("A breakpoint", interrupt or ())
        if START not in self.branches and all(start != START for start, _ in self.edges):
            raise ValueError("The graph has no entry point. Add one: add_edge(START, 'node').")
        return self

    def _require(self, where: str, names: Iterable[str]) -> None:
        for name in names:
            if name not in self.nodes and name not in (START, END):
                raise ValueError(
                    f"{where} names {name!r}, which is not a node. {suggest(name, self.nodes)}"
                )

    def compile(
        self,
        checkpointer: Saver | bool | None = None,
        *,
        interrupt_before: Literal["*"] | Sequence[str] | None = None,
        interrupt_after: Literal["*"] | Sequence[str] | None = None,
        debug: bool = False,
        name: str | None = None,
        cache: None = None,
        store: BaseStore | None = None,
        transformers: None = None,
    ) -> CompiledStateGraph[StateT, ContextT, InputT, OutputT]:
        """Freeze the graph. Later changes to this builder do not reach the result."""
        refuse_unsupported(cache=cache, transformers=transformers)
        plan = Plan(self.validate())
        return CompiledStateGraph(
            self,
            plan,
            checkpointer,
            store=store,
            interrupt_before=interrupt_before,
            interrupt_after=interrupt_after,
            debug=debug,
            name=name,
        )


def _alike(one: Channel, other: Channel) -> bool:
    reducers = reducer_of(one), reducer_of(other)
    # Two lambdas, or two results of one factory, are never equal however alike they are.
    anonymous = any("<" in getattr(reducer, "__qualname__", "") for reducer in reducers)
    return type(one) is type(other) and (anonymous or reducers[0] == reducers[1])
