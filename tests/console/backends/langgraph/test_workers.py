"""Reviewers decide without the code, and a worker runs the app's graph."""

import threading
import time

import pytest
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer

from pausepoint.console.review import deciding
from pausepoint.console.review.errors import RequestError
from pausepoint.console.review.requests import Edit, Place, Reject, Replay, Resume, Withdraw
from pausepoint.console.worker import Worker
from pausepoint.engine.errors import RuleError
from pausepoint.engine.proposals.entries import log_entry
from tests.console.backends.langgraph.apps import (
    REQUEST,
    agent,
    approve,
    ask,
    build,
    decide,
    editorial,
    log,
    on_both_databases,
    ran,
    status,
)
from tests.storage.langgraph.files import Mirror

pytestmark = on_both_databases


def work(app, graph=None):
    Worker(app.backend(graph), report=print).run(once=True)


def rule(app, *lines):
    app.backend().admin().set_rules("\n".join(["[[rule]]", 'name = "house"', *lines]))


def entries(backend):
    return [(each.reviewer, each.action) for each in reversed(log(backend, "t"))]


def test_decisions_without_the_code_are_queued_and_carried_out_once(app):
    app.start(editorial())
    work(app)
    laptop = app.backend(False, reviewer="kim")
    assert status(laptop) == "paused"
    for action in (Edit(((("text",), "v2"),)), Resume()):
        assert decide(laptop, action).outcome == "queued"
        assert (status(laptop), ran) == ("queued", ["draft"])
        work(app)
    decide(laptop, Reject(), note="Enough")
    work(app)
    assert (app.state().values["log"], status(laptop)) == (["draft:v1", "review:v2"], "rejected")
    assert entries(laptop) == [("kim", "edit"), ("kim", "approve"), ("kim", "reject")]
    assert log(laptop, "t")[1].outcome == "paused"


def test_a_withdrawn_answer_is_not_given(app):
    app.start(build("q", q=ask("q")).compile())
    work(app)
    laptop = app.backend(False)
    decide(laptop, lambda view: deciding.answer(view, "yes"))
    decide(laptop, Withdraw())
    work(app)
    assert (status(laptop), ran) == ("paused", ["q"])
    assert log(laptop, "t")[1].outcome == "cancelled"


def test_a_workers_look_at_a_new_pause_leaves_its_revision_alone(app):
    app.start(editorial())
    seen = app.backend().get_thread("t")
    work(app)
    assert app.backend().get_thread("t").revision == seen.revision


def test_a_queued_approval_does_not_pass_the_next_gate_if_the_app_has_moved_on(app):
    app.start(editorial())
    work(app)
    approve(app.backend(False))
    app.invoke(None)
    work(app)
    assert (ran, app.state().next) == (["draft", "review"], ("publish",))
    assert "The app moved the thread on" in log(app.backend(), "t")[0].note


def test_a_rule_decides_the_pauses_that_the_app_makes_while_a_worker_runs(app):
    app.graph = editorial()
    rule(app, 'when = "node:review text=small"', 'then = "allow"')
    worker = Worker(app.backend(), report=print)
    running = threading.Thread(target=worker.run)
    running.start()
    try:
        app.invoke({"text": "large"}, "other")
        app.invoke({"text": "small"})
        deadline = time.monotonic() + 60
        while app.state().next != ("publish",) and time.monotonic() < deadline:
            time.sleep(0.05)
    finally:
        worker.stop()
        running.join()
    assert (app.state().next, app.state("other").next) == (("publish",), ("review",))
    assert entries(app.backend()) == [("rule:house", "approve")]


def test_a_denied_call_cannot_be_approved_and_a_worker_tells_the_model_why(app):
    app.start(agent(), REQUEST)
    rule(app, 'when = "tool:refund amount>100"', 'then = "deny"', 'reason = "Over the limit."')
    with pytest.raises(RuleError, match="Over the limit"):
        approve(app.backend())
    work(app)
    assert ("Over the limit." in app.state().values["messages"][-1].content, ran) == (True, [])


def test_two_approvals_are_needed_and_an_edit_voids_the_first(app):
    app.start(editorial())
    rule(app, 'when = "node:review"', 'then = "ask"', "approvals = 2")
    kim, sam = app.backend(reviewer="kim"), app.backend(reviewer="sam")
    assert approve(kim).outcome == "counted"
    decide(sam, Edit(((("text",), "v2"),)))
    assert (approve(sam).outcome, ran) == ("counted", ["draft"])
    approve(kim)
    assert ran == ["draft", "review"]


def test_the_first_approval_of_one_call_outlasts_the_run_of_another(app):
    app.start(agent("per_call"), REQUEST)
    rule(app, 'when = "node:tools"', 'then = "ask"', "approvals = 2")
    questions = [each.id for each in app.backend().get_thread("t").open]
    for reviewer in ("kim", "sam"):
        for question in questions:
            approve(app.backend(reviewer=reviewer), question=question)
    assert ran == ["refund 120", "email"]


def test_a_retry_does_not_use_an_answer_that_still_lacks_an_approval(app):
    app.start(build("q", q=ask("q")).compile())
    backend = app.backend()
    thread = backend.get_thread("t").thread
    backend.engine.record(thread, log_entry(thread, "retry", "sam"), status="cancelled")
    rule(app, 'when = "node:q"', 'then = "ask"', "approvals = 2")
    assert decide(backend, lambda view: deciding.answer(view, "yes")).outcome == "counted"
    decide(backend, Resume())
    assert [each.value for each in app.state().interrupts] == ["q 0?"]


def test_a_deadline_rejects_what_nobody_looked_at(app):
    app.start(editorial())
    rule(app, 'when = "node:review"', 'then = "ask"', 'expires = "1s"')
    time.sleep(1)
    work(app)
    assert (status(app.backend()), app.state().next) == ("rejected", ())


@pytest.mark.parametrize("is_async", [False, True])
def test_a_worker_that_is_stopped_finishes_its_step_and_another_carries_on(app, is_async):
    async def last(state):
        ran.append("last")

    def first(state):
        ran.append("first")
        stopping.stop()

    graph = build("first second last", first=first, last=last if is_async else None)
    app.start(graph.compile(interrupt_before=["first"]))
    work(app)
    approve(app.backend(False))
    stopping = Worker(app.backend(), report=print)
    stopping.run()
    assert (ran, status(app.backend())) == (["first"], "queued")
    work(app)
    assert (ran, entries(app.backend())) == (["first", "second", "last"], [("sam", "approve")])


def test_the_queue_holds_no_value_of_an_app_that_encrypts(app):
    app.saver.serde = EncryptedSerializer(Mirror())
    app.start(build("q pay", q=ask("q")).compile(interrupt_before=["pay"]))
    work(app, app.bound)
    backend = app.backend(app.bound)
    with pytest.raises(RequestError, match="--here"):
        decide(backend, lambda view: deciding.answer(view, "classified"))
    decide(backend, lambda view: deciding.answer(view, "classified"), here=True)
    assert approve(backend).outcome == "queued"
    side = backend.engine.records
    assert "classified" not in str((side.get_thread("t"), side.list_decisions()))


def test_one_person_does_not_replay_what_a_rule_would_hold(app):
    app.start(editorial())
    backend = app.backend()
    at_pause = Place("", backend.get_thread("t").head.id)
    decide(backend, Resume())
    decide(backend, Reject(), note="Enough")
    rule(app, 'when = "node:review"', 'then = "ask"', "approvals = 2")
    with pytest.raises(RuleError, match="A replay is refused"):
        decide(backend, Replay(at_pause))
    assert ran.count("review") == 1
