"""The main screen: the two panes, kept up to date, with every key routed in the order typed."""

from __future__ import annotations

import asyncio
import threading
import time
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any, Final

from textual import events
from textual.app import ComposeResult
from textual.containers import Horizontal
from textual.content import Content
from textual.screen import Screen

from pausepoint.console.desk import (
    Desk,
    DisconnectedError,
    Run,
    StorageError,
    explain,
    stray_output,
)
from pausepoint.console.tui.actions import Actions
from pausepoint.console.tui.detail import Detail
from pausepoint.console.tui.inbox import Inbox
from pausepoint.console.tui.keys import BY_KEY, typed_key
from pausepoint.console.tui.rows import Rows
from pausepoint.console.tui.status import Status
from pausepoint.console.tui.tabs.log import LogTab
from pausepoint.console.tui.tabs.tab import Tab

_POLL: Final = 0.25
_RECHECK: Final = 1.0
"""A process that dies changes nothing in the database, so running threads are looked at again."""
_AGES: Final = 10.0
_INDEXING_SLICE: Final = 0.02


class Console(Screen[None], inherit_bindings=False):
    AUTO_FOCUS = ""

    def __init__(self, desk: Desk) -> None:
        super().__init__()
        self.desk = desk
        self.inbox = Inbox(desk, self.spawn)
        self.detail = Detail(desk, self.spawn)
        self.status = Status(desk, self._hints)
        self.actions = Actions(self)
        self.pane: Rows = self.inbox.rows
        self.say = self.status.say
        self._token: object = None
        self._tab_titles = ""
        self._announced: set[Run] = set()
        self._log_version: object = None

    def compose(self) -> ComposeResult:
        yield Horizontal(self.inbox, self.detail)
        yield self.status

    def _read_first(self) -> None:
        self.status.indexing = self.desk.catch_up(_INDEXING_SLICE)
        self._token = self.desk.reader.change_token()
        self.inbox.read_first()
        self.detail.read_first(self.inbox.selected and self.inbox.selected.thread_id)

    def on_mount(self) -> None:
        try:
            self._read_first()
        except StorageError as error:
            self.status.trouble = str(error)
        self.inbox.border_title = "Inbox"
        self.inbox.selection_changed = self._follow_selection
        self.inbox.rows.clicked = lambda: self.focus_pane(self.inbox.rows)
        self.inbox.rows.chosen = self.detail.rows.clicked = lambda: self.focus_pane(
            self.detail.rows
        )
        self.detail.rows.chosen = lambda: self.press("enter")
        self.detail.changed = self._redraw_frame
        self.status.clicked = self.press
        self.focus_pane(self.inbox.rows)
        self.call_after_refresh(self._after_first_screen)

    def on_screen_resume(self) -> None:
        # What was read while a dialog covered it is seen only now.
        self.call_after_refresh(self.detail.mark_drawn, self.detail.reading)

    def on_key(self, event: events.Key) -> None:
        event.stop()
        event.prevent_default()
        self.press(typed_key(event), event.time)

    def on_paste(self, event: events.Paste) -> None:
        if self.status.typing:
            self.actions.type_filter(" ".join(event.text.split()), pasted=True)

    def press(self, key: str, at: float | None = None) -> None:
        self.status.key_pressed()
        if self.status.typing:
            self.actions.type_filter(key)
        elif key in BY_KEY:
            self.actions.perform(BY_KEY[key].action, key, time.monotonic() if at is None else at)

    def action_tab(self, number: int) -> None:
        self.press(str(number))

    def spawn(self, work: Coroutine[Any, Any, Any]) -> None:
        """Do something in the background. If it fails, the status line says why."""
        if self.is_attached:
            self.run_worker(self._reporting(work))
        else:
            work.close()

    def focus_pane(self, rows: Rows) -> None:
        self.pane = rows
        if rows is self.inbox.rows:
            self.inbox.display = True
        for pane in (self.inbox, self.detail):
            pane.set_class(pane.rows is rows, "-active")
            pane.rows.activate(pane.rows is rows)
        self._redraw_frame()

    async def go_to(self, thread_id: str) -> None:
        self.detail.tab_number = 0
        await self.inbox.reload(thread_id)
        await self.detail.load(check=True)

    async def move_on(self, decided: str, following: str | None, verb: str) -> None:
        self.say(f"{verb} {decided}.")
        if self.detail.thread_id == decided:
            await self.go_to(following or decided)

    def _follow_selection(self) -> None:
        self.detail.thread_id = self.inbox.selected and self.inbox.selected.thread_id
        self.detail.request()

    def _after_first_screen(self) -> None:
        self.detail.mark_drawn(self.detail.reading)
        self.spawn(self._watch_database())
        self.set_interval(0.1, self._watch_runs)
        self.set_interval(_AGES, self._redraw_ages)
        if self.desk.has_graphs and not self.desk.read_only:
            # A daemon, so that quitting never waits for an import that hangs.
            threading.Thread(
                target=self._load_graphs, args=(asyncio.get_running_loop(),), daemon=True
            ).start()

    def _load_graphs(self, loop: asyncio.AbstractEventLoop) -> None:
        problem = ""
        try:
            self.desk.graphs.load()
        except Exception as error:
            problem = explain(error)
        with suppress(RuntimeError):  # The console has closed meanwhile.
            loop.call_soon_threadsafe(self._graphs_loaded, problem)

    def _graphs_loaded(self, problem: str) -> None:
        if problem:
            self.status.graph_trouble = True
            self.say(problem, "bad")

    async def _watch_database(self) -> None:
        checked = time.monotonic()
        while True:
            await asyncio.sleep(0.01 if self.status.indexing else _POLL)
            try:
                self.status.indexing, token = await asyncio.to_thread(self._poll)
                due = self.inbox.counts.get("running") and time.monotonic() - checked > _RECHECK
                if token != self._token or due or self.status.trouble:
                    await self.inbox.reload()
                    await self.detail.load(check=True)
                    self._token, checked = token, time.monotonic()
                self.status.trouble = ""
            except Exception as error:
                lost = "Disconnected, retrying… " if isinstance(error, DisconnectedError) else ""
                self.status.trouble, self.status.indexing = f"{lost}{explain(error)}", None

    def _poll(self) -> tuple[tuple[int, int] | None, object]:
        return self.desk.catch_up(5 * _INDEXING_SLICE), self.desk.reader.change_token()

    def _watch_runs(self) -> None:
        runs = self.desk.runs
        ended = {run for run in runs.values() if run.finished}
        for run in ended - self._announced:
            if run.error:
                why = explain(run.error).partition("\n")[0]
                self.say(f"{run.thread_id} failed: {why}", "bad")
        self._announced = ended
        if isinstance(self.detail.tab, LogTab):
            shown = runs.get(self.detail.thread_id or "")
            version = (
                shown and (shown, shown.version, shown.finished, shown.cancelled),
                stray_output.version,
            )
            if version != self._log_version:
                self._log_version = version
                self.detail.rebuild()
        self.status.redraw()

    async def _reporting(self, work: Coroutine[Any, Any, Any]) -> None:
        try:
            await work
        except Exception as error:
            self.say(explain(error), "bad")

    def _redraw_ages(self) -> None:
        self.inbox.redraw()
        self.detail.header.redraw()

    def _redraw_frame(self) -> None:
        def label(number: int, tab: Tab) -> str:
            look = "b reverse $primary" if tab is self.detail.tab else "not b $text-muted"
            return f"[@click=screen.tab({number})][{look}] {number} {tab.title} [/][/]"

        title = "".join(label(number, tab) for number, tab in enumerate(self.detail.tabs, 1))
        if title != self._tab_titles:
            self._tab_titles, self.detail.border_title = title, Content.from_markup(title)
        self.status.redraw()

    def _hints(self) -> list[tuple[str, str]]:
        reading = self.detail.reading
        in_detail = self.pane is self.detail.rows
        keys = self.detail.tab.hints if in_detail else ("a", "r", "e", "s", "f", "n", "/", "space")
        labels = {key: BY_KEY[key].label for key in (keys if reading else ("n", "/"))}
        if in_detail and self.detail.tab is self.detail.history:
            labels |= {"/": "search", "enter": "state", "f": "replay/branch"}
        if reading and reading.review.thread.status != "running":
            labels.pop("x", None)
        if reading and "a" in labels:
            status, asks = reading.review.thread.status, reading.review.open
            if status in ("done", "rejected", "running"):
                labels = {"x": "cancel"} if status == "running" else {}
                labels |= {key: BY_KEY[key].label for key in keys if key not in "ars.x"}
            elif status not in ("paused", "unfinished"):
                labels["a"] = "retry"
            elif asks and not asks[0].calls:
                labels["a"] = "answer"
            elif asks and in_detail:
                labels = {"a": "approve", "r": "reject", "enter": "decide each"} | labels
        if marked := len(self.inbox.marked):
            labels = {
                "a": f"approve {marked:,}",
                "r": f"reject {marked:,}",
                "space": "mark",
                "escape": "unmark",
            }
        if self.desk.read_only or not self.desk.has_graphs or self.status.graph_trouble:
            labels = {key: label for key, label in labels.items() if key not in tuple("areEsfn.bx")}
        return [*labels.items(), ("tab", "pane"), ("q", "quit"), ("?", "help")]
