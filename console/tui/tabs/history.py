"""The History tab: a tree of checkpoints, above what the selected one changed."""

from __future__ import annotations

import time
from collections.abc import Callable, Hashable, Iterator
from typing import Final, NamedTuple

from pausepoint.console.desk import (
    EDIT,
    END,
    Desk,
    Frame,
    HistoryEntry,
    HistoryRow,
    node_name,
    node_path,
)
from pausepoint.console.text import age, count
from pausepoint.console.tui.changes import change_blocks
from pausepoint.console.tui.ink import Line, Span, spread
from pausepoint.console.tui.items import Block, Document, Item, Lazy, heading, row, text
from pausepoint.console.tui.tabs.tab import Reading, Tab, tally

_PAGE: Final = 90
_SLICE: Final = 0.15
"""How long a search reads before it shows what it has."""


class Step(NamedTuple):
    """Selects a checkpoint."""

    ns: str
    id: str


class HistoryTab(Tab):
    title = "History"
    hints = ("enter", "d", "space", "f", "/", "y")

    def __init__(self, desk: Desk, ask_for_more: Callable[[], object]) -> None:
        super().__init__(desk, ask_for_more)
        self.query = ""
        self.rows: list[HistoryRow] = []
        self.marked: list[HistoryEntry] = []
        self.selected: HistoryEntry | None = None
        self.preview = Document()
        self.wanted = _PAGE
        self.wanted_step: Step | None = None
        """A row to read on to, and to select."""
        self.complete = False
        self._source: Iterator[HistoryRow | None] = iter(())
        self._fetched: object = None
        self._previewed: HistoryEntry | None = None
        self._compared: tuple[Frame | None, ...] = ()
        self._searched = 0

    def fetch(self, reading: Reading) -> bool:
        review, query, rows = reading.review, self.query, self.rows
        if fresh := self._fetched != (review.revision, query):
            thread_id = review.thread_id
            self._source = (
                self.desk.search(thread_id, query) if query else self.desk.history(thread_id)
            )
            self._fetched, self._searched, self.complete, rows = (
                (review.revision, query),
                0,
                False,
                [],
            )
        try:
            more = self._read_on(rows, query)
        except BaseException:
            self._fetched = None
            raise
        self.rows = rows + more
        if self.wanted_step:
            self.selected = next(
                (each.entry for each in self.rows if _step(each) == self.wanted_step), None
            )
        if self.rows and (self.selected is None or (query and not rows and self.place is None)):
            self.selected = self.rows[0].entry
        if (entry := self.selected) != self._previewed:
            self.preview, self._previewed = Document(self._preview(reading, entry)), entry
        return fresh or bool(more) or bool(query)

    def blocks(self, reading: Reading) -> Iterator[Block]:
        rows, head = self.rows, reading.review.head.id
        outer = [each for each in rows[: 10 * _PAGE] if not each.entry.ns]
        columns = (
            max((len(each.lanes) for each in outer), default=0),
            max((len(str(each.entry.step)) for each in outer), default=0),
            min(18, max((len(_what_happened(each.entry)[0]) for each in outer), default=0)),
        )
        yield Lazy(len(rows), lambda at: self._item(rows[at], head, columns))
        if self.query and not rows and self.complete:
            yield text((f"No step matches {self.query!r}.", "dim"))
        if not self.complete:

            def draw(width: int) -> list[Line]:
                self.wanted = max(self.wanted, 2 * len(rows))
                self.ask_for_more()
                return [[("…", "dim")]]

            yield Item(draw)

    def locate(self, document: Document, key: Hashable, near: int) -> int | None:
        if near < len(self.rows) and _step(self.rows[near]) == key:
            return near
        return next((at for at, each in enumerate(self.rows) if _step(each) == key), None)

    def progress(self) -> str:
        found = count(len(self.rows), "step")
        return found if self.complete else f"{found} of {self._searched:,} so far…"

    def _read_on(self, rows: list[HistoryRow], query: str) -> list[HistoryRow]:
        more: list[HistoryRow] = []
        deadline = time.monotonic() + _SLICE
        missing = self.wanted_step and all(_step(each) != self.wanted_step for each in rows)
        while not self.complete and (
            time.monotonic() < deadline if query else missing or len(rows) + len(more) < self.wanted
        ):
            try:
                found = next(self._source)
            except StopIteration:
                self.complete = True
                break
            self._searched += 1
            if found:
                more.append(found)
                if missing and _step(found) == self.wanted_step:
                    missing, self.wanted = False, len(rows) + len(more) + _PAGE
        return more

    def _item(self, each: HistoryRow, head: str, columns: tuple[int, int, int]) -> Item:
        entry = each.entry

        def draw(width: int) -> list[Line]:
            marked = entry in self.marked
            lanes = each.lanes.replace("●", "◉") if entry.id == head else each.lanes
            lanes = lanes.replace("●", "☑").replace("◉", "☑").replace("○", "☑") if marked else lanes
            colour = "human" if marked else "key" if each.current else "dim"
            what, style = _what_happened(entry)
            # The start of the task's id tells parallel runs of one subgraph apart.
            task = entry.ns.rpartition(":")[2][:3] if ":" in entry.ns else ""
            inside = f"{' › '.join(node_path(entry.ns))}{task and '#'}{task} › " if entry.ns else ""
            line = [
                (lanes.ljust(columns[0]), colour),
                (f"{entry.step:>{columns[1]}}  ", "dim"),
                (inside, "dim"),
                (what.ljust(columns[2]), style if each.current else f"{style} dim"),
                (f"  {each.match or ', '.join(entry.keys)}", "warn" if each.match else "data"),
            ]
            return [spread(line, [(age(time.time() - entry.ts), "dim")], width)]

        return Item(draw, _step(each), entry.id)

    def _preview(self, reading: Reading, entry: HistoryEntry | None) -> Iterator[Block]:
        if entry is None:
            return
        # From one row to the next, one of the two checkpoints has just been read.
        known = {each.id: each for each in self._compared if each and each.ns == entry.ns}
        frame = known.get(entry.id) or self.desk.frame(reading.review, entry.ns, entry.id)
        parent = known.get(entry.parent_id or "") or self.desk.parent(reading.review, frame)
        self._compared = (frame, parent)
        following = (f"  next: {tally(entry.next) or 'END'}", "dim")
        yield heading(f"Step {entry.step}", following)
        if entry.source == "update":
            for decision in self.desk.reader.list_decisions(
                reading.review.thread_id, limit=200, values=False
            ):
                if decision.checkpoint_id == entry.parent_id and abs(decision.at - entry.ts) < 1:
                    yield text(
                        (f"✎ {decision.reviewer}", "human"), (f"  {decision.note or ''}", "italic")
                    )
                    break
        changes = self.desk.diff(reading.review, frame, parent)
        yield from change_blocks(changes, glance=True)
        if not changes:
            yield row(("No value changed.", "dim"))


def _step(each: HistoryRow) -> Step:
    return Step(each.entry.ns, each.entry.id)


def _what_happened(entry: HistoryEntry) -> Span:
    if entry.source == "update":
        if entry.nodes == (END,):
            return "✎ ended", "human bold"
        nodes = ", ".join(node for node in entry.nodes if node != EDIT and node[:2] != "__")
        return f"✎ edit as {nodes}" if nodes else "✎ edit", "human bold"
    if entry.source == "loop":
        return ", ".join(map(node_name, entry.nodes)) or "START", "bold"
    return "replay" if entry.source == "fork" else "input", "italic"
