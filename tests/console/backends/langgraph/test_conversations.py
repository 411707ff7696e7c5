"""A model refuses a conversation in which a tool call has no result."""

import pytest
from langchain.agents import create_agent
from langchain_core.messages import ToolMessage
from langchain_core.tools import tool
from langgraph.graph import MessagesState
from langgraph.types import interrupt

from pausepoint.console.review.requests import Reject
from pausepoint.engine.errors import PausepointError
from tests.console.backends.langgraph.apps import (
    REQUEST,
    ScriptedModel,
    agent,
    approve,
    build,
    decide,
    edit_at,
    email,
    log,
    ran,
    refund,
    start,
    status,
)


def gated(tools=(refund, email), **options):
    return create_agent(ScriptedModel(), tools, **{"interrupt_before": ["tools"], **options})


def results(state):
    found = [each for each in state.values["messages"] if each.type == "tool"]
    assert all(each.id for each in found)
    return {each.tool_call_id: each.content for each in found}


@pytest.mark.parametrize("graph", [gated, agent])
def test_ending_a_run_gives_each_unanswered_call_a_result(app, graph):
    app.start(graph(), REQUEST)
    backend = app.backend()
    decide(backend, Reject(), note="Too much")
    assert ["Too much" in each for each in results(app.state()).values()] == [True, True]
    assert (app.state().next, status(backend), ran) == ((), "rejected", [])


@tool("email")
def asking_email(to: str) -> str:
    """Send an email."""
    return interrupt("Send it?")


@pytest.mark.parametrize("way", ["reject", "new input"])
def test_the_result_of_a_call_that_has_finished_is_kept(app, way):
    app.start(gated((refund, asking_email), interrupt_before=[]), REQUEST)
    backend = app.backend()
    if way == "reject":
        decide(backend, Reject(), note="No")
    else:
        start(backend, {"messages": [{"role": "user", "content": "Leave it."}]})
    found = results(app.state())
    assert (found["call-1"], "not made" in found["call-2"]) == ("refunded 120", True)
    assert ran == ["refund 120"]


def test_new_input_closes_the_calls_that_it_does_not_answer_itself(app):
    app.start(gated(), REQUEST)
    backend = app.backend()
    start(backend, {"messages": [ToolMessage("By hand", tool_call_id="call-2").model_dump()]})
    messages = app.state().values["messages"]
    assert [each.type for each in messages] == ["human", "ai", "tool", "tool", "ai"]
    assert (results(app.state())["call-2"], log(backend)[0].action) == ("By hand", "supersede")


def test_after_a_failure_the_result_says_that_the_outcome_is_unknown(app):
    @tool("email")
    def failing(to: str) -> str:
        """Send an email."""
        raise TimeoutError

    app.start(gated((refund, failing)), REQUEST)
    backend = app.backend()
    with pytest.raises(TimeoutError):
        approve(backend)
    decide(backend, Reject(), note="Give up")
    assert "outcome is unknown" in results(app.state())["call-2"]


def test_a_subgraph_with_a_history_of_its_own_has_its_calls_closed_too(app):
    inner = gated(checkpointer=True)
    app.start(build("helper", state=MessagesState, helper=inner).compile(), REQUEST)
    decide(app.backend(), Reject(), note="Too much")
    assert "Too much" in app.invoke({"messages": "And now?"})["messages"][-1].content


def test_a_call_that_is_edited_at_a_breakpoint_runs_as_edited_if_it_fits_its_tool(app):
    app.start(gated(), REQUEST)
    backend, amount = app.backend(), ("messages", 1, "tool_calls", 0, "args", "amount")
    with pytest.raises(PausepointError, match="do not fit the tool 'refund'"):
        edit_at(backend, amount, "all of it")
    edit_at(backend, amount, 50)
    assert backend.get_thread("t").proposal.actions[0].payload["amount"] == 50
    approve(backend)
    assert sorted(ran) == ["email", "refund 50"]
