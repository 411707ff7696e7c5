"""The functional API: a workflow written as a function, whose `@task` calls are each done once."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable
from contextvars import copy_context
from dataclasses import dataclass
from datetime import timedelta
from functools import partial, update_wrapper
from typing import Any, Generic, ParamSpec, TypeVar, get_args, get_origin

from pausepoint.engine.api.builder import StateGraph
from pausepoint.engine.api.calls import uses_langchain
from pausepoint.engine.api.compiled import CompiledStateGraph
from pausepoint.engine.checkpoint.saver import Saver
from pausepoint.engine.constants import END, PREVIOUS, ROOT, START
from pausepoint.engine.errors import refuse_unsupported
from pausepoint.engine.execution.functions import TaskFunction, start_call
from pausepoint.engine.execution.run import current_scope
from pausepoint.engine.primitives import Command, TimeoutPolicy
from pausepoint.engine.store.base import BaseStore
from pausepoint.engine.topology.actions import Action, is_injected, name_of
from pausepoint.engine.topology.plan import EntrypointPlan
from pausepoint.engine.topology.retry import Retries, listed_policies
from pausepoint.engine.topology.spec import NodeSpec, Timeout, require_async

P = ParamSpec("P")
R = TypeVar("R")
S = TypeVar("S")


class _Task(Generic[P]):
    def __init__(self, function: TaskFunction) -> None:
        self._function = function
        update_wrapper(self, function.source)

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> Any:
        """Start the task, and return a future: await it in async code, else call `.result()`."""
        function = self._function
        scope = current_scope(function.name)
        if not (function.timeout and function.timeout.idle and uses_langchain()):
            return start_call(scope, function, args, kwargs)
        from pausepoint.engine.langchain.ambient import watch_activity

        watch_activity(variables := copy_context())
        return variables.run(start_call, scope, function, args, kwargs)


def task(
    function: Callable[P, Any] | None = None,
    *,
    name: str | None = None,
    retry_policy: Retries = None,
    cache_policy: None = None,
    timeout: float | timedelta | TimeoutPolicy | None = None,
) -> Any:
    """Make a function one that an entrypoint or a node calls once, however often it starts again.

    Its result is stored as soon as it returns, so it survives a pause, a failure and a kill.
    """
    refuse_unsupported(cache_policy=cache_policy)
    if function is None:
        return partial(task, name=name, retry_policy=retry_policy, timeout=timeout)
    action = Action(function)
    name, limit = name or action.name, Timeout.of(timeout)
    if limit:
        require_async(name, action)
    is_async = action.coroutine is not None
    retries = listed_policies(retry_policy)
    return _Task(TaskFunction(function, name, is_async, retries, limit, _fillable(function)))


def _fillable(function: Callable[..., Any]) -> dict[str, float]:
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:  # A built-in.
        return {}
    return {
        each.name: math.inf if each.kind is each.KEYWORD_ONLY else place
        for place, each in enumerate(parameters)
        if each.name == "previous" or (each.name != "error" and is_injected(each))
    }


@dataclass(frozen=True)
class entrypoint:
    """Make a function of one input into a graph, with `invoke`, `stream` and all the rest.

    It may also take `previous`, which is what its last call on the thread returned or saved.
    """

    checkpointer: Saver | bool | None = None
    store: BaseStore | None = None
    cache: None = None
    context_schema: Any = None
    cache_policy: None = None
    retry_policy: Retries = None
    timeout: float | timedelta | TimeoutPolicy | None = None

    @dataclass(frozen=True, kw_only=True)
    class final(Generic[R, S]):
        """Return `value` to the caller, and keep `save` as the next call's `previous`."""

        value: R
        save: S

    def __call__(self, function: Callable[..., Any]) -> CompiledStateGraph:
        refuse_unsupported(cache=self.cache, cache_policy=self.cache_policy)
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise NotImplementedError(
                "An entrypoint cannot be a generator. Stream with a `writer`."
            )
        if not inspect.signature(function).parameters:
            raise ValueError("An entrypoint needs a parameter for its input.")
        name, builder = name_of(function), StateGraph(Any, self.context_schema)
        builder.nodes[name] = NodeSpec(
            action=_as_node(function),
            input_schema=Any,
            retry_policy=listed_policies(self.retry_policy),
            timeout=Timeout.of(self.timeout),
        )
        plan = EntrypointPlan(builder.add_edge(START, name).add_edge(name, END))
        # The annotations only describe it: its input and its result pass as they are.
        hints = builder.nodes[name].action.hints
        plan.input_schema, result = hints.get("state", Any), hints.get("return", Any)
        is_final = get_origin(result) is entrypoint.final
        plan.output_schema = get_args(result)[0] if is_final else result
        return CompiledStateGraph(builder, plan, self.checkpointer, store=self.store)


def _as_node(function: Callable[..., Any]) -> Action:
    async def call_async(input: Any, **injected: Any) -> Any:
        return _as_writes(await function(input, **injected))

    action = Action(function)
    if "previous" in [*inspect.signature(function).parameters][1:]:
        action.injected += ("previous",)
    if action.coroutine is None:
        action.sync = lambda input, **injected: _as_writes(function(input, **injected))
    else:
        action.coroutine = call_async
    return action


def _as_writes(result: Any) -> Command[Any]:
    is_final = isinstance(result, entrypoint.final)
    value, saved = (result.value, result.save) if is_final else (result, result)
    return Command(update=[(ROOT, value), (PREVIOUS, saved)])
