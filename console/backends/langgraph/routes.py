"""What an edit changes in the choices of the routers that led to the pending work."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from pausepoint.console.backends.langgraph.bound import Namespace
from pausepoint.console.backends.langgraph.checkpointers import Proxy
from pausepoint.console.backends.langgraph.staging import Staging
from pausepoint.console.backends.updates import would_lose
from pausepoint.console.review.values import same, to_json
from pausepoint.engine.checkpoint.records import TaskKey
from pausepoint.engine.constants import EDGE_PREFIX, MISSING
from pausepoint.engine.tuples import NamedTuple
from pausepoint.storage.langgraph import Snapshot, layout


class Rerouting(NamedTuple):
    triggers: dict[str, Any]
    """To write to the edited checkpoint. `MISSING` empties a channel."""
    replaced: set[TaskKey]
    """The tasks that are gone, or have other input."""


class _Routes(NamedTuple):
    nodes: set[str]
    sends: list[Any]


class _Unstarted(Proxy):
    """Hides what the tasks of one checkpoint have written, which LangGraph 1.0 would apply."""

    def __init__(self, inner: Proxy, checkpoint_id: str) -> None:
        super().__init__(inner)
        self._id = checkpoint_id

    def get_tuple(self, config: Any) -> Any:
        saved = super().get_tuple(config)
        is_hidden = saved and saved.checkpoint["id"] == self._id
        return saved._replace(pending_writes=[]) if saved and is_hidden else saved


def reroute(
    place: Namespace, saver: Proxy, old: Snapshot, edited: Any, metadata: Any, ran: Sequence[str]
) -> Rerouting:
    """Ask the routers of the nodes that `ran` before and after the edit, and apply the difference.

    What a Command chose is in neither answer, and so stays.
    """
    builder = getattr(place.graph, "builder", None)
    ran = [node for node in ran if node in place.graph.nodes]
    if not builder or not any(builder.branches.get(node) for node in ran):
        return Rerouting({}, set())
    trial = Staging(saver)
    trial.put(place.at(old.checkpoint.id), edited, metadata, {})
    before = _routes(place, saver, old.checkpoint.id, ran)
    after = _routes(place, trial, edited["id"], ran)
    gone, added = before.nodes - after.nodes, after.nodes - before.nodes
    differing = {
        index
        for index in range(max(len(before.sends), len(after.sends)))
        if not same(_send_at(before, index), _send_at(after, index))
    }
    if not (gone or added or differing):
        return Rerouting({}, set())

    pending = list(edited["channel_values"].get(layout.SENDS, ()))
    deferred = {name for name, node in builder.nodes.items() if node.defer}
    all_routed = [each.node for each in pending] == [each.node for each in before.sends]
    if (
        not gone <= {task.key for task in old.tasks}
        or not deferred.isdisjoint(before.nodes | after.nodes)
        or (differing and not all_routed)
    ):
        raise would_lose(
            old.checkpoint.thread_id,
            "track of what is pending, since the edit changes a router's choice",
            "Skip as the node before that router instead.",
        )
    triggers = {f"{EDGE_PREFIX}{node}": MISSING if node in gone else None for node in gone | added}
    if differing:
        sends = [each if n in differing else pending[n] for n, each in enumerate(after.sends)]
        triggers[layout.SENDS] = sends or MISSING
    return Rerouting(triggers, {*gone, *differing})


def _routes(place: Namespace, saver: Proxy, checkpoint_id: str, ran: Sequence[str]) -> _Routes:
    """Where the edges of these nodes lead from a checkpoint."""
    routes = _Routes(set(), [])
    for node in ran:
        trial = Staging(_Unstarted(saver, checkpoint_id))
        result: Any = trial.get_tuple(place.update(trial, None, node, checkpoint_id))
        values = result.checkpoint["channel_values"]
        edges = (name for name in values if name.startswith(EDGE_PREFIX))
        routes.nodes.update(name.removeprefix(EDGE_PREFIX) for name in edges)
        routes.sends.extend(values.get(layout.SENDS, ()))
    return routes


def _send_at(routes: _Routes, index: int) -> Any:
    return to_json([[send.node, send.arg] for send in routes.sends[index : index + 1]])
