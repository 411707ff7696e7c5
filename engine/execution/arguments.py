"""Digests of the long lists that a node gives, again and again, to a `@task` or a graph."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Final

from pausepoint.engine.checkpoint.baseline import Baseline
from pausepoint.engine.checkpoint.comparing import value_digest
from pausepoint.engine.checkpoint.writer import LoadedList

_LONG: Final = 16
_DEEPEST: Final = 3
"""Enough for a list in a dict that is an argument."""


class _LongList:
    """The digest of the items that were last given in one place."""

    def __init__(self, loaded: LoadedList | None) -> None:
        """`loaded` is what they start with. Its digest is kept for the thread's next turn."""
        self._count, self._digest = loaded.digest if loaded else (0, "")
        self._baseline = Baseline([], lambda part: value_digest(part, "").encode())
        if loaded:
            self._add(loaded.items)
            self._baseline, loaded.digest = loaded.baseline.copy(), (self._count, self._digest)

    def continues_in(self, items: list[Any]) -> bool:
        return self._baseline.holds(items[: self._count], exactly=True)

    def digest(self, items: list[Any]) -> str:
        self._add(items)
        self._baseline.follow(items)
        return self._digest

    def _add(self, items: list[Any]) -> None:
        for item in items[self._count :]:
            self._digest = value_digest(item, self._digest)
        self._count = len(items)


class Arguments:
    """A list that is shared or has only grown, as a conversation does, is not read again."""

    def __init__(self, loaded_start: Callable[[Any], LoadedList | None] | None = None) -> None:
        self._loaded_start = loaded_start
        self._lists: dict[tuple[Any, ...], _LongList] = {}

    def shortened(self, value: Any, path: tuple[Any, ...] = ()) -> Any:
        """The value with a digest in place of each long list."""
        kind = type(value)
        if kind in (list, tuple) and len(value) >= _LONG:
            items, known = list(value), self._lists.get(path)
            if known is None or not known.continues_in(items):
                loaded = self._loaded_start(items) if self._loaded_start else None
                known = self._lists[path] = _LongList(loaded)
            return known.digest(items)
        if kind not in (list, tuple, dict) or len(path) == _DEEPEST:
            return value
        parts = value.items() if kind is dict else enumerate(value)
        return {key: self.shortened(part, (*path, key)) for key, part in parts}
