"""A page as a sequence of items, each made and drawn only when it comes into view."""

from bisect import bisect_right
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator
from functools import partial
from itertools import accumulate, chain
from typing import Any, Final, TypeAlias

from pausepoint.console.render.lines import UNLIMITED, Line, Span, fit, plain, width_of, wrap
from pausepoint.engine.constants import MISSING
from pausepoint.engine.tuples import NamedTuple

_CHUNK: Final = 1_500
_NEARBY: Final = 50


class Display(NamedTuple):
    """How the reader wants a page shown."""

    toggled: Collection[Hashable] = frozenset()
    """The keys of what was opened that starts folded, or folded that starts open."""
    whole: bool = False
    """Start with nothing folded or cut."""
    raw: bool = False
    """Text as it is stored: no Markdown, highlighting or diff of a call's old and new text."""


DEFAULT: Final = Display()
PRINTED: Final = Display(whole=True, raw=True)
"""For the commands, whose reader cannot unfold anything."""


class Item(NamedTuple):
    draw: Callable[[int], list[Line]]
    """Its lines at a width."""
    key: Hashable = None
    """What the cursor selects. It passes over an item without one."""
    value: Any = MISSING
    """What is copied."""
    text: str | None = None
    """The stored text that it shows, where that is more exact than its lines."""
    offset: int = 0
    """Where `text` starts in `value`."""

    def holds(self, needle: str) -> bool:
        said = "\n".join(map(plain, self.draw(UNLIMITED))) if self.text is None else self.text
        return needle.lower() in said.lower()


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
            for index in range(start, min(end, start + _NEARBY)):
                if self[index].key == key:
                    return index
        return None

    def search(self, needle: str, start: int = 0, *, backwards: bool = False) -> int | None:
        """The first item from `start` on that holds `needle`, going round at the end."""
        if not self:
            return None
        start %= len(self)
        order = chain(range(start, len(self)), range(start))
        if backwards:
            order = chain(range(start, -1, -1), range(len(self) - 1, start, -1))
        return next((index for index in order if self[index].holds(needle)), None)


BLANK: Final = Item(lambda width: [[]])


def lines_of(blocks: Iterable[Block], width: int) -> Iterator[Line]:
    """A whole page, from top to bottom."""
    for block in blocks:
        for item in map(block.make, range(block.size)) if isinstance(block, Lazy) else [block]:
            yield from item.draw(width)


def text(*spans: Span, key: Hashable = None, margin: Span = ("", "")) -> Item:
    """A short paragraph. Its later lines are indented, so stored text cannot pass for ours."""
    later = margin if margin[0] else ("  ", "")
    return Item(lambda width: wrap(spans, width, later, first=margin), key)


def row(*spans: Span, key: Hashable = None) -> Item:
    """One line, cut to fit."""
    return Item(lambda width: [fit(spans, width)], key)


def more(what: str, key: Hashable, indent: str = "") -> Item:
    """Stands for what is folded, until `key` is toggled."""
    return row((f"{indent}… {what} (enter)", "dim italic"), key=key)


def heading(title: str, *rest: Span, style: str = "bold", key: Hashable = None) -> Item:
    def draw(width: int) -> list[Line]:
        *lines, last = text((title, style), *rest).draw(width)
        rule = 0 if width == UNLIMITED else width - width_of(last) - 1
        return [*lines, [*last, (" " + "─" * rule, "faint")] if rule > 0 else last]

    return Item(draw, key)


def long_text(
    whole: str, style: str = "", margin: Span = ("", ""), key: Hashable = None, value: Any = MISSING
) -> Lazy:
    """Text of any length, as it is."""

    def draw(start: int, end: int, width: int) -> list[Line]:
        return wrap([(whole[start:end].replace("\r\n", "\n"), style)], width, margin)

    return chunked(whole, draw, key, value)


def chunked(
    whole: str, draw: Callable[[int, int, int], list[Line]], key: Hashable, value: Any
) -> Lazy:
    """Text in chunks that are found without reading what comes before them.

    `draw` takes a chunk's start and end, and a width.
    """

    def boundary(index: int) -> tuple[int, int]:
        """Where one chunk ends and the next starts: at a paragraph's end, if one is near."""
        at = index * _CHUNK
        if not 0 < at <= len(whole) - _CHUNK:
            return (0, 0) if at == 0 else (len(whole), len(whole))
        for gap, skipped in (("\n\n", 1), ("\r\n", 2), ("\n", 1), (" ", 1)):
            if (found := whole.find(gap, at, at + _CHUNK - 1)) >= 0:
                return found, found + skipped
        return at, at

    def chunk(index: int) -> Item:
        start, end = boundary(index)[1], boundary(index + 1)[0]

        def lines(width: int) -> list[Line]:
            if width == UNLIMITED:  # A chunk's end may be in the middle of a line.
                return [] if index else draw(0, len(whole), width)
            return draw(start, end, width)

        return Item(lines, key, value, whole[start:end], start)

    return Lazy(max(1, len(whole) // _CHUNK), chunk)


def keyed(blocks: Iterable[Block], key: Hashable) -> Iterator[Block]:
    """The same blocks, all selected as one."""
    return _altered(blocks, lambda item: item._replace(key=key))


def unselectable(blocks: Iterable[Block]) -> Iterator[Block]:
    return keyed(blocks, None)


def behind(margin: Span, blocks: Iterable[Block]) -> Iterator[Block]:
    """The same blocks, with `margin` before each line."""

    def draw(item: Item, width: int) -> list[Line]:
        room = width if width == UNLIMITED else width - len(margin[0])
        return [[margin, *line] for line in item.draw(room)]

    return _altered(blocks, lambda item: item._replace(draw=partial(draw, item)))


def _altered(blocks: Iterable[Block], alter: Callable[[Item], Item]) -> Iterator[Block]:
    def make(block: Lazy, index: int) -> Item:
        return alter(block.make(index))

    for block in blocks:
        yield alter(block) if isinstance(block, Item) else Lazy(block.size, partial(make, block))
