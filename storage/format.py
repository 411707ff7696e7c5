"""Every stored layout: what the bytes in a database, or a basic saver's own writes, mean.

A record is a list of its fields in a fixed order. A field is only ever added at the end, with a
default, so what format 1 stored is a shorter list that still reads. Values are the codec's.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from operator import attrgetter
from typing import Any, Final, Generic, TypeAlias, TypeVar

from ormsgpack import OPT_NON_STR_KEYS, packb, unpackb

# The same results as `zlib`, whose checksum of a large value takes nine times as long.
from zlib_ng.zlib_ng import DEFLATED, compressobj, crc32, decompressobj

from pausepoint.engine.checkpoint.proposal import Headline, Proposal, ProposedAction
from pausepoint.engine.checkpoint.records import HistoryEntry, Source
from pausepoint.engine.checkpoint.threads import (
    Approval,
    Decision,
    Failure,
    Gate,
    QueuedRequest,
    Settings,
    Shape,
    Status,
    Thread,
)
from pausepoint.engine.errors import DamagedDataError
from pausepoint.engine.tuples import NamedTuple
from pausepoint.storage.codec import decode, encode, encode_plain
from pausepoint.storage.lineage import history_entry

R = TypeVar("R")

# Checksums

SEAL_SIZE: Final = 4


def damaged(what: str) -> DamagedDataError:
    return DamagedDataError(
        f"{what} is damaged: the stored bytes are not what was written. Nothing was changed. "
        "Restore the database from a backup, or delete the thread."
    )


def seal(name: str, data: bytes) -> bytes:
    """Add a checksum. It covers the row's name too, so that a damaged key is noticed."""
    return data + crc32(data, crc32(name.encode())).to_bytes(SEAL_SIZE)


def unseal(name: str, sealed: object, what: str) -> memoryview:
    if type(sealed) is bytes and len(sealed) > SEAL_SIZE and isinstance(name, str):
        data = memoryview(sealed)[:-SEAL_SIZE]
        if sealed.endswith(crc32(data, crc32(name.encode())).to_bytes(SEAL_SIZE)):
            return data
    raise damaged(what)


def pack(name: str, fields: object) -> bytes:
    return seal(name, packb(fields, option=OPT_NON_STR_KEYS))


def unpack(name: str, sealed: object, what: str) -> Any:
    return unpackb(unseal(name, sealed, what), option=OPT_NON_STR_KEYS)


# Records as lists


class Conversion(NamedTuple):
    """How a field that is not of msgpack's own types is stored. None is always stored as None."""

    dump: Callable[[Any], Any] | None
    """None for tuples, which are written as they are and come back as lists."""
    load: Callable[[Any], Any]


class Layout(Generic[R]):
    """The stored fields of one type of record, in their stored order."""

    def __init__(self, record: Callable[..., R], /, **fields: "Conversion | Layout[Any] | None"):
        self.names = tuple(fields)
        self._record = record
        self._get = attrgetter(*fields)
        converted = [(place, how) for place, how in enumerate(fields.values()) if how]
        self._dumps = [(place, how.dump) for place, how in converted if how.dump]
        self._loads = [(self.names[place], how.load) for place, how in converted]

    def dump(self, record: R, **replaced: Any) -> list[Any]:
        fields = list(self._get(record))
        for name, value in replaced.items():
            fields[self.names.index(name)] = value
        for place, dump in self._dumps:
            if fields[place] is not None:
                fields[place] = dump(fields[place])
        return fields

    def load(self, stored: Sequence[Any], **others: Any) -> R:
        """`others` gives the fields that are stored elsewhere."""
        fields = dict(zip(self.names, stored, strict=False))
        for name, load in self._loads:
            if fields.get(name) is not None:
                fields[name] = load(fields[name])
        return self._record(**fields, **others)


def _tuple_of(item: Layout[Any]) -> Conversion:
    return Conversion(lambda own: [*map(item.dump, own)], lambda got: (*map(item.load, got),))


def _breakpoints(stored: Any) -> Any:
    return tuple(stored) if type(stored) is list else stored


_AS_IS: Final = None
_NAMES: Final = Conversion(None, tuple)
_PAIRS: Final = Conversion(dict, lambda stored: tuple(stored.items()))
_KEYS_ONLY: Final = Conversion(list, dict.fromkeys)
_BREAKPOINTS: Final = Conversion(None, _breakpoints)
_BEFORE_AND_AFTER: Final = Conversion(None, lambda stored: tuple(map(_breakpoints, stored)))


def _settings(**fields: Any) -> Settings:
    # Format 1 does not say which breakpoints a reviewer set. Taking all for theirs passes none.
    fields.setdefault("added", (fields["interrupt_before"], fields["interrupt_after"]))
    # Nor does it say who named the graph. Taking the name for its author's runs no other graph.
    fields.setdefault("named", True)
    return Settings(**fields)


SETTINGS: Final = Layout(
    _settings,
    interrupt_before=_BREAKPOINTS,
    interrupt_after=_BREAKPOINTS,
    recursion_limit=_AS_IS,
    configurable=_PAIRS,
    withheld=_NAMES,
    context=_NAMES,
    # Format 2
    added=_BEFORE_AND_AFTER,
    cleared=_BEFORE_AND_AFTER,
    replaced=_BEFORE_AND_AFTER,
    named=_AS_IS,
)
GATE: Final = Layout(Gate, reason=_AS_IS, nodes=_NAMES, ns=_AS_IS)
FAILURE: Final = Layout(Failure, node=_AS_IS, type=_AS_IS, message=_AS_IS, traceback=_AS_IS)
APPROVAL: Final = Layout(Approval, reviewer=_AS_IS, at=_AS_IS, digest=_AS_IS, question=_AS_IS)
QUEUED: Final = Layout(QueuedRequest, request=_AS_IS, reviewer=_AS_IS, at=_AS_IS, status=_AS_IS)

THREAD: Final = Layout(
    Thread,
    thread_id=_AS_IS,
    status=_AS_IS,
    checkpoint_id=_AS_IS,
    step=_AS_IS,
    next=_NAMES,
    created_at=_AS_IS,
    updated_at=_AS_IS,
    serial=_AS_IS,
    graph=_AS_IS,
    summary=_AS_IS,
    gate=GATE,
    failure=FAILURE,
    settings=SETTINGS,
    # Format 2
    approvals=_tuple_of(APPROVAL),
    queued=QUEUED,
    refusal=_AS_IS,
    reworded=_AS_IS,
)
"""Threads share their shape, and the inbox does not need the proposal, so those are apart."""

ACTION: Final = Layout(
    ProposedAction,
    kind=_AS_IS,
    path=_NAMES,
    name=_AS_IS,
    task_id=_AS_IS,
    question_id=_AS_IS,
    call_id=_AS_IS,
    fields=_AS_IS,
    reads_state=_AS_IS,
    error=_AS_IS,
)
"""The payload is apart, so that pruning can erase it from the log."""

PROPOSAL: Final = Layout(
    Proposal,
    graph=_AS_IS,
    title=_AS_IS,
    actions=_tuple_of(ACTION),
    state_fields=_AS_IS,
    since=_AS_IS,
    fingerprint=_AS_IS,
    defaults=_AS_IS,
    filled=_NAMES,
)
HEADLINE: Final = Layout(Headline, title=_AS_IS, fields=_AS_IS, actions=_AS_IS, since=_AS_IS)

DECISION: Final = Layout(
    Decision,
    thread_id=_AS_IS,
    action=_AS_IS,
    reviewer=_AS_IS,
    at=_AS_IS,
    revision=_AS_IS,
    checkpoint_id=_AS_IS,
    nodes=_NAMES,
    note=_AS_IS,
    before=_KEYS_ONLY,
    after=_KEYS_ONLY,
    # Format 2
    account=_AS_IS,
    rule=_AS_IS,
    waited=_AS_IS,
    details=_AS_IS,
)
"""The part of a log entry that never changes. Its values, proposal and outcome are apart."""


# Proposals


class StoredProposal(NamedTuple):
    summary: bytes
    """All but the payloads."""
    payloads: Sequence[bytes]
    """One for each action, or none if they are not wanted."""

    @classmethod
    def of(cls, proposal: Proposal) -> "StoredProposal":
        payloads = [encode(action.payload) for action in proposal.actions]
        return cls(encode_plain(PROPOSAL.dump(proposal)), payloads)

    def read(self) -> Proposal:
        proposal = PROPOSAL.load(decode(self.summary, checked=True))
        payloads = (decode(data, build=False, checked=True) for data in self.payloads)
        return with_payloads(proposal, payloads) if self.payloads else proposal


def with_payloads(proposal: Proposal, payloads: Iterable[Any]) -> Proposal:
    pairs = zip(proposal.actions, payloads, strict=True)
    return proposal._replace(actions=tuple(each._replace(payload=own) for each, own in pairs))


def pack_proposal(thread_id: str, proposal: StoredProposal) -> bytes:
    return pack(thread_id, tuple(proposal))


def unpack_proposal(thread_id: str, sealed: object) -> StoredProposal:
    return StoredProposal(*unpack(thread_id, sealed, f"The proposal of thread {thread_id!r}"))


def read_proposal(thread_id: str, sealed: object) -> Proposal:
    return unpack_proposal(thread_id, sealed).read()


# Thread records


class StoredRecord(NamedTuple):
    fields: bytes
    shape_digest: bytes | None
    headline: bytes | None = None

    def thread(self, shape: Shape | None = None, proposal: Proposal | None = None) -> Thread:
        return THREAD.load(decode(self.fields, checked=True), shape=shape, proposal=proposal)

    def checkpoint_id(self) -> str:
        """Every read of a thread's head checks this, so it is not worth building the record."""
        return str(decode(self.fields, checked=True)[_CHECKPOINT_ID])


_CHECKPOINT_ID: Final = THREAD.names.index("checkpoint_id")


def pack_record(thread: Thread, shape_digest: bytes | None) -> bytes:
    headline = thread.proposal and encode_plain(HEADLINE.dump(thread.proposal.headline))
    return pack(thread.thread_id, (encode_plain(THREAD.dump(thread)), shape_digest, headline))


def with_headline(thread_id: str, sealed: object, headline: Headline | None) -> bytes:
    """A format 1 record as it is migrated. Its fields stay as they were stored."""
    encoded = headline and encode_plain(HEADLINE.dump(headline))
    return pack(thread_id, tuple(unpack_record(thread_id, sealed)._replace(headline=encoded)))


def unpack_record(thread_id: str, sealed: object) -> StoredRecord:
    return StoredRecord(*unpack(thread_id, sealed, f"The record of thread {thread_id!r}"))


def read_record(thread_id: str, sealed: object) -> Thread:
    """A thread's record, without its shape and proposal."""
    return unpack_record(thread_id, sealed).thread()


def read_listed(thread_id: str, sealed: object) -> tuple[Thread, Headline | None]:
    """What a row of the inbox is made from."""
    record = unpack_record(thread_id, sealed)
    headline = HEADLINE.load(decode(record.headline, checked=True)) if record.headline else None
    return record.thread(), headline


def pack_shape(digest: bytes, encoded: bytes) -> bytes:
    return pack(digest.hex(), encoded)


def read_shape(digest: bytes, sealed: object) -> Shape:
    shape: Shape = decode(unpack(digest.hex(), sealed, "The shape of a graph"))
    return shape


# Checkpoints

Segment: TypeAlias = bytes | list[int]
"""Bytes as they are, or `[strand, start, stop]`."""

Ref: TypeAlias = bytes | list[Segment]
"""An encoded value, or a rope: the segments that make it up when they are joined."""

Channels: TypeAlias = dict[str, Sequence[Any]]
"""`[ref, version]` by channel. None stands for no value, or no version."""

_DEFLATED: Final = b"z"
_WINDOW: Final = -10
_COMMON: Final = b"\xa8messages\x81\xa6causes\xa9__start__\xa4loop\x80\xc0branch:to:"
"""With a row's own id, which is nearly its parent's, this primes its compression."""


class CheckpointRow(NamedTuple):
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
    channels: Channels
    unused: object
    """Format 1 listed a keyframe's changed channels here."""
    seen: Mapping[str, dict[str, int] | None]
    """`versions_seen`, or the part of it that changed. None stands for a node that has left it."""
    sends: Sequence[Any] | None
    """The nodes, and the refs of their arguments."""
    triggered: list[str]
    results: list[Any]
    """`[key, node, [[channel, ref], ...]]`. A ref of None is the channel's own, in this row."""
    notes: dict[str, Any]

    def pack(self, ns: str, checkpoint_id: str, deflate_above: int | None = None) -> bytes:
        name, data = ns + checkpoint_id, packb(self[:], option=OPT_NON_STR_KEYS)
        if deflate_above is not None and len(data) > deflate_above:
            deflater = compressobj(1, DEFLATED, _WINDOW, 2, zdict=_COMMON + name.encode())
            data = _DEFLATED + deflater.compress(data) + deflater.flush()
        return seal(name, data)

    @classmethod
    def read(cls, ns: str, checkpoint_id: str, sealed: object) -> "CheckpointRow":
        name = f"{ns}{checkpoint_id}"
        data: bytes | memoryview = unseal(name, sealed, f"Checkpoint {checkpoint_id}")
        if data[0] == _DEFLATED[0]:
            data = decompressobj(_WINDOW, _COMMON + name.encode()).decompress(data[1:])
        return cls._make(unpackb(data, option=OPT_NON_STR_KEYS))

    def entry(self, ns: str, checkpoint_id: str) -> HistoryEntry:
        return history_entry(
            ns,
            checkpoint_id,
            parent_id=self.parent,
            ts=self.ts,
            source=self.source,
            step=self.step,
            results=self.results,
            pending=self.sends[0] + self.triggered if self.sends else self.triggered,
            parents=self.parents,
            notes=self.notes,
        )

    def refs(self) -> list[Ref | None]:
        return [
            self.metadata,
            *(self.sends[1] if self.sends else ()),
            *(ref for ref, _ in self.channels.values()),
            *(ref for _, _, writes in self.results for _, ref in writes),
        ]


def pack_piece(strand: int, start: int, data: bytes) -> bytes:
    return seal(f"{strand}+{start}", data)


def read_piece(strand: int, start: int, sealed: object, what: str) -> memoryview:
    return unseal(f"{strand}+{start}", sealed, what)


EncodedWrites: TypeAlias = list[tuple[str, Ref]]


def pack_writes(ns: str, checkpoint_id: str, task_id: str, writes: EncodedWrites) -> bytes:
    return pack(f"{ns}{checkpoint_id}{task_id}", writes)


def read_writes(ns: str, checkpoint_id: str, task_id: str, sealed: object) -> EncodedWrites:
    what = f"A task at checkpoint {checkpoint_id}"
    writes: EncodedWrites = unpack(f"{ns}{checkpoint_id}{task_id}", sealed, what)
    return writes


# The log


class LogValues(NamedTuple):
    """What pruning erases of a log entry. The refs are in the order of the entry's keys."""

    before: list[Ref]
    after: list[Ref]
    payloads: Sequence[bytes] = ()

    def pack(self) -> bytes:
        return pack("values", tuple(self))

    @classmethod
    def read(cls, sealed: object, what: str) -> "LogValues":
        return cls(*unpack("values", sealed, what))


def pack_decision(decision: Decision, **replaced: Any) -> bytes:
    return pack("decision", encode_plain(DECISION.dump(decision, **replaced)))


def read_decision(sealed: object, what: str, **others: Any) -> Decision:
    """A log entry whose `before` and `after` map each key to None."""
    return DECISION.load(decode(unpack("decision", sealed, what), checked=True), **others)


def pack_summary(summary: bytes) -> bytes:
    """What deleting erases of a log entry: the summary of a `StoredProposal`."""
    return seal("summary", summary)


def unpack_summary(sealed: object, what: str) -> bytes:
    return bytes(unseal("summary", sealed, what))


# What a saver with only the four basic methods holds among its pending writes


class BasicRecord(NamedTuple):
    fields: list[Any]
    shape: Shape | None
    proposal: list[Any] | None = None
    payloads: Sequence[Any] = ()

    @classmethod
    def of(cls, thread: Thread) -> "BasicRecord":
        return cls(THREAD.dump(thread), thread.shape, *_proposal_lists(thread.proposal))

    def thread(self) -> Thread:
        proposal = _proposal_from(self.proposal, self.payloads)
        return THREAD.load(self.fields, shape=self.shape, proposal=proposal)


class BasicDecision(NamedTuple):
    fields: list[Any]
    before: dict[str, Any]
    after: dict[str, Any]
    proposal: list[Any] | None = None
    payloads: Sequence[Any] = ()
    outcome: str | None = None
    """Empty while it awaits one, which then follows as a write of its own."""

    @classmethod
    def of(cls, decision: Decision) -> "BasicDecision":
        proposal, payloads = _proposal_lists(decision.proposal)
        fields = DECISION.dump(decision)
        return cls(fields, decision.before, decision.after, proposal, payloads, decision.outcome)

    def decision(self, number: int) -> Decision:
        proposal = _proposal_from(self.proposal, self.payloads)
        entry = DECISION.load(
            self.fields, number=number, proposal=proposal, outcome=self.outcome or None
        )
        entry.before.update(self.before)
        entry.after.update(self.after)
        return entry


def _proposal_lists(proposal: Proposal | None) -> tuple[list[Any] | None, list[Any]]:
    if proposal is None:
        return None, []
    return PROPOSAL.dump(proposal), [action.payload for action in proposal.actions]


def _proposal_from(fields: list[Any] | None, payloads: Sequence[Any]) -> Proposal | None:
    if fields is None:
        return None
    proposal = PROPOSAL.load(fields)
    return with_payloads(proposal, payloads) if payloads else proposal


# An exported thread: the mark, the version in two bytes, and a packed `Archive`

EXPORT_MARK: Final = b"Pausepoint thread\n\0"
EXPORT_VERSION: Final = 1


class ArchivedDecision(NamedTuple):
    fields: bytes
    before: list[Ref]
    after: list[Ref]
    payloads: Sequence[bytes]
    summary: bytes | None
    outcome: Status | None


class Archive(NamedTuple):
    """Rows and the log are oldest first. Nothing in it is sealed or deflated on its own."""

    record: bytes
    """An encoded `BasicRecord`."""
    rows: list[tuple[str, str, Sequence[Any]]]
    """Namespace, id, and the fields of a `CheckpointRow`."""
    writes: list[tuple[str, str, str, int, EncodedWrites]]
    """Namespace, checkpoint id, task id, whether they are transient, and the writes."""
    spans: list[tuple[int, int, bytes]]
    """Strand, start and bytes, of all that the ropes use."""
    log: list[Sequence[Any]]
    """The fields of each `ArchivedDecision`."""

    def pack(self) -> bytes:
        return pack("archive", tuple(self))

    @classmethod
    def read(cls, sealed: bytes) -> "Archive":
        try:
            return cls(*unpack("archive", sealed, "The archive"))
        except (ValueError, TypeError) as error:
            raise damaged("The archive") from error
