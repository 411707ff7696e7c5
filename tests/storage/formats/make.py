"""Writes each kind of database with one of everything, for every later version to open.

Run `python -m tests.storage.formats.make` once for each new format version, and keep the old files.
"""

import collections
import dataclasses
import datetime
import decimal
import enum
import tempfile
import uuid
from pathlib import Path
from typing import Annotated, TypedDict
from zoneinfo import ZoneInfo

import pydantic
from langchain_core.messages import AIMessage, HumanMessage

from pausepoint.engine import START, Command, Overwrite, Send, StateGraph, add_messages, interrupt
from pausepoint.engine.checkpoint.team import ServedGraph
from pausepoint.engine.checkpoint.threads import QueuedRequest
from pausepoint.storage import open_saver
from pausepoint.storage.compact.backend import FORMAT_VERSION
from pausepoint.storage.store import store_of
from tests import servers
from tests.storage.formats import dumps
from tests.storage.savers import State, line, loop, thread


class Level(enum.Enum):
    HIGH = 2


@dataclasses.dataclass
class Parcel:
    weight: float
    level: Level


class Order(pydantic.BaseModel):
    lines: list[tuple[str, int]]


class Chat(TypedDict):
    messages: Annotated[list, add_messages]


VALUES = [
    *(None, True, -7, 2**80, 0.1, "日本 \ud800", b"\0", (1, "a"), {("e", 4)}, {1: "one"}),
    *(decimal.Decimal("1.10"), uuid.UUID(int=7), collections.deque([1], 3), Path("a/b")),
    datetime.datetime(2030, 10, 27, 1, 30, fold=1, tzinfo=ZoneInfo("Europe/Lisbon")),
    *(collections.Counter("aab"), Parcel(1.5, Level.HIGH), Order(lines=[("tea", 2)])),
]


RULES = """[[rule]]
name = "large refunds"
when = "graph:refunds value.amount>1000"
then = "ask"
approvals = 2
"""


def item(number):
    return f"Item {number}. " * 40


def gated(saver):
    return line(saver, ["b"], a=lambda s: {"log": ["a"]}, b=lambda s: {"log": ["b"]})


def counter(saver):
    return loop(saver, 50, lambda state, _: {"log": [item(len(state["log"]))]})


def chat(saver):
    call = {"name": "search", "args": {"for": "tea"}, "id": "call-1"}
    reply = AIMessage(item(1), id="2", tool_calls=[call])
    return line(saver, schema=Chat, reply=lambda state: {"messages": [reply]})


def askers(saver):
    inner = line(None, ask=lambda s: {"log": [interrupt(s["value"]), interrupt("sure?")]})
    builder = StateGraph(State)
    builder.add_node("ask", lambda state: {"log": inner.invoke(state)["log"]})
    builder.add_node("plain", lambda state: {"log": ["plain"]})
    sends = [Send("ask", {"value": "a?"}), Send("ask", {"value": "b?"}), Send("plain", {})]
    builder.add_conditional_edges(START, lambda _: sends)
    return builder.compile(checkpointer=saver)


def refunds(saver):
    builder = StateGraph(State)
    builder.add_node("pay", lambda state: {"log": ["paid"]})
    builder.add_edge(START, "pay")
    return builder.compile(checkpointer=saver, interrupt_before=["pay"], name="refunds")


def add_what_a_team_stores(saver):
    saver.team.set_rules(RULES, reviewer="kim")
    for name, amount in [("large", 1800.5), ("queued", 20)]:
        refunds(saver).invoke({"value": {"amount": amount}}, thread(name))
    refunds(saver).invoke(None, thread("large"), reviewer="kim")
    with saver.claim("queued") as session:
        queued = QueuedRequest({"kind": "resume"}, "sam", 1.0, "paused")
        record = session.thread._replace(status="queued", queued=queued)
        session.commit([session.prepare_thread(record)])
    with saver.team.serve("worker", [ServedGraph("refunds", record.shape, ("pay",))]):
        store_of(saver).put(("users", "sam"), "likes", {"drink": "tea"})


def make(location):
    with open_saver(location, create=True) as saver:
        gated(saver).invoke({"value": VALUES}, thread("values", metadata={"team": "sales"}))
        gated(saver).update_state(thread("values"), {"log": Overwrite(["A"])}, reviewer="sam")
        counter(saver).invoke({"log": []}, thread("long"))
        middle = list(counter(saver).get_state_history(thread("long")))[25]
        counter(saver).fork(middle.config, "fork", reviewer="sam")
        chat(saver).invoke({"messages": [HumanMessage(item(0), id="1")]}, thread("chat"))
        first = askers(saver).invoke({"log": []}, thread("questions"))["__interrupt__"][0]
        askers(saver).invoke(Command(resume={first.id: "yes"}), thread("questions"), reviewer="kim")
        gated(saver).invoke({"value": 1}, thread("rejected"))
        gated(saver).reject(thread("rejected"), "Too early.", reviewer="kim")
        add_what_a_team_stores(saver)


if __name__ == "__main__":
    # Stored classes are found by their module's name, which must be the one that tests import.
    from tests.storage.formats import make as module

    for kind in servers.STORED:
        target = dumps.file_of(kind, FORMAT_VERSION)
        assert not target.exists(), f"{target} is a record of the past: raise the format version"
        with tempfile.TemporaryDirectory() as folder:
            location = servers.location(kind, Path(folder))
            module.make(location)
            target.write_bytes(dumps.contents(kind, location))
