"""What a compiled LangGraph graph says about itself."""

from __future__ import annotations

import gc
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from types import FunctionType, MethodType
from typing import Any, Final

from langgraph.channels import BaseChannel

from pausepoint.console.desk.engines import as_breakpoints
from pausepoint.engine.checkpoint.threads import Shape
from pausepoint.engine.constants import END, JOIN_PREFIX, ROOT, START, is_internal
from pausepoint.engine.topology.defaults import shown_defaults
from pausepoint.engine.topology.schema import type_name
from pausepoint.storage.langgraph.graphs import AGENT_NAME, KnownGraph

_MAX_CONTAINER: Final = 2_000
_WRAPPERS: Final = ("wrap_model_call", "wrap_tool_call")


def describe(name: str, graph: Any, enclosing: tuple[Any, ...] = ()) -> KnownGraph:
    subgraphs = {
        node: replace(
            describe(node, inner, (*enclosing, graph)), called=graph.nodes[node].bound is not inner
        )
        for node, inner in graph.get_subgraphs()
        if inner not in enclosing and hasattr(inner, "channels")
    }
    shape = Shape(
        nodes=[node for node in graph.nodes if node != START],
        edges=_edges(graph),
        channels={
            key: [type(channel).__name__, _reducer_name(channel), type_name(channel.typ)]
            for key, channel in state_channels(graph).items()
        },
        subgraphs={node: inner.shape for node, inner in subgraphs.items()},
    )
    if builder := getattr(graph, "builder", None):
        inputs = {node: spec.input_schema for node, spec in builder.nodes.items()}
        defaults = shown_defaults(builder.state_schema, inputs)
        # Unlike Pausepoint, LangGraph starts a key that has a reducer empty.
        if unreduced := {k: v for k, v in defaults.items() if not _has_reducer(shape, k)}:
            shape["defaults"] = unreduced
    return KnownGraph(
        name,
        shape,
        as_breakpoints(graph.interrupt_before_nodes),
        as_breakpoints(graph.interrupt_after_nodes),
        tuple(channel for channel in graph.channels if channel.startswith(JOIN_PREFIX)),
        subgraphs,
        (graph.config or {}).get("metadata", {}).get(AGENT_NAME),
    )


def _has_reducer(shape: Shape, key: str) -> bool:
    return key in shape["channels"] and shape["channels"][key][1] is not None


def state_channels(graph: Any) -> dict[str, Any]:
    return {
        key: channel
        for key, channel in graph.channels.items()
        if isinstance(channel, BaseChannel)
        and (key == ROOT or not (key.startswith("__") or is_internal(key)))
    }


def needs_event_loop(graph: Any) -> bool:
    """Whether some node, router, tool or middleware is async only.

    Running everything as async will not do, since an agent's sync middleware refuses that. And an
    agent keeps its middleware in closures, so those are searched too.
    """
    met: dict[int, Any] = {}
    waiting = [graph.nodes]
    while waiting:
        if id(part := waiting.pop()) not in met:
            met[id(part)] = part
            if _is_async_only(part):
                return True
            waiting.extend(_parts(part))
    return False


def _is_langchains(value: Any) -> bool:
    modules = (str(kind.__module__) for kind in type(value).__mro__)
    return any(module.startswith(("langgraph", "langchain")) for module in modules)


def _parts(value: Any) -> list[Any]:
    if isinstance(value, FunctionType):
        return gc.get_referents(*value.__closure__ or ())
    if type(value) in (list, tuple, dict):
        return gc.get_referents(value) if len(value) <= _MAX_CONTAINER else []
    if isinstance(value, MethodType | partial) or _is_langchains(value):
        return gc.get_referents(value)
    return []


def _is_async_only(value: Any) -> bool:
    if not _is_langchains(value):
        return False
    kinds = type(value).__mro__
    if base := next((kind for kind in kinds if kind.__name__ == "AgentMiddleware"), None):
        own = {name for kind in kinds[: kinds.index(base)] for name in vars(kind)}
        return any(f"a{hook}" in own and hook not in own for hook in _WRAPPERS)
    if any(kind.__name__ == "BaseTool" for kind in kinds) and hasattr(value, "coroutine"):
        return value.func is None
    runnable = any(kind.__name__ in ("RunnableCallable", "RunnableLambda") for kind in kinds)
    return runnable and getattr(value, "func", None) is None


def _edges(graph: Any) -> list[list[Any]]:
    if not (builder := getattr(graph, "builder", None)):  # An entrypoint of the functional API.
        return [edge for node in graph.nodes for edge in _through(node)]
    edges = [[source, target, False, None] for source, target in sorted(builder.edges)]
    for sources, target in sorted(builder.waiting_edges):
        edges += [[source, target, False, None] for source in sources]
    edges += [[source, end, True, label] for source, end, label in _choices(builder)]
    leaving = {edge[0] for edge in edges} | {node for node, of in builder.branches.items() if of}
    return edges + [[node, END, False, None] for node in builder.nodes if node not in leaving]


def _through(node: str) -> list[list[Any]]:
    return [[START, node, False, None], [node, END, False, None]]


def _choices(builder: Any) -> Iterator[tuple[str, str, str | None]]:
    for source, branches in builder.branches.items():
        for branch in branches.values():
            for label, end in (branch.ends or {}).items():
                yield source, end, None if label == end else str(label)
    for source, node in builder.nodes.items():
        for end in node.ends or ():
            yield source, end, node.ends[end] if isinstance(node.ends, dict) else None


def _reducer_name(channel: Any) -> str | None:
    reducer = getattr(channel, "operator", None) or getattr(channel, "reducer", None)
    return getattr(reducer, "__name__", type(reducer).__name__) if reducer else None
