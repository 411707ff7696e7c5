"""The commands as one program, and what each way of ending becomes: a message and an exit code."""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence
from typing import Any, Final

import click

from pausepoint.console import startup
from pausepoint.console.cli.invocation import (
    COMMON_OPTIONS,
    COMPLETION_VARIABLE,
    Exit,
    Invocation,
    write_example,
)
from pausepoint.console.cli.terminal import without_passwords
from pausepoint.engine.errors import PausepointError, suggest

_SECTIONS: Final = {
    "Read": {
        "listing": "threads watch",
        "past": "history log diff",
        "reading": "show",
        "drawing": "graph",
    },
    "Run": {"running": "run resume reject step replay"},
    "Change": {"editing": "edit undo fork breakpoints repair"},
    "Work as a team": {"team": "worker withdraw rules"},
    "Share and remove": {"keeping": "export import make-test prune delete"},
    "Start": {"starting": "demo", "completion": "completion"},
}
"""The commands by their module, which is imported only for a command that is used."""
_MODULES: Final = {
    name: module
    for section in _SECTIONS.values()
    for module, names in section.items()
    for name in names.split()
}


class _Program(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(_MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return load_command(cmd_name) if cmd_name in _MODULES else None

    def resolve_command(self, ctx: click.Context, args: list[str]) -> Any:
        if args[0] not in _MODULES and not ctx.resilient_parsing:
            ctx.fail(f"There is no command {args[0]!r}. {suggest(args[0], _MODULES)}".strip())
        return super().resolve_command(ctx, args)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, section in _SECTIONS.items():
            names = " ".join(section.values()).split()
            with formatter.section(title):
                formatter.write_dl(
                    [(f"{name:11}", load_command(name).get_short_help_str(66)) for name in names]
                )
        write_example(formatter, "--db runs.db --graph app.py:graph")


def load_command(name: str) -> click.Command:
    module = startup.load(f"{__package__}.{_MODULES[name]}")
    commands = (each for each in vars(module).values() if isinstance(each, click.Command))
    return next(each for each in commands if each.name == name)


@click.group(
    cls=_Program,
    params=[*COMMON_OPTIONS],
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
        return Exit.of(error)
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
