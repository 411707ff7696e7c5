"""How keys are bound and spelled, and the guard against keys that are held or doubled."""

import asyncio
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from typing import Final

from textual import events
from textual.binding import Binding, BindingType
from textual.keys import format_key
from textual.message_pump import MessagePump

from pausepoint.engine.tuples import NamedTuple

DOUBLED: Final = 0.3
"""Seconds within which a second press is a slip or a held key, and not a second decision."""
REPEAT_DELAY: Final = 1.0
"""The longest that a keyboard waits before a held key starts to repeat."""
REPEAT_GAP: Final = 0.12
"""The longest between two repeats."""
_PATIENCE: Final = 5.0


def bind(keys: str, action: str, label: str = "", help: str = "") -> Binding:
    """A binding. The footer shows its `label`; the key list and the palette show its `help`.

    Textual runs a priority binding before it hands out the next key. An ordinary one runs only
    after its key has bubbled up, by when quickly typed keys have gone to the widget that had the
    focus before.
    """
    return Binding(keys, action, label, show=bool(label), tooltip=help, priority=True)


def in_order(stock: Iterable[BindingType]) -> list[Binding]:
    """A stock widget's bindings with priority, so that they keep their place among ours."""
    return [replace(each, priority=True) for each in Binding.make_bindings(stock)]


def spelled(key: str) -> str:
    """A key as the manual spells it: `?` and `ctrl+s`, not `question_mark` and `^s`."""
    shown = format_key(key)
    return shown if len(shown) == 1 and shown.isascii() else key


class Press(NamedTuple):
    key: str
    at: float
    """When the terminal delivered it, on the clock of `time.monotonic`."""
    gap: float = float("inf")
    """Seconds since the previous press, if that was of the same key."""
    repeats: int = 0
    """How many presses in a row before it came as those of a held key do."""


class Keyboard:
    """Remembers the latest key, since an action is not told when its key was pressed."""

    def __init__(self, app: MessagePump) -> None:
        self.last = Press("", 0.0)
        self._app = app

    def note(self, event: events.Key) -> None:
        last = self.last
        gap = event.time - last.at if event.key == last.key else float("inf")
        # A busy machine or a slow line may delay one repeat of a key that is clearly held.
        is_repeat = gap < (REPEAT_DELAY / 2 if last.repeats > 1 else REPEAT_GAP)
        self.last = Press(event.key, event.time, gap, last.repeats + 1 if is_repeat else 0)

    async def is_held(self, press: Press) -> bool:
        """Whether a press is a repeat of a held key. For the first repeat, only the next tells."""
        if press.repeats or press.gap == float("inf"):
            return bool(press.repeats)
        if press.gap < REPEAT_DELAY:
            await asyncio.sleep(REPEAT_GAP)
        await caught_up(self._app)
        return self.last.key == press.key and self.last is not press


async def caught_up(pump: MessagePump) -> None:
    """Wait until a widget or the app has handled the events that it has been sent."""
    done = asyncio.Event()
    if pump.call_later(done.set):
        with suppress(TimeoutError):  # It has been closed meanwhile.
            await asyncio.wait_for(done.wait(), _PATIENCE)
