"""Values that nodes change in place."""

from typing import TypedDict

import pytest
from langgraph.func import entrypoint
from langgraph.types import interrupt

from pausepoint.console.review.requests import Place, Replay
from tests.console.backends.langgraph.apps import (
    answer,
    approve,
    build,
    decide,
    on_both_databases,
    ran,
    start,
)

pytestmark = on_both_databases


class Order(TypedDict):
    order: dict


def test_a_change_before_a_question_is_made_once_also_in_a_replay(app):
    def charge(state):
        state["order"]["total"] += 10
        interrupt("Charge?")
        ran.append(state["order"]["total"])

    backend = app.backend(build("charge", state=Order, charge=charge).compile())
    start(backend, {"order": {"total": 100}})
    paused = backend.get_thread("t").head.id
    answer(backend, "Charge?", True)
    assert ran == [110]
    decide(backend, Replay(Place("", paused)))
    answer(backend, "Charge?", True)
    assert ran == [110, 110]


@pytest.mark.parametrize("is_async", [False, True])
def test_an_entrypoints_change_of_its_input_before_a_question_is_made_once(app, is_async):
    def charge(order):
        order["total"] += 10
        interrupt("Charge?")
        ran.append(order["total"])

    async def acharge(order):
        charge(order)

    backend = app.backend(entrypoint()(acharge if is_async else charge))
    start(backend, {"total": 100})
    answer(backend, "Charge?", True)
    assert ran == [110]


def test_a_finished_nodes_change_is_still_there_after_a_failure(app):
    def redact(state):
        state["order"]["card"] = "****"

    def send(state):
        ran.append(state["order"]["card"])
        assert len(ran) > 2

    backend = app.backend(build("redact a send", state=Order, redact=redact, send=send).compile())
    with pytest.raises(AssertionError):
        start(backend, {"order": {"card": "4111"}})
    approve(backend)
    assert ran == ["a", "****", "****"]
    cards = [backend.get_state("t", Place("", each.id)).values for each in backend.history("t")]
    assert [each["order"]["card"] for each in cards[:4]] == ["****", "****", "****", "4111"]
