"""What the tabs share: one reading of a thread, and how a tab is asked to show it."""

from __future__ import annotations

import time
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, ClassVar, Final

from pausepoint.console.desk import (
    Background,
    Desk,
    HistoryEntry,
    NoGraphError,
    Review,
    Thread,
    describe,
    diff_states,
    node_name,
    node_path,
    same,
)
from pausepoint.console.text import age
from pausepoint.console.tui.changes import change_blocks
from pausepoint.console.tui.items import BLANK, Block, Document, heading, text

_TRAIL: Final = 12
_MOST_NODES: Final = 3


@dataclass
class Reading:
    """All that is read for the header and the Review tab, at one revision."""

    review: Review
    background: Background
    trail: list[HistoryEntry]
    """The latest steps, newest first."""
    saw: dict[str, dict[str, Any]]
    """By pending node, the versions that it saw when it last ran."""
    fault: str | None = None
    news: list[Block] = field(default_factory=list)
    """What someone else changed while the thread was on the screen."""
    news_since: Review | None = None

    @classmethod
    def of(cls, desk: Desk, thread_id: str, since: Review | None = None) -> Reading:
        review = desk.review(thread_id)
        pending = list(dict.fromkeys(review.head.next))[:_MOST_NODES]
        saw = {node: desk.versions_read(review, review.head, node) for node in pending}
        trail = list(islice(desk.ancestry(review, review.head), _TRAIL))
        reading = cls(review, desk.background(review), trail, saw)
        if desk.graphs.loaded:
            with suppress(NoGraphError):
                reading.fault = desk.diagnose(review)
        if since and since.revision != review.revision:
            reading.news, reading.news_since = list(reading._news(since)), since
        return reading

    def _news(self, old: Review) -> Iterator[Block]:
        yield heading("Changed while you were reading", style="warn bold")
        if last := self.background.latest:
            yield text((f"{last.reviewer} {describe(last)} {age(time.time() - last.at)} ago.", ""))
        was, now = standing(old.thread), standing(self.review.thread)
        if was != now:
            yield text((f"It was {was}, and is now {now}.", ""))
        asked = {ask.id: ask.value for ask in old.open}
        if any(not same(asked.get(ask.id), ask.value) for ask in self.review.open):
            yield text(("It asks a different question.", ""))
        changes = diff_states(old.head.values, self.review.head.values)
        yield from change_blocks(changes, "news", glance=True)
        yield BLANK


class Tab(ABC):
    """One view of one thread. It keeps its folds and its place while that thread is selected."""

    title: ClassVar[str]
    hints: ClassVar[tuple[str, ...]]
    """The keys that its footer offers."""

    def __init__(self, desk: Desk, ask_for_more: Callable[[], object]) -> None:
        self.desk = desk
        self.ask_for_more = ask_for_more
        self.toggled: set[Hashable] = set()
        self.place: tuple[Hashable, int, tuple[int, int]] | None = None

    def fetch(self, reading: Reading) -> bool:
        """Read what else it needs, off the screen's thread. Return whether there was anything."""
        return False

    @abstractmethod
    def blocks(self, reading: Reading) -> Iterator[Block]: ...

    def first(self, reading: Reading, document: Document) -> int:
        """Where the cursor starts."""
        return next((at for at in range(len(document)) if document[at].key is not None), 0)

    def locate(self, document: Document, key: Hashable, near: int) -> int | None:
        return document.find(key, near)


def standing(thread: Thread) -> str:
    """As in "paused before review"."""
    gate = thread.gate
    if thread.status != "paused" or gate is None:
        return thread.status
    nodes = ", ".join(dict.fromkeys(gate.nodes))
    if gate.reason == "question":
        return f"asking in {nodes}"
    return f"paused {gate.reason} {' › '.join((*node_path(gate.ns), nodes))}".rstrip()


def tally(nodes: tuple[str, ...]) -> str:
    """As in "search ×3, rank"."""
    counts = Counter(nodes)
    return ", ".join(node_name(node) + (f" ×{n:,}" if n > 1 else "") for node, n in counts.items())
