"""One decision on several threads: a preview, a yes, and a result for each."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Final, NamedTuple

import click

from pausepoint.console.cli import pages
from pausepoint.console.cli.invocation import Exit, Invocation
from pausepoint.console.cli.layout import table
from pausepoint.console.cli.watching import ending, watch
from pausepoint.console.desk import (
    ConflictError,
    Desk,
    PausepointError,
    Review,
    Run,
    Status,
    ThreadRow,
    explain,
    parse_filter,
)
from pausepoint.console.text import count

_GRAVEST_FIRST: Final = (Exit.CONFLICT, Exit.BAD_INPUT, Exit.FAILED, Exit.PAUSED, Exit.OK)

Decide = Callable[[Review], Run | None]


class Result(NamedTuple):
    thread_id: str
    exit_code: Exit
    status: Status | None = None
    """None if the decision was refused."""
    revision: str | None = None
    error: str | None = None


def is_bulk(thread_ids: Sequence[str], where: str | None, **single: object) -> bool:
    """Whether several threads are meant. `single` holds the options that fit only one."""
    if bool(thread_ids) == (where is not None):
        raise click.UsageError("Give THREAD or --where, and not both.")
    several = len(thread_ids) != 1
    for option, value in single.items():
        if several and value:
            raise click.UsageError(f"--{option} is for one thread at a time.")
    return several


def choose(
    invocation: Invocation, desk: Desk, thread_ids: Sequence[str], where: str | None
) -> list[ThreadRow]:
    """The threads at their present revisions. A filter without `status:` means paused ones."""
    if where is not None:
        invocation.index(desk)
        query = parse_filter(where)
        return desk.reader.list_threads(query._replace(statuses=query.statuses or ("paused",)))
    records = (desk.review(each).thread for each in dict.fromkeys(thread_ids))
    return [
        ThreadRow(t.thread_id, t.graph, t.status, t.next, t.summary, t.updated_at, t.revision)
        for t in records
    ]


def decide_all(
    invocation: Invocation,
    desk: Desk,
    rows: list[ThreadRow],
    verb: str,
    decide: Decide,
    *,
    yes: bool,
    verbose: bool,
    as_json: bool,
) -> Exit:
    """A thread that has changed since the preview is refused; the others go ahead."""
    terminal = invocation.terminal
    if rows:
        question = f"{verb} {count(len(rows), 'thread')}?"
        preview = (line for row in rows for line in pages.proposal(desk.review(row.thread_id)))
        invocation.confirm(preview, question, yes=yes)
    results: list[Result] = []
    try:
        for number, row in enumerate(rows, 1):
            try:
                if run := decide(desk.review(row.thread_id, row.revision)):
                    label = f"{number:,} of {len(rows):,}, {row.thread_id}"
                    watch(terminal, desk, run, verbose=verbose, label=label)
                review = desk.review(row.thread_id)
            except PausepointError as error:
                code = Exit.CONFLICT if isinstance(error, ConflictError) else Exit.BAD_INPUT
                results.append(Result(row.thread_id, code, error=str(error)))
            else:
                failure = run and run.error and explain(run.error)
                now = (review.thread.status, review.revision, failure or None)
                results.append(Result(row.thread_id, ending(review, run), *now))
    finally:  # Also after Ctrl-C, since these decisions stand.
        _report(invocation, results, as_json)
    return min((each.exit_code for each in results), key=_GRAVEST_FIRST.index, default=Exit.OK)


def _report(invocation: Invocation, results: list[Result], as_json: bool) -> None:
    terminal = invocation.terminal
    if as_json:
        terminal.json_list(each._asdict() for each in results)
    elif results:
        rows = (
            (
                (each.thread_id, "bold"),
                pages.status(each.status) if each.status else ("refused", "bad"),
                each.error or "",
            )
            for each in results
        )
        terminal.print(table(("thread", "now", ""), rows, None))
    else:
        terminal.tell(["No thread was decided."])
