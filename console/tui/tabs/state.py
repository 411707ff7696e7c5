"""The State tab: every channel of one checkpoint, with its versions."""

from __future__ import annotations

import asyncio
from collections.abc import Iterator

from pausepoint.console.render import state as render
from pausepoint.console.render.document import Block, heading, text
from pausepoint.console.render.keys import Subgraph
from pausepoint.console.render.status import path_name
from pausepoint.console.review.background import stored_state
from pausepoint.console.review.history import last_writes
from pausepoint.console.review.requests import Place
from pausepoint.console.review.views import State, ThreadView
from pausepoint.console.tui.reading import Reading
from pausepoint.console.tui.tabs.tab import ThreadTab
from pausepoint.engine.checkpoint.namespaces import node_path
from pausepoint.engine.checkpoint.records import HistoryEntry

_Written = tuple[State, dict[str, HistoryEntry]]
"""A state, and the step that last wrote each of its keys."""


class StateTab(ThreadTab):
    HINTS = ("e", "enter", "w", "i", "slash", "escape", "v", "d", "y")
    _internals = False

    def forget(self) -> None:
        super().forget()
        self._visiting: HistoryEntry | None = None
        self._states: dict[str, _Written] = {}
        self._fetched: object = None

    @property
    def checkpoint(self) -> HistoryEntry | None:
        return self._visiting

    def visit(self, entry: HistoryEntry | None) -> None:
        self._placed &= entry == self._visiting
        self._visiting = entry

    async def fetch(self, reading: Reading) -> bool:
        view, visiting = reading.view, self._visiting
        opened = {state.ns for state in view.held[:1]}
        inner = [ns for ns in view.subgraphs if (Subgraph(ns) in self.toggled) != (ns in opened)]
        places = [Place(visiting.ns, visiting.id)] if visiting else [Place(), *map(Place, inner)]
        if self._fetched == (reading, places):
            return False
        self._states = await asyncio.to_thread(self._read, view, places)
        self._fetched = (reading, places)
        return True

    def blocks(self, reading: Reading) -> Iterator[Block]:
        if visiting := self._visiting:
            place = path_name((*node_path(visiting.ns), f"step {visiting.step}"))
            remark = ("  escape returns · an edit branches", "dim")
            yield heading(f"At {place}", remark, style="human bold")
        yield from self._channels(visiting.ns if visiting else "")
        for ns in () if visiting else reading.view.subgraphs:
            title = f"{'▾' if ns in self._states else '▸'} In {path_name(node_path(ns))}"
            yield heading(title, (f"  {ns.rpartition(':')[2][:8]}", "dim"), key=Subgraph(ns))
            yield from self._channels(ns)
        for sentence in self.backend.source.lacks:
            yield text((sentence, "dim italic"))

    def action_toggle_internals(self) -> None:
        self._internals = not self._internals
        self.rebuild()
        self.say(f"Internal channels are {'shown' if self._internals else 'hidden'}.", "dim")

    def _channels(self, ns: str) -> Iterator[Block]:
        if ns in self._states:
            state, writers = self._states[ns]
            yield from render.channels(state, self.shown_as, writers, internal=self._internals)
            yield from render.task_results(state, self.shown_as)

    def _read(self, view: ThreadView, places: list[Place]) -> dict[str, _Written]:
        states = (
            view.head if at == Place() else stored_state(self.backend, view.thread_id, at)
            for at in places
        )
        return {
            state.ns: (state, last_writes(self.backend, view.thread_id, state))
            for state in states
            if state
        }
