"""Where a graph inside a node begins: afresh, or where an earlier start of that node left it."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import chain, islice
from typing import Any

from pausepoint.engine.checkpoint.format import notes_of, owner_of
from pausepoint.engine.checkpoint.records import CheckpointTuple, HistoryEntry, checkpoint_config
from pausepoint.engine.checkpoint.tasks import pending_tasks
from pausepoint.engine.checkpoint.threads import Status
from pausepoint.engine.execution.run import Start, TaskScope
from pausepoint.engine.persistence.opening import open_recorder
from pausepoint.engine.persistence.recorder import Recorder
from pausepoint.engine.persistence.transaction import ThreadTransaction
from pausepoint.engine.primitives import Overwrite
from pausepoint.engine.proposals.conversations import closing_results, result_ids
from pausepoint.engine.superstep.context import RunContext
from pausepoint.engine.superstep.position import Position


def may_have_checkpoints(context: RunContext, parent: TaskScope) -> bool:
    """A task that is starting for the first time cannot have left a subgraph half done."""
    is_first_step = parent.task.ref.step == parent.run.position.first_step
    may_have_run = parent.is_retry or is_first_step
    return context.is_stored and (may_have_run or context.owner is not None)


def start_unstored(context: RunContext, input: Any) -> Start:
    position = Position(context)
    position.take_input(input)
    return Start(position)


def start_subgraph(context: RunContext, parent: TaskScope, input: Any) -> Start:
    if not context.is_stored or parent.run.recorder is None:
        return start_unstored(context, input)
    transaction = parent.run.recorder.transaction
    writer = transaction.session.writer(context.ns)
    saved = head = writer.load() if may_have_checkpoints(context, parent) else None
    if head is not None and owner_of(head) != context.owner:
        wanted = _remembered(context, parent, transaction, head)
        if wanted is None:
            saved, writer = None, transaction.session.writer(context.ns)
        elif wanted is not head:
            saved = writer.load(wanted.id)
    head_id = head.id if head else None
    if saved is None or owner_of(saved) != context.owner:
        recorder = open_recorder(
            context, transaction, writer, saved, with_progress=False, head_id=head_id
        )
        if recorder.tasks:
            _close_open_calls(recorder, input)
        recorder.take_input(input)
        return Start(recorder.position, recorder)
    recorder = open_recorder(context, transaction, writer, saved, head_id=head_id)
    recorder.require_nodes()
    recorder.require_classes()
    recorder.require_settled()
    return Start(recorder.position, recorder, is_resumed=True)


def _close_open_calls(recorder: Recorder, input: Any) -> None:
    """An earlier call was dropped halfway. The conversation that it leaves must be fit to go on."""
    position = recorder.position
    status: Status = "paused" if _was_left_waiting(recorder) else "failed"
    values = position.state.values
    writes = [
        (key, results if key in position.plan.trusted else Overwrite(values[key] + results))
        for key, results in closing_results(values, status, "", result_ids(input)).items()
    ]
    position.adopt(position.state.after(writes, tick=False))


def _was_left_waiting(recorder: Recorder) -> bool:
    """Whether that call's pending tasks are sure not to have run: it paused, and nobody resumed."""
    saved, transaction = recorder.loaded, recorder.transaction
    assert saved is not None
    tasks = pending_tasks(saved.checkpoint, saved.pending_writes or ())
    if "gate" not in notes_of(saved.checkpoint) and not any(t.progress.open for t in tasks):
        return False
    log = transaction.saver.list_decisions(transaction.thread_id, values=False)
    resumed = (each for each in log if each.action in ("approve", "answer", "retry"))
    return all(each.outcome in ("paused", "done") for each in islice(resumed, 1))


def _remembered(
    context: RunContext, parent: TaskScope, transaction: ThreadTransaction, head: CheckpointTuple
) -> CheckpointTuple | None:
    """Where a subgraph that keeps its state goes on from, if `head` is another call's.

    That is this call's own last checkpoint, since parallel calls share the namespace. Failing
    that, it is the newest one that time travel has not left behind on another branch.
    """
    saver, where = transaction.saver, checkpoint_config(transaction.thread_id, context.ns)
    progress = parent.task.progress
    if progress is not None and (progress.questions or progress.passed or progress.ready):
        for saved in saver.read_history(where):
            if owner_of(saved) == context.owner:
                return saved
    root = parent.run.root.recorder
    branch = _CurrentBranch(transaction, root.ref.id if root and root.ref else None)
    candidates = chain([head], saver.read_history(where, before=head.config))
    return next((each for each in candidates if branch.has(each.metadata["parents"][""])), None)


class _CurrentBranch:
    """Tells whether root checkpoints, asked about newest first, lead to where the run stands."""

    def __init__(self, transaction: ThreadTransaction, head_id: str | None) -> None:
        self._past = self._history(transaction)
        self._next_on_branch = head_id
        self._left_behind: set[str | None] = set()
        self._reached = "~"

    def has(self, checkpoint_id: str) -> bool:
        while self._reached > checkpoint_id and (entry := next(self._past, None)):
            self._reached = entry.id
            if entry.id == self._next_on_branch:
                self._next_on_branch = entry.parent_id
            else:
                # A step on another branch means that its parent's tasks ran for that branch.
                self._left_behind |= {entry.id, entry.parent_id if entry.source == "loop" else None}
        return checkpoint_id not in self._left_behind

    @staticmethod
    def _history(transaction: ThreadTransaction) -> Iterator[HistoryEntry]:
        before = None
        while page := transaction.saver.list_history(
            transaction.thread_id, before=before, limit=32
        ):
            yield from page
            before = page[-1].id
