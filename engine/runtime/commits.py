"""Stores the results of a wide step as they come, many to a commit."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from threading import Lock
from typing import TYPE_CHECKING

from pausepoint.engine.checkpoint.writer import Prepared
from pausepoint.engine.errors import UnstorableValueError
from pausepoint.engine.runtime.effects import Io, Steps

if TYPE_CHECKING:
    from pausepoint.engine.runtime.run import Run
    from pausepoint.engine.runtime.task import Task


class SharedCommits:
    """One worker at a time commits, and goes on until no result is left. Nobody waits for it."""

    def __init__(self, run: Run, ended: Callable[[Task, BaseException | None], None]) -> None:
        self.run = run
        self.ended = ended
        """Told of each task once it is stored, or with the reason why it is not."""
        self.lock = Lock()
        self.is_busy = False
        self.waiting: list[Task] = []
        self.held = 0
        """How many results wait, or are in the commit that is under way."""

    def add(self, task: Task) -> None:
        with self.lock:
            self.waiting.append(task)
            self.held += 1

    def withdraw(self) -> list[Task]:
        with self.lock:
            tasks, self.waiting = self.waiting, []
            self.held -= len(tasks)
        return tasks

    def store(self) -> Steps[bool]:
        """Store all results, or return False if another worker is doing so."""
        with self.lock:
            if self.is_busy:
                return False
            self.is_busy = True
        batch: list[Task] = []
        while True:
            with self.lock:
                self.held -= len(batch)
                batch, self.waiting = self.waiting, []
                if not batch:
                    self.is_busy = False
                    return True
            yield from self._commit(batch)

    def _commit(self, tasks: list[Task]) -> Steps[None]:
        lane, ledger = self.run.lane, self.run.ledger
        assert lane is not None and ledger is not None
        failure = None
        try:
            parts: list[Prepared] = [lane.prepare_writes([task.stored() for task in tasks])]
            yield Io(partial(ledger.commit, parts), partial(ledger.commit, parts, wait=False))
        except GeneratorExit:
            raise
        except BaseException as error:
            failure = error
        if isinstance(failure, UnstorableValueError) and len(tasks) > 1:
            for task in tasks:  # The others must not be failed by one task's value.
                yield from self._commit([task])
            return
        for task in tasks:
            task.is_saved = failure is None
            self.ended(task, failure)
