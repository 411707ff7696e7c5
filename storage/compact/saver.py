"""The saver that SQLite, PostgreSQL and Redis share.

What changes a thread is imported on first use, so that a command that only reads starts sooner.
"""

from __future__ import annotations

import builtins
from collections.abc import Callable, Hashable, Iterator, Sequence
from datetime import timedelta
from itertools import islice
from typing import TYPE_CHECKING, Any, Self

from pausepoint.engine.checkpoint.records import (
    Checkpoint,
    CheckpointMetadata,
    CheckpointTuple,
    HistoryEntry,
    TaskResult,
    Write,
)
from pausepoint.engine.checkpoint.threads import (
    Decision,
    Pruned,
    Status,
    Thread,
    ThreadQuery,
    ThreadRow,
)
from pausepoint.engine.constants import Config
from pausepoint.engine.errors import DamagedDataError, UnsupportedFeatureError
from pausepoint.storage.base import BaseCheckpointSaver
from pausepoint.storage.compact.backend import Backend
from pausepoint.storage.compact.database import Database, is_thread_id
from pausepoint.storage.compact.inbox import Inbox
from pausepoint.storage.compact.listing import is_plain_text
from pausepoint.storage.compact.log import read_entry
from pausepoint.storage.compact.reader import Found, ThreadReader
from pausepoint.storage.compact.records import recorded_head
from pausepoint.storage.compact.team import CompactTeam
from pausepoint.storage.errors import no_database, no_thread
from pausepoint.storage.format import Archive, CheckpointRow, read_proposal
from pausepoint.storage.lineage import address, has_metadata

if TYPE_CHECKING:
    from pausepoint.storage.compact.session import CompactSession


class CompactSaver(BaseCheckpointSaver):
    """Stores each step as what it changed, under a claim that holds across processes."""

    def __init__(self, backend: Backend) -> None:
        self.location = backend.location
        self.team = CompactTeam(backend)
        self.items = backend.items
        self._backend = backend
        self._database = Database(backend)
        self._inbox = Inbox(backend)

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
        if self._backend.stored_format() is None:
            raise no_database(self.location)

    def close(self) -> None:
        self._backend.close()

    # Checkpoints

    def _reader(self, thread_id: str, build: bool = True) -> ThreadReader | None:
        entry = self._database.entry(thread_id)
        return self._database.reader(entry, build) if entry else None

    def _find(self, config: Config, build: bool) -> tuple[ThreadReader, Found] | None:
        thread_id, ns, checkpoint_id = address(config)
        if not is_thread_id(thread_id) or not is_plain_text(f"{ns}{checkpoint_id}"):
            return None
        reader = found = None
        if ns or checkpoint_id:
            reader = self._reader(thread_id, build)
            found = reader.find(ns, checkpoint_id) if reader else None
        elif head := self._backend.head(thread_id):
            reader = self._database.reader(head.entry, build)
            found = reader.at_head(head, recorded_head(head.entry))
        return (reader, found) if reader and found else None

    def _read(
        self, config: Config, build: bool, with_results: bool = True
    ) -> CheckpointTuple | None:
        try:
            return self._read_once(config, build, with_results)
        except DamagedDataError:
            pass  # Reading takes no lock, so the thread may just have been pruned or deleted.
        try:
            return self._read_once(config, build, with_results)
        except DamagedDataError:
            self._inbox.damaged.add(address(config)[0])
            raise

    def _read_once(self, config: Config, build: bool, with_results: bool) -> CheckpointTuple | None:
        if (located := self._find(config, build)) is None:
            return None
        reader, found = located
        folded = reader.with_bytes(reader.fold(found))
        if not with_results:
            reader.forget_pieces()  # So that the values can be built in their memory.
        return reader.checkpoint(found, folded, with_results=with_results)

    def get_tuple(self, config: Config) -> CheckpointTuple | None:
        return self._read(config, build=True)

    def read(self, config: Config) -> CheckpointTuple | None:
        return self.get_tuple(config)

    def read_state(self, config: Config) -> CheckpointTuple | None:
        return self._read(config, build=True, with_results=False)

    def inspect(self, config: Config) -> CheckpointTuple | None:
        return self._read(config, build=False)

    def inspect_state(self, config: Config) -> CheckpointTuple | None:
        return self._read(config, build=False, with_results=False)

    def inspect_results(self, config: Config) -> builtins.list[TaskResult]:
        located = self._find(config, build=False)
        return located[0].results(located[1].row) if located else []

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
        while reader := self._reader(thread_id):
            logged = self._backend.log_entries(thread_id, None, 1, values=False)
            try:
                for saved in reader.history(ns, below, wanted):
                    below = saved.id
                    yield saved
                return
            except DamagedDataError:
                # Reading takes no lock, so the thread may have been pruned, which is logged.
                if self._backend.log_entries(thread_id, None, 1, values=False) == logged:
                    self._inbox.damaged.add(thread_id)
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

    def read_steps(self, config: Config) -> Iterator[CheckpointTuple]:
        thread_id, ns, _ = address(config)
        reader = self._reader(thread_id)
        return reader.history(ns, None, None, with_values=False) if reader else iter(())

    def list_history(
        self,
        thread_id: str,
        *,
        ns: str | None = "",
        before: str | None = None,
        limit: int | None = None,
    ) -> builtins.list[HistoryEntry]:
        reader = self._reader(thread_id)
        if reader is None:
            return []
        pages = reader.pages(ns, ("<", before) if before else None, limit or 1024)
        rows = islice((row for page in pages for row in page), limit)
        return [CheckpointRow.read(*row).entry(row[0], row[1]) for row in rows]

    def read_outcome(self, config: Config) -> builtins.list[TaskResult] | None:
        thread_id, ns, checkpoint_id = address(config)
        if checkpoint_id and (reader := self._reader(thread_id)):
            for page in reader.pages(ns, (">", checkpoint_id), size=1):
                for row in (CheckpointRow.read(*sealed) for sealed in page):
                    if row.parent == checkpoint_id and row.source == "loop" and row.results:
                        return reader.results(row)
        return None

    def put(
        self,
        config: Config,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: dict[str, int],
    ) -> Config:
        from pausepoint.storage.compact import direct

        with self.claim(address(config)[0]) as session:
            return direct.put(session, config, checkpoint, metadata)

    def put_writes(
        self, config: Config, writes: Sequence[Write], task_id: str, task_path: str = ""
    ) -> None:
        from pausepoint.storage.compact import direct

        with self.claim(address(config)[0]) as session:
            direct.put_writes(session, config, writes, task_id)

    # Threads and the log

    def get_thread(self, thread_id: str) -> Thread | None:
        dead = None
        while (entry := self._database.entry(thread_id, True)) and entry.record is not None:
            is_settled = entry.status != "running" or entry.token == dead
            if is_settled or not self._backend.dead([entry.token]):
                proposal = read_proposal(thread_id, entry.proposal) if entry.proposal else None
                status: Status = "crashed" if is_settled else "running"
                return self._database.records.read(entry, status, proposal)
            # Read again: the run may have ended properly since the row was read.
            dead = entry.token
        return None

    def list_threads(
        self, query: ThreadQuery | None = None, *, limit: int | None = None, offset: int = 0
    ) -> builtins.list[ThreadRow]:
        return self._inbox.page(self, query or ThreadQuery(), limit, offset)

    def count_threads(self, query: ThreadQuery | None = None) -> dict[Status, int]:
        return self._inbox.counts(self, query or ThreadQuery())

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
        rows = self._backend.log_entries(thread_id, before, limit, values)
        return [read_entry(self._backend, row, values) for row in rows]

    def change_token(self) -> Hashable:
        dead = self._backend.dead(self._backend.running())
        return self._backend.version(), frozenset(dead), len(self._inbox.damaged)

    def claim_record(self, thread_id: str) -> CompactSession:
        return self.claim(thread_id, record_only=True)

    def claim(self, thread_id: str, *, record_only: bool = False) -> CompactSession:
        from pausepoint.storage.compact.session import CompactSession

        session = CompactSession(self._database, thread_id, record_only)
        try:
            session.read_record()
        except BaseException:
            session.release()
            raise
        return session

    def archive(self, thread_id: str) -> Archive:
        """All that is stored of a thread, for `export_thread`."""
        from pausepoint.storage.compact.archive import archive_of

        thread, reader = self.get_thread(thread_id), self._reader(thread_id, build=False)
        if thread is None or reader is None:
            raise no_thread(thread_id)
        return archive_of(reader, thread)

    def delete_thread(
        self, thread_id: str, *, expect: str | None = None, reviewer: str | None = None
    ) -> None:
        from pausepoint.storage.compact import pruning

        pruning.delete_thread(self._database, str(thread_id), expect, reviewer)
        self._inbox.damaged.discard(thread_id)

    def prune(
        self,
        *,
        older_than: timedelta | None = None,
        keep_last: int | None = None,
        dry_run: bool = False,
        reviewer: str | None = None,
        progress: Callable[[int, int], None] | None = None,
    ) -> Pruned:
        from pausepoint.storage.compact import pruning

        call = pruning.Pruning(self._database, keep_last, dry_run, reviewer)
        return call.run(older_than, progress)
