"""The difference between two checkpoints."""

from __future__ import annotations

import asyncio

from pausepoint.console.render.changes import changes
from pausepoint.console.render.document import text
from pausepoint.console.review.history import diff
from pausepoint.console.review.requests import Place
from pausepoint.console.review.views import State
from pausepoint.console.tui.dialogs.dialog import Report
from pausepoint.console.tui.flows.flow import Flow
from pausepoint.console.tui.tabs.history import HistoryTab
from pausepoint.console.tui.tabs.review import ReviewTab


class Comparing(Flow):
    async def diff(self) -> None:
        before, after = await self._pair()
        found = await asyncio.to_thread(diff, self.backend, self.view.thread_id, after, before)
        blocks = await asyncio.to_thread(list, changes(found))
        step = after.step
        title = f"Step {before.step} → step {step}" if before else f"What step {step} changed"
        report = Report(title, blocks or [text(("No value differs.", "dim"))])
        await self.ask(report.add_class("-wide"))

    async def _pair(self) -> tuple[State | None, State]:
        """The older and the newer. Without an older one, the newer is compared with its parent."""
        tab, selected = self.detail.tab, await self.state_at(self.detail.place())
        if isinstance(tab, ReviewTab) and tab.reading:
            return tab.reading.background.previous, selected
        if not (isinstance(tab, HistoryTab) and tab.marked):
            return None, selected
        marked = [await self.state_at(Place(each.ns, each.id)) for each in tab.marked]
        older, newer = sorted([*marked, selected][:2], key=lambda state: state.id)
        return None if older.id == newer.id else older, newer
