"""Acting on a thread through Pausepoint's own engine."""

from __future__ import annotations

import sys
from collections.abc import AsyncGenerator, Mapping
from contextlib import aclosing
from typing import Any

from pausepoint.console.desk.engines import (
    STREAM_MODES,
    UNNAMED,
    Act,
    Chunk,
    Edit,
    Engine,
    Launch,
    Outcome,
    as_breakpoints,
    graph_at,
    with_needed_keys,
)
from pausepoint.console.desk.errors import NoGraphError
from pausepoint.engine import Command, Overwrite, StateGraph
from pausepoint.engine.checkpoint.saver import Reader, Saver
from pausepoint.engine.checkpoint.threads import Breakpoints, Shape, Thread
from pausepoint.engine.constants import MISSING, ROOT


class NativeEngine(Engine):
    def __init__(self, label: str, graph: Any, reader: Reader) -> None:
        if not isinstance(reader, Saver):
            raise NoGraphError(
                f"{label!r} is a Pausepoint graph, but this database is LangGraph's. Load the "
                "LangGraph graph that wrote it, or choose another database."
            )
        compiled = graph.compile() if isinstance(graph, StateGraph) else graph
        self.name = label if compiled.name == UNNAMED else compiled.name
        self._graph: Any = compiled.copy({"checkpointer": reader, "name": self.name})

    @property
    def shape(self) -> Shape:
        shape: Shape = self._graph.shape
        return shape

    def input_schema(self) -> dict[str, Any]:
        return with_needed_keys(self._graph.get_input_jsonschema(), self._graph, self.shape)

    def breakpoints(self, thread: Thread | None) -> tuple[Breakpoints, Breakpoints]:
        if thread is not None:
            return thread.settings.interrupt_before, thread.settings.interrupt_after
        before, after = self._graph.interrupt_before_nodes, self._graph.interrupt_after_nodes
        return as_breakpoints(before), as_breakpoints(after)

    def set_breakpoints(self, act: Act, before: Breakpoints, after: Breakpoints) -> None:
        self._graph.set_breakpoints(act.run_config(), before, after, **_signed(act))

    def values(self, act: Act, ns: str, checkpoint_id: str) -> Mapping[str, Any]:
        return self._by_key(self._graph.get_state(act.run_config(ns, checkpoint_id)).values, ns)

    def types(self, ns: str) -> Mapping[str, Any]:
        graph = graph_at(self._graph, ns)
        return {key: channel.typ for key, channel in graph.channels.items()} if graph else {}

    def preview(self, act: Act, edit: Edit) -> Outcome:
        config = act.run_config(edit.ns, edit.checkpoint_id)
        after = self._graph.preview_update(config, _writes(edit), edit.as_node, context=act.context)
        return Outcome(self._by_key(after.values, edit.ns), after.next)

    def update(self, act: Act, edit: Edit) -> None:
        config = act.run_config(edit.ns, edit.checkpoint_id)
        self._graph.update_state(
            config, _writes(edit), edit.as_node, context=act.context, **_signed(act)
        )

    def reject(self, act: Act) -> None:
        self._graph.reject(act.run_config(), act.note, expect=act.expect, reviewer=act.reviewer)

    def fork(self, act: Act, checkpoint_id: str, new_thread_id: str) -> None:
        config = act.run_config("", checkpoint_id)
        self._graph.fork(config, new_thread_id, reviewer=act.reviewer, note=act.note)

    async def run(self, act: Act, launch: Launch) -> AsyncGenerator[Chunk, None]:
        if launch.input is MISSING:
            act.require_withheld()
            given: Any = Command(resume=dict(launch.answers)) if launch.answers else None
        else:
            given = launch.input
        before, after = launch.breakpoints or self.breakpoints(act.thread)
        # Given per call, an empty list of breakpoints would stand for the compiled ones.
        graph = self._graph.copy({"interrupt_before_nodes": before, "interrupt_after_nodes": after})
        # Tokens come from langchain, which a graph that has not imported it need not have.
        modes = [
            mode for mode in STREAM_MODES if mode != "messages" or sys.modules.get("langchain_core")
        ]
        stream = graph.astream(
            given,
            act.run_config(launch.ns, launch.checkpoint_id),
            context=act.context,
            stream_mode=modes,
            subgraphs=True,
            single_step=launch.single_step,
            **_signed(act),
        )
        async with aclosing(stream):
            async for chunk in stream:
                yield chunk

    def _by_key(self, values: Any, ns: str) -> Mapping[str, Any]:
        return {ROOT: values} if ROOT in self.types(ns) else dict(values)


def _signed(act: Act) -> dict[str, Any]:
    return {"expect": act.expect, "reviewer": act.reviewer, "note": act.note}


def _writes(edit: Edit) -> Any:
    writes = {**edit.output, **{key: Overwrite(value) for key, value in edit.replace.items()}}
    return writes.get(ROOT, writes or None)
