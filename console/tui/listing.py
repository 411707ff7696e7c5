"""The inbox's rows by their place on the screen. Only the pages near the cursor are held."""

from collections.abc import Iterable, Iterator
from typing import Final, Self

from pausepoint.console.review.backend import Backend
from pausepoint.engine.checkpoint.threads import Status, ThreadQuery, ThreadRow
from pausepoint.engine.tuples import NamedTuple

PAGE: Final = 50
_KEPT_PAGES: Final = 12


class _Pin(NamedTuple):
    """The selected thread after it has changed. It keeps its place until the cursor leaves it."""

    place: int
    row: ThreadRow
    listed_at: int | None
    """Where the source now lists it, if that is in the pages held."""


class Listing:
    def __init__(self, query: ThreadQuery | None = None) -> None:
        self.query = query or ThreadQuery()
        self.counts: dict[Status, int] = {}
        self.pages: dict[int, list[ThreadRow]] = {}
        self.listed = 0
        self.pin: _Pin | None = None

    def read(self, backend: Backend, places: Iterable[int] = (0,)) -> Self:
        self.counts = backend.count_threads(self.query)
        counted = sum(self.counts.values())
        for page in {max(0, min(place, counted - 1)) // PAGE for place in places}:
            self.pages[page] = self.read_page(backend, page)
        # Threads come and go between the count and the pages. The pages are what is shown.
        last = max(self.pages)
        end = last * PAGE + len(self.pages[last])
        self.listed = end if len(self.pages[last]) < PAGE else max(end, counted)
        return self

    def read_page(self, backend: Backend, page: int) -> list[ThreadRow]:
        return backend.list_threads(self.query, offset=page * PAGE, limit=PAGE)

    def add_page(self, page: int, rows: list[ThreadRow], cursor: int) -> None:
        self.pages[page] = rows
        nearest = sorted(self.pages, key=lambda each: abs(each - page))[:_KEPT_PAGES]
        kept = {*nearest, self.page_of(cursor)}
        self.pages = {each: held for each, held in self.pages.items() if each in kept}

    def __len__(self) -> int:
        return self.listed + bool(self.pin and self.pin.listed_at is None)

    def row(self, place: int) -> ThreadRow | None:
        if self.pin and place == self.pin.place:
            return self.pin.row
        page, at = divmod(self._unpinned(place), PAGE)
        rows = self.pages.get(page, ())
        return rows[at] if at < len(rows) else None

    def held(self) -> Iterator[tuple[int, ThreadRow]]:
        places = (page * PAGE + at for page in sorted(self.pages) for at in range(PAGE))
        return ((place, row) for place in places if (row := self.row(place)))

    def page_of(self, place: int) -> int:
        return self._unpinned(place) // PAGE

    def place_of(self, thread_id: str) -> int | None:
        return next((place for place, row in self.held() if row.thread_id == thread_id), None)

    def pin_at(self, place: int, row: ThreadRow) -> int:
        """Keep `row` at a place, or as near to it as there is room. Return where it is."""
        listed_at = self.place_of(row.thread_id)
        self.pin = _Pin(min(place, self.listed - (listed_at is not None)), row, listed_at)
        return self.pin.place

    def unpin(self, cursor: int) -> int:
        """Let the pinned row go to its proper place. Return where the cursor's row is then."""
        cursor, self.pin = self._unpinned(cursor), None
        return cursor

    def _unpinned(self, place: int) -> int:
        if self.pin is None:
            return place
        place -= place > self.pin.place
        return place + (self.pin.listed_at is not None and place >= self.pin.listed_at)
