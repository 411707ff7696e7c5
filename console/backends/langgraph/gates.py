"""A copy of a graph with the breakpoints that are in force on one thread."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from pausepoint.console.review.errors import RequestError
from pausepoint.engine.checkpoint.threads import Settings
from pausepoint.engine.proposals.breakpoints import Sides, in_force, in_subgraph
from pausepoint.storage.langgraph import KnownGraph


def gated(
    graph: Any, known: KnownGraph, settings: Settings, path: tuple[str, ...] = ()
) -> tuple[Any, KnownGraph]:
    """Given per call, an empty list would stand for the compiled ones, and no subgraph sees it."""
    compiled, nodes = (known.before, known.after), known.shape["nodes"]
    if path:
        before, after = in_subgraph(compiled, settings, path, nodes)
    else:
        before, after = in_force(compiled, settings, nodes)
    actions, subgraphs = dict(graph.nodes), dict(known.subgraphs)
    for node, inner in known.subgraphs.items():
        if not inner.called:
            copy, subgraphs[node] = gated(actions[node].bound, inner, settings, (*path, node))
            actions[node] = actions[node].copy({"bound": copy, "subgraphs": [copy]})
    changes = {
        "nodes": actions,
        "interrupt_before_nodes": before if before == "*" else [n for n in before if n in nodes],
        "interrupt_after_nodes": after if after == "*" else [n for n in after if n in nodes],
    }
    return graph.copy(changes), replace(known, before=before, after=after, subgraphs=subgraphs)


def require_reachable(known: KnownGraph, breakpoints: Sides) -> None:
    for name in (*breakpoints[0], *breakpoints[1]):
        graph = known
        for node in () if name in known.shape["nodes"] else name.split("/")[:-1]:
            graph = graph.subgraphs.get(node, graph)
            if graph.called:
                raise RequestError(
                    f"Node {node!r} calls its graph from its own code, where LangGraph takes no "
                    f"breakpoint such as {name!r} from outside. Nothing was changed. Compile it "
                    "into that graph."
                )
