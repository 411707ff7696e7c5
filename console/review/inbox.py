"""Finding threads, and waiting for them to change."""

from __future__ import annotations

import re
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import takewhile
from typing import Final

from pausepoint.console.review.backend import Backend
from pausepoint.console.review.errors import RequestError
from pausepoint.console.review.runs import Run
from pausepoint.engine.checkpoint.records import HistoryEntry
from pausepoint.engine.checkpoint.threads import INBOX_ORDER, Status, ThreadQuery, ThreadRow
from pausepoint.engine.errors import PausepointError

POLL_SECONDS: Final = 0.1
_SHORT_ID: Final = 8
_UUID_LENGTH: Final = 36
_UUID: Final = r"(?i)[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}"
_UUID_START: Final = r"(?i)[0-9a-f]{8}[0-9a-f-]{0,27}"
_SAMPLE: Final = 200
_AT_REST: Final[tuple[Status, ...]] = (
    "paused", "failed", "crashed", "cancelled", "rejected", "done",
)  # fmt: skip
_CRASH_SECONDS: Final = 2.0
_CLOCK_SLACK: Final = 60.0
"""How far behind another machine's clock may be, for `watch` to still see what it stores."""


def short_id(thread_id: str) -> str:
    """Eight digits of a UUID: its first or, where those are the time, its last."""
    if len(thread_id) != _UUID_LENGTH or not re.fullmatch(_UUID, thread_id):
        return thread_id
    is_time_ordered = thread_id[14] in "167"
    return thread_id[-_SHORT_ID:] if is_time_ordered else thread_id[:_SHORT_ID]


def find_thread(backend: Backend, name: str) -> str:
    """The id of the thread that `name` is the short form of, or else `name` itself."""
    if len(name) < _SHORT_ID or not re.fullmatch(_UUID_START, name) or backend.get_row(name):
        return name
    ids = (row.thread_id for row in backend.list_threads(ThreadQuery(text=name)))
    uuids, wanted = (each for each in ids if short_id(each) != each), name.lower()
    fitting = [e for e in uuids if e.lower().startswith(wanted) or short_id(e).lower() == wanted]
    if len(fitting) > 1:
        raise RequestError(
            f"Several threads go by {name!r}, such as {fitting[0]} and {fitting[1]}. "
            "Give more of the id."
        )
    return fitting[0] if fitting else name


def filter_terms(backend: Backend, graph: str | None = None) -> list[str]:
    """What a filter can be completed with. The fields are those of `graph`, the commonest first."""
    rows = backend.list_threads(limit=_SAMPLE)
    waiting = backend.list_threads(ThreadQuery(("paused",), graph), limit=_SAMPLE)
    shares = Counter(name for row in waiting if row.headline for name in row.headline.fields)
    fields = [name for name, _ in shares.most_common()]
    terms = [
        *(f"graph:{row.graph}" for row in rows if row.graph),
        *(f"sort:{sign}{name}" for name in (*fields, "age") for sign in ("-", "")),
        *(f"status:{status}" for status in INBOX_ORDER),
        *(f"node:{node}" for row in rows for node in row.next),
    ]
    return list(dict.fromkeys([*terms, "tool:", "age>", *fields]))


def catch_up(backend: Backend, progress: Callable[[int, int], None] | None = None) -> None:
    """Block until the statuses that the backend gives are as exact as they can be."""
    if backend.source.derives_statuses:
        with suppress(PausepointError):  # Without its graphs a source is still browsed.
            backend.graphs()
        while reached := backend.poll(POLL_SECONDS).indexing:
            if progress:
                progress(*reached)


def is_at_work(backend: Backend, run: Run) -> bool:
    """A cancelled run has ended, but its sync node may not have."""
    if not run.finished:
        return True
    row = backend.get_row(run.thread_id) if run.cancelled else None
    return row is not None and row.status == "running"


def follow(backend: Backend, thread_id: str, after: str = "") -> Iterator[HistoryEntry]:
    """The steps that any process stores after a checkpoint, until the thread comes to rest."""
    while True:
        row = backend.get_row(thread_id)
        if row is None:
            return
        steps = list(_steps_after(backend, thread_id, after))
        yield from reversed(steps)
        after = steps[0].id if steps else after
        if row.status not in ("queued", "running"):
            return
        time.sleep(POLL_SECONDS)


def watch(backend: Backend, query: ThreadQuery | None = None) -> Iterator[ThreadRow | None]:
    """Each thread that starts to wait, fails or ends from now on, and None while none does."""
    query = query or ThreadQuery()
    query = query._replace(statuses=query.statuses or _AT_REST)
    token = backend.poll(POLL_SECONDS).token
    seen = {row.thread_id: _stay(row) for row in _recent(backend, query, _CLOCK_SLACK)}
    looked = time.time()
    while True:
        yield None
        time.sleep(POLL_SECONDS)
        polled = backend.poll(POLL_SECONDS).token
        # A killed process changes no data, so a crash is only found by looking.
        if polled == token and time.time() - looked < _CRASH_SECONDS:
            continue
        token, window, looked = polled, time.time() - looked + _CLOCK_SLACK, time.time()
        rows = _recent(backend, query, window)
        for row in sorted(rows, key=lambda row: row.updated_at):
            if seen.get(row.thread_id) != _stay(row):
                yield row
        seen = {row.thread_id: _stay(row) for row in rows}


def _steps_after(backend: Backend, thread_id: str, after: str) -> Iterator[HistoryEntry]:
    return takewhile(lambda entry: entry.id > after, backend.history(thread_id))


def _recent(backend: Backend, query: ThreadQuery, seconds: float) -> list[ThreadRow]:
    """The threads that changed lately, and all crashed ones, whose last step may be long ago."""
    seconds += query.older_than or 0
    recent = query._replace(newer_than=min(query.newer_than or seconds, seconds))
    rows = backend.list_threads(recent)
    if "crashed" in query.statuses:
        rows += backend.list_threads(query._replace(statuses=("crashed",)))
    return list({row.thread_id: row for row in rows}.values())


def _stay(row: ThreadRow) -> object:
    """What tells one stay in a status from the next. An edit does not start a new wait."""
    return (
        row.status,
        row.headline.since if row.status == "paused" and row.headline else row.revision,
    )
