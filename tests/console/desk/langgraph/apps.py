"""Small LangGraph apps, and a stand-in for the process that runs them."""

import operator
import sqlite3
from contextlib import ExitStack, closing
from typing import Annotated, TypedDict

from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.tools import tool
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import START, StateGraph
from langgraph.types import interrupt

from pausepoint.console.desk.desk import Desk
from pausepoint.storage.langgraph import open_file

ran = []
"""What the nodes and tools did, in order. A fixture empties it."""


class State(TypedDict, total=False):
    text: str
    log: Annotated[list[str], operator.add]


def step(name):
    def node(state):
        ran.append(name)
        return {"log": [f"{name}:{state.get('text', '')}"]}

    return node


def ask(name, questions=1):
    def node(state):
        ran.append(name)
        answers = [interrupt(f"{name} {number}?") for number in range(questions)]
        return {"log": [f"{name}:{state.get('text', '')}={','.join(map(str, answers))}"]}

    return node


def build(*paths, state=State, **nodes):
    """Each path is a chain of names from START. A name without a node is a plain step."""
    builder = StateGraph(state)
    for name in dict.fromkeys(name for path in paths for name in path.split()):
        builder.add_node(name, nodes.get(name) or step(name))
    for path in paths:
        for source, target in zip([START, *path.split()], path.split(), strict=False):
            builder.add_edge(source, target)
    return builder


def editorial():
    return build("draft review publish").compile(interrupt_before=["review", "publish"])


class ScriptedModel(BaseChatModel):
    """Proposes two tool calls, and then repeats their results."""

    _llm_type = "scripted"

    def bind_tools(self, tools, **options):
        return self

    def _generate(self, messages, stop=None, run_manager=None, **options):
        results = sorted(str(each.content) for each in messages if each.type == "tool")
        calls = [
            {"name": "refund", "args": {"order": "A-17", "amount": 120}, "id": "call-1"},
            {"name": "email", "args": {"to": "jo@example.com"}, "id": "call-2"},
        ]
        reply = AIMessage(" / ".join(results)) if results else AIMessage("", tool_calls=calls)
        return ChatResult(generations=[ChatGeneration(message=reply)])


@tool
def refund(order: str, amount: int) -> str:
    """Refund an order."""
    ran.append(f"refund {amount}")
    return f"refunded {amount}"


@tool
def email(to: str) -> str:
    """Send an email."""
    ran.append("email")
    return "sent"


def agent(mode="batched", tools=(refund, email), middleware=(), **options):
    gates = {"refund": True, "email": {"allowed_decisions": ["approve", "reject"]}}
    approval = HumanInTheLoopMiddleware(gates, interrupt_mode=mode)
    return create_agent(ScriptedModel(), tools, middleware=[approval, *middleware], **options)


REQUEST = {"messages": [("user", "Refund order A-17")]}


def at(thread_id="t", **configurable):
    return {"configurable": {"thread_id": thread_id, **configurable}}


class App(ExitStack):
    """The user's own process, with its own connection to the file."""

    def __init__(self, path):
        super().__init__()
        self.path = path
        connection = self.enter_context(closing(sqlite3.connect(path, check_same_thread=False)))
        self.saver = SqliteSaver(connection)
        self.saver.setup()
        self.graph = None

    def start(self, graph, given=None, thread_id="t", **options):
        self.graph = graph
        self.invoke({"text": "v1"} if given is None else given, thread_id, **options)

    def invoke(self, given, thread_id="t", configurable=(), **options):
        return self.bound.invoke(given, at(thread_id, **dict(configurable)), **options)

    @property
    def bound(self):
        return self.graph.copy({"checkpointer": self.saver})

    def state(self, thread_id="t"):
        return self.bound.get_state(at(thread_id), subgraphs=True)

    def rows(self):
        return list(self.saver.conn.iterdump())

    def reader(self):
        return self.enter_context(open_file(self.path))

    def desk(self, graph=None, reviewer="sam", **options):
        graph = graph or self.graph
        desk = Desk(self.reader(), lambda: {"app": graph}, reviewer=reviewer, **options)
        desk.graphs.load()
        return desk


def finish(run):
    assert run.wait(30)
    if run.error:
        raise run.error


def approve(desk, thread_id="t", **options):
    finish(desk.approve(desk.review(thread_id), **options))


def answer(desk, question, value, thread_id="t"):
    review = desk.review(thread_id)
    (asked,) = (each for each in review.open if each.value == question)
    finish(desk.answer(review, value, asked.id))


def edit(desk, thread_id="t", as_node=None, output=None, frame=None, **values):
    typed = {(key,): value for key, value in values.items()}
    plan = desk.plan_edit(desk.review(thread_id), typed, frame, as_node=as_node, output=output)
    desk.apply(plan)
    return plan


def status(desk, thread_id="t"):
    return desk.review(thread_id).thread.status
