"""What a session and the writers of its namespaces share."""

from __future__ import annotations

from pausepoint.engine.checkpoint.proposal import Proposal
from pausepoint.storage.codec.conversations import Conversations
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

    def reader(self) -> ThreadReader:
        reader = ThreadReader(self.backend, self.claim.head.entry, self._conversations)
        reader.filled = self.filled
        return reader

    def encode_proposal(self, proposal: Proposal) -> StoredProposal:
        """A decision logs the very proposal that was read with the claim, so that is kept."""
        last = self.last_proposal
        if last is None or last[0] is not proposal:
            last = self.last_proposal = proposal, StoredProposal.of(proposal)
        return last[1]
