"""Small LangGraph apps, and a stand-in for the process that runs them."""

import operator
import sqlite3
from contextlib import ExitStack, closing
from typing import Annotated, TypedDict

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.tools import tool
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import START, StateGraph
from langgraph.types import interrupt

from pausepoint.console.backends.langgraph import LangGraphEngine
from pausepoint.console.backends.local import LocalBackend
from pausepoint.console.review import deciding
from pausepoint.console.review.requests import HEAD, Edit, Request, Skip, Start
from pausepoint.storage.langgraph import open_database
from tests.console.office import Graphs

on_both_databases = pytest.mark.parametrize("app", ["sqlite", "postgres"], indirect=True)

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

    @property
    def _llm_type(self):
        return "scripted"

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


def agent(mode="batched", tools=(refund, email), middleware=(), ungated=None, **options):
    gates = {"refund": True, "email": {"allowed_decisions": ["approve", "reject"]}}
    gates.pop(ungated, None)
    # The oldest langchain that is tested asks in batches, and takes no mode.
    approval = HumanInTheLoopMiddleware(
        gates, **{"interrupt_mode": mode} if mode != "batched" else {}
    )
    return create_agent(ScriptedModel(), tools, middleware=[approval, *middleware], **options)


class Turns(ScriptedModel):
    """Makes one call a turn, and then says that it is done."""

    calls: list

    def _generate(self, messages, stop=None, run_manager=None, **options):
        turn = sum(each.type == "ai" for each in messages)
        calls = [{"name": n, "args": a, "id": f"{n}-1"} for n, a in self.calls[turn : turn + 1]]
        reply = AIMessage("" if calls else "Done.", tool_calls=calls)
        return ChatResult(generations=[ChatGeneration(message=reply)])


WORK = [
    ("write_file", {"file_path": "/notes.md", "content": "Charged twice."}),
    ("refund", {"order": "A-17", "amount": 120}),
]


def deep_agent(delegates=False, **options):
    from deepagents import create_deep_agent

    own = {"tools": [refund], "interrupt_on": {"refund": True}}
    if not delegates:
        return create_deep_agent(Turns(calls=WORK), **own, **options)
    clerk = {"name": "clerk", "description": "Refunds", "system_prompt": "Refund.", **own}
    task = ("task", {"description": "Refund A-17", "subagent_type": "clerk"})
    return create_deep_agent(Turns(calls=[task]), subagents=[{**clerk, "model": Turns(calls=WORK)}])


REQUEST = {"messages": [("user", "Refund order A-17")]}


def at(thread_id="t", **configurable):
    return {"configurable": {"thread_id": thread_id, **configurable}}


class App(ExitStack):
    """The user's own process, with its own connection to its SQLite file or PostgreSQL database."""

    def __init__(self, path):
        super().__init__()
        self.path = path
        if "://" in str(path):
            from langgraph.checkpoint.postgres import PostgresSaver

            self.saver = self.enter_context(PostgresSaver.from_conn_string(path))
        else:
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
        return self.enter_context(open_database(str(self.path)))

    def backend(self, graph=None, reviewer="sam", **options):
        return backend_of(
            self.reader(), self.graph if graph is None else graph, reviewer=reviewer, **options
        )


def backend_of(reader, graph, store=None, **options):
    """`graph` may also be several by name or, for a backend without the code, False."""
    if hasattr(graph, "nodes"):
        name = getattr(graph, "name", "LangGraph")
        graph = {"app" if name == "LangGraph" else name: graph}
    source = Graphs(graph) if graph else None
    backend = LocalBackend(LangGraphEngine(reader, store), source, **options)
    backend.graphs()
    return backend


def finish(receipt):
    if receipt.run:
        assert receipt.run.wait(60)
        if receipt.run.error:
            raise receipt.run.error
    return receipt


def submit(backend, action, thread_id="t", note=None, **options):
    """Submit an action, or the one that a function makes of the thread's view."""
    view = backend.get_thread(thread_id)
    return backend.submit(
        view.request(action(view) if callable(action) else action, note, **options)
    )


def decide(backend, action, thread_id="t", note=None, **options):
    return finish(submit(backend, action, thread_id, note, **options))


def start(backend, given, thread_id="t", **options):
    return finish(backend.submit(Request(thread_id, Start(given, **options), None)))


def approve(backend, thread_id="t", question=None, **options):
    return decide(backend, lambda view: deciding.approval(view, question), thread_id, **options)


def reject(backend, reason, thread_id="t"):
    return decide(backend, lambda view: deciding.rejection(view, reason), thread_id, reason)


def answer(backend, question, value, thread_id="t", **options):
    view = backend.get_thread(thread_id)
    (asked,) = (each for each in view.open if each.value == question)
    action = deciding.answer(view, value, asked.id)._replace(**options)
    return finish(backend.submit(view.request(action)))


def edit(backend, thread_id="t", as_node=None, output=None, at=HEAD, **values):
    """Returns the preview."""
    typed = tuple(((key,), value) for key, value in values.items())
    action = Skip(as_node, output, typed, at) if as_node else Edit(typed, at)
    request = backend.get_thread(thread_id).request(action)
    preview = backend.preview(request)
    backend.submit(request)
    return preview


def edit_at(backend, path, value, at=HEAD):
    return decide(backend, Edit(((path, value),), at))


def status(backend, thread_id="t"):
    return backend.get_thread(thread_id).thread.status


def log(backend, thread_id=None):
    """Newest first."""
    return list(backend.decisions(thread_id, values=True))
