"""The commands as one program, and what each way of ending becomes: a message and an exit code."""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence
from functools import cache
from importlib import import_module
from typing import Any, Final

import click

from pausepoint.console.cli.invocation import (
    COMPLETION_VARIABLE,
    Exit,
    Invocation,
    common_options,
    write_example,
)
from pausepoint.console.cli.startup import lasting_imports
from pausepoint.console.cli.terminal import without_passwords
from pausepoint.engine.errors import ConflictError, PausepointError, suggest

_SECTIONS: Final = {
    "Read": {
        "threads": ("listing", "List threads, those that need a person first."),
        "watch": ("listing", "Print a line as each thread starts to wait, fails or ends."),
        "history": ("past", "List a thread's steps with their time and tokens, newest first."),
        "log": ("past", "List who decided what, newest first."),
        "show": ("reading", "Show what a thread waits to do, and its state."),
        "diff": ("reading", "Show what checkpoint A changed, or what differs from A to B."),
        "graph": ("reading", "Draw a thread's graph, or a loaded one."),
    },
    "Run": {
        "run": ("running", "Start a run, and wait until it pauses or ends."),
        "resume": ("running", "Approve a pause, answer a question, or retry a failed run."),
        "reject": ("running", "Refuse the proposed tool calls, or else end the run."),
        "step": ("running", "Run one superstep, and pause again."),
        "replay": ("running", "Run again from an earlier checkpoint, as a new branch."),
    },
    "Change": {
        "edit": ("editing", "Replace values, or skip a node."),
        "undo": ("editing", "Take back the last edit, as a new edit."),
        "fork": ("editing", "Copy a checkpoint and its past to a new thread."),
        "breakpoints": ("editing", "List, add or remove a thread's breakpoints."),
        "repair": ("editing", "Free a LangGraph thread that is stuck on a malformed answer."),
    },
    "Work as a team": {
        "worker": ("team", "Carry out queued decisions, rules and deadlines."),
        "withdraw": ("team", "Take back a queued decision that no worker has taken."),
        "rules": ("team", "Set, show or try the rules that allow, ask and deny."),
    },
    "Share and remove": {
        "export": ("keeping", "Write a thread, with its history and its log, to a file."),
        "import": ("keeping", "Read an exported thread."),
        "make-test": ("keeping", "Print a pytest file that runs one step on its recorded input."),
        "prune": ("keeping", "Delete or shorten done and rejected threads, to free space."),
        "delete": ("keeping", "Delete a thread."),
    },
    "Start": {
        "demo": ("starting", "Open the console on sample runs."),
        "completion": (
            "completion",
            "Print the script that completes commands and ids in a shell.",
        ),
    },
}
"""Each command's module, which is imported only if it is used, and the start of its own help."""
_COMMANDS: Final = {
    name: entry for section in _SECTIONS.values() for name, entry in section.items()
}


class _Program(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return load_command(cmd_name) if cmd_name in _COMMANDS else None

    def resolve_command(self, ctx: click.Context, args: list[str]) -> Any:
        if args[0] not in _COMMANDS and not ctx.resilient_parsing:
            ctx.fail(f"There is no command {args[0]!r}. {suggest(args[0], _COMMANDS)}".strip())
        return super().resolve_command(ctx, args)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, section in _SECTIONS.items():
            with formatter.section(title):
                formatter.write_dl([(f"{name:11}", does) for name, (_, does) in section.items()])
        write_example(formatter, "--db runs.db --graph app.py:graph")


@cache
def load_command(name: str) -> click.Command:
    with lasting_imports():
        members = vars(import_module(f"pausepoint.console.cli.{_COMMANDS[name][0]}")).values()
    return next(each for each in members if isinstance(each, click.Command) and each.name == name)


@click.group(
    cls=_Program,
    params=common_options(),
    invoke_without_command=True,
    context_settings={"help_option_names": ["-h", "--help"]},
    epilog="Exit codes: 0 success, 1 the graph failed, 2 bad input, 3 paused, 4 conflict.",
)
@click.version_option(package_name="pausepoint", message="pausepoint %(version)s")
@click.pass_context
def pausepoint(context: click.Context) -> None:
    """Review, edit and resume the paused runs of agent workflows.

    With no command, this opens the console.
    """
    if context.invoked_subcommand is None:
        from pausepoint.console.cli.starting import open_console

        open_console(context.obj)


def main(args: Sequence[str] | None = None) -> int:
    args = list(sys.argv[1:] if args is None else args)
    invocation = Invocation()
    terminal = invocation.terminal
    try:
        with invocation.closing:
            return _dispatch(args, invocation)
    except click.exceptions.Exit as error:
        return error.exit_code
    except click.UsageError as error:
        name = error.ctx.command_path if error.ctx else "pausepoint"
        terminal.error(f"{error.format_message()} See `{name} --help`.")
        return Exit.BAD_INPUT
    except (PausepointError, click.ClickException) as error:
        terminal.error(" ".join((str(error), *getattr(error, "__notes__", ()))))
        return Exit.CONFLICT if isinstance(error, ConflictError) else Exit.BAD_INPUT
    except BrokenPipeError:
        return Exit.PIPE_CLOSED
    except KeyboardInterrupt:
        terminal.remark("Interrupted.", "dim")
        return Exit.INTERRUPTED
    except Exception as error:  # An edit runs the user's reducers and routers.
        import traceback

        terminal.relay(without_passwords("".join(traceback.format_exception(error))))
        return Exit.FAILED


def _dispatch(args: list[str], invocation: Invocation) -> int:
    """What click's own `main` does, less its handling of errors, whose exit codes are not ours."""
    if instruction := os.environ.get(COMPLETION_VARIABLE):
        from click.shell_completion import add_completion_class, shell_complete

        from pausepoint.console.cli.bash import WholeWords

        add_completion_class(WholeWords)
        return shell_complete(pausepoint, {}, "pausepoint", COMPLETION_VARIABLE, instruction)
    for argument in args:
        if any("\ud800" <= letter <= "\udfff" for letter in argument):
            raise PausepointError(f"The argument {argument!r} is not UTF-8 text.")
    with pausepoint.make_context("pausepoint", args, obj=invocation) as context:
        return int(pausepoint.invoke(context) or Exit.OK)
