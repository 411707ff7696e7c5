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

from pausepoint.engine.checkpoint.records import StoredObject
from pausepoint.engine.errors import UnstorableValueError
from pausepoint.storage.codec import reader
from pausepoint.storage.codec.limits import MAX_BYTES
from pausepoint.storage.codec.writer import encode, has_short_form, list_body, list_header

Decode: TypeAlias = Callable[[bytes], Any]

SHORTEST: Final = 16
"""Fewer messages are not worth remembering."""

MAX_KEPT: Final = 16 * 2**20
"""Stored bytes, over all conversations. Their templates take about as much again."""

_CHUNK: Final = 32
"""The most messages in one template."""

_LIST_HEADERS: Final = {b"\xdc": 3, b"\xdd": 5}
"""By its first byte, the size of the header of a list that has at least `SHORTEST` items."""

_BYTEARRAY: Final = encode(bytearray())[2:4]
"""Every encoded bytearray has these bytes. It is the one type that ormsgpack takes for another."""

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
_given_of: Final = attrgetter("__pydantic_fields_set__")
_rest_of: Final = attrgetter(
    "__pydantic_fields_set__", "__pydantic_extra__", "__pydantic_private__"
)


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
        self._given = list(map(set.copy, map(_given_of, items)))
        self._rest: list[Any] = list(zip(self._given, repeat({}), repeat(None)))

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

    def is_whole(self, items: list[Any]) -> bool:
        """Whether they hold nothing that a template leaves out, such as an extra field."""
        return list(map(_rest_of, items)) == self._rest

    def matches(self, items: list[Any]) -> bool:
        try:
            return (
                list(map(type, items)) == self._classes
                and self.is_whole(items)
                and _packed_fields(items) == self._fields
            )
        except ormsgpack.MsgpackEncodeError:
            return False


def _template_for(items: list[Any], body: bytes) -> Template | None:
    if _BYTEARRAY in body or not all(map(has_short_form, set(map(type, items)))):
        return None
    try:
        template = Template(items)
    except ormsgpack.MsgpackEncodeError:  # A key that is not text, or a lone surrogate.
        return None
    return template if template.is_whole(items) else None


class Chunk(NamedTuple):
    """Some items of a list, one after another."""

    length: int
    body: bytes
    template: Template | None
    """None if one of them is of the user's own class, say."""

    def build(self, decode: Decode) -> list[Any]:
        if self.template:
            return self.template.build(decode)
        items: list[Any] = decode(list_header(self.length) + self.body)
        return items

    def holds(self, items: list[Any]) -> bool:
        return self.template.matches(items) if self.template else list_body(items) == self.body


def _chunks_for(items: list[Any], known: Iterable[Chunk]) -> list[Chunk]:
    """The known chunks for as long as they hold these items, and then new ones."""
    chunks: list[Chunk] = []
    done, room = 0, MAX_BYTES - len(list_header(len(items)))
    for chunk in known:
        if not chunk.holds(items[done : done + chunk.length]):
            break
        chunks.append(chunk)
        done, room = done + chunk.length, room - len(chunk.body)
    while done < len(items):
        last = chunks.pop() if chunks and chunks[-1].length < _CHUNK else Chunk(0, b"", None)
        start = done - last.length
        own = items[start : start + _CHUNK]
        body = last.body + list_body(own[last.length :])
        chunks.append(Chunk(len(own), body, _template_for(own, body)))
        done, room = start + len(own), room - len(body) + len(last.body)
        if room < 0:
            raise UnstorableValueError
    return chunks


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


class Conversation(NamedTuple):
    chunks: list[Chunk]
    size: int


class Conversations:
    """The conversations that a saver has encoded lately. Any thread may use it.

    A `key` says which one a value is likely to resemble. A wrong guess costs only time.
    """

    def __init__(self) -> None:
        self._known: dict[Hashable, Conversation] = {}
        self._inspected: dict[bytes, StoredObject] = {}
        self._size = 0
        self._lock = allocate_lock()

    def __contains__(self, key: Hashable) -> bool:
        return key in self._known

    def decode(self, key: Hashable, data: bytes, decode: Decode) -> Any:
        """`decode(data)`."""
        known, done = self._known.get(key), _LIST_HEADERS.get(data[:1])
        if known is None or done is None:
            return decode(data)
        length = int.from_bytes(data[1:done])
        items: list[Any] = []
        with _collector_paused():
            for chunk in known.chunks:
                if not data.startswith(chunk.body, done):
                    break
                items += chunk.build(decode)
                done += len(chunk.body)
            return items + decode(list_header(length - len(items)) + memoryview(data)[done:])

    def inspect(self, data: bytes) -> Any:
        """Decode checked bytes without building. The last conversation lends its messages.

        Someone who steps through a thread's history reads nearly the same list again and again.
        """
        value = reader.decode(data, build=False, checked=True, known=self._inspected)
        if type(value) is list and len(value) >= SHORTEST and len(data) <= MAX_KEPT:
            objects = (item for item in value if type(item) is StoredObject)
            self._inspected = {item.origin.payload: item for item in objects} or self._inspected
        return value

    def encode(self, key: Hashable, value: Any) -> bytes:
        """`encode(value)`."""
        if (
            type(value) is not list
            or len(value) < SHORTEST
            or not has_short_form(value[-1].__class__)
        ):
            return encode(value)
        known = self._known.get(key)
        try:
            chunks = _chunks_for(value, known.chunks if known else ())
        except UnstorableValueError:
            return encode(value)  # For an error about the whole list, with the item's place in it.
        data = b"".join([list_header(len(value)), *[chunk.body for chunk in chunks]])
        self._keep(key, Conversation(chunks, len(data)))
        return data

    def _keep(self, key: Hashable, conversation: Conversation) -> None:
        # This may be a finalizer that interrupted the holder, so it never waits.
        if conversation.size > MAX_KEPT or not self._lock.acquire(blocking=False):
            return
        try:
            earlier = self._known.pop(key, None)
            self._size += conversation.size - (earlier.size if earlier else 0)
            self._known[key] = conversation
            while self._size > MAX_KEPT:
                self._size -= self._known.pop(next(iter(self._known))).size
        finally:
            self._lock.release()
