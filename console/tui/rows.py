"""The one scrolling view that every list, tree and diff is drawn in.

Its position is an item and a line within it, so nothing out of view is ever measured.
"""

from collections.abc import Callable, Hashable
from itertools import zip_longest
from typing import ClassVar, Final

from rich.segment import Segment
from rich.style import Style
from textual import events, getters
from textual.binding import BindingType
from textual.geometry import Region, Size
from textual.message import Message
from textual.strip import Strip
from textual.widget import Widget

from pausepoint.console.render.document import Document, Item
from pausepoint.console.render.lines import Line, wrap
from pausepoint.console.tui.base import BaseApp
from pausepoint.console.tui.keys import bind
from pausepoint.engine.tuples import NamedTuple

_CACHED_ITEMS: Final = 400
_GUTTERS: Final = 3
"""The cursor's bar on the left; a space and the scroll bar on the right."""
_LOOKAHEAD: Final = 2


class Position(NamedTuple):
    item: int = 0
    line: int = 0


class _Painted(NamedTuple):
    spans: Line
    bar: str
    highlight: str
    on_thumb: bool


class Rows(Widget, can_focus=True):
    app = getters.app(BaseApp)

    BINDING_GROUP_TITLE = "Move"
    BINDINGS: ClassVar[list[BindingType]] = [
        bind("j,down", "step(1)", help="Down"),
        bind("k,up", "step(-1)", help="Up"),
        bind("g,home", "end(-1)", help="To the top"),
        bind("G,end", "end(1)", help="To the bottom"),
        bind("pagedown", "page(1)", help="Down a page"),
        bind("pageup", "page(-1)", help="Up a page"),
        bind("ctrl+d", "page(0.5)", help="Down half a page"),
        bind("ctrl+u", "page(-0.5)", help="Up half a page"),
    ]

    class Moved(Message):
        """The cursor is on another item, or other lines have come into view."""

    def __init__(self, id: str | None = None, *, selects: bool = True) -> None:
        super().__init__(id=id)
        self.document = Document()
        self.cursor = 0
        self.top = Position()
        self.selects = selects
        self._drawn: dict[tuple[int, int], list[Line]] = {}
        self._window: list[Position] | None = None
        self._reveal_when_sized = False
        self._extent = Size(0, 0)
        self._painted: list[_Painted] = []
        self._paper = Style()

    @property
    def item(self) -> Item | None:
        return self.document[self.cursor] if self.cursor < len(self.document) else None

    @property
    def key(self) -> Hashable:
        return item.key if (item := self.item) else None

    @property
    def window(self) -> list[Position]:
        """What each line on the screen shows."""
        if self._window is None:
            height = self._extent.height
            if not self.document or not height:
                return []
            self.top = self._shifted(self._shifted(self.top, height - 1), 1 - height)
            self._window = [self.top]
            while len(self._window) < height:
                if (below := self._shifted(self._window[-1], 1)) == self._window[-1]:
                    break
                self._window.append(below)
        return self._window

    @property
    def overflows(self) -> bool:
        return bool(self._thumb())

    def show(
        self, document: Document, cursor: int | None = None, top: Position | None = None
    ) -> None:
        """Show other items. Without `cursor`, the selected one stays selected, and in its place."""
        if cursor is None:
            cursor = self._cursor_in(document)
        if top is None:
            moved = cursor - self.cursor if self.top.item else 0
            top = Position(self.top.item + moved, self.top.line)
        last = max(0, len(document) - 1)
        self.document, self.cursor = document, min(cursor, last)
        self.top = top if 0 <= top.item <= last else Position(max(0, min(top.item, last)))
        self.redraw()

    def redraw(self) -> None:
        self._drawn.clear()
        self._repaint()

    def go_to(self, index: int, *, to_top: bool = False) -> None:
        self.cursor = max(0, min(index, len(self.document) - 1))
        if to_top:
            self.top = Position(self.cursor)
        self.reveal()
        self.moved()

    def moved(self) -> None:
        """Called at once after each move. A subclass that must not lag a key extends this."""
        self.post_message(self.Moved())

    def reveal(self) -> None:
        """Scroll the cursor's item into view, with the start of what follows it."""
        self._reveal_when_sized = not self._extent.height
        start = Position(self.cursor)
        if self.document and self._extent.height:
            if start <= self.top:
                under_heading = self.cursor and self.document[self.cursor - 1].key is None
                self.top = self._shifted(start, -1) if under_heading else start
            else:
                bottom = Position(self.cursor, len(self.lines_of(self.cursor)) - 1)
                lowest = self._shifted(self._shifted(bottom, _LOOKAHEAD), 1 - self._extent.height)
                self.top = max(self.top, min(lowest, start))
        self._repaint()

    def reveal_line(self, position: Position) -> None:
        self._reveal_when_sized = not self._extent.height
        if self.document and position not in self.window:
            self.top = self._shifted(position, -(self._extent.height // 3))
        self._repaint()

    def keys_in_view(self) -> set[Hashable]:
        return {self.document[index].key for index in {each.item for each in self.window}}

    def shows_all(self, wanted: Callable[[Hashable], bool]) -> bool:
        """Whether a stretch of items, known by their keys, is on the screen from end to end."""
        window = self.window
        if not any(map(wanted, self.keys_in_view())):
            return False
        beyond = (self._shifted(window[0], -1), self._shifted(window[-1], 1))
        return not any(at not in window and wanted(self.document[at.item].key) for at in beyond)

    def lines_of(self, index: int) -> list[Line]:
        place = (index, self._extent.width)
        if place not in self._drawn:
            if len(self._drawn) > _CACHED_ITEMS:
                self._drawn.clear()
            width = max(4, self._extent.width - _GUTTERS)
            try:
                self._drawn[place] = self.draw_item(index, width) or [[]]
            except Exception as error:  # One odd value must not close the console on every run.
                self._drawn[place] = wrap([(f"Cannot be shown: {error!r}", "bad")], width)
        return self._drawn[place]

    def draw_item(self, index: int, width: int) -> list[Line]:
        return self.document[index].draw(width)

    def scroll_lines(self, lines: int) -> None:
        if self.document:
            self.top = self._shifted(self.top, lines)
            self._repaint()
            self.moved()

    def action_step(self, direction: int) -> None:
        """To the next item, but first through whatever is out of view on the way to it."""
        window, current = self.window, self.key
        if not window:
            return
        first, last = window[0].item, window[-1].item
        start = self.cursor + direction
        if not first <= self.cursor <= last:
            start = first if direction > 0 else last
        ahead = self._shifted(window[-1 if direction > 0 else 0], 3 * direction)
        for index in range(start, ahead.item + direction, direction) if self.selects else ():
            if self.document[index].key in (None, current):
                continue
            if direction > 0 or len(self.lines_of(index)) <= self._extent.height:
                self.go_to(index)
                return
            self.cursor = index
            break
        self.scroll_lines(direction * (3 if self.selects else 1))

    def action_page(self, pages: float) -> None:
        before = self.window
        self.scroll_lines(round(pages * max(2, self._extent.height - 1)))
        if self.window == before:
            self.action_end(1 if pages > 0 else -1)
            return
        row = next((y for y, at in enumerate(before) if at.item == self.cursor), 0)
        below = (at.item for at in self.window[row:] if self.document[at.item].key is not None)
        self.cursor = next(below, self.cursor)
        self._repaint()
        self.moved()

    def action_end(self, direction: int) -> None:
        if not self.document:
            return
        last = len(self.document) - 1
        inward = range(last, max(-1, last - 50), -1) if direction > 0 else range(min(last + 1, 50))
        self.cursor = next((at for at in inward if self.document[at].key is not None), inward[0])
        self.top = Position(last, len(self.lines_of(last)) - 1) if direction > 0 else Position()
        self._repaint()
        self.moved()

    def render_lines(self, crop: Region) -> list[Strip]:
        self.on_resize()
        self._paper = self.rich_style
        return super().render_lines(crop)

    def render_line(self, y: int) -> Strip:
        base, style_of, width = self._paper, self.app.span_style, self._extent.width
        if y >= len(self._painted):
            return Strip.blank(width, base)
        spans, bar, highlight, on_thumb = self._painted[y]
        paper = base + style_of(highlight)
        segments = self.app.segments([(bar, "key"), *spans], paper)
        thumb = Segment("▐" if on_thumb else " ", base + style_of("faint"))
        return Strip(
            [*Segment.adjust_line_length(segments, max(0, width - 1), paper), thumb], width
        )

    def get_content_height(self, container: Size, viewport: Size, width: int) -> int:
        height = 0
        for index in range(len(self.document)):
            height += len(self.document[index].draw(max(4, width - _GUTTERS)))
            if height > viewport.height:
                break
        return height

    def on_resize(self) -> None:
        if self._extent == self.size or not self.size:
            return
        was_in_view = any(at.item == self.cursor for at in self._window or ())
        self._extent, self._window = self.size, None
        lost = was_in_view and all(at.item != self.cursor for at in self.window)
        if self._reveal_when_sized or (lost and self.selects):
            self.reveal()
        self._repaint()
        self.post_message(self.Moved())

    def on_focus(self) -> None:
        self._repaint()

    def on_blur(self) -> None:
        self._repaint()

    def on_mouse_scroll_down(self, event: events.MouseScrollDown) -> None:
        event.stop()
        self.scroll_lines(3)

    def on_mouse_scroll_up(self, event: events.MouseScrollUp) -> None:
        event.stop()
        self.scroll_lines(-3)

    def on_click(self, event: events.Click) -> None:
        window, at = self.window, event.get_content_offset(self)
        if at is None or at.y >= len(window):
            return
        index = window[at.y].item
        if at.x == self._extent.width - 1 and self._thumb():
            self.go_to(at.y * len(self.document) // max(1, len(window) - 1))
        elif self.selects and self.document[index].key is not None:
            self.cursor = index
            self._repaint()
            self.moved()
            if event.chain == 2:
                self.app.simulate_key("enter")

    def _cursor_in(self, document: Document) -> int:
        """The chunks of a long text share a key, so the cursor keeps its place among them."""
        if (key := self.key) is None:
            return self.cursor
        was, now = self.document.find(key), document.find(key)
        if was is None or now is None:
            return self.cursor
        return document.find(key, now + self.cursor - was) or now

    def _shifted(self, position: Position, lines: int) -> Position:
        index, number = position.item, position.line + lines
        while number < 0 and index > 0:
            index -= 1
            number += len(self.lines_of(index))
        while number >= len(self.lines_of(index)) and index < len(self.document) - 1:
            number -= len(self.lines_of(index))
            index += 1
        return Position(index, max(0, min(number, len(self.lines_of(index)) - 1)))

    def _thumb(self) -> range:
        if not (window := self.window):
            return range(0)

        def share(index: int, number: int) -> float:
            return (index + number / len(self.lines_of(index))) / len(self.document)

        start, end = share(*window[0]), share(window[-1].item, window[-1].line + 1)
        if start == 0 and end == 1:
            return range(0)
        size = max(1, min(len(window) - 1, round((end - start) * len(window))))
        first = round(start / (1 - (end - start)) * (len(window) - size))
        return range(first, first + size)

    def _repaint(self) -> None:
        """Work out every line, and send to the terminal only those that differ."""
        self._window = None
        window, before, thumb = self.window, self._painted, self._thumb()
        current = self.key if self.selects else None
        keys = {index: self.document[index].key for index in {at.item for at in window}}
        focused = bool(window) and self.screen.focused is self
        self._painted = []
        for y, (index, number) in enumerate(window):
            lines, bar, highlight = self.lines_of(index), " ", ""
            if current is not None and keys[index] == current:
                bar = "▌" if focused else "▏"
                if len(lines) <= 2 and index == self.cursor:
                    highlight = "cursor" if focused else "resting"
            self._painted.append(_Painted(lines[number], bar, highlight, y in thumb))
        pairs = enumerate(zip_longest(before, self._painted))
        if changed := [y for y, (was, now) in pairs if was != now]:
            self.refresh(*(Region(0, y, self._extent.width, 1) for y in changed))
