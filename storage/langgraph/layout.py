"""The names and ids that LangGraph uses in what it stores."""

from __future__ import annotations

from collections.abc import Iterable
from hashlib import sha1
from typing import Final

from xxhash import xxh3_128_hexdigest

from pausepoint.engine.checkpoint.namespaces import join_ns
from pausepoint.engine.checkpoint.records import TaskKey
from pausepoint.engine.constants import (
    EDGE_PREFIX,
    INTERRUPT,
    JOIN_PREFIX,
    NS_SEPARATOR,
    PULL,
    PUSH,
    START,
)

SENDS: Final = "__pregel_tasks"
RESUME: Final = "__resume__"
ERROR: Final = "__error__"
RETURN: Final = "__return__"
"""The result of a `@task`, whose path holds that of the task that called it."""
HANDLED: Final = "__error_source_node__"
"""Stored beside the error of a node that has an `error_handler`."""
CONTROL: Final = (INTERRUPT, RESUME, ERROR, HANDLED, "__scheduled__")
"""The channels of the writes that are not a task's output."""
KEPT: Final = "__pausepoint_kept__"
"""The channel, and the task path, of the console's record of a `ToolNode`'s finished calls."""
NO_TASK: Final = "00000000-0000-0000-0000-000000000000"
"""The task id of what a caller sent in a `Command`."""

DELTA_COUNTERS: Final = "counters_since_delta_snapshot"
"""The key of the metadata that lists the `DeltaChannel`s without a snapshot at a checkpoint."""
AGENT_NAME: Final = "lc_agent_name"
"""The key of the metadata in which langchain's `create_agent` stores a name that it was given."""
NOTE: Final = "pausepoint"
"""The key of the metadata under which the console says what its edit changed."""

MAX_EDITS: Final = 100
"""How many edits in a row are looked past, to the step before them."""

_GREGORIAN_TO_UNIX: Final = 12_219_292_800


def time_of(checkpoint_id: str) -> float:
    """When a checkpoint was made. Its id is a version 6 UUID, which starts with the time."""
    digits = checkpoint_id.replace("-", "")
    try:
        return max(int(digits[:12] + digits[13:16], 16) / 1e7 - _GREGORIAN_TO_UNIX, 0.0)
    except ValueError:
        return 0.0


def task_ns(ns: str, node: str, identity: str) -> str:
    """The namespace of a task, and of the first subgraph that it runs."""
    return join_ns(ns, f"{node}:{identity}")


def question_id(ns: str, answers: int) -> str:
    """The id of the question that a task asks after that many answers."""
    place = f"{ns}{NS_SEPARATOR}{answers}" if answers else ns
    return xxh3_128_hexdigest(place.encode(errors="replace"))


def task_id(
    ns: str,
    checkpoint_id: str,
    step: int,
    key: TaskKey,
    node: str,
    triggers: Iterable[str],
    *,
    early: bool = False,
) -> str:
    """LangGraph stores no list of tasks: writes find theirs by this digest of its place."""
    cause = [PUSH, str(key)] if isinstance(key, int) else [PULL, *sorted(triggers)]
    text = "".join([join_ns(ns, node), str(step + 1), node, *cause])
    try:
        data = bytes.fromhex(checkpoint_id.replace("-", "")) + text.encode()
    except ValueError:  # Not one of LangGraph's ids, so no write will match.
        data = f"{checkpoint_id}{text}".encode(errors="replace")
    digits = sha1(data, usedforsecurity=False).hexdigest() if early else xxh3_128_hexdigest(data)
    return _as_uuid(digits)


def kept_id(task_path: str, call: str = "") -> str:
    """Of a `KEPT` write. The one without a call says that the console saw the task's calls end."""
    return _as_uuid(xxh3_128_hexdigest(f"{task_path} {call}".encode(errors="replace")))


def _as_uuid(digits: str) -> str:
    return f"{digits[:8]}-{digits[8:12]}-{digits[12:16]}-{digits[16:20]}-{digits[20:32]}"


def triggers_of(node: str, channels: Iterable[str]) -> list[str]:
    """The channels that can start a node, given those that the graph is known to have."""
    if node == START:
        return [START]
    joins = {
        name for name in channels if name.startswith(JOIN_PREFIX) and triggered_node(name) == node
    }
    return [f"{EDGE_PREFIX}{node}", *joins]


def triggered_node(trigger: str) -> str:
    return trigger.rpartition(":")[2]
