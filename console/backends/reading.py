"""Views of a thread, from any `Reader`. Nothing here imports the user's code."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, Final, TypeVar

from pausepoint.console.review.questions import Question
from pausepoint.console.review.requests import Place
from pausepoint.console.review.tracebacks import from_user_frame
from pausepoint.console.review.views import State, Task, ThreadView, subgraph_gates
from pausepoint.engine.checkpoint.format import MEMO_FAILURE, marks_of
from pausepoint.engine.checkpoint.namespaces import node_path
from pausepoint.engine.checkpoint.records import (
    CheckpointTuple,
    HistoryEntry,
    Write,
    checkpoint_config,
)
from pausepoint.engine.checkpoint.saver import Reader
from pausepoint.engine.checkpoint.tasks import PendingTask, waiting_gates
from pausepoint.engine.checkpoint.threads import Shape, Thread, shape_at
from pausepoint.engine.constants import MISSING, NS_SEPARATOR, START, is_internal
from pausepoint.engine.errors import UnknownCheckpointError
from pausepoint.engine.proposals.calls import read_calls
from pausepoint.engine.proposals.reading import read_proposal
from pausepoint.storage.errors import no_thread

T = TypeVar("T")

_FIRST_PAGE: Final = 20
_LARGEST_PAGE: Final = 2_000


def read_thread(reader: Reader, thread_id: str) -> Thread:
    if thread := reader.get_thread(thread_id):
        return thread
    raise no_thread(thread_id)


def read_state(reader: Reader, thread: Thread, at: Place) -> State:
    saved = _checkpoint(reader, thread, at)
    return _state(at.ns, saved, reader.get_tasks(saved), thread.shape)


def read_view(
    reader: Reader, thread: Thread, shape_of: Callable[[Thread], Shape | None]
) -> ThreadView:
    """All that is stored about a thread as it stands. `shape_of` gives its graph."""
    while True:
        view = _view(reader, thread._replace(shape=shape_of(thread)))
        # These are several reads: a revision must never go out with another's questions.
        if thread.status == "running":
            return view
        thread = read_thread(reader, thread.thread_id)
        if thread.revision == view.revision:
            return view


def read_writes(reader: Reader, thread_id: str, entry: HistoryEntry) -> list[Write]:
    config = checkpoint_config(thread_id, entry.ns, entry.id)
    written = [write for _, _, writes in reader.inspect_results(config) for write in writes]
    if written or not entry.keys or (saved := reader.inspect_state(config)) is None:
        return written
    # LangGraph stores no writes for an edit, so the values that it left stand for them.
    return [(key, saved.checkpoint["channel_values"].get(key)) for key in entry.keys]


def in_pages(
    read: Callable[[T | None, int], list[T]], first: int = _FIRST_PAGE, largest: int = _LARGEST_PAGE
) -> Iterator[T]:
    """All items, from `read(last item so far, limit)`. Pages grow as more is asked for."""
    last, size = None, first
    while page := read(last, size):
        yield from page
        if len(page) < size:
            return
        last, size = page[-1], min(size * 4, largest)


def _view(reader: Reader, thread: Thread) -> ThreadView:
    saved = _checkpoint(reader, thread, Place())
    tasks = reader.get_tasks(saved)
    gates = waiting_gates(thread.gate, tasks) if thread.gate else ()
    held = []
    for gate in subgraph_gates(thread, gates):
        # A subgraph that was compiled with `checkpointer=False` has no checkpoint.
        if inner := reader.inspect_state(checkpoint_config(thread.thread_id, gate.ns)):
            held.append(_state(gate.ns, inner, reader.get_tasks(inner), thread.shape))
    failure = thread.failure
    failure = failure and failure._replace(traceback=from_user_frame(failure.traceback))
    return ThreadView(
        thread._replace(proposal=read_proposal(reader, thread), failure=failure),
        _state("", saved, tasks, thread.shape),
        questions=tuple(_questions(tasks)),
        subgraphs=tuple(dict.fromkeys(_waiting_namespaces(tasks))),
        gates=gates,
        held=tuple(held),
        output=_output(reader, thread),
    )


def _checkpoint(reader: Reader, thread: Thread, at: Place) -> CheckpointTuple:
    wanted = at.checkpoint_id or (None if at.ns else thread.checkpoint_id)
    if saved := reader.inspect_state(checkpoint_config(thread.thread_id, at.ns, wanted)):
        return saved
    raise UnknownCheckpointError(
        f"Thread {thread.thread_id!r} has no checkpoint {wanted or at.ns!r}."
    )


def _state(ns: str, saved: CheckpointTuple, tasks: list[PendingTask], shape: Shape | None) -> State:
    shape = shape_at(shape, node_path(ns))
    if shape and marks_of(saved) and not _may_have_stored(shape, saved):
        shape = None  # A shape has only the first of the graphs that a node calls.
    checkpoint, parent = saved.checkpoint, saved.parent_config
    sends = dict(enumerate(send.arg for send in checkpoint.get("pending_sends", ())))
    return State(
        ns=ns,
        id=saved.id,
        parent_id=parent["configurable"]["checkpoint_id"] if parent else None,
        step=saved.metadata.get("step", -1),
        channel_values=checkpoint["channel_values"],
        tasks=tuple(_task(ns, task, sends) for task in tasks),
        shape=shape,
        versions=checkpoint["channel_versions"],
        seen=checkpoint["versions_seen"],
    )


def _may_have_stored(shape: Shape, saved: CheckpointTuple) -> bool:
    keys = (key for key in saved.checkpoint["channel_values"] if not is_internal(key))
    nodes = {*saved.checkpoint.get("triggered", ())} - {START}
    return all(key in shape["channels"] for key in keys) and nodes <= {*shape["nodes"]}


def _task(ns: str, task: PendingTask, sends: dict[Any, Any]) -> Task:
    progress = task.progress
    return Task(
        task.id,
        task.node,
        finished=progress.writes is not None,
        held=any(gate.ns != ns for gate in progress.gates),
        error=progress.error,
        send=sends.get(task.key, MISSING),
        handling=progress.memo.get(MEMO_FAILURE),
        results=progress.task_results,
    )


def _questions(tasks: list[PendingTask]) -> Iterator[Question]:
    for task in tasks:
        for stored in task.progress.questions.values():
            if stored.answer is MISSING and task.progress.writes is not None:
                continue
            asked, previous = stored.interrupt, stored.previous
            convention, calls = read_calls(asked.value, asked.response_schema)
            yield Question(
                asked.id,
                asked.value,
                asked.response_schema,
                path=tuple(node_path(stored.ns)) or (task.node,),
                edited=stored.edited,
                answer=stored.answer,
                convention=convention,
                calls=calls,
                previous=previous.value if previous else MISSING,
                previous_schema=previous.response_schema if previous else MISSING,
                has_model=stored.answer_type is not None,
            )


def _waiting_namespaces(tasks: list[PendingTask]) -> Iterator[str]:
    """Each namespace on the way to a question or a breakpoint, outermost first."""
    for task in tasks:
        if task.progress.writes is not None:
            continue
        asking = [question.ns.rpartition(NS_SEPARATOR)[0] for question in task.progress.open]
        for ns in filter(None, (*(gate.ns for gate in task.progress.gates), *asking)):
            levels = ns.split(NS_SEPARATOR)
            starts = (NS_SEPARATOR.join(levels[: depth + 1]) for depth in range(len(levels)))
            # A level that numbers a node's call belongs to the level before it.
            yield from {len(node_path(each)): each for each in starts}.values()


def _output(reader: Reader, thread: Thread) -> dict[str, Any]:
    """At a breakpoint after a node: what each node wrote."""
    if thread.gate is None or thread.gate.reason != "after":
        return {}
    if (pause := reader.get_pause(thread.thread_id)) is None or pause.reason != "after":
        return {}
    return dict(pause.output) if len(pause.nodes) > 1 else {pause.nodes[0]: pause.output}
