"""The list of threads: its filter, its marks and its selection."""

from __future__ import annotations

import asyncio
from typing import ClassVar, Final

from textual.app import ComposeResult
from textual.binding import BindingType
from textual.message import Message

from pausepoint.console.render import inbox
from pausepoint.console.render.document import Document, Item, Lazy
from pausepoint.console.render.lines import Line, fit, restyled
from pausepoint.console.review.backend import Backend
from pausepoint.console.review.inbox import filter_terms
from pausepoint.console.text import count
from pausepoint.console.tui.base import Caption, Frame, briefly, in_background
from pausepoint.console.tui.keys import bind
from pausepoint.console.tui.listing import PAGE, Listing
from pausepoint.console.tui.pane import Pane
from pausepoint.console.tui.rows import Position
from pausepoint.engine.checkpoint.threads import Status, ThreadRow
from pausepoint.engine.proposals.filters import parse_filter

_MOST_MARKS: Final = 1_000
_NARROWEST_TABLE: Final = 50


class Inbox(Pane):
    HINTS = ("a", "r", "c", "F", "u", "x", "e", "slash", "space", "escape", "Z", "n", "s", "f")
    SEARCH_TITLE = "Filter"
    SEARCH_EXAMPLE = "graph:refunds amount>100 age>2h sort:-amount, or any text"

    BINDING_GROUP_TITLE = "Inbox"
    BINDINGS: ClassVar[list[BindingType]] = [
        bind("slash", "screen.search", "filter", "Filter the inbox by text, field or age"),
        bind("space", "mark", "mark", "Mark a run, for a and r"),
        bind("escape", "unmark", "unmark", "Clear the marks, then the filter"),
        bind("escape", "unfilter", "clear filter"),
        bind("y", "copy", help="Copy the run's id"),
    ]

    class Changed(Message):
        """The selection, the marks or the counts have."""

    def __init__(self, backend: Backend, columns: inbox.Columns) -> None:
        super().__init__(backend, "threads")
        self.listing = Listing()
        self.selected: ThreadRow | None = None
        self.marked: dict[str, str] = {}
        """The revision at which each thread was marked."""
        self._table: inbox.InboxTable | None = None
        self._columns = columns
        self._wanted: set[int] = set()
        self._reading = asyncio.Lock()

    @property
    def table(self) -> inbox.InboxTable:
        """With columns that suit the rows near the cursor."""
        if self._table is None:
            rows = [row for place, row in self.listing.held() if abs(place - self.cursor) < PAGE]
            sort = self.listing.query.sort
            self._table = inbox.InboxTable(rows, self._columns, sort=sort.name if sort else None)
        return self._table

    def read_first(self) -> None:
        """Fill the first screen, before there is a screen to keep responsive."""
        self._take(Listing().read(self.backend), None)

    async def reload(self, select: str | None = None, *, from_top: bool = False) -> None:
        """Read again. The selection stays on its thread, unless `select` names another."""
        async with self._reading:
            query = parse_filter(self.search_text)
            places = (0,) if from_top else (self.cursor - PAGE, self.cursor, self.cursor + PAGE)
            listing = await asyncio.to_thread(Listing(query).read, self.backend, places)
            if from_top:
                self.selected, self.cursor, self.top = None, 0, Position()
            was = self.selected
            row = await self._locate(listing, select or (was.thread_id if was else None))
            if not select and self.selected is not was:
                row = self.selected  # The cursor has moved meanwhile.
            elif was and not row:
                row = was._replace(summary="deleted", status="cancelled", headline=None)
            self._take(listing, row)

    def following(self, status: Status) -> str | None:
        """The next run that waits as the selected one did, going round to the top at the end."""
        others = [each for each in self.listing.held() if each[0] != self.cursor]
        onward = [row for place, row in sorted(others, key=lambda each: each[0] < self.cursor)]
        wanted = (row for each in (status, "paused") for row in onward if row.status == each)
        return next((row.thread_id for row in wanted), None)

    async def search(self, typed: str) -> None:
        parse_filter(typed)
        self.search_text = typed
        await self.reload(from_top=True)

    def search_words(self) -> list[str]:
        return filter_terms(self.backend, self.listing.query.graph)

    def moved(self) -> None:
        listing = self.listing
        if listing.pin and listing.pin.place != self.cursor:
            self._show(listing.unpin(self.cursor))
        self.selected = listing.row(self.cursor)
        self.post_message(self.Changed())

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        usable = {"mark": self.selected, "unmark": self.marked, "unfilter": self.search_text}
        return bool(usable.get(action, True))

    def action_mark(self) -> None:
        if row := self.selected:
            if self.marked.pop(row.thread_id, None) is None:
                self.marked[row.thread_id] = row.revision
            self.redraw()
            self.action_step(1)

    async def mark_all(self) -> None:
        query = self.listing.query._replace(statuses=self.listing.query.statuses or ("paused",))
        rows = await asyncio.to_thread(self.backend.list_threads, query, limit=_MOST_MARKS)
        self.marked = {row.thread_id: row.revision for row in rows}
        self.redraw()
        self.moved()
        most = ", the most at one time" if len(rows) == _MOST_MARKS else ""
        self.say(f"Marked {count(len(rows), 'run')}{most}.")

    def action_unmark(self) -> None:
        self.marked.clear()
        self.redraw()
        self.moved()

    async def action_unfilter(self) -> None:
        await briefly(self, lambda: self.search(""))

    def action_copy(self) -> None:
        if self.selected:
            self.copy(self.selected.thread_id)

    async def _locate(self, listing: Listing, thread_id: str | None) -> ThreadRow | None:
        if thread_id is None:
            return None
        if (place := listing.place_of(thread_id)) is not None:
            return listing.row(place)
        return await asyncio.to_thread(self.backend.get_row, thread_id)

    def _take(self, listing: Listing, row: ThreadRow | None) -> None:
        """Show a listing with `row` selected. A row that has changed does not jump away."""
        was = self.selected if row and self.selected and self.selected[0] == row.thread_id else None
        cursor = self.cursor
        if row:
            place = listing.place_of(row.thread_id)
            changed = was and (self.listing.pin or was.revision != row.revision)
            cursor = listing.pin_at(cursor, row) if place is None or changed else place
        self.listing = listing
        self._show(cursor)
        if row and not was:
            self.reveal()
        self.moved()

    def _show(self, cursor: int) -> None:
        self._table = None
        self.show(Document([Lazy(len(self.listing), self._item)]), cursor)

    def _item(self, place: int) -> Item:
        return Item(lambda width: self._draw(place, width), place)

    def _draw(self, place: int, width: int) -> list[Line]:
        is_table = width >= _NARROWEST_TABLE
        if (row := self.listing.row(place)) is None:
            page = self.listing.page_of(place)
            if page not in self._wanted and page not in self.listing.pages:
                self._wanted.add(page)
                in_background(self, lambda: self._fetch(page))
            return [[("  …", "faint")], []][: 1 if is_table else 2]
        marked = row.thread_id in self.marked
        if is_table:
            lines = [self.table.row(row, width, marked=marked)]
        else:
            lines = inbox.row(row, width, marked=marked, columns=self._columns)
        return (
            [restyled(fit(line, width, pad=True), "marked") for line in lines] if marked else lines
        )

    async def _fetch(self, page: int) -> None:
        try:
            async with self._reading:
                rows = await asyncio.to_thread(self.listing.read_page, self.backend, page)
                self.listing.add_page(page, rows, self.cursor)
        finally:
            self._wanted.discard(page)
        self._show(self.cursor)
        self.moved()


class InboxFrame(Frame):
    """The inbox under its counts, its filter and the titles of its columns."""

    BORDER_TITLE = "Inbox"

    def __init__(self, inbox: Inbox) -> None:
        super().__init__()
        self._inbox = inbox
        self._header = Caption(self._draw_header)

    def compose(self) -> ComposeResult:
        yield from (self._header, self._inbox)

    def on_inbox_changed(self) -> None:
        shown, marked = self._inbox, len(self._inbox.marked)
        place = f"{shown.cursor + 1:,} of {len(shown.listing):,}" if shown.listing else ""
        self.border_subtitle = f"{marked:,} marked" if marked else place
        self._header.redraw()

    def _draw_header(self, width: int) -> list[Line]:
        shown = self._inbox
        nothing = [("no match" if shown.search_text else "empty", "dim")]
        lines = [inbox.counts(shown.listing.counts, width) or nothing]
        if shown.search_text:
            lines.append(fit([("/ ", "dim"), (shown.search_text, "key")], width))
        if width - 1 >= _NARROWEST_TABLE and shown.listing:
            return [*lines, [("─" * width, "faint")], shown.table.header(width - 1)]
        return [*lines, [("─" * width, "faint")]]
