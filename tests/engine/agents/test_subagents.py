"""A conversation that a graph shares with the subgraphs that are its nodes."""

import operator
from typing import Annotated, TypedDict

import pytest
from langchain_core.messages import AIMessage, HumanMessage, RemoveMessage, ToolMessage
from langchain_core.tools import tool

from pausepoint.engine import (
    REMOVE_ALL_MESSAGES,
    START,
    Command,
    MessagesState,
    Overwrite,
    Send,
    StateGraph,
    ToolRuntime,
    create_react_agent,
    interrupt,
)
from pausepoint.storage import InMemorySaver
from tests.engine.agents.scripted import OURS, THEIRS, THREAD, Model
from tests.engine.drivers import line, side_by_side, stored

TRIMS = {
    "all": lambda messages: [RemoveMessage(REMOVE_ALL_MESSAGES), messages[-1]],
    "by id": lambda messages: [RemoveMessage(each.id) for each in messages[:-1]],
}
ROUTES = {
    "one": lambda lib: ["a"],
    "two": lambda lib: ["a", "b"],
    "sends": lambda lib: [lib.Send("a", {"messages": ["brief", task]}) for task in "12"],
}
ANSWERED_BY_HAND = ["card 4111", "", "paid 1", "", "no", "done"]


def texts(state):
    return [message.content for message in state["messages"]]


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("trim", TRIMS)
def test_a_subgraph_trims_only_its_own_copy_as_on_langgraph(trim, route):
    def result(lib):
        inner = lib.StateGraph(lib.MessagesState).add_edge(START, "trim").add_edge("trim", "say")
        inner.add_node("trim", lambda state: {"messages": TRIMS[trim](state["messages"])})
        inner.add_node("say", lambda state: {"messages": f"on {state['messages'][-1].content}"})
        outer = lib.StateGraph(lib.MessagesState)
        outer.add_node("a", inner.compile()).add_node("b", inner.compile())
        outer.add_conditional_edges(START, lambda _: ROUTES[route](lib), ["a", "b"])
        return texts(outer.compile().invoke({"messages": ["old", "new"]}))

    assert result(OURS) == result(THEIRS)
    assert result(OURS)[:2] == ["old", "new"]


def test_a_subgraph_does_not_undo_what_a_sibling_did_to_a_message():
    inner = line(MessagesState, say=lambda _: {"messages": "said"}).compile()
    outer = StateGraph(MessagesState).add_node("z", inner).add_edge(START, "z").add_edge(START, "a")
    outer.add_node("a", lambda _: {"messages": HumanMessage("****", id="card")})
    given = {"messages": [HumanMessage("4111", id="card")]}
    assert texts(outer.compile().invoke(given)) == ["****", "said"]


def test_a_parent_with_another_reducer_gets_what_the_writes_add_up_to():
    class Inner(TypedDict):
        notes: Annotated[list, lambda old, one: old + (one if type(one) is list else [one])]

    class Outer(TypedDict):
        notes: Annotated[list, operator.add]

    inner = line(Inner, a=lambda _: {"notes": "a"}, b=lambda _: {"notes": "b"}).compile()
    assert line(Outer, inner=inner).compile().invoke({"notes": ["0"]})["notes"] == ["0", "a", "b"]


@pytest.fixture
def paid():
    return []


@pytest.fixture
def billing(paid):
    @tool
    def pay(amount: int):
        """Pay."""
        paid.append(amount)
        return f"paid {amount}"

    model = Model(turns=[[("pay", {"amount": 1})], [("pay", {"amount": 100})]])
    return create_react_agent(model, [pay], interrupt_before=["tools"])


def before_the_second_payment(graph):
    """Return the message that asks for it."""
    graph.invoke({"messages": "card 4111"}, THREAD)
    graph.invoke(None, THREAD)
    return graph.get_state(THREAD, subgraphs=True).tasks[0].state.values["messages"][-1]


def test_replacing_the_parents_conversation_keeps_a_subagents_work(run, billing, paid):
    graph = run(stored(line(MessagesState, billing=billing)))
    before_the_second_payment(graph)
    (first,) = graph.get_state(THREAD).values["messages"]
    graph.update_state(THREAD, {"messages": Overwrite([HumanMessage("card ****", id=first.id)])})
    said = texts(graph.invoke(None, THREAD))
    assert (said, paid) == (["card ****", "", "paid 1", "", "paid 100", "done"], [1, 100])


@pytest.mark.parametrize("as_command", [False, True])
def test_a_subagents_call_that_is_edited_in_the_parent_runs_and_is_kept_as_edited(
    run, billing, paid, as_command
):
    graph = run(stored(line(MessagesState, billing=billing)))
    asking = before_the_second_payment(graph)
    asking.tool_calls[0]["args"]["amount"] = 60
    if not as_command:
        graph.update_state(THREAD, {"messages": [asking]})
    final = graph.invoke(Command(update={"messages": [asking]}) if as_command else None, THREAD)
    assert (texts(final), paid) == (["card 4111", "", "paid 1", "", "paid 60", "done"], [1, 60])
    assert final["messages"][3].tool_calls[0]["args"] == {"amount": 60}


@pytest.mark.parametrize("is_nested", [False, True])
def test_a_lone_call_that_a_command_answers_does_not_run(run, billing, paid, is_nested):
    agent = line(MessagesState, billing=billing).compile() if is_nested else billing
    graph = run(agent.copy({"checkpointer": InMemorySaver()}))
    graph.invoke({"messages": "hi"}, THREAD)
    graph.invoke(None, THREAD)
    refusal = ToolMessage("no", tool_call_id="call-1-0")
    said = texts(graph.invoke(Command(update={"messages": [refusal]}), THREAD))
    assert (said, paid) == (["hi", "", "paid 1", "", "no", "done"], [1])


def test_a_result_that_is_given_in_the_parent_follows_its_call(billing, paid):
    graph = stored(line(MessagesState, billing=billing))
    call = before_the_second_payment(graph).tool_calls[0]
    graph.update_state(THREAD, {"messages": [ToolMessage("no", tool_call_id=call["id"])]})
    assert (texts(graph.invoke(None, THREAD)), paid) == (ANSWERED_BY_HAND, [1])


@pytest.mark.parametrize("is_sent", [False, True])
def test_replacing_the_parents_conversation_reaches_a_subgraph_that_trimmed_it(is_sent):
    def summarize(state):
        return {"messages": [RemoveMessage(REMOVE_ALL_MESSAGES), "summary", state["messages"][-1]]}

    def send(state):
        interrupt("Send?")
        return {"messages": AIMessage(" + ".join(texts(state)))}

    inner = line(MessagesState, summarize=summarize, send=send).compile()
    outer = StateGraph(MessagesState).add_node("inner", inner)
    outer.add_conditional_edges(START, lambda state: Send("inner", state) if is_sent else "inner")
    graph = stored(outer)
    old, card = graph.invoke({"messages": ["old", "4111"]}, THREAD)["messages"]
    graph.update_state(THREAD, {"messages": Overwrite([old, HumanMessage("****", id=card.id)])})
    said = texts(graph.invoke(Command(resume=True), THREAD))
    assert said == ["old", "****", "summary", "summary + ****"]


def test_replacing_the_parents_dict_keeps_the_keys_that_a_subgraph_added():
    class State(TypedDict):
        facts: Annotated[dict, operator.or_]
        seen: dict

    inner = line(State, add=lambda _: {"facts": {"b": 2}}, look=lambda s: {"seen": s["facts"]})
    graph = stored(line(State, inner=inner.compile(interrupt_before=["look"])))
    graph.invoke({"facts": {"a": 1, "gone": 0}}, THREAD)
    graph.update_state(THREAD, {"facts": Overwrite({"a": 9})})
    assert graph.invoke(None, THREAD) == {"facts": {"a": 9, "b": 2}, "seen": {"a": 9, "b": 2}}


def test_a_parents_edit_of_a_dict_is_not_undone_by_what_the_subgraph_wrote_before():
    class State(TypedDict):
        order: Annotated[dict, operator.or_]

    inner = line(State, draft=lambda _: {"order": {"sum": 900, "to": "jo"}}, pay=lambda _: None)
    graph = stored(line(State, inner=inner.compile(interrupt_before=["pay"])))
    graph.invoke({"order": {}}, THREAD)
    graph.update_state(THREAD, {"order": {"sum": 9}})
    assert graph.invoke(None, THREAD) == {"order": {"sum": 9, "to": "jo"}}


def test_two_copies_of_one_reducer_get_each_write():
    def state():
        return TypedDict("State", {"log": Annotated[list, lambda old, one: [*old, one]]})

    inner = line(state(), a=lambda _: {"log": "a"}, b=lambda _: {"log": "b"}).compile()
    assert line(state(), inner=inner).compile().invoke({}) == {"log": ["a", "b"]}


def waiting_in_a_subgraph():
    inner = line(MessagesState, a=lambda _: {"messages": "a"}, b=lambda _: {"messages": "b"})
    graph = stored(line(MessagesState, inner=inner.compile(interrupt_before=["b"])))
    graph.invoke({"messages": ["old", "card"]}, THREAD)
    return graph, graph.get_state(THREAD, subgraphs=True).tasks[0].state


@pytest.mark.parametrize("is_replaced", [False, True])
def test_a_message_that_a_reviewer_removes_in_a_subgraph_leaves_the_parent_too(is_replaced):
    graph, inner = waiting_in_a_subgraph()
    old, card, said = inner.values["messages"]
    write = Overwrite([old, said]) if is_replaced else [RemoveMessage(card.id)]
    graph.update_state(inner.config, {"messages": write})
    assert texts(graph.invoke(None, THREAD)) == ["old", "a", "b"]


def test_a_message_that_is_added_while_a_subgraph_waits_is_there_once():
    graph, _ = waiting_in_a_subgraph()
    graph.update_state(THREAD, {"messages": [("user", "hi")]})
    assert texts(graph.invoke(None, THREAD)) == ["old", "card", "a", "hi", "b"]


def test_a_replacement_that_names_a_subgraphs_own_message_rewrites_it():
    graph, inner = waiting_in_a_subgraph()
    *given, said = inner.values["messages"]
    graph.update_state(THREAD, {"messages": Overwrite([*given, AIMessage("A", id=said.id)])})
    assert texts(graph.invoke(None, THREAD)) == ["old", "card", "A", "b"]


def test_a_subgraph_that_keeps_its_state_brings_back_no_message_that_the_parent_removed():
    inner = line(MessagesState, say=lambda _: {"messages": "ok"}).compile(checkpointer=True)
    trim = TRIMS["by id"]
    graph = stored(
        line(MessagesState, inner=inner, trim=lambda s: {"messages": trim(s["messages"])})
    )
    graph.invoke({"messages": "card"}, THREAD)
    said = texts(graph.invoke({"messages": "hi"}, THREAD, interrupt_before=["trim"]))
    assert said == ["ok", "hi", "ok"]


def test_a_removal_two_subgraphs_down_reaches_the_root():
    inner = line(MessagesState, say=lambda _: {"messages": "ok"}).compile(interrupt_before=["say"])
    graph = stored(line(MessagesState, middle=line(MessagesState, inner=inner).compile()))
    card, _ = graph.invoke({"messages": ["card", "hi"]}, THREAD)["messages"]
    deepest = graph.get_state(THREAD, subgraphs=True).tasks[0].state.tasks[0].state
    graph.update_state(deepest.config, {"messages": [RemoveMessage(card.id)]})
    assert texts(graph.invoke(None, THREAD)) == ["hi", "ok"]


@pytest.mark.parametrize("extra", [[], ["brief"]])
def test_a_message_that_is_removed_in_the_parent_leaves_a_subgraph_that_it_was_sent_to(extra):
    def boss(state):
        added = [HumanMessage(text, id=text) for text in extra]
        return Command(goto=Send("inner", {"messages": state["messages"] + added}))

    inner = line(MessagesState, say=lambda state: {"messages": "+".join(texts(state))})
    builder = StateGraph(MessagesState).add_node("inner", inner.compile(interrupt_before=["say"]))
    graph = stored(builder.add_node(boss).add_edge(START, "boss"))
    card, _ = graph.invoke({"messages": ["card", "hi"]}, THREAD)["messages"]
    final = graph.invoke(Command(update={"messages": [RemoveMessage(card.id)]}), THREAD)
    assert texts(final) == ["hi", *extra, "+".join(["hi", *extra])]


def test_a_result_that_a_replacement_adds_follows_its_call(billing, paid):
    graph = stored(line(MessagesState, billing=billing))
    refusal = ToolMessage("no", tool_call_id=before_the_second_payment(graph).tool_calls[0]["id"])
    refusal.id, given = "refusal", graph.get_state(THREAD).values["messages"]
    graph.update_state(THREAD, {"messages": Overwrite([*given, refusal])})
    assert (texts(graph.invoke(None, THREAD)), paid) == (ANSWERED_BY_HAND, [1])


def paying_side_by_side(paid):
    """Two agents that each wait to pay once, with the amount that is their name."""

    def pay(amount: int):
        """Pay."""
        paid.append(amount)
        return f"paid {amount}"

    def agent(amount):
        model = Model(turns=[[]] * amount + [[("pay", {"amount": amount})]], shown=[0] * amount)
        return create_react_agent(model, [pay], interrupt_before=["tools"])

    graph = stored(side_by_side(MessagesState, one=agent(1), two=agent(2)))
    graph.invoke({"messages": "card"}, THREAD)
    return graph, [task.state for task in graph.get_state(THREAD, subgraphs=True).tasks]


def test_an_edit_in_the_parent_reaches_only_the_agent_whose_call_it_is(paid):
    graph, (_, two) = paying_side_by_side(paid)
    asking = two.values["messages"][-1]
    asking.tool_calls[0]["args"]["amount"] = 5
    graph.update_state(THREAD, {"messages": [asking]})
    said = texts(graph.invoke(None, THREAD))
    assert (said, sorted(paid)) == (["card", "", "paid 1", "done", "", "paid 5", "done"], [1, 5])


def test_replacing_the_parents_conversation_hands_no_agent_a_finished_siblings_reply(billing, paid):
    graph = stored(
        side_by_side(MessagesState, billing=billing, a=lambda _: {"messages": AIMessage("a")})
    )
    graph.invoke({"messages": "card"}, THREAD)
    card, reply = graph.get_state(THREAD).values["messages"]
    graph.update_state(THREAD, {"messages": Overwrite([HumanMessage("****", id=card.id), reply])})
    graph.invoke(None, THREAD)
    assert (texts(graph.invoke(None, THREAD))[:4], paid) == (["****", "a", "", "paid 1"], [1, 100])


def test_the_parent_can_remove_a_message_that_a_waiting_subgraph_has_trimmed():
    def trim(state):
        return {"messages": TRIMS["by id"](state["messages"])}

    inner = line(MessagesState, trim=trim, say=lambda _: {"messages": "ok"})
    graph = stored(line(MessagesState, inner=inner.compile(interrupt_before=["say"])))
    card, _ = graph.invoke({"messages": ["card", "hi"]}, THREAD)["messages"]
    graph.update_state(THREAD, {"messages": [RemoveMessage(card.id)]})
    assert texts(graph.invoke(None, THREAD)) == ["hi", "ok"]


@pytest.mark.parametrize("is_deeper", [False, True])
def test_undoing_an_edit_in_the_parent_gives_a_subagent_its_own_call_back(billing, paid, is_deeper):
    inner = line(MessagesState, deeper=billing).compile() if is_deeper else billing
    graph = stored(line(MessagesState, billing=inner))
    given = graph.invoke({"messages": "card"}, THREAD)["messages"]
    waiting = graph.get_state(THREAD, subgraphs=True).tasks[0].state
    asking = (waiting.tasks[0].state if is_deeper else waiting).values["messages"][-1]
    asking.tool_calls[0]["args"]["amount"] = 5
    graph.update_state(THREAD, {"messages": [asking]})
    graph.update_state(THREAD, {"messages": Overwrite(given)})
    graph.invoke(None, THREAD)
    assert paid == [1]


def test_restoring_the_parents_conversation_keeps_a_later_edit_of_the_subagent(billing, paid):
    graph = stored(line(MessagesState, billing=billing))
    given = graph.invoke({"messages": "card"}, THREAD)["messages"]
    graph.update_state(THREAD, {"messages": "note"})
    refusal = ToolMessage("no", tool_call_id="call-0-0")
    graph.update_state(graph.get_state(THREAD).tasks[0].state, {"messages": refusal})
    graph.update_state(THREAD, {"messages": Overwrite(given)})
    graph.invoke(None, THREAD)
    assert (texts(graph.invoke(None, THREAD))[:3], paid) == (["card", "", "no"], [100])


def test_a_value_that_is_typed_reaches_the_subgraph_though_the_parent_had_it_before():
    class Order(TypedDict):
        amount: int

    inner = line(Order, price=lambda _: {"amount": 5000}, pay=lambda state: state)
    graph = stored(line(Order, inner=inner.compile(interrupt_before=["pay"])))
    graph.invoke({"amount": 100}, THREAD)
    for amount in (7, 100):
        graph.update_state(THREAD, {"amount": Overwrite(amount)})
    assert graph.invoke(None, THREAD) == {"amount": 100}


def test_each_superstep_of_a_bulk_update_reaches_a_waiting_subgraph():
    inner = line(MessagesState, say=lambda state: {"messages": "+".join(texts(state))})
    graph = stored(line(MessagesState, inner=inner.compile(interrupt_before=["say"])))
    graph.invoke({"messages": "a"}, THREAD)
    graph.bulk_update_state(THREAD, [[({"messages": text}, None)] for text in "bc"])
    assert texts(graph.invoke(None, THREAD)) == ["a", "b", "c", "a+b+c"]


def test_replacing_values_in_one_subgraph_loses_nothing_of_its_siblings():
    class Sums(TypedDict):
        log: Annotated[list, operator.add]
        total: Annotated[int, operator.add]
        by: Annotated[dict, operator.or_]

    def worker(name):
        work = line(
            Sums, add=lambda _: {"log": [name], "total": 1, "by": {name: 1}}, end=lambda _: {}
        )
        return work.compile(interrupt_before=["end"])

    graph = stored(side_by_side(Sums, a=worker("a"), b=worker("b")))
    graph.invoke({"log": ["in"], "total": 100, "by": {}}, THREAD)
    first = graph.get_state(THREAD, subgraphs=True).tasks[0].state
    new = {"log": ["IN", "a"], "total": 105, "by": {"a": 5}}
    graph.update_state(first.config, {key: Overwrite(value) for key, value in new.items()})
    final = graph.invoke(None, THREAD)
    assert final == {"log": ["in", "IN", "a", "b"], "total": 106, "by": {"a": 5, "b": 1}}


@pytest.mark.parametrize("version", ["v1", "v2"])
def test_a_call_beside_a_hand_off_keeps_its_result(run, version):
    def book():
        """Book."""
        return "booked"

    def leave(runtime: ToolRuntime):
        """Hand off."""
        said = [*runtime.state["messages"], ToolMessage("left", tool_call_id=runtime.tool_call_id)]
        return Command(graph=Command.PARENT, update={"messages": said}, goto="next")

    model = Model(turns=[[("book", {}), ("leave", {})]])
    first = create_react_agent(model, [book, leave], version=version, interrupt_before=["tools"])
    builder = line(MessagesState, first=first).add_node("next", create_react_agent(Model(), []))
    graph = run(stored(builder))
    graph.invoke({"messages": "hi"}, THREAD)
    assert texts(graph.invoke(None, THREAD)) == ["hi", "", "booked", "left", "done"]
