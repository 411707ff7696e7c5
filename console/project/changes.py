"""The user's own modules: noticing that their source has changed, and forgetting them."""

from __future__ import annotations

import importlib
import importlib.util
import linecache
import os
import sys
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Final

STANDARD_LIBRARY: Final = os.path.dirname(os.__file__)
_OURS: Final = [
    Path(__file__).parents[2] / part for part in ("console", "demos", "engine", "storage")
]
_LIBRARIES: Final = tuple(f"{folder}{os.sep}" for folder in (STANDARD_LIBRARY, *_OURS))


def is_own_code(file: str) -> bool:
    """Whether a file is the user's, and not Python's, an installed package's or ours."""
    installed = {"site-packages", "dist-packages"}.intersection(file.split(os.sep))
    return file.endswith(".py") and not installed and not file.startswith(_LIBRARIES)


class OwnModules:
    """Those that are imported after this is made."""

    def __init__(self) -> None:
        self._earlier = set(sys.modules)
        self._files: dict[str, str] = {}
        self._stamps: dict[str, tuple[int, int] | None] = {}
        self._counted = 0

    def watch(self, files: Iterable[str] = ()) -> None:
        """Take note of the modules imported since the last call, and of `files`."""
        if self._counted != len(sys.modules):
            modules = sys.modules.copy()
            self._counted = len(modules)
            for name in modules.keys() - self._earlier:
                file = getattr(modules[name], "__dict__", {}).get("__file__")
                if isinstance(file, str) and is_own_code(file):
                    self._files[name] = file
        for file in {*files, *self._files.values()} - self._stamps.keys():
            self._stamps[file] = _stamp(file)
            _keep_lines(file)

    def changed(self) -> list[str]:
        self.watch()
        return sorted(file for file, stamp in self._stamps.items() if _stamp(file) != stamp)

    def forget(self) -> list[str]:
        """Have the next import read their source again. Gives the files that were watched."""
        for file in self.changed():
            # Cached bytecode knows its source's time only to the second.
            with suppress(OSError):
                os.remove(importlib.util.cache_from_source(file))
        for name in self._files:
            sys.modules.pop(name, None)
        watched = list(self._stamps)
        for file in watched:
            linecache.cache.pop(file, None)
        importlib.invalidate_caches()
        self._files, self._stamps, self._counted = {}, {}, 0
        return watched


def _stamp(file: str) -> tuple[int, int] | None:
    try:
        status = os.stat(file)
    except OSError:
        return None
    return status.st_mtime_ns, status.st_size


def _keep_lines(file: str) -> None:
    """A traceback must quote the code that ran. linecache never rereads an entry with no time."""
    linecache.checkcache(file)
    if lines := linecache.getlines(file):
        linecache.cache[file] = (sum(map(len, lines)), None, lines, file)
