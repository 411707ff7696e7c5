"""The list of threads: as two lines each in a narrow pane, and otherwise as a table."""

from __future__ import annotations

import re
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Final, TypeAlias

from pausepoint.console.render import fields, status
from pausepoint.console.render.columns import Column, Table
from pausepoint.console.render.lines import Line, Span, fit, joined, restyled, spread, width_of
from pausepoint.console.review.inbox import short_id
from pausepoint.console.review.views import ENDED
from pausepoint.console.text import age
from pausepoint.engine.checkpoint.proposal import Fields
from pausepoint.engine.checkpoint.threads import INBOX_ORDER, Status, ThreadRow

Columns: TypeAlias = Mapping[str, Sequence[str]]
"""By graph, the fields that the project wants to see first."""

_NO_COLUMNS: Final[Columns] = MappingProxyType({})
_SAMPLE: Final = 1_000
_MOST_COLUMNS: Final = 4
_ROOM: Final = 35
"""The width that a pane needs for each column of fields or details after the first."""
_COMMON: Final = 0.9
"""The share of the rows that must have a field, for it to get a column."""
_TITLES: Final = ("thread", "graph", "status", "age", "action", "details")
_BROKEN: Final = ("failed", "crashed")


def row(
    thread: ThreadRow, width: int, *, marked: bool = False, columns: Columns = _NO_COLUMNS
) -> list[Line]:
    """The action and its first field, above the other fields and the id."""
    name, rest = _action(thread)
    details = _details(thread, rest, columns.get(thread.graph or "", ()))
    first, *later = details or [[(thread.graph or "", "dim")]]
    lead = [_mark(thread, marked), (" ", ""), name, *_approvals(thread), ("  ", "")]
    if width_of([*lead, *first, _age(thread)]) >= width and not later:
        first, later = [], [first]
    below = [("  ", ""), *restyled(fields.listed(later), "dim")]
    thread_id = fit([(short_id(thread.thread_id), "dim")], width // 2 if later else width - 3)
    return [spread([*lead, *first], [_age(thread)], width), spread(below, thread_id, width)]


def summary(thread: ThreadRow) -> Line:
    """What the thread waits to do, on one line."""
    name, rest = _action(thread)
    return [name, ("  ", ""), *fields.listed(_details(thread, rest, ()))]


class InboxTable(Table):
    """Columns that suit some rows: the project's own, or else the fields that most of them have.

    `sort` names a field that gets a column in any case. `printed` starts a row with its id and
    status, which scripts cut out, and `short_ids` cuts UUIDs where their starts differ.
    """

    def __init__(
        self,
        rows: Sequence[ThreadRow],
        columns: Columns = _NO_COLUMNS,
        *,
        sort: str | None = None,
        printed: bool = False,
        short_ids: bool = True,
    ) -> None:
        self._first, self._printed = columns, printed
        self._short = short_ids and len({short_id(each.thread_id) for each in rows}) == len(rows)
        self._names = _field_columns(rows[:_SAMPLE], columns, sort)
        self._known: dict[tuple[str, str, Status], list[Line]] = {}
        sums = (_leading_sum(self._details(each)) for each in rows[:_SAMPLE])
        self._sum_width = max(map(len, sums), default=0)
        own = [
            Column(
                f"{name} field" if name.lower() in _TITLES else name,
                "number" if _holds_numbers(rows, name) else "cut",
                0 if printed else _ROOM * at,
            )
            for at, name in enumerate(self._names)
        ]
        details = Column("details", "fill", 0 if printed else _ROOM * len(own))
        what = [Column("action", "cut"), *own, details]
        since = Column("age", "number")
        if printed:
            titles = [Column("thread"), Column("graph", "cut"), Column("status"), since, *what]
        else:
            titles = [Column(""), *what, Column("graph", "cut", 75), since, Column("thread", "cut")]
        super().__init__(titles, [self._cells(each, False) for each in rows])

    def row(self, thread: ThreadRow, width: int, *, marked: bool = False) -> Line:
        return fit(self.line(self._cells(thread, marked), width), width)

    def _details(self, thread: ThreadRow) -> list[Line]:
        """Each row's are asked for three times: to line up sums, to measure it, and to draw it."""
        if (key := (thread.thread_id, thread.revision, thread.status)) not in self._known:
            first = self._first.get(thread.graph or "", ())
            self._known[key] = _details(thread, _action(thread)[1], first, self._names)
        return self._known[key]

    def _cells(self, thread: ThreadRow, marked: bool) -> list[Line]:
        held, (name, _) = _fields(thread), _action(thread)
        own = [fields.cell(each, held) if each in held else [] for each in self._names]
        details = self._details(thread)
        figure = _leading_sum(details)
        indent = (" " * (self._sum_width - len(figure)) if figure else "", "")
        what = [[name, *_approvals(thread)], *own, [indent, *fields.listed(details)]]
        graph = [(thread.graph or "", "dim")]
        thread_id = short_id(thread.thread_id) if self._short else thread.thread_id
        if self._printed:
            state = ("damaged", "bad") if thread.damaged else status.word(thread.status)
            return [[(thread_id, "bold")], graph, [state], [_age(thread)], *what]
        return [[_mark(thread, marked)], *what, graph, [_age(thread)], [(thread_id, "dim")]]


def counts(numbers: Mapping[Status, int], width: int) -> Line:
    """In words while they fit, then as marks, then without the last statuses."""
    held = [(each, numbers[each]) for each in INBOX_ORDER if numbers.get(each)]
    line: Line = []
    for worded in range(len(held), 0, -1):
        parts = [(f"{n:,} {each}", status.mark(each)[1]) for each, n in held[:worded]]
        for each, number in held[worded:]:
            sign, style = status.mark(each)
            parts.append((f"{sign} {number:,}", style))
        line = joined(parts, ("  ", ""))
        if width_of(line) <= width:
            break
    while len(line) > 1 and width_of(line) > width:
        del line[-2:]
    return fit(line, width)


def _fields(thread: ThreadRow) -> Fields:
    return thread.headline.fields if thread.headline and thread.status not in ENDED else {}


def _action(thread: ThreadRow) -> tuple[Span, str]:
    """The name of what the thread waits to do, and what else there is to say about it."""
    if thread.damaged:
        return ("damaged", "bad bold"), ""
    if thread.status in ENDED:
        return (thread.status, "dim"), thread.summary.removeprefix(thread.status).lstrip(" :·")
    if thread.headline is None or thread.status in (*_BROKEN, "running"):
        return (status.tally(thread.next) or thread.status, "bold"), thread.summary
    name, question = thread.headline.title, ""
    if not re.fullmatch(r"[\w.:/-]+", name):  # The title of a question is its wording.
        name, question = ", ".join(dict.fromkeys(thread.next)), name
    others = thread.headline.actions - 1
    return (f"{name} +{others:,}" if others > 0 else name, "bold"), question


def _details(
    thread: ThreadRow, said: str, first: Sequence[str], without: Sequence[str] = ()
) -> list[Line]:
    held = _fields(thread)
    repeated = [name for name, value in held.items() if value == said]
    style = "dim" if thread.status in ENDED else "bad" if thread.status in _BROKEN else ""
    told = fields.glance(held, first, [*without, *repeated])
    return [[(said, style)], *told] if said else told


def _leading_sum(details: list[Line]) -> str:
    """The figure that the details start with, if they do. Such figures are lined up."""
    said, style = next((span for part in details[:1] for span in part if span[0]), ("", ""))
    return said if style == "data" else ""


def _mark(thread: ThreadRow, marked: bool) -> Span:
    if marked:
        return "☑", "human bold"
    return ("!", "bad") if thread.damaged else status.mark(thread.status)


def _age(thread: ThreadRow) -> Span:
    waits = thread.headline and thread.status == "paused"
    since = thread.headline.since if thread.headline and waits else thread.updated_at
    return age(time.time() - since), "dim"


def _approvals(thread: ThreadRow) -> Line:
    return [(f" ✓{thread.approvals}", "ok bold")] if thread.approvals else []


def _field_columns(rows: Sequence[ThreadRow], columns: Columns, sort: str | None) -> list[str]:
    having = [(each.graph, held) for each in rows if (held := _fields(each))]
    shares = Counter(name for _, held in having for name in fields.ordered(held))
    graphs = {graph or "" for graph, _ in having}
    names = list(columns.get(graphs.pop(), ())) if len(graphs) == 1 else []
    if not names:
        currencies = {fields.currency_of(name, held) for _, held in having for name in held}
        common = (name for name, n in shares.items() if n >= max(2, _COMMON * len(having)))
        names = [name for name in common if name not in currencies][:_MOST_COLUMNS]
    return list(dict.fromkeys([sort, *names] if sort and sort in shares else names))


def _holds_numbers(rows: Sequence[ThreadRow], name: str) -> bool:
    return all(fields.is_number(held[name]) for each in rows if name in (held := _fields(each)))
