"""What a graph that is a node hands back to its parent."""

from __future__ import annotations

import operator
from typing import Any

from pausepoint.engine.channels.base import BaseChannel
from pausepoint.engine.channels.kinds import reducer_of, replacement
from pausepoint.engine.checkpoint.format import owner_of, parent_id_of
from pausepoint.engine.checkpoint.records import (
    CheckpointTuple,
    TaskResult,
    Write,
)
from pausepoint.engine.checkpoint.saver import Saver
from pausepoint.engine.constants import MISSING, PARENT, START
from pausepoint.engine.primitives import Overwrite
from pausepoint.engine.superstep.position import Position
from pausepoint.engine.superstep.state import detached, same
from pausepoint.engine.superstep.task import Task
from pausepoint.engine.topology.plan import Plan
from pausepoint.engine.tuples import NamedTuple


class PastEdit(NamedTuple):
    """An edit of one key of a subgraph, with the values around it."""

    key: str
    is_parents: bool
    before: Any
    after: Any


class KeyHistory(NamedTuple):
    """What became of one key in a subgraph."""

    given: Any
    """Sure to be known only if there were edits."""
    written: list[Any]
    edits: list[PastEdit]
    final: Any
    is_sent: bool
    has_siblings: bool


class Handoff:
    """The writes of a subgraph's own nodes, so that its parent's reducers get only those."""

    def __init__(self, inner: Plan, outer: Plan) -> None:
        self.inner, self.outer = inner, outer
        self.writes: list[Write] = []
        self._given: dict[str, Any] = {}
        self._edits: list[PastEdit] = []

    def recall(self, saver: Saver, resumed: CheckpointTuple) -> None:
        """Add what the subgraph wrote up to the checkpoint that it was resumed from."""
        steps: list[tuple[list[TaskResult], bool, dict[str, Any]]] = []
        wanted: str | None = resumed.id
        has_edits = False
        for past in saver.read_steps(resumed.config):
            if past.id != wanted:
                continue
            if past.metadata["source"] == "input" or owner_of(past) != owner_of(resumed):
                break
            is_edit = past.metadata["source"] == "update"
            has_edits = has_edits or is_edit
            # Only an edit needs the values around it, and the input. Reading all would take long.
            has_input = any(author == START for _, author, _ in past.checkpoint.get("results", ()))
            is_needed = is_edit or (steps and steps[-1][1]) or (has_edits and has_input)
            whole = saver.read(past.config) if is_needed else None
            values = whole.checkpoint["channel_values"] if whole else {}
            steps.append(((whole or past).checkpoint.get("results", []), is_edit, values))
            if (wanted := parent_id_of(past)) is None:
                break
        earlier: list[Write] = []
        before: dict[str, Any] = {}
        for results, is_edit, after in reversed(steps):
            for _, author, writes in results:
                if author == START:
                    self._given.update(writes)
                elif author != PARENT:
                    earlier += writes
                for key, write in writes if is_edit else ():
                    edit = PastEdit(key, author == PARENT, before.get(key), after.get(key))
                    self._edits.append(edit)
                    earlier = _overruled(earlier, edit, write) if edit.is_parents else earlier
            before = after
        self.writes[:0] = earlier

    def for_parent(self, values: dict[str, Any], parent: Position, task: Task) -> list[Write]:
        """The writes that bring the subgraph's work, which left `values`, into its parent."""
        parents = parent.state.values
        is_sent, has_siblings = task.arg is not MISSING, len(parent.tasks) > 1
        by_key: dict[str, list[Any]] = {}
        for key, value in self.writes:
            if key in self.inner.output_keys and key in self.outer.state_keys:
                by_key.setdefault(key, []).append(value)
        handed: list[Write] = []
        for key in (key for key in by_key if key in values):
            edits = [edit for edit in self._edits if edit.key == key]
            given = self._given.get(key, MISSING)
            history = KeyHistory(given, by_key[key], edits, values[key], is_sent, has_siblings)
            handed += [(key, each) for each in self._handed(key, history, parents.get(key))]
        return handed

    def _handed(self, key: str, history: KeyHistory, parents: Any) -> list[Any]:
        channels = self.inner.channels[key], self.outer.channels[key]
        inner, outer = map(reducer_of, channels)
        written, final = history.written, history.final
        if not (inner and outer):
            return [final]
        if inner is outer and (hand_up := getattr(inner, "hand_up", None)):
            return list(hand_up(parents or [], history))
        if any(replacement(value) is not MISSING for value in written):
            return [_replaced(history, parents, outer)]
        if inner is outer:
            return written
        # A reducer that would make something else of these writes gets what they add up to.
        meant, understood = (_sum_of(channel, written) for channel in channels)
        return written if same(meant, understood) else [final if meant is MISSING else meant]


def _replaced(history: KeyHistory, parents: Any, reducer: Any) -> Any:
    """A reviewer who replaces a subgraph's list or sum means its part, not its siblings' too."""
    given, final = history.given, history.final
    passed_down = [edit for edit in history.edits if edit.is_parents]
    if len(passed_down) == len(history.edits):
        return Overwrite(final)
    if given is MISSING:
        return final
    is_shared = history.is_sent or history.has_siblings
    if reducer is operator.add and {type(given), type(final)} <= {int, float}:
        return final - given - sum(edit.after - edit.before for edit in passed_down)
    if type(given) is type(final) is list:
        held = parents if passed_down and not history.is_sent else given
        if same(final[: len(held)], held):
            return final[len(held) :]
        if is_shared or same(final[: len(given)], given):
            return _without(final, held)
    if is_shared and type(given) is type(final) is dict:
        return {name: each for name, each in final.items() if not same(given.get(name), each)}
    return Overwrite(final)


def _without(items: list[Any], others: list[Any]) -> list[Any]:
    left = items.copy()
    for other in others:
        place = next((at for at, item in enumerate(left) if same(item, other)), len(left))
        del left[place : place + 1]
    return left


def settled(plan: Plan, writes: list[Write]) -> list[Write]:
    """Give new messages their ids now, so that a graph and its subgraph know them by the same."""
    return [
        (key, plan.settlers[key](value))
        if key in plan.settlers and replacement(value) is MISSING
        else (key, value)
        for key, value in writes
    ]


def _sum_of(channel: BaseChannel[Any, Any, Any], written: list[Any]) -> Any:
    empty = channel.from_checkpoint(MISSING)
    try:
        empty.update(detached(written))
    except Exception:  # They mean nothing to it, or need the old value, as a removal does.
        return MISSING
    return empty.get()


def _overruled(earlier: list[Write], edit: PastEdit, write: Any) -> list[Write]:
    """Without the entries of a dict that the parent's edit has set, which would undo that."""
    entries = write if (new := replacement(write)) is MISSING else new
    if not (type(entries) is type(edit.before) is type(edit.after) is dict):
        return earlier
    names = {
        name
        for name, value in entries.items()
        if same(edit.after.get(name), value) and not same(edit.before.get(name), value)
    }
    return [
        (key, {name: part for name, part in value.items() if name not in names})
        if key == edit.key and type(value) is dict
        else (key, value)
        for key, value in earlier
    ]
