"""The commands that list threads."""

from __future__ import annotations

import click

from pausepoint.console.cli import completion, documents
from pausepoint.console.cli.arguments import NAME
from pausepoint.console.cli.invocation import Invocation, command
from pausepoint.console.render import inbox, status
from pausepoint.console.render.lines import joined
from pausepoint.console.review.inbox import watch as changed_rows
from pausepoint.console.text import local_time
from pausepoint.engine.checkpoint.threads import INBOX_ORDER, ThreadQuery
from pausepoint.engine.proposals.filters import parse_filter, parse_status

filter_argument = click.argument(
    "words", metavar="[FILTER]...", nargs=-1, shell_complete=completion.filter_terms
)


@command("threads graph:refunds 'amount>1000' sort:-amount", "limit", "json")
@filter_argument
@click.option(
    "--status",
    "statuses",
    type=NAME,
    multiple=True,
    metavar="S",
    shell_complete=completion.statuses,
    help=f"Repeatable: {', '.join(INBOX_ORDER)}.",
)
def threads(invocation: Invocation, words: tuple[str, ...], statuses: tuple[str, ...]) -> None:
    """List threads, those that need a person first.

    FILTER is made of status:S, graph:NAME, node:NODE, tool:NAME, comparisons such as amount>1000
    or age>2h, sort:FIELD or sort:-FIELD, and text to find.
    """
    query = parse_filter(" ".join(words))
    wanted = [parse_status(each) for given in statuses for each in given.split(",")]
    query = query._replace(statuses=(*query.statuses, *wanted))
    backend, terminal = invocation.to_read(), invocation.terminal
    invocation.index()
    rows = backend.list_threads(query, limit=invocation.limit)
    if hint := "" if rows else invocation.why_empty():
        terminal.remark(hint)
    if invocation.flags.json:
        return terminal.json_list(map(documents.row, rows))
    if not rows:
        return None if hint else terminal.remark(_nothing_listed(backend.source.label, query))
    table = inbox.InboxTable(
        rows,
        invocation.columns(),
        sort=query.sort and query.sort.name,
        printed=True,
        short_ids=not terminal.is_piped,
    )
    terminal.lines(table.lines(terminal.width))
    if not terminal.is_piped:
        counts = backend.count_threads(query)
        more = f"  These are the first {len(rows):,}; --limit lists more."
        is_cut = len(rows) < sum(counts.values())
        terminal.lines([[], [*inbox.counts(counts, terminal.width), (more * is_cut, "dim")]])
    return None


@command("watch graph:refunds status:paused,failed", "json")
@filter_argument
def watch(invocation: Invocation, words: tuple[str, ...]) -> None:
    """Print a line as each thread starts to wait, fails or ends.

    It runs until it is stopped. With --json, each line is one object.
    """
    query = parse_filter(" ".join(words))
    backend, terminal = invocation.to_read(), invocation.terminal
    invocation.index()
    changes = changed_rows(backend, query)
    next(changes)
    terminal.remark(f"Watching {backend.source.label}. Ctrl-C stops.", "dim")
    for row in filter(None, changes):
        if invocation.flags.json:
            terminal.json(documents.row(row), indent=None)
            continue
        parts = [(local_time(row.updated_at), "dim"), status.word(row.status)]
        parts += [(row.thread_id, "bold"), (row.graph or "", "dim")]
        terminal.lines([[*joined(parts, ("  ", "")), ("  ", ""), *inbox.summary(row)]])


def _nothing_listed(label: str, query: ThreadQuery) -> str:
    if query != ThreadQuery():
        return "No thread matches."
    return (
        f"{label} has no threads. Name another with --db, start one with `pausepoint run`, or try "
        "`pausepoint demo`."
    )
