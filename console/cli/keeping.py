"""The commands that move threads in and out of a database, or remove them from it."""

from __future__ import annotations

import time
from datetime import timedelta
from pathlib import Path
from typing import Final

import click

from pausepoint.console.cli.arguments import COUNT, DURATION, FILE, NAME
from pausepoint.console.cli.completion import thread_argument
from pausepoint.console.cli.invocation import Invocation, command
from pausepoint.console.cli.selection import checkpoint_options, chosen_place
from pausepoint.console.project.settings import Settings
from pausepoint.console.render.document import text
from pausepoint.console.text import count
from pausepoint.engine.checkpoint.threads import Pruned
from pausepoint.engine.errors import StorageError

_NAMED: Final = 20


@command("export article-1 article-1.pausepoint", "json")
@thread_argument
@click.argument("file", type=FILE)
def export(invocation: Invocation, thread_id: str, file: Path) -> None:
    """Write a thread, with its history and its log, to a file."""
    admin = invocation.to_read().admin()
    thread_id = invocation.thread_id(thread_id)
    with invocation.terminal.working(f"Writing {file}"):
        admin.export_thread(thread_id, file)
    invocation.result(
        {"thread_id": thread_id, "file": str(file)}, f"Wrote thread {thread_id!r} to {file}."
    )


@command("import article-1.pausepoint --db local.db", "json", name="import")
@click.argument("file", type=FILE)
@click.option("--to", type=NAME, metavar="THREAD", help="Its id here. Default: the one it had.")
def import_(invocation: Invocation, file: Path, to: str | None) -> None:
    """Read an exported thread. It runs nothing, and replaces no thread."""
    from pausepoint.console.cli import pages

    if not file.is_file():  # Found out first, so that a slip makes no database.
        raise click.UsageError(f"There is no file {file}.")
    # Graphs are loaded only where they decide which database is meant.
    backend = invocation.open(create=True, code=Settings(invocation.options.db).db is None)
    with invocation.terminal.working(f"Reading {file}"):
        thread_id = backend.admin().import_thread(file, to)
    pages.report(invocation, backend.get_thread(thread_id))


@command("make-test invoice-9 > test_invoice.py", "json")
@thread_argument
@checkpoint_options("The step that led to this checkpoint. Default: the last, or the failed one.")
def make_test(invocation: Invocation, thread_id: str) -> None:
    """Print a pytest file that runs one step on its recorded input.

    It compares the result with the recorded one. For a failed step, it fails until the node is
    fixed.
    """
    backend = invocation.to_read()
    view = invocation.view(thread_id)
    with invocation.terminal.working("Loading the graphs"):
        source = backend.admin().make_test(view.thread_id, chosen_place(invocation, view))
    if invocation.flags.json:
        invocation.terminal.json({"thread_id": view.thread_id, "source": source})
    else:
        invocation.terminal.text(source)


@command("prune --older-than 30d", "dry_run", "yes", "json")
@click.option("--older-than", type=DURATION, help="Only threads idle this long, such as 30d.")
@click.option(
    "--keep-last", type=COUNT, metavar="N", help="Keep each thread, with its last N checkpoints."
)
def prune(invocation: Invocation, older_than: timedelta | None, keep_last: int | None) -> None:
    """Delete or shorten done and rejected threads, to free space."""
    admin, terminal, flags = invocation.open().admin(), invocation.terminal, invocation.flags

    def pruned(dry: bool) -> Pruned:
        with terminal.working("Looking for finished threads"):
            return admin.prune(
                older_than=older_than,
                keep_last=keep_last,
                dry_run=dry,
                progress=lambda done, total: terminal.progress(f"Thread {done:,} of {total:,}"),
            )

    previewed = time.monotonic()
    found = pruned(dry=flags.dry_run or not flags.yes)
    if not (flags.dry_run or flags.yes) and (found.deleted or found.trimmed):
        invocation.confirm([text((_said(found, done=False), ""))], "Go ahead?")
        # A thread that finished while the person was reading was not in the preview.
        older_than = (older_than or timedelta()) + timedelta(seconds=time.monotonic() - previewed)
        found = pruned(dry=False)
    invocation.result(found._asdict(), _said(found, done=not flags.dry_run))


@command("delete article-1", "expect", "yes", "json")
@thread_argument
def delete(invocation: Invocation, thread_id: str) -> None:
    """Delete a thread. Its log entries stay, without their values."""
    backend, flags = invocation.open(), invocation.flags
    admin, revision = backend.admin(), flags.expect
    admin.require_removable()
    thread_id = invocation.thread_id(thread_id)
    if revision or not flags.yes:
        from pausepoint.console.cli import pages

        try:
            view = invocation.view(thread_id)
            about, revision = pages.title(view), view.revision
        except StorageError as error:
            about = text((str(error), ""))
        invocation.confirm([about], f"Delete thread {thread_id!r} and all its checkpoints?")
    admin.delete(thread_id, revision)
    invocation.result({"deleted": [thread_id]}, f"Deleted thread {thread_id!r}.")


def _said(found: Pruned, *, done: bool) -> str:
    threads = found.deleted or found.trimmed
    if not threads:
        return "There is nothing to prune."
    verbs = ("Would delete", "Deleted") if found.deleted else ("Would shorten", "Shortened")
    more = f" and {len(threads) - _NAMED:,} more" if len(threads) > _NAMED else ""
    return (
        f"{verbs[done]} {count(len(threads), 'thread')} "
        f"({count(found.checkpoints, 'checkpoint')}): {', '.join(threads[:_NAMED])}{more}."
    )
