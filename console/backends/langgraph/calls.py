"""Which earlier call of a graph a call continues, when its node starts again.

LangGraph goes by their order, and ignores the input. So graphs that are called side by side can get
each other's results, and one that is now called with other input goes on with the old.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping
from itertools import count
from typing import Any

from langchain_core.messages import convert_to_messages
from langgraph.channels import UntrackedValue
from langgraph.types import Command

from pausepoint.console.backends.langgraph.checkpointers import Proxy
from pausepoint.console.backends.langgraph.deploys import Wiring
from pausepoint.console.backends.langgraph.describing import is_state, reducer_name
from pausepoint.console.review.values import comparable
from pausepoint.engine.checkpoint.comparing import describe_part, differences
from pausepoint.engine.checkpoint.namespaces import shared_namespace
from pausepoint.engine.checkpoint.records import checkpoint_config
from pausepoint.engine.constants import MISSING, ROOT, START
from pausepoint.engine.proposals.plain import fields_of
from pausepoint.engine.tuples import NamedTuple
from pausepoint.storage.langgraph import KnownGraph, Snapshot


class _Call(NamedTuple):
    given: Any
    """`MISSING` if it is not on record, as after an edit has moved the task."""
    nodes: set[str]
    head: Snapshot


class CalledGraphs:
    """The graphs that one task had called when it stopped."""

    def __init__(self, saver: Proxy, heads: list[Snapshot], *, may_differ: bool) -> None:
        self._saver = saver
        self._free = {number: _call(saver, head) for number, head in enumerate(heads)}
        self._unused = count(len(heads))
        self._may_differ = may_differ
        self.changed: list[str] = []
        """In words, where the input differed of a call that was not let go on."""
        self.loss: str | None = None
        """What the graph would have dropped of the call that it was not let continue."""

    def number_of(self, given: Any, nodes: Collection[str], keys: Mapping[str, Any]) -> int | None:
        """Of the call's namespace, or None if it must not continue the call that is nearest."""
        if not self._free:
            return next(self._unused)
        parts = {n: [*self._differences(c, given, nodes, keys)] for n, c in self._free.items()}
        nearest = min(parts, key=lambda number: len(parts[number]))
        if loss := Wiring(nodes, keys, is_rewired=False).loss(self._free[nearest].head):
            self.loss = loss
            return None
        if parts[nearest] and not self._may_differ:
            self.changed = parts[nearest]
            return None
        del self._free[nearest]
        return nearest

    def pass_over(self, numbers: Iterable[int]) -> None:
        for number in numbers:
            self._free.pop(number, None)

    def _differences(
        self, earlier: _Call, given: Any, nodes: Collection[str], keys: Mapping[str, Any]
    ) -> Iterator[str]:
        if earlier.nodes.difference(nodes):
            yield "the graph's nodes"
        if earlier.given is not MISSING and not isinstance(given, Command | None):
            [(_, old)] = comparable([("", _kept(earlier.given, keys))])
            [(_, new)] = comparable([("", self._saver.as_stored(_kept(given, keys)))])
            yield from map(describe_part, differences(old, new))


def called_graphs(
    saver: Proxy, root: Snapshot, known: KnownGraph, may_differ: Collection[str]
) -> dict[str, CalledGraphs]:
    """By the namespace of each task whose own code has called any."""
    found = {}
    for snapshot in root.walk():
        for task in snapshot.unfinished:
            ns, heads = snapshot.ns_of(task), snapshot.inner.get(task.id)
            graph = known.at(ns)
            # All the calls of a graph that keeps its history share one namespace.
            is_shared = heads and heads[0].checkpoint.ns == shared_namespace(ns)
            if heads and not is_shared and (graph is None or graph.called):
                found[ns] = CalledGraphs(saver, heads, may_differ=ns in may_differ)
    return found


def _call(saver: Proxy, head: Snapshot) -> _Call:
    place = checkpoint_config(head.checkpoint.thread_id, head.checkpoint.ns)
    first = next(saver.list(place, filter={"source": "input"}, limit=1), None)
    given = first.checkpoint["channel_values"].get(START, MISSING) if first else MISSING
    pending = {task.node for task in head.tasks if task.is_node}
    return _Call(given, head.checkpoint.nodes_run | pending, head)


def _kept(given: Any, keys: Mapping[str, Any]) -> Any:
    """What the graph stores of an input. A node often passes its whole state."""
    channels = {
        key: channel
        for key, channel in keys.items()
        if is_state(key, channel) and not isinstance(channel, UntrackedValue)
    }
    fields = {ROOT: given} if ROOT in channels else fields_of(given)
    if not (channels and fields):
        return given
    return {
        key: _as_messages(fields[key]) if reducer_name(channel) else fields[key]
        for key, channel in channels.items()
        if key in fields
    }


def _as_messages(value: Any) -> Any:
    """LangGraph may store a message in another form than it was given in, and with an id."""
    try:
        return convert_to_messages(value if isinstance(value, list) else [value])
    except (ValueError, TypeError, NotImplementedError):
        return value
