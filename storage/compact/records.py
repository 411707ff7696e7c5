"""Thread records as stored, with the shapes that they share."""

from __future__ import annotations

from pausepoint.engine.checkpoint.tasks import digest_of
from pausepoint.engine.checkpoint.threads import Shape, Status, Thread
from pausepoint.storage.codec import decode, encode
from pausepoint.storage.compact.backend import Backend, Change, Entry, node_list, plain_text
from pausepoint.storage.compact.rows import Row, pack, unpack
from pausepoint.storage.format import pack_record, unpack_record
from pausepoint.storage.format import read_record as read_record
from pausepoint.storage.threads import at_head, searchable

_CACHED = 64


def recorded_head(entry: Entry) -> str:
    """The id of the checkpoint that a thread's record names, if it has one."""
    return unpack_record(entry.thread_id, entry.record).checkpoint_id() if entry.record else ""


class Records:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._by_digest: dict[bytes, Shape] = {}
        self._by_identity: dict[int, tuple[Shape, bytes, bytes]] = {}

    def read(self, entry: Entry, status: Status) -> Thread:
        """The whole record. `status` is what to call it if it was stored as `running`."""
        record = unpack_record(entry.thread_id, entry.record)
        thread = record.thread(self._shape(record.shape_digest) if record.shape_digest else None)
        if thread.status != "running":
            return thread
        rows = self._backend.checkpoints(entry.key, "", None, 1)
        return at_head(thread, status, Row.read(*rows[0]).entry(*rows[0][:2]) if rows else None)

    def _shape(self, digest: bytes) -> Shape:
        shape = self._by_digest.get(digest)
        if shape is None:
            if len(self._by_digest) > _CACHED:
                self._by_digest.clear()
            data = unpack(digest.hex(), self._backend.shape(digest), "The shape of a graph")
            shape = self._by_digest[digest] = decode(data)
        return shape

    def changes(self, thread: Thread, earlier: Thread | None) -> list[Change]:
        changes: list[Change] = []
        digest = None
        if thread.shape is not None:
            known = self._by_identity.get(id(thread.shape))
            if known is None:
                if len(self._by_identity) > _CACHED:
                    self._by_identity.clear()
                data = encode(thread.shape)
                digest = digest_of(data)
                # Keeping the shape keeps its id from being used again.
                known = thread.shape, digest, pack(digest.hex(), data)
                self._by_identity[id(thread.shape)] = known
            digest = known[1]
            if not (earlier and earlier.shape and earlier.shape is self._by_digest.get(digest)):
                changes.append(("shape", known[1:]))
        columns = (
            thread.status,
            thread.updated_at,
            thread.graph and plain_text(thread.graph),
            node_list(*dict.fromkeys(thread.next)),
            plain_text(searchable(thread.thread_id, thread.summary)),
            pack_record(thread, digest),
        )
        return [*changes, ("thread", columns)]
