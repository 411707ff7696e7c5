"""Rows of cells, in line with each other."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import Final, Literal, NamedTuple

from pausepoint.console.render.lines import UNLIMITED, Line, fit, width_of

_GAP: Final = 2
_NARROWEST: Final = 8


class Column(NamedTuple):
    title: str
    kind: Literal["fixed", "number", "cut", "fill"] = "fixed"
    """`cut` gives way where the table is too wide. `fill` does too, and takes what is left over."""


class Layout:
    """The widths that fit some rows. A column that is empty in all of them is left out."""

    def __init__(self, columns: Sequence[Column], rows: Iterable[Sequence[Line]]) -> None:
        self._columns = columns
        widest = [0] * len(columns)
        for cells in rows:
            sizes = (width_of(fit(cell, UNLIMITED)) for cell in cells)
            widest = list(map(max, widest, sizes))
        self._natural = [
            max(size, len(column.title)) if size or column.kind == "fill" else 0
            for size, column in zip(widest, columns, strict=True)
        ]

    def header(self, width: int) -> Line:
        return self.line([[(each.title.upper(), "dim bold")] for each in self._columns], width)

    def line(self, cells: Sequence[Line], width: int) -> Line:
        line: Line = []
        for column, cell, size in zip(self._columns, cells, self._widths(width), strict=True):
            if size:
                shown = fit(cell, size)
                padding = (" " * (size - width_of(shown)), "")
                line += [padding, *shown] if column.kind == "number" else [*shown, padding]
                line.append((" " * _GAP, ""))
        return line[:-1]

    def _widths(self, width: int) -> list[int]:
        sizes = self._natural.copy()
        if width == UNLIMITED:
            return sizes
        spare = width + _GAP - sum(size + _GAP for size in sizes if size)
        giving = [at for at, each in enumerate(self._columns) if each.kind in ("cut", "fill")]
        if spare < 0 and giving:
            # The widest columns give way first, down to one common width.
            low, high = _NARROWEST, max(_NARROWEST, *(sizes[at] for at in giving))
            while low < high:
                middle = (low + high + 1) // 2
                is_enough = spare + sum(max(0, sizes[at] - middle) for at in giving) >= 0
                low, high = (middle, high) if is_enough else (low, middle - 1)
            for at in giving:
                spare += max(0, sizes[at] - low)
                sizes[at] = min(sizes[at], low)
        for at, column in enumerate(self._columns):
            if column.kind == "fill":
                sizes[at] += max(0, spare)
        return sizes


def table(columns: Sequence[Column], rows: Sequence[Sequence[Line]], width: int) -> Iterator[Line]:
    layout = Layout(columns, rows)
    yield layout.header(width)
    for cells in rows:
        yield layout.line(cells, width)
