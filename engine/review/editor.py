"""An edit as a logged checkpoint, with its effects on the subgraphs below and the root above."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from pausepoint.engine.checkpoint.format import Target, noted_gate
from pausepoint.engine.checkpoint.namespaces import is_within, node_path
from pausepoint.engine.checkpoint.records import (
    Source,
    TaskKey,
    TaskResult,
    Write,
)
from pausepoint.engine.checkpoint.tasks import node_of
from pausepoint.engine.checkpoint.threads import Decision, DecisionKind, Gate
from pausepoint.engine.constants import EDIT, END, INPUT, PARENT
from pausepoint.engine.drivers.effects import Driver, Io, Steps
from pausepoint.engine.errors import InvalidUpdateError
from pausepoint.engine.persistence.recorder import Recorder
from pausepoint.engine.primitives import Overwrite
from pausepoint.engine.proposals.calls import calls_without_result
from pausepoint.engine.proposals.making import WaitingTask
from pausepoint.engine.proposals.tools import with_checked_calls
from pausepoint.engine.review.held_calls import renew_held_calls, without_held_calls
from pausepoint.engine.review.passing_down import Change, Subgraphs
from pausepoint.engine.review.revising import Edit, Revised, Revision
from pausepoint.engine.review.values import state_after_edit
from pausepoint.engine.superstep.checks import pending_nodes
from pausepoint.engine.superstep.handoff import settled
from pausepoint.engine.superstep.task import Task


class Editor:
    """Edits one namespace of a claimed thread. It adds to the transaction, and never commits."""

    def __init__(
        self,
        recorder: Recorder,
        driver: Driver,
        is_current: bool = True,
        opened: Subgraphs | None = None,
    ) -> None:
        self.recorder = recorder
        self.position = recorder.position
        self.context = recorder.context
        self.is_current = is_current
        """Whether the thread stands here. At an older checkpoint, tasks start afresh."""
        self.skipped: list[WaitingTask] = []
        """The nodes that edits stood in for, with the state as it was, for rules to judge."""
        self._driver = driver
        self._opened = opened or Subgraphs()

    def apply(self, edits: list[Edit], action: DecisionKind | None = None) -> Steps[None]:
        """Make one checkpoint of these edits."""
        position = self.position
        edits = [edit._replace(writes=self._with_checked_calls(edit.writes)) for edit in edits]
        state, had_run = position.state.values, {*position.triggers.causes}
        revision = Revision(position, edits, self._driver)
        if (loaded := self.recorder.loaded) and not revision.is_jump():
            self.recorder.require_nodes(revision.overruled(pending_nodes(loaded.checkpoint)))
        revised = yield from revision.apply()
        for edit in edits:
            if revised.skipped or edit.author in position.plan.nodes.keys() - had_run:
                self._note_skip(edit.author, state)
        writes = [write for edit in edits for write in edit.writes]
        gate = noted_gate(position.ref.notes, self.context.ns)
        pending = [task.node.name for task in position.tasks if not task.is_done]
        kept = revised.kept if self.is_current else {}
        renew_held_calls(position, kept, state)
        position.move_on(max(position.ref.step + 1, 0), kept)
        if gate and revised.kept:
            position.stop_at(gate)
        self._hold_at_breakpoints(revised.kept)

        decision = None
        if edits[0].author != PARENT:
            authors = [edit.author for edit in edits if edit.author != EDIT]
            action = action or ("skip" if revised.skipped else "edit")
            decision = self._decision(
                action, pending if action in ("reject", "supersede") else authors
            )
        self._record_revision(revised, decision, dict(writes))
        yield from self._pass_down(
            Change(writes, kept, state, revised.seen or state), edits[0].reroutes
        )
        self.recorder.record_progress()

    def amend(self, writes: list[Write], goto: list[Target]) -> Steps[None]:
        """Apply a Command given as input, which changes the open step and adds none."""
        position, before = self.position, self.position.state.values
        writes, seen = self._with_checked_calls(writes), position.values_seen()
        state, results = state_after_edit(position, writes)
        position.adopt(state)
        kept = {task.key: task for task in position.tasks}
        renew_held_calls(position, kept, before)
        position.add_targets(without_held_calls(position, goto))
        for task in position.tasks if writes else ():
            task.note_edit()
        decision = self._decision("edit", [node_of(target) for target in goto])
        results.append((INPUT, INPUT, writes))
        self.recorder.record_amendment("update", results, decision, dict(writes))
        yield from self._pass_down(Change(writes, kept, before, seen), False)

    def take_input(self, input: Any) -> None:
        self._note_skip(INPUT, self.position.state.values)
        self.position.take_input(input)
        self._record("input", [], self._decision("edit"))

    def copy(self) -> None:
        """Make the checkpoint again, beside itself, with tasks that start afresh."""
        recorder, position = self.recorder, self.position
        if recorder.ref is None:
            raise InvalidUpdateError(
                f"Thread {self.context.thread_id!r} has no checkpoint to copy."
            )
        results = []
        if recorder.loaded is not None and recorder.loaded.id == position.ref.id:
            recorder.step_back()
            if whole := recorder.transaction.saver.read(recorder.loaded.config):
                results = whole.checkpoint.get("results", [])
        position.move_on(position.ref.step + 1)
        self._record("fork", results, self._decision("fork"))

    def _note_skip(self, node: str, state: Mapping[str, Any]) -> None:
        self.skipped.append(WaitingTask((*node_path(self.context.ns), node), "", state))

    def _with_checked_calls(self, writes: list[Write]) -> list[Write]:
        """An edited tool call fits its tool, stays that tool, and is the same in all its copies."""
        values, tools = self.position.state.values, self.context.plan.tools

        def checked(key: str, value: Any) -> Any:
            if not calls_without_result(values.get(key)):
                return value
            if isinstance(value, Overwrite):
                return Overwrite(checked(key, value.value))
            return with_checked_calls(values[key], value, tools)

        return settled(self.context.plan, [(key, checked(key, value)) for key, value in writes])

    def _decision(self, action: DecisionKind, nodes: Sequence[str] = ()) -> Decision | None:
        details = {"ns": self.context.ns} if self.context.ns else {}
        return self.recorder.transaction.decision(action, nodes, details=details)

    def _record_revision(
        self, revised: Revised, decision: Decision | None, edited: Collection[str]
    ) -> None:
        if decision and revised.seen is not None:
            # The saver knows only the stored values, without what finished tasks had added.
            before = {key: revised.seen[key] for key in edited if key in revised.seen}
            after = {key: self.position.state.values.get(key) for key in edited}
            decision, edited = replace(decision, before=before, after=after), ()
        self._record("update", revised.results, decision, edited)

    def _record(
        self,
        source: Source,
        results: list[TaskResult],
        decision: Decision | None,
        edited: Collection[str] = (),
    ) -> None:
        if self.context.root_task is not None:
            self._update_root(self.context.root_task)
        self.recorder.record_edit(source, results, decision, edited)

    def _hold_at_breakpoints(self, kept: Collection[TaskKey]) -> None:
        """An answer to an open question must not let through a gated node that an edit added."""
        position, context = self.position, self.context
        if not any(task.open_questions for task in position.tasks):
            return
        watched = context.options.before
        for task in position.tasks:
            if task.key not in kept and (watched == "*" or task.node.name in watched):
                task.hold_at(Gate("before", (task.node.name,), context.ns, position.ref.id))

    # Subgraphs.

    def _update_root(self, root: Task) -> None:
        """After an edit in a subgraph, bring up to date what its root task is waiting for."""
        position, ns = self.position, self.context.ns
        kept = position.ref.notes.get("task_ids", ())
        going_on = [
            task.ns for task in position.tasks if not task.is_done and repr(task.key) in kept
        ]
        held = [gate for task in position.tasks if task.progress for gate in task.progress.gates]
        root.note_edit_inside(ns, going_on, [gate for gate in held if gate.ns == ns])
        waits_at = [each.ns for each in root.open_questions]
        waits_at += [gate.ns for gate in root.track().gates]
        if not any(is_within(place, ns) for place in waits_at):
            gate = Gate("before", position.unfinished_nodes() or (END,), ns, position.ref.id)
            position.stop_at(gate)
            root.hold_at(gate)

    def _pass_down(self, change: Change, reroutes: bool) -> Steps[None]:
        if change.writes and any(task.graph or task.progress for task in change.kept.values()):
            for inner, writes in (
                yield Io(partial(self._opened.writes_for, self.recorder, change))
            ):
                editor = Editor(inner, self._driver, opened=self._opened)
                yield from editor.apply([Edit(PARENT, writes, reroutes=reroutes)])
