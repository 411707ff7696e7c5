"""The one scrolling view that every list, tree and diff is drawn in.

Its position is an item and a line within it, so nothing out of view is ever measured.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable
from itertools import zip_longest
from typing import Final

from rich.segment import Segment
from rich.style import Style
from textual import events
from textual.geometry import Region, Size
from textual.strip import Strip
from textual.widget import Widget

from pausepoint.console.tui.ink import Line, Span, style_of, wrap
from pausepoint.console.tui.items import Document, Item

_CACHED_ITEMS: Final = 400
_GUTTERS: Final = 3
"""The cursor's bar on the left; a space and the scroll bar on the right."""
_LOOKAHEAD: Final = 2
_TALLEST_DIALOG: Final = 100


class Rows(Widget):
    ALLOW_SELECT = False

    def __init__(self, id: str | None = None, *, selects: bool = True) -> None:
        super().__init__(id=id)
        self.document = Document()
        self.cursor = 0
        self.selects = selects
        self.active = False
        self.moved: Callable[[], object] = lambda: None
        self.chosen: Callable[[], object] = lambda: None
        self.clicked: Callable[[], object] = lambda: None
        self.top = (0, 0)
        self._drawn: dict[tuple[int, int], list[Line]] = {}
        self._window: list[tuple[int, int]] | None = None
        self._reveal_when_sized = False
        self._extent = Size(0, 0)
        self._base = (Style(), True)
        self._painted: list[tuple[Line, Span, str, bool]] = []

    @property
    def item(self) -> Item | None:
        return self.document[self.cursor] if self.cursor < len(self.document) else None

    @property
    def key(self) -> Hashable:
        return item.key if (item := self.item) else None

    def show(
        self, document: Document, cursor: int | None = None, top: tuple[int, int] | None = None
    ) -> None:
        """Show other items. Without `cursor`, the selected one stays selected, and in its place."""
        if cursor is None:
            found = None if self.key is None else document.find(self.key, self.cursor)
            cursor = self.cursor if found is None else found
        if top is None:
            top = (self.top[0] + cursor - self.cursor, self.top[1]) if self.top[0] else self.top
        last = max(0, len(document) - 1)
        self.document, self.cursor = document, min(cursor, last)
        self.top = top if 0 <= top[0] <= last else (max(0, min(top[0], last)), 0)
        self.redraw()

    def redraw(self) -> None:
        self._drawn.clear()
        self._repaint()

    def activate(self, active: bool) -> None:
        self.active = active
        self._repaint()

    def go_to(self, index: int) -> None:
        self.cursor = max(0, min(index, len(self.document) - 1))
        self.reveal()
        self.moved()

    def reveal(self) -> None:
        """Scroll the cursor's item into view, with the start of what follows it."""
        self._reveal_when_sized = not self._extent.height
        if self.document and self._extent.height:
            if (self.cursor, 0) <= self.top:
                self.top = (self.cursor, 0)
                if self.cursor and self.document[self.cursor - 1].key is None:
                    self.top = self._shifted(self.top, -1)
            else:
                bottom = (self.cursor, len(self._lines(self.cursor)) - 1)
                lowest = self._shifted(self._shifted(bottom, _LOOKAHEAD), 1 - self._extent.height)
                self.top = max(self.top, min(lowest, (self.cursor, 0)))
        self._repaint()

    def in_view(self, wanted: Callable[[Hashable], bool]) -> bool:
        """Whether the items whose keys are wanted are on the screen, from first to last line."""
        window = self._view()
        if not any(wanted(self.document[index].key) for index, _ in window):
            return False
        beyond = (self._shifted(window[0], -1), self._shifted(window[-1], 1))
        return not any(at not in window and wanted(self.document[at[0]].key) for at in beyond)

    def navigate(self, key: str) -> bool:
        """Act on a key, if it is one that moves."""
        if not self.document:
            return False
        page = max(1, self._extent.height - 1)
        steps = {"j": 1, "down": 1, "k": -1, "up": -1}
        pages = {"pagedown": page, "pageup": -page, "ctrl+d": page // 2, "ctrl+u": -page // 2}
        if key in steps:
            self._step(steps[key])
        elif key in pages:
            self._page(pages[key])
        elif key in ("g", "home", "G", "end"):
            self._to_end(1 if key in ("G", "end") else -1)
        else:
            return False
        return True

    def scroll_by(self, lines: int) -> None:
        if self.document:
            self.top = self._shifted(self.top, lines)
            self._repaint()

    def render_lines(self, crop: Region) -> list[Strip]:
        if self._extent != self.size:
            self._resized()
        self._base = (self.rich_style, self.app.current_theme.dark)
        return super().render_lines(crop)

    def render_line(self, y: int) -> Strip:
        (base, dark), width = self._base, self._extent.width
        if y >= len(self._painted):
            return Strip.blank(width, base)
        spans, bar, highlight, on_thumb = self._painted[y]
        paper = base + style_of(highlight, dark)
        segments = [
            Segment(text, paper + style_of(style, dark)) for text, style in (bar, *spans) if text
        ]
        thumb = Segment("▐" if on_thumb else " ", base + style_of("faint", dark))
        return Strip(
            [*Segment.adjust_line_length(segments, max(0, width - 1), paper), thumb], width
        )

    def get_content_height(self, container: Size, viewport: Size, width: int) -> int:
        height = 0
        for index in range(len(self.document)):
            height += len(self.document[index].draw(width - _GUTTERS))
            if height > _TALLEST_DIALOG:
                break
        return height

    def on_resize(self) -> None:
        if self._extent != self.size:
            self._resized()

    def on_mouse_scroll_down(self, event: events.MouseScrollDown) -> None:
        event.stop()
        self.scroll_by(3)

    def on_mouse_scroll_up(self, event: events.MouseScrollUp) -> None:
        event.stop()
        self.scroll_by(-3)

    def on_click(self, event: events.Click) -> None:
        self.clicked()
        window, at = self._view(), event.get_content_offset(self)
        if at is None or at.y >= len(window):
            return
        index = window[at.y][0]
        if at.x == self._extent.width - 1 and self._thumb(window):
            self.go_to(at.y * len(self.document) // max(1, len(window) - 1))
        elif self.selects and self.document[index].key is not None:
            self.cursor = index
            self._repaint()
            self.moved()
            if event.chain == 2:
                self.chosen()

    def _step(self, direction: int) -> None:
        """To the next item, but first through whatever is out of view on the way to it."""
        window, current = self._view(), self.key
        if not window:
            return
        edge = window[-1 if direction > 0 else 0]
        ahead = self._shifted(edge, 3 * direction)
        first, last = window[0][0], window[-1][0]
        start = self.cursor + direction
        if not first <= self.cursor <= last:
            start = first if direction > 0 else last
        for index in range(start, ahead[0] + direction, direction) if self.selects else ():
            if self.document[index].key not in (None, current):
                if direction < 0 and len(self._lines(index)) > self._extent.height:
                    self.cursor = index
                    self.moved()
                    break
                self.go_to(index)
                return
        self.scroll_by(direction * (3 if self.selects else 1))

    def _page(self, lines: int) -> None:
        before = self._view()
        self.scroll_by(lines)
        if self._view() == before:
            self._to_end(1 if lines > 0 else -1)
            return
        row = next((y for y, (index, _) in enumerate(before) if index == self.cursor), 0)
        for index, _ in self._view()[row:]:
            if self.document[index].key is not None:
                self.cursor = index
                self.moved()
                return

    def _to_end(self, direction: int) -> None:
        last = len(self.document) - 1
        inward = range(last, max(-1, last - 50), -1) if direction > 0 else range(min(last + 1, 50))
        self.cursor = next((at for at in inward if self.document[at].key is not None), inward[0])
        self.top = (last, len(self._lines(last)) - 1) if direction > 0 else (0, 0)
        self._repaint()
        self.moved()

    def _lines(self, index: int) -> list[Line]:
        place = (index, self._extent.width)
        if place not in self._drawn:
            if len(self._drawn) > _CACHED_ITEMS:
                self._drawn.clear()
            width = max(4, place[1] - _GUTTERS)
            try:
                self._drawn[place] = self.document[index].draw(width) or [[]]
            except Exception as error:  # One odd value must not close the console on every run.
                self._drawn[place] = wrap([(f"Cannot be shown: {error!r}", "bad")], width)
        return self._drawn[place]

    def _shifted(self, position: tuple[int, int], lines: int) -> tuple[int, int]:
        index, number = position[0], position[1] + lines
        while number < 0 and index > 0:
            index -= 1
            number += len(self._lines(index))
        while number >= len(self._lines(index)) and index < len(self.document) - 1:
            number -= len(self._lines(index))
            index += 1
        return index, max(0, min(number, len(self._lines(index)) - 1))

    def _view(self) -> list[tuple[int, int]]:
        """The item and the line within it, for each line on the screen."""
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

    def _thumb(self, window: list[tuple[int, int]]) -> range:
        def share(index: int, number: int) -> float:
            return (index + number / len(self._lines(index))) / len(self.document)

        start, end = share(*window[0]), share(window[-1][0], window[-1][1] + 1)
        if start == 0 and end == 1:
            return range(0)
        size = max(1, min(len(window) - 1, round((end - start) * len(window))))
        first = round(start / (1 - (end - start)) * (len(window) - size))
        return range(first, first + size)

    def _resized(self) -> None:
        was_in_view = any(index == self.cursor for index, _ in self._window or ())
        self._extent, self._window = self.size, None
        lost = was_in_view and all(index != self.cursor for index, _ in self._view())
        if self._reveal_when_sized or (lost and self.selects):
            self.reveal()
        self._repaint()

    def _repaint(self) -> None:
        """Work out every line, and send to the terminal only those that differ."""
        self._window = None
        window, before = self._view(), self._painted
        thumb, current = self._thumb(window) if window else (), self.key if self.selects else None
        keys = {index: self.document[index].key for index in {index for index, _ in window}}
        self._painted = []
        for y, (index, number) in enumerate(window):
            lines = self._lines(index)
            bar, highlight = (" ", ""), ""
            if current is not None and keys[index] == current:
                bar = ("▌" if self.active else "▏", "key")
                if len(lines) <= 2 and index == self.cursor:
                    highlight = "cursor" if self.active else "resting"
            self._painted.append((lines[number], bar, highlight, y in thumb))
        changed = [
            y for y, pair in enumerate(zip_longest(before, self._painted)) if pair[0] != pair[1]
        ]
        if changed:
            self.refresh(*(Region(0, y, self._extent.width, 1) for y in changed))
