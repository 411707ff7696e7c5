"""A claimed thread. Every change of its status, and every commit, goes through here.

Invariants:
- Whoever opens a transaction releases it. A run's subgraphs share the root's.
- A change is first added to the buffer. A commit stores the whole buffer, or none of it.
- After a commit has failed all later ones fail too, since they would build on what is missing.
"""

from __future__ import annotations

from collections.abc import Iterable
from threading import Lock
from time import time
from typing import Any, NamedTuple, Self

from pausepoint.engine.checkpoint.saver import Saver
from pausepoint.engine.checkpoint.secrets import split_configurable
from pausepoint.engine.checkpoint.threads import (
    Decision,
    DecisionKind,
    Failure,
    Gate,
    QueuedRequest,
    Settings,
    Status,
    Thread,
    login_name,
)
from pausepoint.engine.checkpoint.writer import Prepared
from pausepoint.engine.errors import StaleRevisionError, UnknownThreadError
from pausepoint.engine.proposals.summary import one_line
from pausepoint.engine.superstep.context import RunContext, Signature
from pausepoint.engine.superstep.position import Position
from pausepoint.engine.topology.schema import fields_of


class Head(NamedTuple):
    """The root checkpoint that a thread's record points at."""

    checkpoint_id: str
    step: int
    next: tuple[str, ...]


class ThreadTransaction:
    def __init__(self, saver: Saver, thread_id: str, signature: Signature) -> None:
        """Claim the thread, and refuse unless it is at the revision that the reviewer saw."""
        self.saver = saver
        self.thread_id = thread_id
        self.signature = signature
        self.session = saver.claim(thread_id)
        self.found = self.session.thread
        """The record as it was when claimed."""
        now = time()
        self._thread = self.found or Thread(thread_id, "running", "", -1, (), now, now)
        self.is_running = False
        """Whether a run has begun, which must record how it stops."""
        self.left_at: dict[str, Position] = {}
        """By namespace, where this call left each subgraph that it stopped in or edited."""
        self.buffer: list[Prepared] = []
        self.fault: BaseException | None = None
        self._held: list[Prepared] = []
        self._lock = Lock()
        try:
            self._check_revision()
        except BaseException:
            self.release()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_error: object) -> None:
        self.release()

    def release(self) -> None:
        self.session.release()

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

    def require_thread(self) -> Thread:
        if self.found is None:
            raise UnknownThreadError(
                f"There is no thread {self.thread_id!r}. Check the id and the database, or give "
                "input to start one. Nothing was changed."
            )
        return self.found

    # The log.

    def decision(self, action: DecisionKind, nodes: Iterable[str] = (), **fields: Any) -> Decision:
        found = self.found
        return Decision(
            thread_id=self.thread_id,
            action=action,
            reviewer=self.signature.reviewer or login_name(),
            at=time(),
            revision=found.revision if found else "",
            checkpoint_id=fields.pop("checkpoint_id", found.checkpoint_id if found else ""),
            nodes=tuple(dict.fromkeys(nodes)),
            note=self.signature.note,
            **fields,
        )

    def log(self, action: DecisionKind, nodes: Iterable[str] = (), **fields: Any) -> None:
        self.add(self.session.prepare_decision(self.decision(action, nodes, **fields)))

    # What the record says of the graph. It is stored with the next change of status.

    def describe(self, context: RunContext, earlier: Settings | None = None) -> None:
        """Note the graph, and how to resume the thread in the way that this call runs it."""
        earlier = earlier or Settings()
        options = context.options
        storable, withheld = split_configurable(context.config)
        settings = earlier._replace(
            interrupt_before=options.before,
            interrupt_after=options.after,
            recursion_limit=context.config.get("recursion_limit", earlier.recursion_limit),
            configurable=tuple({**dict(earlier.configurable), **storable}.items()),
            withheld=tuple(dict.fromkeys((*earlier.withheld, *withheld))),
            context=tuple(dict.fromkeys((*earlier.context, *map(str, fields_of(options.context))))),
        )
        graph = context.graph.given_name or self._thread.graph
        self._thread = self._thread._replace(
            settings=settings, shape=context.plan.shape, graph=graph
        )

    def inherit(self, source: Thread) -> None:
        """A fork is resumed in the same way as the thread that it came from."""
        graph = source.graph or self._thread.graph
        self._thread = self._thread._replace(settings=source.settings, graph=graph)

    # Changes of status.

    def start(self, head: Head | None, summary: str = "") -> None:
        """Without a `head` there is no checkpoint yet, so nothing is stored until the run stops."""
        self.is_running = True
        if head is not None:
            self._store("running", head, summary)

    def pause(self, head: Head, gate: Gate, summary: str) -> None:
        self._store("paused", head, summary, gate=gate)

    def finish(self, head: Head) -> None:
        self._store("done", head)

    def reject(self, head: Head, reason: str) -> None:
        self._store("rejected", head, one_line(reason))

    def fail(self, head: Head, failure: Failure) -> None:
        summary = one_line(f"{failure.type}: {failure.message}".removesuffix(": "))
        self._store("failed", head, summary, failure=failure)

    def cancel(self, head: Head) -> None:
        self._store("cancelled", head)

    def hand_over(self, head: Head, request: QueuedRequest) -> None:
        """Queue the rest of a run for another worker."""
        self._store("queued", head, queued=request)

    def change_settings(self, settings: Settings) -> None:
        thread = self.require_thread()
        # `crashed` is never stored: it is how `running` reads once nobody holds the thread.
        status = "running" if thread.status == "crashed" else thread.status
        self._write(thread._replace(status=status, settings=settings))

    def _store(self, status: Status, head: Head, summary: str = "", **details: Any) -> None:
        # What belongs to one status lasts only if it is given again.
        details = {"gate": None, "failure": None, "queued": None, **head._asdict(), **details}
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
    "prune": "pruned it",
    "delete": "deleted it",
}


def _retold(decision: Decision) -> str:
    keys = ", ".join(map(repr, decision.after)) or "it"
    seconds = max(0, round(time() - decision.at))
    ago = f"{seconds} s" if seconds < 120 else f"{seconds // 60} min"
    return f"{decision.reviewer} {_PAST.get(decision.action, f'edited {keys}')} {ago} ago"
