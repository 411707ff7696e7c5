"""Edits, skips and rejections of a LangGraph thread. All of it is staged, and none of it stored.

LangGraph's own `update_state` drops the nodes that a Command chose, finished siblings, open
questions and paused subgraphs. Here they are kept, or the change is refused with the reason.
"""

from __future__ import annotations

import time
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Final
from uuid import uuid4

from langgraph._internal._typing import MISSING as NO_VALUE

from pausepoint.console.backends.declared import require_keys
from pausepoint.console.backends.engines import Outcome, Update
from pausepoint.console.backends.langgraph.bound import BoundGraph
from pausepoint.console.backends.langgraph.describing import reducer_name, state_channels
from pausepoint.console.backends.langgraph.kept import kept_results, own_message, updates_in
from pausepoint.console.backends.langgraph.rewriting import Change, Rewriter, Successor, same_json
from pausepoint.console.backends.langgraph.staging import Staging, load, writes_by_task
from pausepoint.console.backends.updates import would_lose
from pausepoint.console.review.errors import RequestError, cause_of
from pausepoint.engine.checkpoint.namespaces import shared_namespace
from pausepoint.engine.checkpoint.threads import Status
from pausepoint.engine.constants import END, INTERRUPT, ROOT, START, Config
from pausepoint.engine.errors import InvalidUpdateError, PausepointError, suggest
from pausepoint.engine.proposals.calls import unanswered_calls
from pausepoint.engine.proposals.conversations import closing_results
from pausepoint.engine.topology.schema import is_model
from pausepoint.engine.topology.typecheck import misfit, model_misfits
from pausepoint.storage.errors import no_checkpoint
from pausepoint.storage.langgraph import Snapshot, StoredTask, layout

_CURRENT_FORMAT: Final = 4
_CLOCK_SKEW_SECONDS: Final = 5.0
"""A clock that is behind the app's by no more than this is waited for."""
_NO_WRITES: Final = [("__no_writes__", None)]


def require_later_clock(root: Snapshot) -> None:
    """A checkpoint's id starts with the time, and the greatest id is the head."""
    behind = max(layout.time_of(each.checkpoint.id) for each in root.walk()) - time.time()
    if behind > _CLOCK_SKEW_SECONDS:
        raise RequestError(
            f"Thread {root.checkpoint.thread_id!r} was last written at a time that this machine's "
            "clock has not reached, so LangGraph would ignore what is stored now. Nothing was "
            "changed. Set the clock right."
        )
    if behind > 0:
        time.sleep(behind)


class Editor:
    """One change to one namespace. Afterwards `staging` holds it."""

    def __init__(
        self, bound: BoundGraph, staging: Staging, root: Snapshot, config: Config, ns: str = ""
    ) -> None:
        require_later_clock(root)
        self._bound = bound
        self._staging = staging
        self._root = root
        self._thread_id = root.checkpoint.thread_id
        running = {each.checkpoint.ns: each for each in root.walk()}
        head = running.get(ns) or running.get(shared_namespace(ns))
        if head is None:
            raise RequestError(
                f"That subgraph of thread {self._thread_id!r} is not running any more, so "
                "LangGraph would ignore the change. Nothing was changed. Change a checkpoint of "
                "the outer graph."
            )
        self._head = head
        self._place = bound.namespace(head.checkpoint, config)
        self._rewriter = Rewriter(bound, staging, self._place.config)
        self.before: Mapping[str, Any] = {}
        """The state that the edit started from."""

    def edit(self, update: Update) -> Outcome:
        start = self._start(update.checkpoint_id)
        nodes = [node for node in self._place.graph.nodes if node != START]
        if update.as_node not in (None, START, END, *nodes):
            raise InvalidUpdateError(
                f"The graph has no node {update.as_node!r}. {suggest(update.as_node, nodes)}"
            )
        self._require_no_loss(start, update)
        with self._explained():
            self.before = self._place.values(self._staging, start.checkpoint.id)
            if update.replace or start is not self._head:
                self._replace(start, update.replace)
            if update.as_node == END:
                self._end()
            elif update.as_node is not None:
                self._skip(update.as_node, update.output)
            state, values = self._place.state(self._staging), self._place.values(self._staging)
            self._refuse_misfits(values, update.output)
            self._update_outer_copies(state.interrupts)
        return Outcome(values, tuple(state.next))

    def close(self, status: Status, reason: str, answered: Collection[str] = ()) -> None:
        """End the run, and give each tool call that is left without a result one."""
        if self._bound.reader.unkept_calls(self._thread_id):
            status = "unfinished"  # Some of the calls may have run.
        with self._explained():
            self._end()
            state = self._place.values(self._staging)
            kept = kept_results(self._staging, self._root, unanswered_calls(state))
            results = {
                key: [_with_id(_kept_or(each, kept)) for each in closing]
                for key, closing in closing_results(state, status, reason, answered).items()
            }
            if results:
                saved: Any = self._staging.get_tuple(self._place.at())
                closed = Successor(self._staging, saved, state)
                updates = (each for each in updates_in([*kept.values()]) if each[0] not in results)
                new = self._updated(state, updates)
                new |= {key: [*state[key], *results[key]] for key in results}
                closed.write(new)
                closed.store(saved.config, {"keys": list(new), "after": []})

    def _updated(
        self, state: Mapping[str, Any], writes: Iterable[tuple[str, Any]]
    ) -> dict[str, Any]:
        """The values that these writes give their keys."""
        channels = state_channels(self._place.graph)
        new: dict[str, Any] = {}
        for key, write in writes:
            if key in channels:
                held = new.get(key, state.get(key, NO_VALUE))
                channel = channels[key].from_checkpoint(held)
                channel.update([write])
                new[key] = channel.get()
        return new

    def _start(self, checkpoint_id: str | None) -> Snapshot:
        start, reader = self._head, self._bound.reader
        if checkpoint_id not in (None, start.checkpoint.id):
            if not (older := reader.load(self._thread_id, start.checkpoint.ns, checkpoint_id)):
                raise no_checkpoint(self._thread_id, str(checkpoint_id))
            start = reader.snapshot(older, self._bound.known)
        if start.checkpoint.format < _CURRENT_FORMAT:
            what = "its pending nodes, since a much older LangGraph wrote it"
            raise would_lose(self._thread_id, what, "It can be edited after its next step.")
        return start

    def _require_no_loss(self, start: Snapshot, update: Update) -> None:
        """A jump drops the pending work anyway. Any other edit must keep all of it."""
        is_head = start is self._head
        pending = {task.node for task in (start.unfinished if is_head else start.tasks)}
        is_jump = update.as_node is not None and update.as_node not in pending
        has_output = is_head and update.as_node != END and len(start.unfinished) < len(start.tasks)
        if has_output or not is_jump:
            moved = start.walk() if is_head and update.replace else [start]
            self._bound.require_no_loss(moved, afresh=not is_head)

    def _replace(self, start: Snapshot, values: Mapping[str, Any]) -> None:
        self._refuse_misfits({**self.before, **values}, values)
        if start is self._head:
            self._refuse_overwritten(values)
        change = Change(self.before, values)
        new_id = self._rewriter.rewrite(start, change, keep_progress=start is self._head)
        stored = self._place.values(self._staging, new_id)
        for key, value in values.items():
            if not same_json(stored.get(key), value):
                raise InvalidUpdateError(
                    f"LangGraph would not store {key!r} as you gave it. Nothing was changed."
                )

    def _refuse_overwritten(self, keys: Collection[str]) -> None:
        """The output of the tasks that have finished is applied only when their step ends."""
        channels = state_channels(self._place.graph)
        for task in self._head.tasks:
            for key in dict(task.output).keys() & keys:
                if reducer_name(channels[key]) is None:
                    what = f"the edit, since {task.node!r} has finished with its own {key!r}"
                    raise would_lose(self._thread_id, what, "Edit it after this step.")

    def _end(self) -> None:
        """One `END` is not enough: it triggers deferred nodes, and what follows finished tasks."""
        is_hidden = self._bound.loss(self._head) is not None  # The graph sees no task for it.
        for _ in range(len(self._place.graph.nodes) + 2):
            if not (is_hidden or self._place.state(self._staging).tasks):
                return
            is_hidden = False
            self._update(None, END, {"as_node": [END], "after": []})
        raise RequestError(
            f"LangGraph keeps work pending in {self._thread_id!r}. Nothing was changed."
        )

    def _skip(self, node: str, output: Mapping[str, Any]) -> None:
        given = output.get(ROOT, dict(output) or None)
        note = {"as_node": [node], "after": [node]}
        head: Any = self._staging.get_tuple(self._place.at())
        recorded = writes_by_task(head)
        tasks = [
            StoredTask(each.id, each.path[1], each.name)
            for each in self._place.state(self._staging).tasks
        ]
        for task in tasks:
            task.output = [w for w in recorded.get(task.id, ()) if w[0] not in layout.CONTROL]
        skipped = [task for task in tasks if task.node == node and not task.output]
        if not skipped:
            if any(task.output for task in tasks) or layout.NO_TASK in recorded:
                what = "the output of the tasks that have finished in this step"
                raise would_lose(self._thread_id, what, "Skip each pending node instead.")
            self._update(given, node, note)
            return
        # It is recorded as having finished with this output, which leaves its siblings alone.
        trial = Staging(self._staging)
        self._place.update(trial, given, node)
        writes = [write for _, each, _, _ in trial.writes for write in each]
        for task in skipped:
            self._staging.put_writes(head.config, writes or _NO_WRITES, task.id, task.path)
            writes = []
        if all(task.output or task in skipped for task in tasks):
            self._update(None, END, {**note, "after": [task.node for task in tasks]})

    def _update(self, values: Any, node: str, note: Mapping[str, list[str]]) -> None:
        noted = Staging(self._staging, {layout.NOTE: note})
        self._place.update(noted, values, node)
        noted.commit()

    def _refuse_misfits(self, values: Mapping[str, Any], keys: Collection[str]) -> None:
        """LangGraph stores a wrong type, and with pydantic state every later read then raises."""
        channels, before = state_channels(self._place.graph), self.before
        require_keys(self._thread_id, keys, channels)
        schema = getattr(getattr(self._place.graph, "builder", None), "state_schema", None)
        problems = {
            key: problem
            for key in keys
            if key in values
            and (problem := misfit(channels[key].ValueType, values[key]))
            and not (key in before and misfit(channels[key].ValueType, before[key]))
        }
        if keys and is_model(schema):
            known = model_misfits(schema, dict(before))
            found = model_misfits(schema, dict(values))
            problems |= {key: problem for key, problem in found.items() if key not in known}
        for key, problem in problems.items():
            raise InvalidUpdateError(
                f"{repr(key) if key else 'The state'} would not fit its declared type: {problem}. "
                "Nothing was changed."
            )

    def _update_outer_copies(self, asked: Any) -> None:
        """Each enclosing task keeps a copy of a subgraph's questions, and the app reads those."""
        gone = {name for part in self._head.progress.values() for name in part.questions}
        for outer in self._root.walk():
            for task in outer.unfinished:
                inside = (each for inner in outer.inner.get(task.id, ()) for each in inner.walk())
                if task.asked and any(each is self._head for each in inside):
                    saved = load(self._staging, outer)
                    copies = dict(writes_by_task(saved)[task.id])[INTERRUPT]
                    kept = [*(each for each in copies if each.id not in gone), *asked]
                    self._staging.put_writes(saved.config, [(INTERRUPT, kept)], task.id, task.path)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        """Reducers, routers and validators are the user's code, and may raise anything."""
        try:
            yield
        except PausepointError:
            raise
        except Exception as error:
            raise InvalidUpdateError(
                f"The graph refused this change to thread {self._thread_id!r}, with "
                f"{cause_of(error)}. Nothing was changed."
            ) from error


def stage_closing(
    bound: BoundGraph,
    staging: Staging,
    root: Snapshot,
    config: Config,
    status: Status,
    reason: str,
    answered: Collection[str] = (),
) -> None:
    """End the run in the graph, and in each subgraph that keeps its history between calls."""
    for snapshot in root.walk():
        ns = snapshot.checkpoint.ns
        if ns == shared_namespace(ns):
            Editor(bound, staging, root, config, ns).close(status, reason, answered)


def _kept_or(closing: Any, kept: Mapping[str, Any]) -> Any:
    """A call that has finished keeps its own result."""
    if not isinstance(closing, dict):
        return own_message(kept, closing.tool_call_id) or closing
    own = own_message(kept, closing["tool_call_id"])
    return closing | {"content": own.content} if own else closing


def _with_id(message: Any) -> Any:
    """As `add_messages` would have given it."""
    return message if isinstance(message, dict) else message.model_copy(update={"id": str(uuid4())})
