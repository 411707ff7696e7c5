"""Which tasks start from a LangGraph checkpoint, and what each has recorded."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Final

from pausepoint.engine.checkpoint.records import TaskKey, Unreadable, Write
from pausepoint.engine.constants import INPUT, INTERRUPT, JOIN_PREFIX, PULL, PUSH, START
from pausepoint.engine.primitives import Interrupt
from pausepoint.storage.langgraph.checkpoint import StoredCheckpoint, StoredWrite
from pausepoint.storage.langgraph.layout import (
    CONTROL,
    ERROR,
    HANDLED,
    KEPT,
    NO_TASK,
    RESUME,
    question_id,
    task_id,
    task_ns,
    triggered_node,
    triggers_of,
)
from pausepoint.storage.langgraph.values import Notice, PlacedInterrupt

UNKNOWN_NODE: Final = "(unknown node)"


@dataclass(slots=True)
class StoredTask:
    id: str
    key: TaskKey
    node: str
    output: list[Write] = field(default_factory=list)
    """Every write but those of `CONTROL`. A task has finished once it has one."""
    asked: list[Interrupt] = field(default_factory=list)
    """Its latest questions, answered or not. Those of its subgraphs are copied here."""
    notices: list[Any] = field(default_factory=list)
    """The message of each `NodeInterrupt` that it last raised. These take no answer."""
    answers: list[Any] = field(default_factory=list)
    error: str | None = None
    error_last: bool = False
    """The error was stored after the output or the interrupt."""
    handled: bool = False
    """It raised, and its `error_handler` took over. `error` and `asked` are then the handler's."""
    void: bool = False
    """It stored output and then its router raised. The output has been taken out of `output`."""

    @property
    def is_node(self) -> bool:
        """Whether `node` names one of the graph's own nodes."""
        return self.node not in (START, INPUT) and not self.node.startswith(UNKNOWN_NODE)

    @property
    def started(self) -> bool:
        return bool(self.output or self.asked or self.notices or self.error or self.handled)

    @property
    def path(self) -> str:
        """LangGraph applies the writes of a step in the order of these."""
        if isinstance(self.key, int):
            return f"~{PUSH}, {self.key:010d}, {0:010d}"
        return f"~{PULL}, {self.node}"

    def take(self, writes: list[StoredWrite]) -> StoredTask:
        for identity, _, channel, value in writes:
            self.id = identity
            items = value if isinstance(value, list) else [value]
            if channel == INTERRUPT:
                self.asked = [
                    item if isinstance(item, Interrupt) else Interrupt(item, f"{identity}-{index}")
                    for index, item in enumerate(items)
                    if not isinstance(item, Notice)
                ]
                self.notices = [item.value for item in items if isinstance(item, Notice)]
                self.error_last = False
            elif channel == RESUME:
                self.answers = items
            elif channel == ERROR and value is not None:
                self.error_last = True
                hidden = isinstance(value, Unreadable)
                self.error = f"The error is {value.kind}." if hidden else str(value)
            elif channel == HANDLED:
                self.handled = True
            elif channel not in CONTROL:
                self.output.append((channel, value))
                self.error_last = False
        return self


def tasks_of(
    stored: StoredCheckpoint, joins: Iterable[str] = (), inferred: Mapping[str, str] | None = None
) -> list[StoredTask]:
    """Sends first, then the triggered nodes.

    `joins` are the graph's join channels, if it is known. `inferred` gives nodes that the
    checkpoint itself does not name, each with its trigger.
    """
    recorded: dict[str, list[StoredWrite]] = {}
    for write in stored.writes:
        if write.channel != KEPT:
            recorded.setdefault(write.task_id, []).append(write)
    triggered = _triggered(stored)
    guesses = {node: [via] for node, via in (inferred or {}).items() if node not in triggered}
    triggered |= guesses
    keyed: list[tuple[TaskKey, str]] = [
        *enumerate(send.node for send in stored.sends),
        *((node, node) for node in sorted(triggered)),
    ]
    known = [name for name in (*stored.versions, *joins) if name.startswith(JOIN_PREFIX)]
    early = stored.format < 2
    tasks, silent = [], []
    for key, node in keyed:
        triggers = triggered.get(node, ()) if early else triggers_of(node, known)
        identity = task_id(stored.ns, stored.id, stored.step, key, node, triggers, early=early)
        tasks.append(StoredTask(identity, key, node))
        if identity in recorded:
            tasks[-1].take(recorded.pop(identity))
        else:
            silent.append(tasks[-1])
    sent = StoredTask(NO_TASK, INPUT, INPUT).take(recorded.pop(NO_TASK, []))
    for task in tasks:
        if task.handled:
            _take_handler(task, recorded)
    # A question's id names its task, so placing those first leaves fewer to choose from.
    for writes in sorted(recorded.values(), key=_asks, reverse=True):
        _place(stored, writes, tasks, silent, guessed=guesses)
    return [sent, *tasks] if sent.output else tasks


def _take_handler(task: StoredTask, recorded: dict[str, list[StoredWrite]]) -> None:
    """The handler is a task of its own, whose path begins like that of the node that raised."""
    prefix = f"{task.path}, node_error_handler"
    ids = (name for name, writes in recorded.items() if writes[0].task_path.startswith(prefix))
    handler = StoredTask("", task.key, task.node).take(recorded.pop(next(ids, ""), []))
    if handler.started:
        task.error, task.asked, task.answers = handler.error, handler.asked, handler.answers


def _asks(writes: list[StoredWrite]) -> bool:
    return any(write.channel == INTERRUPT for write in writes)


def _place(
    stored: StoredCheckpoint,
    writes: list[StoredWrite],
    tasks: list[StoredTask],
    silent: list[StoredTask],
    guessed: Mapping[str, object],
) -> None:
    """Find the task of writes whose id could not be worked out.

    That id depends on joins that no node has reached yet, and early releases made it otherwise.
    The writes may also be no task's at all, but an edit's or those of a call within a task.
    """
    stray = StoredTask("", UNKNOWN_NODE, UNKNOWN_NODE).take(writes)
    path = writes[0].task_path
    kind, _, detail = path.removeprefix("~").partition(", ")
    depth = stored.ns.count(":")
    first = stray.asked[0] if stray.asked else None
    if kind == PULL:
        stray.key = stray.node = detail
    elif isinstance(first, PlacedInterrupt) and len(first.place) > depth:
        stray.key = stray.node = first.place[depth].partition(":")[0]
    elif path and not stored.sealed:
        return
    fitting = [task for task in silent if task.node == stray.node]
    if not fitting and stray.node == UNKNOWN_NODE and not path:
        answers = len(stray.answers)
        fitting = [
            task
            for task in silent
            if len(silent) == 1
            or (first and first.id == question_id(task_ns(stored.ns, task.node, stray.id), answers))
        ]
    if fitting:
        silent.remove(fitting[-1])
        fitting[-1].take(writes)
        return
    shown = {question.id for task in tasks for question in task.asked}
    asks = any(question.id not in shown for question in stray.asked)
    if not stray.output and (asks or stray.notices or stray.error):
        # These stood in for it. An entrypoint of the functional API is triggered as START is.
        for task in [task for task in silent if not task.is_node or task.node in guessed]:
            silent.remove(task)
            tasks.remove(task)
        if any(task.key == stray.key for task in tasks):
            stray.key = stray.node = f"{UNKNOWN_NODE} {len(tasks) + 1}"
        tasks.append(stray)


def _triggered(stored: StoredCheckpoint) -> dict[str, list[str]]:
    """The nodes whose trigger holds a value that they have not seen, with those triggers."""
    prefixes = ("branch:", JOIN_PREFIX, "start:") if stored.format < 3 else ("branch:", JOIN_PREFIX)
    nodes: dict[str, list[str]] = {}
    for channel, value in stored.values.items():
        if channel != START and not channel.startswith(prefixes):
            continue
        node = triggered_node(channel)
        # A deferred node's trigger also says whether the rest of the graph has finished.
        if channel != START and isinstance(value, list) and len(value) == 2:
            value, finished = value
            if not finished:
                continue
        if channel.startswith(JOIN_PREFIX) and not _complete(channel, value):
            continue
        if stored.versions.get(channel, 0) > stored.seen.get(node, {}).get(channel, -1):
            nodes.setdefault(node, []).append(channel)
    return nodes


def _complete(join: str, arrived: Any) -> bool:
    """Compared by parts, since a node's name may itself hold the `+` that parts the names."""
    if not isinstance(arrived, set):
        return False
    awaited = join.removeprefix(JOIN_PREFIX).rpartition(":")[0]
    return set(awaited.split("+")) == {part for name in arrived for part in str(name).split("+")}
