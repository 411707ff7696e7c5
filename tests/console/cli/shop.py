"""A user's graphs, which the tests of the commands load with --graph."""

import operator
import os
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, TypedDict

from pydantic import SecretStr

from pausepoint.engine import START, StateGraph, get_stream_writer, interrupt


@dataclass
class Item:
    name: str
    price: float


class Order(TypedDict, total=False):
    note: str
    count: int
    items: list[Item]
    extra: Any
    token: SecretStr
    ran: Annotated[list[str], operator.add]


def chain(name, *, before=(), **nodes):
    builder = StateGraph(Order)
    builder.add_sequence(list(nodes.items()))
    builder.add_edge(START, next(iter(nodes)))
    return builder.compile(name=name, interrupt_before=list(before))


def pick(state):
    return {"items": [Item("lamp", 12.5)], "token": SecretStr("hunter2"), "ran": ["pick"]}


def pack(state):
    get_stream_writer()("taping the box")
    return {"ran": ["pack"]}


def ship(state):
    if Path("strike").exists():
        raise RuntimeError("the depot is \x1b[31mon strike")
    return {"ran": ["ship"], "extra": state.get("note")}


def ask_size(state):
    return {"count": interrupt("How many?", response_schema={"type": "integer", "minimum": 1})}


def ask_colour(state):
    return {"extra": interrupt("Which colour?")}


def ask_tools(state):
    calls = [{"name": "refund", "args": {"amount": 9}}, {"name": "mail", "args": {"to": "a"}}]
    allowed = [
        {"action_name": "refund", "allowed_decisions": ["approve", "edit", "reject"]},
        {"action_name": "mail", "allowed_decisions": ["approve", "reject"]},
    ]
    return {"extra": interrupt({"action_requests": calls, "review_configs": allowed})}


def confirm(state):
    price = int(Path("price").read_text())
    return {"extra": f"{interrupt({'price': price, 'note': state['note']})} for {price}"}


def chatter(state):
    print("printed \x1b[2J")
    os.write(1, b"written\n")
    sys.stdout.buffer.write(b"buffered\n")
    return {"ran": ["chatter"]}


def linger(state):
    print("lingering", flush=True)
    while not Path("go").exists():
        time.sleep(0.01)
    return {"ran": ["linger"]}


def keyed(state, config):
    return {"extra": config["configurable"]["api_key"][::-1]}


orders = chain("orders", before=["pack", "ship"], pick=pick, pack=pack, ship=ship)
nested = chain("nested", inner=chain("inner", before=["ship"], pack=pack, ship=ship))
tools = chain("tools", ask_tools=ask_tools)
priced = chain("priced", confirm=confirm)
noisy = chain("noisy", chatter=chatter)
slow = chain("slow", linger=linger, pack=pack)
secret = chain("secret", before=["keyed"], keyed=keyed)

survey = StateGraph(Order)
for node in (ask_size, ask_colour):
    survey.add_node(node)
    survey.add_edge(START, node.__name__)
