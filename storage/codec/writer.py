"""A value to bytes."""

import reprlib
from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import Any, Final, TypeAlias, TypeVar

import ormsgpack
from ormsgpack import Ext, packb

from pausepoint.engine.checkpoint.records import StoredObject
from pausepoint.engine.errors import UnstorableValueError
from pausepoint.storage.codec import classes, instances, messages, standard, subclasses
from pausepoint.storage.codec.kinds import Attribute, Origin, Refusal, in_fields
from pausepoint.storage.codec.limits import MAX_BYTES, MAX_DEPTH, PLAIN, SCALARS, is_plain

T = TypeVar("T")
Write: TypeAlias = Callable[["_Writer", Any, int], bytes]
StoredStart: TypeAlias = Callable[[list[Any]], tuple[int, memoryview] | None]
"""For a list, how many of its first items are known to encode to which bytes."""

_PACK_ERROR: Final = ormsgpack.MsgpackEncodeError
_WORTH_REMEMBERING: Final = 2**16


def encode(value: Any, stored_start: StoredStart | None = None) -> bytes:
    """The bytes for a value, or an `UnstorableValueError` that says where in it the trouble is."""
    cls = type(value)
    if cls in SCALARS or (cls in PLAIN and is_plain(value, MAX_DEPTH)):
        try:
            data = packb(value)
            if len(data) <= MAX_BYTES:
                return data
        except _PACK_ERROR:
            pass  # A big int, a lone surrogate, or a key that is not text.
    try:
        data = _Writer(stored_start).write(value, MAX_DEPTH)
        if len(data) > MAX_BYTES:
            raise _too_large(value)
    except Refusal as refusal:
        raise UnstorableValueError(_explain(refusal)) from refusal.__cause__
    except RecursionError:
        reason = "it is nested too deeply for what is left of Python's stack"
        raise UnstorableValueError(_explain(Refusal(value, reason))) from None
    return data


def encode_plain(value: Any) -> bytes:
    """`encode`, without its walk, for a small value that is known to be of msgpack's own types."""
    try:
        return packb(value)
    except _PACK_ERROR:
        return encode(value)


def register_type(cls: type[T], to_data: Callable[[T], Any], from_data: Callable[[Any], T]) -> None:
    """Store instances of exactly this class as `to_data(value)`, and load them with `from_data`."""
    if not isinstance(cls, type) or not callable(to_data) or not callable(from_data):
        raise TypeError("Call it as register_type(MyClass, to_data, from_data).")
    if cls in PLAIN:
        raise ValueError(f"{cls.__name__} is always stored as itself, and cannot be registered.")
    instances.registered[cls] = (to_data, from_data)
    _write_for.cache_clear()
    has_short_form.cache_clear()


@lru_cache(maxsize=1024)
def has_short_form(cls: type) -> bool:
    """Whether this is one of langchain's own classes of message, and is stored as such."""
    return cls not in instances.registered and messages.number_of(cls) is not None


class _Writer:
    """One walk through a value. `room` is how many more levels of nesting are allowed."""

    __slots__ = ("large", "open", "stored_start")

    def __init__(self, stored_start: StoredStart | None = None) -> None:
        self.stored_start = stored_start
        self.open: set[int] = set()
        self.large: dict[int, tuple[Any, int, bytes]] = {}

    def write(self, value: Any, room: int) -> bytes:
        cls: type = type(value)
        if cls in SCALARS:
            try:
                return packb(value)
            except _PACK_ERROR:
                return _write_for(cls)(self, value, 1)
        identity = id(value)
        if identity in self.open:
            raise Refusal(value, "it contains itself, and a cyclic value has no end")
        if room <= 0:
            raise Refusal(value, f"it is nested more than {MAX_DEPTH} levels deep")
        # A part that is shared many times over would otherwise be slow to reach the size limit.
        if identity in self.large and self.large[identity][1] <= room:
            return self.large[identity][2]
        self.open.add(identity)
        if cls is list:
            data = (self.stored_start and self.continued(value, room)) or self.array(value, room)
        elif cls is dict:
            data = self.mapping(value, room)
        else:
            data = _write_for(cls)(self, value, room)
        self.open.remove(identity)
        if len(data) > _WORTH_REMEMBERING:
            self.large[identity] = (value, room, data)
        return data

    def array(self, items: list[Any], room: int) -> bytes:
        return _packed(items, room) or _joined(0x90, self.each(items, enumerate(items), room))

    def continued(self, items: list[Any], room: int) -> bytes | None:
        # Its items fitted at the top of a value, and a reader allows a few levels more.
        known = self.stored_start(items) if self.stored_start and room > MAX_DEPTH - 3 else None
        if known is None:
            return None
        count, body = known
        rest = self.each(items, enumerate(items[count:], count), room)
        return b"".join([list_header(len(items)), body, *rest])

    def mapping(self, value: dict[Any, Any], room: int) -> bytes:
        if data := _packed(value, room):
            return data
        try:
            keys = [packb(key) for key in value if type(key) is str]
        except _PACK_ERROR:
            keys = []
        if len(keys) < len(value):
            return _write_for(dict)(self, value, room)
        items = self.each(value, value.items(), room)
        return _joined(0x80, list(map(bytes.__add__, keys, items)))

    def each(self, holder: Any, items: Iterable[tuple[Any, Any]], room: int) -> list[bytes]:
        written = []
        size = 0
        for step, item in items:
            try:
                data = self.write(item, room - 1)
            except Refusal as refusal:
                refusal.path.insert(0, step)
                raise
            written.append(data)
            size += len(data)
            if size > MAX_BYTES:
                raise _too_large(holder)
        return written


def _packed(container: Any, room: int) -> bytes | None:
    if is_plain(container, room):
        try:
            return packb(container)
        except _PACK_ERROR:
            pass
    return None


@lru_cache(maxsize=16)  # A step asks for the same few several times.
def list_header(count: int) -> bytes:
    """How an encoded list of so many items starts."""
    return _header(0x90, count)


def list_body(items: list[Any]) -> bytes:
    """An encoded list without its header."""
    if len(items) == 1:  # What a step of a conversation adds, at half the cost.
        try:
            return _Writer().write(items[0], MAX_DEPTH - 1)
        except (Refusal, RecursionError):
            pass  # `encode` explains it.
    return encode(items)[len(list_header(len(items))) :]


def _header(short: int, count: int) -> bytes:
    if count < 16:
        return (short | count).to_bytes()
    wide = 0xDC if short == 0x90 else 0xDE
    if count < 2**16:
        return (wide << 16 | count).to_bytes(3)
    return ((wide + 1) << 32 | count).to_bytes(5)


def _joined(short: int, items: list[bytes]) -> bytes:
    """A msgpack array (0x90) or map (0x80) of items that are already encoded."""
    return b"".join([_header(short, len(items)), *items])


# Bounded, since a graph factory may define new classes on every call.
@lru_cache(maxsize=1024)
def _write_for(cls: type) -> Write:
    if cls is StoredObject:
        return _write_stored
    if cls not in instances.registered:
        if kind := standard.kind_of(cls):
            if kind in (standard.SET, standard.FROZENSET):
                return _set_writer(kind.code)
            return _parts_writer(kind.code, kind.dump, kind.locate, 0)
        if (number := messages.number_of(cls)) is not None:
            return _message_writer(cls, number)
        if issubclass(cls, BaseException):
            return _exception_writer(cls)
    return _instance_writer(cls)


def _parts_writer(
    code: int,
    dump: instances.Dump,
    locate: Callable[[Any, list[Any]], list[Any]],
    free_levels: int,
) -> Write:
    def write(writer: _Writer, value: Any, room: int) -> bytes:
        try:
            parts = dump(value)
        except Refusal:
            raise
        except Exception as error:
            raise Refusal(value, f"taking it apart raised {error!r}") from error
        try:
            return packb(Ext(code, writer.array(parts, room + free_levels)))
        except Refusal as refusal:
            if refusal.path:
                refusal.path = locate(value, refusal.path)
            raise

    return write


def _instance_writer(cls: type) -> Write:
    if found := instances.dumper(cls):
        # The dict of fields is how the instance is stored, not a level of the user's value.
        return _parts_writer(*found, in_fields, free_levels=1)
    if dump := subclasses.subclass_dumper(cls):
        return _parts_writer(subclasses.SUBCLASS, dump, lambda _, path: path[1:], free_levels=1)
    return _refuse


def _exception_writer(cls: type) -> Write:
    name, base = packb(classes.name_of(cls)), packb(subclasses.builtin_base(cls).__name__)

    def write(writer: _Writer, error: BaseException, room: int) -> bytes:
        fields = []
        for field, value in subclasses.exception_fields(error).items():
            opened = writer.open.copy()
            try:
                fields.append(packb(field) + writer.write(value, room - 1))
            except Refusal as refusal:
                if field == "args":
                    refusal.path.insert(0, Attribute(field))
                    raise
                # Libraries hang connections and responses on their errors. Those are left out.
                writer.open = opened
        return packb(Ext(subclasses.EXCEPTION, _joined(0x90, [name, _joined(0x80, fields), base])))

    return write


def _message_writer(cls: type, number: int) -> Write:
    form = messages.FORMS[number]
    as_model = _instance_writer(cls)

    def write(writer: _Writer, message: Any, room: int) -> bytes:
        parts = form.dump(number, message)
        if parts is None:
            return as_model(writer, message, room)
        try:
            return packb(Ext(messages.MESSAGE, writer.array(parts, room + 1)))
        except Refusal as refusal:
            if refusal.path:
                refusal.path = messages.locate(message, refusal.path)
            raise

    return write


def _set_writer(code: int) -> Write:
    def write(writer: _Writer, value: Any, room: int) -> bytes:
        # Sorted, because the order of a set differs from one process to the next.
        items = sorted(writer.each(value, ((..., item) for item in value), room))
        return packb(Ext(code, _joined(0x90, items)))

    return write


def _write_stored(writer: _Writer, value: StoredObject, room: int) -> bytes:
    origin = value.origin
    if origin is None:
        parts = [f"{value.module}:{value.name}", value.fields]
        return packb(Ext(instances.FOREIGN, writer.array(parts, room + 1)))
    if type(origin) is not Origin or origin.fields is not value.fields:
        raise Refusal(
            value, f"{value.module}.{value.name} can be changed only with its class loaded"
        )
    return packb(Ext(origin.code, origin.payload))


def _refuse(writer: _Writer, value: Any, room: int) -> bytes:
    raise Refusal(value)


def _too_large(value: Any) -> Refusal:
    return Refusal(value, f"it takes more than {MAX_BYTES // 2**20} MiB; store a reference to it")


def _explain(refusal: Refusal) -> str:
    cls = refusal.culprit
    name = f"{cls.__module__}.{cls.__qualname__}".removeprefix("builtins.")
    steps = [
        f".{step}"
        if type(step) is Attribute
        else "{...}"
        if step is ...
        else f"[{reprlib.repr(step)}]"
        for step in refusal.path
    ]
    if len(steps) > 12:
        steps[8:-2] = ["..."]
    where = f" at {''.join(steps)}" if steps else ""
    reason = refusal.reason or (
        "it would not come back as it was. Use plain data, a dataclass or a pydantic model, "
        "or see pausepoint.storage.codec.register_type"
    )
    return f"A value of type {name}{where} cannot be stored: {reason}."
