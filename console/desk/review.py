"""One thread as a reviewer reads it: all of it from one revision, and none of it from code."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from pausepoint.console.desk.diff import Change, diff_states
from pausepoint.console.desk.questions import Ask, read_calls
from pausepoint.engine.checkpoint.namespaces import node_path
from pausepoint.engine.checkpoint.records import CheckpointTuple, checkpoint_config
from pausepoint.engine.checkpoint.saver import Reader
from pausepoint.engine.checkpoint.tasks import PendingTask, waiting_gates
from pausepoint.engine.checkpoint.threads import Decision, Gate, Shape, Thread
from pausepoint.engine.constants import MISSING, NS_SEPARATOR, is_internal
from pausepoint.engine.errors import UnknownCheckpointError
from pausepoint.storage.errors import no_thread

_RESUMES = ("approve", "answer", "replay", "supersede")
_RECENT_DECISIONS = 20


class Channel(NamedTuple):
    """One channel at one checkpoint. `value` is `MISSING` when it is empty."""

    name: str
    value: Any
    version: Any
    seen: dict[str, Any]
    """The version that each node last saw."""
    kind: str | None
    reducer: str | None
    declared: str | None
    internal: bool
    default: str | None
    """While it is empty: what a node gets in its place, in words."""

    @property
    def is_blank(self) -> bool:
        return self.value is MISSING and self.default is None


@dataclass(frozen=True)
class Frame:
    """The state of the graph, or of one of its subgraphs, at one checkpoint."""

    ns: str
    saved: CheckpointTuple
    tasks: list[PendingTask]
    shape: Shape | None

    @property
    def id(self) -> str:
        return self.saved.id

    @property
    def parent_id(self) -> str | None:
        parent = self.saved.parent_config
        return parent["configurable"]["checkpoint_id"] if parent else None

    @property
    def step(self) -> int:
        return self.saved.metadata.get("step", -1)

    @property
    def versions(self) -> Mapping[str, Any]:
        return self.saved.checkpoint["channel_versions"]

    @property
    def seen(self) -> Mapping[str, Mapping[str, Any]]:
        return self.saved.checkpoint["versions_seen"]

    @property
    def next(self) -> tuple[str, ...]:
        """The pending nodes that have not finished."""
        return tuple(task.node for task in self.tasks if task.progress.writes is None)

    @property
    def due(self) -> tuple[str, ...]:
        """Of those, the ones that do not wait at a breakpoint of a subgraph."""
        return tuple(
            task.node
            for task in self.tasks
            if task.progress.writes is None
            and all(gate.ns == self.ns for gate in task.progress.gates)
        )

    @cached_property
    def values(self) -> dict[str, Any]:
        held = self.saved.checkpoint["channel_values"]
        order = {**dict.fromkeys(self.shape["channels"] if self.shape else ()), **held}
        return {key: held[key] for key in order if key in held and not is_internal(key)}

    @cached_property
    def channels(self) -> list[Channel]:
        held = self.saved.checkpoint["channel_values"]
        declared = self.shape["channels"] if self.shape else {}
        defaults = self.shape.get("defaults", {}) if self.shape else {}
        seen: dict[str, dict[str, Any]] = {}
        for node, versions in self.seen.items():
            for name, version in versions.items():
                seen.setdefault(name, {})[node] = version
        channels = []
        for name in {**declared, **held, **self.versions}:
            kind, reducer, typ = declared.get(name, (None, None, None))
            value, version = held.get(name, MISSING), self.versions.get(name)
            saw = seen.get(name, {})
            default = defaults.get(name) if value is MISSING else None
            channels.append(
                Channel(name, value, version, saw, kind, reducer, typ, is_internal(name), default)
            )
        return channels


@dataclass(frozen=True)
class Review:
    """What a decision is made on. Every action sends its `revision` along."""

    thread: Thread
    head: Frame
    questions: tuple[Ask, ...]
    """Those of the pending step, answered ones too."""
    subgraphs: tuple[str, ...]
    """The namespaces of the subgraphs in which something waits."""
    held: tuple[Frame, ...] = ()
    """The subgraphs whose breakpoints an approval lets through, all at once."""

    @property
    def breakpoints(self) -> tuple[Gate, ...]:
        return waiting_gates(self.thread.gate, self.head.tasks) if self.thread.gate else ()

    @property
    def deciding(self) -> list[Frame]:
        """The graphs that a resume sets going."""
        return [*self.held] if self.held and not self.head.due else [*self.held, self.head]

    @property
    def runs(self) -> tuple[str, ...]:
        """The nodes that a resume starts with, each under the path to its subgraph."""
        gates = _passed(self.thread, self.head)
        if not gates:
            return self.head.next
        held, named = {frame.ns: frame for frame in self.held}, []
        for gate in gates:
            path, frame = node_path(gate.ns), held.get(gate.ns)
            due = frame.due if frame else gate.nodes if gate.reason == "before" else ()
            named += [" › ".join((*path, node)) for node in due]
            if not (frame.next if frame else due):
                last = path if frame else (*path, ", ".join(gate.nodes))
                named.append(f"whatever follows {' › '.join(last)}")
        return (*named, *self.head.due)

    @property
    def thread_id(self) -> str:
        return self.thread.thread_id

    @property
    def revision(self) -> str:
        return self.thread.revision

    @property
    def open(self) -> list[Ask]:
        if self.thread.status in ("done", "rejected"):
            return []
        return [ask for ask in self.questions if ask.answer is MISSING]

    @property
    def nodes(self) -> set[str]:
        """The nodes that have run or are pending."""
        return {*self.thread.next, *(node for node in self.head.seen if node[:2] != "__")}


class Background(NamedTuple):
    """How a thread came to be as it is."""

    output: dict[str, Any]
    """At a breakpoint after a node: what each node wrote."""
    edits: list[tuple[Decision, list[Change]]]
    """Those made since the run paused, newest first."""
    previous: Frame | None
    """The pause before this one."""
    changes: list[Change]
    """From that pause to now."""
    latest: Decision | None


def read_thread(reader: Reader, thread_id: str) -> Thread:
    if thread := reader.get_thread(thread_id):
        return thread
    raise no_thread(thread_id)


def read_frame(reader: Reader, thread: Thread, ns: str, checkpoint_id: str | None) -> Frame:
    saved = reader.inspect(checkpoint_config(thread.thread_id, ns, checkpoint_id))
    if saved is None:
        raise UnknownCheckpointError(
            f"Thread {thread.thread_id!r} has no checkpoint {checkpoint_id or ns!r}."
        )
    shape = thread.shape
    for node in node_path(ns):
        shape = shape["subgraphs"].get(node) if shape else None
    return Frame(ns, saved, reader.get_tasks(saved), shape)


def stored_frames(reader: Reader, thread: Thread, namespaces: Iterable[str]) -> Iterator[Frame]:
    """The heads of subgraphs. One compiled with `checkpointer=False` has none."""
    for ns in namespaces:
        with suppress(UnknownCheckpointError):
            yield read_frame(reader, thread, ns, None)


def read_review(reader: Reader, thread_id: str) -> Review:
    while True:
        thread = read_thread(reader, thread_id)
        head = read_frame(reader, thread, "", thread.checkpoint_id)
        held = tuple(stored_frames(reader, thread, (gate.ns for gate in _passed(thread, head))))
        # These are several reads: a revision must never go out with another's questions.
        if thread.status == "running" or read_thread(reader, thread_id).revision == thread.revision:
            return Review(thread, head, tuple(_questions(head)), tuple(_waiting(head)), held)


def read_background(reader: Reader, review: Review) -> Background:
    thread = review.thread
    recent = reader.list_decisions(thread.thread_id, limit=_RECENT_DECISIONS, values=False)
    edits, previous = [], None
    for decision in recent:
        if decision.action in ("edit", "skip") and decision.after:
            (full,) = reader.list_decisions(thread.thread_id, before=decision.number + 1, limit=1)
            edits.append((full, diff_states(full.before, full.after)))
        elif decision.action in _RESUMES and decision.checkpoint_id != thread.checkpoint_id:
            asked_before = decision.action == "answer" and any(ask.edited for ask in review.open)
            if asked_before:
                continue
            if reader.inspect(checkpoint_config(thread.thread_id, "", decision.checkpoint_id)):
                previous = read_frame(reader, thread, "", decision.checkpoint_id)
            break
    changes = diff_states(previous.values, review.head.values) if previous else []
    output: dict[str, Any] = {}
    gate = thread.gate
    if gate and gate.reason == "after" and (pause := reader.get_pause(thread.thread_id)):
        output = pause.output if len(pause.nodes) > 1 else {pause.nodes[0]: pause.output}
    return Background(output, edits, previous, changes, recent[0] if recent else None)


def _passed(thread: Thread, head: Frame) -> list[Gate]:
    """The breakpoints of subgraphs that the console's approval lets through, one for each."""
    if thread.gate is None or thread.gate.reason == "question":
        return []
    return [*{gate.ns: gate for gate in waiting_gates(thread.gate, head.tasks) if gate.ns}.values()]


def _questions(head: Frame) -> Iterator[Ask]:
    for task in head.tasks:
        for question in task.progress.questions.values():
            if question.answer is MISSING and task.progress.writes is not None:
                continue
            asked, path = question.interrupt, tuple(node_path(question.ns)) or (task.node,)
            schema = asked.response_schema
            given = (question.edited, question.answer, *read_calls(asked.value, schema))
            yield Ask(asked.id, asked.value, schema, path, *given)


def _waiting(head: Frame) -> Iterator[str]:
    """Each namespace on the way to a question or a breakpoint, once, outermost first."""
    found: set[str] = set()
    for task in head.tasks:
        if task.progress.writes is not None:
            continue
        inner = [question.ns.rpartition(NS_SEPARATOR)[0] for question in task.progress.open]
        for ns in (*(gate.ns for gate in task.progress.gates), *inner):
            levels = ns.split(NS_SEPARATOR)
            for depth in range(1, len(levels) + 1):
                if (each := NS_SEPARATOR.join(levels[:depth])) and each not in found:
                    found.add(each)
                    yield each
