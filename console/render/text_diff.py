"""The difference between two texts, drawn so that it reads without colour as well."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from typing import Final

from pausepoint.console.render.document import Block, long_text, row, text
from pausepoint.console.render.lines import Line, Span
from pausepoint.console.review.diff import hunks
from pausepoint.console.text import count

_CONTEXT_LINES: Final = 2
_CONTEXT_CHARACTERS: Final = 80
_LONG_SPAN: Final = 2_000


def text_diff(
    before: str, after: str, key: Hashable, indent: str = "", *, whole: bool = False
) -> Iterator[Block]:
    """The old and new lines, with changed words picked out. `whole` keeps all unchanged text."""
    every = list(hunks(before, after))
    for number, hunk in enumerate(every):
        if all(kind == "same" for kind, _ in hunk):
            same = "".join(words for _, words in hunk).removesuffix("\n")
            if whole:
                yield long_text(same, "dim", (f"{indent}  │ ", "faint"), key)
            else:
                yield from _context(same, number > 0, number < len(every) - 1, key, indent)
            continue
        for kind, mark in (("removed", ("−", "bad bold")), ("added", ("+", "ok bold"))):
            side = [(words, "" if each == "same" else kind) for each, words in hunk
                    if each in ("same", kind)]  # fmt: skip
            margin = (f"{indent}  {mark[0]} ", mark[1])
            yield from _side(side if whole else _shortened(side), margin, key)


def _shortened(side: Line) -> Line:
    def ends(words: str) -> str:
        if len(words) <= 3 * _CONTEXT_CHARACTERS:
            return words
        return f"{words[:_CONTEXT_CHARACTERS]} … {words[-_CONTEXT_CHARACTERS:]}"

    return [(words if style else ends(words), style) for words, style in side]


def _side(spans: Sequence[Span], margin: Span, key: Hashable) -> Iterator[Block]:
    """The old or the new lines of a hunk, in items that are each quick to draw."""
    line: Line = []
    size = 0
    for number, (words, style) in enumerate(spans):
        if number == len(spans) - 1:
            words = "↵" if style and words == "\n" else words.removesuffix("\n")
        if line and size + len(words) > _LONG_SPAN:
            yield text(*line, key=key, margin=margin)
            line, size = [], 0
        if len(words) > _LONG_SPAN:
            yield long_text(words, style, margin, key)
        else:
            line.append((words, style))
            size += len(words)
    if line:
        yield text(*line, key=key, margin=margin)


def _context(
    same: str, follows: bool, precedes: bool, key: Hashable, indent: str
) -> Iterator[Block]:
    """Of unchanged lines, those next to a change. The others are counted."""
    head, tail = _CONTEXT_LINES * follows, _CONTEXT_LINES * precedes
    hidden = same.count("\n") + 1 - head - tail
    margin = (f"{indent}  │ ", "faint")

    def rows(lines: list[str]) -> Iterator[Block]:
        return (row(margin, *_shortened([(each, "")]), key=key) for each in lines)

    if hidden <= 1:
        yield from rows(same.split("\n"))
        return
    yield from rows(same.split("\n", head)[:head])
    yield row((f"{indent}  ┊ {count(hidden, 'line')} unchanged", "dim"), key=key)
    yield from rows(same.rsplit("\n", tail)[1:])
