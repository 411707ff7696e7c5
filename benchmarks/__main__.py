"""Run the benchmarks, or some parts of them, and print the figures as Markdown."""

from __future__ import annotations

import argparse
import compileall
import re
import subprocess
import sys
import time
from pathlib import Path

from benchmarks import compare
from benchmarks.workloads import PARTS

FOLDER = Path(__file__).parent
MODULES = [
    path.stem
    for pattern in ("inbox", "workers", "console", "commands", "langgraph_*")
    for path in sorted(FOLDER.glob(f"{pattern}.py"))
]
"""Parts that are programs of their own. `python -m benchmarks.NAME --help` has their options."""


def parse_options() -> argparse.Namespace:
    known = [*PARTS, *MODULES]
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of: {', '.join(known)}")
    parser.add_argument("--only", default="", help="a regular expression for workloads' names")
    parser.add_argument("--rounds", type=int, help="by default 3, or 1 for the slowest workloads")
    parser.add_argument("--growth", action="store_true", help="Pausepoint at 1x and 10x the size")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(known):
        parser.error(f"there is no part {min(unknown)!r}; choose from {', '.join(known)}")
    options.parts = options.parts or (list(PARTS) if options.only or options.growth else known)
    return options


def main() -> int:
    options = parse_options()
    for package in ("engine", "storage", "console"):
        compileall.compile_dir(FOLDER.parent / package, quiet=1)
    failed = []
    for part in options.parts:
        names = [name for name in PARTS.get(part, ()) if re.search(options.only, name)]
        if part in PARTS and not names:
            continue
        print(f"## {part}\n", flush=True)
        started = time.monotonic()
        if part in MODULES:
            if subprocess.call([sys.executable, "-m", f"benchmarks.{part}"]):
                failed.append(part)
        elif options.growth or part == "growth":
            compare.at_two_sizes(names, options.rounds)
        else:
            compare.beside_peers(names, options.rounds)
        print(f"\nThis part took {time.monotonic() - started:.0f} s.\n", flush=True)
    if failed:
        print(f"These parts failed: {', '.join(failed)}", file=sys.stderr)
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
