"""How long each command takes from start to exit, on a tiny database and on a large one.

    python -m benchmarks.commands [--rounds N] [--against COMMIT]

The large one has 100,000 other threads, and the thread acted on has 10,000 steps. With `--against`,
valgrind counts each command's instructions here and at that commit, which a busy machine does not
disturb.
"""

from __future__ import annotations

import argparse
import os
import re
import shlex
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.console import COMMAND, compile_bytecode, write_database
from benchmarks.report import row, table_head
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
SEED = """
from flow import builder
from pausepoint.storage import SqliteSaver

with SqliteSaver("runs.db") as saver:
    graph = builder.compile(saver, interrupt_before=["send"], name="bench")
    for name in (*"0123456789", "second", "first"):
        config = {"configurable": {"thread_id": name}}
        graph.invoke({"draft": "Some **text** here.\\n" * 20}, config)
    print(graph.get_state(config).config["configurable"]["checkpoint_id"])
"""
"""It uses only what every release has, since each needs a database of its own making."""
PACKAGES = ("console", "demos", "engine", "storage")
REPOSITORY = Path(__file__).parents[1]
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


def commands(database: Path, head: str, other: str) -> Iterator[tuple[str, list[str]]]:
    """Each one's name, and the process that runs it."""
    for line in (*BROWSING, *ACTING):
        graph = ["--graph", "flow.py:graph"] if line in ACTING else []
        words = ["--db", str(database), *graph, *shlex.split(line.format(head=head, other=other))]
        yield line.split()[0], [sys.executable, "-c", COMMAND, *words]


def run(process: list[str], folder: Path, **variables: str) -> subprocess.CompletedProcess[str]:
    done = subprocess.run(
        process, cwd=folder, env=os.environ | variables, capture_output=True, text=True
    )
    if done.returncode not in (0, 3):
        sys.exit(f"{shlex.join(process)}: {done.stderr}")
    return done


def time_commands(database: Path, folder: Path) -> dict[str, float]:
    """Milliseconds for each, in order, on a copy of the database."""
    copy = shutil.copy(database, Path(tempfile.mkdtemp(dir=folder)) / "runs.db")
    with SqliteSaver(copy) as saver:
        head = saver.list_history("first", limit=1)[0].id
        other = saver.list_threads(limit=3)[-1].thread_id
    times = {}
    for name, process in commands(Path(copy), head, other):
        started = time.perf_counter()
        run(process, folder)
        times[name] = (time.perf_counter() - started) * 1e3
    return times


def count_instructions(commit: str | None) -> dict[str, float]:
    """Millions for each command, at a commit or else in the working tree."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        source = folder / "source" / "pausepoint"
        source.mkdir(parents=True)
        if commit:
            run(["git", "archive", "-o", f"{folder}/source.tar", commit, *PACKAGES], REPOSITORY)
            run(["tar", "xf", f"{folder}/source.tar"], source)
        for name in () if commit else PACKAGES:
            shutil.copytree(REPOSITORY / name, source / name)
        (folder / "flow.py").write_text(GRAPH, encoding="utf-8")
        run([sys.executable, "-m", "compileall", "."], folder)
        variables = {"PYTHONPATH": str(source.parent), "PYTHONHASHSEED": "0"}
        head = run([sys.executable, "-c", SEED], folder, **variables).stdout.strip()
        counts = {}
        for name, process in commands(folder / "runs.db", head, other="0"):
            valgrind = ["valgrind", "--tool=cachegrind", "--cache-sim=no"]
            said = run([*valgrind, *process], folder, **variables).stderr
            counts[name] = int(re.findall(r"I +refs: +([\d,]+)", said)[-1].replace(",", "")) / 1e6
        return counts


def compare(commit: str) -> None:
    then, now = count_instructions(commit), count_instructions(None)
    table_head("Command", f"Instructions at {commit}", "Now", "Ratio")
    for name, was in then.items():
        row(f"`{name}`", f"{was:.0f}M", f"{now[name]:.0f}M", f"{now[name] / was:.2f}x")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--against", metavar="COMMIT")
    options = parser.parse_args()
    if options.against:
        compare(options.against)
        return
    compile_bytecode()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        (folder / "flow.py").write_text(GRAPH, encoding="utf-8")
        tiny, large = folder / "tiny.db", folder / "large.db"
        write_database(tiny, threads=10)
        write_database(large, threads=100_000, steps=10_000)
        taken = [
            [time_commands(each, folder) for each in (tiny, large)] for _ in range(options.rounds)
        ]
    print("| Command | Tiny | Large |\n|---|---|---|")
    for name in taken[0][0]:
        cells = (
            f"{statistics.median(pair[side][name] for pair in taken):.0f} ms" for side in (0, 1)
        )
        print(f"| `{name}` | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
