"""What people type after a command."""

import re
import sys
import time
from collections.abc import Callable
from datetime import datetime, timedelta
from functools import partial
from pathlib import Path as File
from typing import Any, Final

import click

from pausepoint.console.project import read_file, read_json, read_stream
from pausepoint.console.review.errors import RequestError
from pausepoint.console.review.values import Path
from pausepoint.engine.proposals.calls import Verdict
from pausepoint.engine.tuples import NamedTuple

_STEP: Final = r'\.([^.\[\]=]+)|\[(-?\d{1,18}|"(?:[^"\\]|\\.)*")\]'
_DURATION: Final = r"(\d{1,6})\s*(s|m|h|d|w|(?:second|minute|hour|day|week)s?)"
_SECONDS: Final = {"s": 1, "m": 60, "h": 3_600, "d": 86_400, "w": 604_800}


class Given(NamedTuple):
    """A value that is not yet known to be text or JSON."""

    text: str
    origin: str
    from_file: bool

    def json(self) -> Any:
        return read_json(self.text, self.origin)


def read_given(text: str, origin: str) -> Given:
    """`@FILE` is that file, `@-` is stdin, and `@@` starts a text whose first letter is `@`."""
    if text.startswith("@@"):
        return Given(text[1:], origin, False)
    if text == "@-":
        return Given(read_stream(sys.stdin.buffer, "stdin"), "stdin", True)
    if text.startswith("@"):
        return Given(read_file(File(text[1:]).expanduser()), text[1:], True)
    return Given(text, origin, False)


def split_path(text: str) -> tuple[Path, str]:
    """The path that `text` starts with, as in `messages[-1].content`, and what follows it."""
    rest = text if text.startswith("[") else f".{text}"
    steps = []
    while found := re.match(_STEP, rest):
        steps.append(read_json(found[2], found[2]) if found[2] else found[1].strip())
        rest = rest[found.end() :]
    return tuple(steps), rest


class _Type(click.ParamType):  # type: ignore[type-arg]  # Not generic in click 8.2.
    def __init__(self, name: str, parse: Callable[[str, str], Any]) -> None:
        self.name = name
        self._parse = parse

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if ctx and ctx.resilient_parsing:  # Completing a word must not wait on stdin.
            return None
        return self._parse(value, param.opts[0] if param else self.name)


def _given(text: str, option: str) -> Given:
    return read_given("@-" if text == "-" else text, option)


def _object(text: str, option: str) -> dict[str, Any]:
    value = _given(text, option).json()
    if not isinstance(value, dict):
        raise RequestError(f'{option} should be a JSON object, such as {{"name": "value"}}.')
    return value


def _name(text: str, option: str) -> str:
    # An unset shell variable must not turn a check such as --expect into no check.
    if not text.strip():
        raise RequestError(f"{option} is empty. Give it a value, or leave it out.")
    return text.strip()


def _path(text: str, option: str) -> Path:
    path, rest = split_path(text)
    if rest or not path:
        raise RequestError(f"{option} should be like draft or messages[0].content, not {text!r}.")
    return path


def _assignment(text: str, option: str) -> tuple[Path, Given]:
    path, rest = split_path(text)
    if not path or not rest.startswith("="):
        raise RequestError(f"{option} should be like draft=TEXT or items[0].price=5, not {text!r}.")
    return path, read_given(rest[1:], f"The value of {text.removesuffix(rest)}")


def _verdict(text: str, option: str) -> Verdict:
    choice, equals, rest = text.partition("=")
    detail = read_given(rest, f"{option} {choice}")
    match choice.strip().lower(), bool(equals):
        case "approve", False:
            return Verdict("approve")
        case "edit", True:
            return Verdict("edit", detail.json())
        case "reject", _:
            return Verdict("reject", detail.text.strip() or None)
        case "respond", True:
            return Verdict("respond", detail.text.strip())
    raise RequestError(
        f"{option} should be approve, edit=JSON, reject=REASON or respond=TEXT, not {text!r}."
    )


def _duration(text: str, option: str) -> timedelta:
    if not (found := re.fullmatch(_DURATION, text.strip().lower())):
        raise RequestError(f"{option} should be like 90m, 12h, 30d or 2w, not {text!r}.")
    return timedelta(seconds=int(found[1]) * _SECONDS[found[2][0]])


def _moment(text: str, option: str, *, end_of_day: bool = False) -> float:
    """A Unix time, from an age or from a date, which is local unless it names its zone."""
    if re.fullmatch(_DURATION, text.strip().lower()):
        return time.time() - _duration(text, option).total_seconds()
    try:
        moment = datetime.fromisoformat(text.strip().upper())
        is_day = len(text.strip()) <= len("2026-03-01")
        return (moment + timedelta(days=end_of_day and is_day)).timestamp()
    except (ValueError, OverflowError):
        raise RequestError(
            f"{option} should be like 2026-03-01, 2026-03-01T14:30 or 7d, not {text!r}."
        ) from None


JSON: Final = _Type("json|@file", _given)
JSON_OBJECT: Final = _Type("json|@file", _object)
NAME: Final = _Type("name", _name)
PATH: Final = _Type("key", _path)
ASSIGNMENT: Final = _Type("key=value", _assignment)
VERDICT: Final = _Type("decision", _verdict)
DURATION: Final = _Type("age", _duration)
COUNT: Final = click.IntRange(1, 10**12)
SINCE: Final = _Type("time", _moment)
UNTIL: Final = _Type("time", partial(_moment, end_of_day=True))
FILE: Final = click.Path(readable=False, path_type=File)
