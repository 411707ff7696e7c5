"""The desk: all that a reviewer can read and decide, with no screen."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from datetime import timedelta
from typing import Any, Final

from pausepoint.console.desk.archive import Archive
from pausepoint.console.desk.config import as_config
from pausepoint.console.desk.declared import require_keys, typed_input
from pausepoint.console.desk.drafts import Draft, holds_text
from pausepoint.console.desk.engines import Act, Engine, Launch
from pausepoint.console.desk.errors import (
    AnswerNeededError,
    ConfirmationNeededError,
    DeskError,
    ReadOnlyError,
)
from pausepoint.console.desk.graphs import Graphs, LoadGraphs
from pausepoint.console.desk.plans import Plan, plan_edit
from pausepoint.console.desk.questions import Ask
from pausepoint.console.desk.review import (
    Frame,
    Review,
    read_thread,
)
from pausepoint.console.desk.runs import Run
from pausepoint.console.desk.values import Path, value_at
from pausepoint.console.text import count
from pausepoint.engine.checkpoint.saver import Reader, Saver
from pausepoint.engine.checkpoint.tasks import is_question_id
from pausepoint.engine.checkpoint.threads import Breakpoints, Pruned, Shape, login_name
from pausepoint.engine.constants import MISSING
from pausepoint.engine.errors import (
    AmbiguousAnswerError,
    NotPausedError,
    ThreadBusyError,
    UnknownInterruptError,
    suggest,
)
from pausepoint.storage.threads import joined_breakpoints

_KEPT_RUNS: Final = 50


class Desk(Archive):
    """Reading needs only `reader`. Acting imports the graphs, and goes by a `Review`: if the
    thread has moved on since that was read, it is refused."""

    def __init__(
        self,
        reader: Reader,
        load_graphs: LoadGraphs | None = None,
        *,
        reviewer: str | None = None,
        read_only: bool = False,
        config: Mapping[str, Any] | None = None,
        context: Mapping[str, Any] | None = None,
        label: str = "",
    ) -> None:
        super().__init__(reader)
        self.graphs = Graphs(load_graphs, reader)
        self.reviewer = reviewer or login_name()
        self.read_only = read_only
        self.has_graphs = load_graphs is not None
        self.label = label
        """Names the database on screen, so it holds no password."""
        self.runs: dict[str, Run] = {}
        """By thread, the latest runs that this desk started."""
        self._config = as_config(config or {})
        self._context = context

    def engine(self, review: Review) -> Engine:
        return self.graphs.owning(review.thread, review.nodes)

    def shape(self, review: Review) -> Shape:
        return review.thread.shape or self.engine(review).shape

    # Running

    def start(
        self,
        given: Any,
        *,
        name: str | None = None,
        thread_id: str | None = None,
        before: Sequence[str] = (),
        after: Sequence[str] = (),
        note: str | None = None,
        expect: str | None = "",
    ) -> Run:
        """Start a run on a new thread or, with `expect` None or a revision, on one that may exist.

        `before` and `after` add to the breakpoints in force.
        """
        self.require_writable()
        engine = self.graphs.named(name) if name or not thread_id else None
        if thread_id is not None and not thread_id.strip():
            raise DeskError("A thread id cannot be blank. Nothing was run.")
        thread = self.reader.get_thread(thread_id) if thread_id else None
        if thread and expect == "":
            raise DeskError(f"There is already a thread {thread_id!r}. Choose another id.")
        if expect and expect != (thread and thread.revision):
            raise self._stale(thread_id or "")
        if engine is None:
            engine = (
                self.engine(self.review(thread.thread_id)) if thread else self.graphs.named(None)
            )
        given = typed_input(given, engine.types(""), engine.shape)
        in_force = engine.breakpoints(thread)
        gates = _with_nodes(engine, in_force[0], before), _with_nodes(engine, in_force[1], after)
        thread_id = thread_id or f"{engine.name}-{os.urandom(3).hex()}"
        act = Act(thread_id, thread, self.reviewer, note, self._config, self._context)
        return self._launch(engine, act, Launch(given, breakpoints=gates))

    def approve(
        self,
        review: Review,
        question: str | None = None,
        *,
        note: str | None = None,
        confirmed: bool = False,
    ) -> Run:
        """Pass a breakpoint, retry a run, or accept the actions that questions propose."""
        gate = review.thread.gate
        if question is None and not (review.open and gate and gate.reason == "question"):
            return self._resume(review, Launch(), note, confirmed)
        asks = review.open if question is None else [self.open_question(review, question)]
        answers = {ask.id: ask.unanimous("approve") for ask in asks}
        if any(answer is MISSING for answer in answers.values()):
            raise AnswerNeededError(
                f"Thread {review.thread_id!r} asks a question that needs an answer, not an "
                "approval. Nothing was changed."
            )
        return self._resume(review, Launch(answers=answers), note, confirmed)

    def answer(
        self, review: Review, value: Any, question: str | None = None, *, note: str | None = None
    ) -> Run:
        """Answer one question, named by its id or the start of it, or several with an id map."""
        answers = {question: value}
        if (
            question is None
            and isinstance(value, dict)
            and value
            and all(map(is_question_id, value))
        ):
            answers = value
        asked = [(self.open_question(review, name), given) for name, given in answers.items()]
        for ask, given in asked:
            ask.check(given)
        launch = Launch(answers={ask.id: given for ask, given in asked})
        return self._resume(review, launch, note, confirmed=False)

    def rejection(self, review: Review, note: str, question: str | None = None) -> dict[str, Any]:
        """The questions' own reject answers by id. If there are none, rejecting ends the run."""
        asks = review.open if question is None else [self.open_question(review, question)]
        answers = {ask.id: ask.unanimous("reject", note) for ask in asks}
        waiting = review.thread.status == "paused"
        return answers if waiting and all(each is not MISSING for each in answers.values()) else {}

    def reject(
        self, review: Review, note: str, question: str | None = None, *, confirmed: bool = False
    ) -> Run | None:
        """Give the questions their own reject answer and run on, or else end the run."""
        self.require_reason(note)
        if answers := self.rejection(review, note, question):
            return self._resume(review, Launch(answers=answers), note, confirmed=False)
        engine, act = self._acting(review, note)
        if not confirmed and (caution := engine.caution(review.thread)):
            raise ConfirmationNeededError(caution)
        engine.reject(act)
        return None

    def step(self, review: Review, *, note: str | None = None, confirmed: bool = False) -> Run:
        """Run one superstep."""
        if review.thread.gate and review.thread.gate.reason == "question":
            raise AnswerNeededError(f"Thread {review.thread_id!r} waits for an answer first.")
        return self._resume(review, Launch(single_step=True), note, confirmed)

    def replay(
        self, review: Review, frame: Frame, *, note: str | None = None, confirmed: bool = False
    ) -> Run:
        """Run again from a checkpoint, as a new branch."""
        if not frame.tasks:
            raise DeskError("Nothing comes after this checkpoint. Choose an earlier one.")
        return self._resume(review, Launch(checkpoint_id=frame.id, ns=frame.ns), note, confirmed)

    # Changing

    def holds_text(self, review: Review, path: Path, frame: Frame | None = None) -> bool:
        """Whether a value typed for `path` is the text itself, as opposed to JSON."""
        frame = frame or review.head
        types = self.engine(review).types(frame.ns)
        require_keys(review.thread_id, path[:1], types)
        return holds_text(
            value_at(frame.values, path), types.get(path[0]) if len(path) == 1 else Any
        )

    def draft(self, review: Review, path: Path, frame: Frame | None = None) -> Draft:
        """The value at `path`, for an editor."""
        frame = frame or review.head
        engine, act = self._acting(review)
        value = value_at(engine.values(act, frame.ns, frame.id), path)
        return Draft.of(value, engine.types(frame.ns).get(path[0], Any) if len(path) == 1 else Any)

    def plan_edit(
        self,
        review: Review,
        typed: Mapping[Path, Any],
        frame: Frame | None = None,
        *,
        as_node: str | None = None,
        output: Any = None,
    ) -> Plan:
        """Check an edit: JSON values by path. At an older `frame` it makes a branch.

        With `as_node` it is a skip, and `output` is what that node is taken to have returned.
        """
        frame = frame or review.head
        engine, act = self._acting(review)
        is_head = frame.id == self.frame(review, frame.ns).id
        return plan_edit(engine, act, review, frame, typed, as_node, output, is_head=is_head)

    def apply(self, plan: Plan, *, note: str | None = None) -> None:
        """Store a plan, unless it changes nothing. This never resumes the run."""
        if not plan.empty:
            engine, act = self._acting(plan.review, note)
            engine.update(act, plan.edit)

    def fork(
        self, review: Review, frame: Frame, to: str | None = None, *, note: str | None = None
    ) -> str:
        """Copy a checkpoint and its past to a new thread, and return that thread's id."""
        if frame.ns:
            raise DeskError("A subgraph's checkpoint cannot start a thread. Choose an outer one.")
        to = to or f"{review.thread_id}-fork-{os.urandom(2).hex()}"
        if not to.strip() or self.reader.get_thread(to):
            raise DeskError(f"The id {to!r} is blank or taken. Nothing was changed.")
        engine, act = self._acting(review, note)
        engine.fork(act, frame.id, to)
        return to

    def breakpoints(self, review: Review) -> tuple[Breakpoints, Breakpoints]:
        if isinstance(self.reader, Saver):
            return review.thread.settings[:2]
        return self.engine(review).breakpoints(review.thread)

    def set_breakpoints(
        self,
        review: Review,
        before: Sequence[str],
        after: Sequence[str],
        *,
        note: str | None = None,
    ) -> None:
        engine, act = self._acting(review, note)
        engine.set_breakpoints(act, _with_nodes(engine, (), before), _with_nodes(engine, (), after))

    def diagnose(self, review: Review) -> str | None:
        return self.engine(review).diagnose(review.thread)

    def repair(self, review: Review, *, note: str | None = None) -> None:
        engine, act = self._acting(review, note)
        if engine.diagnose(review.thread) is None:
            raise DeskError(f"Thread {review.thread_id!r} needs no repair.")
        engine.repair(act)

    def delete(self, thread_id: str, expect: str | None = None) -> None:
        self.require_removable().delete_thread(thread_id, expect=expect, reviewer=self.reviewer)

    def prune(
        self,
        *,
        older_than: timedelta | None = None,
        keep_last: int | None = None,
        dry_run: bool = False,
        progress: Callable[[int, int], None] | None = None,
    ) -> Pruned:
        return self.require_removable().prune(
            older_than=older_than,
            keep_last=keep_last,
            dry_run=dry_run,
            reviewer=self.reviewer,
            progress=progress,
        )

    def _resume(self, review: Review, launch: Launch, note: str | None, confirmed: bool) -> Run:
        engine, act = self._acting(review, note)
        status = review.thread.status
        if status in ("done", "rejected") and launch.checkpoint_id is None:
            raise NotPausedError(f"Thread {review.thread_id!r} is {status}: nothing is pending.")
        if not confirmed and not launch.answers and (caution := engine.caution(review.thread)):
            raise ConfirmationNeededError(caution)
        return self._launch(engine, act, launch)

    def _launch(self, engine: Engine, act: Act, launch: Launch) -> Run:
        run = Run(act.thread_id, engine.run(act, launch))
        earlier = self.runs.get(act.thread_id)
        if earlier is None or earlier.finished:
            kept = [each for each in self.runs.values() if each is not earlier]
            dropped = [each for each in kept if each.finished][:-_KEPT_RUNS]
            self.runs = {each.thread_id: each for each in (*kept, run) if each not in dropped}
        return run

    def require_current(self, review: Review) -> None:
        """Refuse now what any action on this review would be refused for."""
        self._acting(review)

    def require_reason(self, note: str) -> None:
        if not note.strip():
            raise DeskError("A rejection needs a reason. Nothing was changed.")

    def _acting(self, review: Review, note: str | None = None) -> tuple[Engine, Act]:
        self.require_writable()
        engine = self.engine(review)
        if (run := self.runs.get(review.thread_id)) and review.thread.status != "running":
            run.settle()
        thread = read_thread(self.reader, review.thread_id)
        if thread.status == "running":
            raise ThreadBusyError(f"Thread {review.thread_id!r} is running. Nothing was changed.")
        if thread.revision != review.revision:
            raise self._stale(review.thread_id)
        act = Act(review.thread_id, thread, self.reviewer, note, self._config, self._context)
        return engine, act

    def open_question(self, review: Review, name: str | None) -> Ask:
        thread = f"Thread {review.thread_id!r}"
        if not review.open:
            raise NotPausedError(
                f"{thread} has no open question, so it takes no answer. Nothing was changed."
            )
        fitting = [ask for ask in review.open if ask.id.startswith(name or "")]
        if len(fitting) == 1:
            return fitting[0]
        ids = ", ".join(ask.id for ask in (fitting or review.open)[:5])
        if fitting:
            raise AmbiguousAnswerError(
                f"{thread} has {count(len(fitting), 'open question')}. Nothing was changed. Name "
                f"one with --interrupt: {ids}."
            )
        raise UnknownInterruptError(
            f"{thread} has no open question {name!r}. Nothing was changed. Open: {ids}."
        )

    def require_writable(self) -> None:
        if self.read_only:
            raise ReadOnlyError("This database was opened with --read-only. Nothing was changed.")

    def require_removable(self) -> Saver:
        self.require_writable()
        if not isinstance(self.reader, Saver):
            raise ReadOnlyError("Pausepoint removes nothing from a LangGraph database.")
        return self.reader


def _with_nodes(engine: Engine, gates: Breakpoints, nodes: Sequence[str]) -> Breakpoints:
    known = engine.shape["nodes"]
    for node in nodes:
        if node != "*" and node not in known:
            raise DeskError(f"Graph {engine.name!r} has no node {node!r}. {suggest(node, known)}")
    return joined_breakpoints(gates, "*" if "*" in nodes else tuple(nodes))
