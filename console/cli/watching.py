"""Waiting for a run, and telling how it ended."""

from __future__ import annotations

import os
import time
from itertools import chain, takewhile
from typing import Final

from pausepoint.console.cli import documents, pages
from pausepoint.console.cli.invocation import Exit, Invocation
from pausepoint.console.cli.terminal import Terminal
from pausepoint.console.desk import ConflictError, Desk, Event, Review, Run, explain

_POLL: Final = 0.05


def watch(terminal: Terminal, desk: Desk, run: Run, *, verbose: bool, label: str = "") -> None:
    """Wait until the run stops. Ctrl-C cancels it, so that it is stored as cancelled."""
    last: Event | None = None
    label = label or run.thread_id
    try:
        with terminal.working(label):
            while True:
                finished = run.wait(_POLL)
                for event, told in _since(run.events, last):
                    if event.kind == "start":
                        terminal.progress(f"{label}: running {event.node}")
                    if verbose:
                        _tell(terminal, event, told)
                    last = event
                if finished:
                    break
    except KeyboardInterrupt:
        _cancel(terminal, desk, run)
        raise
    # A run that lost its claim, or failed before it had a thread, has only its error to show.
    if run.error and (
        isinstance(run.error, ConflictError) or not desk.reader.get_thread(run.thread_id)
    ):
        raise run.error


def _cancel(terminal: Terminal, desk: Desk, run: Run) -> None:
    """A sync node cannot be stopped. Leaving before it returns would cut its work short."""

    def has_stopped() -> bool:
        thread = desk.reader.get_thread(run.thread_id)
        return run.finished and not (thread and thread.status == "running")

    run.cancel()
    try:
        run.settle(0.5)
        if not has_stopped():
            terminal.tell(["Cancelling once the running node returns. Ctrl-C again leaves now."])
            while not has_stopped():
                time.sleep(_POLL)
    except KeyboardInterrupt:
        terminal.tell([f"Left thread {run.thread_id!r} in the middle of a node."])
        os._exit(Exit.INTERRUPTED)  # A normal exit would wait for the threads that a node started.


def ending(review: Review, run: Run | None) -> Exit:
    if run and (run.error or run.cancelled):
        return Exit.FAILED
    return Exit.OK if review.thread.status in ("done", "rejected") else Exit.PAUSED


def conclude(invocation: Invocation, desk: Desk, run: Run, *, verbose: bool, as_json: bool) -> Exit:
    terminal = invocation.terminal
    watch(terminal, desk, run, verbose=verbose)
    review = desk.review(run.thread_id)
    if run.error:
        terminal.error(f"The run failed: {explain(run.error)}")
    if as_json:
        terminal.json(documents.thread(review, review.head))
    else:
        state = () if run.error else pages.state(desk, review, review.head)
        after = pages.next_command(desk, review, invocation.options)
        terminal.print(chain(pages.situation(review), state, after))
    return ending(review, run)


def _since(events: list[Event], last: Event | None) -> list[tuple[Event, int]]:
    """What is new, each with how much of its text was told before: tokens extend their event."""
    fresh = list(takewhile(lambda each: not last or each[:3] != last[:3], reversed(events)))
    news = [(event, 0) for event in reversed(fresh)]
    if last and len(fresh) < len(events) and (grown := events[-len(fresh) - 1]) != last:
        news.insert(0, (grown, len(last.text)))
    return news


def _tell(terminal: Terminal, event: Event, told: int) -> None:
    if event.kind == "token":
        terminal.relay(event.text[told:])
    elif event.kind in ("start", "finish", "custom"):
        mark = {"start": ("▶", "dim"), "finish": ("✓", "good"), "custom": ("·", "dim")}[event.kind]
        terminal.tell([mark, " ", (event.node, "name"), " ", event.text])
