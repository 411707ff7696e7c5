"""The stored form of a checkpoint, and the checksum on everything that is stored."""

from __future__ import annotations

from typing import Any, Final, NamedTuple, TypeAlias

from ormsgpack import OPT_NON_STR_KEYS, packb, unpackb

# The same results as `zlib`, whose checksum of a large value takes nine times as long.
from zlib_ng.zlib_ng import DEFLATED, compressobj, crc32, decompressobj

from pausepoint.engine.checkpoint.records import HistoryEntry, Source
from pausepoint.engine.constants import is_internal
from pausepoint.engine.errors import DamagedDataError
from pausepoint.storage.lineage import once_each

SEAL_SIZE: Final = 4

_DEFLATED: Final = b"z"
_WINDOW: Final = -10
_COMMON: Final = b"\xa8messages\x81\xa6causes\xa9__start__\xa4loop\x80\xc0branch:to:"
"""With a row's own id, which is nearly its parent's, this primes its compression."""

Segment: TypeAlias = bytes | list[int]
"""Bytes as they are, or `[strand, start, stop]`."""

Ref: TypeAlias = bytes | list[Segment]
"""An encoded value, or the rope that spells it."""


def damaged(what: str) -> DamagedDataError:
    return DamagedDataError(
        f"{what} is damaged: the stored bytes are not what was written. Nothing was changed. "
        "Restore the database from a backup, or delete the thread."
    )


def seal(name: str, data: bytes) -> bytes:
    """The checksum covers the name too, so that bytes under a damaged key are noticed."""
    return data + crc32(data, crc32(name.encode())).to_bytes(SEAL_SIZE)


def unseal(name: str, sealed: object, what: str) -> memoryview:
    if type(sealed) is bytes and len(sealed) > SEAL_SIZE:
        data = memoryview(sealed)[:-SEAL_SIZE]
        if sealed.endswith(crc32(data, crc32(name.encode())).to_bytes(SEAL_SIZE)):
            return data
    raise damaged(what)


def pack(name: str, fields: object, beside: int = 0) -> bytes:
    """Seal fields. A `Row` that is stored `beside` less than twice its size in text is deflated.

    That halves it, which keeps a conversation of short messages small. Beside long ones it would
    take a tenth of the step's time, and save little.
    """
    data = packb(fields, option=OPT_NON_STR_KEYS)
    if beside and beside < 2 * len(data):
        deflater = compressobj(1, DEFLATED, _WINDOW, 2, zdict=_COMMON + name.encode())
        data = _DEFLATED + deflater.compress(data) + deflater.flush()
    return seal(name, data)


def unpack(name: str, sealed: object, what: str) -> Any:
    return unpackb(unseal(name, sealed, what), option=OPT_NON_STR_KEYS)


class Row(NamedTuple):
    """A checkpoint as a change to its parent or, at depth 0, as a whole (a keyframe)."""

    parent: str | None
    depth: int
    """How many rows lie between this one and its keyframe, this one included."""
    ts: float
    source: Source | None
    step: int | None
    parents: dict[str, str] | None
    metadata: Ref | None
    """None where it is the parent's."""
    channels: dict[str, list[Any]]
    """`[ref, version]` by channel; None stands for no value, or no version."""
    changed: list[str] | None
    """In a keyframe, the channels that its step wrote."""
    seen: dict[str, dict[str, int] | None]
    sends: list[Any] | None
    """The nodes, and the refs of their arguments."""
    triggered: list[str]
    results: list[list[Any]]
    """`[key, node, [[channel, ref], ...]]`. A ref of None is the channel's own, in this row."""
    notes: dict[str, Any]

    @classmethod
    def read(cls, ns: str, checkpoint_id: str, sealed: object) -> Row:
        name = f"{ns}{checkpoint_id}"
        data: bytes | memoryview = unseal(name, sealed, f"Checkpoint {checkpoint_id}")
        if data[0] == _DEFLATED[0]:
            data = decompressobj(_WINDOW, _COMMON + name.encode()).decompress(data[1:])
        return cls._make(unpackb(data, option=OPT_NON_STR_KEYS))

    def entry(self, ns: str, checkpoint_id: str) -> HistoryEntry:
        written = self.channels if self.changed is None else self.changed
        return HistoryEntry(
            ns,
            checkpoint_id,
            self.parent,
            self.ts,
            self.source or "update",
            self.step or 0,
            once_each([result[1] for result in self.results]),
            tuple([key for key in written if not is_internal(key)]),
            once_each(self.sends[0] + self.triggered if self.sends else self.triggered),
            self.parents or {},
        )

    def refs(self) -> list[Ref | None]:
        return [
            self.metadata,
            *(self.sends[1] if self.sends else ()),
            *(ref for ref, _ in self.channels.values()),
            *(ref for _, _, writes in self.results for _, ref in writes),
        ]


class Frame(NamedTuple):
    """The rows from a keyframe on, folded into one."""

    metadata: Ref
    channels: dict[str, list[Any]]
    seen: dict[str, Any]
