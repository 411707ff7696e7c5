"""A run's config: merging it, and reading its thread."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Final

from pausepoint.engine.constants import Config

DEFAULT_RECURSION_LIMIT: Final = 10_007
TASK_KEY: Final = "__pausepoint_task"
"""In a node's `configurable`: lets a subgraph find its task from a thread with no context."""

_TOP_LEVEL = {"callbacks", "max_concurrency", "recursion_limit", "run_id", "run_name"}


def merge_configs(*configs: Mapping[str, Any] | None) -> Config:
    """Later values win; tags and lists of callbacks add up. Unknown keys go in `configurable`."""
    merged: Config = {"configurable": {}, "metadata": {}, "tags": []}
    for config in configs:
        for key, value in config.items() if config else ():
            if value is None:
                continue
            if key in ("configurable", "metadata"):
                merged[key].update(value)
            elif key == "tags":
                merged[key] += [tag for tag in value if tag not in merged[key]]
            elif key == "callbacks" and key in merged:
                merged[key] = _joined_callbacks(merged[key], value)
            elif key in _TOP_LEVEL:
                merged[key] = value
            else:
                merged["configurable"][key] = value
    return merged


def _joined_callbacks(first: Any, second: Any) -> Any:
    """Each is a list of LangChain handlers or a manager, which also knows the parent run."""
    if isinstance(first, list) and isinstance(second, list):
        return first + [handler for handler in second if handler not in first]
    manager, other = (first, second) if isinstance(second, list) else (second, first)
    manager = manager.copy()
    for handler in other if isinstance(other, list) else other.inheritable_handlers:
        manager.add_handler(handler, inherit=True)
    return manager


def thread_id_of(config: Config) -> str:
    thread_id = config.get("configurable", {}).get("thread_id", config.get("thread_id"))
    if thread_id is None:
        raise ValueError(
            "A graph with a checkpointer needs a thread: pass "
            "`{'configurable': {'thread_id': ...}}` as the config."
        )
    return str(thread_id)
