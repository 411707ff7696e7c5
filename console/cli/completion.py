"""Shell completion. It reads the database and never imports a graph."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import replace
from itertools import islice
from typing import TYPE_CHECKING, Final

import click

from pausepoint.console.cli.invocation import Invocation, command
from pausepoint.console.desk import INBOX_ORDER, Desk, PausepointError, Review, ThreadQuery
from pausepoint.console.project import open_desk
from pausepoint.console.text import visible

if TYPE_CHECKING:
    from click.shell_completion import CompletionItem

VARIABLE: Final = "_PAUSEPOINT_COMPLETE"
_MOST: Final = 200

Offers = Iterable[tuple[str, str]]
"""Words, each with a hint."""
Completer = Callable[[click.Context, click.Parameter, str], "list[CompletionItem]"]


def _from_desk(offer: Callable[[Desk, click.Context, str], Offers]) -> Completer:
    def complete(context: click.Context, _: click.Parameter, typed: str) -> list[CompletionItem]:
        from click.shell_completion import CompletionItem

        options = replace(context.find_root().ensure_object(Invocation).options, read_only=True)
        try:
            with open_desk(options, code=False) as desk:
                fitting = (
                    CompletionItem(word, help=visible(hint, one_line=True))
                    for word, hint in offer(desk, context, typed)
                    if word.startswith(typed) and _is_plain(word)
                )
                return list(islice(fitting, _MOST))
        except PausepointError:
            return []

    return complete


def _from_thread(offer: Callable[[Desk, Review], Offers]) -> Completer:
    def offers(desk: Desk, context: click.Context, _: str) -> Offers:
        # While an option still waits for its value, click leaves the arguments unassigned.
        named = [context.params.get("thread_id"), *(context.params.get("thread_ids") or ())]
        thread_id = next(filter(None, (*named, *context.args)), None)
        return offer(desk, desk.review(thread_id)) if thread_id else ()

    return _from_desk(offers)


def _is_plain(word: str) -> bool:
    """Bash puts a completion on the command line unquoted, where `$(...)` would run."""
    return all(letter.isalnum() or letter in "-_.:/@+%" for letter in word)


@_from_desk
def thread_ids(desk: Desk, _: click.Context, typed: str) -> Offers:
    desk.catch_up(0.3)
    rows = desk.reader.list_threads(ThreadQuery(text=typed or None), limit=10 * _MOST)
    return ((row.thread_id, f"{row.status} {row.summary}") for row in rows)


@_from_thread
def checkpoint_ids(desk: Desk, review: Review) -> Offers:
    entries = (row.entry for row in desk.history(review.thread_id))
    return ((entry.id, f"step {entry.step} {' '.join(entry.nodes)}") for entry in entries)


@_from_thread
def question_ids(_: Desk, review: Review) -> Offers:
    return ((ask.id, " › ".join(ask.path)) for ask in review.open)


@_from_thread
def nodes(_: Desk, review: Review) -> Offers:
    shape = review.thread.shape
    return ((node, "") for node in (shape["nodes"] if shape else sorted(review.nodes)))


@_from_thread
def keys(_: Desk, review: Review) -> Offers:
    return ((key, "") for key in review.head.values)


def statuses(_: click.Context, __: click.Parameter, typed: str) -> list[str]:
    return [status for status in INBOX_ORDER if status.startswith(typed)]


thread_argument = click.argument("thread_id", metavar="THREAD", shell_complete=thread_ids)


@command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"], case_sensitive=False))
def completion(invocation: Invocation, shell: str) -> None:
    """Print the script that makes a shell complete commands and ids.

    For bash, add this to ~/.bashrc: eval "$(pausepoint completion bash)"
    """
    from click.shell_completion import get_completion_class

    script = get_completion_class(shell)
    assert script is not None
    root = click.get_current_context().find_root().command
    invocation.terminal.text(script(root, {}, "pausepoint", VARIABLE).source())
