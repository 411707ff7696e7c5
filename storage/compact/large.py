"""Where each large value of a step goes: as far as possible, into bytes that are already stored."""

from __future__ import annotations

from typing import Any, Final

from pausepoint.engine.checkpoint.session import Step
from pausepoint.engine.constants import START
from pausepoint.storage.codec import encode
from pausepoint.storage.compact.backend import Change
from pausepoint.storage.compact.lists import KnownList, list_body
from pausepoint.storage.compact.ropes import INLINE, Stored, Strands, cut, respell
from pausepoint.storage.compact.rows import Ref, Segment

_BORROW: Final = 4096
"""New bytes of a value join its own strand, even if they are stored elsewhere, up to this many."""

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
        self._ns = ns
        self._strands = strands
        self._recent = recent
        self._fresh: dict[str, tuple[Stored, int]] = {}
        """Where to look for a channel's next write: its new bytes, and from which position."""
        self._ahead: dict[str, Stored] = {}

    def advance(self, changed: dict[str, Any]) -> tuple[list[Change], dict[str, Stored]]:
        """Move to the prepared step. Returns its pieces and its large values."""
        pieces, new = self.pieces, self.new
        for name in changed:
            if name in self.stored and name not in new:
                del self.stored[name]
                self.lists.pop(name, None)
        self.stored.update(new)
        self.pieces, self.new, self._fresh = [], {}, {}
        return pieces, new

    def abandon(self) -> None:
        self.pieces, self.new, self._fresh, self._ahead, self.lists = [], {}, {}, {}, {}

    def store(self, name: str, data: bytes, keys: Any = ()) -> Ref:
        """Store a value. `keys` names other values that it may contain."""
        if len(data) <= INLINE:
            return data
        self.lists.pop(name, None)
        own = self.new.get(name) or self.stored.get(name)
        rope: list[Segment] = respell(data, own) if own else [data]
        rope = self._borrowed(rope, name, keys, _BORROW if len(rope) > 1 else INLINE)
        # A structure often grows just before its last few fields. Those stay out of the strand.
        spare = 32 if len(rope) > 1 and data[0] in _STRUCTURE else 0
        stored = self._strands.settle(self._ns, Stored(data, len(data), rope), self.pieces, spare)
        self.new[name] = stored
        self._fresh[name] = stored, 0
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
                    ahead = self._ahead[key] = self._after(self.stored[key], tail)
                    rope = [data[:at], *ahead.rope, data[at + len(tail) :]]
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
        known, ahead = self.lists.get(name), self._ahead.pop(name, None)
        moved = None
        if known and step.source == "loop":
            moved = known.advance(self.stored[name], name, value, step.results)
        if not moved:
            ref = self.store(name, data := encode(value))
            if name in self.new:
                self.lists[name] = KnownList(value, len(data))
            return ref
        stored, tail = moved
        if ahead and ahead.bytes() == tail:
            stored.rope[-1:] = ahead.rope
        elif len(tail) >= _BORROW:
            stored.rope[-1:] = self._borrowed([tail], name, (), _BORROW)
        self.new[name] = self._settle(stored)
        end = cut(stored.rope, stored.size - len(tail), stored.size)
        self._fresh[name] = Stored(tail, len(tail), end), 0
        return stored.rope

    def store_write(self, name: str, data: bytes) -> Ref:
        """Spell a large write with the bytes that it left in its channel."""
        rope: list[Segment] = [data]
        if name in self._fresh:
            base, position = self._fresh.pop(name)
            # A written list has a header of up to 5 bytes, which the channel does not repeat.
            at = base.bytes().find(memoryview(data)[5:], position)
            if at >= 0:
                self._fresh[name] = base, at + len(data) - 5
                return [data[:5], *cut(base.rope, at, at + len(data) - 5)]
            # The reducer changed the write. Searching for every later write too would be slow.
            rope = respell(data, base)
        return self._settle(Stored(data, len(data), rope)).rope

    def _settle(self, stored: Stored) -> Stored:
        return self._strands.settle(self._ns, stored, self.pieces)

    def _after(self, value: Stored, tail: bytes) -> Stored:
        segment = self._strands.append(self._ns, value.rope[-1], tail, self.pieces)
        return Stored(tail, len(tail), [segment])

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
