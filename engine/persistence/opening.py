"""A recorder for a namespace, of the kind that the call's `durability` asks for."""

from __future__ import annotations

from typing import Any

from pausepoint.engine.checkpoint.records import (
    CheckpointTuple,
)
from pausepoint.engine.checkpoint.writer import NamespaceWriter
from pausepoint.engine.persistence.at_exit import ExitRecorder
from pausepoint.engine.persistence.recorder import Recorder
from pausepoint.engine.persistence.transaction import ThreadTransaction
from pausepoint.engine.persistence.untracked import UntrackedFilter
from pausepoint.engine.superstep.context import RunContext
from pausepoint.engine.superstep.position import Position


def open_recorder(
    context: RunContext,
    transaction: ThreadTransaction,
    writer: NamespaceWriter,
    saved: CheckpointTuple | None,
    *,
    with_progress: bool = True,
    head_id: str | None = None,
) -> Recorder:
    """Stand at the checkpoint that `writer` has loaded, or at the beginning."""
    if saved is not None and context.plan.untracked:
        sends = saved.checkpoint.get("pending_sends", ())
        UntrackedFilter(context.plan).restore(sends, context.context_values())
    position = Position(context, saved, with_progress=with_progress, head_id=head_id)
    kind = ExitRecorder if context.saves_at_exit else Recorder
    return kind(position, transaction, writer, saved)


def start_on_input(
    context: RunContext,
    transaction: ThreadTransaction,
    writer: NamespaceWriter,
    saved: CheckpointTuple | None,
    head_id: str | None,
    input: Any,
) -> Recorder:
    """Record new input on top of a checkpoint's values, in place of its pending work."""
    recorder = open_recorder(
        context, transaction, writer, saved, with_progress=False, head_id=head_id
    )
    recorder.take_input(input)
    return recorder
