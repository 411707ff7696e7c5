"""A change made in place is kept if its node finished, and made once if its node starts again."""

import dataclasses
import sys
from types import SimpleNamespace

import pytest
from langchain_core.messages import AIMessage

from pausepoint.engine import InPlaceChangeError, MessagesState, interrupt
from tests.engine.drivers import asks, line, side_by_side

durabilities = pytest.mark.parametrize("durability", ["sync", "exit"])


def order(size=0):
    return {"value": {"total": 100, "lines": [{"n": n} for n in range(size)]}, "log": []}


def add_fee(state):
    state["value"]["total"] += 10


def ask(state):
    return {"log": [interrupt("?"), state["value"]["total"]]}


@durabilities
@pytest.mark.parametrize("earlier", [{}, {"first": lambda _: None}], ids=["first", "second"])
def test_a_change_before_a_question_is_made_once(anywhere, durability, earlier):
    job = anywhere(line(**earlier, charge=lambda state: add_fee(state) or ask(state)))
    job.start(order(), durability=durability)
    assert job.answer("yes", durability=durability)["log"] == ["yes", 110]


@durabilities
@pytest.mark.parametrize("key", ["value", "log"])
def test_a_finished_nodes_change_is_there_after_a_failure(job, nodes, durability, key):
    def card(state):
        return state["value"] if key == "value" else state["log"][0]

    def redact(state):
        card(state)["number"] = "****"
        return {"log": ["redacted"]}

    send = nodes.fails_once("send", lambda state: {"text": card(state)["number"]})
    job = job(line(redact=redact, send=send))
    with pytest.raises(ConnectionError):
        job.start({"value": {"number": "41"}, "log": [{"number": "41"}]}, durability=durability)
    assert job.resume(durability=durability)["text"] == "****"


def test_a_failed_nodes_change_is_not_repeated_by_the_retry(job, nodes):
    job = job(line(a=lambda _: None, charge=nodes.fails_once("charge", add_fee)))
    with pytest.raises(ConnectionError):
        job.start(order())
    assert job.resume()["value"]["total"] == 110


def test_a_large_value_is_changed_once_where_only_one_node_can_have_done_it(job):
    job = job(line(charge=lambda state: add_fee(state) or ask(state))).start(order(500))
    assert job.answer("yes")["log"] == ["yes", 110]


@pytest.mark.parametrize(
    ("builder", "size"),
    [(line(fee=add_fee, ask=ask), 500), (side_by_side(fee=add_fee, ask=ask), 0)],
    ids=["a large value", "parallel nodes"],
)
def test_a_change_that_either_node_may_have_made_waits_for_an_edit(job, builder, size):
    job = job(builder)
    with pytest.raises(InPlaceChangeError, match="'value'"):
        job.start(order(size))
    assert (job.status, job.state.values["value"]["total"]) == ("failed", 110)
    with job.unchanged(), pytest.raises(InPlaceChangeError, match="'value'"):
        job.answer("yes")
    job.edit({"value": job.state.values["value"]})
    assert job.answer("yes")["log"] == ["yes", 110]


def test_a_sibling_that_returns_what_it_changed_leaves_no_doubt(job):
    fee = lambda state: add_fee(state) or {"value": state["value"]}  # noqa: E731
    job = job(side_by_side(fee=fee, ask=lambda _: {"text": interrupt("?")})).start(order())
    assert job.answer("yes")["value"]["total"] == 110


def test_a_value_whose_class_gained_a_field_does_not_count_as_changed(job, monkeypatch):
    def deploy(*fields):
        made = dataclasses.make_dataclass("Line", fields)
        made.__module__ = "shop"
        monkeypatch.setitem(sys.modules, "shop", SimpleNamespace(Line=made))
        return made

    old = deploy("n")
    job = job(line(a=lambda _: None, ask=asks("?")), interrupt_before=["a"])
    job.start({"value": [old(n) for n in range(300)]})
    deploy("n", ("tax", int, 0))
    assert job.resume()["__interrupt__"][0].value == "?"


def test_ids_that_a_called_agent_gives_to_messages_do_not_count_as_a_change(job):
    agent = line(MessagesState, ask=lambda _: {"messages": interrupt("?")}).compile()
    call = lambda state: {"count": len(agent.invoke({"messages": state["log"]})["messages"])}  # noqa: E731
    job = job(line(a=lambda _: None, call=call)).start({"log": [AIMessage("") for _ in range(99)]})
    assert job.answer("yes")["count"] == 100
