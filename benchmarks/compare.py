"""Run workloads on Pausepoint and its peers in turn, in fresh processes, and print ratios."""

from __future__ import annotations

import json
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median

from benchmarks.report import duration, row, table_head
from benchmarks.workloads import WORKLOADS, Workload
from tests import servers

OURS = "Pausepoint"
Sample = dict[str, float]


def sample(name: str, peer: str, size: int) -> Sample:
    command = [sys.executable, "-m", "benchmarks.sample", name, peer, str(size)]
    with tempfile.TemporaryDirectory() as folder:
        if "PostgreSQL" in name:
            command.append(servers.location("postgres", Path(folder)))
        taken: Sample = json.loads(subprocess.check_output(command))
    return taken


def _cell(workload: Workload, samples: list[Sample]) -> str:
    seconds = median(each["seconds"] for each in samples)
    text = duration(seconds / workload.size if workload.unit else seconds)
    return f"{text}, {samples[0]['disk'] / 1e6:.3g} MB" if workload.shows_disk else text


def _ratio(slower: list[Sample], faster: list[Sample]) -> float:
    return median(a["seconds"] / b["seconds"] for a, b in zip(slower, faster, strict=True))


def _take_turns(name: str, rounds: int) -> dict[str, list[Sample]]:
    workload = WORKLOADS[name]
    peers = filter(None, (OURS, *workload.targets, workload.limit))
    samples: dict[str, list[Sample]] = {peer: [] for peer in peers}
    for _ in range(rounds):
        for peer, taken in samples.items():
            taken.append(sample(name, peer, workload.size))
    if len({each["result"] for taken in samples.values() for each in taken}) > 1:
        sys.exit(f"The libraries gave different results for {name!r}.")
    return samples


def beside_peers(names: list[str], rounds: int | None) -> None:
    limits = ["The limit"] if any(WORKLOADS[name].limit for name in names) else []
    table_head("Workload", OURS, "Peer", "Peer's", "Ratio", "Target", *limits)
    for name in names:
        workload = WORKLOADS[name]
        samples = _take_turns(name, rounds or workload.rounds)
        label = f"{name} ({workload.size:,} {workload.unit}s)" if workload.unit else name
        for peer, target in workload.targets.items():
            ours, theirs = samples[OURS], samples[peer]
            ratio = _ratio(theirs, ours)
            cells = [_cell(workload, ours), peer, _cell(workload, theirs), f"{ratio:,.1f}x"]
            cells.append(f"{target:,g}x" + ("" if ratio >= target else ", missed"))
            if workload.limit:
                bare = samples[workload.limit]
                cells.append(f"{_ratio(theirs, bare):.1f}x: {_cell(workload, bare)}")
            row(label, *cells)


def at_two_sizes(names: list[str], rounds: int | None) -> None:
    table_head("Workload", "Size", "Time", "At 10x the size", "Peak memory")
    for name in names:
        workload = WORKLOADS[name]
        small, large = (
            [sample(name, OURS, size) for _ in range(rounds or workload.rounds)]
            for size in (workload.size, 10 * workload.size)
        )
        row(
            name,
            f"{workload.size:,} {workload.unit}s" if workload.unit else f"{workload.size:,}",
            duration(median(each["seconds"] for each in small)),
            f"{_ratio(large, small):.1f}x",
            f"{small[0]['megabytes']:.0f} → {large[0]['megabytes']:.0f} MB",
        )
