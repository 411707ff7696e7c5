"""From the arguments of `invoke` or `stream` to a run, and from a run to its result."""

import os
import sys
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, TypedDict, get_args

from pausepoint.engine.checkpoint.namespaces import subgraph_namespace
from pausepoint.engine.checkpoint.threads import Breakpoints
from pausepoint.engine.config import TASK_KEY, merge_configs
from pausepoint.engine.constants import INTERRUPT, Config, plain_name
from pausepoint.engine.drivers.effects import Driver, Io, Steps
from pausepoint.engine.errors import GraphInterrupt, suggest
from pausepoint.engine.execution import subgraph
from pausepoint.engine.execution.loop import execute
from pausepoint.engine.execution.observer import RunObserver
from pausepoint.engine.execution.run import CURRENT_SCOPE, Run, RunControl, TaskScope
from pausepoint.engine.execution.slots import claim_graph_slot
from pausepoint.engine.primitives import Command, Durability, Interrupt, StreamMode
from pausepoint.engine.proposals.breakpoints import Sides
from pausepoint.engine.review.starting import record_start
from pausepoint.engine.streaming.events import StreamEvents, streams_above
from pausepoint.engine.streaming.stream import Stream, stream_modes
from pausepoint.engine.superstep.context import Options, RunContext, Signature
from pausepoint.engine.superstep.handoff import Handoff
from pausepoint.engine.superstep.task import Pending
from pausepoint.engine.topology.plan import Graph, Plan
from pausepoint.engine.topology.schema import is_model

_CHOICES = (("durability", get_args(Durability)), ("version", ("v1", "v2")))


class SignedOptions(TypedDict, total=False):
    """What makes a call a decision by someone."""

    expect: str | None
    """Refuse unless the thread is still at this revision; `""` means that it must not exist."""
    reviewer: str | None
    note: str | None
    as_graph: str | None
    """This graph's name, to use it on a thread that was started on a graph of another."""
    queued: bool
    """For a worker: carry out the request that the thread is queued with, which is logged."""


class RunOptions(SignedOptions, total=False):
    context: Any
    stream_mode: StreamMode | Sequence[StreamMode] | None
    print_mode: StreamMode | Sequence[StreamMode]
    output_keys: str | Sequence[str] | None
    interrupt_before: Literal["*"] | Sequence[str] | None
    interrupt_after: Literal["*"] | Sequence[str] | None
    add_breakpoints: tuple[Sequence[str], Sequence[str]]
    """Before and after. Unlike `interrupt_before`, these stay with the thread."""
    durability: Durability | None
    single_step: bool
    """Pause after one superstep."""
    accept_changes: bool
    """Let the parts of an answered question that were shown as changed go on changing."""
    subgraphs: bool
    debug: bool | None
    version: Literal["v1", "v2"]
    control: RunControl | None


@dataclass(frozen=True)
class GraphOutput:
    """The result of `invoke` with `version="v2"`."""

    value: Any
    interrupts: tuple[Interrupt, ...] = ()


def new_run(
    graph: Graph, input: Any, config: Mapping[str, Any] | None, given: RunOptions, streams: bool
) -> Run:
    options = _read_options(graph, given)
    stream = _open_stream(graph, given, streams)
    parent, merged = _place(graph, config)
    if parent is None:
        _check_root(graph, options)
        context = RunContext.of_root(graph, merged, options)
        return _observed_run(context, None, stream, control=given.get("control"))
    if any(options.signature):
        raise ValueError("`expect`, `reviewer` and `note` belong on the outermost graph's call.")
    if parent.run.recorder is None:
        slot = parent.next_slot("subgraph")
    else:
        slot = claim_graph_slot(parent, graph, input)
    return _observed_run(_inner_context(graph, merged, options, parent, slot), parent, stream)


def _read_options(graph: Graph, given: RunOptions) -> Options:
    for name in given.keys() - RunOptions.__optional_keys__:
        known = suggest(name, RunOptions.__optional_keys__)
        raise TypeError(f"A run takes no argument {name!r}. {known}")
    for name, choices in _CHOICES:
        if (value := given.get(name)) is not None and value not in choices:
            raise ValueError(f"There is no {name} {value!r}. {suggest(value, choices)}")
    plan = graph.plan
    before, after = given.get("interrupt_before"), given.get("interrupt_after")
    sides = (
        plan.breakpoints(before or graph.interrupt_before_nodes),
        plan.breakpoints(after or graph.interrupt_after_nodes),
    )
    added = given.get("add_breakpoints")
    return Options(
        context=as_context(graph, given.get("context")),
        before=sides[0],
        after=sides[1],
        replaced=(sides[0] if before else None, sides[1] if after else None),
        added=reviewers_breakpoints(plan, *added) if added else ((), ()),
        durability=given.get("durability"),
        single_step=given.get("single_step", False),
        output_keys=_output_keys(graph, given.get("output_keys")),
        signature=Signature(
            given.get("expect"),
            given.get("reviewer"),
            given.get("note"),
            given.get("as_graph"),
            given.get("queued", False),
        ),
        accept_changes=given.get("accept_changes", False),
    )


def reviewers_breakpoints(
    plan: Plan, before: str | Sequence[str], after: str | Sequence[str]
) -> Sides:
    """Check breakpoints, which may name a node of a subgraph as `outer/inner`."""

    def check(plan: Plan, name: str) -> None:
        outer, _, inner = name.partition("/")
        if name in plan.nodes or not inner:
            plan.breakpoints(name)
            return
        plan.breakpoints(outer)
        # A graph that a node calls cannot always be found, so its names cannot always be checked.
        if subgraph := plan.nodes[outer].subgraph:
            check(subgraph.plan, inner)

    def checked(given: str | Sequence[str]) -> Breakpoints:
        names = tuple(map(plain_name, (given,) if isinstance(given, str) else given or ()))
        for name in () if "*" in names else names:
            check(plan, name)
        return "*" if "*" in names else names

    return checked(before), checked(after)


def as_context(graph: Graph, context: Any) -> Any:
    """A dict given for a context class becomes an instance of it."""
    schema = graph.plan.context_schema
    is_class = is_model(schema) or hasattr(schema, "__dataclass_fields__")
    return schema(**context) if is_class and isinstance(context, dict) else context


def _output_keys(graph: Graph, keys: str | Sequence[str] | None) -> str | Collection[str] | None:
    for key in [keys] if isinstance(keys, str) else keys or ():
        if key not in graph.plan.channels:
            raise ValueError(
                f"There is no key {key!r} to output. {suggest(key, graph.plan.channels)}"
            )
    return keys


def _open_stream(graph: Graph, given: RunOptions, streams: bool) -> Stream | None:
    printed = stream_modes(given.get("print_mode", ()))
    if graph.debug if given.get("debug") is None else given.get("debug"):
        printed |= {"values", "updates"}
    if not (streams or printed):
        return None
    return Stream(
        (given.get("stream_mode") or graph.stream_mode) if streams else (),
        printed,
        subgraphs=given.get("subgraphs", False),
        is_v2=given.get("version") == "v2",
        is_eager=graph.plan.is_entrypoint,
    )


def _check_root(graph: Graph, options: Options) -> None:
    if graph.checkpointer is True:
        raise RuntimeError("checkpointer=True is for a subgraph. Give the outermost graph a saver.")
    if options.signature != Signature():
        graph.require_saver()


def uses_langchain() -> bool:
    return "langchain_core.runnables.config" in sys.modules


def _place(graph: Graph, config: Mapping[str, Any] | None) -> tuple[TaskScope | None, Config]:
    """The task that this call is a subgraph of, if any, and the config that follows from that."""
    ambient = None
    if uses_langchain():
        from pausepoint.engine.langchain.ambient import ambient_config

        ambient = ambient_config()
    own = merge_configs(config)
    parent: TaskScope | None = own["configurable"].get(TASK_KEY) or CURRENT_SCOPE.get()
    inherited = dict(ambient or (parent.config if parent else {}))
    if "callbacks" in own:
        inherited.pop("callbacks", None)
    merged = merge_configs(inherited, graph.config, own)
    if parent is not None and _is_subgraph_of(parent, graph, own):
        return parent, merged
    named = merged["configurable"]
    if TASK_KEY in named:  # It has a node's config, but is a run of its own.
        del named[TASK_KEY]
        named.pop("checkpoint_map", None)
        if parent is None or named.get("checkpoint_ns") == parent.task.ns:
            named.pop("checkpoint_ns", None)
    return None, merged


def _is_subgraph_of(parent: TaskScope, graph: Graph, own: Config) -> bool:
    """Not so with a thread of its own, in a forked process, or after the node has returned."""
    named = graph.config.get("configurable", {}) | own["configurable"]
    thread_id = named.get("thread_id")
    if graph.saver and thread_id is not None and str(thread_id) != parent.run.context.thread_id:
        return False
    return parent.run.pid == os.getpid() and type(parent.task.outcome) is Pending


def _inner_context(
    graph: Graph, config: Config, options: Options, parent: TaskScope, slot: str
) -> RunContext:
    ns, owner = subgraph_namespace(parent.task.ns, slot, graph.checkpointer is True)
    config["metadata"].setdefault("checkpoint_ns", ns)
    return parent.run.context.of_subgraph(parent.task, graph, config, options, ns, owner)


def _observed_run(
    context: RunContext,
    parent: TaskScope | None,
    stream: Stream | None,
    control: RunControl | None = None,
    handoff: Handoff | None = None,
) -> Run:
    """The one place where a run gets its observers."""
    above = parent.run.observers if parent else None
    listening = streams_above(above) if above else []
    observers: list[RunObserver] = []
    wants_messages = stream is not None and "messages" in stream.modes
    if has_langchain := wants_messages or uses_langchain():
        from pausepoint.engine.langchain import ambient, messages, tracing

        if stream and wants_messages:
            handler = messages.MessageEvents(stream, context.ns)
            stream.on_writes = handler.node_wrote
            config = merge_configs(context.config, {"callbacks": [handler]})
            context = context._replace(config=config)
        if tracing.is_traced(context.config, above):
            observers.append(tracing.Tracer(context))
    if stream or listening:
        observers.append(StreamEvents(context, stream, listening))
    if parent and parent.is_under_idle_timeout:
        from pausepoint.engine.execution.timeouts import StepActivity

        observers.append(StepActivity(parent))
    outbox = stream.outbox if stream else None
    run = Run(context, parent, observers=observers, outbox=outbox, control=control, handoff=handoff)
    if has_langchain:
        ambient.enter(run.variables, context.is_stored)
        if context.plan.has_idle_timeouts:
            ambient.watch_activity(run.variables)
    return run


def steps_of(run: Run, input: Any, driver: Driver) -> Steps[GraphInterrupt | None]:
    context, parent = run.context, run.parent
    if parent is not None:
        run.take_place()
        begin = partial(subgraph.start_subgraph, context, parent, input)
        steps = execute(run, begin, subgraph.may_have_checkpoints(context, parent), driver)
    else:
        start = record_start if context.is_stored else subgraph.start_unstored
        steps = execute(run, partial(start, context, input), context.is_stored, driver)
    for observer in run.observers:
        steps = observer.around_run(input, steps, lambda: run.output, driver)
    return steps


def result_of(run: Run, pause: GraphInterrupt | None, is_v2: bool) -> Any:
    context, output = run.context, run.output
    asked = pause.interrupts if pause else ()
    if context.plan.is_entrypoint and pause:
        output = None  # What it holds is the result of an earlier call.
    elif is_v2 and run.result_state and context.options.output_keys is None:
        output = context.plan.read_output(run.result_state.values)
    if is_v2:
        return GraphOutput(output, asked)
    if not asked:
        return output
    if output is None and not context.plan.is_root:
        output = run.position.state.select(context.output_keys)
    return {**(output if isinstance(output, dict) else {}), INTERRUPT: list(asked)}


def run_as_node(graph: Graph, scope: TaskScope, driver: Driver) -> Steps[Any]:
    """Run a graph that is a node, and return the node's output."""
    outer, task = scope.run, scope.task
    config = merge_configs(scope.config, graph.config)
    slot = "0" if scope.failure is None else scope.next_slot("subgraph")
    context = _inner_context(graph, config, Options.of(graph), scope, slot)
    shares_keys = graph.plan.is_root == outer.context.plan.is_root and not graph.plan.is_entrypoint
    handoff = Handoff(graph.plan, outer.context.plan) if shares_keys else None
    # Only a subgraph that can go on from its own checkpoint may stop between its steps.
    control = outer.control if context.is_stored else None
    run = _observed_run(context, scope, None, control, handoff)
    run.variables, run.loop = outer.variables, outer.loop
    yield from steps_of(run, outer.position.input_of(task), driver)
    if handoff is None:
        return run.output
    if (recorder := run.recorder) and run.is_resumed and recorder.loaded:
        # Read only now, so that a resume that pauses again costs nothing for its history.
        yield Io(partial(handoff.recall, recorder.transaction.saver, recorder.loaded))
    values = run.result_state.values if run.result_state else {}
    task.subgraph_output = [(key, values[key]) for key in graph.plan.output_keys if key in values]
    return Command(update=handoff.for_parent(values, outer.position, task))
