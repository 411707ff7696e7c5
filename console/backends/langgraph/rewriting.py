"""New checkpoints with other values, which keep what their step has done so far.

LangGraph derives the id of a task from its checkpoint, and from that the ids of its questions and
the namespaces of its subgraphs. So any new checkpoint orphans them all, unless they are moved.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

from langgraph.checkpoint.base import copy_checkpoint
from langgraph.checkpoint.base.id import uuid6

from pausepoint.console.backends.langgraph.bound import BoundGraph
from pausepoint.console.backends.langgraph.routes import reroute
from pausepoint.console.backends.langgraph.staging import Staging, load, writes_by_task
from pausepoint.console.backends.updates import would_lose
from pausepoint.console.review.errors import RequestError
from pausepoint.console.review.values import same, to_json
from pausepoint.engine.checkpoint.namespaces import node_path
from pausepoint.engine.checkpoint.records import TaskKey, checkpoint_config
from pausepoint.engine.constants import INTERRUPT, MISSING, Config
from pausepoint.engine.tuples import NamedTuple
from pausepoint.storage.langgraph import Snapshot, StoredTask, layout


class Change(NamedTuple):
    old: Mapping[str, Any]
    """The whole state before it."""
    new: Mapping[str, Any]
    """The keys that are replaced."""


class Successor:
    """A copy of a checkpoint that sorts after it, on its way to being stored."""

    def __init__(self, staging: Staging, saved: Any, state: Mapping[str, Any]) -> None:
        self._staging = staging
        self._saved = saved
        self.step: int = saved.metadata["step"] + 1
        self.id = str(uuid6(clock_seq=self.step))
        fresh = {"id": self.id, "ts": datetime.now(UTC).isoformat(), "updated_channels": None}
        self.checkpoint: Any = {**copy_checkpoint(saved.checkpoint), **fresh}
        self.metadata = {**saved.metadata, "source": "update", "step": self.step}
        # A DeltaChannel is replayed from its parent's writes, which would then count twice.
        replayed = self.metadata.pop(layout.DELTA_COUNTERS, None) or ()
        self.write({key: state[key] for key in replayed if key in state})

    def write(self, values: Mapping[str, Any]) -> None:
        versions = self.checkpoint["channel_versions"]
        version = self._staging.get_next_version(max(versions.values(), default=None), None)
        for channel, value in values.items():
            versions[channel] = version
            self.checkpoint["channel_values"][channel] = value
            if value is MISSING:
                del self.checkpoint["channel_values"][channel]

    def store(self, config: Config, note: Mapping[str, list[str]]) -> None:
        """`config` names its parent or, where it starts a history, only a namespace."""
        has_parent = "checkpoint_id" in config["configurable"]
        old = self._saved.checkpoint["channel_versions"] if has_parent else {}
        versions = self.checkpoint["channel_versions"]
        changed = {key: version for key, version in versions.items() if version != old.get(key)}
        self._staging.put(config, self.checkpoint, {**self.metadata, layout.NOTE: note}, changed)


class Rewriter:
    """Stages an edited checkpoint, with its tasks' outputs, questions, answers and subgraphs."""

    def __init__(self, bound: BoundGraph, staging: Staging, config: Config) -> None:
        self._bound = bound
        self._staging = staging
        self._config = config
        self._thread_id: str = config["configurable"]["thread_id"]
        self._question_ids: dict[str, str] = {}
        """The new id of each question, by its old one."""

    def rewrite(
        self,
        snapshot: Snapshot,
        change: Change,
        *,
        keep_progress: bool = True,
        to: tuple[str, Mapping[str, str]] | None = None,
    ) -> str:
        """Return the new id. `to` is the namespace and the parents that a subgraph's head moves to.

        Its earlier checkpoints stay in the history where they are.
        """
        stored, saved = snapshot.checkpoint, load(self._staging, snapshot)
        ns, parents = to or (stored.ns, stored.metadata["parents"])
        new = Successor(self._staging, saved, change.old)
        new.metadata["parents"] = dict(parents)
        new.write(change.new)
        ran = self._bound.reader.last_step(stored, self._bound.known)
        replaced: Collection[TaskKey] = ()
        if change.new:
            place = self._bound.namespace(stored, self._config)
            routed = reroute(place, self._staging, snapshot, new.checkpoint, new.metadata, ran)
            new.write(routed.triggers)
            replaced = routed.replaced
        asked: list[str] = []
        if keep_progress:
            for task in snapshot.tasks if change.new else ():
                self._require_safe(snapshot, task, task.key in replaced)
            kept = [task for task in snapshot.tasks if task.key not in replaced]
            asked = self._carry(snapshot, kept, new, ns, change)
        note = {"keys": list(change.new), "after": list(ran), "asked_before": asked}
        new.store(saved.config if ns == stored.ns else checkpoint_config(self._thread_id, ns), note)
        return new.id

    def _require_safe(self, snapshot: Snapshot, task: StoredTask, is_replaced: bool) -> None:
        if is_replaced and (task.output or task.answers or task.id in snapshot.inner):
            what = f"what {task.node!r} has done so far, since the edit changes the route to it"
            raise would_lose(self._thread_id, what, "Branch from an earlier checkpoint instead.")
        # LangGraph keeps no earlier question, so nothing shows that its answer would still fit.
        if task.answers and not task.output and isinstance(task.key, str):
            what = (
                f"the answers that {task.node!r} has been given, or reuse them on other questions"
            )
            advice = "Finish answering first, or branch from the checkpoint before."
            raise would_lose(self._thread_id, what, advice)

    def _carry(
        self, old: Snapshot, tasks: Iterable[StoredTask], new: Successor, ns: str, change: Change
    ) -> list[str]:
        """Move tasks to the new checkpoint, and return the new ids of their open questions."""
        recorded = writes_by_task(load(self._staging, old))
        if (
            recorded.keys()
            - old.checkpoint.kept
            - {task.id for task in old.tasks if task.id != layout.NO_TASK}
        ):
            what = "an update that was sent with a Command, or the result of a call within a node"
            raise would_lose(self._thread_id, what, "Let the step finish first.")
        config, asked = checkpoint_config(self._thread_id, ns, new.id), []
        for name in old.checkpoint.kept:
            self._staging.put_writes(config, recorded[name], name, layout.KEPT)
        parents = {**new.metadata["parents"], ns: new.id}
        for task in tasks:
            if task.id not in recorded and task.id not in old.inner:
                continue
            triggers = self._triggers(old, task)
            new_id = layout.task_id(ns, new.id, new.step, task.key, task.node, triggers)
            old_ns, new_ns = old.ns_of(task), layout.task_ns(ns, task.node, new_id)
            for inner in old.inner.get(task.id, ()):
                # A subgraph with a history of its own stays in its namespace, which has no ids.
                moved = inner.checkpoint.ns.replace(old_ns, new_ns, 1)
                self._carry_subgraph(task, inner, change, moved, parents)
            for answers in range(len(task.answers) + 1):
                renamed = layout.question_id(new_ns, answers)
                self._question_ids[layout.question_id(old_ns, answers)] = renamed
            progress = old.progress[task.id]
            writes = [
                (name, self._renamed(value, progress.questions) if name == INTERRUPT else value)
                for name, value in recorded.get(task.id, ())
                if name != layout.ERROR or task.answers
            ]
            if writes:
                self._staging.put_writes(config, writes, new_id, task.path)
            asked += [self._new_id(question.interrupt.id) for question in progress.open]
        return asked

    def _carry_subgraph(
        self, task: StoredTask, inner: Snapshot, outer: Change, ns: str, parents: Mapping[str, str]
    ) -> None:
        stored = inner.checkpoint
        edited = [key for key, new in outer.new.items() if not same_json(new, outer.old.get(key))]
        reads_state = isinstance(task.key, str)
        known = self._bound.known.at(stored.ns)
        if edited and reads_state and (known is None or known.called):
            raise self._out_of_reach(inner, "was called with the old state")
        shared = [key for key in edited if reads_state and known and key in known.shape["channels"]]
        state: Mapping[str, Any] = {}
        if shared or stored.delta_keys:
            state = self._bound.namespace(stored, self._config).values(self._staging, stored.id)
        for key in shared:
            if key in state and not same_json(state[key], outer.old.get(key)):
                raise self._out_of_reach(inner, f"has changed its own {key!r}")
        if shared or ns != stored.ns:
            self.rewrite(inner, Change(state, {k: outer.new[k] for k in shared}), to=(ns, parents))

    def _out_of_reach(self, inner: Snapshot, why: str) -> RequestError:
        path = "/".join(node_path(inner.checkpoint.ns))
        return RequestError(
            f"The graph that waits in {path!r} {why}, so this edit would not reach it. Nothing was "
            f"changed. Edit it there: pausepoint edit {self._thread_id} --subgraph {path}"
        )

    def _triggers(self, snapshot: Snapshot, task: StoredTask) -> list[str]:
        stored, known = snapshot.checkpoint, self._bound.known.at(snapshot.checkpoint.ns)
        joins = known.joins if known else ()
        triggers = layout.triggers_of(task.node, [*stored.versions, *joins])
        derived = layout.task_id(stored.ns, stored.id, stored.step, task.key, task.node, triggers)
        if derived != task.id:
            what = f"the progress of {task.node!r}, whose task cannot be matched to the graph"
            raise would_lose(self._thread_id, what, "Let the step finish first.")
        return triggers

    def _new_id(self, question: str) -> str:
        return self._question_ids.get(question, question)

    def _renamed(self, interrupts: Any, current: Collection[str]) -> list[Any]:
        return [
            replace(each, id=self._new_id(each.id)) for each in interrupts if each.id in current
        ]


def same_json(first: Any, second: Any) -> bool:
    return same(to_json(first), to_json(second))
