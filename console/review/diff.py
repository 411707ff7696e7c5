"""What differs between two states: by part for structures, and by word for text."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Final, Literal, TypeAlias

from pausepoint.console.review.values import (
    Path,
    as_message,
    brief,
    fields_of,
    items_of,
    same,
    to_json,
    type_name,
    value_at,
)
from pausepoint.console.text import count
from pausepoint.engine.constants import MISSING
from pausepoint.engine.tuples import NamedTuple

Span: TypeAlias = tuple[Literal["same", "removed", "added"], str]

_MAX_PAIRS: Final = 1_000_000
"""Matching takes quadratic time. A longer stretch is compared position by position."""
_MAX_COUNTED: Final = 200_000
"""A text of more characters is first cut down to the regions in which it differs."""
_ANCHOR: Final = 200
_CHUNK: Final = 65_536
_HOLDERS_OF_IDS: Final = ("tool_calls", "response_metadata", "additional_kwargs")
_GENERATED: Final = frozenset({"id", "tool_call_id", "call_id"})
_WORDS: Final = r"[^\W\u2e80-\ud7ff]+|\s+|."
"""Each CJK character is a word. Their range takes milliseconds to compile."""
_ASCII_WORDS: Final = r"\w+|\s+|."


class Difference(NamedTuple):
    """One part that differs. The side on which it does not exist is `MISSING`."""

    path: Path
    before: Any
    after: Any


class Change(NamedTuple):
    """A key of the state whose value differs."""

    key: str
    before: Any
    after: Any
    parts: list[Difference]
    new_ids: int = 0
    """Messages that differ only in generated ids. They are not among the `parts`."""

    @property
    def summary(self) -> str:
        """As in "+1 message", "+3 words, −1 word" or "2 → 3"."""
        if self.after is MISSING:
            return "removed"
        if not self.parts:
            return f"{count(self.new_ids, 'message')} with new ids only"
        if (items := items_of(self.after)) is not None and len(self.parts[0].path) > 1:
            sample = items or items_of(self.before) or [None]
            noun = "message" if as_message(sample[-1]) else "item"
            whole = [part for part in self.parts if len(part.path) == 2]
            added = sum(part.before is MISSING for part in whole)
            removed = sum(part.after is MISSING for part in whole)
            inner = (p for p in self.parts if len(p.path) > 2 or not _one_sided(p))
            return _tally(noun, added, removed, len({part.path[1] for part in inner}))
        if self.before is MISSING:
            if isinstance(self.after, str) and len(self.after) > 30:
                return f"new, {count(len(self.after), 'character')}"
            return f"set to {brief(self.after, 60)}"
        if isinstance(self.before, str) and isinstance(self.after, str):
            if len(self.before) + len(self.after) > _MAX_COUNTED:
                return f"{len(self.before):,} → {count(len(self.after), 'character')}"
            spans = word_diff(self.before, self.after)
            added, removed = (
                sum(len(text.split()) for kind, text in spans if kind == wanted)
                for wanted in ("added", "removed")
            )
            return _tally("word", added, removed, 0) or "spacing changed"
        if len(self.parts[0].path) > 1:
            return f"{count(len(self.parts), 'part')} changed"
        return f"{brief(self.before, 40)} → {brief(self.after, 40)}"


def diff_states(
    before: Mapping[str, Any], after: Mapping[str, Any], *, fold_ids: bool = False
) -> list[Change]:
    """With `fold_ids`, generated ids of messages are left out, as two branches never share them."""
    changes = []
    for key in {**before, **after}:
        old, new = before.get(key, MISSING), after.get(key, MISSING)
        start = [] if old is MISSING and type(new) is list and new else old
        parts = list(_differences((key,), start, new))
        change = Change(key, old, new, parts)
        if parts:
            changes.append(_without_ids(change) if fold_ids else change)
    return sorted(changes, key=lambda change: not change.parts)


def logged_values(changes: Sequence[Change]) -> dict[str, Any]:
    """The `before` and `after` of the log's entry for these changes."""
    return {
        "before": {each.key: each.before for each in changes if each.before is not MISSING},
        "after": {each.key: each.after for each in changes if each.after is not MISSING},
    }


def _without_ids(change: Change) -> Change:
    def is_id(part: Difference) -> bool:
        path = part.path
        if len(path) < 3 or path[-1] not in _GENERATED or "args" in path or "artifact" in path:
            return False
        is_in_block = path[2] == "content" and len(path) == 5
        is_own = len(path) == 3 or path[2] in _HOLDERS_OF_IDS or is_in_block
        return is_own and as_message(value_at(change.after, path[1:2])) is not None

    kept = [part for part in change.parts if not is_id(part)]
    with_new_ids = {part.path[1] for part in change.parts if is_id(part)}
    return change._replace(
        parts=kept, new_ids=len(with_new_ids - {part.path[1] for part in kept if part.path[1:]})
    )


def align(
    old: Sequence[Any], new: Sequence[Any], *, unchanged: bool = True
) -> Iterator[tuple[int | None, int | None]]:
    """Pairs of indexes, in order: an item with what it became, or with None."""
    for equal, start, end, new_start, new_end in _stretches(old, new, same, _fingerprint):
        if equal and not unchanged:
            continue
        for offset in range(max(end - start, new_end - new_start)):
            left, right = start + offset, new_start + offset
            yield left if left < end else None, right if right < new_end else None


def word_diff(before: str, after: str) -> list[Span]:
    """Spans that spell `before` without the added ones, and `after` without the removed ones."""
    return [span for hunk in hunks(before, after) for span in hunk]


def hunks(before: str, after: str) -> Iterator[list[Span]]:
    """The spans of each run of whole lines. Lines that are the same make a hunk of one span."""
    done = 0
    for old, new in _changed_regions(before, after, range(len(before)), range(len(after))):
        if old.start > done:
            yield [("same", before[done : old.start])]
        was, now = before[old.start : old.stop], after[new.start : new.stop]
        if len(was) + len(now) > 10 * _MAX_COUNTED:
            whole: list[Span] = [("removed", was), ("added", now)]
            yield [span for span in whole if span[1]]
        else:
            yield from _by_line(was, now)
        done = old.stop
    if done < len(before):
        yield [("same", before[done:])]


def _changed_regions(
    before: str, after: str, old: range, new: range
) -> Iterator[tuple[range, range]]:
    """Parts of two texts outside which they are equal. This copies no more than a chunk."""
    if len(old) + len(new) <= _MAX_COUNTED:
        yield old, new
        return
    head = _common(before, after, old, new)
    if head == len(old) == len(new):
        return
    head = _boundary(before, old.start, old.start + head) - old.start
    old, new = old[head:], new[head:]
    tail = _common(before, after, old[::-1], new[::-1])
    line_end = before.find("\n", old.stop - tail, min(old.stop, old.stop - tail + _CHUNK))
    tail = old.stop - line_end - 1 if line_end >= 0 else max(0, tail - _ANCHOR)
    old, new = old[: len(old) - tail], new[: len(new) - tail]
    middle = _boundary(before, old.start, old.start + len(old) // 2)
    is_long = min(len(old), len(new)) > _MAX_COUNTED
    found = (
        _nearest(after, before[middle : middle + _ANCHOR], new, new.start + middle - old.start)
        if is_long
        else -1
    )
    if found < 0:
        yield old, new
        return
    yield from _changed_regions(before, after, range(old.start, middle), range(new.start, found))
    yield from _changed_regions(before, after, range(middle, old.stop), range(found, new.stop))


def _common(before: str, after: str, old: range, new: range) -> int:
    """For how many characters two texts agree along two ranges, which may run backwards."""

    def piece(text: str, part: range) -> str:
        return text[min(part[0], part[-1]) : max(part[0], part[-1]) + 1]

    length, size, most = 0, _CHUNK, min(len(old), len(new))
    while size and length < most:
        step = slice(length, min(length + size, most))
        if piece(before, old[step]) == piece(after, new[step]):
            length = step.stop
        else:
            size //= 2
    return length


def _boundary(text: str, start: int, at: int) -> int:
    """The start of the line that `at` is in or, in a very long line, of a word shortly before."""
    line = text.rfind("\n", max(start, at - _CHUNK), at)
    if line >= 0 or at - start <= _CHUNK:
        return max(start, line + 1)
    return text.find(" ", at - _ANCHOR, at) + 1 or at


def _nearest(text: str, wanted: str, within: range, at: int) -> int:
    """Where `wanted` is closest to `at`, or -1."""
    ahead = text.find(wanted, at, within.stop)
    reach = within.start if ahead < 0 else max(within.start, 2 * at - ahead)
    behind = text.rfind(wanted, reach, min(within.stop, at + len(wanted)))
    return ahead if behind < 0 else behind


def _by_line(before: str, after: str) -> Iterator[list[Span]]:
    old, new = before.splitlines(keepends=True), after.splitlines(keepends=True)
    for equal, start, end, new_start, new_end in _stretches(old, new, str.__eq__, str):
        was, now = "".join(old[start:end]), "".join(new[new_start:new_end])
        if was or now:
            yield [("same", was)] if equal else [span for span in _by_word(was, now) if span[1]]


def _by_word(before: str, after: str) -> Iterator[Span]:
    words = _ASCII_WORDS if before.isascii() and after.isascii() else _WORDS
    old, new = re.findall(words, before), re.findall(words, after)
    removed = added = ""
    for equal, start, end, new_start, new_end in _stretches(old, new, str.__eq__, str):
        was, now = "".join(old[start:end]), "".join(new[new_start:new_end])
        # A lone space between two changed words would chop a rewritten phrase into confetti.
        if not equal or (was == " " and (removed or added) and end < len(old)):
            removed, added = removed + was, added + now
        else:
            yield from (("removed", removed), ("added", added), ("same", was))
            removed = added = ""
    yield from (("removed", removed), ("added", added))


def _stretches(
    old: Sequence[Any],
    new: Sequence[Any],
    equal: Callable[[Any, Any], bool],
    key: Callable[[Any], str],
) -> Iterator[tuple[bool, int, int, int, int]]:
    """Both sequences cut into stretches that are equal or not."""
    head, end, new_end = 0, len(old), len(new)
    while head < min(end, new_end) and equal(old[head], new[head]):
        head += 1
    while head < min(end, new_end) and equal(old[end - 1], new[new_end - 1]):
        end, new_end = end - 1, new_end - 1
    yield True, 0, head, 0, head
    if 0 < (end - head) * (new_end - head) <= _MAX_PAIRS:
        from difflib import SequenceMatcher

        left, right = list(map(key, old[head:end])), list(map(key, new[head:new_end]))
        for tag, a, b, c, d in SequenceMatcher(None, left, right).get_opcodes():
            yield (
                tag == "equal"
                and all(map(equal, old[head + a : head + b], new[head + c : head + d])),
                head + a,
                head + b,
                head + c,
                head + d,
            )
    else:
        yield False, head, end, head, new_end
    yield True, end, len(old), new_end, len(new)


def _differences(path: Path, old: Any, new: Any) -> Iterator[Difference]:
    alike = type_name(old) == type_name(new)
    if alike and (was := fields_of(old)) is not None and (now := fields_of(new)) is not None:
        for key in {**was, **now}:
            yield from _differences((*path, key), was.get(key, MISSING), now.get(key, MISSING))
    elif alike and (first := items_of(old)) is not None and (second := items_of(new)) is not None:
        for left, right in align(first, second, unchanged=False):
            before = MISSING if left is None else first[left]
            after = MISSING if right is None else second[right]
            if not same(before, after):
                yield from _differences((*path, left if right is None else right), before, after)
    elif not same(old, new):
        yield Difference(path, old, new)


def _fingerprint(item: Any) -> str:
    """Items with the same one are paired. That of a message leaves out its ids."""
    if message := as_message(item):
        calls = [value_at(call, ("name",)) for call in message.tool_calls]
        return f"{message.role} {hash(message.text)} {calls}"
    return f"{type_name(item)} {hash(item if type(item) in (str, bytes) else repr(to_json(item)))}"


def _one_sided(part: Difference) -> bool:
    return part.before is MISSING or part.after is MISSING


def _tally(noun: str, added: int, removed: int, changed: int) -> str:
    tallies = (("+{}", added), ("−{}", removed), ("{} changed", changed))
    return ", ".join(form.format(count(number, noun)) for form, number in tallies if number)
