"""Random graphs as plain data, and how to build one on either engine."""

import operator
from dataclasses import dataclass
from functools import cache
from typing import Annotated

from hypothesis import strategies as st
from typing_extensions import TypedDict

from pausepoint import engine

START, END = engine.START, engine.END
LOOP_BOUND = 6
"""A choice may lead backwards only while the log is shorter than this."""


@dataclass(frozen=True)
class Choice:
    """Where to go: one of `options`, picked by the state. A number in an option is a Send."""

    options: tuple[tuple[str | tuple[str, int], ...], ...]
    mapped: bool


@dataclass(frozen=True)
class NodeSpec:
    name: str
    writes: str
    questions: int
    edges: tuple[str, ...]
    router: Choice | None
    command: Choice | None
    subgraph: "GraphSpec | None"
    called: bool
    defer: bool
    extra: str | None
    """What it uses as well: "store", "steps", "task" or "handler"."""


@dataclass(frozen=True)
class GraphSpec:
    depth: int
    nodes: tuple[NodeSpec, ...]
    entry: tuple[str, ...]
    entry_router: Choice | None
    joins: tuple[tuple[tuple[str, ...], str], ...]
    before: tuple[str, ...]
    after: tuple[str, ...]
    delta: bool

    def walk(self):
        yield self
        for node in self.nodes:
            if node.subgraph:
                yield from node.subgraph.walk()


@st.composite
def _sometimes(draw, strategy, one_in):
    return draw(strategy) if draw(st.integers(1, one_in)) == one_in else None


# Hypothesis takes longer to check a new strategy than to draw from it.
sometimes = cache(_sometimes)


@cache
def choices(names):
    target = st.sampled_from(names) | st.tuples(st.sampled_from(names), st.integers(0, 2))
    option = st.lists(target, max_size=3, unique=True).map(tuple)
    return st.builds(Choice, st.lists(option, min_size=1, max_size=3).map(tuple), st.booleans())


@cache
def some_of(names, **sizes):
    if not names:
        return st.just(())
    return st.lists(st.sampled_from(names), unique=True, **sizes).map(tuple)


@cache
@st.composite
def graphs(draw, depth=0, extras=("store", "steps")):
    count = draw(st.integers(1, 5 - 2 * min(depth, 1)))
    names = tuple(f"{letter}{depth}" for letter in draw(st.permutations("abcde"))[:count])
    nodes = []
    # LangGraph cannot resume a step in which one task was handled and another paused.
    asks = "handler" not in extras
    for index, name in enumerate(names):
        later = names[index + 1 :]
        subgraph = draw(sometimes(graphs(depth + 1, extras), 6)) if depth < 2 else None
        nodes.append(
            NodeSpec(
                name=name,
                writes=draw(st.sampled_from(["log", "log", "log", "both", "nothing"])),
                questions=0
                if subgraph or not asks
                else draw(st.sampled_from([0, 0, 0, 0, 1, 1, 2])),
                edges=draw(st.just(later[:1]) | some_of(later, max_size=2)),
                router=draw(sometimes(choices(names), 4)),
                command=None if subgraph else draw(sometimes(choices(names), 6)),
                subgraph=subgraph,
                called=draw(st.booleans()),
                defer=draw(st.integers(1, 12)) == 12,
                extra=draw(sometimes(st.sampled_from(extras), 2)),
            )
        )
    joins = ()
    if count > 2 and draw(st.booleans()):
        joins = ((draw(some_of(names[:-1], min_size=2, max_size=3)), names[-1]),)
    gates = sometimes(some_of(names, min_size=1, max_size=2), 2 + 3 * depth)
    if depth and not asks:
        gates = st.none()
    # A breakpoint after a node hides from LangGraph that its handler passed a subgraph's error on.
    may_fail = {node.name for node in nodes if node.extra == "handler" and node.subgraph}
    return GraphSpec(
        depth=depth,
        nodes=tuple(nodes),
        entry=draw(st.just((names[0],)) | some_of(names, min_size=1, max_size=2)),
        entry_router=draw(sometimes(choices(names), 6)),
        joins=joins,
        before=draw(gates) or (),
        after=tuple(name for name in draw(sometimes(gates, 2)) or () if name not in may_fail),
        delta=draw(st.integers(1, 4)) == 4,
    )


def log_key(depth):
    return f"log{depth}"


def _batches(value, writes):
    return [*value, *(item for write in writes for item in write)]


def _schemas(lib, depth, delta):
    """A subgraph reads `x` and returns its own log, so both engines hand the parent the same."""
    log = Annotated[list, operator.add]
    fields = {"x": int, log_key(depth): log, log_key(depth + 1): log}
    fields |= {"left": lib.RemainingSteps, "last": lib.IsLastStep}
    if delta and not depth:
        fields[log_key(depth)] = Annotated[list, lib.DeltaChannel(_batches, snapshot_frequency=3)]
    state = TypedDict("State", fields, total=False)
    if not depth:
        return state, {}
    return state, {
        "input_schema": TypedDict("Input", {"x": int}, total=False),
        "output_schema": TypedDict("Output", {log_key(depth): log}, total=False),
    }


def _pick(lib, choice, state, key):
    length = len(state.get(key, ()))
    if length >= LOOP_BOUND:
        return []
    option = choice.options[(length + state.get("x", 0)) % len(choice.options)]
    return [
        target
        if isinstance(target, str)
        else lib.Send(target[0], {"x": 10 + target[1], key: ["sent"] * (length + 1)})
        for target in option
    ]


def _use_extra(lib, extra, state, label):
    if extra == "store":
        lib.get_store().put(("nodes",), label, {"seen": label})
        return [lib.get_runtime().store.get(("nodes",), label).value]
    if extra == "steps":
        return [state.get("left"), state.get("last")]
    if extra == "handler":
        raise ConnectionError(label)
    return []


def _node(lib, spec, depth, is_async):
    key = log_key(depth)
    inner = spec.subgraph and build(spec.subgraph, lib, is_async=is_async)
    if inner and not spec.called:
        return inner

    shout = lib.task(lambda text: text.upper(), name="shout") if spec.extra == "task" else None

    def work(state, nested, shouted):
        label = f"{spec.name}/{state.get('x')}/{len(state.get(key, ()))}"
        answers = [lib.interrupt(f"{label}?{number}") for number in range(spec.questions)]
        # "A node that starts again keeps its `RemainingSteps`", where LangGraph counts anew.
        extra = None if spec.extra == "steps" and (spec.questions or inner) else spec.extra
        answers += [shouted] if shout else _use_extra(lib, extra, state, label)
        update = {}
        if spec.writes != "nothing" or spec.router or spec.command:
            update[key] = [label, *answers, *(nested or {}).get(log_key(depth + 1), ())]
        if spec.writes == "both":
            update["x"] = state.get("x", 0) + 1
        if spec.command:
            return lib.Command(update=update, goto=_pick(lib, spec.command, state, key))
        return update or None

    def run(state):
        return work(
            state, inner.invoke(state) if inner else None, shout and shout(spec.name).result()
        )

    async def arun(state):
        return work(
            state, await inner.ainvoke(state) if inner else None, shout and await shout(spec.name)
        )

    return arun if is_async else run


def _add_router(builder, lib, source, choice, key, names):
    def router(state):
        targets = _pick(lib, choice, state, key) or [END]
        return [f"to {t}" if choice.mapped and isinstance(t, str) else t for t in targets]

    path_map = {f"to {name}": name for name in (*names, END)} if choice.mapped else None
    builder.add_conditional_edges(source, router, path_map)


def build(spec, lib, checkpointer=None, is_async=False):
    state, schemas = _schemas(lib, spec.depth, spec.delta)
    builder = lib.StateGraph(state, **schemas)
    key, names = log_key(spec.depth), [node.name for node in spec.nodes]

    def handle(state, error: lib.NodeError):
        if not isinstance(error.error, ConnectionError):
            raise error.error
        return {key: [f"{error.node} failed"]}

    for node in spec.nodes:
        action = _node(lib, node, spec.depth, is_async)
        options = {"error_handler": handle} if node.extra == "handler" else {}
        builder.add_node(node.name, action, defer=node.defer, **options)
    for node in spec.nodes:
        for target in node.edges:
            builder.add_edge(node.name, target)
        # A graph that is a node adds nothing to this log, so a router after it could loop for ever.
        if node.router and (node.called or not node.subgraph):
            _add_router(builder, lib, node.name, node.router, key, names)
    for name in spec.entry:
        builder.add_edge(START, name)
    if spec.entry_router:
        _add_router(builder, lib, START, spec.entry_router, key, names)
    for sources, target in spec.joins:
        builder.add_edge(list(sources), target)
    return builder.compile(
        checkpointer,
        store=checkpointer and lib.InMemoryStore(),
        interrupt_before=list(spec.before),
        interrupt_after=list(spec.after),
    )
