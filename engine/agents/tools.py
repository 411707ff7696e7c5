"""The node that runs the tools that a model asked for."""

from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Any, Final, Literal

from langchain_core.messages import AIMessage, ToolCall, ToolMessage, convert_to_messages
from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import merge_configs
from langchain_core.tools import BaseTool, StructuredTool, Tool
from langchain_core.tools import tool as make_tool
from pydantic import ValidationError

from pausepoint.engine.agents import tool_errors
from pausepoint.engine.agents.injection import Injection, ToolCallRequest, ToolRuntime, key_of
from pausepoint.engine.agents.messages import REMOVE_ALL_MESSAGES
from pausepoint.engine.agents.routines import (
    Call,
    Routine,
    RoutineNode,
    afollow,
    follow,
    invoking,
    sync_only,
    together,
)
from pausepoint.engine.checkpoint.comparing import value_digest
from pausepoint.engine.errors import GraphBubbleUp, GraphInterrupt
from pausepoint.engine.execution.run import CURRENT_SCOPE, numbered_apart
from pausepoint.engine.execution.runtime import Runtime, runtime_of
from pausepoint.engine.primitives import Command
from pausepoint.engine.topology.actions import never_blocks

_SENT: Final = "tool_call_with_context"


class ToolNode(RoutineNode):
    """Runs those tool calls of the last `AIMessage` that have no result, all at the same time.

    Its input is a state, a list of messages, or a list of tool calls.
    """

    name: str

    def __init__(
        self,
        tools: Sequence[BaseTool | Callable[..., Any]],
        *,
        name: str = "tools",
        tags: list[str] | None = None,
        handle_tool_errors: tool_errors.Handling = tool_errors.report_bad_arguments,
        messages_key: str = "messages",
        wrap_tool_call: Callable[..., Any] | None = None,
        awrap_tool_call: Callable[..., Awaitable[Any]] | None = None,
    ) -> None:
        made = [tool if isinstance(tool, BaseTool) else make_tool(tool) for tool in tools]
        self.name = name
        self.tags = tags
        self.tools_by_name = {tool.name: tool for tool in made}
        self._injections = {tool.name: Injection(tool) for tool in made}
        self._caught, self._describe = tool_errors.handler(handle_tool_errors)
        self.messages_key = messages_key
        self._wrap = wrap_tool_call
        self._awrap = awrap_tool_call

    @staticmethod
    def argument_for(call: ToolCall) -> dict[str, Any]:
        """What to `Send` to this node to run one call. It reads the state itself, if it must."""
        return {"__type": _SENT, "tool_call": call}

    def _needs_state(self, call: ToolCall) -> bool:
        injection = self._injections.get(call["name"])
        return bool((injection and injection.needs_state) or self._wrap or self._awrap)

    def routine(self, value: Any, config: RunnableConfig) -> Routine[Any]:
        if self.tags:
            config = merge_configs(config, {"tags": self.tags})
        calls, state, as_list = self._read(value)
        if state is None and any(map(self._needs_state, calls.values())):
            scope = CURRENT_SCOPE.get()
            state = scope.run.position.state_for(scope.task) if scope else value
        results = yield from self._run_all(calls, state, config)

        def update(messages: list[Any]) -> Any:
            return messages if as_list else {self.messages_key: messages}

        if any(isinstance(result, Command) for result in results):
            return [each if isinstance(each, Command) else update([each]) for each in results]
        return update(results)

    def _read(self, value: Any) -> tuple[dict[int, ToolCall], Any, bool]:
        """The calls by place, the state if it came with them, and whether that is a bare list."""
        if isinstance(value, dict) and value.get("__type") == _SENT:
            state = value.get("state")
            return {0: value["tool_call"]}, state, isinstance(state, list)
        if isinstance(value, list) and value and key_of(value[-1], "type") == "tool_call":
            return dict(enumerate(value)), None, False
        answered = set()
        for message in reversed(_messages(value, self.messages_key)):
            if isinstance(message, AIMessage):
                listed = enumerate(message.tool_calls)
                calls = {place: call for place, call in listed if call["id"] not in answered}
                return calls, value, isinstance(value, list)
            if isinstance(answer_to := key_of(message, "tool_call_id"), str):
                answered.add(answer_to)
        raise ValueError(f"The node {self.name!r} found no AIMessage to take tool calls from.")

    def _run_all(
        self, calls: dict[int, ToolCall], state: Any, config: RunnableConfig
    ) -> Routine[list[Any]]:
        scope = CURRENT_SCOPE.get()
        run = runtime_of(scope) if scope else Runtime()
        # One call's question or error makes this node start again. The others must not act twice.
        finished = scope.task.track().memo if scope else {}
        tools = list(self.tools_by_name.values())
        keys = {place: f"tool:{place}:{call['id']}" for place, call in calls.items()}

        def request_for(call: ToolCall) -> ToolCallRequest:
            runtime = ToolRuntime(
                state=state,
                context=run.context,
                config=config,
                stream_writer=run.stream_writer,
                tool_call_id=call["id"],
                tools=tools,
                execution_info=run.execution_info,
                store=run.store,
            )
            return ToolCallRequest(call, self.tools_by_name.get(call["name"]), state, runtime)

        def once(place: int, call: ToolCall) -> Routine[Any]:
            key, asked = keys[place], [call["name"], call["args"]]
            if key not in finished or finished[key][0] != asked:
                with numbered_apart(key, place):
                    finished[key] = [asked, (yield from self._run(request_for(call), config))]

        if errors := (yield from together([once(*each) for each in calls.items()], config)):
            raise _foremost(errors)
        return [result for key in keys.values() for result in finished.pop(key)[1]]

    def _run(self, request: ToolCallRequest, config: RunnableConfig) -> Routine[list[Any]]:
        if self._wrap or self._awrap:
            result = yield from self._guarded(request, self._wrapped(request, config))
        else:
            result = yield from self._execute(request, config)
        results = result if isinstance(result, list) else [result]
        self._check(request.tool_call, results)
        return results

    def _wrapped(self, request: ToolCallRequest, config: RunnableConfig) -> Routine[Any]:
        def blocking() -> Any:
            if self._wrap is None:
                raise TypeError("This ToolNode has only awrap_tool_call: use ainvoke or astream.")
            return self._wrap(request, lambda changed: follow(self._execute(changed, config)))

        if (awrap := self._awrap) is None:
            return (yield sync_only(partial(_memo_key, request.tool_call, "wrapped:"), blocking))

        def awaitable() -> Awaitable[Any]:
            return awrap(request, lambda changed: afollow(self._execute(changed, config)))

        return (yield Call(blocking, awaitable))

    def _execute(self, request: ToolCallRequest, config: RunnableConfig) -> Routine[Any]:
        call = request.tool_call
        if request.tool is None:
            known = ", ".join(self.tools_by_name)
            return _failure(
                call, f"Error: no tool is named {call['name']!r}. The tools are: {known}."
            )
        return (yield from self._guarded(request, self._invoke(request.tool, request, config)))

    def _invoke(
        self, tool: BaseTool, request: ToolCallRequest, config: RunnableConfig
    ) -> Routine[Any]:
        call = request.tool_call
        known = tool is self.tools_by_name.get(tool.name)
        injection = self._injections[tool.name] if known else Injection(tool)
        arguments = injection.arguments(request)
        work = invoking(tool, {**call, "args": arguments, "type": "tool_call"}, config)
        try:
            return (
                yield work
                if _is_async(tool)
                else sync_only(partial(_memo_key, call), work.blocking)
            )
        except ValidationError as error:
            raise tool_errors.misfit(call, error, injection.names) from error

    def _guarded(self, request: ToolCallRequest, routine: Routine[Any]) -> Routine[Any]:
        try:
            return (yield from routine)
        except GraphBubbleUp:
            raise
        except self._caught as error:
            return _failure(request.tool_call, self._describe(error))

    def _check(self, call: ToolCall, results: list[Any]) -> None:
        """A model's provider refuses a conversation in which a call has no answer."""
        written: list[Any] = []
        for result in results:
            if isinstance(result, ToolMessage):
                written.append(result)
            elif not isinstance(result, Command):
                raise TypeError(
                    f"The tool {call['name']!r} gave a {type(result).__module__}."
                    f"{type(result).__name__}, not a ToolMessage or a pausepoint.engine.Command."
                )
            elif result.graph is not None or result.update is None:
                return
            else:
                update = result.update
                added = (
                    update if isinstance(update, list) else key_of(update, self.messages_key, [])
                )
                written += convert_to_messages(added if isinstance(added, list) else [added])
        answers = [each for each in written if key_of(each, "tool_call_id") == call["id"]]
        if answers and results[0] is not answers[0]:
            answers[0].name = answers[0].name or call["name"]
        if not answers and all(each.id != REMOVE_ALL_MESSAGES for each in written):
            raise ValueError(
                f"The tool {call['name']!r} left its call unanswered. Return Command(update="
                f"{{{self.messages_key!r}: [ToolMessage('Done', tool_call_id=...)]}})."
            )


@never_blocks
def tools_condition(state: Any, messages_key: str = "messages") -> Literal["tools", "__end__"]:
    """A router: to the node `tools` if the last message calls any, and otherwise to the end."""
    return "tools" if getattr(_messages(state, messages_key)[-1], "tool_calls", None) else "__end__"


def _messages(state: Any, key: str) -> list[Any]:
    messages: list[Any] = state if isinstance(state, list) else key_of(state, key)
    if not messages:
        raise ValueError(f"The state has no messages under {key!r} to look for tool calls in.")
    return messages


def _foremost(errors: list[BaseException]) -> BaseException:
    """The first real error, or else the questions of all the calls as one pause."""
    pauses = []
    for error in errors:
        if not isinstance(error, GraphInterrupt):
            return error
        pauses.append(error)
    return GraphInterrupt(
        [question for pause in pauses for question in pause.interrupts],
        [gate for pause in pauses for gate in pause.gates],
    )


def _is_async(tool: BaseTool) -> bool:
    if isinstance(tool, (StructuredTool, Tool)):
        return tool.coroutine is not None
    return type(tool)._arun is not BaseTool._arun or type(tool).ainvoke is not BaseTool.ainvoke


def _memo_key(call: ToolCall, wrapper: str = "") -> str:
    """A result that outlived a cancel is taken only for the same call with the same arguments."""
    return f"result:{wrapper}{call['id']}:{value_digest([call['name'], call['args']], '')}"


def _failure(call: ToolCall, text: str) -> ToolMessage:
    return ToolMessage(text, name=call["name"], tool_call_id=call["id"], status="error")
