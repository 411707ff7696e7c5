"""A backend, with what this process remembers of it."""

from __future__ import annotations

from typing import Final

from pausepoint.engine.errors import StorageError
from pausepoint.storage.codec.conversations import Conversations
from pausepoint.storage.compact.backend import Backend, Entry
from pausepoint.storage.compact.claimed import ClaimedThread
from pausepoint.storage.compact.listing import is_plain_text
from pausepoint.storage.compact.reader import ThreadReader
from pausepoint.storage.compact.records import Records

MAX_THREAD_ID: Final = 500


def is_thread_id(thread_id: str) -> bool:
    return len(thread_id) <= MAX_THREAD_ID and is_plain_text(thread_id)


class Database:
    def __init__(self, backend: Backend) -> None:
        self.backend = backend
        self.records = Records(backend)
        self._conversations = Conversations()

    def entry(self, thread_id: str, with_proposal: bool = False) -> Entry | None:
        return self.backend.entry(thread_id, with_proposal) if is_thread_id(thread_id) else None

    def reader(self, entry: Entry, build: bool = True) -> ThreadReader:
        return ThreadReader(self.backend, entry, self._conversations, build)

    def claim(self, thread_id: str, record_only: bool = False) -> ClaimedThread:
        if not is_thread_id(thread_id):
            raise StorageError(
                f"A thread id is text of at most {MAX_THREAD_ID} characters, without NUL or lone "
                f"surrogates. {thread_id[:40]!r} is not. Nothing was changed."
            )
        claim = self.backend.claim_record if record_only else self.backend.claim
        return ClaimedThread(self.backend, claim(thread_id), self._conversations)
