"""The right to change one LangGraph thread, held in the side store against other reviewers."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from pausepoint.console.review.values import to_json
from pausepoint.engine.checkpoint.records import Unreadable
from pausepoint.engine.checkpoint.session import Session
from pausepoint.engine.checkpoint.threads import Decision, Thread
from pausepoint.storage.errors import changed
from pausepoint.storage.langgraph import DerivedStatus, KnownGraph, LangGraphReader


def require_revision(derived: DerivedStatus | None, thread_id: str, revision: str) -> None:
    if (derived.thread().revision if derived else "") != revision:
        raise changed(thread_id)


@contextmanager
def claimed(
    reader: LangGraphReader, thread_id: str, graph: KnownGraph | None = None
) -> Iterator[Claim]:
    session = reader.side_store.claim(thread_id)
    try:
        yield Claim(reader, session, thread_id, graph)
    finally:
        session.release()


class Claim:
    """The one writer of a thread's record and of its log entries."""

    def __init__(
        self, reader: LangGraphReader, session: Session, thread_id: str, graph: KnownGraph | None
    ) -> None:
        self._reader = reader
        self._session = session
        self._thread_id = thread_id
        self._graph = graph
        self._record = session.thread

    def derive(self) -> DerivedStatus | None:
        return self._reader.derive(self._thread_id, self._record, self._graph)

    def require(self, revision: str) -> DerivedStatus | None:
        """The app takes no claim, so this is called again just before anything is stored."""
        derived = self.derive()
        require_revision(derived, self._thread_id, revision)
        return derived

    def by_checkpoints(self, graph: KnownGraph | None = None) -> DerivedStatus | None:
        """The thread after a change. Of its record, only the settings still count."""
        outdated = self._record and self._record._replace(status="done", summary="")
        return self._reader.derive(self._thread_id, outdated, graph or self._graph)

    def store(self, record: Thread, decision: Decision | None = None, *, secret: bool) -> None:
        """With `secret` the app encrypts its state, so none of it goes in the log."""
        parts = [self._session.prepare_thread(record)]
        if decision:
            parts.insert(0, self._session.prepare_decision(_as_logged(decision, secret)))
        self._session.commit(parts, durable=True)
        self._record = record

    def advance(self, checkpoint_id: str | None) -> None:
        """Raise if the claim is lost. The id tells this run's crash from the app's later runs."""
        assert self._record is not None
        if checkpoint_id:
            self._record = self._record._replace(checkpoint_id=checkpoint_id)
        self._session.commit([self._session.prepare_thread(self._record)])


def _as_logged(decision: Decision, secret: bool) -> Decision:
    def logged(values: Mapping[str, Any]) -> dict[str, Any]:
        hidden = Unreadable("encrypted", "not logged")
        return {key: to_json(hidden if secret else value) for key, value in values.items()}

    return replace(
        decision,
        before=logged(decision.before),
        after=logged(decision.after),
        proposal=None if secret else decision.proposal,
    )
