"""The dialog that the others extend, and those that take no typing."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Awaitable, Callable, Hashable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar, Final, TypeAlias

from textual import getters, work
from textual.app import ComposeResult
from textual.binding import ActiveBinding, BindingType
from textual.containers import Vertical, VerticalGroup
from textual.content import Content
from textual.screen import ModalScreen
from textual.widgets import OptionList

from pausepoint.console.render.document import Block, Document
from pausepoint.console.render.lines import Line, fit, plain, spread, wrap
from pausepoint.console.review.errors import RequestError, explain
from pausepoint.console.text import count, visible
from pausepoint.console.tui.base import BaseApp, Caption
from pausepoint.console.tui.footer import KeyFooter
from pausepoint.console.tui.keys import DOUBLED, REPEAT_GAP, Press, bind
from pausepoint.console.tui.rows import Position, Rows

Submit: TypeAlias = Callable[[Any], Awaitable[bool | None]]
"""Acts on a dialog's value. Returning False, or raising, leaves the dialog open."""

_WIDEST_LABEL: Final = 32


class MovedOnError(RequestError):
    """The thread changed under an open dialog. `news` shows how."""

    def __init__(self, message: str, news: Iterable[Block]) -> None:
        super().__init__(message)
        self.news = list(news)


class Dialog(ModalScreen[bool]):
    """Something to read, confirmed with enter. It stays open until `submit` has succeeded."""

    app = getters.app(BaseApp)
    CSS_PATH = Path(__file__).with_name("dialogs.tcss")
    AUTO_FOCUS = "Rows"
    BINDINGS: ClassVar[list[BindingType]] = [
        bind("enter,ctrl+s", "submit", "confirm"),
        bind("escape", "cancel", "cancel"),
        bind("pagedown", "page(1)"),
        bind("pageup", "page(-1)"),
    ]

    def __init__(
        self,
        title: str,
        about: Iterable[Block] = (),
        verb: str = "confirm",
        submit: Submit | None = None,
        *,
        runs_nodes: bool = False,
    ) -> None:
        super().__init__()
        self.title, self.verb = visible(title, one_line=True), verb
        self.about = list(about)
        self.runs_nodes = runs_nodes
        """Confirming sets nodes going, so a key that is being held down does not count."""
        self._footer = KeyFooter()
        self.rows = Rows("about", selects=False)
        self.working = False
        self.drawn_at = float("inf")
        self.unseen: list[Hashable] = []
        """The keys of the tool calls that must come into view before it can be confirmed."""
        self._submit = submit
        self._news: list[Block] = []
        self._remark: Line = []

    @property
    def value(self) -> Any:
        return None

    @property
    def typing(self) -> Hashable:
        """What has been typed here, if anything."""
        return None

    @property
    def active_bindings(self) -> dict[str, ActiveBinding]:
        """With this dialog's own verb, which comes first in the footer as the way out is last."""
        order = {"submit": -1, "cancel": 1}
        bindings = super().active_bindings
        for key, active in bindings.items():
            if active.binding.action == "submit":
                bindings[key] = active._replace(
                    binding=replace(active.binding, description=self.verb)
                )
        return dict(sorted(bindings.items(), key=lambda each: order.get(each[1].binding.action, 0)))

    def compose(self) -> ComposeResult:
        with Vertical(id="dialog") as box:
            box.border_title = Content(self.title or "")
            yield self.rows
            with VerticalGroup(id="controls"):
                yield from self.controls()
                yield Caption(self._draw_remark, "remark")
                yield self._footer

    def controls(self) -> ComposeResult:
        yield from ()

    def on_mount(self) -> None:
        self.show(self.about)
        self.call_after_refresh(self._mark_drawn)

    def on_screen_suspend(self) -> None:
        self._footer.visible = False  # Its keys would show beside the next dialog's.

    def on_screen_resume(self) -> None:
        self._footer.visible = True

    def on_rows_moved(self) -> None:
        in_view = self.rows.keys_in_view()
        self.unseen = [key for key in self.unseen if key not in in_view]
        self.query_one("#remark", Caption).redraw()

    def show(self, about: Iterable[Block]) -> None:
        self.about = list(about)
        self.rows.show(Document([*self._news, *self.about]))
        self.set_class(not self.rows.document, "-bare")
        self.rows.refresh(layout=True)

    def scroll_to_key(self, key: Hashable) -> None:
        self.rows.go_to(self.rows.document.find(key) or 0, to_top=True)

    def remark(self, sentence: str, style: str = "bad bold") -> None:
        self._remark = [(sentence[:1_000], style)]
        self.query_one("#remark", Caption).redraw()

    def refuse(self, error: Exception) -> None:
        self.remark(explain(error))

    def guards_repeats(self) -> bool:
        return self.runs_nodes

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return self.rows.overflows if action == "page" else True

    def action_page(self, pages: int) -> None:
        self.rows.action_page(pages)

    def action_cancel(self) -> None:
        if not self.working:
            self.dismiss(False)

    def action_submit(self) -> None:
        press = self.app.keyboard.last
        # A key that was already on its way must not confirm what nobody has seen.
        if press.at >= self.drawn_at:
            self.start(lambda: self._submit_unless_held(press))

    def start(self, job: Callable[[], Awaitable[object]]) -> None:
        """Do one thing at a time, and show here why it failed."""
        if not self.working:
            self.working = True
            self._attempt(job)

    async def finish(self) -> None:
        if self.unseen:
            self.scroll_to_key(self.unseen[0])
            unseen = count(len(self.unseen), "call")
            self.remark(f"Nothing was sent: you had not seen {unseen}.", "warn")
        elif self._submit is None or await self._submit(self.value) is not False:
            # Dismissing closes whatever is on top, which may be the question whether to quit.
            while not self.is_active and self in self.app.screen_stack:
                await asyncio.sleep(REPEAT_GAP)
            if self.is_active:
                self.dismiss(True)

    async def _submit_unless_held(self, press: Press) -> None:
        if not (self.guards_repeats() and await self.app.keyboard.is_held(press)):
            await self.finish()

    @work
    async def _attempt(self, job: Callable[[], Awaitable[object]]) -> None:
        self.remark("")
        try:
            await job()
        except MovedOnError as error:
            self._news, self.rows.top = error.news, Position()
            self.drawn_at = time.monotonic() + DOUBLED
            self.show(self.about)
            self.refuse(error)
        except Exception as error:
            self.refuse(error)
        finally:
            self.working = False

    def _mark_drawn(self) -> None:
        self.drawn_at = time.monotonic()

    def _draw_remark(self, width: int) -> list[Line]:
        if self.rows.overflows and not plain(self._remark):
            return [spread([], [("pagedown and pageup scroll", "dim")], width)]
        return wrap(self._remark, width)[:5]


class Report(Dialog):
    """Something to read, with nothing to confirm."""

    BINDINGS: ClassVar[list[BindingType]] = [
        bind("escape", "cancel", "close"),
        bind("q,question_mark,enter,ctrl+s", "cancel"),
    ]


class Options(OptionList, inherit_bindings=False):
    BINDINGS: ClassVar[list[BindingType]] = [
        bind("j,down", "cursor_down"),
        bind("k,up", "cursor_up"),
        bind("g,home", "first"),
        bind("G,end", "last"),
        bind("pagedown", "page_down"),
        bind("pageup", "page_up"),
    ]


class Picker(Dialog):
    """One of several options. Each is a label and a remark."""

    AUTO_FOCUS = "Options"

    def __init__(self, title: str, options: Sequence[tuple[str, str]], start: int = 0) -> None:
        super().__init__(title, verb="choose")
        self._options, self._start = options, start
        self._list = Options(compact=True)

    @property
    def value(self) -> int:
        return self._list.highlighted or 0

    def controls(self) -> ComposeResult:
        yield self._list

    def on_mount(self) -> None:
        column = 2 + min(_WIDEST_LABEL, max(len(label) for label, _ in self._options))
        for label, remark in self._options:
            name = fit([(f" {label}", "bold")], column + 1, pad=True)
            first, *rest = wrap([(remark, "dim")], 68, (" " * (column + 1), ""))
            self._list.add_option(self.app.text_of([[*name, *first[1:]], *rest]))
        self._list.highlighted = self._start

    def on_option_list_option_selected(self) -> None:
        self.start(self.finish)
