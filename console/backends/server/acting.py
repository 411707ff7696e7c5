"""One request on a thread of a server, carried out while its lock is held."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from pausepoint.console.backends.server import runs, updates
from pausepoint.console.backends.server.answering import (
    Comparison,
    asking_tool_nodes,
    must_ask_first,
    require_one_asker,
)
from pausepoint.console.backends.server.connection import Json, OvertakenError, UnansweredError
from pausepoint.console.backends.server.graphs import ServerGraph, as_compiled, breakpoints_under
from pausepoint.console.backends.server.locks import Lock, locked_in_turn
from pausepoint.console.backends.server.log import Log
from pausepoint.console.backends.server.states import ServerState
from pausepoint.console.backends.server.threads import DECISION, Record, ServerThread, Threads
from pausepoint.console.backends.server.updates import Plan, Update
from pausepoint.console.review.backend import Receipt
from pausepoint.console.review.diff import logged_values
from pausepoint.console.review.errors import UnavailableError
from pausepoint.console.review.requests import HEAD, Place, Request, Resume, Start
from pausepoint.console.review.views import ENDED, ThreadView
from pausepoint.engine.checkpoint.threads import (
    Breakpoints,
    Decision,
    DecisionKind,
    Settings,
    Status,
)
from pausepoint.engine.constants import COPY, END, Config
from pausepoint.engine.errors import ConflictError, PausepointError, StorageError
from pausepoint.engine.proposals.breakpoints import Sides, with_added, with_breakpoints
from pausepoint.engine.proposals.conversations import closing_results, result_ids
from pausepoint.engine.proposals.entries import breakpoint_fields, log_entry
from pausepoint.storage.errors import changed
from pausepoint.storage.langgraph import Rewordings, require_steady
from pausepoint.storage.threads import outcome_at


@dataclass(frozen=True)
class Session:
    """What all the requests of one backend share."""

    threads: Threads
    log: Log
    config: Config
    context: Mapping[str, Any]
    on_change: Callable[[], None]

    def start_thread(self, request: Request, start: Start, assistant: str, added: Sides) -> Receipt:
        """Creating the thread fails if its id is taken, so this needs no lock."""
        graph = self.threads.graphs.of(assistant)
        options = {"input": start.input, **self.run_options(request, graph, Settings(added=added))}
        with self.threads.connection.client() as client:
            row = client.threads.create(thread_id=request.thread_id or None, if_exists="raise")
        thread_id = row["thread_id"]
        if any(added):
            self.threads.store_record(thread_id, Record(added=list(added)))
        return self.follow(thread_id, runs.create_run(self.threads, thread_id, assistant, options))

    def run_options(
        self,
        request: Request,
        graph: ServerGraph | None,
        settings: Settings,
        last_run: Json | None = None,
        *,
        single_step: bool = False,
    ) -> Json:
        """What a run is sent with, so that it goes on as the app had run the thread."""
        compiled, (before, after) = as_compiled(graph)[0], breakpoints_under(graph, settings)
        # The next run reads the app's own breakpoints from here, since ours are added to them.
        replaced = [list(each) if isinstance(each, tuple) else each for each in settings.replaced]
        decision = {"token": os.urandom(8).hex(), "replaced": replaced}
        # The server forgets a run's context, and refuses `configurable` beside one. It gives each
        # of the two to the graph as the other, so both are sent as the context.
        earlier = ((last_run or {}).get("kwargs") or {}).get("context") or {}
        config = {name: value for name, value in self.config.items() if name != "configurable"}
        return {
            "metadata": {"pausepoint_reviewer": request.reviewer or "", DECISION: decision},
            "config": config or None,
            "context": {**earlier, **self.config["configurable"], **self.context} or None,
            "interrupt_before": _passed(compiled[0], before),
            "interrupt_after": _passed(compiled[1], "*" if single_step else after),
        }

    def follow(
        self,
        thread_id: str,
        run_id: str,
        entry: Decision | None = None,
        sequel: Callable[[], str | None] | None = None,
    ) -> Receipt:
        def on_end() -> None:
            self.on_change()
            if entry:
                outcome = outcome_at(self.threads.read(thread_id).status)
                self.log.amend(replace(entry, outcome=outcome))

        run = runs.ServerRun(self.threads.connection, thread_id, run_id, on_end, sequel)
        return Receipt(thread_id, "running", run)


class Actor:
    """Each method is one kind of request, which has been checked against `view`."""

    def __init__(
        self, session: Session, lock: Lock, thread: ServerThread, view: ThreadView, request: Request
    ) -> None:
        self._session = session
        self._threads = session.threads
        self._lock = lock
        self._thread = thread
        self._view = view
        self._request = request

    def resume(self, answers: Json, action: Resume) -> Receipt:
        """An answer goes by its question's id: a bare one would answer whatever is asked next."""
        thread, single_step = self._thread, action.single_step
        if not (answers and thread.head):
            kind: DecisionKind = "approve" if self._view.thread.status == "paused" else "retry"
            afresh = {"checkpoint_id": self._view.head.id} if thread.repeats_step else {}
            return self._run(self._entry(kind), afresh, single_step=single_step)
        if not action.accept_changes:
            require_one_asker(thread.id, thread.head, answers)
        history = Rewordings(thread.record.get("reworded", {}), action.accept_changes)
        asked = [question for question in self._view.open if question.id in answers]
        fields = history.logged({question.id: question.value for question in asked})
        entry = self._entry("answer", [each.path[-1] for each in asked], after=answers, **fields)
        if not must_ask_first(thread.head, answers):
            return self._run(entry, {"command": {"resume": answers}}, single_step=single_step)
        run_id, logged = self._send(entry, {}, single_step=single_step)
        with suppress(StorageError):  # The run is on its way.
            self._threads.store_record(thread.id, {**thread.record, "asking_run": run_id})
        compare = partial(Comparison, thread.head, answers=answers, history=history)

        def answer() -> str | None:
            with locked_in_turn(self._threads, thread.id, self._request.reviewer or "") as lock:
                now = self._threads.read(thread.id)
                actor = Actor(self._session, lock, now, self._view, self._request)
                return actor._answer(run_id, compare, answers, single_step=single_step)

        return self._session.follow(thread.id, run_id, logged, answer)

    def _answer(
        self,
        asking_run: str,
        compare: Callable[[ServerState], Comparison],
        answered: Collection[str],
        *,
        single_step: bool,
    ) -> str | None:
        """Send the answers whose questions `asking_run` has asked again, and give that run's id."""
        thread = self._thread
        if thread.head is None or thread.runs[0]["run_id"] != asking_run:
            raise ConflictError(
                f"Thread {thread.id!r} was run by someone else while its question was checked. The "
                "answer was not used. Review it again."
            )
        found, earlier, run_id = compare(thread.head), thread.record.get("reworded", {}), None
        if found.fitting and not found.unseen:
            command = {"command": {"resume": found.fitting}}
            run_id, _ = self._send(None, command, single_step=single_step)
        waiting = {each.id for _, task in thread.head.innermost() for each in task.questions}
        reworded = {name: earlier[name] for name in earlier.keys() & waiting - {*answered}}
        reworded |= {name: entry for name, (_, entry) in found.changed.items()}
        if reworded != earlier:
            self._threads.store_record(thread.id, {**thread.record, "reworded": reworded})
        if found.fitting and found.unseen:
            raise ConflictError(
                f"Thread {thread.id!r} has reached a breakpoint before {found.unseen[0]!r}, which "
                "an answer would pass. The answer was not used. Review it again."
            )
        for node, entry in () if run_id else found.changed.values():
            require_steady(entry, node, thread.id)
        return run_id

    def ask_again(self) -> Receipt:
        return self._run(self._entry("retry"), {})

    def replay(self, at: Place) -> Receipt:
        checkpoint_id = self._threads.require_state(self._thread.id, at).id
        entry = self._entry("replay", (), checkpoint_id=checkpoint_id)
        goes_on = checkpoint_id == self._view.head.id and not self._thread.repeats_step
        return self._run(entry, {} if goes_on else {"checkpoint_id": checkpoint_id})

    def start(self, given: Any, assistant: str, added: Sides) -> Receipt:
        has_ended = self._view.thread.status in ENDED
        details = {"as_graph": self._request.as_graph} if self._request.as_graph else {}
        entry = None if has_ended and not details else self._entry("supersede", details=details)
        settings = with_added(self._thread.settings, added)
        results = {} if has_ended else self._closing_results(result_ids(given))
        if results and isinstance(given, dict):
            given = given | {
                key: [*closing, *_as_list(given.get(key))] for key, closing in results.items()
            }
        return self._run(entry, {"input": given}, assistant=assistant, settings=settings)

    def reject(self) -> Receipt:
        thread_id, results = self._thread.id, self._closing_results()
        with self._on_record(self._entry("reject", outcome="rejected")):
            head = updates.end(self._threads, thread_id)
            if results and self._view.head.tasks:
                closing = Update(results, self._view.head.tasks[0].node)
                updates.apply(self._threads, thread_id, closing, HEAD)
                head = updates.end(self._threads, thread_id)
            self._store_record(thread_id, mark=head.mark if head else "", rejected=True)
        return Receipt(thread_id, "stored")

    def update(self, plan: Plan) -> Receipt:
        thread_id, change = self._thread.id, plan.change
        if not plan.updates or plan.preview.empty:
            return Receipt(thread_id, "unchanged")
        entry = self._entry(
            "skip" if change.as_node else "edit",
            [change.as_node] if change.as_node else (),
            details={"ns": change.state.ns} if change.state.ns else {},
            **logged_values(plan.preview.changes),
        )
        with self._on_record(entry):
            updates.carry_out(self._threads, thread_id, plan)
            is_same_wait = not (change.as_node or change.is_branch)
            proposal = self._view.proposal if is_same_wait else None
            head = self._thread.head if is_same_wait else None
            self._store_record(
                thread_id,
                mark=self._threads.require_state(thread_id, HEAD, subgraphs=True).mark,
                as_node=plan.updates[-1].as_node,
                since=proposal.since if proposal else None,
                asked=head.asked(change.state.ns) if head else [],
            )
        return Receipt(thread_id, "stored")

    def fork(self, at: Place) -> Receipt:
        source = self._thread.id
        checkpoint_id = self._threads.require_state(source, at).id
        with self._threads.connection.client() as client:
            copy_id = client.threads.copy(source)["thread_id"]
        if checkpoint_id != self._view.head.id:
            updates.apply(self._threads, copy_id, Update(None, COPY), Place("", checkpoint_id))
        origin = source if self._thread.runs else self._thread.record.get("origin")
        self._store_record(copy_id, origin=origin)
        entry = self._entry(
            "fork",
            (),
            checkpoint_id=checkpoint_id,
            before={"thread_id": source, "checkpoint_id": checkpoint_id},
            after={"thread_id": copy_id},
        )
        self._session.log.append(replace(entry, thread_id=copy_id))
        return Receipt(copy_id, "stored")

    def set_breakpoints(self, wanted: Sides) -> Receipt:
        thread, in_effect = self._thread, self._view.breakpoints
        if _inner_breakpoints(wanted) != _inner_breakpoints(in_effect):
            raise no_inner_breakpoints()
        compiled, nodes = as_compiled(thread.graph)
        settings = with_breakpoints(thread.settings, compiled, wanted, nodes)
        entry = self._entry("breakpoints", (), **breakpoint_fields(in_effect, wanted))
        with self._on_record(entry):
            self._store_breakpoints(settings)
        return Receipt(thread.id, "stored")

    def _run(self, entry: Decision | None, options: Json, **choices: Any) -> Receipt:
        return self._session.follow(self._thread.id, *self._send(entry, options, **choices))

    def _send(
        self,
        entry: Decision | None,
        options: Json,
        *,
        assistant: str | None = None,
        settings: Settings | None = None,
        single_step: bool = False,
    ) -> tuple[str, Decision | None]:
        """Start a run. Gives its id, and the entry as it was logged."""
        session, thread = self._session, self._thread
        if not (assistant := assistant or thread.assistant or thread.metadata.get("graph_id")):
            raise UnavailableError(f"Thread {thread.id!r} has no graph yet. Nothing was run.")
        settings = settings or thread.settings
        if thread.graph is None and any(settings.added):
            raise UnavailableError(
                "The server does not show this graph, and the breakpoints that were added to the "
                "thread would replace its own. Nothing was run."
            )
        options = options | session.run_options(
            self._request, thread.graph, settings, thread.last_run, single_step=single_step
        )
        with self._on_record(entry) as logged:
            if settings.added != thread.settings.added:
                self._store_breakpoints(settings)
            run_id = runs.create_run(self._threads, thread.id, assistant, options)
            runs.require_not_overtaken(self._threads, thread, run_id)
        return run_id, logged

    @contextmanager
    def _on_record(self, entry: Decision | None) -> Iterator[Decision | None]:
        """The entry is stored first: if this process dies, what it set going must be on record."""
        log = self._session.log
        logged = log.append(entry) if entry else None
        try:
            self._require_as_seen()
            with self._lock.writing():
                yield logged
        except PausepointError as error:
            with suppress(StorageError):
                if logged and self._may_have_had_effect(error):
                    log.amend(replace(logged, outcome=None, details=_unconfirmed(logged, error)))
                elif logged:
                    log.retract(logged)
            raise

    def _require_as_seen(self) -> None:
        """A last look, since the app takes no lock and checking a request takes a while."""
        seen = self._thread
        if self._threads.require_row(seen.id)["updated_at"] != seen.row["updated_at"]:
            raise changed(seen.id)

    def _may_have_had_effect(self, error: PausepointError) -> bool:
        """A change of several requests may be refused after the first."""
        if not self._lock.has_written:
            return False
        if isinstance(error, UnansweredError | OvertakenError):
            return True
        if self._request.kind not in ("edit", "skip", "undo", "reject"):
            return False
        head = self._threads.state(self._thread.id, subgraphs=True)
        return (head.mark if head else "") != self._thread.mark

    def _entry(self, action: DecisionKind, nodes: Any = None, **fields: Any) -> Decision:
        reviewer, note = self._request.reviewer or "", self._request.note
        return log_entry(self._view.thread, action, reviewer, nodes, note=note, **fields)

    def _closing_results(self, answered: set[str] | None = None) -> Json:
        view, reason = self._view, self._request.note or ""
        head = self._thread.head
        may_have_run = head is not None and any(asking_tool_nodes(head))
        status: Status = "unfinished" if may_have_run else view.thread.status
        return closing_results(view.head.values, status, reason, answered or ())

    def _store_breakpoints(self, settings: Settings) -> None:
        added, cleared = list(settings.added), list(settings.cleared)
        self._threads.store_record(
            self._thread.id, {**self._thread.record, "added": added, "cleared": cleared}
        )

    def _store_record(self, thread_id: str, **fields: Any) -> None:
        lasting = ("added", "cleared", "origin", "withdrawn_run")
        kept: Any = {name: part for name, part in self._thread.record.items() if name in lasting}
        self._threads.store_record(thread_id, kept | fields)


def no_inner_breakpoints() -> UnavailableError:
    return UnavailableError(
        "A server's API cannot change the breakpoints inside a subgraph. Nothing was changed. "
        "Compile them into that subgraph."
    )


def _passed(compiled: Breakpoints, wanted: Breakpoints) -> str | list[str] | None:
    """A list replaces the graph's own. An empty one would leave them, so `END` stands for none."""
    if wanted == compiled:
        return None
    return "*" if wanted == "*" else [name for name in wanted if "/" not in name] or [END]


def _inner_breakpoints(sides: Sides) -> list[set[str]]:
    return [{name for name in names if "/" in name} for names in sides]


def _unconfirmed(entry: Decision, error: PausepointError) -> Json:
    return {**entry.details, "unconfirmed": str(error)}


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]
