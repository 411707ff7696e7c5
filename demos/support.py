"""A support agent that refunds orders. Its model is a script; its tools wait for approval.

`graph` stops at a breakpoint before the tools. The others ask with `interrupt()`, each in one of
the conventions of `approvals.py`. This demo needs the `agents` extra.
"""

import re
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, trim_messages
from langchain_core.tools import tool

from pausepoint.demos import approvals
from pausepoint.demos.script import Script
from pausepoint.engine import CompiledStateGraph
from pausepoint.engine.agents.react import create_react_agent
from pausepoint.engine.agents.tools import ToolNode

ORDERS = {
    "A-17": ("desk lamp", 120.5, "jo@example.com"),
    "B-42": ("pair of boots", 89.0, "ravi@example.com"),
    "C-08": ("kettle", 34.9, "mei@example.com"),
    "D-23": ("rain jacket", 149.0, "sam@example.com"),
}


@tool
def refund(order_id: str, amount: float) -> str:
    """Refund an order, in whole or in part."""
    if order_id not in ORDERS:
        return f"There is no order {order_id}, so nothing was refunded."
    item, paid, _ = ORDERS[order_id]
    if not 0 < amount <= paid:
        return f"A refund must be above 0 and at most {paid:.2f}, so nothing was refunded."
    return f"Refunded {amount:.2f} of {paid:.2f} for the {item}."


@tool
def send_email(to: str, body: str) -> str:
    """Write to a customer."""
    return f"Queued {len(body.split())} words for {to}."


class ScriptedModel(Script):
    """Refunds the order that the customer names, then reports what the tools said."""

    def reply(self, messages: list[BaseMessage]) -> AIMessage:
        return _reply(messages)


def _reply(messages: list[BaseMessage]) -> AIMessage:
    turn = max(at for at, message in enumerate(messages) if isinstance(message, HumanMessage))
    if results := [message.text for message in messages[turn:] if message.type == "tool"]:
        return AIMessage(" ".join(results))
    named = re.search(r"[A-Z]-\d+", messages[turn].text.upper())
    if not named or named[0] not in ORDERS:
        return AIMessage(f"Which order is this about? I can see {', '.join(ORDERS)}.")
    item, paid, address = ORDERS[named[0]]
    calls: dict[str, dict[str, Any]] = {
        "refund": {"order_id": named[0], "amount": paid},
        "send_email": {"to": address, "body": f"We are sorry about your {item}."},
    }
    return AIMessage(
        f"I will refund the {item} and apologise.",
        tool_calls=[
            {"name": name, "args": args, "id": f"{name}-{messages[turn].id}"}
            for name, args in calls.items()
        ],
    )


def recent_messages(state: dict[str, Any]) -> dict[str, Any]:
    """Show the model the last 20 messages. The state keeps them all."""
    recent = trim_messages(state["messages"], max_tokens=20, token_counter=len, start_on="human")
    return {"llm_input_messages": recent}


def _agent(name: str, wrap_tool_call: Any = None, **options: Any) -> CompiledStateGraph:
    tools = ToolNode([refund, send_email], wrap_tool_call=wrap_tool_call)
    return create_react_agent(ScriptedModel(), tools, name=name, **options)


graph = _agent("support", pre_model_hook=recent_messages, interrupt_before=["tools"])
batched = _agent("support-batched", post_model_hook=approvals.batched)
per_call = _agent("support-per-call", approvals.per_call)
agent_inbox = _agent("support-agent-inbox", approvals.agent_inbox)


def main() -> None:
    from pausepoint.storage import InMemorySaver

    app = graph.copy({"checkpointer": InMemorySaver()})
    config = {"configurable": {"thread_id": "refund"}}
    state = app.invoke({"messages": "The lamp in order A-17 arrived broken."}, config)
    for call in state["messages"][-1].tool_calls:
        print(f"Waiting for approval: {call['name']}({call['args']})")
    print("Approving.")
    print(app.invoke(None, config)["messages"][-1].text)


if __name__ == "__main__":
    main()
