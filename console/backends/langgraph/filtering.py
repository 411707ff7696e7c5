"""What a graph must not read from its app's database, and what it must not write there."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from langgraph.checkpoint.base import CheckpointTuple

from pausepoint.console.backends.engines import Call
from pausepoint.console.backends.langgraph.checkpointers import Proxy
from pausepoint.engine.checkpoint.records import Write
from pausepoint.engine.checkpoint.secrets import looks_secret, redacted, split_configurable
from pausepoint.engine.constants import INTERRUPT
from pausepoint.storage.langgraph import layout


def withheld(call: Call) -> tuple[str, ...]:
    """The names in the reviewer's `--config` whose values must not be stored."""
    return tuple(split_configurable({"configurable": {}, **call.config})[1])


class FilteringSaver(Proxy):
    """Hides an answer that was stored without a question's id, which LangGraph would give to the
    next question as well. Hides the output of the `void` tasks, whose routers raised, so that they
    run again. Keeps the reviewer's secrets out of the metadata and the errors that are stored.
    """

    def __init__(self, inner: Any, call: Call, void: Collection[str] = ()) -> None:
        super().__init__(inner)
        self._call = call
        self._void = void
        self._failed: set[str] = set()
        labels = call.config.get("metadata", {})
        self._secrets = {*withheld(call), *(n for n, v in labels.items() if looks_secret(n, v))}

    def get_tuple(self, config: Any) -> CheckpointTuple | None:
        if (saved := super().get_tuple(config)) is None:
            return None
        writes = [
            (task, channel, value)
            for task, channel, value in saved.pending_writes or ()
            if (task, channel) != (layout.NO_TASK, layout.RESUME)
            and (task not in self._void or channel in layout.CONTROL)
        ]
        self._failed.update(task for task, channel, _ in writes if channel == layout.ERROR)
        return saved._replace(pending_writes=writes)

    def put(self, config: Any, checkpoint: Any, metadata: Any, new_versions: Any) -> Any:
        # A saver copies the scalars of both parts into the checkpoint's metadata.
        public = {part: self._public(config.get(part, {})) for part in ("configurable", "metadata")}
        return super().put(public, checkpoint, self._public(metadata), new_versions)

    def put_writes(
        self, config: Any, writes: Sequence[Write], task_id: str, task_path: str = ""
    ) -> None:
        safe = [(name, self._safe(part) if name == layout.ERROR else part) for name, part in writes]
        super().put_writes(config, safe, task_id, task_path)
        channels = {channel for channel, _ in writes}
        has_finished = layout.ERROR not in channels and channels.difference(layout.CONTROL)
        # Under LangGraph 1.0's ids, a later question beside an old error would look answered.
        asks_on = layout.RESUME in channels and dict(writes).get(INTERRUPT)
        if (task_id in self._void and has_finished) or (task_id in self._failed and asks_on):
            super().put_writes(config, [(layout.ERROR, None)], task_id, task_path)

    def _public(self, values: Mapping[str, Any]) -> dict[str, Any]:
        return {name: value for name, value in values.items() if name not in self._secrets}

    def _safe(self, error: Any) -> Any:
        """LangGraph stores an exception as its `repr`."""
        if not isinstance(error, BaseException):
            return error
        return redacted(repr(error), self._call.config, self._call.context)
