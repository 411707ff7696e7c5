"""The identity of a checkpoint, made only when something asks for it."""

from __future__ import annotations

import os
import re
import threading
from time import time_ns
from typing import Any

# Version 6 UUIDs count 100 ns ticks from 1582, and so sort by time as text.
_EPOCH_TICKS = 0x01B21DD213814000
_UUID6 = re.compile(r"([0-9a-f]{8})-([0-9a-f]{4})-6([0-9a-f]{3})-")
_naming = threading.Lock()


class IdClock:
    """Gives rising checkpoint ids, even when the machine's clock is behind an earlier writer's."""

    def __init__(self) -> None:
        self._ticks = 0
        self._tail = ""

    def stay_above(self, checkpoint_id: str) -> None:
        if match := _UUID6.match(checkpoint_id):
            self._ticks = max(self._ticks, int("".join(match.groups()), 16))

    def next(self) -> str:
        if not self._tail:
            noise = os.urandom(8).hex()
            self._tail = f"8{noise[:3]}-{noise[4:]}"
        ticks = time_ns() // 100 + _EPOCH_TICKS
        self._ticks = ticks = ticks if ticks > self._ticks else self._ticks + 1
        text = hex(ticks)
        return f"{text[2:10]}-{text[10:14]}-6{text[14:]}-{self._tail}"


class Mark:
    """A checkpoint's step, id and notes. Its tasks keep it after the run has moved on."""

    __slots__ = ("clock", "known_id", "notes", "step")

    def __init__(
        self, clock: IdClock, step: int, notes: dict[str, Any], known_id: str | None = None
    ) -> None:
        self.clock = clock
        self.step = step
        self.notes = notes
        self.known_id = known_id

    @property
    def id(self) -> str:
        if self.known_id is None:
            with _naming:  # Parallel tasks may be the first to ask.
                self.known_id = self.known_id or self.clock.next()
        return self.known_id
