"""Finds values that nodes changed in place, and tells whose change it was.

A finished node's change must be stored. A change by a node that pauses or fails must not be, since
that node starts again and repeats it. The two can be told apart only if the value was compared
between the steps. So small values are compared after every step. Large ones are compared where the
run stops, because a step must not cost more as the state grows.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable
from typing import Any, Final

from pausepoint.engine.checkpoint.comparing import ATOMS, differences, parts_of
from pausepoint.engine.checkpoint.writer import NamespaceWriter
from pausepoint.engine.constants import MISSING
from pausepoint.engine.superstep.position import Position
from pausepoint.engine.superstep.state import State, same
from pausepoint.engine.superstep.task import Task, all_writes

WATCHED_PARTS: Final = 256
"""How many items and fields of the state, in all, are compared after every step."""

_PARTS_PER_CONTAINER: Final = 8
_BYTES_PER_PART: Final = 64


class SmallValues:
    """The keys whose values can be changed in place, and are small enough to watch."""

    def __init__(self, position: Position) -> None:
        self._trusted = position.plan.trusted
        self._sizes: dict[str, int] = {}
        self._unsized: list[str] = []
        self._outgrown: set[str] = set()
        self.is_empty = True
        """Whether nothing is watched or still to be measured."""
        self.note_written(position.state, position.state.values)

    def note_written(self, state: State, keys: Iterable[str]) -> None:
        for key in keys:
            if key in self._sizes:
                del self._sizes[key]
            if type(state.values.get(key)) not in ATOMS and key not in self._outgrown:
                self._unsized.append(key)
                self.is_empty = False

    def of(self, state: State, following: State | None = None) -> list[str]:
        """The small keys of a state, without those that the `following` one replaces whole.

        A trusted list is never replaced whole: of a write to it, only the new items are stored.
        """
        sizes, trusted, small = self._sizes, self._trusted, []
        written = following.changed if following else ()
        if self._unsized:
            self._measure(state, [k for k in self._unsized if k in trusted or k not in written])
        for key in sizes:
            if key in trusted or key not in written:
                small.append(key)
        return small

    def _measure(self, state: State, keys: list[str]) -> None:
        sizes = self._sizes
        for key in keys:
            if (value := state.checkpoint(key)) is MISSING:
                continue
            room = WATCHED_PARTS - sum(sizes.values())
            if (size := _size_of(value, room)) <= room:
                sizes[key] = size
            elif key in self._trusted:
                self._outgrown.add(key)  # Such a list grows, so it need not be measured again.
        self._unsized, self.is_empty = [], not sizes


def _size_of(value: Any, limit: int) -> int:
    """The number of parts in a value, counted only until it is over `limit`."""
    size, found = 0, [value]
    for each in found:
        items = _items_of(each)
        if items is None or (size := size + len(items)) > limit:
            return limit + 1
        for item in items:
            if isinstance(item, (str, bytes)):
                size += len(item) // _BYTES_PER_PART
            elif type(item) not in ATOMS:
                size += _PARTS_PER_CONTAINER
                found.append(item)
            if size > limit:
                return size
    return size + _PARTS_PER_CONTAINER


def _items_of(value: Any) -> Collection[Any] | None:
    """`None` for an array or a table, whose size its length does not tell."""
    if isinstance(value, (list, tuple, set, frozenset)):
        return value
    if (parts := parts_of(value)) is not None:
        return parts.values()
    return None if hasattr(value, "__len__") else ()


class InPlaceChanges:
    """Compares the live values of a position with those that its writer last stored."""

    def __init__(self, position: Position, writer: NamespaceWriter) -> None:
        self._position = position
        self._writer = writer
        self._small = SmallValues(position)
        self._empty: dict[str, Any] = {}
        # Between them, the keys that were stored as they were when the open step began.
        self._watched: Collection[str] = position.plan.channels
        self._rewritten: Collection[str] = ()

    def after_step(self, before: State, ran: Task) -> list[str]:
        """The small values that a step changed in place. `before` is the state it was given."""
        state, small = self._position.state, self._small
        changed: list[str] = []
        if not ran.node.only_passes_input:
            self._rewritten, self._watched = state.changed, ()
            if not small.is_empty:
                self._watched = small.of(before, state)
                changed = self._compare(before, self._watched)
                small.note_written(state, changed)
        small.note_written(state, state.changed)
        return changed

    def at_rest(self) -> list[str]:
        """All the values that were changed in place and not written, between two steps."""
        position = self._position
        self._watched = position.plan.channels
        unwritten = [key for key in position.plan.channels if key not in position.triggers.changed]
        return self._compare(position.state, unwritten)

    def within_step(self) -> list[str]:
        """The changed values for which a node that does not start again may be the cause."""
        position = self._position
        keys = position.plan.channels.keys() - self.carried_by_writes()
        if not any(task.has_run and not starts_again(task) for task in position.tasks):
            keys.difference_update(self._watched, {*self._rewritten} - position.plan.trusted)
        return self._compare(position.state, sorted(keys))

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

    def _compare(self, state: State, keys: Iterable[str]) -> list[str]:
        stored = self._position.triggers.values
        live, filled = {}, []
        for key in keys:
            if type(value := state.checkpoint(key)) in ATOMS or value is MISSING:
                continue
            if key in stored:
                live[key] = value
            elif not same(value, self._empty_value(key)):
                filled.append(key)
        return filled + self._writer.mutated_in_place(live) if live else filled

    def _empty_value(self, key: str) -> Any:
        """What a key that was never written holds, such as the empty list of a reducer."""
        if key not in self._empty:
            template = self._position.plan.channels[key]
            self._empty[key] = template.from_checkpoint(MISSING).checkpoint()
        return self._empty[key]


def starts_again(task: Task) -> bool:
    """Whether a node that had the state's values will run on them again, from its top."""
    node = task.node
    if not task.has_run or task.is_done or node.only_passes_input:
        return False
    if node.graph is not None and node.graph.checkpointer is not False:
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
