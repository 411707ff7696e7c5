"""The base of every saver."""

from __future__ import annotations

import builtins
from collections import Counter
from collections.abc import AsyncIterator, Callable, Hashable, Iterator, Sequence
from datetime import timedelta
from itertools import islice
from typing import Any, Self, TypeVar

from pausepoint.engine.checkpoint.records import (
    Checkpoint,
    CheckpointMetadata,
    CheckpointTuple,
    HistoryEntry,
    TaskResult,
    Write,
    checkpoint_config,
)
from pausepoint.engine.checkpoint.saver import Saver
from pausepoint.engine.checkpoint.session import Session
from pausepoint.engine.checkpoint.threads import (
    Decision,
    Pruned,
    Status,
    Thread,
    ThreadQuery,
    ThreadRow,
)
from pausepoint.engine.constants import Config
from pausepoint.engine.errors import UnsupportedFeatureError
from pausepoint.storage.basic.bookkeeping import as_stored, decisions_of, thread_of
from pausepoint.storage.codec import Serde
from pausepoint.storage.errors import busy
from pausepoint.storage.lineage import address, entry_of
from pausepoint.storage.threads import inbox_row

T = TypeVar("T")


async def _in_thread(call: Callable[..., T], *arguments: Any, **options: Any) -> T:
    import asyncio

    return await asyncio.to_thread(call, *arguments, **options)


class BaseCheckpointSaver(Saver):
    """Subclass it and write `get_tuple`, `put`, `put_writes` and `list`: the rest follows.

    The claims that keep two reviewers from both acting then hold within one saver object.
    """

    serde: Any = Serde()
    location: str = "a custom saver"
    """Where the threads are, in words that are safe to show: a path, or a URL with no password."""

    def __init__(self, *, serde: Any = None) -> None:
        if serde is not None:
            self.serde = serde

    def __class_getitem__(cls, version_type: object) -> type[Self]:
        """LangGraph programs write `BaseCheckpointSaver[str]`."""
        return cls

    def close(self) -> None:
        """Free connections and files. Leaving a `with` block calls this."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await _in_thread(self.close)

    def get(self, config: Config) -> Checkpoint | None:
        saved = self.get_tuple(config)
        return saved.checkpoint if saved else None

    async def aget(self, config: Config) -> Checkpoint | None:
        return await _in_thread(self.get, config)

    async def aget_tuple(self, config: Config) -> CheckpointTuple | None:
        return await _in_thread(self.get_tuple, config)

    async def alist(
        self,
        config: Config | None,
        *,
        filter: dict[str, Any] | None = None,
        before: Config | None = None,
        limit: int | None = None,
    ) -> AsyncIterator[CheckpointTuple]:
        found = iter(await _in_thread(self.list, config, filter=filter, before=before, limit=limit))
        while saved := await _in_thread(lambda: next(found, None)):
            yield saved

    async def aput(
        self,
        config: Config,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: dict[str, int],
    ) -> Config:
        return await _in_thread(self.put, config, checkpoint, metadata, new_versions)

    async def aput_writes(
        self, config: Config, writes: Sequence[Write], task_id: str, task_path: str = ""
    ) -> None:
        await _in_thread(self.put_writes, config, writes, task_id, task_path)

    async def adelete_thread(self, thread_id: str, **options: Any) -> None:
        await _in_thread(self.delete_thread, thread_id, **options)

    @property
    def _claims(self) -> dict[str, Session]:
        # Made on first use, since a subclass need not call `__init__`.
        claims: dict[str, Session] = vars(self).setdefault("_pausepoint_claims", {})
        return claims

    def claim(self, thread_id: str) -> Session:
        from pausepoint.storage.basic.session import BasicSession

        session = BasicSession(self, thread_id, self._claims)
        if self._claims.setdefault(thread_id, session) is not session:
            raise busy(thread_id)
        try:
            head = self.get_tuple(checkpoint_config(thread_id))
            session.start(head, thread_of(thread_id, self._from_head(head), held=False))
        except BaseException:
            session.release()
            raise
        return session

    def preview(self, thread_id: str) -> Session:
        from pausepoint.storage.basic.session import PreviewSession

        return PreviewSession(self, thread_id)

    def _from_head(self, head: CheckpointTuple | None) -> Iterator[CheckpointTuple]:
        """A thread's root checkpoints. `list` is called only if the head is not enough."""
        if head:
            yield head
            yield from self.list(checkpoint_config(address(head.config)[0]), before=head.config)

    def read(self, config: Config) -> CheckpointTuple | None:
        saved = self.get_tuple(checkpoint_config(*address(config)))
        return saved and as_stored(saved)

    def inspect(self, config: Config) -> CheckpointTuple | None:
        saved = self.get_tuple(checkpoint_config(*address(config)))
        return saved and as_stored(saved, build=False)

    def read_history(
        self,
        config: Config,
        *,
        filter: dict[str, Any] | None = None,
        before: Config | None = None,
        limit: int | None = None,
    ) -> Iterator[CheckpointTuple]:
        # Drained at once: the saver's own iterator may hold a lock or a cursor.
        return map(as_stored, [*self.list(config, filter=filter, before=before, limit=limit)])

    def read_outcome(self, config: Config) -> builtins.list[TaskResult] | None:
        thread_id, ns, checkpoint_id = address(config)
        child = None
        for saved in self.list(checkpoint_config(thread_id, ns), filter={"source": "loop"}):
            if checkpoint_id is None or saved.id <= checkpoint_id:
                break
            parent_id = saved.parent_config and address(saved.parent_config)[2]
            if parent_id == checkpoint_id and saved.checkpoint.get("results"):
                child = saved
        return as_stored(child).checkpoint["results"] if child else None

    def list_history(
        self,
        thread_id: str,
        *,
        ns: str | None = "",
        before: str | None = None,
        limit: int | None = None,
    ) -> builtins.list[HistoryEntry]:
        config = checkpoint_config(thread_id, ns or "")
        if ns is None:
            del config["configurable"]["checkpoint_ns"]
        below = checkpoint_config(thread_id, ns or "", before) if before else None
        return [entry_of(saved) for saved in self.list(config, before=below, limit=limit)]

    def get_thread(self, thread_id: str) -> Thread | None:
        # A run that starts or ends during the read must not look crashed.
        held = thread_id in self._claims
        head = self.get_tuple(checkpoint_config(thread_id))
        return thread_of(thread_id, self._from_head(head), held or thread_id in self._claims)

    def list_threads(
        self, query: ThreadQuery | None = None, *, limit: int | None = None, offset: int = 0
    ) -> builtins.list[ThreadRow]:
        from pausepoint.engine.proposals import filters
        from pausepoint.engine.proposals.reading import read_proposal

        query = query or ThreadQuery()
        thread_ids = sorted({address(saved.config)[0] for saved in self.list(None)})
        threads = filter(None, map(self.get_thread, thread_ids))
        whole = (thread._replace(proposal=read_proposal(self, thread)) for thread in threads)
        listed = [(inbox_row(thread), thread.proposal) for thread in whole]
        found = [each for each in listed if filters.matches(query, *each)]
        found.sort(key=lambda each: filters.sort_key(query, *each))
        return [row for row, _ in found[offset:][:limit]]

    def count_threads(self, query: ThreadQuery | None = None) -> dict[Status, int]:
        return dict(Counter(row.status for row in self.list_threads(query)))

    def list_decisions(
        self,
        thread_id: str | None = None,
        *,
        before: int | None = None,
        limit: int | None = None,
        values: bool = True,
    ) -> builtins.list[Decision]:
        history = self.list(None if thread_id is None else checkpoint_config(thread_id))
        log = decisions_of(history, values)
        return [*islice((item for item in log if before is None or item.number < before), limit)]

    def change_token(self) -> Hashable:
        sizes = tuple((saved.id, len(saved.pending_writes or ())) for saved in self.list(None))
        return hash(sizes), frozenset(self._claims)

    def delete_thread(
        self, thread_id: str, *, expect: str | None = None, reviewer: str | None = None
    ) -> None:
        raise self._cannot_remove("delete_thread")

    def prune(
        self,
        *,
        older_than: timedelta | None = None,
        keep_last: int | None = None,
        dry_run: bool = False,
        reviewer: str | None = None,
        progress: Callable[[int, int], None] | None = None,
    ) -> Pruned:
        raise self._cannot_remove("prune")

    def _cannot_remove(self, method: str) -> UnsupportedFeatureError:
        return UnsupportedFeatureError(
            f"{type(self).__name__} has no `{method}`, and its four basic methods cannot remove "
            f"anything. Nothing was changed. Write `{method}`, or use a built-in saver."
        )
