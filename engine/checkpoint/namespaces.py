"""Namespaces: where in a thread a subgraph runs."""

import re
from functools import lru_cache
from typing import Final

from pausepoint.engine.checkpoint.records import checkpoint_config
from pausepoint.engine.constants import NS_SEPARATOR, Config

_SLOT_IN_PARTS: Final = r"(?:(?:[0-9a-f]{2})+/)+\d+"
"""The calls that a subgraph was called in, each name in hex, and then its own number."""
_TOOL_CALL: Final = r"tool:(\d+):"


def join_ns(outer: str, inner: str) -> str:
    return f"{outer}{NS_SEPARATOR}{inner}" if outer else inner


def shared_namespace(ns: str) -> str:
    """Where a subgraph that keeps its state between calls is stored: the path without task ids."""
    return NS_SEPARATOR.join(part.partition(":")[0] for part in ns.split(NS_SEPARATOR))


def subgraph_namespace(task_ns: str, slot: str, keeps_state: bool) -> tuple[str, str | None]:
    """Where a task's call of a subgraph is stored and, if later calls share that, its owner."""
    ns = task_ns if slot == "0" else join_ns(task_ns, slot)
    return (shared_namespace(ns), ns) if keeps_state else (ns, None)


def is_within(ns: str, outer: str) -> bool:
    prefixes = outer + NS_SEPARATOR, shared_namespace(outer) + NS_SEPARATOR
    return (ns + NS_SEPARATOR).startswith(prefixes)


def call_around(place: str, task_ns: str) -> str:
    """The namespace of that one of a task's calls of graphs which has `place` in it."""
    slot = place.removeprefix(task_ns + NS_SEPARATOR).partition(NS_SEPARATOR)[0]
    return join_ns(task_ns, slot) if _is_slot(slot) else task_ns


def _is_slot(segment: str) -> bool:
    return segment.rpartition("/")[2].isdigit() and ":" not in segment


def node_path(ns: str) -> list[str]:
    """The nodes that a namespace passes through, without task ids and call numbers."""
    first, *rest = ns.split(NS_SEPARATOR)
    parts = [first, *(part for part in rest if not _is_slot(part))]
    return [part.partition(":")[0] for part in parts if part]


@lru_cache(maxsize=256)
def stream_path(ns: str) -> tuple[str, ...]:
    """A namespace as a stream shows it: each `@task` as `name:number`, and no tool call."""
    path = []
    for segment in ns.split(NS_SEPARATOR) if ns else ():
        if not re.fullmatch(_SLOT_IN_PARTS, segment):
            path.append(segment)
            continue
        *parts, number = segment.split("/")
        names = [*(bytes.fromhex(part).decode() for part in parts), number]
        # A tool call's place tells it from the others of its node.
        path += [call[1] if (call := re.match(_TOOL_CALL, name)) else name for name in names]
        while path[-1] == "0":
            path.pop()
    return tuple(path)


def snapshot_config(
    thread_id: str, ns: str, checkpoint_id: str, parents: dict[str, str] | None
) -> Config:
    """The config that names a checkpoint, with those of the graphs around a subgraph's."""
    config = checkpoint_config(thread_id, ns, checkpoint_id)
    if parents:
        config["configurable"]["checkpoint_map"] = {**parents, ns: checkpoint_id}
    return config
