"""What differs between two states, drawn so that it reads without colour as well."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from functools import partial
from typing import Any, Final

from pausepoint.console.render import status
from pausepoint.console.render.document import (
    PRINTED,
    Block,
    Item,
    Lazy,
    behind,
    keyed,
    lines_of,
    long_text,
    row,
    text,
)
from pausepoint.console.render.leaves import attachment, is_short, spelled
from pausepoint.console.render.text_diff import text_diff
from pausepoint.console.render.tree import Tree
from pausepoint.console.review.diff import Change, Difference
from pausepoint.console.review.values import path_text
from pausepoint.console.review.views import Preview
from pausepoint.console.text import count
from pausepoint.engine.constants import MISSING

_GLANCE_PARTS: Final = 12
_GLANCE_TEXT: Final = 100_000
_EAGER_PARTS: Final = 200
_SIDES: Final = (("  − ", "bad bold"), ("  + ", "ok bold"))


def changes(
    found: Sequence[Change], scope: Hashable = None, *, glance: bool = False
) -> Iterator[Block]:
    """Each key with its differences. A `glance` leaves out what is very long, and says so."""
    for change in found:
        key = None if scope is None else (scope, change.key)
        name = (change.key, "key bold")
        if _is_scalar(change.after) and (change.before is MISSING or _is_scalar(change.before)):
            was = "set to" if change.before is MISSING else f"{spelled(change.before)} →"
            yield text(name, (f"  {was} {spelled(change.after)}", ""), key=key)
            continue
        is_new = change.before is MISSING and len(change.parts[0].path) == 1
        yield text(name, (f"  {'new' if is_new else change.summary}", "dim"), key=key)
        yield from _parts(change.parts, key, glance)
        if change.new_ids and change.parts:
            same = f"  ┊ {count(change.new_ids, 'message')} with only a new id"
            yield row((same, "dim"), key=key)


def summary(found: Sequence[Change]) -> str:
    """As in "draft +3 words; score 2 → 3"."""
    return "; ".join(f"{change.key} {change.summary}" for change in found)


def preview(shown: Preview) -> Iterator[Block]:
    """What an edit, a skip or an undo would change, and what would then be pending."""
    yield from changes(shown.changes)
    if not shown.exact:
        yield text(("A worker applies this, and works out what runs next.", "dim"))
        return
    if shown.skipped:
        yield text(("Skipped: ", ""), (status.tally(shown.skipped), "warn bold"))
    yield text(("Runs next: ", ""), (status.tally(shown.next) or "nothing", "key bold"))


def _is_scalar(value: Any) -> bool:
    return value is not MISSING and not isinstance(value, str) and is_short(value)


def _parts(every: Sequence[Difference], key: Hashable, glance: bool) -> Iterator[Block]:
    parts = every[-_GLANCE_PARTS:] if glance else every
    if len(parts) < len(every):
        yield row((f"  … the last {len(parts)} of {len(every):,} (d)", "dim italic"), key=key)
    for part in parts[:_EAGER_PARTS]:
        size = sum(len(side) for side in (part.before, part.after) if isinstance(side, str))
        if glance and size > _GLANCE_TEXT:
            yield row(("  … too long to show here (d)", "dim italic"), key=key)
        else:
            yield from _difference(part, key)
    yield Lazy(len(later := parts[_EAGER_PARTS:]), partial(_later, later, key))


def _later(parts: Sequence[Difference], key: Hashable, index: int) -> Item:
    return Item(lambda width: list(lines_of(_difference(parts[index], key), width)), key)


def _difference(part: Difference, key: Hashable) -> Iterator[Block]:
    path, before, after = part
    is_one_sided = before is MISSING or after is MISSING
    if len(path) > 1 and not (is_one_sided and len(path) == 2 and type(path[1]) is int):
        yield text((path_text(path), "dim"), key=key, margin=("  ", ""))
    are_texts = isinstance(before, str) and isinstance(after, str)
    if are_texts and not (attachment(before) or attachment(after)):
        yield from text_diff(before, after, key)
        return
    for value, margin in zip((before, after), _SIDES, strict=True):
        if isinstance(value, str) and "\n" in value:
            yield long_text(value.removesuffix("\n"), "", margin, key, value)
        elif value is not MISSING:
            yield from keyed(behind(margin, Tree(key, PRINTED).branch(path, value, label=[])), key)
