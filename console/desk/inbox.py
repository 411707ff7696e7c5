"""The filter that a reviewer types over the inbox."""

from __future__ import annotations

import re
from collections.abc import Sequence

from pausepoint.console.desk.errors import DeskError
from pausepoint.engine.checkpoint.threads import INBOX_ORDER, Status, ThreadQuery
from pausepoint.engine.errors import suggest

_TERM = re.compile(r'(?:(\w+):)?(?:"([^"]*)"?|(\S*))')


def split_filter(text: str, names: Sequence[str]) -> tuple[list[tuple[str, str]], str]:
    """The `name:value` terms with one of these names, and the rest as free text."""
    named, free = [], []
    for term in _TERM.finditer(text):
        name, value = (term[1] or "").lower(), term[2] or term[3] or ""
        if name not in names:
            free.append(term[0] if name else value)
        elif value:
            named.append((name, value))
    return named, " ".join(filter(None, free))


def parse_filter(text: str) -> ThreadQuery:
    """`status:paused,failed node:review graph:editorial` and free text, in any order."""
    named, free = split_filter(text, ("status", "node", "graph"))
    wanted = (each for name, value in named if name == "status" for each in value.split(","))
    statuses = tuple(parse_status(each) for each in wanted if each)
    last = dict(named)
    return ThreadQuery(statuses, last.get("graph"), last.get("node"), free or None)


def parse_status(text: str) -> Status:
    """A status, from enough of its start to tell it from the others."""
    fitting = [status for status in INBOX_ORDER if status.startswith(text.strip().lower())]
    if len(fitting) != 1:
        raise DeskError(f"{text!r} is not a status. {suggest(text, fitting or INBOX_ORDER)}")
    return fitting[0]
