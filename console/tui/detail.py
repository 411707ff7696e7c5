"""The pane that shows the selected thread: a header, and one of five tabs."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable, Coroutine, Iterator
from operator import attrgetter
from typing import Any, Final

from textual.app import ComposeResult
from textual.widget import Widget

from pausepoint.console.desk import (
    START,
    Desk,
    DeskError,
    DisconnectedError,
    Frame,
    Review,
    explain,
    node_name,
)
from pausepoint.console.text import age
from pausepoint.console.tui.bar import Bar
from pausepoint.console.tui.inbox import STATUS_MARKS
from pausepoint.console.tui.ink import Line, fit, joined, spread, width_of
from pausepoint.console.tui.items import BLANK, Block, Document, text
from pausepoint.console.tui.keys import DOUBLED
from pausepoint.console.tui.rows import Rows
from pausepoint.console.tui.tabs.graph import GraphTab
from pausepoint.console.tui.tabs.history import HistoryTab
from pausepoint.console.tui.tabs.log import LogTab
from pausepoint.console.tui.tabs.review import ReviewTab
from pausepoint.console.tui.tabs.state import StateTab
from pausepoint.console.tui.tabs.tab import Reading, Tab, standing, tally

_LOOK: Final = attrgetter("revision", "status", "graph")
"""A LangGraph thread learns its graph, at the same revision, once the graphs are loaded."""


class Detail(Widget):
    def __init__(self, desk: Desk, spawn: Callable[[Coroutine[Any, Any, Any]], object]) -> None:
        super().__init__(id="detail")
        self.desk = desk
        self.thread_id: str | None = None
        """The thread to show. `reading` follows as soon as it has been read."""
        self.reading: Reading | None = None
        self.drawn_at = float("inf")
        """When `reading` reached the screen, on the clock of key events."""
        self.news_unread = False
        self.acting_on: str | None = None
        """While set, changes to this thread are the reviewer's own, and no news."""
        self.tab_number = 0
        self.filtered = False
        self.changed: Callable[[], object] = lambda: None
        self.rows = Rows("body")
        self.rows.moved = self._moved
        self.preview = Rows("preview", selects=False)
        self.preview.display = False
        self.header = Bar(self._draw_header, "header")
        self._spawn = spawn
        self._problem = ""
        self._dwell = 0.0
        self._loading = asyncio.Lock()
        self.tabs = self._new_tabs()
        self._shown: Tab | None = None

    def compose(self) -> ComposeResult:
        yield from (self.header, self.rows, self.preview)

    @property
    def tab(self) -> Tab:
        return self.tabs[self.tab_number]

    @property
    def state(self) -> StateTab:
        return self.tabs[1]

    @property
    def history(self) -> HistoryTab:
        return self.tabs[2]

    def read_first(self, thread_id: str | None) -> None:
        self.thread_id = thread_id
        self._take(*self._read(thread_id, None))

    def request(self) -> None:
        self._spawn(self.load())

    async def load(self, check: bool = False, *, since: Review | None = None) -> None:
        """Bring the pane up to date. `check` asks the database whether the thread has moved.

        With `since`, what has changed from that review on is shown as news.
        """
        async with self._loading:
            thread_id, reading = self.thread_id, self.reading
            if check or since or thread_id != (reading and reading.review.thread_id):
                fresh = await asyncio.to_thread(self._read, thread_id, since)
                if thread_id != self.thread_id:
                    return
                if fresh[0] is not reading or fresh[0] is None:
                    self._take(*fresh)
            tab, reading = self.tab, self.reading
            fetches = reading and type(tab).fetch is not Tab.fetch
            try:
                fetched = reading and fetches and await asyncio.to_thread(tab.fetch, reading)
            except Exception as error:
                self._shown, self.preview.display = None, False
                self.rows.show(Document([text((explain(error), "bad"))]), 0, (0, 0))
                return
            if tab is self.tab and (fetched or self._shown is not tab):
                self.rebuild()
            if tab is self.history and self.preview.document is not self.history.preview:
                self.preview.show(self.history.preview, 0, (0, 0))
            if tab is self.history and self.history.query and not self.history.complete:
                self.request()

    async def switch(self, number: int) -> None:
        self.tab_number = number
        await self.load()
        self.changed()

    def rebuild(self) -> None:
        """Draw the tab again from what it has read."""
        tab, reading, rows = self.tab, self.reading, self.rows
        if self._shown is not None and self._shown.place is not None and rows.key is not None:
            self._shown.place = (rows.key, rows.cursor, rows.top)
        following = rows.cursor >= len(rows.document) - 1 and self._shown is tab
        self._shown = tab
        self.preview.display = tab is self.history and reading is not None
        if reading is None:
            rows.show(Document(self._nothing_to_show()), 0, (0, 0))
        elif tab.place is None or (following and isinstance(tab, LogTab)):
            document = Document(tab.blocks(reading))
            rows.show(document, tab.first(reading, document), (0, 0))
            tab.place = (rows.key, rows.cursor, rows.top)
            if isinstance(tab, LogTab):
                rows.navigate("G")
            elif isinstance(tab, GraphTab):
                rows.reveal()
        else:
            document, (key, cursor, top) = Document(tab.blocks(reading)), tab.place
            found = tab.locate(document, key, cursor)
            moved = 0 if found is None else found - cursor
            rows.show(document, cursor + moved, (top[0] + moved, top[1]) if top[0] else top)
        if tab is self.history and (step := self.history.wanted_step):
            self.history.wanted_step = None
            at = tab.locate(rows.document, step, 0) or 0
            rows.show(rows.document, at, (max(0, at - 3), 0))
        self._moved()
        self.header.redraw()
        self.changed()

    def start_over(self, tab: Tab) -> None:
        """Forget a tab's place, so that it is next shown from its start."""
        tab.place = None
        if self._shown is tab:
            self._shown = None

    async def selected_frame(self, ns: str = "") -> Frame:
        """The checkpoint that an action is about: the selected one, else the head of `ns`."""
        if self.reading is None:
            raise DeskError("No run is selected.")
        entry = {self.history: self.history.selected, self.state: self.state.visiting}.get(self.tab)
        place = (entry.ns, entry.id) if entry else (ns, None)
        return await asyncio.to_thread(self.desk.frame, self.reading.review, *place)

    def _new_tabs(self) -> tuple[ReviewTab, StateTab, HistoryTab, GraphTab, LogTab]:
        desk, more = self.desk, self.request
        return (
            ReviewTab(desk, more),
            StateTab(desk, more),
            HistoryTab(desk, more),
            GraphTab(desk, more),
            LogTab(desk, more),
        )

    def _read(self, thread_id: str | None, since: Review | None) -> tuple[Reading | None, str]:
        old = self.reading if self.reading and self.reading.review.thread_id == thread_id else None
        if thread_id is None:
            return None, ""
        try:
            if since and since.thread_id == thread_id:
                return Reading.of(self.desk, thread_id, since), ""
            was = old.review.thread if old else None
            now = self.desk.reader.get_thread(thread_id) if old else None
            if was and now and _LOOK(was) == _LOOK(now):
                return old, ""
            since = None
            if old and self.acting_on != thread_id:
                since = old.news_since or (
                    None if old.review.thread.status == "running" else old.review
                )
            return Reading.of(self.desk, thread_id, since), ""
        except DisconnectedError:
            raise
        except Exception as error:
            return None, explain(error)

    def _take(self, reading: Reading | None, problem: str) -> None:
        old, self.reading, self._problem = self.reading, reading, problem
        was, now = (each.review if each else None for each in (old, reading))
        if (was and was.thread_id) != (now and now.thread_id):
            self.tabs, self._shown = self._new_tabs(), None
        if (was and (was.thread_id, was.revision)) != (now and (now.thread_id, now.revision)):
            self.drawn_at = float("inf")
            # A run that stops at a pause must not meet a key that was meant for something else.
            self._dwell = (
                DOUBLED
                if was and now and was.thread_id == now.thread_id and was.thread.status == "running"
                else 0.0
            )
            self.news_unread = bool(reading and reading.news)
            self.start_over(self.tabs[0])
            if self.is_mounted and self.screen.is_active:
                self.call_after_refresh(self.mark_drawn, reading)
        if self.tab_number == 0 or reading is None:
            self.rebuild()
        else:
            self._shown = self._shown if self._shown is self.tab else None
            self.header.redraw()

    def mark_drawn(self, reading: Reading | None) -> None:
        if reading and self.reading and reading.review.revision == self.reading.review.revision:
            self.drawn_at = min(self.drawn_at, time.monotonic() + self._dwell)

    def _moved(self) -> None:
        history = self.history
        if self._shown is history and self.rows.cursor < len(history.rows):
            entry = history.rows[self.rows.cursor].entry
            if entry != history.selected:
                history.selected = entry
                self.request()

    def _nothing_to_show(self) -> Iterator[Block]:
        if self._problem:
            yield text(("This thread cannot be shown.", "bad bold"))
            yield text((self._problem, ""))
        elif self.filtered:
            yield text(
                ("No run matches the filter. ", ""), ("esc", "key bold"), (" clears it.", "")
            )
        else:
            yield from (text(("No runs yet.", "bold")), BLANK)
            if self.desk.has_graphs:
                yield from (text(("Press ", ""), ("n", "key bold"), (" to start one.", "")), BLANK)
            yield text(("Start one from a shell, and it appears here:", ""))
            yield text(
                ("pausepoint run --graph app.py:graph --input '{…}'", "data"), margin=("  ", "")
            )
            yield from (
                BLANK,
                text(("To see the runs that your app has stored, name its database:", "")),
                text(("pausepoint --db checkpoints.sqlite", "data"), margin=("  ", "")),
                BLANK,
                text(("Or look around with ", ""), ("pausepoint demo", "data"), (".", "")),
            )

    def _draw_header(self, width: int) -> list[Line]:
        if self.reading is None:
            return [[]]
        thread = self.reading.review.thread
        mark, colour = STATUS_MARKS[thread.status]
        title = [(thread.thread_id, "bold"), (f"  {mark} {standing(thread)}", colour)]
        facts = [thread.graph or "", f"step {thread.step}", age(time.time() - thread.updated_at)]
        while facts and width_of(title) + width_of(joined((fact, "") for fact in facts)) >= width:
            facts = facts[1:]
        first = (
            spread(title, joined((fact, "dim") for fact in facts), width)
            if facts
            else fit(title, width)
        )
        second = self._draw_trail(self.reading, width)
        if self.tab is self.history and self.history.query:
            found = [(self.history.progress(), "dim")]
            second = spread([("/ ", "dim"), (self.history.query, "key")], found, width)
        return [first, second, [("─" * width, "faint")]]

    def _draw_trail(self, reading: Reading, width: int) -> Line:
        """The path so far, what is pending, and what is sure to follow that."""
        thread, arrow = reading.review.thread, (" → ", "dim")
        steps = [entry for entry in reversed(reading.trail) if entry.source == "loop"]
        past = [
            ("START", "dim") if entry.nodes in ((), (START,)) else (f"{tally(entry.nodes)} ✓", "ok")
            for entry in steps
        ]
        pending = reading.review.head.next
        now = (f"▶ {tally(pending)}", "warn bold") if pending else ("END", "bold")
        ahead: list[str] = []
        node = pending[0] if len(set(pending)) == 1 and thread.shape else None
        while node and thread.shape and len(ahead) < 4:
            edges = [edge for edge in thread.shape["edges"] if edge[0] == node]
            if edges:
                either = " | " if any(edge[2] for edge in edges) else ", "
                ahead.append(either.join(node_name(edge[1]) for edge in edges))
            node = edges[0][1] if len(edges) == 1 and not edges[0][2] else None
        cut = bool(reading.trail and reading.trail[-1].parent_id)
        while True:
            parts = [("…" * cut, "dim"), *past, now, *((each, "dim") for each in ahead)]
            line = joined(parts, arrow)
            if width_of(line) <= width or not past:
                return fit(line, width)
            if len(ahead) > 1:
                ahead.pop()
            else:
                past, cut = past[1:], True
