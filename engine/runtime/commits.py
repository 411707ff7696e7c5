"""Stores the results of a wide step as they come, many to a commit."""

from __future__ import annotations

from functools import partial
from threading import Lock
from typing import TYPE_CHECKING

from pausepoint.engine.runtime.effects import Io

if TYPE_CHECKING:
    from pausepoint.engine.runtime.run import Run
    from pausepoint.engine.runtime.task import Task


class SharedCommits:
    """One worker at a time commits, for all that finished during the commit before.

    Each waiter sleeps on a lock of its own. With one lock for all, the worker that had just
    committed would take it again before the others woke, and every result would go alone.
    """

    def __init__(self, run: Run) -> None:
        self.run = run
        self.lock = Lock()
        self.is_busy = False
        self.waiting: list[tuple[Task, Lock]] = []

    def save(self, task: Task) -> Io:
        return Io(partial(self._save, task), partial(self._try_to_save, task))

    def _save(self, task: Task) -> None:
        while not task.is_saved:
            with self.lock:
                batch, is_my_turn = self.waiting, not self.is_busy
                if is_my_turn:
                    self.is_busy, self.waiting = True, []
                else:
                    bell = Lock()
                    bell.acquire()
                    batch.append((task, bell))
            if not is_my_turn:
                bell.acquire()
                continue
            try:
                self._commit([task, *(each for each, _ in batch)], wait=True)
            finally:
                self._pass_turn(batch)

    def _try_to_save(self, task: Task) -> bool:
        with self.lock:
            if self.is_busy:
                return False
            self.is_busy = True
        try:
            return self._commit([task], wait=False)
        finally:
            self._pass_turn([])

    def _pass_turn(self, served: list[tuple[Task, Lock]]) -> None:
        """Wake those who were served, and one of those who came since, to commit for the rest."""
        with self.lock:
            self.is_busy = False
            next_up = self.waiting[-1:]
            del self.waiting[-1:]
        for _, bell in (*served, *next_up):
            bell.release()

    def _commit(self, tasks: list[Task], wait: bool) -> bool:
        lane, ledger = self.run.lane, self.run.ledger
        assert lane is not None and ledger is not None
        if not ledger.commit([lane.prepare_writes([task.stored() for task in tasks])], wait=wait):
            return False
        for task in tasks:
            task.is_saved = True
        return True
