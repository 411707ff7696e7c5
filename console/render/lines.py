"""Styled lines of text. All stored text reaches the screen through `fit` or `wrap`."""

from __future__ import annotations

import re
import sys
from collections.abc import Iterable
from typing import Final, TypeAlias

from pausepoint.console.text import visible

Span: TypeAlias = tuple[str, str]
"""Text, and the names of its styles with spaces between them."""
Line: TypeAlias = list[Span]

STYLES: Final = (
    "key", "data", "human", "ok", "warn", "bad", "dim", "faint", "added", "removed", "match",
    "bold", "italic", "underline", "strike",
)  # fmt: skip
UNLIMITED: Final = sys.maxsize // 8
"""The width of a pipe, in which no line is cut or broken."""

_WORD: Final = re.compile(r"[^ ]+ *| +")
# Latin text and the marks that we draw take one cell each. Only other text needs Rich's tables,
# whose import would slow every command.
_NOT_LATIN: Final = "[^ -~\xa0-\u02ff\u2010-\u2027\u2030-\u205e\u2190-\u22ff─-◼✓✗✎]"


def cells(text: str) -> int:
    """The columns that `text` takes."""
    if text.isascii() or not re.search(_NOT_LATIN, text):
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)


def width_of(line: Iterable[Span]) -> int:
    return cells(plain(line))


def plain(line: Iterable[Span]) -> str:
    return "".join([text for text, _ in line])


def fit(spans: Iterable[Span], width: int, pad: bool = False) -> Line:
    """One line of at most `width` cells. An ellipsis shows where it was cut."""
    line = [(visible(text[: 4 * width + 8], one_line=True), style) for text, style in spans]
    spare = width - width_of(line)
    if spare >= 0:
        return [*line, (" " * spare, "")] if pad and spare else line
    cut: Line = []
    room = width - 1
    for text, style in line:
        if cells(text) > room:
            return [*cut, (_exactly(text, room) + "…", style)] if room >= 0 else []
        cut.append((text, style))
        room -= cells(text)
    return cut


def spread(left: Iterable[Span], right: Iterable[Span], width: int) -> Line:
    """`left` and `right` at the two ends of a line. `left` gives way first."""
    if width == UNLIMITED:
        return fit([*left, ("  ", ""), *right], width)
    end = fit(right, width * 2 // 3)
    return [*fit(left, width - width_of(end) - 1, pad=True), (" ", ""), *end]


def wrap(
    spans: Iterable[Span], width: int, margin: Span = ("", ""), *, first: Span | None = None
) -> list[Line]:
    """Text broken at spaces into lines that start with `margin`, or the first with `first`."""
    if width == UNLIMITED:
        return _at_newlines(spans, margin, first or margin)
    room = max(2, width - cells(margin[0]))
    lines: list[Line] = [[first or margin]]
    used = cells(first[0]) - cells(margin[0]) if first else 0
    for text, style in spans:
        for number, paragraph in enumerate(visible(text).expandtabs(4).split("\n")):
            if number:
                lines.append([margin])
                used = 0
            for piece in _pieces(paragraph, room, room - used):
                line = lines[-1]
                if len(line) > 1 and used + cells(piece.rstrip(" ")) > room:
                    lines.append(line := [margin])
                    used = 0
                if len(line) > 1 and line[-1][1] == style:
                    line[-1] = (line[-1][0] + piece, style)
                else:
                    line.append((piece, style))
                used += cells(piece)
    return lines


def joined(parts: Iterable[Span], between: Span = (" · ", "dim")) -> Line:
    return [span for part in parts if part[0] for span in (between, part)][1:]


def restyled(line: Iterable[Span], style: str) -> Line:
    """With `style` on top of each span's own."""
    return [(text, f"{own} {style}".strip()) for text, own in line]


def highlight(line: Line, needle: str) -> Line:
    """With the style `match` on each occurrence of `needle`, in any letter case."""
    found = re.finditer(re.escape(needle), plain(line), re.IGNORECASE) if needle else ()
    matched = {at for each in found for at in range(*each.span())}
    marked: Line = []
    start = 0
    for text, style in line:
        for at, letter in enumerate(text, start):
            wanted = f"{style} match".strip() if at in matched else style
            if marked and marked[-1][1] == wanted:
                marked[-1] = (marked[-1][0] + letter, wanted)
            else:
                marked.append((letter, wanted))
        start += len(text)
    return marked


def _at_newlines(spans: Iterable[Span], margin: Span, first: Span) -> list[Line]:
    lines = [[first]]
    for text, style in spans:
        start, *later = visible(text).split("\n")
        lines[-1].append((start, style))
        lines += ([margin, (each, style)] for each in later)
    return lines


def _pieces(paragraph: str, room: int, left: int) -> Iterable[str]:
    """The parts between which a line may break. None is wider than `room`."""
    if cells(paragraph) <= left:
        return [paragraph] if paragraph else []
    words = _WORD.findall(paragraph)
    return (piece for word in words for piece in _chopped(word, room))


def _chopped(word: str, room: int) -> list[str]:
    if cells(word) == len(word):
        return [word[at : at + room] for at in range(0, len(word), room)]
    from rich.cells import chop_cells

    return chop_cells(word, room)


def _exactly(text: str, room: int) -> str:
    if cells(text) == len(text):
        return text[:room]
    from rich.cells import set_cell_size

    return set_cell_size(text, room)
