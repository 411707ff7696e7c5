"""The loop that takes what is due from the database, and hands it to a pool of threads."""

from __future__ import annotations

import os
import random
import socket
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import Any, Final, Self

from pausepoint.console.backends.catalog import no_graph
from pausepoint.console.backends.local import LocalBackend
from pausepoint.console.backends.native import NativeEngine
from pausepoint.console.backends.sources import FixedGraphs, LoadedGraph, LoadedGraphs
from pausepoint.console.review.backend import Backend
from pausepoint.console.review.deciding import opened_read_only
from pausepoint.console.review.errors import RequestError, UnavailableError, explain
from pausepoint.console.worker.jobs import Jobs
from pausepoint.console.worker.notifying import Notifier
from pausepoint.engine.checkpoint.team import Job, ServedGraph
from pausepoint.engine.checkpoint.threads import ThreadRow
from pausepoint.engine.errors import ConflictError, StorageError

_IDLE_SECONDS: Final = 1.0
"""The longest wait between two looks. Deadlines and a stop are noticed within it."""
_JOBS: Final[tuple[Job, ...]] = ("run", "judge")
_BATCH: Final = 64
_BUSY_PAUSE: Final = 0.02
_LOOK_EVERY: Final = 0.02
"""While jobs keep coming, one look finds several, and their commits share a flush to disk."""


class Worker:
    """Any number of workers may serve one database. Each decision is carried out once."""

    def __init__(
        self,
        backend: Backend,
        *,
        concurrency: int = 4,
        notify: Sequence[str] = (),
        notify_fields: bool = False,
        report: Callable[[str], None] | None = None,
    ) -> None:
        if not isinstance(backend, LocalBackend):
            raise UnavailableError("A LangGraph server runs its graphs itself, and has no workers.")
        if backend.source.read_only:
            raise opened_read_only()
        if concurrency < 1:
            raise RequestError("A worker's concurrency must be at least 1.")
        self.name = f"{socket.gethostname()}:{os.getpid()}:{os.urandom(2).hex()}"
        self._backend = backend
        self._team = backend.engine.team
        self._report = report or _log
        self._stopping = threading.Event()
        self._jobs = Jobs(backend, self.name, self._report)
        self._notifier = Notifier(backend, notify, notify_fields, self._report) if notify else None
        self._concurrency = concurrency
        self._slots = threading.Semaphore(concurrency)
        self._taken: set[str] = set()
        """The threads whose jobs are in the pool."""

    @classmethod
    def for_graphs(
        cls,
        *graphs: Any,
        config: Mapping[str, Any] | None = None,
        context: Mapping[str, Any] | None = None,
        **options: Any,
    ) -> Self:
        """A worker for named graphs that were compiled with one saver."""
        savers = {id(each.checkpointer): each.checkpointer for each in graphs}
        if len(savers) != 1 or not hasattr(saver := savers.popitem()[1], "team"):
            raise RequestError(
                "A worker needs graphs that were compiled with one and the same Pausepoint saver. "
                "For a LangGraph app, run: pausepoint worker"
            )
        if any(each.name == "LangGraph" for each in graphs):
            raise RequestError(
                "A worker finds its threads by their graph's name. Give each graph one: "
                'compile(name="refunds").'
            )
        loaded = LoadedGraphs(tuple(LoadedGraph(each.name, True, each) for each in graphs))
        source = FixedGraphs(lambda: loaded)
        backend = LocalBackend(NativeEngine(saver), source, config=config, context=context)
        return cls(backend, **options)

    def run(self, *, once: bool = False) -> None:
        """Serve until `stop` is called or, with `once`, until nothing is due."""
        with self._serving() as names:
            self._serve(names, once=once)

    def stop(self) -> None:
        """Take nothing new, and hand each run over after its step. A signal handler may call it."""
        self._stopping.set()
        self._jobs.hand_over()

    @contextmanager
    def running(self) -> Iterator[Self]:
        """Serve on a background thread while the block runs. Leaving it waits for running steps."""
        with self._serving() as names, ThreadPoolExecutor(1, "pausepoint-worker") as background:
            served = background.submit(self._serve, names, once=False)
            try:
                yield self
            finally:
                self.stop()
            served.result()

    @contextmanager
    def _serving(self) -> Iterator[list[str]]:
        catalog = self._backend.catalog
        graphs = [
            ServedGraph(each.name, each.runner.shape, *each.runner.breakpoints)
            for each in catalog.load()
        ]
        if not graphs:
            raise no_graph()
        for failure in catalog.failures.values():
            self._report(str(failure))
        names = [each.name for each in graphs]
        with self._team.serve(self.name, graphs):
            self._report(f"Serving {', '.join(names)}.")
            yield names

    def _serve(self, graphs: list[str], *, once: bool) -> None:
        with ThreadPoolExecutor(self._concurrency, "pausepoint-job") as pool:
            if self._notifier and not once:
                sender = threading.Thread(
                    target=self._notifier.run, args=(graphs, self._stopping), daemon=True
                )
                sender.start()
            while not self._stopping.is_set():
                try:
                    was_idle = not self._taken
                    self._backend.engine.find_pauses()
                    if sum(self._take_due(pool, job, graphs) for job in _JOBS):
                        continue
                    if once and was_idle:
                        break
                    # A job that ends is not announced, and its thread may be due again at once.
                    self._team.wait(_BUSY_PAUSE if self._taken or not was_idle else _IDLE_SECONDS)
                except StorageError as error:
                    if once:
                        raise
                    self._report(str(error))
                    self._stopping.wait(_IDLE_SECONDS)
        if self._notifier and once:
            self._notifier.send_due(graphs)

    def _take_due(self, pool: ThreadPoolExecutor, job: Job, graphs: list[str]) -> int:
        """Start the jobs of a kind that are due, each as a slot comes free, and count them."""
        taken, next_look = set(self._taken), time.monotonic() + _LOOK_EVERY
        rows = self._team.due(job, graphs, _BATCH + len(taken))
        due = [row for row in rows if row.thread_id not in taken]
        # Workers that went through one batch in the same order would collide on every thread.
        random.shuffle(due)
        for row in due:
            self._slots.acquire()
            if self._stopping.is_set():
                self._slots.release()
                break
            self._taken.add(row.thread_id)
            pool.submit(self._do, job, row)
        if due:
            self._stopping.wait(next_look - time.monotonic())
        return len(due)

    def _do(self, job: Job, row: ThreadRow) -> None:
        try:
            (self._jobs.carry_out if job == "run" else self._jobs.judge)(row)
        except ConflictError:
            time.sleep(_BUSY_PAUSE)  # Whoever holds the thread is about to change it.
        except Exception as error:
            self._report(f"{row.thread_id}: {explain(error)}")
            with suppress(StorageError):
                self._team.postpone(job, row.thread_id, row.revision, time.time() + 5)
            self._stopping.wait(_IDLE_SECONDS)
        finally:
            self._taken.discard(row.thread_id)
            self._slots.release()


def _log(line: str) -> None:
    import logging

    logging.getLogger("pausepoint.worker").info("%s", line)
