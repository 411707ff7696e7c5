"""Turning a run's steps into rows and pieces."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Final

from pausepoint.engine.checkpoint.records import CheckpointTuple
from pausepoint.engine.checkpoint.session import Lane, Step, TaskWrites
from pausepoint.engine.checkpoint.threads import Decision
from pausepoint.engine.constants import MISSING, START
from pausepoint.engine.errors import UnstorableValueError
from pausepoint.storage.codec import encode
from pausepoint.storage.compact.backend import Change
from pausepoint.storage.compact.chain import Chain
from pausepoint.storage.compact.lists import KnownList
from pausepoint.storage.compact.ropes import INLINE, Stored, cut, ranges, respell
from pausepoint.storage.compact.rows import SEAL_SIZE, Ref, Segment, damaged, pack
from pausepoint.storage.errors import unstorable, unstorable_key
from pausepoint.storage.ledger import decision_fields

if TYPE_CHECKING:
    from pausepoint.storage.compact.session import CompactSession

_KEYFRAME: Final = 32
"""Steps between keyframes, plus one for each channel and node: so their cost a step is fixed."""

_BORROW: Final = 4096
"""A new end shorter than this joins its own list's strand, even if it is stored elsewhere."""

_SENDS: Final = "\0sends"
_METADATA: Final = "\0metadata"


class Part:
    """Prepared changes. A step's part also names its lane, its turn there and its large values."""

    __slots__ = ("changes", "lane", "large", "turn")

    def __init__(
        self,
        changes: list[Change],
        lane: CompactLane | None = None,
        turn: int = 0,
        large: dict[str, Stored] | None = None,
    ) -> None:
        self.changes = changes
        self.lane = lane
        self.turn = turn
        self.large = large


def log_entry(decision: Decision, edits: Iterable[tuple[str, Any, Any]] = ()) -> Change:
    """A decision as a change. `edits` adds channels with their refs before and after."""
    try:
        before = {key: encode(value) for key, value in decision.before.items()}
        after = {key: encode(value) for key, value in decision.after.items()}
        for channel, old, new in edits:
            if old is not None:
                before[channel] = old
            if new is not None:
                after[channel] = new
        data = encode([*decision_fields(decision)[:-2], list(before), list(after)])
    except UnstorableValueError as error:
        raise unstorable(f"this {decision.action} in the log", error) from None
    values = pack("values", [list(before.values()), list(after.values())])
    return "decision", (decision.thread_id, pack("decision", data), values)


class CompactLane(Lane):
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
        self._large: dict[str, Stored] = {}
        self._lists: dict[str, KnownList] = {}
        self._metadata: dict[str, Any] | None = None
        self._metadata_ref: Ref = b""
        self._has_transient = False

    def load(self, checkpoint_id: str | None = None) -> CheckpointTuple | None:
        session, claim = self._session, self._session.claim
        if session.is_new:
            return None
        chain = Chain(session.backend, claim.thread_id, claim.key)
        found = chain.find(self._ns, checkpoint_id)
        if not found:
            return None
        recorded = session.thread.checkpoint_id if session.thread else ""
        if not self._ns and not checkpoint_id and found[1] < recorded:
            raise damaged(f"Checkpoint {recorded}")
        frame = chain.frame(found)
        saved = chain.checkpoint(found, frame)
        self._start(found[1], found[2].depth, frame.channels)
        self.unloaded = chain.unloaded
        self._metadata_ref = frame.metadata
        self._has_transient = chain.has_transient
        for channel, (ref, _) in frame.channels.items():
            if isinstance(ref, list):
                data, value = chain.spell(ref), saved.checkpoint["channel_values"][channel]
                self._large[channel] = Stored(data, len(data), ref)
                if type(value) is list:
                    self._lists[channel] = KnownList(value, len(data))
                for last, _, _ in list(ranges([ref]))[-1:]:
                    for _, start, size in session.backend.piece_sizes(claim.key, last):
                        session.strands.adopt(self._ns, last, start + size - SEAL_SIZE)
        session.recent.update(self._large)
        return saved

    def drifted(self, values: Mapping[str, Any]) -> list[str]:
        found = []
        for channel, value in values.items():
            large = self._large.get(channel)
            stored = large.bytes() if large else self._channels.get(channel, (None,))[0]
            try:
                if encode(value) == stored:
                    continue
            except UnstorableValueError:
                pass  # `prepare` refuses it, by name.
            self._lists.pop(channel, None)
            found.append(channel)
        return found

    def prepare(
        self, step: Step, decision: Decision | None = None, edited: Collection[str] = ()
    ) -> Part:
        values, versions = step.values, step.versions
        changes: list[Change] = []
        large: dict[str, Stored] = {}
        fresh: dict[str, Stored] = {}
        delta: dict[str, Sequence[Any]] = {}
        names = step.changed
        first = self._metadata is None
        if first:
            held = self._channels
            unstored = [name for name in values if held.get(name, (None,))[0] is None]
            names = [*dict.fromkeys([*names, *unstored, *(versions.keys() - held.keys())])]
        what = channel = ""
        try:
            for channel in names:
                value = values.get(channel, MISSING)
                ref: Ref | None
                if value is MISSING:
                    ref = None
                elif type(value) is list and channel in step.trusted:
                    ref = self._list(step, channel, value, large, fresh, changes)
                elif len(ref := encode(value)) > INLINE:
                    large[channel] = fresh[channel] = self._store(channel, ref, value, changes)
                    ref = large[channel].rope
                delta[channel] = ref, versions.get(channel)
            results = []
            cursors: dict[str, int] = {}
            for key, node, writes in step.results:
                refs: list[tuple[str, Ref | None]] = []
                for channel, value in writes:
                    if value is values.get(channel, MISSING) and channel in delta:
                        refs.append((channel, None))
                    elif len(data := encode(value)) <= INLINE:
                        refs.append((channel, data))
                    else:
                        refs.append((channel, self._locate(channel, data, fresh, cursors, changes)))
                results.append((key, node, refs))
            sends = None
            if step.sends:
                nodes = [send.node for send in step.sends]
                what = f"the argument of a Send to {' or '.join(map(repr, dict.fromkeys(nodes)))}"
                arguments = [send.arg for send in step.sends]
                sends = nodes, self._ref(_SENDS, arguments, large, changes)
            metadata = self._metadata_ref
            if step.metadata is not self._metadata:
                what = "the run's metadata"
                rest = {name: item for name, item in step.metadata.items() if name != "parents"}
                metadata = self._ref(_METADATA, rest, large, changes)
        except UnstorableValueError as error:
            self._lists.clear()
            raise unstorable(what, error) if what else unstorable_key(channel, error) from None

        depth = self._depth + 1
        whole = self._id is None or depth > _KEYFRAME + len(self._channels) + len(step.seen)
        if whole:
            depth = 0
        fields = (
            self._id,
            depth,
            step.ts,
            step.source,
            step.step,
            step.metadata.get("parents"),
            metadata if whole or metadata != self._metadata_ref else None,
            self._channels | delta if whole else delta,
            list(step.changed) if whole or first else None,
            step.seen if whole else {node: step.seen.get(node) for node in step.seen_changed},
            sends,
            step.triggered,
            results,
            step.notes,
        )
        try:
            changes.append(("checkpoint", (self._ns, step.id, pack(self._ns + step.id, fields))))
            if decision:
                changes.append(log_entry(decision, self._edits(edited, delta)))
        except TypeError as error:
            self._lists.clear()
            raise unstorable("this step", error) from None
        if self._has_transient and step.source == "loop" and results:
            changes.append(("drop_transient", (self._ns, self._id)))

        if self._large:
            for channel in delta:
                if channel in self._large and channel not in large:
                    del self._large[channel]
                    self._lists.pop(channel, None)
        if large:
            self._large.update(large)
        self._channels.update(delta)
        self._id, self._depth, self._has_transient = step.id, depth, False
        self._metadata, self._metadata_ref = step.metadata, metadata
        self.prepared += 1
        return Part(changes, self, self.prepared, large)

    def _edits(
        self, edited: Collection[str], delta: dict[str, Sequence[Any]]
    ) -> Iterable[tuple[str, Any, Any]]:
        for channel in edited:
            old = self._channels.get(channel, (None,))
            yield channel, old[0], delta.get(channel, old)[0]

    def _ref(self, name: str, value: Any, large: dict[str, Stored], changes: list[Change]) -> Ref:
        if len(data := encode(value)) <= INLINE:
            return data
        large[name] = self._store(name, data, None, changes)
        return large[name].rope

    def _list(
        self,
        step: Step,
        channel: str,
        value: list[Any],
        large: dict[str, Stored],
        fresh: dict[str, Stored],
        changes: list[Change],
    ) -> Ref:
        """Store a trusted list, if possible by encoding only its new end."""
        known = self._lists.pop(channel, None)
        moved = None
        if known and step.source == "loop":
            moved = known.advance(self._large[channel], channel, value, step.results)
        if known and moved:
            stored, tail = moved
            if len(tail) >= _BORROW:
                stored.rope[-1:] = self._respell([tail], self._elsewhere(channel, None), _BORROW)
            self._session.strands.settle(self._ns, stored, changes)
            end = cut(stored.rope, stored.size - len(tail), stored.size)
            fresh[channel] = Stored(tail, len(tail), end)
        elif len(data := encode(value)) > INLINE:
            stored = fresh[channel] = self._store(channel, data, None, changes)
            known = KnownList(value, len(data))
        else:
            return data
        large[channel], self._lists[channel] = stored, known
        return stored.rope

    def _store(self, name: str, data: bytes, value: Any, changes: list[Change]) -> Stored:
        """Store a large value, sharing what it can with the channel's last one and with others."""
        self._lists.pop(name, None)
        own = self._large.get(name)
        rope: list[Segment] = respell(data, own) if own else [data]
        least = _BORROW if len(rope) > 1 else INLINE
        rope = self._respell(rope, self._elsewhere(name, value), least)
        return self._session.strands.settle(self._ns, Stored(data, len(data), rope), changes)

    def _elsewhere(self, name: str, value: Any) -> list[Stored]:
        """Where a new value may have come from: the input, or another graph's key of its name."""
        recent = self._session.recent
        found = [self._large.get(START), recent.get(name)]
        if name == START and type(value) is dict:
            found += [recent.get(key) for key in value]
        return [base for base in found if base and base is not self._large.get(name)]

    @staticmethod
    def _respell(rope: list[Segment], bases: list[Stored], least: int) -> list[Segment]:
        for base in bases:
            spelled: list[Segment] = []
            for segment in rope:
                if isinstance(segment, bytes) and len(segment) >= least:
                    spelled += respell(segment, base)
                else:
                    spelled.append(segment)
            rope = spelled
        return rope

    def _locate(
        self,
        channel: str,
        data: bytes,
        fresh: dict[str, Stored],
        cursors: dict[str, int],
        changes: list[Change],
    ) -> Ref:
        """Spell a large write with the bytes that it left in its channel."""
        rope: list[Segment] = [data]
        cursor = cursors.get(channel, 0)
        if (base := fresh.get(channel)) and cursor >= 0:
            # A written list has a header of up to 5 bytes that the channel does not repeat.
            at = base.bytes().find(memoryview(data)[5:], cursor)
            if at >= 0:
                cursors[channel] = stop = at + len(data) - 5
                return [data[:5], *cut(base.rope, at, stop)]
            # The reducer changed the write. Searching for every other write too would be slow.
            cursors[channel] = -1
            rope = respell(data, base)
        return self._session.strands.settle(self._ns, Stored(data, len(data), rope), changes).rope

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
        return Part(changes)
