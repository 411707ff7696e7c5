"""Reports a run, and each task under it, to LangChain's callbacks as a chain."""

from __future__ import annotations

import inspect
import os
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from langchain_core.callbacks import AsyncCallbackManager, CallbackManager
from langchain_core.tracers.context import run_collector_var, tracing_v2_callback_var

from pausepoint.engine.constants import ROOT, Config
from pausepoint.engine.drivers.effects import Await, Driver, Steps, T
from pausepoint.engine.execution.observer import RunObserver
from pausepoint.engine.langchain.messages import MessageEvents
from pausepoint.engine.persistence.recorder import Recorder
from pausepoint.engine.superstep.context import RunContext
from pausepoint.engine.superstep.outputs import as_result
from pausepoint.engine.superstep.position import Position
from pausepoint.engine.superstep.task import Task

_TRACING_SWITCHES = ("LANGSMITH_TRACING", "LANGSMITH_TRACING_V2", "LANGCHAIN_TRACING_V2")


def is_traced(config: Config, above: Sequence[RunObserver] | None) -> bool:
    """`above` are the observers of the graph around a subgraph."""
    callbacks = config.get("callbacks") or []
    handlers = callbacks if isinstance(callbacks, list) else callbacks.handlers
    if any(not isinstance(handler, MessageEvents) for handler in handlers):
        return True
    if above is not None:
        return any(isinstance(observer, Tracer) for observer in above)
    if tracing_v2_callback_var.get() or run_collector_var.get():
        return True
    return any(os.environ.get(name, "").lower() == "true" for name in _TRACING_SWITCHES)


class Tracer(RunObserver):
    needs_driver = True
    _position: Position

    def __init__(self, context: RunContext) -> None:
        self._context = context
        self._chain: Any = None
        self._callbacks: dict[Task, Any] = {}

    def run_started(self, position: Position, recorder: Recorder | None, is_resumed: bool) -> None:
        self._position = position

    def callbacks_for(self, task: Task) -> Any:
        return self._callbacks.get(task)

    def around_run(
        self, input: Any, steps: Steps[T], output: Callable[[], Any], driver: Driver
    ) -> Steps[T]:
        config, thread_id = self._context.config, self._context.thread_id
        manager = (AsyncCallbackManager if driver.is_async else CallbackManager).configure(
            config.get("callbacks"),
            inheritable_tags=config["tags"],
            inheritable_metadata=config["metadata"]
            | ({"thread_id": thread_id} if thread_id else {}),
        )
        name = config.get("run_name") or self._context.graph.name
        started = manager.on_chain_start(None, input, run_id=config.get("run_id"), name=name)
        self._chain = yield from _resolved(started)
        result = yield from _reporting_errors(self._chain, steps)
        yield from _resolved(self._chain.on_chain_end(output()))
        return result

    def around_task(self, task: Task, steps: Steps[None]) -> Steps[None]:
        if task.node.only_passes_input:
            return (yield from steps)
        manager = self._chain.get_child(f"graph:step:{task.ref.step + 1}")
        manager.add_metadata(self._context.task_metadata(task))
        given = self._position.input_of(task)
        chain = yield from _resolved(manager.on_chain_start(None, given, name=task.node.name))
        self._callbacks[task] = chain.get_child()
        try:
            yield from _reporting_errors(chain, steps)
        finally:
            del self._callbacks[task]
        output = task.returned
        if task.subgraph_output is not None:
            output = as_result(self._context.plan, task.subgraph_output)
        elif self._context.plan.is_entrypoint:
            output = dict(task.writes).get(ROOT)
        yield from _reporting_end(chain, output)

    def around_call(
        self, call: partial[Any], config: Callable[[], Config], steps: Steps[T], driver: Driver
    ) -> Steps[T]:
        own = config()
        manager = (AsyncCallbackManager if driver.is_async else CallbackManager).configure(
            own["callbacks"], inheritable_metadata=own["metadata"]
        )
        given = inspect.signature(call.func).bind_partial(*call.args, **call.keywords).arguments
        name = own["metadata"]["langgraph_node"]
        chain = yield from _resolved(manager.on_chain_start(None, given, name=name))
        own["callbacks"] = chain.get_child()
        result = yield from _reporting_errors(chain, steps)
        yield from _reporting_end(chain, result)
        return result


def _reporting_end(chain: Any, output: Any) -> Steps[None]:
    for handler in chain.handlers:
        if hasattr(handler, "tap_output_iter"):
            list(handler.tap_output_iter(chain.run_id, iter([output])))
    yield from _resolved(chain.on_chain_end(output))


def _reporting_errors(chain: Any, steps: Steps[T]) -> Steps[T]:
    try:
        return (yield from steps)
    except GeneratorExit:
        raise
    except BaseException as error:
        yield from _resolved(chain.on_chain_error(error))
        raise


def _resolved(result: Any) -> Steps[Any]:
    """LangChain's sync and async managers differ only in whether their results are awaited."""
    return (yield Await(result)) if inspect.isawaitable(result) else result
