"""All that the engine and the console ask of a saver.

`pausepoint.storage.BaseCheckpointSaver` supplies everything here from the four basic methods.
Every call blocks and may come from any thread. Reading never changes the database.
"""

from __future__ import annotations

import builtins
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator, Sequence
from datetime import timedelta
from typing import Any, TypeAlias

from pausepoint.engine.checkpoint.records import (
    Checkpoint,
    CheckpointMetadata,
    CheckpointTuple,
    HistoryEntry,
    TaskResult,
    Write,
    checkpoint_config,
)
from pausepoint.engine.checkpoint.session import Session
from pausepoint.engine.checkpoint.tasks import PendingTask, as_one, pending_tasks, waiting_gates
from pausepoint.engine.checkpoint.team import Team
from pausepoint.engine.checkpoint.threads import (
    Decision,
    Gate,
    Pause,
    Pruned,
    Status,
    Thread,
    ThreadQuery,
    ThreadRow,
)
from pausepoint.engine.constants import Config

Read: TypeAlias = Callable[[Config], CheckpointTuple | None]

_LOG_PAGE = 500


class Reader(ABC):
    """What it takes to browse threads without their graph's code."""

    @abstractmethod
    def inspect(self, config: Config) -> CheckpointTuple | None:
        """A checkpoint for display. It imports nothing: instances come as `StoredObject`.

        Those are read-only, with all that they hold: a later call may hand out the same ones.
        """

    def inspect_state(self, config: Config) -> CheckpointTuple | None:
        """`inspect`, but it may leave out the `results`, which can be as large as the state."""
        return self.inspect(config)

    def inspect_results(self, config: Config) -> list[TaskResult]:
        """What the nodes wrote to reach a checkpoint, as `inspect` gives it."""
        saved = self.inspect(config)
        return saved.checkpoint.get("results", []) if saved else []

    @abstractmethod
    def get_thread(self, thread_id: str) -> Thread | None: ...

    @abstractmethod
    def list_threads(
        self, query: ThreadQuery | None = None, *, limit: int | None = None, offset: int = 0
    ) -> list[ThreadRow]:
        """A page of the inbox: by status in `INBOX_ORDER`, then the latest change first."""

    @abstractmethod
    def count_threads(self, query: ThreadQuery | None = None) -> dict[Status, int]: ...

    @abstractmethod
    def list_history(
        self,
        thread_id: str,
        *,
        ns: str | None = "",
        before: str | None = None,
        limit: int | None = None,
    ) -> list[HistoryEntry]:
        """Checkpoints with ids below `before`, newest first; of all namespaces if `ns` is None."""

    @abstractmethod
    def list_decisions(
        self,
        thread_id: str | None = None,
        *,
        before: int | None = None,
        limit: int | None = None,
        values: bool = True,
    ) -> list[Decision]:
        """The log, newest first.

        Without `values`, `before` and `after` map each key to None, and a proposal has no
        payloads. With them, an erased value is `Unreadable("erased")`.
        """

    def search_decisions(
        self,
        thread_id: str | None = None,
        *,
        since: float | None = None,
        until: float | None = None,
        reviewer: str | None = None,
        before: int | None = None,
        values: bool = True,
    ) -> Iterator[Decision]:
        """The entries by `reviewer`, from the Unix time `since` up to `until`, newest first.

        It reads the log a page at a time, and all of it: the writers' clocks need not agree.
        """
        while page := self.list_decisions(thread_id, before=before, limit=_LOG_PAGE, values=False):
            for entry in page:
                is_early = since is not None and entry.at < since
                is_late = until is not None and entry.at >= until
                if is_early or is_late or reviewer not in (None, entry.reviewer):
                    continue
                if values:
                    yield from self.list_decisions(thread_id, before=entry.number + 1, limit=1)
                else:
                    yield entry
            before = page[-1].number

    @abstractmethod
    def change_token(self) -> Hashable:
        """A cheap value that differs after any process has changed anything."""

    def get_tasks(self, saved: CheckpointTuple) -> list[PendingTask]:
        """The tasks that start from a checkpoint, with their progress."""
        return pending_tasks(saved.checkpoint, saved.pending_writes or ())

    def get_pause(self, thread_id: str, read: Read | None = None) -> Pause | None:
        """What a paused thread waits for. Values are read with `read`, by default `inspect`."""
        read = read or self.inspect
        while (thread := self.get_thread(thread_id)) and thread.status == "paused" and thread.gate:
            head = read(checkpoint_config(thread_id, "", thread.checkpoint_id))
            output = _output_at(thread.gate, thread_id, head, read)
            tasks = self.get_tasks(head) if head else []
            # These are several reads: a revision must never go out with another's questions.
            if (again := self.get_thread(thread_id)) and again.revision == thread.revision:
                asked = tuple(q.interrupt for task in tasks for q in task.progress.open)
                gates = waiting_gates(thread.gate, tasks)
                shown = as_one(gates) if gates else thread.gate
                return Pause(
                    shown.reason, shown.nodes, asked, output, thread.revision, shown.ns, gates
                )
        return None


def _output_at(gate: Gate, thread_id: str, head: CheckpointTuple | None, read: Read) -> Any:
    """What the nodes wrote, if the gate is a breakpoint after them."""
    if gate.reason != "after":
        return None
    held = read(checkpoint_config(thread_id, gate.ns)) if gate.ns else head
    # An edit since the pause moved the head past the node's own checkpoint.
    while held and held.parent_config and held.metadata["source"] != "loop":
        held = read(held.parent_config)
    wrote = held.writes if held else {}
    outputs = {node: wrote.get(node) for node in gate.nodes}
    return outputs if len(outputs) > 1 else outputs[gate.nodes[0]]


class Saver(Reader):
    """A store that graphs run on. The head of a namespace is its greatest checkpoint id."""

    team: Team | None = None
    """Workers and rules, which a saver with only the four basic methods does not have."""

    @abstractmethod
    def get_tuple(self, config: Config) -> CheckpointTuple | None:
        """The checkpoint that `config` names, or the head of its namespace."""

    @abstractmethod
    def put(
        self,
        config: Config,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: dict[str, int],
    ) -> Config:
        """Store a child of the checkpoint that `config` names, and return the child's config."""

    @abstractmethod
    def put_writes(
        self, config: Config, writes: Sequence[Write], task_id: str, task_path: str = ""
    ) -> None:
        """Store a task's writes among the `pending_writes` of a checkpoint."""

    @abstractmethod
    def list(
        self,
        config: Config | None,
        *,
        filter: dict[str, Any] | None = None,
        before: Config | None = None,
        limit: int | None = None,
    ) -> Iterator[CheckpointTuple]:
        """Checkpoints, newest first, whose metadata has every item of `filter`."""

    @abstractmethod
    def read(self, config: Config) -> CheckpointTuple | None:
        """`get_tuple` as the engine stored it, without a basic saver's bookkeeping writes."""

    def read_state(self, config: Config) -> CheckpointTuple | None:
        """`read`, but it may leave out the `results`, which can be as large as the state."""
        return self.read(config)

    @abstractmethod
    def read_history(
        self,
        config: Config,
        *,
        filter: dict[str, Any] | None = None,
        before: Config | None = None,
        limit: int | None = None,
    ) -> Iterator[CheckpointTuple]:
        """`list` as the engine stored it. It holds no lock or cursor between items."""

    def read_steps(self, config: Config) -> Iterator[CheckpointTuple]:
        """A namespace's results. Values, pending writes and input may be left out."""
        named = config["configurable"]
        return self.read_history(checkpoint_config(named["thread_id"], named["checkpoint_ns"]))

    @abstractmethod
    def read_outcome(self, config: Config) -> builtins.list[TaskResult] | None:
        """The results of the `"loop"` step that followed a checkpoint, if one did."""

    @abstractmethod
    def claim(self, thread_id: str) -> Session:
        """Take a thread, or raise `ThreadBusyError` without waiting for its holder.

        This proves that the database can be written. A new id leaves no trace unless something is
        committed.
        """

    def claim_record(self, thread_id: str) -> Session:
        """`claim`, for one commit that changes only the thread's record and the log.

        A saver may leave the thread free until that commit, which then raises `ThreadBusyError` if
        the thread is held, or `StaleRevisionError` if it has changed. It need not read the rules.
        """
        return self.claim(thread_id)

    @abstractmethod
    def preview(self, thread_id: str) -> Session:
        """A session for trying a change out. It claims nothing, and its commits store nothing.

        Its writers load what is stored, and refuse the values that a real one would refuse.
        """

    @abstractmethod
    def delete_thread(
        self, thread_id: str, *, expect: str | None = None, reviewer: str | None = None
    ) -> None:
        """Remove a thread that nobody holds. Its log entries stay, without values or proposals.

        For a thread that was pruned, this erases the proposals that the log still has.
        With `expect`, a thread at any other revision is refused.
        """

    @abstractmethod
    def prune(
        self,
        *,
        older_than: timedelta | None = None,
        keep_last: int | None = None,
        dry_run: bool = False,
        reviewer: str | None = None,
        progress: Callable[[int, int], None] | None = None,
    ) -> Pruned:
        """Free the space of `done` and `rejected` threads last changed before `older_than`.

        With `keep_last` they are cut to that many root checkpoints; without it they are deleted.
        """
