import asyncio
import dataclasses
from typing import Annotated

import pydantic
import pytest
from langchain_core.messages import SystemMessage, ToolMessage, trim_messages
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.tools import tool

from pausepoint.engine import (
    AgentState,
    Command,
    InjectedState,
    InMemoryStore,
    InvalidUpdateError,
    MessagesState,
    Send,
    StateGraph,
    ToolNode,
    add_messages,
    create_react_agent,
    interrupt,
)
from pausepoint.storage import InMemorySaver
from tests.engine.agents.scripted import OURS, THEIRS, THREAD, Model, both_drivers, calling, outline

pytestmark = pytest.mark.filterwarnings("ignore:create_react_agent has been moved")


@tool
def add(a: int, b: int):
    """Add."""
    return a + b


@tool(return_direct=True)
def finish():
    """End the run."""
    return "bye"


ADD = ("add", {"a": 1, "b": 2})
HI = {"messages": [("user", "hi")]}


def trimmed(state):
    kept = trim_messages(state["messages"], max_tokens=3, token_counter=len)
    return {"llm_input_messages": kept}


def answer_the_first_call(state):
    calls = state["messages"][-1].tool_calls[:1]
    return {"messages": [ToolMessage("no", tool_call_id=call["id"]) for call in calls]}


def story(run, lib, turns, config=None, tools=(add, finish), **options):
    model = Model(turns=turns)
    agent = lib.create_react_agent(model, list(tools), **options)
    try:
        state = run(agent, HI, config)
    except RecursionError:
        return "out of steps"
    state["messages"] = outline(state["messages"])
    return state, model.shown, agent.name, sorted(agent.get_graph().edges)


@both_drivers
@pytest.mark.parametrize("turns", [[], [[ADD, ADD], [ADD]], [[ADD, ("finish", {})]]], ids=len)
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"version": "v1", "name": "bob"},
        {"tools": [add, {"type": "web_search"}]},
        {"prompt": "Be brief."},
        {"prompt": SystemMessage("Be brief.")},
        {"prompt": lambda state: state["messages"][:1]},
        {"prompt": ChatPromptTemplate([("system", "Hi."), ("placeholder", "{messages}")])},
        {"pre_model_hook": trimmed},
        {"pre_model_hook": trimmed, "prompt": lambda state: state["messages"]},
        {"post_model_hook": answer_the_first_call},
        {"response_format": {"title": "Sum"}},
        {"response_format": ("Sum up.", {"title": "Sum"})},
        {"tools": [], "response_format": {"title": "Sum"}},
    ],
    ids="+".join,
)
def test_an_agent_says_and_shows_its_model_what_langgraphs_does(run, turns, options):
    assert story(run, OURS, turns, **options) == story(run, THEIRS, turns, **options)


@both_drivers
@pytest.mark.parametrize("limit", range(1, 7))
@pytest.mark.parametrize("last", [ADD, ("finish", {})], ids=["add", "finish"])
def test_near_the_recursion_limit_it_gives_up_where_langgraphs_does(run, limit, last):
    turns, config = [[ADD], [last], [ADD]], {"recursion_limit": limit}
    assert story(run, OURS, turns, config) == story(run, THEIRS, turns, config)


@pytest.mark.parametrize("version", ["v1", "v2"])
def test_the_same_messages_are_streamed_from_the_same_nodes_as_in_langgraph(version):
    def streamed(lib):
        agent = lib.create_react_agent(Model(turns=[[ADD]]), [add], version=version)
        events = agent.stream(HI, stream_mode="messages")
        return [(outline([message]), about["langgraph_node"]) for message, about in events]

    assert streamed(OURS) == streamed(THEIRS)


def test_a_long_thread_has_its_full_steps_in_every_run():
    agent = create_react_agent(Model(turns=[[ADD], []] * 5), [add], checkpointer=InMemorySaver())
    for _ in range(5):
        state = agent.invoke(HI, {**THREAD, "recursion_limit": 4})
    assert [message.content for message in state["messages"]].count("3") == 5


@both_drivers
def test_a_reviewers_edit_of_a_tool_call_is_what_runs(run):
    agent = create_react_agent(
        Model(turns=[[ADD]]), [add], checkpointer=InMemorySaver(), interrupt_before=["tools"]
    )
    proposal = run(agent, HI, THREAD)["messages"][-1]
    proposal.tool_calls[0]["args"]["b"] = 40
    agent.update_state(THREAD, {"messages": [proposal]})
    assert [m.content for m in run(agent, None, THREAD)["messages"]] == ["hi", "", "41", "done"]


def test_a_conversation_with_an_unanswered_call_is_an_error_that_names_it():
    agent = create_react_agent(Model(turns=[[ADD]]), [add], interrupt_before=["tools"])
    unanswered = agent.invoke(HI)["messages"]
    with pytest.raises(ValueError, match=r"add \(call-0-0\)"):
        agent.invoke({"messages": [*unanswered, ("user", "Never mind.")]})


@both_drivers
def test_a_function_picks_the_model_from_the_context(run):
    models = {"small": Model(), "large": Model()}
    agent = create_react_agent(lambda state, runtime: models[runtime.context["size"]], [add])
    run(agent, HI, context={"size": "large"})
    assert [len(model.shown) for model in models.values()] == [0, 1]


class ModelState(pydantic.BaseModel):
    messages: Annotated[list, add_messages]
    user: str = "jo"


@dataclasses.dataclass(frozen=True)
class DataclassState:
    messages: Annotated[list, add_messages]
    user: str = "jo"


@pytest.mark.parametrize("schema", [ModelState, DataclassState])
def test_the_state_may_be_a_model_or_a_dataclass(schema):
    def whoami(user: Annotated[str, OURS.InjectedState("user")]):
        """Say who asks."""
        return user

    model = Model(turns=[[("whoami", {})]])
    agent = create_react_agent(
        model,
        [whoami],
        state_schema=schema,
        prompt=lambda state: [("system", state.user), *state.messages],
        pre_model_hook=lambda state: {"llm_input_messages": state.messages[-2:]},
    )
    agent.invoke(HI)
    assert [content for _, _, content, _ in model.shown[-1][0]] == ["jo", "", "jo"]


@pytest.mark.parametrize(
    ("options", "error", "named"),
    [
        ({"version": "v3"}, ValueError, "v3"),
        ({"prompt": 3}, ValueError, "prompt"),
        ({"state_schema": ModelState, "response_format": {}}, ValueError, "structured_response"),
        ({"model": Model().bind_tools([finish])}, ValueError, "finish"),
    ],
)
def test_arguments_that_cannot_work_are_refused(options, error, named):
    with pytest.raises(error, match=named):
        create_react_agent(**{"model": Model(), "tools": [add], **options})


class Account(AgentState):
    user: str


def waiting_to_pay(pay, saver, **options):
    model = Model(turns=[[("pay", {"amount": 100}), ("pay", {"amount": 5})]])
    options |= {"checkpointer": saver, "interrupt_before": ["tools"], "state_schema": Account}
    agent = create_react_agent(model, [pay], **options)
    return agent, agent.invoke(HI | {"user": "ann"}, THREAD)["messages"][-1]


def results(state):
    return sorted(each.content for each in state["messages"] if each.type == "tool")


@tool("pay")
def pay_as_user(amount: int, user: Annotated[str, InjectedState("user")] = "nobody"):
    """Pay."""
    return f"{user} paid {amount}"


@tool("pay")
def pay(amount: int):
    """Pay."""
    return f"paid {amount}"


@both_drivers
@pytest.mark.parametrize("version", ["v1", "v2"])
@pytest.mark.parametrize("edit", ["arguments", "result", "state"])
def test_an_edit_that_comes_with_the_approval_is_what_runs(run, version, edit):
    chosen = pay_as_user if edit == "state" else pay
    agent, asking = waiting_to_pay(chosen, InMemorySaver(), version=version)
    asking.tool_calls[0]["args"]["amount"] = 60
    refusal = ToolMessage("no", tool_call_id=asking.tool_calls[0]["id"])
    update, expected = {
        "arguments": ({"messages": [asking]}, ["paid 5", "paid 60"]),
        "result": ({"messages": [refusal]}, ["no", "paid 5"]),
        "state": ({"user": "bo"}, ["bo paid 100", "bo paid 5"]),
    }[edit]
    assert results(run(agent, Command(update=update), THREAD)) == expected


def test_a_tool_that_needs_the_state_only_since_a_deploy_gets_it():
    waiting_to_pay(pay, saver := InMemorySaver())
    deployed = create_react_agent(Model(), [pay_as_user], checkpointer=saver, state_schema=Account)
    assert results(deployed.invoke(None, THREAD)) == ["ann paid 100", "ann paid 5"]


def test_a_list_of_calls_that_is_sent_to_a_tool_node_gets_the_graphs_state():
    builder = StateGraph(Account).add_node(ToolNode([pay_as_user]))
    builder.set_conditional_entry_point(lambda s: Send("tools", s["messages"][-1].tool_calls))
    given = {"messages": [calling(("pay", {"amount": 1}))], "user": "ann"}
    assert results(builder.compile().invoke(given)) == ["ann paid 1"]


@both_drivers
def test_a_prompt_takes_what_a_node_does(run):
    def prompt(state, config, *, store, runtime):
        tone = store.get(("tones",), config["configurable"]["thread_id"]).value["tone"]
        return [("system", f"{tone}, {runtime.context['language']}")]

    model, store = Model(), InMemoryStore()
    store.put(("tones",), "t", {"tone": "brief"})
    agent = create_react_agent(model, [], prompt=prompt, store=store)
    run(agent, HI, THREAD, context={"language": "Dutch"})
    assert model.shown[0][0][0][2] == "brief, Dutch"


def test_an_agent_heeds_remaining_steps_that_its_caller_sets():
    class Limited(MessagesState):
        remaining_steps: int

    agent = create_react_agent(Model(turns=[[ADD]]), [add], state_schema=Limited)
    assert "more steps" in agent.invoke(HI | {"remaining_steps": 1})["messages"][-1].content


def test_a_models_own_tags_are_streamed_after_the_runs():
    model = Model().with_config(tags=["own"])
    builder = StateGraph(MessagesState).set_entry_point("say")
    builder.add_node("say", lambda state: {"messages": model.invoke(state["messages"])})
    events = builder.compile().stream(HI, {"tags": ["run"]}, stream_mode="messages")
    assert [metadata["tags"] for _, metadata in events] == [["run", "own"]]


@pytest.mark.parametrize("as_command", [False, True])
def test_an_edit_reaches_calls_that_a_command_sent_and_keeps_what_it_added(as_command):
    def dispatch(state):
        calls = state["messages"][-1].tool_calls
        sent = [[call | {"args": call["args"] | {"b": 10}}] for call in calls]
        return Command(goto=[Send("tools", each) for each in sent])

    builder = StateGraph(MessagesState).add_node(dispatch).add_node(ToolNode([add]))
    graph = builder.set_entry_point("dispatch").compile(InMemorySaver(), interrupt_before=["tools"])
    (asking,) = graph.invoke({"messages": [calling(ADD, ADD, ADD)]}, THREAD)["messages"]
    asking.tool_calls[0]["args"] = {"a": 5, "b": 2}
    update = {"messages": [asking, ToolMessage("no", tool_call_id=asking.tool_calls[2]["id"])]}
    if not as_command:
        graph.update_state(THREAD, update)
    final = graph.invoke(Command(update=update) if as_command else None, THREAD)
    assert results(final) == ["11", "15", "no"]


def test_a_command_that_adds_a_message_asks_no_router_again():
    async def route(state):
        return [Send("tools", [call]) for call in state["messages"][-1].tool_calls]

    builder = StateGraph(MessagesState).add_node(ToolNode([add])).set_conditional_entry_point(route)
    graph = builder.compile(InMemorySaver(), interrupt_before=["tools"])
    asyncio.run(graph.ainvoke({"messages": [calling(ADD)]}, THREAD))
    assert results(asyncio.run(graph.ainvoke(Command(update={"messages": "Go."}), THREAD))) == ["3"]


@pytest.mark.parametrize("form", ["state", "calls with one id"])
def test_a_commands_edit_reaches_a_call_however_it_was_sent(form):
    def route(state):
        each = [[call] for call in state["messages"][-1].tool_calls]
        return [Send("tools", argument) for argument in ([state] if form == "state" else each)]

    asking = calling(("add", {"a": 1, "b": 1}), ADD)
    for call in asking.tool_calls if form != "state" else ():
        call["id"] = "same"
    builder = StateGraph(MessagesState).add_node(ToolNode([add])).set_conditional_entry_point(route)
    graph = builder.compile(InMemorySaver(), interrupt_before=["tools"])
    (asking,) = graph.invoke({"messages": [asking]}, THREAD)["messages"]
    asking.tool_calls[1]["args"]["a"] = 7
    assert results(graph.invoke(Command(update={"messages": [asking]}), THREAD)) == ["2", "9"]


def test_a_call_that_finished_beside_a_question_cannot_be_edited():
    @tool
    def ask():
        """Ask."""
        return interrupt("Go?")

    model = Model(turns=[[ADD, ("ask", {})]])
    agent = create_react_agent(model, [add, ask], checkpointer=InMemorySaver(), version="v1")
    asking = agent.invoke(HI, THREAD)["messages"][-1]
    asking.tool_calls[0]["args"]["a"] = 7
    with pytest.raises(InvalidUpdateError, match="has already run"):
        agent.update_state(THREAD, {"messages": [asking]})
    assert results(agent.invoke(Command(resume="yes"), THREAD)) == ["3", "yes"]
