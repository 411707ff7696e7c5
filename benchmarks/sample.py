"""Takes one measurement, in a process of its own, and prints it as JSON."""

from __future__ import annotations

import gc
import json
import sys
import tempfile
import zlib
from pathlib import Path

from benchmarks.peers import PEERS
from benchmarks.runs import Watch
from benchmarks.workloads import WORKLOADS


def peak_megabytes() -> float:
    """From Linux's own count, since `getrusage` starts at the parent's peak."""
    status = Path("/proc/self/status")
    return int(status.read_text().split("VmHWM:")[1].split()[0]) / 1024 if status.exists() else 0


def main(name: str, peer: str, size: str, postgres: str | None = None) -> None:
    run, watch = WORKLOADS[name].run, Watch()
    # A small run first pays for what each library imports on first use.
    for count in (min(int(size), 20), int(size)):
        with tempfile.TemporaryDirectory() as folder:
            gc.collect()
            result = run(PEERS[peer](Path(folder), postgres), count, watch)
            on_disk = sum(path.stat().st_size for path in Path(folder).iterdir())
    sample = {
        "seconds": watch.seconds,
        "result": zlib.crc32(json.dumps(result, sort_keys=True).encode()),
        "megabytes": peak_megabytes(),
        "disk": on_disk,
    }
    print(json.dumps(sample))


if __name__ == "__main__":
    main(*sys.argv[1:])
