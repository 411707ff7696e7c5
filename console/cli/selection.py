"""How options point into a thread: at a checkpoint, a subgraph, or a part of a value."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import click

from pausepoint.console.cli import completion
from pausepoint.console.cli.arguments import NAME
from pausepoint.console.desk import (
    Desk,
    DeskError,
    Frame,
    Path,
    Review,
    fields_of,
    items_of,
    json_keys,
    node_path,
    value_at,
)

subgraph_option = click.option(
    "--subgraph",
    type=NAME,
    metavar="NODE",
    shell_complete=completion.nodes,
    help="Inside the subgraph that waits in this node; outer/inner if nested.",
)


def checkpoint_option(help: str, *, required: bool = False) -> Callable[[Any], Any]:
    return click.option(
        "--checkpoint",
        type=NAME,
        metavar="ID",
        required=required,
        shell_complete=completion.checkpoint_ids,
        help=help,
    )


def frame_of(desk: Desk, review: Review, checkpoint: str | None, subgraph: str | None) -> Frame:
    if checkpoint is not None and subgraph is not None:
        raise click.UsageError("A checkpoint already names its subgraph: leave --subgraph out.")
    if checkpoint is not None:
        return desk.find_frame(review, checkpoint)
    if subgraph is None:
        return review.head
    names = {ns: "/".join(node_path(ns)) for ns in review.subgraphs}
    fitting = [desk.frame(review, ns) for ns, name in names.items() if name == subgraph]
    if len(fitting) == 1:
        return fitting[0]
    if fitting:
        raise DeskError(
            f"Thread {review.thread_id!r} waits in {len(fitting)} runs of {subgraph!r}. Choose one "
            f"with --checkpoint: {', '.join(frame.id for frame in fitting[:5])}."
        )
    waiting = ", ".join(map(repr, dict.fromkeys(names.values()))) or "none"
    raise DeskError(
        f"Thread {review.thread_id!r} waits in no subgraph {subgraph!r}. It waits in {waiting}."
    )


def resolve(path: Path, frame: Frame) -> Path:
    """A typed path in the value's own terms: `-1` as the last index, and keys that are not text."""
    steps: list[Any] = []
    value: Any = frame.values
    for step in path:
        if (items := items_of(value)) is not None:
            step = int(step) if isinstance(step, str) and step.isdecimal() else step
            if isinstance(step, int) and -len(items) <= step < 0:
                step += len(items)
            elif isinstance(step, int) and step < 0:
                raise DeskError(f"There is no item {step} in a list of {len(items)}.")
        elif (fields := fields_of(value)) and step not in fields:
            step = json_keys(fields).get(str(step), step)
        steps.append(step)
        value = value_at(value, (step,))
    return tuple(steps)
