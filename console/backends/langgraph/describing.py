"""What a compiled LangGraph graph says about itself."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from langgraph.channels import BaseChannel

from pausepoint.console.backends.engines import as_breakpoints
from pausepoint.engine.checkpoint.threads import Shape
from pausepoint.engine.constants import END, JOIN_PREFIX, ROOT, START, is_internal
from pausepoint.engine.topology.defaults import shown_defaults, shown_starts
from pausepoint.engine.topology.schema import type_name
from pausepoint.storage.langgraph import KnownGraph, layout


def describe(
    name: str, graph: Any, enclosing: tuple[Any, ...] = (), *, text: bool = False
) -> KnownGraph:
    """With `text` its defaults have their text, which may be a secret and must not be stored."""
    subgraphs = {
        node: replace(
            describe(node, inner, (*enclosing, graph), text=text),
            called=graph.nodes[node].bound is not inner,
        )
        for node, inner in graph.get_subgraphs()
        if inner not in enclosing and hasattr(inner, "channels")
    }
    shape = Shape(
        nodes=[node for node in graph.nodes if node != START],
        edges=_edges(graph),
        channels={
            key: [type(channel).__name__, reducer_name(channel), type_name(channel.typ)]
            for key, channel in state_channels(graph).items()
        },
        subgraphs={node: inner.shape for node, inner in subgraphs.items()},
    )
    if runs_tools := [node for node, part in graph.nodes.items() if _runs_tools(part.bound)]:
        shape["tool_nodes"] = runs_tools
    if builder := getattr(graph, "builder", None):
        inputs = {node: spec.input_schema for node, spec in builder.nodes.items()}
        defaults = shown_defaults(builder.state_schema, inputs, text=text)
        # Unlike Pausepoint, LangGraph starts a key that has a reducer empty.
        if unreduced := {k: v for k, v in defaults.items() if not _has_reducer(shape, k)}:
            shape["defaults"] = unreduced
    reducing = {key: each for key, each in state_channels(graph).items() if reducer_name(each)}
    if starts := shown_starts(reducing):
        shape["starts"] = starts
    return KnownGraph(
        name,
        shape,
        as_breakpoints(graph.interrupt_before_nodes),
        as_breakpoints(graph.interrupt_after_nodes),
        tuple(channel for channel in graph.channels if channel.startswith(JOIN_PREFIX)),
        subgraphs,
        (graph.config or {}).get("metadata", {}).get(layout.AGENT_NAME),
    )


def _runs_tools(action: Any) -> bool:
    return hasattr(action, "tools_by_name")


def _has_reducer(shape: Shape, key: str) -> bool:
    return key in shape["channels"] and shape["channels"][key][1] is not None


def state_channels(graph: Any) -> dict[str, Any]:
    return {key: channel for key, channel in graph.channels.items() if is_state(key, channel)}


def is_state(key: str, channel: Any) -> bool:
    return isinstance(channel, BaseChannel) and not is_reserved(key)


def is_reserved(key: str) -> bool:
    return key != ROOT and (key.startswith("__") or is_internal(key))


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


def reducer_name(channel: Any) -> str | None:
    reducer = getattr(channel, "operator", None) or getattr(channel, "reducer", None)
    return getattr(reducer, "__name__", type(reducer).__name__) if reducer else None
