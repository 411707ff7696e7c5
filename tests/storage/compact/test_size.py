"""A database takes space in proportion to what is new in it."""

import itertools
from typing import Annotated, TypedDict

import pytest
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessage, ToolMessage

from pausepoint.engine import (
    START,
    Command,
    Overwrite,
    Send,
    StateGraph,
    ToolRuntime,
    add_messages,
    create_react_agent,
    entrypoint,
    interrupt,
)
from pausepoint.storage import SqliteSaver
from pausepoint.storage.transfer import export_thread, import_thread
from tests.storage.savers import State, line, loop, text, thread


class Chat(TypedDict):
    messages: Annotated[list, add_messages]


class OwnReducer(TypedDict):
    log: Annotated[list, lambda old, new: old + new]


@pytest.fixture
def size_after(path):
    def measure(work):
        with SqliteSaver(path) as saver:
            work(saver)
        return sum(file.stat().st_size for file in path.parent.iterdir())

    return measure


def test_a_conversation_takes_less_than_twice_its_text(size_after):
    def talk(saver):
        loop(saver, 1000, lambda state, n: {"log": [text(n)]}).invoke({"log": []}, thread())

    assert size_after(talk) < 2 * 1000 * 500


def test_messages_are_stored_once_however_they_are_written(size_after):
    def reply(state, n):
        message = AIMessage(text(n, 2000))
        return {"messages": [message, [message], [("user", message.content)]][n % 3]}

    def talk(saver):
        loop(saver, 300, reply, Chat).invoke({"messages": []}, thread())

    assert size_after(talk) < 1.8 * 300 * 2000


@pytest.mark.parametrize("schema", [State, OwnReducer])
def test_a_conversation_of_many_runs_is_stored_about_once(size_after, schema):
    def reply(state):
        return {"log": [text(-len(state["log"]) - 1000, 1500)]}

    def talk(saver):
        graph = line(saver, schema=schema, reply=reply)
        for turn in range(200):
            graph.invoke({"log": [text(turn, 1500)]}, thread())

    assert size_after(talk) < 1.5 * 400 * 1500


def test_a_large_value_that_steps_leave_alone_is_stored_once(size_after):
    def run(saver):
        graph = loop(saver, 40, lambda state, n: {"log": [n]})
        graph.invoke({"value": text(0, 1_000_000)}, thread())
        assert graph.get_state(thread()).values == {
            "value": text(0, 1_000_000),
            "log": [*range(40)],
        }

    assert size_after(run) < 1_200_000


def test_a_large_input_is_stored_once_even_through_a_subgraph(size_after):
    def run(saver):
        inner = line(None, read=lambda state: {"log": [len(state["value"])]})
        line(saver, first=inner, second=inner).invoke({"value": text(0, 1_000_000)}, thread())

    assert size_after(run) < 1_200_000


def test_sends_that_each_carry_the_state_share_one_copy(size_after):
    def run(saver):
        builder = StateGraph(State)
        builder.add_node("read", lambda given: {"log": [given["n"]]})
        builder.add_conditional_edges(
            START, lambda s: [Send("read", {**s, "n": n}) for n in range(200)]
        )
        graph = builder.compile(checkpointer=saver, interrupt_before=["read"])
        graph.invoke({"value": text(0, 200_000)}, thread())
        sent = [send.arg for send in saver.get(thread())["pending_sends"]]
        assert [(arg["value"], arg["n"]) for arg in sent] == [
            (sent[0]["value"], n) for n in range(200)
        ]
        assert sent[0]["value"] == text(0, 200_000)

    # One copy, and the few hundred bytes that each Send and its line in the proposal take.
    assert size_after(run) < 200_000 + 200 * 800


def test_a_growing_dict_stores_only_its_growth(size_after):
    def note(state, n):
        return {"value": {"notes": [*state["value"]["notes"], text(n)], "count": n}}

    def run(saver):
        loop(saver, 300, note).invoke({"value": {"notes": []}}, thread())

    assert size_after(run) < 4 * 300 * 500


def test_edits_of_a_long_list_copy_it_neither_to_history_nor_to_the_log(size_after):
    def edit(saver):
        items = [text(n) for n in range(2000)]
        graph = line(saver, ["review"], review=lambda state: None)
        graph.invoke({"log": items}, thread())
        for n in range(8):
            before, items = items, [*items[: n * 200], "edited", *items[n * 200 + 1 :]]
            graph.update_state(thread(), {"log": Overwrite(items)})
        logged = saver.list_decisions("t", limit=1)[0]
        assert (logged.before, logged.after) == ({"log": before}, {"log": items})

    assert size_after(edit) < 1.3 * 2000 * 500


class Replies(GenericFakeChatModel):
    def bind_tools(self, tools, **options):
        return self


def agent_with(tool):
    """It calls the tool, which takes no argument, and then replies, for each thing it is told."""

    def replies():
        for number in itertools.count():
            yield AIMessage("", tool_calls=[{"name": tool.__name__, "args": {}, "id": f"{number}"}])
            yield AIMessage("Done.")

    return create_react_agent(Replies(messages=replies()), [tool])


def look(runtime: ToolRuntime):
    """Look."""
    return len(runtime.state["messages"])


def hand_off(runtime: ToolRuntime):
    """Hand the whole conversation to the parent."""
    result = ToolMessage("Moved.", tool_call_id=runtime.tool_call_id)
    return Command(graph=Command.PARENT, update={"messages": [*runtime.state["messages"], result]})


def called_from_an_entrypoint(saver):
    agent = agent_with(look)

    def chat(given, previous):
        return agent.invoke({"messages": [*(previous or ()), given["messages"]]})["messages"]

    return entrypoint(saver)(chat)


@pytest.mark.parametrize(
    "make",
    [
        lambda saver: agent_with(look).copy({"checkpointer": saver}),
        lambda saver: line(saver, schema=Chat, agent=agent_with(hand_off)),
        called_from_an_entrypoint,
    ],
    ids=["a tool reads it", "a tool hands it off", "it has another name"],
)
def test_a_conversation_that_is_passed_around_is_not_stored_again_each_turn(size_after, make):
    def talk(saver):
        graph = make(saver)
        for turn in range(60):
            graph.invoke({"messages": text(turn, 5000)}, thread())

    assert size_after(talk) < 7 * 60 * 5000


def test_a_trimmed_thread_can_be_exported_and_imported(path):
    with SqliteSaver(path) as saver:
        graph = loop(saver, 6, lambda state, n: {"log": [n]})
        graph.invoke({"log": []}, thread())
        saver.prune(keep_last=3)
        export_thread(saver, "t", path.with_name("t.thread"))
        import_thread(saver, path.with_name("t.thread"), thread_id="copy")
        history = graph.get_state_history(thread("copy"))
        assert [len(each.values["log"]) for each in history] == [6, 5, 4]


def test_a_pending_write_that_shares_bytes_survives_a_fork_an_export_and_a_trim(path):
    items = [text(number) for number in range(100)]
    builder = StateGraph(State).add_node("copy", lambda state: {"value": state["log"]})
    builder.add_node("ask", lambda _: {"log": [interrupt("?")]})
    builder.add_edge(START, "copy").add_edge(START, "ask")
    with SqliteSaver(path) as saver:
        graph = builder.compile(saver)
        graph.invoke({"log": items}, thread())
        graph.fork(thread(), "fork")
        export_thread(saver, "t", path.with_name("t.thread"))
        assert path.with_name("t.thread").stat().st_size < 1.3 * 100 * 500
        import_thread(saver, path.with_name("t.thread"), thread_id="import")
        graph.reject(thread())
        saver.prune(keep_last=2)
        assert ("value", items) in [each[1:] for each in [*saver.list(thread())][1].pending_writes]
        for name in ("fork", "import"):
            assert graph.invoke(Command(resume="yes"), thread(name))["value"] == items
