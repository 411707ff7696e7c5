"""Edits, skips and rejections of a LangGraph thread. All of it is staged, and none of it stored.

LangGraph's own `update_state` drops the nodes that a Command chose, finished siblings, open
questions and paused subgraphs. Here they are kept, or the change is refused with the reason.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Final, NamedTuple

from pausepoint.console.desk.engines import Edit, Outcome, graph_at
from pausepoint.console.desk.errors import DeskError, cause_of
from pausepoint.console.desk.langgraph.binding import Binding
from pausepoint.console.desk.langgraph.branches import (
    Move,
    load,
    renewed,
    task_path,
    would_lose,
    writes_by_task,
)
from pausepoint.console.desk.langgraph.graphs import state_channels
from pausepoint.console.desk.langgraph.savers import Relay, Staging
from pausepoint.console.desk.values import same, to_json
from pausepoint.engine.checkpoint.namespaces import shared_namespace
from pausepoint.engine.constants import EDGE_PREFIX, END, INTERRUPT, MISSING, ROOT, START, Config
from pausepoint.engine.errors import (
    InvalidUpdateError,
    PausepointError,
    suggest,
)
from pausepoint.engine.topology.schema import is_model
from pausepoint.engine.topology.typecheck import misfit, model_misfits
from pausepoint.storage.errors import no_checkpoint
from pausepoint.storage.langgraph.history import DELTA_COUNTERS, delta_keys
from pausepoint.storage.langgraph.levels import Level, Survey
from pausepoint.storage.langgraph.source import NOTE, SENDS
from pausepoint.storage.langgraph.standing import Standing
from pausepoint.storage.langgraph.tasks import CONTROL, NO_TASK, Task

_CURRENT_FORMAT: Final = 4
_NO_WRITES: Final = [("__no_writes__", None)]


class Routes(NamedTuple):
    nodes: set[str]
    sends: list[Any]


class Editor:
    """One change to one namespace. Afterwards `staging` holds it."""

    def __init__(
        self, binding: Binding, saver: Relay, standing: Standing, config: Config, ns: str = ""
    ) -> None:
        self.staging = Staging(saver)
        self._binding = binding
        self._standing = standing
        self._survey = Survey(binding.reader.source, binding.known)
        self._thread_id = standing.root.stored.thread_id
        levels = {level.stored.ns: level for level in standing.root.walk()}
        level = levels.get(ns) or levels.get(shared_namespace(ns))
        self._graph = graph_at(binding.graph, ns)
        if level is None or self._graph is None:
            cause = "is not running any more" if level is None else "cannot be found in the graph"
            raise DeskError(
                f"That subgraph of thread {self._thread_id!r} {cause}, so LangGraph would ignore "
                "the change. Nothing was changed. Change a checkpoint of the outer graph."
            )
        self._head = level
        self._config = config
        self.before: Mapping[str, Any] = {}
        """The state that the edit started from."""

    def edit(self, edit: Edit) -> Outcome:
        level, older = self._head, edit.checkpoint_id not in (None, self._head.stored.id)
        if older:
            level = self._older(str(edit.checkpoint_id))
        if level.stored.format < _CURRENT_FORMAT:
            what = "its pending nodes, since a much older LangGraph wrote it"
            raise would_lose(self._thread_id, what, "It can be edited after its next step.")
        if edit.as_node not in (None, END, *self._graph.nodes):
            nodes = (node for node in self._graph.nodes if node != START)
            raise InvalidUpdateError(
                f"The graph has no node {edit.as_node!r}. {suggest(edit.as_node, nodes)}"
            )
        with self._explained():
            self.before = self._binding.values(self.staging, self._at(level.stored.id))
            if edit.replace or older:
                self._replace(level, edit.replace, keep_progress=not older)
            if edit.as_node == END:
                self.end()
            elif edit.as_node is not None:
                self._skip(edit.as_node, edit.output)
            snapshot = self._binding.state(self.staging, self._at())
            values = self._binding.values(self.staging, self._at())
            self._refuse_misfits(values, edit.output)
            self._update_outer_copies(snapshot.interrupts)
        return Outcome(values, tuple(snapshot.next))

    def end(self) -> None:
        """One `END` is not enough: it triggers deferred nodes, and what follows finished tasks."""
        with self._explained():
            for _ in range(len(self._graph.nodes) + 2):
                if not self._binding.state(self.staging, self._at()).tasks:
                    return
                self._update(None, END, {"as_node": [END], "after": []})
        raise DeskError(
            f"LangGraph keeps work pending in {self._thread_id!r}. Nothing was changed."
        )

    def _older(self, checkpoint_id: str) -> Level:
        source = self._binding.reader.source
        if not (stored := source.load(self._thread_id, self._head.stored.ns, checkpoint_id)):
            raise no_checkpoint(self._thread_id, checkpoint_id)
        return self._survey.level(stored)

    def _at(self, checkpoint_id: str | None = None) -> Config:
        named = {"checkpoint_ns": self._head.stored.ns}
        named |= {"checkpoint_id": checkpoint_id} if checkpoint_id else {}
        return {**self._config, "configurable": {**self._config["configurable"], **named}}

    def _replace(self, level: Level, values: Mapping[str, Any], keep_progress: bool) -> None:
        stored, saved = level.stored, load(self.staging, level)
        checkpoint = renewed(saved.checkpoint, stored.step + 1)
        if checkpoint["id"] <= self._head.stored.id:
            raise DeskError(
                f"Thread {self._thread_id!r} was last written at a time that this machine's clock "
                "has not reached, so LangGraph would ignore an edit. Nothing was changed."
            )
        # Replayed from the parent's writes, these would get the finished tasks' output twice.
        whole = {key: self.before[key] for key in delta_keys(stored) if key in self.before}
        self._write(checkpoint, {**whole, **values})
        metadata = {**saved.metadata, "source": "update", "step": stored.step + 1}
        metadata.pop(DELTA_COUNTERS, None)
        self._refuse_misfits({**self.before, **values}, values)

        ran = self._survey.last_step(stored)
        changed = self._reroute(level, checkpoint, metadata, ran)
        asked: list[str] = []
        if keep_progress:
            for task in level.tasks:
                self._require_safe(level, task, task.key in changed)
            kept = [task for task in level.tasks if task.key not in changed]
            move = Move(self.staging, self._binding.known, self._survey)
            config, parents = self._at(checkpoint["id"]), stored.metadata["parents"]
            asked = move.carry(level, kept, config, stored.step + 1, parents)
        metadata[NOTE] = {"keys": list(values), "after": list(ran), "asked_before": asked}
        old = saved.checkpoint["channel_versions"]
        versions = {
            key: v for key, v in checkpoint["channel_versions"].items() if v != old.get(key)
        }
        self.staging.put(saved.config, checkpoint, metadata, versions)
        # By its id, since the head is read with the finished tasks' writes applied.
        result = self._binding.values(self.staging, self._at(checkpoint["id"]))
        for key, value in values.items():
            if not same(to_json(result.get(key)), to_json(value)):
                raise InvalidUpdateError(
                    f"LangGraph would not store {key!r} as you gave it. Nothing was changed."
                )

    def _write(self, checkpoint: Any, values: Mapping[str, Any]) -> None:
        versions = checkpoint["channel_versions"]
        version = self.staging.get_next_version(max(versions.values(), default=None), None)
        for channel, value in values.items():
            versions[channel] = version
            checkpoint["channel_values"][channel] = value
            if value is MISSING:
                del checkpoint["channel_values"][channel]

    def _require_safe(self, level: Level, task: Task, changed: bool) -> None:
        if changed and (task.output or task.answers or task.id in level.inner):
            what = f"what {task.node!r} has done so far, since the edit changes the route to it"
            raise would_lose(self._thread_id, what, "Branch from an earlier checkpoint instead.")
        # LangGraph keeps no earlier question, so nothing shows that its answer would still fit.
        if task.answers and not task.output and isinstance(task.key, str):
            what = (
                f"the answers that {task.node!r} has been given, or reuse them on other questions"
            )
            advice = "Finish answering first, or branch from the checkpoint before."
            raise would_lose(self._thread_id, what, advice)

    def _reroute(
        self, level: Level, checkpoint: Any, metadata: Any, ran: tuple[str, ...]
    ) -> set[str | int]:
        """Apply to the pending work what the edit changes in the routers' choice, and no more.

        Gives the keys of the tasks that are gone or have other input.
        """
        branches = getattr(getattr(self._graph, "builder", None), "branches", {})
        if not any(branches.get(node) for node in ran):
            return set()
        edited = Staging(self.staging)
        edited.put(self._at(level.stored.id), checkpoint, metadata, {})
        old = self._routes(self.staging, level.stored.id, ran)
        new = self._routes(edited, checkpoint["id"], ran)
        values = checkpoint["channel_values"]
        differing = {
            index
            for index in range(max(len(old.sends), len(new.sends)))
            if not same(*(to_json(_parts(each.sends[index : index + 1])) for each in (old, new)))
        }
        gone, added = old.nodes - new.nodes, new.nodes - old.nodes
        if not (gone or added or differing):
            return set()
        sends = list(values.get(SENDS, ()))
        deferred = {name for name, node in self._graph.builder.nodes.items() if node.defer}
        if (
            not gone <= {task.key for task in level.tasks}
            or not deferred.isdisjoint(old.nodes | new.nodes)
            or (differing and [each.node for each in sends] != [each.node for each in old.sends])
        ):
            what = "track of what is pending, since the edit changes a router's choice"
            raise would_lose(self._thread_id, what, "Skip as the node before that router instead.")
        triggers = {
            f"{EDGE_PREFIX}{node}": MISSING if node in gone else None for node in gone | added
        }
        if differing:
            chosen = [each if n in differing else sends[n] for n, each in enumerate(new.sends)]
            triggers[SENDS] = chosen or MISSING
        self._write(checkpoint, triggers)
        return {*gone, *differing}

    def _routes(self, saver: Relay, checkpoint_id: str, ran: tuple[str, ...]) -> Routes:
        """Where the edges of these nodes lead from a checkpoint."""
        routes = Routes(set(), [])
        for node in ran:
            trial = Staging(saver)
            config = self._binding.update(trial, self._at(checkpoint_id), None, node)
            values = trial.get_tuple(config).checkpoint["channel_values"]  # type: ignore[union-attr]
            edges = (name for name in values if name.startswith(EDGE_PREFIX))
            routes.nodes.update(name.removeprefix(EDGE_PREFIX) for name in edges)
            routes.sends.extend(values.get(SENDS, ()))
        return routes

    def _skip(self, node: str, output: Mapping[str, Any]) -> None:
        given = output.get(ROOT, dict(output) or None)
        note = {"as_node": [node], "after": [node]}
        tasks = self._binding.state(self.staging, self._at()).tasks
        head: Any = self.staging.get_tuple(self._at())
        recorded = writes_by_task(head)
        every = [Task(each.id, each.path[1], each.name) for each in tasks]
        for task in every:
            task.output = [write for write in recorded.get(task.id, ()) if write[0] not in CONTROL]
        skipped = [task for task in every if task.node == node and not task.output]
        if not skipped:
            if any(task.output for task in every) or NO_TASK in recorded:
                what = "the output of the tasks that have finished in this step"
                raise would_lose(self._thread_id, what, "Skip each pending node instead.")
            self._update(given, node, note)
            return
        # It is recorded as having finished with this output, which leaves its siblings alone.
        trial = Staging(self.staging)
        self._binding.update(trial, self._at(), given, node)
        writes = [write for _, each, _, _ in trial.writes for write in each]
        for task in skipped:
            self.staging.put_writes(head.config, writes or _NO_WRITES, task.id, task_path(task))
            writes = []
        if all(task.output or task in skipped for task in every):
            self._update(None, END, {**note, "after": [task.node for task in every]})

    def _update(self, values: Any, node: str, note: Mapping[str, list[str]]) -> None:
        noted = Staging(self.staging, {NOTE: note})
        self._binding.update(noted, self._at(), values, node)
        noted.commit()

    def _refuse_misfits(self, values: Mapping[str, Any], keys: Mapping[str, Any]) -> None:
        """LangGraph stores a wrong type, and with pydantic state every later read then raises."""
        channels, before = state_channels(self._graph), self.before
        for key in keys:
            if key not in channels:
                raise InvalidUpdateError(
                    f"Thread {self._thread_id!r} has no key {key!r}. {suggest(key, channels)} "
                    "Nothing was changed."
                )
        schema = getattr(getattr(self._graph, "builder", None), "state_schema", None)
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
        for level in self._standing.root.walk():
            for task in level.unfinished:
                inside = (each for inner in level.inner.get(task.id, ()) for each in inner.walk())
                if task.asked and any(each is self._head for each in inside):
                    saved = load(self.staging, level)
                    copies = dict(writes_by_task(saved)[task.id])[INTERRUPT]
                    kept = [*(each for each in copies if each.id not in gone), *asked]
                    self.staging.put_writes(
                        saved.config, [(INTERRUPT, kept)], task.id, task_path(task)
                    )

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


def _parts(sends: list[Any]) -> list[Any]:
    return [[send.node, send.arg] for send in sends]
