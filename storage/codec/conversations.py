"""Decoding and encoding a conversation without going through its old messages one by one.

Each turn of a chat loads every earlier message, and at its end encodes them all again to find
changes made in place. A template of a few messages does both with calls that run in C, about
five times as fast. Nothing is taken on trust: a template makes new objects, and only for bytes
that equal its own, and it stands in for objects only after it has compared every field.
"""

from __future__ import annotations

import gc
from _thread import allocate_lock
from collections import deque
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from itertools import repeat
from operator import attrgetter
from typing import Any, Final, NamedTuple, TypeAlias

import ormsgpack
from ormsgpack import Ext, packb, unpackb

from pausepoint.engine.errors import UnstorableValueError
from pausepoint.storage.codec import messages
from pausepoint.storage.codec.limits import MAX_BYTES
from pausepoint.storage.codec.writer import encode, list_body, list_header

Decode: TypeAlias = Callable[[bytes], Any]

CHUNK: Final = 16
"""Messages in one template."""

MAX_KEPT: Final = 16 * 2**20
"""Stored bytes, over all conversations. Their templates take about as much again."""

_EXACT_TYPES: Final = (
    ormsgpack.OPT_PASSTHROUGH_BIG_INT
    | ormsgpack.OPT_PASSTHROUGH_DATACLASS
    | ormsgpack.OPT_PASSTHROUGH_DATETIME
    | ormsgpack.OPT_PASSTHROUGH_ENUM
    | ormsgpack.OPT_PASSTHROUGH_SUBCLASS
    | ormsgpack.OPT_PASSTHROUGH_TUPLE
    | ormsgpack.OPT_PASSTHROUGH_UUID
)
_fields_of: Final = attrgetter("__dict__")
_rest_of: Final = attrgetter(
    "__pydantic_fields_set__", "__pydantic_extra__", "__pydantic_private__"
)


def is_conversation(data: bytes) -> bool:
    return messages.count_in_list(data) >= CHUNK and len(data) <= MAX_KEPT


def _packed_fields(items: list[Any]) -> bytes:
    fields = list(map(_fields_of, items))
    return packb(fields, default=lambda other: Ext(0, encode(other)), option=_EXACT_TYPES)


@cache
def _slot_setters() -> list[Callable[[Any, Any], None]]:
    from pydantic import BaseModel

    slots = "__dict__", "__pydantic_fields_set__", "__pydantic_extra__", "__pydantic_private__"
    return [vars(BaseModel)[slot].__set__ for slot in slots]


class Template:
    """All that a few of langchain's messages hold."""

    def __init__(self, items: list[Any]) -> None:
        self._classes = list(map(type, items))
        self._fields = _packed_fields(items)
        self._given = [set(item.__pydantic_fields_set__) for item in items]
        self._rest: list[Any] = [(given, {}, None) for given in self._given]

    def build(self, decode: Decode) -> list[Any]:
        items: list[Any] = list(map(object.__new__, self._classes))
        slots: tuple[Iterable[Any], ...] = (
            unpackb(self._fields, ext_hook=lambda _, other: decode(other)),
            map(set.copy, self._given),
            map(dict.copy, repeat({})),
            repeat(None),
        )
        for set_slot, values in zip(_slot_setters(), slots, strict=True):
            deque(map(set_slot, items, values), maxlen=0)
        return items

    def matches(self, items: list[Any]) -> bool:
        try:
            return (
                list(map(type, items)) == self._classes
                and list(map(_rest_of, items)) == self._rest
                and _packed_fields(items) == self._fields
            )
        except ormsgpack.MsgpackEncodeError:
            return False


class Chunk(NamedTuple):
    """`CHUNK` items of a stored list."""

    size: int
    template: Template | None
    """None if one of them is of the user's own class, say."""


def _chunk_of(items: list[Any], decode: Decode) -> tuple[Chunk, bytes]:
    """The chunk and its bytes. A template counts only if what it builds has the same bytes."""
    body, template = list_body(items), None
    if all(messages.number_of(cls) is not None for cls in set(map(type, items))):
        try:
            template = Template(items)
        except ormsgpack.MsgpackEncodeError:  # A key that is not text, or a lone surrogate.
            return Chunk(len(body), None), body
    is_exact = template is not None and list_body(template.build(decode)) == body
    return Chunk(len(body), template if is_exact else None), body


class Conversation(NamedTuple):
    """The items of a stored list as they were last read, and the chunks that they start with."""

    body: memoryview
    chunks: tuple[Chunk, ...]

    def parts(self) -> Iterator[tuple[Chunk, memoryview]]:
        start = 0
        for chunk in self.chunks:
            yield chunk, self.body[start : start + chunk.size]
            start += chunk.size

    def followed_by(self, data: bytes, decode: Decode) -> tuple[list[Any], Conversation]:
        """The items of `data`, made from the chunks that it starts with, and what is then known."""
        count = messages.count_in_list(data)
        header = len(list_header(count))
        body = memoryview(data)[header:]
        items: list[Any] = []
        chunks: list[Chunk] = []
        done = 0
        for chunk, stored in self.parts():
            if not data.startswith(stored, header + done):
                break
            template = chunk.template
            items += template.build(decode) if template else decode(list_header(CHUNK) + stored)
            chunks.append(chunk)
            done += chunk.size
        rest = decode(list_header(count - len(items)) + body[done:] if items else data)
        if len(self.body) > done:
            chunks += _read_twice(rest, body[done:], self.body[done:], decode)
        return items + rest, Conversation(body, tuple(chunks))


_UNKNOWN: Final = Conversation(memoryview(b""), ())


@contextmanager
def _collector_paused() -> Iterator[None]:
    """Have the garbage collector look at the new messages once, when they have all been made.

    Looking every hundred messages, it takes them for long-lived, and then keeps going through
    the whole heap. In a chat of 200 turns, that took longer than making them.
    """
    if not gc.isenabled():  # By the user, or by another thread that is in here.
        yield
        return
    try:
        gc.disable()
        yield
    finally:
        gc.enable()


class Conversations:
    """The conversations that a saver has read lately. Any thread may use it."""

    def __init__(self) -> None:
        self._known: dict[Hashable, Conversation] = {}
        self._size = 0
        self._lock = allocate_lock()

    def decode(self, key: Hashable, data: bytes, decode: Decode) -> Any:
        """`decode(data)`, if it `is_conversation`. `key` says which one it is likely to be."""
        with _collector_paused():
            items, conversation = self._known.get(key, _UNKNOWN).followed_by(data, decode)
        self._keep(key, conversation)
        return items

    def encode(self, key: Hashable, value: Any) -> bytes:
        """`encode(value)`."""
        known = self._known.get(key) if type(value) is list else None
        if known is None:
            return encode(value)
        parts: list[bytes | memoryview] = [list_header(len(value))]
        done = 0
        try:
            for chunk, stored in known.parts():
                items = value[done : done + CHUNK]
                is_same = chunk.template is not None and chunk.template.matches(items)
                parts.append(stored if is_same else list_body(items))
                done += CHUNK
            parts.append(list_body(value[done:]))
        except UnstorableValueError:
            return encode(value)  # For an error that has the item's place in the whole list.
        return b"".join(parts) if sum(map(len, parts)) <= MAX_BYTES else encode(value)

    def _keep(self, key: Hashable, conversation: Conversation) -> None:
        # This may be a finalizer that interrupted the holder, so it never waits.
        if not self._lock.acquire(blocking=False):
            return
        try:
            earlier = self._known.pop(key, None)
            self._size += len(conversation.body) - (len(earlier.body) if earlier else 0)
            self._known[key] = conversation
            while self._size > MAX_KEPT:
                self._size -= len(self._known.pop(next(iter(self._known))).body)
        finally:
            self._lock.release()


def _read_twice(
    items: list[Any], body: memoryview, earlier: memoryview, decode: Decode
) -> Iterator[Chunk]:
    """Chunks for the items that the earlier read had too. Only those are likely to come again."""
    done = 0
    for first in range(0, len(items) - CHUNK + 1, CHUNK):
        try:
            chunk, data = _chunk_of(items[first : first + CHUNK], decode)
        except UnstorableValueError:  # Its class has changed since it was stored.
            return
        end = done + chunk.size
        if not data == bytes(body[done:end]) == bytes(earlier[done:end]):
            return
        yield chunk
        done = end
