"""Drives a run on the calling thread."""

from __future__ import annotations

from collections.abc import Generator
from contextlib import suppress
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any

from pausepoint.engine.drivers.effects import Cancelled, Emit, Io, Steps, T, Wait, Wakeup
from pausepoint.engine.drivers.pool import Jobs


class SyncDriver:
    is_async = False

    def wakeup(self) -> Wakeup:
        waiter: SimpleQueue[None] = SimpleQueue()
        return Wakeup(partial(waiter.put, None), waiter)

    def spawn(self, steps: Steps[None], jobs: Jobs) -> None:
        jobs.submit(partial(drive, steps))

    spawn_on_thread = spawn


SYNC = SyncDriver()


def drive(steps: Steps[T], error: BaseException | None = None) -> Any:
    """Carry out effects until the run ends or emits, and return its result or the `Emit`."""
    result = None
    while True:
        try:
            effect = steps.send(result) if error is None else steps.throw(error)
        except StopIteration as end:
            return end.value
        result = error = None
        try:
            if type(effect) is Io:
                result = effect.run()
            elif type(effect) is Wait:
                with suppress(Empty):
                    effect.wakeup.waiter.get(timeout=effect.timeout)
                effect.wakeup.is_set = False
            else:
                return effect
        except BaseException as raised:
            error = raised


def stream(steps: Steps[Any]) -> Generator[Any, None, None]:
    """Yield what a run emits. Closing this cancels the run."""
    while type(effect := drive(steps)) is Emit:
        try:
            yield effect.event
        except BaseException:
            with suppress(Cancelled):
                drive(steps, Cancelled())
            raise
