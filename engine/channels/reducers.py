"""Ready-made reducers for list keys. None of them changes the list that it is given."""

from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

from pausepoint.engine.errors import InvalidUpdateError

Reducer: TypeAlias = Callable[[list[Any] | None, Any], list[Any]]


def sliding_window(n: int) -> Reducer:
    """A reducer that appends, and keeps the last `n` items."""
    if type(n) is not int or n < 1:
        raise ValueError(f"A sliding window holds a whole number of items, 1 or more, not {n!r}.")

    def reducer(old: list[Any] | None, new: Any) -> list[Any]:
        return [*(old or ()), *_items(new)][-n:]

    reducer.__name__ = reducer.__qualname__ = f"sliding_window({n})"
    return reducer


def deduplicate(old: list[Any] | None, new: Any) -> list[Any]:
    """Append, and keep only the first of items that are equal."""
    kept = []
    seen: dict[Any, list[Any]] = {}
    for item in (*(old or ()), *_items(new)):
        alike = seen.setdefault(_fingerprint(item), [])
        if item not in alike:
            alike.append(item)
            kept.append(item)
    return kept


def accumulate_if_relevant(threshold: float) -> Reducer:
    """A reducer that appends the items whose `relevance`, a key or an attribute, is above this."""
    if not isinstance(threshold, int | float):
        raise ValueError(f"A relevance threshold is a number, not {threshold!r}.")

    def reducer(old: list[Any] | None, new: Any) -> list[Any]:
        return [*(old or ()), *(item for item in _items(new) if _is_above(item, threshold))]

    reducer.__name__ = reducer.__qualname__ = f"accumulate_if_relevant({threshold})"
    return reducer


def _items(write: Any) -> list[Any]:
    """A write is a list of items, or one item."""
    return write if isinstance(write, list) else [write]


def _fingerprint(item: Any) -> int:
    """A number that equal items share, so that unhashable ones need not all be compared."""
    if isinstance(item, str | int | float):
        return hash(item)
    if isinstance(item, Mapping):
        return sum(hash((key, _fingerprint(value))) for key, value in item.items())
    if isinstance(item, list | tuple):
        return hash(tuple(map(_fingerprint, item)))
    if isinstance(item, set):
        return hash(frozenset(item))
    if isinstance(item, bytearray):
        return hash(bytes(item))
    try:
        return hash(item)
    except TypeError:
        return 0


def _is_above(item: Any, threshold: float) -> bool:
    found = item.get("relevance") if isinstance(item, Mapping) else getattr(item, "relevance", None)
    try:
        return bool(found > threshold)  # type: ignore[operator]
    except TypeError:
        raise InvalidUpdateError(
            f"accumulate_if_relevant({threshold}) needs a number as each item's `relevance`, and a "
            f"{type(item).__name__} has {found!r}. Give it one, as a key or an attribute."
        ) from None
