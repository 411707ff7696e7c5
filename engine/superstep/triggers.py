"""Versions and triggers: which nodes are due, and what has changed since the last checkpoint.

Only `Position` changes these. Invariants:
- An edge is a write to `branch:to:<node>`, and a join a write to its barrier channel.
- A trigger is *armed* while it is complete and its version is above the one its node has seen.
- All that changes in one checkpoint gets the same version, one above any before.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from typing import Any, Final

from pausepoint.engine.checkpoint.format import Causes, Target, notes_of
from pausepoint.engine.checkpoint.records import Checkpoint, TaskKey
from pausepoint.engine.constants import JOIN_PREFIX, is_internal
from pausepoint.engine.primitives import Send
from pausepoint.engine.superstep.task import Done, Task
from pausepoint.engine.topology.plan import Node, Plan

EARLIER: Final = "__earlier__"
"""In `causes`, stands for the steps before the last."""


class Triggers:
    def __init__(self, plan: Plan, checkpoint: Checkpoint | None) -> None:
        self.plan = plan
        self.values: dict[str, Any] = {}
        """The channel values of a checkpoint: the triggers, and the state as last stored."""
        self.versions: dict[str, int] = {}
        self.seen: dict[str, dict[str, int]] = {}
        self.sends: list[Send] = []
        self.causes: Causes = {}
        self.was_wide = False
        """Whether the last step had several tasks."""
        if checkpoint is not None:
            self.values = dict(checkpoint["channel_values"])
            self.versions = dict(checkpoint["channel_versions"])
            self.seen = {node: dict(seen) for node, seen in checkpoint["versions_seen"].items()}
            self.sends = list(checkpoint.get("pending_sends", ()))
            self.causes = notes_of(checkpoint).get("causes", {})
            self.was_wide = "wide" in notes_of(checkpoint)
        self.version = max(self.versions.values(), default=0)
        self.changed: dict[str, None] = {}
        self.seen_changed: dict[str, dict[str, int]] = {}
        if plan.joins:
            self._rename_joins()
        self.armed = {
            channel: node
            for channel in self.values
            if (node := plan.triggered.get(channel)) and self._is_new(channel, node)
        }

    def _rename_joins(self) -> None:
        """A join's channel lists its sources in the order given, which another run may not keep."""
        joins = self.plan.joins
        for old in [key for key in self.values if key.startswith(JOIN_PREFIX) and key not in joins]:
            if new := next((key for key in joins if join_ends(key) == join_ends(old)), None):
                self.values[new], self.versions[new] = self.values.pop(old), self.versions[old]
                self.changed[old] = self.changed[new] = None

    def _is_new(self, channel: str, node: Node) -> bool:
        join = self.plan.joins.get(channel)
        if join and not join.sources.issubset(self.values[channel]):
            return False
        return self.versions.get(channel, 0) > self.seen.get(node.name, {}).get(channel, 0)

    def due(self) -> list[Node]:
        """The triggered nodes, by name. Deferred ones wait until no other is triggered."""
        nodes = sorted({*self.armed.values()}, key=lambda node: node.name)
        return [node for node in nodes if not node.defer] or nodes

    def begin_version(self, changed: Iterable[str]) -> None:
        self.version += 1
        self.touch(changed)

    def touch(self, channels: Iterable[str]) -> None:
        for channel in channels:
            self.versions[channel] = self.version
            self.changed[channel] = None

    def end_step(self, tasks: Sequence[Task], written: dict[str, None]) -> None:
        """Begin a version, use up the triggers of finished tasks, and follow their edges."""
        armed = self.armed
        self.version += 1
        for key in written:
            self.versions[key] = self.version
            self.changed[key] = None
        for task in tasks:
            if type(task.key) is str:
                node = task.node
                for channel in node.triggers:
                    if channel in armed:
                        seen = self.seen_changed[node.name] = self.seen.setdefault(node.name, {})
                        seen[channel] = self.versions[channel]
                        del armed[channel], self.values[channel]
                        self.changed[channel] = None
        self.sends = []
        causes: Causes = {}
        self.causes = causes
        self.was_wide = len(tasks) > 1
        for task in tasks:
            done: Done = task.outcome  # type: ignore[assignment]
            node = done.author
            if (chosen := causes.get(node.name)) is None:
                chosen = causes[node.name] = [[], []]
                for successor in node.successors:
                    self.arm(successor)
                if node.joins:
                    self._arrive(node)
            if done.goto:
                self.send_to(done.goto, chosen[0])
            if done.routed:
                self.send_to(done.routed, chosen[1])

    def _arrive(self, node: Node) -> None:
        for join in node.joins:
            arrived = self.values.get(join.channel, [])
            if node.name not in arrived:
                arrived = self.values[join.channel] = sorted([*arrived, node.name])
                self.touch((join.channel,))
                if join.sources.issubset(arrived):
                    self.armed[join.channel] = join.target

    def send_to(self, targets: Iterable[Target], keys: list[TaskKey]) -> None:
        """Trigger nodes and queue Sends, and add their keys to `keys`. END triggers nothing."""
        nodes = self.plan.nodes
        for target in targets:
            if isinstance(target, str):
                if (node := nodes.get(target)) is not None:
                    keys.append(target)
                    if node.defer and node.trigger in self.armed:
                        self._note_held(node)
                    self.arm(node)
            elif target.node in nodes:
                keys.append(len(self.sends))
                self.sends.append(target)

    def _note_held(self, node: Node) -> None:
        """An earlier step chose this deferred node too, which no edit of this one can undo."""
        if self.versions[node.trigger] < self.version:
            self.causes.setdefault(EARLIER, [[], []])[0].append(node.name)

    def arm(self, node: Node, value: Any = None) -> None:
        channel = node.trigger
        self.values[channel] = value
        self.versions[channel] = self.version
        self.changed[channel] = None
        self.armed[channel] = node

    def clear(self, channel: str) -> None:
        self.armed.pop(channel, None)
        self.values.pop(channel, None)
        self.changed[channel] = None

    def drop(self, nodes: Collection[Node]) -> None:
        """Disarm these nodes, and any that the graph no longer has."""
        for channel in [*filter(is_internal, self.values)]:
            if self.armed.get(channel) in nodes or channel not in self.plan.triggered:
                self.clear(channel)


def join_ends(channel: str) -> tuple[list[str], str]:
    """The sources, sorted, and the target of the join that has this channel."""
    sources, _, target = channel.removeprefix(JOIN_PREFIX).rpartition(":")
    return sorted(sources.split("+")), target
