"""A checkpoint as LangGraph stores it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Final

from pausepoint.engine.checkpoint.records import Unreadable
from pausepoint.engine.constants import ROOT, is_internal
from pausepoint.engine.errors import DamagedDataError
from pausepoint.engine.primitives import Send
from pausepoint.engine.tuples import NamedTuple
from pausepoint.storage.langgraph.layout import AGENT_NAME, DELTA_COUNTERS, KEPT, NOTE, SENDS

_NOT_CONFIG: Final = ("source", "step", "writes", "thread_id", "run_id", "task_id")
_NOT_CONFIG_PREFIXES: Final = ("langgraph_", "checkpoint_", "ls_", "lc_", "__")


class StoredWrite(NamedTuple):
    task_id: str
    task_path: str
    """Empty in older files, and in what a checkpointer's public calls return."""
    channel: str
    value: Any


@dataclass(slots=True)
class StoredCheckpoint:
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
    """In the order in which they were stored, where the source knows it."""
    sealed: bool
    """It is encrypted or pickled as a whole: only its metadata and its writes can be read."""

    @classmethod
    def parse(
        cls,
        place: tuple[str, str, str, str | None],
        checkpoint: Any,
        metadata: Any,
        writes: list[StoredWrite],
    ) -> StoredCheckpoint:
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
    def kept(self) -> set[str]:
        """The ids of the writes that are the console's, and no task's."""
        return {write.task_id for write in self.writes if write.channel == KEPT}

    @property
    def nodes_run(self) -> set[str]:
        return {node for node in self.seen if not node.startswith("__")}

    @property
    def graph_name(self) -> str | None:
        """The graph's name, where LangGraph's server or `create_agent` has left one."""
        name = self.metadata.get("graph_id") or self.metadata.get(AGENT_NAME)
        return str(name) if name else None

    @property
    def configurable(self) -> dict[str, Any]:
        """The scalars of its run's `configurable`, which LangGraph copies into the metadata."""
        return {
            name: value
            for name, value in self.metadata.items()
            if isinstance(value, str | int | float)
            and not (name in _NOT_CONFIG or name.startswith(_NOT_CONFIG_PREFIXES))
        }

    @property
    def delta_keys(self) -> list[str]:
        """Keys whose value is missing because it takes their reducer to put it together."""
        counters = self.metadata.get(DELTA_COUNTERS)
        keys = counters if isinstance(counters, dict) else ()
        return [key for key in keys if key in self.versions and key not in self.values]

    @property
    def encrypted(self) -> bool:
        """Whether some of it is encrypted under a key that is not at hand."""
        stored = (*self.values.values(), *(write.value for write in self.writes))
        return any(isinstance(each, Unreadable) and each.kind == "encrypted" for each in stored)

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
