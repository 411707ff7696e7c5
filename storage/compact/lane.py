"""Turning a run's steps into rows and pieces."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Final, TypeAlias

from pausepoint.engine.checkpoint.records import CheckpointTuple
from pausepoint.engine.checkpoint.threads import Decision
from pausepoint.engine.checkpoint.writer import NamespaceWriter, Step, TaskWrites
from pausepoint.engine.constants import MISSING, START
from pausepoint.engine.errors import UnstorableValueError
from pausepoint.engine.primitives import Send
from pausepoint.storage.codec import encode
from pausepoint.storage.compact.backend import Change
from pausepoint.storage.compact.chain import Chain
from pausepoint.storage.compact.large import LargeValues
from pausepoint.storage.compact.lists import KnownList
from pausepoint.storage.compact.log import log_entry
from pausepoint.storage.compact.ropes import INLINE, Stored, ranges
from pausepoint.storage.compact.rows import SEAL_SIZE, Ref, Row, pack
from pausepoint.storage.errors import unstorable, unstorable_key

if TYPE_CHECKING:
    from pausepoint.storage.compact.session import CompactSession

_KEYFRAME: Final = 32
"""Steps between keyframes, plus one for each channel and node: so their cost a step is fixed."""

_AT_REST: Final = 8
"""Where a thread comes to rest it is read most, so a step there pays for this many entries."""

_METADATA: Final = "\0metadata"
_NONE: Final = encode(None)
"""What every edge writes."""


Part: TypeAlias = tuple[list[Change], "CompactLane | None", int, dict[str, Stored] | None]
"""Prepared changes. A step's part also names its lane, its turn there and its large values."""


def loose(changes: list[Change]) -> Part:
    """A part that is no step, and so may be committed in any order."""
    return changes, None, 0, None


class CompactLane(NamespaceWriter):
    def __init__(self, session: CompactSession, ns: str) -> None:
        self._session = session
        self._ns = ns
        self.prepared = self.committed = 0
        self._start(None, 0, {})

    def _start(self, checkpoint_id: str | None, depth: int, channels: dict[str, Any]) -> None:
        self.unloaded: Mapping[str, str] = {}
        self._id = checkpoint_id
        self._depth = depth
        self._channels: dict[str, Sequence[Any]] = channels
        self._large = LargeValues(self._ns, self._session.strands, self._session.recent)
        self._metadata: dict[str, Any] | None = None
        self._metadata_ref: Ref = b""
        self._has_transient = False

    def load(self, checkpoint_id: str | None = None) -> CheckpointTuple | None:
        session, claim = self._session, self._session.claim
        if session.is_new:
            return None
        chain = Chain(session.backend, claim.thread_id, claim.key)
        if self._ns or checkpoint_id:
            found = chain.find(self._ns, checkpoint_id)
        else:
            head = session.backend.head(claim.thread_id) if claim.commits else session.head
            recorded = session.thread.checkpoint_id if session.thread else ""
            found = head and chain.at_head(head, recorded)
        if not found:
            return None
        frame = chain.frame(found)
        spelled = chain.spelled(frame)
        saved = chain.checkpoint(found, spelled, with_results=False)
        self._start(found[1], found[2].depth, frame.channels)
        self.unloaded = chain.unloaded
        self._metadata_ref = frame.metadata
        self._has_transient = chain.has_transient
        for channel, (ref, _) in frame.channels.items():
            if isinstance(ref, list):
                data = spelled.channels[channel][0]
                value = saved.checkpoint["channel_values"][channel]
                self._large.stored[channel] = Stored(data, len(data), ref)
                if type(value) is list:
                    self._large.lists[channel] = KnownList(value, len(data))
                for last in list(ranges([ref]))[-1:]:
                    for strand, start, size in session.backend.piece_sizes(claim.key, last[0]):
                        end = start + size - SEAL_SIZE
                        session.strands.adopt(self._ns, strand, end, chain.pieces(*last))
        session.recent.update(self._large.stored)
        return saved

    def mutated_in_place(self, values: Mapping[str, Any]) -> list[str]:
        found = []
        for channel, value in values.items():
            large = self._large.stored.get(channel)
            stored = large.bytes() if large else self._channels.get(channel, (None,))[0]
            try:
                if encode(value) == stored:
                    continue
            except UnstorableValueError:
                pass  # `prepare` refuses it, by name.
            self._large.lists.pop(channel, None)
            found.append(channel)
        return found

    def prepare(
        self, step: Step, decision: Decision | None = None, edited: Collection[str] = ()
    ) -> Part:
        large, held = self._large, self._channels
        is_first = self._metadata is None
        depth = self._depth + 1
        try:
            delta, results = self._encode(step, self._due(step) if is_first else step.changed)
            sends = self._encode_sends(step.sends) if step.sends else None
            metadata = self._metadata_ref
            if step.metadata is not self._metadata:
                metadata = self._encode_metadata(step.metadata)
            if step.may_rest or depth > _KEYFRAME or self._id is None:
                depth = 0 if self._is_keyframe(step, depth) else depth
            fields = (
                self._id,
                depth,
                step.ts,
                step.source,
                step.step,
                step.metadata.get("parents"),
                None if depth and metadata is self._metadata_ref else metadata,
                delta if depth else held | delta,
                None if depth and not is_first else list(step.changed),
                step.seen_changed if depth else step.seen,
                sends,
                step.triggered,
                results,
                step.notes,
            )
            ns = self._ns
            row = Row(*fields).pack(
                ns, step.id, None if step.may_rest else large.added // 2 or None
            )
            changes: list[Change] = [("checkpoint", (ns, step.id, row))]
            if decision:
                changes.append(log_entry(decision, self._edits(edited, delta)))
        except TypeError as error:
            large.abandon()
            if isinstance(error, UnstorableValueError):
                raise
            raise unstorable("this step", error) from None
        if self._has_transient:
            if step.source == "loop" and results:
                changes.append(("drop_transient", (ns, self._id)))
            self._has_transient = False

        new = None
        if large.stored or large.new or large.pieces:
            pieces, new = large.advance(delta)
            changes += pieces
        held |= delta
        self._id, self._depth = step.id, depth
        self._metadata, self._metadata_ref = step.metadata, metadata
        self.prepared += 1
        return changes, self, self.prepared, new

    def _is_keyframe(self, step: Step, depth: int) -> bool:
        entries = len(self._channels) + len(step.seen)
        due = entries // _AT_REST if step.may_rest else _KEYFRAME + entries
        return depth > due or self._id is None

    def _due(self, step: Step) -> list[str]:
        """A lane's first step also stores whatever its checkpoint lacks."""
        held = self._channels
        unstored = [name for name in step.values if held.get(name, (None,))[0] is None]
        return [*dict.fromkeys([*step.changed, *unstored, *(step.versions.keys() - held.keys())])]

    def _encode(
        self, step: Step, names: Iterable[str]
    ) -> tuple[dict[str, Sequence[Any]], list[Any]]:
        """The `channels` and the `results` of a row."""
        values, versions, large = step.values, step.versions, self._large
        delta: dict[str, Sequence[Any]] = {}
        results = []
        ref: Ref | None
        try:
            for channel in names:
                value = values.get(channel, MISSING)
                if value is None:
                    ref = _NONE
                elif value is MISSING:
                    ref = None
                elif type(value) is list and channel in step.trusted:
                    ref = large.store_list(channel, value, step)
                elif len(ref := encode(value)) > INLINE:
                    is_input = channel == START
                    ref = large.store_input(ref, step) if is_input else large.store(channel, ref)
                delta[channel] = ref, versions.get(channel)
            for key, node, writes in step.results:
                refs: list[tuple[str, Ref | None]] = []
                for channel, value in writes:
                    if value is values.get(channel, MISSING) and channel in delta:
                        refs.append((channel, None))
                    else:
                        refs.append((channel, large.store_write(channel, value)))
                results.append((key, node, refs))
        except UnstorableValueError as error:
            raise unstorable_key(channel, error) from None
        return delta, results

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

    def _edits(
        self, edited: Collection[str], delta: dict[str, Sequence[Any]]
    ) -> Iterable[tuple[str, Any, Any]]:
        for channel in edited:
            old = self._channels.get(channel, (None,))
            yield channel, old[0], delta.get(channel, old)[0]

    def prepare_writes(self, tasks: Sequence[TaskWrites]) -> Part:
        ns, checkpoint_id = self._ns, self._id
        changes: list[Change] = []
        for task, writes, transient in tasks:
            encoded = []
            for channel, value in writes:
                try:
                    encoded.append((channel, encode(value)))
                except UnstorableValueError as error:
                    raise unstorable_key(channel, error) from None
            data = pack(f"{ns}{checkpoint_id}{task}", encoded)
            changes.append(("write", (ns, checkpoint_id, task, int(transient), data)))
            self._has_transient |= transient
        return loose(changes)
