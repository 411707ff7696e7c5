"""Storing what finished nodes have changed in place, and nothing that a running node has."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from langgraph.checkpoint.base import CheckpointTuple

from pausepoint.console.backends.langgraph.checkpointers import Proxy
from pausepoint.console.backends.langgraph.describing import is_reserved
from pausepoint.engine.tuples import NamedTuple


class _Stored(NamedTuple):
    version: str
    """As the run knows it."""
    stored_as: str
    content: int


class InPlaceChanges(Proxy):
    def __init__(self, inner: Proxy, *, stores_all_values: bool) -> None:
        """LangGraph's SQLite saver stores every value each time. Others store one only when its
        version changes, so a value that was changed in place is given another version here."""
        super().__init__(inner)
        self._compares = not stores_all_values
        self._stored: dict[tuple[str, str], _Stored] = {}

    def get_tuple(self, config: Any) -> CheckpointTuple | None:
        if saved := super().get_tuple(config):
            for place, version, content in self._contents(config, saved.checkpoint):
                self._stored[place] = _Stored(version, version, content)
        return saved

    def put(self, config: Any, checkpoint: Any, metadata: Any, new_versions: Any) -> Any:
        if metadata.get("source") == "fork" and (parent := super().get_tuple(config)):
            # LangGraph starts the nodes of a replay without waiting for this checkpoint.
            values, untouched = checkpoint["channel_values"], parent.checkpoint["channel_values"]
            kept = (values.keys() & untouched.keys()) - new_versions.keys()
            checkpoint = {**checkpoint, "channel_values": values | {k: untouched[k] for k in kept}}
        versions, new_versions = dict(checkpoint["channel_versions"]), dict(new_versions)
        for place, version, content in self._contents(config, checkpoint):
            key, last = place[1], self._stored.get(place)
            if last and last.version == version:
                versions[key] = last.stored_as
                if content != last.content:
                    # The same counter, with another random part.
                    before = f"{int(version.partition('.')[0]) - 1}.0"
                    versions[key] = new_versions[key] = self.get_next_version(before, None)
            self._stored[place] = _Stored(version, versions[key], content)
        checkpoint = {**checkpoint, "channel_versions": versions}
        return super().put(config, checkpoint, metadata, new_versions)

    def _contents(self, config: Any, checkpoint: Any) -> Iterator[tuple[tuple[str, str], str, int]]:
        """Of the keys that can change in place, if their versions have a random part."""
        ns = config["configurable"].get("checkpoint_ns", "")
        for key, value in checkpoint["channel_values"].items() if self._compares else ():
            version = checkpoint["channel_versions"].get(key)
            is_fixed = isinstance(value, str | int | float | None) or is_reserved(key)
            if not is_fixed and "." in str(version):
                yield (ns, key), version, hash(self.serde.unencrypted.dumps_typed(value))
