"""What all commands share: their options, their exit codes and the way to the backend."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from enum import IntEnum
from typing import Any, Final

import click

from pausepoint.console import startup
from pausepoint.console.cli.arguments import COUNT, JSON_OBJECT, NAME
from pausepoint.console.cli.terminal import Terminal
from pausepoint.console.project import Options, SettingsError, open_backend
from pausepoint.console.project.settings import Settings
from pausepoint.console.render.document import Block, lines_of
from pausepoint.console.render.lines import UNLIMITED
from pausepoint.console.review.backend import Backend, Receipt
from pausepoint.console.review.deciding import opened_read_only, stale
from pausepoint.console.review.errors import ConfirmationNeededError, RequestError
from pausepoint.console.review.inbox import POLL_SECONDS, catch_up, find_thread, is_at_work
from pausepoint.console.review.requests import Action, Request
from pausepoint.console.review.views import ThreadView
from pausepoint.engine.errors import ConflictError, PausepointError, UnknownThreadError

COMPLETION_VARIABLE: Final = "_PAUSEPOINT_COMPLETE"
_SCREENFUL: Final = 100


class Exit(IntEnum):
    OK = 0
    FAILED = 1
    BAD_INPUT = 2
    PAUSED = 3
    CONFLICT = 4
    INTERRUPTED = 130
    PIPE_CLOSED = 141

    @classmethod
    def of(cls, refusal: Exception) -> Exit:
        return cls.CONFLICT if isinstance(refusal, ConflictError) else cls.BAD_INPUT


class Flags:
    """The options that several commands take, each with one meaning."""

    json: bool = False
    limit: int | None = None
    expect: str | None = None
    note: str | None = None
    yes: bool = False
    dry_run: bool = False
    verbose: bool = False
    here: bool = False
    wait: bool = False
    as_graph: str | None = None
    checkpoint: str | None = None
    step: int | None = None
    subgraph: str | None = None


class Invocation:
    """One call of the command, from its options to the closing of its database."""

    backend: Backend
    """Set by `open`."""

    def __init__(self) -> None:
        self.options = Options()
        self.flags = Flags()
        self.terminal = Terminal()
        self.closing = ExitStack()

    @property
    def limit(self) -> int | None:
        """Without --limit, a terminal gets a screenful of text, and a pipe or JSON gets all."""
        gets_all = self.flags.json or self.terminal.is_piped
        return self.flags.limit or (None if gets_all else _SCREENFUL)

    def open(self, *, create: bool = False, code: bool = True) -> Backend:
        startup.load("pausepoint.console.project.local")
        with self.terminal.working("Opening the database"):
            self.backend = self.closing.enter_context(
                open_backend(self.options, create=create, code=code)
            )
        return self.backend

    def to_read(self) -> Backend:
        """This imports no graph, unless the source's statuses depend on the graphs."""
        if self.open().source.derives_statuses:
            self.try_graphs()
        return self.backend

    def to_act(self, *, create: bool = False) -> Backend:
        """The backend imports the graphs once it needs them, which it does not to queue."""
        if self.open(create=create).source.read_only:
            raise opened_read_only()
        self.closing.callback(self._cancel_runs)
        if self.backend.source.derives_statuses:
            self.try_graphs(quietly=True)
        return self.backend

    def try_graphs(self, *, quietly: bool = False) -> None:
        """Import the graphs for what they add to a view. A request that needs them says why not."""
        try:
            with self.terminal.working("Loading the graphs"):
                self.backend.graphs()
        except PausepointError as error:
            if not quietly:
                self.terminal.remark(f"{error} Reading without it.", "dim")

    def index(self) -> None:
        """Wait until the status of every thread is known."""

        def progress(done: int, total: int) -> None:
            self.terminal.progress(f"Reading threads: {done:,}" + f" of {total:,}" * bool(total))

        with self.terminal.working("Reading threads"):
            catch_up(self.backend, progress)

    def columns(self) -> dict[str, tuple[str, ...]]:
        """By graph, the fields that the project wants in the inbox."""
        if self.options.demo:
            return {}
        try:
            return Settings().columns
        except SettingsError as error:  # Options get past a broken file.
            self.terminal.remark(f"{error} Using the default columns.", "dim")
            return {}

    def why_empty(self) -> str:
        """If a local source has no threads, what it says about where they are."""
        backend = self.backend
        is_empty = backend.source.lacks and not backend.list_threads(limit=1)
        return (
            " ".join(backend.source.lacks) if is_empty and backend.poll().code != "remote" else ""
        )

    def thread_id(self, name: str) -> str:
        """`name` may be the short form of a UUID."""
        return find_thread(self.backend, name)

    def view(self, name: str, revision: str | None = None) -> ThreadView:
        """The thread, unless it has changed since `revision` or that of --expect."""
        try:
            view = self.backend.get_thread(self.thread_id(name))
        except UnknownThreadError as error:
            if hint := self.why_empty():
                error.add_note(hint)
            raise
        if (expected := revision or self.flags.expect) not in (None, view.revision):
            raise stale(self.backend, view.thread_id, expected)
        return view

    def request(self, thread_id: str, revision: str, action: Action) -> Request:
        flags = self.flags
        return Request(
            thread_id, action, revision, flags.note,
            confirmed=flags.yes, here=flags.here, as_graph=flags.as_graph,
        )  # fmt: skip

    def submit(self, view: ThreadView, action: Action) -> Receipt:
        """If the backend has a question first, it is put to the person."""
        request = self.request(view.thread_id, view.revision, action)
        try:
            with self.terminal.working(view.thread_id):
                return self.backend.submit(request)
        except ConfirmationNeededError as question:
            self.confirm((), str(question))
            return self.backend.submit(request._replace(confirmed=True))

    def result(self, document: Any, sentence: str) -> None:
        if self.flags.json:
            self.terminal.json(document)
        else:
            self.terminal.say(sentence)

    def confirm(self, preview: Iterable[Block], question: str) -> None:
        """Return only on --yes, or once a person has seen the preview and agreed."""
        if self.flags.yes:
            return
        self.terminal.tell(*lines_of(preview, UNLIMITED))
        if not self.terminal.interactive:
            raise RequestError(f"{question} Pass --yes to agree. Nothing was changed.")
        if not self.terminal.confirm(question):
            raise RequestError("You did not agree, so nothing was changed.")

    def _cancel_runs(self) -> None:
        """Cancel the runs that Ctrl-C has left going, so that they are stored as cancelled.

        A sync node cannot be stopped. Leaving before it returns would cut its work short.
        """
        backend = self.backend
        for run in [each for each in backend.runs.values() if each.cancelled or not each.finished]:
            run.cancel()
            try:
                run.wait(0.5)
                if is_at_work(backend, run):
                    self.terminal.remark(
                        "Cancelling once the running node returns. Ctrl-C again leaves now."
                    )
                while is_at_work(backend, run):
                    time.sleep(POLL_SECONDS)
            except KeyboardInterrupt:
                self.terminal.remark(f"Left thread {run.thread_id!r} in the middle of a node.")
                # A normal exit would wait for the threads that a node started.
                os._exit(Exit.INTERRUPTED)


def _keep(context: click.Context, option: click.Parameter, value: Any) -> None:
    """An option goes to the invocation, so it counts the same before and after a command's name."""
    invocation, name = context.find_root().ensure_object(Invocation), str(option.name)
    if value is None or value is False:
        return
    if name == "graphs":
        value = (*invocation.options.graphs, *value)
    if name in Options._fields:
        invocation.options = invocation.options._replace(**{name: value})
    else:
        setattr(invocation.flags, name, value)


def flag(*names: str, **settings: Any) -> Callable[[Any], Any]:
    """An option whose value goes to `Invocation.flags`."""
    return click.option(*names, callback=_keep, expose_value=False, **settings)


def _shared(*names: str, **settings: Any) -> click.Option:
    """The same, made once for all the commands that take it, since few of those will run."""
    return click.Option(names, callback=_keep, expose_value=False, **settings)


_FLAGS: Final = (
    _shared("--json", is_flag=True, help="Print JSON."),
    _shared("--limit", type=COUNT, metavar="N", help="List at most this many."),
    _shared(
        "--expect", type=NAME, metavar="REVISION", help="Refuse if the thread has changed since."
    ),
    _shared("--note", metavar="TEXT", help="A remark for the log."),
    _shared("--yes", "-y", is_flag=True, help="Do not ask."),
    _shared("--dry-run", is_flag=True, help="Preview, and change nothing."),
    _shared(
        "--verbose", "-v", is_flag=True, help="Tell of nodes and tokens on stderr as they come."
    ),
    _shared("--here", is_flag=True, help="Run in this process, though workers serve the graph."),
    _shared("--wait", is_flag=True, help="If it is queued, wait for a worker to carry it out."),
    _shared(
        "--as-graph", type=NAME, help="Use this loaded graph, though the thread began on another."
    ),
)
CHANGING: Final = ("expect", "note", "as_graph", "wait", "json")
RUNNING: Final = ("expect", "note", "as_graph", "here", "wait", "yes", "verbose", "json")

_LOCATION: Final = click.Path(readable=False)
COMMON_OPTIONS: Final = (
    _shared(
        "--db", type=_LOCATION, metavar="PATH|URL", help="The database, or a LangGraph server."
    ),
    _shared(
        "--graph",
        "graphs",
        type=_LOCATION,
        multiple=True,
        metavar="TARGET",
        help="file.py:name or package.module:name. Repeatable.",
    ),
    _shared("--store", type=_LOCATION, metavar="PATH|URL|TARGET", help="The store that nodes get."),
    _shared("--demo", is_flag=True, help="Use the demo's database and graphs."),
    _shared("--read-only", is_flag=True, help="Refuse every change."),
    _shared("--reviewer", type=NAME, help="The name in the log. Default: your login name."),
    _shared("--config", type=JSON_OBJECT, help="Configurable values that were not stored."),
    _shared("--context", type=JSON_OBJECT, help="The run's context, which is never stored."),
)


class Command(click.Command):
    """A command with an example, that takes the common options and lists them apart."""

    def __init__(self, *args: Any, example: str, **settings: Any) -> None:
        super().__init__(*args, **settings)
        self.example = example
        self.params += COMMON_OPTIONS

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        write_example(formatter, self.example)
        taken = (each for each in self.get_params(ctx) if isinstance(each, click.Option))
        own = [each for each in taken if each not in COMMON_OPTIONS]
        for title, options in (("Options", own), ("Options of every command", COMMON_OPTIONS)):
            with formatter.section(title):
                formatter.write_dl([row for each in options if (row := each.get_help_record(ctx))])


def write_example(formatter: click.HelpFormatter, example: str) -> None:
    with formatter.section("Example"):
        formatter.write(f"  pausepoint {example}\n")


def command(
    example: str, *flags: str, name: str | None = None
) -> Callable[[Callable[..., Exit | None]], click.Command]:
    """Make a command of a function that takes the `Invocation` first and returns its exit code."""

    def decorate(function: Callable[..., Exit | None]) -> click.Command:
        made = click.command(name, cls=Command, example=example)(function)
        by_name = {each.name: each for each in _FLAGS}
        made.params += (by_name[each] for each in flags)

        @click.pass_obj
        def call(invocation: Invocation, /, **arguments: Any) -> Exit | None:
            invocation.terminal.reserve_stdout()
            return function(invocation, **arguments)

        made.callback = call
        return made

    return decorate
