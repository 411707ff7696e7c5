"""A thread's steps. The server gives whole states, so what a step did is read off its parent."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import chain, pairwise
from typing import Final, cast

from pausepoint.console.backends.reading import in_pages
from pausepoint.console.backends.server.states import ServerState
from pausepoint.console.backends.server.threads import Threads, checkpoint_of, is_uuid
from pausepoint.console.review.requests import Place
from pausepoint.console.review.values import same
from pausepoint.engine.checkpoint.records import HistoryEntry, Source, TaskResult, Write
from pausepoint.engine.constants import INPUT, MISSING
from pausepoint.storage.langgraph import TokenCounter

_FIRST_PAGE: Final = 10
_LARGEST_PAGE: Final = 100
_KEPT_STEPS: Final = 2_000


class History:
    def __init__(self, threads: Threads) -> None:
        self._threads = threads
        self._writes: dict[tuple[str, str], list[Write]] = {}
        """Of the steps read last, since a screen asks for those of each row that it shows."""

    def entries(self, thread_id: str, ns: str | None, before: str | None) -> Iterator[HistoryEntry]:
        for entry in self._entries(thread_id, ns or "", before, subgraphs=ns is None):
            if before is None or entry.id < before:
                yield entry

    def writes(self, thread_id: str, entry: HistoryEntry) -> list[Write]:
        if (kept := self._writes.get((thread_id, entry.id))) is not None:
            return kept
        state = self._threads.require_state(thread_id, Place(entry.ns, entry.id))
        results = _results(state, self._parent(thread_id, state, None))
        return [write for _, _, writes in results for write in writes]

    def _entries(
        self, thread_id: str, ns: str, before: str | None, *, subgraphs: bool
    ) -> Iterator[HistoryEntry]:
        """The steps of a subgraph lie between the checkpoint that started it and the next."""
        for state, older in pairwise(chain(self._states(thread_id, ns, before), [None])):
            assert state is not None
            inner = [
                entry
                for task in (state.tasks if subgraphs else ())
                if task.ns
                for entry in self._entries(thread_id, task.ns, None, subgraphs=True)
                if entry.parents.get(ns) == state.id
            ]
            yield from sorted(inner, key=lambda entry: entry.id, reverse=True)
            yield self._entry(thread_id, state, self._parent(thread_id, state, older))

    def _states(self, thread_id: str, ns: str, before: str | None) -> Iterator[ServerState]:
        """A bound that is no whole id means nothing to the server."""
        bound = before if before and is_uuid(before) else None

        def page(last: ServerState | None, limit: int) -> list[ServerState]:
            below = last.id if last else bound
            with self._threads.connection.client() as client:
                states = client.threads.get_history(
                    thread_id,
                    limit=limit,
                    checkpoint=checkpoint_of(Place(ns)),
                    before=below and {"configurable": {"checkpoint_id": below}},
                )
            return [state for state in map(ServerState.parse, states) if state]

        return in_pages(page, _FIRST_PAGE, _LARGEST_PAGE)

    def _parent(
        self, thread_id: str, state: ServerState, at_hand: ServerState | None
    ) -> ServerState | None:
        if state.parent_id is None:
            return None
        if at_hand and at_hand.id == state.parent_id:
            return at_hand
        return self._threads.state(thread_id, Place(state.ns, state.parent_id))

    def _entry(
        self, thread_id: str, state: ServerState, parent: ServerState | None
    ) -> HistoryEntry:
        results = _results(state, parent)
        writes = [write for _, _, each in results for write in each]
        if len(self._writes) >= _KEPT_STEPS:
            self._writes = {}
        self._writes[thread_id, state.id] = writes
        counter = TokenCounter(parent.values.values() if parent else ())
        is_known = state.source in ("input", "update", "fork")
        return HistoryEntry(
            ns=state.ns,
            id=state.id,
            parent_id=state.parent_id,
            ts=state.at,
            source=cast(Source, state.source if is_known else "loop"),
            step=state.step,
            nodes=tuple(dict.fromkeys(node for _, node, _ in results if node != INPUT)),
            keys=tuple(dict.fromkeys(key for key, _ in writes)),
            next=tuple(task.node for task in state.tasks),
            parents=state.metadata.get("parents") or {},
            usage=counter.usage(results, _seconds(state, parent)),
        )


def _results(state: ServerState, parent: ServerState | None) -> list[TaskResult]:
    if parent is None or state.source in ("input", "fork"):
        return []
    if state.source == "update":
        old, new = parent.values, state.values
        changed = [(key, new[key]) for key in new if not same(old.get(key, MISSING), new[key])]
        return [(INPUT, INPUT, changed)]
    return [(task.id, task.node, task.writes) for task in parent.tasks]


def _seconds(state: ServerState, parent: ServerState | None) -> float | None:
    """The time between two checkpoints of one run. Between two runs it would count the wait."""
    run = state.metadata.get("run_id")
    if parent is None or state.source != "loop" or not run or run != parent.metadata.get("run_id"):
        return None
    return max(state.at - parent.at, 0.0)
