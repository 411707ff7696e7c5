"""Encoding only the new end of a list whose reducer leaves old items alone."""

from __future__ import annotations

from bisect import bisect_right
from operator import is_
from typing import Any, Final

from pausepoint.engine.checkpoint.records import TaskResult
from pausepoint.engine.primitives import Overwrite
from pausepoint.storage.codec import MAX_BYTES, encode, list_header
from pausepoint.storage.compact.ropes import Stored, cut

_IMMUTABLE: Final = frozenset({str, bytes, int, float, bool, type(None)})


def list_body(items: list[Any]) -> bytes:
    return encode(items)[len(list_header(len(items))) :]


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
            if type(value) in _IMMUTABLE:
                continue
            ids.add(id(value))
            if isinstance(value, (list, tuple, dict)):
                for item in value.values() if isinstance(value, dict) else value:
                    if type(item) not in _IMMUTABLE:
                        ids.add(id(item))
    return ids


class KnownList:
    """The items of a stored list, and at which of them its bytes can be cut."""

    __slots__ = ("counts", "ids", "items", "sizes")

    def __init__(self, items: list[Any], size: int) -> None:
        self.items = items.copy()
        self.ids = set(map(id, items))
        self.counts = [0, len(items)]
        self.sizes = [0, size - len(list_header(len(items)))]

    def takes_as_is(self, items: list[Any]) -> bool:
        """Whether these look like the list's own plain items, which no reducer has converted."""
        kinds = {type(item) for item in items + self.items[-1:]}
        return kinds in ({str}, {dict})

    def advance(
        self, stored: Stored, channel: str, value: list[Any], results: list[TaskResult]
    ) -> tuple[Stored, bytes, list[Any]] | None:
        """Move to `value`. Returns its bytes, their new end and its items; or None if unknown."""
        items, counts, sizes = self.items, self.counts, self.sizes
        count, written = len(items), _written(results)
        old_header = len(list_header(count))
        if self.ids.isdisjoint(written) and self._only_grew(channel, value, results):
            same = count
        else:
            same = 0
            for old, new in zip(items, value, strict=False):
                if old is not new or id(old) in written:
                    break
                same += 1
            mark = bisect_right(counts, same)
            del counts[mark:], sizes[mark:]
            if counts[-1] < same:
                between = list_body(value[counts[-1] : same])
                # An old item may have been changed in place, and its length with it.
                if not stored.bytes().startswith(between, old_header + sizes[-1]):
                    return None
                counts.append(same)
                sizes.append(sizes[-1] + len(between))
            if not same:
                return None
            size = old_header + sizes[-1]
            stored = Stored(stored.bytes()[:size], size, cut(stored.rope, 0, size))
            self.items, self.ids = value.copy(), set(map(id, value))
        added = value[same:]
        tail = list_body(added)
        if stored.size + len(tail) >= MAX_BYTES:
            return None
        self.ids.update(map(id, added))
        counts.append(len(value))
        sizes.append(sizes[-1] + len(tail))
        return stored.grown(list_header(len(value)), old_header, tail), tail, added

    def _only_grew(self, channel: str, value: list[Any], results: list[TaskResult]) -> bool:
        """Whether the old items all stand where they stood. If so, take the new ones in."""
        items, count, appended = self.items, len(self.items), 0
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
