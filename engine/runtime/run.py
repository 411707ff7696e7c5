"""One graph at work in one namespace: where it stands, and what it has yet to store."""

from __future__ import annotations

import sys
from collections.abc import Collection, Mapping, Sequence
from contextvars import Context, copy_context
from time import time
from typing import TYPE_CHECKING, Any, NamedTuple

from pausepoint.engine.checkpoint.format import progress_by_task
from pausepoint.engine.checkpoint.records import CheckpointTuple, Source, TaskKey, TaskResult, Write
from pausepoint.engine.checkpoint.secrets import stored_metadata
from pausepoint.engine.checkpoint.threads import Breakpoints, Decision, Thread
from pausepoint.engine.checkpoint.writer import NamespaceWriter, Prepared, Step
from pausepoint.engine.constants import MISSING, Config
from pausepoint.engine.errors import ConcurrentWriteError
from pausepoint.engine.primitives import Durability
from pausepoint.engine.runtime.config import DEFAULT_RECURSION_LIMIT
from pausepoint.engine.runtime.effects import Bell, Driver
from pausepoint.engine.runtime.events import Events, Sink
from pausepoint.engine.runtime.frame import Frame
from pausepoint.engine.runtime.ledger import Ledger, Signature
from pausepoint.engine.runtime.marks import IdClock, Mark
from pausepoint.engine.runtime.pool import Jobs
from pausepoint.engine.runtime.state import State, same
from pausepoint.engine.runtime.task import Task
from pausepoint.engine.runtime.veil import Veil
from pausepoint.engine.topology.schema import fields_of

if TYPE_CHECKING:
    from pausepoint.engine.graph.compiled import CompiledStateGraph
    from pausepoint.engine.runtime.subgraph import Handoff
    from pausepoint.engine.runtime.tracing import Tracer


class Options(NamedTuple):
    """The arguments of one call, besides its input and config."""

    context: Any = None
    before: Breakpoints = ()
    after: Breakpoints = ()
    durability: Durability | None = None
    single_step: bool = False
    output_keys: str | Collection[str] | None = None
    signature: Signature = Signature()


class Run:
    frame: Frame
    mark: Mark
    """The checkpoint that the run stands at."""
    tasks: Sequence[Task] = ()
    """The tasks that start from it, in the order in which their writes apply."""
    stored_mark: Mark | None = None
    """The last checkpoint that reached the saver, and below its source and its parent's id."""
    source: Source = "input"
    parent_id: str | None = None
    loaded: CheckpointTuple | None = None
    first_step = -2
    last_step = 0

    ledger: Ledger | None = None
    lane: NamespaceWriter | None = None
    is_under_way = False
    """Whether it has changed its thread, and so must record how it stops."""
    unstored_results: list[TaskResult] | None = None
    """With `durability="exit"`, the results of the steps since the last stored checkpoint."""
    drift_checked = True
    """Whether no node has finished since the stored state was last compared with the live one."""
    keeps_tasks = False
    """For an edit: whether it is made where the thread stands, so that begun tasks go on."""
    owner: str | None = None
    """For a subgraph that keeps its state between calls: the call that is using it."""
    latest: State | None = None
    """The state as of the last step that wrote an output key."""
    _bell: Bell | None = None

    def __init__(
        self,
        graph: CompiledStateGraph,
        config: Config,
        options: Options,
        parent: Task | None = None,
        ns: str = "",
        sink: Sink | None = None,
    ) -> None:
        self.graph = graph
        self.plan = graph.plan
        self.config = config
        self.options = options
        self.parent = parent
        self.ns = ns
        self.sink = sink
        # Read at every step, which is quicker from the instance than from a default on the class.
        self.cancelled = self.leaves_for_parent = False
        self.handoff: Handoff | None = None
        self.tracer: Tracer | None = None
        outer = parent.run if parent else None
        self.outer = outer
        self.jobs: Jobs = Jobs(outer.jobs if outer else None)
        self.variables: Context = copy_context()
        self.context: Any = options.context
        self.saves_at_exit: bool = options.durability == "exit"
        self.parents: dict[str, str] = {}
        self.thread_id: str | None = None
        if outer is not None and parent is not None:
            self.context = outer.context if self.context is None else self.context
            self.saves_at_exit = self.saves_at_exit or (
                not options.durability and outer.saves_at_exit
            )
            self.parents = {**outer.parents, outer.ns: parent.mark.id}
            self.thread_id, self.ledger = outer.thread_id, outer.ledger
        elif (thread_id := config["configurable"].get("thread_id")) is not None:
            self.thread_id = str(thread_id)
        self.output_keys = options.output_keys or self.plan.output_keys
        self.clock = IdClock()
        self.veil = Veil(self.plan)
        self.parts: list[Prepared] = []
        """What is prepared and not yet committed."""
        self.events: Events = Events(self)
        self.modes = self.events.modes
        if "messages" in self.modes or "langchain_core.runnables.config" in sys.modules:
            from pausepoint.engine.runtime import tracing

            tracing.attach(self)

    @property
    def found(self) -> Thread | None:
        """For the root graph, its thread's record as it was when claimed."""
        return self.ledger.found if self.ledger and not self.ns else None

    def open_lane(self, lane: NamespaceWriter | None = None) -> NamespaceWriter:
        assert self.ledger is not None
        self.lane = lane or self.ledger.session.writer(self.ns)
        inherited = self.outer.metadata if self.outer else stored_metadata(self.config)
        self.metadata: dict[str, Any] = {**inherited, "parents": self.parents}
        return self.lane

    def restore(self, saved: CheckpointTuple | None, with_progress: bool = True) -> None:
        """Stand at a checkpoint, or at the beginning."""
        plan = self.plan
        given = fields_of(self.context) if plan.context_keys else {}
        self.frame = frame = Frame(
            plan, saved, {k: given[k] for k in plan.context_keys if k in given}
        )
        self.loaded = saved
        if saved is None:
            self.mark = Mark(self.clock, -2, {})
        else:
            notes = saved.checkpoint.get("notes", {})
            self.mark = self.stored_mark = Mark(self.clock, saved.metadata["step"], notes, saved.id)
            self.source, self.parent_id = origin_of(saved)
            self.clock.stay_above(saved.id)
            if self.veil.keys:
                for send in frame.sends:
                    send.arg = self.veil.lift(send.arg, frame.state.values)
            self.tasks = self.due_tasks()
            if with_progress and saved.pending_writes:
                stored = progress_by_task(saved.pending_writes)
                for task in self.tasks:
                    if task.id in stored:
                        task.resume_from(stored[task.id])
        self.first_step = self.mark.step

    def set_limit(self) -> None:
        limit = self.config.get("recursion_limit", DEFAULT_RECURSION_LIMIT)
        if limit < 1:
            raise ValueError(f"recursion_limit must be at least 1, but is {limit}.")
        self.last_step = self.first_step + limit + 2

    def move_on(self, step: int, kept: Mapping[TaskKey, Task] | None = None) -> Sequence[Task]:
        """Stand at a new checkpoint, and return its tasks. Those in `kept` go on as they were."""
        frame = self.frame
        notes: dict[str, Any] = {"causes": frame.causes}
        if frame.was_wide:
            notes["wide"] = True
        known_id = None
        if self.lane is not None and not self.saves_at_exit:
            known_id = self.clock.next()
        if self.parent is not None:
            if self.owner is not None:
                notes["owner"] = self.owner
            if self.lane is None:
                # Nothing is stored, yet a question must have the same id when it is asked again.
                known_id = f"{self.ns}:{step}"
        self.mark = Mark(self.clock, step, notes, known_id)
        tasks = self.due_tasks()
        if kept:
            notes["task_ids"] = {repr(key): task.id for key, task in kept.items()}
            for task in tasks:
                if old := kept.get(task.key):
                    task.progress, task.writes = old.progress, old.writes
                    task.goto, task.routed, task.error = old.goto, old.routed, old.error
        return tasks

    def due_tasks(self) -> list[Task]:
        frame, mark = self.frame, self.mark
        tasks = []
        for node in frame.due():
            tasks.append(Task(self, mark, node, node.name))
        if frame.sends:
            nodes = self.plan.nodes
            for index, send in enumerate(frame.sends):
                if send.node in nodes:
                    tasks.append(Task(self, mark, nodes[send.node], index, send.arg))
        return tasks

    def state_after(
        self, tasks: Sequence[Task], writes: list[Write], isolate: bool = False
    ) -> State:
        try:
            return self.frame.state.after(writes, isolate)
        except ConcurrentWriteError as clash:
            raise _with_writers(clash, tasks) from None

    def checkpoint(
        self,
        source: Source,
        tasks: Sequence[Task],
        results: list[TaskResult],
        exact: bool = False,
        decision: Decision | None = None,
        edited: Collection[str] = (),
    ) -> None:
        """Prepare the checkpoint that the run stands at, from which `tasks` start.

        With `exact`, nothing is taken on trust, so changes made in place are stored too.
        """
        frame, mark, plan, lane = self.frame, self.mark, self.plan, self.lane
        assert lane is not None
        if exact and source != "update":  # An edit comes before any node has had the values.
            frame.touch(self.mutated_in_place())
        frame.settle()
        triggered = []
        for task in tasks:
            if type(task.key) is str:
                triggered.append(task.key)
        if len(triggered) > 1:
            triggered.sort(key=plan.rank.__getitem__)
        step = Step(
            mark.known_id or mark.id, time(), source, mark.step, self.metadata,
            frame.stored, frame.versions, frame.seen, frame.changed, frame.seen_changed,
            frame.sends, triggered, results, mark.notes, () if exact else plan.trusted, exact,
        )  # fmt: skip
        if plan.untracked:
            self.veil.cover(step)
        self.parts.append(lane.prepare(step, decision, edited))
        frame.changed, frame.seen_changed = {}, {}
        if "amends" not in mark.notes:
            self.source = source
            self.parent_id = self.stored_mark.known_id if self.stored_mark else None
        self.stored_mark, self.drift_checked = mark, exact

    def amend(self, source: Source, results: list[TaskResult], **details: Any) -> None:
        """Store a change made within a step, as a checkpoint that stands in for the current one."""
        old = self.mark.notes
        self.tasks = self.move_on(self.mark.step, {task.key: task for task in self.tasks})
        self.mark.notes["amends"] = [self.source, self.parent_id]
        if "gate" in old:
            self.mark.notes["gate"] = old["gate"]
        own = self.metadata
        if self.loaded is not None and self.stored_mark and self.loaded.id == self.stored_mark.id:
            self.metadata = extras_of(self.loaded)
        try:
            self.checkpoint(source, self.tasks, results, exact=True, **details)
        finally:
            self.metadata = own

    def mutated_in_place(self) -> list[str]:
        """The keys whose value was changed in place, and not written, since it was stored."""
        assert self.lane is not None
        frame, live, unstored = self.frame, {}, []
        for key, template in self.plan.channels.items():
            if key not in frame.changed and (value := frame.state.checkpoint(key)) is not MISSING:
                if key in frame.stored:
                    live[key] = value
                elif not same(value, template.from_checkpoint(MISSING).checkpoint()):
                    unstored.append(key)
        return unstored + self.lane.mutated_in_place(live)

    def save_progress(self, tasks: Sequence[Task] | None = None) -> None:
        """Prepare the pending writes of each task that has something new to store."""
        assert self.lane is not None
        fresh = [
            task
            for task in (self.tasks if tasks is None else tasks)
            if not task.is_saved and (task.progress is not None or task.writes is not None)
        ]
        if fresh:
            self.parts.append(self.lane.prepare_writes([task.stored() for task in fresh]))
            for task in fresh:
                task.is_saved = True

    def commit(self, durable: bool = False) -> None:
        assert self.ledger is not None
        parts, self.parts = self.parts, []
        if parts:
            self.ledger.commit(parts, durable)

    def try_commit(self) -> bool:
        assert self.ledger is not None
        if done := self.ledger.commit(self.parts, wait=False):
            self.parts = []
        return done

    def is_cancelled(self) -> bool:
        return self.cancelled or (self.outer is not None and self.outer.is_cancelled())

    def bell(self, driver: Driver) -> Bell:
        if self._bell is None:
            self._bell = driver.bell()
            if self.sink is not None:
                self.sink.bell = self._bell
        return self._bell

    def write_custom(self, chunk: Any) -> None:
        if "custom" in self.modes:
            self.events.emit("custom", chunk)


def _with_writers(clash: ConcurrentWriteError, tasks: Sequence[Task]) -> ConcurrentWriteError:
    names = [task.node.name for task in tasks if clash.key in dict(task.writes or ())]
    return ConcurrentWriteError(clash.key, names or [tasks[0].node.name], clash.overwrites)


def origin_of(saved: CheckpointTuple) -> tuple[Source, str | None]:
    """A checkpoint's source and parent as snapshots give them: those of any that it amends."""
    if amends := saved.checkpoint.get("notes", {}).get("amends"):
        return amends[0], amends[1]
    parent = saved.parent_config
    return saved.metadata["source"], parent["configurable"]["checkpoint_id"] if parent else None


def extras_of(saved: CheckpointTuple) -> dict[str, Any]:
    """The part of a checkpoint's metadata that is the same for a whole run."""
    return {key: value for key, value in saved.metadata.items() if key not in ("source", "step")}
