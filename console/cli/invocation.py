"""What all commands share: their common options, their exit codes and the way to the desk."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from contextlib import ExitStack
from enum import IntEnum
from typing import Any

import click

from pausepoint.console.cli import documents, pages
from pausepoint.console.cli.arguments import JSON_OBJECT, NAME
from pausepoint.console.cli.terminal import Line, Terminal
from pausepoint.console.desk import Desk, DeskError, Indexing, PausepointError, Review
from pausepoint.console.project import Options, open_desk


class Exit(IntEnum):
    OK = 0
    FAILED = 1
    BAD_INPUT = 2
    PAUSED = 3
    CONFLICT = 4
    INTERRUPTED = 130
    PIPE_CLOSED = 141


class Invocation:
    """One call of the command, from its options to the closing of its database."""

    def __init__(self) -> None:
        self.options = Options()
        self.terminal = Terminal()
        self.closing = ExitStack()

    def open(self, *, create: bool = False) -> Desk:
        with self.terminal.working("Opening the database"):
            return self.closing.enter_context(open_desk(self.options, create=create))

    def to_read(self) -> Desk:
        """A desk with no graph imported, except that LangGraph's statuses depend on the graphs."""
        desk = self.open()
        if isinstance(desk.reader, Indexing):
            try:
                self.load_graphs(desk)
            except PausepointError as error:
                self.terminal.tell([(f"{error} Reading without it.", "dim")])
        return desk

    def to_act(self, *, create: bool = False) -> Desk:
        desk = self.open(create=create)
        desk.require_writable()
        self.load_graphs(desk)
        return desk

    def load_graphs(self, desk: Desk) -> None:
        with self.terminal.working("Loading the graphs"):
            desk.graphs.load()

    def index(self, desk: Desk) -> None:
        """Wait until the status of every thread is known."""
        with self.terminal.working("Reading threads"):
            while reached := desk.catch_up(0.1):
                done, total = reached
                self.terminal.progress(
                    f"Reading threads: {done:,}" + f" of {total:,}" * bool(total)
                )

    def report(self, review: Review, *, as_json: bool) -> None:
        """Say how a thread stands after a change."""
        if as_json:
            self.terminal.json(documents.thread(review, review.head))
        else:
            self.terminal.print(pages.situation(review))

    def confirm(self, preview: Iterable[Line], question: str, *, yes: bool) -> None:
        """Return only on --yes, or once a person has seen the preview and agreed."""
        if yes:
            return
        self.terminal.tell(*preview)
        if not self.terminal.interactive:
            raise DeskError(f"{question} Pass --yes to agree. Nothing was changed.")
        if not self.terminal.confirm(question):
            raise DeskError("You did not agree, so nothing was changed.")


def _keep(context: click.Context, option: click.Parameter, value: Any) -> None:
    """Options count the same before and after the command's name."""
    options = context.find_root().ensure_object(Invocation).options
    if option.name == "graphs":
        options.graphs += value or ()
    elif value is not None and value is not False:
        setattr(options, str(option.name), value)


def common_options() -> list[click.Parameter]:
    def option(*names: str, **settings: Any) -> click.Option:
        return click.Option(names, callback=_keep, expose_value=False, **settings)

    return [
        option("--db", type=click.Path(readable=False), metavar="PATH|URL", help="The database."),
        option(
            "--graph",
            "graphs",
            type=click.Path(readable=False),
            multiple=True,
            metavar="TARGET",
            help="file.py:name or package.module:name. Repeatable.",
        ),
        option("--demo", is_flag=True, help="Use the demo's database and graphs."),
        option("--read-only", is_flag=True, help="Refuse every change."),
        option("--reviewer", type=NAME, help="The name in the log. Default: your login name."),
        option("--config", type=JSON_OBJECT, help="Configurable values that were not stored."),
        option("--context", type=JSON_OBJECT, help="The run's context, which is never stored."),
    ]


class Command(click.Command):
    """A command that takes the common options, and lists them apart from its own."""

    def __init__(self, *args: Any, **settings: Any) -> None:
        super().__init__(*args, **settings)
        self._common = common_options()
        self.params += self._common

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        taken = (each for each in self.get_params(ctx) if isinstance(each, click.Option))
        own = [each for each in taken if each not in self._common]
        for title, options in (("Options", own), ("Options of every command", self._common)):
            with formatter.section(title):
                formatter.write_dl([row for each in options if (row := each.get_help_record(ctx))])


def command(name: str | None = None) -> Callable[[Callable[..., Exit | None]], click.Command]:
    """Make a command of a function that takes the `Invocation` first and returns its exit code."""

    def decorate(function: Callable[..., Exit | None]) -> click.Command:
        made = click.command(name, cls=Command)(function)

        @click.pass_obj
        def call(invocation: Invocation, /, **arguments: Any) -> Exit | None:
            invocation.terminal.reserve_stdout()
            return function(invocation, **arguments)

        made.callback = call
        return made

    return decorate
