"""What a pane shows: a sequence of items, each made and drawn only when it comes into view."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Callable, Hashable, Iterable, Iterator
from functools import partial
from itertools import accumulate
from typing import Any, Final, NamedTuple, TypeAlias

from pausepoint.console.desk import MISSING
from pausepoint.console.tui.ink import Line, Span, fit, width_of, wrap

_CHUNK: Final = 1_500


class Item(NamedTuple):
    draw: Callable[[int], list[Line]]
    """Its lines at a width."""
    key: Hashable = None
    """What the cursor selects. It passes over an item without one."""
    value: Any = MISSING
    """What `y` copies."""


class Lazy(NamedTuple):
    size: int
    make: Callable[[int], Item]


Block: TypeAlias = Item | Lazy


class Document:
    def __init__(self, blocks: Iterable[Block] = ()) -> None:
        self._blocks = list(blocks)
        sizes = (block.size if isinstance(block, Lazy) else 1 for block in self._blocks)
        self._starts = [0, *accumulate(sizes)]

    def __len__(self) -> int:
        return self._starts[-1]

    def __getitem__(self, index: int) -> Item:
        at = bisect_right(self._starts, index) - 1
        block = self._blocks[at]
        return block.make(index - self._starts[at]) if isinstance(block, Lazy) else block

    def find(self, key: Hashable, near: int = 0) -> int | None:
        """Where an item is. Of a long lazy stretch, only the start and `near` are looked at."""
        if near < len(self) and self[near].key == key:
            return near
        for start, end in zip(self._starts, self._starts[1:], strict=False):
            for index in range(start, min(end, start + 50)):
                if self[index].key == key:
                    return index
        return None


BLANK: Final = Item(lambda width: [[]])


def text(*spans: Span, key: Hashable = None, margin: Span = ("", "")) -> Item:
    """A short paragraph."""
    return Item(lambda width: wrap(spans, width, margin), key)


def heading(title: str, *more: Span, style: str = "bold", key: Hashable = None) -> Item:
    def draw(width: int) -> list[Line]:
        *lines, last = wrap([(title, style), *more], width)
        return [*lines, [*last, (" " + "─" * (width - width_of(last) - 1), "faint")]]

    return Item(draw, key)


def row(*spans: Span, key: Hashable = None) -> Item:
    return Item(lambda width: [fit(spans, width)], key)


def long_text(
    whole: str, style: str = "", margin: Span = ("", ""), key: Hashable = None, value: Any = MISSING
) -> Lazy:
    """Text of any length, in chunks that are found without reading what comes before them."""

    def boundary(index: int) -> tuple[int, int]:
        at = index * _CHUNK
        if not 0 < at <= len(whole) - _CHUNK:
            return (0, 0) if at == 0 else (len(whole), len(whole))
        for gap in ("\n", " "):
            if (found := whole.find(gap, at, at + _CHUNK - 1)) >= 0:
                return found, found + 1
        return at, at

    def chunk(index: int) -> Item:
        part = whole[boundary(index)[1] : boundary(index + 1)[0]]
        return Item(
            lambda width: wrap([(part.replace("\r\n", "\n"), style)], width, margin), key, value
        )

    return Lazy(max(1, len(whole) // _CHUNK), chunk)


def unselectable(blocks: Iterable[Block]) -> Iterator[Block]:
    for block in blocks:
        if isinstance(block, Item):
            yield block._replace(key=None)
        else:
            yield Lazy(block.size, partial(_without_key, block))


def _without_key(block: Lazy, index: int) -> Item:
    return block.make(index)._replace(key=None)
