"""Browsing a LangGraph app's threads, with neither LangGraph nor the app's code."""

from __future__ import annotations

from collections.abc import Hashable
from functools import lru_cache
from math import inf
from typing import Final

from pausepoint.engine.checkpoint.namespaces import shared_namespace
from pausepoint.engine.checkpoint.records import (
    CheckpointTuple,
    HistoryEntry,
    Unreadable,
    checkpoint_config,
)
from pausepoint.engine.checkpoint.saver import Reader
from pausepoint.engine.checkpoint.threads import Decision, Status, Thread, ThreadQuery, ThreadRow
from pausepoint.engine.constants import Config
from pausepoint.engine.errors import DamagedDataError, PausepointError
from pausepoint.storage.langgraph.graphs import KnownGraph, owner
from pausepoint.storage.langgraph.history import as_entry, as_tuple, delta_keys
from pausepoint.storage.langgraph.inbox import Inbox
from pausepoint.storage.langgraph.levels import Survey
from pausepoint.storage.langgraph.source import Source, Stored, time_of
from pausepoint.storage.langgraph.standing import Standing
from pausepoint.storage.sql.sqlite import SqliteSaver
from pausepoint.storage.threads import inbox_row

_CHANGES_UNDER_WAY: Final = 16


class LangGraphReader(Reader):
    def __init__(self, source: Source) -> None:
        self.source = source
        self.location = source.location
        self.ledger = SqliteSaver(source.ledger_path)
        """Claims, records and the log, but no checkpoints. The first claim creates its file."""
        self._graphs: tuple[KnownGraph, ...] = ()
        self._inbox = Inbox(source, self._row)
        self._paced = False
        self._ledger_token: Hashable = None
        self._last_decision = 0

    def __enter__(self) -> LangGraphReader:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._inbox.close()
        self.ledger.close()
        self.source.close()

    def learn(self, graph: KnownGraph) -> None:
        """Read this graph's threads with its breakpoints in mind."""
        self._graphs = (*(each for each in self._graphs if each.name != graph.name), graph)
        self._inbox.invalidate()

    def catch_up(self, seconds: float) -> tuple[int, int] | None:
        """Work out statuses for about this long: threads done and in all, or None when finished.

        The total is 0 while threads are counted. A caller of this sets the pace from then on:
        listing no longer waits for every status, and gives those that are known.
        """
        self._paced = True
        return self._catch_up(seconds)

    def list_threads(
        self, query: ThreadQuery | None = None, *, limit: int | None = None, offset: int = 0
    ) -> list[ThreadRow]:
        self._catch_up(0 if self._paced else inf)
        return self._inbox.page(query, limit, offset)

    def count_threads(self, query: ThreadQuery | None = None) -> dict[Status, int]:
        self._catch_up(0 if self._paced else inf)
        return self._inbox.counts(query)

    def get_thread(self, thread_id: str) -> Thread | None:
        if not (standing := self.standing(thread_id, self.ledger.get_thread(thread_id))):
            return None
        thread = standing.thread()
        first = self.source.first_id(thread_id)
        return thread._replace(created_at=time_of(first)) if first else thread

    def standing(
        self, thread_id: str, record: Thread | None, graph: KnownGraph | None = None
    ) -> Standing | None:
        """`record` is the thread's in the ledger. `graph` is by default the one that fits."""
        with self.source.unchanging():
            if not (head := self.source.load(thread_id, "", outline=True)):
                return None
            graph = graph or owner(self._graphs, head, record)
            return Standing(Survey(self.source, graph).level(head), graph, record)

    def inspect(self, config: Config) -> CheckpointTuple | None:
        named = config["configurable"]
        thread_id, ns = str(named["thread_id"]), named.get("checkpoint_ns", "")
        graph = self._graph_of(thread_id)
        with self.source.unchanging():
            stored = self.source.load(thread_id, ns, named.get("checkpoint_id"))
            if stored is None and ns:
                ns = shared_namespace(ns)
                stored = self.source.load(thread_id, ns, named.get("checkpoint_id"))
            if stored is None:
                return None
            survey = Survey(self.source, graph)
            saved = as_tuple(survey, survey.level(stored))
        if graph and graph.rebuild and graph.at(ns) and (keys := delta_keys(stored)):
            try:
                values = graph.rebuild(checkpoint_config(thread_id, ns, stored.id))
            except PausepointError as error:
                values = dict.fromkeys(keys, Unreadable("delta", str(error)))
            saved.checkpoint["channel_values"].update((k, values[k]) for k in keys if k in values)
        return saved

    def list_history(
        self,
        thread_id: str,
        *,
        ns: str | None = "",
        before: str | None = None,
        limit: int | None = None,
    ) -> list[HistoryEntry]:
        survey = Survey(self.source, self._graph_of(thread_id))

        @lru_cache(maxsize=8)  # Each checkpoint is read as a parent, and then as itself.
        def load(ns: str, checkpoint_id: str) -> Stored | None:
            return self.source.load(thread_id, ns, checkpoint_id, outline=True)

        return [
            as_entry(
                survey, stored, load(stored.ns, stored.parent_id) if stored.parent_id else None
            )
            for place in self.source.history(thread_id, ns, before, limit)
            if (stored := load(*place))
        ]

    def list_decisions(
        self,
        thread_id: str | None = None,
        *,
        before: int | None = None,
        limit: int | None = None,
        values: bool = True,
    ) -> list[Decision]:
        return self.ledger.list_decisions(thread_id, before=before, limit=limit, values=values)

    def change_token(self) -> Hashable:
        known = len(self._graphs), self._inbox.version if self._paced else 0
        return self.source.change_token(), self.ledger.change_token(), known

    def _graph_of(self, thread_id: str) -> KnownGraph | None:
        if not self._graphs or not (head := self.source.load(thread_id, "", outline=True)):
            return None
        record = self.ledger.get_thread(thread_id)
        return owner(self._graphs, head, record)

    def _catch_up(self, seconds: float) -> tuple[int, int] | None:
        self._inbox.invalidate(self._acted_on())
        return self._inbox.catch_up(seconds)

    def _acted_on(self) -> list[str] | None:
        """Threads whose record in the ledger may have changed, or None if any may have."""
        threads = [row.thread_id for row in self._inbox.page(ThreadQuery(("running",)), None, 0)]
        token = self.ledger.change_token()
        if token == self._ledger_token:
            return threads
        latest = self.list_decisions(limit=1, values=False)
        number = latest[0].number if latest else 0
        first, missed = self._ledger_token is None, number - self._last_decision
        self._ledger_token, self._last_decision = token, number
        if first or missed < 0:
            return [] if first else None
        # A record is stored once more when the change that a decision announced is complete.
        decided = self.list_decisions(limit=missed + _CHANGES_UNDER_WAY, values=False)
        return threads + [decision.thread_id for decision in decided]

    def _row(self, thread_id: str) -> ThreadRow | None:
        record = self.ledger.get_thread(thread_id)
        try:
            standing = self.standing(thread_id, record)
        except DamagedDataError:
            return ThreadRow(thread_id, None, "failed", (), "damaged", 0.0, "", damaged=True)
        return inbox_row(standing.thread()) if standing else None
