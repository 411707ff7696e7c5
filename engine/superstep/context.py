"""What stays the same while one graph runs, or is edited, in one namespace."""

from collections.abc import Collection
from typing import TYPE_CHECKING, Any

from pausepoint.engine.checkpoint.namespaces import node_path
from pausepoint.engine.checkpoint.secrets import stored_metadata
from pausepoint.engine.checkpoint.threads import Breakpoints, Settings
from pausepoint.engine.config import DEFAULT_RECURSION_LIMIT
from pausepoint.engine.constants import Config
from pausepoint.engine.primitives import Durability
from pausepoint.engine.proposals.breakpoints import Sides, in_force, in_subgraph, with_added
from pausepoint.engine.superstep.task import Task, task_path
from pausepoint.engine.topology.marks import mark_of
from pausepoint.engine.topology.plan import Graph, Plan
from pausepoint.engine.topology.schema import attributes_of
from pausepoint.engine.tuples import NamedTuple

if TYPE_CHECKING:
    from pausepoint.engine.store.base import BaseStore


class Signature(NamedTuple):
    """Who decides, why, and on which revision."""

    expect: str | None = None
    reviewer: str | None = None
    note: str | None = None
    as_graph: str | None = None
    """This graph's name, to use it on a thread that was started on a graph of another."""
    queued: bool = False
    """The call is a worker's, and carries out the request that the thread is queued with."""


class Options(NamedTuple):
    """The arguments of one call, besides its input and config."""

    context: Any = None
    before: Breakpoints = ()
    after: Breakpoints = ()
    durability: Durability | None = None
    single_step: bool = False
    output_keys: str | Collection[str] | None = None
    signature: Signature = Signature()
    accept_changes: bool = False
    replaced: tuple[Breakpoints | None, Breakpoints | None] = (None, None)
    """The breakpoints that the call gave in place of the graph's."""
    added: Sides = ((), ())
    """Breakpoints that the call adds to its thread, as a reviewer's."""

    @classmethod
    def of(cls, graph: Graph, **given: Any) -> "Options":
        """With the graph's own breakpoints."""
        before = graph.plan.breakpoints(graph.interrupt_before_nodes)
        return cls(
            before=before, after=graph.plan.breakpoints(graph.interrupt_after_nodes), **given
        )


class RunContext(NamedTuple):
    graph: Graph
    plan: Plan
    config: Config
    options: Options
    store: "BaseStore | None"
    """That of the outermost graph that has one."""
    default_store: "BaseStore | None"
    thread_id: str | None
    is_stored: bool
    metadata: dict[str, Any]
    """What each of its checkpoints has in its metadata, besides the source and the step."""
    ns: str = ""
    root_task: Task | None = None
    """For a subgraph, the root graph's task that it runs under."""
    owner: str | None = None
    """For a subgraph that keeps its state between calls, the call that is using it."""
    settings: Settings | None = None
    """The thread's, if a reviewer has added or cleared breakpoints on it."""
    marks: tuple[str, ...] = ()
    """For each node that a stored subgraph is under, which of that node's graphs leads to it."""

    @classmethod
    def of_root(cls, graph: Graph, config: Config, options: Options) -> "RunContext":
        thread_id = config["configurable"].get("thread_id")
        is_stored = graph.saver is not None
        return cls(
            graph=graph,
            plan=graph.plan,
            config=config,
            options=options,
            store=graph.store,
            default_store=graph.default_store,
            thread_id=None if thread_id is None else str(thread_id),
            is_stored=is_stored,
            metadata={**(stored_metadata(config) if is_stored else {}), "parents": {}},
        )

    def on_thread(self, settings: Settings) -> "RunContext":
        """With the breakpoints that are in force on a thread with these settings."""
        options = self.options
        if any(options.added):
            settings = with_added(settings, options.added)
        if not (any(settings.added) or any(settings.cleared)):
            return self
        own = options.before, options.after
        before, after = in_force(own, settings._replace(replaced=(None, None)), self.plan.nodes)
        return self._replace(
            options=options._replace(before=before, after=after), settings=settings
        )

    def of_subgraph(
        self, task: Task, graph: Graph, config: Config, options: Options, ns: str, owner: str | None
    ) -> "RunContext":
        """For a graph that one of this graph's tasks runs."""
        if options.context is None and self.options.context is not None:
            options = options._replace(context=self.options.context)
        if self.saves_at_exit and not options.durability:
            options = options._replace(durability="exit")
        if self.settings is not None:
            own = options.before, options.after
            before, after = in_subgraph(own, self.settings, node_path(ns), graph.plan.nodes)
            options = options._replace(before=before, after=after)
        return RunContext(
            graph=graph,
            plan=graph.plan,
            config=config,
            options=options,
            store=graph.store if self.store is None else self.store,
            default_store=self.default_store,
            thread_id=self.thread_id,
            is_stored=self.is_stored and graph.checkpointer is not False,
            metadata={**self.metadata, "parents": {**self.parents, self.ns: task.ref.id}},
            ns=ns,
            root_task=self.root_task or task,
            owner=owner,
            settings=self.settings,
            marks=(*self.marks, mark_of(task.node, graph)) if self.is_stored else (),
        )

    @property
    def parents(self) -> dict[str, str]:
        """The checkpoint that each enclosing namespace stands at."""
        parents: dict[str, str] = self.metadata["parents"]
        return parents

    @property
    def call_ns(self) -> str:
        """Names this call of a subgraph, also of one whose calls share a namespace."""
        return self.owner or self.ns

    @property
    def store_for_nodes(self) -> "BaseStore | None":
        return self.default_store if self.store is None else self.store

    @property
    def saves_at_exit(self) -> bool:
        return self.options.durability == "exit"

    @property
    def output_keys(self) -> str | Collection[str]:
        return self.options.output_keys or self.plan.output_keys

    @property
    def recursion_limit(self) -> int:
        limit: int = self.config.get("recursion_limit", DEFAULT_RECURSION_LIMIT)
        if limit < 1:
            raise ValueError(f"recursion_limit must be at least 1, but is {limit}.")
        return limit

    def context_values(self) -> dict[str, Any]:
        """The values of the state's `Context` keys."""
        given = attributes_of(self.options.context) if self.plan.context_keys else {}
        return {key: given[key] for key in self.plan.context_keys if key in given}

    def task_metadata(self, task: Task) -> dict[str, Any]:
        node = task.node
        metadata = {**self.config["metadata"], **(node.spec.metadata or {})}
        if self.thread_id is not None:
            metadata["thread_id"] = self.thread_id
        if checkpoint_id := self.config["configurable"].get("checkpoint_id"):
            metadata.setdefault("checkpoint_id", checkpoint_id)
        metadata["langgraph_step"] = task.ref.step + 1
        metadata["langgraph_node"] = node.name
        metadata["langgraph_triggers"] = task.triggers
        metadata["langgraph_path"] = task_path(task.key)
        metadata["langgraph_checkpoint_ns"] = task.ns
        return metadata

    def task_config(self, task: Task) -> Config:
        config = {**self.config, "metadata": self.task_metadata(task)}
        config["tags"] = [*config["tags"]]
        config.pop("run_id", None)
        config.pop("run_name", None)
        config["configurable"] = {
            **config["configurable"],
            "checkpoint_id": None,
            "checkpoint_ns": task.ns,
            "checkpoint_map": {**self.parents, self.ns: task.ref.id},
        }
        return config
