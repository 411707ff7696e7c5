"""New checkpoints that keep what a step has done so far, and copies of a thread.

LangGraph derives the id of a task from its checkpoint, and from that the ids of its questions and
the namespaces of its subgraphs. So any new checkpoint orphans them all, unless they are moved.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

from langgraph.checkpoint.base import copy_checkpoint
from langgraph.checkpoint.base.id import uuid6

from pausepoint.console.desk.errors import DeskError
from pausepoint.console.desk.langgraph.savers import Relay
from pausepoint.engine.checkpoint.records import Write, checkpoint_config
from pausepoint.engine.constants import INTERRUPT, PULL, PUSH
from pausepoint.storage.errors import no_checkpoint
from pausepoint.storage.langgraph.graphs import KnownGraph
from pausepoint.storage.langgraph.history import DELTA_COUNTERS
from pausepoint.storage.langgraph.levels import Level, Survey
from pausepoint.storage.langgraph.source import NOTE, Source
from pausepoint.storage.langgraph.tasks import (
    ERROR,
    NO_TASK,
    RESUME,
    Task,
    question_id,
    task_id,
    task_ns,
    triggers_of,
)


def would_lose(thread_id: str, what: str, advice: str) -> DeskError:
    return DeskError(
        f"On LangGraph this change to thread {thread_id!r} would lose {what}. Nothing was changed. "
        f"{advice}"
    )


def renewed(checkpoint: Any, step: int) -> Any:
    """A copy of a checkpoint that will sort after it."""
    fresh = {"id": str(uuid6(clock_seq=step)), "ts": datetime.now(UTC).isoformat()}
    return {**copy_checkpoint(checkpoint), **fresh, "updated_channels": None}


def task_path(task: Task) -> str:
    """LangGraph applies the writes of a step in the order of these."""
    if isinstance(task.key, int):
        return f"~{PUSH}, {task.key:010d}, {0:010d}"
    return f"~{PULL}, {task.node}"


def load(saver: Relay, level: Level) -> Any:
    stored = level.stored
    return saver.get_tuple(checkpoint_config(stored.thread_id, stored.ns, stored.id))


def writes_by_task(saved: Any) -> dict[str, list[Write]]:
    grouped: dict[str, list[Write]] = {}
    for task, channel, value in saved.pending_writes or ():
        grouped.setdefault(task, []).append((channel, value))
    return grouped


class Move:
    """Carries tasks' outputs, questions, answers and subgraphs over to a new checkpoint."""

    def __init__(self, saver: Relay, graph: KnownGraph, survey: Survey) -> None:
        self._saver = saver
        self._graph = graph
        self._survey = survey
        self._question_ids: dict[str, str] = {}

    def carry(
        self, level: Level, tasks: Iterable[Task], config: Any, step: int, parents: dict[str, str]
    ) -> list[str]:
        """Move tasks to the checkpoint that `config` names, and give their questions' new ids."""
        thread_id = level.stored.thread_id
        ns, checkpoint_id = (
            config["configurable"][key] for key in ("checkpoint_ns", "checkpoint_id")
        )
        recorded = writes_by_task(load(self._saver, level))
        if recorded.keys() - {task.id for task in level.tasks if task.id != NO_TASK}:
            what = "an update that was sent with a Command, or the result of a call within a node"
            raise would_lose(thread_id, what, "Let the step finish first.")
        asked = []
        for task in tasks:
            if task.id not in recorded and task.id not in level.inner:
                continue
            new_id = task_id(
                ns, checkpoint_id, step, task.key, task.node, self._triggers(level, task)
            )
            old_ns, new_ns = level.ns_of(task), task_ns(ns, task.node, new_id)
            for inner in level.inner.get(task.id, ()):
                if inner.stored.ns.startswith(old_ns):
                    moved = new_ns + inner.stored.ns.removeprefix(old_ns)
                    self._carry_subgraph(inner, moved, {**parents, ns: checkpoint_id})
            for answers in range(len(task.answers) + 1):
                self._question_ids[question_id(old_ns, answers)] = question_id(new_ns, answers)
            progress = level.progress[task.id]
            writes = [
                (
                    channel,
                    self._renamed(value, progress.questions) if channel == INTERRUPT else value,
                )
                for channel, value in recorded.get(task.id, ())
                if channel != ERROR or task.answers
            ]
            if writes:
                self._saver.put_writes(config, writes, new_id, task_path(task))
            asked += [self._new_id(question.interrupt.id) for question in progress.open]
        return asked

    def _carry_subgraph(self, level: Level, ns: str, parents: dict[str, str]) -> None:
        """Only its head moves. Its earlier checkpoints stay in the history where they are."""
        stored = level.stored
        if DELTA_COUNTERS in stored.metadata:
            what = "the progress of a subgraph that has a DeltaChannel"
            raise would_lose(stored.thread_id, what, "Let that subgraph finish first.")
        saved = load(self._saver, level)
        checkpoint = renewed(saved.checkpoint, stored.step)
        config = checkpoint_config(stored.thread_id, ns, checkpoint["id"])
        asked = self.carry(level, level.tasks, config, stored.step, parents)
        note = {"asked_before": asked, "after": list(self._survey.last_step(stored))}
        metadata = {**saved.metadata, "source": "fork", "parents": parents, NOTE: note}
        first = checkpoint_config(stored.thread_id, ns)
        self._saver.put(first, checkpoint, metadata, checkpoint["channel_versions"])

    def _triggers(self, level: Level, task: Task) -> list[str]:
        stored, known = level.stored, self._graph.at(level.stored.ns)
        triggers = triggers_of(task.node, [*stored.versions, *(known.joins if known else ())])
        if task_id(stored.ns, stored.id, stored.step, task.key, task.node, triggers) != task.id:
            what = f"the progress of {task.node!r}, whose task cannot be matched to the graph"
            raise would_lose(stored.thread_id, what, "Let the step finish first.")
        return triggers

    def _new_id(self, question: str) -> str:
        return self._question_ids.get(question, question)

    def _renamed(self, interrupts: Any, current: Iterable[str]) -> list[Any]:
        return [
            replace(each, id=self._new_id(each.id)) for each in interrupts if each.id in current
        ]


def forget_last_answer(saver: Relay, level: Level, task: Task) -> None:
    """Open a task's latest question again. These writes replace those that are stored."""
    saved = load(saver, level)
    answers = dict(writes_by_task(saved)[task.id])[RESUME]
    saver.put_writes(saved.config, [(RESUME, list(answers)[:-1])], task.id, task_path(task))


def copy_thread(
    source: Source, saver: Relay, thread_id: str, checkpoint_id: str, to: str, *, is_head: bool
) -> None:
    """Copy a root checkpoint, its ancestors and their subgraphs. No id depends on the thread's."""
    lineage: dict[str, None] = {}
    wanted: str | None = checkpoint_id
    while wanted and wanted not in lineage:
        if not (stored := source.load(thread_id, "", wanted, outline=True)):
            break
        lineage[wanted], wanted = None, stored.parent_id
    if not lineage:
        raise no_checkpoint(thread_id, checkpoint_id)
    # What came of an older checkpoint is no part of the copy, which does that step afresh.
    begun = lineage.keys() - (() if is_head else (checkpoint_id,))
    inner = [
        (ns, identity)
        for ns, identity in source.history(thread_id, None, None, None)
        if ns
        and (stored := source.load(thread_id, ns, identity, outline=True))
        and stored.metadata["parents"].get("") in begun
    ]
    # The newest root checkpoint goes in before the others, so that no older one is ever the head.
    for ns, identity in (*inner, *(("", identity) for identity in lineage)):
        saved: Any = saver.get_tuple(checkpoint_config(thread_id, ns, identity))
        if ns or identity in begun:
            stored = source.load(thread_id, ns, identity, outline=True)
            paths = {write.task_id: write.task_path for write in stored.writes} if stored else {}
            for task, writes in writes_by_task(saved).items():
                saver.put_writes(
                    checkpoint_config(to, ns, identity), writes, task, paths.get(task, "")
                )
        parent = saved.parent_config and saved.parent_config["configurable"]["checkpoint_id"]
        versions = saved.checkpoint["channel_versions"]
        saver.put(checkpoint_config(to, ns, parent), saved.checkpoint, saved.metadata, versions)
