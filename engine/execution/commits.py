"""Stores the results of a parallel step as they come, many to a commit."""

from __future__ import annotations

from collections.abc import Callable
from threading import Lock

from pausepoint.engine.drivers.effects import Io, Steps
from pausepoint.engine.errors import UnstorableValueError
from pausepoint.engine.persistence.recorder import Recorder
from pausepoint.engine.superstep.task import Task


class SharedCommits:
    """One worker at a time commits, and goes on until no result is left. Nobody waits for it."""

    def __init__(
        self, recorder: Recorder, report: Callable[[Task, BaseException | None], None]
    ) -> None:
        self._recorder = recorder
        recorder.begin_parallel_step()
        self._report = report
        """Told of each task once it is stored, or with the reason why it is not."""
        self._lock = Lock()
        self._waiting: list[Task] = []
        self.is_busy = False
        self.unstored = 0
        """How many results wait, or are in the commit that is under way."""

    def add(self, task: Task) -> None:
        with self._lock:
            self._waiting.append(task)
            self.unstored += 1

    def withdraw(self) -> list[Task]:
        with self._lock:
            tasks, self._waiting = self._waiting, []
            self.unstored -= len(tasks)
        return tasks

    def store(self) -> Steps[bool]:
        """Store all results, or return False if another worker is doing so."""
        with self._lock:
            if self.is_busy:
                return False
            self.is_busy = True
        batch: list[Task] = []
        while True:
            with self._lock:
                self.unstored -= len(batch)
                batch, self._waiting = self._waiting, []
                if not batch:
                    self.is_busy = False
                    return True
            yield from self._commit(batch)

    def _commit(self, tasks: list[Task]) -> Steps[None]:
        transaction = self._recorder.transaction
        failure = None
        try:
            self._recorder.record_finished(tasks)
            yield Io(transaction.commit, transaction.try_commit)
        except GeneratorExit:
            raise
        except BaseException as error:
            failure = error
        if isinstance(failure, UnstorableValueError) and len(tasks) > 1:
            for task in tasks:  # The others must not be failed by one task's value.
                yield from self._commit([task])
            return
        for task in tasks:
            self._report(task, failure)
