"""The one place where a request is decided: checked, held to the rules, and then queued or run."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from pausepoint.console.backends.catalog import Catalog, Graph, same_name
from pausepoint.console.backends.engines import Call, Engine
from pausepoint.console.backends.entries import entry_for, return_to_waiting
from pausepoint.console.backends.execution import Job, execute, preview
from pausepoint.console.review.backend import Backend, Receipt
from pausepoint.console.review.deciding import (
    answers_of,
    check_request,
    checked_breakpoints,
    permitted_reviewer,
    stale,
)
from pausepoint.console.review.errors import ConfirmationNeededError, RequestError
from pausepoint.console.review.requests import (
    NEVER_QUEUED,
    RUNS_NODES,
    Request,
    Resume,
    SetBreakpoints,
    Start,
    new_thread_id,
)
from pausepoint.console.review.runs import Run
from pausepoint.console.review.views import Preview, ThreadView
from pausepoint.engine.checkpoint.secrets import redacted
from pausepoint.engine.checkpoint.threads import QueuedRequest, Thread
from pausepoint.engine.constants import Config
from pausepoint.engine.errors import PausepointError, RuleError, StaleRevisionError
from pausepoint.engine.proposals.entries import Admission
from pausepoint.storage.errors import no_thread


class Dispatcher:
    def __init__(
        self,
        backend: Backend,
        view_for: Callable[[Request, Thread], ThreadView],
        engine: Engine,
        catalog: Catalog,
        config: Config,
        context: Mapping[str, Any] | None,
    ) -> None:
        self._backend = backend
        self._view_for = view_for
        self._engine = engine
        self._catalog = catalog
        self._config = config
        self._context = context

    def preview(self, request: Request) -> Preview:
        job = self._checked(request)
        return preview(self._backend, self._catalog, job)

    def submit(self, request: Request, keep: Callable[[Run], None]) -> Receipt:
        job = self._checked(request)
        try:
            if job.view and request.kind == "withdraw":
                reviewer, note = job.call.reviewer, request.note
                return_to_waiting(self._engine, job.view.thread, "withdraw", reviewer, note)
                return Receipt(job.view.thread_id, "stored")
            if job.view and not job.admission.complete:
                return self._count(job.view, job)
            if job.view and job.graph is None:
                return self._queue(job.view, job)
            return execute(self._backend, self._catalog, job, keep)
        except StaleRevisionError:
            raise stale(self._backend, job.call.thread_id, job.call.expect) from None

    def job_for_worker(self, view: ThreadView, request: Request) -> Job:
        """A request that was queued, or that a rule makes, to be carried out in this process."""
        queued = view.thread.queued
        if queued and queued.status == "running":
            # Another worker stopped between two steps. Going on is no new decision.
            job = Job(request, view, self._call(view, request))
        else:
            job = self._admitted(view, request)
        if not job.admission.complete:
            raise RuleError(
                f"The rules now ask for {job.admission.needed} approvals of thread "
                f"{view.thread_id!r}. Nothing was run."
            )
        return job._replace(graph=self._graph(view, job.call))

    def redacted(self, text: str) -> str:
        """Text that may be stored: without the values of `--config` and `--context`."""
        return redacted(text, {"metadata": {}, **self._config}, self._context)

    def _checked(self, request: Request) -> Job:
        """Refuse what can be refused, and choose the graph unless the request is to be queued."""
        source = self._backend.source
        request = request._replace(reviewer=permitted_reviewer(source, request.reviewer))
        if source.derives_statuses:
            self._load_for_status(request)
        thread = self._engine.reader.get_thread(request.thread_id) if request.thread_id else None
        if thread is None:
            if isinstance(request.action, Start):
                return self._new_thread(request, request.action)
            raise no_thread(request.thread_id)
        if (run := self._backend.runs.get(thread.thread_id)) and thread.status != "running":
            run.wait(1)  # It has stored its last step, and is about to let go of the thread.
        view = self._view_for(request, thread)
        try:
            check_request(self._backend, view, request)
        except ConfirmationNeededError:
            self._job(view, request)  # Nobody is asked to confirm what would then be refused.
            raise
        return self._job(view, request)

    def _job(self, view: ThreadView, request: Request) -> Job:
        job = self._admitted(view, request)
        if request.kind == "withdraw" or not job.admission.complete:
            return job
        return job._replace(graph=self._graph_unless_queued(view, job))

    def _load_for_status(self, request: Request) -> None:
        """The thread's status depends on its graph. A failure to load is raised if it matters."""
        with suppress(PausepointError):
            self._catalog.load()
        if self._catalog.failures and (thread := self._engine.reader.get_thread(request.thread_id)):
            config = self._call(None, request)._replace(thread=thread).run_config()
            with suppress(PausepointError):
                self._catalog.owner(thread, thread.next, config)

    def _admitted(self, view: ThreadView, request: Request) -> Job:
        answers = answers_of(view, request.action) if isinstance(request.action, Resume) else {}
        admission = self._admission(view, request, answers)
        call = self._call(view, request)._replace(
            rule=admission.rule, approvals=admission.approvals
        )
        return Job(request, view, call, answers=answers, admission=admission)

    def _admission(self, view: ThreadView, request: Request, answers: dict[str, Any]) -> Admission:
        looks_ahead = request.kind in ("skip", "replay", "breakpoints") or request.as_graph
        may_apply = view.requirement.rules or answers or looks_ahead
        text = self._engine.rules_text() if may_apply else None
        # An answer that waits still holds once the rules that made it wait are gone.
        if not (text or (view.thread.approvals and request.kind == "resume")):
            return Admission()
        from pausepoint.console.backends.rules import admit_request
        from pausepoint.engine.proposals.rules import parse_rules

        return admit_request(self._engine, parse_rules(text), view, request, answers)

    def _call(self, view: ThreadView | None, request: Request) -> Call:
        return Call(
            view.thread_id if view else request.thread_id,
            view.thread if view else None,
            request.reviewer or "",
            request.note,
            self._config,
            self._context,
            request.as_graph,
        )

    def _new_thread(self, request: Request, start: Start) -> Job:
        graph = self._catalog.named(start.graph)
        if request.thread_id.isspace():
            raise RequestError("A thread id cannot be blank. Nothing was run.")
        if request.revision:
            raise stale(self._backend, request.thread_id, request.revision)
        request = request._replace(thread_id=request.thread_id or new_thread_id(graph.name))
        return Job(request, None, self._call(None, request), graph)

    def _graph_unless_queued(self, view: ThreadView, job: Job) -> Graph | None:
        request = job.request
        if not view.served or request.here or request.kind in NEVER_QUEUED:
            return self._graph(view, job.call, getattr(request.action, "graph", None))
        if request.kind not in RUNS_NODES:
            with suppress(PausepointError):
                return self._graph(view, job.call)
        if self._context is not None or self._config != {"configurable": {}}:
            raise RequestError(
                f"Workers serve {view.thread.graph!r}, and --config and --context are never "
                "stored, so this cannot be queued. Nothing was changed. Give them to the worker, "
                "or add --here."
            )
        return None

    def _graph(self, view: ThreadView, call: Call, chosen: str | None = None) -> Graph:
        if call.as_graph:
            return self._catalog.named(call.as_graph)
        if chosen:
            return same_name(view.thread, self._catalog.named(chosen))
        return self._catalog.owner(view.thread, view.nodes, call.run_config())

    def _count(self, view: ThreadView, job: Job) -> Receipt:
        """Log an approval that is not yet the last one that the rules ask for."""
        _check_against_schemas(view, job.answers)
        admission = job.admission
        self._engine.record(view.thread, entry_for(view, job), approvals=admission.approvals)
        return Receipt(view.thread_id, "counted", approvals=(admission.given, admission.needed))

    def _queue(self, view: ThreadView, job: Job) -> Receipt:
        thread, action = view.thread, job.request.action
        _check_against_schemas(view, job.answers)
        if isinstance(action, SetBreakpoints) and thread.shape:
            checked_breakpoints(thread.graph or "", thread.shape, action.before, action.after)
        effect = preview(self._backend, self._catalog, job)
        if job.request.kind in ("edit", "undo") and effect.empty:
            return Receipt(view.thread_id, "unchanged")
        entry = entry_for(view, job, effect.changes)
        queued = QueuedRequest(job.request.to_json(), entry.reviewer, time.time(), thread.status)
        self._engine.record(thread, entry, status="queued", queued=queued, refusal=None)
        return Receipt(view.thread_id, "queued")


def _check_against_schemas(view: ThreadView, answers: Mapping[str, Any]) -> None:
    """The questions' own models are out of reach, so their schemas stand in for them."""
    for question in view.open:
        if question.has_model and question.id in answers:
            question.check(answers[question.id])
