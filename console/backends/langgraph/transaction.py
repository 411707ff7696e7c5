"""One call on a claimed thread: its entry in the log, and the record that it leaves."""

from __future__ import annotations

import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from pausepoint.console.backends.engines import Call
from pausepoint.console.backends.langgraph.bound import BoundGraph
from pausepoint.console.backends.langgraph.claims import Claim, claimed
from pausepoint.console.backends.langgraph.filtering import FilteringSaver
from pausepoint.console.backends.langgraph.staging import Staging
from pausepoint.engine.checkpoint.threads import Decision, DecisionKind, Settings, Status, Thread
from pausepoint.engine.proposals.entries import log_entry
from pausepoint.storage.errors import no_thread
from pausepoint.storage.langgraph import DerivedStatus, KnownGraph


@contextmanager
def transaction(bound: BoundGraph, call: Call) -> Iterator[Transaction]:
    with claimed(bound.reader, call.thread_id, bound.known) as claim:
        if found := claim.require(call.expect):
            bound.require_fit(found.root, is_chosen=bool(call.as_graph))
        with bound.connected(to_write=True) as saver:
            void = found.void if found else ()
            yield Transaction(bound, call, claim, found, FilteringSaver(saver, call, void))


class Transaction:
    def __init__(
        self,
        bound: BoundGraph,
        call: Call,
        claim: Claim,
        found: DerivedStatus | None,
        saver: FilteringSaver,
    ) -> None:
        self.bound = bound
        self.call = call
        self.claim = claim
        self.found = found
        """The thread as it was when it was claimed, if it existed."""
        self.saver = saver
        self.settings = call.thread.settings if call.thread else Settings()
        """What the records that are stored from now on hold."""
        self.secret = found.confidential if found else bound.reader.encrypted

    @property
    def derived(self) -> DerivedStatus:
        """`found`, for a call that needs the thread to exist."""
        if self.found is None:
            raise no_thread(self.call.thread_id)
        return self.found

    @property
    def thread(self) -> Thread:
        """A queued thread comes in the status that it had before."""
        if (thread := self.call.thread) is None:
            raise no_thread(self.call.thread_id)
        return thread._replace(status=thread.queued.status) if thread.queued else thread

    def decision(
        self, action: DecisionKind, nodes: Iterable[str] | None = None, **fields: Any
    ) -> Decision | None:
        """None if it was logged when it was queued."""
        call, thread = self.call, self.thread
        if thread.queued:
            return None
        details = {"as_graph": call.as_graph} if call.as_graph else {}
        if thread.proposal:
            details["fingerprint"] = self.bound.fingerprint(thread.next)
        fields["details"] = details | fields.get("details", {})
        return log_entry(
            thread, action, call.reviewer, nodes, note=call.note, rule=call.rule, **fields
        )

    def begin(self, decision: Decision | None) -> None:
        """Store the decision first: if its action dies half done, it must still be on record."""
        found = self.claim.require(self.call.expect)
        running = {"status": "running", "gate": None, "failure": None, "proposal": None}
        reworded = self.call.thread.reworded if self.call.thread else {}  # For after a crash.
        record = self._record(found, **running, reworded=reworded)
        self.claim.store(record, decision, secret=self.secret)

    def keep(self, decision: Decision | None, **changes: Any) -> None:
        """Store a record that leaves the thread waiting as it did."""
        thread = self.thread
        kept = {"status": thread.status, "approvals": thread.approvals, "reworded": thread.reworded}
        record = self._record(self.claim.require(self.call.expect), **kept | changes)
        self.claim.store(record, decision, secret=self.secret)

    def commit(
        self,
        decision: Decision | None,
        staging: Staging,
        status: Status | None = None,
        **changes: Any,
    ) -> None:
        """Store a change that runs no node. It is logged first, so a crash here hides nothing."""
        if decision:
            self.keep(decision, approvals=())
        else:
            self.claim.require(self.call.expect)
        staging.commit()
        changed = self.claim.by_checkpoints()
        # An edit is no proof that nothing else is running the thread.
        if changed and self.thread.status == "unfinished":
            status = status or changed.thread().status
        # A deadline counts from the pause, and not from a failure that came before it.
        was_waiting = self.thread.status in ("paused", "unfinished")
        self.rest(changed, status, is_same_wait=was_waiting, **changes)

    def rest(
        self,
        left: DerivedStatus | None,
        status: Status | None = None,
        *,
        is_same_wait: bool = False,
        **changes: Any,
    ) -> None:
        """Record how the thread is left. Without a `status`, whatever is pending waits."""
        if left is None:
            changes["failure"] = None if self.secret else changes.get("failure")
            self.claim.store(self._record(None, status="failed", **changes), secret=self.secret)
            return
        thread, old = left.thread(), self.call.thread
        earlier = old.proposal if old and is_same_wait else None
        proposal = self.bound.pending_code(left, earlier.since if earlier else time.time())
        if earlier and earlier.fingerprint and old and old.next == thread.next:
            proposal = proposal._replace(fingerprint=earlier.fingerprint)
        was = self.found.recorded_shape if self.found else None
        record = self._record(
            left,
            status=status or ("paused" if thread.status == "unfinished" else thread.status),
            gate=thread.gate or left.innermost_gate,
            proposal=proposal if thread.next else None,
            shape=self.bound.shape_to_record(left, was) if thread.next else None,
            **changes,
        )
        self.claim.store(record, secret=self.secret)

    def _record(self, derived: DerivedStatus | None, **changes: Any) -> Thread:
        cleared: dict[str, Any] = {"queued": None, "refusal": None, "approvals": (), "reworded": {}}
        own = {**cleared, **self._naming(self.bound.known), **changes}
        if derived:
            return derived.next_record(**own)
        now = time.time()
        return Thread(self.call.thread_id, "running", "", -1, (), now, now, 1)._replace(**own)

    def _naming(self, graph: KnownGraph) -> dict[str, Any]:
        """A name that we only derived does not take the place of one that was given."""
        thread = self.call.thread
        if thread and self.settings.named and not graph.named and not self.call.as_graph:
            return {"graph": thread.graph, "settings": self.settings}
        return {"graph": graph.name, "settings": self.settings._replace(named=graph.named)}
