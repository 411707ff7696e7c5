"""The decision log, in the server's store, so that all who use the server share it."""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import fields, replace
from typing import Any, Final

from pausepoint.console.backends.server.connection import Connection, Json
from pausepoint.console.backends.server.states import unix_time
from pausepoint.console.backends.server.threads import is_uuid
from pausepoint.console.review.values import to_json
from pausepoint.engine.checkpoint.proposal import Proposal, ProposedAction
from pausepoint.engine.checkpoint.threads import Decision

_ENTRIES: Final = ("pausepoint", "log")
_VALUES: Final = ("pausepoint", "values")
"""An entry's `before` and `after` are an item of their own, since they can be large."""
_PAGE: Final = 500


class Log:
    """An entry's number is its time in microseconds: the store has no counter."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def read(self, thread_id: str | None, before: int | None, values: bool) -> Iterator[Decision]:
        if thread_id is not None and not is_uuid(thread_id):
            return
        entries = {(each.number, each.thread_id): each for each in self._entries(thread_id)}
        for number, owner in sorted(entries, reverse=True):
            if before is None or number < before:
                entry = entries[number, owner]
                yield self._with_values(entry) if values else entry

    def append(self, entry: Decision) -> Decision:
        """Whoever calls this holds the thread's lock."""
        # Another reviewer's clock may be ahead.
        last = max((each.number for each in self._entries(entry.thread_id)), default=0)
        entry = replace(entry, number=max(time.time_ns() // 1_000, last + 1))
        if entry.before or entry.after:
            self._put(_VALUES, entry, to_json({"before": entry.before, "after": entry.after}))
        self.amend(entry)
        return entry

    def amend(self, entry: Decision) -> None:
        keys = {"before": dict.fromkeys(entry.before), "after": dict.fromkeys(entry.after)}
        self._put(_ENTRIES, entry, to_json(entry) | keys)

    def retract(self, entry: Decision) -> None:
        """Remove the entry of a request that the server then refused."""
        with self._connection.client() as client:
            for prefix in (_ENTRIES, _VALUES):
                client.store.delete_item([*prefix, entry.thread_id], str(entry.number))

    def _put(self, prefix: tuple[str, str], entry: Decision, value: Json) -> None:
        with self._connection.client() as client:
            client.store.put_item([*prefix, entry.thread_id], str(entry.number), value, index=False)

    def _entries(self, thread_id: str | None) -> Iterator[Decision]:
        """The store promises no order, so all of them are read."""
        prefix = [*_ENTRIES, thread_id] if thread_id else [*_ENTRIES]
        items = self._connection.listed(
            lambda client, **page: client.store.search_items(prefix, **page)["items"], _PAGE
        )
        return map(_entry, items)

    def _with_values(self, entry: Decision) -> Decision:
        if not (entry.before or entry.after):
            return entry
        with self._connection.client() as client:
            item = client.store.get_item([*_VALUES, entry.thread_id], str(entry.number))
        with suppress(KeyError, TypeError):
            return replace(entry, before=item["value"]["before"], after=item["value"]["after"])
        return replace(entry, erased=True)


def _entry(item: Json) -> Decision:
    try:
        known = {field.name for field in fields(Decision)}
        stored: Any = {name: value for name, value in item["value"].items() if name in known}
        stored["nodes"] = tuple(stored["nodes"])
        stored["number"] = int(stored["number"])
        stored["proposal"] = _proposal(stored["proposal"]) if stored["proposal"] else None
        return Decision(**stored)
    except (KeyError, TypeError, ValueError, AttributeError):
        at = unix_time(item.get("created_at"))
        return Decision(item["namespace"][-1], "damaged", "", at, "", "", number=int(at * 1e6))


def _proposal(stored: Json) -> Proposal:
    actions = (
        ProposedAction(**{**each, "path": tuple(each["path"])}) for each in stored["actions"]
    )
    return Proposal(**{**stored, "actions": tuple(actions), "filled": (*stored.get("filled", ()),)})
