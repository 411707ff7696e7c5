"""The command that shows one thread."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import chain

import click

from pausepoint.console.cli import completion, documents, pages
from pausepoint.console.cli.arguments import PATH
from pausepoint.console.cli.completion import thread_argument
from pausepoint.console.cli.invocation import Invocation, command
from pausepoint.console.cli.selection import (
    checkpoint_options,
    chosen_place,
    resolve,
    state_at,
    subgraph_option,
)
from pausepoint.console.render import state, status, thread
from pausepoint.console.render.document import PRINTED, Block, text
from pausepoint.console.review import history
from pausepoint.console.review.background import read_background, waiting_states
from pausepoint.console.review.drafts import Draft
from pausepoint.console.review.errors import RequestError
from pausepoint.console.review.values import Path, path_text, to_json, value_at
from pausepoint.console.review.views import State, ThreadView
from pausepoint.engine.checkpoint.threads import TEXT_DEFAULT
from pausepoint.engine.constants import MISSING
from pausepoint.engine.errors import suggest


@command("show article-1 --key draft", "json")
@thread_argument
@checkpoint_options("Show this checkpoint, not the latest.")
@subgraph_option
@click.option(
    "--key",
    type=PATH,
    shell_complete=completion.keys,
    help="Print only this value, such as draft or messages[-1].content.",
)
@click.option("--channels", is_flag=True, help="Add kinds, reducers and internal channels.")
def show(invocation: Invocation, thread_id: str, key: Path | None, channels: bool) -> None:
    """Show what a thread waits to do, and its state."""
    invocation.to_read()
    view = invocation.view(thread_id)
    if not key and _lacks_a_default(view):
        invocation.try_graphs()
        view = invocation.view(thread_id)
    shown = state_at(invocation, view, chosen_place(invocation, view))
    if key:
        _show_value(invocation, shown, resolve(key, shown))
    elif invocation.flags.json:
        invocation.terminal.json(documents.thread(view, shown))
    else:
        invocation.terminal.print(_page(invocation, view, shown, channels))


def _lacks_a_default(view: ThreadView) -> bool:
    """Whether a node would get a default that is text, which only the graph's code can tell."""
    defaults = (each.default for held in (view.head, *view.held) for each in held.channels)
    return any(TEXT_DEFAULT in default for default in defaults if default)


def _page(
    invocation: Invocation, view: ThreadView, shown: State, channels: bool
) -> Iterator[Block]:
    backend = invocation.backend

    def state_page(each: State) -> Iterable[Block]:
        if not channels:
            return pages.state_page(each)
        writers = history.last_writes(backend, view.thread_id, each)
        return chain(
            pages.state_heading(each), state.channels(each, PRINTED, writers, internal=True)
        )

    yield pages.title(view)
    if shown is not view.head:
        if shown.tasks:
            following = status.tally(task.node for task in shown.tasks)
            yield text(("Next from that checkpoint: ", ""), (following, "key bold"))
        yield from state_page(shown)
        return
    background = read_background(backend, view)
    yield from thread.situation(view, background, PRINTED)
    yield from thread.edits(background)
    for each in (shown, *waiting_states(backend, view)):
        yield from state_page(each)
    if channels:
        yield from (text((sentence, "dim")) for sentence in backend.source.lacks)
    yield from pages.next_command(invocation, view)


def _show_value(invocation: Invocation, shown: State, path: Path) -> None:
    terminal = invocation.terminal
    if (value := value_at(shown.values, path)) is MISSING:
        hint = "" if path[0] in shown.values else suggest(path[0], shown.values)
        raise RequestError(f"The state has no {path_text(path)}. {hint}".strip())
    plain = to_json(value)
    if invocation.flags.json or type(plain) is not str:
        return terminal.json(plain)
    if (draft := Draft.of(plain)).is_json:
        terminal.remark("Hidden characters are spelled out here. --json gives the exact text.")
    return terminal.text(plain if draft.is_json else draft.text)
