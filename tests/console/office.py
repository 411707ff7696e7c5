"""Small graphs that record what they ran, and a backend over them."""

import operator
import threading
from typing import Annotated, Literal, TypedDict

from pydantic import BaseModel, Field

from pausepoint.console.backends.local import LocalBackend
from pausepoint.console.backends.native import NativeEngine
from pausepoint.console.backends.sources import LoadedGraph, LoadedGraphs
from pausepoint.console.review.deciding import approval
from pausepoint.engine import END, START, Send, StateGraph, interrupt
from pausepoint.storage import open_saver

REFUND = {"name": "refund", "args": {"order": "A-17", "amount": 120.5}}
EMAIL = {"name": "send_email", "args": {"to": "jo@example.com"}}
BATCHED = {
    "action_requests": [REFUND, EMAIL],
    "review_configs": [
        {"action_name": "refund", "allowed_decisions": ["approve", "edit", "reject", "respond"]},
        {"action_name": "send_email", "allowed_decisions": ["approve", "reject"]},
    ],
}
PER_CALL = {"type": "tool_approval", "tool_call_id": "1", **REFUND}
INBOX = [
    {
        "action_request": {"action": "refund", "args": REFUND["args"]},
        "config": {"allow_accept": True, "allow_edit": True, "allow_ignore": True},
    }
]


class Article(TypedDict, total=False):
    topic: str
    draft: str
    words: int
    notes: Annotated[list[str], operator.add]
    published: str


class Asking(TypedDict, total=False):
    question: object
    answer: object


class Ruling(BaseModel):
    decision: Literal["keep", "strike"]
    risk: int = Field(ge=1, le=5)


class Contract(TypedDict, total=False):
    clauses: list[str]
    clause: str
    rulings: Annotated[list[str], operator.add]


def config(thread_id):
    return {"configurable": {"thread_id": thread_id}}


def decide(backend, thread_id, action=approval, note=None, **options):
    """Submit an action, or the one that a function makes of the thread's view, and let it run."""
    view = backend.get_thread(thread_id)
    receipt = backend.submit(
        view.request(action(view) if callable(action) else action, note, **options)
    )
    assert receipt.run is None or receipt.run.wait(120)
    return receipt


class Graphs:
    """A source of graphs that are imported already. A compiled one was named by its author."""

    def __init__(self, graphs):
        self.graphs = graphs
        self._loaded = None

    def load(self, config=None):
        return self._loaded or self.reload()

    def changed_files(self):
        return []

    def reload(self):
        named = (
            LoadedGraph(name, hasattr(each, "invoke"), each) for name, each in self.graphs.items()
        )
        self._loaded = LoadedGraphs(tuple(named))
        return self._loaded


class Office:
    def __init__(self, location):
        self.location = str(location)
        self.saver = open_saver(self.location, create=True)
        self.ran = []
        self.in_review = lambda state: None
        """What the review node does besides, for a test to replace."""
        self.release = threading.Event()
        self.graphs = {}
        self.add("editorial", self._editorial(), interrupt_before=["review"])
        self.add("asking", self._asking())
        self.add("contract", self._contract())

    def add(self, name, builder, **options):
        self.graphs[name] = builder.compile(checkpointer=self.saver, name=name, **options)
        return self.graphs[name]

    def hold(self, thread_id, schema, values):
        """A thread that is paused with these values, in a graph of its own."""
        builder = StateGraph(schema).add_node("use", lambda state: self.ran.append(state))
        graph = self.add(thread_id, builder.add_edge(START, "use"), interrupt_before=["use"])
        graph.invoke(values, config(thread_id))

    def backend(self, reviewer="kim", graphs=None, **options):
        """With `graphs=False` it has no code."""
        source = None if graphs is False else Graphs(self.graphs if graphs is None else graphs)
        return LocalBackend(NativeEngine(self.saver), source, reviewer=reviewer, **options)

    def article(self, thread_id="article-1", topic="prices", **options):
        self.graphs["editorial"].invoke({"topic": topic}, config(thread_id), **options)
        self.ran.clear()

    def ask(self, question, thread_id="ask-1"):
        self.graphs["asking"].invoke({"question": question}, config(thread_id))

    def contract(self, *clauses, thread_id="lease"):
        self.graphs["contract"].invoke({"clauses": list(clauses)}, config(thread_id))

    def edit(self, thread_id="article-1", **values):
        graph = self.graphs[self.saver.get_thread(thread_id).graph]
        graph.update_state(config(thread_id), values, reviewer="sam")

    def values(self, thread_id="article-1"):
        return self.saver.get_tuple(config(thread_id)).checkpoint["channel_values"]

    def status(self, thread_id="article-1"):
        return self.saver.get_thread(thread_id).status

    def log(self, thread_id="article-1"):
        return [(each.reviewer, each.action) for each in self.saver.list_decisions(thread_id)][::-1]

    def close(self):
        self.release.set()
        self.saver.close()

    def _editorial(self):
        def draft(state):
            self.ran.append("draft")
            return {"draft": f"All about {state['topic']}.\nRead on.", "notes": ["drafted"]}

        def review(state):
            self.ran.append("review")
            self.in_review(state)
            return {"notes": ["reviewed"], "words": len(state["draft"].split())}

        def publish(state):
            self.ran.append("publish")
            return {"published": state["draft"]}

        builder = StateGraph(Article).add_sequence([draft, review, publish])
        return builder.add_edge(START, "draft").add_edge("publish", END)

    def _asking(self):
        def ask(state):
            return {"answer": interrupt(state["question"])}

        return StateGraph(Asking).add_node(ask).add_edge(START, "ask")

    def _contract(self):
        def judge(state):
            ruling = interrupt(f"Keep {state['clause']}?", response_schema=Ruling)
            return {"rulings": [f"{state['clause']}: {ruling.decision} {ruling.risk}"]}

        inner = StateGraph(Contract).add_node(judge).add_edge(START, "judge").compile()
        builder = StateGraph(Contract).add_node("check", inner)
        return builder.add_conditional_edges(
            START,
            lambda state: [Send("check", {"clause": each}) for each in state["clauses"]],
            ["check"],
        )
