"""Carries a replaced value over to a copy of the old one, to which a subgraph or a task added."""

from collections.abc import Iterable, Iterator
from typing import Any

from pausepoint.engine.channels.kinds import replacement
from pausepoint.engine.constants import MISSING
from pausepoint.engine.primitives import Overwrite
from pausepoint.engine.superstep.state import same


def rebased(old: Any, new: Any, inner: Any) -> Any:
    """`inner` with the changes from `old` to `new`. Of other than lists and dicts, just `new`."""
    if type(new) is type(inner) is dict and type(old) is dict:
        return _merged(old, new, inner)
    if not (type(new) is type(inner) is list and type(old) is list):
        return new
    was, now, held = map(_by_id, (old, new, inner))
    has_only_grown = same(inner[: len(old)], old)
    names_its_own = bool(now.keys() & held.keys() - was.keys() - {None})
    if None not in held and None not in was and (names_its_own or not has_only_grown):
        now.pop(None, None)
        unnamed = [each for each in new if now.get(_id_of(each)) is not each]
        return [*_in_order(was, now, held), *unnamed]
    if has_only_grown and None not in held:
        # Messages that were added at the end come last, so that a result follows its call.
        known = [place for place, each in enumerate(new, 1) if _id_of(each) in was]
        end = max(known, default=len(new))
        return new[:end] + inner[len(old) :] + new[end:]
    # What a Send carried may have become messages, with ids, only inside the subgraph.
    return new + inner[len(old) :] if has_only_grown or None not in held else new


def names_in(conversations: Iterable[Any]) -> set[str]:
    """The ids of their messages and tool calls."""
    messages = [each for listed in conversations if type(listed) is list for each in listed]
    calls = (call["id"] for each in messages for call in getattr(each, "tool_calls", ()))
    return {name for name in (*map(_id_of, messages), *calls) if name}


def without(write: Any, names: set[str]) -> Any:
    """A write of messages, less those that have such an id or answer such a call."""
    if (new := replacement(write)) is not MISSING:
        return Overwrite(without(new, names))
    if type(write) is not list:
        return write
    return [m for m in write if names.isdisjoint((_id_of(m), getattr(m, "tool_call_id", None)))]


def _id_of(item: Any) -> str | None:
    return identity if type(identity := getattr(item, "id", None)) is str else None


def _by_id(items: list[Any]) -> dict[str | None, Any]:
    """It has the key None if an item lacks an id of its own."""
    found = {_id_of(item): item for item in items}
    return found if len(found) == len(items) else found | {None: None}


def _in_order(old: dict[Any, Any], new: dict[Any, Any], inner: dict[Any, Any]) -> Iterator[Any]:
    """The merged items of lists. An added one stands before the item that follows it in `new`."""
    merged = _merged(old, new, inner)
    ahead_of: dict[Any, list[Any]] = {}
    added: list[Any] = []
    for name in new:
        if name in inner:
            ahead_of[name], added = added, []
        elif name not in old:
            added.append(new[name])
    for name in inner:
        if name in merged:
            yield from (*ahead_of.get(name, ()), merged[name])
    yield from added


def _merged(old: dict[Any, Any], new: dict[Any, Any], inner: dict[Any, Any]) -> dict[Any, Any]:
    staying = {key: value for key, value in inner.items() if key in new or key not in old}
    return staying | {key: now for key, now in new.items() if not same(old.get(key, MISSING), now)}
