"""Reading one thread's checkpoints back from rows and pieces."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterator
from typing import Any, Final, cast

from pausepoint.engine.checkpoint.records import (
    CHECKPOINT_VERSION,
    CheckpointMetadata,
    CheckpointTuple,
    PendingWrite,
    TaskResult,
    checkpoint_config,
    iso_time,
)
from pausepoint.engine.primitives import Send
from pausepoint.storage.codec import decode
from pausepoint.storage.compact.backend import Backend, Bound, Head
from pausepoint.storage.compact.rows import Frame, Ref, Row, damaged, unpack, unseal
from pausepoint.storage.compact.strands import Piece
from pausepoint.storage.lineage import has_metadata

_PAGE: Final = 1024

Found = tuple[str, str, Row]


class Chain:
    """A reader of one thread, which remembers what it fetched for its next checkpoint."""

    def __init__(self, backend: Backend, thread_id: str, key: int, build: bool = True) -> None:
        self.backend = backend
        self.thread_id = thread_id
        self.key = key
        self.build = build
        self.unloaded: dict[str, str] = {}
        self.has_transient = False
        self._without_writes: str | None = None
        self._rows: dict[tuple[str, str], bytes] = {}
        self._frames: dict[tuple[str, str], Frame] = {}
        self._strands: dict[int, list[list[Piece]]] = {}
        """The unbroken runs of pieces that have been read, by strand."""
        self._earlier_strands: dict[int, list[list[Piece]]] = {}

    def find(self, ns: str, checkpoint_id: str | None) -> Found | None:
        """A checkpoint's row or, without an id, the newest."""
        rows = self._fetch(ns, ("<=", checkpoint_id) if checkpoint_id else None, 1)
        if not rows or checkpoint_id not in (None, rows[0][1]):
            return None
        return ns, rows[0][1], Row.read(*rows[0])

    def at_head(self, head: Head, recorded: str) -> Found | None:
        """The newest root row, which must be no older than the one that the record names."""
        if head.id is None:
            return None
        if head.id < recorded:
            raise damaged(f"Checkpoint {recorded}")
        self._without_writes = None if head.has_writes else head.id
        return "", head.id, Row.read("", head.id, head.data)

    def pages(
        self, ns: str | None, bound: Bound | None = None, size: int = 16
    ) -> Iterator[list[tuple[str, str, bytes]]]:
        """Sealed rows, moving away from the bound, in pages that grow."""
        onward = bound is not None and bound[0] == ">"
        while page := self._fetch(ns, bound, size):
            yield page
            if len(page) < size:
                return
            bound = (">" if onward else "<", page[-1][1])
            size = min(size * 4, _PAGE)

    def _fetch(
        self, ns: str | None, bound: Bound | None, limit: int
    ) -> list[tuple[str, str, bytes]]:
        rows = self.backend.checkpoints(self.key, ns, bound, limit)
        if len(self._rows) > 2 * _PAGE:
            self._rows.clear()
        for row_ns, checkpoint_id, sealed in rows:
            self._rows[row_ns, checkpoint_id] = sealed
        return rows

    def frame(self, found: Found, remember: bool = False) -> Frame:
        """Fold a row onto its ancestors. `remember` keeps theirs for a walk back in time."""
        ns, checkpoint_id, row = found
        if not row.depth and row.metadata:
            return Frame(row.metadata, row.channels.copy(), row.seen)
        path = [(checkpoint_id, row)]
        known = self._frames.pop((ns, checkpoint_id), None)
        if known:
            return known
        while row.depth and row.parent and not (known := self._frames.get((ns, row.parent))):
            parent = row.parent
            if (ns, parent) not in self._rows:
                self._fetch(ns, ("<=", parent), min(row.depth, _PAGE))
            row = Row.read(ns, parent, self._rows.get((ns, parent)))
            path.append((parent, row))
        metadata, channels, seen = known or Frame(b"", {}, {})
        if len(self._frames) > _PAGE:
            self._frames.clear()
        for checkpoint_id, row in reversed(path):
            metadata = row.metadata or metadata
            if remember or known:
                channels, seen = channels | row.channels, seen | row.seen
            else:
                channels.update(row.channels)
                seen.update(row.seen)
            if remember and row is not found[2]:
                self._frames[ns, checkpoint_id] = Frame(metadata, channels, seen)
        return Frame(metadata, channels, seen)

    def spell(self, ref: Ref) -> bytes:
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

    def spelled(self, frame: Frame) -> Frame:
        """The same frame, with its values as bytes that need no pieces."""
        channels = {
            name: [ref and self.spell(ref), at] for name, (ref, at) in frame.channels.items()
        }
        return Frame(frame.metadata, channels, frame.seen)

    def forget_pieces(self) -> None:
        self._strands = {}

    def pieces(self, strand: int, start: int, stop: int) -> list[Piece]:
        """An unbroken run of checked pieces that covers a range."""
        runs = self._strands.get(strand)
        if runs is None:
            runs = self._strands[strand] = self._earlier_strands.get(strand, [])[-32:]
        for run in reversed(runs):
            if run[0][0] <= start and stop <= run[-1][0] + len(run[-1][1]):
                return run
        rows = self.backend.pieces(self.key, strand, start, stop)
        what = f"A value of thread {self.thread_id!r}"
        first = end = rows[0][0] if rows else start
        run = []
        for _, sealed in rows:
            data = unseal(f"{strand}+{end}", sealed, what)
            run.append((end, data))
            end += len(data)
        if first > start or end < stop:
            raise damaged(what)
        runs.append(run)
        return run

    def value(self, ref: Ref, owner: str | None = None) -> Any:
        """Decode a value, and note under `owner` if its class is missing."""
        missing: list[str] = []
        value = decode(self.spell(ref), build=self.build, unloaded=missing, checked=True)
        if missing and owner is not None:
            self.unloaded[owner] = missing[0]
        return value

    def results(self, row: Row) -> list[TaskResult]:
        return [
            (key, node, [(name, self.value(ref or row.channels[name][0])) for name, ref in writes])
            for key, node, writes in row.results
        ]

    def metadata(self, row: Row, frame: Frame) -> CheckpointMetadata:
        own = {"source": row.source, "step": row.step, "parents": row.parents}
        metadata = {name: value for name, value in own.items() if value is not None}
        if row.parents:
            metadata["parents"] = dict(row.parents)
        return cast(CheckpointMetadata, metadata | self.value(frame.metadata))

    def checkpoint(
        self,
        found: Found,
        frame: Frame,
        writes: list[tuple[str, str, int, bytes]] | None = None,
        with_results: bool = True,
    ) -> CheckpointTuple:
        ns, checkpoint_id, row = found
        if writes is None and checkpoint_id != self._without_writes:
            writes = self.backend.writes(self.key, ns, checkpoint_id, checkpoint_id)
        pending: list[PendingWrite] = []
        for _, task, transient, sealed in writes or ():
            self.has_transient |= bool(transient)
            what = f"A task at checkpoint {checkpoint_id}"
            for channel, data in unpack(f"{ns}{checkpoint_id}{task}", sealed, what):
                pending.append((task, channel, self.value(data, channel)))
        sends = []
        if row.sends:
            nodes, arguments = row.sends
            sends = [
                Send(to, self.value(ref, "Send")) for to, ref in zip(nodes, arguments, strict=True)
            ]
        channels = frame.channels.items()
        return CheckpointTuple(
            checkpoint_config(self.thread_id, ns, checkpoint_id),
            {
                "v": CHECKPOINT_VERSION,
                "id": checkpoint_id,
                "ts": iso_time(row.ts),
                "channel_values": {
                    name: self.value(ref, name) for name, (ref, _) in channels if ref is not None
                },
                "channel_versions": {name: at for name, (_, at) in channels if at is not None},
                "versions_seen": {
                    node: seen.copy() for node, seen in frame.seen.items() if seen is not None
                },
                "pending_sends": sends,
                "triggered": row.triggered,
                "results": self.results(row) if with_results else [],
                "notes": row.notes,
            },
            self.metadata(row, frame),
            checkpoint_config(self.thread_id, ns, row.parent) if row.parent else None,
            pending,
        )

    def history(
        self, ns: str | None, before: str | None, wanted: dict[str, Any] | None
    ) -> Iterator[CheckpointTuple]:
        awaited: set[str] = set()
        for page in self.pages(ns, ("<", before) if before else None):
            spans: dict[str, tuple[str, str]] = {}
            for row_ns, checkpoint_id, _ in page:
                spans[row_ns] = checkpoint_id, spans.get(row_ns, ("", checkpoint_id))[1]
            writes: dict[tuple[str, str], list[tuple[str, str, int, bytes]]] = {}
            for row_ns, (low, high) in spans.items():
                for write in self.backend.writes(self.key, row_ns, low, high):
                    writes.setdefault((row_ns, write[0]), []).append(write)
            for row_ns, checkpoint_id, sealed in page:
                found = row_ns, checkpoint_id, Row.read(row_ns, checkpoint_id, sealed)
                awaited.discard(checkpoint_id)
                if (parent := found[2].parent) and parent < checkpoint_id:
                    awaited.add(parent)
                frame = self.frame(found, remember=True)
                if not wanted or has_metadata(self.metadata(found[2], frame), wanted):
                    self._earlier_strands, self._strands = self._strands, {}
                    yield self.checkpoint(found, frame, writes.get((row_ns, checkpoint_id), []))
        if awaited:  # A keyframe reads without its parent, so nothing else would miss that.
            raise damaged(f"Checkpoint {max(awaited)}")
