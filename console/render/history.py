"""A thread's steps: what each did, how long it took, and the tokens that it used."""

from __future__ import annotations

import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Final

from pausepoint.console.render import changes, status
from pausepoint.console.render.columns import Column, Table
from pausepoint.console.render.document import Block, heading, long_text, row, text
from pausepoint.console.render.lines import Line, Span, fit, joined, restyled
from pausepoint.console.review.diff import Change
from pausepoint.console.review.history import HistoryRow
from pausepoint.console.review.steps import StepSummary, recorded
from pausepoint.console.text import age, duration, rounded
from pausepoint.engine.checkpoint.records import HistoryEntry
from pausepoint.engine.checkpoint.threads import Decision
from pausepoint.engine.constants import EDIT, END

_BAR_CELLS: Final = 3
_EIGHTHS: Final = " ▏▎▍▌▋▊▉"
_SLOW: Final = 1.0
"""Seconds. The bars of a thread whose steps are all quicker than this stay short."""
_COSTLY: Final = 1_000
_OUTSTANDING: Final = 0.75


class HistoryTable(Table):
    """Columns that suit some rows. `summaries` is by checkpoint id, and may grow later.

    `head` is the id of the head. `printed` adds each checkpoint's id.
    """

    def __init__(
        self,
        rows: Sequence[HistoryRow],
        summaries: Mapping[str, StepSummary],
        head: str = "",
        *,
        printed: bool = False,
    ) -> None:
        self._summaries, self._head, self._printed = summaries, head, printed
        used = [self._summary(each.entry) for each in rows]
        self._slowest = max([_SLOW, *(each.seconds or 0.0 for each in used)])
        self._costliest = max([_COSTLY, *(each.tokens for each in used)])
        columns = [
            Column(""),
            Column("checkpoint"),
            Column("step" if printed else "#", "number"),
            Column("ran", "cut"),
            Column("wrote", "fill"),
            Column("time" + " " * (_BAR_CELLS + 1), "number"),
            Column("tokens", "number"),
            Column("age", "number", needs=120 if printed else 80),
        ]
        super().__init__(columns, [self._cells(each, False) for each in rows])

    def row(self, step: HistoryRow, width: int, *, marked: bool = False) -> Line:
        return fit(self.line(self._cells(step, marked), width), width)

    def _summary(self, entry: HistoryEntry) -> StepSummary:
        return self._summaries.get(entry.id) or recorded(entry)

    def _cells(self, step: HistoryRow, marked: bool) -> list[Line]:
        entry, used = step.entry, self._summary(step.entry)
        ran = [(_inside(entry.ns), "dim"), happened(entry)]
        tokens, seconds = used.tokens, used.seconds
        spent = _measure(rounded(tokens), tokens / self._costliest) if tokens else []
        taken = [] if seconds is None else _measure(duration(seconds), seconds / self._slowest)
        return [
            [self._lanes(step, marked)],
            [(entry.id, "dim")] if self._printed else [],
            [(str(entry.step), "dim")],
            ran if step.current else restyled(ran, "dim"),
            _wrote(step, used),
            taken,
            spent[:1] if taken else spent,  # There is room for one bar.
            [(age(time.time() - entry.ts), "dim")],
        ]

    def _lanes(self, step: HistoryRow, marked: bool) -> Span:
        lanes = step.lanes.rstrip()
        if marked:
            return lanes.replace("●", "☑").replace("○", "☑"), "human"
        is_head = step.entry.id == self._head
        return lanes.replace("●", "◉") if is_head else lanes, "key" if step.current else "dim"


def happened(entry: HistoryEntry) -> Span:
    """What made a checkpoint."""
    if entry.source == "loop":
        return status.tally(entry.nodes) or "START", "bold"
    if entry.source != "update":
        return "replay" if entry.source == "fork" else "input", "italic"
    if entry.nodes == (END,):
        return "✎ ended", "human bold"
    nodes = ", ".join(node for node in entry.nodes if node != EDIT and node[:2] != "__")
    return f"✎ edit as {nodes}" if nodes else "✎ edit", "human bold"


def step_details(
    entry: HistoryEntry,
    changed: Sequence[Change],
    summary: StepSummary | None = None,
    decision: Decision | None = None,
) -> Iterator[Block]:
    """What one step changed. `decision` is the edit that made it, if one did."""
    facts = [f"next: {status.tally(entry.next) or 'END'}"]
    if summary and summary.seconds is not None:
        facts.append(duration(summary.seconds))
    if summary and summary.tokens:
        facts.append(f"{summary.input_tokens:,} → {summary.output_tokens:,} tokens")
    yield heading(f"Step {entry.step}", ("  ", ""), *joined((each, "dim") for each in facts))
    if summary and summary.error:
        yield long_text(f"✗ {summary.error}", "bad")
    if decision:
        yield text((f"✎ {decision.reviewer}", "human"), (f"  {decision.note or ''}", "italic"))
    yield from changes.changes(changed, glance=True)
    if not changed:
        yield row(("No value changed.", "dim"))


def _measure(figure: str, share: float) -> Line:
    """A figure, and a bar for its share of the largest."""
    whole, part = divmod(round(min(share, 1.0) * _BAR_CELLS * 8), 8)
    bar = ("█" * whole + _EIGHTHS[part]).ljust(_BAR_CELLS)[:_BAR_CELLS]
    stands_out = share > _OUTSTANDING
    return [
        (figure, "warn bold" if stands_out else "dim"),
        (f" {bar}", "warn" if stands_out else "key"),
    ]


def _inside(ns: str) -> str:
    """The start of the task's id tells parallel runs of one subgraph apart."""
    task = f"#{ns.rpartition(':')[2][:3]}" if ":" in ns else ""
    return f"{status.subgraph_name(ns)}{task} › " if ns else ""


def _wrote(step: HistoryRow, used: StepSummary) -> Line:
    if step.match:
        return [(step.match, "warn")]
    if used.error:
        return [("✗ ", "bad bold"), (used.error, "bad")]
    keys = ", ".join(step.entry.keys)
    if used.gist.startswith("→"):
        return [(used.gist, "data")]
    if used.gist and step.entry.keys == ("messages",):
        return [(used.gist, "")]
    return joined([(keys, "data"), (used.gist, "")], ("  ", ""))
