"""An agent with a scripted model and one tool, on Pausepoint, on langchain, and on nothing."""

from __future__ import annotations

import random
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, HumanMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.tools import tool

from benchmarks.peers import Bare, Pausepoint, Peer

Nest = Callable[[Any, Any, Any], Any]
"""Puts an agent inside another graph, given the library, the agent and the saver."""


def words(seed: int, size: int) -> str:
    return random.Random(seed).randbytes(size // 2).hex()


_TEXTS = [words(seed, 400) for seed in range(1000)]


def _text(number: int, size: int) -> str:
    return _TEXTS[number % len(_TEXTS)][:size]


@tool
def lookup(order: str) -> str:
    """Find an order."""
    return _text(int(order), 300)


class ScriptedModel(BaseChatModel):
    """Calls the tool `calls` times, one after another, for each thing that the user says."""

    calls: int

    @property
    def _llm_type(self) -> str:
        return "scripted"

    def bind_tools(self, tools: Any, **options: Any) -> Any:
        return self

    def _generate(self, messages: Any, stop: Any = None, run_manager: Any = None, **_: Any) -> Any:
        count = len(messages)
        usage = {"input_tokens": 90 * count, "output_tokens": 60, "total_tokens": 90 * count + 60}
        details = {"model_name": "scripted", "finish_reason": "stop"}
        content, calls = _text(count, 400), []
        if count % (2 * self.calls + 2) < 2 * self.calls:
            call = {"name": "lookup", "args": {"order": str(count)}, "id": f"call-{count}"}
            content, calls = "", [call]
        reply = AIMessage(
            content, tool_calls=calls, usage_metadata=usage, response_metadata=details
        )
        return ChatResult(generations=[ChatGeneration(message=reply)])


class BareAgent:
    """The same calls of the model and the tool, with no graph and nothing stored."""

    def __init__(self, model: ScriptedModel) -> None:
        self.model = model
        self.messages: list[Any] = []

    def invoke(self, given: Any, config: Any) -> Any:
        messages = self.messages
        if given is not None:
            messages += given["messages"]
            messages.append(self.model.invoke(messages))
        while calls := messages[-1].tool_calls:
            messages += [lookup.invoke(call) for call in calls]
            messages.append(self.model.invoke(messages))
        return {"messages": messages}


@contextmanager
def agent(lib: Peer, calls: int, with_approval: bool, nest: Nest | None) -> Iterator[Any]:
    model = ScriptedModel(calls=calls)
    if isinstance(lib, Bare):
        yield BareAgent(model)
        return
    if isinstance(lib, Pausepoint):
        create = lib.create_react_agent
    else:
        from langchain.agents import create_agent as create
    with lib.saver("sqlite") as saver:
        before = ["tools"] if with_approval else None
        if nest:
            yield nest(lib, create(model, [lookup]), saver)
        else:
            yield create(model, [lookup], checkpointer=saver, interrupt_before=before)


def converse(
    lib: Peer, watch: Any, turns: int, calls: int, with_approval: bool, nest: Nest | None = None
) -> Any:
    thread = {"configurable": {"thread_id": "chat"}, "recursion_limit": 10**6}
    with agent(lib, calls, with_approval, nest) as graph, watch():
        for turn in range(turns):
            result = graph.invoke({"messages": [HumanMessage(_text(turn, 120))]}, thread)
            if with_approval:
                result = graph.invoke(None, thread)
    return [message.content for message in result["messages"]]
