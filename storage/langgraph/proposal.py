"""The proposal of a waiting thread. LangGraph stores none, so it is derived on every reading."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from pausepoint.engine.checkpoint.namespaces import node_path, shared_namespace
from pausepoint.engine.checkpoint.proposal import Proposal
from pausepoint.engine.checkpoint.secrets import without_credentials
from pausepoint.engine.checkpoint.tasks import PendingTask
from pausepoint.engine.checkpoint.threads import Thread, shape_at
from pausepoint.engine.proposals.calls import sent_calls, unanswered_calls
from pausepoint.engine.proposals.making import make_proposal
from pausepoint.engine.proposals.plain import fields_of
from pausepoint.engine.proposals.reading import PendingStep, tasks_under
from pausepoint.engine.proposals.summary import gist, summary_line
from pausepoint.storage.langgraph.delta import read_deltas
from pausepoint.storage.langgraph.layout import kept_id, time_of
from pausepoint.storage.langgraph.progress import ProgressReader, Snapshot
from pausepoint.storage.langgraph.source import Source
from pausepoint.storage.langgraph.status import DerivedStatus


def is_waiting(thread: Thread) -> bool:
    return thread.status not in ("running", "done", "rejected")


def derive_proposal(source: Source, derived: DerivedStatus, thread: Thread) -> Proposal | None:
    if not is_waiting(thread):
        return None
    snapshots = {snapshot.checkpoint.ns: snapshot for snapshot in derived.root.walk()}

    def read(ns: str) -> PendingStep | None:
        snapshot = snapshots.get(ns) or snapshots.get(shared_namespace(ns))
        return _as_given(_pending_step(source, snapshot), derived, ns) if snapshot else None

    root = _as_given(_pending_step(source, derived.root), derived, "")
    tasks = tasks_under(root, thread.gate, thread.shape, read)
    recorded = derived.valid_record.proposal if derived.valid_record else None
    proposal = make_proposal(
        thread.graph,
        tasks,
        since=recorded.since if recorded else _waiting_since(source, derived),
        fingerprint=recorded.fingerprint if recorded else None,
        defaults=recorded.defaults if recorded else None,
    )
    return with_notices(proposal, dict(derived.notices))


def with_proposal(thread: Thread, proposal: Proposal | None) -> Thread:
    """The summary of a question starts with the calls that any answer to it lets run."""
    actions = proposal.actions if proposal else ()
    asking = {each.task_id for each in actions if each.question_id}
    beside = [each.name for each in actions if each.task_id in asking and not each.question_id]
    if beside and not thread.failure:
        summary = f"also runs {', '.join(dict.fromkeys(beside))} · {thread.summary}"
        thread = thread._replace(summary=summary_line(summary))
    return thread._replace(proposal=proposal)


def with_notices(proposal: Proposal, notices: Mapping[str, Any]) -> Proposal:
    """Add, by node, the message of each `NodeInterrupt`: it is why the node waits."""
    said = {node: without_credentials(summary_line(gist(each))) for node, each in notices.items()}
    actions = tuple(
        action._replace(fields={"stopped": said[action.name], **action.fields})
        if action.kind == "node" and said.get(action.name)
        else action
        for action in proposal.actions
    )
    return proposal._replace(actions=actions)


def unkept_calls(source: Source, derived: DerivedStatus) -> Iterator[tuple[str, int]]:
    """Each `ToolNode` that the app left waiting in one of several calls, with their number.

    Without its graph, one is known by the name that it has by default.
    """
    shape = derived.graph.shape if derived.graph else derived.recorded_shape
    for snapshot in derived.root.walk():
        own = shape_at(shape, node_path(snapshot.checkpoint.ns))
        tool_nodes, kept = own.get("tool_nodes", ()) if own else (), snapshot.checkpoint.kept
        for task in snapshot.unfinished:
            has_begun = task.started or task.id in snapshot.inner
            if has_begun and task.node in (*tool_nodes, "tools") and kept_id(task.path) not in kept:
                step = _pending_step(source, snapshot)
                given = step.sends[task.key].arg if isinstance(task.key, int) else step.state
                calls = sent_calls(given) or unanswered_calls(fields_of(given) or {"": given})
                if len(calls) > 1:
                    yield task.node, len(calls)


def _pending_step(source: Source, snapshot: Snapshot) -> PendingStep:
    outline = snapshot.checkpoint
    stored = source.load(outline.thread_id, outline.ns, outline.id) or outline
    state = {key: value for key, value in stored.values.items() if stored.is_key(key)}
    # Only a node that takes the state as it is may let the conversation's tool calls run.
    if any(isinstance(task.key, str) for task in snapshot.unfinished):
        state |= {key: delta.items for key, delta in read_deltas(source, stored).items()}
    tasks = [
        PendingTask(task.id, task.key, task.node, snapshot.progress[task.id])
        for task in snapshot.tasks
    ]
    return PendingStep(state, tasks, stored.sends)


def _as_given(step: PendingStep, derived: DerivedStatus, ns: str) -> PendingStep:
    """Without the stored keys that the graph is on record as lacking, which no node would get."""
    graph, path = derived.graph, node_path(ns)
    for node in path:
        graph = graph and graph.subgraphs.get(node)
        if not graph or graph.called:  # Its shape may be that of another graph.
            return step
    if not (shape := shape_at(derived.recorded_shape, path)):
        return step
    return step._replace(state={k: v for k, v in step.state.items() if k in shape["channels"]})


def _waiting_since(source: Source, derived: DerivedStatus) -> float:
    """The time of the last step. An edit makes a checkpoint too, but does not end the wait."""
    progress = ProgressReader(source, None)
    steps = [progress.before_edits(snapshot.checkpoint) for snapshot in derived.root.walk()]
    return max(time_of(each.id) for each in steps if not each.ns or each.source != "fork")
