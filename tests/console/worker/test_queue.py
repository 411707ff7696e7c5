from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from pausepoint.console.render import thread as rendering
from pausepoint.console.review.background import read_background
from pausepoint.console.review.deciding import answer
from pausepoint.console.review.errors import FieldError, NoGraphError, RequestError
from pausepoint.console.review.inbox import follow, watch
from pausepoint.console.review.requests import (
    Edit,
    Reject,
    Replay,
    Resume,
    SetBreakpoints,
    Skip,
    Undo,
    Withdraw,
)
from pausepoint.console.worker import Worker
from pausepoint.engine import START, StateGraph
from pausepoint.engine.errors import ConflictError, NotPausedError, ThreadBusyError
from tests.console.office import BATCHED, Article, config, decide
from tests.console.render.pages import page
from tests.console.worker.shop import until


def set_amount(amount):
    return Edit(((("amount",), amount),))


def test_a_reviewer_without_code_decides_and_a_worker_runs_it_once(shop, office):
    shop.refund("A")
    assert decide(shop.reviewer(), "A", note="Fine.").outcome == "queued"
    assert (office.status("A"), office.log("A"), shop.paid) == ("queued", [("kim", "approve")], [])
    shop.work()
    shop.work()
    assert (office.status("A"), shop.paid) == ("done", [("A", 100)])
    (entry,) = office.saver.list_decisions("A")
    assert (entry.note, entry.outcome, entry.proposal.title) == ("Fine.", "done", "pay")
    assert entry.account and entry.waited >= 0


def test_a_reviewer_with_the_code_queues_too_unless_they_say_here(shop, office):
    shop.refund("A")
    shop.refund("B")
    assert decide(office.backend(), "A").outcome == "queued"
    assert decide(office.backend(), "B", here=True).outcome == "running"
    assert shop.paid == [("B", 100)]


def test_a_queued_thread_takes_no_second_decision(shop):
    shop.refund("A")
    view = shop.reviewer().get_thread("A")
    decide(shop.reviewer(), "A")
    with pytest.raises(ConflictError, match="kim approved"):
        shop.reviewer("sam").submit(view.request(Resume()))
    with pytest.raises(ThreadBusyError, match="withdraw"):
        decide(shop.reviewer("sam"), "A", Reject(), "No.")
    with pytest.raises(ThreadBusyError):
        shop.graph.invoke(None, config("A"))


def test_a_withdrawn_decision_does_not_run(shop, office):
    shop.refund("A")
    decide(shop.reviewer(), "A")
    decide(shop.reviewer(), "A", Withdraw())
    shop.work()
    assert (office.status("A"), shop.paid) == ("paused", [])
    assert office.log("A") == [("kim", "approve"), ("kim", "withdraw")]
    with pytest.raises(NotPausedError, match="no decision on it is queued"):
        decide(shop.reviewer(), "A", Withdraw())


def test_an_edit_applies_at_once_with_the_code_and_is_queued_without(shop, office):
    shop.refund("A")
    assert decide(office.backend(), "A", set_amount(90)).outcome == "stored"
    assert decide(shop.reviewer("sam"), "A", set_amount(80)).outcome == "queued"
    (entry, _) = office.saver.list_decisions("A")
    assert (entry.before, entry.after) == ({"amount": 90}, {"amount": 80})
    shop.work()
    assert (office.status("A"), office.values("A")["amount"]) == ("paused", 80)
    decide(shop.reviewer(), "A", Undo())
    shop.work()
    assert office.values("A")["amount"] == 90
    assert office.log("A") == [("kim", "edit"), ("sam", "edit"), ("kim", "edit")]


@pytest.mark.parametrize(
    ("action", "status", "pending"),
    [
        (Reject(), "rejected", ()),
        (Skip("pay"), "paused", ("mail",)),
        (SetBreakpoints(("pay", "mail"), ()), "paused", ("pay",)),
        (Resume(single_step=True), "paused", ("mail",)),
    ],
)
def test_a_queued_request_is_logged_once_and_carried_out(shop, office, action, status, pending):
    shop.refund("A")
    assert decide(shop.reviewer(), "A", action, "Because.").outcome == "queued"
    shop.work()
    thread = office.saver.get_thread("A")
    assert (thread.status, thread.next, thread.queued) == (status, pending, None)
    assert len(office.log("A")) == 1


def test_a_replay_of_a_finished_thread_is_queued(shop, office):
    shop.refund("A")
    paused = shop.reviewer().get_state("A").place
    decide(office.backend(), "A", here=True)
    decide(shop.reviewer(), "A", Replay(paused))
    shop.work()
    assert [action for _, action in office.log("A")] == ["approve", "replay"]
    assert office.status("A") in ("done", "paused")


def test_answers_and_tool_decisions_are_checked_before_they_are_queued(shop, office):
    office.contract("rent")
    office.ask(BATCHED)
    with pytest.raises(FieldError, match="risk"):
        decide(shop.reviewer(), "lease", lambda view: answer(view, {"decision": "keep", "risk": 9}))
    decide(shop.reviewer(), "lease", lambda view: answer(view, {"decision": "keep", "risk": 1}))
    decide(shop.reviewer(), "ask-1")
    shop.work()
    assert office.values("lease")["rulings"] == ["rent: keep 1"]
    assert office.values("ask-1")["answer"] == {"decisions": [{"type": "approve"}] * 2}


def test_a_request_that_the_worker_must_refuse_leaves_the_thread_waiting_with_the_reason(
    shop, office
):
    shop.refund("A", api_key="sk-1")
    decide(shop.reviewer(), "A")
    shop.work()
    view = shop.reviewer().get_thread("A")
    assert (view.thread.status, shop.paid, office.log("A")[-1][1]) == ("paused", [], "refuse")
    assert [each.kind for each in view.warnings] == ["refused"]
    assert "api_key" in view.warnings[0].text
    decide(shop.reviewer(), "A")
    shop.work(config={"api_key": "sk-2"})
    assert (shop.paid, shop.reviewer().get_thread("A").warnings) == ([("A", 100)], ())


def test_a_request_with_its_own_config_cannot_be_queued(shop):
    shop.refund("A")
    with pytest.raises(RequestError, match="--here"):
        decide(shop.reviewer(config={"api_key": "mine"}), "A")


def test_a_queued_thread_warns_while_no_worker_is_alive(shop):
    shop.refund("A")
    decide(shop.reviewer(), "A")
    assert [each.kind for each in shop.reviewer().get_thread("A").warnings] == ["no worker"]
    with shop.worker().running() as worker:
        assert [each.name for each in shop.reviewer().workers()] == [worker.name]
    assert shop.reviewer().workers() == []


def test_a_forgotten_graph_is_no_longer_queued_for(shop):
    shop.refund("A")
    shop.reviewer().admin().forget("refunds")
    with pytest.raises(NoGraphError):
        decide(shop.reviewer(), "A")


def test_several_workers_run_each_decision_once(shop, office):
    orders = [f"order-{number}" for number in range(40)]
    with ExitStack() as workers:
        for _ in range(3):
            workers.enter_context(shop.worker().running())
        for order in orders:
            shop.refund(order)
            decide(shop.reviewer(), order)
        until(lambda: office.saver.count_threads().get("done") == len(orders))
    assert sorted(order for order, _ in shop.paid) == sorted(orders)


def test_a_stopped_worker_finishes_its_step_and_another_carries_on(shop, office):
    shop.refund("A")
    shop.may_pay.clear()
    decide(shop.reviewer(), "A")
    with shop.worker().running() as worker:
        assert shop.paying.wait(60)
        worker.stop()
        shop.may_pay.set()
    assert (office.status("A"), shop.paid, shop.mailed) == ("queued", [("A", 100)], [])
    shop.work()
    assert (office.status("A"), shop.paid, shop.mailed) == ("done", [("A", 100)], ["A"])
    assert office.log("A") == [("kim", "approve")]


def test_a_worker_runs_async_nodes_and_outlives_a_node_that_exits(shop, office):
    async def leave(state):
        if state["topic"] == "exit":
            raise SystemExit(3)
        return {"draft": "written"}

    builder = StateGraph(Article).add_node(leave).add_edge(START, "leave")
    graph = office.add("async", builder, interrupt_before=["leave"])
    shop.work()
    for topic in ("exit", "stay"):
        graph.invoke({"topic": topic}, config(topic))
        decide(shop.reviewer(), topic)
    shop.work(concurrency=1)
    assert office.status("exit") in ("failed", "cancelled")
    assert office.values("stay")["draft"] == "written"


def test_a_run_on_a_worker_is_followed_step_by_step(shop):
    shop.refund("A")
    backend = shop.reviewer()
    paused = backend.get_state("A").id
    decide(backend, "A")
    with ThreadPoolExecutor(1) as pool:
        steps = pool.submit(lambda: [each.nodes for each in follow(backend, "A", paused)])
        shop.work()
        assert steps.result(60) == [("pay",), ("mail",)]


def test_a_watch_tells_of_each_new_wait_and_end_but_not_of_an_edit(shop, office):
    shop.refund("old")
    events = watch(shop.reviewer())
    next(events)

    def news():
        return [(row.thread_id, row.status) for row in iter(events.__next__, None)]

    shop.refund("A")
    assert news() == [("A", "paused")]
    decide(office.backend(), "A", set_amount(5))
    assert news() == []
    decide(office.backend(), "A", here=True)
    assert news() == [("A", "done")]


def test_a_worker_from_python_needs_named_graphs_on_one_saver(office):
    builder = office.graphs["editorial"].builder
    with pytest.raises(RequestError, match="name"):
        Worker.for_graphs(builder.compile(office.saver))
    with pytest.raises(RequestError, match="saver"):
        Worker.for_graphs(builder.compile(name="editorial"))


def hand_over(shop, order):
    """Approve a refund, and stop its worker while it pays."""
    shop.refund(order)
    shop.may_pay.clear()
    decide(shop.reviewer(), order)
    with shop.worker().running() as worker:
        assert shop.paying.wait(60)
        worker.stop()
        shop.may_pay.set()


def outcome(office, order):
    return office.saver.list_decisions(order)[-1].outcome


def test_the_log_tells_a_withdrawn_approval_that_ran_from_one_that_did_not(shop, office):
    hand_over(shop, "ran")
    shop.refund("waited")
    decide(shop.reviewer(), "waited")
    for order in ("ran", "waited"):
        decide(shop.reviewer(), order, Withdraw())
    assert (outcome(office, "ran"), outcome(office, "waited")) == ("unfinished", "cancelled")


def review_of(backend, thread_id):
    view = backend.get_thread(thread_id)
    return page(rendering.review(view, read_background(backend, view)))


def test_an_edit_is_shown_as_made_only_once_a_worker_has_made_it(shop):
    kim = shop.reviewer()
    shop.refund("A", 900)
    decide(kim, "A", set_amount(90))
    assert "not yet changed: amount 900 → 90" in review_of(kim, "A")
    assert "edited" not in review_of(kim, "A")
    decide(kim, "A", Withdraw())
    assert "→" not in review_of(kim, "A")
    decide(kim, "A", set_amount("much"))
    shop.work()
    assert "not carried out" in review_of(kim, "A") and "edited" not in review_of(kim, "A")
    decide(kim, "A", set_amount(80))
    shop.work()
    assert "kim edited: amount 900 → 80" in review_of(kim, "A")


def test_an_undo_passes_over_a_request_that_was_withdrawn(shop, office):
    shop.refund("A", 900)
    decide(office.backend(), "A", set_amount(90))
    decide(shop.reviewer(), "A", Reject(), "No.")
    decide(shop.reviewer(), "A", Withdraw())
    decide(office.backend(), "A", Undo())
    assert office.values("A")["amount"] == 900
