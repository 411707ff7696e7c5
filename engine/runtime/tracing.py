"""LangChain inside nodes: inherited config, callbacks, streamed tokens and `astream_events`.

This is imported only where langchain-core is in use.
"""

from __future__ import annotations

import inspect
import os
import sys
from collections import UserDict
from collections.abc import AsyncIterator, Iterable, Iterator
from contextlib import aclosing
from typing import TYPE_CHECKING, Any
from uuid import UUID, uuid4

from pausepoint.engine.errors import missing_extra

try:
    from langchain_core.callbacks import AsyncCallbackManager, BaseCallbackHandler, CallbackManager
    from langchain_core.messages import BaseMessage
    from langchain_core.runnables import Runnable
    from langchain_core.runnables.config import var_child_runnable_config
except ImportError as error:
    raise missing_extra("Streaming messages and events", "agents") from error

from pausepoint.engine.checkpoint.records import Write
from pausepoint.engine.constants import NS_SEPARATOR, START
from pausepoint.engine.runtime.config import merge_configs
from pausepoint.engine.runtime.effects import Await, Driver, Steps, T
from pausepoint.engine.runtime.events import Sink
from pausepoint.engine.runtime.outputs import as_result
from pausepoint.engine.runtime.scope import CURRENT_TASK

if TYPE_CHECKING:
    from pausepoint.engine.graph.compiled import CompiledStateGraph
    from pausepoint.engine.runtime.run import Run
    from pausepoint.engine.runtime.task import Task

_TRACING_SWITCHES = ("LANGSMITH_TRACING", "LANGSMITH_TRACING_V2", "LANGCHAIN_TRACING_V2")


class _NodeConfig(UserDict[str, Any]):
    """The running node's config as LangChain finds it, built only if LangChain looks."""

    def __init__(self) -> None:
        pass

    @property
    def data(self) -> dict[str, Any]:  # type: ignore[override]
        task = CURRENT_TASK.get()
        return task.config if task else {}

    def copy(self) -> Any:
        return dict(self.data)


_NODE_CONFIG: Any = _NodeConfig()


def ambient_config() -> Any:
    """The config of the LangChain runnable or tool that is calling a graph, if one is."""
    config = var_child_runnable_config.get()
    return None if config is _NODE_CONFIG else config


def attach(run: Run) -> None:
    run.variables.run(var_child_runnable_config.set, _NODE_CONFIG)
    callbacks = run.config.get("callbacks") or []
    handlers = callbacks if isinstance(callbacks, list) else callbacks.handlers
    if run.outer is None:
        is_traced = any(os.environ.get(name, "").lower() == "true" for name in _TRACING_SWITCHES)
        blocks = sys.modules.get("langchain_core.tracers.context")
        if blocks and (blocks.tracing_v2_callback_var.get() or blocks.run_collector_var.get()):
            is_traced = True
    else:
        is_traced = run.outer.tracer is not None
    if is_traced or any(not isinstance(handler, Messages) for handler in handlers):
        run.tracer = Tracer(run)
    if run.sink is not None and "messages" in run.sink.modes:
        run.sink.messages = Messages(run.sink, run.ns)
        run.config = merge_configs(run.config, {"callbacks": [run.sink.messages]})


def _resolved(result: Any) -> Steps[Any]:
    """LangChain's sync and async managers differ only in whether their results are awaited."""
    return (yield Await(result)) if inspect.isawaitable(result) else result


class Tracer:
    """Reports the run, and each task under it, to LangChain's callbacks as a chain."""

    def __init__(self, run: Run) -> None:
        self.run = run
        self.span: Any = None

    def around_run(self, input: Any, steps: Steps[T], driver: Driver) -> Steps[T]:
        run, config = self.run, self.run.config
        manager = (AsyncCallbackManager if driver.is_async else CallbackManager).configure(
            config.get("callbacks"),
            inheritable_tags=config["tags"],
            inheritable_metadata=config["metadata"]
            | ({"thread_id": run.thread_id} if run.thread_id else {}),
        )
        name = config.get("run_name") or run.graph.name
        started = manager.on_chain_start(None, input, run_id=config.get("run_id"), name=name)
        self.span = yield from _resolved(started)
        result = yield from self._watch(self.span, steps)
        output = run.latest.select(run.output_keys) if run.latest else None
        yield from _resolved(self.span.on_chain_end(output))
        return result

    def around_task(self, task: Task, steps: Steps[None]) -> Steps[None]:
        if task.node.name == START and not task.node.routers:
            return (yield from steps)
        manager = self.span.get_child(f"graph:step:{task.mark.step + 1}")
        manager.add_metadata(task.metadata)
        given = self.run.frame.stored[START] if task.node.name == START else task.input()
        span = yield from _resolved(manager.on_chain_start(None, given, name=task.node.name))
        task.callbacks = span.get_child()
        yield from self._watch(span, steps)
        output = task.output if task.shown is None else as_result(self.run.plan, task.shown)
        for handler in span.handlers:
            if hasattr(handler, "tap_output_iter"):
                list(handler.tap_output_iter(span.run_id, iter([output])))
        yield from _resolved(span.on_chain_end(output))

    def _watch(self, span: Any, steps: Steps[T]) -> Steps[T]:
        try:
            return (yield from steps)
        except GeneratorExit:
            raise
        except BaseException as error:
            yield from _resolved(span.on_chain_error(error))
            raise


class Messages(BaseCallbackHandler):
    """Feeds the `messages` stream: models' tokens, and each new message that a node returns."""

    run_inline = True

    def __init__(self, sink: Sink, ns: str) -> None:
        self.sink, self.ns = sink, ns
        self.calls: dict[UUID, tuple[str, dict[str, Any]]] = {}
        self.seen: set[str] = set()
        self.read: dict[str, tuple[int, Any]] = {}

    # A model streams its tokens only to a handler that has these two methods.
    def tap_output_iter(self, run_id: UUID, output: Iterator[T]) -> Iterator[T]:
        return output

    def tap_output_aiter(self, run_id: UUID, output: AsyncIterator[T]) -> AsyncIterator[T]:
        return output

    def on_chat_model_start(self, serialized: Any, messages: Any, **call: Any) -> None:
        metadata, tags = call.get("metadata") or {}, call.get("tags") or []
        if "langgraph_checkpoint_ns" in metadata and "nostream" not in tags:
            ns = metadata["langgraph_checkpoint_ns"].rpartition(NS_SEPARATOR)[0]
            if self.sink.subgraphs or ns == self.ns:
                own = [tag for tag in tags if not tag.startswith(("seq:step", "graph:step"))]
                self.calls[call["run_id"]] = ns, {**metadata, "tags": own} if own else metadata

    def on_llm_new_token(self, token: Any, **call: Any) -> None:
        message = getattr(call.get("chunk"), "message", None)
        if message is not None and call["run_id"] in self.calls:
            self._put(message, *self.calls[call["run_id"]])

    def on_llm_end(self, response: Any, **call: Any) -> None:
        if (origin := self.calls.pop(call["run_id"], None)) and response.generations[:1]:
            for generation in response.generations[0][:1]:
                if (
                    message := getattr(generation, "message", None)
                ) and message.id not in self.seen:
                    self._put(message, *origin)

    def on_llm_error(self, error: BaseException, **call: Any) -> None:
        self.calls.pop(call["run_id"], None)

    def node_wrote(self, task: Task, writes: Iterable[Write]) -> None:
        new = [m for m in _messages_in(value for _, value in writes) if m.id not in self.seen]
        if any(message.id for message in new):
            held = [self._unread(*item) for item in task.run.frame.state.values.items()]
            self.seen.update(message.id for message in _messages_in(held) if message.id)
        for message in new:
            if message.id not in self.seen:
                self._put(message, task.run.ns, task.metadata)

    def _unread(self, key: str, value: Any) -> Any:
        """A long conversation is not read through at every step, only its new end."""
        if type(value) is not list or not value:
            return value
        count, last = self.read.get(key, (0, None))
        self.read[key] = len(value), value[-1]
        return value[count:] if 0 < count <= len(value) and value[count - 1] is last else value

    def _put(self, message: BaseMessage, ns: str, metadata: dict[str, Any]) -> None:
        message.id = message.id or str(uuid4())
        self.seen.add(message.id)
        self.sink.put(ns, "messages", (message, metadata))


def _messages_in(values: Iterable[Any]) -> Iterator[BaseMessage]:
    for value in values:
        if isinstance(value, dict):
            yield from _messages_in(each for each in value.values() if not isinstance(each, dict))
        items = value if isinstance(value, list | tuple) else (value,)
        yield from (item for item in items if isinstance(item, BaseMessage))


class GraphRunnable(Runnable[Any, Any]):
    """A compiled graph as a LangChain runnable, which is where `astream_events` comes from."""

    def __init__(self, graph: CompiledStateGraph) -> None:
        self.graph = graph
        self.name = graph.name

    @property
    def InputType(self) -> Any:
        return self.graph.plan.input_schema

    @property
    def OutputType(self) -> Any:
        return self.graph.plan.output_schema

    def invoke(self, input: Any, config: Any = None, **options: Any) -> Any:
        return self.graph.invoke(input, config, **options)

    async def ainvoke(self, input: Any, config: Any = None, **options: Any) -> Any:
        return await self.graph.ainvoke(input, config, **options)

    def stream(self, input: Any, config: Any = None, **options: Any) -> Iterator[Any]:
        return self.graph.stream(input, config, **options)

    async def astream(self, input: Any, config: Any = None, **options: Any) -> AsyncIterator[Any]:
        async with aclosing(self.graph.astream(input, config, **options)) as events:
            async for event in events:
                yield event
