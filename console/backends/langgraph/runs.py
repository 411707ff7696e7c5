"""One run on LangGraph, from the claim to the record of how it stopped."""

from __future__ import annotations

import traceback
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from pydantic import ValidationError

from pausepoint.console.backends.engines import Launch
from pausepoint.console.backends.langgraph.checkpointers import Proxy
from pausepoint.console.backends.langgraph.deploys import Resumed
from pausepoint.console.backends.langgraph.edits import require_later_clock, stage_closing
from pausepoint.console.backends.langgraph.filtering import withheld
from pausepoint.console.backends.langgraph.gates import gated, require_reachable
from pausepoint.console.backends.langgraph.in_place import InPlaceChanges
from pausepoint.console.backends.langgraph.resuming import Resumption
from pausepoint.console.backends.langgraph.rewriting import Successor
from pausepoint.console.backends.langgraph.ruling import require_admitted
from pausepoint.console.backends.langgraph.staging import Staging, load
from pausepoint.console.backends.langgraph.streams import Stream
from pausepoint.console.backends.langgraph.tasks import Supervisor, require_supervision
from pausepoint.console.backends.langgraph.transaction import Transaction
from pausepoint.console.review.errors import RequestError
from pausepoint.console.review.views import ENDED
from pausepoint.engine.checkpoint.secrets import redacted
from pausepoint.engine.checkpoint.threads import (
    Breakpoints,
    Decision,
    Failure,
    QueuedRequest,
    Status,
)
from pausepoint.engine.constants import MISSING, START
from pausepoint.engine.errors import ProposalChangedError
from pausepoint.engine.proposals.breakpoints import with_added
from pausepoint.engine.proposals.calls import unanswered_calls
from pausepoint.engine.proposals.conversations import result_ids
from pausepoint.engine.proposals.defaults import changed_defaults, default_digests
from pausepoint.engine.proposals.entries import log_entry
from pausepoint.storage.langgraph import DerivedStatus


class Run:
    """A refusal is raised before anything is stored."""

    def __init__(self, transaction: Transaction, launch: Launch, stream: Stream) -> None:
        found = transaction.found
        if launch.ns:
            raise RequestError(
                "LangGraph replays a subgraph only from its start. Nothing was run. Replay from "
                "the outer checkpoint that started it."
            )
        if found and launch.checkpoint_id == found.root.checkpoint.id:
            launch = launch._replace(checkpoint_id=None)
        self._transaction = transaction
        self._bound = transaction.bound
        self._launch = launch
        self._stream = stream
        self._config = transaction.call.run_config("", launch.checkpoint_id)
        self._resumption: Resumption | None = None
        self._between_steps = False
        self._handed_over: QueuedRequest | None = None

    def execute(self, context: Any, store: Any) -> None:
        """Block until the graph has stopped and that is on record."""
        transaction, launch = self._transaction, self._launch
        require_supervision()
        self._remember_settings()
        graph, known = gated(self._bound.graph, self._bound.known, transaction.settings)
        closing = Staging(transaction.saver)
        transaction.begin(self._prepare(closing, known.before))

        resumed = Resumed(transaction.saver, self._starting_points())
        storing = InPlaceChanges(resumed, stores_all_values=bool(self._bound.reader.path))
        # LangGraph would store an input while its entrypoint runs, and may change it in place.
        saver = _Announcing(storing, self._before_checkpoint, self._stream.may_start.set)
        if (given := None if launch.input is MISSING else launch.input) is None:
            self._stream.may_start.set()
        resumption = self._resumption
        supervisor = resumption.supervisor if resumption else Supervisor()
        options: dict[str, Any] = {"config": supervisor.over(self._config), "context": context}
        if launch.single_step:
            options["interrupt_after"], known = "*", replace(known, after="*")
        error: BaseException | None = None
        try:
            if self._launch.checkpoint_id != launch.checkpoint_id:  # A replay's copy is the head.
                transaction.claim.advance(self._launch.checkpoint_id)
            closing.commit()
            graph = graph.copy({"checkpointer": saver, "store": store})
            is_async = self._bound.parts.needs_event_loop
            self._stream.drive(graph, given, is_async, self._stops, **options)
        except BaseException as raised:
            error = raised
            raise
        finally:
            self._record_end(transaction.claim.by_checkpoints(known), error)
        if resumption:
            resumption.raise_if_unsteady()

    def _starting_points(self) -> set[str]:
        """The ids of the checkpoints that the run goes on from. New input goes on from none."""
        found, launch = self._transaction.found, self._launch
        if launch.checkpoint_id:
            return {launch.checkpoint_id}
        heads = found.root.walk() if found and self._resumption else ()
        return {head.checkpoint.id for head in heads}

    def _remember_settings(self) -> None:
        transaction, call = self._transaction, self._transaction.call
        require_reachable(self._bound.known, self._launch.added)
        settings = with_added(transaction.settings, self._launch.added)
        if transaction.found and transaction.thread.status == "unfinished":
            # The app may pass this breakpoint to `invoke`. A loop must then stop here each time.
            stopped = transaction.found.root
            nodes = (task.node for task in stopped.unfinished if task.id not in stopped.inner)
            known = self._bound.known.shape["nodes"]
            settings = with_added(settings, (tuple(n for n in nodes if n in known), ()))
        transaction.settings = settings._replace(
            recursion_limit=call.config.get("recursion_limit", settings.recursion_limit),
            withheld=withheld(call),
            context=tuple(call.context or ()),
        )

    def _prepare(self, closing: Staging, before: Breakpoints) -> Decision | None:
        """Check what can be checked, and return the entry for the log."""
        transaction, launch = self._transaction, self._launch
        if (found := transaction.found) is None:
            return None
        require_later_clock(found.root)
        # Whatever cannot be loaded is refused here.
        root = self._bound.namespace(found.root.checkpoint, self._config)
        state = root.values(transaction.saver, launch.checkpoint_id or found.root.checkpoint.id)
        if launch.checkpoint_id:
            self._prepare_replay(closing, launch.checkpoint_id, state)
            return transaction.decision("replay", (), checkpoint_id=launch.checkpoint_id)
        if launch.input is not MISSING:
            return self._supersede(closing, state)
        self._bound.require_no_loss(found.root.walk())
        self._require_shown_values(found)
        self._resumption = Resumption(transaction, launch, before)
        status = transaction.thread.status
        if not launch.ask_again and status != "running":
            require_admitted(transaction, self._config, launch.answers)
        if launch.answers:
            return self._resumption.decision()
        is_approval = status in ("paused", "unfinished") and not launch.ask_again
        return transaction.decision("approve" if is_approval else "retry")

    def _prepare_replay(self, staging: Staging, start_id: str, state: Mapping[str, Any]) -> None:
        """Run from a copy where LangGraph may make none. The step would find its old answers."""
        bound, call = self._bound, self._transaction.call
        if not (start := bound.reader.load(call.thread_id, "", start_id, outline=True)):
            return
        snapshot = bound.reader.snapshot(start, bound.known)
        bound.require_no_loss([snapshot], afresh=True)
        if start.format >= 4 and not _copies_for_a_replay():
            saved = load(staging, snapshot)
            copy = Successor(staging, saved, state)
            copy.metadata["source"] = "fork"
            copy.store(saved.config, {})
            self._launch = self._launch._replace(checkpoint_id=copy.id)
            self._config = call.run_config("", copy.id)

    def _supersede(self, closing: Staging, state: Mapping[str, Any]) -> Decision | None:
        root, status = self._transaction.derived.root, self._transaction.thread.status
        if status in ENDED:
            return None
        if unanswered_calls(state) or root.inner:
            reason, answered = "New input took its place.", result_ids(self._launch.input)
            stage_closing(self._bound, closing, root, self._config, status, reason, answered)
        return self._transaction.decision("supersede")

    def _require_shown_values(self, found: DerivedStatus) -> None:
        """Defaults are on record only if the console or a worker saw the pause begin."""
        thread, bound = self._transaction.thread, self._bound
        if thread.status == "running":  # Handed over.
            return
        shown, shape = found.valid_record and found.valid_record.proposal, bound.known.shape
        why = bound.replaced_keys(found, found.recorded_shape)
        if why := why or (shown and changed_defaults(shown.defaults, bound.defaults(found))):
            proposal = shown and shown._replace(defaults=default_digests(bound.defaults(found)))
            entry = log_entry(thread, "refuse", self._transaction.call.reviewer, note=why)
            self._transaction.keep(entry, proposal=proposal, shape=shape, refusal=why, approvals=())
            raise ProposalChangedError(f"Thread {thread.thread_id!r} was not resumed. {why}")

    def _before_checkpoint(self, ns: str, checkpoint_id: str) -> None:
        self._transaction.claim.advance(None if ns else checkpoint_id)
        self._between_steps = self._between_steps or not ns

    def _stops(self) -> bool:
        """Only after a checkpoint of this run: the step before it may hold the answers."""
        is_between, self._between_steps = self._between_steps, False
        if is_between:
            self._handed_over = self._launch.hand_over()
        return is_between and (self._stream.cancelled or self._handed_over is not None)

    def _record_end(self, left: DerivedStatus | None, error: BaseException | None) -> None:
        thread, found = left and left.thread(), self._transaction.found
        status: Status | None = None
        changes: dict[str, Any] = {}
        if thread and thread.status == "paused" and isinstance(error, ValidationError):
            pass  # A validator in the graph has refused the answer, and the question is still open.
        elif error is not None:
            node = thread.failure.node if thread and thread.failure else None
            status, changes = "failed", {"failure": self._failure(node, error)}
        elif self._handed_over:
            status, changes = "queued", {"queued": self._handed_over}
        elif self._stream.cancelled and thread and thread.status != "done":
            # A retry would pass a breakpoint that the run has reached.
            status = None if thread.gate and thread.gate.reason != "question" else "cancelled"
        if left and self._resumption:
            changes["reworded"] = self._resumption.rewordings(left)
        changes["approvals"] = self._transaction.call.approvals if self._is_same_step(left) else ()
        is_same_wait = bool(left and found and left.mark == found.mark)
        self._transaction.rest(left, status, is_same_wait=is_same_wait, **changes)

    def _is_same_step(self, left: DerivedStatus | None) -> bool:
        found = self._transaction.found
        return bool(left and found and left.root.checkpoint.id == found.root.checkpoint.id)

    def _failure(self, node: str | None, error: BaseException) -> Failure:
        call = self._transaction.call
        message, lines = (
            redacted(text, call.config, call.context)
            for text in (str(error), "".join(traceback.format_exception(error)))
        )
        return Failure(None if node == START else node, type(error).__name__, message, lines)


def _copies_for_a_replay() -> bool:
    from importlib.metadata import version

    return not version("langgraph").startswith(("1.0.", "1.1.", "1.2."))


class _Announcing(Proxy):
    def __init__(
        self, inner: Proxy, before: Callable[[str, str], None], after: Callable[[], None]
    ) -> None:
        super().__init__(inner)
        self._before = before
        self._after = after

    def put(self, config: Any, checkpoint: Any, metadata: Any, new_versions: Any) -> Any:
        try:
            self._before(config["configurable"].get("checkpoint_ns", ""), checkpoint["id"])
            return super().put(config, checkpoint, metadata, new_versions)
        finally:
            self._after()
