"""Where a graph stands between two steps. The loop and edits both move it, through its methods."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, TypeAlias

from pausepoint.engine.checkpoint.format import (
    MEMO_REMAINING,
    Notes,
    Target,
    gate_row,
    notes_of,
    progress_by_task,
)
from pausepoint.engine.checkpoint.records import CheckpointTuple, PendingWrite, TaskKey, Write
from pausepoint.engine.checkpoint.threads import Gate
from pausepoint.engine.constants import EDGE_PREFIX, INPUT, MISSING, PARENT, ROOT, START
from pausepoint.engine.errors import ConcurrentWriteError
from pausepoint.engine.primitives import Command, Overwrite, Send
from pausepoint.engine.superstep.context import RunContext
from pausepoint.engine.superstep.ids import CheckpointIds, CheckpointRef, StepIds
from pausepoint.engine.superstep.outputs import read_input
from pausepoint.engine.superstep.state import State
from pausepoint.engine.superstep.task import Task, all_writes
from pausepoint.engine.superstep.triggers import EARLIER, Triggers
from pausepoint.engine.topology.plan import Node, Plan
from pausepoint.engine.topology.schema import Values
from pausepoint.engine.tuples import NamedTuple


class Choice(NamedTuple):
    """Where a node of the last step led: by its Commands, and by its routers."""

    goto: Sequence[Target]
    routed: Sequence[Target]


Choices: TypeAlias = dict[str, Choice]


class Position:
    def __init__(
        self,
        context: RunContext,
        saved: CheckpointTuple | None = None,
        *,
        with_progress: bool = True,
        head_id: str | None = None,
    ) -> None:
        """Stand at a checkpoint, or at the beginning. New ids will be above `head_id` too."""
        self.context = context
        self.plan = plan = context.plan
        self.triggers = Triggers(plan, saved.checkpoint if saved else None)
        self.state = State.restore(plan, self.triggers.values | context.context_values())
        kind = StepIds if context.ns and not context.is_stored else CheckpointIds
        ids = kind(context.ns, head_id, saved.id if saved else None)
        self.tasks: Sequence[Task] = ()
        """The tasks that start from here, in the order in which their writes apply."""
        if saved is None:
            self.ref = CheckpointRef(ids, -2, {})
        else:
            notes = notes_of(saved.checkpoint)
            self.ref = CheckpointRef(ids, saved.metadata["step"], notes, saved.id)
            self.tasks = self._due_tasks()
            if with_progress and saved.pending_writes:
                self._restore_progress(saved.pending_writes)
        self.leaves_for_parent = False
        """Whether a task of the open step has a Command for the parent, which ends this graph."""
        self.first_step = self.ref.step
        self.last_step = self.first_step + context.recursion_limit + 2

    def _restore_progress(self, pending_writes: Iterable[PendingWrite]) -> None:
        stored, keys = progress_by_task(pending_writes), {*self.plan.channels, PARENT}
        for task in self.tasks:
            if (progress := stored.get(task.id)) is None:
                continue
            known = [write for write in progress.writes or () if write[0] in keys]
            task.restore(progress, known if progress.is_done else None)

    def _due_tasks(self) -> list[Task]:
        triggers, ref = self.triggers, self.ref
        tasks = []
        for node in triggers.armed.values() if len(triggers.armed) == 1 else triggers.due():
            tasks.append(Task(ref, node, node.name))
        if triggers.sends:
            nodes = self.plan.nodes
            for index, send in enumerate(triggers.sends):
                if send.node in nodes:
                    tasks.append(Task(ref, nodes[send.node], index, send.arg))
        return tasks

    # Reading.

    def listed(self, tasks: Iterable[Task] | None = None) -> list[Task]:
        """Tasks as a snapshot lists them: Sends, then nodes in the order they were added."""
        rank = self.plan.rank
        return sorted(
            self.tasks if tasks is None else tasks,
            key=lambda task: -1 if isinstance(task.key, int) else rank[task.key],
        )

    def triggered_nodes(self) -> list[str]:
        """The nodes that start from here without a Send, in the order they were added."""
        names = []
        for task in self.tasks:
            if type(task.key) is str:
                names.append(task.key)
        if len(names) > 1:
            names.sort(key=self.plan.rank.__getitem__)
        return names

    def unfinished_nodes(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(task.node.name for task in self.listed() if not task.is_done))

    @property
    def remaining_steps(self) -> int:
        """How many more supersteps the recursion limit allows after the one that starts here."""
        return self.last_step - self.ref.step - 1

    def remaining_for(self, task: Task) -> int:
        """A node that starts again sees what it saw before, so that it asks and calls the same."""
        remaining = self.remaining_steps
        if task.progress is None:
            return remaining
        return min(remaining, int(task.progress.memo.get(MEMO_REMAINING, remaining)))

    def with_managed(self, state: State, remaining: int) -> Values:
        return state.values | {key: each.read(remaining) for key, each in self.plan.managed.items()}

    def values_seen(self) -> Values:
        """The state as a reviewer sees it, with the writes of the open step's finished tasks."""
        return self.state.with_finished(all_writes(self.tasks)).values

    def input_of(self, task: Task) -> Any:
        if task.arg is not MISSING:
            return task.arg
        if task.node.name == START:
            return self.triggers.values[START]
        return self.state_for(task)

    def state_for(self, task: Task) -> Any:
        if self.plan.managed:
            return task.node.read(self.with_managed(self.state, self.remaining_for(task)))
        return task.node.read(self.state.values)

    def state_after(
        self, tasks: Sequence[Task], writes: list[Write], isolate: bool = False
    ) -> State:
        """What these tasks' writes would make of the state. A clash names the nodes."""
        try:
            return self.state.after(writes, isolate)
        except ConcurrentWriteError as clash:
            names = [task.node.name for task in tasks if clash.key in dict(task.writes)]
            names = names or [tasks[0].node.name]
            raise ConcurrentWriteError(clash.key, names, clash.overwrites) from None

    def choices(self) -> Choices:
        sends = self.triggers.sends

        def targets(keys: list[TaskKey]) -> list[Target]:
            return [sends[key] if isinstance(key, int) else key for key in keys]

        causes = self.triggers.causes.items()
        return {name: Choice(targets(goto), targets(routed)) for name, (goto, routed) in causes}

    # Moving. A change begins with `adopt`, and ends with `move_on`.

    def adopt(self, state: State) -> None:
        """Begin a new version, with this state."""
        self.state = state
        self.triggers.begin_version(state.changed)

    def end_step(self, finished: Sequence[Task], state: State) -> None:
        self.state = state
        self.triggers.end_step(finished, state.changed)

    def move_on(self, step: int, kept: Mapping[TaskKey, Task] | None = None) -> None:
        """Stand at a new checkpoint. The tasks in `kept` go on there as they were."""
        triggers = self.triggers
        notes: Notes = {"causes": triggers.causes}
        if triggers.was_wide:
            notes["wide"] = True
        if (context := self.context).ns:
            if context.owner is not None:
                notes["owner"] = context.owner
            if any(context.marks):
                notes["marks"] = [*context.marks]
        self.ref = CheckpointRef(self.ref.ids, step, notes)
        self.tasks = self._due_tasks()
        if kept:
            notes["task_ids"] = {repr(key): task.id for key, task in kept.items()}
            for task in self.tasks:
                if old := kept.get(task.key):
                    task.carry_on(old)

    def take_input(self, input: Any) -> None:
        """Drop any pending work, and make the input the one pending task."""
        plan, triggers = self.plan, self.triggers
        if isinstance(input, Command) and input.resume is not MISSING:
            raise RuntimeError(
                "Command(resume=...) needs a stored pause: compile the graph with a checkpointer, "
                "and give the answer to the outermost graph."
            )
        if plan.is_entrypoint and input is not None:
            self.adopt(self.state.after([(INPUT, input)]))
            given = None
        else:
            writes, goto = read_input(plan, input)
            self.fill_defaults(writes)
            given = _as_output(plan, writes, goto)
        triggers.drop(triggers.due())
        triggers.sends, triggers.causes, triggers.was_wide = [], {}, False
        triggers.arm(plan.start, given)
        self.move_on(self.ref.step + 1)

    def fill_defaults(self, writes: Sequence[Write]) -> None:
        """Give each reduced key that has no value, and is given none, its declared default."""
        given = {key for key, _ in writes}
        defaults = [
            (key, Overwrite(make()))
            for key, make in self.plan.defaults.items()
            if key not in self.triggers.values and key not in given
        ]
        self.adopt(self.state.after(defaults, tick=False))

    def add_targets(self, targets: Iterable[Target]) -> None:
        """Add the tasks that a Command given as input asks for."""
        triggers = self.triggers
        # The old causes are also in the notes of the checkpoint that they came from.
        triggers.causes = {name: [*map(list, keys)] for name, keys in triggers.causes.items()}
        triggers.send_to(targets, triggers.causes.setdefault(INPUT, [[], []])[0])

    def replace_send(self, index: int, send: Send) -> None:
        self.triggers.sends[index] = send

    def replace_choices(self, new: Choices) -> None:
        """Let these nodes of the last step lead elsewhere. Plain edges and finished tasks stay."""
        triggers, plan, old = self.triggers, self.plan, self.choices()
        certain = {task.node for task in self.tasks if task.is_done}
        for name in old.keys() & plan.sources.keys():
            certain.update(plan.sources[name].successors)
        for goto, routed in old.values():
            chosen = (plan.nodes.get(each) for each in (*goto, *routed) if isinstance(each, str))
            for node in chosen:
                if node and node not in certain:
                    triggers.clear(node.trigger)
        triggers.sends, triggers.causes = [], {}
        for name, choice in (old | new).items():
            by_command, by_router = triggers.causes[name] = [[], []]
            triggers.send_to(choice.goto, by_command)
            triggers.send_to(choice.routed, by_router)

    def follow_edges(self) -> None:
        """Let the last step lead where this graph's edges do, which a deploy may have changed."""
        triggers, plan = self.triggers, self.plan
        ran = [name for name in triggers.causes if name not in (INPUT, EARLIER)]
        if not all(name in plan.sources for name in ran):
            return  # What a node that is gone led to cannot be told from what is stale.
        following = [node for name in ran for node in plan.sources[name].successors]
        staying: set[TaskKey] = {task.key for task in self.tasks if task.is_done}
        staying.update(
            key for chosen in triggers.causes.values() for keys in chosen for key in keys
        )
        staying.update(node.name for node in following)
        staying.update(node.name for node in triggers.armed.values() if node.defer)
        for channel in [*triggers.values]:
            if channel.startswith(EDGE_PREFIX) and channel.removeprefix(EDGE_PREFIX) not in staying:
                triggers.clear(channel)
        for node in following:
            if node.trigger not in triggers.armed:
                triggers.arm(node)

    def drop(self, nodes: Collection[Node]) -> None:
        self.triggers.drop(nodes)

    def clear_joins(self) -> None:
        """A half-met join would otherwise count this run's branches towards the next run's."""
        for channel in self.plan.joins.keys() & self.triggers.values:
            self.triggers.clear(channel)

    def stop_at(self, gate: Gate) -> None:
        """Note a breakpoint in the checkpoint, so that a kill before the pause cannot open it."""
        self.ref.notes["gate"] = gate_row(gate)

    def spend_step(self) -> None:
        """Count a step against the recursion limit without taking it."""
        self.last_step -= 1

    # For the recorder.

    def touch(self, keys: Iterable[str]) -> None:
        """Count these keys as changed, though nothing wrote them."""
        self.triggers.touch(keys)

    def touch_all(self) -> None:
        """Count everything as changed, for a writer that holds none of it."""
        triggers = self.triggers
        triggers.changed = dict.fromkeys((*triggers.versions, *triggers.values))
        triggers.seen_changed = triggers.seen.copy()

    def channel_values(self) -> dict[str, Any]:
        """All channels as a checkpoint holds them."""
        state, plan, values = self.state, self.plan, self.triggers.values
        for key in self.triggers.changed:
            if key in plan.plain and key in state.values:
                values[key] = state.values[key]
            elif key in plan.channels:
                if (value := state.checkpoint(key)) is MISSING:
                    values.pop(key, None)
                else:
                    values[key] = value
        return values

    def forget_changes(self) -> None:
        self.triggers.changed, self.triggers.seen_changed = {}, {}


def _as_output(plan: Plan, writes: list[Write], goto: list[Target]) -> Any:
    """Input as `START` will return it: a plain update where that says it all."""
    values = dict(writes)
    if goto or len(values) != len(writes) or (plan.is_root and not writes):
        return Command(update=writes, goto=goto)
    return values[ROOT] if plan.is_root else values
