"""What can be read of a `DeltaChannel` without its reducer."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from pausepoint.engine.checkpoint.records import StoredObject
from pausepoint.engine.primitives import Overwrite
from pausepoint.storage.langgraph.checkpoint import StoredCheckpoint
from pausepoint.storage.langgraph.source import Source


@dataclass
class Delta:
    """A key's last stored value, if it has one, and the writes since, oldest first."""

    snapshot: Any = None
    writes: list[Any] = field(default_factory=list)

    @property
    def items(self) -> list[Any]:
        """All that a list was given. Its reducer may have replaced or dropped some of them."""
        return _flattened([self.snapshot or [], *self.writes])

    def shown(self) -> StoredObject:
        """It is not passed off as the value, which only the reducer knows."""
        of_lists = any(isinstance(write, list) for write in self.writes)
        writes = _flattened(self.writes) if of_lists else self.writes
        fields = {"last_snapshot": self.snapshot} if self.snapshot else {}
        return StoredObject("langgraph.channels", "DeltaChannel", fields | {"writes": writes})


def read_deltas(source: Source, stored: StoredCheckpoint) -> dict[str, Delta]:
    """Walk back from a checkpoint until each of its `delta_keys` has a stored value."""
    deltas = {key: Delta() for key in stored.delta_keys}
    wanted, met = set(deltas), {stored.id}
    while wanted and (parent_id := stored.parent_id) and parent_id not in met:
        met.add(parent_id)
        if not (parent := source.load(stored.thread_id, stored.ns, parent_id, outline=True)):
            break
        for write in reversed(source.in_step_order(parent.writes)):
            if write.channel not in wanted:
                continue
            if isinstance(write.value, Overwrite):
                deltas[write.channel].snapshot = write.value.value
                wanted.remove(write.channel)
            else:
                deltas[write.channel].writes.append(write.value)
        if found := wanted.intersection(parent.values):
            whole = source.load(stored.thread_id, stored.ns, parent_id) or parent
            for key in found:
                deltas[key].snapshot = whole.values[key]
            wanted -= found
        stored = parent
    for delta in deltas.values():
        delta.writes.reverse()
    return deltas


def _flattened(writes: list[Any]) -> list[Any]:
    return [item for write in writes for item in (write if isinstance(write, list) else [write])]
