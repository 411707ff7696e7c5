"""Entries of the decision log as stored. Their values are apart, so that deleting can drop them."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from pausepoint.engine.checkpoint.records import Unreadable
from pausepoint.engine.checkpoint.threads import Decision
from pausepoint.engine.errors import DamagedDataError, UnstorableValueError
from pausepoint.storage.codec import decode, encode
from pausepoint.storage.compact.backend import Backend, Change
from pausepoint.storage.compact.chain import Chain
from pausepoint.storage.compact.rows import pack, unpack
from pausepoint.storage.errors import unstorable
from pausepoint.storage.format import DECISION


def log_entry(decision: Decision, edits: Iterable[tuple[str, Any, Any]] = ()) -> Change:
    """A decision as a change. `edits` adds channels with their refs before and after."""
    try:
        before = {key: encode(value) for key, value in decision.before.items()}
        after = {key: encode(value) for key, value in decision.after.items()}
        for channel, old, new in edits:
            if old is not None:
                before[channel] = old
            if new is not None:
                after[channel] = new
        data = encode(DECISION.dump(replace(decision, before=before, after=after)))
    except UnstorableValueError as error:
        raise unstorable(f"this {decision.action} in the log", error) from None
    values = pack("values", [list(before.values()), list(after.values())])
    return "decision", (decision.thread_id, pack("decision", data), values)


def read_entry(backend: Backend, number: int, data: bytes, refs: bytes | None) -> Decision:
    """The log is never cut, so damage is marked in its entry and the others can still be read."""
    what = f"Log entry {number}"
    try:
        decision = DECISION.load(decode(unpack("decision", data, what)), number=number)
    except DamagedDataError:
        return Decision("", "damaged", "", 0.0, "", "", note=f"{what} is damaged.", number=number)
    sides = decision.before, decision.after
    if refs and any(sides):
        entry = backend.entry(decision.thread_id)
        chain = Chain(backend, decision.thread_id, entry.key if entry else 0)
        try:
            for side, stored in zip(sides, unpack("values", refs, what), strict=True):
                side.update(zip(tuple(side), map(chain.value, stored), strict=True))
        except DamagedDataError:
            for side in sides:
                side.update(dict.fromkeys(side, Unreadable("damaged")))
    return decision
