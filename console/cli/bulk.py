"""One decision on several threads: a preview, a yes, and a result for each."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Final, TypeAlias

import click

from pausepoint.console.cli.invocation import Exit, Invocation
from pausepoint.console.cli.outcomes import Outcome, conclude, settle
from pausepoint.console.render import status, thread
from pausepoint.console.render.columns import Column, Table
from pausepoint.console.render.document import Block
from pausepoint.console.render.lines import UNLIMITED
from pausepoint.console.review.backend import Receipt
from pausepoint.console.review.requests import Action
from pausepoint.console.review.views import ThreadView
from pausepoint.console.text import count
from pausepoint.engine.checkpoint.threads import Status
from pausepoint.engine.errors import PausepointError
from pausepoint.engine.tuples import NamedTuple

_GRAVEST_FIRST: Final = (Exit.CONFLICT, Exit.BAD_INPUT, Exit.FAILED, Exit.PAUSED, Exit.OK)

Decide: TypeAlias = Callable[[ThreadView], Action]


class Result(NamedTuple):
    thread_id: str
    exit_code: Exit
    status: Status | None = None
    """None if the decision was refused."""
    revision: str | None = None
    error: str | None = None


def decide_on(
    invocation: Invocation,
    names: Sequence[str],
    where: str | None,
    verb: str,
    decide: Decide,
    **single: object,
) -> Exit:
    """Decide on one thread or on several. `single` holds the options that fit only one."""
    if bool(names) == (where is not None):
        raise click.UsageError("Give THREAD or --where, and not both.")
    for option, value in {"expect": invocation.flags.expect, **single}.items():
        if len(names) != 1 and value:
            raise click.UsageError(f"--{option} is for one thread at a time.")
    invocation.to_act()
    if len(names) == 1:
        view = invocation.view(names[0])
        return conclude(invocation, invocation.submit(view, decide(view)))
    revisions = _choose(invocation, names, where)
    if revisions:
        question = f"{verb} {count(len(revisions), 'thread')}?"
        invocation.confirm(_preview(invocation, list(revisions)), question)
    return _decide_all(invocation, revisions, decide)


def _choose(invocation: Invocation, names: Sequence[str], where: str | None) -> dict[str, str]:
    """The present revision of each thread. A filter without `status:` means paused ones."""
    if where is None:
        return {view.thread_id: view.revision for view in map(invocation.view, names)}
    from pausepoint.engine.proposals.filters import parse_filter

    query = parse_filter(where)
    invocation.index()
    rows = invocation.backend.list_threads(query._replace(statuses=query.statuses or ("paused",)))
    return {row.thread_id: row.revision for row in rows}


def _preview(invocation: Invocation, thread_ids: list[str]) -> Iterator[Block]:
    invocation.try_graphs(quietly=True)
    for thread_id in thread_ids:
        yield from thread.preview(invocation.backend.get_thread(thread_id))


def _decide_all(invocation: Invocation, revisions: dict[str, str], decide: Decide) -> Exit:
    """A thread that has changed since the preview is refused; the others go ahead."""
    results: dict[str, Result] = {}
    queued: list[str] = []
    try:
        for number, (thread_id, revision) in enumerate(revisions.items(), 1):
            with _recording_refusal(results, thread_id):
                view = invocation.view(thread_id, revision)
                receipt = invocation.submit(view, decide(view))
                if receipt.outcome == "queued":
                    queued.append(thread_id)
                label = f"{number:,} of {len(revisions):,}, {thread_id}"
                results[thread_id] = _result(
                    thread_id, settle(invocation, receipt, label, wait=False)
                )
        # All are queued before any is waited for, so that workers run them side by side.
        for thread_id in queued if invocation.flags.wait else ():
            with _recording_refusal(results, thread_id):
                outcome = settle(invocation, Receipt(thread_id, "queued"))
                results[thread_id] = _result(thread_id, outcome)
    finally:  # Also after Ctrl-C, since these decisions stand.
        _report(invocation, list(results.values()))
    codes = (each.exit_code for each in results.values())
    return min(codes, key=_GRAVEST_FIRST.index, default=Exit.OK)


def _result(thread_id: str, outcome: Outcome) -> Result:
    view, code, error = outcome
    return Result(thread_id, code, view.thread.status, view.revision, error)


@contextmanager
def _recording_refusal(results: dict[str, Result], thread_id: str) -> Iterator[None]:
    try:
        yield
    except PausepointError as refusal:
        results[thread_id] = Result(thread_id, Exit.of(refusal), error=str(refusal))


def _report(invocation: Invocation, results: list[Result]) -> None:
    terminal = invocation.terminal
    if invocation.flags.json:
        terminal.json_list(each._asdict() for each in results)
    elif results:
        rows = [
            (
                [(each.thread_id, "bold")],
                [status.word(each.status) if each.status else ("refused", "bad")],
                [(each.error or "", "")],
            )
            for each in results
        ]
        terminal.lines(Table([Column("thread"), Column("now"), Column("")], rows).lines(UNLIMITED))
    else:
        terminal.remark("No thread was decided.")
