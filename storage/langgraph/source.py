"""A checkpoint as LangGraph stores it, and the contract of the places that hold them."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Final, NamedTuple

from pausepoint.engine.checkpoint.records import Unreadable
from pausepoint.engine.constants import ROOT, is_internal
from pausepoint.engine.errors import DamagedDataError
from pausepoint.engine.primitives import Send
from pausepoint.storage.langgraph.values import Decrypt

SENDS: Final = "__pregel_tasks"
NOTE: Final = "pausepoint"
"""The key of the metadata under which the console says what its edit changed."""

_GREGORIAN_TO_UNIX: Final = 12_219_292_800


class StoredWrite(NamedTuple):
    task_id: str
    task_path: str
    """Empty in older files, and in what a checkpointer's public calls return."""
    channel: str
    value: Any


@dataclass(slots=True)
class Stored:
    """A checkpoint whose parts are known to have the right types."""

    thread_id: str
    ns: str
    id: str
    parent_id: str | None
    format: int
    values: dict[str, Any]
    versions: dict[str, int]
    seen: dict[str, dict[str, int]]
    sends: list[Send]
    metadata: dict[str, Any]
    writes: list[StoredWrite]
    """From a file, in the order in which they were stored."""
    sealed: bool
    """It is encrypted or pickled as a whole: only its metadata and its writes can be read."""

    @classmethod
    def parse(
        cls,
        place: tuple[str, str, str, str | None],
        checkpoint: Any,
        metadata: Any,
        writes: list[StoredWrite],
    ) -> Stored:
        """`place` is the thread, the namespace, the id and the parent's id."""
        try:
            metadata = {"source": "loop", "step": -1, **metadata}
            metadata["step"] = int(metadata["step"])
            metadata["parents"] = dict(metadata.get("parents") or {})
            if isinstance(checkpoint, Unreadable):
                return cls(*place, 4, {ROOT: checkpoint}, {}, {}, [], metadata, writes, True)
            values = {str(key): value for key, value in checkpoint["channel_values"].items()}
            sends = values.pop(SENDS, None) or checkpoint.get("pending_sends") or ()
            return cls(
                *place,
                int(checkpoint["v"]),
                values,
                _counters(checkpoint["channel_versions"]),
                {str(node): _counters(of) for node, of in checkpoint["versions_seen"].items()},
                [send for send in sends if isinstance(send, Send)],
                metadata,
                writes,
                False,
            )
        except (TypeError, ValueError, KeyError, AttributeError, OverflowError):
            raise DamagedDataError("it does not have the parts of a checkpoint") from None

    @property
    def step(self) -> int:
        return int(self.metadata["step"])

    @property
    def source(self) -> str:
        return str(self.metadata["source"])

    @property
    def note(self) -> dict[str, list[str]]:
        note = self.metadata.get(NOTE)
        parts = note.items() if isinstance(note, dict) else ()
        return {name: list(map(str, items)) for name, items in parts if isinstance(items, list)}

    @property
    def nodes_run(self) -> set[str]:
        return {node for node in self.seen if not node.startswith("__")}

    def is_key(self, channel: str) -> bool:
        """Whether a channel holds a key of the state."""
        if channel.startswith("__") or is_internal(channel):
            return channel == ROOT
        # Early formats trigger a node through a channel named after the node before it.
        early = channel.startswith(("start:", "branch:")) or channel in self.seen
        return not (self.format < 3 and early)


def _counters(versions: dict[Any, Any]) -> dict[str, int]:
    """A version is a counter, to which most savers add a dot and a random part."""
    return {str(key): int(str(version).partition(".")[0]) for key, version in versions.items()}


def time_of(checkpoint_id: str) -> float:
    """When a checkpoint was made. Its id is a version 6 UUID, which starts with the time."""
    digits = checkpoint_id.replace("-", "")
    try:
        return max(int(digits[:12] + digits[13:16], 16) / 1e7 - _GREGORIAN_TO_UNIX, 0.0)
    except ValueError:
        return 0.0


class Source(ABC):
    """Where a LangGraph app keeps its checkpoints. Calls may come from any thread."""

    location: str
    """Names it on screen, so it holds no password."""
    ledger_path: Path
    """Where the claims and the decision log of these threads are kept."""
    decrypt: Decrypt | None = None

    @abstractmethod
    def load(
        self, thread_id: str, ns: str, checkpoint_id: str | None = None, *, outline: bool = False
    ) -> Stored | None:
        """A checkpoint, by default the head. An `outline` need not hold the state's objects."""

    @abstractmethod
    def history(
        self, thread_id: str, ns: str | None, before: str | None, limit: int | None
    ) -> list[tuple[str, str]]:
        """The namespace and id of each checkpoint, newest first."""

    @abstractmethod
    def first_id(self, thread_id: str) -> str | None: ...

    @abstractmethod
    def recent_threads(self) -> list[str]:
        """Some of the threads that changed last, at a cost that does not grow with the data."""

    @abstractmethod
    def all_threads(self) -> Iterator[list[str]]:
        """The ids of all threads, in pages."""

    @abstractmethod
    def changed_threads(self) -> list[str] | None:
        """Those that changed since the last call, or None if any may have."""

    @abstractmethod
    def change_token(self) -> Hashable: ...

    def unchanging(self) -> AbstractContextManager[object]:
        """Within this, reads see one moment, where the source can offer that."""
        return nullcontext()

    @abstractmethod
    def close(self) -> None: ...
