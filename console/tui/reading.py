"""All that is read for a thread's header and its Review tab, at one revision."""

from __future__ import annotations

from dataclasses import dataclass, field
from itertools import islice
from typing import Any, Final

from pausepoint.console.render import thread
from pausepoint.console.render.document import Block
from pausepoint.console.review.backend import Backend
from pausepoint.console.review.background import Background, read_background
from pausepoint.console.review.history import ancestry, versions_read
from pausepoint.console.review.views import ThreadView
from pausepoint.engine.checkpoint.records import HistoryEntry

_TRAIL: Final = 12
_MOST_NODES: Final = 3


@dataclass(frozen=True, eq=False)
class Reading:
    view: ThreadView
    background: Background
    trail: list[HistoryEntry]
    """The latest steps, newest first."""
    saw: dict[str, dict[str, Any]]
    """By pending node, the versions that it saw when it last ran."""
    news: list[Block] = field(default_factory=list)
    """What someone else changed while the thread was on the screen."""
    news_since: ThreadView | None = None


def read_thread(backend: Backend, thread_id: str, since: ThreadView | None = None) -> Reading:
    """With `since`, what has changed from that view on is news."""
    view = backend.get_thread(thread_id)
    pending = list(dict.fromkeys(view.head.next))[:_MOST_NODES]
    saw = {node: versions_read(backend, thread_id, view.head, node) for node in pending}
    trail = list(islice(ancestry(backend, thread_id, view.head), _TRAIL))
    background = read_background(backend, view)
    if since is None or since.revision == view.revision:
        return Reading(view, background, trail, saw)
    news = list(thread.news(since, view, background.latest))
    return Reading(view, background, trail, saw, news, since)
