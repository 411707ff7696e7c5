"""Whether a graph can take up a stored checkpoint."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping

from pausepoint.engine.checkpoint.namespaces import node_path
from pausepoint.engine.checkpoint.records import Checkpoint
from pausepoint.engine.checkpoint.tasks import node_of
from pausepoint.engine.checkpoint.threads import Shape
from pausepoint.engine.constants import EDGE_PREFIX, END, JOIN_PREFIX
from pausepoint.engine.errors import GraphMismatchError, MissingClassError, suggest
from pausepoint.engine.superstep.position import Position
from pausepoint.engine.superstep.task import Done
from pausepoint.engine.superstep.triggers import join_ends
from pausepoint.engine.topology.plan import Plan


def require_nodes(
    position: Position, checkpoint: Checkpoint, was: Shape | None, skipped: Collection[str] = ()
) -> None:
    """Without this, a thread whose pending node was renamed would look finished.

    `was` is the graph that stored the checkpoint, if that is known. `skipped` nodes will not run.
    """
    thread = f"Thread {position.context.thread_id!r}"
    for path in _pending_paths(position, checkpoint, was, skipped):
        if missing := _missing_node(position.plan, path, was):
            name, plan = missing
            raise GraphMismatchError(
                f"{thread} waits on node {name!r}, which this graph does not have. "
                f"{suggest(name, plan.nodes)} Nothing was changed."
            )
    for channel in position.triggers.values:
        if channel.startswith(JOIN_PREFIX) and channel not in position.plan.joins:
            sources, target = join_ends(channel)
            raise GraphMismatchError(
                f"{thread} waits on the join of {', '.join(map(repr, sources))} before "
                f"{target!r}, which this graph does not have. Nothing was changed."
            )
    for task in position.tasks:
        is_handling = task.failure is not None and not task.is_done
        if is_handling and task.node.handler is None and task.node.name not in skipped:
            raise GraphMismatchError(
                f"{thread} waits on the error handler of node {task.node.name!r}, which this graph "
                "does not have. Nothing was changed."
            )
    if held := {*checkpoint.get("triggered", ())} - {*position.triggered_nodes(), *skipped}:
        raise GraphMismatchError(
            f"{thread} waits on node {min(held)!r}, in a step that this graph does not have, since "
            "it defers that node. Nothing was changed."
        )


def pending_nodes(checkpoint: Checkpoint) -> list[str]:
    sent = dict.fromkeys(send.node for send in checkpoint.get("pending_sends", ()))
    return [*checkpoint.get("triggered", ()), *sent]


def _missing_node(plan: Plan, path: list[str], was: Shape | None) -> tuple[str, Plan] | None:
    is_certain = True
    for name in path:
        if name not in plan.sources:
            # A node may call graphs that its code does not show, so ask what it had before.
            is_gone = name != END and (is_certain or (was and name in was["nodes"]))
            return (name, plan) if is_gone else None
        node = plan.sources[name]
        if node.subgraph is None:
            break
        is_certain = is_certain and node.graph is not None and node.handler is None
        plan, was = node.subgraph.plan, was["subgraphs"].get(name) if was else None
    return None


def _pending_paths(
    position: Position, checkpoint: Checkpoint, was: Shape | None, skipped: Collection[str]
) -> Iterator[list[str]]:
    edges = (name for name in checkpoint["channel_values"] if name.startswith(EDGE_PREFIX))
    names = (*pending_nodes(checkpoint), *(name.removeprefix(EDGE_PREFIX) for name in edges))
    yield from ([name] for name in names if name not in skipped)
    depth = len(node_path(position.context.ns))
    for task in position.tasks:
        if type(done := task.outcome) is Done and was:
            # Format 1 holds choices of nodes that never existed, which only ended that branch.
            chosen = map(node_of, (*done.goto, *done.routed))
            yield from ([name] for name in chosen if name in was["nodes"])
        if task.node.name in skipped:
            continue
        yield from (node_path(question.ns)[depth:] for question in task.open_questions)
        for gate in task.progress.gates if task.progress else ():
            if gate.reason == "before":
                yield from ([*node_path(gate.ns)[depth:], name] for name in gate.nodes)


def require_classes(
    position: Position, checkpoint: Checkpoint, unloaded: Mapping[str, str]
) -> None:
    plan, stored = position.plan, checkpoint["channel_values"]
    for where, name in unloaded.items():
        is_retired = where in stored and where not in plan.channels | plan.triggered
        if not is_retired:
            place = repr(where) if where in stored else "what a pending node has done so far"
            raise MissingClassError(
                f"Thread {position.context.thread_id!r} holds a {name} in {place}, and that class "
                "is not loaded, or no longer fits it. Import it before the run, give its new "
                "fields defaults, or replace the value. Nothing was changed."
            )
