"""One superstep of edits: new values, and what becomes of the pending work."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from pausepoint.engine.checkpoint.records import TaskKey, TaskResult, Write
from pausepoint.engine.checkpoint.tasks import Target
from pausepoint.engine.constants import END
from pausepoint.engine.errors import GraphInterrupt
from pausepoint.engine.runtime.edits.values import (
    mark_edited,
    match_sends,
    state_after_edit,
    with_finished,
)
from pausepoint.engine.runtime.effects import Driver, Steps
from pausepoint.engine.runtime.perform import enter, route
from pausepoint.engine.runtime.run import Run
from pausepoint.engine.runtime.state import State, same
from pausepoint.engine.runtime.task import Task, listed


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


def revise(run: Run, edits: Sequence[Edit], driver: Driver) -> Steps[Revised]:
    """Change the frame. An edit's author decides how:

    - nobody: all pending work stays, and the last step's routers choose again;
    - a node of the last step: its own choices are made again, and the others' stay;
    - a pending node: that task is finished, and the step ends once all its tasks are;
    - any other node, or END: all pending work is dropped, and the run goes on after that node.
    """
    frame, tasks = run.frame, run.tasks
    as_nodes = [edit for edit in edits if edit.author in run.plan.sources]
    writes = [write for edit in edits for write in edit.writes]
    covered = [[task for task in listed(tasks) if _names(edit, task, tasks)] for edit in edits]
    replaced = {task for each in covered for task in each}
    known = {*frame.causes, *(task.node.name for task in replaced)}
    is_jump = edits[0].author == END or any(edit.author not in known for edit in as_nodes)
    others_done = all(task.writes is not None for task in {*tasks} - replaced)
    ends_step = is_jump or (bool(replaced) and others_done)

    before = frame.state
    finished = {task: task.writes for task in tasks if task.writes is not None}
    done = [write for each in finished.values() for write in each]
    seen = with_finished(before, done).values if done else None
    state, results = state_after_edit(run, writes, ends_step)
    for task, own in finished.items() if writes and edits[0].reroutes and not is_jump else ():
        if task.node.routers and task not in replaced:
            view = with_finished(with_finished(before, own), writes)
            asking_anew = Task(run, run.mark, task.node, task.node.name)
            with suppress(GraphInterrupt):
                task.routed = yield from route(asking_anew, view, enter(asking_anew), driver)

    standing = []
    for edit, own_tasks in zip(edits, covered, strict=True):
        results.append((own_tasks[0].key if own_tasks else edit.author, edit.author, edit.writes))
        for task in own_tasks:
            task.writes, task.goto, task.routed, task.progress = task.writes or [], (), (), None
        if edit.author in run.plan.sources:
            # Several Sends to one node may be replaced by one output, which is followed once.
            node = run.plan.sources[edit.author]
            task = own_tasks[0] if own_tasks else Task(run, run.mark, node, node.name)
            task.goto, task.routed = edit.goto, (yield from route(task, state, enter(task), driver))
            standing += [] if own_tasks else [task]

    if ends_step:
        if is_jump:
            dropped = frame.armed.values() if edits[0].author == END else (t.node for t in tasks)
            frame.drop({*dropped} - {task.node for task in replaced})
        followed = [task for task in tasks if task in replaced or not is_jump]
        frame.advance(followed + standing, state)
        return Revised(results, {}, bool(tasks), seen)

    frame.adopt(state)
    choices = {task.node.name: (task.goto, task.routed) for task in standing}
    if not as_nodes and edits[0].reroutes:
        choices = yield from _choose_again(run, before, state, driver)
    if writes:
        mark_edited(tasks)
    return Revised(results, _redirect(run, choices, before), bool(replaced), seen)


def _names(edit: Edit, task: Task, tasks: Sequence[Task]) -> bool:
    """An edit stands in for all its node's tasks, unless its `task_id` picks one."""
    if edit.author != task.node.name:
        return False
    return edit.task_id in (None, task.id) or all(edit.task_id != other.id for other in tasks)


Choices = dict[str, tuple[Sequence[Target], Sequence[Target]]]
"""By node of the last step: where its Commands lead, and where its routers do."""


def _standing_choices(run: Run) -> Choices:
    sends = run.frame.sends

    def targets(keys: list[TaskKey]) -> list[Target]:
        return [sends[key] if isinstance(key, int) else key for key in keys]

    return {
        name: (targets(goto), targets(routed)) for name, (goto, routed) in run.frame.causes.items()
    }


def _choose_again(run: Run, before: State, after: State, driver: Driver) -> Steps[Choices]:
    choices: Choices = {}
    for name, (goto, _) in _standing_choices(run).items():
        if (node := run.plan.sources.get(name)) is None or not node.routers:
            continue
        task = Task(run, run.mark, node, name)
        try:
            routed = yield from route(task, after, enter(task), driver)
        except GraphInterrupt:  # This router asks a person, and what they chose stands.
            continue
        if run.frame.was_wide:
            # These routers each saw only their own task's writes, which cannot be shown to them
            # again. So their choices stand unless the edit itself makes a difference.
            with suppress(Exception):
                if same(routed, (yield from route(task, before, enter(task), driver))):
                    continue
        choices[name] = (goto, routed)
    return choices


def _redirect(run: Run, new: Choices, before: State) -> dict[TaskKey, Task]:
    """Put new choices in place of the old, and return the tasks that go on."""
    frame, plan, old = run.frame, run.plan, _standing_choices(run)
    new = {
        name: ([t for t in goto if t != END], [t for t in routed if t != END])
        for name, (goto, routed) in new.items()
    }
    if all(same(choice, old[name]) for name, choice in new.items()):
        return {task.key: task for task in run.tasks}
    certain = {task.node for task in run.tasks if task.writes is not None}
    certain.update(
        node for name in old if name in plan.sources for node in plan.sources[name].successors
    )
    for goto, routed in old.values():
        for target in (*goto, *routed):
            if isinstance(target, str) and (node := plan.nodes.get(target)) and node not in certain:
                frame.clear(node.trigger)
    frame.sends, frame.causes = [], {}
    for name, (goto, routed) in (old | new).items():
        chosen = frame.causes[name] = [[], []]
        frame.send_to(goto, chosen[0])
        frame.send_to(routed, chosen[1])
    due = {node.name for node in frame.due()}
    kept: dict[TaskKey, Task] = {task.key: task for task in run.tasks if task.key in due}
    return kept | match_sends(run.tasks, frame.sends, before, frame.state)
