"""One superstep's bookkeeping, with no I/O: which nodes are due, and what a step changes.

Invariants:
- An edge is a write to `branch:to:<node>`, and a join a write to its barrier channel.
- A trigger is *armed* while it is complete and its version is above the one its node has seen.
- All that changes in one checkpoint gets the same version, one above any before.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

from pausepoint.engine.checkpoint.records import CheckpointTuple, TaskKey
from pausepoint.engine.checkpoint.tasks import Target, node_of
from pausepoint.engine.constants import END, MISSING, is_internal, plain_name
from pausepoint.engine.errors import InvalidUpdateError, refuse_foreign, suggest
from pausepoint.engine.primitives import Send
from pausepoint.engine.runtime.state import State

if TYPE_CHECKING:
    from pausepoint.engine.graph.plan import Node, Plan
    from pausepoint.engine.runtime.task import Task

Causes: TypeAlias = dict[str, list[list[TaskKey]]]
"""For each node of the last step: the tasks that its Commands chose, and those its routers did."""

_EARLIER = "__earlier__"


class Frame:
    """The channels of one namespace, between two steps."""

    def __init__(self, plan: Plan, saved: CheckpointTuple | None, context: dict[str, Any]) -> None:
        self.plan = plan
        self.stored: dict[str, Any] = {}
        """The triggers, and the state as of the last `settle`."""
        self.versions: dict[str, int] = {}
        self.seen: dict[str, dict[str, int]] = {}
        self.sends: list[Send] = []
        self.causes: Causes = {}
        self.was_wide = False
        """Whether the last step had several tasks."""
        if saved is not None:
            checkpoint = saved.checkpoint
            self.stored = dict(checkpoint["channel_values"])
            self.versions = dict(checkpoint["channel_versions"])
            self.seen = {node: dict(seen) for node, seen in checkpoint["versions_seen"].items()}
            self.sends = list(checkpoint.get("pending_sends", ()))
            self.causes = checkpoint.get("notes", {}).get("causes", {})
            self.was_wide = "wide" in checkpoint.get("notes", {})
        self.version = max(self.versions.values(), default=0)
        self.state = State.restore(plan, self.stored | context if context else self.stored)
        self.armed = {
            channel: node
            for channel in self.stored
            if (node := plan.triggered.get(channel)) and self._is_new(channel, node)
        }
        self.changed: dict[str, None] = {}
        self.seen_changed: dict[str, dict[str, int]] = {}

    def _is_new(self, channel: str, node: Node) -> bool:
        join = self.plan.joins.get(channel)
        if join and not join.sources.issubset(self.stored[channel]):
            return False
        return self.versions.get(channel, 0) > self.seen.get(node.name, {}).get(channel, 0)

    def due(self) -> list[Node]:
        """The triggered nodes, by name. Deferred ones wait until no other is triggered."""
        armed = self.armed
        if len(armed) <= 1:
            return [*armed.values()]
        nodes = sorted({*armed.values()}, key=lambda node: node.name)
        return [node for node in nodes if not node.defer] or nodes

    def advance(self, tasks: Sequence[Task], state: State) -> None:
        """End a step: adopt its state, use up its triggers, and follow its edges."""
        self.adopt(state)
        armed = self.armed
        for task in tasks:
            if type(task.key) is str:
                node = task.node
                for channel in node.triggers:
                    if channel in armed:
                        seen = self.seen_changed[node.name] = self.seen.setdefault(node.name, {})
                        seen[channel] = self.versions[channel]
                        self.clear(channel)
        self.sends = []
        self.causes = {}
        self.was_wide = len(tasks) > 1
        for task in tasks:
            self.follow(task.node, task.goto, task.routed)

    def adopt(self, state: State) -> None:
        """Begin a new version, with this state."""
        self.version += 1
        self.state = state
        self.touch(state.changed)

    def touch(self, channels: Iterable[str]) -> None:
        for channel in channels:
            self.versions[channel] = self.version
            self.changed[channel] = None

    def follow(self, node: Node, goto: Sequence[Target], routed: Sequence[Target]) -> None:
        """Trigger what comes after a node that has finished."""
        if (chosen := self.causes.get(node.name)) is None:
            chosen = self.causes[node.name] = [[], []]
            for successor in node.successors:
                self.arm(successor)
            for join in node.joins:
                arrived = self.stored.get(join.channel, [])
                if node.name not in arrived:
                    arrived = self.stored[join.channel] = sorted([*arrived, node.name])
                    self.touch((join.channel,))
                    if join.sources.issubset(arrived):
                        self.armed[join.channel] = join.target
        if goto:
            self.send_to(goto, chosen[0])
        if routed:
            self.send_to(routed, chosen[1])

    def send_to(self, targets: Iterable[Target], keys: list[TaskKey]) -> None:
        """Trigger nodes and queue Sends, and add their keys to `keys`."""
        nodes = self.plan.nodes
        for target in targets:
            if isinstance(target, str) and target in nodes:
                node = nodes[target]
                keys.append(node.name)
                if node.defer and node.trigger in self.armed:
                    self._note_held(node)
                self.arm(node)
            elif isinstance(target, Send) and target.node in nodes:
                keys.append(len(self.sends))
                self.sends.append(target)
            else:
                _pass_over(node_of(target), nodes)

    def _note_held(self, node: Node) -> None:
        """An earlier step chose this deferred node too, which no edit of this one can undo."""
        if self.versions[node.trigger] < self.version:
            self.causes.setdefault(_EARLIER, [[], []])[0].append(node.name)

    def arm(self, node: Node, value: Any = None) -> None:
        channel = node.trigger
        self.stored[channel] = value
        self.versions[channel] = self.version
        self.changed[channel] = None
        self.armed[channel] = node

    def clear(self, channel: str) -> None:
        self.armed.pop(channel, None)
        self.stored.pop(channel, None)
        self.changed[channel] = None

    def drop(self, nodes: Collection[Node]) -> None:
        """Disarm these nodes, and any that the graph no longer has."""
        for channel in [*filter(is_internal, self.stored)]:
            if self.armed.get(channel) in nodes or channel not in self.plan.triggered:
                self.clear(channel)

    def settle(self) -> None:
        """Bring `stored` up to date with the keys that changed."""
        state, stored, plan = self.state, self.stored, self.plan
        for key in self.changed:
            if key in plan.plain and key in state.values:
                stored[key] = state.values[key]
            elif key in plan.channels:
                if (value := state.checkpoint(key)) is MISSING:
                    stored.pop(key, None)
                else:
                    stored[key] = value


def checked_targets(targets: Iterable[Target]) -> list[Target]:
    checked = []
    for target in targets:
        if isinstance(target, str):
            target = plain_name(target)
        elif not isinstance(target, Send):
            refuse_foreign(target)
            raise TypeError(f"Expected a node's name or a Send to go to, but got {target!r}.")
        elif target.node == END:
            raise InvalidUpdateError("A Send needs a node to run, and END is not one.")
        elif type(target) is not Send:
            target = Send(target.node, target.arg)
        checked.append(target)
    return checked


def _pass_over(name: str, nodes: Iterable[str]) -> None:
    if name != END:
        import logging

        logging.getLogger("pausepoint").warning(
            "There is no node %r to go to, so that branch ends. %s", name, suggest(name, nodes)
        )
