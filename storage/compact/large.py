"""Where each large value of a step goes: as far as possible, into bytes that are already stored."""

from __future__ import annotations

from typing import Any, Final

from pausepoint.engine.checkpoint.writer import Step
from pausepoint.engine.constants import START
from pausepoint.storage.codec import encode, list_header
from pausepoint.storage.compact.backend import Change
from pausepoint.storage.compact.lists import KnownList, has_items, list_body
from pausepoint.storage.compact.ropes import INLINE, NEW_END, Stored, cut, extend, respell, settle
from pausepoint.storage.compact.rows import Ref, Segment
from pausepoint.storage.compact.strands import Strands

_ARGUMENT: Final = 1024
"""A Send's argument of up to this many bytes stays in the row: a step may have thousands."""

_SENT: Final = "\0sent"

_STRUCTURE: Final = frozenset([*range(0x80, 0x90), 0xC7, 0xC8, 0xC9, 0xDE, 0xDF])
"""The first bytes of msgpack's maps and extensions."""


class LargeValues:
    """The large values at a lane's checkpoint, by name, and those of the step being prepared."""

    def __init__(self, ns: str, strands: Strands, recent: dict[str, Stored]) -> None:
        self.stored: dict[str, Stored] = {}
        self.lists: dict[str, KnownList] = {}
        self.new: dict[str, Stored] = {}
        self.pieces: list[Change] = []
        self.added = 0
        """How many bytes the step adds to strands."""
        self._ns = ns
        self._strands = strands
        self._recent = recent
        self._fresh: dict[str, tuple[Stored, int, list[Any] | None]] = {}
        """Where to look for a channel's next write: its new bytes, from where, and their items."""
        self._ahead: dict[str, Stored] = {}

    def advance(self, changed: dict[str, Any]) -> tuple[list[Change], dict[str, Stored]]:
        """Move to the prepared step. Returns its pieces and its large values."""
        pieces, new = self.pieces, self.new
        for name in changed:
            if name in self.stored and name not in new:
                del self.stored[name]
                self.lists.pop(name, None)
        self.stored.update(new)
        self.pieces, self.new, self._fresh, self.added = [], {}, {}, 0
        return pieces, new

    def abandon(self) -> None:
        self.pieces, self.new, self._fresh, self.added = [], {}, {}, 0
        self._ahead, self.lists = {}, {}

    def store(self, name: str, data: bytes, keys: Any = ()) -> Ref:
        """Store a value. `keys` names other values that it may contain."""
        if len(data) <= INLINE:
            return data
        self.lists.pop(name, None)
        own = self.new.get(name) or self.stored.get(name)
        rope: list[Segment] = respell(data, own) if own else [data]
        if (ahead := self._ahead.pop(name, None)) and rope[-1] == ahead.bytes():
            rope[-1:] = ahead.rope
        rope = self._borrowed(rope, name, keys, NEW_END if len(rope) > 1 else INLINE)
        # A structure often grows just before its last few fields. Those stay out of the strand.
        spare = 32 if len(rope) > 1 and data[0] in _STRUCTURE else 0
        stored = settle(Stored(data, len(data), rope), self._append, spare)
        self.new[name] = stored
        self._fresh[name] = stored, 0, None
        return stored.rope

    def store_input(self, data: bytes, step: Step) -> Ref:
        """Store a run's input, which the keys of the state get one step later."""
        given = step.values[START]
        if type(given) is not dict:
            return self.store(START, data)
        for key, items in given.items():
            known = self.lists.get(key)
            # Such items are likely to be appended as they are: put them where they will be needed.
            if known and type(items) is list and known.takes_as_is(items):
                tail = list_body(items)
                if len(tail) > INLINE and (at := data.find(tail)) >= 0:
                    placed = self._append(self.stored[key].rope[-1], tail)
                    self._ahead[key] = Stored(tail, len(tail), [placed])
                    rope: list[Segment] = [data[:at], placed, data[at + len(tail) :]]
                    self.new[START] = self._settle(Stored(data, len(data), rope))
                    return self.new[START].rope
        return self.store(START, data, given)

    def store_argument(self, argument: Any) -> Ref:
        """Store what a Send carries, which is often most of the state, or of the Send before."""
        data = encode(argument)
        if len(data) <= _ARGUMENT:
            return data
        return self.store(_SENT, data, argument if type(argument) is dict else ())

    def store_list(self, name: str, value: list[Any], step: Step) -> Ref:
        """Store a trusted list, if possible by encoding only its new end."""
        known, moved = self.lists.get(name), None
        if known and step.source == "loop":
            moved = known.advance(self.stored[name], name, value, step.results)
        if not moved:
            ref = self.store(name, data := encode(value))
            if name in self.new:
                self.lists[name] = KnownList(value, len(data))
            return ref
        stored, tail, added = moved
        rope, end = stored.rope, None
        if (ahead := self._ahead.pop(name, None)) and ahead.bytes() == tail:
            rope += ahead.rope
        elif len(tail) >= NEW_END:
            rope += self._borrowed([tail], name, (), NEW_END)
        elif not (end := extend(rope, tail, self._append)):
            rope.append(tail)
        self.new[name] = stored if end else self._settle(stored)
        placed: list[Segment] = (
            [end] if end else cut(stored.rope, stored.size - len(tail), stored.size)
        )
        self._fresh[name] = Stored(tail, len(tail), placed), 0, added
        return stored.rope

    def store_write(self, name: str, value: Any) -> Ref:
        """Store what a node wrote: if it is large, as the bytes that it left in its channel."""
        base, position, added = self._fresh.get(name, (None, 0, None))
        if base and added and base.size > INLINE and has_items(value, added):
            return [list_header(len(added)), *base.rope]
        if len(data := encode(value)) <= INLINE:
            return data
        rope: list[Segment] = [data]
        if base:
            del self._fresh[name]
            # A written list has a header of up to 5 bytes, which the channel does not repeat.
            held, body = base.bytes(), memoryview(data)[5:]
            at = len(held) - len(body) if held.endswith(body) else held.find(body, position)
            if at >= 0:
                self._fresh[name] = base, at + len(data) - 5, None
                return [data[:5], *cut(base.rope, at, at + len(data) - 5)]
            # The reducer changed the write. Searching for every later write too would be slow.
            rope = respell(data, base.end(2 * NEW_END) if len(data) < NEW_END else base)
        return self._settle(Stored(data, len(data), rope)).rope

    def _settle(self, stored: Stored) -> Stored:
        return settle(stored, self._append)

    def _append(self, after: Segment, data: bytes) -> list[int]:
        self.added += len(data)
        return self._strands.append(self._ns, after, data, self.pieces)

    def _borrowed(self, rope: list[Segment], name: str, keys: Any, least: int) -> list[Segment]:
        """Look for long literals in the input, in other graphs' `name`, and in `keys`."""
        own = self.stored.get(name)
        named = [self.new.get(key) or self._recent.get(key) for key in keys]
        for base in [self.stored.get(START), self._recent.get(name), *named]:
            if base and base is not own:
                literal, rope = rope, []
                for segment in literal:
                    if isinstance(segment, bytes) and len(segment) >= least:
                        rope += respell(segment, base)
                    else:
                        rope.append(segment)
        return rope
