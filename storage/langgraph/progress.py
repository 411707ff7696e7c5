"""How far a step has come, in the graph and in each subgraph that its tasks are running.

The root's own record can mislead. It keeps a copy of a subgraph's question after that has been
answered, and a task's last error after it has been retried. The innermost record is the true one.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import count
from operator import attrgetter
from typing import Final

from pausepoint.engine.checkpoint.format import MEMO_RESULT, Progress, Question, Target
from pausepoint.engine.checkpoint.namespaces import shared_namespace
from pausepoint.engine.checkpoint.threads import Breakpoints, Gate
from pausepoint.engine.constants import (
    EDGE_PREFIX,
    END,
    INPUT,
    INTERRUPT,
    JOIN_PREFIX,
    MISSING,
    NS_SEPARATOR,
    START,
)
from pausepoint.engine.errors import DamagedDataError
from pausepoint.engine.primitives import Send
from pausepoint.storage.langgraph.checkpoint import StoredCheckpoint
from pausepoint.storage.langgraph.graphs import KnownGraph
from pausepoint.storage.langgraph.layout import MAX_EDITS, RETURN, SENDS, question_id, task_ns
from pausepoint.storage.langgraph.source import Source
from pausepoint.storage.langgraph.tasks import UNKNOWN_NODE, StoredTask, tasks_of

MAX_SUBGRAPH_DEPTH: Final = 64
_SAMPLE: Final = 50


@dataclass(slots=True)
class Snapshot:
    """A checkpoint with its tasks. The mappings are by task id."""

    checkpoint: StoredCheckpoint
    tasks: list[StoredTask]
    progress: dict[str, Progress] = field(default_factory=dict)
    inner: dict[str, list[Snapshot]] = field(default_factory=dict)
    """The head of each subgraph that an unfinished task has started."""
    gate: Gate | None = None
    """The breakpoint that explains why none of the tasks has started."""

    @property
    def unfinished(self) -> list[StoredTask]:
        return [task for task in self.tasks if not task.output]

    def ns_of(self, task: StoredTask) -> str:
        return task_ns(self.checkpoint.ns, task.node, task.id)

    def walk(self, met: set[str] | None = None) -> Iterator[Snapshot]:
        """This snapshot and those within it, each once."""
        met = set() if met is None else met
        met.add(self.checkpoint.ns)
        yield self
        for snapshots in self.inner.values():
            for snapshot in snapshots:
                if snapshot.checkpoint.ns not in met:
                    yield from snapshot.walk(met)


class ProgressReader:
    """Reads the snapshots of one thread, each subgraph's head only once."""

    def __init__(self, source: Source, graph: KnownGraph | None) -> None:
        self._source = source
        self._graph = graph
        self._heads: dict[str, Snapshot | None] = {}

    def snapshot(self, stored: StoredCheckpoint) -> Snapshot:
        if stored.ns.count(NS_SEPARATOR) > MAX_SUBGRAPH_DEPTH:
            raise DamagedDataError(
                f"Thread {stored.thread_id!r} nests more than {MAX_SUBGRAPH_DEPTH} subgraphs."
            )
        snapshot = Snapshot(stored, self.tasks(stored))
        self._void_failed_output(snapshot)
        for task in snapshot.tasks:
            if not task.output and (inner := list(self._subgraphs(snapshot, task))):
                snapshot.inner[task.id] = inner
            snapshot.progress[task.id] = _progress(snapshot, task)
        started = any(task.started for task in snapshot.tasks)
        if (snapshot.tasks or stored.ns) and not started and not snapshot.inner:
            snapshot.gate = self._gate(snapshot)
        return snapshot

    def tasks(self, stored: StoredCheckpoint) -> list[StoredTask]:
        graph = self._graph_at(stored.ns)
        return tasks_of(stored, graph.joins if graph else (), self._inferred(stored, graph))

    def last_step(self, stored: StoredCheckpoint) -> tuple[str, ...]:
        """The nodes whose output led to a checkpoint, looking past the edits since."""
        for _ in range(MAX_EDITS):
            if "after" in stored.note:
                return tuple(stored.note["after"])
            if stored.source == "input" or not (parent := self.parent(stored)):
                break
            if stored.source == "loop":
                nodes = (task.node for task in self.tasks(parent) if task.node != INPUT)
                return tuple(dict.fromkeys(nodes))
            stored = parent
        return ()

    def before_edits(self, stored: StoredCheckpoint) -> StoredCheckpoint:
        """The checkpoint itself if a run made it, or else the nearest ancestor that one did."""
        for _ in range(MAX_EDITS):
            if stored.source in ("loop", "input") or not (parent := self.parent(stored)):
                break
            stored = parent
        return stored

    def parent(self, stored: StoredCheckpoint, *, outline: bool = True) -> StoredCheckpoint | None:
        if stored.parent_id is None:
            return None
        return self._source.load(stored.thread_id, stored.ns, stored.parent_id, outline=outline)

    def _void_failed_output(self, snapshot: Snapshot) -> None:
        """LangGraph takes a task whose router raised for finished, and drops all that follows it.

        An error also stays on record after a retry has succeeded. That one came before the output,
        and would not have kept a step from ending.
        """
        stored, stalled = snapshot.checkpoint, not snapshot.unfinished
        failed = [t for t in snapshot.tasks if t.output and t.error and (t.error_last or stalled)]
        head = failed and self._source.load(stored.thread_id, stored.ns, outline=True)
        for task in failed if head and head.id == stored.id else ():
            task.output, task.void = [], True

    def _graph_at(self, ns: str) -> KnownGraph | None:
        return self._graph.at(ns) if self._graph else None

    def _subgraphs(self, snapshot: Snapshot, task: StoredTask) -> Iterator[Snapshot]:
        thread_id, first = snapshot.checkpoint.thread_id, snapshot.ns_of(task)
        for call in count():
            head = self._head(thread_id, f"{first}{NS_SEPARATOR}{call}" if call else first)
            if head is None:
                break
            yield head
        # This history outlives the task, so one that has ended may be an earlier task's.
        if not call and (head := self._head(thread_id, shared_namespace(first))):
            started_from = head.checkpoint.metadata["parents"].get(snapshot.checkpoint.ns)
            if head.tasks or started_from == snapshot.checkpoint.id:
                yield head

    def _head(self, thread_id: str, ns: str) -> Snapshot | None:
        if ns not in self._heads:
            self._heads[ns] = None
            if stored := self._source.load(thread_id, ns, outline=True):
                self._heads[ns] = self.snapshot(stored)
        return self._heads[ns]

    def _gate(self, snapshot: Snapshot) -> Gate | None:
        ns = snapshot.checkpoint.ns
        if not (graph := self._graph_at(ns)):
            return None
        if graph.after and (nodes := _among(self.last_step(snapshot.checkpoint), graph.after)):
            return Gate("after", nodes, ns)
        nodes = _among(tuple(task.node for task in snapshot.tasks), graph.before)
        return Gate("before", nodes, ns) if nodes else None

    def _inferred(self, stored: StoredCheckpoint, graph: KnownGraph | None) -> Mapping[str, str]:
        """Pending nodes that a checkpoint does not name, each with its trigger."""
        if stored.sealed:
            parent = self.parent(stored)
            written = [write.channel for write in parent.writes] if parent else []
            edges = (name for name in written if name.startswith((EDGE_PREFIX, JOIN_PREFIX)))
            sent = {UNKNOWN_NODE: SENDS} if SENDS in written else {}
            return {name.rpartition(":")[2]: name for name in edges} | sent
        if stored.format >= 3:
            return {}
        # Early formats say which nodes have just run, and leave their edges to the graph.
        ran = stored.nodes_run.intersection(stored.values)
        if graph:
            plain = (edge for edge in graph.shape["edges"] if not edge[2] and edge[1] != END)
            return {target: source for source, target, *_ in plain if source in ran}
        if any(task.is_node for task in tasks_of(stored)):
            return {}
        return {node: via for node, via in self._edges_taken(stored) if via in ran}

    def _edges_taken(self, stored: StoredCheckpoint) -> Iterator[tuple[str, str]]:
        """Each node with a trigger that it has seen, in threads that went at least as far."""
        others = [] if stored.ns else _recently_seen(self._source, self._source.change_token())
        for seen in (stored.seen, *others):
            if seen.keys() >= stored.nodes_run:
                nodes = (node for node in seen if not node.startswith("__"))
                yield from ((node, via) for node in nodes for via in seen[node])


@lru_cache(maxsize=1)
def _recently_seen(source: Source, _token: Hashable) -> list[dict[str, dict[str, int]]]:
    found = []
    for thread_id in source.recent_threads()[:_SAMPLE]:
        with suppress(DamagedDataError):
            if head := source.load(thread_id, "", outline=True):
                found.append(head.seen)
    return found


def _among(nodes: tuple[str, ...], breakpoints: Breakpoints) -> tuple[str, ...]:
    chosen = (
        node for node in nodes if node != START and (breakpoints == "*" or node in breakpoints)
    )
    return tuple(dict.fromkeys(chosen))


def _progress(snapshot: Snapshot, task: StoredTask) -> Progress:
    stored, inner = snapshot.checkpoint, snapshot.inner.get(task.id, [])
    progress, failed_inside = Progress(), False
    for each in inner:
        for part in each.progress.values():
            progress.questions.update(part.questions)
            progress.gates = list(dict.fromkeys((*progress.gates, *part.gates)))
            failed_inside = failed_inside or part.error is not None
        progress.gates += [each.gate] if each.gate and each.tasks else []
    progress.questions.update(_own_questions(snapshot, task, progress.questions))
    # A breakpoint after a subgraph's last node, unless the task has since got further.
    if inner and (gate := inner[-1].gate) and not (inner[-1].tasks or progress.open or task.error):
        progress.gates.append(gate)
    # After a `NodeInterrupt` the node runs again from its start, as after a breakpoint.
    if task.notices and not (task.output or inner or task.error_last):
        progress.gates.append(Gate("before", (task.node,), stored.ns))
    if task.output:
        progress.writes = [write for write in task.output if stored.is_key(write[0])]
        progress.routed = _targets(task.output)
    elif task.void or failed_inside or not (progress.open or progress.gates):
        progress.error = task.error
    # LangGraph does not store the name of a `@task`. No call has a slot that starts with "/", so
    # in an imported copy none takes these for its own.
    for number, result in enumerate(_results_of_calls(snapshot, task)):
        progress.memo[f"{MEMO_RESULT}/task:{number}"] = result
    return progress


def _results_of_calls(snapshot: Snapshot, task: StoredTask) -> Iterator[object]:
    """Where no path is stored, a result can only be placed if one task is pending."""
    returned = (write for write in snapshot.checkpoint.writes if write.channel == RETURN)
    for write in sorted(returned, key=attrgetter("task_path")):
        if f"{task.path}, " in write.task_path if write.task_path else len(snapshot.tasks) == 1:
            yield write.value


def _own_questions(
    snapshot: Snapshot, task: StoredTask, inside: Mapping[str, Question]
) -> dict[str, Question]:
    """What a task asked, without its copies of the questions that its subgraphs have records of."""
    ns, inner = snapshot.ns_of(task), snapshot.inner.get(task.id, [])
    # A copy is trusted only where no subgraph has a record: one with `checkpointer=False` has none.
    superseded = any(
        each.tasks or task.error or INTERRUPT in each.checkpoint.seen for each in inner
    )
    answered = {question_id(ns, index) for index in range(len(task.answers))}
    asking = question_id(ns, len(task.answers))
    edited = snapshot.checkpoint.note.get("asked_before", ())
    questions = {}
    for asked in task.asked:
        own = asked.id == asking or asked.id in answered
        if not own and (asked.id in inside or superseded):
            continue
        # Before LangGraph numbered a task's questions they shared one id, so an id that has its
        # answer proves nothing unless the task went on to finish or to fail.
        done = task.output or (task.error and asked.id in answered)
        answer = (task.answers[-1] if task.answers else None) if done else MISSING
        questions[asked.id] = Question(asked, ns, answer=answer, edited=asked.id in edited)
    return questions


def _targets(writes: list[tuple[str, object]]) -> list[Target]:
    """The nodes and the Sends that a task's writes choose."""
    return [
        value if isinstance(value, Send) else channel.removeprefix(EDGE_PREFIX)
        for channel, value in writes
        if isinstance(value, Send) or channel.startswith(EDGE_PREFIX)
    ]
