"""The graphs that the test server serves. Each node and tool notes in a file that it ran."""

import asyncio
import operator
import os
import uuid
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from deepagents import create_deep_agent
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.tools import tool
from langgraph.config import get_config, get_stream_writer
from langgraph.errors import NodeInterrupt
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode
from langgraph.types import Command, interrupt
from langgraph_runtime_inmem.ops import Runs
from typing_extensions import TypedDict

from tests.console.backends.graphs import contract_graphs


def look_for_runs_often():
    """The development server sleeps half a second between looks, which would be most of a test."""
    take_next = Runs.next

    async def sooner(wait, limit=1):
        await asyncio.sleep(0.02 if wait else 0)
        async for run in take_next(False, limit):
            yield run

    Runs.next = staticmethod(sooner)


look_for_runs_often()


def effects_file():
    return Path(os.environ["EFFECTS"], get_config()["configurable"]["thread_id"])


def did(what):
    with effects_file().open("a") as file:
        file.write(f"{what}\n")


class State(TypedDict, total=False):
    text: str
    amount: int
    log: Annotated[list[str], operator.add]


def tried():
    """Whether a node has run twice."""
    return len(effects_file().read_text().splitlines()) > 1


def step(name):
    def node(state):
        did(f"{name} {state.get('text', '')}".strip())
        return {"log": [name]}

    return node


def ask(name):
    def node(state):
        answer = interrupt({"question": f"{name}?", "amount": state.get("amount", 0)})
        did(f"{name} {state.get('amount', 0)} {answer}")
        return {"log": [name]}

    return node


def build(*paths, context=None, **nodes):
    builder = StateGraph(State, context_schema=context)
    for name in dict.fromkeys([*(name for path in paths for name in path.split()), *nodes]):
        builder.add_node(name, nodes.get(name) or step(name))
    for path in paths:
        for source, target in zip([START, *path.split()], path.split(), strict=False):
            builder.add_edge(source, target)
    return builder


def fragile(state):
    if state["text"] == "bad":
        raise ValueError("cannot parse")
    return step("parse")(state)


async def slow(state):
    did("slow")
    get_stream_writer()("working")
    await asyncio.sleep(600)


def limit(state):
    if state["amount"] > 100:
        raise NodeInterrupt("Over the limit")
    did(f"paid {state['amount']}")


def pay_live_price(state):
    """The test keeps the price in a file. With `text` set, the question also differs each time."""
    price = Path(os.environ["EFFECTS"], state["log"][0]).read_text()
    asked = {"price": price, "at": uuid.uuid4().hex if state.get("text") else ""}
    if interrupt(asked):
        did(f"paid {price}")


@dataclass
class Account:
    account: str = "none"


def charge(state, runtime):
    interrupt("Charge?")
    did(f"charge {runtime.context.account}")


stepwise = build("draft review publish").compile(interrupt_before=["review", "publish"])
plain = build("one two three").compile()
refunds = build("refund delete", refund=ask("refund"), delete=ask("delete")).compile()
parallel = build("left", "right", right=ask("right")).compile()
inner = build("prepare send", send=ask("send")).compile()
outer = build("child report", child=inner).compile()
gated = build("child", child=build("prepare send").compile(interrupt_before=["send"])).compile()
parser = build("parse", parse=fragile).compile()
sleeper = build("slow after", slow=slow).compile()
limited = build("pay", pay=limit).compile()
live = build("pay", pay=pay_live_price).compile()
beside = build("q", "child", q=ask("q"), child=stepwise).compile()
charging = build("charge", context=Account, charge=charge).compile()
jumping = build("jump", jump=lambda state: Command(goto="far"), far=None).compile(
    interrupt_before=["far"]
)
routed = build("check", small=None, large=None)
routed.add_conditional_edges("check", lambda state: "large" if state["amount"] > 100 else "small")
routed = routed.compile(interrupt_before=["small", "large"])
misrouted = build("check", small=None)
misrouted.add_conditional_edges("check", lambda s: "small" if s["amount"] or tried() else 1 / 0)
misrouted = misrouted.compile()


class ScriptedModel(BaseChatModel):
    """Proposes its calls, and then repeats their results."""

    calls: list[dict]

    @property
    def _llm_type(self):
        return "scripted"

    def bind_tools(self, tools, **options):
        return self

    def _generate(self, messages, stop=None, run_manager=None, **options):
        results = [str(each.content) for each in messages if each.type == "tool"]
        reply = AIMessage(" / ".join(results), tool_calls=[] if results else self.calls)
        reply.usage_metadata = {"input_tokens": 90, "output_tokens": 7, "total_tokens": 97}
        return ChatResult(generations=[ChatGeneration(message=reply)])


@tool
def refund(order: str, amount: int) -> str:
    """Refund an order."""
    did(f"refund {amount}")
    return f"refunded {amount}"


REFUND = {"name": "refund", "args": {"order": "A-17", "amount": 120}, "id": "call-1"}
WRITE = {"name": "write_file", "args": {"file_path": "/notes.md", "content": "Hi"}, "id": "call-2"}

support = create_agent(
    ScriptedModel(calls=[REFUND]), [refund], middleware=[HumanInTheLoopMiddleware({"refund": True})]
)
held_agent = create_agent(ScriptedModel(calls=[REFUND]), [refund], interrupt_before=["tools"])
deep = create_deep_agent(ScriptedModel(calls=[WRITE]), interrupt_on={"write_file": True})


@tool
def confirm(order: str) -> str:
    """Confirm an order."""
    did(f"confirm {order} {interrupt('Sure?')}")
    return "confirmed"


confirming = StateGraph(MessagesState).add_node(ToolNode([confirm, refund]))
confirming = confirming.add_edge(START, "tools").compile()

editorial, asking, nested = contract_graphs(StateGraph, interrupt).values()
