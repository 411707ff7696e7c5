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
    with_needed_keys,
)
from pausepoint.console.backends.sources import (
    NO_STORE,
    LoadedGraph,
    StoreChoice,
    checked_store,
    is_langgraph,
)
from pausepoint.console.review.errors import NoGraphError
from pausepoint.engine.checkpoint.saver import Saver
from pausepoint.engine.checkpoint.threads import Breakpoints, Decision, Shape, Thread
from pausepoint.engine.constants import INPUT, MISSING, ROOT, Config
from pausepoint.engine.primitives import Command, Overwrite
from pausepoint.storage.errors import changed


class NativeEngine(Engine):
    applies_rules = True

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
        settings = {"checkpointer": self.records, "name": loaded.name, "is_named": loaded.named}
        settings["default_store" if self._choice is None else "store"] = self._store
        if self._choice is None and self._store is not None:
            self._keep_memories(graph)
        return NativeRunner(loaded.name, graph.copy(settings))

    def _keep_memories(self, graph: Any) -> None:
        """What a run put in a store in memory would be lost with this process."""
        from pausepoint.engine.store.memory import InMemoryStore

        for each in (graph, *dict(graph.get_subgraphs(recurse=True)).values()):
            if type(each.store) is InMemoryStore:
                each.store.keep_in(self._store)

    def factory_arguments(self, outline: Runner, call: Call) -> tuple[Any, Any]:
        return call.context, self._store

    @cached_property
    def _store(self) -> Any:
        """The reviewer's choice, else the store in the threads' own database."""
        from pausepoint.engine.store.base import BaseStore
        from pausepoint.storage import open_saver
        from pausepoint.storage.store import store_of

        if callable(self._choice):
            return checked_store(self._choice(), BaseStore, "Pausepoint")
        if self._choice == NO_STORE:
            return None
        return store_of(open_saver(self._choice, create=False) if self._choice else self.records)

    def record(self, thread: Thread, decision: Decision, **changes: Any) -> None:
        session = self.records.claim_record(thread.thread_id)
        try:
            stored = session.thread
            if stored is None or stored.revision != thread.revision:
                raise changed(thread.thread_id)
            record = stored._replace(
                serial=stored.serial + 1,
                updated_at=decision.at,
                proposal=thread.proposal,
                **changes,
            )
            parts = [session.prepare_decision(decision), session.prepare_thread(record)]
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

    @property
    def shown_shape(self) -> Shape:
        shape: Shape = self.graph.plan.shown_shape
        return shape

    def input_schema(self) -> dict[str, Any]:
        if self.graph.plan.is_entrypoint:
            return {}  # It takes more than its annotation says, such as a dict for a message.
        return with_needed_keys(self.graph.get_input_jsonschema(), self.graph, self.shape)

    def types(self, call: Call, ns: str) -> Mapping[str, Any]:
        from pausepoint.engine.review.snapshots import plan_of

        saved = ns and self.graph.checkpointer.inspect(call.run_config(ns))
        plan = plan_of(self.graph, saved) if saved else self.graph.plan
        types = {key: channel.typ for key, channel in plan.channels.items()} if plan else {}
        return types | {INPUT: plan.input_schema} if plan and plan.is_entrypoint else types

    def fingerprint(self, thread: Thread) -> str | None:
        found: str | None = self.graph.get_fingerprint(thread)
        return found

    def tools(self) -> Mapping[str, Any]:
        tools: Mapping[str, Any] = self.graph.plan.tools
        return tools

    def values(self, call: Call, ns: str, checkpoint_id: str) -> Mapping[str, Any]:
        config, types = call.run_config(ns, checkpoint_id), self.types(call, ns)
        if INPUT in types:  # An entrypoint's `get_state` has only its result.
            stored = self.graph.checkpointer.read_state(config).checkpoint["channel_values"]
            return {key: stored[key] for key in types if key in stored}
        return _by_key(self.graph.get_state(config).values, types)

    def finished_values(self, call: Call, ns: str, checkpoint_id: str) -> Mapping[str, Any]:
        from pausepoint.engine.review.snapshots import finished_values

        return finished_values(self.graph, call.run_config(ns, checkpoint_id))

    def preview(self, call: Call, update: Update) -> Outcome:
        config = call.run_config(update.ns, update.checkpoint_id)
        after = self.graph.preview_update(
            config, _writes(update), update.as_node, context=call.context
        )
        if INPUT in (types := self.types(call, update.ns)):
            return Outcome({**update.replace, **update.output}, after.next)
        return Outcome(_by_key(after.values, types), after.next)

    def update(self, call: Call, update: Update) -> None:
        config = call.run_config(update.ns, update.checkpoint_id)
        self.graph.update_state(
            config, _writes(update), update.as_node, context=call.context, **self._signed(call)
        )

    def reject(self, call: Call) -> None:
        self.graph.reject(call.run_config(), **self._signed(call))

    def fork(self, call: Call, checkpoint_id: str, new_thread_id: str) -> None:
        config = call.run_config("", checkpoint_id)
        self.graph.fork(
            config,
            new_thread_id,
            reviewer=call.reviewer,
            note=call.note,
            as_graph=self._as_graph(call),
        )

    def set_breakpoints(self, call: Call, before: Breakpoints, after: Breakpoints) -> None:
        self.graph.set_breakpoints(call.run_config(), before, after, **self._signed(call))

    async def run(self, call: Call, launch: Launch) -> AsyncGenerator[Chunk, None]:
        # Tokens come from langchain, which a graph that has not imported it need not have.
        modes = [
            mode for mode in STREAM_MODES if mode != "messages" or sys.modules.get("langchain_core")
        ]
        given, config, options = self._arguments(call, launch)
        stream = self.graph.astream(given, config, stream_mode=modes, subgraphs=True, **options)
        async with aclosing(stream):
            async for chunk in stream:
                yield chunk

    def run_to_end(self, call: Call, launch: Launch) -> None:
        given, config, options = self._arguments(call, launch)
        if self.graph.plan.is_sync:
            self.graph.invoke(given, config, **options)
        else:
            from pausepoint.console.backends.event_loop import run_async

            run_async(self.graph.ainvoke(given, config, **options))

    def _arguments(self, call: Call, launch: Launch) -> tuple[Any, Config, dict[str, Any]]:
        """The input, the config and the options of a run."""
        options = {
            "context": call.context,
            "single_step": launch.single_step,
            "accept_changes": launch.accept_changes,
            "control": launch.control,
            **self._signed(call),
        }
        # A thread goes on with what its last call from Python passed in place of the compiled ones.
        replaced = call.thread.settings.replaced if call.thread else (None, None)
        for option, names in zip(("interrupt_before", "interrupt_after"), replaced, strict=True):
            if names is not None:
                existing = [name for name in names if name in self.shape["nodes"]]
                options[option] = names if names == "*" else existing
        given = launch.input
        if given is MISSING:
            given = Command(resume=dict(launch.answers)) if launch.answers else None
        else:
            options["add_breakpoints"] = launch.added
        return given, call.run_config(launch.ns, launch.checkpoint_id), options

    def _signed(self, call: Call) -> dict[str, Any]:
        return {
            "expect": call.expect,
            "reviewer": call.reviewer,
            "note": call.note,
            "as_graph": self._as_graph(call),
            "queued": bool(call.thread and call.thread.queued),
        }

    def _as_graph(self, call: Call) -> str | None:
        """The reviewer may have named the graph by its key in `langgraph.json`."""
        return self.name if call.as_graph else None


def _by_key(values: Any, types: Mapping[str, Any]) -> Mapping[str, Any]:
    return {ROOT: values} if ROOT in types else dict(values)


def _writes(update: Update) -> Any:
    writes = {**update.output, **{key: Overwrite(value) for key, value in update.replace.items()}}
    return writes.get(ROOT, writes or None)
