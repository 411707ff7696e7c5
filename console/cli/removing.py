"""The commands that remove stored runs. Both preview and ask."""

from __future__ import annotations

import time
from datetime import timedelta
from typing import Final

import click

from pausepoint.console.cli import pages
from pausepoint.console.cli.arguments import (
    COUNT,
    DURATION,
    dry_run_option,
    expect_option,
    json_option,
    yes_option,
)
from pausepoint.console.cli.completion import thread_argument
from pausepoint.console.cli.invocation import Invocation, command
from pausepoint.console.cli.terminal import Line
from pausepoint.console.desk import Pruned, StorageError
from pausepoint.console.text import count

_NAMED: Final = 20


@command()
@click.option("--older-than", type=DURATION, help="Only threads idle this long, such as 30d.")
@click.option(
    "--keep-last", type=COUNT, metavar="N", help="Keep each thread, with its last N checkpoints."
)
@dry_run_option
@yes_option
@json_option
def prune(
    invocation: Invocation,
    older_than: timedelta | None,
    keep_last: int | None,
    dry_run: bool,
    yes: bool,
    as_json: bool,
) -> None:
    """Delete or shorten done and rejected threads, to free space."""
    desk, terminal = invocation.open(), invocation.terminal

    def pruned(dry: bool) -> Pruned:
        with terminal.working("Looking for finished threads"):
            return desk.prune(
                older_than=older_than,
                keep_last=keep_last,
                dry_run=dry,
                progress=lambda done, total: terminal.progress(f"Thread {done:,} of {total:,}"),
            )

    previewed = time.monotonic()
    found = pruned(dry=dry_run or not yes)
    if not (dry_run or yes) and (found.deleted or found.trimmed):
        invocation.confirm([[_said(found, done=False)]], "Go ahead?", yes=False)
        # A thread that finished while the person was reading was not in the preview.
        older_than = (older_than or timedelta()) + timedelta(seconds=time.monotonic() - previewed)
        found = pruned(dry=False)
    if as_json:
        terminal.json(found._asdict())
    else:
        terminal.print([[_said(found, done=not dry_run)]])


@command()
@thread_argument
@expect_option
@yes_option
@json_option
def delete(
    invocation: Invocation, thread_id: str, expect: str | None, yes: bool, as_json: bool
) -> None:
    """Delete a thread. Its log entries stay, without their values."""
    desk, terminal = invocation.open(), invocation.terminal
    desk.require_removable()
    if expect or not yes:
        about: Line
        try:
            review = desk.review(thread_id, expect)
            about, expect = pages.headline(review), review.revision
        except StorageError as error:
            about = [str(error)]
        question = f"Delete thread {thread_id!r} and all its checkpoints?"
        invocation.confirm([about], question, yes=yes)
    desk.delete(thread_id, expect or None)
    if as_json:
        terminal.json({"deleted": [thread_id]})
    else:
        terminal.print([[f"Deleted thread {thread_id!r}."]])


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
