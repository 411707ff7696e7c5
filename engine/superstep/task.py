"""One run of one node: its identity, its outcome, and the questions that it has asked."""

from __future__ import annotations

import threading
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Final, TypeAlias

from pausepoint.engine.checkpoint.format import (
    MEMO_CALL,
    MEMO_CHANGED,
    MEMO_EDITED,
    MEMO_FAILURE,
    MEMO_RAISED,
    MEMO_REFUSED,
    Progress,
    Question,
    Target,
)
from pausepoint.engine.checkpoint.namespaces import is_within, join_ns
from pausepoint.engine.checkpoint.records import TaskKey, Write
from pausepoint.engine.checkpoint.tasks import task_id
from pausepoint.engine.checkpoint.threads import Gate
from pausepoint.engine.constants import MISSING, PULL, PUSH
from pausepoint.engine.errors import GraphDrained, GraphInterrupt, PausepointError
from pausepoint.engine.superstep.ids import CheckpointRef
from pausepoint.engine.superstep.state import State
from pausepoint.engine.topology.plan import Graph, Node
from pausepoint.engine.tuples import NamedTuple

_tracking = threading.Lock()


class Pending:
    """It has yet to run, is running, or was cut off."""


class Waiting(NamedTuple):
    """It stopped at a question, or its subgraph at a breakpoint."""

    pause: GraphInterrupt


class Failed(NamedTuple):
    error: BaseException


@dataclass(slots=True, eq=False, repr=False)
class Done:
    author: Node
    """Whose edges are followed: the task's node, or the error handler that ran in its place."""
    writes: list[Write]
    goto: Sequence[Target]
    """What its Commands chose."""
    routed: Sequence[Target]
    """What its conditional edges chose."""


Outcome: TypeAlias = Pending | Waiting | Failed | Done
PENDING: Final = Pending()


class Task:
    def __init__(self, ref: CheckpointRef, node: Node, key: TaskKey, arg: Any = MISSING) -> None:
        self.ref = ref
        self.node = node
        self.key = key
        self.arg = arg
        self.outcome: Outcome = PENDING
        self.progress: Progress | None = None
        """What outlives a pause or a failure. A root graph's task holds its subgraphs' answers."""

    # These start as the class's, so that making a task costs nothing for them.
    is_saved = False
    """Whether its outcome and progress are stored as they now are."""
    has_run = False
    """Whether this call started it, and so gave it the state's values."""
    returned: Any = MISSING
    """What the node returned, noted on the node's own thread in case nobody waits for it."""
    preview: State | None = None
    """The state that its routers saw, which a step of one task adopts."""
    seconds = 0.0
    tokens: tuple[int, int] | None = None
    subgraph_output: list[Write] | None = None
    """All that its subgraph ended with, which streams show in place of the writes."""
    is_handed_up = False
    """Whether its output is a Command that its subgraph sent to the parent."""
    _id = ""
    _settled: set[str] | None = None

    @property
    def id(self) -> str:
        self._id = self._id or task_id(self.ref.id, self.ref.notes, self.key)
        return self._id

    @property
    def ns(self) -> str:
        return join_ns(self.ref.ids.ns, f"{self.node.name}:{self.id}")

    @property
    def triggers(self) -> tuple[str, ...]:
        return (PUSH,) if isinstance(self.key, int) else tuple(sorted(self.node.triggers))

    @property
    def is_done(self) -> bool:
        return type(self.outcome) is Done

    @property
    def done(self) -> Done:
        assert type(self.outcome) is Done
        return self.outcome

    @property
    def writes(self) -> list[Write]:
        return self.outcome.writes if type(self.outcome) is Done else []

    @property
    def error(self) -> BaseException | None:
        return self.outcome.error if type(self.outcome) is Failed else None

    @property
    def failure(self) -> Exception | None:
        """The stored copy of the error that its handler is dealing with."""
        return self.progress.memo.get(MEMO_FAILURE) if self.progress else None

    @property
    def acting_node(self) -> Node:
        """Its node or, once that has failed, the error handler."""
        return (self.failure is not None and self.node.handler) or self.node

    @property
    def graph(self) -> Graph | None:
        """The graph that its node is, unless that has failed and the handler has taken over."""
        return self.node.graph if self.failure is None else None

    @property
    def open_questions(self) -> list[Question]:
        return [] if self.progress is None or self.is_done else self.progress.open

    @property
    def usage(self) -> list[Any]:
        """Its seconds and, if it called a model, its input and output tokens."""
        return [self.seconds, *self.tokens] if self.tokens else [self.seconds]

    def count_tokens(self, input_tokens: int, output_tokens: int) -> None:
        with _tracking:
            used = self.tokens or (0, 0)
            self.tokens = used[0] + input_tokens, used[1] + output_tokens

    def track(self) -> Progress:
        """Its progress, made on first use."""
        if self.progress is None:
            with _tracking:  # A node's own threads may be the first to ask.
                self.progress = self.progress or Progress()
        return self.progress

    def restore(self, progress: Progress, writes: list[Write] | None) -> None:
        """Take up stored progress. `writes` are those of its writes that the graph still has."""
        self.progress, self.is_saved = progress, True
        if progress.usage:
            self.seconds, *tokens = progress.usage
            self.tokens = (tokens[0], tokens[1]) if tokens else None
        if writes is not None:
            author = (progress.handled and self.node.handler) or self.node
            self.outcome = Done(author, writes, progress.goto, progress.routed)

    def carry_on(self, old: Task) -> None:
        """Continue a task of the checkpoint that this one's stands in for."""
        self.outcome, self.progress = old.outcome, old.progress
        self.seconds, self.tokens = old.seconds, old.tokens
        if self.progress is not None:
            self.progress.memo.pop(MEMO_CHANGED, None)

    def restart(self) -> None:
        self.outcome, self.is_saved = PENDING, False

    def remember(self, key: str, value: Any) -> None:
        """Note something for the node's next start."""
        self.track().memo[key] = value
        self.is_saved = False

    def forget_errors(self, prefix: str = "") -> None:
        """Let the `@task` calls that failed run again, since their caller is to be retried."""
        memo = self.progress.memo if self.progress else {}
        for key in [key for key in memo.copy() if key.startswith(MEMO_RAISED + prefix)]:
            del memo[key]

    def finish(self, done: Done) -> None:
        self.outcome = done
        self.is_saved = False

    def revise(self, **changes: Any) -> None:
        """Change part of its result after an edit."""
        self.finish(replace(self.done, **changes))

    def skip(self, goto: Sequence[Target] = (), routed: Sequence[Target] = ()) -> None:
        """Count as finished without running, because an edit stands in for it."""
        self.finish(Done(self.node, self.writes, goto, routed))
        self.progress = Progress()  # The loop runs a lone task that has none.

    def stop(self, error: BaseException, root: Task) -> None:
        """Record why it did not finish. `root` is the task that holds its answers."""
        self.is_saved = False
        progress = self.track()
        progress.ready, progress.error = True, None
        if isinstance(error, GraphInterrupt):
            self._wait(error, root)
        elif isinstance(error, GraphDrained):
            self.outcome = PENDING
        else:
            self.outcome, progress.error = Failed(error), repr(error)
            self.forget_errors()
            if not isinstance(error, PausepointError):
                error.add_note(f"Raised in node {self.node.name!r}.")

    def _wait(self, pause: GraphInterrupt, root: Task) -> None:
        progress, known, settled = self.track(), root.track().questions, root._settled or ()
        earlier = [known.get(key, own) for key, own in progress.questions.items()]
        # The first question is kept in any case, since a replay of this task offers it again.
        earlier[1:] = [question for question in earlier[1:] if question.ns not in settled]
        answered = {each.interrupt.id: each for each in earlier if each.answer is not MISSING}
        asked = {
            item.id: known.get(item.id) or Question(item, self.ns) for item in pause.interrupts
        }
        progress.questions = answered | asked
        progress.latest = [*asked] or progress.latest
        progress.gates, progress.ready = [*pause.gates], False
        progress.memo.pop(MEMO_REFUSED, None)  # The retry that it allowed is over.
        # A copy, since the traceback of the one that was raised leads back to this task.
        self.outcome = Waiting(GraphInterrupt(pause.interrupts, pause.gates))

    def forget_answers(self, ns: str) -> None:
        """A subgraph's task has finished for good, so its answers need not be stored again."""
        with _tracking:
            self._settled = self._settled or set()
            self._settled.add(ns)

    def still_waits(self, root: Task) -> bool:
        """Whether nothing has been decided for it since it paused."""
        progress = self.progress
        if progress is None or self.is_done or not progress.waiting:
            return False
        decided = root.track()
        asked = [decided.questions.get(question.interrupt.id) for question in progress.open]
        is_unanswered = all(question and question.answer is MISSING for question in asked)
        return is_unanswered and all(gate in decided.gates for gate in progress.gates)

    def go_on_waiting(self) -> None:
        asked = [question.interrupt for question in self.open_questions]
        self.outcome = Waiting(GraphInterrupt(asked, self.track().gates))

    def take_answer(self, answered: Question) -> None:
        progress = self.track()
        progress.questions[answered.interrupt.id] = answered
        progress.ready, self.is_saved = True, False

    def approve(self) -> None:
        """Open its gates. A question that an edit has overtaken is asked again, if it still is."""
        overtaken = [question for question in self.open_questions if question.edited]
        progress = self.progress
        if progress is None or self.is_done or not (progress.gates or overtaken):
            return
        for question in overtaken:
            del progress.questions[question.interrupt.id]
        progress.passed += [gate.checkpoint_id for gate in progress.gates]
        progress.gates, progress.ready, self.is_saved = [], True, False

    def note_edit(self) -> None:
        """The state was edited under it, so its questions may come out differently."""
        if self.progress is not None and not self.is_done:
            self.progress.error = None
            if any(key.startswith(MEMO_CALL) for key in self.progress.memo):
                self.progress.memo[MEMO_EDITED] = True
            for question in self.progress.questions.values():
                question.edited = True

    def note_edit_inside(self, ns: str, going_on: Sequence[str], gates: Sequence[Gate]) -> None:
        """Its subgraph in `ns` was edited. Of that one's tasks, those in `going_on` are left."""

        def survives(place: str) -> bool:
            return not is_within(place, ns) or any(is_within(place, each) for each in going_on)

        progress = self.track()
        progress.questions = {k: q for k, q in progress.questions.items() if survives(q.ns)}
        progress.gates = [*(gate for gate in progress.gates if survives(gate.ns)), *gates]
        for question in progress.questions.values():
            question.edited = question.edited or is_within(question.ns, ns)
        progress.ready, progress.error, self.is_saved = False, None, False

    def hold_at(self, gate: Gate) -> None:
        progress = self.track()
        progress.gates.append(gate)
        progress.ready = self.is_saved = False


def task_path(key: TaskKey) -> tuple[Any, ...]:
    return (PUSH, key, False) if isinstance(key, int) else (PULL, key)


def all_writes(tasks: Iterable[Task]) -> list[Write]:
    """The writes of those that have finished, in order."""
    return [write for task in tasks if type(done := task.outcome) is Done for write in done.writes]
