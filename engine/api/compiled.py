"""`CompiledStateGraph`: a graph that is ready to run."""

from __future__ import annotations

import copy
import sys
from collections.abc import AsyncGenerator, AsyncIterator, Generator, Iterator, Mapping, Sequence
from contextlib import aclosing
from functools import partial
from typing import TYPE_CHECKING, Any, Generic, Self, Unpack

from typing_extensions import TypeVar

from pausepoint.engine.api import calls
from pausepoint.engine.api.calls import RunOptions
from pausepoint.engine.api.nodes import NodeHandle
from pausepoint.engine.api.threads import ThreadCalls
from pausepoint.engine.checkpoint.saver import Saver
from pausepoint.engine.checkpoint.threads import Shape
from pausepoint.engine.config import merge_configs
from pausepoint.engine.constants import ROOT, Config
from pausepoint.engine.drivers import sync
from pausepoint.engine.drivers.effects import Driver, Steps
from pausepoint.engine.errors import UnsupportedFeatureError, suggest
from pausepoint.engine.execution.run import TaskScope
from pausepoint.engine.topology.plan import DEFAULT_NAME, Graph, Plan
from pausepoint.engine.topology.schema import Channel
from pausepoint.engine.topology.spec import GraphSpec

if TYPE_CHECKING:
    from pausepoint.engine.api.drawing import Drawing
    from pausepoint.engine.store.base import BaseStore

StateT = TypeVar("StateT", default=Any)
ContextT = TypeVar("ContextT", default=Any)
InputT = TypeVar("InputT", default=Any)
OutputT = TypeVar("OutputT", default=Any)

AnyConfig = Mapping[str, Any] | None

_SETTABLE = (
    "checkpointer", "config", "debug", "interrupt_after_nodes", "interrupt_before_nodes", "name",
    "default_store", "is_named", "step_timeout", "store", "stream_mode",
)  # fmt: skip


class CompiledStateGraph(ThreadCalls, Generic[StateT, ContextT, InputT, OutputT]):
    is_pausepoint_graph = True

    def __init__(
        self,
        builder: GraphSpec,
        plan: Plan,
        checkpointer: Saver | bool | None = None,
        *,
        store: BaseStore | None = None,
        interrupt_before: str | Sequence[str] | None = None,
        interrupt_after: str | Sequence[str] | None = None,
        debug: bool = False,
        name: str | None = None,
    ) -> None:
        self.store = store
        self.builder = builder
        self.plan = plan
        self.checkpointer = checkpointer
        before, after = plan.breakpoints(interrupt_before), plan.breakpoints(interrupt_after)
        self.interrupt_before_nodes = before if before == "*" else [*before]
        self.interrupt_after_nodes = after if after == "*" else [*after]
        self.debug = debug
        self.name = name or DEFAULT_NAME
        self.config: Config = {}
        _ = self.saver
        if runnables := sys.modules.get("langchain_core.runnables.base"):
            # `prompt | graph` asks whether the graph is a runnable, and never calls `__ror__`.
            runnables.Runnable.register(CompiledStateGraph)

    def get_name(self, suffix: str | None = None, *, name: str | None = None) -> str:
        return (name or self.name) + (suffix or "")

    @property
    def context_schema(self) -> Any:
        return self.plan.context_schema

    @property
    def output_channels(self) -> str | list[str]:
        return ROOT if self.plan.is_root else [*self.plan.output_keys]

    @property
    def stream_channels(self) -> str | list[str]:
        return ROOT if self.plan.is_root else [*self.plan.state_keys]

    @property
    def retry_policy(self) -> tuple[()]:
        return ()

    @retry_policy.setter
    def retry_policy(self, _policy: Any) -> None:
        raise UnsupportedFeatureError(
            "A compiled graph's retry_policy cannot be set. Before compiling, call "
            "set_node_defaults(retry_policy=...)."
        )

    @property
    def channels(self) -> dict[str, Channel]:
        return self.plan.channels

    @property
    def nodes(self) -> Mapping[str, NodeHandle]:
        return {name: NodeHandle(self, node) for name, node in self.plan.sources.items()}

    @property
    def shape(self) -> Shape:
        return self.plan.shape

    def copy(self, update: Mapping[str, Any] | None = None) -> Self:
        """The same graph with other settings, such as `{"checkpointer": saver}`."""
        twin = copy.copy(self)
        for name, value in (update or {}).items():
            if name not in _SETTABLE:
                raise TypeError(f"A graph has no setting {name!r}. {suggest(name, _SETTABLE)}")
            setattr(twin, name, value)
        return twin

    def with_config(self, config: AnyConfig = None, **more: Any) -> Self:
        """The same graph with defaults for the config of each call."""
        return self.copy({"config": merge_configs(self.config, config, more)})

    def invoke(self, input: Any, config: AnyConfig = None, **options: Unpack[RunOptions]) -> Any:
        """Run to the end or to a pause, and return the state. Input of `None` resumes."""
        if options.get("stream_mode", "values") != "values":
            options["output_keys"] = options.get("output_keys") or self.output_channels
            return list(self.stream(input, config, **options))
        run = calls.new_run(self, input, config, options, streams=False)
        pause = sync.drive(calls.steps_of(run, input, sync.SYNC))
        return calls.result_of(run, pause, options.get("version") == "v2")

    async def ainvoke(
        self, input: Any, config: AnyConfig = None, **options: Unpack[RunOptions]
    ) -> Any:
        from asyncio import get_running_loop

        from pausepoint.engine.drivers import event_loop

        if options.get("stream_mode", "values") != "values":
            options["output_keys"] = options.get("output_keys") or self.output_channels
            return [event async for event in self.astream(input, config, **options)]
        run = calls.new_run(self, input, config, options, streams=False)
        run.loop = get_running_loop()
        if self.plan.is_sync and not any(observer.needs_driver for observer in run.observers):
            steps = calls.steps_of(run, input, sync.SYNC)
            jobs = run.parent.run.jobs if run.parent else None
            pause = await event_loop.complete_on_thread(steps, jobs, run.cancel)
        else:
            pause = await event_loop.complete(partial(calls.steps_of, run, input))
        return calls.result_of(run, pause, options.get("version") == "v2")

    def stream(
        self, input: Any, config: AnyConfig = None, **options: Unpack[RunOptions]
    ) -> Generator[Any, None, None]:
        """Run, yielding the events of `stream_mode`. Closing the stream cancels the run."""
        run = calls.new_run(self, input, config, options, streams=True)
        yield from sync.stream(calls.steps_of(run, input, sync.SYNC))

    def astream(
        self, input: Any, config: AnyConfig = None, **options: Unpack[RunOptions]
    ) -> AsyncGenerator[Any, None]:
        from asyncio import get_running_loop

        from pausepoint.engine.drivers import event_loop

        def steps(driver: Driver) -> Steps[Any]:
            run = calls.new_run(self, input, config, options, streams=True)
            run.loop = get_running_loop()
            return calls.steps_of(run, input, driver)

        return event_loop.stream(steps)

    async def astream_events(
        self, input: Any, config: AnyConfig = None, *, version: str = "v2", **options: Any
    ) -> AsyncIterator[Any]:
        """LangChain's events for the run, its nodes, and the models and tools inside them."""
        if version != "v2":
            raise UnsupportedFeatureError(f"astream_events has version 'v2' only, not {version!r}.")
        events = self.as_runnable().astream_events(input, config, version="v2", **options)
        async with aclosing(events):
            async for event in events:
                yield event

    def as_runnable(self) -> Any:
        """The graph as a LangChain runnable, for `|`, `batch`, `with_retry` and the like."""
        from pausepoint.engine.api.runnable import GraphRunnable

        return GraphRunnable(self)

    def __or__(self, other: Any) -> Any:
        return self.as_runnable() | other

    def __ror__(self, other: Any) -> Any:
        return other | self.as_runnable()

    def __getattr__(self, name: str) -> Any:
        if name in _RUNNABLE_CALLS:
            return getattr(self.as_runnable(), name)
        if name in ("cache", "clear_cache", "aclear_cache", "stream_events"):
            raise _MissingFeatureError(f"Pausepoint does not have LangGraph's `{name}`.")
        raise AttributeError(f"A compiled graph has no attribute {name!r}.")

    def run_as_node(self, scope: TaskScope, driver: Driver) -> Steps[Any]:
        return calls.run_as_node(self, scope, driver)

    def get_subgraphs(
        self, *, namespace: str | None = None, recurse: bool = False
    ) -> Iterator[tuple[str, CompiledStateGraph]]:
        """Each node that is or calls a graph, with that graph; paths are joined by `|`."""
        found = _subgraphs(self, (self.plan,) if recurse else None)
        return (each for each in found if namespace in (None, each[0]))

    async def aget_subgraphs(
        self, *, namespace: str | None = None, recurse: bool = False
    ) -> AsyncIterator[tuple[str, CompiledStateGraph]]:
        for found in self.get_subgraphs(namespace=namespace, recurse=recurse):
            yield found

    def get_graph(self, config: AnyConfig = None, *, xray: int | bool = False) -> Drawing:
        """Nodes and edges, to draw; `xray` opens subgraphs. No config changes a graph's shape."""
        from pausepoint.engine.api.drawing import draw

        metadata = {}
        watched = {"before": self.interrupt_before_nodes, "after": self.interrupt_after_nodes}
        for name, node in self.plan.nodes.items():
            stops = ",".join(
                side for side, nodes in watched.items() if nodes != "*" and name in nodes
            )
            metadata[name] = {
                **(node.spec.metadata or {}),
                **({"__interrupt": stops} if stops else {}),
            }
        drawing = draw(self.shape, xray, {name: each for name, each in metadata.items() if each})
        for name in drawing.nodes.keys() & self.plan.nodes.keys():
            source = self.plan.nodes[name].action.source
            drawing.nodes[name] = drawing.nodes[name]._replace(data=source)
        return drawing

    async def aget_graph(self, config: AnyConfig = None, *, xray: int | bool = False) -> Drawing:
        return self.get_graph(config, xray=xray)

    def get_input_jsonschema(self, config: AnyConfig = None) -> dict[str, Any]:
        return self._json_schema(self.plan.input_schema, "Input")

    def get_output_jsonschema(self, config: AnyConfig = None) -> dict[str, Any]:
        return self._json_schema(self.plan.output_schema, "Output")

    def get_context_jsonschema(self) -> dict[str, Any] | None:
        schema = self.plan.context_schema
        return None if schema is None else self._json_schema(schema, "Context")

    def _json_schema(self, schema: Any, role: str) -> dict[str, Any]:
        from pausepoint.engine.topology.typecheck import json_schema

        described = json_schema(schema, self.name + role)
        if role != "Context":
            # These keys come from the run or its context, not from its input.
            for key in (*self.plan.context_keys, *self.plan.managed):
                described.get("properties", {}).pop(key, None)
                if key in described.get("required", ()):
                    described["required"].remove(key)
        return described


def _subgraphs(outer: Graph, above: tuple[Plan, ...] | None) -> Iterator[tuple[str, Any]]:
    for name, node in outer.plan.nodes.items():
        if (graph := node.subgraph) is not None:
            yield name, graph
            if above is not None and graph.plan not in above:
                inner = _subgraphs(graph, (*above, graph.plan))
                yield from ((f"{name}|{path}", each) for path, each in inner)


class _MissingFeatureError(UnsupportedFeatureError, AttributeError):
    """Also an `AttributeError`, so that `hasattr` answers no."""


_RUNNABLE_CALLS = frozenset((
    "InputType", "OutputType", "abatch", "abatch_as_completed", "as_tool", "assign", "astream_log",
    "atransform", "batch", "batch_as_completed", "bind", "config_specs", "get_input_schema",
    "get_output_schema", "map", "pick", "pipe", "transform", "with_alisteners", "with_fallbacks",
    "with_listeners", "with_retry", "with_types",
))  # fmt: skip
