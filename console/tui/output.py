"""Keeping what graphs print off the screen. It goes to the Log tab."""

from __future__ import annotations

import io
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from typing import Any

from pausepoint.console.review.runs import record_print


class _ToLog(io.RawIOBase):
    def writable(self) -> bool:
        return True

    def fileno(self) -> int:
        return 1

    def write(self, data: Any) -> int:
        record_print(bytes(data).decode(errors="replace"))
        return len(data)


@contextmanager
def capturing_prints() -> Iterator[None]:
    # Never closed: a logging handler made meanwhile keeps it, and may write to it later.
    stream = io.TextIOWrapper(_ToLog(), "utf-8", "backslashreplace", write_through=True)  # type: ignore[type-var]
    with redirect_stdout(stream), redirect_stderr(stream):
        yield


@contextmanager
def reserving_the_terminal() -> Iterator[None]:
    """Leave the terminal to Textual, which uses `sys.__stdout__` and its like.

    The standard descriptors lead elsewhere meanwhile, so that a program that a node starts can
    neither draw on the screen nor take keys.
    """
    names = ("__stdin__", "__stdout__", "__stderr__")
    originals = [getattr(sys, name) for name in names]
    reserved = [
        open(os.dup(number), "w" if number else "r", encoding="utf-8")  # noqa: SIM115
        for number in range(3)
    ]
    reading, writing = os.pipe()
    threading.Thread(target=_drain, args=(reading,), daemon=True).start()
    with open(os.devnull) as nothing:
        for number, source in enumerate((nothing.fileno(), writing, writing)):
            os.dup2(source, number)
            setattr(sys, names[number], reserved[number])
    os.close(writing)
    try:
        yield
    finally:
        for number, stream in enumerate(reserved):
            stream.flush()
            os.dup2(stream.fileno(), number)
            setattr(sys, names[number], originals[number])


def _drain(descriptor: int) -> None:
    with open(descriptor, encoding="utf-8", errors="replace") as pipe:
        while line := pipe.readline(10_000):
            record_print(line)
