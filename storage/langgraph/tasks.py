"""Which tasks start from a LangGraph checkpoint, and what each has recorded."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from hashlib import sha1
from typing import Any, Final

from xxhash import xxh3_128_hexdigest

from pausepoint.engine.checkpoint.namespaces import join_ns
from pausepoint.engine.checkpoint.records import TaskKey, Unreadable, Write
from pausepoint.engine.constants import (
    EDGE_PREFIX,
    INPUT,
    INTERRUPT,
    JOIN_PREFIX,
    NS_SEPARATOR,
    PULL,
    PUSH,
    START,
)
from pausepoint.engine.primitives import Interrupt
from pausepoint.storage.langgraph.source import Stored, StoredWrite
from pausepoint.storage.langgraph.values import PlacedInterrupt

RESUME: Final = "__resume__"
ERROR: Final = "__error__"
NO_TASK: Final = "00000000-0000-0000-0000-000000000000"
"""The task id of what a caller sent in a `Command`."""

UNKNOWN_NODE: Final = "(unknown node)"
CONTROL: Final = (INTERRUPT, RESUME, ERROR, "__error_source_node__", "__scheduled__")


@dataclass(slots=True)
class Task:
    id: str
    key: TaskKey
    node: str
    output: list[Write] = field(default_factory=list)
    """Every write but those of `CONTROL`. A task has finished once it has one."""
    asked: list[Interrupt] = field(default_factory=list)
    """Its latest questions, answered or not. Those of its subgraphs are copied here."""
    answers: list[Any] = field(default_factory=list)
    error: str | None = None
    error_last: bool = False
    """The error was stored after the output."""
    void: bool = False
    """It stored output and then its router raised. The output has been taken out of `output`."""

    @property
    def is_node(self) -> bool:
        """Whether `node` names one of the graph's own nodes."""
        return self.node not in (START, INPUT) and not self.node.startswith(UNKNOWN_NODE)

    def take(self, writes: list[StoredWrite]) -> Task:
        for task_id, _, channel, value in writes:
            self.id = task_id
            items = value if isinstance(value, list) else [value]
            if channel == INTERRUPT:
                self.asked = [
                    item if isinstance(item, Interrupt) else Interrupt(item, f"{task_id}-{index}")
                    for index, item in enumerate(items)
                ]
            elif channel == RESUME:
                self.answers = items
            elif channel == ERROR and value is not None:
                self.error_last = True
                hidden = isinstance(value, Unreadable)
                self.error = f"The error is {value.kind}." if hidden else str(value)
            elif channel not in CONTROL:
                self.output.append((channel, value))
                self.error_last = False
        return self


def task_ns(ns: str, node: str, identity: str) -> str:
    """The namespace of a task, and of the first subgraph that it runs."""
    return join_ns(ns, f"{node}:{identity}")


def question_id(ns: str, answers: int) -> str:
    """The id of the question that a task asks after that many answers."""
    place = f"{ns}{NS_SEPARATOR}{answers}" if answers else ns
    return xxh3_128_hexdigest(place.encode(errors="replace"))


def task_id(
    ns: str,
    checkpoint_id: str,
    step: int,
    key: TaskKey,
    node: str,
    triggers: Iterable[str],
    *,
    early: bool = False,
) -> str:
    """LangGraph stores no list of tasks: writes find theirs by this digest of its place."""
    cause = [PUSH, str(key)] if isinstance(key, int) else [PULL, *sorted(triggers)]
    text = "".join([join_ns(ns, node), str(step + 1), node, *cause])
    try:
        data = bytes.fromhex(checkpoint_id.replace("-", "")) + text.encode()
    except ValueError:  # Not one of LangGraph's ids, so no write will match.
        data = f"{checkpoint_id}{text}".encode(errors="replace")
    digits = sha1(data, usedforsecurity=False).hexdigest() if early else xxh3_128_hexdigest(data)
    return f"{digits[:8]}-{digits[8:12]}-{digits[12:16]}-{digits[16:20]}-{digits[20:32]}"


def triggers_of(node: str, channels: Iterable[str]) -> list[str]:
    """The channels that can start a node, given those that the graph is known to have."""
    if node == START:
        return [START]
    joins = {name for name in channels if name.startswith(JOIN_PREFIX) and _target(name) == node}
    return [f"{EDGE_PREFIX}{node}", *joins]


def tasks_of(
    stored: Stored, joins: Iterable[str] = (), inferred: Mapping[str, str] | None = None
) -> list[Task]:
    """Sends first, then the triggered nodes.

    `joins` are the graph's join channels, if it is known. `inferred` gives nodes that the
    checkpoint itself does not name, each with its trigger.
    """
    recorded: dict[str, list[StoredWrite]] = {}
    for write in stored.writes:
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
        tasks.append(Task(identity, key, node))
        if identity in recorded:
            tasks[-1].take(recorded.pop(identity))
        else:
            silent.append(tasks[-1])
    sent = Task(NO_TASK, INPUT, INPUT).take(recorded.pop(NO_TASK, []))
    for writes in recorded.values():
        _place(stored, writes, tasks, silent, guessed=guesses)
    return [sent, *tasks] if sent.output else tasks


def _place(
    stored: Stored,
    writes: list[StoredWrite],
    tasks: list[Task],
    silent: list[Task],
    guessed: Mapping[str, object],
) -> None:
    """Find the task of writes whose id could not be worked out.

    That id depends on joins that no node has reached yet, and early releases made it otherwise.
    The writes may also be no task's at all, but an edit's or those of a call within a task.
    """
    stray = Task("", UNKNOWN_NODE, UNKNOWN_NODE).take(writes)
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
    if not stray.output and (asks or stray.error):
        # These stood in for it. An entrypoint of the functional API is triggered as START is.
        for task in [task for task in silent if not task.is_node or task.node in guessed]:
            silent.remove(task)
            tasks.remove(task)
        if any(task.key == stray.key for task in tasks):
            stray.key = stray.node = f"{UNKNOWN_NODE} {len(tasks) + 1}"
        tasks.append(stray)


def _triggered(stored: Stored) -> dict[str, list[str]]:
    """The nodes whose trigger holds a value that they have not seen, with those triggers."""
    prefixes = ("branch:", JOIN_PREFIX, "start:") if stored.format < 3 else ("branch:", JOIN_PREFIX)
    nodes: dict[str, list[str]] = {}
    for channel, value in stored.values.items():
        if channel != START and not channel.startswith(prefixes):
            continue
        node = _target(channel)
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


def _target(trigger: str) -> str:
    return trigger.rpartition(":")[2]


def _complete(join: str, arrived: Any) -> bool:
    """Compared by parts, since a node's name may itself hold the `+` that parts the names."""
    if not isinstance(arrived, set):
        return False
    awaited = join.removeprefix(JOIN_PREFIX).rpartition(":")[0]
    return set(awaited.split("+")) == {part for name in arrived for part in str(name).split("+")}
