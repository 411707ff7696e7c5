"""What an edit writes to the subgraphs under way, which have their own copies of shared keys."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from pausepoint.engine.channels.kinds import reducer_of, replacement
from pausepoint.engine.checkpoint.format import owner_of
from pausepoint.engine.checkpoint.namespaces import node_path, subgraph_namespace
from pausepoint.engine.checkpoint.records import CheckpointTuple, TaskKey, Write, checkpoint_config
from pausepoint.engine.constants import MISSING, NS_SEPARATOR, PARENT, Config
from pausepoint.engine.errors import InvalidUpdateError
from pausepoint.engine.persistence.opening import open_recorder
from pausepoint.engine.persistence.recorder import Recorder
from pausepoint.engine.primitives import Overwrite
from pausepoint.engine.review.rebasing import names_in, rebased, without
from pausepoint.engine.superstep.context import Options, RunContext
from pausepoint.engine.superstep.position import Position
from pausepoint.engine.superstep.state import same
from pausepoint.engine.superstep.task import Task
from pausepoint.engine.topology.plan import Graph
from pausepoint.engine.topology.schema import Values, attributes_of
from pausepoint.engine.tuples import NamedTuple


class Change(NamedTuple):
    """An edit that a graph has just taken."""

    writes: list[Write]
    kept: Mapping[TaskKey, Task]
    """The tasks that go on, as they were before it."""
    before: Values
    seen: Values
    """`before`, with the writes of finished tasks."""


class Subgraphs:
    """Those that one call has opened. None is read twice, since its edits are not yet stored."""

    def __init__(self) -> None:
        self._opened: dict[str, Recorder] = {}

    def writes_for(self, outer: Recorder, change: Change) -> list[tuple[Recorder, list[Write]]]:
        """Each subgraph of `outer` that the change reaches, with its part. This reads storage."""
        tasks = [task for task in outer.tasks if task.key in change.kept and not task.is_done]
        for task in tasks:
            if task.graph is None and task.progress and task.arg is MISSING:
                _refuse_if_copied(outer, task, change.writes)
        inners = [*self._under(outer, tasks)]
        keys = [key for key in dict(change.writes) if key in outer.context.plan.settlers]
        held = {inner: self._names(inner, keys) for _, inner in inners}
        known = names_in(change.seen.get(key) for key in keys).union(*held.values())
        restored = _restored(outer, change, keys) if inners else set()
        reached = []
        for task, inner in inners:
            was = change.kept[task.key]
            given = change.before if task.arg is MISSING else attributes_of(was.arg)
            earlier = _before_edit_by(outer, inner) if restored else {}
            own: list[Write] = []
            for key, write in _shared(
                outer.position, inner.context.graph, task, was, change.writes
            ):
                if key in restored and key in earlier:
                    own.append((key, Overwrite(earlier[key])))
                else:
                    # A sibling's message, or one that this subgraph has trimmed, is none of its.
                    kept = without(write, known - held[inner]) if key in keys else write
                    own.append((key, _rebased(inner.position, key, kept, given.get(key))))
            if own:
                outer.transaction.left_at[inner.context.ns] = inner.position
                reached.append((inner, own))
        return reached

    def _under(self, outer: Recorder, tasks: Sequence[Task]) -> Iterator[tuple[Task, Recorder]]:
        for task in tasks:
            if (graph := task.graph) is None or graph.checkpointer is False or task.is_done:
                continue
            ns, owner = subgraph_namespace(task.ns, "0", graph.checkpointer is True)
            context = inner_context(outer.context, task, graph, ns, owner)
            if task.ns not in self._opened:
                writer = outer.transaction.session.writer(ns)
                if (saved := writer.load()) is None or owner_of(saved) != owner:
                    continue
                self._opened[task.ns] = open_recorder(context, outer.transaction, writer, saved)
            self._opened[task.ns].context = context  # It names the checkpoint that `outer` is at.
            yield task, self._opened[task.ns]

    def _names(self, graph: Recorder, keys: list[str]) -> set[str]:
        """Of the messages and calls that a graph holds, or a subgraph under it."""
        if not keys:
            return set()
        values = graph.position.values_seen()
        deeper = (self._names(inner, keys) for _, inner in self._under(graph, graph.tasks))
        return names_in(values.get(key) for key in keys).union(*deeper)


def inner_context(
    outer: RunContext, task: Task, graph: Graph, ns: str, owner: str | None
) -> RunContext:
    return outer.of_subgraph(task, graph, outer.task_config(task), Options.of(graph), ns, owner)


def _shared(
    outer: Position, graph: Graph, task: Task, was: Task, writes: list[Write]
) -> Iterator[Write]:
    sent, sent_before = attributes_of(task.arg), attributes_of(was.arg)
    for key, value in writes:
        if key not in graph.plan.input_keys:
            continue
        if task.arg is not MISSING:
            if not same(sent.get(key), sent_before.get(key)):
                yield key, Overwrite(sent.get(key))
        elif reducer_of(outer.plan.channels[key]) and reducer_of(graph.plan.channels[key]):
            yield key, value
        else:
            yield key, Overwrite(outer.state.values.get(key))


def _rebased(inner: Position, key: str, write: Any, old: Any) -> Any:
    """Where its parent replaces `old`, a subgraph keeps what it has added to that."""
    if (new := replacement(write)) is MISSING or not reducer_of(inner.plan.channels[key]):
        return write
    return Overwrite(rebased(old, new, inner.values_seen().get(key)))


# An undo is an edit that gives keys their earlier values. The subgraphs get their own messages
# back too. Any other key gets what was typed, which may only happen to be its earlier value.


def _restored(outer: Recorder, change: Change, conversations: list[str]) -> set[str]:
    new = {key: replacement(write) for key, write in change.writes if key in conversations}
    earlier = _before_head(outer) if any(each is not MISSING for each in new.values()) else {}
    return {key for key in new.keys() & earlier.keys() if same(new[key], earlier[key])}


def _before_edit_by(outer: Recorder, inner: Recorder) -> Values:
    """The keys that the subgraph's last change replaced, if that was its parent's last edit."""
    head = inner.loaded
    assert head and outer.loaded
    is_same_edit = head.metadata["parents"][outer.context.ns] == outer.loaded.id
    whole = is_same_edit and head.id == inner.position.ref.id and _read(inner, head.config)
    results = whole.checkpoint.get("results", ()) if whole else ()
    keys = {key for _, author, writes in results if author == PARENT for key, _ in writes}
    return {key: each for key, each in _before_head(inner).items() if key in keys} if keys else {}


def _before_head(recorder: Recorder) -> Values:
    """Empty unless an edit made the checkpoint that it was opened at."""
    head = recorder.loaded
    if head is None or head.metadata["source"] != "update" or not head.parent_config:
        return {}
    return Position(recorder.context, _read(recorder, head.parent_config)).values_seen()


def _read(recorder: Recorder, config: Config) -> CheckpointTuple | None:
    return recorder.transaction.saver.read(config)


def _refuse_if_copied(outer: Recorder, task: Task, writes: list[Write]) -> None:
    """A graph that a node calls got its input before it paused, so this edit would miss it."""
    transaction, progress = outer.transaction, task.track()
    places = {each.ns.rpartition(NS_SEPARATOR)[0] for each in progress.open}
    places |= {gate.ns for gate in progress.gates}
    caller = task.acting_node
    for ns in places - {outer.context.ns}:
        saved = transaction.saver.inspect(checkpoint_config(transaction.thread_id, ns))
        held = {*saved.checkpoint["channel_values"]} if saved else set()
        held.update(caller.subgraph.plan.input_keys if caller.subgraph else ())
        if key := next((key for key, _ in writes if key in held), None):
            import shlex

            raise InvalidUpdateError(
                f"Node {task.node.name!r} calls a graph that is paused with its own copy of "
                f"{key!r}, which this edit would not reach. Nothing was changed. Edit that "
                f"graph: pausepoint edit {shlex.quote(transaction.thread_id)} --subgraph "
                f"{shlex.quote('/'.join(node_path(ns)))} --set {key}=... In Python, use its "
                "config, get_state(config).tasks[0].state."
            )
