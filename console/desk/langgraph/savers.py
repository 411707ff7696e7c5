"""The checkpointers that a graph is given while the console acts through it."""

from __future__ import annotations

import asyncio
import copy
import os
import sqlite3
from collections.abc import AsyncIterator, Callable, Collection, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from typing import Any, Final, cast

from langgraph.checkpoint.base import WRITES_IDX_MAP, BaseCheckpointSaver, CheckpointTuple
from langgraph.checkpoint.memory import InMemorySaver

from pausepoint.console.desk.langgraph.classes import CheckedSerializer
from pausepoint.engine.checkpoint.records import Write, checkpoint_config
from pausepoint.engine.errors import StorageError, missing_extra
from pausepoint.storage.langgraph import LangGraphReader, open_file
from pausepoint.storage.langgraph.checkpointer import CheckpointerSource, checkpointer_errors
from pausepoint.storage.langgraph.file import FileSource
from pausepoint.storage.langgraph.source import Source
from pausepoint.storage.langgraph.tasks import CONTROL, ERROR, NO_TASK, RESUME

LOCK_WAIT: Final = 30.0

_Place = tuple[str, str, str]


def own_checkpointer(graph: Any) -> Any:
    """The checkpointer that a graph was compiled with, unless its threads end with the process."""
    saver = getattr(graph, "checkpointer", None)
    lasting = isinstance(saver, BaseCheckpointSaver) and type(saver) is not InMemorySaver
    return saver if lasting else None


def create_file(path: str) -> LangGraphReader:
    """Make a database for LangGraph's SQLite saver, readable by its owner only."""
    try:
        os.makedirs(os.path.dirname(os.path.abspath(path)), exist_ok=True)
        os.close(os.open(path, os.O_WRONLY | os.O_CREAT, 0o600))
        with closing(sqlite3.connect(path, timeout=LOCK_WAIT)) as connection:
            _sqlite_saver(connection).setup()
    except (OSError, sqlite3.Error) as error:
        raise StorageError(f"Cannot create {path}: {error}.") from None
    return open_file(path)


@contextmanager
def connected(source: Source, graph: Any, *, to_write: bool = False) -> Iterator[Any]:
    """LangGraph's own checkpointer for a source. `to_write` first proves a file writable."""
    if isinstance(source, CheckpointerSource):
        saver = copy.copy(source.saver)
        saver.serde = CheckedSerializer(saver.serde, graph)
        yield saver
        return
    assert isinstance(source, FileSource)
    try:
        connection = sqlite3.connect(
            f"{source.path.as_uri()}?mode=rw", uri=True, timeout=LOCK_WAIT, check_same_thread=False
        )
    except sqlite3.Error as error:
        raise StorageError(f"Cannot open {source.location}: {error}.") from None
    try:
        saver = _sqlite_saver(connection)
        # The graph's serializer holds the key, if the app encrypts its checkpoints.
        saver.serde = CheckedSerializer(getattr(graph.checkpointer, "serde", saver.serde), graph)
        try:
            connection.execute(
                "DELETE FROM writes WHERE 0" if to_write else "PRAGMA query_only = 1"
            )
            connection.rollback()
        except sqlite3.Error as error:
            raise StorageError(
                f"Cannot write to {source.location}: {error}. Nothing ran or was changed."
            ) from None
        yield saver
    finally:
        # Only a connection that may write, if it is the last, folds the log back into the file.
        with source.unchanging():
            source.close()
            connection.close()


def _sqlite_saver(connection: sqlite3.Connection) -> Any:
    try:
        from langgraph.checkpoint.sqlite import SqliteSaver
    except ImportError:
        raise StorageError(str(missing_extra("Acting on a LangGraph file", "langgraph"))) from None
    return SqliteSaver(connection)


class Relay(BaseCheckpointSaver[Any]):
    """Passes calls on to another checkpointer, and serves async graphs with its sync calls.

    It hides an answer that was stored without a question's id. LangGraph keeps such an answer for
    the whole step, and would give it to the next question as well. It also hides the output of
    the `void` tasks, whose routers raised, so that they run again.
    """

    def __init__(
        self,
        inner: Any,
        void: Collection[str] = (),
        before_put: Callable[[Any, Any], Any] | None = None,
    ) -> None:
        self.serde: Any = inner.serde
        self.inner = inner
        self._void = set(void)
        self._before_put = before_put

    def get_tuple(self, config: Any) -> CheckpointTuple | None:
        with checkpointer_errors(self.inner):
            saved: CheckpointTuple | None = self.inner.get_tuple(config)
        if saved is None:
            return None
        writes = [
            (task, channel, value)
            for task, channel, value in saved.pending_writes or ()
            if (task, channel) != (NO_TASK, RESUME)
            and (task not in self._void or channel in CONTROL)
        ]
        return saved._replace(pending_writes=writes)

    def list(self, config: Any, **options: Any) -> Iterator[CheckpointTuple]:
        with checkpointer_errors(self.inner):
            return iter([*self.inner.list(config, **options)])

    def put(self, config: Any, checkpoint: Any, metadata: Any, new_versions: Any) -> Any:
        if self._before_put:
            config = self._before_put(config, checkpoint)
        with checkpointer_errors(self.inner):
            return self.inner.put(config, checkpoint, metadata, new_versions)

    def put_writes(
        self, config: Any, writes: Sequence[Write], task_id: str, task_path: str = ""
    ) -> None:
        channels = {channel for channel, _ in writes}
        with checkpointer_errors(self.inner):
            self.inner.put_writes(config, writes, task_id, task_path)
            if task_id in self._void and ERROR not in channels and channels.difference(CONTROL):
                self.inner.put_writes(config, [(ERROR, None)], task_id, task_path)

    def get_delta_channel_history(self, **options: Any) -> Any:
        with checkpointer_errors(self.inner):
            return self.inner.get_delta_channel_history(**options)

    def get_next_version(self, current: Any, channel: None) -> Any:
        return self.inner.get_next_version(current, channel)

    def with_allowlist(self, extra_allowlist: Any) -> Relay:
        """`CheckedSerializer` keeps that list."""
        return self

    async def aget_tuple(self, config: Any) -> CheckpointTuple | None:
        return await asyncio.to_thread(self.get_tuple, config)

    async def alist(self, config: Any, **options: Any) -> AsyncIterator[CheckpointTuple]:
        for saved in await asyncio.to_thread(self.list, config, **options):
            yield saved

    async def aput(self, *arguments: Any, **options: Any) -> Any:
        return await asyncio.to_thread(self.put, *arguments, **options)

    async def aput_writes(
        self, config: Any, writes: Sequence[Write], task_id: str, task_path: str = ""
    ) -> None:
        await asyncio.to_thread(self.put_writes, config, writes, task_id, task_path)

    async def aget_delta_channel_history(self, **options: Any) -> Any:
        return await asyncio.to_thread(self.get_delta_channel_history, **options)


class Staging(Relay):
    """Holds back what is written, so that a change can be checked whole before any is stored."""

    def __init__(self, inner: Relay, metadata: Mapping[str, Any] | None = None) -> None:
        """`metadata` is added to that of each checkpoint."""
        super().__init__(inner)
        self.writes: list[tuple[Any, Sequence[Write], str, str]] = []
        self._metadata = metadata or {}
        self._checkpoints: dict[_Place, tuple[Any, tuple[str, bytes], Any, Any]] = {}

    def get_tuple(self, config: Any) -> CheckpointTuple | None:
        thread_id, ns, wanted = _place(config)
        fitting = (place for place in self._checkpoints if place[:2] == (thread_id, ns))
        if place := max((each for each in fitting if wanted in ("", each[2])), default=None):
            parent, encoded, metadata, _ = self._checkpoints[place]
            saved: Any = CheckpointTuple(
                checkpoint_config(*place),  # type: ignore[arg-type]
                self.serde.loads_typed(encoded),
                copy.deepcopy(metadata),
                checkpoint_config(*_place(parent)) if _place(parent)[2] else None,  # type: ignore[arg-type]
                [],
            )
        elif not (saved := super().get_tuple(config)):
            return None
        pending = saved.pending_writes
        for target, writes, task_id, _ in self.writes:
            if _place(target) == _place(saved.config):
                replaced = {(task_id, name) for name, _ in writes if name in WRITES_IDX_MAP}
                pending = [write for write in pending if write[:2] not in replaced]
                pending += [(task_id, name, self._copy(value)) for name, value in writes]
        return cast(CheckpointTuple, saved._replace(pending_writes=pending))

    def put(self, config: Any, checkpoint: Any, metadata: Any, new_versions: Any) -> Any:
        place = (*_place(config)[:2], checkpoint["id"])
        encoded = self.serde.dumps_typed(checkpoint)
        self._checkpoints[place] = config, encoded, {**metadata, **self._metadata}, new_versions
        return checkpoint_config(*place)

    def put_writes(
        self, config: Any, writes: Sequence[Write], task_id: str, task_path: str = ""
    ) -> None:
        copies = [(channel, self._copy(value)) for channel, value in writes]
        self.writes.append((config, copies, task_id, task_path))

    def get_delta_channel_history(self, **options: Any) -> Any:
        return BaseCheckpointSaver.get_delta_channel_history(self, **options)

    def commit(self) -> None:
        """Writes go first: a checkpoint is the head from the moment that it is stored."""
        for write in self.writes:
            self.inner.put_writes(*write)
        for place in sorted(self._checkpoints, key=lambda place: not place[1]):
            config, encoded, metadata, versions = self._checkpoints[place]
            self.inner.put(config, self.serde.loads_typed(encoded), metadata, versions)

    def _copy(self, value: Any) -> Any:
        return self.serde.loads_typed(self.serde.dumps_typed(value))


def _place(config: Any) -> _Place:
    named = config["configurable"]
    return str(named["thread_id"]), named.get("checkpoint_ns", ""), named.get("checkpoint_id") or ""
