"""Tables, values and differences as lines of text."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Final

from pausepoint.console.cli.terminal import Line, Span, cells, cut
from pausepoint.console.desk import (
    MISSING,
    Change,
    as_message,
    fields_of,
    items_of,
    path_text,
    size_of,
    to_json,
    type_name,
    word_diff,
)
from pausepoint.console.text import count, visible, visible_json

_INLINE: Final = 72
_CONTEXT_LINES: Final = 2


def table(
    titles: Sequence[str], rows: Iterable[Sequence[str | Span]], width: int | None
) -> Iterator[Line]:
    """Columns in line. Only the last one is cut to fit, so ids can always be copied."""
    spans = [[(cell, "") if isinstance(cell, str) else cell for cell in row] for row in rows]
    shown = [[(title.upper(), "dim") for title in titles]]
    shown += [[(visible(text, one_line=True), style) for text, style in row] for row in spans]
    sizes = [max(cells(row[column][0]) for row in shown) + 2 for column in range(len(titles) - 1)]
    room = max(16, width - sum(sizes)) if width else None
    for *leading, (last, style) in shown:
        padded = zip(leading, sizes, strict=True)
        line = [(text + " " * (size - cells(text)), tone) for (text, tone), size in padded]
        yield [*line, (cut(last, room) if room else last, style)]


def quoted(text: str, depth: int, style: str = "") -> Iterator[Line]:
    """Text behind a bar, which keeps it from passing for a line of ours."""
    for line in text.removesuffix("\n").split("\n"):
        yield ["  " * depth, ("│ ", "dim"), (line, style)]


def labelled(label: Line, value: Any, depth: int = 0) -> Iterator[Line]:
    """A whole value: beside its label if it is short, else below. Nothing is left out."""
    head = ["  " * depth, *label, " "]
    if value is MISSING:
        yield [*head, ("(empty)", "dim")]
    elif isinstance(value, str) and ("\n" in value or len(value) > _INLINE):
        yield head
        yield from quoted(value, depth + 1)
    elif message := as_message(value):
        yield [*head, (" ".join(filter(None, (message.role, message.name))), "bold")]
        if isinstance(message.content, str) and message.content:
            yield from quoted(message.content, depth + 1)
        elif message.content:
            yield from labelled([("content", "name")], message.content, depth + 1)
        for call in message.tool_calls:
            parts = fields_of(call) or {}
            called = [("calls ", "dim"), (str(parts.get("name", "")), "name")]
            yield from labelled(called, parts.get("args", call), depth + 1)
    elif not (parts := _parts(value)) or _is_short(parts):
        yield [*head, visible_json(to_json(value))]
    else:
        named = "" if isinstance(value, dict) or items_of(value) else f"{type_name(value)}, "
        yield [*head, (named + size_of(value), "dim")]
        for name, part in parts.items():
            yield from labelled([(name, "name")], part, depth + 1)


def changes(found: Iterable[Change], depth: int = 0) -> Iterator[Line]:
    for change in found:
        yield ["  " * depth, (change.key, "bold"), "  ", (change.summary, "dim")]
        for path, before, after in change.parts:
            where = f" {path_text(path)}" if len(path) > 1 else ""
            if isinstance(before, str) and isinstance(after, str):
                if where:
                    yield ["  " * (depth + 1), (f"~{where}", "waiting")]
                yield from _by_word(before, after, depth + 1 + bool(where))
                continue
            for mark, style, value in (("-", "bad", before), ("+", "good", after)):
                if value is not MISSING:
                    yield from labelled([(mark + where, style)], value, depth + 1)


def _parts(value: Any) -> dict[Any, Any]:
    if (items := items_of(value)) is not None:
        return {f"[{index}]": item for index, item in enumerate(items)}
    return {str(to_json(key)): part for key, part in (fields_of(value) or {}).items()}


def _is_short(parts: dict[Any, Any]) -> bool:
    """Whether all parts are plain and fit on a line. It looks one level down, however deep."""
    size = 0
    for name, part in parts.items():
        if fields_of(part) or items_of(part):
            return False
        size += len(name) + len(str(to_json(part))) + 2
        if size > _INLINE:
            return False
    return True


def _by_word(before: str, after: str, depth: int) -> Iterator[Line]:
    """Marked as `git diff --word-diff` does, so that it reads without colour."""
    marks = {"same": ("{}", ""), "removed": ("[-{}-]", "bad"), "added": ("{{+{}+}}", "good")}
    lines: list[list[Span]] = [[]]
    for kind, text in word_diff(before, after):
        form, style = marks[kind]
        pieces = text.split("\n")
        for number, piece in enumerate(pieces):
            if number:
                lines.append([])
            ending = "↵" if style and number < len(pieces) - 1 else ""
            if piece or ending:
                lines[-1].append((form.format(piece + ending), style))
    changed = [number for number, line in enumerate(lines) if any(style for _, style in line)]
    near = range(-_CONTEXT_LINES, _CONTEXT_LINES + 1)
    kept = {number + offset for number in changed for offset in near}
    hidden = 0
    for number, line in enumerate(lines):
        hidden += number not in kept
        if hidden and (number in kept or number == len(lines) - 1):
            yield ["  " * depth, (f"┊ {count(hidden, 'line')} unchanged", "dim")]
            hidden = 0
        if number in kept:
            yield ["  " * depth, ("│ ", "dim"), *line]
