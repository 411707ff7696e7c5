"""A claimed thread. Every change of its status, and every commit, goes through here.

Invariants:
- Whoever opens a transaction releases it. A run's subgraphs share the root's.
- A change is first added to the buffer. A commit stores the whole buffer, or none of it.
- After a commit has failed all later ones fail too, since they would build on what is missing.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from threading import Lock
from time import time
from typing import Any, Final, Self

from pausepoint.engine.checkpoint.proposal import Proposal
from pausepoint.engine.checkpoint.saver import Saver
from pausepoint.engine.checkpoint.secrets import split_configurable
from pausepoint.engine.checkpoint.threads import (
    Approval,
    Decision,
    DecisionKind,
    Failure,
    Gate,
    QueuedRequest,
    Settings,
    Shape,
    Status,
    Thread,
    login_name,
)
from pausepoint.engine.checkpoint.writer import Prepared
from pausepoint.engine.errors import StaleRevisionError, ThreadBusyError, UnknownThreadError
from pausepoint.engine.proposals.entries import RULE_PREFIX, is_rule, log_entry, reserved_name
from pausepoint.engine.proposals.summary import summary_line
from pausepoint.engine.superstep.context import RunContext, Signature
from pausepoint.engine.superstep.position import Position
from pausepoint.engine.topology.plan import Graph
from pausepoint.engine.topology.schema import attributes_of
from pausepoint.engine.tuples import NamedTuple

_NO_SETTINGS: Final = Settings()
_OF_ONE_STATUS: Final[dict[str, Any]] = {
    **dict.fromkeys(("gate", "failure", "queued", "proposal", "refusal")),
    "approvals": (),
}
"""What belongs to one status, and lasts only if it is given again."""


class Head(NamedTuple):
    """The root checkpoint that a thread's record points at."""

    checkpoint_id: str
    step: int
    next: tuple[str, ...]


class ThreadTransaction:
    def __init__(
        self, saver: Saver, thread_id: str, signature: Signature, *, is_preview: bool = False
    ) -> None:
        """Claim the thread, and refuse unless it is at the revision that the reviewer saw.

        A preview claims nothing and stores nothing, so it can make no real decision fail.
        """
        self.saver = saver
        self.thread_id = thread_id
        self.signature = signature
        self.session = saver.preview(thread_id) if is_preview else saver.claim(thread_id)
        self.found = self.session.thread
        """The record as it was when claimed. A queued thread has the status that it had before."""
        self.request: QueuedRequest | None = None
        """The queued request that this carries out. Its decision is in the log already."""
        self.is_running = False
        """Whether a run has begun, which must record how it stops."""
        self.left_at: dict[str, Position] = {}
        """By namespace, where this call left each subgraph that it stopped in or edited."""
        self.buffer: list[Prepared] = []
        self.fault: BaseException | None = None
        self._held: list[Prepared] = []
        self._lock = Lock()
        self._rule: str | None = None
        self._details: dict[str, Any] = {}
        try:
            self._check_revision()
            self._leave_queue(may=signature.queued or is_preview)
        except BaseException:
            self.release()
            raise
        now = time()
        self._thread = self.found or Thread(thread_id, "running", "", -1, (), now, now)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_error: object) -> None:
        self.release()

    def release(self) -> None:
        self.session.release()
        self.left_at.clear()  # They lead back here, and would keep the run's messages alive.

    def _check_revision(self) -> None:
        expect = self.signature.expect
        if expect is None or expect == (self.found.revision if self.found else ""):
            return
        if expect == "":
            raise StaleRevisionError(
                f"There already is a thread {self.thread_id!r}. Nothing was changed."
            )
        what = "it no longer exists" if self.found is None else f"it is now {self.found.status}"
        for last in self.saver.list_decisions(self.thread_id, limit=1, values=False):
            what = _retold(last)
        raise StaleRevisionError(
            f"Thread {self.thread_id!r} changed after you opened it: {what}. Review it again."
        )

    def _leave_queue(self, may: bool) -> None:
        if self.found is None or (request := self.found.queued) is None:
            return
        if not may:
            raise ThreadBusyError(
                f"Thread {self.thread_id!r} is queued for a worker, on the decision of "
                f"{request.reviewer}. Nothing was changed. To take that back: pausepoint withdraw"
            )
        status = "cancelled" if request.status == "running" else request.status
        self.request, self.found = request, self.found._replace(status=status, queued=None)

    def require_thread(self) -> Thread:
        if self.found is None:
            raise UnknownThreadError(
                f"There is no thread {self.thread_id!r}. Check the id and the database, or give "
                "input to start one. Nothing was changed."
            )
        return self.found

    # The log.

    @property
    def reviewer(self) -> str:
        return self.signature.reviewer or login_name()

    def note_rule(self, names: str | None) -> None:
        """The rules that were found to apply. A reviewer may have such a rule's name."""
        self._rule = names

    def note_details(self, **details: Any) -> None:
        """For each entry that this call logs."""
        self._details |= details

    def note_proposal(self, proposal: Proposal) -> None:
        """For the log: what was decided on, where the thread's record had no proposal."""
        self.found = self.require_thread()._replace(proposal=proposal)

    def decision(
        self, action: DecisionKind, nodes: Iterable[str] = (), **fields: Any
    ) -> Decision | None:
        """The log's entry, or None if it was logged when it was queued."""
        reviewer = self.reviewer
        if self.request is not None:
            return None
        if is_rule(reviewer) and reviewer != f"{RULE_PREFIX}{self._rule}":
            raise reserved_name(reviewer)
        fields["details"] = self._details | fields.get("details", {})
        thread, note = self.found or self._thread, self.signature.note
        entry = log_entry(thread, action, reviewer, nodes, note=note, rule=self._rule, **fields)
        return entry if self.found else replace(entry, revision="", proposal=None, waited=None)

    def log(self, action: DecisionKind, nodes: Iterable[str] = (), **fields: Any) -> None:
        if decision := self.decision(action, nodes, **fields):
            self.add(self.session.prepare_decision(decision))

    # What the record says of the graph. It is stored with the next change of status.

    def describe(self, context: RunContext, earlier: Settings | None = None) -> None:
        """Note the graph, and how to resume the thread in the way that this call runs it."""
        earlier, reviewed = earlier or _NO_SETTINGS, context.settings or _NO_SETTINGS
        options = context.options
        storable, withheld = split_configurable(context.config)
        settings = Settings(
            interrupt_before=options.before,
            interrupt_after=options.after,
            recursion_limit=context.config.get("recursion_limit", earlier.recursion_limit),
            configurable=tuple({**dict(earlier.configurable), **storable}.items()),
            withheld=tuple(dict.fromkeys((*earlier.withheld, *withheld))),
            context=tuple(
                dict.fromkeys((*earlier.context, *map(str, attributes_of(options.context))))
            ),
            added=reviewed.added,
            cleared=reviewed.cleared,
            replaced=options.replaced,
            named=self._thread.settings.named,
        )
        self._thread = self._thread._replace(settings=settings, shape=context.plan.shape)
        if self._thread.graph != context.graph.given_name:
            self.take_name(context.graph)

    def take_name(self, graph: Graph) -> None:
        """A name that was only derived never replaces one that the author gave."""
        settings = self._thread.settings
        if graph.given_name and (graph.is_named or not settings.named):
            settings = settings._replace(named=graph.is_named)
            self._thread = self._thread._replace(graph=graph.given_name, settings=settings)

    @property
    def graph_name(self) -> str | None:
        return self._thread.graph

    def inherit(self, source: Thread) -> None:
        """A fork is resumed in the same way as the thread that it came from."""
        graph = source.graph or self._thread.graph
        self._thread = self._thread._replace(settings=source.settings, graph=graph)

    # Changes of status.

    def start(
        self, head: Head | None, summary: str = "", approvals: tuple[Approval, ...] = ()
    ) -> None:
        """Without a `head` there is no checkpoint yet, so nothing is stored until the run stops.

        `approvals` are those given to the parts of the pause that this run leaves waiting.
        """
        self.is_running = True
        if head is not None:
            self._store("running", head, summary, approvals=approvals)

    def pause(self, head: Head, gate: Gate, summary: str, proposal: Proposal, shape: Shape) -> None:
        """A pause that an edit makes voids the approvals given."""
        kept = self._thread.approvals if self.is_running else ()
        self._store(
            "paused", head, summary, gate=gate, proposal=proposal, shape=shape, approvals=kept
        )

    def count_approvals(self, approvals: tuple[Approval, ...]) -> None:
        """The thread goes on waiting, for the approvals that the rules still ask for."""
        self._amend(approvals=approvals, refusal=None)

    def refuse(self, why: str, proposal: Proposal, shape: Shape) -> None:
        """The thread waits again, on what would now run."""
        thread, reviewer = self.require_thread(), self.reviewer
        self.add(self.session.prepare_decision(log_entry(thread, "refuse", reviewer, note=why)))
        self._amend(refusal=why, proposal=proposal, shape=shape, approvals=())

    def finish(self, head: Head) -> None:
        self._store("done", head)

    def reject(self, head: Head, reason: str) -> None:
        self._store("rejected", head, summary_line(reason))

    def fail(self, head: Head, failure: Failure, proposal: Proposal | None) -> None:
        summary = summary_line(f"{failure.type}: {failure.message}".removesuffix(": "))
        self._store("failed", head, summary, failure=failure, proposal=proposal)

    def cancel(self, head: Head) -> None:
        self._store("cancelled", head)

    def hand_over(self, head: Head, request: QueuedRequest) -> None:
        """Queue the rest of a run for another worker."""
        self._store("queued", head, queued=request)

    def change_settings(self, settings: Settings) -> None:
        self._amend(settings=settings)

    def _amend(self, **changes: Any) -> None:
        # `crashed` is never stored: it is how `running` reads once nobody holds the thread.
        status = "running" if self._thread.status == "crashed" else self._thread.status
        self._write(self._thread._replace(status=status, **changes))

    def _store(self, status: Status, head: Head, summary: str = "", **details: Any) -> None:
        details = {**_OF_ONE_STATUS, **head._asdict(), **details}
        self._write(self._thread._replace(status=status, summary=summary, **details))

    def _write(self, thread: Thread) -> None:
        self._thread = thread._replace(updated_at=time(), serial=self._thread.serial + 1)
        self.add(self.session.prepare_thread(self._thread))

    # The buffer. Parallel subgraphs add to it and commit it from their own threads.

    def add(self, part: Prepared) -> None:
        self.buffer.append(part)

    def hold(self, part: Prepared) -> None:
        """Keep a part back until `add_held`, whatever is committed in the meantime."""
        self._held.append(part)

    def add_held(self) -> None:
        self.buffer += self._held
        self._held = []

    def commit(self, durable: bool = False, wait: bool = True) -> bool:
        """Without `wait`, do nothing and return False if committing would mean waiting."""
        if not self._lock.acquire(wait):
            return False
        try:
            if self.fault:
                raise self.fault
            parts = self.buffer.copy()
            if parts and not self.session.commit(parts, durable, wait):
                return False
            # Only now, so that a thread that finds the buffer empty knows its parts are stored.
            del self.buffer[: len(parts)]
            return True
        except BaseException as error:
            self.fault = error
            raise
        finally:
            self._lock.release()

    def try_commit(self) -> bool:
        return self.commit(False, False)


_PAST = {
    "approve": "approved it",
    "answer": "answered it",
    "reject": "rejected it",
    "skip": "skipped ahead",
    "retry": "retried it",
    "replay": "replayed it",
    "fork": "forked it",
    "supersede": "started a new run on it",
    "breakpoints": "changed its breakpoints",
    "withdraw": "withdrew a decision on it",
    "refuse": "had a decision on it refused",
    "prune": "pruned it",
    "delete": "deleted it",
}


def _retold(decision: Decision) -> str:
    keys = ", ".join(map(repr, decision.after)) or "it"
    seconds = max(0, round(time() - decision.at))
    ago = f"{seconds} s" if seconds < 120 else f"{seconds // 60} min"
    return f"{decision.reviewer} {_PAST.get(decision.action, f'edited {keys}')} {ago} ago"
