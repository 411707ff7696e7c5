"""A database takes space in proportion to what is new in it."""

from typing import Annotated, TypedDict

import pytest
from langchain_core.messages import AIMessage

from pausepoint.engine import START, Overwrite, Send, StateGraph, add_messages
from pausepoint.storage import SqliteSaver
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
