"""Takes one measurement, in a process of its own, and prints it as JSON."""

from __future__ import annotations

import gc
import json
import resource
import sys
import tempfile
import zlib
from pathlib import Path

from benchmarks.peers import PEERS
from benchmarks.workloads import WORKLOADS, Watch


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
        "megabytes": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024,
        "disk": on_disk,
    }
    print(json.dumps(sample))


if __name__ == "__main__":
    main(*sys.argv[1:])
