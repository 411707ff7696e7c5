"""One superstep of edits: the new values, and what becomes of the pending work.

An edit's author decides that:
- nobody: all pending work stays, and the last step's routers choose again;
- a node of the last step: its own choices are made again, and the others' stay;
- a pending node: that task is finished, and the step ends once all its tasks are;
- any other node, or END: all pending work is dropped, and the run goes on after that node.
"""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

from pausepoint.engine.checkpoint.format import Target
from pausepoint.engine.checkpoint.records import TaskKey, TaskResult, Write
from pausepoint.engine.constants import END
from pausepoint.engine.drivers.effects import Driver, Steps
from pausepoint.engine.errors import GraphInterrupt
from pausepoint.engine.execution.attempt import ask_routers
from pausepoint.engine.primitives import Send
from pausepoint.engine.proposals.calls import sent_calls
from pausepoint.engine.review.values import match_sends, state_after_edit
from pausepoint.engine.superstep.position import Choice, Choices, Position
from pausepoint.engine.superstep.state import State, same
from pausepoint.engine.superstep.task import Task, all_writes
from pausepoint.engine.tuples import NamedTuple


class Edit(NamedTuple):
    """An edit, read and checked. `author` is the node that it stands in for, or a reserved name."""

    author: str
    writes: list[Write]
    goto: Sequence[Target] = ()
    task_id: str | None = None
    reroutes: bool = True
    """Whether routers choose again. For a Command given as input they do not."""


class Revised(NamedTuple):
    results: list[TaskResult]
    kept: dict[TaskKey, Task]
    """The tasks that go on, by their key at the new checkpoint."""
    skipped: bool
    """Whether the edit took the place of pending work."""
    seen: dict[str, Any] | None
    """The values that the reviewer saw, where finished tasks had changed them from the stored."""


class Revision:
    """Changes a position's state and triggers. The caller moves it on to the new checkpoint."""

    def __init__(self, position: Position, edits: Sequence[Edit], driver: Driver) -> None:
        self._position, self._edits, self._driver = position, edits, driver
        self._before = position.state
        self._writes = [write for edit in edits for write in edit.writes]
        self._covered = [self._tasks_named_by(edit) for edit in edits]
        self._replaced = {task for tasks in self._covered for task in tasks}
        self._authors = {edit.author for edit in edits if edit.author in position.plan.sources}

    def _tasks_named_by(self, edit: Edit) -> list[Task]:
        """An edit stands in for all its node's tasks, unless its `task_id` picks one."""
        tasks = self._position.listed()
        picked = [task for task in tasks if edit.task_id and task.id == edit.task_id]
        return [task for task in picked or tasks if task.node.name == edit.author]

    def apply(self) -> Steps[Revised]:
        position, tasks = self._position, self._position.tasks
        is_jump = self.is_jump()
        others_are_done = all(task.is_done for task in {*tasks} - self._replaced)
        ends_step = is_jump or (bool(self._replaced) and others_are_done)

        finished = {task: task.writes for task in tasks if task.is_done}
        seen = self._before.with_finished(done).values if (done := all_writes(tasks)) else None
        state, results = state_after_edit(position, self._writes, ends_step)
        if self._writes and self._edits[0].reroutes and not is_jump:
            yield from self._reroute_finished(finished)
        for edit, covered in zip(self._edits, self._covered, strict=True):
            results.append((covered[0].key if covered else edit.author, edit.author, edit.writes))
        stand_ins = yield from self._stand_in(state)

        if ends_step:
            self._end_step(state, stand_ins, is_jump)
            return Revised(results, {}, bool(tasks), seen)
        kept = yield from self._keep_step_open(state, stand_ins)
        return Revised(results, kept, bool(self._replaced), seen)

    def is_jump(self) -> bool:
        """Whether an author is neither pending nor of the last step."""
        nearby = {*self._position.triggers.causes, *(task.node.name for task in self._replaced)}
        return self._edits[0].author == END or not self._authors <= nearby

    def overruled(self, pending: Iterable[str]) -> set[str]:
        """The pending nodes that these edits skip or choose anew, and so the graph may lack."""
        skipped = {task.node.name for task in self._replaced}
        ran = self._position.triggers.causes.keys()
        return {*pending} if ran and ran <= self._authors - skipped else skipped

    def _route(self, task: Task, state: State) -> Steps[list[Target]]:
        return ask_routers(self._position, task, state, self._driver)

    def _new_task(self, name: str) -> Task:
        return Task(self._position.ref, self._position.plan.sources[name], name)

    def _reroute_finished(self, finished: dict[Task, list[Write]]) -> Steps[None]:
        """A task that finished in the open step has its routers choose again, with the edit."""
        for task, own in finished.items():
            if task.node.routers and task not in self._replaced:
                view = self._before.with_finished(own).with_finished(self._writes)
                with suppress(GraphInterrupt):
                    task.revise(routed=(yield from self._route(task, view)))

    def _stand_in(self, state: State) -> Steps[list[Task]]:
        """Finish the tasks that edits replace. Return one for each author that had none."""
        added = []
        for edit, covered in zip(self._edits, self._covered, strict=True):
            if edit.author not in self._authors:
                continue
            # Several Sends to one node may be replaced by one output, which is followed once.
            first, *others = covered or [self._new_task(edit.author)]
            first.skip(edit.goto, (yield from self._route(first, state)))
            for task in others:
                task.skip()
            if not covered:
                added.append(first)
        return added

    def _end_step(self, state: State, stand_ins: list[Task], is_jump: bool) -> None:
        position, replaced = self._position, self._replaced
        followed = position.tasks
        if is_jump:
            dropped = {task.node for task in position.tasks}
            if self._edits[0].author == END:
                dropped = {*position.triggers.armed.values()}
            position.drop(dropped - {task.node for task in replaced})
            followed = [task for task in position.tasks if task in replaced]
        position.end_step([*followed, *stand_ins], state)

    def _keep_step_open(self, state: State, stand_ins: list[Task]) -> Steps[dict[TaskKey, Task]]:
        position = self._position
        position.adopt(state)
        choices = {task.node.name: Choice(task.done.goto, task.done.routed) for task in stand_ins}
        if not self._authors and self._edits[0].reroutes:
            choices = yield from self._choose_again(state)
        if self._writes:
            for task in position.tasks:
                task.note_edit()
        return self._redirect(choices, is_as_node=bool(stand_ins))

    def _choose_again(self, state: State) -> Steps[Choices]:
        position = self._position
        choices: Choices = {}
        for name, choice in position.choices().items():
            if name not in position.plan.sources or not position.plan.sources[name].routers:
                continue
            task = self._new_task(name)
            try:
                routed = yield from self._route(task, state)
            except GraphInterrupt:  # This router asks a person, and what they chose stands.
                continue
            if position.triggers.was_wide:
                # These routers each saw only their own task's writes, which cannot be shown to
                # them again. So their choices stand unless the edit itself makes a difference.
                with suppress(Exception, GraphInterrupt):
                    if same(routed, (yield from self._route(task, self._before))):
                        continue
            choices[name] = Choice(choice.goto, [*routed, *self._steering(choice.routed, routed)])
        return choices

    def _steering(self, old: Sequence[Target], new: Sequence[Target]) -> list[Target]:
        """The Sends of finished tool calls that chose where to go. That choice must stand."""
        sent = [sent_calls(each.arg) for each in new if isinstance(each, Send)]
        done = [task.arg for task in self._position.tasks if task.is_done and task.done.goto]
        chosen = (
            each for each in old if isinstance(each, Send) and any(each.arg is a for a in done)
        )
        return [each for each in chosen if (calls := sent_calls(each.arg)) and calls not in sent]

    def _redirect(self, choices: Choices, is_as_node: bool) -> dict[TaskKey, Task]:
        """Put new choices in place of the old, and return the tasks that go on."""
        position, old = self._position, self._position.choices()
        new = {name: Choice(*map(_without_end, choice)) for name, choice in choices.items()}
        are_same = all(same(choice, old[name]) for name, choice in new.items())
        if not are_same:
            position.replace_choices(new)
        if is_as_node or not are_same:
            position.follow_edges()
        due = {node.name for node in position.triggers.due()}
        kept: dict[TaskKey, Task] = {task.key: task for task in position.tasks if task.key in due}
        if are_same:
            return kept | {task.key: task for task in position.tasks if type(task.key) is int}
        sends = position.triggers.sends
        return kept | match_sends(position.tasks, sends, self._before, position.state)


def _without_end(targets: Sequence[Target]) -> list[Target]:
    return [target for target in targets if target != END]
