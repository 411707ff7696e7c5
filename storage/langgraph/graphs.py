"""What a loaded graph adds to the reading of its threads. LangGraph stores none of it."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Final

from pausepoint.engine.checkpoint.namespaces import node_path
from pausepoint.engine.checkpoint.threads import Breakpoints, Shape, Thread
from pausepoint.engine.constants import Config
from pausepoint.storage.langgraph.source import Stored
from pausepoint.storage.langgraph.tasks import tasks_of

AGENT_NAME: Final = "lc_agent_name"
"""The key of the metadata in which langchain's `create_agent` stores a name that it was given."""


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

    def at(self, ns: str) -> KnownGraph | None:
        graph: KnownGraph | None = self
        for node in node_path(ns):
            graph = graph and graph.subgraphs.get(node)
        return graph

    def misfit(self, stored: Stored) -> str | None:
        """Why a checkpoint cannot be this graph's, as the end of a sentence about its thread."""
        if stored.sealed:
            return "is encrypted or pickled, and the graph's checkpointer cannot read it"
        pending = {task.node for task in tasks_of(stored) if task.is_node}
        for verb, nodes in (("waits on", pending), ("has run", stored.nodes_run)):
            if lacking := sorted(nodes.difference(self.shape["nodes"])):
                return f"{verb} {lacking[0]!r}, a node that graph {self.name!r} does not have"
        keys = sorted(filter(stored.is_key, stored.versions))
        if keys and self.shape["channels"] and self.shape["channels"].keys().isdisjoint(keys):
            return f"has none of the keys of graph {self.name!r}, but {', '.join(map(repr, keys))}"
        agent = stored.metadata.get(AGENT_NAME)
        if agent and not stored.ns and agent != self.agent_name:
            return f"was run by the agent {agent!r}, which graph {self.name!r} is not"
        return None


def stored_name(stored: Stored) -> str | None:
    """The graph's name, where LangGraph's server or `create_agent` has left one."""
    name = stored.metadata.get("graph_id") or stored.metadata.get(AGENT_NAME)
    return str(name) if name else None


def owner(graphs: Sequence[KnownGraph], stored: Stored, record: Thread | None) -> KnownGraph | None:
    """The one graph that fits a thread's head; among several, the one that it names."""
    fitting = [graph for graph in graphs if not graph.misfit(stored)]
    if len(fitting) > 1:
        name = stored_name(stored) or (record.graph if record else None)
        agent = stored.metadata.get(AGENT_NAME)
        named = [graph for graph in fitting if name == graph.name]
        fitting = named or [graph for graph in fitting if graph.agent_name == agent]
    return fitting[0] if len(fitting) == 1 else None
