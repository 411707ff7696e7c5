"""The line above the footer: what just happened, and how the source stands."""

from __future__ import annotations

import os
import time
from typing import Final

from pausepoint.console.render.lines import Line, Span, joined, spread, width_of, wrap
from pausepoint.console.review.backend import Backend
from pausepoint.console.review.views import CodeStatus, Poll
from pausepoint.console.text import SPINNER, count
from pausepoint.console.tui.base import Caption
from pausepoint.engine.checkpoint.team import Worker

_LINGER: Final = 8.0
_NAME: Final = ("Pausepoint", "human bold")
_MOST_LINES: Final = 4
_LONGEST_LABEL: Final = 28
_CODE: Final[dict[CodeStatus, Span]] = {
    "none": ("no graph", "warn"),
    "unloaded": ("loading graph…", "dim"),
    "broken": ("graph failed to load", "bad"),
    "changed": ("code changed", "warn bold"),
}


class StatusLine(Caption):
    def __init__(self, backend: Backend) -> None:
        super().__init__(self._draw_status)
        self.poll = Poll(None)
        self.alive: list[Worker] = []
        self.queued = 0
        self.trouble = ""
        """Why the source cannot be read just now."""
        self._backend = backend
        self._message: Span = ("", "")
        self._until = 0.0
        self._said_at = 0.0

    def say(self, sentence: str, style: str = "ok") -> None:
        """A refusal stays until the next key. Anything else fades."""
        self._message, self._said_at = (sentence[:2_000], style), time.monotonic()
        self._until = float("inf") if style in ("bad", "warn") else self._said_at + _LINGER
        self.redraw()

    def _draw_status(self, width: int) -> list[Line]:
        answered = self._until == float("inf") and self.app.keyboard.last.at > self._said_at
        message = ("", "") if answered or time.monotonic() > self._until else self._message
        if self.trouble:
            message = (self.trouble, "bad")
        facts = self._facts()
        # The source's name and the reviewer's give way to a message. What is urgent does not.
        urgent = joined(fact for fact in facts if fact[1] != "dim")
        for shown in (joined(facts), urgent):
            if width_of([message, *shown]) < width or not message[0]:
                return [spread([message if message[0] else _NAME], shown, width)]
        return [*wrap([message], width)[:_MOST_LINES], *[spread([], urgent, width)] * bool(urgent)]

    def _facts(self) -> list[Span]:
        source, indexing = self._backend.source, self.poll.indexing
        running = sum(not run.finished for run in self._backend.runs.values())
        spinner = SPINNER[int(time.monotonic() * 10) % len(SPINNER)]
        label = source.label if "://" in source.label else os.path.basename(source.label)
        facts = [
            (label if len(label) <= _LONGEST_LABEL else "…" + label[1 - _LONGEST_LABEL :], "dim"),
            ("read-only", "warn") if source.read_only else (source.reviewer, "dim"),
        ]
        if self.alive:
            facts.append((f"● {count(len(self.alive), 'worker')}", "ok"))
        elif self.queued:
            facts.append(("no worker is alive", "bad bold"))
        if not source.read_only and not (self.alive and self.poll.code == "none"):
            facts.append(_CODE.get(self.poll.code, ("", "")))
        if running:
            facts.append((f"{spinner} {running} running", "key"))
        if indexing:
            total = f" of {indexing[1]:,}" if indexing[1] else ""
            facts.append((f"{spinner} reading threads {indexing[0]:,}{total}", "key"))
        return facts
