"""The Review tab shows all that an approval sets going, and the values that it will get."""

from dataclasses import dataclass, field
from decimal import Decimal
from typing import TypedDict
from uuid import UUID

import pytest
from pydantic import BaseModel, Field, SecretStr

from pausepoint.console.cli import documents
from pausepoint.console.review.background import waiting_states
from pausepoint.engine import START, StateGraph, interrupt
from tests.console.office import Article, config
from tests.console.tui.person import console


class Topic(TypedDict):
    topic: str


def gated(office, node):
    builder = StateGraph(Article).add_node("write", lambda _: {"draft": f"Text to {node}."})
    builder.add_node(node, lambda _: office.ran.append(node))
    return builder.add_edge(START, "write").add_edge("write", node).compile(interrupt_before=[node])


def start(office, **nodes):
    builder = StateGraph(Topic)
    for name, node in nodes.items():
        builder.add_node(name, node).add_edge(START, name)
    graph = office.add("both", builder)
    graph.invoke({"topic": "tides"}, config("both"))
    return graph


async def test_each_of_two_parallel_breakpoints_is_shown_before_both_are_approved(office):
    graph = start(office, mail=gated(office, "send"), money=gated(office, "wire"))
    runs = "▶ mail › send", "▶ money › wire"
    assert [gate.nodes for gate in graph.get_pause(config("both")).breakpoints] == [
        ("send",),
        ("wire",),
    ]
    view = office.backend().get_thread("both")
    listed = documents.thread(view, view.head)["breakpoints"]
    assert [each["subgraph"] for each in listed] == [["mail"], ["money"]]
    async with console(office.backend(), (130, 40)) as person:
        await person.sees("Approving runs 2 nodes", *runs)
        await person.sees("Text to send.", "Text to wire.")
        await person.press("space", "a")
        await person.sees("Approve 1 run?", *runs, "draft Text to send.", "draft Text to wire.")
        await person.press("enter")
        await person.until(lambda: office.status("both") == "done")
    assert sorted(office.ran) == ["send", "wire"]


@pytest.mark.parametrize(
    ("options", "runs"),
    [
        ({"interrupt_after": ["check"]}, "inner"),
        ({"interrupt_after": ["check"], "checkpointer": False}, "inner"),
        ({"interrupt_before": ["check"], "checkpointer": False}, "inner › check"),
    ],
)
async def test_a_subgraph_with_nothing_pending_or_nothing_stored_is_approved(office, options, runs):
    inner = StateGraph(Topic).add_node("check", lambda _: None).add_edge(START, "check")
    builder = StateGraph(Topic).add_node("inner", inner.compile(**options))
    builder.add_node("pay", lambda _: office.ran.append("pay"))
    graph = office.add("outer", builder.add_edge(START, "inner").add_edge("inner", "pay"))
    graph.invoke({"topic": "tides"}, config("outer"))
    backend = office.backend()
    assert len(waiting_states(backend, backend.get_thread("outer"))) == (
        "checkpointer" not in options
    )
    async with console(backend, (130, 40)) as person:
        await person.sees(f"Approving runs 1 node ▶ {runs}", "inner › check · waiting")
        await person.press("a")
        await person.until(lambda: office.ran == ["pay"])


async def test_beside_a_question_a_breakpoint_is_passed_only_by_choice(office):
    graph = start(office, ask=lambda _: interrupt("Go?") and None, money=gated(office, "wire"))
    pause = graph.get_pause(config("both"))
    assert (pause.reason, [gate.nodes for gate in pause.breakpoints]) == ("before", [("wire",)])
    async with console(office.backend(), (130, 40)) as person:
        await person.sees("Go?", "▶ money › wire")
        await person.press("a", "enter", "y", "enter")
        await person.sees("Approving runs 1 node")
        assert office.ran == []
        await person.press("a")
        await person.until(lambda: office.ran == ["wire"])


class Payment(BaseModel):
    title: str
    amount: Decimal = Decimal("5000.50")
    to: list[str] = ["jo"]
    batch: int = Field(default_factory=lambda: 7)
    remark: str | None = None
    api_key: str = "hunter2"
    login: SecretStr = SecretStr("hunter2")
    database: str = "postgresql://ann:hunter2@db/x"
    options: dict[str, str] = {"password": "hunter2"}
    headers: list[tuple[str, str]] = [("Authorization", "hunter2")]
    token_limits: dict[str, int] = {"hunter2": 5}
    phrase: str = Field("hunter2", repr=False)
    password: int = 90210777
    secret: UUID = UUID(int=0x90210777)
    huge: int = 10**5000


@dataclass
class Parcel:
    title: str
    kilos: float = 2.5
    labels: list[str] = field(default_factory=list)


async def test_a_key_without_a_value_shows_the_default_that_the_node_gets(office):
    office.hold("pay", Payment, {"title": "Rent"})
    async with console(office.backend(), (130, 40)) as person:
        shown = "5000.50 (default)", "['jo'] (default)", "computed (default)"
        await person.sees(*shown, "empty: remark")
        await person.press("2")
        await person.sees(*shown)
        await person.press("a")
        await person.until(lambda: office.ran)
    assert office.ran[0].amount == Decimal("5000.50")


def test_a_default_is_listed_only_while_it_applies_and_a_secret_one_is_not_stored(office):
    office.hold("pay", Payment, {"title": "Rent"})
    office.hold("unset", Parcel, {"title": "Books"})
    office.hold("set", Parcel, {"title": "Books", "kilos": 1.0})
    reviews = [office.backend().get_thread(name) for name in ("unset", "set")]
    assert [documents.thread(r, r.head)["defaults"] for r in reviews] == [{"kilos": "2.5"}, {}]
    stored = repr(office.saver.get_thread("pay"))
    assert "hunter2" not in stored and "90210777" not in stored


def test_the_default_of_a_nodes_own_input_class_is_named_with_that_node(office):
    @dataclass
    class Heavy:
        kilos: float = 90.0

    builder = StateGraph(Parcel).add_node("lift", office.ran.append, input_schema=Heavy)
    graph = office.add("own", builder.add_edge(START, "lift"), interrupt_before=["lift"])
    graph.invoke({"title": "Books"}, config("own"))
    defaults = [
        each.default for each in office.backend().get_thread("own").head.channels if each.default
    ]
    assert defaults == ["2.5, but 90.0 for lift"]
