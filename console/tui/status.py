"""The two lines at the bottom: what just happened, and the keys that apply."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import Final

from pausepoint.console.desk import Desk
from pausepoint.console.tui.bar import Bar
from pausepoint.console.tui.ink import Line, Span, fit, joined, spread, width_of, wrap
from pausepoint.console.tui.keys import hint_line

_LINGER: Final = 8.0
_SPINNER: Final = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"
_MOST_LINES: Final = 4


class Status(Bar):
    def __init__(self, desk: Desk, hints: Callable[[], list[tuple[str, str]]]) -> None:
        super().__init__(self._draw_status, "status")
        self.desk = desk
        self.typing: tuple[str, str] | None = None
        """While a filter is typed: the text so far, and what may be typed."""
        self.trouble = ""
        """Why the database cannot be read just now."""
        self.graph_trouble = False
        self.indexing: tuple[int, int] | None = None
        self._hints = hints
        self._message: Span = ("", "")
        self._until = 0.0

    def say(self, message: str, style: str = "ok") -> None:
        """A refusal stays until the next key. Anything else fades."""
        self._message = (message[:2_000], style)
        self._until = float("inf") if style in ("bad", "warn") else time.monotonic() + _LINGER
        self.redraw()

    def key_pressed(self) -> None:
        if self._until == float("inf"):
            self.say("", "")

    def _draw_status(self, width: int) -> list[Line]:
        if self.typing:
            typed, hint = self.typing
            prompt = [("/ ", "key bold"), (typed[-(width - 4) :], ""), (" ", "reverse")]
            keys = hint_line([("enter", "keep"), ("escape", "clear")], width)
            remark = self._message if self._message[1] == "bad" else (hint, "dim")
            return [fit(prompt, width), fit([*keys, remark], width)]
        message = self._message if time.monotonic() < self._until else ("", "")
        if self.trouble:
            message = (self.trouble, "bad")
        facts = self._facts()
        lines = [spread([message], facts, width)]
        if width_of([message, *facts]) >= width and message[0]:
            lines = wrap([message], width)[:_MOST_LINES]
        return [*lines, hint_line(self._hints(), width)]

    def _facts(self) -> Line:
        desk = self.desk
        running = sum(not run.finished for run in desk.runs.values())
        spinner = _SPINNER[int(time.monotonic() * 10) % len(_SPINNER)]
        mode: Span = ("read-only", "warn") if desk.read_only else (desk.reviewer, "dim")
        if self.graph_trouble or not desk.has_graphs:
            mode = (
                ("graph failed to load", "bad")
                if desk.has_graphs
                else ("no graph: browsing", "warn")
            )
        elif not desk.read_only and not desk.graphs.loaded:
            mode = ("loading graph…", "dim")
        done, total = self.indexing or (0, 0)
        progress = f"{spinner} reading threads {done:,}" + (f" of {total:,}" if total else "")
        label = desk.label if len(desk.label) <= 28 else "…" + desk.label[-27:]
        return joined(
            [
                (progress if self.indexing else "", "key"),
                (f"{spinner} {running} running" if running else "", "key"),
                ("" if self.indexing else label, "dim"),
                mode,
            ]
        )
