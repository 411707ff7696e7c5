"""The graphs of the backend contract, on whichever engine supplies the two names that they need."""

import operator
from typing import Annotated

from typing_extensions import TypedDict

REFUND = {"name": "refund", "args": {"order": "A-17", "amount": 120.5}}
TOOL_APPROVAL = {
    "action_requests": [REFUND],
    "review_configs": [
        {"action_name": "refund", "allowed_decisions": ["approve", "edit", "reject"]}
    ],
}


class Article(TypedDict, total=False):
    topic: str
    draft: str
    published: str
    ran: Annotated[list[str], operator.add]


class Asking(TypedDict, total=False):
    question: object
    answer: object


def contract_graphs(state_graph, interrupt, checkpointer=None):
    """The compiled graphs by name, given an engine's `StateGraph` and `interrupt`."""

    def draft(state):
        return {"draft": f"All about {state['topic']}.", "ran": ["draft"]}

    def review(state):
        if state["draft"] == "broken":
            raise ValueError("The draft is broken.")
        return {"ran": ["review"]}

    def publish(state):
        return {"published": state["draft"], "ran": ["publish"]}

    def ask(state):
        return {"answer": interrupt(state["question"])}

    def chain(state, *nodes):
        builder = state_graph(state).add_sequence(list(nodes))
        return builder.add_edge("__start__", nodes[0].__name__)

    nested = state_graph(Asking).add_node("inner", chain(Asking, ask).compile())
    return {
        "editorial": chain(Article, draft, review, publish).compile(
            checkpointer, interrupt_before=["review"], name="editorial"
        ),
        "asking": chain(Asking, ask).compile(checkpointer, name="asking"),
        "nested": nested.add_edge("__start__", "inner").compile(checkpointer, name="nested"),
    }
