"""The console on large databases beside a tiny one, and beside a bare Textual app.

    python -m benchmarks.console [--rounds N] [--folder DIR]

Every figure comes from the real command in a fresh process on a pseudo-terminal. The first screen,
with the inbox and the selected run, is timed from the start of the process. A key press is timed
until the last byte that it causes.
"""

from __future__ import annotations

import argparse
import compileall
import fcntl
import operator
import os
import pty
import random
import select
import statistics
import struct
import subprocess
import sys
import tempfile
import termios
import time
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, TypedDict

import pausepoint.console
import pausepoint.engine
import pausepoint.storage
from benchmarks.inbox import waiting_thread
from benchmarks.report import duration, row, table_head
from pausepoint.engine import START, StateGraph
from pausepoint.storage import SqliteSaver

Figures = dict[str, float]

QUIET = 0.15
"""Seconds without output after which a key press counts as drawn."""
BARE = """
from textual.app import App
from textual.widgets import Static

class Bare(App):
    BINDINGS = [("q", "quit")]

    def compose(self):
        yield Static("Approving")

Bare().run()
"""
COMMAND = "from pausepoint.console.cli import main; raise SystemExit(main())"
KEYS = {
    "inbox": ("", "jk" * 4),
    "review": ("1", "jjjjkkkk"),
    "state": ("2", "jjjjkkkk"),
    "history": ("3", "jjjjkkkk"),
    "tabs": ("", "12451245"),
}
"""By name: the keys that lead to a view, and those that are timed there."""
SECTION = """## Results of the month

Sales held in **every** region, as [the report](https://example.com/report) shows in `detail`.

| Region | Orders |
|---|---|
| North | 1,200 |

- One point that matters
- And another

"""


class State(TypedDict, total=False):
    steps: int
    draft: str
    messages: Annotated[list[Any], operator.add]


def run_thread(saver: Any, thread_id: str, steps: int, size: int, talks: bool) -> None:
    from langchain_core.messages import AIMessage

    def work(state: State) -> dict[str, Any]:
        said = {"messages": [AIMessage("All work and no play. " * 22, id=str(state["steps"]))]}
        update: dict[str, Any] = {
            "steps": state["steps"] + 1,
            **(said if talks or state["steps"] < 8 else {}),
        }
        # What is written last is what Review opens on.
        if update["steps"] == steps and not talks:
            update["draft"] = SECTION * (size // len(SECTION))
        return update

    builder = StateGraph(State).add_node(work).add_node("send", lambda state: None)
    builder.add_edge(START, "work")
    builder.add_conditional_edges("work", lambda s: "work" if s["steps"] < steps else "send")
    graph = builder.compile(saver, interrupt_before=["send"], name="bench")
    config = {"configurable": {"thread_id": thread_id}, "recursion_limit": steps + 10}
    graph.invoke({"steps": 0}, config)


def write_database(
    path: Path, threads: int = 0, steps: int = 12, size: int = 4_000, talks: bool = False
) -> None:
    """Two paused threads of this size on top, over `threads` older ones with their proposals."""
    with SqliteSaver.from_conn_string(str(path)) as saver:
        noise = random.Random(0)
        for number in range(threads):
            thread = waiting_thread(number, noise)
            with saver.claim(thread.thread_id) as session:
                session.commit([session.prepare_thread(thread)])
        run_thread(saver, "first", steps, size, talks)
        run_thread(saver, "second", steps, size, talks)


DATABASES: dict[str, Callable[[Path], None]] = {
    "tiny": lambda path: write_database(path, threads=60),
    "100,000 threads": lambda path: write_database(path, threads=100_000),
    "10,000 steps": lambda path: write_database(path, threads=60, steps=10_000),
    "5,000 messages": lambda path: write_database(path, threads=60, steps=5_000, talks=True),
    "5 MB of Markdown": lambda path: write_database(path, threads=60, size=5_000_000),
}


class Terminal:
    def __init__(self, *arguments: str) -> None:
        self.screen, device = pty.openpty()
        fcntl.ioctl(device, termios.TIOCSWINSZ, struct.pack("4H", 40, 130, 0, 0))
        self.output = b""
        self.started = time.perf_counter()
        self.process = subprocess.Popen(
            [sys.executable, "-c", *arguments],
            stdin=device,
            stdout=device,
            stderr=device,
            env={**os.environ, "TERM": "xterm-256color", "COLUMNS": "130", "LINES": "40"},
            start_new_session=True,
        )
        os.close(device)

    def shows(self, text: bytes) -> float:
        """Seconds from the start until this has been drawn."""
        while text not in self.output:
            self.output += os.read(self.screen, 1 << 16)
        return time.perf_counter() - self.started

    def press(self, key: str, quiet: float = QUIET) -> float | None:
        """Seconds until the screen has settled, or None if the key changed nothing."""
        pressed, last = time.perf_counter(), None
        os.write(self.screen, key.encode())
        while select.select([self.screen], [], [], quiet)[0]:
            os.read(self.screen, 1 << 16)
            last = time.perf_counter() - pressed
        return last

    def close(self) -> float:
        """Quit, and return the peak memory in MB."""
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        self.process.terminate()
        os.close(self.screen)
        self.process.wait()
        return int(status.partition("VmHWM:")[2].split()[0]) / 1024


def measure(path: Path | None, with_keys: bool) -> Figures:
    terminal = Terminal(COMMAND, "--db", str(path)) if path else Terminal(BARE)
    figures = {"first screen": terminal.shows(b"Approving")}
    if path:
        figures["footer"] = terminal.shows(b"help")
    if path and with_keys:
        terminal.press("", 0.3)
        for name, (lead_in, timed) in KEYS.items():
            terminal.press(lead_in, 0.3)
            times = [each for key in timed if (each := terminal.press(key)) is not None]
            figures[name] = statistics.mean(times)
    memory = terminal.close()
    return figures | ({"memory": memory} if with_keys else {})


def compile_bytecode() -> None:
    """As an installation has it, and so as Textual does."""
    for package in (pausepoint.console, pausepoint.engine, pausepoint.storage):
        compileall.compile_dir(package.__path__[0], quiet=1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--folder", type=Path, help="keep the databases here between runs")
    options = parser.parse_args()
    compile_bytecode()
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.folder or Path(scratch)
        paths: dict[str, Path | None] = {"bare Textual": None}
        for number, (name, write) in enumerate(DATABASES.items()):
            path = paths[name] = folder / f"console-{number}.db"
            if not path.exists():
                write(path)
        samples: dict[str, dict[str, list[float]]] = {name: {} for name in paths}
        for turn in range(options.rounds):
            for name, database in paths.items():
                for what, figure in measure(database, with_keys=turn % 4 == 0).items():
                    samples[name].setdefault(what, []).append(figure)
    medians = {
        name: {what: statistics.median(each) for what, each in found.items()}
        for name, found in samples.items()
    }
    bare, tiny = medians.pop("bare Textual"), medians["tiny"]
    report(bare, tiny, medians)


def report(bare: Figures, tiny: Figures, by_database: dict[str, Figures]) -> None:
    first, keys = tiny["first screen"], [tiny[name] for name in KEYS]
    print(
        f"On the tiny database the first screen takes {duration(first)}, which is "
        f"{first / bare['first screen']:.2f}x a bare Textual app (target: 1.5x). The tab bar, "
        f"rendered Markdown and the footer follow by {duration(tiny['footer'])}. A key takes "
        f"{duration(min(keys))} to {duration(max(keys))}, and the process {tiny['memory']:.0f} MB. "
        "As multiples of those:\n"
    )
    table_head(
        "Database",
        "First screen (target: 1.25x)",
        "Slowest kind of key (target: 2x)",
        "Peak memory",
    )
    for name, figures in by_database.items():
        ratios = {what: figure / tiny[what] for what, figure in figures.items()}
        slowest = max(KEYS, key=ratios.__getitem__)
        if figures is not tiny:
            first_screen, memory = f"{ratios['first screen']:.2f}x", f"{ratios['memory']:.2f}x"
            row(name, first_screen, f"{ratios[slowest]:.2f}x ({slowest})", memory)


if __name__ == "__main__":
    main()
