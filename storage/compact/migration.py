"""The part of migrating from format 1 that all databases share.

No stored record changes, so revisions stay the same. A backend adds its new tables or keys, shuts
0.1.0 processes out, and indexes the paused threads by proposals that are derived here.
"""

from __future__ import annotations

from pausepoint.storage.compact.backend import Backend
from pausepoint.storage.compact.inbox import Inbox, read_row
from pausepoint.storage.compact.listing import Listing, Order, Selection
from pausepoint.storage.compact.saver import CompactSaver


class PausedThreads:
    """The paused threads of a database, as of the last `read`. A second one derives only news."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._inbox = Inbox(backend)
        self.records: dict[str, bytes] = {}
        self.listings: dict[str, Listing] = {}
        """Of those whose record is not damaged."""

    def read(self) -> None:
        reader = CompactSaver(self._backend)
        self.records, self.listings = {}, {}
        for listed in self._backend.threads(Selection("paused"), Order(), None, 0):
            self.records[listed.thread_id] = listed.record
            if thread := read_row(listed, "paused")[1]:
                derived = self._inbox.derived(reader, thread, listed.record)
                self.listings[listed.thread_id] = derived.listing
