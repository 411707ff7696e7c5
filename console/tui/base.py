"""What every widget may ask of the application: its colours, its keyboard, and a line to say."""

from __future__ import annotations

import asyncio
import os
from collections.abc import Awaitable, Callable, Hashable, Iterable, Sequence
from contextlib import suppress
from itertools import groupby
from operator import itemgetter
from typing import Any, ClassVar, Final

from rich.segment import Segment
from rich.style import Style
from rich.text import Text
from textual import events, getters, on
from textual.app import App
from textual.binding import Binding
from textual.containers import Vertical
from textual.filter import ANSIToTruecolor, LineFilter
from textual.message import Message
from textual.reactive import Reactive
from textual.strip import Strip
from textual.theme import Theme
from textual.widget import Widget

from pausepoint.console.render.lines import Line, plain
from pausepoint.console.review.errors import explain
from pausepoint.console.tui.keys import Keyboard, caught_up, spelled

DARK: Final = Theme(
    "pausepoint-dark",
    primary="#79b0f5", secondary="#62c6c9", accent="#c39df2",
    warning="#ecb85e", error="#f4808a", success="#8ccf7e",
    foreground="#d9dde6", background="#15181f", surface="#222732", panel="#1b1f28",
    variables={"line": "#3b4252", "dim": "#8b919d", "footer-key-foreground": "#79b0f5"},
)  # fmt: skip
LIGHT: Final = Theme(
    "pausepoint-light",
    primary="#1a5fc4", secondary="#0b7377", accent="#7b3fc4",
    warning="#955c00", error="#c22a3a", success="#23732f",
    foreground="#22262e", background="#fbfaf7", surface="#e9e8e3", panel="#f4f3ee",
    dark=False, variables={"line": "#c3c5c9", "dim": "#676a70", "footer-key-foreground": "#1a5fc4"},
)  # fmt: skip

_THEMES: Final = {DARK.name: DARK, LIGHT.name: LIGHT}
_SPAN_STYLES: Final = (
    "key", "data", "human", "ok", "warn", "bad", "dim", "faint", "added", "removed", "match",
    "cursor", "resting", "marked",
)  # fmt: skip

_BRIEFLY: Final = 0.3


def _first_theme() -> str:
    on_white = os.environ.get("COLORFGBG", "").rpartition(";")[2] in ("7", "15")
    wanted = os.environ.get("PAUSEPOINT_THEME", "light" if on_white else "dark")
    return LIGHT.name if wanted.strip().lower() == "light" else DARK.name


class Say(Message):
    """Asks for a sentence in the status line. `style` is a span's."""

    def __init__(self, sentence: str, style: str = "ok") -> None:
        super().__init__()
        self.sentence, self.style = sentence, style


class BaseApp(App[None], inherit_css=False):
    """Textual's own stylesheet for an app is slow to parse, and styles only modes we lack."""

    COMPONENT_CLASSES: ClassVar[set[str]] = {f"span--{name}" for name in _SPAN_STYLES}
    # Assigning it in `__init__` would work out all colours, and parse the stylesheet, twice.
    theme: Reactive[str] = Reactive(_first_theme)

    def __init__(self) -> None:
        super().__init__()
        self.keyboard = Keyboard(self)
        self.unsent: dict[Hashable, Any] = {}
        """What was typed into dialogs that were then closed, for when they are opened again."""
        self._span_styles: dict[str, Style] = {}
        self.animation_level = "none"

    @property
    def available_themes(self) -> dict[str, Theme]:
        return _THEMES

    def get_line_filters(self) -> Sequence[LineFilter]:
        """No ANSI colour is ever drawn, so no line needs to be searched for one."""
        filters = super().get_line_filters()
        return [each for each in filters if not isinstance(each, ANSIToTruecolor)]

    def get_key_display(self, binding: Binding) -> str:
        return binding.key_display or spelled(binding.key)

    def refresh_css(self, animate: bool = True) -> None:
        super().refresh_css(animate)
        self._span_styles.clear()

    async def on_event(self, event: events.Event) -> None:
        typed = isinstance(event, events.Key | events.Paste) and not event.is_forwarded
        if typed and isinstance(event, events.Key):
            self.keyboard.note(event)
        await super().on_event(event)
        if typed and (field := self.focused) and field.check_consume_key("a", "a"):
            # Text waits in the field's own queue, where the next key's binding would overtake it.
            await caught_up(field)

    def span_style(self, names: str) -> Style:
        """The look that the stylesheet gives to a span's style names."""
        if (style := self._span_styles.get(names)) is None:
            style = Style.combine(map(self._named_style, ("none", *names.split())))
            self._span_styles[names] = style
        return style

    def segments(self, line: Line, paper: Style) -> list[Segment]:
        """Each costs an escape code and a turn in the compositor, so like spans are joined."""
        runs = groupby((span for span in line if span[0]), itemgetter(1))
        return [Segment(plain(run), paper + self.span_style(names)) for names, run in runs]

    def text_of(self, lines: Iterable[Line]) -> Text:
        texts = (
            Text.assemble(*((words, self.span_style(names)) for words, names in line))
            for line in lines
        )
        return Text("\n", no_wrap=True, end="").join(texts)

    def _named_style(self, name: str) -> Style:
        if name not in _SPAN_STYLES:
            return Style.parse(name)
        styles = self.get_component_styles(f"span--{name}")
        paper = self.styles.background + styles.background
        return styles.text_style + Style.from_color(
            (paper + styles.color).rich_color if styles.has_rule("color") else None,
            paper.rich_color if styles.has_rule("background") else None,
        )


class Caption(Widget):
    """A few lines that do not scroll, drawn for the width that they get."""

    app = getters.app(BaseApp)

    def __init__(self, draw: Callable[[int], list[Line]], id: str | None = None) -> None:
        super().__init__(id=id)
        self._draw = draw
        self._drawn: list[Line] = []

    def render_line(self, y: int) -> Strip:
        self._drawn = self._draw(self.size.width)
        line, paper = self._drawn[y] if y < len(self._drawn) else [], self.rich_style
        return Strip(self.app.segments(line, paper)).adjust_cell_length(self.size.width, paper)

    def get_content_height(self, container: Any, viewport: Any, width: int) -> int:
        return len(self._draw(width))

    def redraw(self) -> None:
        if (lines := self._draw(self.size.width)) != self._drawn:
            self.refresh(layout=len(lines) != len(self._drawn))


class Frame(Vertical):
    """A pane's border, which lights up while the focus is inside."""

    app = getters.app(BaseApp)

    @on(events.DescendantFocus)
    @on(events.DescendantBlur)
    def _light_up(self) -> None:
        # `:focus-within` would restyle everything inside, at each switch of tab.
        self.set_class(self.has_focus_within, "-active", update=False)
        self.app.stylesheet.update_nodes([self])


def in_background(widget: Widget, job: Callable[[], Awaitable[object]]) -> asyncio.Event:
    """Run `job` in a worker. If it fails, the status line says why. The event marks its end."""
    ended = asyncio.Event()

    async def reporting() -> None:
        try:
            await job()
        except Exception as error:
            widget.post_message(Say(explain(error), "bad"))
        finally:
            ended.set()

    if widget.is_attached:
        widget.run_worker(reporting())
    return ended


async def briefly(widget: Widget, job: Callable[[], Awaitable[object]]) -> None:
    """Run an action's `job` in the background, and hold the next key back for a moment.

    So a key acts on what the one before it brought up, and yet a slow source blocks nothing.
    """
    with suppress(TimeoutError):
        await asyncio.wait_for(in_background(widget, job).wait(), _BRIEFLY)
