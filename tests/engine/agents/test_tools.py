import asyncio
import threading
from typing import Annotated

import pytest
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langchain_core.tools import InjectedToolArg, InjectedToolCallId

from pausepoint.engine import START, Command, ToolNode, interrupt, tools_condition
from pausepoint.storage import InMemorySaver
from tests.engine.agents.scripted import OURS, THEIRS, THREAD, both_drivers, calling, outline

# LangGraph warns when its own ToolRuntime holds a context.
pytestmark = pytest.mark.filterwarnings("ignore:Pydantic serializer warnings")


def add(a: int, b: int):
    """Add."""
    return a + b


def fail():
    """Fail."""
    raise ValueError("broken")


def toolbox(lib):
    def whoami(
        state: Annotated[dict, lib.InjectedState],
        user: Annotated[str, lib.InjectedState("user")],
        runtime: lib.ToolRuntime,
        nickname: Annotated[str | None, lib.InjectedState("nickname")] = None,
        role: Annotated[str, InjectedToolArg] = "guest",
    ):
        """Say who asks."""
        return [sorted(state), user, nickname, role, runtime.tool_call_id, runtime.context]

    def rename(name: str, call_id: Annotated[str, InjectedToolCallId]):
        """Rename the user."""
        answer = ToolMessage("renamed", tool_call_id=call_id)
        return lib.Command(update={"user": name, "messages": [answer]})

    def forgetful():
        """Leave the call unanswered."""
        return lib.Command(update={"user": "nobody"})

    return [add, fail, whoami, rename, forgetful]


def app(lib, tools, checkpointer=None, **options):
    class State(lib.MessagesState):
        user: str

    builder = lib.StateGraph(State).add_node(lib.ToolNode(tools, **options))
    return builder.add_edge(START, "tools").compile(checkpointer=checkpointer)


def result(run, lib, calls, **options):
    given = {"user": "jo", "messages": [calling(*calls), HumanMessage("and hurry")]}
    try:
        state = run(app(lib, toolbox(lib), **options), given, context={"shop": 1})
    except Exception as error:
        return type(error).__name__
    return state["user"], outline(state["messages"])


@both_drivers
@pytest.mark.parametrize(
    "calls",
    [
        [],
        [("add", {"a": 1, "b": 2}), ("add", {"a": 3, "b": "4"})],
        [("add", {"a": "one"})],
        [("unknown", {})],
        [("fail", {})],
        [("whoami", {"user": "root", "role": "admin", "nickname": "boss"})],
        [("add", {"a": 1, "b": 2}), ("rename", {"name": "sam"})],
        [("forgetful", {})],
    ],
    ids=str,
)
def test_tool_calls_have_langgraphs_results(run, calls):
    assert result(run, OURS, calls) == result(run, THEIRS, calls)


def only_lookups(error: KeyError | IndexError):
    return "not found"


@both_drivers
@pytest.mark.parametrize("call", [("fail", {}), ("add", {})], ids=str)
@pytest.mark.parametrize(
    "handling", [True, False, "Oops", ValueError, (KeyError,), only_lookups, lambda error: "?"]
)
def test_the_same_errors_reach_the_model_as_in_langgraph(run, call, handling):
    ours, theirs = (result(run, lib, [call], handle_tool_errors=handling) for lib in (OURS, THEIRS))
    assert ours == theirs


@both_drivers
def test_a_wrapper_may_change_a_call_as_in_langgraph(run):
    def doubled(request, execute):
        return execute(request.override(tool_call={**request.tool_call, "args": {"a": 2, "b": 2}}))

    calls = [("add", {"a": 1, "b": 1})]
    ours, theirs = (result(run, lib, calls, wrap_tool_call=doubled) for lib in (OURS, THEIRS))
    assert ours == theirs
    assert ours[1][-1][2] == "4"


def test_an_async_wrapper_runs_under_asyncio_and_is_never_skipped():
    async def twice(request, execute):
        await execute(request)
        return await execute(request)

    node, given = ToolNode([add], awrap_tool_call=twice), [calling(("add", {"a": 1, "b": 2}))]
    assert asyncio.run(node.ainvoke(given))[0].content == "3"
    with pytest.raises(TypeError, match="ainvoke"):
        node.invoke(given)


def test_the_model_is_told_which_argument_is_wrong_and_nothing_of_the_state():
    def look(page: int, state: Annotated[dict, OURS.InjectedState]):
        """Look."""

    given = {"password": "hunter2", "messages": [calling(("look", {}))]}
    (answer,) = ToolNode([look]).invoke(given)["messages"]
    assert "page: Field required" in answer.content
    assert "hunter2" not in answer.content


def test_a_key_that_the_state_lacks_fails_the_run_and_not_the_model():
    with pytest.raises(TypeError, match="user: Field required"):
        app(OURS, toolbox(OURS)).invoke({"messages": [calling(("whoami", {}))]})


def test_outside_a_graph_it_takes_messages_or_calls():
    message = calling(("add", {"a": 1, "b": 2}))
    node = ToolNode([add], messages_key="chat")
    assert node.invoke([message])[0].content == "3"
    assert node.invoke({"chat": [message]})["chat"][0].content == "3"
    assert node.invoke(message.tool_calls)["chat"][0].content == "3"


@both_drivers
def test_calls_run_at_the_same_time(run):
    barrier = threading.Barrier(2, timeout=10)

    def meet():
        """Wait for the other call."""
        return barrier.wait()

    state = run(app(OURS, [meet]), {"messages": [calling(("meet", {}), ("meet", {}))]})
    assert sorted(message.content for message in state["messages"][1:]) == ["0", "1"]


@both_drivers
def test_parallel_calls_keep_their_answers_apart_and_each_acts_once(run):
    acted = []

    def pay(to: str):
        """Pay, if a person agrees."""
        amount = interrupt(f"How much for {to}?") if to != "cat" else 0
        acted.append(to)
        return f"{to} {amount}"

    graph = app(OURS, [pay], InMemorySaver(), handle_tool_errors=True)
    message = calling(*(("pay", {"to": to}) for to in ("ann", "bob", "cat")))
    ann, bob = run(graph, {"messages": [message]}, THREAD)["__interrupt__"]
    assert (ann.value, bob.value) == ("How much for ann?", "How much for bob?")
    assert run(graph, Command(resume={bob.id: 2}), THREAD)["__interrupt__"] == [ann]
    state = run(graph, Command(resume={ann.id: 1}), THREAD)
    assert [message.content for message in state["messages"][1:]] == ["ann 1", "bob 2", "cat 0"]
    assert acted == ["cat", "bob", "ann"]


@both_drivers
def test_questions_are_listed_in_the_order_of_the_calls_whichever_asks_first(run):
    bob_has_asked = threading.Event()

    def pay(to: str):
        """Pay, if a person agrees."""
        assert to == "bob" or bob_has_asked.wait(30)
        try:
            return interrupt(to)
        finally:
            bob_has_asked.set()

    message = calling(("pay", {"to": "ann"}), ("pay", {"to": "bob"}))
    paused = run(app(OURS, [pay], InMemorySaver()), {"messages": [message]}, THREAD)
    assert [question.value for question in paused["__interrupt__"]] == ["ann", "bob"]


def test_a_retry_runs_only_the_call_that_failed():
    ran = []

    def post(to: str):
        """Post, with one outage."""
        ran.append(to)
        if to == "bob" and ran.count(to) == 1:
            raise ConnectionError

    graph = app(OURS, [post], InMemorySaver())
    with pytest.raises(ConnectionError):
        graph.invoke(
            {"messages": [calling(("post", {"to": "ann"}), ("post", {"to": "bob"}))]}, THREAD
        )
    assert len(graph.invoke(None, THREAD)["messages"]) == 3
    assert sorted(ran) == ["ann", "bob", "bob"]


def test_tools_condition_routes_on_the_last_message():
    assert tools_condition({"messages": [calling(("add", {}))]}) == "tools"
    assert tools_condition([calling(("add", {})), AIMessage("done")]) == "__end__"
    with pytest.raises(ValueError, match="'chat'"):
        tools_condition({"messages": [AIMessage("")]}, "chat")


@both_drivers
def test_each_call_has_an_idempotency_key_of_its_own_which_a_retry_keeps(run):
    keys = []

    def pay(order: int, runtime: OURS.ToolRuntime):
        """Pay."""
        keys.append((order, runtime.execution_info.idempotency_key))
        if order == 2 and [each for each, _ in keys].count(2) == 1:
            raise ConnectionError

    graph = app(OURS, [pay], InMemorySaver())
    with pytest.raises(ConnectionError):
        run(graph, {"messages": [calling(("pay", {"order": 1}), ("pay", {"order": 2}))]}, THREAD)
    run(graph, None, THREAD)
    assert (len(keys), len({key for _, key in keys})) == (3, 2)
