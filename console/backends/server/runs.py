"""Starting a run on the server exactly once, on the state that was seen, and following it."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Final

from pausepoint.console.backends.server.connection import (
    Connection,
    Json,
    NotFoundError,
    OvertakenError,
    UnansweredError,
)
from pausepoint.console.backends.server.threads import DECISION, ServerThread, Threads
from pausepoint.console.review.runs import Run
from pausepoint.engine.constants import NS_SEPARATOR
from pausepoint.engine.errors import (
    PausepointError,
    StorageError,
)
from pausepoint.storage.errors import DisconnectedError

PATIENCE_SECONDS: Final = 60.0
"""How long a server that has gone away during a run is waited for."""
_RETRY_SECONDS: Final = 0.25


class RemoteError(PausepointError):
    """Why a run failed on the server."""


def create_run(threads: Threads, thread_id: str, assistant: str, options: Json) -> str:
    """Give the run's id. If the answer is lost the run is looked for, and never sent again."""
    try:
        with threads.connection.client() as client:
            run = client.runs.create(
                thread_id,
                assistant,
                multitask_strategy="reject",
                stream_mode=["tasks", "messages-tuple", "custom"],
                stream_subgraphs=True,
                stream_resumable=True,
                durability="sync",
                **options,
            )
        return str(run["run_id"])
    except UnansweredError as error:
        with suppress(StorageError):
            for run in threads.runs(thread_id):
                if (run.get("metadata") or {}).get(DECISION) == options["metadata"][DECISION]:
                    return str(run["run_id"])
        raise UnansweredError(
            f"{error} It is not known whether the run was started, and it was not sent again. "
            f"Look at thread {thread_id!r} before you decide again."
        ) from None


def require_not_overtaken(threads: Threads, seen: ServerThread, run_id: str) -> None:
    """The app takes no lock. If it got in after our last look, this run is stopped."""
    try:
        head, runs = threads.state(seen.id, subgraphs=True), threads.runs(seen.id)
    except StorageError:
        return  # The run is on its way, and following it will tell how it ends.
    ids, known = [run["run_id"] for run in runs], {run["run_id"] for run in seen.runs}
    if run_id not in ids:
        return
    has_begun = runs[ids.index(run_id)]["status"] != "pending"
    another_ran = not known.issuperset(ids[ids.index(run_id) + 1 :])
    if not another_ran and (has_begun or (head.mark if head else "") == seen.mark):
        return
    with suppress(NotFoundError), threads.connection.client() as client:
        client.runs.cancel(seen.id, run_id)
    if not has_begun:
        threads.store_record(seen.id, {**seen.record, "withdrawn_run": run_id})
    when = "It had already begun" if has_begun else "It was still waiting to begin"
    raise OvertakenError(
        f"Your app changed thread {seen.id!r} just as this run was sent. {when}, and has been "
        "cancelled. Review the thread again."
    )


class ServerRun(Run):
    def __init__(
        self,
        connection: Connection,
        thread_id: str,
        run_id: str,
        on_end: Callable[[], None],
        sequel: Callable[[], str | None] | None = None,
    ) -> None:
        """`sequel` is called if the run succeeds. It may start another, and give its id."""
        super().__init__(thread_id)
        self._connection = connection
        self._run_id = run_id
        self._on_end = on_end
        self._sequel = sequel
        threading.Thread(target=self._follow, name="pausepoint-run", daemon=True).start()

    def cancel(self) -> None:
        self.cancelled = True
        with suppress(NotFoundError), self._connection.client() as client:
            client.runs.cancel(self.thread_id, self._run_id)

    def _follow(self) -> None:
        try:
            status = self._wait()
            try:
                if self._sequel and status == "success":
                    status = self._go_on(self._sequel)
                self._record_end(status)
            finally:
                with suppress(StorageError):
                    self._on_end()
        except Exception as error:
            self.error = error
        finally:
            if self.error:
                self.record("error", "", str(self.error))
            self._finished.set()

    def _wait(self) -> str:
        with suppress(StorageError):  # The run goes on without its stream.
            self._stream()
        return self._final_status()

    def _go_on(self, sequel: Callable[[], str | None]) -> str:
        if self.cancelled:
            return "interrupted"
        if (run_id := sequel()) is None:
            return "success"
        self._run_id = run_id
        if self.cancelled:
            self.cancel()
        return self._wait()

    def _stream(self) -> None:
        with self._connection.client() as client:
            parts = client.runs.join_stream(self.thread_id, self._run_id, last_event_id="-1")
            for event, data, *_ in parts:
                mode, *ns = event.split(NS_SEPARATOR)
                if mode in ("tasks", "messages", "custom"):
                    self.record_chunk(tuple(ns), mode, _whole_message(mode, data))
                elif mode == "error" and isinstance(data, dict):
                    self.error = RemoteError(f"{data.get('error')}: {data.get('message')}")

    def _final_status(self) -> str:
        answered_at = time.monotonic()
        while True:
            try:
                with self._connection.client() as client:
                    status = str(client.runs.get(self.thread_id, self._run_id)["status"])
                if status not in ("pending", "running"):
                    return status
                answered_at = time.monotonic()
            except NotFoundError:
                raise RemoteError(
                    "The server no longer knows this run, and may have lost it in a restart. It "
                    f"was not sent again. Look at thread {self.thread_id!r}."
                ) from None
            except StorageError as error:
                if time.monotonic() - answered_at > PATIENCE_SECONDS:
                    raise DisconnectedError(
                        f"{error} The run may go on there, and was not sent again. Look at thread "
                        f"{self.thread_id!r} when the server is back."
                    ) from None
            time.sleep(_RETRY_SECONDS)

    def _record_end(self, status: str) -> None:
        self.cancelled = status == "interrupted"
        if status not in ("error", "timeout"):
            self.error = None
        elif self.error is None:
            self.error = RemoteError(f"The run ended on the server with the status {status!r}.")


def _whole_message(mode: str, data: Any) -> Any:
    """A streamed piece of a model's reply has a type of its own."""
    if mode == "messages" and data[0].get("type") == "AIMessageChunk":
        return [{**data[0], "type": "ai"}, data[1]]
    return data
