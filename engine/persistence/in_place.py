"""Finds values that nodes changed in place, and tells whose change it was.

A finished node's change must be stored with its step, or a kill would lose it. A change by a node
that pauses or fails must not be, since that node starts again and repeats it. So after every step,
each value that can change is compared with its baseline.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable
from operator import is_
from typing import Any

from pausepoint.engine.checkpoint.baseline import Baseline
from pausepoint.engine.checkpoint.comparing import differences
from pausepoint.engine.checkpoint.writer import NamespaceWriter
from pausepoint.engine.constants import ATOMS, MISSING
from pausepoint.engine.superstep.position import Position
from pausepoint.engine.superstep.state import State, same
from pausepoint.engine.superstep.task import Task, all_writes


class InPlaceChanges:
    """Compares the live values of a position with those that its writer last stored."""

    def __init__(self, position: Position, writer: NamespaceWriter) -> None:
        self._position = position
        self._writer = writer
        self._empty: dict[str, Any] = {}
        self._baselines: dict[str, Baseline | None] = {}
        """For each key whose value can change. One is made only once the value outlasts a step."""
        self.note_stored(position.state.values)
        self._baselines |= writer.baselines

    def note_stored(self, keys: Iterable[str]) -> None:
        """These keys are stored as they now are."""
        values = self._position.state.values
        for key in keys:
            if type(values.get(key)) in ATOMS:
                self._baselines.pop(key, None)
            else:
                self._baselines[key] = None

    def after_step(
        self, before: State, ran: Task, trusted: Collection[str], is_last: bool
    ) -> list[str]:
        """The keys that a step changed in place. `before` is the state that it was given."""
        state, baselines = self._position.state, self._baselines
        if not baselines:
            self.note_stored(state.changed)
            return []
        # Of a write to a trusted list only the new items are stored. Any other stores its value.
        grown = [key for key in state.changed if key in trusted and key in baselines]
        changed = []
        if not ran.node.only_passes_input:
            kept = [key for key in baselines if key not in state.changed]
            changed = self._compare(before, kept + grown, is_last)
        followed = [
            key
            for key in (() if is_last else grown)
            if (baseline := baselines[key]) and baseline.follow(state.checkpoint(key))
        ]
        self.note_stored(key for key in state.changed if key not in followed)
        return changed

    def watch_all(self) -> None:
        """Make every baseline now, while no node runs, so that `changed_so_far` can be asked."""
        state = self._position.state
        for key, baseline in self._baselines.items():
            if baseline is None and (value := state.checkpoint(key)) is not MISSING:
                self._baselines[key] = self._writer.baseline_of(value)

    def changed_so_far(self) -> list[str]:
        """While a step's nodes still run: the keys that they have changed, and not returned."""
        state = self._position.state
        changed = [
            key
            for key, baseline in self._baselines.items()
            if baseline and baseline.differs(state.checkpoint(key))
        ]
        return sorted({*changed} - self.carried_by_writes()) if changed else []

    def at_rest(self) -> list[str]:
        """The keys that were changed in place, and not written, since the last checkpoint."""
        position = self._position
        unwritten = [key for key in self._baselines if key not in position.triggers.changed]
        return self._compare(position.state, unwritten, is_last=True)

    def within_step(self) -> list[str]:
        """The changed keys for which a node that does not start again may be the cause."""
        position = self._position
        if not any(task.has_run and not starts_again(task) for task in position.tasks):
            return []
        keys = self._baselines.keys() - self.carried_by_writes()
        return self._compare(position.state, sorted(keys), is_last=True)

    def carried_by_writes(self) -> set[str]:
        """Keys whose change is in the writes of the open step, or was made by reducing those."""
        position = self._position
        trusted, values = position.plan.trusted, position.state.values
        previewed = (task.preview.changed for task in position.tasks if task.preview)
        carried = {key for keys in previewed for key in keys if key not in trusted}
        for key, write in all_writes(position.tasks):
            if key not in trusted or _shares_items(values.get(key), write):
                carried.add(key)
        return carried

    def _compare(self, state: State, keys: Iterable[str], is_last: bool) -> list[str]:
        """At a run's last step, putting an equal value in place of another counts as a change."""
        stored, writer = self._position.triggers.values, self._writer
        doubtful, filled = {}, []
        for key in keys:
            value, baseline = state.checkpoint(key), self._baselines[key]
            if value is MISSING or (baseline and baseline.holds(value, exactly=is_last)):
                continue
            if key in stored:
                doubtful[key] = value
            elif not same(value, self._empty_value(key)):
                filled.append(key)
        if not doubtful:
            return filled
        changed = writer.mutated_in_place(doubtful)
        for key, value in doubtful.items():
            is_needed = not is_last and key not in changed
            self._baselines[key] = writer.baseline_of(value) if is_needed else None
        return filled + changed

    def _empty_value(self, key: str) -> Any:
        """What a key that was never written holds, such as the empty list of a reducer."""
        if key not in self._empty:
            template = self._position.plan.channels[key]
            self._empty[key] = template.from_checkpoint(MISSING).checkpoint()
        return self._empty[key]


def appended_to(before: State, after: State) -> list[str]:
    """The `DeltaChannel` keys whose new list starts with all the items of the old one.

    They can be trusted for one step, since `after_step` also sees what a reducer did to those.
    """
    keys = []
    for key in after.plan.delta_keys:
        old, new = before.values.get(key), after.values.get(key)
        if type(old) is type(new) is list and len(old) < len(new) and all(map(is_, old, new)):
            keys.append(key)
    return keys


def starts_again(task: Task) -> bool:
    """Whether a node that had the state's values will run on them again, from its top."""
    if not task.has_run or task.is_done or task.node.only_passes_input:
        return False
    if task.graph is not None and task.graph.checkpointer is not False:
        return False  # It goes on from its own checkpoint, with its own copy of the values.
    is_cut_off = task.progress is None or not (task.progress.error or task.progress.open)
    return not (is_cut_off and task.returned is not MISSING)


def is_altered(copy: Any, live: Any) -> bool:
    """Whether a value differs from a private copy, in a way that would matter if it were repeated.

    `add_messages` gives an id, once, to any message that it is handed without one.
    """
    if type(copy) is type(live) is list:
        for old, new in zip(copy, live, strict=False):
            if getattr(old, "id", MISSING) is None and hasattr(old, "content"):
                old.id = getattr(new, "id", None)
    return any(True for _ in differences(copy, live))


def _shares_items(value: Any, write: Any) -> bool:
    if type(value) is not list:
        return False
    written = write if type(write) is list else [write]
    return not {id(item) for item in written if type(item) not in ATOMS}.isdisjoint(map(id, value))
