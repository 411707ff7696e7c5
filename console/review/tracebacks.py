"""A traceback as its reader wants it: starting at their own code."""

from __future__ import annotations

import re
from typing import Final

_HEADER: Final = "Traceback (most recent call last):\n"
_FRAME: Final = r'  File "(.*)", line \d+.*\n(?:    .*\n)*'
_RUNTIME: Final = (
    r"[/\\](site-packages|dist-packages|lib[/\\]python3\.\d+|Lib)[/\\]|^<frozen "
    r"|[/\\](engine|console[/\\]backends)[/\\]"
)
"""Libraries, Python's own modules, and Pausepoint where it runs from a clone."""


def from_user_frame(traceback: str) -> str:
    """Without the frames that lead up to the first one outside Pausepoint and the libraries."""
    first, *rest = traceback.split(_HEADER)
    return _HEADER.join([first, *map(_trimmed, rest)])


def _trimmed(frames: str) -> str:
    for frame in re.finditer(_FRAME, frames):
        if not re.search(_RUNTIME, frame[1]):
            return frames[frame.start() :]
    return frames
