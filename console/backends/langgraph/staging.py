"""Holding back what is written, so that a change can be checked whole before any is stored."""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from typing import Any, cast

from langgraph.checkpoint.base import WRITES_IDX_MAP, BaseCheckpointSaver, CheckpointTuple

from pausepoint.console.backends.langgraph.checkpointers import Proxy
from pausepoint.engine.checkpoint.records import Write, checkpoint_config
from pausepoint.storage.langgraph import Snapshot

_Place = tuple[str, str, str]


class Staging(Proxy):
    def __init__(self, inner: Proxy, metadata: Mapping[str, Any] | None = None) -> None:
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
                pending += [(task_id, name, self.as_stored(value)) for name, value in writes]
        return cast(CheckpointTuple, saved._replace(pending_writes=pending))

    def put(self, config: Any, checkpoint: Any, metadata: Any, new_versions: Any) -> Any:
        place = (*_place(config)[:2], checkpoint["id"])
        encoded = self.serde.dumps_typed(checkpoint)
        self._checkpoints[place] = config, encoded, {**metadata, **self._metadata}, new_versions
        return checkpoint_config(*place)

    def put_writes(
        self, config: Any, writes: Sequence[Write], task_id: str, task_path: str = ""
    ) -> None:
        copies = [(channel, self.as_stored(value)) for channel, value in writes]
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


def _place(config: Any) -> _Place:
    named = config["configurable"]
    return str(named["thread_id"]), named.get("checkpoint_ns", ""), named.get("checkpoint_id") or ""


def writes_by_task(saved: Any) -> dict[str, list[Write]]:
    grouped: dict[str, list[Write]] = {}
    for task, channel, value in saved.pending_writes or ():
        grouped.setdefault(task, []).append((channel, value))
    return grouped


def load(saver: Proxy, snapshot: Snapshot) -> Any:
    """A checkpoint as LangGraph loads it, with instances of the user's own classes."""
    stored = snapshot.checkpoint
    return saver.get_tuple(checkpoint_config(stored.thread_id, stored.ns, stored.id))
