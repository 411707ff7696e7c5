"""The stream mode `messages`."""

from __future__ import annotations

from collections.abc import AsyncIterator, Iterable, Iterator
from itertools import starmap
from typing import Any, TypeVar
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import BaseMessage

from pausepoint.engine.checkpoint.comparing import new_message_id
from pausepoint.engine.checkpoint.records import Write
from pausepoint.engine.constants import NS_SEPARATOR, TAG_NOSTREAM
from pausepoint.engine.execution.run import CURRENT_SCOPE
from pausepoint.engine.streaming.stream import Stream
from pausepoint.engine.superstep.position import Position
from pausepoint.engine.superstep.task import Task

T = TypeVar("T")


class MessageEvents(BaseCallbackHandler):
    """Feeds the `messages` stream: models' tokens, and each new message that a node returns."""

    run_inline = True

    def __init__(self, stream: Stream, ns: str) -> None:
        self.stream, self.ns = stream, ns
        self.calls: dict[UUID, tuple[str, dict[str, Any]]] = {}
        self.seen: set[str] = set()
        self.read: dict[str | int, tuple[int, Any]] = {}

    # A model streams its tokens only to a handler that has these two methods.
    def tap_output_iter(self, run_id: UUID, output: Iterator[T]) -> Iterator[T]:
        return output

    def tap_output_aiter(self, run_id: UUID, output: AsyncIterator[T]) -> AsyncIterator[T]:
        return output

    def on_chat_model_start(self, serialized: Any, messages: Any, **call: Any) -> None:
        metadata, tags = call.get("metadata") or {}, call.get("tags") or []
        if scope := CURRENT_SCOPE.get():  # A model's own tags take the place of the run's.
            tags = [*dict.fromkeys((*scope.run.context.config["tags"], *tags))]
        if "langgraph_checkpoint_ns" in metadata and TAG_NOSTREAM not in tags:
            ns = metadata["langgraph_checkpoint_ns"].rpartition(NS_SEPARATOR)[0]
            if self.stream.subgraphs or ns == self.ns:
                own = [tag for tag in tags if not tag.startswith(("seq:step", "graph:step"))]
                self.calls[call["run_id"]] = ns, {**metadata, "tags": own} if own else metadata

    def on_llm_new_token(self, token: Any, **call: Any) -> None:
        message = getattr(call.get("chunk"), "message", None)
        if message is not None and call["run_id"] in self.calls:
            self._put(message, *self.calls[call["run_id"]])

    def on_llm_end(self, response: Any, **call: Any) -> None:
        if (origin := self.calls.pop(call["run_id"], None)) and response.generations[:1]:
            for generation in response.generations[0][:1]:
                if (
                    message := getattr(generation, "message", None)
                ) and message.id not in self.seen:
                    self._put(message, *origin)

    def on_llm_error(self, error: BaseException, **call: Any) -> None:
        self.calls.pop(call["run_id"], None)

    def node_wrote(
        self,
        position: Position,
        task: Task,
        writes: Iterable[Write],
        name: str = "",
        given: Iterable[Any] = (),
    ) -> None:
        """For a `@task` of the node, `name` and `given` are its name and its arguments."""
        new = [m for m in _messages_in(value for _, value in writes) if m.id not in self.seen]
        # What a task or a subgraph was given is not new either, when its caller returns that.
        if name or position.context.ns != self.ns or any(message.id for message in new):
            held = starmap(self._unread, [*position.state.values.items(), *enumerate(given)])
            self.seen.update(message.id for message in _messages_in(held) if message.id)
        for message in new:
            if message.id not in self.seen:
                metadata = position.context.task_metadata(task)
                metadata["langgraph_node"] = name or task.node.name
                self._put(message, position.context.ns, metadata)

    def _unread(self, key: str | int, value: Any) -> Any:
        """A long conversation is not read through at every step, only its new end."""
        if type(value) is not list or not value:
            return value
        count, last = self.read.get(key, (0, None))
        self.read[key] = len(value), value[-1]
        return value[count:] if 0 < count <= len(value) and value[count - 1] is last else value

    def _put(self, message: BaseMessage, ns: str, metadata: dict[str, Any]) -> None:
        message.id = message.id or new_message_id()
        self.seen.add(message.id)
        self.stream.put(ns, "messages", (message, metadata))


def _messages_in(values: Iterable[Any]) -> Iterator[BaseMessage]:
    for value in values:
        if isinstance(value, dict):
            yield from _messages_in(each for each in value.values() if not isinstance(each, dict))
        items = value if isinstance(value, list | tuple) else (value,)
        yield from (item for item in items if isinstance(item, BaseMessage))
