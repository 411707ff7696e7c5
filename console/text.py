"""Stored text is untrusted: nothing in it may steer the terminal or hide from a reviewer."""

import json
import re
import time
from collections.abc import Callable

SPINNER = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"

# Controls, bidi marks, characters of no width, lone surrogates and Unicode tags. The two joiners
# stay, since emoji and several scripts are spelled with them.
_HIDDEN = (
    "[\x00-\x08\x0b-\x1f\x7f-\x9f\xad\u061c\u180e\u200b\u200e\u200f\u2028-\u202e\u2060-\u206f"
    "\ud800-\udfff\ufeff\ufff9-\ufffb\U000e0000-\U000e007f]"
)


def visible(text: str, *, one_line: bool = False) -> str:
    """`text` with each hidden character spelled out. With `one_line`, so are newlines and tabs."""
    if text.isprintable():
        return text
    text = _with_hidden_as(lambda found: found[0].encode("unicode_escape").decode(), text)
    return text.replace("\n", "\\n").replace("\t", "\\t") if one_line else text


def visible_json(value: object, *, indent: int | None = None) -> str:
    """JSON that is safe to print, and that still parses to `value`."""
    return _with_hidden_as(_json_escape, json.dumps(value, ensure_ascii=False, indent=indent))


def _with_hidden_as(spell: Callable[[re.Match[str]], str], text: str) -> str:
    # Compiling the pattern would be a hundredth of a command's time, and most text needs none.
    return text if text.replace("\n", " ").isprintable() else re.sub(_HIDDEN, spell, text)


def _json_escape(found: re.Match[str]) -> str:
    return json.dumps(found[0])[1:-1].replace("\x7f", "\\u007f")


def count(number: int, noun: str) -> str:
    """As in "1 message" and "2,000 messages"."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def age(seconds: float) -> str:
    """A length of time in its largest whole unit, as in "4m"."""
    for size, unit in ((31_536_000, "y"), (86_400, "d"), (3_600, "h"), (60, "m")):
        if seconds >= size:
            return f"{int(seconds // size)}{unit}"
    return f"{max(0, int(seconds))}s"


def ago(at: float) -> str:
    return f"{age(time.time() - at)} ago"


def local_time(at: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(at))


def duration(seconds: float) -> str:
    """How long something ran, as in "12 ms", "2.5 s" and "3m 05s"."""
    if seconds < 0.001:
        return "<1 ms"
    if seconds < 1:
        return f"{seconds * 1000:.0f} ms"
    return f"{seconds:.1f} s" if seconds < 60 else f"{seconds // 60:.0f}m {int(seconds % 60):02}s"


def rounded(number: float) -> str:
    """As in "950", "9.1k" and "91k"."""
    for size, unit in ((10**9, "G"), (10**6, "M"), (10**3, "k")):
        if number >= size * 0.9995:
            return f"{number / size:.{1 if number < 9.95 * size else 0}f}{unit}"
    return f"{number:.0f}"


def byte_size(size: int) -> str:
    """As in "300 B" and "1.5 MB"."""
    return re.sub(r"([kMG]?)$", r" \1B", rounded(size), count=1)
