"""Entries of the decision log, to and from the parts that are stored and erased separately."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import replace

from pausepoint.engine.checkpoint.proposal import Proposal
from pausepoint.engine.checkpoint.records import Unreadable
from pausepoint.engine.checkpoint.threads import Decision
from pausepoint.engine.errors import DamagedDataError, UnstorableValueError
from pausepoint.engine.tuples import NamedTuple
from pausepoint.storage.codec import encode
from pausepoint.storage.compact.backend import AddLogEntry, Backend, Entry, StoredLogEntry
from pausepoint.storage.compact.reader import ThreadReader
from pausepoint.storage.errors import unstorable
from pausepoint.storage.format import (
    LogValues,
    Ref,
    StoredProposal,
    pack_decision,
    pack_summary,
    read_decision,
    unpack_summary,
)


class Edit(NamedTuple):
    """A channel's stored value before and after. None is no value."""

    channel: str
    old: Ref | None
    new: Ref | None


def log_entry(
    decision: Decision,
    account: str | None,
    edits: Iterable[Edit] = (),
    encode_proposal: Callable[[Proposal], StoredProposal] = StoredProposal.of,
) -> AddLogEntry:
    """A decision as a change. `edits` are added to its `before` and `after`."""
    try:
        before: dict[str, Ref] = {key: encode(value) for key, value in decision.before.items()}
        after: dict[str, Ref] = {key: encode(value) for key, value in decision.after.items()}
        for channel, old, new in edits:
            if old is not None:
                before[channel] = old
            if new is not None:
                after[channel] = new
        account = decision.account or account
        data = pack_decision(decision, before=before, after=after, account=account)
        proposal = encode_proposal(decision.proposal) if decision.proposal else None
    except UnstorableValueError as error:
        raise unstorable(f"this {decision.action} in the log", error) from None
    values = LogValues([*before.values()], [*after.values()], proposal.payloads if proposal else ())
    summary = pack_summary(proposal.summary) if proposal else None
    return AddLogEntry(decision.thread_id, data, values.pack(), summary, decision.outcome)


def read_entry(backend: Backend, stored: StoredLogEntry, with_values: bool) -> Decision:
    """The log is never cut, so damage is marked in its entry and the others can still be read."""
    what = f"Log entry {stored.number}"
    try:
        summary = unpack_summary(stored.summary, what) if stored.summary else None
        decision = read_decision(
            stored.data,
            what,
            number=stored.number,
            proposal=StoredProposal(summary, ()).read() if summary else None,
            outcome=stored.outcome or None,
            erased=bool(stored.erased),
        )
    except DamagedDataError:
        note = f"{what} is damaged."
        return Decision("", "damaged", "", 0.0, "", "", note=note, number=stored.number)
    if not with_values:
        return decision
    if stored.erased:
        return _with_each_value(decision, Unreadable("erased"))
    try:
        return _with_values(backend, decision, LogValues.read(stored.values, what), summary)
    except DamagedDataError:
        return _with_each_value(decision, Unreadable("damaged"))


def _with_values(
    backend: Backend, decision: Decision, values: LogValues, summary: bytes | None
) -> Decision:
    thread_id = decision.thread_id
    entry = backend.entry(thread_id) if values.before or values.after else None
    reader = ThreadReader(backend, entry or Entry(0, thread_id, 0, None, None))
    return replace(
        decision,
        before=dict(zip(decision.before, map(reader.value, values.before), strict=True)),
        after=dict(zip(decision.after, map(reader.value, values.after), strict=True)),
        proposal=StoredProposal(summary, values.payloads).read() if summary else None,
    )


def _with_each_value(decision: Decision, mark: Unreadable) -> Decision:
    before, after = dict.fromkeys(decision.before, mark), dict.fromkeys(decision.after, mark)
    return replace(decision, before=before, after=after)
