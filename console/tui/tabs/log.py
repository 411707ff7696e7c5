"""The Log tab: who decided what, and what a run is doing now."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from typing import Final, NamedTuple

from pausepoint.console.desk import Decision, Desk, Event, describe, diff_states, stray_output
from pausepoint.console.tui.changes import change_blocks
from pausepoint.console.tui.ink import Line, wrap
from pausepoint.console.tui.items import BLANK, Block, Document, Item, Lazy, heading, row, text
from pausepoint.console.tui.tabs.tab import Reading, Tab
from pausepoint.console.tui.tree import Tree

_PAGE: Final = 100
_COLOURS: Final = {"approve": "ok", "answer": "ok", "reject": "bad", "edit": "human"}
_EVENTS: Final = {
    "start": ("▶", "key", ""),
    "finish": ("✓", "ok", "dim"),
    "token": ("…", "key", ""),
    "custom": ("•", "data", ""),
    "print": ("»", "dim", ""),
    "error": ("✗", "bad", "bad"),
}


class Entry(NamedTuple):
    number: int


class Older(NamedTuple):
    pages: int


class LogTab(Tab):
    title = "Log"
    hints = ("enter", "x", "a", ".", "y")

    def __init__(self, desk: Desk, ask_for_more: Callable[[], object]) -> None:
        super().__init__(desk, ask_for_more)
        self._decisions: list[Decision] = []
        self._fetched: object = None

    def fetch(self, reading: Reading) -> bool:
        thread_id, toggled = reading.review.thread_id, set(self.toggled)
        if self._fetched == (wanted := (reading.review.revision, toggled)):
            return False
        read = self.desk.reader.list_decisions
        self._decisions = [
            read(thread_id, before=each.number + 1, limit=1)[0]
            if Entry(each.number) in toggled
            else each
            for each in reversed(read(thread_id, limit=self._pages() * _PAGE, values=False))
        ]
        self._fetched = wanted
        return True

    def first(self, reading: Reading, document: Document) -> int:
        return len(document) - 1

    def blocks(self, reading: Reading) -> Iterator[Block]:
        thread = reading.review.thread
        yield heading("Decisions")
        if len(self._decisions) == self._pages() * _PAGE:
            yield row(("… earlier decisions (enter)", "dim italic"), key=Older(self._pages()))
        if not self._decisions:
            yield text(("None yet.", "dim"))
        for decision in self._decisions:
            yield from self._decision(decision)
        if printed := stray_output.events:
            yield from (BLANK, heading("Printed outside any run"), _events(printed, "stray"))
        if run := self.desk.runs.get(thread.thread_id):
            title = "Last run" if run.finished else "Cancelling…" if run.cancelled else "Running"
            yield from (BLANK, heading(title), _events(run.events, "run"))
        elif thread.status == "failed" and thread.failure:
            failed = Event(thread.updated_at, "error", "", thread.failure.traceback)
            yield from (BLANK, heading("Failure"), _events([failed], "run"))

    def _pages(self) -> int:
        return 1 + sum(isinstance(key, Older) for key in self.toggled)

    def _decision(self, decision: Decision) -> Iterator[Block]:
        key = Entry(decision.number)
        did = (f" {describe(decision)}", _COLOURS.get(decision.action, ""))
        fold = " ▾" if key in self.toggled else " ▸" if decision.after else ""
        yield text(
            (f"{_clock(decision.at)}  ", "dim"),
            (decision.reviewer, "bold"),
            did,
            (fold, "dim"),
            key=key,
        )
        if decision.note:
            yield text((decision.note, "italic"), key=key, margin=("  ", ""))
        if key not in self.toggled:
            return
        yield text((f"on revision {decision.revision}", "dim"), key=key, margin=("  ", ""))
        if decision.action in ("edit", "skip"):
            yield from change_blocks(diff_states(decision.before, decision.after), key)
            return
        for name, value in decision.after.items():
            tree = Tree((key, name), self.toggled, whole=True)
            if decision.action == "answer":
                yield from tree.branch(("asked",), decision.before.get(name), 1)
            yield from tree.branch(("answer" if decision.action == "answer" else name,), value, 1)


def _events(events: list[Event], scope: str) -> Lazy:
    def item(index: int) -> Item:
        event = events[index]
        mark, colour, style = _EVENTS[event.kind]
        start = [(f"{_clock(event.at)}  ", "dim"), (f"{mark} {event.node}".rstrip(), colour)]
        said = event.text.rstrip("\n")

        def draw(width: int) -> list[Line]:
            if "\n" in said or event.kind == "token":
                return [*wrap(start, width), *wrap([(said, style)], width, ("  ", ""))]
            return wrap([*start, (f" {said}", style)], width)

        return Item(draw, (scope, event.at), event.text)

    return Lazy(len(events), item)


def _clock(at: float) -> str:
    today = time.localtime(at)[:3] == time.localtime()[:3]
    return time.strftime("%H:%M:%S" if today else "%Y-%m-%d %H:%M", time.localtime(at))
