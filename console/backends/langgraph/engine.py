"""The threads of a LangGraph app. Browsing them and queueing decisions need no LangGraph."""

from __future__ import annotations

import re
from collections.abc import Hashable, Iterator
from contextlib import suppress
from functools import cache
from typing import TYPE_CHECKING, Any, Final

from pausepoint.console.backends.engines import Call, Engine, Runner
from pausepoint.console.backends.langgraph.claims import claimed
from pausepoint.console.backends.sources import LoadedGraph, StoreChoice, is_langgraph
from pausepoint.console.review.errors import NoGraphError, RequestError
from pausepoint.console.review.views import Notice
from pausepoint.engine.checkpoint.threads import Decision, Thread, ThreadQuery
from pausepoint.engine.errors import ThreadBusyError
from pausepoint.engine.proposals.entries import log_entry
from pausepoint.storage.errors import no_thread
from pausepoint.storage.langgraph import LangGraphReader

if TYPE_CHECKING:
    from pausepoint.console.backends.langgraph.runner import LangGraphRunner

_WAITING: Final = ThreadQuery(("paused", "failed", "queued"))
_OVERTAKEN: Final = "The app moved the thread on before a worker took the decision."


@cache
def require_langgraph() -> None:
    from importlib.metadata import version

    installed = version("langgraph")
    if re.match(r"0\.", installed):
        raise NoGraphError(
            f"Acting on a thread takes LangGraph 1.0 or newer, and {installed} is installed. "
            "Nothing was changed. Threads can still be browsed. To decide on them here, "
            "upgrade it."
        )


class LangGraphEngine(Engine):
    derives_statuses = True

    def __init__(self, reader: LangGraphReader, store: StoreChoice = None) -> None:
        self.reader: LangGraphReader = reader
        self.records = reader.side_store
        self._store = store
        self._runners: dict[str, LangGraphRunner] = {}
        self._token: Hashable = None
        self._mirrored: dict[str, str] | None = None

    def bind(self, loaded: LoadedGraph, *, outline: bool) -> Runner:
        if not is_langgraph(loaded.graph):
            raise NoGraphError(
                f"{loaded.name!r} is a Pausepoint graph, but this database is LangGraph's. Load "
                "the LangGraph graph that wrote it, or choose another database."
            )
        if not hasattr(loaded.graph, "invoke"):
            raise NoGraphError(
                f"{loaded.name!r} is a LangGraph builder. A LangGraph thread remembers no "
                "breakpoints, so a resume would run past them. Name the compiled graph, or its "
                "factory."
            )
        try:
            require_langgraph()
        except NoGraphError:
            self._learn_breakpoints(loaded)
            raise
        from pausepoint.console.backends.langgraph.runner import LangGraphRunner

        runner = LangGraphRunner(loaded, self.reader, self._store)
        if outline:
            self._runners[loaded.name] = runner
            self.reader.learn(runner.bound.known)
        return runner

    def forget_graphs(self) -> None:
        self._runners = {}
        self.reader.forget_graphs()

    def factory_arguments(self, outline: Runner, call: Call) -> tuple[Any, Any]:
        """What is missing here is refused only if a node is to run."""
        runner, context, store = self._runners[outline.name], None, None
        with suppress(RequestError):
            context = runner.context(call)
        with suppress(RequestError):
            store = runner.store()
        return context, store

    def record(self, thread: Thread, decision: Decision, **changes: Any) -> None:
        with claimed(self.reader, thread.thread_id) as claim:
            if (found := claim.require(thread.revision)) is None:
                raise no_thread(thread.thread_id)
            queued = changes.get("queued")
            if found.confidential and queued and _holds_values(queued.request["action"]):
                raise RequestError(
                    "The app encrypts its threads and the queue does not, so a decision with "
                    "values cannot be queued. Nothing was changed. Load the graph, and add --here."
                )
            claim.store(found.next_record(**changes), decision, secret=found.confidential)

    def catch_up(self, seconds: float) -> tuple[int, int] | None:
        return self.reader.catch_up(seconds)

    def find_pauses(self) -> None:
        """Jobs become due when a record is stored, and the app stores none. So this does."""
        self.reader.catch_up(float("inf"))
        if (token := self.reader.change_token()) == self._token:
            return
        if self._mirrored is None:
            self._mirrored = {row.thread_id: "" for row in self.records.list_threads(_WAITING)}
        rows = self.reader.list_threads(_WAITING)
        waiting = {row.thread_id: row.revision for row in rows if row.graph in self._runners}
        self._token = token
        for thread_id in {thread_id for thread_id, _ in waiting.items() ^ self._mirrored.items()}:
            try:
                self._mirror(thread_id)
            except ThreadBusyError:
                waiting[thread_id], self._token = "", None
        self._mirrored = waiting

    def caution(self, thread: Thread) -> str | None:
        if thread.status != "unfinished":
            return None
        return (
            f"Thread {thread.thread_id!r} is at none of the graph's breakpoints, so your app may "
            "be running it now, and its next nodes would run twice. Resume it anyway?"
        )

    def repeats(self, thread: Thread) -> Iterator[Notice]:
        if thread.status != "paused":
            return
        for node, calls in dict.fromkeys(self.reader.unkept_calls(thread.thread_id)):
            yield Notice(
                "repeat",
                f"{calls} tool calls began in {node!r} and their results were not kept, so any "
                "that finished will run again. No rule approves it.",
            )

    def diagnose(self, thread: Thread) -> str | None:
        derived = self.reader.derive(thread.thread_id, None) if thread.status == "failed" else None
        if not derived or not derived.stuck:
            return None
        return (
            f"{derived.stuck[0][1].node!r} failed after it was given an answer. LangGraph has "
            "stored that answer, and gives it again on every retry, in place of any new one. The "
            "repair takes the answer back, so that the question is open again."
        )

    def _learn_breakpoints(self, loaded: LoadedGraph) -> None:
        """For browsing with a LangGraph that is too old to act on, as far as its graphs tell."""
        with suppress(ImportError, AttributeError):
            from pausepoint.console.backends.langgraph.describing import describe

            self.reader.learn(describe(loaded.name, loaded.graph))

    def _mirror(self, thread_id: str) -> None:
        """Bring a record up to date with what the app has done. The revision stays as it is."""
        found = self.reader.derive(thread_id, self.records.get_thread(thread_id))
        if found is None or found.valid_record:
            return
        with claimed(self.reader, thread_id) as claim:
            found = claim.derive()
            if found is None or found.valid_record:
                return
            thread, old = found.thread(), found.record
            runner, shown = self._runners.get(thread.graph or ""), self.reader.proposal(found)
            record = found.next_record(
                serial=old.serial if old else 0,
                updated_at=thread.updated_at,
                proposal=runner and shown and runner.bound.pending_code(found, shown.since),
                shape=runner.bound.shape_to_record(found) if runner and shown else None,
            )
            dropped = old and old.queued and log_entry(thread, "refuse", "worker", note=_OVERTAKEN)
            claim.store(record, dropped or None, secret=found.confidential)


def _holds_values(action: dict[str, Any]) -> bool:
    verdicts = (each for given in action.get("verdicts", {}).values() for each in given)
    is_edit = any(each["choice"] in ("edit", "respond") for each in verdicts)
    return is_edit or any(action.get(part) for part in ("answers", "values", "output"))
