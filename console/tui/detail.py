"""The pane that shows the selected thread: a header, and one of five tabs."""

from __future__ import annotations

import asyncio
import time
from collections.abc import AsyncIterator, Collection, Hashable, Iterator
from contextlib import asynccontextmanager, suppress
from importlib import import_module
from typing import TYPE_CHECKING, ClassVar, Final

from textual.app import ComposeResult
from textual.binding import BindingType
from textual.content import Content
from textual.message import Message
from textual.widget import Widget

from pausepoint.console.render import thread
from pausepoint.console.render.document import BLANK, Block, text
from pausepoint.console.render.keys import Part
from pausepoint.console.render.lines import Line, fit, width_of
from pausepoint.console.review.backend import Backend
from pausepoint.console.review.errors import RequestError, explain
from pausepoint.console.review.history import last_writes
from pausepoint.console.review.inbox import short_id
from pausepoint.console.review.requests import Place
from pausepoint.console.review.runs import Run
from pausepoint.console.review.views import ThreadView
from pausepoint.console.tui.base import Caption, Frame, briefly, in_background
from pausepoint.console.tui.keys import DOUBLED, bind
from pausepoint.console.tui.reading import Reading
from pausepoint.console.tui.tabs.review import ReviewTab
from pausepoint.console.tui.tabs.tab import ThreadTab
from pausepoint.console.tui.trail import trail
from pausepoint.engine.checkpoint.records import HistoryEntry
from pausepoint.engine.errors import DisconnectedError

if TYPE_CHECKING:
    from textual.widgets import Tabs

TABS: Final = ("review", "state", "history", "graph", "log")
_MOVING: Final = ("running", "queued")


class Detail(Frame):
    BINDINGS: ClassVar[list[BindingType]] = [
        bind("enter", "turn('state')", "state"),
        bind("escape", "turn('history')", "history"),
    ]

    class Changed(Message):
        """Another thread, revision or tab is shown."""

    def __init__(self, backend: Backend) -> None:
        super().__init__()
        self.backend = backend
        self.thread_id: str | None = None
        """The thread to show. `reading` follows as soon as it has been read."""
        self.reading: Reading | None = None
        self.drawn_at = float("inf")
        """When `reading` reached the screen, on the clock of key events."""
        self.news_unread = False
        self.tab_name = "review"
        self._tabs: dict[str, ThreadTab] = {"review": ReviewTab(backend)}
        """Each is made when it is first opened."""
        self._slot = Widget(id="tab-bar")
        self._bar: Tabs | None = None
        self._trail = Caption(self._draw_trail)
        self._placeholder: list[Block] = []
        self._filtered = False
        self._dwell = 0.0
        self._loading = asyncio.Lock()

    def compose(self) -> ComposeResult:
        yield from (self._trail, self._slot, self.tab)

    @property
    def tab(self) -> ThreadTab:
        return self._tabs[self.tab_name]

    @property
    def running_here(self) -> Run | None:
        run = self.backend.runs.get(self.thread_id or "")
        return run if run and not run.finished else None

    @property
    def view(self) -> ThreadView | None:
        return self.reading.view if self.reading else None

    def place(self, ns: str = "") -> Place:
        """The checkpoint that an action is about: the selected one, else the head of `ns`."""
        entry = self.tab.checkpoint
        if entry is None or (self.view and entry.id == self.view.head.id):
            return Place(ns)
        return Place(entry.ns, entry.id)

    def shows(self, calls: Collection[Hashable]) -> bool:
        """Whether these calls are on the screen with all their arguments."""
        return self.display and isinstance(self.tab, ReviewTab) and self.tab.shows(calls)

    async def finish_first_screen(self) -> None:
        from textual.widgets import Tab, Tabs

        labels = (Tab(f"{number} {name.title()}", id=name) for number, name in enumerate(TABS, 1))
        bar = Tabs(*labels, active=self.tab_name)
        bar.can_focus = False
        await self._slot.mount(bar)
        self._bar, bar.active = bar, self.tab_name
        self._tabs["review"].action_raw(False)

    def read_first(self, thread_id: str | None) -> None:
        """Fill the first screen, before there is a screen to keep responsive."""
        self.thread_id = thread_id
        # Importing the Markdown parser takes longer than drawing the screen, so it comes after.
        self.tab.action_raw(True)
        self._take(self._read(thread_id, None))

    def select(self, thread_id: str | None, filtered: bool) -> None:
        if (thread_id, filtered) != (self.thread_id, self._filtered):
            self.thread_id, self._filtered = thread_id, filtered
            in_background(self, self.load)

    async def load(self, *, afresh: bool = False) -> None:
        """Show the selected thread. `afresh` reads it again although it is shown already."""
        async with self._loading:
            view = self.view
            if afresh or view is None or view.thread_id != self.thread_id:
                since = None
                if self.reading and view and view.thread_id == self.thread_id:
                    at_rest = view.thread.status not in _MOVING
                    since = self.reading.news_since or (view if at_rest else None)
                await self._load(since)
        await self.tab.load()

    async def follow(self) -> None:
        """Read the thread again if it has moved on."""
        if self.thread_id and (view := self.view):
            row = await asyncio.to_thread(self.backend.get_row, self.thread_id)
            if row and (row.revision, row.status) == (view.revision, view.thread.status):
                return
        await self.load(afresh=True)

    @asynccontextmanager
    async def own_change(self) -> AsyncIterator[None]:
        """What the block does to the thread is the reviewer's own doing, and so no news."""
        async with self._loading:
            since = self.view
            try:
                yield
                since = None
            finally:
                # Losing the source now must not make a stored decision look as if it had failed.
                with suppress(DisconnectedError):
                    await self._load(since)
        await self.tab.load()

    async def open(self, name: str, at: HistoryEntry | None = None, *, focus: bool = True) -> None:
        """Switch to a tab and, with `at`, to a checkpoint in it."""
        if name not in self._tabs:
            self._tabs[name] = _tab_class(name)(self.backend)
            self._tabs[name].frame.display = False
            await self.mount(self._tabs[name].frame)
        was, self.tab_name = self.tab, name
        self.tab.frame.display = True
        if focus or self.screen.focused is was:
            self.screen.set_focus(self.tab)
        was.frame.display = was is self.tab
        if self._bar:
            with self.prevent(self._bar.TabActivated):
                self._bar.active = name
        if self.reading:
            self.tab.take(self.reading)
        else:
            self.tab.clear(self._placeholder)
        if at or was is not self.tab:
            self.tab.visit(at)
        await self.load()
        self.post_message(self.Changed())

    async def go_to_writer(self) -> None:
        part, view = self.tab.key, self.view
        if not (view and isinstance(part, Part) and isinstance(part.scope, str)):
            raise RequestError("Select a value in Review or State first.")
        at = self.place(part.scope)
        state = await asyncio.to_thread(self.backend.get_state, view.thread_id, at)
        writers = await asyncio.to_thread(last_writes, self.backend, view.thread_id, state)
        if part.path[0] not in writers:
            raise RequestError(f"No step wrote {part.path[0]!r}.")
        await self.open("history", writers[part.path[0]])

    async def toggle_internals(self) -> None:
        await self.open("state")
        await self.tab.run_action("toggle_internals")

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        """History and State lead to each other, at the selected checkpoint."""
        at_checkpoint = self.tab.checkpoint is not None and parameters != (self.tab_name,)
        return at_checkpoint and not (self.tab_name == "state" and self.tab.search_text)

    async def action_turn(self, name: str) -> None:
        await briefly(
            self, lambda: self.open(name, self.tab.checkpoint if name == "state" else None)
        )

    def mark_drawn(self, reading: Reading | None) -> None:
        if reading and self.view and reading.view.revision == self.view.revision:
            self.drawn_at = min(self.drawn_at, time.monotonic() + self._dwell)

    def redraw_ages(self) -> None:
        self.redraw_header()
        self._tabs["review"].rebuild()

    def redraw_header(self) -> None:
        """The parts of the headline that the top border has no room for go to the bottom one."""
        view, room = self.view, (self.outer_size.width or self.app.size.width // 2) - 6
        above: Line = thread.headline(view) if view else []
        below: Line = []
        while len(above) > 1 and width_of(above) > room:
            above, below = above[:-2], [above[-1], above[-2], *below]
        if view:
            below += [(f"{short_id(view.thread_id)} · step {view.thread.step}", "")]
        self.border_title, self.border_subtitle = (
            Content.from_rich_text(self.app.text_of([fit(each, room)])) for each in (above, below)
        )
        self._trail.redraw()

    def on_mount(self) -> None:
        self.app.theme_changed_signal.subscribe(self, lambda theme: self.redraw_header())

    def on_resize(self) -> None:
        self.redraw_header()

    def on_tabs_tab_activated(self, event: Tabs.TabActivated) -> None:
        name = event.tab.id or ""
        if name == event.tabs.active != self.tab_name:
            in_background(self, lambda: self.open(name))

    async def _load(self, since: ThreadView | None) -> None:
        thread_id = self.thread_id
        found = await asyncio.to_thread(self._read, thread_id, since)
        if thread_id == self.thread_id:
            self._take(found)

    def _read(self, thread_id: str | None, since: ThreadView | None) -> Reading | list[Block]:
        """The thread, or what to show in its place."""
        if thread_id is None:
            return list(_no_thread(self._filtered, self.backend.source.lacks))
        try:
            since = since if since and since.thread_id == thread_id else None
            return Reading(self.backend, thread_id, since)
        except DisconnectedError:
            raise
        except Exception as error:
            return [text(("This thread cannot be shown.", "bad bold")), text((explain(error), ""))]

    def _take(self, found: Reading | list[Block]) -> None:
        was = self.view
        if isinstance(found, Reading):
            self.reading, now = found, found.view
            self.tab.take(found)
            same_thread = was is not None and was.thread_id == now.thread_id
            if not (was and same_thread and (was.revision, was.void) == (now.revision, now.void)):
                # A run that stops at a pause must not meet a key that was meant for something else.
                moved = was and same_thread and was.thread.status in _MOVING
                self.drawn_at, self._dwell = float("inf"), DOUBLED if moved else 0.0
                self.news_unread = bool(found.news)
                if self.screen.is_active:
                    self.call_after_refresh(self.mark_drawn, found)
        else:
            self.reading, self._placeholder = None, found
            self.tab.clear(found)
        self.redraw_header()
        self.post_message(self.Changed())

    def _draw_trail(self, width: int) -> list[Line]:
        reading = self.reading
        return [trail(reading.view, reading.trail, width) if reading else []]


def _tab_class(name: str) -> type[ThreadTab]:
    """A tab is imported when it is first opened, so that the first screen does not wait for it."""
    found: type[ThreadTab] = getattr(
        import_module(f"pausepoint.console.tui.tabs.{name}"), f"{name.title()}Tab"
    )
    return found


def _no_thread(filtered: bool, lacks: tuple[str, ...]) -> Iterator[Block]:
    if filtered:
        yield text(("No run matches the filter. ", ""), ("escape", "key bold"), (" clears it.", ""))
        return
    yield from (text(("No runs yet.", "bold")), BLANK)
    for sentence in lacks:
        yield from (text((sentence, "warn")), BLANK)
    for purpose, command in (
        (
            "Press n to start one, or from a shell:",
            "run --graph app.py:graph --input '{…}'",
        ),
        ("To see the runs that your app has stored, name its database:", "--db checkpoints.sqlite"),
        ("To look around:", "demo"),
    ):
        yield text((purpose, ""))
        yield from (text((f"pausepoint {command}", "data"), margin=("  ", "")), BLANK)
