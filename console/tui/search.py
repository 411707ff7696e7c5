"""The line in which a filter or a search is typed, and the panes that take one."""

from __future__ import annotations

import asyncio
from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import BindingType
from textual.containers import VerticalGroup
from textual.events import Paste
from textual.suggester import Suggester
from textual.widgets import Input

from pausepoint.console.render.lines import Line, fit, joined, wrap
from pausepoint.console.review.errors import explain
from pausepoint.console.tui.base import Caption, briefly
from pausepoint.console.tui.keys import bind, in_order
from pausepoint.console.tui.pane import Pane


class SearchInput(Input, inherit_bindings=False):
    BINDINGS: ClassVar[list[BindingType]] = [
        each for each in in_order(Input.BINDINGS) if each.key != "enter"
    ]

    def on_paste(self, event: Paste) -> None:
        event.text = " ".join(event.text.splitlines())  # `Input` would keep only the first line.


class Completer(Suggester):
    """Completes the last word."""

    def __init__(self) -> None:
        super().__init__(use_cache=False, case_sensitive=True)
        self.words: list[str] = []

    def fitting(self, typed: str) -> list[str]:
        start = typed.rpartition(" ")[2].lower()
        found = [word for word in self.words if word.lower().startswith(start)]
        # Until a term's name is whole, its many values would crowd out the other names.
        named = (word if ":" in start else "".join(word.partition(":")[:2]) for word in found)
        return [word for word in dict.fromkeys(named) if len(word) > len(start)]

    def completed(self, typed: str) -> str:
        before, gap, start = typed.rpartition(" ")
        return before + gap + next(iter(self.fitting(typed)), start)

    async def get_suggestion(self, value: str) -> str | None:
        return None if value.endswith(" ") else self.completed(value)


class SearchBar(VerticalGroup):
    """It narrows its pane as the text is typed, and gives the focus back when it closes."""

    BINDINGS: ClassVar[list[BindingType]] = [
        bind("enter", "keep", "keep"),
        bind("tab", "complete", "complete"),
        bind("down", "next(1)", "next"),
        bind("up", "next(-1)"),
        bind("escape", "clear", "clear"),
    ]

    def __init__(self, pane: Pane) -> None:
        super().__init__()
        self._pane = pane
        self._completer = Completer()
        self._input = SearchInput(compact=True, suggester=self._completer, select_on_focus=False)
        self._input.cursor_blink = False
        self._hint = Caption(self._draw_hint)
        self._problem = ""
        self._applying = asyncio.Lock()

    def compose(self) -> ComposeResult:
        yield from (self._hint, self._input)

    async def open(self, pane: Pane) -> None:
        self._pane, self._problem, self._completer.words = pane, "", []
        with self.prevent(Input.Changed):
            self._input.value = pane.search_text
        self._input.placeholder, self.display = pane.SEARCH_EXAMPLE, True
        self._input.action_end()
        self.screen.set_focus(self._input)
        await briefly(self, self._read_words)

    async def on_input_changed(self, event: Input.Changed) -> None:
        self._hint.redraw()
        # A term whose name is still being typed would count as text, and match nothing.
        typed = self._input.value
        whole = typed.rpartition(" ")[0] if self._completer.fitting(typed) else typed
        if self.screen.focused is self._input and event.value == typed:
            await briefly(self, lambda: self._apply(whole))

    def on_descendant_blur(self) -> None:
        self.display = self.screen.focused is self._input or not self.app.app_focus

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return bool(self._completer.words) if action == "complete" else True

    def action_complete(self) -> None:
        self._input.value = self._completer.completed(self._input.value)
        self._input.action_end()

    def action_next(self, direction: int) -> None:
        self._pane.action_match(direction)

    async def action_keep(self) -> None:
        await briefly(self, lambda: self._apply(self._input.value))
        if not self._problem:
            self.screen.set_focus(self._pane)

    async def action_clear(self) -> None:
        self._input.value = ""
        await self.action_keep()

    async def _read_words(self) -> None:
        self._completer.words = await asyncio.to_thread(self._pane.search_words)
        self._hint.redraw()
        self.refresh_bindings()

    async def _apply(self, typed: str) -> None:
        async with self._applying:
            try:
                if typed.strip() != self._pane.search_text or self._problem:
                    await self._pane.search(typed.strip())
                self._problem = ""
            except Exception as error:
                self._problem = explain(error)
        self._hint.redraw()

    def _draw_hint(self, width: int) -> list[Line]:
        words = self._completer.fitting(self._input.value)
        if self._problem:
            return wrap([(self._problem, "bad")], width)[:3]
        offered = joined(((word, "data") for word in words), ("  ", ""))
        title, remark = f"{self._pane.SEARCH_TITLE}  ", self._pane.search_remark()
        return [fit([(title, "key bold"), (remark, "warn"), *offered], width)]
