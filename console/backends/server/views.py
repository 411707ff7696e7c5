"""What a reviewer reads of a server's thread."""

from __future__ import annotations

from collections.abc import Iterator

from pausepoint.console.backends.server.answering import asking_tool_nodes
from pausepoint.console.backends.server.threads import ServerThread
from pausepoint.console.review.deciding import status_refusals
from pausepoint.console.review.views import Notice, State, ThreadView, subgraph_gates


def view_of(thread: ServerThread, *, read_only: bool) -> ThreadView:
    head, settings, shape = thread.head, thread.settings, thread.shape
    record = thread.thread()._replace(settings=settings, shape=shape)
    inner = {state.ns: state for state in head.walk() if state.ns} if head else {}
    gates = tuple(gate for gate in thread.gates if gate.reason != "question")
    reworded = thread.record.get("reworded", {})
    view = ThreadView(
        record,
        head.view(shape) if head else State("", "", None, -1, {}, shape=shape),
        questions=tuple(head.questions(reworded)) if head and thread.status != "running" else (),
        subgraphs=tuple(inner),
        gates=gates,
        held=tuple(inner[gate.ns].view(shape) for gate in subgraph_gates(record, gates)),
        output=thread.output(),
        breakpoints=(settings.interrupt_before, settings.interrupt_after),
        warnings=tuple(_warnings(thread)),
        caution=_caution(thread),
    )
    return view._replace(refusals=status_refusals(view, read_only=read_only))


def _caution(thread: ServerThread) -> str | None:
    if thread.status != "failed" or thread.head is None:
        return None
    if thread.repeats_step and len(thread.head.tasks) > 1:
        return (
            "A router raised, and a server can only run that whole step again, with the nodes that "
            "had finished. Go on anyway?"
        )
    if task := next((task for state in thread.head.walk() for task in state.misrouted), None):
        return (
            f"The router of {task.node!r} may have raised, and a retry would then skip all that "
            "follows it. Replay from the checkpoint before to be sure. Go on anyway?"
        )
    return None


def _warnings(thread: ServerThread) -> Iterator[Notice]:
    if thread.status != "paused" or thread.head is None:
        return
    for task, calls in asking_tool_nodes(thread.head):
        yield Notice(
            "repeat",
            f"On a server each answer runs all {calls} tool calls in {task.node!r} again, up to "
            "twice, even those that have finished.",
        )
    waiting = [task for _, task in thread.head.innermost()]
    if len(waiting) > 1 and any(task.questions for task in waiting):
        yield Notice(
            "source",
            "On a server any answer starts all the waiting nodes again. One without an answer "
            "repeats what it does before its question, and one at a breakpoint goes past it.",
        )
