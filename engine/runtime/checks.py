"""Whether a graph can take up a stored thread."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from pausepoint.engine.checkpoint.namespaces import node_path
from pausepoint.engine.checkpoint.tasks import node_of
from pausepoint.engine.constants import EDGE_PREFIX, END
from pausepoint.engine.errors import GraphMismatchError, MissingClassError, suggest

if TYPE_CHECKING:
    from pausepoint.engine.graph.plan import Plan
    from pausepoint.engine.runtime.run import Run


def require_nodes(run: Run) -> None:
    """Without this, a thread whose pending node was renamed would look finished."""
    found = run.found
    for path in _pending_paths(run):
        plan: Plan | None = run.plan
        was = found.shape if found else None
        is_certain = True
        for name in path:
            if plan is None or name == END:
                break
            if name not in plan.sources:
                # A node may call graphs that its code does not show, so ask what it had before.
                if not (is_certain or (was and name in was["nodes"])):
                    break
                raise GraphMismatchError(
                    f"Thread {run.thread_id!r} waits on node {name!r}, which this graph does not "
                    f"have. {suggest(name, plan.nodes)} Nothing was changed."
                )
            node = plan.sources[name]
            is_certain = is_certain and node.graph is not None
            plan = node.subgraph.plan if node.subgraph else None
            was = was["subgraphs"].get(name) if was else None


def _pending_paths(run: Run) -> Iterator[list[str]]:
    if run.loaded is None:
        return
    checkpoint = run.loaded.checkpoint
    yield from ([name] for name in checkpoint.get("triggered", ()))
    yield from ([name] for name in {send.node for send in checkpoint.get("pending_sends", ())})
    edges = (name for name in checkpoint["channel_values"] if name.startswith(EDGE_PREFIX))
    yield from ([name.removeprefix(EDGE_PREFIX)] for name in edges)
    found = run.found
    depth = len(node_path(run.ns))
    for task in run.tasks:
        chosen = map(node_of, (*task.goto, *task.routed))
        # Going to a node that never existed only ends that branch.
        yield from (
            [name] for name in chosen if found and found.shape and name in found.shape["nodes"]
        )
        if progress := task.progress:
            yield from (node_path(question.ns)[depth:] for question in progress.open)
            for gate in progress.gates:
                names = gate.nodes if gate.reason == "before" else ()
                yield from ([*node_path(gate.ns)[depth:], name] for name in names)


def require_classes(run: Run) -> None:
    if run.lane is None or run.loaded is None:
        return
    stored = run.loaded.checkpoint["channel_values"]
    for where, name in run.lane.unloaded.items():
        is_retired = where in stored and where not in run.plan.channels | run.plan.triggered
        if not is_retired:
            raise MissingClassError(
                f"Thread {run.thread_id!r} holds a {name} in {where!r}, and that class is not "
                "loaded. Import it before the run, or replace the value. Nothing was changed."
            )
