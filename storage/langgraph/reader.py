"""Browsing a LangGraph app's threads, with neither LangGraph nor the app's code."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from contextlib import AbstractContextManager, suppress
from math import inf
from typing import Any, Final

from pausepoint.engine.checkpoint.namespaces import shared_namespace
from pausepoint.engine.checkpoint.proposal import Proposal
from pausepoint.engine.checkpoint.records import CheckpointTuple, HistoryEntry, checkpoint_config
from pausepoint.engine.checkpoint.saver import Reader
from pausepoint.engine.checkpoint.threads import Decision, Status, Thread, ThreadQuery, ThreadRow
from pausepoint.engine.constants import Config
from pausepoint.engine.errors import DamagedDataError, PausepointError
from pausepoint.storage.langgraph.checkpoint import StoredCheckpoint
from pausepoint.storage.langgraph.delta import read_deltas
from pausepoint.storage.langgraph.graphs import KnownGraph, owner
from pausepoint.storage.langgraph.history import as_tuple, read_entries
from pausepoint.storage.langgraph.index import Index
from pausepoint.storage.langgraph.layout import time_of
from pausepoint.storage.langgraph.progress import ProgressReader, Snapshot
from pausepoint.storage.langgraph.proposal import (
    derive_proposal,
    is_waiting,
    unkept_calls,
    with_proposal,
)
from pausepoint.storage.langgraph.side import SideStore
from pausepoint.storage.langgraph.source import Source
from pausepoint.storage.langgraph.status import DerivedStatus

_CHANGES_UNDER_WAY: Final = 16


class LangGraphReader(Reader):
    def __init__(self, source: Source, side: SideStore, checkpointer: Any = None) -> None:
        self.location: Final = source.location
        self.path: Final = source.path
        """The file, if it is one."""
        self.conninfo: Final = source.conninfo
        """The PostgreSQL database, if it is one. This may hold a password."""
        self.checkpointer: Final = checkpointer
        """The app's own, if the reader was opened on it."""
        self.side_store: Final = side.saver
        """Claims, records and the log, but no checkpoints. The first claim creates it."""
        self._source = source
        self._side = side
        self._loaded: dict[str, KnownGraph] = {}
        self._served: dict[str, KnownGraph] = {}
        self._graph_changes = 0
        self._index = Index(source, side.saver, self._listed_threads)
        self._paced = False
        self._side_token: Hashable = None
        self._last_decision = 0
        self._last_thread: tuple[object, Thread | None] | None = None
        self._learn_served_graphs()

    def __enter__(self) -> LangGraphReader:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._side.close()
        self._source.close()

    def released(self) -> AbstractContextManager[object]:
        """Within this the reader has no file open, so that another connection can be the last."""
        return self._source.released()

    # What the graphs add

    @property
    def encrypted(self) -> bool:
        """Whether the app is known to encrypt its checkpoints."""
        return self._source.decrypt is not None

    def learn(self, graph: KnownGraph) -> None:
        """Read this graph's threads with its breakpoints in mind."""
        self._source.decrypt = graph.decrypt or self._source.decrypt
        self._loaded = {**self._loaded, graph.name: graph}
        self._graphs_changed()

    def forget_graphs(self) -> None:
        self._loaded = {}
        self._graphs_changed()

    # The inbox

    def catch_up(self, seconds: float) -> tuple[int, int] | None:
        """Work out statuses for about this long: threads done and in all, or None when finished.

        The total is 0 while threads are counted. A caller of this sets the pace from then on:
        listing no longer waits for every status, and gives those that are known.
        """
        self._paced = True
        self._index.invalidate(self._acted_on())
        return self._index.catch_up(seconds)

    def list_threads(
        self, query: ThreadQuery | None = None, *, limit: int | None = None, offset: int = 0
    ) -> list[ThreadRow]:
        self._prepare_listing()
        return self._index.rows.page(query, limit, offset)

    def count_threads(self, query: ThreadQuery | None = None) -> dict[Status, int]:
        self._prepare_listing()
        return self._index.rows.counts(query)

    def change_token(self) -> Hashable:
        known = self._graph_changes, self._index.rows.version if self._paced else 0
        return self._source.change_token(), self.side_store.change_token(), known

    # One thread

    def get_thread(self, thread_id: str) -> Thread | None:
        """A decision asks several times. Only a file tells cheaply that nothing has changed."""
        record = self.side_store.get_thread(thread_id)
        if not self.path:
            return self._read_thread(thread_id, record)
        basis = thread_id, record, self._source.change_token(), self._graph_changes
        if (last := self._last_thread) is None or last[0] != basis:
            last = self._last_thread = basis, self._read_thread(thread_id, record)
        return last[1]

    def _read_thread(self, thread_id: str, record: Thread | None) -> Thread | None:
        with self._source.unchanging():
            if not (derived := self.derive(thread_id, record)):
                return None
            thread = derived.thread()
            last_run = ProgressReader(self._source, None).before_edits(derived.root.checkpoint)
            thread = with_proposal(thread, derive_proposal(self._source, derived, thread))
            return thread._replace(
                created_at=time_of(self._source.first_id(thread_id) or thread.checkpoint_id),
                settings=thread.settings._replace(
                    configurable=tuple(last_run.configurable.items())
                ),
            )

    def derive(
        self, thread_id: str, record: Thread | None, graph: KnownGraph | None = None
    ) -> DerivedStatus | None:
        """`record` is the thread's in the side store. `graph` is by default the one that fits."""
        record = record or self._side.earlier_record(thread_id)
        with self._source.unchanging():
            if not (head := self.load(thread_id, outline=True)):
                return None
            graph = graph or self._owner(head, record)
            return DerivedStatus(self.snapshot(head, graph), graph, record, self.encrypted)

    def proposal(self, derived: DerivedStatus) -> Proposal | None:
        return derive_proposal(self._source, derived, derived.thread())

    def unkept_calls(self, thread_id: str) -> list[tuple[str, int]]:
        derived = self.derive(thread_id, self.side_store.get_thread(thread_id))
        return [*unkept_calls(self._source, derived)] if derived else []

    def load(
        self,
        thread_id: str,
        ns: str = "",
        checkpoint_id: str | None = None,
        *,
        outline: bool = False,
    ) -> StoredCheckpoint | None:
        """A checkpoint, by default the head. An `outline` need not hold the state's objects."""
        return self._source.load(thread_id, ns, checkpoint_id, outline=outline)

    def checkpoint_ids(self, thread_id: str) -> list[tuple[str, str]]:
        """The namespace and id of each checkpoint, newest first."""
        return self._source.history(thread_id, None, None, None)

    def snapshot(self, checkpoint: StoredCheckpoint, graph: KnownGraph | None) -> Snapshot:
        return ProgressReader(self._source, graph).snapshot(checkpoint)

    def last_step(self, checkpoint: StoredCheckpoint, graph: KnownGraph | None) -> tuple[str, ...]:
        """The nodes whose output led to a checkpoint, looking past the edits since."""
        return ProgressReader(self._source, graph).last_step(checkpoint)

    def inspect(self, config: Config) -> CheckpointTuple | None:
        named = config["configurable"]
        thread_id, ns = str(named["thread_id"]), named.get("checkpoint_ns", "")
        graph, reworded = self._graph_of(thread_id), self._reworded(thread_id)
        with self._source.unchanging():
            stored = self.load(thread_id, ns, named.get("checkpoint_id"))
            if stored is None and ns:
                stored = self.load(thread_id, shared_namespace(ns), named.get("checkpoint_id"))
            if stored is None:
                return None
            saved = as_tuple(ProgressReader(self._source, graph), stored, reworded)
        saved.checkpoint["channel_values"].update(self._delta_values(stored, graph))
        return saved

    def list_history(
        self,
        thread_id: str,
        *,
        ns: str | None = "",
        before: str | None = None,
        limit: int | None = None,
    ) -> list[HistoryEntry]:
        progress = ProgressReader(self._source, self._graph_of(thread_id))
        places = self._source.history(thread_id, ns, before, limit)
        return read_entries(self._source, progress, thread_id, places)

    def list_decisions(
        self,
        thread_id: str | None = None,
        *,
        before: int | None = None,
        limit: int | None = None,
        values: bool = True,
    ) -> list[Decision]:
        return self._side.list_decisions(thread_id, before, limit, values)

    def _delta_values(self, stored: StoredCheckpoint, graph: KnownGraph | None) -> dict[str, Any]:
        """Whole where the graph can put them together, and otherwise as their writes."""
        keys, values = stored.delta_keys, {}
        if keys and graph and graph.rebuild:
            with suppress(PausepointError):
                whole = graph.rebuild(checkpoint_config(stored.thread_id, stored.ns, stored.id))
                values = {key: whole[key] for key in keys if key in whole}
        if len(values) == len(keys):
            return values
        deltas = read_deltas(self._source, stored)
        return {key: delta.shown() for key, delta in deltas.items()} | values

    def _owner(self, head: StoredCheckpoint, record: Thread | None) -> KnownGraph | None:
        return owner([*(self._served | self._loaded).values()], head, record)

    def _graph_of(self, thread_id: str) -> KnownGraph | None:
        head = (self._loaded or self._served) and self.load(thread_id, outline=True)
        return self._owner(head, self.side_store.get_thread(thread_id)) if head else None

    def _reworded(self, thread_id: str) -> dict[str, dict[str, Any]]:
        record = self.side_store.get_thread(thread_id)
        derived = self.derive(thread_id, record) if record and record.reworded else None
        return derived.thread().reworded if derived else {}

    def _graphs_changed(self) -> None:
        self._graph_changes += 1
        self._index.invalidate()

    def _learn_served_graphs(self) -> None:
        team = self.side_store.team
        recorded = team.served_graphs() if team else {}
        served = {name: KnownGraph.served(graph) for name, graph in recorded.items()}
        if served != self._served:
            self._served = served
            self._graphs_changed()

    def _prepare_listing(self) -> None:
        self._index.invalidate(self._acted_on())
        if self._paced:
            self._index.read_changes()
        else:
            self._index.catch_up(inf)

    def _acted_on(self) -> list[str] | None:
        """Threads whose record in the side store may have changed, or None if any may have."""
        threads = self._index.rows.ids("running")
        token = self.side_store.change_token()
        if token == self._side_token:
            return threads
        self._learn_served_graphs()
        latest = self.side_store.list_decisions(limit=1, values=False)
        number = latest[0].number if latest else 0
        first, missed = self._side_token is None, number - self._last_decision
        self._side_token, self._last_decision = token, number
        if first or missed < 0:
            return [] if first else None
        # A record is stored once more when the change that a decision announced is complete.
        decided = self.side_store.list_decisions(limit=missed + _CHANGES_UNDER_WAY, values=False)
        return [*threads, *self._index.rows.ids("queued"), *(each.thread_id for each in decided)]

    def _listed_threads(self, records: Mapping[str, Thread | None]) -> dict[str, Thread | None]:
        """As much of `get_thread` as a row needs. Only for a thread that waits are values read."""
        threads: dict[str, Thread | None] = {}
        waiting: list[tuple[DerivedStatus, Thread]] = []
        with self._source.unchanging():
            self._source.preload(list(records), outline=True)
            for thread_id, record in records.items():
                try:
                    if derived := self.derive(thread_id, record):
                        threads[thread_id] = thread = derived.thread()
                        waiting += [(derived, thread)] if is_waiting(thread) else []
                except DamagedDataError:
                    threads[thread_id] = None
            self._source.preload([thread.thread_id for _, thread in waiting], outline=False)
            for derived, thread in waiting:
                try:
                    proposal = derive_proposal(self._source, derived, thread)
                    threads[thread.thread_id] = with_proposal(thread, proposal)
                except DamagedDataError:
                    threads[thread.thread_id] = None
        return threads
