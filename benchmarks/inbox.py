"""The inbox's first page among many waiting threads, filtered and sorted, on the three databases.

`python -m benchmarks.inbox [--threads N] [--rounds N] [sqlite] [postgres] [redis]`
"""

import argparse
import random
import tempfile
import time
import uuid
from pathlib import Path

from benchmarks.report import duration, row, table_head
from pausepoint.engine.checkpoint.proposal import Proposal, ProposedAction
from pausepoint.engine.checkpoint.threads import Gate, Thread
from pausepoint.engine.proposals.filters import parse_filter
from pausepoint.storage import open_saver
from pausepoint.storage.compact.saver import CompactSaver
from tests import servers

PAGE = 50
TARGET = 2
FILTERS = [
    "amount>1000",
    "amount>4999",
    "currency=EUR",
    "order=A-777",
    "sort:-amount",
    "graph:refunds sort:-amount",
    "amount<50 sort:-amount",
    "tool:shell",
    "sort:-age",
    "currency=EUR amount>1000",
    "parcel",
]


def waiting_thread(number: int, noise: random.Random) -> Thread:
    fields = {
        "amount": round(noise.lognormvariate(4.5, 1.3), 2),
        "currency": noise.choice(["EUR", "EUR", "USD", "GBP"]),
        "order": f"A-{number}",
        "reason": noise.choice(["charged twice", "parcel damaged", "never arrived"]),
    }
    tool, at = "shell" if number % 50 == 0 else "refund", time.time()
    action = ProposedAction("call", ("tools",), tool, "task", payload=fields, fields=fields)
    graph = "refunds" if number % 10 else "orders"
    proposal = Proposal(graph, tool, (action,), {"customer": f"C-{number % 9973}"}, at)
    name, gate = str(uuid.UUID(int=noise.getrandbits(128))), Gate("before", ("tools",))
    return Thread(
        name, "paused", "", 1, ("tools",), at, at, 1, graph, tool, gate, proposal=proposal
    )


def fill(saver: CompactSaver, count: int) -> None:
    noise = random.Random(0)
    for number in range(count):
        thread = waiting_thread(number, noise)
        with saver.claim(thread.thread_id) as session:
            session.commit([session.prepare_thread(thread)])


def first_screen(saver: CompactSaver, text: str, rounds: int) -> tuple[float, float]:
    """The best times for the first page alone, and for it with the counts."""
    query, pages, screens = parse_filter(text), [], []
    for _ in range(rounds):
        started = time.perf_counter()
        saver.list_threads(query, limit=PAGE)
        pages.append(time.perf_counter() - started)
        saver.count_threads(query)
        screens.append(time.perf_counter() - started)
    return min(pages), min(screens)


def measure(kind: str, location: str, threads: int, rounds: int) -> None:
    with open_saver(location, create=True) as saver:
        fill(saver, threads)
        if kind == "postgres":  # Autovacuum would have come by while these threads gathered.
            servers.server(kind).sql("VACUUM ANALYZE", location)
        _, unfiltered = first_screen(saver, "", rounds)
        label = f"{threads:,} on {kind}"
        row(label, "(none)", "", "", duration(unfiltered), "")
        for text in FILTERS:
            page, screen = first_screen(saver, text, rounds)
            ratios = [f"{each / unfiltered:.1f}x" for each in (page, screen)]
            row(label, f"`{text}`", duration(page), ratios[0], duration(screen), ratios[1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kinds", nargs="*", default=servers.STORED)
    parser.add_argument(
        "--threads", type=int, help="default: 100,000 on SQLite, 10,000 on a server"
    )
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    print(
        f"Target: a page by a field takes at most {TARGET}x the unfiltered page with its counts.\n"
    )
    table_head("Threads", "Filter", "First page", "Ratio", "With counts", "Ratio")
    for kind in options.kinds:
        threads = options.threads or (100_000 if kind == "sqlite" else 10_000)
        with tempfile.TemporaryDirectory() as folder:
            measure(kind, servers.location(kind, Path(folder)), threads, options.rounds)


if __name__ == "__main__":
    main()
