"""A `@task` that is called with other input when its node starts again."""

import asyncio
import itertools
import random
from contextlib import suppress

import numpy
import pandas
import pytest
from langchain_core.messages import AIMessage

from pausepoint.engine import (
    START,
    Command,
    GraphMismatchError,
    RetryPolicy,
    StateGraph,
    entrypoint,
    interrupt,
    task,
)
from pausepoint.engine.execution.arguments import Arguments
from pausepoint.engine.proposals.fingerprint import fingerprint
from pausepoint.storage import InMemorySaver
from tests.engine.drivers import State, line, stored, thread

THREAD, YES = thread(), Command(resume=True)


@pytest.mark.parametrize("inside", ["node", "called graph", "subgraph"])
@pytest.mark.parametrize("recovery", ["except", "handler", "policy"])
def test_a_refused_call_is_not_taken_for_one_that_failed(run, inside, recovery):
    paid, clock = [], itertools.count()
    by_card = task(lambda at: paid.append("card"), name="by_card")

    def pay(_):
        by_card(next(clock)).result()
        interrupt("Ship?")

    inner = line(pay=pay).compile()
    work = {"node": pay, "called graph": lambda state: inner.invoke(state), "subgraph": inner}[
        inside
    ]

    def careful(state):
        with suppress(Exception):
            return getattr(work, "invoke", work)(state)
        return paid.append("invoice")

    node, options = {
        "except": (careful, {}),
        "handler": (work, {"error_handler": lambda _: paid.append("invoice")}),
        "policy": (work, {"retry_policy": RetryPolicy(0, retry_on=Exception)}),
    }[recovery]
    graph = run(stored(StateGraph(State).add_node("pay", node, **options).add_edge(START, "pay")))
    graph.invoke({"text": ""}, THREAD)
    with pytest.raises(GraphMismatchError, match="other input"):
        graph.invoke(YES, THREAD)
    assert (paid, graph.get_thread(THREAD).status, next(clock)) == (["card"], "failed", 2)


def test_a_refusal_names_the_other_tasks_that_a_retry_may_run_again():
    note, charge = (task(lambda at: None, name=name) for name in ("note", "charge"))
    clock = itertools.count()

    @entrypoint(checkpointer=InMemorySaver())
    def order(_):
        at = next(clock)
        note(at).result(), charge(at).result()
        interrupt("Ship?")

    order.invoke(1, THREAD)
    with pytest.raises(GraphMismatchError, match=r"note\(\).*and also charge\(\)"):
        order.invoke(YES, THREAD)


def test_accepting_changes_does_not_give_new_work_the_result_of_old():
    invoices, sent = ["1", "2"], []
    send = task(lambda invoice: sent.append(invoice) or invoice, name="send")

    @entrypoint(checkpointer=InMemorySaver())
    def remind(_):
        results = [send(invoice).result() for invoice in invoices]
        return interrupt("Close?") and results

    remind.invoke(1, THREAD)
    invoices.insert(0, "3")
    with pytest.raises(GraphMismatchError, match="other input"):
        remind.invoke(YES, THREAD)
    with pytest.raises(GraphMismatchError, match="new work"):
        remind.invoke(None, THREAD, accept_changes=True)
    assert (remind.invoke(None, THREAD), sent) == (["3", "1", "2"], ["1", "2", "3"])


@pytest.mark.parametrize("kind", [list, numpy.array, pandas.Series, pandas.DataFrame])
def test_a_change_in_the_middle_of_a_large_input_is_noticed(kind):
    count = task(len, name="count")

    @entrypoint(checkpointer=InMemorySaver())
    def total(rows):
        return interrupt(count(kind(rows)).result())

    for name in "ab":
        total.invoke([0] * 2001, thread(name))
    assert total.invoke(YES, thread("a")) is True
    total.update_state(thread("b"), {"__input__": [0] * 1000 + [1] + [0] * 1000})
    with pytest.raises(GraphMismatchError, match="other input"):
        total.invoke(None, thread("b"))


def test_a_list_that_was_read_before_has_the_digest_of_one_that_is_read_afresh():
    numbers, known, digests = random.Random(1), Arguments(), set()
    items = [AIMessage(str(n), id=str(n), additional_kwargs={"n": 1}) for n in range(20)]
    changes = [
        lambda: None,
        lambda: items.append(AIMessage("more", id=str(len(items)), additional_kwargs={"n": 1})),
        lambda: numbers.choice(items).additional_kwargs.update(n=numbers.choice([1, 1.0, True, 2])),
        lambda: setattr(numbers.choice(items), "content", str(numbers.random())),
        lambda: items.insert(3, items.pop()),
    ]
    for _ in range(200):
        numbers.choice(changes)()
        given = [({"messages": items[: numbers.choice([18, None, None, None])]},), {}]
        shortened = known.shortened(given, [])
        assert shortened == Arguments().shortened(given, [])
        digests.add(repr(shortened))
    assert len(digests) > 100


def test_a_question_in_a_task_group_lets_the_tasks_outside_it_finish():
    charged, asked = [], asyncio.Event()

    @task
    async def ask():
        asked.set()
        return interrupt("Ship?")

    @task
    async def charge():
        charged.append("card")
        await asked.wait()
        for _ in range(50):
            await asyncio.sleep(0)

    async def awaited(function):
        await function()

    @entrypoint(checkpointer=InMemorySaver())
    async def order(_):
        charging = charge()
        async with asyncio.TaskGroup() as group:
            group.create_task(awaited(ask))
        await charging

    async def review():
        await order.ainvoke(1, THREAD)
        await order.ainvoke(YES, THREAD)

    asyncio.run(review())
    assert (charged, order.get_thread(THREAD).status) == (["card"], "done")


def test_the_code_of_a_task_counts_as_its_callers():
    def calling(function):
        pay = task(function)
        return fingerprint([lambda amount: pay(amount).result()])

    assert calling(lambda cents: cents) == calling(lambda cents: cents)
    assert calling(lambda cents: cents) != calling(lambda cents: cents * 100)


def test_a_changed_call_is_accepted_beside_one_that_still_has_its_old_input():
    clock, paid = itertools.count(1), []
    pay = task(paid.append, name="pay")

    @entrypoint(checkpointer=InMemorySaver())
    def order(_):
        pay(next(clock)).result(), pay(1).result()
        return interrupt("Ship?")

    order.invoke(1, THREAD)
    with pytest.raises(GraphMismatchError, match="other input"):
        order.invoke(YES, THREAD)
    assert (order.invoke(None, THREAD, accept_changes=True), paid) == (True, [1, 1])


class Payment:
    __slots__ = ("__dict__", "amount")

    def __init__(self, amount):
        self.amount, self.itself, self._connection = amount, self, random.random()


def test_an_argument_with_no_repr_counts_by_its_public_attributes_after_an_edit():
    def pay(state):
        quote = task(lambda payment: payment.amount, name="quote")
        price = quote(Payment(state["count"])).result()
        interrupt("Pay?")
        return {"value": price}

    app = stored(line(pay=pay))
    app.invoke({"count": 900}, THREAD)
    assert app.invoke(Command(resume=True, update={"text": "Seen."}), THREAD)["value"] == 900
    app.invoke({"count": 900}, THREAD)
    with pytest.raises(GraphMismatchError, match="other input"):
        app.invoke(Command(resume=True, update={"count": 9}), THREAD)
    assert app.invoke(None, THREAD)["value"] == 9


def test_a_task_that_changes_its_client_is_not_refused():
    client = Payment(0)

    @task
    def charge(given):
        given.amount += 5

    app = stored(line(pay=lambda _: {"value": [charge(client).result(), interrupt("Ship?")]}))
    app.invoke({}, THREAD)
    assert (app.invoke(YES, THREAD)["value"], client.amount) == ([None, True], 5)


def test_the_attributes_of_the_objects_in_a_long_list_count_too():
    total = task(lambda payments: sum(each.amount for each in payments), name="total")

    def pay(state):
        payments = [Payment(1) for _ in range(200)] + [Payment(state["count"])]
        return {"value": [total(payments).result(), interrupt("Pay?")]}

    app = stored(line(pay=pay))
    app.invoke({"count": 900}, THREAD)
    with pytest.raises(GraphMismatchError, match="other input"):
        app.invoke(Command(resume=True, update={"count": 9}), THREAD)


def test_a_client_may_hold_cycles_and_objects_that_answer_to_any_name():
    class Proxy:
        def __getattr__(self, name):
            return self

    ring = []
    ring += [ring] * 10
    client = Payment([ring, Proxy(), dict.fromkeys(range(10**5))])
    size = task(lambda given: len(given.amount), name="size")
    app = stored(line(pay=lambda _: {"value": size(client).result()}))
    assert app.invoke({}, THREAD)["value"] == 3


def test_a_called_graph_goes_on_from_a_slot_whose_digest_has_its_list_in_full(monkeypatch):
    paid = []
    inner = line(
        pay=lambda _: paid.append(1), ask=lambda _: {"value": interrupt("Ship?")}
    ).compile()
    app = stored(line(call=lambda _: {"value": inner.invoke({"value": [*range(20)]})["value"]}))
    with monkeypatch.context() as patched:
        patched.setattr(Arguments, "shortened", lambda self, value, bare: value)
        app.invoke({}, THREAD)
    assert (app.invoke(YES, THREAD)["value"], paid) == (True, [1])
