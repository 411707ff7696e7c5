"""Runs a step's tasks side by side, on workers that drain one queue."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Sequence
from itertools import count
from time import monotonic
from typing import TYPE_CHECKING, Any

from pausepoint.engine.errors import GraphInterrupt
from pausepoint.engine.runtime.commits import SharedCommits
from pausepoint.engine.runtime.driver import SYNC
from pausepoint.engine.runtime.effects import Await, Driver, Steps, Wait
from pausepoint.engine.runtime.perform import perform

if TYPE_CHECKING:
    from pausepoint.engine.runtime.run import Run
    from pausepoint.engine.runtime.task import Task

MAX_THREADS = 32
"""How many sync tasks of one step run at once, unless `max_concurrency` says otherwise."""


class Crew:
    """A worker hires the next only when there is work left, so quick tasks share a few workers."""

    def __init__(self, run: Run, tasks: Sequence[Task], driver: Driver) -> None:
        self.run = run
        self.alone = len(run.tasks) == 1
        on_loop = sum(not task.node.is_sync for task in tasks) if driver.is_async else 0
        self.driver = driver if on_loop or run.tracer else SYNC
        self.limit = run.config.get("max_concurrency") or MAX_THREADS + on_loop
        self.bell = run.bell(driver)
        self.queue = deque(tasks)
        self.finished: deque[Task] = deque()
        self.spare = len(tasks) - self.limit
        """After a failure, this many are left unstarted: those that had to wait for a worker."""
        self.failed = self.disbanded = self.hiring = False
        self.workers = 0
        self.handles: list[Any] = []
        self.lock = threading.Lock()
        self.countdown = count(len(tasks) - 1, -1)
        self.commits = SharedCommits(run, self._ended)

    def finish(self) -> Steps[None]:
        """Return once every task has an outcome, or one has failed and the rest have stopped."""
        run = self.run
        timeout = run.graph.step_timeout
        deadline = None if timeout is None else monotonic() + timeout
        try:
            self._hire()
            while True:
                idle = not self.workers
                while self.finished:
                    run.events.task_ended(self.finished.popleft())
                if idle or (self.failed and self.driver.is_async and not self._has_work()):
                    break
                if run.sink and run.sink.buffer:
                    yield from run.sink.flush()
                left = None if deadline is None else deadline - monotonic()
                if left is not None and left <= 0:
                    run.cancelled = True
                    raise TimeoutError(f"The step took longer than step_timeout, {timeout} s.")
                yield Wait(self.bell, left)
        except GeneratorExit:
            self.disbanded = True
            raise
        except BaseException:
            yield from self._disband()
            raise
        yield from self._disband()

    def _disband(self) -> Steps[None]:
        self.disbanded = True
        if running := [handle for handle in self.handles if handle and not handle.done()]:
            import asyncio

            for handle in running:
                handle.cancel()
            yield Await(asyncio.wait(running))

    def _has_work(self) -> bool:
        return not self.disbanded and len(self.queue) > (max(self.spare, 0) if self.failed else 0)

    def _hire(self) -> None:
        with self.lock:
            if self.hiring or self.workers >= self.limit:
                return
            self.hiring = True
            self.workers += 1
        self.handles.append(self.driver.spawn(self._work(), self.run.jobs))

    def _work(self) -> Steps[None]:
        run, queue, driver, commits = self.run, self.queue, self.driver, self.commits
        saves = run.lane is not None and not run.saves_at_exit
        self.hiring = False
        is_relieved, stands_down = commits.is_busy, False
        try:
            while True:
                must_store = commits.held and not (is_relieved and self._has_room())
                if must_store and not (yield from commits.store()):
                    stands_down = True  # The worker that is storing will go on, and hire again.
                    break
                if not self._has_work() or run.is_cancelled():
                    break
                try:
                    task = queue.popleft()
                except IndexError:  # Another worker took the last one.
                    break
                if queue and not self.hiring:
                    self._hire()
                try:
                    yield from perform(task, driver, self.alone)
                except GeneratorExit:
                    raise
                except BaseException as error:
                    self._ended(task, error)
                else:
                    if not saves:
                        self._ended(task, None)
                    elif next(self.countdown) or (run.modes and commits.held):
                        commits.add(task)
                    else:
                        # What is unstored when the last task finishes is stored with the step.
                        # But a stream's reader may hold that up, and wants the tasks in order.
                        for each in (*commits.withdraw(), task):
                            self._ended(each, None)
                # A worker that commits, or one that is about to start, will store this result. On
                # an event loop they might not get their turn: the next node may never await.
                is_relieved = not driver.is_async and (self.hiring or commits.is_busy)
        finally:
            with self.lock:
                self.workers -= 1
            if stands_down and not commits.is_busy and self._has_work():
                self._hire()  # It has gone on already, and may have found this place still taken.
            if not self.workers or self.failed:
                self.bell.ring()

    def _has_room(self) -> bool:
        """Until it is stored, a result takes the place of a running task: a kill repeats both."""
        held = self.commits.held
        return held < MAX_THREADS and held + self.workers <= self.limit

    def _ended(self, task: Task, error: BaseException | None) -> None:
        if error is not None:
            if self.disbanded and not isinstance(error, Exception):
                return
            task.stop(error)
            self.failed = self.failed or not isinstance(error, GraphInterrupt)
        self.finished.append(task)
        if self.run.modes or self.failed:
            self.bell.ring()
