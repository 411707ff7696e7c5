"""Waiting for a run, and telling how it ended."""

from __future__ import annotations

import os
from itertools import chain, takewhile
from typing import Final

from pausepoint.console.cli import documents, pages
from pausepoint.console.cli.invocation import Exit, Invocation
from pausepoint.console.cli.terminal import Terminal
from pausepoint.console.desk import ConflictError, Desk, Event, Review, Run

_POLL: Final = 0.05


def watch(terminal: Terminal, run: Run, *, verbose: bool, label: str = "") -> None:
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
                    return
    except KeyboardInterrupt:
        run.cancel()
        try:
            if not run.wait(0.5):
                terminal.tell(
                    ["Cancelling once the running node returns. Ctrl-C again leaves now."]
                )
                run.wait()
        except KeyboardInterrupt:
            terminal.tell([f"Left {run.thread_id!r} in the middle of a node: it shows as crashed."])
            os._exit(Exit.INTERRUPTED)  # A normal exit would wait for the node's thread.
        raise


def ending(review: Review, run: Run | None) -> Exit:
    if run and (run.error or run.cancelled):
        return Exit.FAILED
    return Exit.OK if review.thread.status in ("done", "rejected") else Exit.PAUSED


def conclude(invocation: Invocation, desk: Desk, run: Run, *, verbose: bool, as_json: bool) -> Exit:
    terminal = invocation.terminal
    watch(terminal, run, verbose=verbose)
    raise_unstored(desk, run)
    review = desk.review(run.thread_id)
    if run.error:
        terminal.error(f"The graph failed: {type(run.error).__name__}: {run.error}")
    if as_json:
        terminal.json(documents.thread(review, review.head))
    else:
        state = () if run.error else pages.state(desk, review, review.head)
        after = pages.next_command(review, invocation.options)
        terminal.print(chain(pages.situation(review), state, after))
    return ending(review, run)


def raise_unstored(desk: Desk, run: Run) -> None:
    """A run that lost its claim, or failed before it had a thread, has only its error to show."""
    if run.error and (
        isinstance(run.error, ConflictError) or not desk.reader.get_thread(run.thread_id)
    ):
        raise run.error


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
