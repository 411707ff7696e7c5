"""Where each large value of a step goes: as far as possible, into bytes that are already stored."""

from __future__ import annotations

from collections.abc import Container, Iterable
from typing import Any, Final

from pausepoint.engine.checkpoint.writer import Step
from pausepoint.engine.constants import START
from pausepoint.engine.tuples import NamedTuple
from pausepoint.storage.codec import list_body, list_header
from pausepoint.storage.compact.backend import Change
from pausepoint.storage.compact.claimed import ClaimedThread
from pausepoint.storage.compact.lists import Growth, KnownList, has_items
from pausepoint.storage.compact.ropes import (
    INLINE,
    LONGEST_ROPE,
    NEW_END,
    LargeValue,
    cut,
    rope_sharing,
    store_literals,
    store_tail,
)
from pausepoint.storage.format import Ref, Segment

_ARGUMENT: Final = 1024
"""A Send's argument of up to this many bytes stays in the row: a step may have thousands."""

_SEARCHED: Final = 2

_SENT: Final = "\0sent"

_STRUCTURE: Final = frozenset([*range(0x80, 0x90), 0xC7, 0xC8, 0xC9, 0xDE, 0xDF])
"""The first bytes of msgpack's maps and extensions."""

_LONGEST_HEADER: Final = 5


class _Gained(NamedTuple):
    """The bytes that a channel gained in this step, among which its writes are looked for."""

    value: LargeValue
    searched: int = 0
    """Earlier writes were found before this place."""
    items: list[Any] | None = None
    """What the bytes encode, if they are a list's new end."""


class LargeValues:
    """The large values at a writer's checkpoint, by name, and those of the step being prepared."""

    def __init__(self, ns: str, thread: ClaimedThread) -> None:
        self.stored: dict[str, LargeValue] = {}
        self._ns = ns
        self._thread = thread
        self._lists: dict[str, KnownList] = {}
        self._from_input: dict[str, LargeValue] = {}
        """Items of the run's input that already lie behind the list that they are meant for."""
        self._start_step()

    def _start_step(self) -> None:
        self.new: dict[str, LargeValue] = {}
        self.added = 0
        """How many bytes the step adds to strands."""
        self._pieces: list[Change] = []
        self._gained: dict[str, _Gained] = {}

    def loaded(self, name: str, value: Any, stored: LargeValue) -> None:
        self.stored[name] = stored
        if type(value) is list:
            self._lists[name] = KnownList(value, stored.size)

    def distrust(self, name: str) -> None:
        """Have the next step encode all of a value, since it was changed in place."""
        self._lists.pop(name, None)

    def advance(self, changed: Iterable[str]) -> list[Change]:
        """Move to the prepared step, and return its pieces."""
        pieces = self._pieces
        for name in changed:
            if name in self.stored and name not in self.new:
                del self.stored[name]
                self._lists.pop(name, None)
        self.stored.update(self.new)
        self._start_step()
        return pieces

    def abandon(self) -> None:
        self._start_step()
        self._from_input, self._lists = {}, {}

    def store(self, name: str, data: bytes, contains: Iterable[str] = ()) -> Ref:
        """Store an encoded value. `contains` names other values that it may share bytes with."""
        if len(data) <= INLINE:
            return data
        self._lists.pop(name, None)
        own = self.new.get(name) or self.stored.get(name)
        rope: list[Segment] = rope_sharing(data, own) if own else [data]
        if (given := self._from_input.pop(name, None)) and rope[-1] == given.data:
            rope[-1:] = given.rope
        rope = self._borrowed(rope, name, contains, NEW_END if len(rope) > 1 else INLINE)
        # A structure often grows just before its last few fields. Those stay out of the strand.
        spare = 32 if len(rope) > 1 and data[0] in _STRUCTURE else 0
        stored = self.new[name] = store_literals(LargeValue.of(data, rope), self._append, spare)
        self._gained[name] = _Gained(stored)
        return stored.rope

    def store_input(self, data: bytes, given: Any) -> Ref:
        """Store a run's input, which the keys of the state get one step later."""
        if type(given) is not dict:
            return self.store(START, data, self._alike(data))
        for key, items in given.items():
            known = self._lists.get(key)
            # Such items are likely to be appended as they are: put them where they will be needed.
            if known and type(items) is list and known.takes_as_is(items):
                tail = list_body(items)
                if len(tail) > INLINE and (at := data.find(tail)) >= 0:
                    placed = self._append(self.stored[key].rope[-1], tail)
                    self._from_input[key] = LargeValue.of(tail, [placed])
                    rope: list[Segment] = [data[:at], placed, data[at + len(tail) :]]
                    self.new[START] = store_literals(LargeValue.of(data, rope), self._append)
                    return self.new[START].rope
        return self.store(START, data, [*given, *self._alike(data)])

    def store_argument(self, argument: Any) -> Ref:
        """Store what a Send carries, which is often most of the state, or of the Send before."""
        data = self._thread.encode(argument)
        if len(data) <= _ARGUMENT:
            return data
        keys = argument if type(argument) is dict else ()
        return self.store(_SENT, data, [*keys, *self._alike(data)])

    def _alike(self, data: bytes) -> list[str]:
        """The values that `data` may be a copy of, under another name."""
        return _nearest(data, self._thread.recent | self.new) if len(data) >= NEW_END else []

    def shared(self, name: str, data: bytes, channels: Container[str]) -> Ref:
        """A pending write. It refers only to its checkpoint's values, and so lasts as they do."""
        if len(data) < NEW_END:
            return data
        rope: list[Segment] = [data]
        names = [name] if name in self.stored else [*self.stored]
        values = {each: self.stored[each] for each in names if each in channels}
        for each in _nearest(data, values):
            rope = _sharing(rope, values[each], NEW_END)
        return rope if 1 < len(rope) <= LONGEST_ROPE else data

    def store_list(self, name: str, value: list[Any], step: Step) -> Ref:
        """Store a list. Of one that the step trusts, only the new end is encoded."""
        is_trusted = name in step.trusted
        known = self._lists.get(name) if is_trusted and step.source == "loop" else None
        if known and (growth := known.advance(self.stored[name], name, value, step.results)):
            return self._store_growth(name, growth)
        data = self._thread.encode(value)
        ref = self.store(name, data)
        if is_trusted and name in self.new:
            self._lists[name] = KnownList(value, len(data))
        return ref

    def _store_growth(self, name: str, growth: Growth) -> Ref:
        value, tail, added = growth
        given = self._from_input.pop(name, None)
        if given and given.data == tail:
            placed = self._store_behind(value, given.rope, len(tail))
        elif len(tail) >= NEW_END:
            placed = self._store_behind(value, self._borrowed([tail], name, (), NEW_END), len(tail))
        else:
            placed = store_tail(value, tail, self._append)
        self.new[name] = value
        self._gained[name] = _Gained(LargeValue(tail, len(tail), placed), 0, added)
        return value.rope

    def _store_behind(self, value: LargeValue, tail: list[Segment], size: int) -> list[Segment]:
        value.rope += tail
        return cut(store_literals(value, self._append).rope, value.size - size, value.size)

    def store_write(self, name: str, value: Any) -> Ref:
        """Store what a node wrote: if it is large, as the bytes that it left in its channel."""
        gained = self._gained.get(name)
        if gained and gained.items and has_items(value, gained.items):
            header, body = list_header(len(value)), gained.value
            return [header, *body.rope] if body.size > INLINE else header + body.data
        if len(data := self._thread.encode(value)) <= INLINE:
            return data
        if gained is None:
            return store_literals(LargeValue.of(data, [data]), self._append).rope
        return self._found_in(gained, name, data) or self._store_reduced(gained.value, name, data)

    def _found_in(self, gained: _Gained, name: str, data: bytes) -> Ref | None:
        # A written list has a header of its own, which the channel does not repeat.
        held, body = gained.value.data, memoryview(data)[_LONGEST_HEADER:]
        at = len(held) - len(body) if held.endswith(body) else held.find(body, gained.searched)
        if at < 0:
            return None
        self._gained[name] = _Gained(gained.value, at + len(body))
        return [data[:_LONGEST_HEADER], *cut(gained.value.rope, at, at + len(body))]

    def _store_reduced(self, gained: LargeValue, name: str, data: bytes) -> Ref:
        """Store a write that the reducer changed. Searching for each later one would be slow."""
        del self._gained[name]
        if len(data) < NEW_END:
            gained = gained.part(max(gained.size - 2 * NEW_END, 0), gained.size)
        return store_literals(LargeValue.of(data, rope_sharing(data, gained)), self._append).rope

    def _append(self, after: Segment, data: bytes) -> list[int]:
        self.added += len(data)
        return self._thread.strands.append(self._ns, after, data, self._pieces)

    def _borrowed(
        self, rope: list[Segment], name: str, contains: Iterable[str], least: int
    ) -> list[Segment]:
        """Look for long literals in the input, in other graphs' `name`, and in `contains`."""
        own, recent = self.stored.get(name), self._thread.recent
        named = [self.new.get(key) or recent.get(key) for key in dict.fromkeys(contains)]
        for base in [self.stored.get(START), recent.get(name), *named]:
            if base and base is not own:
                rope = _sharing(rope, base, least)
        return rope


def _sharing(rope: list[Segment], base: LargeValue, least: int) -> list[Segment]:
    """The rope, with what its literals of at `least` so many bytes share with `base` as ranges."""
    shared: list[Segment] = []
    for segment in rope:
        if isinstance(segment, bytes) and len(segment) >= least:
            shared += rope_sharing(segment, base)
        else:
            shared.append(segment)
    return shared


def _nearest(data: bytes, values: dict[str, LargeValue]) -> list[str]:
    """A few of about its size. Searching only those keeps the time in proportion to `data`."""
    size = len(data)
    fitting = [name for name, value in values.items() if size // 4 <= value.size <= 4 * size]
    return sorted(fitting, key=lambda name: abs(values[name].size - size))[:_SEARCHED]
