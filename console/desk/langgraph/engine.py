"""The desk's engine for a LangGraph graph."""

from __future__ import annotations

from collections.abc import AsyncGenerator, Iterator, Mapping
from contextlib import aclosing, contextmanager
from dataclasses import replace
from typing import Any

from pausepoint.console.desk.engines import (
    UNNAMED,
    Act,
    Chunk,
    Edit,
    Engine,
    Launch,
    Outcome,
    graph_at,
    with_needed_keys,
)
from pausepoint.console.desk.errors import DeskError, NoGraphError
from pausepoint.console.desk.langgraph import runs
from pausepoint.console.desk.langgraph.binding import Binding
from pausepoint.console.desk.langgraph.branches import copy_thread, forget_last_answer, task_path
from pausepoint.console.desk.langgraph.claims import Claim, checked_standing
from pausepoint.console.desk.langgraph.edits import Editor
from pausepoint.console.desk.langgraph.graphs import state_channels
from pausepoint.console.desk.langgraph.savers import Relay, Staging
from pausepoint.console.desk.langgraph.streams import Stream
from pausepoint.engine.checkpoint.records import checkpoint_config
from pausepoint.engine.checkpoint.saver import Reader
from pausepoint.engine.checkpoint.threads import Breakpoints, Decision, Shape, Status, Thread
from pausepoint.engine.errors import NotPausedError
from pausepoint.engine.topology.typecheck import json_schema
from pausepoint.storage.errors import no_thread
from pausepoint.storage.langgraph import LangGraphReader
from pausepoint.storage.langgraph.standing import Standing
from pausepoint.storage.langgraph.tasks import ERROR, NO_TASK, RESUME
from pausepoint.storage.threads import joined_breakpoints


class LangGraphEngine(Engine):
    def __init__(self, label: str, graph: Any, reader: Reader) -> None:
        if not isinstance(reader, LangGraphReader):
            raise NoGraphError(
                f"{label!r} is a LangGraph graph, and this is not a LangGraph database. Name your "
                "app's with --db."
            )
        if not hasattr(graph, "invoke"):
            raise NoGraphError(
                f"{label!r} is a LangGraph builder. A LangGraph thread remembers no breakpoints, "
                "so a resume would run past them. Name the compiled graph, or its factory."
            )
        self.name = label if graph.name == UNNAMED else graph.name
        self._reader = reader
        self._binding = Binding(self.name, graph, reader)
        if cipher := getattr(getattr(graph.checkpointer, "serde", None), "cipher", None):
            reader.source.decrypt = cipher.decrypt
        reader.learn(self._binding.known)

    @property
    def shape(self) -> Shape:
        return self._binding.known.shape

    def input_schema(self) -> dict[str, Any]:
        graph = self._binding.graph
        try:
            schema = graph.get_input_jsonschema()
        except Exception:  # On Python 3.11 it fails for a state that is a `typing.TypedDict`.
            schema = json_schema(graph.builder.input_schema) if hasattr(graph, "builder") else {}
        return with_needed_keys(schema, graph, self.shape)

    def types(self, ns: str) -> Mapping[str, Any]:
        graph = graph_at(self._binding.graph, ns)
        channels = state_channels(graph) if graph is not None else {}
        return {key: channel.ValueType for key, channel in channels.items()}

    def values(self, act: Act, ns: str, checkpoint_id: str) -> Mapping[str, Any]:
        self._standing(act)
        return self._binding.read(checkpoint_config(act.thread_id, ns, checkpoint_id))

    def breakpoints(self, thread: Thread | None) -> tuple[Breakpoints, Breakpoints]:
        known = self._binding.known
        if thread is None:
            return known.before, known.after
        before, after = thread.settings[:2]
        return joined_breakpoints(known.before, before), joined_breakpoints(known.after, after)

    def set_breakpoints(self, act: Act, before: Breakpoints, after: Breakpoints) -> None:
        known = self._binding.known
        for compiled, wanted in ((known.before, before), (known.after, after)):
            needed = known.shape["nodes"] if compiled == "*" else compiled
            if wanted != "*" and (lacking := [node for node in needed if node not in wanted]):
                raise DeskError(
                    f"The breakpoint at {lacking[0]!r} is compiled into the graph, and your app "
                    "stops there too. Nothing was changed."
                )
        with Claim.taken(self._reader, known, act) as claim:
            standing, thread = _existing(claim)
            old = dict(zip(("before", "after"), self.breakpoints(thread), strict=True))
            claim.settings = claim.settings._replace(
                interrupt_before=runs.added(known.before, before),
                interrupt_after=runs.added(known.after, after),
            )
            decision = claim.decision("breakpoints", (), old, {"before": before, "after": after})
            claim.finish(standing, thread.status, thread.failure, decision)

    def preview(self, act: Act, edit: Edit) -> Outcome:
        standing = self._standing(act)
        with self._binding.reading(standing) as saver:
            return self._editor(act, standing, saver, edit.ns).edit(edit)

    def update(self, act: Act, edit: Edit) -> None:
        with self._changing(act) as (claim, saver):
            standing, thread = _existing(claim)
            editor = self._editor(act, standing, saver, edit.ns)
            after = editor.edit(edit).values
            keys = (*edit.replace, *edit.output)
            decision = claim.decision(
                "skip" if edit.as_node else "edit",
                [edit.as_node] if edit.as_node else (),
                {key: editor.before[key] for key in keys if key in editor.before},
                {key: after[key] for key in keys if key in after},
            )
            # An edit is no proof that nothing else is running the thread.
            _commit(claim, decision, editor.staging, doubt=thread.status == "unfinished")

    def reject(self, act: Act) -> None:
        with self._changing(act) as (claim, saver):
            standing, thread = _existing(claim)
            if thread.status in ("done", "rejected"):
                raise NotPausedError(
                    f"Thread {act.thread_id!r} is {thread.status}: there is nothing to reject."
                )
            editor = self._editor(act, standing, saver)
            editor.end()
            _commit(claim, claim.decision("reject"), editor.staging, "rejected")

    def fork(self, act: Act, checkpoint_id: str, new_thread_id: str) -> None:
        standing, known = self._standing(act), self._binding.known
        head, copy = standing.root.stored, replace(act, thread_id=new_thread_id, thread=None)
        with (
            Claim.taken(self._reader, known, copy) as claim,
            self._binding.writing(act, standing) as saver,
        ):
            self._binding.state(saver, checkpoint_config(act.thread_id, "", checkpoint_id))
            if standing.record:
                claim.settings = standing.record.settings
            origin = {"thread_id": act.thread_id, "checkpoint_id": checkpoint_id}
            decision = claim.decision("fork", (), origin, {"thread_id": new_thread_id})
            claim.begin(replace(decision, checkpoint_id=checkpoint_id))
            source, is_head = self._reader.source, checkpoint_id == head.id
            copy_thread(source, saver, act.thread_id, checkpoint_id, new_thread_id, is_head=is_head)
            claim.finish(claim.current())

    async def run(self, act: Act, launch: Launch) -> AsyncGenerator[Chunk, None]:
        stream = Stream()
        async with aclosing(
            stream.of(lambda: runs.run(self._binding, act, launch, stream))
        ) as chunks:
            async for chunk in chunks:
                yield chunk

    def caution(self, thread: Thread) -> str | None:
        if thread.status != "unfinished":
            return None
        return (
            f"Thread {thread.thread_id!r} is at none of the graph's breakpoints, so your app may "
            "be running it now, and its next nodes would run twice. Resume it anyway?"
        )

    def diagnose(self, thread: Thread) -> str | None:
        standing = self._reader.standing(thread.thread_id, None)
        if thread.status != "failed" or not standing or not (stuck := standing.stuck):
            return None
        return (
            f"{stuck[0][1].node!r} failed after it was given an answer. LangGraph has stored that "
            "answer, and gives it again on every retry, in place of any new one. The repair takes "
            "the answer back, so that the question is open again."
        )

    def repair(self, act: Act) -> None:
        with self._changing(act) as (claim, saver):
            standing, _ = _existing(claim)
            staging, taken_back = Staging(saver), {}
            for level, task in standing.stuck:
                forget_last_answer(staging, level, task)
                taken_back[f"answer to {task.node}"] = task.answers[-1]
            for level in standing.root.walk():
                config = checkpoint_config(act.thread_id, level.stored.ns, level.stored.id)
                # The app's own next resume would find the answer here too.
                if any(
                    (write.task_id, write.channel) == (NO_TASK, RESUME)
                    for write in level.stored.writes
                ):
                    staging.put_writes(config, [(RESUME, None)], NO_TASK)
                for task in level.unfinished:
                    if task.error and any(task is each for _, each in standing.stuck):
                        staging.put_writes(config, [(ERROR, None)], task.id, task_path(task))
            nodes = [task.node for _, task in standing.stuck]
            decision = claim.decision("edit", nodes, taken_back, dict.fromkeys(taken_back))
            _commit(claim, decision, staging)

    def _standing(self, act: Act) -> Standing:
        record = self._reader.ledger.get_thread(act.thread_id)
        if standing := checked_standing(self._reader, self._binding.known, act, record):
            return standing
        raise no_thread(act.thread_id)

    def _editor(self, act: Act, standing: Standing, saver: Relay, ns: str = "") -> Editor:
        config = self._binding.config(act, standing.root.stored)
        return Editor(self._binding, saver, standing, config, ns)

    @contextmanager
    def _changing(self, act: Act) -> Iterator[tuple[Claim, Relay]]:
        binding = self._binding
        with (
            Claim.taken(self._reader, binding.known, act) as claim,
            binding.writing(act, claim.standing) as saver,
        ):
            yield claim, saver


def _existing(claim: Claim) -> tuple[Standing, Thread]:
    if claim.standing and claim.thread:
        return claim.standing, claim.thread
    raise no_thread(claim.act.thread_id)


def _commit(
    claim: Claim,
    decision: Decision,
    staging: Staging,
    status: Status | None = None,
    *,
    doubt: bool = False,
) -> None:
    """The decision is stored first, with the status as it was: a crash here starts nothing."""
    claim.recheck()
    before, thread = _existing(claim)
    claim.finish(before, thread.status, thread.failure, decision)
    staging.commit()
    standing = claim.current()
    if doubt and standing:
        status = standing.thread().status
    claim.finish(standing, status)
