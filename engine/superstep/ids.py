"""The identity of a checkpoint, made only when something asks for it."""

from __future__ import annotations

import os
import re
import threading
from time import time_ns

from pausepoint.engine.checkpoint.format import Notes

# Version 6 UUIDs count 100 ns ticks from 1582, and so sort by time as text.
_EPOCH_TICKS = 0x01B21DD213814000
_UUID6 = re.compile(r"([0-9a-f]{8})-([0-9a-f]{4})-6([0-9a-f]{3})-")


class CheckpointIds:
    """Gives a namespace rising ids, even when the machine's clock is behind an earlier writer's."""

    def __init__(self, ns: str, *earlier: str | None) -> None:
        self.ns = ns
        self.lock = threading.Lock()
        self._ticks = 0
        self._tail = ""
        for checkpoint_id in earlier:
            if checkpoint_id and (match := _UUID6.match(checkpoint_id)):
                self._ticks = max(self._ticks, int("".join(match.groups()), 16))

    def next(self, step: int) -> str:
        if not self._tail:
            noise = os.urandom(8).hex()
            self._tail = f"8{noise[:3]}-{noise[4:]}"
        ticks = time_ns() // 100 + _EPOCH_TICKS
        self._ticks = ticks = ticks if ticks > self._ticks else self._ticks + 1
        text = hex(ticks)
        return f"{text[2:10]}-{text[10:14]}-6{text[14:]}-{self._tail}"


class StepIds(CheckpointIds):
    """For a subgraph that stores nothing, whose questions must get the same ids on every start."""

    def next(self, step: int) -> str:
        return f"{self.ns}:{step}"


class CheckpointRef:
    """A checkpoint's step, id and notes. Its tasks keep it after the run has moved on."""

    __slots__ = ("_id", "ids", "notes", "step")

    def __init__(self, ids: CheckpointIds, step: int, notes: Notes, known_id: str = "") -> None:
        self.ids = ids
        self.step = step
        self.notes = notes
        self._id = known_id

    def assign_id(self) -> str:
        """`id`, for a caller that knows that no task is running."""
        self._id = self._id or self.ids.next(self.step)
        return self._id

    @property
    def id(self) -> str:
        if not self._id:
            with self.ids.lock:  # Parallel tasks may be the first to ask.
                self.assign_id()
        return self._id
