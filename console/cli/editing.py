"""The commands that change a thread without running any node."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path as File
from typing import Any

import click

from pausepoint.console.cli import completion, documents, pages
from pausepoint.console.cli.arguments import ASSIGNMENT, JSON, NAME, PATH, Given
from pausepoint.console.cli.completion import thread_argument
from pausepoint.console.cli.invocation import CHANGING, Invocation, command
from pausepoint.console.cli.outcomes import settle
from pausepoint.console.cli.selection import (
    checkpoint_options,
    chosen_place,
    resolve,
    state_at,
    subgraph_option,
)
from pausepoint.console.project import SettingsError, read_file
from pausepoint.console.render import changes, markup, thread
from pausepoint.console.render.document import Block, text
from pausepoint.console.review.drafts import draft_at, holds_text
from pausepoint.console.review.errors import RequestError
from pausepoint.console.review.requests import (
    Action,
    Edit,
    Fork,
    Repair,
    SetBreakpoints,
    Skip,
    Undo,
)
from pausepoint.console.review.values import Path, path_text
from pausepoint.console.review.views import State, ThreadView
from pausepoint.engine.checkpoint.threads import Breakpoints


@command("edit article-1 --set 'draft=Plans rise 8% in March.'", "dry_run", *CHANGING)
@thread_argument
@click.option(
    "--set",
    "assignments",
    type=ASSIGNMENT,
    multiple=True,
    shell_complete=completion.keys,
    help="Text as typed for a text key, else JSON; KEY=@FILE reads a file. Repeatable.",
)
@click.option(
    "--editor", type=PATH, shell_complete=completion.keys, help="Edit this value in $EDITOR."
)
@click.option(
    "--as-node",
    type=NAME,
    metavar="NODE",
    shell_complete=completion.nodes,
    help="Skip ahead, as if this node had just run.",
)
@click.option("--output", type=JSON, help="What --as-node is taken to have returned.")
@checkpoint_options("Edit this checkpoint. An earlier one starts a branch.")
@subgraph_option
def edit(
    invocation: Invocation,
    thread_id: str,
    assignments: tuple[tuple[Path, Given], ...],
    editor: Path | None,
    as_node: str | None,
    output: Given | None,
) -> None:
    """Replace values, or skip a node. It never resumes the run.

    KEY may lead into a value, as in messages[-1].content or order.items[0].price.
    """
    if output and not as_node:
        raise click.UsageError("--output needs --as-node.")
    if not (assignments or editor or as_node):
        raise click.UsageError("Say what to change, with --set, --editor or --as-node.")
    returned = output.json() if output else None
    invocation.to_act()
    view = invocation.view(thread_id)
    place = chosen_place(invocation, view)
    state = state_at(invocation, view, place)
    typed: dict[Path, Any] = {}
    for path, given in assignments:
        if (path := resolve(path, state)) in typed:
            raise RequestError(f"{path_text(path)} is set twice. Nothing was changed.")
        typed[path] = _typed(state, path, given)

    def action() -> Edit | Skip:
        values = tuple(typed.items())
        return Skip(as_node, returned, values, place) if as_node else Edit(values, place)

    if editor is None:
        return _save(invocation, view, action())
    path = resolve(editor, state)
    with _in_editor(state, path) as typed[path]:
        return _save(invocation, view, action(), ask=invocation.terminal.interactive)


@command("undo article-1", "dry_run", *CHANGING)
@thread_argument
def undo(invocation: Invocation, thread_id: str) -> None:
    """Take back the last edit, as a new edit."""
    invocation.to_act()
    _save(invocation, invocation.view(thread_id), Undo())


@command("fork article-1 --step 2 --to article-1-copy", *CHANGING)
@thread_argument
@checkpoint_options("The checkpoint to copy. Default: the latest.")
@click.option("--to", type=NAME, metavar="THREAD", help="The new thread. Default: a new id.")
def fork(invocation: Invocation, thread_id: str, to: str | None) -> None:
    """Copy a checkpoint and its past to a new thread."""
    invocation.to_act()
    view = invocation.view(thread_id)
    pages.report(invocation, _apply(invocation, view, Fork(chosen_place(invocation, view), to)))


def _nodes_option(name: str, help: str) -> Callable[[Any], Any]:
    return click.option(
        name, multiple=True, metavar="NODE", shell_complete=completion.nodes, help=help
    )


@command("breakpoints order-7 --before billing/pay --clear review", *CHANGING)
@thread_argument
@_nodes_option("--before", "Pause before this node, outer/inner in a subgraph, or * for all.")
@_nodes_option("--after", "Pause after this node, outer/inner in a subgraph, or * for all.")
@_nodes_option("--clear", "First remove this node's breakpoints, or * for all.")
def breakpoints(
    invocation: Invocation,
    thread_id: str,
    before: tuple[str, ...],
    after: tuple[str, ...],
    clear: tuple[str, ...],
) -> None:
    """List, add or remove a thread's breakpoints."""
    if before or after or clear:
        invocation.to_act()
        invocation.try_graphs(quietly=True)  # A deploy may have changed those that are in force.
        view = invocation.view(thread_id)
        kept = _without(view, clear)
        view = _apply(invocation, view, SetBreakpoints((*kept[0], *before), (*kept[1], *after)))
    else:
        invocation.to_read()
        view = invocation.view(thread_id)
    found = dict(zip(("before", "after"), map(list, view.breakpoints), strict=True))
    if invocation.flags.json:
        invocation.terminal.json({**found, "revision": view.revision, "status": view.thread.status})
        return
    invocation.terminal.lines(
        [(f"{when:8}", "dim"), (", ".join(nodes) or "none", "")] for when, nodes in found.items()
    )
    if view.thread.queued:
        invocation.terminal.print(thread.notices(view))


@command("repair support-4", "yes", *CHANGING)
@thread_argument
def repair(invocation: Invocation, thread_id: str) -> None:
    """Free a LangGraph thread that is stuck on a malformed answer."""
    invocation.to_act()
    view = invocation.view(thread_id)
    if view.fault:
        invocation.confirm([text((view.fault, ""))], "Repair it?")
    pages.report(invocation, _apply(invocation, view, Repair()))


def _apply(invocation: Invocation, view: ThreadView, action: Action) -> ThreadView:
    return settle(invocation, invocation.submit(view, action)).view


def _save(
    invocation: Invocation, view: ThreadView, action: Edit | Skip | Undo, *, ask: bool = False
) -> None:
    """Show what an edit changes and, unless this is a dry run, store it."""
    terminal = invocation.terminal
    with terminal.working("Checking the edit"):
        preview = invocation.backend.preview(
            invocation.request(view.thread_id, view.revision, action)
        )
    shown: list[Block] = [] if invocation.flags.json and not ask else [*changes.preview(preview)]
    if not isinstance(action, Undo) and action.at.checkpoint_id:
        shown.append(text((f"Branches from checkpoint {action.at.checkpoint_id}.", "")))
    saved = not (invocation.flags.dry_run or preview.empty)
    if saved and ask:
        invocation.confirm(shown, "Save this?")
        shown = []
    now = _apply(invocation, view, action) if saved else view
    if invocation.flags.json:
        terminal.json(documents.edit(preview, now, saved=saved))
    elif preview.empty:
        terminal.say("That is the value already, so nothing was changed.")
    elif saved:
        terminal.print([*shown, pages.title(now), *thread.notices(now)])
    else:
        terminal.print([*shown, text(("A dry run: nothing was changed.", "dim"))])


def _without(view: ThreadView, cleared: Sequence[str]) -> list[Sequence[str]]:
    """The breakpoints before and after that are left once those of some nodes are cleared."""
    if "*" in cleared:
        return [(), ()]
    nodes = list(shape["nodes"]) if (shape := view.thread.shape) else sorted(view.nodes)

    def spelled(gates: Breakpoints) -> Sequence[str]:
        return (nodes if cleared else ["*"]) if gates == "*" else gates

    in_force = list(map(spelled, view.breakpoints))
    for node in cleared:
        if not any(node in gates for gates in in_force):
            raise RequestError(f"Thread {view.thread_id!r} has no breakpoint at {node!r}.")
    return [[node for node in gates if node not in cleared] for gates in in_force]


def _typed(state: State, path: Path, given: Given) -> Any:
    if holds_text(state, path):
        if not given.from_file:
            return given.text
        if not given.text:  # More often a failed export than a wish.
            raise RequestError(
                f"{given.origin} is empty. To empty the value, --set {path_text(path)}="
            )
        # A file's line endings and final newline are its editor's, and no part of the edit.
        draft = draft_at(state, path)._replace(is_json=False)
        return draft.parse(draft.from_file(given.text))
    try:
        return given.json()
    except SettingsError as error:
        raise RequestError(f"{error} Only a text key takes text as typed.") from None


@contextmanager
def _in_editor(state: State, path: Path) -> Iterator[Any]:
    """The value as it was saved. The file is removed only once what was typed is dealt with."""
    import tempfile

    draft = draft_at(state, path)
    suffix = ".json" if draft.is_json else markup.suffix(draft.text, path[-1])
    handle, name = tempfile.mkstemp(suffix, "pausepoint-")
    with open(handle, "w", encoding="utf-8") as stream:
        stream.write(draft.text)
    file = File(name)
    try:
        click.edit(filename=name)
        yield draft.parse(draft.from_file(read_file(file)))
    except BaseException as error:
        if file.read_bytes() == draft.text.encode():
            file.unlink()
        else:
            error.add_note(f"Your text is kept in {name}.")
        raise
    file.unlink()
