"""Digests of what a node gives to a `@task` or a graph: long lists, and objects with no `repr`."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from itertools import chain, islice
from typing import Any, Final

from pausepoint.engine.checkpoint.baseline import Baseline, is_constant
from pausepoint.engine.checkpoint.comparing import value_digest
from pausepoint.engine.checkpoint.writer import LoadedList
from pausepoint.engine.constants import ATOMS

_LONG: Final = 16
_DEEPEST: Final = 3
"""Enough for a list in a dict that is an argument."""
_PARTS_OF_OBJECT: Final = 100


class _LongList:
    """The digest of the items that were last given in one place."""

    def __init__(self, loaded: LoadedList | None) -> None:
        """`loaded` is what they start with. Its digest is kept for the thread's next turn."""
        self._count, self._digest = loaded.digest if loaded else (0, "")
        self.bare: list[Any] = []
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
            self._digest = value_digest(item, self._digest, self.bare)
        self._count = len(items)


class Arguments:
    """A list that is shared or has only grown, as a conversation does, is not read again."""

    def __init__(self, loaded_start: Callable[[Any], LoadedList | None] | None = None) -> None:
        self._loaded_start = loaded_start
        self._lists: dict[tuple[Any, ...], _LongList] = {}

    def shortened(self, value: Any, bare: list[Any], path: tuple[Any, ...] = ()) -> Any:
        """The value with a digest in place of each long list, whose `bare` objects are added."""
        kind = type(value)
        if kind in (list, tuple) and len(value) >= _LONG:
            items, known = list(value), self._lists.get(path)
            if known is None or not known.continues_in(items):
                loaded = self._loaded_start(items) if self._loaded_start else None
                known = self._lists[path] = _LongList(loaded)
            digest = known.digest(items)
            bare += known.bare
            return digest
        if kind not in (list, tuple, dict) or len(path) == _DEEPEST:
            return value
        parts = value.items() if kind is dict else enumerate(value)
        return {key: self.shortened(part, bare, (*path, key)) for key, part in parts}


def attributes_digest(objects: list[Any], salt: str) -> str:
    return value_digest([*map(_first_values, objects)], salt) if objects else ""


def _first_values(holder: Any) -> list[str]:
    """Its texts, numbers and the like, the nearest first.

    It may be a client that is huge, holds cycles and changes meanwhile, so only a part is read.
    """
    parts, values = [holder], []
    for part in islice(parts, _PARTS_OF_OBJECT):
        kind = type(part)
        if kind in ATOMS or is_constant(kind):
            values.append(repr(part))
        elif kind in (set, frozenset) and len(part) < _PARTS_OF_OBJECT:
            # Each process has another order.
            values += sorted(repr(each) for each in part.copy() if type(each) in ATOMS)
        elif len(parts) < _PARTS_OF_OBJECT:
            parts += _inner_parts(part)
    return values


def _inner_parts(part: Any) -> Iterable[Any]:
    """The private attributes of a client or a connection differ each time, and are left out."""
    if issubclass(type(part), dict):
        keys, values = ([*islice(each, _PARTS_OF_OBJECT)] for each in (part, part.values()))
        return chain.from_iterable(zip(keys, values, strict=False))
    if issubclass(type(part), (list, tuple)):
        return islice(part, _PARTS_OF_OBJECT)
    state: Any = object.__getstate__(part)
    in_dict, in_slots = state if type(state) is tuple else (state, {})
    return [each for name, each in ((in_dict or {}) | in_slots).items() if name[:1] != "_"]
