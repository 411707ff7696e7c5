"""From the arguments of `invoke` or `stream` to a run, and from a run to its result."""

from __future__ import annotations

import sys
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, TypedDict, Unpack, get_args

from pausepoint.engine.constants import INTERRUPT, Config
from pausepoint.engine.errors import GraphInterrupt, refuse_unsupported, suggest
from pausepoint.engine.primitives import Command, Durability, Interrupt, StreamMode
from pausepoint.engine.runtime.config import TASK_KEY, merge_configs
from pausepoint.engine.runtime.effects import Driver, Steps
from pausepoint.engine.runtime.events import Sink, stream_modes
from pausepoint.engine.runtime.ledger import Signature
from pausepoint.engine.runtime.loop import execute
from pausepoint.engine.runtime.run import Options, Run
from pausepoint.engine.runtime.scope import CURRENT_TASK
from pausepoint.engine.runtime.subgraph import Handoff, namespace_of
from pausepoint.engine.runtime.task import Task
from pausepoint.engine.topology.schema import is_model

if TYPE_CHECKING:
    from pausepoint.engine.graph.compiled import CompiledStateGraph

_CHOICES = (("durability", get_args(Durability)), ("version", ("v1", "v2")))


class SignedOptions(TypedDict, total=False):
    """What makes a call a decision by someone."""

    expect: str | None
    """Refuse unless the thread is still at this revision; `""` means that it must not exist."""
    reviewer: str | None
    note: str | None


class RunOptions(SignedOptions, total=False):
    context: Any
    stream_mode: StreamMode | Sequence[StreamMode] | None
    print_mode: StreamMode | Sequence[StreamMode]
    output_keys: str | Sequence[str] | None
    interrupt_before: Literal["*"] | Sequence[str] | None
    interrupt_after: Literal["*"] | Sequence[str] | None
    durability: Durability | None
    single_step: bool
    """Pause after one superstep."""
    subgraphs: bool
    debug: bool | None
    version: Literal["v1", "v2"]
    control: None


@dataclass(frozen=True)
class GraphOutput:
    """The result of `invoke` with `version="v2"`."""

    value: Any
    interrupts: tuple[Interrupt, ...] = ()


def full_config(graph: CompiledStateGraph, config: Mapping[str, Any] | None) -> Config:
    return merge_configs(graph.config, config)


def new_run(
    graph: CompiledStateGraph,
    config: Mapping[str, Any] | None,
    streams: bool,
    **given: Unpack[RunOptions],
) -> Run:
    for name in given.keys() - RunOptions.__optional_keys__:
        known = suggest(name, RunOptions.__optional_keys__)
        raise TypeError(f"A run takes no argument {name!r}. {known}")
    refuse_unsupported(control=given.get("control"))
    for name, choices in _CHOICES:
        if (value := given.get(name)) is not None and value not in choices:
            raise ValueError(f"There is no {name} {value!r}. {suggest(value, choices)}")
    plan = graph.plan
    options = Options(
        as_context(graph, given.get("context")),
        plan.breakpoints(given.get("interrupt_before") or graph.interrupt_before_nodes),
        plan.breakpoints(given.get("interrupt_after") or graph.interrupt_after_nodes),
        given.get("durability"),
        given.get("single_step", False),
        _output_keys(graph, given.get("output_keys")),
        Signature(given.get("expect"), given.get("reviewer"), given.get("note")),
    )
    sink = None
    printed = stream_modes(given.get("print_mode", ()))
    if graph.debug if given.get("debug") is None else given.get("debug"):
        printed |= {"values", "updates"}
    if streams or printed:
        mode = (given.get("stream_mode") or graph.stream_mode) if streams else ()
        sink = Sink(mode, printed, given.get("subgraphs", False), given.get("version") == "v2")

    parent, merged = _place(graph, config)
    if parent is not None:
        if any(options.signature):
            raise ValueError(
                "`expect`, `reviewer` and `note` belong on the outermost graph's call."
            )
        return _nested(graph, merged, options, parent, sink)
    if graph.checkpointer is True:
        raise RuntimeError("checkpointer=True is for a subgraph. Give the outermost graph a saver.")
    if any(each is not None for each in options.signature):
        graph.require_saver()
    return Run(graph, merged, options, sink=sink)


def _place(
    graph: CompiledStateGraph, config: Mapping[str, Any] | None
) -> tuple[Task | None, Config]:
    """The task that this call is a subgraph of, if any, and the config that follows from that."""
    ambient = None
    if "langchain_core.runnables.config" in sys.modules:
        from pausepoint.engine.runtime.tracing import ambient_config

        ambient = ambient_config()
    own = merge_configs(config)
    named = own["configurable"]
    parent: Task | None = named.get(TASK_KEY) or CURRENT_TASK.get()
    inherited = dict(ambient or (parent.config if parent else {}))
    if "callbacks" in own:
        inherited.pop("callbacks", None)
    merged = merge_configs(inherited, graph.config, own)
    if parent is None:
        return None, merged
    thread_id = named.get("thread_id", graph.config.get("configurable", {}).get("thread_id"))
    has_own_thread = (
        graph.saver and thread_id is not None and str(thread_id) != parent.run.thread_id
    )
    if not has_own_thread and parent.writes is None and parent.error is None:
        return parent, merged
    # With a thread of its own, or after its node has returned, it is a separate run.
    if merged["configurable"].get("checkpoint_ns") == parent.ns:
        del merged["configurable"]["checkpoint_ns"]
    for key in (TASK_KEY, "checkpoint_map"):
        merged["configurable"].pop(key, None)
    return None, merged


def _nested(
    graph: CompiledStateGraph, config: Config, options: Options, parent: Task, sink: Sink | None
) -> Run:
    ns, owner = namespace_of(parent, graph, parent.next_slot("subgraph"))
    parent.top.track()
    config["metadata"].setdefault("checkpoint_ns", ns)
    run = Run(graph, config, options, parent, ns, sink)
    run.owner = owner
    return run


def as_context(graph: CompiledStateGraph, context: Any) -> Any:
    """A dict given for a context class becomes an instance of it."""
    schema = graph.plan.context_schema
    is_class = is_model(schema) or hasattr(schema, "__dataclass_fields__")
    return schema(**context) if is_class and isinstance(context, dict) else context


def _output_keys(
    graph: CompiledStateGraph, keys: str | Sequence[str] | None
) -> str | Collection[str] | None:
    for key in [keys] if isinstance(keys, str) else keys or ():
        if key not in graph.plan.channels:
            raise ValueError(
                f"There is no key {key!r} to output. {suggest(key, graph.plan.channels)}"
            )
    return keys


def steps_of(run: Run, input: Any, driver: Driver) -> Steps[GraphInterrupt | None]:
    steps = execute(run, input, driver)
    return steps if run.tracer is None else run.tracer.around_run(input, steps, driver)


def result_of(run: Run, pause: GraphInterrupt | None, typed: bool) -> Any:
    output = run.latest.select(run.output_keys) if run.latest else None
    asked = pause.interrupts if pause else ()
    if typed:
        if run.latest and run.options.output_keys is None:
            output = run.plan.read_output(run.latest.values)
        return GraphOutput(output, asked)
    if not asked:
        return output
    if output is None and not run.plan.is_root:
        output = run.frame.state.select(run.output_keys)
    return {**(output if isinstance(output, dict) else {}), INTERRUPT: list(asked)}


def run_as_node(graph: CompiledStateGraph, task: Task, driver: Driver) -> Steps[Any]:
    """Run a graph that is a node, and return the node's output."""
    outer = task.run
    config = merge_configs(task.config, graph.config)
    run = _nested(graph, config, graph.default_options(), task, None)
    run.variables = outer.variables
    if graph.plan.is_root != outer.plan.is_root:
        yield from steps_of(run, task.input(), driver)
        return result_of(run, None, False)
    run.handoff = Handoff(graph.plan, outer.plan)
    yield from steps_of(run, task.input(), driver)
    values = run.latest.values if run.latest else {}
    task.shown = [(key, values[key]) for key in graph.plan.output_keys if key in values]
    return Command(update=run.handoff.for_parent(values))
