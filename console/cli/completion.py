"""Shell completion. It reads the database and never imports a graph."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from itertools import islice
from typing import TYPE_CHECKING, Final

import click

from pausepoint.console.cli.invocation import COMPLETION_VARIABLE, Invocation, command
from pausepoint.console.project import open_backend
from pausepoint.console.review import inbox
from pausepoint.console.review.backend import Backend
from pausepoint.console.review.deciding import node_names
from pausepoint.console.review.views import ThreadView
from pausepoint.console.text import visible
from pausepoint.engine.checkpoint.threads import INBOX_ORDER, ThreadQuery
from pausepoint.engine.errors import PausepointError

if TYPE_CHECKING:
    from click.shell_completion import CompletionItem

_MOST: Final = 200

Offers = Iterable[tuple[str, str]]
"""Words, each with a hint."""
Completer = Callable[[click.Context, click.Parameter, str], "list[CompletionItem]"]


def _from_backend(offer: Callable[[Backend, click.Context, str], Offers]) -> Completer:
    def complete(context: click.Context, _: click.Parameter, typed: str) -> list[CompletionItem]:
        from click.shell_completion import CompletionItem

        options = context.find_root().ensure_object(Invocation).options._replace(read_only=True)
        try:
            with open_backend(options, code=False) as backend:
                fitting = (
                    CompletionItem(word, help=visible(hint, one_line=True))
                    for word, hint in offer(backend, context, typed)
                    if word.startswith(typed) and _is_plain(word)
                )
                return list(islice(fitting, _MOST))
        except PausepointError:
            return []

    return complete


def _from_thread(offer: Callable[[Backend, ThreadView], Offers]) -> Completer:
    def offers(backend: Backend, context: click.Context, _: str) -> Offers:
        # While an option still waits for its value, click leaves the arguments unassigned.
        named = [context.params.get("thread_id"), *(context.params.get("thread_ids") or ())]
        thread_id = next(filter(None, (*named, *context.args)), None)
        return (
            offer(backend, backend.get_thread(inbox.find_thread(backend, thread_id)))
            if thread_id
            else ()
        )

    return _from_backend(offers)


def _is_plain(word: str) -> bool:
    """Bash puts a completion on the command line unquoted, where `$(...)` would run."""
    return all(letter.isalnum() or letter in "-_.:/@+%" for letter in word)


@_from_backend
def thread_ids(backend: Backend, _: click.Context, typed: str) -> Offers:
    backend.poll(0.3)
    rows = backend.list_threads(ThreadQuery(text=typed or None), limit=10 * _MOST)
    return ((row.thread_id, f"{row.status} {row.summary}") for row in rows)


@_from_thread
def checkpoint_ids(backend: Backend, view: ThreadView) -> Offers:
    entries = backend.history(view.thread_id)
    return ((entry.id, f"step {entry.step} {' '.join(entry.nodes)}") for entry in entries)


@_from_thread
def question_ids(_: Backend, view: ThreadView) -> Offers:
    return ((question.id, " › ".join(question.path)) for question in view.open)


@_from_thread
def nodes(_: Backend, view: ThreadView) -> Offers:
    shape = view.thread.shape
    return ((node, "") for node in (node_names(shape) if shape else sorted(view.nodes)))


@_from_thread
def keys(_: Backend, view: ThreadView) -> Offers:
    return ((key, "") for key in view.head.values)


@_from_backend
def filter_terms(backend: Backend, _: click.Context, typed: str) -> Offers:
    return ((term, "") for term in inbox.filter_terms(backend))


def statuses(_: click.Context, __: click.Parameter, typed: str) -> list[str]:
    return [status for status in INBOX_ORDER if status.startswith(typed)]


thread_argument = click.argument("thread_id", metavar="THREAD", shell_complete=thread_ids)
optional_thread_argument = click.argument(
    "thread_id", metavar="[THREAD]", required=False, shell_complete=thread_ids
)


@command("completion bash")
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"], case_sensitive=False))
def completion(invocation: Invocation, shell: str) -> None:
    """Print the script that makes a shell complete commands and ids.

    For bash, add this to ~/.bashrc: eval "$(pausepoint completion bash)"
    """
    from click.shell_completion import get_completion_class

    script = get_completion_class(shell)
    assert script is not None
    root = click.get_current_context().find_root().command
    invocation.terminal.text(script(root, {}, "pausepoint", COMPLETION_VARIABLE).source())
