"""A loaded conversation that is passed on is not read again, and no change to it is missed."""

import gc

import pytest
from langchain_core.messages import AIMessage, HumanMessage

from pausepoint.engine import Command, MessagesState, entrypoint, interrupt, task
from pausepoint.storage import SqliteSaver
from pausepoint.storage.codec import MAX_DEPTH, conversations
from tests.engine.peers import OURS, THREAD


def chat(length, **fields):
    return [HumanMessage(f"Line {n}", id=f"m{n}", **fields) for n in range(length)]


def texts(messages):
    return [message.content for message in messages]


def reply(state):
    return {"messages": [AIMessage(f"Reply to {len(state['messages'])}")]}


def ask(state):
    interrupt("Reply?")


def as_node(inner, saver):
    return OURS.chain(MessagesState, ("inner", inner), checkpointer=saver)


def in_node(inner, saver):
    outer = ("outer", lambda state: {"messages": inner.invoke(state)["messages"][-1]})
    return OURS.chain(MessagesState, outer, checkpointer=saver)


def in_entrypoint(inner, saver):
    @entrypoint(checkpointer=saver)
    def turn(given, *, previous=None):
        state = inner.invoke({"messages": [*(previous or []), *given["messages"]]})
        return entrypoint.final(value=state, save=state["messages"])

    return turn


@pytest.fixture
def saver(tmp_path):
    with SqliteSaver.from_conn_string(str(tmp_path / "threads.db")) as saver:
        yield saver


@pytest.mark.parametrize("nest", [as_node, in_node, in_entrypoint])
@pytest.mark.parametrize("asks", [False, True])
def test_a_later_turn_finds_its_conversation_free_without_the_collector(
    saver, monkeypatch, nest, asks
):
    graph = nest(OURS.chain(MessagesState, *[ask] * asks, reply), saver)

    def turn(*messages):
        result = graph.invoke({"messages": list(messages)}, THREAD)
        return texts((graph.invoke(Command(resume="yes"), THREAD) if asks else result)["messages"])

    turn(*chat(40))
    made, create = [], conversations.Decoded.__init__
    gc.disable()
    try:
        for _ in range(4):
            turn(HumanMessage("Again"))
        monkeypatch.setattr(
            conversations.Decoded, "__init__", lambda self: made.append(1) or create(self)
        )
        last = turn(HumanMessage("Last"))
    finally:
        gc.enable()
    assert last[-2:] == ["Last", "Reply to 50"]
    assert not made


def test_a_message_changed_in_place_is_stored_as_a_called_graph_got_it(saver):
    inner = OURS.chain(MessagesState, ask, reply)

    def outer(state):
        if len(state["messages"]) > 40:
            state["messages"][3].content = "Changed"
            inner.invoke(state)
        return state

    graph = OURS.chain(MessagesState, outer, checkpointer=saver)
    graph.invoke({"messages": chat(40)}, THREAD)
    graph.invoke({"messages": [HumanMessage("More")]}, THREAD)
    given = graph.get_state(THREAD, subgraphs=True).tasks[0].state.values["messages"]
    assert texts(given[2:5]) == ["Line 2", "Changed", "Line 4"]


def test_a_task_runs_again_for_a_loaded_message_that_changed_and_not_for_the_same(saver):
    runs = []

    @task
    def read(messages):
        runs.append(messages[3].content)
        return messages[3].content

    @entrypoint(checkpointer=saver)
    def turn(given, *, previous=None):
        if previous is None:
            return entrypoint.final(value=None, save=given)
        before = read(previous).result()
        previous[3].content = "Line changed"
        after = read(previous).result()
        interrupt("Go on?")
        return [before, after]

    turn.invoke(chat(40), THREAD)
    turn.invoke([], THREAD)
    assert turn.invoke(Command(resume="yes"), THREAD) == runs == ["Line 3", "Line changed"]


def test_a_conversation_nested_as_deep_as_may_be_can_be_read_after_it_is_passed_on(saver):
    graph = in_entrypoint(OURS.chain(MessagesState, reply), saver)
    deep = {}
    for _ in range(MAX_DEPTH - 4):
        deep = {"below": deep}
    graph.invoke({"messages": chat(20, additional_kwargs=deep)}, THREAD)
    graph.invoke({"messages": chat(1)}, THREAD)
    assert list(saver.list(None))
    assert graph.get_state(THREAD).values["messages"][5].additional_kwargs == deep
