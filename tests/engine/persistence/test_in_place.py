"""A change made in place is kept if its node finished, and made once if its node starts again."""

import collections
import dataclasses
import sqlite3
import sys
import threading
import time
from contextlib import closing
from types import SimpleNamespace

import numpy
import pandas
import pydantic
import pytest
from langchain_core.messages import AIMessage

from pausepoint.engine import (
    START,
    Command,
    InPlaceChangeError,
    InvalidUpdateError,
    MessagesState,
    RetryPolicy,
    Send,
    StateGraph,
    interrupt,
)
from pausepoint.storage import InMemorySaver, SqliteSaver
from pausepoint.storage.codec import encode
from tests.engine.drivers import State, asks, line, side_by_side, stored

THREAD = {"configurable": {"thread_id": "t"}}
sizes = pytest.mark.parametrize("size", [0, 500])
durabilities = pytest.mark.parametrize("durability", ["sync", "exit"])


def order(size=0):
    return {"value": {"total": 100, "lines": [{"n": n} for n in range(size)]}, "log": []}


def add_fee(state):
    state["value"]["total"] += 10


def ask(state):
    return {"log": [interrupt("?"), state["value"]["total"]]}


@sizes
@durabilities
@pytest.mark.parametrize("earlier", [{}, {"first": lambda _: None}], ids=["first", "second"])
def test_a_change_before_a_question_is_made_once(anywhere, durability, earlier, size):
    job = anywhere(line(**earlier, charge=lambda state: add_fee(state) or ask(state)))
    job.start(order(size), durability=durability)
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


@durabilities
def test_a_retry_policy_undoes_the_change_of_a_failed_attempt(job, nodes, durability):
    charge = nodes.fails_once("charge", add_fee)
    builder = line(first=lambda _: None).add_node("charge", charge, retry_policy=RetryPolicy(0))
    job = job(builder.add_edge("first", "charge")).start(order(), durability=durability)
    assert job.state.values["value"]["total"] == 110


AT_ONCE = RetryPolicy(0, jitter=False)
with_and_without_saver = pytest.mark.parametrize("saver", [InMemorySaver, lambda: None])


def retried(node):
    builder = StateGraph(State).add_node("charge", node, retry_policy=AT_ONCE)
    return builder.add_edge(START, "charge")


def sent_to(node, arguments):
    builder = StateGraph(State).add_node("charge", node, retry_policy=AT_ONCE)
    return builder.add_conditional_edges(START, lambda _: [Send("charge", a) for a in arguments])


def test_a_retry_policy_undoes_the_change_without_a_checkpointer(run, nodes):
    graph = retried(nodes.fails_once("charge", add_fee)).compile()
    assert run(graph).invoke(order())["value"]["total"] == 110


@with_and_without_saver
def test_a_retry_policy_on_a_subgraph_makes_the_change_once(run, nodes, saver):
    inner = line(charge=nodes.fails_once("charge", add_fee)).compile()
    assert run(retried(inner).compile(saver())).invoke(order(), THREAD)["value"]["total"] == 110


@pytest.mark.parametrize("make", [lambda: numpy.zeros(1), collections.Counter])
def test_without_a_checkpointer_a_change_that_cannot_be_undone_fails_the_run(run, nodes, make):
    def count(state):
        state["value"][0] += 1

    with pytest.raises(InvalidUpdateError, match="changed 'value' in place"):
        run(retried(nodes.fails_once("count", count)).compile()).invoke({"value": make()})


@with_and_without_saver
@pytest.mark.parametrize("sends", [1, 3])
def test_a_retry_policy_undoes_a_change_to_a_sends_own_argument(run, saver, sends):
    failed, prices = set(), {"fee": 10}

    def charge(argument):
        argument["total"] += argument["prices"]["fee"]
        argument["notes"].append("fee")
        if argument["id"] not in failed:
            failed.add(argument["id"])
            raise ConnectionError
        return {"log": [(argument["total"], argument["notes"])]}

    arguments = [{"id": n, "total": 100, "notes": [], "prices": prices} for n in range(sends)]
    graph = sent_to(charge, arguments).compile(saver())
    assert run(graph).invoke({"log": []}, THREAD)["log"] == [(110, ["fee"])] * sends


def test_a_send_is_retried_though_an_earlier_one_changed_a_value_that_they_share(run):
    failed, cache = set(), []

    def work(argument):
        if argument["id"] not in failed:
            failed.add(argument["id"])
            raise ConnectionError
        argument["cache"].append(argument["id"])
        return {"log": [argument["id"]]}

    graph = sent_to(work, [{"id": n, "cache": cache} for n in range(3)]).compile()
    assert run(graph).invoke({"log": []}, {"max_concurrency": 1})["log"] == [0, 1, 2]


@with_and_without_saver
@pytest.mark.parametrize("beside", ["node", "send", "subgraph"])
def test_a_change_that_a_parallel_node_may_have_made_is_not_retried(run, nodes, saver, beside):
    charge, given = nodes.fails_once("charge", add_fee), order()
    if beside == "send":
        builder = sent_to(charge, [{"value": given["value"]} for _ in range(2)])
    elif beside == "node":
        builder = retried(charge).add_node("other", lambda _: None).add_edge(START, "other")
    else:
        builder = side_by_side(inner=retried(charge).compile(), other=lambda _: None)
    with pytest.raises(InvalidUpdateError, match="or a parallel node, changed") as refused:
        run(builder.compile(saver())).invoke(given, THREAD)
    assert isinstance(refused.value.__cause__, ConnectionError)


@with_and_without_saver
def test_a_parallel_node_that_changes_nothing_in_place_is_retried(run, nodes, saver):
    builder = retried(nodes.fails_once("charge", lambda _: {"text": "paid"}))
    builder.add_node("other", lambda _: {"log": ["other"]}).add_edge(START, "other")
    assert run(builder.compile(saver())).invoke(order(), THREAD)["text"] == "paid"


@pytest.mark.parametrize(
    "recovery", [{"retry_policy": RetryPolicy(0)}, {"error_handler": lambda state: None}]
)
def test_a_failed_attempt_that_cannot_be_undone_fails_the_run(job, nodes, recovery):
    def count(state):
        state["value"][0] += 1

    builder = line(first=lambda _: None)
    builder.add_node("count", nodes.fails_once("count", count), **recovery)
    job = job(builder.add_edge("first", "count"))
    with pytest.raises(InvalidUpdateError, match="changed 'value' in place") as refused:
        job.start({"value": numpy.zeros(1)})
    assert isinstance(refused.value.__cause__, ConnectionError)
    assert job.resume()["value"].tolist() == [1]


@sizes
@durabilities
def test_a_finished_nodes_change_is_kept_when_a_later_node_asks(job, durability, size):
    job = job(line(fee=add_fee, ask=ask)).start(order(size), durability=durability)
    assert job.answer("yes")["log"] == ["yes", 110]


class Card(pydantic.BaseModel, extra="allow"):
    number: str = "41"
    _seen: int = 0


class CheckedCard(pydantic.BaseModel, validate_assignment=True):
    number: str = "41"


@dataclasses.dataclass
class Note:
    number: str = "41"


@dataclasses.dataclass(slots=True)
class Slip:
    number: str = "41"


def blank(item):
    item.number = "**"


def attributes_of_a_note(alive=[]):  # noqa: B006
    """On Python 3.13 this dict leaves its values with the object, while that lives."""
    alive.append(Note(["41"]))
    return vars(alive[-1])


CHANGES = {
    "message": (lambda: AIMessage("41", id="a"), lambda item: setattr(item, "content", "**")),
    "empty part": (lambda: AIMessage("", id="a"), lambda item: item.additional_kwargs.update(a=1)),
    "model": (Card, blank),
    "extra field": (Card, lambda item: setattr(item, "owner", "ann")),
    "private field": (Card, lambda item: setattr(item, "_seen", 1)),
    "validated model": (CheckedCard, blank),
    "dataclass": (Note, blank),
    "slots": (Slip, blank),
    "vars": (attributes_of_a_note, lambda item: item["number"].clear()),
    "renamed key": (lambda: {"a": 1}, lambda item: item.update(b=item.pop("a"))),
    "list in a tuple": (lambda: ([1], [2]), lambda item: item[1].insert(0, item[0].pop())),
    "set": (lambda: {1}, lambda item: item.add(2)),
    "deque": (collections.deque, lambda item: item.append(1)),
    "array": (lambda: numpy.zeros(3), lambda item: item.fill(1)),
    "slice of times": (lambda: numpy.zeros((3, 4), "M8[s]")[:, ::2], lambda item: item.fill(1)),
    "array in place of a number": (lambda: [1], lambda item: item.__setitem__(0, numpy.ones(2))),
    "table": (lambda: pandas.DataFrame({"a": [1]}), lambda item: item.insert(1, "b", [2])),
}


@pytest.mark.parametrize("key", ["value", "log"])
@pytest.mark.parametrize("kind", CHANGES)
def test_a_change_deep_in_a_large_value_is_stored_before_the_next_node_starts(kind, key):
    """So a kill during that node loses nothing."""
    make, change = CHANGES[kind]
    found = []
    builder = line(
        wait=lambda _: {"log": [{"n": -1}]},
        change=lambda state: change(state[key][7]) or {"log": [{"n": -2}]},
        look=lambda _: found.append(graph.get_state(THREAD).values[key][7]),
    )
    graph = builder.compile(InMemorySaver())
    graph.invoke({key: [make() if n == 7 else {"n": n} for n in range(500)]}, THREAD)
    change(expected := make())
    assert encode(found) == encode([expected]) != encode([make()])


def test_an_equal_value_put_in_place_of_another_is_stored_by_the_end(job):
    builder = line(
        wait=lambda _: None, flag=lambda state: state["log"][0].update(n=False), end=lambda _: None
    )
    job = job(builder).start({"log": [{"n": n} for n in range(500)]})
    assert job.state.values["log"][0]["n"] is False


def test_a_message_that_replaced_an_equal_one_is_watched_in_its_place(job):
    builder = line(
        MessagesState,
        wait=lambda _: None,
        again=lambda state: {"messages": state["messages"][0].model_copy()},
        redact=lambda state: setattr(state["messages"][0], "content", "**"),
    )
    job = job(builder).start({"messages": [AIMessage("41") for _ in range(30)]})
    assert job.state.values["messages"][0].content == "**"


def test_a_callers_change_to_an_earlier_result_reaches_no_later_turn():
    def reply(state):
        for result in results:
            result["messages"][0].content = "changed during the turn"
        return {"messages": AIMessage("ok")}

    results, graph = [], line(MessagesState, reply=reply).compile(InMemorySaver())
    graph.invoke({"messages": [AIMessage("first") for _ in range(30)]}, THREAD)
    for _ in range(4):
        results[:] = [graph.invoke({"messages": "again"}, THREAD)]
        assert results[0]["messages"][0].content == "first"
    assert graph.get_state(THREAD).values["messages"][0].content == "first"


def test_a_change_that_cannot_be_undone_at_exit_waits_for_an_edit(job):
    job = job(line(ask=lambda state: state["value"].fill(1) or interrupt("?")))
    with pytest.raises(InPlaceChangeError, match="'value'"):
        job.start({"value": numpy.zeros(3)}, durability="exit")


@sizes
def test_a_change_that_either_parallel_node_may_have_made_waits_for_an_edit(job, size):
    job = job(side_by_side(fee=add_fee, ask=ask))
    with pytest.raises(InPlaceChangeError, match="'value'"):
        job.start(order(size))
    assert (job.status, job.state.values["value"]["total"]) == ("failed", 110)
    with job.unchanged(), pytest.raises(InPlaceChangeError, match="'value'"):
        job.answer("yes")
    job.edit({"value": job.state.values["value"]})
    assert job.answer("yes")["log"] == ["yes", 110]


def wait_for_a_stored_sibling(graph):
    while not any(task.result for task in graph.get_state(THREAD).tasks):
        time.sleep(0.001)


@pytest.mark.parametrize("by_command", [False, True])
def test_a_finished_siblings_change_that_a_kill_lost_waits_for_an_edit(tmp_path, by_command):
    path, copy = tmp_path / "live.sqlite", tmp_path / "killed.sqlite"

    def copy_as_a_kill_would_leave_it(_):
        wait_for_a_stored_sibling(graph)
        with closing(sqlite3.connect(path)) as live, closing(sqlite3.connect(copy)) as dead:
            live.backup(dead)

    fee = lambda state: add_fee(state) or {"log": ["fee"]}  # noqa: E731
    with SqliteSaver(path) as saver:
        graph = side_by_side(fee=fee, slow=copy_as_a_kill_would_leave_it).compile(saver)
        assert graph.invoke(order(), THREAD)["value"]["total"] == 110
    with SqliteSaver(copy) as saver:
        graph = side_by_side(fee=fee, slow=lambda _: None).compile(saver)
        with pytest.raises(InPlaceChangeError, match=r"'value'.*crash lost"):
            graph.invoke(None, THREAD)
        mended = {"value": {"total": 110}}
        if not by_command:
            graph.update_state(THREAD, mended)
        result = graph.invoke(Command(update=mended) if by_command else None, THREAD)
        assert result == {**mended, "log": ["fee"]}


def test_a_change_that_its_node_returns_after_a_sibling_was_stored_leaves_no_doubt():
    changed = threading.Event()

    def fee(state):
        add_fee(state)
        changed.set()
        wait_for_a_stored_sibling(graph)
        return {"value": state["value"]}

    note = lambda _: changed.wait(30) and {"log": ["noted"]}  # noqa: E731
    graph = stored(side_by_side(fee=fee, note=note, ask=lambda _: {"text": interrupt("?")}))
    graph.invoke(order(), THREAD)
    assert graph.invoke(Command(resume="yes"), THREAD)["value"]["total"] == 110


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
