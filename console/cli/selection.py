"""How options point into a thread: at a checkpoint, a subgraph, or a part of a value."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import click

from pausepoint.console.cli import completion
from pausepoint.console.cli.arguments import NAME
from pausepoint.console.cli.invocation import Invocation, flag
from pausepoint.console.review.errors import RequestError
from pausepoint.console.review.history import find_checkpoint, find_step
from pausepoint.console.review.requests import HEAD, Place
from pausepoint.console.review.values import Path, fields_of, items_of, json_keys, value_at
from pausepoint.console.review.views import State, ThreadView
from pausepoint.engine.checkpoint.namespaces import node_path

subgraph_option = flag(
    "--subgraph",
    type=NAME,
    metavar="NODE",
    shell_complete=completion.nodes,
    help="Inside the subgraph that waits in this node; outer/inner if nested.",
)


def checkpoint_options(help: str) -> Callable[[Any], Any]:
    by_id = flag(
        "--checkpoint", type=NAME, metavar="ID", shell_complete=completion.checkpoint_ids, help=help
    )
    by_step = flag("--step", type=int, metavar="N", help="The same, by its step in `history`.")
    return lambda function: by_id(by_step(function))


def chosen_place(invocation: Invocation, view: ThreadView) -> Place:
    """What --checkpoint, --step or --subgraph names, or else the head."""
    backend, flags = invocation.backend, invocation.flags
    if sum(each is not None for each in (flags.checkpoint, flags.step, flags.subgraph)) > 1:
        raise click.UsageError("Give only one of --checkpoint, --step and --subgraph.")
    if flags.subgraph is not None:
        return _waiting_subgraph(invocation, view, flags.subgraph)
    if flags.checkpoint is not None:
        entry = find_checkpoint(backend, view.thread_id, flags.checkpoint)
    elif flags.step is not None:
        entry = find_step(backend, view.thread_id, flags.step)
    else:
        return HEAD
    return HEAD if entry.id == view.head.id else Place(entry.ns, entry.id)


def state_at(invocation: Invocation, view: ThreadView, place: Place) -> State:
    return view.head if place == HEAD else invocation.backend.get_state(view.thread_id, place)


def _waiting_subgraph(invocation: Invocation, view: ThreadView, name: str) -> Place:
    names = {ns: "/".join(node_path(ns)) for ns in view.subgraphs}
    fitting = [Place(ns) for ns in names if names[ns] == name]
    if len(fitting) == 1:
        return fitting[0]
    if fitting:
        ids = ", ".join(state_at(invocation, view, place).id for place in fitting[:5])
        raise RequestError(
            f"Thread {view.thread_id!r} waits in {len(fitting)} runs of {name!r}. Choose one "
            f"with --checkpoint: {ids}."
        )
    waiting = ", ".join(map(repr, dict.fromkeys(names.values()))) or "none"
    raise RequestError(
        f"Thread {view.thread_id!r} waits in no subgraph {name!r}. It waits in {waiting}."
    )


def resolve(path: Path, state: State) -> Path:
    """A typed path in the value's own terms: `-1` as the last index, and keys that are not text."""
    steps: list[Any] = []
    value: Any = state.values
    for step in path:
        if (items := items_of(value)) is not None:
            step = int(step) if isinstance(step, str) and step.isdecimal() else step
            if isinstance(step, int) and -len(items) <= step < 0:
                step += len(items)
            elif isinstance(step, int) and step < 0:
                raise RequestError(f"There is no item {step} in a list of {len(items)}.")
        elif (fields := fields_of(value)) and step not in fields:
            step = json_keys(fields).get(str(step), step)
        steps.append(step)
        value = value_at(value, (step,))
    return tuple(steps)
