"""What a session and the writers of its namespaces share."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from pausepoint.engine.checkpoint.proposal import Proposal
from pausepoint.storage.codec.conversations import Conversations, Decoded
from pausepoint.storage.codec.writer import encode
from pausepoint.storage.compact.backend import Backend, Claim
from pausepoint.storage.compact.reader import ThreadReader
from pausepoint.storage.compact.ropes import LargeValue
from pausepoint.storage.compact.strands import Strands
from pausepoint.storage.format import StoredProposal


class ClaimedThread:
    def __init__(self, backend: Backend, claim: Claim, conversations: Conversations) -> None:
        self.backend = backend
        self.claim = claim
        self.strands = Strands(backend.extends_pieces)
        self.recent: dict[str, LargeValue] = {}
        """The last committed large value of each name, which any writer may refer to."""
        self.filled: set[str] = set()
        self.recorded_head = ""
        """The checkpoint that the thread's record named when it was claimed."""
        self.last_proposal: tuple[Proposal, StoredProposal] | None = None
        self._conversations = conversations
        self._loaded: dict[int, Decoded] = {}
        """By the identity of its first message."""

    def reader(self) -> ThreadReader:
        reader = ThreadReader(self.backend, self.claim.head.entry, self._conversations)
        reader.filled = self.filled
        return reader

    def note_loaded(self, lists: Iterable[Decoded]) -> None:
        self._loaded |= {id(each.items[0]): each for each in lists if each.can_be_kept()}

    def encode(self, value: Any) -> bytes:
        """A conversation is often passed on whole. What was loaded of it is not encoded again."""
        return encode(value, self._stored_start if self._loaded else None)

    def loaded_start(self, value: Any) -> Decoded | None:
        loaded = self._loaded.get(id(value[0])) if type(value) is list and value else None
        return loaded if loaded and loaded.is_start_of(value) else None

    def _stored_start(self, items: list[Any]) -> tuple[int, memoryview] | None:
        loaded = self.loaded_start(items)
        return (len(loaded.items), loaded.body) if loaded else None

    def encode_proposal(self, proposal: Proposal) -> StoredProposal:
        """A decision logs the very proposal that was read with the claim, so that is kept."""
        last = self.last_proposal
        if last is None or last[0] is not proposal:
            last = self.last_proposal = proposal, StoredProposal.of(proposal)
        return last[1]
