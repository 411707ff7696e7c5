"""Changes made in place are found, and only those, though a saver remembers what it stored."""

import dataclasses

import pytest
from langchain_core.messages import AIMessage, HumanMessage

from pausepoint.engine import Command, MessagesState, ProposalChangedError, interrupt
from pausepoint.storage import SqliteSaver
from tests.storage.savers import line, thread


def chat(saver, also=lambda messages: None):
    def reply(state):
        also(state["messages"])
        return {"messages": [AIMessage("reply")]}

    return line(saver, schema=MessagesState, reply=reply)


def say(graph):
    return graph.invoke({"messages": [HumanMessage("hello")]}, thread())["messages"]


def stored_texts(path):
    with SqliteSaver(path) as fresh:
        return [each.content for each in chat(fresh).get_state(thread()).values["messages"]]


@pytest.fixture
def saver(path):
    with SqliteSaver(path) as saver:
        for _ in range(30):
            say(chat(saver))
        yield saver


def test_what_a_caller_does_to_a_result_reaches_neither_the_next_turn_nor_the_store(saver, path):
    graph = chat(saver)
    say(graph)[0].content = "scribble"
    graph.get_state(thread()).values["messages"][1].additional_kwargs["scribble"] = 1
    messages = say(graph)
    assert (messages[0].content, messages[1].additional_kwargs) == ("hello", {})
    assert stored_texts(path) == ["hello", "reply"] * 32


def test_what_a_node_changes_in_place_is_stored_and_leaves_earlier_results(saver, path):
    earlier = say(chat(saver))
    say(chat(saver, lambda messages: setattr(messages[2], "content", "redacted")))
    assert stored_texts(path)[:3] == ["hello", "reply", "redacted"]
    assert (earlier[2].content, say(chat(saver))[2].content) == ("hello", "redacted")


def test_an_edit_through_another_saver_is_seen(saver, path):
    first = say(chat(saver))[0]
    with SqliteSaver(path) as other:
        chat(other).update_state(thread(), {"messages": [HumanMessage("howdy", id=first.id)]})
    assert say(chat(saver))[0].content == "howdy"


def test_values_that_load_differently_after_a_deploy_were_not_changed_in_place(path, monkeypatch):
    def deploy(*fields):
        cls = dataclasses.make_dataclass("Line", ["number", *fields])
        cls.__module__ = __name__
        monkeypatch.setitem(globals(), "Line", cls)
        return cls

    nodes = {"check": lambda state: None, "ask": lambda state: {"log": [interrupt("Pay?")]}}
    with SqliteSaver(path) as saver:
        graph = line(saver, ["check"], **nodes)
        graph.invoke({"value": [*map(deploy(), range(500))]}, thread())
        deploy(("notes", list, dataclasses.field(default_factory=list)))
        with pytest.raises(ProposalChangedError):
            graph.invoke(None, thread())
        graph.invoke(None, thread())
        final = graph.invoke(Command(resume="yes"), thread())
    assert (final["log"], final["value"][0].notes) == (["yes"], [])
