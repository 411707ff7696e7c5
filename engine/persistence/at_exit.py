"""Recording a run only where it stops."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from pausepoint.engine.checkpoint.records import (
    TaskResult,
)
from pausepoint.engine.constants import MISSING, START
from pausepoint.engine.persistence.in_place import (
    starts_again,
)
from pausepoint.engine.persistence.recorder import Recorder, results_of
from pausepoint.engine.persistence.usage import add_usage
from pausepoint.engine.superstep.position import Position
from pausepoint.engine.superstep.state import State
from pausepoint.engine.superstep.task import Task


class ExitRecorder(Recorder):
    """For `durability="exit"`: one checkpoint stands for all the steps of a run."""

    stores_every_step = False
    _results: list[TaskResult] | None = None
    """The results that are still to be recorded, once there is anything."""

    def __init__(self, position: Position, *rest: Any) -> None:
        super().__init__(position, *rest)
        self._usage: dict[str, list[Any]] = {}

    def record_input(self) -> None:
        if self.tasks:
            # A retry after a crash must not take up the work that this input drops.
            super().record_input()
        else:
            self._results = []

    def record_step(self, ran: Sequence[Task], before: State, is_last: bool) -> None:
        # A subgraph's parent is handed the writes of all its steps, also after a pause.
        if self._results is None or not self.context.ns:
            self._results = []
        self._results += results_of(ran)
        add_usage(self._usage, ran)
        if not is_last:
            self.step_start.note(self.position.state)

    def record_memo(self, task: Task, key: str, value: Any) -> None:
        """The task's checkpoint is not stored yet. Its memo goes with its progress."""

    def _record_open_step(self, is_paused: bool) -> Sequence[str]:
        position = self.position
        if is_paused and self.context.root_task is not None:
            self._add = self.transaction.hold  # It is stored with the root's pause, or not at all.
        if self._results is None:
            return super()._record_open_step(is_paused)
        changed = self._changed_by_open_step()
        is_in_doubt = any(task.has_run and not starts_again(task) for task in position.tasks)
        undone = {key: old for key, old in changed.items() if not (is_in_doubt or old is MISSING)}
        if unsettled := [key for key in changed if key not in undone]:
            position.ref.notes["unsettled"] = unsettled
        if self._usage:
            position.ref.notes["usage"] = [*self._usage.values()]
        position.touch(self._in_place.at_rest())
        awaits_input = position.tasks and position.tasks[0].node.name == START
        values = position.channel_values() | undone
        self._record("input" if awaits_input else "loop", self._results, values=values)
        return unsettled

    def _changed_by_open_step(self) -> dict[str, Any]:
        """The old value of each key that a node which starts again may have changed."""
        position = self.position
        if not any(map(starts_again, position.tasks)):
            return {}
        return self.step_start.earlier_values(self._in_place.carried_by_writes())
