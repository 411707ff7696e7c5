"""Deciding here and running on a worker, beside DBOS: `python -m benchmarks.workers`.

On both sides the worker is a process of its own, and the reviewer's process has no graph. The
DBOS workflow waits in `recv`, and a client's `send` resumes it. Each pays in one step.
"""

from __future__ import annotations

import argparse
import multiprocessing
import statistics
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple, TypedDict

from benchmarks.report import duration, row, table_head

_SINGLE = 30
"""How many decisions are made one at a time, to time the way to the node's start."""
_IDLE_SECONDS = 3


class Figures(NamedTuple):
    each: float
    latency: float
    idle: float


class Refund(TypedDict):
    amount: int


class Till:
    """Shared by two processes: how many payments have started or ended, and when the last began."""

    def __init__(self, context: Any) -> None:
        self.paid, self.at = context.Value("i", 0), context.Value("d", 0.0)
        self.idle = context.Value("d", 0.0)
        self.ready, self.rest = context.Event(), context.Event()

    def pay(self, _state: object = None) -> None:
        self.at.value = time.time()
        with self.paid.get_lock():
            self.paid.value += 1

    def until(self, number: int) -> None:
        while self.paid.value < number:
            time.sleep(0.002)

    def serve(self) -> None:
        """In the worker's process: wait to be told to rest, and then measure the rest."""
        self.ready.set()
        self.rest.wait()
        time.sleep(0.5)
        used = time.process_time()
        time.sleep(_IDLE_SECONDS)
        self.idle.value = (time.process_time() - used) / _IDLE_SECONDS


def our_worker(location: str, threads: int, till: Till) -> None:
    from pausepoint.console.worker import Worker
    from pausepoint.engine import START, StateGraph
    from pausepoint.storage import open_saver

    saver = open_saver(location, create=True)
    builder = StateGraph(Refund).add_node("pay", till.pay).add_edge(START, "pay")
    graph = builder.compile(saver, interrupt_before=["pay"], name="refunds")
    for number in range(threads):
        graph.invoke({"amount": number}, {"configurable": {"thread_id": f"r{number}"}})
    worker = Worker.for_graphs(graph)
    worker.run(once=True)
    with worker.running():
        till.serve()


@contextmanager
def our_reviewer(location: str) -> Iterator[Callable[[str], object]]:
    from pausepoint.console.backends.local import LocalBackend
    from pausepoint.console.backends.native import NativeEngine
    from pausepoint.console.review.requests import Request, Resume
    from pausepoint.storage import open_saver

    saver = open_saver(location, create=False)
    backend = LocalBackend(NativeEngine(saver))
    yield lambda thread_id: backend.submit(Request(thread_id, Resume(), None))
    saver.close()


def dbos_worker(location: str, threads: int, till: Till) -> None:
    from dbos import DBOS, SetWorkflowID

    settings: Any = {"name": "refunds", "system_database_url": _dbos_url(location)}
    DBOS(config={**settings, "log_level": "ERROR", "run_admin_server": False})

    receiving = threading.Semaphore(0)

    @DBOS.step()
    def pay() -> None:
        till.pay()

    @DBOS.workflow()
    def refund(amount: int) -> None:
        receiving.release()
        DBOS.recv(timeout_seconds=3600)
        pay()

    DBOS.launch()
    for number in range(threads):
        with SetWorkflowID(f"r{number}"):
            DBOS.start_workflow(refund, number)
    for _ in range(threads):
        receiving.acquire()
    time.sleep(2)  # For the last workflows to store that they wait.
    till.serve()


@contextmanager
def dbos_reviewer(location: str) -> Iterator[Callable[[str], object]]:
    from dbos import DBOSClient

    client = DBOSClient(system_database_url=_dbos_url(location))
    yield lambda workflow_id: client.send(workflow_id, True)
    client.destroy()


def _dbos_url(location: str) -> str:
    return location if "://" in location else f"sqlite:///{location}"


def measure(side: str, location: str, approvals: int, bystanders: int = 0) -> Figures:
    worker, reviewer = {"ours": (our_worker, our_reviewer), "dbos": (dbos_worker, dbos_reviewer)}[
        side
    ]
    context = multiprocessing.get_context("spawn")
    till = Till(context)
    process = context.Process(
        target=worker, args=(location, approvals + _SINGLE + bystanders, till)
    )
    process.start()
    try:
        while not till.ready.wait(0.1):
            assert process.is_alive(), "The worker has failed."
        with reviewer(location) as decide:
            began = time.perf_counter()
            for number in range(approvals):
                decide(f"r{number}")
            till.until(approvals)
            each, latencies = (time.perf_counter() - began) / approvals, []
            for number in range(approvals, approvals + _SINGLE):
                time.sleep(0.05 + number % 7 / 50)
                decided = time.time()
                decide(f"r{number}")
                till.until(number + 1)
                latencies.append(till.at.value - decided)
        if side == "ours":
            till.rest.set()
            process.join()
        return Figures(each, statistics.median(latencies), till.idle.value)
    finally:
        process.kill()


def compare(
    name: str, place: Callable[[str], str], approvals: int, targets: tuple[int, int]
) -> None:
    ours, theirs = (
        measure("ours", place("ours"), approvals),
        measure("dbos", place("dbos"), approvals),
    )
    for what, mine, other, target in (
        (f"{approvals:,} approvals decided and run, each", ours.each, theirs.each, targets[0]),
        ("From a decision to its node's start", ours.latency, theirs.latency, targets[1]),
    ):
        row(
            f"{name}: {what}", duration(mine), duration(other), f"{other / mine:.1f}x", f"{target}x"
        )
    row(f"{name}: an idle worker, of one core", f"{ours.idle:.2%}", "", "", "under 1%")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--approvals", type=int, default=500, help="the targets are for 2,000")
    parser.add_argument("--waiting", type=int, default=0, help="also time a decision among so many")
    options = parser.parse_args()
    table_head("Workload", "Pausepoint", "DBOS", "Ratio", "Target")
    with tempfile.TemporaryDirectory() as folder:
        compare("SQLite", lambda name: str(Path(folder, f"{name}.db")), options.approvals, (5, 5))
        if options.waiting:
            among = measure(
                "ours", str(Path(folder, "many.db")), options.approvals, options.waiting
            )
            row(
                f"SQLite: each, among {options.waiting:,} that wait",
                duration(among.each),
                "",
                "",
                "as above",
            )
    from tests.servers import server

    postgres = server("postgres")

    def database(name: str) -> str:
        postgres.sql(f"CREATE DATABASE {name}")
        return f"{postgres.url.removesuffix('postgres')}{name}"

    compare("PostgreSQL", database, options.approvals, (2, 1))


if __name__ == "__main__":
    main()
