"""The one place that says what is a secret, and keeps it out of what is stored.

A secret is known by its name or by its shape. One with neither cannot be told from a setting.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Any, Final

from pausepoint.engine.constants import Config

MASK: Final = "**********"

_POSITION: Final = frozenset({"thread_id", "checkpoint_id", "checkpoint_ns", "checkpoint_map"})
_RESERVED: Final = _POSITION | {"source", "step", "parents"}
_SCALARS: Final = (str, int, float, bool)
_SHORTEST_SECRET: Final = 4
_DEEPEST: Final = 4
_MOST_PARTS: Final = 10_000

_SECRET_PART: Final = (
    r"key(?!word)|(?<!max_)token|secret|passw|passphrase|passcode|credential|cookie|bearer"
    r"|auth(?!ors?(?![a-z]))|conn(?:ection)?_?(?:str|info)|signature|webhook"
)
_SECRET_WORDS: Final = frozenset({"pass", "pwd", "pw", "pat", "pin", "otp", "dsn", "jwt", "creds"})
# In each shape, the one group is the secret itself.
_SECRET_SHAPES: Final = (
    r"://([^/@\s]{1,2000})@",
    r"(?i:(?:passw(?:or)?d|pwd|secret|token|api[_-]?key|access[_-]?key|accountkey|signature"
    r"|[?&](?:key|sig|code|auth))\s?=\s?)('[^']*'|[^\s&;]+)",
    r"(?i:(?:passw(?:or)?d|secret|token|api[_-]?key)[\"']?: ?[\"'])([^\"']+)",
    r"(?:\b[Bb]earer|(?i:authorization[\"']?[:=] ?[\"']?)[A-Za-z]{5,6}) ([\w.~+/=-]{8,})",
    r"^(?:Basic|Token) ([\w.+/=-]{12,})$",
    r"\b((?:sk|pk|rk|xai|pplx|tvly|glpat|xox[a-z]|xapp)-[\w-]{16,})",
    r"\b((?:[sr]k_live|[sr]k_test|gh[pousr]|github_pat|hf|gsk|lsv2|whsec|r8|npm)_\w{16,})",
    r"\b((?:AKIA|ASIA)[A-Z0-9]{16}|AIza[\w-]{30,}|ya29\.[\w-]{20,}|eyJ[\w-]{8,}\.[\w.-]{16,})",
    r"hooks\.slack\.com/services/(\S+)",
    r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY-----([^-]*)",
)


@lru_cache(maxsize=1)
def _shapes() -> re.Pattern[str]:
    return re.compile("|".join(_SECRET_SHAPES))


@lru_cache(maxsize=1024)
def _is_secret_name(name: str) -> bool:
    words = {word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+", name)}
    return bool(words & _SECRET_WORDS or re.search(_SECRET_PART, name.lower()))


def looks_secret(name: str, value: Any) -> bool:
    if _is_secret_name(name):
        return True
    return isinstance(value, str) and _may_have_shape(value) and bool(_shapes().search(value))


def _may_have_shape(text: str) -> bool:
    """Every shape has a long word or one of these marks. Looking for them is much quicker."""
    has_mark = "@" in text or "=" in text or ":" in text or "earer " in text
    return has_mark or max(map(len, text.split()), default=0) >= 12


def without_credentials(text: str) -> str:
    """`text` with whatever has the shape of a credential masked."""

    def masked(found: re.Match[str]) -> str:
        start, end = found.span(found.lastindex or 0)
        return text[found.start() : start] + MASK + text[end : found.end()]

    return _shapes().sub(masked, text) if _may_have_shape(text) else text


def split_configurable(config: Config) -> tuple[dict[str, Any], list[str]]:
    """The user's values that may be stored, and the names of those that may not."""
    storable, withheld = {}, []
    for name, value in config["configurable"].items():
        if name in _POSITION or name.startswith("__") or value is None:
            continue
        if _is_storable(name, value):
            storable[name] = value
        else:
            withheld.append(name)
    return storable, withheld


def stored_metadata(config: Config) -> dict[str, Any]:
    """What a run adds to the metadata of each of its checkpoints."""
    own = {name: value for name, value in config["metadata"].items() if _is_storable(name, value)}
    merged = {**split_configurable(config)[0], **own}
    return {
        name: value
        for name, value in merged.items()
        if name not in _RESERVED and not name.startswith("langgraph_")
    }


def _is_storable(name: str, value: Any) -> bool:
    return type(value) in _SCALARS and not looks_secret(name, value)


def redacted(text: str, config: Config, context: Any = None) -> str:
    """An error's text without credentials, and without any text that the run must not store."""
    withheld = [
        value
        for part in ("configurable", "metadata")
        for name, value in config.get(part, {}).items()
        if name not in _POSITION
        and not name.startswith(("__", "langgraph_"))
        and not _is_storable(name, value)
    ]
    secrets = set(_texts_in([context, *withheld]))
    # An error often quotes only the password of a URL, or a text as `repr` escapes it.
    secrets |= {
        found[found.lastindex or 0] for each in secrets for found in _shapes().finditer(each)
    }
    secrets |= {repr(each)[1:-1] for each in secrets}
    for secret in sorted(secrets, key=len, reverse=True):
        if len(secret) >= _SHORTEST_SECRET:
            text = text.replace(secret, MASK)
    return without_credentials(text)


def _texts_in(values: list[Any]) -> Iterator[str]:
    """Level by level, since a client object in a context may reach most of the process."""
    for _ in range(_DEEPEST + 1):
        inner: list[Any] = []
        for value in values[:_MOST_PARTS]:
            if isinstance(value, str):
                yield value
            elif isinstance(value, bytes):
                yield value.decode(errors="replace")
            elif type(value) is int and value.bit_length() < 1_000:
                yield str(value)
            else:
                inner += _parts_of(value)
        values = inner


def _parts_of(value: Any) -> list[Any]:
    if isinstance(value, Mapping):
        return list(value.values())
    if isinstance(value, list | tuple | set | frozenset):
        return list(value)
    if callable(value) or type(value).__name__ == "module":
        return []
    if hasattr(value, "get_secret_value"):
        return [value.get_secret_value()]
    declared = getattr(value, "__dataclass_fields__", None) or getattr(value, "__dict__", {})
    return [getattr(value, name, None) for name in declared]
