"""How soon the console shows a large LangGraph database, beside one of five threads.

    python -m benchmarks.langgraph_databases [sqlite] [postgres] [--threads N] [--rounds N]

LangGraph writes one conversation that ends in a question, which is then copied under new thread
ids. Each time is taken in a fresh process, from after the imports to the first screen of the real
console with a thread on it.
"""

from __future__ import annotations

import argparse
import asyncio
import json
import sqlite3
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path
from typing import Any

from benchmarks.report import duration, row, table_head

FEW = 5
TURNS = 4


def converse(saver: Any) -> None:
    from langgraph.graph import MessagesState, StateGraph
    from langgraph.types import interrupt

    def talk(state: Any) -> Any:
        return {"messages": [("ai", "All work and no play. " * 40)]}

    builder = StateGraph(MessagesState).add_node("talk", talk).set_entry_point("talk")
    builder.add_node("ask", lambda state: interrupt("Send this reply?"))
    builder.add_conditional_edges("talk", lambda s: "talk" if len(s["messages"]) < TURNS else "ask")
    saver.setup()
    builder.compile(saver).invoke({"messages": []}, {"configurable": {"thread_id": "0"}})


def copy_thread(connection: Any, tables: tuple[str, ...], threads: int) -> None:
    """The rows of each copy lie together, as they do where an app has written them."""
    for table in tables:
        described = connection.execute(f"SELECT * FROM {table} LIMIT 0").description
        columns = ", ".join(column[0] for column in described[1:])
        connection.execute(
            f"""WITH RECURSIVE copies (number) AS (
                SELECT CAST(1 AS BIGINT) UNION ALL
                SELECT number + 1 FROM copies WHERE number < {threads - 1}
            ) INSERT INTO {table} SELECT 'thread-' || (number * 2654435761 % 4294967296), {columns}
            FROM copies CROSS JOIN {table} WHERE thread_id = '0' ORDER BY number"""
        )
    connection.commit()


def write_sqlite(folder: str, threads: int) -> str:
    from langgraph.checkpoint.sqlite import SqliteSaver

    path = str(Path(folder, f"{threads}.db"))
    with SqliteSaver.from_conn_string(path) as saver:
        converse(saver)
    with closing(sqlite3.connect(path)) as connection:
        connection.execute("PRAGMA synchronous = OFF")
        copy_thread(connection, ("checkpoints", "writes"), threads)
    return path


def write_postgres(_folder: str, threads: int) -> str:
    import psycopg
    from langgraph.checkpoint.postgres import PostgresSaver

    from tests.servers import server

    url: str = server("postgres").new_url()
    with PostgresSaver.from_conn_string(url) as saver:
        converse(saver)
    with psycopg.connect(url, autocommit=True) as connection:
        copy_thread(connection, ("checkpoints", "checkpoint_blobs", "checkpoint_writes"), threads)
        connection.execute("ANALYZE")
    return url


async def measure(location: str, whole: bool) -> dict[str, float]:
    import resource

    import pausepoint.console.backends.langgraph
    import pausepoint.storage.langgraph.postgres  # noqa: F401
    from pausepoint.console.project import Options, open_backend
    from pausepoint.console.tui.app import ConsoleApp

    started = time.perf_counter()
    with open_backend(Options(db=location)) as backend:
        app = ConsoleApp(backend)
        async with app.run_test(size=(120, 40)):
            while app.main.detail.view is None:
                await asyncio.sleep(0.001)
            drawn = asyncio.Event()
            app.call_after_refresh(drawn.set)
            await drawn.wait()
            figures = {"first screen": time.perf_counter() - started}
            while whole and app.main.status.poll.indexing:
                await asyncio.sleep(0.05)
            figures["every status"] = time.perf_counter() - started
    return {**figures, "megabytes": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024}


def in_fresh_process(location: str, *options: str) -> dict[str, float]:
    command = [sys.executable, "-m", __spec__.name, "--measure", location, *options]
    return dict(json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout))


def compare(kind: str, threads: int, rounds: int, whole: bool) -> None:
    write = write_sqlite if kind == "sqlite" else write_postgres
    with tempfile.TemporaryDirectory() as folder:
        places = write(folder, FEW), write(folder, threads)
        pairs = [[in_fresh_process(each)["first screen"] for each in places] for _ in range(rounds)]
        all_read = in_fresh_process(places[1], "--whole") if whole else None
    medians = (duration(statistics.median(times)) for times in zip(*pairs, strict=True))
    ratio = statistics.median(large / small for small, large in pairs)
    rest = all_read and f"{duration(all_read['every status'])}, {all_read['megabytes']:.0f} MB"
    row(kind, *medians, f"{ratio:.2f}x", "2x at most", rest or "with --whole")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kinds", nargs="*", default=["sqlite", "postgres"])
    parser.add_argument("--threads", type=int, default=15_000)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--whole", action="store_true", help="also wait for every status")
    parser.add_argument("--measure", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.measure:
        print(json.dumps(asyncio.run(measure(options.measure, options.whole))))
        return
    many = f"{options.threads:,} threads"
    table_head("First screen", f"{FEW} threads", many, "Ratio", "Target", "Every status, memory")
    for kind in options.kinds:
        compare(kind, options.threads, options.rounds, options.whole)


if __name__ == "__main__":
    main()
