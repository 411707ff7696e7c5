"""A graph inside a node: its namespace, and what it hands back to its parent."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import chain
from typing import TYPE_CHECKING, Any

from pausepoint.engine.channels.kinds import reducer_of, replacement
from pausepoint.engine.checkpoint.namespaces import join_ns, shared_namespace
from pausepoint.engine.checkpoint.records import (
    CheckpointTuple,
    HistoryEntry,
    Write,
    checkpoint_config,
)
from pausepoint.engine.checkpoint.saver import Saver
from pausepoint.engine.constants import MISSING, PARENT, START
from pausepoint.engine.primitives import Overwrite
from pausepoint.engine.runtime.state import same
from pausepoint.engine.runtime.task import Task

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


def owner_of(saved: CheckpointTuple) -> str | None:
    """The call that made a checkpoint, in a namespace that several calls share."""
    owner: str | None = saved.checkpoint.get("notes", {}).get("owner")
    return owner


def remembered(run: Run, head: CheckpointTuple) -> CheckpointTuple | None:
    """Where a subgraph that keeps its state goes on from, if `head` is another call's.

    That is this call's own last checkpoint, since parallel calls share the namespace. Failing
    that, it is the newest one that time travel has not left behind on another branch.
    """
    assert run.ledger is not None and run.parent is not None
    saver, where = run.ledger.saver, checkpoint_config(run.ledger.thread_id, run.ns)
    progress = run.parent.progress
    if progress is not None and (progress.questions or progress.passed or progress.ready):
        for saved in saver.read_history(where):
            if owner_of(saved) == run.owner:
                return saved
    root = run.parent.top.run
    past = _root_history(saver, run.ledger.thread_id)
    on_branch = root.stored_mark.id if root.stored_mark else None
    left_behind: set[str | None] = set()
    reached = "~"
    for saved in chain([head], saver.read_history(where, before=head.config)):
        called_from = saved.metadata["parents"][""]
        while reached > called_from and (entry := next(past, None)):
            reached = entry.id
            if entry.id == on_branch:
                on_branch = entry.parent_id
            else:
                left_behind |= {entry.id, entry.parent_id if entry.source == "loop" else None}
        if called_from not in left_behind:
            return saved
    return None


def _root_history(saver: Saver, thread_id: str) -> Iterator[HistoryEntry]:
    before = None
    while page := saver.list_history(thread_id, before=before, limit=32):
        yield from page
        before = page[-1].id


class Handoff:
    """The writes of a subgraph's own nodes, so that its parent's reducers get only those."""

    def __init__(self, inner: Plan, outer: Plan) -> None:
        self.inner, self.outer = inner, outer
        self.writes: list[Write] = []
        self._given: dict[str, Any] = {}
        self._edited: set[str] = set()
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
            if past.metadata["source"] == "input" or owner_of(past) != run.owner:
                break
            steps.append(results := past.checkpoint.get("results", []))
            if past.metadata["source"] == "update":
                self._edited.update(
                    key for _, node, ws in results if node != PARENT for key, _ in ws
                )
            if past.parent_config is None:
                break
            wanted = past.parent_config["configurable"]["checkpoint_id"]
        for _, node, writes in chain.from_iterable(reversed(steps)):
            if node == START:
                self._given.update(writes)
            elif node != PARENT:
                self.writes += writes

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
                handed.append((key, self._replaced(key, values[key])))
            else:
                handed += [(key, value) for value in written]
        return handed

    def _replaced(self, key: str, final: Any) -> Any:
        """A reviewer who replaces a subgraph's list means its items, not its siblings' too."""
        given = self._given.get(key, MISSING)
        if key in self._edited:
            if given is MISSING:
                return final
            if type(given) is type(final) is list and same(final[: len(given)], given):
                return final[len(given) :]
        return Overwrite(final)
