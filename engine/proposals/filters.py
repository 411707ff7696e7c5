"""The filter language, which the inbox, `--where` and rules share."""

from __future__ import annotations

import math
import operator
import re
import time
from collections.abc import Callable, Iterator
from typing import Any, Final

from pausepoint.engine.checkpoint.proposal import Proposal, Scalar
from pausepoint.engine.checkpoint.threads import (
    INBOX_ORDER,
    FieldTest,
    Operator,
    Sort,
    Status,
    ThreadQuery,
    ThreadRow,
)
from pausepoint.engine.errors import PausepointError, suggest
from pausepoint.engine.tuples import NamedTuple

KEYS: Final = ("status", "graph", "node", "tool", "sort")
MAX_TERMS: Final = 50
COMPARE: Final[dict[Operator, Callable[[Any, Any], bool]]] = {
    "=": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}

_TOKEN: Final = r'(?:"[^"]*"?|[^\s"])+'
_PARTS: Final = r"(?s)([^\W\d][\w.\-]*)(:|[<>=!]*[<>=])(.*)"
_NUMBER: Final = r"[-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?"
_UNITS: Final = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}


class FilterError(PausepointError, ValueError):
    """A malformed term. `start` and `end` are its place in the filter."""

    def __init__(self, message: str, start: int = 0, end: int = 0) -> None:
        super().__init__(message)
        self.start, self.end = start, end


class Term(NamedTuple):
    """One term as typed. Free text has no `name` and no `sign`."""

    name: str
    sign: str
    value: str
    quoted: bool
    text: str
    start: int

    def error(self, cause: str) -> FilterError:
        message = f"The filter term `{self.text}`, at column {self.start + 1}, {cause}"
        return FilterError(message, self.start, self.start + len(self.text))


def split_terms(text: str) -> Iterator[Term]:
    for number, token in enumerate(re.finditer(_TOKEN, text)):
        parts = re.fullmatch(_PARTS, token[0])
        name, sign, value = parts.groups() if parts else ("", "", token[0])
        if sign == ":" and name.lower() not in KEYS:
            name, sign, value = "", "", token[0]
        term = Term(name, sign, value.replace('"', ""), '"' in value, token[0], token.start())
        if number == MAX_TERMS:
            raise term.error(f"is past the limit of {MAX_TERMS} terms.")
        if value.count('"') % 2:
            raise term.error("has no closing quote.")
        if not term.quoted and (not value or (not sign and value.startswith(tuple(COMPARE)))):
            raise term.error("lacks a name or a value. Write a term without spaces: amount>1000.")
        yield term


def parse_filter(text: str) -> ThreadQuery:
    query = ThreadQuery()
    for term in split_terms(text):
        if not term.sign:
            query = query._replace(text=(*query.words, term.value))
        elif term.sign == ":":
            query = _with_key(query, term)
        elif term.sign not in COMPARE:
            raise term.error(f"has no operator {term.sign}. Use one of {' '.join(COMPARE)}.")
        elif term.name.lower() == "age":
            query = _with_age(query, term)
        else:
            test = FieldTest(term.name, term.sign, _compared_value(term))
            query = query._replace(fields=(*query.fields, test))
    return query


def _with_key(query: ThreadQuery, term: Term) -> ThreadQuery:
    key = term.name.lower()
    if key == "status":
        try:
            wanted = [parse_status(each) for each in term.value.split(",") if each]
        except FilterError as error:
            raise term.error(f"is wrong: {error}") from None
        return query._replace(statuses=tuple(dict.fromkeys((*query.statuses, *wanted))))
    if getattr(query, key) is not None or ("," in term.value and not term.quoted):
        raise term.error(f"names a second {key}. A filter takes one.")
    value: Any = term.value
    if key == "sort":
        if not (name := term.value.removeprefix("-")):
            raise term.error("names no field to sort by.")
        value = Sort("age" if name.lower() == "age" else name, term.value.startswith("-"))
    return query._replace(**{key: value})


def _with_age(query: ThreadQuery, term: Term) -> ThreadQuery:
    seconds = parse_duration(term.value)
    if seconds is None or term.sign[0] not in "<>":
        raise term.error("needs < or > and a time with its unit (s, m, h, d or w), as in age>2h.")
    if term.sign[0] == ">":
        return query._replace(older_than=max(seconds, query.older_than or 0))
    earlier = math.inf if query.newer_than is None else query.newer_than
    return query._replace(newer_than=min(seconds, earlier))


def _compared_value(term: Term) -> Scalar:
    text, is_ordered = term.value, term.sign not in ("=", "!=")
    if term.quoted:
        return text
    if re.fullmatch(_NUMBER, text):
        if not abs(float(text)) < 2**63:
            raise term.error("has a number that is too large. Put it in quotes if it is text.")
        return int(text) if text.lstrip("+-").isdigit() and len(text) < 99 else float(text)
    is_date = re.match(r"\d{4}-\d\d", text)
    if is_ordered and not is_date:
        raise term.error(
            "needs a number such as 1000.50, or a date. Put the value in quotes to compare text."
        )
    return {"true": True, "false": False}.get(text.lower(), text)


def parse_status(text: str) -> Status:
    """A status, from enough of its start to tell it from the others."""
    fitting = [status for status in INBOX_ORDER if status.startswith(text.strip().lower())]
    if len(fitting) != 1:
        raise FilterError(f"{text!r} is not a status. {suggest(text, fitting or INBOX_ORDER)}")
    return fitting[0]


def parse_duration(text: str) -> float | None:
    """The seconds in a time such as "90s" or "1.5h", or None if it is not one."""
    parts = re.fullmatch(r"([0-9]{1,9}(?:\.[0-9]+)?) ?([smhdw])", text.strip().lower())
    return float(parts[1]) * _UNITS[parts[2]] if parts else None


# For sources that have no index, and scan


def same_kind(left: Any, right: Any) -> bool:
    """Whether two scalars compare: both text, both true or false, or both numbers."""
    return all(isinstance(left, kind) == isinstance(right, kind) for kind in (str, bool))


def searched_text(thread_id: str, summary: str, proposal: Proposal | None) -> str:
    """What free text is looked for in, folded to one letter case."""
    parts = [thread_id, summary]
    if proposal:
        values = (str(value) for _, value in proposal.searchable_fields())
        parts += dict.fromkeys((proposal.title, *proposal.tools, *values))
    return "\n".join(parts).casefold()


def matches(query: ThreadQuery, row: ThreadRow, proposal: Proposal | None) -> bool:
    age = time.time() - _since(row, proposal)
    nodes, tools = (proposal.nodes, proposal.tools) if proposal else ((), ())
    if (
        (query.statuses and row.status not in query.statuses)
        or query.graph not in (None, row.graph)
        or query.node not in (None, *row.next, *nodes)
        or query.tool not in (None, *tools)
        or (query.older_than is not None and age < query.older_than)
        or (query.newer_than is not None and age > query.newer_than)
    ):
        return False
    text = searched_text(row.thread_id, row.summary, proposal) if query.words else ""
    return all(word.casefold() in text for word in query.words) and all(
        any(
            same_kind(value, test.value) and COMPARE[test.operator](value, test.value)
            for value in _values(test.name, proposal)
        )
        for test in query.fields
    )


def _since(row: ThreadRow, proposal: Proposal | None) -> float:
    return proposal.since if proposal and row.status in ("paused", "queued") else row.updated_at


def _values(name: str, proposal: Proposal | None) -> list[Scalar]:
    fields = proposal.searchable_fields() if proposal else ()
    return [value for each, value in fields if each == name]


def sort_key(query: ThreadQuery, row: ThreadRow, proposal: Proposal | None) -> tuple[Any, ...]:
    """Ascending, this gives the inbox's order: by status, then as the query asks."""
    status, sort = INBOX_ORDER.index(row.status), query.sort
    if sort is None:
        return status, -row.updated_at
    sign = -1 if sort.descending else 1
    if sort.name == "age":
        return status, -sign * _since(row, proposal)
    ranks = [
        (1, [sign * ord(letter) for letter in value + "\0"])
        if isinstance(value, str)
        else (2 if isinstance(value, bool) else 0, [sign * value])
        for value in _values(sort.name, proposal)
    ]
    return status, min(ranks, default=(3, [])), -row.updated_at
