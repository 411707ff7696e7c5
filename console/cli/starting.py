"""The commands that open the console."""

from __future__ import annotations

import click

from pausepoint.console.cli.invocation import Command, Invocation
from pausepoint.engine.errors import PausepointError


@click.command(cls=Command, example="demo --fresh")
@click.option("--fresh", is_flag=True, help="Forget what was decided, and start the demo again.")
@click.option("--team", is_flag=True, help="Show rules, a two-person refund and a worker.")
@click.pass_obj
def demo(invocation: Invocation, fresh: bool, team: bool) -> None:
    """Open the console on sample runs. It needs no keys and no network.

    Decisions are kept for next time. Other commands reach these threads with --demo.
    """
    invocation.options = invocation.options._replace(demo=True, fresh=fresh, team=team)
    open_console(invocation)


def open_console(invocation: Invocation) -> None:
    if not invocation.terminal.interactive:
        raise PausepointError(
            "The console needs a terminal. In a script, use `pausepoint threads` and the other "
            "commands in `pausepoint --help`."
        )
    backend = invocation.open(create=True)
    if invocation.options.team and not backend.source.read_only:
        from pausepoint.console.worker import Worker

        invocation.closing.enter_context(Worker(backend).running())
    from pausepoint.console.tui import run_console

    run_console(backend, columns=invocation.columns())
