"""The main screen: it lays out the parts, and keeps them up to date with the source."""

from __future__ import annotations

import asyncio
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import replace
from functools import partial
from typing import Final

from textual import getters, work
from textual.app import ComposeResult
from textual.binding import ActiveBinding
from textual.screen import Screen

from pausepoint.console.render.inbox import Columns
from pausepoint.console.review.backend import Backend
from pausepoint.console.review.errors import explain
from pausepoint.console.review.runs import Run
from pausepoint.console.review.views import GraphInfo
from pausepoint.console.text import count
from pausepoint.console.tui.base import BaseApp, Say, in_background
from pausepoint.console.tui.detail import Detail
from pausepoint.console.tui.inbox import Inbox
from pausepoint.console.tui.keys import spelled
from pausepoint.console.tui.notices import Arrivals, setback
from pausepoint.console.tui.pane import Pane
from pausepoint.console.tui.status import StatusLine
from pausepoint.console.tui.workspace import Workspace
from pausepoint.engine.errors import DisconnectedError, PausepointError

_POLL: Final = 0.25
_RECHECK: Final = 1.0
"""A process that dies changes no data, so workers and running threads are looked at again."""
_AGES: Final = 10.0
_INDEXING_SLICE: Final = 0.02
_FIRST_KEYS: Final = ("R", "right_square_bracket")
"""They are shown only when they are needed."""
_LAST_KEYS: Final = ("q", "question_mark")


class MainScreen(Screen[None], inherit_bindings=False):
    app = getters.app(BaseApp)
    AUTO_FOCUS = "Inbox"
    BLANK = True

    def __init__(self, backend: Backend, columns: Columns) -> None:
        super().__init__()
        self.backend = backend
        self.inbox, self.detail = Inbox(backend, columns), Detail(backend)
        self.workspace = Workspace(self.inbox, self.detail)
        self.status = StatusLine(backend)
        self.arrivals = Arrivals(backend)
        self._arrived: list[float] = []
        """When each run came in that the reviewer has not been at the keyboard for."""
        self._has_tried_loading = False
        self._announced: set[Run] = set()

    @property
    def active_bindings(self) -> dict[str, ActiveBinding]:
        """In the footer's order. It shows as many of the focused pane's hints as fit."""
        bindings = super().active_bindings
        if not isinstance(self.focused, Pane):
            return bindings
        room, fitting = self.size.width, set()
        for key in (*_LAST_KEYS, *_FIRST_KEYS, *self.focused.HINTS):
            if key in bindings and (label := bindings[key].binding.description):
                room -= len(f" {spelled(key)} {label} ")
                fitting |= {key} if room >= 0 else set()
        order = dict.fromkeys((*_FIRST_KEYS, *self.focused.HINTS, *_LAST_KEYS, *bindings))
        for key, active in bindings.items():
            if active.binding.show and key not in fitting:
                bindings[key] = active._replace(binding=replace(active.binding, show=False))
        return {key: bindings[key] for key in order if key in bindings}

    def compose(self) -> ComposeResult:
        yield from (self.workspace, self.status)

    def on_mount(self) -> None:
        try:
            self.status.poll = self.backend.poll(_INDEXING_SLICE)
            self.inbox.read_first()
            self.detail.read_first(self.inbox.selected and self.inbox.selected.thread_id)
        except PausepointError as error:
            self.status.trouble = str(error)
        self.call_after_refresh(self._after_first_screen)

    def on_screen_resume(self) -> None:
        # What was read while a dialog covered it is seen only now.
        self.call_after_refresh(self.detail.mark_drawn, self.detail.reading)

    def on_resize(self) -> None:
        self.refresh_bindings()

    def on_say(self, message: Say) -> None:
        self.status.say(message.sentence, message.style)

    async def action_search(self) -> None:
        from pausepoint.console.tui.search import SearchBar

        if isinstance(pane := self.focused, Pane):
            if not self.query(SearchBar):
                await self.mount(SearchBar(pane), after=self.status)
            await self.query_one(SearchBar).open(pane)

    def action_to_inbox(self) -> None:
        self.workspace.action_to_inbox()

    def action_reload_code(self) -> None:
        self.status.say("Loading the code again…", "dim")
        in_background(self, lambda: self._load_graphs(reload=True))

    async def _after_first_screen(self) -> None:
        # The two bars are half of all the widgets. Their lines are kept free until now.
        from pausepoint.console.tui.footer import KeyFooter

        self.detail.mark_drawn(self.detail.reading)
        await self.detail.finish_first_screen()
        self.styles.padding = 0
        await self.mount(KeyFooter())
        self.refresh_bindings()
        self._watch_source()
        self.set_interval(0.1, self._watch_runs)
        self.set_interval(_AGES, self._redraw_ages)
        source = self.backend.source
        if source.lacks:
            self.status.say("This source cannot give everything: ? lists what it lacks.", "dim")
        if self.status.poll.code != "none" and (source.derives_statuses or not source.read_only):
            in_background(self, self._load_graphs)

    async def _load_graphs(self, reload: bool = False) -> None:
        try:
            graphs = await _in_daemon(lambda: self.backend.graphs(reload=reload))
        finally:
            self._has_tried_loading = True
            await self.detail.load(afresh=True)
        if reload:
            self.status.say(f"Loaded {count(len(graphs), 'graph')} afresh.")

    @work
    async def _watch_source(self) -> None:
        checked = 0.0
        while True:
            try:
                due = time.monotonic() - checked > _RECHECK
                checked = time.monotonic() if due else checked
                await self._catch_up(due)
                self.status.trouble = ""
            except Exception as error:
                lost = "Disconnected, retrying… " if isinstance(error, DisconnectedError) else ""
                self.status.trouble = f"{lost}{explain(error)}"
            await asyncio.sleep(
                0.01 if self.status.poll.indexing and not self.status.trouble else _POLL
            )

    async def _catch_up(self, due: bool) -> None:
        status, counts = self.status, self.inbox.listing.counts
        was, has_tried = status.poll, self._has_tried_loading
        poll = await asyncio.to_thread(self.backend.poll, 5 * _INDEXING_SLICE)
        if poll.code == "unloaded" and has_tried:
            poll = poll._replace(code="broken")
        workers = await asyncio.to_thread(self.backend.workers) if due else status.alive
        if poll.token != was.token or status.trouble or (due and counts.get("running")):
            await self.inbox.reload()
            await self.detail.follow()
        if (poll.code, poll.rules) != (was.code, was.rules) or workers != status.alive:
            await self.detail.load(afresh=True)
        if not poll.indexing and (poll != was or not self.arrivals.is_primed):
            await self._announce_arrivals()
        status.poll, status.alive = poll, workers
        status.queued = self.inbox.listing.counts.get("queued", 0)
        self.workspace.code = poll.code

    async def _announce_arrivals(self) -> None:
        if arrived := await asyncio.to_thread(self.arrivals.read):
            self._arrived += [time.monotonic()] * len(arrived)
            self.app.bell()
            self.status.say(f"{count(len(arrived), 'new run')} to review.", "key")

    def _watch_runs(self) -> None:
        ended = {run for run in self.backend.runs.values() if run.finished}
        # A flow that is under way has still to say what it did, and would hide the failure.
        ended &= self._announced if self.workspace.busy else ended
        for run in ended - self._announced:
            in_background(self, partial(self._announce_end, run))
        self._announced = ended
        self._arrived = [at for at in self._arrived if at > self.app.keyboard.last.at]
        new = f"({len(self._arrived)} new) " if self._arrived else ""
        self.app.title = f"{new}Pausepoint · {self.backend.source.label}"
        self.status.redraw()
        self.workspace.update_offers()

    async def _announce_end(self, run: Run) -> None:
        if sentence := await asyncio.to_thread(setback, self.backend, run):
            # Through the workspace, so that it follows what the flow had to say.
            self.workspace.post_message(Say(sentence, "bad" if run.error else "warn"))

    def _redraw_ages(self) -> None:
        self.inbox.redraw()
        self.detail.redraw_ages()


async def _in_daemon(call: Callable[[], list[GraphInfo]]) -> list[GraphInfo]:
    """Unlike a worker's thread, a daemon lets the reviewer quit while an import hangs."""
    result: Future[list[GraphInfo]] = Future()
    result.set_running_or_notify_cancel()

    def run() -> None:
        try:
            result.set_result(call())
        except Exception as error:
            result.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return await asyncio.wrap_future(result)
