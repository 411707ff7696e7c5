"""Any LangGraph checkpointer, read through its public calls."""

from __future__ import annotations

import copy
import time
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Final

from pausepoint.engine.checkpoint.records import Unreadable, checkpoint_config
from pausepoint.engine.errors import DamagedDataError, PausepointError, StorageError
from pausepoint.engine.primitives import Send
from pausepoint.storage.langgraph.checkpoint import StoredCheckpoint, StoredWrite
from pausepoint.storage.langgraph.source import Source
from pausepoint.storage.langgraph.values import interrupt_of

_SHORTEST_INTERVAL: Final = 1.0
_REST_FACTOR: Final = 20
"""Finding changes means listing everything, so that gets a twentieth of the time at most."""


class _DisplaySerializer:
    """Stands in for a checkpointer's own, which would import and call what the data names."""

    def __init__(self, source: Source) -> None:
        self._source = source

    def __getattr__(self, name: str) -> Any:
        return getattr(self._source.serializer, name)

    def loads_typed(self, data: tuple[str, bytes]) -> Any:
        try:
            return self._source.decode(*data)
        except DamagedDataError as error:
            return Unreadable("damaged", str(error))


def _as_ours(value: Any) -> Any:
    """Sends and questions, from a checkpointer that builds them without its serializer."""
    if isinstance(value, list | tuple) and value and _is_primitive(value[0]):
        return [_as_ours(item) for item in value]
    if not _is_primitive(value):
        return value
    if type(value).__name__ == "Send":
        return Send(value.node, value.arg)
    return interrupt_of(
        value.value,
        getattr(value, "id", ""),  # Which of these it has depends on LangGraph's release.
        getattr(value, "response_schema", None),
        ns=getattr(value, "ns", None),
    )


def _is_primitive(value: Any) -> bool:
    kind = type(value)
    return kind.__module__ == "langgraph.types" and kind.__name__ in ("Send", "Interrupt")


@contextmanager
def checkpointer_errors(saver: Any) -> Iterator[None]:
    """Reports whatever a checkpointer's own database driver raises as a `StorageError`."""
    try:
        yield
    except PausepointError:
        raise
    except Exception as error:
        cause = f"{type(error).__name__}: {error}".partition("\n")[0]
        raise StorageError(f"The graph's {type(saver).__name__} failed with {cause}") from error


class CheckpointerSource(Source):
    def __init__(self, saver: Any) -> None:
        self.saver = saver
        self.use_serializer(saver.serde)
        self._reading = copy.copy(saver)
        self._reading.serde = _DisplaySerializer(self)
        self.location = type(saver).__name__
        self._marks: dict[str, int] = {}
        self._unreported: set[str] | None = None
        self._changes = 0
        self._next_listing = 0.0

    def load(
        self, thread_id: str, ns: str, checkpoint_id: str | None = None, *, outline: bool = False
    ) -> StoredCheckpoint | None:
        with checkpointer_errors(self.saver):
            saved = self._reading.get_tuple(checkpoint_config(thread_id, ns, checkpoint_id))
        if saved is None:
            return None
        parent = saved.parent_config and saved.parent_config["configurable"].get("checkpoint_id")
        live = saved.checkpoint["channel_values"]
        values = {key: _as_ours(value) for key, value in live.items()}
        return StoredCheckpoint.parse(
            (thread_id, ns, saved.checkpoint["id"], parent),
            {**saved.checkpoint, "channel_values": values},
            saved.metadata,
            [
                StoredWrite(str(task), "", channel, _as_ours(value))
                for task, channel, value in saved.pending_writes or ()
            ],
        )

    def in_step_order(self, writes: Sequence[StoredWrite]) -> Sequence[StoredWrite]:
        return writes  # `get_tuple` gives them so, and without their task paths.

    def history(
        self, thread_id: str, ns: str | None, before: str | None, limit: int | None
    ) -> list[tuple[str, str]]:
        named = {"thread_id": thread_id} | ({} if ns is None else {"checkpoint_ns": ns})
        with checkpointer_errors(self.saver):
            listed = self._reading.list(
                {"configurable": named},
                before={"configurable": {"checkpoint_id": before}} if before else None,
                # Not every checkpointer keeps the order across namespaces.
                limit=None if ns is None else limit,
            )
            places = [saved.config["configurable"] for saved in listed]
        found = [(place["checkpoint_ns"], place["checkpoint_id"]) for place in places]
        return sorted(found, key=lambda place: place[1], reverse=True)[:limit]

    def first_id(self, thread_id: str) -> str | None:
        with checkpointer_errors(self.saver):
            starts = self._reading.list(checkpoint_config(thread_id), filter={"step": -1})
            return min((saved.checkpoint["id"] for saved in starts), default=None)

    def all_threads(self) -> Iterator[list[str]]:
        yield list(self._marks)

    def changed_threads(self) -> list[str] | None:
        self.change_token()
        changed, self._unreported = self._unreported, set()
        return None if changed is None else list(changed)

    def change_token(self) -> Hashable:
        if (started := time.monotonic()) >= self._next_listing:
            marks: dict[str, int] = {}
            with checkpointer_errors(self.saver):
                for saved in self._reading.list(None):
                    thread_id = str(saved.config["configurable"]["thread_id"])
                    writes = [
                        (*write[:2], repr(write[2]) if write[1] == "__resume__" else "")
                        for write in saved.pending_writes or ()
                    ]
                    mark = hash((saved.checkpoint["id"], *writes))
                    marks[thread_id] = marks.get(thread_id, 0) ^ mark
            if differing := marks.items() ^ self._marks.items():
                self._changes += 1
                if self._unreported is not None:
                    self._unreported.update(thread_id for thread_id, _ in differing)
            self._marks = marks
            now = time.monotonic()
            self._next_listing = now + max(_SHORTEST_INTERVAL, (now - started) * _REST_FACTOR)
        return self._changes

    def close(self) -> None:
        """The checkpointer is the graph's, and so is closing it."""
