"""The commands that list threads, steps and decisions."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import Any, Final, TypeVar

import click

from pausepoint.console.cli import completion, documents
from pausepoint.console.cli.arguments import NAME, SINCE, UNTIL
from pausepoint.console.cli.completion import thread_argument
from pausepoint.console.cli.invocation import Invocation, command
from pausepoint.console.render import inbox, status
from pausepoint.console.render.document import PRINTED, Block, text
from pausepoint.console.render.lines import Line, joined
from pausepoint.console.review.history import HistoryRow, search, tree
from pausepoint.console.review.inbox import watch as changed_rows
from pausepoint.console.review.log import search_log
from pausepoint.console.review.steps import summarize
from pausepoint.engine.checkpoint.threads import INBOX_ORDER, Decision, ThreadQuery
from pausepoint.engine.proposals.filters import parse_filter, parse_status

T = TypeVar("T")

_SCREENFUL: Final = 100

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
    rows = backend.list_threads(query, limit=_limit(invocation))
    if hint := "" if rows else invocation.why_empty():
        terminal.remark(hint)
    if invocation.flags.json:
        return terminal.json_list(map(documents.row, rows))
    if not rows:
        return None if hint else terminal.remark(_nothing_listed(backend.source.label, query))
    table = inbox.Table(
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
        parts = [(_local_time(row.updated_at), "dim"), status.word(row.status)]
        parts += [(row.thread_id, "bold"), (row.graph or "", "dim")]
        terminal.lines([[*joined(parts, ("  ", "")), ("  ", ""), *inbox.summary(row)]])


@command("history article-1 --search key:draft", "limit", "json")
@thread_argument
@click.option(
    "--search",
    "query",
    type=NAME,
    metavar="QUERY",
    help="node:NODE, key:KEY, step:N, or text in what a step wrote.",
)
def history(invocation: Invocation, thread_id: str, query: str | None) -> None:
    """List a thread's steps with their time and tokens, newest first."""
    from pausepoint.console.render.history import Table

    backend, terminal = invocation.to_read(), invocation.terminal
    thread = invocation.view(thread_id).thread

    def matching(query: str) -> Iterator[HistoryRow]:
        for number, row in enumerate(search(backend, thread.thread_id, query)):
            terminal.progress(f"Searched {number:,} checkpoints")
            if row:
                yield row

    def document(row: HistoryRow) -> documents.Document:
        return documents.checkpoint(row, summarize(backend, thread, row.entry))

    def show(rows: list[HistoryRow]) -> None:
        summaries = {row.entry.id: summarize(backend, thread, row.entry) for row in rows}
        table = Table(rows, summaries, thread.checkpoint_id, printed=True)
        terminal.lines(table.lines(terminal.width))

    with terminal.working("Reading the history"):
        rows = matching(query) if query else tree(backend.history(thread.thread_id))
        _list(invocation, rows, document, show, "No checkpoint matches.")


@command("log --since 30d --by kim --csv", "limit", "json")
@click.argument(
    "thread_id", metavar="[THREAD]", required=False, shell_complete=completion.thread_ids
)
@click.option("--values", is_flag=True, help="Add what was decided on, each diff and each answer.")
@click.option("--since", type=SINCE, help="From this date or time on, or this long ago, as in 7d.")
@click.option("--until", type=UNTIL, help="Up to this time, or to the end of this day.")
@click.option("--by", type=NAME, help="Only this reviewer's, or this account's.")
@click.option("--csv", "as_csv", is_flag=True, help="Print CSV, for a spreadsheet.")
def log(
    invocation: Invocation,
    thread_id: str | None,
    values: bool,
    as_csv: bool,
    **narrowing: Any,
) -> None:
    """List who decided what, newest first."""
    flags, terminal = invocation.flags, invocation.terminal
    if as_csv and flags.json:
        raise click.UsageError("Give --csv or --json, not both.")
    backend = invocation.open()
    if thread_id is not None:
        thread_id = invocation.thread_id(thread_id)
        # The log outlives a deleted thread, so only an id that it lacks too is unknown.
        if not next(backend.decisions(thread_id), None):
            backend.get_thread(thread_id)
    found = search_log(backend, thread_id, values=values or as_csv or flags.json, **narrowing)
    if as_csv:
        from pausepoint.console.cli.spreadsheet import csv_lines

        return terminal.stream(csv_lines(islice(found, flags.limit)))
    is_narrowed = any(each is not None for each in narrowing.values())
    return _list(
        invocation,
        found,
        documents.decision,
        lambda entries: terminal.print(_log_page(entries, values)),
        "No decision matches." if is_narrowed else "Nothing has been decided yet.",
    )


def _log_page(entries: Iterable[Decision], values: bool) -> Iterator[Block]:
    from pausepoint.console.render.log import details, sentence

    for each in entries:
        where: Line = [(f"{_local_time(each.at)}  ", "dim"), (f"{each.thread_id}  ", "key")]
        yield text(*where, *sentence(each))
        if values:
            yield from details(each, PRINTED)


def _local_time(at: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(at))


def _nothing_listed(label: str, query: ThreadQuery) -> str:
    if query != ThreadQuery():
        return "No thread matches."
    return (
        f"{label} has no threads. Name another with --db, start one with `pausepoint run`, or try "
        "`pausepoint demo`."
    )


def _limit(invocation: Invocation) -> int | None:
    """Without --limit, a terminal gets a screenful of text, and a pipe or JSON gets all."""
    gets_all = invocation.flags.json or invocation.terminal.is_piped
    return invocation.flags.limit or (None if gets_all else _SCREENFUL)


def _list(
    invocation: Invocation,
    items: Iterator[T],
    document: Callable[[T], documents.Document],
    show: Callable[[list[T]], None],
    if_empty: str,
) -> None:
    terminal, first = invocation.terminal, islice(items, _limit(invocation))
    if invocation.flags.json:
        terminal.json_list(map(document, first))
    elif found := list(first):
        show(found)
        if not invocation.flags.limit and next(items, None):
            terminal.say(f"These are the newest {len(found)}; --limit lists more.", "dim")
    else:
        terminal.remark(if_empty)
