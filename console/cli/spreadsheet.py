"""The log as CSV, in which users' text stays text."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any, Final

from pausepoint.console.cli import documents
from pausepoint.console.review.log import actions_decided, verdicts_of
from pausepoint.console.text import visible_json
from pausepoint.engine.checkpoint.threads import Decision

_COLUMNS: Final = (
    "number", "at", "thread_id", "graph", "action", "nodes", "title", "fields", "reviewer",
    "account", "rule", "waited", "outcome", "note", "revision", "checkpoint_id", "proposal",
    "before", "after", "erased", "details", "verdicts",
)  # fmt: skip
_FORMULA: Final = re.compile(r"\s*[=+\-@＝＋－＠]|\t")
_NUMBER_OR_DATE: Final = re.compile(r"\s*\.?\d[\d.,:/\-eE% ]*")
_PLAIN_NUMBER: Final = re.compile(r"0|[1-9]\d{0,10}")
"""A spreadsheet shows this as it was written."""


def csv_lines(entries: Iterable[Decision]) -> Iterator[str]:
    for cells in chain([_COLUMNS], map(_cells, entries)):
        line = io.StringIO()
        csv.writer(line, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC).writerow(cells)
        yield line.getvalue()


def _cells(entry: Decision) -> list[Any]:
    document, proposal = documents.decision(entry), entry.proposal
    first = next(iter(actions_decided(entry)), None)
    # A proposal's title is that of its first action.
    is_other = proposal and first and first is not proposal.actions[0]
    document |= {
        "nodes": ", ".join(entry.nodes),
        "graph": proposal and proposal.graph,
        "title": first.name if first and is_other else proposal and proposal.title,
        "fields": first and first.fields,
        "verdicts": ", ".join(each.choice for each in verdicts_of(entry)),
    }
    return [_cell(document[name]) for name in _COLUMNS]


def _cell(value: Any) -> Any:
    """An apostrophe goes before text that a spreadsheet would run, or read as something else."""
    if isinstance(value, dict | bool):
        return visible_json(value) if value else ""
    if not isinstance(value, str) or _PLAIN_NUMBER.fullmatch(value):
        return value
    return f"'{value}" if _FORMULA.match(value) or _NUMBER_OR_DATE.fullmatch(value) else value
