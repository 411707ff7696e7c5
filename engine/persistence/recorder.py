"""Turns a position into checkpoints, and its tasks' progress into pending writes."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from functools import cached_property
from time import time
from typing import Any

from pausepoint.engine.checkpoint.format import (
    MEMO_CHANGED,
    Origin,
    Progress,
    memo_writes,
    origin_of,
)
from pausepoint.engine.checkpoint.records import (
    CheckpointTuple,
    Source,
    TaskResult,
    checkpoint_config,
)
from pausepoint.engine.checkpoint.secrets import looks_secret, redacted
from pausepoint.engine.checkpoint.threads import Decision
from pausepoint.engine.checkpoint.writer import LoadedList, NamespaceWriter, Step
from pausepoint.engine.constants import ATOMS, MISSING, START
from pausepoint.engine.errors import InPlaceChangeError, UnstorableValueError
from pausepoint.engine.persistence.in_place import (
    InPlaceChanges,
    appended_to,
    is_altered,
    starts_again,
)
from pausepoint.engine.persistence.transaction import Head, ThreadTransaction
from pausepoint.engine.persistence.undo import StepStart
from pausepoint.engine.persistence.untracked import UntrackedFilter
from pausepoint.engine.persistence.usage import usage_of
from pausepoint.engine.superstep import checks
from pausepoint.engine.superstep.ids import CheckpointRef
from pausepoint.engine.superstep.position import Position
from pausepoint.engine.superstep.state import State
from pausepoint.engine.superstep.task import Done, Task


class Recorder:
    """Adds every step to the thread's transaction. A run that stores nothing has no recorder."""

    stores_every_step = True

    def __init__(
        self,
        position: Position,
        transaction: ThreadTransaction,
        writer: NamespaceWriter,
        loaded: CheckpointTuple | None,
    ) -> None:
        self.position = position
        self.context = position.context
        self.transaction = transaction
        self.loaded = loaded
        self.ref: CheckpointRef | None = position.ref if loaded else None
        """The last checkpoint that was recorded. The position is ahead of it if that failed."""
        self.tasks = position.tasks
        """The tasks that start from that checkpoint."""
        self._source, self._parent_id = origin_of(loaded) if loaded else Origin("input", None)
        self._id = loaded.id if loaded else None
        self._writer = writer
        self._add = transaction.add
        self._untracked = UntrackedFilter(position.plan)
        self._in_place = InPlaceChanges(position, writer)
        self._with_changes: list[Task] = []
        """The tasks that `MEMO_CHANGED` was recorded for."""

    @cached_property
    def step_start(self) -> StepStart:
        return StepStart(self._writer.fingerprint, self._writer.baselines)

    def new_step_start(self) -> StepStart:
        """For a task that cannot share `step_start`."""
        return StepStart(self._writer.fingerprint)

    def loaded_start(self, value: Any) -> LoadedList | None:
        return self._writer.loaded_start(value)

    @property
    def origin(self) -> Origin:
        return Origin(self._source, self._parent_id)

    @property
    def head(self) -> Head:
        assert self.ref is not None
        listed = self.position.listed(self.tasks)
        waiting = (task.node.name for task in listed if not (task.is_done and task.is_saved))
        return Head(self.ref.id, self.ref.step, tuple(waiting))

    # Whether the graph can go on from the checkpoint that was loaded.

    def require_nodes(self, skipped: Collection[str] = ()) -> None:
        if self.loaded is not None and self.loaded.id == self._id:
            found = None if self.context.ns else self.transaction.found
            was = found.shape if found else None
            checks.require_nodes(self.position, self.loaded.checkpoint, was, skipped)

    def require_classes(self) -> None:
        if self.loaded is not None:
            checks.require_classes(self.position, self.loaded.checkpoint, self._writer.unloaded)

    def require_settled(self) -> None:
        if keys := self.position.ref.notes.get("unsettled"):
            raise InPlaceChangeError(keys)
        for task in self.tasks:
            if task.progress and (keys := task.progress.memo.get(MEMO_CHANGED)):
                raise InPlaceChangeError(keys, is_stored=False)

    # Checkpoints.

    def take_input(self, input: Any) -> None:
        self.require_classes()
        self.position.take_input(input)
        self.record_input()

    def record_input(self) -> None:
        self._in_place.note_stored(self.position.triggers.changed)
        self._record("input", [], self.position.plan.trusted, may_rest=False)

    def record_step(self, ran: Sequence[Task], before: State, is_last: bool) -> None:
        """Record the step that the position has just left. It began with the state `before`."""
        position = self.position
        trusted = position.plan.trusted
        if position.plan.delta_keys and not ran[0].node.only_passes_input:
            trusted = trusted.union(appended_to(before, position.state))
        if changed := self._in_place.after_step(before, ran[0], trusted, is_last):
            position.touch(changed)
            trusted = trusted.difference(changed)
        task, done = ran[0], ran[0].outcome
        if len(ran) > 1 or task.tokens or type(done) is not Done:
            results, usage = results_of(ran), usage_of(ran)
        else:  # The same, for the usual step.
            name = task.node.name
            results, usage = [(task.key, done.author.name, done.writes)], [[name, task.seconds]]
        if task.node.name != START:
            position.ref.notes["usage"] = usage
        self._record("loop", results, trusted, is_last)

    def record_edit(
        self,
        source: Source,
        results: list[TaskResult],
        decision: Decision | None,
        edited: Collection[str] = (),
    ) -> None:
        """`decision` is logged with the old and new values of the `edited` keys."""
        self._in_place.note_stored(self.position.triggers.changed)
        self._record(source, results, decision=decision, edited=edited)

    def record_amendment(
        self,
        source: Source,
        results: list[TaskResult],
        decision: Decision | None = None,
        edited: Collection[str] = (),
        unsettled: Sequence[str] = (),
    ) -> None:
        """Record a change within a step, as a checkpoint that stands in for the current one."""
        position, origin, metadata = self.position, self.origin, self.context.metadata
        old = position.ref
        if self.loaded is not None and self.loaded.id == old.id:
            metadata = run_metadata(self.loaded)
        position.move_on(old.step, {task.key: task for task in position.tasks})
        notes = position.ref.notes
        notes["amends"] = list(origin)
        if "gate" in old.notes:
            notes["gate"] = old.notes["gate"]
        if unsettled:
            notes["unsettled"] = list(unsettled)
        self._in_place.note_stored(position.triggers.changed)
        self._record(source, results, decision=decision, edited=edited, metadata=metadata)
        self._source, self._parent_id = origin

    def step_back(self) -> None:
        """Make the next checkpoint a sibling of the loaded one, where it would be a child."""
        self._writer = self.transaction.session.writer(self.context.ns)
        parent = self._writer.load(self._parent_id) if self._parent_id else None
        self._id = parent.id if parent else None
        self.position.touch_all()

    def _record(
        self,
        source: Source,
        results: list[TaskResult],
        trusted: Collection[str] = (),
        may_rest: bool = True,
        *,
        decision: Decision | None = None,
        edited: Collection[str] = (),
        metadata: dict[str, Any] | None = None,
        values: dict[str, Any] | None = None,
    ) -> None:
        position = self.position
        triggers, ref = position.triggers, position.ref
        step = Step(
            id=ref.assign_id(),
            ts=time(),
            source=source,
            step=ref.step,
            metadata=metadata or self.context.metadata,
            values=values or position.channel_values(),
            versions=triggers.versions,
            seen=triggers.seen,
            changed=triggers.changed,
            seen_changed=triggers.seen_changed,
            sends=triggers.sends,
            triggered=position.triggered_nodes(),
            results=results,
            notes=ref.notes,  # type: ignore[arg-type]
            trusted=trusted,
            may_rest=may_rest,
        )
        if position.plan.untracked:
            self._untracked.strip(step)
        self._add(self._writer.prepare(step, decision, edited))
        position.forget_changes()
        self._source, self._parent_id, self._id = source, self._id, step.id
        self.ref, self.tasks = ref, position.tasks

    # The progress of an open step.

    def begin_parallel_step(self) -> None:
        if any(task.arg is MISSING for task in self.tasks):
            self._in_place.watch_all()

    def record_finished(self, tasks: Sequence[Task]) -> None:
        """Record tasks of a step that goes on. A kill would lose their changes in place."""
        self.record_progress(tasks)
        reader = next((task for task in tasks if task.arg is MISSING), None)
        if reader and (changed := self._in_place.changed_so_far()):
            self.record_memo(reader, MEMO_CHANGED, changed)
            self._with_changes.append(reader)

    def record_progress(self, tasks: Iterable[Task] | None = None) -> None:
        """Record each task that has something new to store."""
        fresh = [
            task
            for task in (self.tasks if tasks is None else tasks)
            if not task.is_saved and (task.progress is not None or type(task.outcome) is Done)
        ]
        if fresh:
            self._add(
                self._writer.prepare_writes(
                    [self.progress_of(each).stored(each.id) for each in fresh]
                )
            )
            for task in fresh:
                task.is_saved = True

    def progress_of(self, task: Task) -> Progress:
        """A task's progress and outcome as they are stored."""
        progress, untracked = task.progress or Progress(), self._untracked
        progress.writes = None
        if progress.error:
            context = self.context
            progress.error = redacted(progress.error, context.config, context.options.context)
        progress.usage = task.usage if task.seconds else []
        if type(done := task.outcome) is Done:
            progress.writes = untracked.writes(done.writes)
            progress.goto = untracked.targets(done.goto)
            progress.routed = untracked.targets(done.routed)
            progress.handled = done.author is not task.node
        return progress

    def storable_error(self, error: Exception) -> Exception | None:
        """A copy with only plain parts and no secret. A compiled class may not allow one."""
        config, context = self.context.config, self.context.options.context

        def plain(part: Any) -> Any:
            is_kept = part is None or type(part) in (int, float, bool)
            return part if is_kept else redacted(str(part), config, context)

        arguments = tuple(map(plain, error.args))
        try:
            copy = type(error).__new__(type(error), *arguments)
            copy.args = arguments
            for name, part in vars(error).items():
                if type(part) in ATOMS and not looks_secret(name, None):
                    vars(copy)[name] = plain(part)
            self._writer.fingerprint(copy)
        except (TypeError, ValueError):  # An `ExceptionGroup` raises the second.
            return None
        return copy

    def record_memo(self, task: Task, key: str, value: Any) -> None:
        """Record one entry of a running task's memo, so that it survives a kill."""
        self._add(self._writer.prepare_writes([memo_writes(task.id, key, value)]))

    # Stopping.

    def record_remains(self, is_paused: bool) -> UnstorableValueError | InPlaceChangeError | None:
        """Record all that is still unrecorded, and return why the run cannot go on from it."""
        try:
            unsettled = self._record_open_step(is_paused)
        except UnstorableValueError as error:
            return error
        try:
            self.record_progress()
        except UnstorableValueError as error:
            for task in self.tasks:  # One task's value must not cost the others their results.
                with suppress(UnstorableValueError):
                    self.record_progress([task])
            return error
        return InPlaceChangeError(unsettled) if unsettled else None

    def _record_open_step(self, is_paused: bool) -> Sequence[str]:
        """Record changes made in place, and return the keys whose change may be repeated."""
        position = self.position
        is_open = position.tasks and position.ref is self.ref
        for task in self._with_changes:
            if task.ref is self.ref:  # There was no kill, so the changes are dealt with here.
                self.record_memo(task, MEMO_CHANGED, [])
        if not is_open or not (changed := self._in_place.within_step()):
            return ()
        unsettled = self._really_changed(changed) if any(map(starts_again, position.tasks)) else []
        position.adopt(position.state.after((), tick=False))
        position.touch(changed)
        self.record_amendment("loop", [], unsettled=unsettled)
        return unsettled

    def _really_changed(self, keys: list[str]) -> list[str]:
        """An unchanged value may encode differently, as when its class has gained a field."""
        where = checkpoint_config(self.transaction.thread_id, self.context.ns, self._id)
        saved = self.transaction.saver.read_state(where)
        stored, state = saved.checkpoint["channel_values"] if saved else {}, self.position.state
        return [key for key in keys if is_altered(stored.get(key), state.checkpoint(key))]


def run_metadata(saved: CheckpointTuple) -> dict[str, Any]:
    """The part of a checkpoint's metadata that is the same for a whole run."""
    return {key: value for key, value in saved.metadata.items() if key not in ("source", "step")}


def results_of(ran: Sequence[Task]) -> list[TaskResult]:
    results = []
    for task in ran:
        done = task.outcome
        assert type(done) is Done
        results.append((task.key, done.author.name, done.writes))
    return results
