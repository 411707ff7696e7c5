"""Rules, served graphs, workers and their jobs, on any of the built-in databases."""

from __future__ import annotations

import time
from _thread import allocate_lock
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, Final

from pausepoint.engine.checkpoint.team import Job, ServedGraph, Team, Worker
from pausepoint.engine.checkpoint.threads import Breakpoints, Decision, ThreadRow
from pausepoint.engine.errors import DamagedDataError, StorageError
from pausepoint.storage.codec import decode, encode
from pausepoint.storage.compact.backend import (
    Backend,
    Listed,
    TeamKind,
    new_token,
    read_rules,
    seal_rules,
)
from pausepoint.storage.compact.inbox import read_row
from pausepoint.storage.compact.listing import Order, Selection, plain_text
from pausepoint.storage.compact.log import log_entry
from pausepoint.storage.format import pack, unpack

_TICK: Final = 1.0
"""Nothing announces that a process has died or a deadline has come, so waits end this often."""


class CompactTeam(Team):
    """A worker is alive for as long as it holds a token, as a claim is. That names its row."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._tokens: dict[Worker, int] = {}
        self._listing = allocate_lock()
        self._checked_at = 0.0

    def _put(self, kind: TeamKind, name: str, fields: Sequence[Any]) -> None:
        self._backend.put_team_row(kind, name, pack(name, encode(list(fields))))

    def _rows(self, kind: TeamKind) -> dict[str, list[Any]]:
        return {
            name: decode(unpack(name, data, f"The record of {kind} {name!r}"))
            for name, data in self._backend.team_rows(kind).items()
        }

    def get_rules(self) -> str | None:
        return read_rules(self._backend.team_rows("rules").get(""))

    def set_rules(self, text: str, *, reviewer: str, note: str | None = None) -> None:
        self._backend.setup()
        before, after = {}, {"rules": text}
        with suppress(DamagedDataError):  # Setting them anew is the way to mend them.
            before = {"rules": self.get_rules()}
        decision = Decision("", "rules", reviewer, time.time(), "", "", (), note, before, after)
        self._backend.put_rules(seal_rules(text), log_entry(decision, self._backend.account))

    @contextmanager
    def serve(self, name: str, graphs: Sequence[ServedGraph]) -> Iterator[None]:
        self._backend.setup()
        for graph in graphs:
            self._put("graph", plain_text(graph.name), graph)
        for token in self._backend.dead([*map(int, self._backend.team_rows("worker"))]):
            self._backend.put_team_row("worker", str(token), None)
        worker = Worker(name, tuple(graph.name for graph in graphs), time.time())
        try:
            with self._listing:
                self._list(worker)
            yield
        finally:
            with self._listing:
                self._unlist(worker)
                self._tokens.pop(worker, None)

    def _list(self, worker: Worker) -> None:
        token = new_token()
        self._backend.hold(token)
        try:
            self._put("worker", str(token), worker)
        except BaseException:
            self._backend.let_go(token)
            raise
        self._tokens[worker] = token

    def _unlist(self, worker: Worker) -> None:
        if token := self._tokens.get(worker):
            self._backend.let_go(token)
            with suppress(StorageError):  # The next worker to start removes it.
                self._backend.put_team_row("worker", str(token), None)

    def _list_again(self) -> None:
        """A server that restarts forgets who held which token."""
        with self._listing:
            dead = self._backend.dead([*self._tokens.values()])
            for worker in [each for each, token in self._tokens.items() if token in dead]:
                self._unlist(worker)
                self._list(worker)

    def served_graphs(self) -> dict[str, ServedGraph]:
        return {
            name: ServedGraph(name, shape, _breakpoints(before), _breakpoints(after))
            for name, shape, before, after in self._rows("graph").values()
        }

    def forget(self, graph: str) -> None:
        self._backend.setup()
        self._backend.put_team_row("graph", plain_text(graph), None)

    def workers(self) -> list[Worker]:
        rows = {int(token): Worker(*fields) for token, fields in self._rows("worker").items()}
        dead = self._backend.dead(rows.keys())
        alive = [worker for token, worker in rows.items() if token not in dead]
        return sorted(alive, key=lambda worker: worker.started_at)

    def due(self, job: Job, graphs: Collection[str], limit: int) -> list[ThreadRow]:
        if not graphs:
            return []
        if job == "notify":
            self._mark_crashes()
        listed = self._backend.due(job, [*map(plain_text, graphs)], time.time(), limit)
        return [read_row(each, each.status)[0] for each in listed]

    def _mark_crashes(self) -> None:
        """A killed process stores nothing, so its thread gets its job from whoever notices."""
        if dead := self._backend.dead(self._backend.running()):
            for listed in self._backend.threads(Selection("running"), Order(), None, 0):
                if listed.token in dead:
                    self._backend.mark_crashed(listed.thread_id, listed.token)

    def postpone(self, job: Job, thread_id: str, revision: str, until: float | None) -> bool:
        return self._reschedule(job, thread_id, revision, until, due_by=None)

    def lease(self, job: Job, thread_id: str, revision: str, seconds: float) -> bool:
        now = time.time()
        return self._reschedule(job, thread_id, revision, now + seconds, due_by=now)

    def _reschedule(
        self, job: Job, thread_id: str, revision: str, until: float | None, due_by: float | None
    ) -> bool:
        head = self._backend.head(thread_id)
        if head is None:
            return False
        _, _, token, status, record, _ = head.entry
        if status is None or record is None:
            return False
        row, _ = read_row(Listed(thread_id, token, status, 0.0, record, head.id, head.data), status)
        return row.revision == revision and self._backend.reschedule(job, head.entry, until, due_by)

    def wait(self, timeout: float) -> None:
        if time.monotonic() - self._checked_at > _TICK:
            self._list_again()
            self._checked_at = time.monotonic()
        self._backend.wait(min(timeout, _TICK))


def _breakpoints(stored: Any) -> Breakpoints:
    return "*" if stored == "*" else tuple(stored)
