"""Acting on threads through one loaded LangGraph graph."""

from __future__ import annotations

from collections.abc import AsyncGenerator, Mapping
from contextlib import aclosing
from dataclasses import is_dataclass, replace
from typing import Any

from pausepoint.console.backends.engines import (
    Call,
    Chunk,
    Launch,
    Outcome,
    Runner,
    Update,
    with_needed_keys,
)
from pausepoint.console.backends.langgraph.bound import BoundGraph
from pausepoint.console.backends.langgraph.claims import require_revision
from pausepoint.console.backends.langgraph.edits import Editor, stage_closing
from pausepoint.console.backends.langgraph.filtering import FilteringSaver
from pausepoint.console.backends.langgraph.forks import copy_thread
from pausepoint.console.backends.langgraph.gates import require_reachable
from pausepoint.console.backends.langgraph.runs import Run
from pausepoint.console.backends.langgraph.staging import Staging, load, writes_by_task
from pausepoint.console.backends.langgraph.stores import app_store
from pausepoint.console.backends.langgraph.streams import Stream
from pausepoint.console.backends.langgraph.transaction import transaction
from pausepoint.console.backends.sources import LoadedGraph, StoreChoice
from pausepoint.console.review.errors import RequestError, cause_of
from pausepoint.engine.checkpoint.records import checkpoint_config
from pausepoint.engine.checkpoint.threads import Breakpoints, Shape, Thread
from pausepoint.engine.proposals.breakpoints import in_force, with_breakpoints
from pausepoint.engine.proposals.entries import breakpoint_fields, log_entry
from pausepoint.engine.topology.schema import defaults_of, field_types, is_model
from pausepoint.engine.topology.typecheck import json_schema
from pausepoint.storage.errors import no_checkpoint, no_thread
from pausepoint.storage.langgraph import DerivedStatus, LangGraphReader, layout


class LangGraphRunner(Runner):
    def __init__(self, loaded: LoadedGraph, reader: LangGraphReader, store: StoreChoice) -> None:
        self.name = loaded.name
        self.graph = loaded.graph
        self.bound = BoundGraph(loaded, reader)
        self._reader = reader
        self._store = store

    @property
    def shape(self) -> Shape:
        return self.bound.known.shape

    @property
    def shown_shape(self) -> Shape:
        return self.bound.shown.shape

    def input_schema(self) -> dict[str, Any]:
        graph = self.graph
        try:
            schema = graph.get_input_jsonschema()
        except Exception:  # On Python 3.11 it fails for a state that is a `typing.TypedDict`.
            schema = json_schema(graph.builder.input_schema) if hasattr(graph, "builder") else {}
        return with_needed_keys(schema, graph, self.shape)

    def types(self, call: Call, ns: str) -> Mapping[str, Any]:
        return self.bound.types(ns)

    def tools(self) -> Mapping[str, Any]:
        return self.bound.parts.tools

    def fingerprint(self, thread: Thread) -> str | None:
        return self.bound.fingerprint(thread.next)

    def context(self, call: Call) -> Any:
        """LangGraph does not even store that a run had one, so only the graph's schema can tell.

        As on its server, one that is not given is made of the schema's defaults.
        """
        schema, given = self.graph.context_schema, dict(call.context or {})
        if not schema:
            return call.context
        optional = {*defaults_of(schema), *getattr(schema, "__optional_keys__", ())}
        needed = [name for name in field_types(schema) if name not in optional]
        if needed and call.context is None:
            example = ", ".join(f'"{name}": ...' for name in needed)
            raise RequestError(
                f"Graph {self.name!r} takes a context, which LangGraph never stores. Nothing was "
                f"run. Supply it with --context '{{{example}}}'."
            )
        try:
            return schema(**given) if is_model(schema) or is_dataclass(schema) else given
        except Exception as error:
            raise RequestError(
                f"--context does not fit graph {self.name!r}: {cause_of(error)}. Nothing was run."
            ) from error

    def store(self) -> Any:
        return app_store(self._store, self.bound)

    def values(self, call: Call, ns: str, checkpoint_id: str) -> Mapping[str, Any]:
        self._unclaimed(call)
        return self.bound.read(checkpoint_config(call.thread_id, ns, checkpoint_id))

    def preview(self, call: Call, update: Update) -> Outcome:
        found = self._unclaimed(call)
        with self.bound.connected() as saver:
            staging = Staging(FilteringSaver(saver, call, found.void))
            editor = Editor(self.bound, staging, found.root, call.run_config(), update.ns)
            return editor.edit(update)

    def update(self, call: Call, update: Update) -> None:
        with transaction(self.bound, call) as change:
            staging, root = Staging(change.saver), change.derived.root
            editor = Editor(self.bound, staging, root, call.run_config(), update.ns)
            after = editor.edit(update).values
            keys = (*update.replace, *update.output)
            decision = change.decision(
                "skip" if update.as_node else "edit",
                [update.as_node] if update.as_node else (),
                before={key: editor.before[key] for key in keys if key in editor.before},
                after={key: after[key] for key in keys if key in after},
                details={"ns": update.ns} if update.ns else {},
            )
            # What a reviewer let change does not cover what an edit makes of it, so that lapses.
            change.commit(decision, staging)

    def reject(self, call: Call) -> None:
        with transaction(self.bound, call) as change:
            staging, root, config = Staging(change.saver), change.derived.root, call.run_config()
            reason = f"A reviewer rejected it: {call.note}"
            stage_closing(self.bound, staging, root, config, change.thread.status, reason)
            change.commit(change.decision("reject"), staging, "rejected")

    def fork(self, call: Call, checkpoint_id: str, new_thread_id: str) -> None:
        found = self._unclaimed(call)
        start = self._reader.load(call.thread_id, "", checkpoint_id, outline=True)
        if start is None:
            raise no_checkpoint(call.thread_id, checkpoint_id)
        source = found.thread()
        with transaction(self.bound, call._replace(thread_id=new_thread_id, thread=None)) as change:
            rewired = change.saver.inner
            readable = FilteringSaver(rewired, call, found.void)
            self.bound.namespace(start, {}).state(readable, checkpoint_id)
            # The copy keeps what this graph has no place for.
            saver = FilteringSaver(rewired.inner, call, found.void)
            change.settings = source.settings._replace(interrupt_before=(), interrupt_after=())
            entry = log_entry(
                source,
                "fork",
                call.reviewer,
                (),
                checkpoint_id=checkpoint_id,
                note=call.note,
                before={"thread_id": call.thread_id, "checkpoint_id": checkpoint_id},
                after={"thread_id": new_thread_id},
            )
            change.begin(replace(entry, thread_id=new_thread_id, revision=""))
            is_head = checkpoint_id == source.checkpoint_id
            copy_thread(self._reader, saver, start, new_thread_id, is_head=is_head)
            change.rest(change.claim.by_checkpoints())

    def set_breakpoints(self, call: Call, before: Breakpoints, after: Breakpoints) -> None:
        require_reachable(self.bound.known, (before, after))
        with transaction(self.bound, call) as change:
            compiled, nodes = self.breakpoints, self.shape["nodes"]
            old = in_force(compiled, change.settings, nodes)
            change.settings = with_breakpoints(change.settings, compiled, (before, after), nodes)
            fields = breakpoint_fields(old, (before, after))
            change.keep(change.decision("breakpoints", (), **fields))

    async def run(self, call: Call, launch: Launch) -> AsyncGenerator[Chunk, None]:
        stream = Stream()

        def work() -> None:
            context, store = self.context(call), self.store()
            with transaction(self.bound, call) as change:
                Run(change, launch, stream).execute(context, store)

        async with aclosing(stream.of(work)) as chunks:
            async for chunk in chunks:
                yield chunk

    def repair(self, call: Call) -> None:
        """Open each stuck task's latest question again. These writes replace the stored ones."""
        with transaction(self.bound, call) as change:
            found, staging, taken_back = change.derived, Staging(change.saver), {}
            for snapshot, task in found.stuck:
                saved = load(staging, snapshot)
                answers = dict(writes_by_task(saved)[task.id])[layout.RESUME]
                writes = [(layout.RESUME, list(answers)[:-1]), (layout.ERROR, None)]
                staging.put_writes(saved.config, writes, task.id, task.path)
                taken_back[f"answer to {task.node}"] = task.answers[-1]
            # The app's own next resume would find the answer among the caller's writes too.
            bare_answer = (layout.NO_TASK, layout.RESUME)
            for stored in (snapshot.checkpoint for snapshot in found.root.walk()):
                if any((write.task_id, write.channel) == bare_answer for write in stored.writes):
                    config = checkpoint_config(call.thread_id, stored.ns, stored.id)
                    staging.put_writes(config, [(layout.RESUME, None)], layout.NO_TASK)
            nodes = [task.node for _, task in found.stuck]
            decision = change.decision(
                "edit", nodes, before=taken_back, after=dict.fromkeys(taken_back)
            )
            change.commit(decision, staging, reworded=change.thread.reworded)

    def _unclaimed(self, call: Call) -> DerivedStatus:
        record = self._reader.side_store.get_thread(call.thread_id)
        found = self._reader.derive(call.thread_id, record, self.bound.known)
        require_revision(found, call.thread_id, call.expect)
        if found is None:
            raise no_thread(call.thread_id)
        self.bound.require_fit(found.root, is_chosen=bool(call.as_graph))
        return found
