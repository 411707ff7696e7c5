"""Encoding only the new end of a list whose reducer leaves old items alone."""

from __future__ import annotations

from bisect import bisect_right
from operator import is_
from typing import Any

from pausepoint.engine.checkpoint.records import TaskResult
from pausepoint.engine.primitives import Overwrite
from pausepoint.engine.tuples import NamedTuple
from pausepoint.storage.codec import MAX_BYTES, list_body, list_header
from pausepoint.storage.codec.limits import SCALARS
from pausepoint.storage.compact.ropes import LargeValue


def has_items(value: Any, items: list[Any]) -> bool:
    """Whether a value is a list of these very objects."""
    return type(value) is list and len(value) == len(items) and all(map(is_, value, items))


def _written(results: list[TaskResult]) -> set[int]:
    """The ids of what a step's nodes returned, any of which they may have changed in place."""
    ids = set()
    for _, _, writes in results:
        for _, value in writes:
            if type(value) is Overwrite:
                value = value.value
            if type(value) in SCALARS:
                continue
            ids.add(id(value))
            if isinstance(value, (list, tuple, dict)):
                for item in value.values() if isinstance(value, dict) else value:
                    if type(item) not in SCALARS:
                        ids.add(id(item))
    return ids


class Growth(NamedTuple):
    value: LargeValue
    """The whole list. Its rope lacks the tail."""
    tail: bytes
    added: list[Any]
    """The items that the tail encodes."""


class KnownList:
    """The items of a stored list, and at which of them its bytes can be cut."""

    __slots__ = ("_counts", "_ids", "_items", "_sizes")

    def __init__(self, items: list[Any], size: int) -> None:
        self._items = items.copy()
        self._ids = set(map(id, items))
        self._counts = [0, len(items)]
        self._sizes = [0, size - len(list_header(len(items)))]

    def takes_as_is(self, items: list[Any]) -> bool:
        """Whether these look like the list's own plain items, which no reducer has converted."""
        kinds = {type(item) for item in items + self._items[-1:]}
        return kinds in ({str}, {dict})

    def advance(
        self, stored: LargeValue, channel: str, value: list[Any], results: list[TaskResult]
    ) -> Growth | None:
        """Move to `value`. After None, all of it must be encoded, and this object dropped."""
        kept, written = len(self._items), _written(results)
        old_header = len(list_header(kept))
        if not (self._ids.isdisjoint(written) and self._only_grew(channel, value, results)):
            kept = self._untouched(value, written)
            if not (kept and self._cut_at(kept, value, stored.data, old_header)):
                return None
            stored = stored.part(0, old_header + self._sizes[-1])
            self._items, self._ids = value.copy(), set(map(id, value))
        added = value[kept:]
        tail = list_body(added)
        if stored.size + len(tail) >= MAX_BYTES:
            return None
        self._ids.update(map(id, added))
        self._counts.append(len(value))
        self._sizes.append(self._sizes[-1] + len(tail))
        return Growth(stored.grown(list_header(len(value)), old_header, tail), tail, added)

    def _untouched(self, value: list[Any], written: set[int]) -> int:
        """How many of the first items are the old objects, and were returned by no node."""
        for place, (old, new) in enumerate(zip(self._items, value, strict=False)):
            if old is not new or id(old) in written:
                return place
        return min(len(self._items), len(value))

    def _cut_at(self, count: int, value: list[Any], data: bytes, header: int) -> bool:
        """Forget all but the first items. False if it is not known where their bytes end."""
        counts, sizes = self._counts, self._sizes
        mark = bisect_right(counts, count)
        del counts[mark:], sizes[mark:]
        if counts[-1] < count:
            between = list_body(value[counts[-1] : count])
            # An old item may have been changed in place, and its length with it.
            if not data.startswith(between, header + sizes[-1]):
                return False
            counts.append(count)
            sizes.append(sizes[-1] + len(between))
        return True

    def _only_grew(self, channel: str, value: list[Any], results: list[TaskResult]) -> bool:
        """Whether the old items all stand where they stood. If so, take the new ones in."""
        items, count, appended = self._items, len(self._items), 0
        for _, _, writes in results:
            for name, write in writes:
                if name == channel:
                    appended += len(write) if type(write) is list else -len(value)
        if len(value) == count + appended:
            # The reducer replaced nothing, so comparing finds the same objects, and does it ten
            # times faster than asking `is` of each.
            items += value[count:]
            try:
                if items == value:
                    return True
            except Exception:  # An item was swapped in place for one that will not compare.
                pass
            del items[count:]
        elif len(value) >= count and all(map(is_, items, value)):
            items += value[count:]
            return True
        return False
