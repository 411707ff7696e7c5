"""Graphs that a node's own code calls, when that node starts again."""

import itertools
import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import pytest
from langchain_core.messages import HumanMessage
from langgraph.func import task
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import interrupt

from pausepoint.engine.errors import QuestionChangedError
from tests.console.backends.langgraph.apps import (
    answer,
    ask,
    build,
    on_both_databases,
    ran,
    start,
    status,
)

rating = build("rate", rate=lambda state: {"text": f"of {state['text']}"}).compile()


def rate(who):
    return rating.invoke({"text": who})["text"]


@on_both_databases
def test_graphs_that_are_called_in_another_order_get_their_own_results(app):
    order = ["x", "y"]

    def both(state):
        scores = {who: rate(who) for who in order}
        interrupt("Go?")
        ran.extend([scores, rate("z")])

    app.start(build("both", both=both).compile())
    order.reverse()
    answer(app.backend(), "Go?", True)
    assert ran == [{"x": "of x", "y": "of y"}, "of z"]


def test_a_paused_graph_that_is_called_with_other_input_goes_on_only_if_that_is_accepted(app):
    inner, clock = build("q", q=ask("q", 2)).compile(), itertools.count()
    node = lambda state: inner.invoke({"text": f"v{next(clock)}"})  # noqa: E731
    app.start(build("outer", outer=node).compile())
    backend = app.backend()
    # Only a difference that has been shown can be accepted.
    with pytest.raises(QuestionChangedError, match=r"'outer' now calls .*'text'.*--accept-changes"):
        answer(backend, "q 0?", "yes", accept_changes=True)
    assert (ran, [each.value for each in app.state().interrupts]) == (["q"], ["q 0?"])
    answer(backend, "q 0?", "yes", accept_changes=True)
    answer(backend, "q 1?", "sure")
    assert app.state().values["log"] == ["q:v0=yes,sure"]


@pytest.mark.parametrize(
    "message",
    [lambda: HumanMessage("Hi"), lambda: ("user", "Hi"), lambda: {"role": "user", "content": "Hi"}],
)
def test_the_ids_of_messages_and_keys_that_the_graph_lacks_are_no_other_input(app, message):
    inner = build("q", state=MessagesState, q=lambda state: ran.append(interrupt("q?"))).compile()
    clock = itertools.count()

    def outer(state):
        inner.invoke({"messages": [message()], "at": next(clock)})

    app.start(build("outer", outer=outer).compile())
    answer(app.backend(), "q?", "yes")
    assert ran == ["yes"]


@pytest.mark.parametrize("is_async", [False, True])
def test_a_graph_that_stores_nothing_runs_and_gets_its_answer(app, is_async):
    inner = build("a q", q=ask("q")).compile(checkpointer=False)

    async def outer(state):
        return await inner.ainvoke({})

    app.graph = build("outer", outer=outer if is_async else lambda _: inner.invoke({})).compile()
    backend = app.backend()
    start(backend, {})
    answer(backend, "q 0?", "yes")
    assert (app.state().values["log"], status(backend)) == (["a:", "q:=yes"], "done")


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_graph_that_is_called_in_a_forked_process_is_a_run_of_its_own(app):
    def fan(state):
        for who in "xy":
            with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
                ran.append(pool.submit(rate, who).result(30))

    backend = app.backend(build("a fan", fan=fan).compile())
    start(backend, {})
    assert ran == ["a", "of x", "of y"]
    assert {entry.ns for entry in backend.history("t")} == {""}


@on_both_databases
def test_each_node_shows_the_results_of_its_own_finished_tasks(app):
    def asking_after(*prices):
        def node(state):
            for price in prices:
                task(lambda price: price, name="quote")(price).result()
            interrupt("Pay?")

        return node

    builder = (
        StateGraph(dict).add_node("pay", asking_after(1, 2)).add_node("payer", asking_after(3))
    )
    app.start(builder.add_edge(START, "pay").add_edge(START, "payer").compile(), {})
    tasks = app.backend().get_state("t").tasks
    found = {each.node: [result for _, result in each.results] for each in tasks}
    assert found == {"pay": [1, 2], "payer": [3]}
