"""All that is read for a thread's header and its Review tab, at one revision."""

from __future__ import annotations

from itertools import islice
from typing import Final

from pausepoint.console.render import thread
from pausepoint.console.review.backend import Backend
from pausepoint.console.review.background import read_background
from pausepoint.console.review.history import ancestry, versions_read
from pausepoint.console.review.views import ThreadView

_TRAIL: Final = 12
_MOST_NODES: Final = 3


class Reading:
    def __init__(self, backend: Backend, thread_id: str, since: ThreadView | None = None) -> None:
        """This blocks. With `since`, what has changed from that view on is news."""
        self.view = view = backend.get_thread(thread_id)
        self.background = read_background(backend, view)
        self.trail = list(islice(ancestry(backend, thread_id, view.head), _TRAIL))
        """The latest steps, newest first."""
        pending = list(dict.fromkeys(view.head.next))[:_MOST_NODES]
        self.saw = {node: versions_read(backend, thread_id, view.head, node) for node in pending}
        """By pending node, the versions that it saw when it last ran."""
        self.news_since = since = since if since and since.revision != view.revision else None
        self.news = list(thread.news(since, view, self.background.latest)) if since else []
        """What someone else changed while the thread was on the screen."""
