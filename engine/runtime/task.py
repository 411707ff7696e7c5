"""One run of one node: its identity, its config and its outcome."""

from __future__ import annotations

import threading
from collections.abc import Iterator, Sequence
from itertools import count
from typing import TYPE_CHECKING, Any

from pausepoint.engine.checkpoint.namespaces import join_ns
from pausepoint.engine.checkpoint.records import TaskKey, Write
from pausepoint.engine.checkpoint.tasks import Progress, Question, Target, task_id
from pausepoint.engine.checkpoint.writer import TaskWrites
from pausepoint.engine.constants import MISSING, PARENT, PULL, PUSH, Config
from pausepoint.engine.errors import GraphInterrupt, PausepointError
from pausepoint.engine.primitives import StreamWriter
from pausepoint.engine.runtime.config import TASK_KEY
from pausepoint.engine.runtime.scope import Runtime, part_of

if TYPE_CHECKING:
    from pausepoint.engine.graph.plan import Node
    from pausepoint.engine.runtime.marks import Mark
    from pausepoint.engine.runtime.run import Run
    from pausepoint.engine.runtime.state import State

_tracking = threading.Lock()


class Task:
    # Most tasks never need most of these, so they cost nothing until they are set.
    writes: list[Write] | None = None
    """Set when it has finished."""
    goto: Sequence[Target] = ()
    routed: Sequence[Target] = ()
    output: Any = MISSING
    """What the node returned, noted on the node's own thread in case nobody waits for it."""
    shown: list[Write] | None = None
    """For a subgraph, its whole output, which streams show in place of `writes`."""
    staged: State | None = None
    """The state that its routers saw, which a step of one task adopts."""
    error: BaseException | None = None
    """What stopped it, a `GraphInterrupt` included."""
    progress: Progress | None = None
    is_saved = False
    attempt = 1
    callbacks: Any = None
    _id = ""
    _config: Config | None = None
    _counters: dict[str, Iterator[int]] | None = None

    def __init__(self, run: Run, mark: Mark, node: Node, key: TaskKey, arg: Any = MISSING) -> None:
        self.run = run
        self.mark = mark
        self.node = node
        self.key = key
        self.arg = arg

    @property
    def id(self) -> str:
        self._id = self._id or task_id(self.mark.id, self.mark.notes, self.key)
        return self._id

    @property
    def ns(self) -> str:
        return join_ns(self.run.ns, f"{self.node.name}:{self.id}")

    @property
    def top(self) -> Task:
        """The root graph's task that this one runs under. Its progress holds all the answers."""
        return self if self.run.parent is None else self.run.parent.top

    def input(self) -> Any:
        return self.node.read(self.run.frame.state.values) if self.arg is MISSING else self.arg

    def next_slot(self, kind: str) -> str:
        """Names this attempt's next question or subgraph call, the same way on every attempt."""
        part = part_of(self)
        counters = vars(self).setdefault("_counters", {})
        return f"{part}{next(counters.setdefault(kind + part, count()))}"

    def start_again(self) -> None:
        self.attempt += 1
        self.output, self._counters = MISSING, {}

    @property
    def metadata(self) -> dict[str, Any]:
        run, node = self.run, self.node
        metadata = {**run.config["metadata"], **(node.spec.metadata or {})}
        if run.thread_id is not None:
            metadata["thread_id"] = run.thread_id
        metadata["langgraph_step"] = self.mark.step + 1
        metadata["langgraph_node"] = node.name
        metadata["langgraph_triggers"] = self.triggers
        metadata["langgraph_path"] = task_path(self.key)
        metadata["langgraph_checkpoint_ns"] = self.ns
        return metadata

    @property
    def triggers(self) -> tuple[str, ...]:
        return (PUSH,) if isinstance(self.key, int) else tuple(sorted(self.node.triggers))

    @property
    def config(self) -> Config:
        if self._config is None:
            run = self.run
            config = {**run.config, "metadata": self.metadata, "tags": [*run.config["tags"]]}
            config.pop("run_id", None)
            config.pop("run_name", None)
            config["callbacks"] = self.callbacks or run.config.get("callbacks")
            config["configurable"] = {
                **run.config["configurable"],
                "checkpoint_id": None,
                "checkpoint_ns": self.ns,
                "checkpoint_map": {**run.parents, run.ns: self.mark.id},
                TASK_KEY: self,
            }
            self._config = config
        return self._config

    @property
    def writer(self) -> StreamWriter:
        return self.run.write_custom

    @property
    def runtime(self) -> Runtime[Any]:
        return Runtime(context=self.run.context, stream_writer=self.writer, task=self)

    def __deepcopy__(self, _memo: Any) -> Task:
        """A node may copy its config, which names this task."""
        return self

    def track(self) -> Progress:
        """Its progress, made on first use."""
        if self.progress is None:
            with _tracking:  # A node's own threads may be the first to ask.
                self.progress = self.progress or Progress()
        return self.progress

    def resume_from(self, progress: Progress) -> None:
        self.progress = progress
        self.goto, self.routed = progress.goto, progress.routed
        if progress.writes is not None:
            keys = self.run.plan.channels
            self.writes = [w for w in progress.writes if w[0] in keys or w[0] == PARENT]
        self.is_saved = True

    def stop(self, error: BaseException) -> None:
        """Record why it did not finish."""
        self.error, self.writes, self.is_saved = error, None, False
        progress, asked = self.track(), self.top.track().questions
        progress.ready = not isinstance(error, GraphInterrupt)
        progress.error = repr(error) if progress.ready else None
        if progress.ready and not isinstance(error, PausepointError):
            error.add_note(f"Raised in node {self.node.name!r}.")
        if isinstance(error, GraphInterrupt):
            known = {key: asked.get(key, own) for key, own in progress.questions.items()}
            now = {
                item.id: asked.get(item.id) or Question(item, self.ns) for item in error.interrupts
            }
            answered = {key: each for key, each in known.items() if each.answer is not MISSING}
            progress.questions = answered | now
            progress.latest, progress.gates = [*now] or progress.latest, [*error.gates]

    def is_waiting(self) -> bool:
        """Whether nothing has been decided for it since it paused."""
        progress = self.progress
        if progress is None or not progress.waiting:
            return False
        top = self.top.track()
        still_open = (top.questions.get(each.interrupt.id) for each in progress.open)
        return all(each and each.answer is MISSING for each in still_open) and all(
            gate in top.gates for gate in progress.gates
        )

    def stored(self) -> TaskWrites:
        progress, veil = self.progress or Progress(), self.run.veil
        progress.writes = None if self.writes is None else veil.writes(self.writes)
        progress.goto, progress.routed = veil.targets(self.goto), veil.targets(self.routed)
        return progress.stored(self.id)


def task_path(key: TaskKey) -> tuple[Any, ...]:
    return (PUSH, key, False) if isinstance(key, int) else (PULL, key)


def listed(tasks: Sequence[Task]) -> list[Task]:
    """Tasks as a snapshot lists them: Sends, then nodes in the order in which they were added."""
    return sorted(tasks, key=lambda t: -1 if isinstance(t.key, int) else t.run.plan.rank[t.key])
