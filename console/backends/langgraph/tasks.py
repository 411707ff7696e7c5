"""Watching over each task of a run that Pausepoint drives, at any depth.

LangGraph has no hook around a task, and the graphs that nodes call cannot be copied with one. So
its constructor of tasks is wrapped, for the whole process. Only a run whose config names a
`Supervisor` is affected. All that relies on how LangGraph runs a task is here and in `tool_calls`
and `kept`.
"""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import AsyncIterator, Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from contextvars import copy_context
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import Any, Final

from langchain_core.runnables.config import var_child_runnable_config
from langgraph.errors import GraphInterrupt
from langgraph.graph import StateGraph
from langgraph.pregel import _algo
from langgraph.types import PregelExecutableTask, interrupt
from langsmith import tracing_context

from pausepoint.console.backends.langgraph.answers import Answered, Answers
from pausepoint.console.backends.langgraph.calls import CalledGraphs
from pausepoint.console.backends.langgraph.kept import Call, Keeper
from pausepoint.console.backends.langgraph.targets import require_targets
from pausepoint.console.backends.langgraph.tool_calls import Pause, Turns, running_call, watch_calls
from pausepoint.console.review.errors import NoGraphError, cause_of
from pausepoint.console.review.values import same, to_json
from pausepoint.engine.constants import NS_SEPARATOR
from pausepoint.storage.langgraph import layout

_WATCHER: Final = "__pausepoint_watcher"
"""In `configurable`: the task that a graph or a `@task` runs in or, at the top, the supervisor."""
_HOME: Final = "__pausepoint_home"
"""Within a graph that stores nothing: the namespace of the task that keeps its questions."""
_SCRATCHPAD: Final = "__pregel_scratchpad"


@dataclass
class Supervisor:
    """What the tasks of one run are held to. The mappings are by the namespace of a task."""

    answers: Answers = field(default_factory=Answers)
    calls: Mapping[str, CalledGraphs] = field(default_factory=dict)
    waiting: Mapping[str, list[Any]] = field(default_factory=dict)
    """The open questions of each task that had begun."""
    held: Collection[str] = ()
    """The tasks that nobody has decided on. Each pauses again as it starts."""
    unmatched: set[str] = field(default_factory=set)
    """The tasks that hold an answer of which it is not known which tool call it is for."""
    kept: dict[tuple[str, str], Any] = field(default_factory=dict)
    """What `kept_writes` gives, and what the run has added."""
    too_late: set[str] = field(default_factory=set)
    """The tasks whose new answer is for a tool call that has finished on another."""

    def over(self, config: Any) -> Any:
        return _configured(config, {_WATCHER: self})


class _Task:
    """Stands in for the runnable of a task, and is called once for each attempt."""

    keeper: Keeper

    def __init__(self, task: Any, graph: Mapping[str, Any], above: Supervisor | _Task) -> None:
        self._task = task
        # A `@task` is made without the graph's nodes, and goes to none.
        self._nodes: Collection[str] = graph.get("processes", ())
        self._channels: Mapping[str, Any] = graph.get("channels", {})
        self._ns: str = task.config["configurable"]["checkpoint_ns"]
        self._home: str = task.config["configurable"].get(_HOME, self._ns)
        self._parent = above if isinstance(above, _Task) else None
        self._graph_ns: str = self._ns.rpartition(NS_SEPARATOR)[0]
        """That of the checkpoint which holds the task's writes."""
        if self._parent and task.path[-1] is True:  # A `@task`.
            self._graph_ns = self._parent._graph_ns
        self.supervisor: Supervisor = above.supervisor if isinstance(above, _Task) else above
        self.pauses: list[GraphInterrupt] = []
        """Those that were raised in this attempt, whether or not the node let them out."""
        self.turns: Turns | None = None
        self._asked = 0
        self._finished: list[Call] = []
        self._lock = threading.Lock()

    def invoke(self, given: Any, config: Any) -> Any:
        with self._attempt(config) as watched:
            return self._task.proc.invoke(given, watched)

    async def ainvoke(self, given: Any, config: Any) -> Any:
        with self._attempt(config) as watched:
            return await self._task.proc.ainvoke(given, watched)

    async def astream(self, given: Any, config: Any) -> AsyncIterator[Any]:
        with self._attempt(config) as watched:
            async for chunk in self._task.proc.astream(given, watched):
                yield chunk

    def require_targets(self) -> None:
        try:
            require_targets(self._task.writes, self._nodes, self._task.name)
        except ValueError:
            self._drop_output()
            raise

    def pass_over(self, finished: Sequence[Call]) -> None:
        """Keep the answers, graphs and `@task`s of these tool calls from reaching the others."""
        answers, stored = (
            self.supervisor.answers,
            self._task.config["configurable"][_SCRATCHPAD].resume,
        )
        self._finished += finished
        for index, answer in sorted(each for call in finished for each in call.answers):
            self._asked = max(self._asked, index + 1)
            if index != len(stored):
                continue
            # The run that had this answer died before LangGraph stored it.
            if new := answers.awaited(self._ns, index):
                if not same(to_json(new.answer), to_json(answer)):
                    self.supervisor.too_late.add(self._ns)
                    raise self._carry(self._pause_as_before())
                answers.given.pop(new.id, None)
            stored.append(answer)
            self._task.writes.append((layout.RESUME, list(stored)))
        if earlier := self.supervisor.calls.get(self._ns):
            earlier.pass_over(number for call in finished for number in call.graphs)

    def number_task(self, counter: Callable[[], int]) -> int:
        """Called as a `@task` starts in this task, for the number that its id is made of."""
        taken = {number for call in self._finished for number in call.tasks}
        number = next(each for each in iter(counter, None) if each not in taken)
        if call := running_call(self):
            call.tasks.append(number)
        return number

    @contextmanager
    def _attempt(self, config: Any) -> Iterator[Any]:
        if self._ns in self.supervisor.held:
            raise self._pause_as_before()
        pad = config["configurable"][_SCRATCHPAD]
        self.pauses, self._asked, self.turns = [], 0, self._turns(len(pad.resume))
        self.keeper = Keeper(self._task, self._graph_ns, self._channels, self.supervisor.kept)
        watch_calls(_task_now)
        hooks = {
            "interrupt_counter": partial(self._on_question, config),
            "subgraph_counter": partial(self._on_graph, pad.subgraph_counter),
        }
        try:
            yield _configured(config, {_SCRATCHPAD: replace(pad, **hooks)})
        except* Pause as raised:
            self.pauses.insert(0, _first(raised).args[0])
        if self.pauses:
            self._drop_output()
            if self._parent:
                self._parent.pauses.append(self.pauses[0])
            raise self.pauses[0]
        self.require_targets()

    def _turns(self, stored_answers: int) -> Turns | None:
        answers = self.supervisor.answers
        if not (stored_answers or answers.awaited(self._ns, 0)):
            return None
        places = (layout.question_id(self._ns, index) for index in range(stored_answers))
        return Turns([answers.askers[place] for place in places if place in answers.askers])

    def _on_question(self, config: Any) -> int:
        """Called by `interrupt()` for the index of its answer. Returns only if it may have one."""
        caller = sys._getframe(1)
        if caller.f_code is not interrupt.__code__:
            raise RuntimeError("What a node asks cannot be read.")
        index = self._answer(config, dict(caller.f_locals))
        if call := running_call(self):
            given = config["configurable"][_SCRATCHPAD].resume
            call.answers += [(index, each) for each in given[index : index + 1]]
        return index

    def _answer(self, config: Any, arguments: Mapping[str, Any]) -> int:
        pad, answers = config["configurable"][_SCRATCHPAD], self.supervisor.answers
        with self._lock:
            index, self._asked = self._asked, self._asked + 1
            if index == len(pad.resume) and pad.get_null_resume(False) is not None:
                return index  # The node that called this graph has given it an answer.
            pause = copy_context().run(_unanswered, config, index, arguments)
            asked, call = pause.args[0][0], self.turns.current if self.turns else None
            if self.turns and call is not None:
                self._require_own_answer(call, index, len(pad.resume))
                new = answers.awaited(self._ns, index) if index == len(pad.resume) else None
                if new and answers.differences(new, asked):
                    self._asked = index
                    self.turns.put_off.append(partial(self._answer, config, arguments))
                    raise Pause(pause)
            had_answers = bool(pad.resume)
            if answers.give(asked, self._ns, self._home, index, pad.resume):
                if call is not None:
                    answers.askers[layout.question_id(self._ns, index)] = call
                return index
            # Answers to questions that have changed are gone from this list. LangGraph 1.0 leaves
            # a task out of `next` once it has stored one, even an empty one.
            if had_answers:
                self._task.writes.append((layout.RESUME, list(pad.resume)))
        raise self._carry(pause)

    def _require_own_answer(self, call: int, index: int, stored_answers: int) -> None:
        """Of an answer that the app gave, nothing says which call asked for it."""
        asker = self.supervisor.answers.askers.get(layout.question_id(self._ns, index))
        if index < stored_answers and asker != call:
            self.supervisor.unmatched.add(self._ns)
        if self._ns in self.supervisor.unmatched:
            raise self._carry(self._pause_as_before())

    def _on_graph(self, counter: Callable[[], int]) -> int:
        """Called as a graph starts in this task, for the number of its namespace."""
        loop = sys._getframe(1).f_locals["self"]
        # Without this hook a node that catches the pause still pauses, but only as it ends.
        if on_exit := getattr(loop, "_suppress_interrupt", None):
            loop._suppress_interrupt = partial(self._on_graph_exit, on_exit)
        if loop.checkpointer is None:
            loop._put_checkpoint_fut = _NothingToStore()
            loop.config = _configured(loop.config, {_HOME: self._home})
        if (earlier := self.supervisor.calls.get(self._ns)) is None:
            number: int | None = counter()
        else:
            with self._lock:
                number = earlier.number_of(loop.input, loop.nodes, loop.specs)
        if number is None:
            raise self._carry(self._pause_as_before())
        if call := running_call(self):
            call.graphs.append(number)
        return number

    def _on_graph_exit(self, on_exit: Callable[..., Any], kind: Any, error: Any, trace: Any) -> Any:
        suppressed = on_exit(kind, error, trace)
        if isinstance(error, GraphInterrupt) and not suppressed:
            raise self._carry(error)
        return suppressed

    def _carry(self, pause: GraphInterrupt) -> Pause:
        self.pauses.append(pause)
        return Pause(pause)

    def _pause_as_before(self) -> GraphInterrupt:
        return GraphInterrupt(self.supervisor.waiting.get(self._ns, []))

    def _drop_output(self) -> None:
        answers = [write for write in self._task.writes if write[0] == layout.RESUME]
        self._task.writes.clear()
        self._task.writes.extend(answers)


@dataclass
class _TargetCheck:
    """The last of a task's writers, which LangGraph calls by itself for a subgraph's `Command`."""

    task: _Task

    def invoke(self, *_: Any) -> None:
        self.task.require_targets()


class _NothingToStore:
    """With `durability="sync"` LangGraph waits for a checkpoint even of a graph that has none."""

    def result(self) -> None:
        pass

    def __await__(self) -> Iterator[None]:
        return iter(())


def _new_task(*arguments: Any, **options: Any) -> PregelExecutableTask:
    task = PregelExecutableTask(*arguments, **options)
    if (above := task.config.get("configurable", {}).get(_WATCHER)) is None:
        return task
    watched: Any = _Task(task, sys._getframe(1).f_locals, above)
    writers: Any = [*task.writers, _TargetCheck(watched)]
    pad = task.config["configurable"][_SCRATCHPAD]
    pad = replace(pad, call_counter=partial(watched.number_task, pad.call_counter))
    config = _configured(task.config, {_WATCHER: watched, _SCRATCHPAD: pad})
    return replace(task, proc=watched, writers=writers, config=config)


def _task_now() -> _Task | None:
    task = (var_child_runnable_config.get() or {}).get("configurable", {}).get(_WATCHER)
    return task if isinstance(task, _Task) else None


def _unanswered(config: Any, index: int, arguments: Mapping[str, Any]) -> GraphInterrupt:
    """What that call of `interrupt()` raises without an answer: the question, with its id."""
    pad = config["configurable"][_SCRATCHPAD]
    blank = replace(
        pad,
        resume=pad.resume[:index],
        interrupt_counter=lambda: index,
        get_null_resume=lambda _: None,
    )
    var_child_runnable_config.set(_configured(config, {_SCRATCHPAD: blank}))
    code = interrupt.__code__
    names = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    try:
        interrupt(**{name: arguments[name] for name in names})
    except GraphInterrupt as pause:
        return pause
    raise RuntimeError("A question was answered that has no answer.")


def _first(error: BaseException) -> BaseException:
    return _first(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error


def _configured(config: Any, values: Mapping[str, Any]) -> Any:
    return {**config, "configurable": {**config.get("configurable", {}), **values}}


def _leave_the_run() -> None:
    """A graph that is called in a forked process is a run of its own."""
    if _WATCHER in (var_child_runnable_config.get() or {}).get("configurable", {}):
        var_child_runnable_config.set(None)


@cache
def require_supervision() -> None:
    """Put the hooks in place, and refuse to run anything unless a trial shows that they work."""
    vars(_algo)["PregelExecutableTask"] = _new_task
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=_leave_the_run)

    def node(state: Any) -> None:
        with suppress(Exception):
            interrupt("new")

    answers = Answers(given={Answers.ANY: Answered("", "", "old", answer=True)})
    try:
        graph = StateGraph(list).add_node(node).set_entry_point("node").compile()  # type: ignore[type-var]
        with tracing_context(enabled=False):
            chunks = [*graph.stream([], Supervisor(answers).over({}), stream_mode="updates")]
        works = answers.changed and chunks[-1]["__interrupt__"][0].value == "new"
        problem = "" if works else "a changed question went unnoticed"
    except Exception as error:
        problem = cause_of(error)
    if problem:
        from importlib.metadata import version

        raise NoGraphError(
            f"With LangGraph {version('langgraph')}, Pausepoint cannot check that an answer "
            f"reaches only its own question ({problem}). Nothing was run. Upgrade Pausepoint, or "
            "install a LangGraph from 1.0 to 1.3."
        )
