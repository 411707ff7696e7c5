import time

import pytest

from pausepoint.engine.checkpoint.threads import FieldTest, Sort, ThreadQuery, ThreadRow
from pausepoint.engine.proposals.filters import FilterError, matches, parse_filter, sort_key
from pausepoint.engine.proposals.making import WaitingTask, make_proposal


def thread(name, send, state=(), waited=0):
    task = WaitingTask(("billing", "pay"), "1", dict(state), send)
    proposal = make_proposal("refunds", [task], since=time.time() - waited)
    return ThreadRow(name, "refunds", "paused", ("billing",), "", 0, ""), proposal


def test_each_kind_of_term_is_read():
    text = 'STATUS:pau,failed graph:a tool:shell order.total<=50 to!="a b" age>2h sort:-age --force'
    assert parse_filter(text) == ThreadQuery(
        statuses=("paused", "failed"),
        graph="a",
        tool="shell",
        fields=(FieldTest("order.total", "<=", 50), FieldTest("to", "!=", "a b")),
        older_than=7200,
        sort=Sort("age", descending=True),
        text=("--force",),
    )


@pytest.mark.parametrize(
    "term",
    [
        "amount>", ">5", "amount==5", "amount>1,000", "amount>lots", "age>2", "age=2h", "sort:",
        "sort:-", 'to="a', "status:asleep", "tool:a,b", "graph:again", "amount>1e999",
    ],
)  # fmt: skip
def test_a_malformed_term_is_pointed_at(term):
    with pytest.raises(FilterError, match="column 9") as caught:
        parse_filter(f"graph:a {term}")
    assert (caught.value.start, caught.value.end) == (8, 8 + len(term))


@pytest.mark.parametrize(
    "text, found",
    [
        ("amount>99", True), ("amount=100.0", True), ('amount="100"', False), ("code=7", False),
        ('code="7"', True), ("urgent=true", True), ("urgent=1", False), ("currency=EUR", True),
        ("state.amount=5", True), ("amount=5", False), ("missing!=1", False), ("node:pay", True),
        ("node:billing/pay", True), ("age>1h", True), ("age<1h", False), ("eur R-1", True),
        ("usd", False), ("tool:pay", False),
    ],
)  # fmt: skip
def test_numbers_compare_as_numbers_and_text_as_text(text, found):
    send = {"amount": 100, "code": "7", "urgent": True}
    row = thread("r-1", send, {"amount": 5, "currency": "EUR"}, waited=7200)
    assert matches(parse_filter(text), *row) is found


@pytest.mark.parametrize("text, order", [("sort:n", "bacde"), ("sort:-n", "abdce")])
def test_threads_that_lack_the_field_are_sorted_last(text, order):
    values = {"e": None, "d": "xy", "c": "x", "b": 9, "a": 10.5}
    rows = [thread(name, {"n": value}) for name, value in values.items()]
    rows.sort(key=lambda row: sort_key(parse_filter(text), *row))
    assert "".join(row.thread_id for row, _ in rows) == order
