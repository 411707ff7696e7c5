"""The part of migrating from format 1 that all databases share.

A backend adds its new tables or keys, and shuts 0.1.0 processes out. Each paused thread gets a
headline and its terms, from a proposal that is derived here. Nothing else that is stored changes,
so revisions stay the same.
"""

from __future__ import annotations

from pausepoint.storage.compact.backend import Backend, PutThread
from pausepoint.storage.compact.inbox import Inbox, read_row
from pausepoint.storage.compact.listing import Order, Selection
from pausepoint.storage.compact.saver import CompactSaver
from pausepoint.storage.format import with_headline


class PausedThreads:
    """The paused threads of a database, as of the last `read`. A second one derives only news."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._inbox = Inbox(backend)
        self.records: dict[str, bytes] = {}
        self.migrated: dict[str, PutThread] = {}
        """For those whose record is not damaged."""

    def read(self) -> None:
        reader = CompactSaver(self._backend)
        self.records, self.migrated = {}, {}
        for listed in self._backend.threads(Selection("paused"), Order(), None, 0):
            name = listed.thread_id
            self.records[name] = listed.record
            if thread := read_row(listed, "paused")[1]:
                record, headline, listing = self._inbox.derived(reader, thread, listed.record)
                self.migrated[name] = PutThread(
                    with_headline(name, record, headline), None, listing
                )
