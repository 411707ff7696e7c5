"""Waiting for what a request set going, and telling how it came out."""

from itertools import chain, takewhile
from typing import Final

from pausepoint.console.cli import pages
from pausepoint.console.cli.invocation import Exit, Invocation
from pausepoint.console.cli.terminal import Terminal
from pausepoint.console.review.backend import Receipt
from pausepoint.console.review.errors import RequestError, explain
from pausepoint.console.review.inbox import follow
from pausepoint.console.review.runs import Event, Run
from pausepoint.console.review.views import ENDED, ThreadView
from pausepoint.engine.errors import ConflictError, PausepointError
from pausepoint.engine.tuples import NamedTuple

_POLL: Final = 0.05
_CUT_SHORT: Final = ("failed", "crashed", "cancelled")


class Outcome(NamedTuple):
    view: ThreadView
    code: Exit
    error: str | None = None
    """Why the run failed, or was refused."""


def settle(
    invocation: Invocation, receipt: Receipt, label: str = "", *, wait: bool = True
) -> Outcome:
    """Wait for a run in this process or, with --wait and `wait`, for a worker's."""
    thread_id, run = receipt.thread_id, receipt.run
    is_awaited = receipt.outcome == "queued" and invocation.flags.wait and wait
    if run:
        _watch(invocation, run, label or thread_id)
    elif is_awaited:
        _await_worker(invocation, thread_id, label or thread_id)
    view = invocation.backend.get_thread(thread_id)
    thread = view.thread
    if is_awaited and thread.refusal:
        raise RequestError(f"The worker refused it: {thread.refusal}")
    if run and isinstance(run.error, PausepointError) and thread.status == "paused":
        return Outcome(view, Exit.of(run.error), explain(run.error))  # Refused once under way.
    if run and (run.error or run.cancelled):
        return Outcome(view, Exit.FAILED, explain(run.error) if run.error else None)
    if is_awaited and thread.status in _CUT_SHORT:
        failure = thread.failure
        return Outcome(view, Exit.FAILED, failure and f"{failure.type}: {failure.message}")
    has_run = run or is_awaited or receipt.outcome == "counted"
    is_paused = has_run and thread.status not in ENDED
    return Outcome(view, Exit.PAUSED if is_paused else Exit.OK)


def conclude(invocation: Invocation, receipt: Receipt) -> Exit:
    view, code, error = settle(invocation, receipt)
    if error:
        invocation.terminal.error(f"The run failed: {error}" if code is Exit.FAILED else error)
    has_new_state = receipt.run or (invocation.flags.wait and receipt.outcome == "queued")
    state = pages.state_page(view.head) if has_new_state and not error else ()
    pages.report(invocation, view, chain(state, pages.next_command(invocation, view)))
    return code


def _watch(invocation: Invocation, run: Run, label: str) -> None:
    terminal = invocation.terminal
    last: Event | None = None
    with terminal.working(label):
        finished = False
        while not finished:
            finished = run.wait(_POLL)
            for event, told in _since(run.events, last):
                if event.kind == "start":
                    terminal.progress(f"{label}: running {event.node}")
                if invocation.flags.verbose:
                    _tell(terminal, event, told)
                last = event
    # A run that lost its claim, or failed before it had a thread, has only its error to show.
    if run.error and (
        isinstance(run.error, ConflictError) or not invocation.backend.get_row(run.thread_id)
    ):
        raise run.error


def _await_worker(invocation: Invocation, thread_id: str, label: str) -> None:
    from pausepoint.console.render.history import happened

    backend, terminal = invocation.backend, invocation.terminal
    view = backend.get_thread(thread_id)
    for notice in view.warnings:
        if notice.kind == "no worker":
            terminal.remark(notice.text, "warn")
    decided_on = next((each.checkpoint_id for each in backend.decisions(thread_id)), view.head.id)
    try:
        with terminal.working(f"{label}: waiting for a worker"):
            for entry in follow(backend, thread_id, decided_on):
                done, _ = happened(entry)
                terminal.progress(f"{label}: {done} has run")
                if invocation.flags.verbose:
                    terminal.tell([("✓ ", "ok"), (done, "ok")])
    except KeyboardInterrupt:
        terminal.remark("The decision stands. Until a worker takes it, `withdraw` takes it back.")
        raise


def _since(events: list[Event], last: Event | None) -> list[tuple[Event, int]]:
    """What is new, each with how much of its text was told before: tokens extend their event."""
    fresh = list(takewhile(lambda each: not last or each[:3] != last[:3], reversed(events)))
    news = [(event, 0) for event in reversed(fresh)]
    if last and len(fresh) < len(events) and (grown := events[-len(fresh) - 1]) != last:
        news.insert(0, (grown, len(last.text)))
    return news


def _tell(terminal: Terminal, event: Event, told: int) -> None:
    from pausepoint.console.render.log import event_title

    if event.kind == "token":
        terminal.relay(event.text[told:])
    elif event.kind in ("start", "finish", "custom"):
        terminal.tell([event_title(event), (f" {event.text}", "")])
