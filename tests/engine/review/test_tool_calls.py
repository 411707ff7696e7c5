"""Whatever a reviewer does with a tool call, the conversation can go on."""

import json

import pytest
from langchain_core.messages import AIMessage, RemoveMessage, ToolMessage

from pausepoint.engine import (
    Command,
    MessagesState,
    Send,
    StateGraph,
    ToolNode,
    ToolRuntime,
    create_react_agent,
    interrupt,
)
from pausepoint.engine.errors import InvalidAnswerError, InvalidUpdateError
from pausepoint.storage import InMemorySaver
from tests.engine.agents.scripted import Model, calling
from tests.engine.drivers import asks, line, stored, thread

T = thread()


def pay(amount: int):
    """Pay."""
    if amount < 0:
        raise ConnectionError("No reply.")
    return f"Paid {amount}."


def confirm(amount: int):
    """Pay, after asking."""
    return interrupt({"type": "tool_approval", "name": "pay", "args": {"amount": amount}})["type"]


def agent(*calls, **options):
    model = Model(turns=[calls], shown=[])
    return create_react_agent(model, [pay, confirm], checkpointer=InMemorySaver(), **options)


def results(app):
    return [m.content for m in app.get_state(T).values["messages"] if m.type == "tool"]


def goes_on(app, messages="Leave it."):
    return app.invoke({"messages": messages}, T)["messages"][-1].content == "done"


def test_a_rejected_call_gets_the_reason_as_its_result(run):
    app = run(agent(("pay", {"amount": 9}), interrupt_before=["tools"]))
    app.invoke({"messages": "Pay."}, T)
    app.reject(T, "Too much.")
    assert results(app) == ["This call was not made. A reviewer rejected it: Too much."]
    assert goes_on(app)


@pytest.mark.parametrize("version", ["v1", "v2"])
@pytest.mark.parametrize("rejects", [True, False])
def test_the_results_of_finished_calls_are_kept(run, version, rejects):
    app = run(agent(("pay", {"amount": 9}), ("confirm", {"amount": 1}), version=version))
    app.invoke({"messages": "Pay."}, T)
    if rejects:
        app.reject(T)
    assert goes_on(app)
    paid, closed = results(app)
    assert paid == "Paid 9." and closed.startswith("This call was not made.")
    assert [each.action for each in app.get_decisions(T)] == ["reject" if rejects else "supersede"]


def test_after_a_failure_the_result_says_that_the_outcome_is_unknown(run):
    app = run(agent(("pay", {"amount": -1})))
    with pytest.raises(ConnectionError):
        app.invoke({"messages": "Pay."}, T)
    assert goes_on(app) and "outcome is unknown" in results(app)[0]


def test_a_call_that_the_new_input_answers_or_removes_gets_no_other_result(run):
    for removes in (False, True):
        app = run(agent(("pay", {"amount": 9}), interrupt_before=["tools"]))
        asked = app.invoke({"messages": "Pay."}, T)["messages"][-1]
        by_hand = ToolMessage("By hand.", tool_call_id=asked.tool_calls[0]["id"])
        assert goes_on(app, [RemoveMessage(asked.id) if removes else by_hand])
        assert results(app) == ([] if removes else ["By hand."])


@pytest.mark.parametrize("version", ["v1", "v2"])
def test_the_model_replies_once_an_edit_has_answered_every_call(run, version):
    app = run(agent(("pay", {"amount": 9}), interrupt_before=["tools"], version=version))
    app.invoke({"messages": "Pay."}, T)
    app.update_state(T, {"messages": ToolMessage("By hand.", tool_call_id="call-0-0")})
    assert app.invoke(None, T)["messages"][-1].content == "done"
    assert results(app) == ["By hand."]


@pytest.mark.parametrize("version", ["v1", "v2"])
def test_a_goto_to_the_waiting_tools_runs_each_call_once(run, version):
    app = run(agent(("pay", {"amount": 9}), interrupt_before=["tools"], version=version))
    asked = app.invoke({"messages": "Pay."}, T)["messages"][-1]
    asked.tool_calls[0]["args"]["amount"] = 5
    asked.tool_calls.append({"name": "pay", "args": {"amount": 1}, "id": "added"})
    app.invoke(Command(update={"messages": asked}, goto=["tools", "tools"]), T)
    assert results(app) == ["Paid 5.", "Paid 1."]


def test_a_goto_runs_no_call_of_another_node_or_conversation():
    class State(MessagesState):
        draft: list

    def route(state):
        small, large = state["messages"][-1].tool_calls
        return [Send("tools", [small]), Send("large", [large])]

    builder = (
        StateGraph(State).add_node("tools", ToolNode([pay])).add_node("large", ToolNode([pay]))
    )
    builder.set_conditional_entry_point(route)
    app = builder.compile(InMemorySaver(), interrupt_before=["tools"])
    draft = AIMessage("", tool_calls=[{"name": "pay", "args": {"amount": 999}, "id": "draft"}])
    asked = calling(("pay", {"amount": 1}), ("pay", {"amount": 500}))
    app.invoke({"messages": [asked], "draft": [draft]}, T)
    app.invoke(Command(goto="tools"), T)
    assert results(app) == ["Paid 1.", "Paid 500."]


def test_a_call_that_waits_cannot_be_sent_again(run):
    app = run(agent(("pay", {"amount": 9}), interrupt_before=["tools"]))
    asked = app.invoke({"messages": "Pay."}, T)["messages"][-1]
    with pytest.raises(InvalidUpdateError, match="would run twice"):
        app.invoke(Command(goto=Send("tools", asked.tool_calls)), T)
    assert app.get_pause(T) and not app.get_decisions(T)


def test_calls_are_closed_whichever_node_waits_and_without_a_reducer():
    def propose(state):
        return {"value": [{"role": "assistant", "tool_calls": calling(("pay", {})).tool_calls}]}

    app = stored(line(propose=propose, look=lambda state: interrupt("Fine?")))
    app.invoke({}, T)
    app.reject(T)
    assert [each["role"] for each in app.get_state(T).values["value"]] == ["assistant", "tool"]


@pytest.mark.parametrize(
    "edited, cause",
    [
        ({"name": "confirm", "args": {"amount": 1}}, "cannot turn the call of 'pay'"),
        ({"name": "pay", "args": {"amuont": 1}}, "Did you mean 'amount'"),
        ({"name": "pay", "args": {"amount": "lots"}}, "valid integer"),
        ({"name": "pay", "args": {"amount": "5000"}}, "without quotes"),
    ],
)
def test_an_edited_call_must_fit_its_own_tool(run, edited, cause):
    app = run(agent(("confirm", {"amount": 9})))
    app.invoke({"messages": "Pay."}, T)
    with pytest.raises(InvalidAnswerError, match=cause):
        app.invoke(Command(resume={"type": "edit", "edited_action": edited}), T)
    assert app.get_pause(T) and not app.get_decisions(T)

    app = run(agent(("pay", {"amount": 9}), interrupt_before=["tools"]))
    asked = app.invoke({"messages": "Pay."}, T)["messages"][-1]
    asked.tool_calls[0].update(edited)
    with pytest.raises(InvalidUpdateError, match=cause):
        app.update_state(T, {"messages": [asked]})


def test_the_providers_copies_of_a_call_change_with_it(run):
    text = '{"amount": 900}'
    message = AIMessage(
        [
            {"type": "function_call", "call_id": "c", "name": "pay", "arguments": text},
            {"type": "tool_use", "id": "c", "name": "pay", "input": json.loads(text)},
        ],
        tool_calls=[{"name": "pay", "id": "c", "args": json.loads(text)}],
        additional_kwargs={
            "tool_calls": [{"id": "c", "function": {"name": "pay", "arguments": text}}]
        },
    )
    builder = line(
        MessagesState, propose=lambda state: {"messages": message}, tools=ToolNode([pay])
    )
    app = run(stored(builder, interrupt_before=["tools"]))
    app.invoke({"messages": "Pay."}, T)
    asked = app.get_state(T).values["messages"][-1]
    asked.tool_calls[0]["args"]["amount"] = 45
    app.update_state(T, {"messages": asked})
    edited, result = app.invoke(None, T)["messages"][1:]
    assert result.content == "Paid 45." and "900" not in repr(
        (edited.content, edited.additional_kwargs)
    )


@pytest.mark.parametrize("edit", [{"note": "Seen."}, {"messages": []}])
def test_an_edit_repeats_no_call_that_was_sent_with_the_state(run, edit):
    class Noted(MessagesState):
        note: str

    ran = []
    clerk = line(look=lambda state: ran.append("look"), ask=asks("Sure?")).compile()

    def delegate():
        """Ask a clerk."""
        return clerk.invoke({})["log"][0]

    def charge():
        """Charge."""
        ran.append("charge")
        return "Charged."

    tools = ToolNode([delegate, charge], wrap_tool_call=lambda request, execute: execute(request))
    model = Model(turns=[[("delegate", {}), ("charge", {})]], shown=[])
    app = run(create_react_agent(model, tools, state_schema=Noted, checkpointer=InMemorySaver()))
    app.invoke({"messages": "Pay."}, T)
    app.update_state(T, edit)
    app.invoke(Command(resume="Yes."), T)
    assert (sorted(ran), sorted(results(app))) == (["charge", "look"], ["Charged.", "Yes."])


class Totalled(MessagesState):
    total: int


def paid_by_command(run, version, **more):
    """Its first call has finished with a Command, and its second asks."""

    def charge(amount: int, runtime: ToolRuntime):
        """Pay, and note the total."""
        result = ToolMessage("Charged.", tool_call_id=runtime.tool_call_id)
        return Command(update={"messages": [result], "total": amount}, **more)

    model = Model(turns=[[("charge", {"amount": 9}), ("confirm", {"amount": 1})]], shown=[])
    builder = create_react_agent(
        model, [charge, confirm], state_schema=Totalled, version=version
    ).builder
    app = run(stored(builder.add_node("audit", lambda state: {"total": -state["total"]})))
    return app, app.invoke({"messages": "Pay."}, T)["messages"][1]


@pytest.mark.parametrize("version", ["v1", "v2"])
@pytest.mark.parametrize("decision", ["reject", "supersede", "edit"])
def test_all_that_a_finished_tools_command_wrote_is_kept(run, version, decision):
    app, _ = paid_by_command(run, version)
    if decision == "reject":
        app.reject(T)
    elif decision == "edit":
        app.update_state(T, {"messages": ToolMessage("By hand.", tool_call_id="call-0-1")})
        app.invoke(None, T)
    assert goes_on(app)
    assert (len(results(app)), app.get_state(T).values["total"]) == (2, 9)
    assert "Charged." in results(app)


@pytest.mark.parametrize("version", ["v1", "v2"])
def test_a_finished_tools_goto_outlasts_an_edit_of_the_conversation(run, version):
    app, _ = paid_by_command(run, version, goto="audit")
    app.update_state(T, {"messages": []})
    assert app.invoke(Command(resume={"type": "approve"}), T)["total"] == -9


def test_a_call_that_finished_with_a_command_cannot_be_edited(run):
    app, asked = paid_by_command(run, "v1")
    asked.tool_calls[0]["args"]["amount"] = 5
    with pytest.raises(InvalidUpdateError, match="has already run"):
        app.update_state(T, {"messages": asked})
