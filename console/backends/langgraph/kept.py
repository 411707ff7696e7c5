"""The results of a `ToolNode`'s finished calls, which LangGraph would run again with their node.

Each is a pending write of its checkpoint under an id that no task has, as a `@task`'s result is.
So the app's serializer stores it, the app's own runs ignore it, and a replay starts without it.
"""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from langchain_core.messages import ToolMessage
from langgraph.channels import UntrackedValue
from langgraph.pregel import _algo
from langgraph.types import Command

from pausepoint.console.backends.langgraph.checkpointers import Proxy
from pausepoint.console.backends.langgraph.staging import load
from pausepoint.console.review.values import to_json
from pausepoint.engine.checkpoint.records import checkpoint_config
from pausepoint.engine.constants import MISSING
from pausepoint.engine.proposals.calls import ToolCall
from pausepoint.engine.proposals.plain import fields_of
from pausepoint.storage.langgraph import Snapshot, layout


@dataclass
class Call:
    """With the numbers that it drew in its task. LangGraph finds what is stored by those."""

    result: Any = MISSING
    answers: list[tuple[int, Any]] = field(default_factory=list)
    graphs: list[int] = field(default_factory=list)
    tasks: list[int] = field(default_factory=list)
    digest: str = ""
    """Of its id, tool and arguments."""


def kept_writes(saver: Proxy, root: Snapshot) -> dict[tuple[str, str], Any]:
    """By the id of the checkpoint and that of the write."""
    return {
        (snapshot.checkpoint.id, name): value
        for snapshot in root.walk()
        if snapshot.checkpoint.kept
        for name, channel, value in load(saver, snapshot).pending_writes
        if channel == layout.KEPT
    }


def kept_results(saver: Proxy, root: Snapshot, calls: Iterable[ToolCall]) -> dict[Any, Any]:
    """By the id of each of these calls, what it returned if it has finished."""
    stored = (each for each in kept_writes(saver, root).values() if isinstance(each, dict))
    results = {each.get("digest"): each["result"] for each in stored}
    return {call.id: results.get(_digest(_text(call))) for call in calls}


def own_message(results: Mapping[Any, Any], call_id: str) -> ToolMessage | None:
    given = _messages_in(results.get(call_id))
    return next((each for each in given if each.tool_call_id == call_id), None)


def updates_in(result: Any) -> Iterator[tuple[str, Any]]:
    """What the Commands in a result write to their own graph."""
    if isinstance(result, Command) and result.graph is None:
        yield from (fields_of(result.update) or {}).items()
    elif isinstance(result, list):
        for each in result:
            yield from updates_in(each)


def _messages_in(result: Any) -> Iterator[ToolMessage]:
    if isinstance(result, ToolMessage):
        yield result
    elif isinstance(result, Command):
        yield from _messages_in([*(fields_of(result.update) or {"": result.update}).values()])
    elif isinstance(result, list):
        for each in result:
            yield from _messages_in(each)


def _digest(text: str) -> str:
    return layout.kept_id("", text)


def _text(call: ToolCall) -> str:
    return json.dumps(to_json([call.id, call.name, call.args]), sort_keys=True)


class Keeper:
    """For one attempt of a task. `writes` are the run's, so that a retry finds them too."""

    def __init__(
        self, task: Any, ns: str, channels: Mapping[str, Any], writes: dict[tuple[str, str], Any]
    ) -> None:
        self._task = task
        named = task.config["configurable"]
        self._saver = named.get("__pregel_checkpointer")
        self._checkpoint_id: str = named["checkpoint_map"][ns]
        self._config = checkpoint_config(named.get("thread_id"), ns, self._checkpoint_id)
        self._channels = channels
        self._writes = writes
        self._seen: Counter[str] = Counter()
        self._has_kept_all = True

    def find(self, call: ToolCall) -> tuple[str, Call]:
        """The id to keep a call under, and the call as it is kept or else a new one."""
        text = _text(call)
        self._seen[text] += 1
        name = self._id(f"{self._seen[text]} {text}")
        if (stored := self._writes.get((self._checkpoint_id, name))) is None:
            return name, Call(digest=_digest(text))
        return name, Call(**stored | {"result": self._as_kept(stored["result"])})

    def keep(self, name: str, call: Call) -> None:
        record = vars(call) | {"result": self._as_kept(call.result)}
        try:
            if self._saver:
                self._saver.serde.dumps_typed(record)
        except TypeError:  # The node may yet take out what cannot be stored, such as an artifact.
            self._has_kept_all = False
        else:
            self._write(name, record)

    def note_pause(self) -> None:
        """Without this a reader takes it that the app ran the calls, and warns of repeats."""
        if self._has_kept_all:
            self._write(self._id(""), True)

    def _id(self, what: str) -> str:
        return layout.kept_id(_algo.task_path_str(self._task.path), what)

    def _write(self, name: str, value: Any) -> None:
        if self._saver and (self._checkpoint_id, name) not in self._writes:
            self._saver.put_writes(self._config, [(layout.KEPT, value)], name, layout.KEPT)
        self._writes[self._checkpoint_id, name] = value

    def _as_kept(self, result: Any) -> Any:
        """`ToolNode` knows `PARENT` by its identity, and an untracked key must not be stored."""
        if isinstance(result, list):
            return [*map(self._as_kept, result)]
        if not isinstance(result, Command):
            return result
        if isinstance(update := result.update, dict):
            untracked = {k for k, of in self._channels.items() if isinstance(of, UntrackedValue)}
            update = {key: value for key, value in update.items() if key not in untracked}
        graph = Command.PARENT if result.graph == Command.PARENT else result.graph
        return replace(result, graph=graph, update=update)
