"""The commands that change a thread without running any node."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from typing import Any

import click

from pausepoint.console.cli import completion, documents, pages
from pausepoint.console.cli.arguments import (
    ASSIGNMENT,
    JSON,
    NAME,
    PATH,
    Given,
    dry_run_option,
    expect_option,
    json_option,
    note_option,
    yes_option,
)
from pausepoint.console.cli.completion import thread_argument
from pausepoint.console.cli.invocation import Invocation, command
from pausepoint.console.cli.selection import checkpoint_option, frame_of, resolve, subgraph_option
from pausepoint.console.desk import (
    Breakpoints,
    Desk,
    DeskError,
    Frame,
    Path,
    Plan,
    Review,
    path_text,
)
from pausepoint.console.project import SettingsError, read_file


@command()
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
@checkpoint_option("Edit this checkpoint. An earlier one starts a branch.")
@subgraph_option
@expect_option
@note_option
@dry_run_option
@json_option
def edit(
    invocation: Invocation,
    thread_id: str,
    assignments: tuple[tuple[Path, Given], ...],
    editor: Path | None,
    as_node: str | None,
    output: Given | None,
    checkpoint: str | None,
    subgraph: str | None,
    expect: str | None,
    note: str | None,
    dry_run: bool,
    as_json: bool,
) -> None:
    """Replace values, or skip a node. It never resumes the run.

    KEY may lead into a value, as in messages[-1].content or order.items[0].price.
    """
    if output and not as_node:
        raise click.UsageError("--output needs --as-node.")
    if not (assignments or editor or as_node):
        raise click.UsageError("Say what to change, with --set, --editor or --as-node.")
    returned = output.json() if output else None
    desk, terminal = invocation.to_act(), invocation.terminal
    review = desk.review(thread_id, expect)
    frame = frame_of(desk, review, checkpoint, subgraph)
    typed: dict[Path, Any] = {}
    for path, given in assignments:
        if (path := resolve(path, frame)) in typed:
            raise DeskError(f"{path_text(path)} is set twice. Nothing was changed.")
        typed[path] = _typed(desk, review, frame, path, given)

    def change(more: dict[Path, Any]) -> Plan:
        plan = desk.plan_edit(review, typed | more, frame, as_node=as_node, output=returned)
        if not dry_run:
            if more and not plan.empty:
                invocation.confirm(pages.plan(plan), "Save this?", yes=not terminal.interactive)
            desk.apply(plan, note=note)
        return plan

    plan = _in_editor(desk, review, frame, resolve(editor, frame), change) if editor else change({})
    saved = not (dry_run or plan.empty)
    now = desk.review(thread_id) if saved else review
    if as_json:
        outcome = {"saved": saved, "status": now.thread.status, "revision": now.revision}
        terminal.json(documents.plan(plan) | outcome)
    elif plan.empty:
        terminal.print([["That is the value already, so nothing was changed."]])
    else:
        last = pages.headline(now) if saved else [("A dry run: nothing was changed.", "dim")]
        seen = editor and saved and terminal.interactive
        terminal.print([last] if seen else [*pages.plan(plan), last])


@command()
@thread_argument
@checkpoint_option("The checkpoint to copy. Default: the latest.")
@click.option("--to", type=NAME, metavar="THREAD", help="The new thread. Default: a new id.")
@expect_option
@note_option
@json_option
def fork(
    invocation: Invocation,
    thread_id: str,
    checkpoint: str | None,
    to: str | None,
    expect: str | None,
    note: str | None,
    as_json: bool,
) -> None:
    """Copy a checkpoint and its past to a new thread."""
    desk = invocation.to_act()
    review = desk.review(thread_id, expect)
    copy = desk.fork(review, frame_of(desk, review, checkpoint, None), to, note=note)
    invocation.report(desk.review(copy), as_json=as_json)


def _nodes_option(name: str, help: str) -> Callable[[Any], Any]:
    return click.option(
        name, multiple=True, metavar="NODE", shell_complete=completion.nodes, help=help
    )


@command()
@thread_argument
@_nodes_option("--before", "Pause before this node, or * for all.")
@_nodes_option("--after", "Pause after this node, or * for all.")
@_nodes_option("--clear", "First remove this node's breakpoints, or * for all.")
@expect_option
@note_option
@json_option
def breakpoints(
    invocation: Invocation,
    thread_id: str,
    before: tuple[str, ...],
    after: tuple[str, ...],
    clear: tuple[str, ...],
    expect: str | None,
    note: str | None,
    as_json: bool,
) -> None:
    """List, add or remove a thread's breakpoints."""
    changing = bool(before or after or clear)
    desk = invocation.to_act() if changing else invocation.to_read()
    review = desk.review(thread_id, expect)
    if changing:
        nodes = desk.shape(review)["nodes"]

        def kept(gates: Breakpoints) -> Sequence[str]:
            if "*" in clear:
                return ()
            spelled = (nodes if clear else ["*"]) if gates == "*" else gates
            return [node for node in spelled if node not in clear]

        was = desk.breakpoints(review)
        for node in set(clear) - {"*"}:
            if not any(node in (nodes if gates == "*" else gates) for gates in was):
                raise DeskError(f"Thread {thread_id!r} has no breakpoint at {node!r}.")
        desk.set_breakpoints(review, [*kept(was[0]), *before], [*kept(was[1]), *after], note=note)
        review = desk.review(thread_id)
    found = dict(zip(("before", "after"), map(list, desk.breakpoints(review)), strict=True))
    if as_json:
        invocation.terminal.json({**found, "revision": review.revision})
    else:
        invocation.terminal.print(
            [(f"{when:8}", "dim"), ", ".join(nodes) or "none"] for when, nodes in found.items()
        )


@command()
@thread_argument
@expect_option
@note_option
@yes_option
@json_option
def repair(
    invocation: Invocation,
    thread_id: str,
    expect: str | None,
    note: str | None,
    yes: bool,
    as_json: bool,
) -> None:
    """Free a LangGraph thread that is stuck on a malformed answer."""
    desk = invocation.to_act()
    review = desk.review(thread_id, expect)
    if fault := desk.diagnose(review):
        invocation.confirm([[fault]], "Repair it?", yes=yes)
    desk.repair(review, note=note)
    invocation.report(desk.review(thread_id), as_json=as_json)


def _typed(desk: Desk, review: Review, frame: Frame, path: Path, given: Given) -> Any:
    if desk.holds_text(review, path, frame):
        if not given.from_file:
            return given.text
        if not given.text:  # More often a failed export than a wish.
            raise DeskError(
                f"{given.origin} is empty. To empty the value, --set {path_text(path)}="
            )
        # A file's line endings and final newline are its editor's, and no part of the edit.
        draft = desk.draft(review, path, frame)._replace(is_json=False)
        return draft.parse(draft.from_file(given.text))
    try:
        return given.json()
    except SettingsError as error:
        raise DeskError(f"{error} Only a text key takes text as typed.") from None


def _in_editor(
    desk: Desk, review: Review, frame: Frame, path: Path, change: Callable[[dict[Path, Any]], Plan]
) -> Plan:
    """The file is removed only once what was typed in it is dealt with."""
    import tempfile
    from pathlib import Path as File

    draft = desk.draft(review, path, frame)
    handle, name = tempfile.mkstemp(".json" if draft.is_json else ".txt", "pausepoint-")
    with open(handle, "w", encoding="utf-8") as stream:
        stream.write(draft.text)
    try:
        click.edit(filename=name)
        plan = change({path: draft.parse(draft.from_file(read_file(File(name))))})
    except BaseException as error:
        if File(name).read_bytes() == draft.text.encode():
            os.unlink(name)
        else:
            error.add_note(f"Your text is kept in {name}.")
        raise
    os.unlink(name)
    return plan
