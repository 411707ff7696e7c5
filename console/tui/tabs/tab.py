"""What the tabs share: one thread to show, folds, the raw text, and finding text."""

import asyncio
import re
from collections.abc import Hashable, Iterable, Iterator
from typing import ClassVar

from textual.binding import BindingType
from textual.widget import Widget

from pausepoint.console.render.document import Block, Display, Document, Item, text
from pausepoint.console.render.lines import Line, highlight, plain
from pausepoint.console.review.backend import Backend
from pausepoint.console.review.errors import explain
from pausepoint.console.tui.base import briefly
from pausepoint.console.tui.keys import bind
from pausepoint.console.tui.pane import Pane
from pausepoint.console.tui.reading import Reading
from pausepoint.console.tui.rows import Position
from pausepoint.engine.checkpoint.records import HistoryEntry
from pausepoint.engine.constants import MISSING
from pausepoint.engine.tuples import NamedTuple


class Match(NamedTuple):
    item: int
    number: int
    """Which of the item's matches it is."""
    line: int


class ThreadTab(Pane):
    """One view of one thread. It keeps its folds and its place while that thread is selected."""

    SEARCH_TITLE = "Find"
    SEARCH_EXAMPLE = "Text to find on this tab, also in what is folded"

    BINDING_GROUP_TITLE = "Read"
    BINDINGS: ClassVar[list[BindingType]] = [
        bind("right_square_bracket", "match(1)", "next match", "To the next match"),
        bind("left_square_bracket", "match(-1)", help="To the previous match"),
        bind("escape", "unsearch", "clear"),
        bind("escape", "screen.to_inbox", help="Clear the search, or go back"),
        bind("slash", "screen.search", "find", "Find text. In History, search the steps"),
        bind("enter", "open", "open", "Open or fold what is selected"),
        bind("v", "raw(True)", "raw", "Show text as it is stored, or as Markdown and code"),
        bind("v", "raw(False)", "rendered"),
        bind("y", "copy", "copy", "Copy the selected value"),
    ]

    def __init__(self, backend: Backend) -> None:
        super().__init__(backend)
        self.reading: Reading | None = None
        self._raw = False
        self._fetching = asyncio.Lock()
        self.forget()

    def forget(self) -> None:
        """Drop what belongs to the thread that was shown."""
        self.toggled: set[Hashable] = set()
        self.search_text = ""
        self._match: Match | None = None
        self._placed = False

    @property
    def frame(self) -> Widget:
        """The tab with whatever stands around it."""
        return self

    @property
    def checkpoint(self) -> HistoryEntry | None:
        """The checkpoint of the history that is selected or shown here, if one is."""
        return None

    @property
    def shown_as(self) -> Display:
        finding = bool(self.search_text)
        return Display(frozenset() if finding else self.toggled, whole=finding, raw=self._raw)

    def blocks(self, reading: Reading) -> Iterator[Block]:
        raise NotImplementedError

    async def fetch(self, reading: Reading) -> bool:
        """Read what `blocks` needs besides, unless that is at hand. Say whether it was read."""
        return False

    def start(self, reading: Reading, document: Document) -> None:
        """Put the cursor where it starts."""
        self.action_end(-1)

    def visit(self, entry: HistoryEntry | None) -> None:
        """Turn to a checkpoint of the history or, with None, to the thread as it is now."""

    def take(self, reading: Reading) -> None:
        if self.reading is None or self.reading.view.thread_id != reading.view.thread_id:
            self.clear(())
        self.reading = reading

    def clear(self, placeholder: Iterable[Block]) -> None:
        self.reading = None
        self.forget()
        self.show(Document(placeholder), 0, Position())

    async def load(self) -> None:
        async with self._fetching:
            if (reading := self.reading) is None:
                return
            try:
                fetched = await self.fetch(reading)
            except Exception as error:
                self._placed = False
                self.show(Document([text((explain(error), "bad"))]), 0, Position())
                return
            if reading is self.reading and (fetched or not self._placed):
                self.rebuild()

    def rebuild(self) -> None:
        if self.reading is None:
            return
        document = Document(self.blocks(self.reading))
        if self._placed:
            was = self.cursor
            self.show(document)
            if match := self._match:
                self._match = match._replace(
                    item=min(match.item + self.cursor - was, len(document) - 1)
                )
        else:
            self._placed = True
            self.show(document, 0, Position())
            self.start(self.reading, document)
        self.moved()

    def offset_in(self, whole: str) -> int:
        """The place in the selected text at which the reader is: a match, else the top line."""
        match = self._match
        if match and Position(match.item, match.line) in self.window:
            item = self.document[match.item]
            if found := list(self._pattern.finditer(item.text or whole)):
                return _start_of(item, whole) + found[min(match.number, len(found) - 1)].start()
        if not self.window or (item := self.document[self.top.item]).key != self.key:
            return 0
        # Markdown's marks are not drawn, so the line is looked for by its words.
        words = re.findall(r"\w+", plain(self.lines_of(self.top.item)[self.top.line]))
        line = re.search(r"\W+".join(words), item.text or "")
        return _start_of(item, whole) + (line.start() if line else 0)

    async def search(self, typed: str) -> None:
        unfolds = bool(typed) != bool(self.search_text)
        self.search_text, self._match = typed, None
        if unfolds:
            await self.load()
            self.rebuild()
        self.redraw()
        if typed:
            self._find(self.top.item, 1)

    def search_remark(self) -> str:
        missing = self.search_text and self._match is None
        return f"{self.search_text!r} is not on this tab." if missing else ""

    def draw_item(self, index: int, width: int) -> list[Line]:
        lines = super().draw_item(index, width)
        return [highlight(line, self.search_text) for line in lines] if self.search_text else lines

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        if action == "raw":
            return parameters != (self._raw,)
        return bool({"match": self._match, "unsearch": self.search_text}.get(action, True))

    def action_match(self, direction: int) -> None:
        if (match := self._match) is None:
            return
        lines = self._matching_lines(match.item)
        if 0 <= (number := match.number + direction) < len(lines):
            self._go_to_match(Match(match.item, number, lines[number]))
        else:
            self._find(match.item + direction, direction)

    async def action_unsearch(self) -> None:
        await briefly(self, lambda: self.search(""))
        self.refresh_bindings()

    async def action_open(self) -> None:
        if self.key is not None:
            self.toggled ^= {self.key}
            await briefly(self, self.load)
            self.rebuild()

    def action_raw(self, raw: bool) -> None:
        self._raw = raw
        self.rebuild()
        self.refresh_bindings()

    def action_copy(self) -> None:
        if self.reading:
            has_value = self.item is not None and self.item.value is not MISSING
            self.copy(self.item.value if self.item and has_value else self.reading.view.thread_id)

    @property
    def _pattern(self) -> re.Pattern[str]:
        """A line may break wherever the text has a space."""
        return re.compile(r"\s+".join(map(re.escape, self.search_text.split())), re.IGNORECASE)

    def _matching_lines(self, index: int) -> list[int]:
        drawn = "\n".join(map(plain, self.lines_of(index)))
        return [drawn.count("\n", 0, each.start()) for each in self._pattern.finditer(drawn)]

    def _find(self, start: int, direction: int) -> None:
        index = self.document.search(self.search_text, start, backwards=direction < 0)
        if index is None:
            return
        lines = self._matching_lines(index) or [0]
        number = 0 if direction > 0 else len(lines) - 1
        self._go_to_match(Match(index, number, lines[number]))

    def _go_to_match(self, match: Match) -> None:
        self._match = match
        if self.document[match.item].key is not None:
            self.cursor = match.item
        self.reveal_line(Position(match.item, match.line))
        self.moved()


def _start_of(item: Item, whole: str) -> int:
    """An editor's text differs from the stored one if that has CRLF, or is shown as JSON."""
    if item.text is None:
        return 0
    return (
        item.offset if whole.startswith(item.text, item.offset) else max(0, whole.find(item.text))
    )
