"""A graph compiled to tables, so that a step looks up only what it touches."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Sequence
from functools import cached_property
from operator import itemgetter
from typing import TYPE_CHECKING, Any

from pausepoint.engine.channels.kinds import (
    BinaryOperatorAggregate,
    Context,
    DeltaChannel,
    LastValue,
    UntrackedValue,
    keeps_old_items,
    reducer_of,
)
from pausepoint.engine.checkpoint.saver import Saver
from pausepoint.engine.checkpoint.threads import Breakpoints, Shape
from pausepoint.engine.constants import (
    EDGE_PREFIX,
    END,
    INPUT,
    JOIN_PREFIX,
    PREVIOUS,
    ROOT,
    START,
    Config,
    plain_name,
)
from pausepoint.engine.errors import suggest
from pausepoint.engine.primitives import StreamMode
from pausepoint.engine.topology.actions import Action, name_of
from pausepoint.engine.topology.branches import BranchSpec
from pausepoint.engine.topology.defaults import shown_defaults, shown_starts
from pausepoint.engine.topology.references import reachable, references
from pausepoint.engine.topology.schema import Values, defaults_of, reader_of, type_name
from pausepoint.engine.topology.spec import GraphSpec, NodeSpec
from pausepoint.engine.tuples import NamedTuple

if TYPE_CHECKING:
    from pausepoint.engine.store.base import BaseStore

DEFAULT_NAME = "LangGraph"


class Graph(ABC):
    """A plan with its settings: all that the layers below the API know of a compiled graph."""

    builder: GraphSpec
    plan: Plan
    name: str
    is_named: bool = True
    """False if the console only derived `name` from a file or a variable."""
    checkpointer: Saver | bool | None
    store: BaseStore | None
    default_store: BaseStore | None = None
    """What the console gives to those of this graph and its subgraphs that have no `store`."""
    config: Config
    debug: bool
    stream_mode: StreamMode | Sequence[StreamMode] = "updates"
    interrupt_before_nodes: str | Sequence[str]
    interrupt_after_nodes: str | Sequence[str]
    step_timeout: float | None = None
    """The seconds that one superstep may take."""

    @property
    def saver(self) -> Saver | None:
        checkpointer = self.checkpointer
        if checkpointer is None or isinstance(checkpointer, bool):
            return None
        if not isinstance(checkpointer, Saver):
            kind = type(checkpointer)
            raise TypeError(
                f"The checkpointer must be a saver from pausepoint.storage, True, False or None, "
                f"but is a {kind.__module__}.{kind.__name__}."
            )
        return checkpointer

    def require_saver(self) -> Saver:
        if (saver := self.saver) is None:
            raise ValueError("This needs stored threads: compile the graph with a checkpointer.")
        return saver

    @property
    def given_name(self) -> str | None:
        return None if self.name == DEFAULT_NAME else self.name

    @abstractmethod
    def run_as_node(self, scope: Any, driver: Any) -> Generator[Any, Any, Any]:
        """Run as the node of a task of another graph, and return that node's output."""


class Router(NamedTuple):
    action: Action
    read: Callable[[Values], Any]
    branch: BranchSpec


class Join(NamedTuple):
    """A barrier: its channel lists the sources that have run, and fires when it has them all."""

    channel: str
    sources: frozenset[str]
    target: Node


class Node:
    def __init__(self, name: str, spec: NodeSpec, read: Callable[[Values], Any]) -> None:
        self.name = name
        self.spec = spec
        self.action = spec.action
        self.read = read
        self.retries = spec.retry_policy
        self.defer = spec.defer
        self.timeout = spec.timeout
        self.handler: Node | None = None
        """Runs in its place once it has failed for good."""
        self.trigger = START if name == START else EDGE_PREFIX + name
        self.triggers = [self.trigger]
        self.successors: list[Node] = []
        self.joins: list[Join] = []
        self.routers: list[Router] = []
        self.only_passes_input = name == START
        """Whether it is `START` without routers, which runs none of the user's code."""
        source = spec.action.source
        self.graph: Graph | None = source if _is_graph(source) else None
        """The compiled graph that this node is."""
        self.graphs_by_mark: dict[str, Graph] | None = None
        """Worked out on first use, by `marks`."""

    @cached_property
    def subgraph(self) -> Graph | None:
        """The graph that this node is, or the first that its own code names and that stores."""
        found = filter(_is_graph, references(self.action.source))
        return next((graph for graph in found if graph.checkpointer is not False), None)

    def called_graphs(self) -> list[Graph]:
        """All that it may call, as far as its code shows, also in its tools and tasks."""
        return [] if self.graph else [*filter(_is_graph, reachable(self.action.source))]

    @cached_property
    def is_sync(self) -> bool:
        """Whether it has nothing to await, so that under asyncio all of it runs on a thread."""
        own = self.graph.plan.is_sync if self.graph else self.action.coroutine is None
        if self.timeout or (self.handler and not self.handler.is_sync):
            return False
        return own and all(router.action.coroutine is None for router in self.routers)

    @property
    def runs_tools(self) -> bool:
        return isinstance(getattr(self.action.source, "tools_by_name", None), dict)

    @cached_property
    def starts_on_loop(self) -> bool:
        return not self.is_sync or self.only_passes_input


class Plan:
    is_entrypoint = False
    """Whether it is a function of the functional API, whose one node takes the input as it is."""

    def __init__(self, builder: GraphSpec) -> None:
        self.state_schema = builder.state_schema
        self.input_schema = builder.input_schema
        self.output_schema = builder.output_schema
        self.context_schema = builder.context_schema
        self._sort_channels(builder)
        readers = {
            schema: reader_of(schema, keys, len(self.channels) + len(self.managed))
            for schema, keys in builder.schemas.items()
        }
        self.read_state = readers[builder.state_schema]
        self.read_output = readers[builder.output_schema]
        entry = NodeSpec(Action(_pass_on), builder.input_schema)
        self.start = Node(START, entry, readers[builder.input_schema])
        self.nodes: dict[str, Node] = {}
        for name, own in builder.nodes.items():
            spec = builder.with_defaults(name, own)
            node = self.nodes[name] = Node(name, spec, readers[spec.input_schema])
            if handler := builder.error_handler_of(name):
                node.handler = Node(*handler, readers[handler[1].input_schema])
        self.sources = {START: self.start, **self.nodes}
        self.rank = {name: rank for rank, name in enumerate(self.sources)}
        self.triggered = {node.trigger: node for node in self.sources.values()}
        """The node that each trigger channel runs."""
        self.joins: dict[str, Join] = {}
        self._edges: list[list[Any]] = []
        self._connect(builder, readers)

    def _sort_channels(self, builder: GraphSpec) -> None:
        channels = self.channels = dict(builder.channels)
        self.managed = dict(builder.managed)
        self.is_root = list(channels) == [ROOT]
        self.named_keys = frozenset(channels)
        self.plain = frozenset(key for key, each in channels.items() if type(each) is LastValue)
        """Keys so simple that a run keeps just their values."""
        self.special = {key: each for key, each in channels.items() if key not in self.plain}
        inert = (BinaryOperatorAggregate, DeltaChannel, UntrackedValue, Context)
        self.ticking = [key for key, each in self.special.items() if type(each) not in inert]
        """Keys that may change in a step that does not write them."""
        self.trusted = frozenset(
            key for key, each in channels.items() if reducer_of(each) and keeps_old_items(each)
        )
        self.settlers = {
            key: settle
            for key in self.trusted
            if (settle := getattr(reducer_of(channels[key]), "settle", None))
        }
        """What gives the messages of a write their ids."""
        self.delta_keys = [key for key, each in channels.items() if type(each) is DeltaChannel]
        self.context_keys = [key for key, each in channels.items() if isinstance(each, Context)]
        self.untracked = frozenset(
            key for key, each in channels.items() if isinstance(each, UntrackedValue)
        )
        self.defaults = {
            key: make
            for key, make in defaults_of(builder.state_schema).items()
            if reducer_of(channels.get(key))
        }
        self.state_keys, self.input_keys, self.output_keys = (
            dict.fromkeys(key for key in keys if key in channels and key not in self.context_keys)
            for keys in (
                channels,
                builder.schemas[builder.input_schema],
                builder.schemas[builder.output_schema],
            )
        )

    def _connect(self, builder: GraphSpec, readers: dict[Any, Callable[[Values], Any]]) -> None:
        for start, end in sorted(builder.edges):
            self._edges.append([start, end, False, None])
            if end != END:
                self.sources[start].successors.append(self.nodes[end])
        for starts, end in sorted(builder.waiting_edges):
            self._edges += [[start, end, False, None] for start in starts]
            if end != END:
                channel = f"{JOIN_PREFIX}{'+'.join(starts)}:{end}"
                join = self.joins[channel] = Join(channel, frozenset(starts), self.nodes[end])
                self.triggered[channel] = join.target
                join.target.triggers.append(channel)
                for start in join.sources:
                    self.sources[start].joins.append(join)
        for start, branches in builder.branches.items():
            node = self.sources[start]
            own = builder.state_schema if start == START else node.spec.input_schema
            for branch in branches.values():
                read = readers[branch.input_schema or own]
                node.only_passes_input = False
                node.routers.append(Router(Action(branch.path), read, branch))
                for label, end in (branch.ends or {}).items():
                    self._edges.append(
                        [start, plain_name(end), True, None if label == end else str(label)]
                    )
        for name, node in self.nodes.items():
            self._edges += [
                [name, plain_name(end), True, label] for end, label in node.spec.ends.items()
            ]

    @cached_property
    def is_sync(self) -> bool:
        return all(node.is_sync for node in self.sources.values())

    @cached_property
    def has_idle_timeouts(self) -> bool:
        return any(node.timeout and node.timeout.idle for node in self.nodes.values())

    @cached_property
    def shape(self) -> Shape:
        return self._shape((), text=False)

    @cached_property
    def shown_shape(self) -> Shape:
        """With the text of defaults, which must not be stored."""
        return self._shape((), text=True)

    @cached_property
    def tools(self) -> dict[str, Any]:
        """The tools of its `ToolNode`s and of its subgraphs', by name."""
        plans = [self]
        tools: dict[str, Any] = {}
        for plan in plans:
            for node in plan.nodes.values():
                if node.runs_tools:
                    tools |= node.action.source.tools_by_name
                if node.subgraph and node.subgraph.plan not in plans:
                    plans.append(node.subgraph.plan)
        return tools

    def _shape(self, enclosing: tuple[Plan, ...], text: bool) -> Shape:
        leaving = {edge[0] for edge in self._edges}
        # A router that lists no targets may go anywhere, so it is not shown to end the run.
        leaving.update(name for name, node in self.sources.items() if node.routers)
        dead_ends = [[name, END, False, None] for name in self.sources if name not in leaving]
        enclosing += (self,)
        shape: Shape = {
            "nodes": list(self.nodes),
            "edges": self._edges + dead_ends,
            "channels": {
                key: [
                    type(channel).__name__,
                    name_of(reducer) if (reducer := reducer_of(channel)) else None,
                    type_name(channel.typ),
                ]
                for key, channel in self.channels.items()
            },
            "subgraphs": {
                name: node.subgraph.plan._shape(enclosing, text)
                for name, node in self.nodes.items()
                if node.subgraph and node.subgraph.plan not in enclosing
            },
        }
        inputs = {name: node.spec.input_schema for name, node in self.nodes.items()}
        if tool_nodes := [name for name, node in self.nodes.items() if node.runs_tools]:
            shape["tool_nodes"] = tool_nodes
        if defaults := shown_defaults(self.state_schema, inputs, text=text):
            shape["defaults"] = defaults
        reducing = {key: each for key, each in self.special.items() if reducer_of(each)}
        if starts := shown_starts(reducing):
            shape["starts"] = starts
        return shape

    def breakpoints(self, names: str | Sequence[str] | None) -> Breakpoints:
        """Check breakpoints: a mistyped one would let a run through that should have waited."""
        listed = (names,) if isinstance(names, str) else tuple(names or ())
        if "*" in listed:
            return "*"
        for name in listed:
            if name not in self.nodes:
                raise ValueError(
                    f"A breakpoint names {name!r}, which is not a node. {suggest(name, self.nodes)}"
                )
        return tuple(map(plain_name, listed))


class EntrypointPlan(Plan):
    """One node, which the input itself triggers. Its result is the state that callers see.

    The input and `previous` are keys beside it, so that a reviewer sees them too.
    """

    is_entrypoint = True

    def __init__(self, builder: GraphSpec) -> None:
        super().__init__(builder)
        (self.start,) = self.nodes.values()
        self.start.trigger, self.start.triggers = START, [START]
        self.triggered = {START: self.start}
        self.start.read = itemgetter(INPUT)
        self.channels |= {key: LastValue(Any, key) for key in (INPUT, PREVIOUS)}
        self.plain |= {INPUT, PREVIOUS}


def _pass_on(value: Any) -> Any:
    return value


def _is_graph(value: Any) -> bool:
    # `isinstance` would ask a lazy proxy for its class, and so run the user's code.
    return any(kind is Graph for kind in type(value).__mro__)
