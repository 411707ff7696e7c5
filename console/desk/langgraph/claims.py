"""The right to change one LangGraph thread, held in the ledger against other reviewers."""

from __future__ import annotations

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from pausepoint.console.desk.engines import Act
from pausepoint.console.desk.values import to_json
from pausepoint.engine.checkpoint.records import Unreadable
from pausepoint.engine.checkpoint.session import Session
from pausepoint.engine.checkpoint.threads import (
    Decision,
    DecisionKind,
    Failure,
    Gate,
    Settings,
    Status,
    Thread,
)
from pausepoint.engine.errors import GraphMismatchError, StaleRevisionError
from pausepoint.storage.langgraph import LangGraphReader
from pausepoint.storage.langgraph.graphs import KnownGraph
from pausepoint.storage.langgraph.standing import Standing, innermost_gate


def checked_standing(
    reader: LangGraphReader, graph: KnownGraph, act: Act, record: Thread | None
) -> Standing | None:
    """The thread as it is now, if that is what the reviewer saw and it is this graph's."""
    seen = reader.standing(act.thread_id, record)
    if (seen.thread().revision if seen else "") != act.expect:
        raise StaleRevisionError(
            f"Thread {act.thread_id!r} changed after you opened it. Nothing was changed. "
            "Review it again."
        )
    if seen is None:
        return None
    # Through the wrong graph a thread looks finished, and an edit would make it so.
    for level in seen.root.walk():
        inner = graph.at(level.stored.ns)
        if inner and not inner.called and (why := inner.misfit(level.stored)):
            raise GraphMismatchError(
                f"Thread {act.thread_id!r} {why}. Nothing was changed. Load its own graph with "
                "--graph."
            )
    return seen


class Claim:
    def __init__(self, reader: LangGraphReader, graph: KnownGraph, act: Act, session: Session):
        self.act = act
        self.standing = checked_standing(reader, graph, act, session.thread)
        self.thread = self.standing.thread() if self.standing else None
        self.settings = session.thread.settings if session.thread else Settings()
        self._reader = reader
        self._graph = graph
        self._session = session
        now = time.time()
        self._record = session.thread or Thread(act.thread_id, "running", "", -1, (), now, now)

    @classmethod
    @contextmanager
    def taken(cls, reader: LangGraphReader, graph: KnownGraph, act: Act) -> Iterator[Claim]:
        session = reader.ledger.claim(act.thread_id)
        try:
            yield cls(reader, graph, act, session)
        finally:
            session.release()

    def decision(
        self,
        action: DecisionKind,
        nodes: Sequence[str] | None = None,
        before: Mapping[str, Any] | None = None,
        after: Mapping[str, Any] | None = None,
    ) -> Decision:
        """`nodes` are by default the pending ones."""
        act, thread = self.act, self.thread
        return Decision(
            act.thread_id,
            action,
            act.reviewer,
            time.time(),
            act.expect,
            thread.checkpoint_id if thread else "",
            tuple(dict.fromkeys((thread.next if thread else ()) if nodes is None else nodes)),
            act.note,
            self._logged(before or {}),
            self._logged(after or {}),
        )

    def recheck(self) -> None:
        """The app takes no claim, so it may have moved on while a change was being prepared."""
        checked_standing(self._reader, self._graph, self.act, self._session.thread)

    def begin(self, decision: Decision | None) -> None:
        """Store the decision first: if its action dies half done, it must still be on record."""
        head = self.thread.checkpoint_id if self.thread else ""
        self._store(decision, status="running", checkpoint_id=head, gate=None, failure=None)

    def advance(self, checkpoint_id: str | None) -> None:
        """Raise if the claim is lost. The id tells this run's crash from the app's later runs."""
        self._record = self._record._replace(
            checkpoint_id=checkpoint_id or self._record.checkpoint_id
        )
        self._session.commit([self._session.prepare_thread(self._record)])

    def current(self, graph: KnownGraph | None = None) -> Standing | None:
        """The thread by its checkpoints alone."""
        return self._reader.standing(self.act.thread_id, None, graph or self._graph)

    def finish(
        self,
        standing: Standing | None,
        status: Status | None = None,
        failure: Failure | None = None,
        decision: Decision | None = None,
    ) -> None:
        """Record how the thread is left. Without a `status`, whatever is pending waits."""
        failure = None if self.confidential else failure
        if standing is None:
            self._store(decision, status="failed", failure=failure)
            return
        thread = standing.thread()
        gate: Gate | None = thread.gate or innermost_gate(standing.root)
        self._store(
            decision,
            status=status or ("paused" if thread.status == "unfinished" else thread.status),
            checkpoint_id=thread.checkpoint_id,
            summary=standing.mark,
            gate=gate,
            failure=failure,
        )

    @property
    def confidential(self) -> bool:
        """The app encrypts its state and the ledger does not, so none of it may go there."""
        return self._reader.source.decrypt is not None

    def _logged(self, values: Mapping[str, Any]) -> dict[str, Any]:
        hidden = Unreadable("encrypted", "not logged")
        return {
            key: to_json(hidden if self.confidential else value) for key, value in values.items()
        }

    def _store(self, decision: Decision | None, **changes: Any) -> None:
        self._record = self._record._replace(
            serial=self._record.serial + 1,
            updated_at=time.time(),
            graph=self._graph.name,
            settings=self.settings,
            **changes,
        )
        parts = [self._session.prepare_thread(self._record)]
        if decision:
            parts.append(self._session.prepare_decision(decision))
        self._session.commit(parts, durable=True)
