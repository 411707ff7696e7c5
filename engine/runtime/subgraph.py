"""A graph inside a node: its namespace, and what it hands back to its parent."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from pausepoint.engine.channels.kinds import reducer_of, replacement
from pausepoint.engine.checkpoint.records import CheckpointTuple, Write, checkpoint_config
from pausepoint.engine.constants import MISSING, NS_SEPARATOR, PARENT, START
from pausepoint.engine.primitives import Overwrite
from pausepoint.engine.runtime.task import Task, join_ns

if TYPE_CHECKING:
    from pausepoint.engine.graph.compiled import CompiledStateGraph
    from pausepoint.engine.graph.plan import Plan
    from pausepoint.engine.runtime.run import Run


def namespace_of(task: Task, graph: CompiledStateGraph, call: str) -> tuple[str, str | None]:
    """Where a task's subgraph call is stored and, if later calls share that place, its owner."""
    ns = task.ns if call == "0" else join_ns(task.ns, call)
    if graph.checkpointer is not True:
        return ns, None
    return shared_namespace(ns), ns


def shared_namespace(ns: str) -> str:
    """Where a subgraph that keeps its state between calls is stored: the path without task ids."""
    return NS_SEPARATOR.join(part.partition(":")[0] for part in ns.split(NS_SEPARATOR))


def owner_of(saved: CheckpointTuple) -> str | None:
    """The call that made a checkpoint, in a namespace that several calls share."""
    owner: str | None = saved.checkpoint.get("notes", {}).get("owner")
    return owner


class Handoff:
    """The writes of a subgraph's own nodes, so that its parent's reducers get only those."""

    def __init__(self, inner: Plan, outer: Plan) -> None:
        self.inner, self.outer = inner, outer
        self.writes: list[Write] = []
        self._settlers = {
            key: settle
            for key in inner.trusted
            if (settle := getattr(reducer_of(inner.channels[key]), "settle", None))
        }

    def settled(self, writes: list[Write]) -> list[Write]:
        """Give new messages their ids now, so that both graphs know them by the same ones."""
        if not self._settlers:
            return writes
        return [
            (key, self._settlers[key](value))
            if key in self._settlers and replacement(value) is MISSING
            else (key, value)
            for key, value in writes
        ]

    def recall(self, run: Run, saved: CheckpointTuple) -> None:
        """Collect what the run wrote before it paused."""
        assert run.ledger is not None
        steps, wanted = [], saved.id
        for past in run.ledger.saver.read_history(checkpoint_config(run.ledger.thread_id, run.ns)):
            if past.id != wanted:
                continue
            steps.append(past.checkpoint.get("results", []))
            if past.metadata["source"] == "input" or past.parent_config is None:
                break
            if owner_of(past) != run.owner:
                steps.pop()
                break
            wanted = past.parent_config["configurable"]["checkpoint_id"]
        for results in reversed(steps):
            self.writes += [w for _, node, ws in results if node not in (START, PARENT) for w in ws]

    def for_parent(self, values: dict[str, Any]) -> list[Write]:
        """Each write where both graphs reduce the key; otherwise the key's final value."""
        by_key: dict[str, list[Any]] = {}
        for key, value in self.writes:
            if key in self.inner.output_keys and key in self.outer.state_keys:
                by_key.setdefault(key, []).append(value)
        handed: list[Write] = []
        for key, written in by_key.items():
            if not (reducer_of(self.inner.channels[key]) and reducer_of(self.outer.channels[key])):
                handed += [(key, values[key])] if key in values else []
            elif any(replacement(value) is not MISSING for value in written):
                handed.append((key, Overwrite(values[key])))
            else:
                handed += [(key, value) for value in written]
        return handed
