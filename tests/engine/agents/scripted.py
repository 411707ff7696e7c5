"""What the agent tests share: both engines under one set of names, and a scripted model."""

import asyncio
from types import SimpleNamespace

import pytest
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.runnables import RunnableLambda
from langgraph import graph, prebuilt, types

from pausepoint import engine
from pausepoint.engine.agents import injection

OURS = SimpleNamespace(
    StateGraph=engine.StateGraph,
    MessagesState=engine.MessagesState,
    Command=engine.Command,
    Send=engine.Send,
    ToolNode=engine.ToolNode,
    create_react_agent=engine.create_react_agent,
    InjectedState=injection.InjectedState,
    ToolRuntime=injection.ToolRuntime,
)
THEIRS = SimpleNamespace(
    **{
        name: next(getattr(home, name) for home in (graph, prebuilt, types) if hasattr(home, name))
        for name in vars(OURS)
    }
)
THREAD = {"configurable": {"thread_id": "t"}}

both_drivers = pytest.mark.parametrize(
    "run",
    [
        lambda app, *args, **options: app.invoke(*args, **options),
        lambda app, *args, **options: asyncio.run(app.ainvoke(*args, **options)),
    ],
    ids=["sync", "async"],
)


def calling(*calls, turn=0):
    tool_calls = [
        {"name": name, "args": args, "id": f"call-{turn}-{place}"}
        for place, (name, args) in enumerate(calls)
    ]
    return AIMessage("", tool_calls=tool_calls)


def outline(messages):
    """A conversation without its random ids and the wording of errors."""
    return [
        (
            message.type,
            message.name,
            "error" if getattr(message, "status", "") == "error" else message.content,
            getattr(message, "tool_call_id", None),
        )
        for message in messages
    ]


class Model(BaseChatModel):
    """Makes each turn's calls in order, then says "done". It keeps what it was shown."""

    turns: list = []  # noqa: RUF012
    shown: list = []  # noqa: RUF012

    @property
    def _llm_type(self):
        return "scripted"

    def bind_tools(self, tools, **options):
        return self.bind(tools=[t if isinstance(t, dict) else {"name": t.name} for t in tools])

    def with_structured_output(self, schema, **options):
        return RunnableLambda(lambda messages: {"of": schema, "from": outline(messages)})

    def _generate(self, messages, stop=None, run_manager=None, tools=()):
        turn = len(self.shown)
        self.shown.append((outline(messages), tools))
        reply = calling(*self.turns[turn], turn=turn) if self.turns[turn:] else AIMessage("done")
        return ChatResult(generations=[ChatGeneration(message=reply)])
