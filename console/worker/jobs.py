"""What a worker does to one thread: carry out its queued request, or what the rules say."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import Final

from pausepoint.console.backends.entries import return_to_waiting
from pausepoint.console.backends.execution import execute_to_end
from pausepoint.console.backends.local import LocalBackend
from pausepoint.console.backends.rules import is_at_limit, ruling_on
from pausepoint.console.review.deciding import rejection
from pausepoint.console.review.errors import RequestError, cause_of
from pausepoint.console.review.requests import Reject, Request, Resume
from pausepoint.console.review.views import ThreadView
from pausepoint.engine import RunControl
from pausepoint.engine.checkpoint.threads import QueuedRequest, ThreadRow
from pausepoint.engine.errors import ConflictError, GraphDrained, StorageError
from pausepoint.engine.proposals.entries import RULE_PREFIX, log_entry
from pausepoint.engine.proposals.judging import Ruling
from pausepoint.engine.proposals.rules import parse_rules

_EXPIRED: Final = "Nobody decided before the deadline."


class Jobs:
    def __init__(
        self,
        backend: LocalBackend,
        worker: str,
        report: Callable[[str], None],
    ) -> None:
        self._backend = backend
        self._engine = backend.engine
        self._worker = f"worker:{worker}"
        self._control = RunControl()
        self._report = report

    def hand_over(self) -> None:
        """From now on, each run stops after its step, and is queued for another worker."""
        rest = Request("", Resume(), None, reviewer=self._worker).to_json()
        self._control.request_drain(
            "shutdown", QueuedRequest(rest, self._worker, time.time(), "running")
        )

    def carry_out(self, row: ThreadRow) -> None:
        thread = self._engine.reader.get_thread(row.thread_id)
        if thread is None or thread.queued is None:
            if thread is None or thread.status != "running":
                # A LangGraph app can move a thread on without touching its queue.
                self._engine.team.postpone("run", row.thread_id, row.revision, None)
            return
        try:
            request = Request.from_json(thread.queued.request)
        except RequestError as unreadable:
            refusal: str | None = str(unreadable)
        else:
            view = self._backend.view_for(request, thread)
            refusal = self._attempt(view, request) if view.revision == thread.revision else None
        if refusal:
            return_to_waiting(self._engine, thread, "refuse", self._worker, refusal)

    def judge(self, row: ThreadRow) -> None:
        team, again_at = self._engine.team, None
        text = team.get_rules()
        if rules := parse_rules(text):
            view = self._backend.get_thread(row.thread_id)
            ruling = ruling_on(self._engine, rules, view.thread, view.warnings)
            if request := rule_request(self._backend, view, ruling):
                if refusal := self._attempt(view, request):
                    rule = (request.reviewer or "").removeprefix(RULE_PREFIX)
                    entry = log_entry(view.thread, "refuse", self._worker, note=refusal, rule=rule)
                    self._engine.record(view.thread, entry, refusal=refusal)
                return
            again_at = ruling.changes_at if (ruling.changes_at or 0) > time.time() else None
        team.postpone("judge", row.thread_id, row.revision, again_at)
        if team.get_rules() != text:
            # Setting the new rules made the job due, and the line above has undone that.
            team.postpone("judge", row.thread_id, row.revision, 0)

    def _attempt(self, view: ThreadView, request: Request) -> str | None:
        """Carry out a request. If it could not even begin, return why."""
        backend = self._backend
        try:
            job = backend.dispatcher.job_for_worker(view, request)
            execute_to_end(backend, backend.catalog, job._replace(control=self._control))
        except GraphDrained:
            self._report(f"{view.thread_id}: handed over")
            return None
        except (ConflictError, StorageError):
            raise
        except BaseException as error:  # A node may call `sys.exit`.
            why = backend.dispatcher.redacted(cause_of(error))
            self._report(f"{view.thread_id}: {why}")
            now = self._engine.reader.get_thread(view.thread_id)
            is_untouched = now is not None and now.revision == view.revision
            return why if is_untouched else None
        self._report(f"{view.thread_id}: carried out the request of {job.call.reviewer}")
        return None


def rule_request(backend: LocalBackend, view: ThreadView, ruling: Ruling) -> Request | None:
    """What the rules decide on a thread now, unless it is a person's turn."""
    due = ruling.due(time.time())
    if due is None or view.thread.status != "paused":
        return None
    verdict, reviewer = due
    is_expiry = ruling.effect == "ask"
    last = next(backend.decisions(view.thread_id), None) if view.thread.refusal else None
    if last and (last.action, last.rule) == ("refuse", reviewer.removeprefix(RULE_PREFIX)):
        return None  # This very decision could not be carried out.
    if is_at_limit(backend.engine, view.thread):
        ends = is_expiry and verdict == "reject"
        return view.request(Reject(), _EXPIRED, reviewer=reviewer) if ends else None
    note = _EXPIRED if is_expiry else ruling.reason or None
    if verdict == "approve":
        return view.request(Resume(ruling.answers or {}), note, reviewer=reviewer)
    note = note or f"Denied by the rule {ruling.rules[0]!r}."
    if doubt := next((each for each in view.warnings if each.is_of_repeat), None):
        # A question's own reject answer would run its node again, so the run ends instead.
        return view.request(Reject(), f"{note} {doubt.text}", reviewer=reviewer)
    return view.request(rejection(view, note), note, reviewer=reviewer)
