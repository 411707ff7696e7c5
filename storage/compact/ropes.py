"""Ropes: a large value as ranges of stored bytes, so that values store what they share once."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Any, Final, TypeAlias

from pausepoint.engine.tuples import NamedTuple
from pausepoint.storage.format import Ref, Segment

INLINE: Final = 200
"""A value of up to this many bytes stays in its checkpoint's row."""

NEW_END: Final = 4096
"""Fewer new bytes than this are not looked for elsewhere. They join the value's own strand."""

LONGEST_ROPE: Final = 64
"""Segments. In an imported file, more could make a few bytes a huge value."""

_LITERAL: Final = 64
"""Up to this many bytes stay in a rope as they are, since a range would take nearly as many."""

_SEGMENTS: Final = 24
_MATCHES: Final = 8

Append: TypeAlias = Callable[[Segment, bytes], list[int]]
"""Stores bytes, if it can right behind a segment, and returns their range."""


class _Grown(NamedTuple):
    """The bytes of a list that has grown, which nobody has had to join yet."""

    header: bytes
    earlier: bytes | _Grown
    earlier_header: int
    tail: bytes


class LargeValue:
    """The bytes of a large value, and the rope that they are stored as."""

    __slots__ = ("_data", "rope", "size")

    def __init__(self, data: bytes | _Grown, size: int, rope: list[Segment]) -> None:
        self._data = data
        self.size = size
        self.rope = rope

    @classmethod
    def of(cls, data: bytes, rope: list[Segment]) -> LargeValue:
        return cls(data, len(data), rope)

    def grown(self, header: bytes, old_header: int, tail: bytes) -> LargeValue:
        """These bytes with a new header and a tail, which is not in the rope yet."""
        rope = self.rope.copy()
        if isinstance(rope[0], bytes) and len(rope[0]) == old_header:
            rope[0] = header
        else:
            rope = [header, *cut(rope, old_header, self.size)]
        size = len(header) + self.size - old_header + len(tail)
        return LargeValue(_Grown(header, self._data, old_header, tail), size, rope)

    def part(self, start: int, stop: int) -> LargeValue:
        return LargeValue.of(self.data[start:stop], cut(self.rope, start, stop))

    @property
    def data(self) -> bytes:
        data = self._data  # Another thread may join it meanwhile.
        if isinstance(data, _Grown):
            oldest: bytes | _Grown = data
            tails, skip = [], 0
            while isinstance(oldest, _Grown):
                _, oldest, skip, tail = oldest
                tails.append(tail)
            data = self._data = b"".join([data.header, memoryview(oldest)[skip:], *reversed(tails)])
        return data


def length(segment: Segment) -> int:
    return len(segment) if isinstance(segment, bytes) else segment[2] - segment[1]


def cut(rope: list[Segment], start: int, stop: int) -> list[Segment]:
    """The segments for a range of a rope's bytes."""
    found: list[Segment] = []
    for segment in rope:
        size = length(segment)
        if start < size:
            low, high = max(start, 0), min(stop, size)
            if low >= high:
                break
            if isinstance(segment, bytes):
                found.append(segment[low:high])
            else:
                found.append([segment[0], segment[1] + low, segment[1] + high])
        start -= size
        stop -= size
    return found


def ranges(refs: Iterable[Ref | None]) -> Iterator[list[int]]:
    for ref in refs:
        if isinstance(ref, list):
            yield from (segment for segment in ref if isinstance(segment, list))


def _agree(old: bytes, at: int, new: memoryview, position: int, room: int, ahead: bool) -> int:
    """For how many bytes, up to `room`, the two agree after their positions or before them."""
    agreed, stride = 0, room
    while stride:
        if ahead:
            same = old.startswith(new[position + agreed : position + agreed + stride], at + agreed)
        else:
            same = old.endswith(new[position - agreed - stride : position - agreed], 0, at - agreed)
        if same:
            agreed += stride
            stride = min(stride, room - agreed)
        else:
            room = agreed + stride - 1
            stride //= 2
    return agreed


def rope_sharing(data: bytes, base: LargeValue) -> list[Segment]:
    """A rope for `data` that uses the long runs it shares with `base`; the rest is literal.

    After a miss the search leaps ever further, so unrelated bytes cost a few scans of the base.
    """
    old, view, size = base.data, memoryview(data), len(data)
    width = max(_LITERAL, min(size // 8, 512))
    rope: list[Segment] = []
    done = shift = matches = 0
    leap = 8
    while matches < _MATCHES and size - done >= width:
        position = min(done + leap, size - width)
        probe = data[position : position + width]
        at = position + shift
        if at < 0 or not old.startswith(probe, at):
            at = old.find(probe)
        if at < 0:
            if position == size - width:
                break
            leap *= 4
            continue
        back = _agree(old, at, view, position, min(at, position - done), ahead=False)
        ahead = _agree(old, at, view, position, min(len(old) - at, size - position), ahead=True)
        rope += [data[done : position - back], *cut(base.rope, at - back, at + ahead)]
        done, shift, leap = position + ahead, at - position, 8
        matches += 1
        if at + ahead == len(old) and size - done < NEW_END:
            break
    return [*rope, data[done:]]


def _joined(rope: list[Segment]) -> list[Segment]:
    """The same rope without empty segments, and with neighbours that continue each other as one."""
    joined: list[Any] = []
    last: Any = None
    for segment in rope:
        if isinstance(segment, bytes):
            if type(last) is bytes:
                last = joined[-1] = last + segment
                continue
        elif type(last) is list and last[0] == segment[0] and last[2] == segment[1]:
            last = joined[-1] = [last[0], last[1], segment[2]]
            continue
        if segment:
            last = segment
            joined.append(segment)
    return joined


def store_literals(value: LargeValue, append: Append, spare: int = 0) -> LargeValue:
    """Move a rope's long literals, but for its last `spare` bytes, into strands."""
    rope = _joined(value.rope)
    if len(rope) > _SEGMENTS:
        rope = _shortened(rope, value.data)
    if spare and isinstance(last := rope[-1], bytes):
        rope[-1:] = last[:-spare], last[-spare:]
    for index, segment in enumerate(rope):
        if isinstance(segment, bytes) and len(segment) > _LITERAL:
            rope[index] = append(rope[index - 1] if index else b"", segment)
    value.rope = _joined(rope)
    return value


def store_tail(value: LargeValue, tail: bytes, append: Append) -> list[Segment]:
    """Add the tail of a `grown` value to its rope. Returns the segments that hold the tail."""
    rope = value.rope
    if len(tail) <= _LITERAL or len(rope) >= _SEGMENTS or isinstance(last := rope[-1], bytes):
        rope.append(tail)
        return cut(store_literals(value, append).rope, value.size - len(tail), value.size)
    added = append(last, tail)
    if added[0] == last[0]:
        rope[-1] = [last[0], last[1], added[2]]
    else:
        rope.append(added)
    return [added]


def _shortened(rope: list[Segment], data: bytes) -> list[Segment]:
    """Join segments until each is under half of the one before: a byte is copied log n times."""
    runs: list[tuple[int, int, Segment | None]] = []
    stop = 0
    for segment in rope:
        start, stop, kept = stop, stop + length(segment), True
        # The first segment is a header that changes with every append: it stays on its own.
        while len(runs) > 1 and runs[-1][1] - runs[-1][0] <= 2 * (stop - start):
            start, kept = runs.pop()[0], False
        runs.append((start, stop, segment if kept else None))
    return [data[start:stop] if whole is None else whole for start, stop, whole in runs]
