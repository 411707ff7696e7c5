"""The commands as one program, and what each way of ending becomes: a message and an exit code."""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence

import click

from pausepoint.console.cli import completion, editing, reading, removing, running
from pausepoint.console.cli.invocation import Command, Exit, Invocation, common_options
from pausepoint.console.cli.terminal import without_passwords
from pausepoint.console.desk import ConflictError, PausepointError


@click.command(cls=Command)
@click.option("--fresh", is_flag=True, help="Forget what was decided, and start the demo again.")
@click.pass_obj
def demo(invocation: Invocation, fresh: bool) -> None:
    """Open the console on sample runs. It needs no keys and no network.

    Decisions are kept for next time. Other commands reach these threads with --demo.
    """
    invocation.options.demo, invocation.options.fresh = True, fresh
    _open_console(invocation)


_SECTIONS = {
    "Read": (
        reading.threads, reading.show, reading.history, reading.diff, reading.log, reading.graph,
    ),
    "Run": (running.run, running.resume, running.reject, running.step, running.replay),
    "Change": (editing.edit, editing.fork, editing.breakpoints, editing.repair),
    "Remove": (removing.prune, removing.delete),
    "Start": (demo, completion.completion),
}  # fmt: skip


class _Program(click.Group):
    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, commands in _SECTIONS.items():
            with formatter.section(title):
                formatter.write_dl(
                    [(f"{each.name:11}", each.get_short_help_str(64)) for each in commands]
                )


@click.group(
    cls=_Program,
    commands=[each for commands in _SECTIONS.values() for each in commands],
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
        _open_console(context.obj)


def _open_console(invocation: Invocation) -> None:
    if not invocation.terminal.interactive:
        raise PausepointError(
            "The console needs a terminal. In a script, use `pausepoint threads` and the other "
            "commands in `pausepoint --help`."
        )
    desk = invocation.open(create=True)
    from pausepoint.console.tui import run_console

    run_console(desk)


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
        terminal.tell([("Interrupted.", "dim")])
        return Exit.INTERRUPTED
    except Exception as error:  # An edit runs the user's reducers and routers.
        import traceback

        terminal.relay(without_passwords("".join(traceback.format_exception(error))))
        return Exit.FAILED


def _dispatch(args: list[str], invocation: Invocation) -> int:
    """What click's own `main` does, less its handling of errors, whose exit codes are not ours."""
    if instruction := os.environ.get(completion.VARIABLE):
        from click.shell_completion import add_completion_class, shell_complete

        from pausepoint.console.cli.bash import WholeWords

        add_completion_class(WholeWords)
        return shell_complete(pausepoint, {}, "pausepoint", completion.VARIABLE, instruction)
    for argument in args:
        if any("\ud800" <= letter <= "\udfff" for letter in argument):
            raise PausepointError(f"The argument {argument!r} is not UTF-8 text.")
    with pausepoint.make_context("pausepoint", args, obj=invocation) as context:
        return int(pausepoint.invoke(context) or Exit.OK)
