"""Reading one thread's checkpoints back from rows and pieces."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import islice
from typing import Any, Final, cast

from pausepoint.engine.checkpoint.namespaces import shared_namespace
from pausepoint.engine.checkpoint.records import (
    CHECKPOINT_VERSION,
    CheckpointMetadata,
    CheckpointTuple,
    PendingWrite,
    TaskResult,
    checkpoint_config,
    iso_time,
)
from pausepoint.engine.constants import START
from pausepoint.engine.primitives import Send
from pausepoint.engine.tuples import NamedTuple
from pausepoint.storage.codec import decode
from pausepoint.storage.codec.conversations import Conversations, Decoded
from pausepoint.storage.compact.backend import (
    Backend,
    Bound,
    Entry,
    Head,
    StoredCheckpoint,
    StoredWrites,
)
from pausepoint.storage.compact.strands import Piece
from pausepoint.storage.format import (
    Channels,
    CheckpointRow,
    Ref,
    damaged,
    read_piece,
    read_writes,
)
from pausepoint.storage.lineage import has_metadata

_PAGE: Final = 1024
_ALL: Final = 2**31 - 1
_KEPT_RUNS: Final = 32


class Found(NamedTuple):
    ns: str
    id: str
    row: CheckpointRow


class Folded(NamedTuple):
    """The rows from a keyframe on, laid over each other: all that a checkpoint holds."""

    metadata: Ref
    channels: Channels
    seen: dict[str, Any]


class ThreadReader:
    """A reader of one thread, which remembers what it fetched for its next checkpoint."""

    def __init__(
        self,
        backend: Backend,
        entry: Entry,
        conversations: Conversations | None = None,
        build: bool = True,
    ) -> None:
        self.backend = backend
        self.thread_id = entry.thread_id
        self.key = entry.key
        self._conversations = conversations
        self._build = build
        self.unloaded: dict[str, str] = {}
        self.filled: set[str] | None = None
        """Where a run collects the fields that took their defaults."""
        self.decoded: dict[str, Decoded] = {}
        self.has_transient = False
        self._without_writes: str | None = None
        self._rows: dict[tuple[str, str], bytes] = {}
        self._folded: dict[tuple[str, str], Folded] = {}
        self._strands: dict[int, list[list[Piece]]] = {}
        """The unbroken runs of pieces that have been read, by strand."""
        self._earlier_strands: dict[int, list[list[Piece]]] = {}

    # Rows

    def find(self, ns: str, checkpoint_id: str | None) -> Found | None:
        """A checkpoint's row or, without an id, the newest."""
        rows = self._fetch(ns, ("<=", checkpoint_id) if checkpoint_id else None, 1)
        if not rows or checkpoint_id not in (None, rows[0][1]):
            return None
        return Found(ns, rows[0][1], CheckpointRow.read(*rows[0]))

    def at_head(self, head: Head, recorded: str) -> Found | None:
        """The newest root row, which must be no older than the one that the record names."""
        if head.id is None:
            return None
        if head.id < recorded:
            raise damaged(f"Checkpoint {recorded}")
        self._without_writes = None if head.has_writes else head.id
        return Found("", head.id, CheckpointRow.read("", head.id, head.data))

    def pages(
        self, ns: str | None, bound: Bound | None = None, size: int = 16
    ) -> Iterator[list[StoredCheckpoint]]:
        """Sealed rows, moving away from the bound, in pages that grow."""
        onward = bound is not None and bound[0] == ">"
        while page := self._fetch(ns, bound, size):
            yield page
            if len(page) < size:
                return
            bound = (">" if onward else "<", page[-1][1])
            # No index orders all namespaces together, so each of those pages costs a whole sort.
            size = size * 4 if ns is None else min(size * 4, _PAGE)

    def all_rows(self) -> list[StoredCheckpoint]:
        """Of every namespace, newest first. One query, so that they are of one moment."""
        return self.backend.checkpoints(self.key, None, None, _ALL)

    def require_unpruned(self, rows: Sequence[StoredCheckpoint]) -> None:
        """Reading takes no lock. Pruning drops the oldest row first, and its writes with it."""
        for _, checkpoint_id, _ in islice((row for row in reversed(rows) if not row[0]), 1):
            if self.find("", checkpoint_id) is None:
                raise damaged(f"Checkpoint {checkpoint_id}")

    def _fetch(self, ns: str | None, bound: Bound | None, limit: int) -> list[StoredCheckpoint]:
        rows = self.backend.checkpoints(self.key, ns, bound, limit)
        if len(self._rows) > 2 * _PAGE:
            self._rows.clear()
        for row_ns, checkpoint_id, sealed in rows:
            self._rows[row_ns, checkpoint_id] = sealed
        return rows

    def fold(self, found: Found, remember: bool = False) -> Folded:
        """Lay a row over its ancestors. `remember` keeps theirs, for a walk back in time."""
        ns, checkpoint_id, newest = found
        if not newest.depth and newest.metadata:
            return Folded(newest.metadata, newest.channels.copy(), dict(newest.seen))
        if known := self._folded.pop((ns, checkpoint_id), None):
            return known
        base, rows = self._since_keyframe(found)
        metadata, channels, seen = base.metadata, base.channels.copy(), base.seen.copy()
        if len(self._folded) > _PAGE:
            self._folded.clear()
        for checkpoint_id, row in reversed(rows):
            metadata = row.metadata or metadata
            channels.update(row.channels)
            seen.update(row.seen)
            if remember and row is not newest:
                self._folded[ns, checkpoint_id] = Folded(metadata, channels.copy(), seen.copy())
        return Folded(metadata, channels, seen)

    def _since_keyframe(self, found: Found) -> tuple[Folded, list[tuple[str, CheckpointRow]]]:
        """The rows back to a keyframe or to one that is already folded, and what they build on."""
        ns, checkpoint_id, row = found
        rows = [(checkpoint_id, row)]
        while row.depth and (parent := row.parent):
            if known := self._folded.get((ns, parent)):
                return known, rows
            if (ns, parent) not in self._rows:
                self._fetch(ns, ("<=", parent), min(row.depth, _PAGE))
            row = CheckpointRow.read(ns, parent, self._rows.get((ns, parent)))
            rows.append((parent, row))
        return Folded(b"", {}, {}), rows

    # Bytes

    def read_bytes(self, ref: Ref) -> bytes:
        if isinstance(ref, bytes):
            return ref
        parts: list[bytes | memoryview] = []
        for segment in ref:
            if isinstance(segment, bytes):
                parts.append(segment)
                continue
            _, start, stop = segment
            run = self.pieces(*segment)
            low, high = bisect_left(run, (start + 1,)) - 1, bisect_left(run, (stop,))
            found = [data for _, data in run[low:high]]
            found[-1] = found[-1][: stop - run[high - 1][0]]
            found[0] = found[0][start - run[low][0] :]
            parts += found
        return b"".join(parts)

    def with_bytes(self, folded: Folded) -> Folded:
        """The same checkpoint, with bytes in place of its channels' ropes."""
        channels = folded.channels.copy()
        for name, (ref, version) in folded.channels.items():
            if isinstance(ref, list):
                channels[name] = self.read_bytes(ref), version
        return Folded(folded.metadata, channels, folded.seen)

    def forget_pieces(self) -> None:
        self._strands = {}

    def pieces(self, strand: int, start: int, stop: int) -> list[Piece]:
        """An unbroken run of checked pieces that covers a range."""
        runs = self._strands.get(strand)
        if runs is None:
            runs = self._strands[strand] = self._earlier_strands.get(strand, [])
        for run in reversed(runs):
            if run[0][0] <= start and stop <= run[-1][0] + len(run[-1][1]):
                return run
        rows = self.backend.pieces(self.key, strand, start, stop)
        what = f"A value of thread {self.thread_id!r}"
        first = end = rows[0][0] if rows else start
        run = []
        for _, sealed in rows:
            data = read_piece(strand, end, sealed, what)
            run.append((end, data))
            end += len(data)
        if first > start or end < stop:
            raise damaged(what)
        runs[:] = *runs[-_KEPT_RUNS:], run
        return run

    # Values

    def value(self, ref: Ref, owner: str | None = None) -> Any:
        """Decode a value, and note under `owner` if its class is missing."""
        missing: list[str] = []
        data = ref if isinstance(ref, bytes) else self.read_bytes(ref)
        value = decode(data, build=self._build, unloaded=missing, filled=self.filled, checked=True)
        if missing and owner is not None:
            self.unloaded[owner] = missing[0]
        return value

    def _channel_value(self, ns: str, channel: str, ref: Ref, for_run: bool) -> Any:
        known = self._conversations
        if known is not None and not self._build:
            return known.inspect(self.read_bytes(ref))
        if known is None or not for_run:
            return self.value(ref, channel)
        read = partial(self.value, owner=channel)
        # Each run of a subgraph has a namespace of its own, and continues the last one's list.
        key = self.key, ns and shared_namespace(ns), channel
        value, decoded = known.load(key, self.read_bytes(ref), read)
        if decoded is not None:
            self.decoded[channel] = decoded
        return value

    def results(self, row: CheckpointRow) -> list[TaskResult]:
        return [
            (key, node, [(name, self.value(ref or row.channels[name][0])) for name, ref in writes])
            for key, node, writes in row.results
        ]

    def metadata(self, row: CheckpointRow, folded: Folded) -> CheckpointMetadata:
        own = {"source": row.source, "step": row.step, "parents": row.parents}
        metadata = {name: value for name, value in own.items() if value is not None}
        if row.parents:
            metadata["parents"] = dict(row.parents)
        return cast(CheckpointMetadata, metadata | self.value(folded.metadata))

    def _sends(self, row: CheckpointRow) -> list[Send]:
        if not row.sends:
            return []
        return [Send(node, self.value(ref, "Send")) for node, ref in zip(*row.sends, strict=True)]

    def _pending_writes(
        self, found: Found, fetched: Sequence[StoredWrites] | None
    ) -> list[PendingWrite]:
        if fetched is None and found.id != self._without_writes:
            fetched = self.backend.writes(self.key, found.ns, found.id, found.id)
        pending: list[PendingWrite] = []
        for _, task, transient, sealed in fetched or ():
            self.has_transient |= bool(transient)
            for channel, data in read_writes(found.ns, found.id, task, sealed):
                pending.append((task, channel, self.value(data, channel)))
        return pending

    def checkpoint(
        self,
        found: Found,
        folded: Folded,
        writes: Sequence[StoredWrites] | None = None,
        with_results: bool = True,
        for_run: bool = False,
    ) -> CheckpointTuple:
        ns, checkpoint_id, row = found
        channels = folded.channels.items()
        return CheckpointTuple(
            checkpoint_config(self.thread_id, ns, checkpoint_id),
            {
                "v": CHECKPOINT_VERSION,
                "id": checkpoint_id,
                "ts": iso_time(row.ts),
                "channel_values": {
                    name: self._channel_value(ns, name, ref, for_run)
                    for name, (ref, _) in channels
                    if ref
                },
                "channel_versions": {name: at for name, (_, at) in channels if at is not None},
                "versions_seen": {
                    node: seen.copy() for node, seen in folded.seen.items() if seen is not None
                },
                "pending_sends": self._sends(row),
                "triggered": row.triggered,
                "results": self.results(row) if with_results else [],
                "notes": row.notes,
            },
            self.metadata(row, folded),
            checkpoint_config(self.thread_id, ns, row.parent) if row.parent else None,
            self._pending_writes(found, writes),
        )

    def history(
        self,
        ns: str | None,
        before: str | None,
        wanted: dict[str, Any] | None,
        with_values: bool = True,
    ) -> Iterator[CheckpointTuple]:
        unseen_parents: set[str] = set()
        for page in self.pages(ns, ("<", before) if before else None):
            writes = self.writes_of(page) if with_values else {}
            for row_ns, checkpoint_id, sealed in page:
                row = CheckpointRow.read(row_ns, checkpoint_id, sealed)
                unseen_parents.discard(checkpoint_id)
                if row.parent and row.parent < checkpoint_id:
                    unseen_parents.add(row.parent)
                found = Found(row_ns, checkpoint_id, row)
                folded = self.fold(found, remember=True)
                if not wanted or has_metadata(self.metadata(row, folded), wanted):
                    # Only the pieces that the last checkpoint used stay in memory.
                    self._earlier_strands, self._strands = self._strands, {}
                    if not with_values:
                        folded = folded._replace(channels={})
                        steps = [
                            (k, node, [] if node == START else w) for k, node, w in row.results
                        ]
                        found = found._replace(row=row._replace(results=steps))
                    yield self.checkpoint(found, folded, writes.get((row_ns, checkpoint_id), ()))
        if unseen_parents:  # A keyframe reads without its parent, so nothing else would miss it.
            raise damaged(f"Checkpoint {max(unseen_parents)}")

    def writes_of(
        self, rows: Sequence[StoredCheckpoint]
    ) -> dict[tuple[str, str], list[StoredWrites]]:
        """The pending writes at some rows, which are newest first, by namespace and id."""
        newest = {ns: checkpoint_id for ns, checkpoint_id, _ in reversed(rows)}
        oldest = {ns: checkpoint_id for ns, checkpoint_id, _ in rows}
        found: dict[tuple[str, str], list[StoredWrites]] = {}
        for ns in newest:
            for write in self.backend.writes(self.key, ns, oldest[ns], newest[ns]):
                found.setdefault((ns, write[0]), []).append(write)
        return found
