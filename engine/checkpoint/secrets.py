"""What must never be stored: the credentials among a run's settings."""

from __future__ import annotations

import re
from typing import Any

from pausepoint.engine.constants import Config

_POSITION = {"thread_id", "checkpoint_id", "checkpoint_ns", "checkpoint_map"}
_SECRET_NAME = r"(?i)key(?!word)|(?<!max_)token|secret|passw|credential|auth(?!ors?(?![a-z]))"
_URL_PASSWORD = r"://[^/@\s]*:[^/@\s]*@"


def split_configurable(config: Config) -> tuple[dict[str, Any], list[str]]:
    """The user's values that may be stored, and the names of those that may not."""
    storable, withheld = {}, []
    for name, value in config["configurable"].items():
        if name in _POSITION or name.startswith("__") or value is None:
            continue
        if _is_scalar(value) and not looks_secret(name, value):
            storable[name] = value
        else:
            withheld.append(name)
    return storable, withheld


def stored_metadata(config: Config) -> dict[str, Any]:
    """What a run adds to the metadata of each of its checkpoints."""
    own = {name: value for name, value in config["metadata"].items() if _is_scalar(value)}
    merged = {**split_configurable(config)[0], **own}
    reserved = {"source", "step", "parents", *_POSITION}
    return {
        name: value
        for name, value in merged.items()
        if name not in reserved and not name.startswith("langgraph_")
    }


def _is_scalar(value: Any) -> bool:
    return type(value) in (str, int, float, bool)


def looks_secret(name: str, value: Any) -> bool:
    has_password = isinstance(value, str) and re.search(_URL_PASSWORD, value)
    return bool(has_password or re.search(_SECRET_NAME, name))
