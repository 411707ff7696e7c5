"""The seconds and tokens of a step's nodes, as a checkpoint's notes hold them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from pausepoint.engine.constants import START
from pausepoint.engine.superstep.task import Task


def usage_of(ran: Sequence[Task]) -> list[list[Any]]:
    by_node: dict[str, list[Any]] = {}
    add_usage(by_node, ran)
    return [*by_node.values()]


def add_usage(by_node: dict[str, list[Any]], ran: Sequence[Task]) -> None:
    """Add to rows of `NodeUsage`, which leave out the tokens of a node that called no model."""
    for task in ran:
        if (name := task.node.name) != START:
            row = by_node.setdefault(name, [name, 0.0])
            row[1] += task.seconds
            if task.tokens:
                used = row[2:] or (0, 0)
                row[2:] = used[0] + task.tokens[0], used[1] + task.tokens[1]
