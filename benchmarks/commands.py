"""How long each command takes from start to exit, on a tiny database and on a large one.

    python -m benchmarks.commands [--rounds N]

The large one has 100,000 other threads, and the thread acted on has 10,000 steps.
"""

from __future__ import annotations

import argparse
import shlex
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.console import COMMAND, compile_bytecode, write_database
from pausepoint.storage import SqliteSaver

GRAPH = """
from typing import TypedDict
from pausepoint.engine import START, StateGraph

class State(TypedDict, total=False):
    steps: int
    draft: str

builder = StateGraph(State).add_node("work", lambda s: None).add_node("send", lambda s: None)
builder.add_edge(START, "work").add_edge("work", "send")
graph = builder.compile(interrupt_before=["send"], name="bench")
"""
BROWSING = (
    "--help",
    "threads --limit 50",
    "show first",
    "history first --limit 50",
    "diff first {head}",
    "log first",
    "graph first",
    "completion bash",
    "delete {other} --yes",
)
ACTING = (
    "run --input {{}}",
    "edit first --set draft=new",
    "breakpoints first --after send",
    "fork first --checkpoint {head} --to copy",
    "step first",
    "replay first --checkpoint {head} --yes",
    "resume second",
    "reject copy --note no",
)


def time_commands(database: Path, folder: Path) -> dict[str, float]:
    """Milliseconds for each, in order, on a copy of the database."""
    copy = shutil.copy(database, Path(tempfile.mkdtemp(dir=folder)) / "runs.db")
    with SqliteSaver(copy) as saver:
        head = saver.list_history("first", limit=1)[0].id
        other = saver.list_threads(limit=3)[-1].thread_id
    times = {}
    for line in (*BROWSING, *ACTING):
        graph = ["--graph", "flow.py:graph"] if line in ACTING else []
        words = ["--db", str(copy), *graph, *shlex.split(line.format(head=head, other=other))]
        started = time.perf_counter()
        done = subprocess.run(
            [sys.executable, "-c", COMMAND, *words], cwd=folder, capture_output=True
        )
        times[line.split()[0]] = (time.perf_counter() - started) * 1e3
        if done.returncode not in (0, 3):
            sys.exit(f"{line}: {done.stderr.decode()}")
    return times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    rounds = parser.parse_args().rounds
    compile_bytecode()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        (folder / "flow.py").write_text(GRAPH, encoding="utf-8")
        tiny, large = folder / "tiny.db", folder / "large.db"
        write_database(tiny, threads=10)
        write_database(large, threads=100_000, steps=10_000)
        taken = [[time_commands(each, folder) for each in (tiny, large)] for _ in range(rounds)]
    print("| Command | Tiny | Large |\n|---|---|---|")
    for name in taken[0][0]:
        cells = (
            f"{statistics.median(pair[side][name] for pair in taken):.0f} ms" for side in (0, 1)
        )
        print(f"| `{name}` | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
