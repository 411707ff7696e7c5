"""Dialogs. One that takes text stays open until its action succeeds, so no text is lost."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, ClassVar, TypeAlias

from textual import events
from textual.app import ComposeResult
from textual.containers import Vertical
from textual.content import Content
from textual.screen import ModalScreen, Screen

from pausepoint.console.desk import ConflictError, explain
from pausepoint.console.text import visible
from pausepoint.console.tui.bar import Bar
from pausepoint.console.tui.ink import Line, fit, wrap
from pausepoint.console.tui.items import Block, Document, Item
from pausepoint.console.tui.keys import DOUBLED, REPEAT_GAP, hint_line, typed_key
from pausepoint.console.tui.rows import Rows

About: TypeAlias = Callable[[], Iterable[Block]]
Submit: TypeAlias = Callable[[], Awaitable[bool | None]]
"""Acts on a dialog's contents. Returning False, or raising, leaves the dialog open."""


class Dialog(ModalScreen[bool]):
    """Something to read, confirmed with enter."""

    AUTO_FOCUS = ""
    CSS_PATH = Path(__file__).with_name("dialogs.tcss")
    submit_keys: ClassVar[tuple[str, ...]] = ("enter", "ctrl+s")
    selects: ClassVar[bool] = False

    def __init__(
        self,
        title: str,
        about: About,
        verb: str | None = "confirm",
        *,
        large: bool = False,
        consequential: bool = False,
    ) -> None:
        super().__init__(classes="-large" if large else "")
        self.heading, self.about, self.verb = title, about, verb
        self.submit: Submit | None = None
        self.recover: Callable[[], Awaitable[list[Block]]] | None = None
        """After a conflict: reads the thread again, and returns what changed."""
        self.consequential = consequential
        """Confirming runs nodes, so an enter that is being held down does not count."""
        self.problem = ""
        self.rows = Rows("about", selects=self.selects)
        self.rows.active = True
        self.rows.chosen = lambda: self.press(self.submit_keys[0])
        self._news: list[Block] = []
        self._footer = Bar(self._draw_footer, "dialog-keys")
        self._footer.clicked = self.press
        self._working = False
        self._entered_at = 0.0
        self._drawn_at = float("inf")

    def compose(self) -> ComposeResult:
        with Vertical(id="dialog") as box:
            box.border_title = Content(visible(self.heading, one_line=True))
            yield self.rows
            yield from self.inputs()
            yield self._footer

    def inputs(self) -> ComposeResult:
        yield from ()

    def hints(self) -> list[tuple[str, str]]:
        if self.verb is None:
            return [("escape", "close"), ("j", "scroll")]
        return [(self.submit_keys[0], self.verb), ("escape", "cancel")]

    def on_mount(self) -> None:
        self.redraw()

    def redraw(self) -> None:
        self.rows.show(Document([*self._news, *self.about()]))
        self.rows.display = bool(self.rows.document)
        self.rows.refresh(layout=True)
        self._footer.redraw()

    def on_key(self, event: events.Key) -> None:
        # A key that was already on its way must not confirm what nobody has seen.
        early = event.time < self._drawn_at and event.key in self.submit_keys
        repeated = False
        if event.key == "enter" and self.guards_enter():
            repeated, self._entered_at = event.time - self._entered_at < REPEAT_GAP, event.time
            if not (early or repeated or self._working):
                self.start(self._submit_unless_held(event.time))
        if early or repeated or self.press(typed_key(event)):
            event.stop()
            event.prevent_default()

    def guards_enter(self) -> bool:
        return self.consequential

    def press(self, key: str) -> bool:
        if self._working or not self.is_active:
            return True
        if key == "escape" or (self.verb is None and key in ("q", "?", "enter")):
            self.dismiss(False)
        elif key in self.submit_keys:
            self.start(self._submit())
        else:
            return (self.focused is None or key.startswith("page")) and self.rows.navigate(key)
        return True

    def start(self, work: Awaitable[object]) -> None:
        """Do something that may fail, and show the failure here."""
        self._working = True
        self.run_worker(self._attempt(work))

    def refuse(self, error: Exception) -> None:
        self.problem = explain(error)

    async def ask(self, host: Screen[Any]) -> bool:
        """Open, and wait until it is confirmed or cancelled."""
        answer: asyncio.Future[bool | None] = asyncio.get_running_loop().create_future()
        host.app.push_screen(self, answer.set_result)
        return bool(await asyncio.shield(answer))

    async def _submit(self) -> None:
        if self.submit is None or await self.submit() is not False:
            # Dismissing closes whatever is on top, which may be the question whether to quit.
            while not self.is_active and self in self.app.screen_stack:
                await asyncio.sleep(REPEAT_GAP)
            if self.is_active:
                self.dismiss(True)

    async def _submit_unless_held(self, at: float) -> None:
        await asyncio.sleep(REPEAT_GAP)
        if self._entered_at == at:
            await self._submit()

    async def _attempt(self, work: Awaitable[object]) -> None:
        self.problem = ""
        try:
            await work
        except Exception as error:
            self.refuse(error)
            if isinstance(error, ConflictError) and self.recover:
                self._news = await self.recover()
                self.rows.top = (0, 0)
                self._drawn_at = time.monotonic() + DOUBLED
        self._working = False
        if self.is_attached:
            self.redraw()

    def _draw_footer(self, width: int) -> list[Line]:
        if self._drawn_at == float("inf"):
            self._drawn_at = time.monotonic()
        problem = wrap([(self.problem[:1_000], "bad bold")], width)[:5] if self.problem else []
        return [*(problem or [[]]), hint_line(self.hints(), width)]


class Picker(Dialog):
    """One of several options. Each is a label and a remark."""

    selects = True

    def __init__(self, title: str, options: Sequence[tuple[str, str]], start: int = 0) -> None:
        super().__init__(title, self._options, "choose")
        self.options = options
        self.rows.cursor = start

    def on_mount(self) -> None:
        self.call_after_refresh(self.rows.reveal)

    async def pick(self, host: Screen[Any]) -> int | None:
        return self.rows.cursor if await self.ask(host) else None

    def _options(self) -> Iterable[Block]:
        widest = min(32, max(len(label) for label, _ in self.options))
        for index, (label, remark) in enumerate(self.options):

            def draw(width: int, label: str = label, remark: str = remark) -> list[Line]:
                name = fit([(label, "bold")], widest + 2, pad=True)
                first, *rest = wrap([(remark, "dim")], width, (" " * (widest + 2), ""))
                return [[*name, *first[1:]], *rest]

            yield Item(draw, index)
