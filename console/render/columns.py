"""Rows of cells, in line with each other."""

from collections.abc import Iterator, Sequence
from typing import Final, Literal

from pausepoint.console.render.lines import UNLIMITED, Line, cells, fit, plain
from pausepoint.console.text import visible
from pausepoint.engine.tuples import NamedTuple

_GAP: Final = 2
_NARROWEST: Final = 8
_FILL_SHARE: Final = 2
"""In a tight table, the `fill` column stays this many times as wide as those that are cut."""


class Column(NamedTuple):
    title: str
    kind: Literal["fixed", "number", "cut", "fill"] = "fixed"
    """`cut` gives way where the table is too wide. `fill` does too, and takes what is left over."""
    needs: int = 0
    """A table that is narrower than this, and too tight, leaves the column out."""


class Table:
    """The widths that fit some rows. A column that is empty in all of them is left out."""

    def __init__(self, columns: Sequence[Column], rows: Sequence[Sequence[Line]]) -> None:
        self._columns, self._rows = columns, rows
        widest = [0] * len(columns)
        for row in rows:
            sizes = map(_needed, row)
            widest = list(map(max, widest, sizes))
        self._natural = [
            max(size, len(column.title)) if size else 0
            for size, column in zip(widest, columns, strict=True)
        ]
        self._by_width = {UNLIMITED: self._natural}

    def lines(self, width: int) -> Iterator[Line]:
        """The header, and the rows that it was made for."""
        yield self.header(width)
        yield from (self.line(each, width) for each in self._rows)

    def header(self, width: int) -> Line:
        titles = zip(self._columns, self._natural, strict=True)
        return self.line(
            [[(each.title.upper(), "dim bold")] * bool(size) for each, size in titles], width
        )

    def line(self, row: Sequence[Line], width: int) -> Line:
        if width not in self._by_width:
            self._by_width[width] = self._widths(width)
        line: Line = []
        for column, cell, size in zip(self._columns, row, self._by_width[width], strict=True):
            if size:
                spare = size - _needed(cell)
                shown, padding = (
                    (_spelled(cell) if spare >= 0 else fit(cell, size)),
                    (" " * spare, ""),
                )
                line += [padding, *shown] if column.kind == "number" else [*shown, padding]
                line.append((" " * _GAP, ""))
        return line[:-1]

    def _widths(self, width: int) -> list[int]:
        """The widest columns give way first."""

        def spare(sizes: list[int]) -> int:
            return width + _GAP - sum(size + _GAP for size in sizes if size)

        def cut_to(limit: int) -> list[int]:
            limits = {"cut": limit, "fill": _FILL_SHARE * limit}
            return [
                0 if width < column.needs else min(size, limits.get(column.kind, size))
                for size, column in zip(self._natural, self._columns, strict=True)
            ]

        sizes = self._natural
        if spare(sizes) < 0:
            tries = map(cut_to, range(width, _NARROWEST, -1))
            sizes = next((each for each in tries if spare(each) >= 0), cut_to(_NARROWEST))
        left = spare(sizes)
        return [
            max(0, size + left - _GAP * (not size)) if column.kind == "fill" else size
            for size, column in zip(sizes, self._columns, strict=True)
        ]


def _needed(cell: Line) -> int:
    return cells(visible(plain(cell), one_line=True))


def _spelled(cell: Line) -> Line:
    return cell if plain(cell).isprintable() else fit(cell, UNLIMITED)
