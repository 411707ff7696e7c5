"""How keys are bound and spelled, and the guard against keys that are held or doubled."""

from __future__ import annotations

import asyncio
from typing import Final, NamedTuple

from textual import events
from textual.binding import Binding
from textual.keys import format_key

DOUBLED: Final = 0.3
"""Seconds within which a second press is a slip or a held key, and not a second decision."""
REPEAT_DELAY: Final = 1.0
"""The longest that a keyboard waits before a held key starts to repeat."""
REPEAT_GAP: Final = 0.12
"""The longest between two repeats."""


def bind(keys: str, action: str, label: str = "", help: str = "") -> Binding:
    """A binding. The footer shows its `label`; the key list and the palette show its `help`.

    Textual runs a priority binding before it hands out the next key. An ordinary one runs only
    after its key has bubbled up, by when quickly typed keys have gone to the widget that had the
    focus before.
    """
    return Binding(keys, action, label, show=bool(label), tooltip=help, priority=True)


def spelled(key: str) -> str:
    """A key as the manual spells it: `?` and `ctrl+s`, not `question_mark` and `^s`."""
    shown = format_key(key)
    return shown if len(shown) == 1 and shown.isascii() else key


class Press(NamedTuple):
    key: str
    at: float
    """When the terminal delivered it, on the clock of `time.monotonic`."""
    gap: float
    """Seconds since the previous press, if that was of the same key."""


class Keyboard:
    """Remembers the latest key, since an action is not told when its key was pressed."""

    def __init__(self) -> None:
        self.last = Press("", 0.0, float("inf"))

    def note(self, event: events.Key) -> None:
        gap = event.time - self.last.at if event.key == self.last.key else float("inf")
        self.last = Press(event.key, event.time, gap)

    async def is_held(self, press: Press) -> bool:
        """Whether a press is a repeat of a held key. For the first repeat, only the next tells."""
        if press.gap < REPEAT_GAP:
            return True
        if press.gap > REPEAT_DELAY:
            return False
        await asyncio.sleep(REPEAT_GAP)
        return self.last.key == press.key and self.last.at > press.at
