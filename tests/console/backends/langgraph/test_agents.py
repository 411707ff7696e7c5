import pytest
from langchain.agents.middleware import wrap_model_call
from langchain_core.tools import tool
from langgraph.types import Command

from pausepoint.console.review import deciding
from pausepoint.console.review.errors import OtherGraphError, RequestError
from pausepoint.console.review.requests import (
    Repair,
    Resume,
)
from pausepoint.engine.proposals.calls import Verdict
from tests.console.backends.langgraph.apps import (
    REQUEST,
    agent,
    approve,
    build,
    decide,
    edit_at,
    log,
    ran,
    refund,
    reject,
    status,
)

both_modes = pytest.mark.parametrize("mode", ["batched", "per_call"])


def reply(app):
    return app.state().values["messages"][-1].content


@both_modes
def test_approved_calls_run_once(app, mode):
    app.start(agent(mode), REQUEST)
    backend = app.backend()
    assert "refund A-17 120" in backend.get_thread("t").thread.summary
    approve(backend)
    assert (sorted(ran), reply(app)) == (["email", "refund 120"], "refunded 120 / sent")


@both_modes
def test_rejected_calls_do_not_run_and_the_model_is_told_why(app, mode):
    app.start(agent(mode), REQUEST)
    backend = app.backend()
    reject(backend, "too much")
    assert (ran, status(backend)) == ([], "done")
    assert "too much" in reply(app)


def test_a_call_that_is_not_gated_is_listed_beside_the_question_that_holds_it_up(app):
    app.start(agent(ungated="email"), REQUEST)
    backend = app.backend()
    edit_at(backend, ("messages", 1, "tool_calls", 0, "args", "amount"), 50)
    view = backend.get_thread("t")
    listed = [(each.name, each.question_id) for each in view.proposal.actions]
    assert listed == [("refund", view.open[0].id), ("email", None)]
    assert view.thread.summary.startswith("also runs email · refund")
    assert backend.list_threads()[0].summary == view.thread.summary


def test_each_call_of_a_batch_gets_its_own_decision(app):
    app.start(agent(), REQUEST)
    backend = app.backend()
    view = backend.get_thread("t")
    verdicts = [Verdict("edit", {"order": "A-17", "amount": 50}), Verdict("reject", "no")]
    decide(backend, Resume(verdicts={view.open[0].id: verdicts}))
    assert ran == ["refund 50"]


def test_one_call_is_approved_while_the_app_decides_the_other(app):
    app.start(agent("per_call"), REQUEST)
    backend = app.backend()
    approve(backend, question=backend.get_thread("t").open[0].id)
    (left,) = app.state().interrupts
    assert (ran, left.value["name"]) == (["refund 120"], "email")
    app.invoke(Command(resume={left.id: {"type": "approve"}}))
    assert ran == ["refund 120", "email"]


def test_a_malformed_batch_is_refused_before_it_can_be_stored(app):
    app.start(agent(), REQUEST)
    backend, before = app.backend(), app.rows()
    with pytest.raises(RequestError, match="2 decisions"):
        decide(backend, lambda view: deciding.answer(view, {"decisions": [{"type": "approve"}]}))
    assert app.rows() == before


@pytest.mark.parametrize("nested", [False, True])
@pytest.mark.parametrize("by", ["app", "console"])
def test_a_thread_stuck_on_a_malformed_answer_is_repaired(app, nested, by):
    from langgraph.graph import MessagesState

    graph = build("agent", state=MessagesState, agent=agent()).compile() if nested else agent()
    app.start(graph, REQUEST)
    good = Command(resume={"decisions": [{"type": "approve"}] * 2})
    for attempt in (Command(resume={"decisions": []}), good):
        with pytest.raises(ValueError, match="decisions"):
            app.invoke(attempt)
    backend = app.backend()
    assert status(backend) == "failed"
    assert "takes the answer back" in backend.get_thread("t").fault
    decide(backend, Repair())
    assert (status(backend), ran) == ("paused", [])
    app.invoke(good) if by == "app" else approve(backend)
    assert reply(app) == "refunded 120 / sent"


@both_modes
def test_an_edited_message_keeps_its_class_and_id_and_the_calls_still_wait(app, mode):
    app.start(agent(mode), REQUEST)
    backend, old = app.backend(), app.state().values["messages"]
    edit_at(backend, ("messages", 0, "content"), "Refund it")
    new = app.state().values["messages"]
    assert [(type(each), each.id) for each in new] == [(type(each), each.id) for each in old]
    assert (new[0].content, ran) == ("Refund it", [])
    assert backend.get_thread("t").open
    approve(backend)
    assert reply(app) == "refunded 120 / sent"


@wrap_model_call
def sync_only(request, handler):
    ran.append("middleware")
    return handler(request)


@wrap_model_call
async def async_only(request, handler):
    ran.append("middleware")
    return await handler(request)


@pytest.mark.parametrize("middleware", [sync_only, async_only])
def test_middleware_runs_in_the_only_way_that_it_can(app, middleware):
    app.start(agent(), REQUEST)
    approve(app.backend(agent(middleware=[middleware])))
    assert ran[-1] == "middleware"


@both_modes
def test_an_async_tool_runs(app, mode):
    @tool
    async def email(to: str) -> str:
        """Send an email."""
        return "awaited"

    app.start(agent(mode), REQUEST)
    approve(app.backend(agent(mode, tools=(refund, email))))
    assert reply(app) == "awaited / refunded 120"


def test_another_agent_with_the_same_nodes_is_refused(app):
    app.start(agent(name="billing"), REQUEST)
    with pytest.raises(OtherGraphError, match="billing"):
        approve(app.backend(agent(name="support")))
    support = app.backend({"support": agent(name="support")})
    approve(support, as_graph="support")
    assert (status(support), log(support)[0].details["as_graph"]) == ("done", "support")


def test_a_call_that_is_edited_in_the_state_is_asked_about_again_as_it_now_is(app):
    app.start(agent("per_call"), REQUEST)
    backend = app.backend()
    amount = ("messages", 1, "tool_calls", 0, "args", "amount")
    edit_at(backend, amount, 50)
    approve(backend, question=backend.get_thread("t").open[0].id)
    assert ran == ["email"]
    assert [each.calls[0].args["amount"] for each in backend.get_thread("t").open] == [50]
