"""The saver that SQLite, PostgreSQL and Redis share."""

from __future__ import annotations

import builtins
from collections.abc import Callable, Hashable, Iterator, Sequence
from datetime import datetime, timedelta
from itertools import islice
from typing import Any, Self

from pausepoint.engine.checkpoint.records import (
    Checkpoint,
    CheckpointMetadata,
    CheckpointTuple,
    HistoryEntry,
    TaskResult,
    Write,
    checkpoint_config,
)
from pausepoint.engine.checkpoint.threads import (
    Decision,
    Pruned,
    Status,
    Thread,
    ThreadQuery,
    ThreadRow,
)
from pausepoint.engine.checkpoint.writer import Step, TaskWrites
from pausepoint.engine.constants import Config
from pausepoint.engine.errors import DamagedDataError, StorageError, UnsupportedFeatureError
from pausepoint.storage.base import BaseCheckpointSaver
from pausepoint.storage.compact import pruning
from pausepoint.storage.compact.backend import Backend, is_plain_text
from pausepoint.storage.compact.chain import Chain
from pausepoint.storage.compact.inbox import Inbox
from pausepoint.storage.compact.log import read_entry
from pausepoint.storage.compact.records import Records, recorded_head
from pausepoint.storage.compact.rows import Row
from pausepoint.storage.compact.session import CompactSession, find_entry, is_thread_id
from pausepoint.storage.errors import no_checkpoint, no_database
from pausepoint.storage.lineage import address, entry_of, has_metadata
from pausepoint.storage.threads import implied_thread


class CompactSaver(BaseCheckpointSaver):
    """Stores each step as what it changed, under a claim that holds across processes."""

    def __init__(self, backend: Backend) -> None:
        self.location = backend.location
        self._backend = backend
        self._records = Records(backend)
        self._damaged: set[str] = set()

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if overridden := vars(cls).keys() & {"put", "put_writes", "aput", "aput_writes"}:
            raise UnsupportedFeatureError(
                f"{cls.__name__} overrides `{min(overridden)}`, which runs on a built-in saver "
                "do not call. Subclass BaseCheckpointSaver and write its four basic methods."
            )

    @classmethod
    def from_conn_string(cls, conn_string: Any, **options: Any) -> Self:
        """Open a saver, to be used as it is or in a `with` or `async with` block."""
        return cls(conn_string, **options)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.location!r})"

    def setup(self) -> None:
        """Create the database now. The first run does so by itself, and reading never does."""
        self._backend.setup()

    def require_database(self) -> None:
        """Raise `StorageError` unless the database has been set up."""
        if not self._backend.exists():
            raise no_database(self.location)

    def close(self) -> None:
        self._backend.close()

    def _chain(self, thread_id: str, build: bool = True) -> Chain | None:
        entry = find_entry(self._backend, thread_id)
        return entry and Chain(self._backend, thread_id, entry.key, build)

    def _read(
        self, config: Config, build: bool, with_results: bool = True, again: bool = False
    ) -> CheckpointTuple | None:
        thread_id, ns, checkpoint_id = address(config)
        if not is_thread_id(thread_id) or not is_plain_text(f"{ns}{checkpoint_id}"):
            return None
        try:
            if ns or checkpoint_id:
                chain = self._chain(thread_id, build)
                found = chain and chain.find(ns, checkpoint_id)
            elif head := self._backend.head(thread_id):
                chain = Chain(self._backend, thread_id, head.entry.key, build)
                found = chain.at_head(head, recorded_head(head.entry))
            else:
                return None
            if not (chain and found):
                return None
            frame = chain.spelled(chain.frame(found))
            if not with_results:
                chain.forget_pieces()  # So that the values can be built in their memory.
            return chain.checkpoint(found, frame, with_results=with_results)
        except DamagedDataError:
            if again:
                self._damaged.add(thread_id)
                raise
        # Reading takes no lock, so the thread may just have been pruned or deleted.
        return self._read(config, build, with_results, again=True)

    def get_tuple(self, config: Config) -> CheckpointTuple | None:
        return self._read(config, build=True)

    def read(self, config: Config) -> CheckpointTuple | None:
        return self.get_tuple(config)

    def read_state(self, config: Config) -> CheckpointTuple | None:
        return self._read(config, build=True, with_results=False)

    def inspect(self, config: Config) -> CheckpointTuple | None:
        return self._read(config, build=False)

    def inspect_results(self, config: Config) -> builtins.list[TaskResult]:
        thread_id, ns, checkpoint_id = address(config)
        chain = self._chain(thread_id, build=False)
        found = chain.find(ns, checkpoint_id) if chain else None
        return chain.results(found[2]) if chain and found else []

    def list(
        self,
        config: Config | None,
        *,
        filter: dict[str, Any] | None = None,
        before: Config | None = None,
        limit: int | None = None,
    ) -> Iterator[CheckpointTuple]:
        below = (before.get("configurable") or {}).get("checkpoint_id") if before else None
        if config is not None:
            return islice(self._history(config, below, filter), limit)
        from heapq import merge

        threads = [{"configurable": {"thread_id": row.thread_id}} for row in self.list_threads()]
        histories = [self._history(thread, below, filter) for thread in threads]
        return islice(merge(*histories, key=lambda saved: saved.id, reverse=True), limit)

    def _history(
        self, config: Config, below: str | None, wanted: dict[str, Any] | None
    ) -> Iterator[CheckpointTuple]:
        thread_id, _, checkpoint_id = address(config)
        if checkpoint_id:
            saved = self.get_tuple(config)
            if saved and (not below or saved.id < below) and has_metadata(saved.metadata, wanted):
                yield saved
            return
        ns = config["configurable"].get("checkpoint_ns")
        while chain := self._chain(thread_id):
            logged = self._backend.decisions(thread_id, None, 1, values=False)
            try:
                for saved in chain.history(ns, below, wanted):
                    below = saved.id
                    yield saved
                return
            except DamagedDataError:
                # Reading takes no lock, so the thread may have been pruned, which is logged.
                if self._backend.decisions(thread_id, None, 1, values=False) == logged:
                    self._damaged.add(thread_id)
                    raise

    def read_history(
        self,
        config: Config,
        *,
        filter: dict[str, Any] | None = None,
        before: Config | None = None,
        limit: int | None = None,
    ) -> Iterator[CheckpointTuple]:
        return self.list(config, filter=filter, before=before, limit=limit)

    def list_history(
        self,
        thread_id: str,
        *,
        ns: str | None = "",
        before: str | None = None,
        limit: int | None = None,
    ) -> builtins.list[HistoryEntry]:
        chain = self._chain(thread_id)
        if chain is None:
            return []
        pages = chain.pages(ns, ("<", before) if before else None, limit or 1024)
        rows = islice((row for page in pages for row in page), limit)
        return [Row.read(*row).entry(row[0], row[1]) for row in rows]

    def read_outcome(self, config: Config) -> builtins.list[TaskResult] | None:
        thread_id, ns, checkpoint_id = address(config)
        if checkpoint_id and (chain := self._chain(thread_id)):
            for page in chain.pages(ns, (">", checkpoint_id), size=1):
                for row in (Row.read(*sealed) for sealed in page):
                    if row.parent == checkpoint_id and row.source == "loop" and row.results:
                        return chain.results(row)
        return None

    def get_thread(self, thread_id: str) -> Thread | None:
        dead = None
        while (entry := find_entry(self._backend, thread_id)) and entry.record is not None:
            if entry.status != "running" or entry.token == dead:
                return self._records.read(entry, "crashed")
            if not self._backend.dead([entry.token]):
                return self._records.read(entry, "running")
            # Read again: the run may have ended properly since the row was read.
            dead = entry.token
        return None

    def list_threads(
        self, query: ThreadQuery | None = None, *, limit: int | None = None, offset: int = 0
    ) -> builtins.list[ThreadRow]:
        return Inbox(self._backend, query or ThreadQuery(), self._damaged).page(limit, offset)

    def count_threads(self, query: ThreadQuery | None = None) -> dict[Status, int]:
        return Inbox(self._backend, query or ThreadQuery(), self._damaged).counts()

    def list_decisions(
        self,
        thread_id: str | None = None,
        *,
        before: int | None = None,
        limit: int | None = None,
        values: bool = True,
    ) -> builtins.list[Decision]:
        if thread_id is not None and not is_thread_id(thread_id):
            return []
        rows = self._backend.decisions(thread_id, before, limit, values)
        return [read_entry(self._backend, *row) for row in rows]

    def change_token(self) -> Hashable:
        dead = self._backend.dead(self._backend.running())
        return self._backend.version(), frozenset(dead), len(self._damaged)

    def claim(self, thread_id: str) -> CompactSession:
        session = CompactSession(self._backend, self._records, thread_id)
        try:
            if session.head.entry.record is not None:
                session.thread = self._records.read(session.head.entry, "crashed")
        except BaseException:
            session.release()
            raise
        return session

    def put(
        self,
        config: Config,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: dict[str, int],
    ) -> Config:
        thread_id, ns, parent_id = address(config)
        stored = checkpoint_config(thread_id, ns, checkpoint["id"])
        session = self.claim(thread_id)
        try:
            if session.writer(ns).load(checkpoint["id"]):
                raise StorageError(
                    f"Thread {thread_id!r} already has checkpoint {checkpoint['id']!r}, and "
                    "history is never rewritten. Nothing was changed. Use a new id."
                )
            lane = session.writer(ns)
            parent = lane.load(parent_id) if parent_id else None
            if parent_id and not parent:
                raise no_checkpoint(thread_id, parent_id)
            drifted = lane.mutated_in_place(checkpoint["channel_values"])
            parts = [lane.prepare(_as_step(checkpoint, metadata, parent, drifted))]
            if not ns and (not session.thread or session.thread.checkpoint_id < checkpoint["id"]):
                head = entry_of(CheckpointTuple(stored, checkpoint, metadata))
                parts.append(
                    session.prepare_thread(implied_thread(thread_id, head, session.thread))
                )
            session.commit(parts)
        finally:
            session.release()
        return stored

    def put_writes(
        self, config: Config, writes: Sequence[Write], task_id: str, task_path: str = ""
    ) -> None:
        thread_id, ns, checkpoint_id = address(config)
        session = self.claim(thread_id)
        try:
            lane = session.writer(ns)
            if not lane.load(checkpoint_id):
                raise no_checkpoint(thread_id, str(checkpoint_id))
            session.commit([lane.prepare_writes([TaskWrites(task_id, [*writes], False)])])
        finally:
            session.release()

    def delete_thread(
        self, thread_id: str, *, expect: str | None = None, reviewer: str | None = None
    ) -> None:
        pruning.delete_thread(self._backend, self._records, str(thread_id), expect, reviewer)
        self._damaged.discard(thread_id)

    def prune(
        self,
        *,
        older_than: timedelta | None = None,
        keep_last: int | None = None,
        dry_run: bool = False,
        reviewer: str | None = None,
        progress: Callable[[int, int], None] | None = None,
    ) -> Pruned:
        return pruning.prune(
            self._backend, self._records, older_than, keep_last, dry_run, reviewer, progress
        )


def _as_step(
    checkpoint: Checkpoint, metadata: Any, parent: CheckpointTuple | None, drifted: list[str]
) -> Step:
    values, versions = checkpoint["channel_values"], checkpoint["channel_versions"]
    changed = dict.fromkeys(drifted)
    old: Any = parent.checkpoint if parent else {}
    old_versions = old.get("channel_versions", {})
    changed |= dict.fromkeys(name for name in old.get("channel_values", ()) if name not in values)
    for name in [*versions, *old_versions]:
        if versions.get(name) != old_versions.get(name):
            changed[name] = None
    return Step(
        checkpoint["id"],
        datetime.fromisoformat(checkpoint["ts"]).timestamp(),
        metadata.get("source"),
        metadata.get("step"),
        {name: value for name, value in metadata.items() if name not in ("source", "step")},
        values,
        versions,
        checkpoint["versions_seen"],
        changed,
        dict.fromkeys(old.get("versions_seen", ())) | checkpoint["versions_seen"],
        checkpoint.get("pending_sends", []),
        checkpoint.get("triggered", []),
        checkpoint.get("results", []),
        checkpoint.get("notes", {}),
        trusted=(),
    )
