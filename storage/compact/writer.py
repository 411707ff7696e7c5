"""Turning a run's steps into rows and pieces."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Final

from pausepoint.engine.checkpoint.records import CheckpointTuple, TaskResult
from pausepoint.engine.checkpoint.threads import Decision, Status
from pausepoint.engine.checkpoint.writer import LoadedList, NamespaceWriter, Step, TaskWrites
from pausepoint.engine.constants import MISSING, START
from pausepoint.engine.errors import UnstorableValueError
from pausepoint.engine.primitives import Send
from pausepoint.storage.codec import decode, encode
from pausepoint.storage.codec.fingerprints import fingerprint
from pausepoint.storage.compact.backend import (
    AddLogEntry,
    Change,
    DropTransientWrites,
    PutCheckpoint,
    PutWrites,
)
from pausepoint.storage.compact.claimed import ClaimedThread
from pausepoint.storage.compact.large import LargeValues
from pausepoint.storage.compact.log import Edit, log_entry
from pausepoint.storage.compact.reader import Found, ThreadReader
from pausepoint.storage.compact.ropes import INLINE, LargeValue, ranges
from pausepoint.storage.errors import unstorable, unstorable_key
from pausepoint.storage.format import SEAL_SIZE, Channels, CheckpointRow, Ref, pack_writes

_KEYFRAME: Final = 32
"""Steps between keyframes, plus one for each channel and node: so their cost a step is fixed."""

_AT_REST: Final = 8
"""Where a thread comes to rest it is read most, so a step there pays for this many entries."""

_METADATA: Final = "\0metadata"
_NONE: Final = encode(None)
"""What every edge writes."""

_ABSENT: Final = (None, None)


@dataclass(slots=True, eq=False, repr=False)
class Part:
    """Prepared changes, on their way to a commit."""

    changes: list[Change]
    writer: CompactWriter | None = None
    """For a step, which must be committed after the writer's earlier ones."""
    turn: int = 0
    """How many steps the writer has prepared, with this one."""
    large: dict[str, LargeValue] | None = None
    entry: AddLogEntry | None = None
    status: Status | None = None
    """If it is the thread's record."""


class CompactWriter(NamespaceWriter):
    def __init__(self, thread: ClaimedThread, ns: str) -> None:
        self.committed = 0
        """The turn of its last step that the session has stored."""
        self._thread = thread
        self._ns = ns
        self._turn = 0
        self._start(None, 0, {})

    def _start(self, checkpoint_id: str | None, depth: int, channels: Channels) -> None:
        self.unloaded: Mapping[str, str] = {}
        self._id = checkpoint_id
        self._depth = depth
        self._channels = channels
        self._loaded = set(channels)
        self._large = LargeValues(self._ns, self._thread)
        self._metadata: dict[str, Any] | None = None
        self._metadata_ref: Ref = b""
        self._has_transient = False

    def fingerprint(self, value: Any) -> bytes:
        return fingerprint(value)

    def loaded_start(self, value: Any) -> LoadedList | None:
        return self._thread.loaded_start(value)

    # Loading

    def load(self, checkpoint_id: str | None = None) -> CheckpointTuple | None:
        reader = self._thread.reader()
        found = self._find(reader, checkpoint_id)
        if found is None:
            return None
        folded = reader.fold(found)
        whole = reader.with_bytes(folded)
        saved = reader.checkpoint(found, whole, with_results=False, for_run=True)
        self._start(found.id, found.row.depth, folded.channels)
        self.unloaded = reader.unloaded
        self.baselines = {name: each.baseline.copy() for name, each in reader.decoded.items()}
        self._thread.note_loaded(reader.decoded.values())
        self._metadata_ref = folded.metadata
        self._has_transient = reader.has_transient
        for channel, (ref, _) in folded.channels.items():
            if isinstance(ref, list):
                stored = LargeValue.of(whole.channels[channel][0], ref)
                self._large.loaded(channel, saved.checkpoint["channel_values"][channel], stored)
                self._adopt_strand(reader, ref)
        self._thread.recent.update(self._large.stored)
        return saved

    def _find(self, reader: ThreadReader, checkpoint_id: str | None) -> Found | None:
        claim = self._thread.claim
        if claim.is_new:
            return None
        if self._ns or checkpoint_id:
            return reader.find(self._ns, checkpoint_id)
        head = self._thread.backend.head(claim.thread_id) if claim.commits else claim.head
        return reader.at_head(head, self._thread.recorded_head) if head else None

    def _adopt_strand(self, reader: ThreadReader, rope: Ref) -> None:
        """Learn where the value's last strand ends, so that the value can grow into it."""
        thread = self._thread
        for last in list(ranges([rope]))[-1:]:
            for strand, start, size in thread.backend.piece_sizes(thread.claim.key, last[0]):
                end = start + size - SEAL_SIZE
                thread.strands.adopt(self._ns, strand, end, reader.pieces(*last))

    def mutated_in_place(self, values: Mapping[str, Any]) -> list[str]:
        mutated = [name for name, value in values.items() if not self._is_stored(name, value)]
        for name in mutated:
            self._large.distrust(name)
        return mutated

    def _is_stored(self, channel: str, value: Any) -> bool:
        large = self._large.stored.get(channel)
        stored = large.data if large else self._channels.get(channel, _ABSENT)[0]
        try:
            data = self._thread.encode(value)
            if data == stored:
                return True
            # A value whose class has gained a field, say, loads as something with other bytes.
            return (
                channel in self._loaded
                and bool(stored)
                and data == encode(decode(stored, checked=True))
            )
        except UnstorableValueError:
            return False  # `prepare` refuses it, by name.

    # Steps

    def prepare(
        self, step: Step, decision: Decision | None = None, edited: Collection[str] = ()
    ) -> Part:
        large, depth = self._large, self._depth + 1
        if (step.may_rest or depth > _KEYFRAME or not self._id) and self._is_keyframe(step, depth):
            depth = 0
        try:
            changed = self._encode_channels(step)
            metadata = self._metadata_ref
            if step.metadata is not self._metadata:
                metadata = self._encode_metadata(step.metadata)
            part = Part([self._put_row(step, depth, changed, metadata)], self, self._turn + 1)
            if decision:
                part.entry = self._log_entry(decision, edited, changed)
        except TypeError as error:
            large.abandon()
            if isinstance(error, UnstorableValueError):
                raise
            raise unstorable("this step", error) from None

        if self._has_transient and self._id and step.source == "loop" and step.results:
            part.changes.append(DropTransientWrites(self._ns, self._id))
        if large.stored or large.new or large.added:
            part.large = large.new
            part.changes += large.advance(changed)
        self._channels |= changed
        self._id, self._depth, self._turn, self._has_transient = step.id, depth, part.turn, False
        self._metadata, self._metadata_ref = step.metadata, metadata
        return part

    def _is_keyframe(self, step: Step, depth: int) -> bool:
        entries = len(self._channels) + len(step.seen)
        due = entries // _AT_REST if step.may_rest else _KEYFRAME + entries
        return depth > due or self._id is None

    def _put_row(self, step: Step, depth: int, changed: Channels, metadata: Ref) -> PutCheckpoint:
        results = self._encode_results(step.results, step.values, changed)
        # By position, which saves a fortieth of a step on SQLite.
        row = CheckpointRow(
            self._id,
            depth,
            step.ts,
            step.source,
            step.step,
            step.metadata.get("parents"),
            None if depth and metadata is self._metadata_ref else metadata,
            changed if depth else self._channels | changed,
            None,
            step.seen_changed if depth else step.seen,
            self._encode_sends(step.sends) if step.sends else None,
            step.triggered,
            results,
            step.notes,
        )
        # Deflating halves a row, which keeps a conversation of short messages small. Beside long
        # ones it would take a tenth of the step's time, and save little.
        added = 0 if step.may_rest else self._large.added
        data = row.pack(self._ns, step.id, deflate_above=added // 2 if added else None)
        return PutCheckpoint(self._ns, step.id, data)

    def _due(self, step: Step) -> list[str]:
        """A writer's first step also stores whatever its checkpoint lacks."""
        held = self._channels
        unstored = [name for name in step.values if held.get(name, _ABSENT)[0] is None]
        return [*dict.fromkeys([*step.changed, *unstored, *(step.versions.keys() - held.keys())])]

    def _encode_channels(self, step: Step) -> Channels:
        values, versions, large = step.values, step.versions, self._large
        changed: Channels = {}
        ref: Ref | None
        for channel in self._due(step) if self._metadata is None else step.changed:
            value = values.get(channel, MISSING)
            try:
                if value is None:
                    ref = _NONE
                elif value is MISSING:
                    ref = None
                elif type(value) is list:
                    ref = large.store_list(channel, value, step)
                elif len(ref := self._thread.encode(value)) > INLINE:
                    is_input = channel == START
                    ref = large.store_input(ref, value) if is_input else large.store(channel, ref)
            except UnstorableValueError as error:
                raise unstorable_key(channel, error) from None
            changed[channel] = ref, versions.get(channel)
        return changed

    def _encode_results(
        self, results: Iterable[TaskResult], values: dict[str, Any], changed: Channels
    ) -> list[Any]:
        encoded = []
        for key, node, writes in results:
            refs: list[tuple[str, Ref | None]] = []
            for channel, value in writes:
                if value is values.get(channel, MISSING) and channel in changed:
                    refs.append((channel, None))
                    continue
                try:
                    refs.append((channel, self._large.store_write(channel, value)))
                except UnstorableValueError as error:
                    raise unstorable_key(channel, error) from None
            encoded.append((key, node, refs))
        return encoded

    def _encode_sends(self, sends: list[Send]) -> tuple[list[str], list[Ref]]:
        nodes = [send.node for send in sends]
        try:
            return nodes, [self._large.store_argument(send.arg) for send in sends]
        except UnstorableValueError as error:
            names = " or ".join(map(repr, dict.fromkeys(nodes)))
            raise unstorable(f"the argument of a Send to {names}", error) from None

    def _encode_metadata(self, metadata: dict[str, Any]) -> Ref:
        rest = {name: item for name, item in metadata.items() if name != "parents"}
        try:
            ref = self._large.store(_METADATA, encode(rest))
        except UnstorableValueError as error:
            raise unstorable("the run's metadata", error) from None
        return self._metadata_ref if ref == self._metadata_ref else ref

    def _log_entry(
        self, decision: Decision, edited: Collection[str], changed: Channels
    ) -> AddLogEntry:
        edits = []
        for channel in edited:
            old = self._channels.get(channel, _ABSENT)
            edits.append(Edit(channel, old[0], changed.get(channel, old)[0]))
        thread = self._thread
        return log_entry(decision, thread.backend.account, edits, thread.encode_proposal)

    # Pending writes

    def prepare_writes(self, tasks: Sequence[TaskWrites]) -> Part:
        ns, checkpoint_id = self._ns, str(self._id)
        changes: list[Change] = []
        for task, writes, transient in tasks:
            encoded = []
            for channel, value in writes:
                try:
                    encoded.append(
                        (
                            channel,
                            self._large.shared(channel, self._thread.encode(value), self._channels),
                        )
                    )
                except UnstorableValueError as error:
                    raise unstorable_key(channel, error) from None
            data = pack_writes(ns, checkpoint_id, task, encoded)
            changes.append(PutWrites(ns, checkpoint_id, task, int(transient), data))
            self._has_transient |= transient
        return Part(changes)
