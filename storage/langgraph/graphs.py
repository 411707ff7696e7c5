"""What a loaded graph adds to the reading of its threads. LangGraph stores none of it."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from pausepoint.engine.checkpoint.namespaces import node_path
from pausepoint.engine.checkpoint.team import ServedGraph
from pausepoint.engine.checkpoint.threads import Breakpoints, Shape, Thread
from pausepoint.engine.constants import Config
from pausepoint.storage.langgraph.checkpoint import StoredCheckpoint
from pausepoint.storage.langgraph.layout import AGENT_NAME
from pausepoint.storage.langgraph.tasks import tasks_of
from pausepoint.storage.langgraph.values import Decrypt


@dataclass(frozen=True)
class KnownGraph:
    name: str
    shape: Shape
    before: Breakpoints
    after: Breakpoints
    joins: tuple[str, ...]
    subgraphs: Mapping[str, KnownGraph]
    agent_name: str | None = None
    called: bool = False
    """A subgraph that a node's code calls. That code may call others too, in the same namespace."""
    rebuild: Callable[[Config], Mapping[str, Any]] | None = None
    """Gives the state at a checkpoint, for the values that only a reducer can put together."""
    decrypt: Decrypt | None = None
    """Of the cipher of the graph's checkpointer, if the app encrypts."""
    key: str | None = None
    """Its key in `langgraph.json`, which a server stores with its threads."""
    named: bool = False
    """Whether its author gave it its name."""

    @classmethod
    def served(cls, graph: ServedGraph) -> KnownGraph:
        """What a worker has recorded of its graph."""
        return cls(graph.name, graph.shape, graph.interrupt_before, graph.interrupt_after, (), {})

    def at(self, ns: str) -> KnownGraph | None:
        graph: KnownGraph | None = self
        for node in node_path(ns):
            graph = graph and graph.subgraphs.get(node)
        return graph

    def misfit(self, stored: StoredCheckpoint, *, by_nodes: bool = True) -> str | None:
        """Why a checkpoint cannot be this graph's, as the end of a sentence about its thread."""
        if stored.sealed:
            return "is encrypted or pickled, and the graph's checkpointer cannot read it"
        pending = {task.node for task in tasks_of(stored) if task.is_node}
        for verb, nodes in (("waits on", pending), ("has run", stored.nodes_run)):
            if by_nodes and (lacking := sorted(nodes.difference(self.shape["nodes"]))):
                return f"{verb} {lacking[0]!r}, a node that graph {self.name!r} does not have"
        keys = sorted(filter(stored.is_key, stored.versions))
        if keys and self.shape["channels"] and self.shape["channels"].keys().isdisjoint(keys):
            return f"has none of the keys of graph {self.name!r}, but {', '.join(map(repr, keys))}"
        return None

    def is_called(self, name: str | None) -> bool:
        return name is not None and name in (self.name, self.key, self.agent_name)


def given_name(stored: StoredCheckpoint, record: Thread | None) -> str | None:
    """The name that the author gave to a thread's graph, as opposed to one that we derived."""
    return record.graph if record and record.settings.named else stored.graph_name


def owner(
    graphs: Sequence[KnownGraph], stored: StoredCheckpoint, record: Thread | None
) -> KnownGraph | None:
    """The one graph that fits a thread's head; among several, the one that it names."""
    fitting = [graph for graph in graphs if not graph.misfit(stored)]
    if len(fitting) > 1:
        name = given_name(stored, record) or (record.graph if record else None)
        agent = stored.metadata.get(AGENT_NAME)
        named = [graph for graph in fitting if graph.is_called(name)]
        fitting = named or [graph for graph in fitting if graph.agent_name == agent]
    return fitting[0] if len(fitting) == 1 else None
