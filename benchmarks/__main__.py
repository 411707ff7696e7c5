"""Run each workload on Pausepoint and its peers in turn, in fresh processes, and print ratios."""

from __future__ import annotations

import argparse
import compileall
import json
import re
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path
from statistics import median

from benchmarks.chart import draw
from benchmarks.workloads import WORKLOADS, Workload
from tests import servers

OURS = "Pausepoint"
Sample = dict[str, float]


def sample(name: str, peer: str, size: int, folder: Path) -> Sample:
    command = [sys.executable, "-m", "benchmarks.sample", name, peer, str(size)]
    if "PostgreSQL" in name:
        command.append(servers.location("postgres", folder))
    taken: Sample = json.loads(subprocess.check_output(command))
    return taken


def duration(seconds: float) -> str:
    scale, unit = (1e6, "µs") if seconds < 1e-3 else (1e3, "ms") if seconds < 1 else (1, "s")
    return f"{seconds * scale:.3g} {unit}"


def cell(workload: Workload, samples: list[Sample], with_disk: bool) -> str:
    seconds = median(each["seconds"] for each in samples)
    text = duration(seconds / workload.size if workload.unit else seconds)
    return f"{text}, {samples[0]['disk'] / 1e6:.3g} MB" if with_disk else text


def compare(name: str, rounds: int, folder: Path) -> list[tuple[str, float, float]]:
    workload = WORKLOADS[name]
    samples: dict[str, list[Sample]] = {peer: [] for peer in (OURS, *workload.targets)}
    for _ in range(rounds):
        for peer, taken in samples.items():
            taken.append(sample(name, peer, workload.size, folder))
    if len({each["result"] for taken in samples.values() for each in taken}) > 1:
        sys.exit(f"The libraries gave different results for {name!r}.")
    label = f"{name} ({workload.size:,} {workload.unit}s)" if workload.unit else name
    with_disk = name.startswith("conversation, SQLite")
    ratios = []
    for peer, target in workload.targets.items():
        pairs = zip(samples[peer], samples[OURS], strict=True)
        ratio = median(theirs["seconds"] / ours["seconds"] for theirs, ours in pairs)
        ours, theirs = (cell(workload, samples[who], with_disk) for who in (OURS, peer))
        verdict = f"{target:,g}x" + ("" if ratio >= target else ", missed")
        print(f"| {label} | {ours} | {peer} | {theirs} | {ratio:,.1f}x | {verdict} |", flush=True)
        ratios.append((name if peer == "LangGraph" else f"{name} (beside {peer})", ratio, target))
    return ratios


def grow(name: str, rounds: int, folder: Path) -> None:
    size = WORKLOADS[name].size
    small, large = (
        [sample(name, OURS, count, folder) for _ in range(rounds)] for count in (size, 10 * size)
    )
    seconds = [median(each["seconds"] for each in taken) for taken in (small, large)]
    memory = f"{small[0]['megabytes']:.0f} → {large[0]['megabytes']:.0f} MB"
    print(f"| {name} | {seconds[1] / seconds[0]:.1f}x | {memory} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="a regular expression for workloads' names")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--growth", action="store_true", help="Pausepoint at 1x and 10x the size")
    parser.add_argument("--chart", type=Path, help="draw the workloads that have targets, as SVG")
    options = parser.parse_args()
    for part in ("engine", "storage"):
        compileall.compile_dir(Path(__file__).parents[1] / part, quiet=1)
    names = [name for name in WORKLOADS if re.search(options.only, name)]
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        if options.growth:
            print("| Workload | Time at 10x the size | Peak memory |\n|---|---|---|")
            for name in names:
                grow(name, options.rounds, folder)
            return
        print(
            "| Workload | Pausepoint | Peer | Peer's | Ratio | Target |\n|---|---|---|---|---|---|"
        )
        ratios = [each for name in names for each in compare(name, options.rounds, folder)]
    if options.chart:
        options.chart.write_text(draw([each for each in ratios if each[2] > 1]), encoding="utf-8")


if __name__ == "__main__":
    main()
