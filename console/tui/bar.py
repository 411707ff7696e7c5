"""A few lines that do not scroll: a header, a caption, the keys at the bottom."""

from __future__ import annotations

from collections.abc import Callable

from rich.segment import Segment
from textual import events
from textual.geometry import Size
from textual.strip import Strip
from textual.widget import Widget

from pausepoint.console.tui.ink import Line, style_of, width_of


class Bar(Widget):
    """A span whose style ends in `@name` can be clicked."""

    ALLOW_SELECT = False

    def __init__(self, draw: Callable[[int], list[Line]], id: str | None = None) -> None:
        super().__init__(id=id)
        self._draw = draw
        self._drawn: tuple[int, list[Line]] = (0, [])
        self.clicked: Callable[[str], object] = lambda name: None

    def redraw(self) -> None:
        width, before = self._drawn
        if width:
            self._drawn = (width, self._draw(width))
        if self._drawn[1] != before or not width:
            self.refresh(layout=len(self._drawn[1]) != len(before) or not width)

    def get_content_height(self, container: Size, viewport: Size, width: int) -> int:
        return len(self._lines(width))

    def render_line(self, y: int) -> Strip:
        lines, base, dark = (
            self._lines(self.size.width),
            self.rich_style,
            self.app.current_theme.dark,
        )
        spans = lines[y] if y < len(lines) else ()
        line = Strip(
            Segment(text, base + style_of(style.partition("@")[0], dark)) for text, style in spans
        )
        return line.adjust_cell_length(self.size.width, base)

    def on_click(self, event: events.Click) -> None:
        lines, at = self._drawn[1], event.get_content_offset(self)
        reached = 0
        for span in lines[at.y] if at is not None and at.y < len(lines) else ():
            reached += width_of([span])
            if at is not None and reached > at.x:
                if name := span[1].partition("@")[2]:
                    self.clicked(name)
                return

    def _lines(self, width: int) -> list[Line]:
        if self._drawn[0] != width:
            self._drawn = (width, self._draw(width))
        return self._drawn[1]
