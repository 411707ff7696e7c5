"""The Graph tab: nodes and edges, the path taken, what is pending, and the breakpoints."""

from __future__ import annotations

import asyncio
from collections.abc import Iterator

from pausepoint.console.render.document import Block, Document, text
from pausepoint.console.render.graph import graph
from pausepoint.console.render.keys import Node
from pausepoint.console.review.history import ancestry, route
from pausepoint.console.review.steps import totals
from pausepoint.console.tui.reading import Reading
from pausepoint.console.tui.tabs.tab import ThreadTab


class GraphTab(ThreadTab):
    HINTS = ("b", "full_stop", "a", "x", "s", "n")

    def forget(self) -> None:
        super().forget()
        self._blocks: list[Block] = []
        self._fetched: Reading | None = None

    async def fetch(self, reading: Reading) -> bool:
        if self._fetched is reading:
            return False
        self._blocks, self._fetched = await asyncio.to_thread(list, self._read(reading)), reading
        return True

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return action not in ("raw", "open") and super().check_action(action, parameters)

    def blocks(self, reading: Reading) -> Iterator[Block]:
        return iter(self._blocks)

    def start(self, reading: Reading, document: Document) -> None:
        pending = reading.view.head.next
        self.go_to((document.find(Node(pending[0])) if pending else 0) or 0)

    def _read(self, reading: Reading) -> Iterator[Block]:
        view = reading.view
        if view.thread.shape is None:
            yield text(("This thread does not store its graph, and none is loaded for it.", "dim"))
            return
        steps = list(ancestry(self.backend, view.thread_id, view.head))
        yield from graph(view.thread.shape, view, route(steps, view.head), totals(steps))
