"""The console on large databases beside a tiny one, and beside a bare Textual app.

    python -m benchmarks.console [--rounds N] [--folder DIR]

Every figure comes from the real command in a fresh process on a pseudo-terminal. The first screen
is timed from the start of the process, and a key press until the last byte that it causes.
"""

from __future__ import annotations

import argparse
import compileall
import fcntl
import operator
import os
import pty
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
from pausepoint.engine import START, StateGraph
from pausepoint.storage import SqliteSaver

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
COMMAND = "from pausepoint.console.cli import main; main()"
KEYS = {
    "inbox": ("", "jk" * 4),
    "review": ("1", "jjjjkkkk"),
    "state": ("2", "jjjjkkkk"),
    "history": ("3", "jjjjkkkk"),
    "tabs": ("", "12451245"),
}
"""By name: the keys that lead to a view, and those that are timed there."""


class State(TypedDict, total=False):
    steps: int
    draft: str
    messages: Annotated[list[Any], operator.add]


def run_thread(saver: Any, thread_id: str, steps: int, size: int, talks: bool) -> None:
    from langchain_core.messages import AIMessage

    def work(state: State) -> dict[str, Any]:
        said = {"messages": [AIMessage("All work and no play. " * 22, id=str(state["steps"]))]}
        return {"steps": state["steps"] + 1, **(said if talks or state["steps"] < 8 else {})}

    builder = StateGraph(State).add_node(work).add_node("send", lambda state: None)
    builder.add_edge(START, "work")
    builder.add_conditional_edges("work", lambda s: "work" if s["steps"] < steps else "send")
    graph = builder.compile(saver, interrupt_before=["send"], name="bench")
    config = {"configurable": {"thread_id": thread_id}, "recursion_limit": steps + 10}
    graph.invoke({"steps": 0, "draft": "A line of the draft, for review.\n" * (size // 33)}, config)


def write_database(
    path: Path, threads: int = 0, steps: int = 12, size: int = 400, talks: bool = False
) -> None:
    """Two paused threads of this size on top, over `threads` records that are never opened."""
    with SqliteSaver.from_conn_string(str(path)) as saver:
        run_thread(saver, "first", steps, size, talks)
        run_thread(saver, "second", steps, size, talks)
        model = saver.get_thread("first")
        assert model is not None
        for number in range(threads):
            session = saver.claim(f"thread-{number}")
            record = model._replace(thread_id=f"thread-{number}", updated_at=float(number))
            session.commit([session.prepare_thread(record)])
            session.release()


DATABASES: dict[str, Callable[[Path], None]] = {
    "tiny": lambda path: write_database(path, threads=20),
    "100,000 threads": lambda path: write_database(path, threads=100_000),
    "10,000 steps": lambda path: write_database(path, threads=20, steps=10_000),
    "5,000 messages": lambda path: write_database(path, threads=20, steps=5_000, talks=True),
    "5 MB value": lambda path: write_database(path, threads=20, size=5_000_000),
}


class Terminal:
    def __init__(self, *arguments: str) -> None:
        self.screen, device = pty.openpty()
        fcntl.ioctl(device, termios.TIOCSWINSZ, struct.pack("4H", 40, 130, 0, 0))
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

    def first_screen(self) -> float:
        output = b""
        while b"Approving" not in output:
            output += os.read(self.screen, 1 << 16)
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


def measure(path: Path | None, with_keys: bool) -> dict[str, float]:
    terminal = Terminal(COMMAND, "--db", str(path)) if path else Terminal(BARE)
    figures = {"first screen": terminal.first_screen() * 1000}
    if path and with_keys:
        terminal.press("", 0.5)
        for name, (lead_in, timed) in KEYS.items():
            terminal.press(lead_in, 0.4)
            times = [each for key in timed if (each := terminal.press(key)) is not None]
            figures[name] = statistics.mean(times) * 1000
    memory = terminal.close()
    return figures | ({"memory": memory} if with_keys else {})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--folder", type=Path, help="keep the databases here between runs")
    options = parser.parse_args()
    compileall.compile_dir(Path(pausepoint.console.__file__).parent, quiet=1)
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
                for what, figure in measure(database, with_keys=turn % 5 == 0).items():
                    samples[name].setdefault(what, []).append(figure)
    medians = {
        name: {what: statistics.median(each) for what, each in found.items()}
        for name, found in samples.items()
    }
    bare, tiny = medians.pop("bare Textual"), medians["tiny"]
    ratio = tiny["first screen"] / bare["first screen"]
    print(f"A bare Textual app: {bare['first screen']:.0f} ms. The console: {ratio:.2f}x that.")
    print("Times in ms and memory in MB, each with its ratio to the tiny database.\n")
    print(f"{'':<16}" + "".join(f"{what:>14}" for what in tiny))
    for name, figures in medians.items():
        cells = (f"{figures[what]:.0f} {figures[what] / tiny[what]:.2f}x" for what in tiny)
        print(f"{name:<16}" + "".join(f"{cell:>14}" for cell in cells))


if __name__ == "__main__":
    main()
