"""A ready-made agent: a model that calls tools until it has an answer."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, make_dataclass
from functools import partial
from typing import Annotated, Any, Literal, NotRequired, get_type_hints

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AnyMessage, BaseMessage, SystemMessage, ToolMessage
from langchain_core.runnables import (
    Runnable,
    RunnableBinding,
    RunnableConfig,
    RunnableLambda,
    RunnableSequence,
)
from langchain_core.tools import BaseTool
from pydantic import BaseModel, create_model
from typing_extensions import TypedDict

from pausepoint.engine.agents.injection import key_of
from pausepoint.engine.agents.messages import add_messages
from pausepoint.engine.agents.routines import Call, Routine, RoutineNode, invoking
from pausepoint.engine.agents.tools import ToolNode
from pausepoint.engine.api.builder import StateGraph
from pausepoint.engine.api.compiled import CompiledStateGraph
from pausepoint.engine.channels.managed import RemainingSteps
from pausepoint.engine.constants import END
from pausepoint.engine.execution.run import current_scope
from pausepoint.engine.execution.runtime import get_runtime, injected, remaining_steps
from pausepoint.engine.primitives import Send
from pausepoint.engine.store.base import BaseStore
from pausepoint.engine.topology.actions import Action, never_blocks
from pausepoint.engine.topology.schema import with_attributes

_OUT_OF_STEPS = "Sorry, need more steps to process this request."


class AgentState(TypedDict):
    messages: Annotated[list[AnyMessage], add_messages]
    remaining_steps: NotRequired[RemainingSteps]


class _StructuredState(AgentState):
    structured_response: NotRequired[Any]


class _Model:
    """Gives the model for a step: a fixed one, or the one that the user's function picks."""

    def __init__(self, model: Any, tools: list[Any]) -> None:
        if isinstance(model, str):
            model = _by_name(model)
        if not isinstance(model, Runnable) and not callable(model):
            raise TypeError(f"The model is a chat model, its name or a function, not {model!r}.")
        self._model = _with_tools(model, tools) if isinstance(model, Runnable) else model

    def choose(self, state: Any) -> Routine[Any]:
        model = self._model
        if isinstance(model, Runnable):
            return model
        runtime = get_runtime()

        def blocking() -> Any:
            if inspect.iscoroutinefunction(model):
                raise RuntimeError("An async function picks this agent's model: use ainvoke.")
            return model(state, runtime)

        async def awaitable() -> Any:
            chosen = model(state, runtime)
            return await chosen if inspect.isawaitable(chosen) else chosen

        return (yield Call(blocking, awaitable))


@dataclass
class _CallModel(RoutineNode):
    model: _Model
    prompt: Any
    speaker: str | None

    def routine(self, value: Any, config: RunnableConfig) -> Routine[Any]:
        messages = key_of(value, "llm_input_messages") or key_of(value, "messages")
        if messages is None:
            raise ValueError("The agent has no `messages` to give its model.")
        _check_answered(messages)
        if isinstance(self.prompt, Runnable):
            state = with_attributes(value, {"messages": messages})
            messages = yield invoking(self.prompt, state, config)
        elif self.prompt is not None:
            messages = [self.prompt, *messages]
        reply = yield invoking((yield from self.model.choose(value)), messages, config)
        reply.name = self.speaker
        if getattr(reply, "tool_calls", None) and _steps_left(value) < 2:
            reply = AIMessage(_OUT_OF_STEPS, id=reply.id)
        return {"messages": [reply]}


@dataclass
class _Structure(RoutineNode):
    model: _Model
    response_format: Any

    def routine(self, value: Any, config: RunnableConfig) -> Routine[Any]:
        messages, schema = key_of(value, "messages"), self.response_format
        if isinstance(schema, tuple):
            messages, schema = [SystemMessage(schema[0]), *messages], schema[1]
        model = _chat_model((yield from self.model.choose(value)))
        while isinstance(model, RunnableBinding):
            model = model.bound
        response = yield invoking(model.with_structured_output(schema), messages, config)
        return {"structured_response": response}


def create_react_agent(
    model: Any,
    tools: Sequence[BaseTool | Callable[..., Any] | dict[str, Any]] | ToolNode,
    *,
    prompt: Any = None,
    response_format: Any = None,
    pre_model_hook: Any = None,
    post_model_hook: Any = None,
    state_schema: type | None = None,
    context_schema: type | None = None,
    checkpointer: Any = None,
    store: BaseStore | None = None,
    interrupt_before: list[str] | None = None,
    interrupt_after: list[str] | None = None,
    debug: bool = False,
    version: Literal["v1", "v2"] = "v2",
    name: str | None = None,
) -> CompiledStateGraph:
    """A graph that goes between the nodes `agent` and `tools` until the model calls no tool.

    With `version="v2"` each tool call is a task of its own; with `"v1"` one task runs them all.
    """
    if version not in ("v1", "v2"):
        raise ValueError(f"The version is 'v1' or 'v2', not {version!r}.")
    if post_model_hook is not None and version == "v1":
        raise ValueError("post_model_hook needs version='v2'.")
    structured = response_format is not None
    schema = state_schema or (_StructuredState if structured else AgentState)
    needed = {"messages", "structured_response"} if structured else {"messages"}
    if lacking := sorted(needed - get_type_hints(schema).keys()):
        raise ValueError(
            f"An agent's state needs the key {lacking[0]!r}: add it to {schema.__name__}."
        )

    # A dict describes a tool that the model's provider runs.
    hosted = [] if isinstance(tools, ToolNode) else [t for t in tools if isinstance(t, dict)]
    if not isinstance(tools, ToolNode):
        tools = ToolNode([tool for tool in tools if not isinstance(tool, dict)])
    own = list(tools.tools_by_name.values())
    direct = {tool.name for tool in own if tool.return_direct}
    chooser = _Model(model, [*own, *hosted])

    builder = StateGraph(schema, context_schema=context_schema)
    builder.add_node(
        "agent",
        _CallModel(chooser, _as_prompt(prompt), name),
        input_schema=schema if pre_model_hook is None else _with_model_input(schema),
    )
    if own:
        builder.add_node("tools", tools)
    first, last, finish = "agent", "agent", END
    if pre_model_hook is not None:
        first = "pre_model_hook"
        builder.add_node(first, pre_model_hook).add_edge(first, "agent")
    if post_model_hook is not None:
        last = "post_model_hook"
        builder.add_node(last, post_model_hook).add_edge("agent", last)
    if structured:
        finish = "generate_structured_response"
        builder.add_node(finish, _Structure(chooser, response_format))
    builder.set_entry_point(first)

    @never_blocks
    def after_model(state: Any) -> Any:
        reply, answers = _last_turn(key_of(state, "messages"))
        answered = {answer.tool_call_id for answer in answers}
        asked = getattr(reply, "tool_calls", ())
        calls = [call for call in asked if call["id"] not in answered]
        if answers and not calls and post_model_hook is not None:
            return first
        if not asked:
            return finish
        # If an edit answered every call, `tools` runs none, and leads back to the model.
        if version == "v1" or not calls:
            return "tools"
        return [Send("tools", tools.argument_for(call)) for call in calls]

    @never_blocks
    def after_tools(state: Any) -> str:
        reply, answers = _last_turn(key_of(state, "messages"))
        names = [answer.name for answer in answers]
        names += [call["name"] for call in getattr(reply, "tool_calls", ())]
        return first if direct.isdisjoint(names) else END

    if not own:
        builder.add_edge(last, finish)
    else:
        again = [] if post_model_hook is None else [first]
        builder.add_conditional_edges(last, after_model, [*again, "tools", finish])
        if direct:
            builder.add_conditional_edges("tools", after_tools, [first, END])
        else:
            builder.add_edge("tools", first)
    return builder.compile(
        checkpointer=checkpointer,
        store=store,
        interrupt_before=interrupt_before,
        interrupt_after=interrupt_after,
        debug=debug,
        name=name,
    )


def _steps_left(state: Any) -> int:
    """A state may declare `remaining_steps` as a plain key, which the caller sets."""
    given = key_of(state, "remaining_steps")
    return min(remaining_steps(), given) if type(given) is int else remaining_steps()


def _last_turn(messages: list[Any]) -> tuple[Any, list[ToolMessage]]:
    """The model's latest message, and the tools' answers since."""
    answers: list[ToolMessage] = []
    for message in reversed(messages):
        if isinstance(message, AIMessage):
            return message, answers
        if isinstance(message, ToolMessage):
            answers.append(message)
    return None, answers


def _check_answered(messages: list[Any]) -> None:
    """Look back to the model's last plain reply, since what came before that was checked then."""
    answered, waiting = set(), []
    for message in reversed(messages):
        kind = getattr(message, "type", None)
        if kind == "tool":
            answered.add(message.tool_call_id)
        elif kind == "ai":
            if not message.tool_calls:
                break
            for call in message.tool_calls:
                if call["id"] not in answered:
                    waiting.append(call)
    if waiting:
        calls = ", ".join(f"{call['name']} ({call['id']})" for call in waiting[:3])
        raise ValueError(
            f"The conversation has tool calls with no ToolMessage: {calls}. Providers refuse that. "
            "Resume the run so that they are made, or add a ToolMessage for each."
        )


def _as_prompt(prompt: Any) -> Any:
    if isinstance(prompt, str):
        return SystemMessage(prompt)
    if prompt is None or isinstance(prompt, BaseMessage | Runnable):
        return prompt
    if not callable(prompt):
        raise ValueError(
            f"A prompt is a text, a message, a function or a Runnable, not {prompt!r}."
        )
    if not (wanted := {*Action(prompt).injected} - {"config"}):
        return RunnableLambda(prompt, name="Prompt")

    def with_arguments(_: Any) -> Runnable[Any, Any]:
        """LangChain calls a runnable that is returned to it, and gives it the config."""
        return RunnableLambda(partial(prompt, **injected(wanted, current_scope("prompt"))))

    return RunnableLambda(with_arguments, name="Prompt")


def _with_model_input(schema: Any) -> Any:
    """The state, with the key in which `pre_model_hook` may hand the model other messages."""
    if issubclass(schema, BaseModel):
        return create_model("ModelInput", __base__=schema, llm_input_messages=(list[Any], []))
    if options := getattr(schema, "__dataclass_params__", None):
        key: Any = ("llm_input_messages", list[Any], field(default_factory=list, kw_only=True))
        return make_dataclass("ModelInput", [key], bases=(schema,), frozen=options.frozen)

    class ModelInput(schema):  # type: ignore[misc]
        llm_input_messages: list[Any]

    return ModelInput


def _by_name(name: str) -> Any:
    try:
        from langchain.chat_models import init_chat_model
    except ImportError:
        raise ImportError(
            f"Naming a model as {name!r} needs langchain: pip install langchain. "
            "Or pass the model itself."
        ) from None
    return init_chat_model(name)


def _chat_model(model: Any) -> Any:
    """The model in a chain such as `prompt | model`."""
    if isinstance(model, RunnableSequence):
        models = (s for s in model.steps if isinstance(s, RunnableBinding | BaseChatModel))
        return next(models, model)
    return model


def _with_tools(model: Any, tools: list[Any]) -> Any:
    inner = _chat_model(model)
    bound = inner.kwargs.get("tools") if isinstance(inner, RunnableBinding) else None
    if bound is None:
        return model.bind_tools(tools) if tools else model
    named = {key_of(key_of(tool, "function", tool), "name") for tool in bound}
    lacking = {tool.name for tool in tools if isinstance(tool, BaseTool)} - named
    if lacking or len(bound) != len(tools):
        raise ValueError(
            f"The model is bound to the tools {sorted(map(str, named))}, which are not the ones "
            "given to the agent. Pass the model without bind_tools(), or the same tools to both."
        )
    return model
