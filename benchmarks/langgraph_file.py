"""How soon the console shows a 1 GB LangGraph file, beside a small one.

    python -m benchmarks.langgraph_file [--megabytes N] [--rounds N]

LangGraph writes one conversation, which is then copied under new thread ids. Each time is taken
in a fresh process, from after the imports to the first screen of the real console.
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

SMALL_THREADS = 10
TURNS = 8


def write_file(path: Path, megabytes: int) -> int:
    """Gives the number of threads. Each is a conversation that ends in a question."""
    from langgraph.checkpoint.sqlite import SqliteSaver
    from langgraph.graph import MessagesState, StateGraph
    from langgraph.types import interrupt

    def talk(state: Any) -> Any:
        return {"messages": [("ai", "All work and no play. " * 40)]}

    builder = StateGraph(MessagesState).add_node("talk", talk).set_entry_point("talk")
    builder.add_node("ask", lambda state: interrupt("Send this reply?"))
    builder.add_conditional_edges("talk", lambda s: "talk" if len(s["messages"]) < TURNS else "ask")
    with SqliteSaver.from_conn_string(str(path)) as saver:
        builder.compile(saver).invoke({"messages": []}, {"configurable": {"thread_id": "0"}})
    threads = 1
    with closing(sqlite3.connect(path)) as connection:
        connection.execute("PRAGMA synchronous = OFF")
        copies = []
        for table in ("checkpoints", "writes"):
            columns = [row[1] for row in connection.execute(f"PRAGMA table_info({table})")][1:]
            copies.append(
                f"INSERT INTO {table} SELECT ?, {', '.join(columns)} FROM {table}"
                " WHERE thread_id = '0'"
            )
        while threads < SMALL_THREADS or path.stat().st_size < megabytes * 2**20:
            with connection:
                for copy in copies:
                    connection.execute(copy, (f"thread-{threads * 2654435761 % 2**32:08x}",))
            threads += 1
    return threads


async def measure(path: str, whole: bool) -> dict[str, float]:
    import resource

    from pausepoint.console.desk import Desk
    from pausepoint.console.tui.app import ConsoleApp
    from pausepoint.storage.langgraph import open_file

    started = time.perf_counter()
    with open_file(path) as reader:
        app = ConsoleApp(Desk(reader))
        async with app.run_test(size=(120, 40)):
            drawn = asyncio.Event()
            app.call_after_refresh(drawn.set)
            await drawn.wait()
            figures = {"first screen": time.perf_counter() - started}
            assert app.main.inbox.selected, "the first screen shows no thread"
            while whole and app.main.status.indexing:
                await asyncio.sleep(0.05)
            figures["every status"] = time.perf_counter() - started
    return {**figures, "megabytes": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024}


def in_fresh_process(path: Path, *options: str) -> dict[str, float]:
    command = [sys.executable, "-m", "benchmarks.langgraph_file", "--measure", str(path), *options]
    return dict(json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=int, default=1024)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--measure", help=argparse.SUPPRESS)
    parser.add_argument("--whole", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.measure:
        print(json.dumps(asyncio.run(measure(options.measure, options.whole))))
        return
    with tempfile.TemporaryDirectory() as folder:
        sizes = {Path(folder, "small.db"): 0, Path(folder, "large.db"): options.megabytes}
        threads = {path: write_file(path, size) for path, size in sizes.items()}
        rounds = [
            [in_fresh_process(path)["first screen"] for path in sizes]
            for _ in range(options.rounds)
        ]
        for path, times in zip(sizes, zip(*rounds, strict=True), strict=True):
            whole = in_fresh_process(path, "--whole")
            print(
                f"{path.stat().st_size / 2**20:8,.1f} MB, {threads[path]:6,} threads: first screen "
                f"{statistics.median(times) * 1000:4.0f} ms, every status "
                f"{whole['every status']:4.1f} s, peak memory {whole['megabytes']:.0f} MB"
            )
        ratio = statistics.median(large / small for small, large in rounds)
        print(f"First screen, large over small: {ratio:.2f}x (target: 2x at most)")


if __name__ == "__main__":
    main()
