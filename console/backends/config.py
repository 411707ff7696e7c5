"""What a reviewer supplies with `--config`."""

from collections.abc import Mapping
from typing import Any, Final

from pausepoint.console.review.errors import RequestError
from pausepoint.engine.constants import Config

_KEYS: Final = {
    "configurable": (dict, "a JSON object"),
    "metadata": (dict, "a JSON object"),
    "recursion_limit": (int, "a whole number above 0"),
    "max_concurrency": (int, "a whole number above 0"),
    "tags": (list, "a list"),
    "run_name": (str, "text"),
}


def as_config(given: Mapping[str, Any]) -> Config:
    """A run's config, from one or from bare `configurable` values."""
    outer = {key: part for key, part in given.items() if key in _KEYS}
    for key, part in outer.items():
        kind, wanted = _KEYS[key]
        if type(part) is not kind or (isinstance(part, int) and part < 1):
            raise RequestError(f'"{key}" in --config must be {wanted}.')
    named = {key: part for key, part in given.items() if key not in _KEYS}
    return {**outer, "configurable": {**named, **outer.get("configurable", {})}}
