"""Runs a step's tasks side by side, on workers that drain one queue."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Sequence
from itertools import count
from time import monotonic
from typing import Any

from pausepoint.engine.drivers.effects import Await, Driver, Steps, Wait
from pausepoint.engine.drivers.pool import MAX_THREADS
from pausepoint.engine.drivers.sync import SYNC
from pausepoint.engine.errors import GraphBubbleUp
from pausepoint.engine.execution.commits import SharedCommits
from pausepoint.engine.execution.perform import perform
from pausepoint.engine.execution.run import Run
from pausepoint.engine.superstep.task import Task


class ParallelStep:
    """A worker starts the next only when there is work left, so quick tasks share a few workers."""

    def __init__(self, run: Run, tasks: Sequence[Task], driver: Driver) -> None:
        self._run = run
        self._alone = len(run.position.tasks) == 1
        on_loop = sum(not task.node.is_sync for task in tasks) if driver.is_async else 0
        needs_loop = on_loop or any(observer.needs_driver for observer in run.observers)
        self._driver = driver if needs_loop else SYNC
        self._spawn_first = driver.spawn if needs_loop else driver.spawn_on_thread
        self._limit = run.context.config.get("max_concurrency") or MAX_THREADS + on_loop
        self._wakeup = run.wakeup(driver)
        self._queue = deque(tasks)
        self._ended: deque[Task] = deque()
        self._overflow = max(len(tasks) - self._limit, 0)
        """After a failure, this many are left unstarted: those that had to wait for a worker."""
        self._has_failed = self._is_stopping = self._is_starting_worker = False
        self._workers = 0
        self._handles: list[Any] = []
        self._lock = threading.Lock()
        self._still_to_finish = count(len(tasks) - 1, -1)
        self._commits = None
        if run.recorder is not None and run.recorder.stores_every_step:
            self._commits = SharedCommits(run.recorder, self._end)

    # On the run's own thread.

    def finish(self) -> Steps[None]:
        """Return once every task has an outcome, or one has failed and the rest have stopped."""
        try:
            self._start_worker(is_first=True)
            yield from self._watch()
        except GeneratorExit:
            self._is_stopping = True
            raise
        except BaseException:
            yield from self._stop_workers()
            raise
        yield from self._stop_workers()

    def _watch(self) -> Steps[None]:
        run = self._run
        timeout = run.context.graph.step_timeout
        deadline = None if timeout is None else monotonic() + timeout
        while True:
            is_idle = not self._workers
            while self._ended:
                task = self._ended.popleft()
                for observer in run.observers:
                    observer.task_ended(task)
            can_cancel_rest = self._has_failed and self._driver.is_async and not self._has_work()
            if is_idle or can_cancel_rest:
                return
            if run.outbox is not None and run.outbox.events:
                yield from run.outbox.flush()
            left = None if deadline is None else deadline - monotonic()
            if left is not None and left <= 0:
                run.cancel()
                raise TimeoutError(f"The step took longer than step_timeout, {timeout} s.")
            yield Wait(self._wakeup, left)

    def _stop_workers(self) -> Steps[None]:
        self._is_stopping = True
        if running := [handle for handle in self._handles if handle and not handle.done()]:
            import asyncio

            for handle in running:
                handle.cancel()
            yield Await(asyncio.wait(running))

    # On the workers.

    def _start_worker(self, is_first: bool = False) -> None:
        with self._lock:
            if self._is_starting_worker or self._workers >= self._limit:
                return
            self._is_starting_worker = True
            self._workers += 1
        spawn = self._spawn_first if is_first else self._driver.spawn
        self._handles.append(spawn(self._work(), self._run.jobs))

    def _work(self) -> Steps[None]:
        commits = self._commits
        self._is_starting_worker = False
        another_will_store = commits is not None and commits.is_busy
        found_commit_busy = False
        try:
            while True:
                if commits and commits.unstored and not (another_will_store and self._has_room()):
                    found_commit_busy = not (yield from commits.store())
                if found_commit_busy or (task := self._next_task()) is None:
                    break
                try:
                    yield from perform(self._run, task, self._driver, self._alone)
                except GeneratorExit:
                    raise
                except BaseException as error:
                    self._end(task, error)
                else:
                    if commits is None:
                        self._end(task, None)
                    else:
                        self._hand_in(task, commits)
                another_will_store = commits is not None and self._will_another_store(commits)
        finally:
            self._leave(found_commit_busy)

    def _has_work(self) -> bool:
        unstarted = self._overflow if self._has_failed else 0
        return not self._is_stopping and len(self._queue) > unstarted

    def _next_task(self) -> Task | None:
        is_in_doubt = self._has_failed or self._is_stopping
        if (is_in_doubt and not self._has_work()) or self._run.must_stop():
            return None
        try:
            task = self._queue.popleft()
        except IndexError:  # Another worker took the last one.
            return None
        if self._queue and not self._is_starting_worker:
            self._start_worker()
        return task

    def _hand_in(self, task: Task, commits: SharedCommits) -> None:
        """See to it that a finished task is stored, and only then reported."""
        if next(self._still_to_finish) or (self._run.observers and commits.unstored):
            commits.add(task)
        else:
            # What is unstored when the last task finishes is stored with the step. But the reader
            # of a stream may hold that up, and wants the tasks in order.
            for each in (*commits.withdraw(), task):
                self._end(each, None)

    def _will_another_store(self, commits: SharedCommits) -> bool:
        """On an event loop the other worker might not get its turn, since a node need not await."""
        return not self._driver.is_async and (self._is_starting_worker or commits.is_busy)

    def _has_room(self) -> bool:
        """Until it is stored, a result takes the place of a running task: a kill repeats both."""
        unstored = self._commits.unstored if self._commits else 0
        return unstored < MAX_THREADS and unstored + self._workers <= self._limit

    def _leave(self, found_commit_busy: bool) -> None:
        with self._lock:
            self._workers -= 1
        # The storing worker may have skipped starting a replacement while this one still counted.
        if found_commit_busy and self._commits and not self._commits.is_busy and self._has_work():
            self._start_worker()
        if not self._workers or self._has_failed:
            self._wakeup.set()

    def _end(self, task: Task, error: BaseException | None) -> None:
        if error is not None:
            if self._is_stopping and not isinstance(error, Exception | GraphBubbleUp):
                return
            self._run.stop_task(task, error)
            self._has_failed = self._has_failed or task.error is not None
        self._ended.append(task)
        if self._run.observers or self._has_failed:
            self._wakeup.set()
