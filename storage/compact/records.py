"""Thread records as stored, with the shapes that they share."""

from __future__ import annotations

from typing import Final

from pausepoint.engine.checkpoint.proposal import Proposal
from pausepoint.engine.checkpoint.tasks import digest_of
from pausepoint.engine.checkpoint.threads import Shape, Status, Thread
from pausepoint.storage.codec import encode
from pausepoint.storage.compact.backend import Backend, Change, Entry, PutShape, PutThread
from pausepoint.storage.compact.listing import listing_of
from pausepoint.storage.format import (
    CheckpointRow,
    StoredProposal,
    pack_proposal,
    pack_record,
    pack_shape,
    read_shape,
    unpack_record,
)
from pausepoint.storage.threads import at_head

_CACHED: Final = 64


def recorded_head(entry: Entry) -> str:
    """The id of the checkpoint that a thread's record names, if it has one."""
    return unpack_record(entry.thread_id, entry.record).checkpoint_id() if entry.record else ""


class Records:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._by_digest: dict[bytes, Shape] = {}
        self._by_identity: dict[int, tuple[Shape, PutShape]] = {}

    def read(self, entry: Entry, status: Status, proposal: Proposal | None = None) -> Thread:
        """The whole record. `status` is what to call it if it was stored as `running`."""
        record = unpack_record(entry.thread_id, entry.record)
        shape = self._read_shape(record.shape_digest) if record.shape_digest else None
        thread = record.thread(shape, proposal)
        if thread.status != "running":
            return thread
        head = None
        for ns, checkpoint_id, sealed in self._backend.checkpoints(entry.key, "", None, 1):
            head = CheckpointRow.read(ns, checkpoint_id, sealed).entry(ns, checkpoint_id)
        return at_head(thread, status, head)

    def _read_shape(self, digest: bytes) -> Shape:
        shape = self._by_digest.get(digest)
        if shape is None:
            if len(self._by_digest) > _CACHED:
                self._by_digest.clear()
            shape = self._by_digest[digest] = read_shape(digest, self._backend.shape(digest))
        return shape

    def changes(
        self, thread: Thread, proposal: StoredProposal | None, stored_shape: Shape | None
    ) -> list[Change]:
        """What stores a record. `stored_shape` is that of the record that it replaces."""
        changes: list[Change] = []
        digest = None
        if thread.shape is not None:
            put = self._put_shape(thread.shape)
            digest = put.digest
            if stored_shape is None or stored_shape is not self._by_digest.get(digest):
                changes.append(put)
        sealed = pack_proposal(thread.thread_id, proposal) if proposal else None
        return [*changes, PutThread(pack_record(thread, digest), sealed, listing_of(thread))]

    def _put_shape(self, shape: Shape) -> PutShape:
        known = self._by_identity.get(id(shape))
        if known is None:
            if len(self._by_identity) > _CACHED:
                self._by_identity.clear()
            data = encode(shape)
            digest = digest_of(data)
            # Keeping the shape keeps its id from being used again.
            known = self._by_identity[id(shape)] = shape, PutShape(digest, pack_shape(digest, data))
        return known[1]
