"""The command that draws a graph."""

from __future__ import annotations

import click

from pausepoint.console.cli import completion
from pausepoint.console.cli.arguments import NAME
from pausepoint.console.cli.invocation import Invocation, command
from pausepoint.console.render.graph import graph as drawn
from pausepoint.console.review import history
from pausepoint.console.review.errors import NoGraphError
from pausepoint.console.review.steps import totals
from pausepoint.console.review.views import GraphInfo
from pausepoint.engine.errors import suggest


@command("graph article-1", "json")
@completion.optional_thread_argument
@click.option("--name", type=NAME, help="Without THREAD: which of the loaded graphs.")
def graph(invocation: Invocation, thread_id: str | None, name: str | None) -> None:
    """Draw a thread's graph, or a loaded one."""
    if thread_id is not None and name:
        raise click.UsageError("Give THREAD or --name, not both.")
    backend, terminal = invocation.to_read(), invocation.terminal
    view = None if thread_id is None else invocation.view(thread_id)
    shape = view.thread.shape if view else None
    if shape is None:
        shape = _named(backend.graphs(), view.thread.graph if view else name).shape
    if invocation.flags.json:
        terminal.json(shape)
    elif view:
        steps = list(history.ancestry(backend, view.thread_id, view.head))
        terminal.print(drawn(shape, view, history.route(steps, view.head), totals(steps)))
    else:
        terminal.print(drawn(shape))


def _named(graphs: list[GraphInfo], name: str | None) -> GraphInfo:
    names = [each.name for each in graphs]
    if name in names:
        return graphs[names.index(name)]
    if not graphs:
        raise NoGraphError("No graph is loaded. Name one with --graph file.py:name.")
    if name is not None:
        raise NoGraphError(f"No loaded graph is called {name!r}. {suggest(name, names)}")
    if len(graphs) > 1:
        raise NoGraphError(f"Several graphs are loaded. Choose with --name: {', '.join(names)}.")
    return graphs[0]
