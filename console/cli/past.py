"""The commands that list and compare steps, and list decisions."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import Any, TypeVar

import click

from pausepoint.console.cli import completion, documents
from pausepoint.console.cli.arguments import NAME, SINCE, UNTIL
from pausepoint.console.cli.completion import thread_argument
from pausepoint.console.cli.invocation import Invocation, command
from pausepoint.console.render.changes import changes
from pausepoint.console.render.document import PRINTED, Block, text
from pausepoint.console.render.history import HistoryTable
from pausepoint.console.render.lines import Line
from pausepoint.console.render.log import details, sentence
from pausepoint.console.review.history import HistoryRow, find_checkpoint, find_step, search, tree
from pausepoint.console.review.history import diff as compare
from pausepoint.console.review.log import search_log
from pausepoint.console.review.requests import Place
from pausepoint.console.review.steps import summarize
from pausepoint.console.text import local_time
from pausepoint.engine.checkpoint.threads import Decision

T = TypeVar("T")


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
        table = HistoryTable(rows, summaries, thread.checkpoint_id, printed=True)
        terminal.lines(table.lines(terminal.width))

    with terminal.working("Reading the history"):
        rows = matching(query) if query else tree(backend.history(thread.thread_id))
        _list(invocation, rows, document, show, "No checkpoint matches.")


@command("log --since 30d --by kim --csv", "limit", "json")
@completion.optional_thread_argument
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


@command("diff article-1 --step 3", "json")
@thread_argument
@click.argument("ids", metavar="[A] [B]", nargs=-1, shell_complete=completion.checkpoint_ids)
@click.option(
    "--step", "steps", type=int, multiple=True, metavar="N", help="In place of A or B: a step."
)
def diff(
    invocation: Invocation, thread_id: str, ids: tuple[str, ...], steps: tuple[int, ...]
) -> None:
    """Show what checkpoint A changed, or what differs from A to B.

    A is the latest checkpoint if it is left out.
    """
    if len(ids) + len(steps) > 2:
        raise click.UsageError("Name at most two checkpoints.")
    backend, terminal = invocation.to_read(), invocation.terminal
    view = invocation.view(thread_id)
    entries = [find_checkpoint(backend, view.thread_id, each) for each in ids]
    entries += [find_step(backend, view.thread_id, each) for each in steps]
    states = [backend.get_state(view.thread_id, Place(each.ns, each.id)) for each in entries]
    *before, after = states or [view.head]
    found = compare(backend, view.thread_id, after, *before)
    if invocation.flags.json:
        terminal.json_list(map(documents.change, found))
    elif found:
        terminal.print(changes(found))
    else:
        terminal.remark("No value differs.")


def _log_page(entries: Iterable[Decision], values: bool) -> Iterator[Block]:
    for each in entries:
        where: Line = [(f"{local_time(each.at)}  ", "dim"), (f"{each.thread_id}  ", "key")]
        yield text(*where, *sentence(each))
        if values:
            yield from details(each, PRINTED)


def _list(
    invocation: Invocation,
    items: Iterator[T],
    document: Callable[[T], documents.Document],
    show: Callable[[list[T]], None],
    if_empty: str,
) -> None:
    terminal, first = invocation.terminal, islice(items, invocation.limit)
    if invocation.flags.json:
        terminal.json_list(map(document, first))
    elif found := list(first):
        show(found)
        if not invocation.flags.limit and next(items, None):
            terminal.say(f"These are the newest {len(found)}; --limit lists more.", "dim")
    else:
        terminal.remark(if_empty)
