"""Styled lines of text. All stored text reaches the screen through `fit` or `wrap`."""

from __future__ import annotations

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import Final, TypeAlias

from rich.cells import cell_len, chop_cells, set_cell_size
from rich.style import Style
from textual.color import Color
from textual.theme import Theme

from pausepoint.console.text import visible

Span: TypeAlias = tuple[str, str]
"""Text, and the names of its styles in the palette."""
Line: TypeAlias = list[Span]

DARK: Final = Theme(
    "pausepoint-dark",
    primary="#79b0f5", secondary="#62c6c9", accent="#c39df2",
    warning="#ecb85e", error="#f4808a", success="#8ccf7e",
    foreground="#d9dde6", background="#15181f", surface="#222732", panel="#1b1f28",
    variables={"line": "#3b4252"},
)  # fmt: skip
LIGHT: Final = Theme(
    "pausepoint-light",
    primary="#1a5fc4", secondary="#0b7377", accent="#7b3fc4",
    warning="#955c00", error="#c22a3a", success="#23732f",
    foreground="#22262e", background="#fbfaf7", surface="#e9e8e3", panel="#f4f3ee",
    dark=False, variables={"line": "#c3c5c9"},
)  # fmt: skip

_WORD: Final = re.compile(r"[^ ]+ *| +")


@lru_cache(maxsize=512)
def style_of(names: str, dark: bool) -> Style:
    theme = DARK if dark else LIGHT
    paper = Color.parse(theme.background or "")
    colours = {
        "key": theme.primary, "data": theme.secondary, "human": theme.accent, "ok": theme.success,
        "warn": theme.warning, "bad": theme.error, "ink": theme.foreground,
    }  # fmt: skip

    def mixed(name: str, share: float = 1.0) -> str:
        return paper.blend(Color.parse(colours[name] or ""), share).hex

    palette = {name: mixed(name) for name in colours} | {
        "dim": mixed("ink", 0.58 if dark else 0.68),
        "faint": mixed("ink", 0.3),
        "added": f"bold {mixed('ok')} on {mixed('ok', 0.2)}",
        "removed": f"bold {mixed('bad')} on {mixed('bad', 0.2)}",
        "cursor": f"on {mixed('key', 0.17)}",
        "resting": f"on {mixed('ink', 0.07)}",
    }
    return Style.parse(" ".join(palette.get(name, name) for name in names.split()))


def width_of(line: Iterable[Span]) -> int:
    return sum(cell_len(text) for text, _ in line)


def fit(spans: Iterable[Span], width: int, pad: bool = False) -> Line:
    """One line of at most `width` cells. An ellipsis shows where it was cut."""
    line = [(visible(text[: 4 * width + 8], one_line=True), style) for text, style in spans]
    spare = width - width_of(line)
    if spare >= 0:
        return [*line, (" " * spare, "")] if pad else line
    cut: Line = []
    room = width - 1
    for text, style in line:
        if cell_len(text) > room:
            return [*cut, (set_cell_size(text, room) + "…", style)] if room >= 0 else []
        cut.append((text, style))
        room -= cell_len(text)
    return cut


def spread(left: Iterable[Span], right: Iterable[Span], width: int) -> Line:
    """`left` and `right` at the two ends of a line. `left` gives way first."""
    end = fit(right, width * 2 // 3)
    return [*fit(left, width - width_of(end) - 1, pad=True), (" ", ""), *end]


def wrap(spans: Iterable[Span], width: int, margin: Span = ("", "")) -> list[Line]:
    """Text broken at spaces into lines that each start with `margin`."""
    room = max(2, width - cell_len(margin[0]))
    lines: list[Line] = [[margin]]
    used = 0
    for text, style in spans:
        for number, paragraph in enumerate(visible(text).expandtabs(4).split("\n")):
            if number:
                lines.append([margin])
                used = 0
            for word in _WORD.findall(paragraph):
                for piece in [word] if cell_len(word) <= room else chop_cells(word, room):
                    if used and used + cell_len(piece.rstrip(" ")) > room:
                        lines.append([margin])
                        used = 0
                    line = lines[-1]
                    if len(line) > 1 and line[-1][1] == style:
                        line[-1] = (line[-1][0] + piece, style)
                    else:
                        line.append((piece, style))
                    used += cell_len(piece)
    return lines


def joined(parts: Iterable[Span], between: Span = (" · ", "dim")) -> Line:
    return [span for part in parts if part[0] for span in (between, part)][1:]
