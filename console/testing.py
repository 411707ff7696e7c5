"""What the tests that `pausepoint make-test` prints are run with, on either engine."""

from __future__ import annotations

import asyncio
import importlib
import sys
from collections.abc import Mapping, Sequence
from enum import Enum
from functools import reduce
from pathlib import Path
from typing import Any

from pausepoint.console.backends.engines import graph_at
from pausepoint.console.backends.sources import is_langgraph
from pausepoint.console.project.loader import Loader
from pausepoint.console.project.manifest import Sources, Target
from pausepoint.console.review.values import comparable
from pausepoint.engine.checkpoint.records import Write
from pausepoint.engine.constants import HANDLER, INPUT, MISSING, NS_SEPARATOR, ROOT, START
from pausepoint.storage.codec import decode

__all__ = ["decode", "instance", "load_graph", "run_step"]

_WRAPPERS = (Enum, str, int, float, bytes, list, dict, tuple)


def load_graph(target: str, config: Mapping[str, Any] | None = None) -> Any:
    """The graph that `--graph target` names. A factory is given `config`."""
    sources = Sources((Target.parse(target, Path.cwd()),))
    graphs, failures = Loader(sources, {"configurable": dict(config or {})}).load()
    for failure in failures.values():
        raise failure
    return graphs[0].graph


def instance(
    module: str, name: str, fields: dict[str, Any] | None = None, value: Any = MISSING
) -> Any:
    """A recorded object. Its module must have been imported by the graph."""
    if module.partition(".")[0] in ("langchain_core", "pydantic"):
        importlib.import_module(module)
    kind: Any = reduce(getattr, name.split("."), sys.modules[module])
    if not isinstance(kind, type):
        raise TypeError(f"{module}.{name} is not a class.")
    return _made(kind, fields or {}, value)


def _made(kind: Any, fields: dict[str, Any], value: Any) -> Any:
    if value is not MISSING:
        if not issubclass(kind, _WRAPPERS) and not hasattr(kind, "get_secret_value"):
            raise TypeError(f"Replace this {kind.__name__} by the code that makes one.")
        return kind(value)
    if hasattr(kind, "model_construct"):
        return kind.model_construct(**fields)
    if issubclass(kind, tuple):
        return tuple.__new__(kind, fields.values())
    made = object.__new__(kind)
    for field, part in fields.items():
        object.__setattr__(made, field, part)
    return made


def run_step(
    graph: Any,
    tasks: Sequence[str | tuple[str, Any]],
    state: Mapping[str, Any],
    *,
    subgraph: str = "",
    answers: Sequence[Any] = (),
    config: Mapping[str, Any] | None = None,
    context: Any = None,
) -> list[Any]:
    """Run nodes, each by its name or with the argument of its Send, and return what they wrote.

    The writes are pairs of a key and its value as JSON, sorted, and without generated ids. Nothing
    is stored, and no node runs after these.
    """
    graph = graph_at(graph, subgraph.replace("/", NS_SEPARATOR))
    api, saver, empty_store = _engine_of(graph)
    store = empty_store if graph.store is None else graph.store
    is_entrypoint = START in state or INPUT in state
    if is_entrypoint:  # An entrypoint is one node, and takes its input as it is.
        alone = graph.copy({"checkpointer": saver, "store": store})
        given = state.get(INPUT, state.get(START))
    else:
        builder = _with_only(graph.builder, tasks, api)
        given = state.get(ROOT, _past_reducers(builder, graph, state, api))
        alone = builder.compile(saver, store=store, interrupt_after="*")
    run_config = {"configurable": {**(config or {}), "thread_id": "test"}}

    async def run() -> list[Write]:
        writes: list[Write] = []
        for number, each in enumerate((given, *answers)):
            if number:  # Of several open questions, it is for the first.
                asked = (await alone.aget_state(run_config)).interrupts
                each = api.Command(resume={asked[0].id: each} if asked[1:] else each)
            async for chunk in alone.astream(
                each, run_config, context=context, stream_mode="updates"
            ):
                writes += _writes(chunk, tasks, is_value=is_entrypoint or ROOT in graph.channels)
        if asked := (await alone.aget_state(run_config)).interrupts:
            raise AssertionError(f"The step asks a question that has no answer: {asked[0].value!r}")
        return writes

    return comparable(asyncio.run(run()))


def _engine_of(graph: Any) -> tuple[Any, Any, Any]:
    """The module with an engine's `Command` and `Send`, and a saver and a store in memory."""
    if is_langgraph(graph):
        from langgraph.checkpoint.memory import InMemorySaver as LangGraphSaver
        from langgraph.store.memory import InMemoryStore as LangGraphStore

        return importlib.import_module("langgraph.types"), LangGraphSaver(), LangGraphStore()
    from pausepoint.engine.store.memory import InMemoryStore
    from pausepoint.storage import InMemorySaver

    return importlib.import_module("pausepoint.engine"), InMemorySaver(), InMemoryStore()


def _with_only(builder: Any, tasks: Sequence[str | tuple[str, Any]], api: Any) -> Any:
    """A builder that starts with the tasks, and has no edge after them."""
    alone = type(builder)(builder.state_schema, builder.context_schema)
    names = {task if isinstance(task, str) else task[0] for task in tasks}

    for name, spec in builder.nodes.items():
        node = spec.runnable if hasattr(spec, "runnable") else spec.action.source
        alone.add_node(name, node if name in names else _nothing, input_schema=spec.input_schema)
        if name in names and not hasattr(spec, "runnable"):
            alone.nodes[name] = alone.nodes[name]._replace(
                timeout=spec.timeout or builder.defaults.timeout,
                error_handler=spec.error_handler or builder.defaults.error_handler,
            )
    targets = [task if isinstance(task, str) else api.Send(*task) for task in tasks]
    return alone.add_conditional_edges(START, lambda _: targets)


def _past_reducers(builder: Any, graph: Any, state: Mapping[str, Any], api: Any) -> dict[str, Any]:
    """The input that gives the builder's graph exactly this state."""
    reduced = {key: each for key, each in graph.channels.items() if hasattr(each, "operator")}
    if hasattr(api, "Overwrite"):
        return {key: api.Overwrite(each) if key in reduced else each for key, each in state.items()}
    # LangGraph 1.0.0 has none. Only the step's writes are compared, so it needs no reducer.
    for key, channel in reduced.items():
        builder.channels[key] = type(channel)(channel.typ, lambda _, new: new)
    return dict(state)


def _nothing(_state: Any) -> None:
    """Stands for a node that a Command of the step may go to."""


def _writes(chunk: Mapping[str, Any], tasks: Sequence[Any], *, is_value: bool) -> list[Write]:
    """`is_value` says that the state is one value, and has no keys."""
    names = {task if isinstance(task, str) else task[0] for task in tasks}
    updates = [update for node, update in chunk.items() if node.removeprefix(HANDLER) in names]
    if is_value:
        return [(ROOT, update) for update in updates]
    each = (one for update in updates for one in (update if isinstance(update, list) else [update]))
    return [write for update in each if update for write in update.items()]
