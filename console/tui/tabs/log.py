"""The Log tab: who decided what, and what a run is doing now."""

from __future__ import annotations

import asyncio
from collections.abc import Hashable, Iterator
from itertools import islice
from typing import Final

from pausepoint.console.render import log
from pausepoint.console.render.document import BLANK, Block, Document, heading, more, text
from pausepoint.console.render.keys import Entry
from pausepoint.console.render.status import tally
from pausepoint.console.review.log import with_answers, with_values
from pausepoint.console.review.runs import Event, stray_output
from pausepoint.console.tui.reading import Reading
from pausepoint.console.tui.tabs.tab import ThreadTab
from pausepoint.engine.checkpoint.threads import Decision

_PAGE: Final = 100
_REFRESH: Final = 0.1


class LogTab(ThreadTab):
    HINTS = ("enter", "x", "a", "full_stop", "slash", "y")

    def forget(self) -> None:
        super().forget()
        self._decisions: list[Decision] = []
        self._fetched: object = None
        self._transcripts: object = None

    def on_mount(self) -> None:
        self.set_interval(_REFRESH, self._follow_run)

    async def fetch(self, reading: Reading) -> bool:
        wanted = (reading, set(self.toggled), bool(self.search_text))
        if self._fetched == wanted:
            return False
        self._decisions = await asyncio.to_thread(self._read, *wanted)
        self._fetched = wanted
        return True

    def start(self, reading: Reading, document: Document) -> None:
        self.action_end(1)

    def rebuild(self) -> None:
        at_end = self.cursor >= len(self.document) - 1
        super().rebuild()
        if at_end:
            self.action_end(1)

    def blocks(self, reading: Reading) -> Iterator[Block]:
        yield heading("Decisions")
        if len(self._decisions) == self._wanted():
            yield more("earlier decisions", self._wanted())
        if not self._decisions:
            yield text(("None yet.", "dim"))
        for decision in self._decisions:
            yield from log.entry(decision, self.shown_as)
        if printed := stray_output.events:
            yield from (BLANK, heading("Printed outside any run"), log.events(printed, "stray"))
        title, events = self._run(reading)
        if events:
            yield from (BLANK, heading(title), log.events(events))

    def _run(self, reading: Reading) -> tuple[str, list[Event]]:
        thread = reading.view.thread
        run = self.backend.runs.get(thread.thread_id)
        if run and not run.finished:
            return "Cancelling…" if run.cancelled else "Running", run.events
        if run and thread.status != "running":
            return "Last run", run.events
        # Of a run in another process, only what it has stored is known.
        steps = [each for each in reversed(reading.trail) if each.source == "loop" and each.nodes]
        events = [Event(each.ts, "finish", tally(each.nodes), _wrote(each.keys)) for each in steps]
        if thread.status == "running":
            events.append(Event(thread.updated_at, "start", tally(thread.next), ""))
            return "Running in another process", events
        if thread.status == "failed" and thread.failure:
            failure = f"{thread.failure.type}: {thread.failure.message}"
            events.append(Event(thread.updated_at, "error", thread.failure.node or "", failure))
        return "Latest steps", events

    def _wanted(self) -> int:
        """Each time that the earlier decisions were opened, their key was the number shown."""
        return _PAGE + max((key for key in self.toggled if isinstance(key, int)), default=0)

    def _read(self, reading: Reading, opened: set[Hashable], whole: bool) -> list[Decision]:
        entries = self.backend.decisions(reading.view.thread_id, values=whole)
        entries = islice(entries, self._wanted())
        if whole:
            return [*entries][::-1]
        return [
            with_values(self.backend, each)
            if Entry(each.number) in opened
            else with_answers(self.backend, each)
            for each in entries
        ][::-1]

    def _follow_run(self) -> None:
        if self.reading and self.display and self._placed:
            run = self.backend.runs.get(self.reading.view.thread_id)
            now = (run and (run, run.version, run.finished, run.cancelled), stray_output.version)
            if now != self._transcripts:
                self._transcripts = now
                self.rebuild()


def _wrote(keys: tuple[str, ...]) -> str:
    return f"wrote {', '.join(keys) or 'nothing'}"
