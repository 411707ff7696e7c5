"""Threads of Pausepoint's own engine."""

from __future__ import annotations

import sys
from collections.abc import AsyncGenerator, Mapping
from contextlib import aclosing
from functools import cached_property
from typing import Any

from pausepoint.console.backends.engines import (
    STREAM_MODES,
    Call,
    Chunk,
    Engine,
    Launch,
    Outcome,
    Runner,
    Update,
    graph_at,
    with_needed_keys,
)
from pausepoint.console.backends.sources import NO_STORE, LoadedGraph, StoreChoice, is_langgraph
from pausepoint.console.review.errors import NoGraphError
from pausepoint.engine.checkpoint.saver import Saver
from pausepoint.engine.checkpoint.threads import Breakpoints, Decision, Shape, Thread
from pausepoint.engine.constants import MISSING, ROOT
from pausepoint.engine.errors import StaleRevisionError
from pausepoint.engine.primitives import Command, Overwrite
from pausepoint.engine.proposals.breakpoints import joined


class NativeEngine(Engine):
    def __init__(self, saver: Saver, store: StoreChoice = None) -> None:
        self.reader = self.records = saver
        self._choice = store

    def bind(self, loaded: LoadedGraph, *, outline: bool) -> Runner:
        if is_langgraph(loaded.graph):
            raise NoGraphError(
                f"{loaded.name!r} is a LangGraph graph, and this is not a LangGraph database. "
                "Name your app's with --db."
            )
        graph = loaded.graph if hasattr(loaded.graph, "invoke") else loaded.graph.compile()
        settings = {"checkpointer": self.records, "name": loaded.name}
        if self._choice is not None or graph.store is None:
            settings["store"] = self._store
        return NativeRunner(loaded.name, graph.copy(settings))

    def factory_arguments(self, outline: Runner, call: Call) -> tuple[Any, Any]:
        return call.context, self._store

    @cached_property
    def _store(self) -> Any:
        """The reviewer's choice, else the store in the threads' own database."""
        from pausepoint.storage import open_saver
        from pausepoint.storage.store import store_of

        if callable(self._choice):
            return self._choice()
        if self._choice == NO_STORE:
            return None
        return store_of(open_saver(self._choice, create=False) if self._choice else self.records)

    def record(self, thread: Thread, decision: Decision, **changes: Any) -> None:
        session = self.records.claim(thread.thread_id)
        try:
            stored = session.thread
            if stored is None or stored.revision != thread.revision:
                raise StaleRevisionError(f"Thread {thread.thread_id!r} has changed.")
            changed = stored._replace(
                serial=stored.serial + 1,
                updated_at=decision.at,
                proposal=thread.proposal,
                **changes,
            )
            parts = [session.prepare_decision(decision), session.prepare_thread(changed)]
            session.commit(parts, durable=True)
        finally:
            session.release()


class NativeRunner(Runner):
    def __init__(self, name: str, graph: Any) -> None:
        self.name = name
        self.graph = graph

    @property
    def shape(self) -> Shape:
        shape: Shape = self.graph.shape
        return shape

    def input_schema(self) -> dict[str, Any]:
        return with_needed_keys(self.graph.get_input_jsonschema(), self.graph, self.shape)

    def types(self, ns: str) -> Mapping[str, Any]:
        graph = graph_at(self.graph, ns)
        return {key: channel.typ for key, channel in graph.channels.items()} if graph else {}

    def fingerprint(self, thread: Thread) -> str | None:
        return None

    def tools(self) -> Mapping[str, Any]:
        graphs = (self.graph, *dict(self.graph.get_subgraphs(recurse=True)).values())
        nodes = (spec.action.source for each in graphs for spec in each.builder.nodes.values())
        held = (getattr(node, "tools_by_name", {}) for node in nodes)
        return {name: tool for tools in held for name, tool in tools.items()}

    def values(self, call: Call, ns: str, checkpoint_id: str) -> Mapping[str, Any]:
        return self._by_key(self.graph.get_state(call.run_config(ns, checkpoint_id)).values, ns)

    def preview(self, call: Call, update: Update) -> Outcome:
        config = call.run_config(update.ns, update.checkpoint_id)
        after = self.graph.preview_update(
            config, _writes(update), update.as_node, context=call.context
        )
        return Outcome(self._by_key(after.values, update.ns), after.next)

    def update(self, call: Call, update: Update) -> None:
        config = call.run_config(update.ns, update.checkpoint_id)
        self.graph.update_state(
            config, _writes(update), update.as_node, context=call.context, **_signed(call)
        )

    def reject(self, call: Call) -> None:
        self.graph.reject(call.run_config(), **_signed(call))

    def fork(self, call: Call, checkpoint_id: str, new_thread_id: str) -> None:
        config = call.run_config("", checkpoint_id)
        self.graph.fork(config, new_thread_id, reviewer=call.reviewer, note=call.note)

    def set_breakpoints(self, call: Call, before: Breakpoints, after: Breakpoints) -> None:
        self.graph.set_breakpoints(call.run_config(), before, after, **_signed(call))

    async def run(self, call: Call, launch: Launch) -> AsyncGenerator[Chunk, None]:
        given = launch.input
        if given is MISSING:
            given = Command(resume=dict(launch.answers)) if launch.answers else None
        in_force = call.thread.settings[:2] if call.thread else self.breakpoints
        before, after = map(joined, in_force, launch.added)
        graph = self.graph.copy({"interrupt_before_nodes": before, "interrupt_after_nodes": after})
        # Tokens come from langchain, which a graph that has not imported it need not have.
        modes = [
            mode for mode in STREAM_MODES if mode != "messages" or sys.modules.get("langchain_core")
        ]
        stream = graph.astream(
            given,
            call.run_config(launch.ns, launch.checkpoint_id),
            context=call.context,
            stream_mode=modes,
            subgraphs=True,
            single_step=launch.single_step,
            accept_changes=launch.accept_changes,
            control=launch.control,
            **_signed(call),
        )
        async with aclosing(stream):
            async for chunk in stream:
                yield chunk

    def _by_key(self, values: Any, ns: str) -> Mapping[str, Any]:
        return {ROOT: values} if ROOT in self.types(ns) else dict(values)


def _signed(call: Call) -> dict[str, Any]:
    return {"expect": call.expect, "reviewer": call.reviewer, "note": call.note}


def _writes(update: Update) -> Any:
    writes = {**update.output, **{key: Overwrite(value) for key, value in update.replace.items()}}
    return writes.get(ROOT, writes or None)
