"""Differences, drawn so that they read without colour as well."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from typing import Any, Final

from pausepoint.console.desk import (
    MISSING,
    Change,
    Difference,
    Span,
    as_message,
    brief,
    hunks,
    path_text,
    value_at,
)
from pausepoint.console.tui import ink
from pausepoint.console.tui.ink import Line, fit, wrap
from pausepoint.console.tui.items import Block, Item, Lazy, long_text, row, text

_CONTEXT: Final = 80
_LONG_SPAN: Final = 2_000
_GLANCE_PARTS: Final = 12
_GLANCE_TEXT: Final = 100_000
_EAGER_PARTS: Final = 200
_MINUS: Final = ("  − ", "bad bold")
_PLUS: Final = ("  + ", "ok bold")


def change_blocks(
    changes: Sequence[Change], scope: Hashable = None, *, glance: bool = False
) -> Iterator[Block]:
    """Each key with its differences. A `glance` leaves out what is very long, and says so."""
    for change in changes:
        key = None if scope is None else (scope, change.key)
        whole = len(change.parts[0].path) == 1
        if (
            whole
            and _is_scalar(change.after)
            and (change.before is MISSING or _is_scalar(change.before))
        ):
            yield text((change.key, "key bold"), (f"  {change.summary}", ""), key=key)
            continue
        summary = "new" if whole and change.before is MISSING else change.summary
        yield row((change.key, "key bold"), (f"  {summary}", "dim"), key=key)
        parts = change.parts[-_GLANCE_PARTS:] if glance else change.parts
        if len(parts) < len(change.parts):
            yield row(
                (f"  … the last {len(parts)} of {len(change.parts):,} (d)", "dim italic"), key=key
            )
        for part in parts[:_EAGER_PARTS]:
            size = sum(len(side) for side in part[1:] if isinstance(side, str))
            if glance and size > _GLANCE_TEXT:
                yield row(("  … too long to show here (d)", "dim italic"), key=key)
            else:
                yield from _difference(part, key)
        yield _in_brief(parts[_EAGER_PARTS:], key)


def _is_scalar(value: Any) -> bool:
    return value is not MISSING and not isinstance(value, str) and len(brief(value)) < 30


def _difference(part: Difference, key: Hashable) -> Iterator[Block]:
    path, before, after = part
    whole_item = len(path) == 2 and type(path[1]) is int and (before is MISSING or after is MISSING)
    if len(path) > 1 and not whole_item:
        yield row((f"  {path_text(path)}", "dim"), key=key)
    if isinstance(before, str) and isinstance(after, str):
        yield from _text_diff(before, after, key)
        return
    for value, margin, style in ((before, _MINUS, "bad"), (after, _PLUS, "ok")):
        if value is not MISSING:
            yield long_text(_spelled(value), style, margin, key, value)


def _spelled(value: Any) -> str:
    if message := as_message(value):
        calls = (
            f"→ {brief(value_at(call, ('name',)))} {brief(value_at(call, ('args',)), 100_000)}"
            for call in message.tool_calls
        )
        return f"{message.role}: " + "\n".join(filter(None, (message.text, *calls)))
    return value.removesuffix("\n") if isinstance(value, str) and value else brief(value, 100_000)


def _in_brief(parts: Sequence[Difference], key: Hashable) -> Lazy:
    def make(index: int) -> Item:
        path, before, after = parts[index]
        sides = ((before, _MINUS, "bad"), (after, _PLUS, "ok"))

        def draw(width: int) -> list[Line]:
            return [
                line
                for value, margin, style in sides
                if value is not MISSING
                for line in wrap(
                    [(f"{path_text(path)}  ", "dim"), (brief(value, 1_000), style)], width, margin
                )
            ]

        return Item(draw, key)

    return Lazy(len(parts), make)


def _text_diff(before: str, after: str, key: Hashable) -> Iterator[Block]:
    every = list(hunks(before, after))
    for number, hunk in enumerate(every):
        if all(kind == "same" for kind, _ in hunk):
            yield _context(hunk[0][1], number > 0, number < len(every) - 1, key)
            continue
        for hidden, margin, style in (("added", _MINUS, "removed"), ("removed", _PLUS, "added")):
            side = [span for span in hunk if span[0] != hidden]
            yield from _side(side, margin, style, key)


def _side(spans: list[Span], margin: ink.Span, style: str, key: Hashable) -> Iterator[Block]:
    """The old or the new lines of a hunk, with the words that differ picked out."""
    line: Line = []
    size = 0
    for number, (kind, words) in enumerate(spans):
        words = words.removesuffix("\n") if number == len(spans) - 1 else words
        if kind == "same" and len(words) > 3 * _CONTEXT:
            words = f"{words[:_CONTEXT]} … {words[-_CONTEXT:]}"
        if line and size + len(words) > _LONG_SPAN:
            yield text(*line, key=key, margin=margin)
            line, size = [], 0
        if len(words) > _LONG_SPAN:
            yield long_text(words, style, margin, key)
        else:
            line.append((words, "" if kind == "same" else style))
            size += len(words)
    if line:
        yield text(*line, key=key, margin=margin)


def _context(same: str, follows: bool, precedes: bool, key: Hashable) -> Item:
    """Of unchanged lines, those next to a change."""
    lines = same.splitlines()
    kept = lines[:1] * follows + ["⋯"] + lines[-1:] * precedes
    shown = kept if len(kept) < len(lines) else lines
    return Item(lambda width: [fit([("    " + each, "dim")], width) for each in shown], key)
