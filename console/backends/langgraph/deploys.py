"""Whether a graph can go on from a checkpoint that its code from before a deploy wrote.

Pending work is stored in triggers: channels that are named after a node, or after a join's sources
and target. LangGraph ignores a trigger that the graph lacks, and the run then looks done.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from typing import Any, Final

from langgraph.checkpoint.base import CheckpointTuple

from pausepoint.console.backends.langgraph.checkpointers import Proxy
from pausepoint.engine.checkpoint.namespaces import node_path
from pausepoint.engine.checkpoint.records import Write
from pausepoint.engine.checkpoint.threads import Shape, shape_at
from pausepoint.engine.constants import EDGE_PREFIX, END, INTERRUPT, JOIN_PREFIX, MISSING
from pausepoint.engine.proposals.defaults import changed_keys
from pausepoint.engine.superstep.triggers import join_ends
from pausepoint.engine.tuples import NamedTuple
from pausepoint.storage.langgraph import Snapshot, StoredTask, layout

REMEDY: Final = (
    "Load the old code with --graph, replay from an earlier checkpoint, or reject the thread."
)


class Wiring(NamedTuple):
    """The nodes and channels of a graph as it is now. `stored` names a checkpoint's channels."""

    nodes: Collection[str]
    channels: Mapping[str, Any]
    is_rewired: bool = True
    """Whether the graph reads through `Rewired`. If not, each trigger must fit as it is stored."""

    def loss(self, snapshot: Snapshot, *, afresh: bool = False) -> str | None:
        """What going on would drop, as the end of a sentence about the thread.

        `afresh` is for a step that starts again, without what its tasks have done.
        """
        if not snapshot.tasks:
            return None
        return next(self._losses(snapshot, afresh), None)

    def channel_for(self, name: str, stored: Collection[str]) -> str | None:
        """None for a trigger that the graph lacks. The order of a join's sources means nothing."""
        if name in self.channels or not _is_trigger(name):
            return name
        if not (self.is_rewired and name.startswith(JOIN_PREFIX)):
            return None
        joins = (each for each in self.channels if each.startswith(JOIN_PREFIX))
        same = (each for each in joins if join_ends(each) == join_ends(name) and each not in stored)
        return next(same, None)

    def value_for(self, trigger: str, value: Any) -> Any:
        """As this trigger of the graph holds it, or `MISSING` if it cannot.

        A node that is due stays due. One that waits for the others can do so only if deferred.
        """
        channel = self.channels[trigger]
        if _is_deferred(value) == _defers(channel):
            return value
        if not self.is_rewired:
            return MISSING
        if _defers(channel):
            return value, _is_met(channel, value)
        arrived, is_released = value
        return arrived if is_released or not _is_met(channel, arrived) else MISSING

    def takes(self, write: Write, stored: Collection[str]) -> bool:
        name, value = write
        if name == layout.SENDS:
            return not hasattr(value, "node") or value.node in self.nodes
        return self.channel_for(name, stored) is not None

    def _losses(self, snapshot: Snapshot, afresh: bool) -> Iterator[str]:
        stored = snapshot.checkpoint
        for task in snapshot.tasks:
            if task.is_node and task.node not in self.nodes:
                yield _lacks(f"{EDGE_PREFIX}{task.node}")
        for name, value in stored.values.items():
            if not _is_trigger(name):
                continue
            trigger = self.channel_for(name, stored.versions)
            if trigger is None and not _is_empty_join(value):
                yield _lacks(name)
            elif trigger and self.value_for(trigger, value) is MISSING:
                when = "no longer" if _is_deferred(value) else "now"
                yield f"waits on {layout.triggered_node(name)!r}, which this graph {when} defers"
        for task in () if afresh else snapshot.tasks:
            for name, value in task.output:
                if not self.takes((name, value), stored.versions):
                    yield _lacks(f"{EDGE_PREFIX}{value.node}" if name == layout.SENDS else name)
            if self._is_orphaned(snapshot, task):
                yield f"has begun {task.node!r} behind a join that this graph has changed"

    def _is_orphaned(self, snapshot: Snapshot, task: StoredTask) -> bool:
        """A task finds its progress by its id, which the names of its node's joins are part of."""
        stored = snapshot.checkpoint
        has_progress = task.output or task.asked or task.answers or task.id in snapshot.inner
        edge, *joins = layout.triggers_of(task.node, [*stored.versions, *self.channels])
        if not (has_progress and joins and stored.format >= 4):
            return False
        triggers = [edge, *(join for join in joins if join in self.channels)]
        now = layout.task_id(stored.ns, stored.id, stored.step, task.key, task.node, triggers)
        return now != task.id


class Rewired(Proxy):
    """Gives a graph the triggers of each checkpoint in its own terms.

    Those that it has no place for are left out, so that a run can be ended or replaced. To go on
    with one, ask `Wiring.loss` first.
    """

    def __init__(self, inner: Any, wiring_at: Callable[[str], Wiring | None]) -> None:
        super().__init__(inner)
        self._wiring_at = wiring_at
        self._rewritten: set[str] = set()

    def get_tuple(self, config: Any) -> CheckpointTuple | None:
        saved = super().get_tuple(config)
        wiring = self._wiring_at(config["configurable"].get("checkpoint_ns", ""))
        if saved is None or wiring is None:
            return saved
        stored = saved.checkpoint["channel_versions"]
        writes = [
            (task, wiring.channel_for(name, stored) or name, value)
            for task, name, value in saved.pending_writes or ()
            if wiring.takes((name, value), stored)
        ]
        checkpoint = self._rewired(saved.checkpoint, wiring)
        return saved._replace(checkpoint=checkpoint, pending_writes=writes)

    def put(self, config: Any, checkpoint: Any, metadata: Any, new_versions: Any) -> Any:
        # Most savers store a value only with a new version, and so lack one that was rewritten.
        versions = checkpoint["channel_versions"]
        rewritten = {name: versions[name] for name in self._rewritten if name in versions}
        return super().put(config, checkpoint, metadata, {**rewritten, **new_versions})

    def _rewired(self, checkpoint: Any, wiring: Wiring) -> Any:
        stored, values = checkpoint["channel_versions"], dict(checkpoint["channel_values"])
        names = {name: wiring.channel_for(name, stored) for name in stored}
        rewritten = {new for old, new in names.items() if new and new != old}
        for name, value in checkpoint["channel_values"].items():
            if _is_trigger(name) and (trigger := names.get(name)):
                values[name] = wiring.value_for(trigger, value)
                if values[name] is MISSING:
                    names[name] = None
                elif values[name] is not value:
                    rewritten.add(trigger)
        # Among others a Send must keep its place, and LangGraph clears them all together.
        sends = values.get(layout.SENDS)
        if sends and not any(wiring.takes((layout.SENDS, send), stored) for send in sends):
            names[layout.SENDS] = None

        def rekeyed(by_channel: Mapping[str, Any]) -> dict[str, Any]:
            return {new: each for old, each in by_channel.items() if (new := names.get(old, old))}

        # Without the nodes that are gone, the next checkpoint is known as this graph's.
        seen = {
            node: rekeyed(of)
            for node, of in checkpoint["versions_seen"].items()
            if node in wiring.nodes or node.startswith("__")
        }
        parts = {"channel_values": rekeyed(values), "channel_versions": rekeyed(stored)}
        if rewritten:
            self._rewritten |= rewritten
            checkpoint = {**checkpoint, "updated_channels": None}
        return {**checkpoint, **parts, "versions_seen": seen}


class Resumed(Proxy):
    """Marks every channel of the checkpoints that a run goes on from as seen by the reviewer.

    A breakpoint holds while any stored channel is unseen, and LangGraph marks only those that the
    graph still has.
    """

    def __init__(self, inner: Proxy, checkpoint_ids: Collection[str]) -> None:
        super().__init__(inner)
        self._ids = checkpoint_ids

    def get_tuple(self, config: Any) -> CheckpointTuple | None:
        saved = super().get_tuple(config)
        if saved is None or saved.checkpoint["id"] not in self._ids:
            return saved
        stored = saved.checkpoint
        seen = {**stored["versions_seen"], INTERRUPT: dict(stored["channel_versions"])}
        return saved._replace(checkpoint={**stored, "versions_seen": seen})


def replaced_keys(
    root: Snapshot, was: Shape | None, now: Shape, known_in: Callable[[str], Collection[str]]
) -> str | None:
    """If a key was renamed, a node would run without the value that was shown.

    Without `was`, the graph that made the pause, any key that has no value may be the new name.
    `known_in` gives the keys of all graphs that a namespace may run, of which a shape has only one.
    """
    for snapshot in (each for each in root.walk() if each.tasks):
        stored, path = snapshot.checkpoint, node_path(snapshot.checkpoint.ns)
        written = (key for task in snapshot.tasks for key, _ in task.output)
        with_value = set(filter(stored.is_key, (*stored.values, *stored.delta_keys, *written)))
        old, new = _keys_at(was, path) if was else with_value, _keys_at(now, path)
        gone, added = (old - new) & with_value, new - old - with_value
        gone = {key for key in gone if added and key not in known_in(stored.ns)}
        lost, gained = (["/".join((*path, key)) for key in sorted(keys)] for keys in (gone, added))
        if lost and not was:
            return (
                f"It holds {', '.join(map(repr, lost))}, which the graph has no key for, so "
                "nothing was run. If a key was renamed, edit its value in. Review it again."
            )
        if why := changed_keys(lost, gained):
            return why
    return None


def _keys_at(shape: Shape | None, path: Iterable[str]) -> set[str]:
    return set(inner["channels"] if (inner := shape_at(shape, path)) else ())


def _is_trigger(name: str) -> bool:
    return name.startswith((EDGE_PREFIX, JOIN_PREFIX)) and layout.triggered_node(name) != END


def _lacks(trigger: str) -> str:
    what = f"node {layout.triggered_node(trigger)!r}"
    if trigger.startswith(JOIN_PREFIX):
        sources, target = join_ends(trigger)
        what = f"the join of {', '.join(map(repr, sources))} before {target!r}"
    return f"waits on {what}, which this graph does not have"


def _is_deferred(value: Any) -> bool:
    """A deferred node's trigger also says whether the rest of the graph has finished."""
    return isinstance(value, list | tuple) and len(value) == 2


def _is_empty_join(value: Any) -> bool:
    return bool((value[0] if _is_deferred(value) else value) == set())


def _defers(channel: Any) -> bool:
    return type(channel).__name__.endswith("AfterFinish")


def _is_met(channel: Any, arrived: Any) -> bool:
    return not hasattr(channel, "names") or arrived == channel.names
