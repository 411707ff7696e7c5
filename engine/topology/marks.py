"""Which graph stored a subgraph's checkpoint, where a node may call any of several.

The checkpoint notes a mark for each node of its namespace. That of a node which is itself a graph
is empty. That of a called graph is a digest of its names, so other processes can find it.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import zip_longest
from typing import Final

from pausepoint.engine.checkpoint.tasks import digest_of
from pausepoint.engine.topology.plan import Graph, Node, Plan

_HANDLER: Final = "handler"
_UNSEEN: Final = "unseen"
"""For a graph that the node's code does not show, such as one that it compiles."""


def mark_of(node: Node, graph: Graph) -> str:
    if (mark := _known_mark(node, graph)) == _UNSEEN:
        node.graphs_by_mark = None  # A name in its code may have been given another graph.
        return _known_mark(node, graph)
    return mark


def _known_mark(node: Node, graph: Graph) -> str:
    marks = (mark for mark, each in _by_mark(node).items() if each.builder is graph.builder)
    return next(marks, _UNSEEN)


def graph_at(root: Plan, path: Sequence[str], marks: Sequence[str]) -> Graph | None:
    """The subgraph under these nodes, if the code shows it."""
    plan, graph = root, None
    for name, mark in zip_longest(path, marks, fillvalue=""):
        if name not in plan.nodes or (graph := _marked(plan.nodes[name], mark)) is None:
            return None
        plan = graph.plan
    return graph


def plan_at(root: Plan, path: Sequence[str], marks: Sequence[str]) -> Plan | None:
    if not path:
        return root
    return graph.plan if (graph := graph_at(root, path, marks)) else None


def _marked(node: Node, mark: str) -> Graph | None:
    """Format 1 has no marks, and a deploy may change one. A node's only graph is then meant."""
    known = _by_mark(node)
    if mark in known or mark == _UNSEEN:
        return known.get(mark)
    stored = [graph for graph in known.values() if graph.checkpointer is not False]
    return stored[0] if len(stored) == 1 else None


def _by_mark(node: Node) -> dict[str, Graph]:
    if node.graphs_by_mark is None:
        handler = node.handler
        own = {"": node.graph, _HANDLER: handler.graph if handler else None}
        known = {mark: graph for mark, graph in own.items() if graph}
        called = [*node.called_graphs(), *(handler.called_graphs() if handler else ())]
        for graph in {id(graph.builder): graph for graph in called}.values():
            plan = graph.plan
            names = graph.name, *map(sorted, (plan.nodes, plan.channels, plan.tools))
            digest = digest_of(ascii(names).encode(), 4).hex()
            known[f"{digest}{sum(mark.startswith(digest) for mark in known)}"] = graph
        node.graphs_by_mark = known
    return node.graphs_by_mark
