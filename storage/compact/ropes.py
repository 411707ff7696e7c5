"""Spelling new bytes with bytes that are already stored."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Any, Final

from pausepoint.storage.compact.rows import Ref, Segment

INLINE: Final = 200
"""A value of up to this many bytes stays in its checkpoint's row."""

NEW_END: Final = 4096
"""Fewer new bytes than this are not looked for elsewhere. They join the value's own strand."""

_LITERAL: Final = 64
_SEGMENTS: Final = 24
_MATCHES: Final = 8


class Stored:
    """The bytes of a large value, and the rope that spells them."""

    __slots__ = ("_bytes", "rope", "size")

    def __init__(self, data: bytes | tuple[Any, ...], size: int, rope: list[Segment]) -> None:
        self._bytes: Any = data
        self.size = size
        self.rope = rope

    def grown(self, header: bytes, old_header: int, tail: bytes) -> Stored:
        """These bytes with a new header and a tail, which the rope does not spell yet.

        The old bytes are not copied until they are read.
        """
        rope = self.rope.copy()
        if isinstance(rope[0], bytes) and len(rope[0]) == old_header:
            rope[0] = header
        else:
            rope = [header, *cut(rope, old_header, self.size)]
        size = len(header) + self.size - old_header + len(tail)
        return Stored((header, old_header, self._bytes, tail), size, rope)

    def end(self, size: int) -> Stored:
        """The last bytes, up to this many."""
        start = max(self.size - size, 0)
        return Stored(self.bytes()[start:], self.size - start, cut(self.rope, start, self.size))

    def bytes(self) -> Any:
        data = self._bytes
        if type(data) is tuple:
            header, skip, tails = data[0], 0, []
            oldest: Any = data
            while type(oldest) is tuple:
                _, skip, oldest, tail = oldest
                tails.append(tail)
            data = self._bytes = b"".join([header, memoryview(oldest)[skip:], *reversed(tails)])
        return data


def length(segment: Segment) -> int:
    return len(segment) if isinstance(segment, bytes) else segment[2] - segment[1]


def cut(rope: list[Segment], start: int, stop: int) -> list[Segment]:
    """The segments that spell a range of a rope."""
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


def respell(data: bytes, base: Stored) -> list[Segment]:
    """A rope for `data` that uses the long runs it shares with `base`; the rest is literal.

    After a miss the search leaps ever further, so unrelated bytes cost a few scans of the base.
    """
    old, view, size = base.bytes(), memoryview(data), len(data)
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


def settle(stored: Stored, append: Callable[[Segment, bytes], list[int]], spare: int = 0) -> Stored:
    """Move a rope's long literals, but for its last `spare` bytes, into strands."""
    rope = _joined(stored.rope)
    if len(rope) > _SEGMENTS:
        rope = _merged(rope, stored.bytes())
    if spare and isinstance(last := rope[-1], bytes):
        rope[-1:] = last[:-spare], last[-spare:]
    for index, segment in enumerate(rope):
        if isinstance(segment, bytes) and len(segment) > _LITERAL:
            rope[index] = append(rope[index - 1] if index else b"", segment)
    stored.rope = _joined(rope)
    return stored


def extend(
    rope: list[Segment], tail: bytes, append: Callable[[Segment, bytes], list[int]]
) -> list[int] | None:
    """Store a long tail behind a settled rope, and return its range. None leaves it to `settle`."""
    if len(tail) <= _LITERAL or len(rope) >= _SEGMENTS or isinstance(last := rope[-1], bytes):
        return None
    added = append(last, tail)
    if added[0] == last[0]:
        rope[-1] = [last[0], last[1], added[2]]
    else:
        rope.append(added)
    return added


def _merged(rope: list[Segment], data: bytes) -> list[Segment]:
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
