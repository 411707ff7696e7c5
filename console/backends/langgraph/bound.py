"""A compiled LangGraph graph, tied to the database that holds its threads."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from typing import Any, Final

from pausepoint.console.backends.engines import graph_at
from pausepoint.console.backends.event_loop import run_async
from pausepoint.console.backends.langgraph.checkpointers import Proxy, connected
from pausepoint.console.backends.langgraph.deploys import REMEDY, Rewired, Wiring, replaced_keys
from pausepoint.console.backends.langgraph.describing import describe, state_channels
from pausepoint.console.backends.langgraph.parts import Parts
from pausepoint.console.backends.langgraph.targets import RouteCheck
from pausepoint.console.backends.sources import LoadedGraph
from pausepoint.console.review.errors import cause_of
from pausepoint.engine.checkpoint.namespaces import node_path, shared_namespace
from pausepoint.engine.checkpoint.proposal import Proposal
from pausepoint.engine.checkpoint.threads import Shape
from pausepoint.engine.constants import ROOT, Config
from pausepoint.engine.errors import GraphMismatchError, PausepointError
from pausepoint.engine.proposals.defaults import default_digests
from pausepoint.engine.proposals.fingerprint import fingerprint
from pausepoint.engine.tuples import NamedTuple
from pausepoint.storage.errors import no_checkpoint
from pausepoint.storage.langgraph import (
    DerivedStatus,
    KnownGraph,
    LangGraphReader,
    Snapshot,
    StoredCheckpoint,
    layout,
)

_LENT_CHECKPOINTER: Final = "__pregel_checkpointer"
"""The key of `configurable` under which LangGraph lends a subgraph its parent's checkpointer."""


class Namespace(NamedTuple):
    """The graph or subgraph whose checkpoints are in one namespace of a thread."""

    graph: Any
    config: Config
    is_async: bool

    def at(self, checkpoint_id: str | None = None) -> Config:
        named = {"checkpoint_id": checkpoint_id} if checkpoint_id else {}
        return {**self.config, "configurable": {**self.config["configurable"], **named}}

    def state(self, saver: Proxy, checkpoint_id: str | None = None) -> Any:
        """Without an id it is the head's, with the writes of its finished tasks applied."""
        graph, config = self._on(saver, checkpoint_id)
        try:
            return graph.get_state(config)
        except PausepointError:
            raise
        except Exception as error:  # It validates the state and replays reducers, on every read.
            raise GraphMismatchError(
                f"The graph cannot read that state: {cause_of(error)}. Nothing was changed."
            ) from error

    def values(self, saver: Proxy, checkpoint_id: str | None = None) -> Mapping[str, Any]:
        values = self.state(saver, checkpoint_id).values
        if ROOT in self.graph.channels:
            return {ROOT: values}
        return dict(values) if isinstance(values, Mapping) else {}

    def update(self, saver: Proxy, values: Any, node: str, checkpoint_id: str | None = None) -> Any:
        graph, config = self._on(RouteCheck(saver, self.graph.nodes, node), checkpoint_id)
        if self.is_async:
            return run_async(graph.aupdate_state(config, values, node))
        return graph.update_state(config, values, node)

    def _on(self, saver: Proxy, checkpoint_id: str | None) -> tuple[Any, Config]:
        config = self.at(checkpoint_id)
        if not config["configurable"]["checkpoint_ns"]:
            return self.graph.copy({"checkpointer": saver}), config
        config["configurable"][_LENT_CHECKPOINTER] = saver
        return self.graph, config


class BoundGraph:
    def __init__(self, loaded: LoadedGraph, reader: LangGraphReader) -> None:
        self.graph = graph = loaded.graph
        self.reader = reader
        self.parts = Parts(graph.nodes)
        cipher = getattr(getattr(graph.checkpointer, "serde", None), "cipher", None)
        self.known = replace(
            describe(loaded.name, graph),
            rebuild=self.read,
            decrypt=cipher.decrypt if cipher else None,
            key=loaded.key,
            named=loaded.named,
        )

    @cached_property
    def shown(self) -> KnownGraph:
        """With the text of its defaults."""
        return describe(self.known.name, self.graph, text=True)

    def candidates(self, ns: str) -> list[Any]:
        """The graphs that may run in a namespace. LangGraph finds none that a tool calls."""
        known, declared = self.known.at(ns), graph_at(self.graph, ns)
        if known and not known.called:
            return [declared]
        node = self.graph.nodes.get(node_path(ns)[0])
        called = Parts(node).graphs if node else []
        return called if declared is None else [declared, *called]

    def types(self, ns: str) -> Mapping[str, Any]:
        graphs = reversed(self.candidates(ns))
        return {key: each.ValueType for g in graphs for key, each in state_channels(g).items()}

    def _only_graph(self, ns: str) -> Any:
        """None if only a node's call will show which graph runs in a namespace."""
        known = self.known.at(ns)
        if known and not known.called:
            return graph_at(self.graph, ns)
        if known is None or ns != shared_namespace(ns):
            return None
        with_history = {id(each): each for each in self.candidates(ns) if each.checkpointer is True}
        return with_history.popitem()[1] if len(with_history) == 1 else None

    def namespace(self, checkpoint: StoredCheckpoint, config: Config) -> Namespace:
        only = self._only_graph(checkpoint.ns)
        graphs = self.candidates(checkpoint.ns) if only is None else [only]
        if only is None:
            agent = checkpoint.metadata.get(layout.AGENT_NAME)
            described = [(describe("", graph), graph) for graph in graphs]
            described.sort(key=lambda pair: pair[0].agent_name != agent)
            graphs = [graph for each, graph in described if not each.misfit(checkpoint)]
        if not graphs:
            raise GraphMismatchError(
                f"The graph that runs in {'/'.join(node_path(checkpoint.ns))!r} cannot be found "
                f"in graph {self.known.name!r}. Nothing was changed."
            )
        place = {"thread_id": checkpoint.thread_id, "checkpoint_ns": checkpoint.ns}
        named = {**config.get("configurable", {}), **place}
        named.pop("checkpoint_id", None)
        return Namespace(graphs[0], {**config, "configurable": named}, self.parts.needs_event_loop)

    def require_fit(self, root: Snapshot, *, is_chosen: bool) -> None:
        """Through the wrong graph a thread looks finished, and an edit would make it so.

        A graph that the reviewer has chosen with `--as-graph` need not have the thread's nodes.
        """
        choice = f", or choose this one with --as-graph {self.known.name}"
        for stored in (snapshot.checkpoint for snapshot in root.walk()):
            inner = self.known.at(stored.ns)
            if inner and not inner.called and (why := inner.misfit(stored, by_nodes=not is_chosen)):
                may_choose = not inner.misfit(stored, by_nodes=False)
                raise GraphMismatchError(
                    f"Thread {stored.thread_id!r} {why}. Nothing was changed. Load its own graph "
                    f"with --graph{choice if may_choose else ''}."
                )

    def wiring(self, ns: str) -> Wiring | None:
        graph = self._only_graph(ns)
        return None if graph is None else Wiring(graph.nodes, graph.channels)

    def loss(self, snapshot: Snapshot, *, afresh: bool = False) -> str | None:
        wiring = self.wiring(snapshot.checkpoint.ns)
        return wiring.loss(snapshot, afresh=afresh) if wiring else None

    def require_no_loss(self, snapshots: Iterable[Snapshot], *, afresh: bool = False) -> None:
        for snapshot in snapshots:
            if why := self.loss(snapshot, afresh=afresh):
                stored = snapshot.checkpoint
                inside = f" in {'/'.join(node_path(stored.ns))!r}" if stored.ns else ""
                raise GraphMismatchError(
                    f"At step {stored.step}{inside}, thread {stored.thread_id!r} {why}. Nothing "
                    f"was changed. {REMEDY}"
                )

    def read(self, config: Config) -> Mapping[str, Any]:
        """The state at a checkpoint, as instances of the user's own classes."""
        named = config["configurable"]
        thread_id, checkpoint_id = named["thread_id"], named["checkpoint_id"]
        checkpoint = self.reader.load(
            thread_id, named["checkpoint_ns"], checkpoint_id, outline=True
        )
        if checkpoint is None:
            raise no_checkpoint(thread_id, checkpoint_id)
        with self.connected() as saver:
            return self.namespace(checkpoint, config).values(saver, checkpoint_id)

    def fingerprint(self, pending: Iterable[str]) -> str:
        nodes = self.graph.nodes
        actions = [nodes[name].bound for name in dict.fromkeys(pending) if name in nodes]
        for action in actions:  # A subgraph stands for all of its nodes.
            actions += [node.bound for node in getattr(action, "nodes", {}).values()]
        return fingerprint(actions)

    def defaults(self, derived: DerivedStatus) -> dict[str, str]:
        """In words, by the path of each key that has no value in a graph that waits."""
        found = {}
        for snapshot in derived.root.walk():
            stored, known = snapshot.checkpoint, self.shown.at(snapshot.checkpoint.ns)
            for key, words in known.shape.get("defaults", {}).items() if known else ():
                if key not in stored.versions:
                    found["/".join((*node_path(stored.ns), key))] = words
        return found

    def pending_code(self, derived: DerivedStatus, since: float) -> Proposal:
        """The parts of a proposal that cannot be derived again later."""
        nodes = [task.node for task in derived.root.unfinished]
        digests = default_digests(self.defaults(derived))
        return Proposal(self.known.name, "", (), {}, since, self.fingerprint(nodes), digests)

    def replaced_keys(self, derived: DerivedStatus, earlier: Shape | None) -> str | None:
        return replaced_keys(derived.root, earlier, self.known.shape, self.types)

    def shape_to_record(self, derived: DerivedStatus, earlier: Shape | None = None) -> Shape | None:
        """Not this graph's while it may have renamed a key, which that would hide."""
        return earlier if self.replaced_keys(derived, earlier) else self.known.shape

    @contextmanager
    def connected(self, *, to_write: bool = False) -> Iterator[Rewired]:
        with connected(self.reader, self.graph, to_write=to_write) as saver:
            yield Rewired(saver, self.wiring)
