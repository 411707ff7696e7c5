"""The list of threads. It holds only the pages in view, whatever the size of the database."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable, Coroutine
from typing import Any, Final, NamedTuple

from textual.app import ComposeResult
from textual.widget import Widget

from pausepoint.console.desk import INBOX_ORDER, Desk, Status, ThreadQuery, ThreadRow
from pausepoint.console.text import age
from pausepoint.console.tui.bar import Bar
from pausepoint.console.tui.ink import Line, fit, joined, spread, width_of
from pausepoint.console.tui.items import Document, Item, Lazy
from pausepoint.console.tui.rows import Rows

STATUS_MARKS: Final[dict[Status, tuple[str, str]]] = {
    "paused": ("●", "warn"),
    "failed": ("✗", "bad"),
    "crashed": ("!", "bad"),
    "running": ("▶", "key"),
    "unfinished": ("○", "warn"),
    "cancelled": ("■", "dim"),
    "rejected": ("⊘", "dim"),
    "done": ("✓", "ok"),
}
_PAGE: Final = 50
_KEPT_PAGES: Final = 12


class _Pin(NamedTuple):
    """The selected thread after it has changed. It keeps its place until the cursor leaves it."""

    place: int
    row: ThreadRow
    listed_at: int | None
    """Where the database now lists it, if that is in the pages in view."""


class Inbox(Widget):
    def __init__(self, desk: Desk, spawn: Callable[[Coroutine[Any, Any, Any]], object]) -> None:
        super().__init__(id="inbox")
        self.desk = desk
        self.filter_text = ""
        self.query_in_force = ThreadQuery()
        self.counts: dict[Status, int] = {}
        self.marked: dict[str, str] = {}
        """The revision at which each thread was marked."""
        self.selected: ThreadRow | None = None
        self.selection_changed: Callable[[], object] = lambda: None
        self.rows = Rows("threads")
        self.rows.moved = self._moved
        self._tally = Bar(self._draw_counts, "counts")
        self._spawn = spawn
        self._pages: dict[int, list[ThreadRow]] = {}
        self._listed = 0
        self._wanted: set[int] = set()
        self._pinned: _Pin | None = None
        self._reading = asyncio.Lock()

    def compose(self) -> ComposeResult:
        yield self._tally
        yield self.rows

    @property
    def total(self) -> int:
        return self._listed + bool(self._pinned and self._pinned.listed_at is None)

    def read_first(self) -> None:
        """Fill the first screen, before there is a screen to keep responsive."""
        self._take(*self._read({0}), None)

    async def reload(self, select: str | None = None, *, from_top: bool = False) -> None:
        """Read again. The selection stays on its thread, unless `select` names another."""
        async with self._reading:
            around = (self.rows.cursor - _PAGE, self.rows.cursor, self.rows.cursor + _PAGE)
            pages = {0} if from_top else {max(0, index) // _PAGE for index in around}
            found = await asyncio.to_thread(self._read, pages)
            if from_top:
                self.selected, self.rows.cursor, self.rows.top = None, 0, (0, 0)
            kept = select or (self.selected.thread_id if self.selected else None)
            stray = None
            if kept and not any(
                row.thread_id == kept for page in found[1].values() for row in page
            ):
                stray = await asyncio.to_thread(self._read_row, kept)
                if stray is None and self.selected and not select:
                    stray = self.selected._replace(summary="deleted", status="cancelled")
            if not select and self.selected and self.selected.thread_id != kept:
                kept, stray = self.selected.thread_id, self.selected
            self._take(*found, kept, stray)

    def following(self, thread_id: str) -> str | None:
        """The next run that waits for a decision, going round to the top at the end."""
        places = (page * _PAGE + at for page in sorted(self._pages) for at in range(_PAGE))
        rows = [row for place in places if (row := self._row(place, fetch=False))]
        ids = [row.thread_id for row in rows]
        at = ids.index(thread_id) if thread_id in ids else -1
        status = rows[at].status if at >= 0 else "paused"
        for wanted in (status, "paused"):
            for row in rows[at + 1 :] + rows[: max(at, 0)]:
                if row.status == wanted:
                    return row.thread_id
        return None

    def redraw(self) -> None:
        self._tally.redraw()
        self.rows.redraw()
        self._draw_position()

    def _draw_position(self) -> None:
        position = f"{self.rows.cursor + 1:,} of {self.total:,}" if self.total else ""
        self.border_subtitle = f"{len(self.marked):,} marked" if self.marked else position

    def _read(self, pages: set[int]) -> tuple[dict[Status, int], dict[int, list[ThreadRow]]]:
        counts = self.desk.reader.count_threads(self.query_in_force)
        last = max(0, sum(counts.values()) - 1) // _PAGE
        return counts, {page: self._read_page(page) for page in {min(each, last) for each in pages}}

    def _read_page(self, page: int) -> list[ThreadRow]:
        return self.desk.reader.list_threads(self.query_in_force, limit=_PAGE, offset=page * _PAGE)

    def _read_row(self, thread_id: str) -> ThreadRow | None:
        if (found := self.desk.reader.get_thread(thread_id)) is None:
            return None
        return ThreadRow(
            thread_id, found.graph, found.status, found.next, found.summary, found.updated_at,
            found.revision,
        )  # fmt: skip

    def _take(
        self,
        counts: dict[Status, int],
        pages: dict[int, list[ThreadRow]],
        kept: str | None,
        stray: ThreadRow | None = None,
    ) -> None:
        was_pinned = self._pinned is not None
        self.counts, self._pages, self._pinned = counts, pages, None
        self._listed = _length(counts, pages)
        listed_at = self._listed_at(kept)
        row = stray if listed_at is None else self._row(listed_at)
        cursor = min(self.rows.cursor, self.total - (listed_at is not None))
        was = self.selected if self.selected and self.selected.thread_id == kept else None
        if row and (stray or (was and (was_pinned or was.revision != row.revision))):
            self._pinned = _Pin(cursor, row, listed_at)
        elif listed_at is not None:
            cursor = listed_at
        self.rows.show(Document([Lazy(self.total, self._item)]), cursor)
        if kept and (self.selected is None or self.selected.thread_id != kept):
            self.rows.reveal()
        self._tally.redraw()
        self._moved()

    def _moved(self) -> None:
        if self._pinned and self._pinned.place != self.rows.cursor:
            cursor = self._unpinned(self.rows.cursor)
            self._pinned = None
            self.rows.show(Document([Lazy(self.total, self._item)]), cursor)
        before, self.selected = self.selected, self._row(self.rows.cursor) if self.total else None
        self._draw_position()
        if (before and before.thread_id) != (self.selected and self.selected.thread_id):
            self.selection_changed()

    def _listed_at(self, thread_id: str | None) -> int | None:
        for number, page in self._pages.items():
            for at, row in enumerate(page):
                if row.thread_id == thread_id:
                    return number * _PAGE + at
        return None

    def _unpinned(self, index: int) -> int:
        """A place on the screen as a place in the database's list."""
        if self._pinned is None:
            return index
        index -= index > self._pinned.place
        return index + (self._pinned.listed_at is not None and index >= self._pinned.listed_at)

    def _row(self, index: int, fetch: bool = True) -> ThreadRow | None:
        if self._pinned and index == self._pinned.place:
            return self._pinned.row
        number, at = divmod(self._unpinned(index), _PAGE)
        if fetch and number not in self._pages and number not in self._wanted:
            self._wanted.add(number)
            self._spawn(self._fetch(number))
        page = self._pages.get(number, ())
        return page[at] if at < len(page) else None

    async def _fetch(self, number: int) -> None:
        async with self._reading:
            self._pages[number] = await asyncio.to_thread(self._read_page, number)
        self._wanted.discard(number)
        nearest = sorted(self._pages, key=lambda each: abs(each - number))[:_KEPT_PAGES]
        kept = {*nearest, self.rows.cursor // _PAGE}
        self._pages = {each: page for each, page in self._pages.items() if each in kept}
        self.rows.redraw()
        self._moved()

    def _item(self, index: int) -> Item:
        return Item(lambda width: self._draw_row(index, width), index)

    def _draw_row(self, index: int, width: int) -> list[Line]:
        if (row := self._row(index)) is None:
            return [[("  …", "faint")], []]
        mark, colour = ("!", "bad") if row.damaged else STATUS_MARKS[row.status]
        over = row.status in ("done", "rejected")
        name = "" if over else "bold"
        if row.thread_id in self.marked:
            mark, colour, name = "☑", "human bold", "human bold"
        summary = "damaged" if row.damaged else row.summary or row.status
        if row.status == "running":
            summary = f"running {', '.join(dict.fromkeys(row.next))}"
        since = [(age(time.time() - row.updated_at), "dim")]
        return [
            spread([(f"{mark} ", colour), (row.thread_id, name)], since, width),
            fit([("  " + summary, "dim")], width),
        ]

    def _draw_counts(self, width: int) -> list[Line]:
        held = [(status, self.counts[status]) for status in INBOX_ORDER if self.counts.get(status)]
        tally: Line = [("no match" if self.filter_text else "empty", "dim")]
        # Words while they fit, then marks, then without the threads that have ended.
        for worded in range(len(held), 0, -1):
            parts = [(f"{n:,} {status}", STATUS_MARKS[status][1]) for status, n in held[:worded]]
            for status, number in held[worded:]:
                mark, colour = STATUS_MARKS[status]
                parts.append((f"{mark} {number:,}", colour))
            tally = joined(parts, ("  ", ""))
            if width_of(tally) <= width:
                break
        while len(tally) > 1 and width_of(tally) > width:
            del tally[-2:]
        lines = [fit(tally, width)]
        if self.filter_text:
            lines.append(fit([("/ ", "dim"), (self.filter_text, "key")], width))
        return [*lines, [("─" * width, "faint")]]


def _length(counts: dict[Status, int], pages: dict[int, list[ThreadRow]]) -> int:
    """Threads come and go between the count and the pages. The pages are what is shown."""
    last = max(pages)
    end = last * _PAGE + len(pages[last])
    return end if len(pages[last]) < _PAGE else max(end, sum(counts.values()))
