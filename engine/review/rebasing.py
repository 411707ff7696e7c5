"""Carries a replaced value into a subgraph, which has added to its own copy of the old one."""

from typing import Any

from pausepoint.engine.constants import MISSING
from pausepoint.engine.superstep.state import same


def rebased(old: Any, new: Any, inner: Any) -> Any:
    """`inner` with the changes from `old` to `new`. Of other than lists and dicts, just `new`."""
    if type(new) is type(inner) is dict and type(old) is dict:
        return _merged(old, new, inner)
    if not (type(new) is type(inner) is list and type(old) is list):
        return new
    if same(inner[: len(old)], old):
        return new + inner[len(old) :]
    by_id = [{getattr(each, "id", None): each for each in items} for items in (old, new, inner)]
    if not any(None in each for each in by_id):
        return [*_merged(*by_id).values()]
    # What a Send carried became messages, with ids, only inside the subgraph.
    return new + inner[len(old) :] if None not in by_id[-1] else new


def _merged(old: dict[Any, Any], new: dict[Any, Any], inner: dict[Any, Any]) -> dict[Any, Any]:
    staying = {key: value for key, value in inner.items() if key in new or key not in old}
    return staying | {key: now for key, now in new.items() if not same(old.get(key, MISSING), now)}
