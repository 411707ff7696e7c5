"""The commands that change nothing."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice
from typing import Any, Final, TypeVar

import click

from pausepoint.console.cli import completion, documents, layout, pages
from pausepoint.console.cli.arguments import NAME, PATH, json_option, limit_option
from pausepoint.console.cli.completion import thread_argument
from pausepoint.console.cli.invocation import Invocation, command
from pausepoint.console.cli.selection import checkpoint_option, frame_of, resolve, subgraph_option
from pausepoint.console.cli.terminal import Line, Terminal
from pausepoint.console.desk import (
    INBOX_ORDER,
    MISSING,
    Decision,
    Desk,
    DeskError,
    Draft,
    Frame,
    HistoryRow,
    Path,
    parse_filter,
    parse_status,
    path_text,
    suggest,
    to_json,
    value_at,
)

T = TypeVar("T")

_SCREENFUL: Final = 100
_LOG_PAGE: Final = 200


@command()
@click.argument("words", metavar="[FILTER]...", nargs=-1)
@click.option(
    "--status",
    "statuses",
    type=NAME,
    multiple=True,
    metavar="S",
    shell_complete=completion.statuses,
    help=f"Repeatable: {', '.join(INBOX_ORDER)}.",
)
@limit_option
@json_option
def threads(
    invocation: Invocation,
    words: tuple[str, ...],
    statuses: tuple[str, ...],
    limit: int | None,
    as_json: bool,
) -> None:
    """List threads, those that need a person first.

    FILTER is status:S, node:NODE, graph:NAME, or text in the id or the summary.
    """
    query = parse_filter(" ".join(words))
    wanted = [parse_status(each) for given in statuses for each in given.split(",")]
    query = query._replace(statuses=(*query.statuses, *wanted))
    desk, terminal = invocation.to_read(), invocation.terminal
    invocation.index(desk)
    if as_json:
        return terminal.json_list(map(documents.row, desk.reader.list_threads(query, limit=limit)))
    rows = desk.reader.list_threads(query, limit=limit or (terminal.width and _SCREENFUL))
    if not rows:
        advice = (
            "Name another with --db, start one with `pausepoint run`, or try `pausepoint demo`."
        )
        said = "No thread matches." if any(query) else f"{desk.label} has no threads. {advice}"
        return terminal.tell([said])
    terminal.print(pages.inbox(rows, terminal.width))
    if terminal.width:
        counts = desk.reader.count_threads(query)
        tally = " · ".join(f"{counts[each]:,} {each}" for each in INBOX_ORDER if counts.get(each))
        more = f". These are the first {len(rows):,}; --limit lists more."
        terminal.print([(), [(tally + more * (len(rows) < sum(counts.values())), "dim")]])
    return None


@command()
@thread_argument
@checkpoint_option("Show this checkpoint, not the latest.")
@subgraph_option
@click.option(
    "--key",
    type=PATH,
    shell_complete=completion.keys,
    help="Print only this value, such as draft or messages[-1].content.",
)
@click.option("--channels", is_flag=True, help="Add kinds, reducers and internal channels.")
@json_option
def show(
    invocation: Invocation,
    thread_id: str,
    checkpoint: str | None,
    subgraph: str | None,
    key: Path | None,
    channels: bool,
    as_json: bool,
) -> None:
    """Show why a thread has stopped, and its state."""
    desk, terminal = invocation.to_read(), invocation.terminal
    review = desk.review(thread_id)
    frame = frame_of(desk, review, checkpoint, subgraph)
    if key:
        return _show_value(terminal, frame, resolve(key, frame), as_json)
    if as_json:
        return terminal.json(documents.thread(review, frame))
    if frame is not review.head:
        state = pages.state(desk, review, frame, internal=channels)
        return terminal.print(chain([pages.headline(review)], state))
    frames = [frame, *desk.waiting_frames(review)]
    return terminal.print(
        chain(
            pages.situation(review, desk.background(review)),
            *(pages.state(desk, review, each, internal=channels) for each in frames),
            pages.next_command(desk, review, invocation.options),
        )
    )


@command()
@thread_argument
@click.option(
    "--search",
    type=NAME,
    metavar="QUERY",
    help="node:NODE, key:KEY, step:N, or text in what a step wrote.",
)
@limit_option
@json_option
def history(
    invocation: Invocation, thread_id: str, search: str | None, limit: int | None, as_json: bool
) -> None:
    """List a thread's checkpoints as a tree, newest first."""
    desk, terminal = invocation.to_read(), invocation.terminal
    rows = desk.history(thread_id)

    def matching(query: str) -> Iterator[HistoryRow]:
        for number, row in enumerate(desk.search(thread_id, query)):
            terminal.progress(f"Searched {number:,} checkpoints")
            if row:
                yield row

    with terminal.working("Reading the history"):
        _list(
            invocation,
            matching(search) if search else rows,
            limit,
            documents.checkpoint if as_json else None,
            lambda found: pages.history(found, terminal.width),
            "No checkpoint matches.",
        )


@command()
@thread_argument
@click.argument("first", metavar="[A]", required=False, shell_complete=completion.checkpoint_ids)
@click.argument("second", metavar="[B]", required=False, shell_complete=completion.checkpoint_ids)
@json_option
def diff(
    invocation: Invocation, thread_id: str, first: str | None, second: str | None, as_json: bool
) -> None:
    """Show what checkpoint A changed, or what differs from A to B.

    A is the latest checkpoint if it is left out.
    """
    desk, terminal = invocation.to_read(), invocation.terminal
    review = desk.review(thread_id)
    frame = frame_of(desk, review, first, None)
    if second is None:
        found = desk.diff(review, frame)
    else:
        found = desk.diff(review, desk.find_frame(review, second), frame)
    if as_json:
        terminal.json_list(map(documents.change, found))
    elif found:
        terminal.print(layout.changes(found))
    else:
        terminal.tell(["No value differs."])


@command()
@click.argument(
    "thread_id", metavar="[THREAD]", required=False, shell_complete=completion.thread_ids
)
@click.option("--values", is_flag=True, help="Add each edit's diff and each answer.")
@limit_option
@json_option
def log(
    invocation: Invocation, thread_id: str | None, values: bool, limit: int | None, as_json: bool
) -> None:
    """List who decided what, newest first."""
    desk = invocation.open()
    # The log outlives a deleted thread, so only an id that it lacks too is unknown.
    if thread_id is not None and not desk.reader.list_decisions(thread_id, limit=1, values=False):
        desk.review(thread_id)
    _list(
        invocation,
        _decisions(desk, thread_id, values or as_json),
        limit,
        documents.decision if as_json else None,
        lambda found: pages.log(found, values=values),
        "Nothing has been decided yet.",
    )


@command()
@click.argument(
    "thread_id", metavar="[THREAD]", required=False, shell_complete=completion.thread_ids
)
@click.option("--name", type=NAME, help="Without THREAD: which of the loaded graphs.")
@json_option
def graph(invocation: Invocation, thread_id: str | None, name: str | None, as_json: bool) -> None:
    """Draw a thread's graph, or a loaded one."""
    if thread_id is not None and name:
        raise click.UsageError("Give THREAD or --name, not both.")
    desk, terminal = invocation.to_read(), invocation.terminal
    review = None if thread_id is None else desk.review(thread_id)
    shape = desk.shape(review) if review else desk.graphs.named(name).shape
    if as_json:
        return terminal.json(shape)
    return terminal.print(pages.drawing(shape, desk.route(review) if review else None))


def _show_value(terminal: Terminal, frame: Frame, path: Path, as_json: bool) -> None:
    if (value := value_at(frame.values, path)) is MISSING:
        hint = "" if path[0] in frame.values else suggest(path[0], frame.values)
        raise DeskError(f"The state has no {path_text(path)}. {hint}".strip())
    plain = to_json(value)
    if as_json or type(plain) is not str:
        return terminal.json(plain)
    if (draft := Draft.of(plain)).is_json:
        terminal.tell(["Hidden characters are spelled out here. --json gives the exact text."])
    return terminal.text(plain if draft.is_json else draft.text)


def _decisions(desk: Desk, thread_id: str | None, values: bool) -> Iterator[Decision]:
    before = None
    while page := desk.reader.list_decisions(
        thread_id, before=before, limit=_LOG_PAGE, values=values
    ):
        yield from page
        before = page[-1].number


def _list(
    invocation: Invocation,
    items: Iterator[T],
    limit: int | None,
    document: Callable[[T], Any] | None,
    page: Callable[[list[T]], Iterable[Line]],
    if_empty: str,
) -> None:
    """Print JSON or a page. Without a limit, a terminal gets a screenful and a pipe gets all."""
    terminal = invocation.terminal
    if document:
        return terminal.json_list(map(document, islice(items, limit)))
    found = list(islice(items, limit or (terminal.width and _SCREENFUL)))
    if not found:
        return terminal.tell([if_empty])
    terminal.print(page(found))
    if not limit and next(items, None):
        terminal.print([[(f"These are the newest {len(found)}; --limit lists more.", "dim")]])
    return None
