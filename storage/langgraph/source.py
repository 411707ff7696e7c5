"""The contract of the places that hold LangGraph's checkpoints."""

from __future__ import annotations

import threading
from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Any, Final

from pausepoint.engine.checkpoint.records import Unreadable
from pausepoint.engine.errors import DamagedDataError, StorageError
from pausepoint.storage.langgraph.checkpoint import StoredCheckpoint, StoredWrite
from pausepoint.storage.langgraph.values import Decrypt, decode

_WORTH_KEEPING: Final = 10_000


class NotLangGraphError(StorageError):
    """The database does not have LangGraph's tables."""


class Source(ABC):
    """Where a LangGraph app keeps its checkpoints. Calls may come from any thread."""

    location: str
    """Names it on screen, so it holds no password."""
    path: Path | None = None
    conninfo: str | None = None
    decrypt: Decrypt | None = None
    serializer: Any = None
    """The checkpointer's own, where one is at hand."""
    _last_state: tuple[object, Any] | None = None

    @abstractmethod
    def load(
        self, thread_id: str, ns: str, checkpoint_id: str | None = None, *, outline: bool = False
    ) -> StoredCheckpoint | None:
        """A checkpoint, by default the head. An `outline` need not hold the state's objects."""

    @abstractmethod
    def history(
        self, thread_id: str, ns: str | None, before: str | None, limit: int | None
    ) -> list[tuple[str, str]]:
        """The namespace and id of each checkpoint, newest first."""

    @abstractmethod
    def first_id(self, thread_id: str) -> str | None: ...

    def in_step_order(self, writes: Sequence[StoredWrite]) -> Sequence[StoredWrite]:
        """A checkpoint's writes, as LangGraph applies them."""
        return sorted(writes, key=lambda write: (write.task_path, write.task_id))

    def recent_threads(self) -> list[str]:
        """Some of the threads that changed last, at a cost that does not grow with the data."""
        return []

    @abstractmethod
    def all_threads(self) -> Iterator[list[str]]:
        """The ids of all threads, in pages."""

    @abstractmethod
    def changed_threads(self) -> list[str] | None:
        """Those that changed since the last call, or None if any may have."""

    @abstractmethod
    def change_token(self) -> Hashable: ...

    @abstractmethod
    def close(self) -> None: ...

    def unchanging(self) -> AbstractContextManager[object]:
        """Within this, reads see one moment, where the source can offer that."""
        return nullcontext()

    def preload(self, thread_ids: list[str], *, outline: bool) -> None:
        """Within `unchanging`, say whose heads are about to be loaded, to save round trips."""
        return

    def released(self) -> AbstractContextManager[object]:
        """Within this, the source has no file open."""
        return nullcontext()

    def use_serializer(self, serializer: Any) -> None:
        """Take the key of the app's cipher, and its help with encodings of its own."""
        self.serializer = serializer
        self.decrypt = getattr(getattr(serializer, "cipher", None), "decrypt", None)

    def decode(self, tag: object, data: bytes | None, *, outline: bool = False) -> Any:
        value = decode(str(tag), data or b"", outline=outline, decrypt=self.decrypt)
        if self.serializer and isinstance(value, Unreadable) and value.kind == "encoded":
            return self.serializer.loads_typed((tag, data))
        return value

    def decode_state(self, tag: object, data: bytes | None, *, outline: bool = False) -> Any:
        """`decode`, for what nobody changes. Opening a thread reads its head several times."""
        if outline or not data or len(data) < _WORTH_KEEPING:
            return self.decode(tag, data, outline=outline)
        stored, last = (tag, data, self.decrypt), self._last_state
        if last is None or last[0] != stored:
            last = self._last_state = stored, self.decode(tag, data)
        return last[1]

    @contextmanager
    def naming_damage(self, thread_id: str, checkpoint_id: str) -> Iterator[None]:
        try:
            yield
        except DamagedDataError as error:
            raise DamagedDataError(
                f"Checkpoint {checkpoint_id} of thread {thread_id!r} in {self.location} is "
                f"damaged: {error}. Other threads are not affected."
            ) from None


class SqlSource(Source):
    """A source on one connection, whose snapshot is a transaction that its first query begins."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._in_snapshot = False
        self._connection: Any = None

    def close(self) -> None:
        with self._lock:
            if self._connection:
                self._connection.close()
            self._connection = None

    @contextmanager
    def unchanging(self) -> Iterator[None]:
        with self._lock:
            outermost, self._in_snapshot = not self._in_snapshot, True
            try:
                yield
            finally:
                if outermost:
                    self._in_snapshot = False
                    self._end_snapshot()

    @abstractmethod
    def _end_snapshot(self) -> None:
        """End the transaction, and forget what was read in it."""
