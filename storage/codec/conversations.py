"""Loading a conversation without decoding its old messages again.

Each turn of a chat loads every earlier message. Making those objects, and freeing them, takes
several times as long as the rest of the turn. So a saver keeps the messages that it decoded for a
run, and hands them to a later run if the stored bytes start with theirs. Nothing is taken on
trust: it does so only if they are exactly as they were decoded, and nothing else refers to them.
"""

from __future__ import annotations

from _thread import allocate_lock
from collections.abc import Callable, Hashable
from typing import Any, Final, TypeAlias

from pausepoint.engine.checkpoint.baseline import Baseline
from pausepoint.engine.checkpoint.records import StoredObject
from pausepoint.engine.checkpoint.writer import LoadedList
from pausepoint.storage.codec import reader
from pausepoint.storage.codec.fingerprints import fingerprint
from pausepoint.storage.codec.writer import has_short_form, list_header

Decode: TypeAlias = Callable[[bytes], Any]

SHORTEST: Final = 16
"""Fewer messages are not worth keeping."""
MAX_KEPT: Final = 64 * 2**20
"""The memory that all kept conversations may take, roughly."""
_BYTES_PER_MESSAGE: Final = 2500
_COPIES: Final = 2
"""Of one conversation. A caller often holds the last turn's result until the next one returns."""
_LIST_HEADERS: Final = {b"\xdc": 3, b"\xdd": 5}
"""By its first byte, the size of the header of a list that has at least `SHORTEST` items."""


class Decoded(LoadedList):
    """The messages of a stored list, as a run was given them."""

    def __init__(self) -> None:
        self.items = []
        self.baseline = Baseline(self.items, fingerprint)
        self.body = memoryview(b"")
        self.references = 0
        """The baseline's count while nothing else refers to the messages."""

    def is_free(self) -> bool:
        return self.baseline.count_references() == self.references

    def extend(self, data: bytes, header: int, decode: Decode) -> None:
        """Decode the rest of a list whose first items these are."""
        missing = int.from_bytes(data[1:header]) - len(self.items)
        rest = memoryview(data)[header + len(self.body) :]
        self.items += decode(list_header(missing) + rest)
        self.body = memoryview(data)[header:]
        self.baseline.follow(self.items)
        self.references = self.baseline.count_references()

    def can_be_kept(self) -> bool:
        """A class of the user's may be defined anew, and one that is missing may be imported."""
        kinds = self.baseline.kinds
        return bool(kinds) and all(map(has_short_form, kinds))


def _size_of(copies: list[Decoded]) -> int:
    return sum(2 * len(each.body) + _BYTES_PER_MESSAGE * len(each.items) for each in copies)


class Conversations:
    """The conversations that a saver has loaded lately. Any thread may use it."""

    def __init__(self) -> None:
        self._kept: dict[Hashable, list[Decoded]] = {}
        self._inspected: dict[bytes, StoredObject] = {}
        self._size = 0
        self._lock = allocate_lock()

    def load(self, key: Hashable, data: bytes, decode: Decode) -> tuple[Any, Decoded | None]:
        """`decode(data)`, and for a long list what is known of it while the caller holds that.

        `key` says which conversation it is likely to continue. A wrong guess costs only time.
        """
        if (header := _LIST_HEADERS.get(data[:1])) is None:
            return decode(data), None
        kept = [each for each in self._swap(key, []) if data.startswith(each.body, header)]
        own = next((each for each in reversed(kept) if each.is_free()), None)
        others = [each for each in kept if each is not own]
        if own is None or not own.baseline.holds(own.items, exactly=True):
            own = Decoded()
        own.extend(data, header, decode)
        loaded = own.items.copy(), own
        if own.can_be_kept():
            self._swap(key, [own, *others][:_COPIES])
        return loaded

    def _swap(self, key: Hashable, copies: list[Decoded]) -> list[Decoded]:
        """Keep these, and hand over those that were kept, so that threads never share one."""
        # This may be a finalizer that interrupted the holder, so it never waits.
        if not self._lock.acquire(blocking=False):
            return []
        try:
            earlier = self._kept.pop(key, [])
            self._size -= _size_of(earlier)
            if 0 < _size_of(copies) <= MAX_KEPT:
                self._kept[key] = copies
                self._size += _size_of(copies)
            while self._size > MAX_KEPT:
                self._size -= _size_of(self._kept.pop(next(iter(self._kept))))
            return earlier
        finally:
            self._lock.release()

    def inspect(self, data: bytes) -> Any:
        """Decode checked bytes without building. The last conversation lends its messages.

        Someone who steps through a thread's history reads nearly the same list again and again.
        """
        value = reader.decode(data, build=False, checked=True, known=self._inspected)
        if type(value) is list and len(value) >= SHORTEST and len(data) <= MAX_KEPT // 4:
            objects = (item for item in value if type(item) is StoredObject)
            self._inspected = {item.origin.payload: item for item in objects} or self._inspected
        return value
