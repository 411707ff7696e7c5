"""Results go to stdout and all else to stderr. Nothing stored or printed can steer either."""

from __future__ import annotations

import io
import os
import re
import sys
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any, Final, TextIO

import click

from pausepoint.console.render.document import Block, lines_of
from pausepoint.console.render.lines import UNLIMITED, Line, fit, plain
from pausepoint.console.text import SPINNER, visible, visible_json

_CODES: Final = {
    "key": "34", "data": "36", "human": "35", "ok": "32", "warn": "33", "bad": "31", "dim": "2",
    "faint": "2", "added": "1;32", "removed": "1;31", "match": "7", "bold": "1", "italic": "3",
    "underline": "4", "strike": "9",
}  # fmt: skip
"""The ANSI codes of the renderer's styles."""
_WITHOUT_COLOUR: Final = {"removed": ("[-", "-]"), "added": ("{+", "+}")}
"""Changed words are marked as `git diff --word-diff` marks them."""
_PATIENCE: Final = 0.4
_PASSWORD: Final = r"(?i)(://[^\s:/@]*:)\S*(?=@)|(password\s*=\s*)(?:'[^']*'|[^\s&]+)"


def without_passwords(text: str) -> str:
    if "@" not in text and "=" not in text:
        return text
    return re.sub(_PASSWORD, lambda found: f"{found[1] or found[2]}***", text)


class Terminal:
    def __init__(self) -> None:
        # A stream that the caller closed is None.
        self._out: TextIO = sys.stdout or open(os.devnull, "w")  # noqa: SIM115
        self._err: TextIO = sys.stderr or open(os.devnull, "w")  # noqa: SIM115
        self._lock = threading.RLock()
        self._status = ""
        self._spinning = False
        self._mid_line = False

    @property
    def width(self) -> int:
        """Where lines are cut or broken. A pipe gets them whole."""
        if not self._out.isatty():
            return UNLIMITED
        return os.get_terminal_size(self._out.fileno()).columns or UNLIMITED

    @property
    def is_piped(self) -> bool:
        return not self._out.isatty()

    @property
    def interactive(self) -> bool:
        return sys.stdin is not None and sys.stdin.isatty() and self._err.isatty()

    def reserve_stdout(self) -> None:
        """From now until the process ends, whatever the user's code prints goes to stderr."""
        if self._out is sys.__stdout__:  # Child processes and C libraries write to the descriptor.
            self._out = open(os.dup(1), "w", encoding="utf-8", newline="\n")  # noqa: SIM115
            os.dup2(2, 1)
        sys.stdout = sys.stderr = _Prints(self)

    def print(self, blocks: Iterable[Block]) -> None:
        self.lines(lines_of(blocks, self.width))

    def say(self, sentence: str, style: str = "") -> None:
        self.lines([[(sentence, style)]])

    def lines(self, lines: Iterable[Line]) -> None:
        colour = _in_colour(self._out)
        self._emit(_painted(line, colour) + "\n" for line in lines)

    def json(self, value: Any, *, indent: int | None = 2) -> None:
        self._emit([visible_json(value, indent=indent), "\n"])

    def json_list(self, items: Iterable[Any]) -> None:
        """A list with one item on each line, written as the items come."""

        def pieces() -> Iterator[str]:
            opening = "["
            for item in items:
                yield f"{opening}\n  {visible_json(item)}"
                opening = ","
            yield "[]\n" if opening == "[" else "\n]\n"

        self._emit(pieces())

    def text(self, text: str) -> None:
        self._emit([visible(text), "" if text.endswith("\n") else "\n"])

    def stream(self, pieces: Iterable[str]) -> None:
        self._emit(map(visible, pieces))

    def remark(self, sentence: str, style: str = "") -> None:
        self.tell([(sentence, style)])

    def tell(self, *lines: Line) -> None:
        colour = _in_colour(self._err)
        with self._lock:
            opening = "\n" if self._mid_line else ""
            self._aside(opening + "".join(_painted(line, colour) + "\n" for line in lines))

    def error(self, message: str) -> None:
        said = " ".join(without_passwords(message).split("\n"))
        self.tell([("Error: ", "bad"), (said, "")])

    def relay(self, text: str) -> None:
        """What a node prints, or a model's tokens."""
        self._aside(visible(text))

    def confirm(self, question: str) -> bool:
        self.relay(f"{question} [y/N] ")
        answer = sys.stdin.readline()
        self._mid_line = not answer
        return answer.strip().lower() in ("y", "yes")

    @contextmanager
    def working(self, status: str) -> Iterator[None]:
        """If the block takes long, a terminal shows `status`, or what `progress` says instead."""
        self._status = status
        if not self._err.isatty() or os.environ.get("TERM") == "dumb":
            yield
            return
        done = threading.Event()
        spinner = threading.Thread(target=self._spin, args=(done,), daemon=True)
        spinner.start()
        try:
            yield
        finally:
            done.set()
            spinner.join()
            self._aside("")

    def progress(self, status: str) -> None:
        self._status = status

    def _spin(self, done: threading.Event) -> None:
        began, turn = time.monotonic(), 0
        done.wait(_PATIENCE)
        while not done.is_set():
            turn += 1
            seconds = f" {time.monotonic() - began:.0f}s"
            with self._lock, suppress(OSError):
                if not self._mid_line:
                    room = (os.get_terminal_size(self._err.fileno()).columns or 80) - 12
                    status = plain(fit([(self._status, "")], room))
                    self._err.write(f"\r\x1b[K{SPINNER[turn % len(SPINNER)]} {status}{seconds}")
                    self._err.flush()
                    self._spinning = True
            done.wait(0.1)

    def _emit(self, pieces: Iterable[str]) -> None:
        live = self._out.isatty()
        try:
            for piece in pieces:
                with self._lock:
                    if live:
                        self._aside("\n" if self._mid_line else "")
                    self._out.write(piece)
            self._out.flush()
        except OSError as error:
            # Python flushes once more as it exits, and would complain again.
            os.dup2(os.open(os.devnull, os.O_WRONLY), self._out.fileno())
            if isinstance(error, BrokenPipeError):
                raise
            raise click.ClickException(f"Cannot write the result: {error.strerror}.") from None

    def _aside(self, text: str) -> None:
        # A reader of stderr that has gone away must not stop a run half way.
        with self._lock, suppress(OSError):
            if text or self._spinning:
                self._err.write(("\r\x1b[K" if self._spinning else "") + text)
                self._err.flush()
            self._spinning = False
            self._mid_line = not text.endswith("\n") if text else self._mid_line


class _Prints(io.TextIOWrapper):
    """Stands in for stdout and stderr while the user's code may run."""

    def __init__(self, terminal: Terminal) -> None:
        raw = open(2, "wb", buffering=0, closefd=False)  # noqa: SIM115
        super().__init__(raw, encoding="utf-8", errors="backslashreplace")
        self._terminal = terminal

    def write(self, text: str) -> int:
        self._terminal.relay(text)
        return len(text)

    def isatty(self) -> bool:
        """Told no, libraries leave out the escape codes that would only be spelled out here."""
        return False


def _in_colour(stream: TextIO) -> bool:
    return stream.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"


def _painted(line: Line, colour: bool) -> str:
    """One line stays one line, so stored text cannot pass for a line of ours."""
    painted = []
    for text, style in line:
        if text:
            opening, closing = _marks(style, colour)
            painted.append(f"{opening}{text if text.isprintable() else _spelled(text)}{closing}")
    return "".join(painted).rstrip(" ")


def _spelled(text: str) -> str:
    return visible(text).replace("\n", "\\n")


@cache
def _marks(style: str, colour: bool) -> tuple[str, str]:
    """What goes before and after text of a style."""
    if not colour or not style:
        return _WITHOUT_COLOUR.get(style, ("", ""))
    return f"\x1b[{';'.join(_CODES[name] for name in style.split())}m", "\x1b[0m"
