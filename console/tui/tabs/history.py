"""The History tab: a tree of checkpoints, above what the selected one changed."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Iterator
from typing import ClassVar

from textual.binding import BindingType
from textual.containers import Vertical
from textual.widget import Widget

from pausepoint.console.render.document import Block, Document, Item, Lazy, row, text
from pausepoint.console.render.history import HistoryTable
from pausepoint.console.render.keys import Step
from pausepoint.console.render.lines import Line, spread
from pausepoint.console.review.backend import Backend
from pausepoint.console.review.errors import RequestError
from pausepoint.console.review.history import HistoryRow
from pausepoint.console.text import count
from pausepoint.console.tui.base import Caption, briefly, in_background
from pausepoint.console.tui.keys import bind
from pausepoint.console.tui.reading import Reading
from pausepoint.console.tui.rows import Position, Rows
from pausepoint.console.tui.tabs.steps import PAGE, Steps
from pausepoint.console.tui.tabs.tab import ThreadTab
from pausepoint.engine.checkpoint.records import HistoryEntry


class HistoryTab(ThreadTab):
    HINTS = (
        "exclamation_mark",
        "T",
        "dollar_sign",
        "enter",
        "slash",
        "d",
        "f",
        "space",
        "escape",
        "e",
        "y",
    )
    SEARCH_TITLE = "Search the steps"
    SEARCH_EXAMPLE = "node:NAME key:NAME step:N, or text that a step wrote"

    BINDING_GROUP_TITLE = "History"
    BINDINGS: ClassVar[list[BindingType]] = [
        bind("exclamation_mark", "next_error", "error", "To the next step with an error"),
        bind("T", "slowest", "slowest", "To the step that took the most time"),
        bind("dollar_sign", "costliest", "costliest", "To the step that used the most tokens"),
        bind("slash", "screen.search", "search"),
        bind("space", "mark", "mark", "Mark a checkpoint, for d"),
        bind("escape", "unmark", "unmark"),
        bind("escape", "unsearch", "clear"),
        bind("escape", "screen.to_inbox"),
        bind("G,end", "oldest"),
    ]

    def __init__(self, backend: Backend) -> None:
        self._header = Caption(self._draw_header)
        self._details = Rows("details", selects=False)
        self._details.can_focus = False
        super().__init__(backend)
        self._frame = Vertical(self._header, self, self._details)

    def forget(self) -> None:
        super().forget()
        self.marked: list[HistoryEntry] = []
        self._steps: Steps | None = None
        self._rows: list[HistoryRow] = []
        """Those that are shown. `_steps` is read on in another thread."""
        self._table = HistoryTable([], {})
        self._wanted: HistoryEntry | None = None
        """The checkpoint to select once it has been read."""
        self._detailed: HistoryEntry | None = None
        self._details.show(Document())

    @property
    def frame(self) -> Widget:
        return self._frame

    @property
    def checkpoint(self) -> HistoryEntry | None:
        return self._rows[self.cursor].entry if self.cursor < len(self._rows) else None

    def visit(self, entry: HistoryEntry | None) -> None:
        if entry:
            self.search_text, self._wanted = "", entry

    async def load(self) -> None:
        """Each part is shown as soon as it is read: the rows, then the selected step's details."""
        await super().load()
        async with self._fetching:
            steps, entry = self._steps, self.checkpoint
            if steps and entry != self._detailed:
                blocks = await asyncio.to_thread(steps.details, entry) if entry else []
                self._detailed = entry
                self._details.show(Document(blocks), 0, Position())

    async def fetch(self, reading: Reading) -> bool:
        steps, was = self._steps, (self._steps, len(self._rows))
        if steps is None or not steps.is_for(reading.view, self.search_text):
            keeps_place = steps is not None and self.cursor and not self.search_text
            self._wanted = self._wanted or (self.checkpoint if keeps_place else None)
            steps = Steps(self.backend, reading.view, self.search_text)
        known, complete = len(steps.summaries), steps.complete
        place = await asyncio.to_thread(self._read, steps, self._wanted)
        if reading is not self.reading:
            return False
        self._steps, self._rows, self._wanted = steps, list(steps.rows), None
        if place is not None or steps is not was[0]:
            self._placed = True
            self.rebuild()
            self.cursor = place or 0
            self.reveal_line(Position(self.cursor))
            self.moved()
            return False
        grew = len(self._rows) > was[1] or len(steps.summaries) > known
        return grew or bool(steps.query and not complete) or steps.complete != complete

    def blocks(self, reading: Reading) -> Iterator[Block]:
        if (steps := self._steps) is None:
            return
        rows, near = self._rows, max(0, self.cursor - PAGE)
        sample = rows[: 5 * PAGE] + rows[max(near, 5 * PAGE) : near + 2 * PAGE]
        self._table = HistoryTable(sample, dict(steps.summaries), reading.view.head.id)
        yield Lazy(len(rows), lambda at: self._item(rows[at]))
        if not steps.complete:
            yield row(("…", "dim"))
        elif not rows:
            yield text((f"No step matches {steps.query!r}.", "dim"))

    def moved(self) -> None:
        super().moved()
        self._header.redraw()
        in_background(self, self.load)

    def draw_item(self, index: int, width: int) -> list[Line]:
        return self.document[index].draw(width)

    async def search(self, typed: str) -> None:
        self.search_text = typed
        await self.load()

    def search_remark(self) -> str:
        return ""

    def search_words(self) -> list[str]:
        entries = [each.entry for each in self._rows]
        nodes = [f"node:{node}" for entry in entries for node in entry.nodes]
        return [*nodes, *(f"key:{key}" for entry in entries for key in entry.keys), "step:"]

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        if action == "unmark":
            return bool(self.marked)
        return action not in ("raw", "open", "match") and super().check_action(action, parameters)

    def action_match(self, direction: int) -> None:
        self.action_step(direction)

    async def action_unsearch(self) -> None:
        self.visit(self.checkpoint)
        await super().action_unsearch()

    def action_mark(self) -> None:
        if entry := self.checkpoint:
            others = [each for each in self.marked if each != entry]
            self.marked = others if entry in self.marked else [*others[-1:], entry]
            self.redraw()
            self.refresh_bindings()

    def action_unmark(self) -> None:
        self.marked = []
        self.redraw()
        self.refresh_bindings()

    async def action_oldest(self) -> None:
        def last(steps: Steps) -> int:
            steps.find(lambda entry: False)
            return len(steps.rows) - 1

        await self._jump(last, "")

    async def action_next_error(self) -> None:
        here = self.cursor

        def next_error(steps: Steps) -> int | None:
            def failed(entry: HistoryEntry) -> object:
                return steps.summary(entry).error

            below = steps.find(failed, here + 1)
            return steps.find(failed) if below is None else below

        await self._jump(next_error, "No step has an error.")

    async def action_slowest(self) -> None:
        missing = "No step of this thread has its time on record."
        await self._jump(lambda steps: steps.greatest(lambda used: used.seconds or 0), missing)

    async def action_costliest(self) -> None:
        missing = "No step of this thread has tokens on record."
        await self._jump(lambda steps: steps.greatest(lambda used: used.tokens), missing)

    async def _jump(self, locate: Callable[[Steps], int | None], missing: str) -> None:
        async def jump() -> None:
            async with self._fetching:
                if (steps := self._steps) is None:
                    return
                if (place := await asyncio.to_thread(locate, steps)) is None:
                    raise RequestError(missing)
                self._wanted = steps.rows[place].entry if steps.rows else None
            await self.load()

        await briefly(self, jump)

    def _read(self, steps: Steps, wanted: HistoryEntry | None) -> int | None:
        """Read the rows around those in view, or around the wanted one. Say where that is."""
        place = steps.find(lambda entry: entry.id == wanted.id) if wanted else None
        around = self.top.item if steps is self._steps else 0
        page = (around if place is None else place) // PAGE
        steps.read_to((page + 2) * PAGE)
        for each in steps.rows[max(0, page * PAGE - PAGE // 2) : (page + 2) * PAGE]:
            steps.summary(each.entry)
        return place

    def _item(self, step: HistoryRow) -> Item:
        def draw(width: int) -> list[Line]:
            return [self._table.row(step, width, marked=step.entry in self.marked)]

        return Item(draw, Step(step.entry.ns, step.entry.id), step.entry.id)

    def _draw_header(self, width: int) -> list[Line]:
        steps, titles = self._steps, [self._table.header(width - 1)]
        if steps is None or not steps.query:
            return titles
        found = count(len(self._rows), "step")
        progress = found if steps.complete else f"{found} of {steps.searched:,} so far…"
        return [spread([("/ ", "dim"), (steps.query, "key")], [(progress, "dim")], width), *titles]
