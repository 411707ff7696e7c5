"""A graph that a node calls gets its own result back, whenever and wherever it is called."""

import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from typing import TypedDict

import pytest

from pausepoint.engine import GraphMismatchError, QuestionChangedError, interrupt
from tests.engine.drivers import line, stored, thread

SQUARE = line(square=lambda state: {"count": state["count"] ** 2}).compile()


def square(number):
    return SQUARE.invoke({"count": number})["count"]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_graph_called_in_a_forked_process_is_a_run_of_its_own():
    def in_child(number):
        with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
            return pool.submit(square, number).result()

    builder = line(fan=lambda _: {"log": [in_child(2), in_child(3)]})
    graph = stored(builder, interrupt_before=["fan"])
    graph.invoke({}, thread())
    assert graph.invoke(None, thread())["log"] == [4, 9]


def calling(nodes, order, stop):
    inner = line(rate=nodes.does("rate", lambda state: {"text": f"of {state['text']}"})).compile()

    def rate(state):
        rated = {name: inner.invoke({"text": name})["text"] for name in order}
        stop(state)
        return {"value": rated}

    return line(rate=rate)


@pytest.mark.parametrize("durability", ["sync", "exit"])
def test_calls_that_come_in_another_order_keep_their_results(anywhere, nodes, durability):
    order = ["x", "y"]
    job = anywhere(calling(nodes, order, lambda _: interrupt("?"))).start(durability=durability)
    order.reverse()
    assert job.answer(1)["value"] == {"x": "of x", "y": "of y"}
    assert nodes.ran == ["rate", "rate"]


def test_an_answer_given_in_one_call_does_not_reach_a_call_with_other_input(job):
    live = ["A"]
    confirm = line(ask=lambda state: {"value": interrupt(f"Delete {state['text']}?")}).compile()
    job = job(
        line(a=lambda _: {"log": [*live, confirm.invoke({"text": live[0]})["value"]]})
    ).start()
    live[0] = "B"
    assert [each.value for each in job.answer("yes")["__interrupt__"]] == ["Delete B?"]
    assert job.answer("no")["log"] == ["B", "no"]


def test_a_call_whose_input_differs_each_time_goes_on_once_that_is_accepted(job, nodes):
    inner = line(ask=nodes.asks("ask"), more=nodes.asks("more")).compile()
    job = job(line(call=lambda _: inner.invoke({"text": os.urandom(4).hex()}))).start()
    job.answer(1, accept_changes=True)  # Nobody has seen it differ yet.
    with pytest.raises(QuestionChangedError, match="accept-changes"):
        job.answer(2)
    job.answer(3, accept_changes=True)
    assert job.answer(4)["log"] == ["ask=3", "more=4"]


@pytest.mark.parametrize("accepts", [False, True])
def test_a_finished_call_that_comes_with_other_input_fails_once(job, nodes, accepts):
    order = ["x"]
    job = job(calling(nodes, order, lambda _: interrupt("?"))).start()
    order[0] = "y"
    with pytest.raises(GraphMismatchError, match="Retry"):
        job.answer(1)
    assert nodes.ran == ["rate"]
    assert job.resume(accept_changes=accepts)["value"] == {"y": "of x" if accepts else "of y"}


def test_a_new_call_that_comes_before_a_paused_one_gets_its_own_result(job):
    order = ["x"]
    inner = line(
        a=lambda state: {"value": interrupt("?") if state["text"] == "x" else "unasked"}
    ).compile()
    job = job(
        line(a=lambda _: {"log": [inner.invoke({"text": t})["value"] for t in order]})
    ).start()
    order.insert(0, "y")
    assert job.answer("yes")["log"] == ["unasked", "yes"]


def test_what_is_stored_at_each_question_of_a_loop_in_a_subgraph_does_not_grow(job, nodes):
    builder = line(ask=nodes.asks("ask"))
    builder.add_conditional_edges("ask", lambda state: "ask" if len(state["log"]) < 9 else [])
    job = job(line(middle=line(inner=builder.compile()).compile())).start()
    for number in range(8):
        job.answer(number)
    with job.open_saver() as saver:
        (task,) = saver.get_tasks(saver.read(job.config))
    assert len(task.progress.questions) == 2
    assert job.answer(8)["log"] == [f"ask={number}" for number in range(9)]


def test_an_edit_that_changes_a_paused_graphs_input_has_it_wait_again(job, nodes):
    class Payment(TypedDict):
        amount: int

    inner = line(Payment, pay=nodes.does("pay", lambda _: None)).compile(interrupt_before=["pay"])
    job = job(line(call=lambda state: inner.invoke({"amount": state["count"]}))).start({"count": 9})
    job.edit({"count": 1}, at=job.config)
    job.resume()
    assert (nodes.ran, job.status) == ([], "paused")
