import copy
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from langchain_core.messages import AIMessage, AIMessageChunk, HumanMessage, RemoveMessage
from langgraph.graph.message import add_messages as theirs

from pausepoint.engine.agents.messages import REMOVE_ALL_MESSAGES, add_messages


def conversation(length):
    return [HumanMessage(f"old {number}", id=str(number)) for number in range(length)]


def outcome(reducer, left, right):
    try:
        return reducer(left, right)
    except ValueError:
        return ValueError


ids = st.integers(14, 26).map(str)
written = st.one_of(
    ids.map(lambda id: AIMessage("replaced", id=id)),
    st.uuids().map(lambda id: AIMessage("new", id=str(id))),
    ids.map(lambda id: AIMessageChunk("chunk", id=id)),
    ids.map(lambda id: {"role": "user", "content": "dict", "id": id}),
    (ids | st.just(REMOVE_ALL_MESSAGES)).map(RemoveMessage),
)
meddling = {
    "nothing": lambda messages: None,
    "preview": lambda messages: add_messages(messages, [AIMessage("peek", id="25")]),
    "pop": lambda messages: messages.pop(),
    "append": lambda messages: messages.append(HumanMessage("slipped in", id="24")),
    "swap": lambda messages: messages.__setitem__(len(messages) // 2, AIMessage("x", id="23")),
    "reverse": lambda messages: messages.reverse(),
}
turns = st.tuples(st.lists(written, max_size=2), st.sampled_from(sorted(meddling)))


@settings(max_examples=300)
@given(st.lists(turns, max_size=8))
def test_merging_agrees_with_langgraph_even_when_callers_change_the_lists(turns):
    messages = conversation(20)
    for right, meddle in turns:
        before = list(messages)
        merged = outcome(add_messages, messages, right)
        assert merged == outcome(theirs, before, right)
        assert list(map(id, messages)) == list(map(id, before))
        if merged is not ValueError and merged:
            messages = merged
            meddling[meddle](messages)


@pytest.mark.parametrize("right", ["hi", ("ai", "hi"), [("user", "hi")], AIMessageChunk("hi")])
def test_anything_message_like_becomes_a_message_with_an_id(right):
    ours, expected = add_messages("first", copy.copy(right)), theirs("first", copy.copy(right))
    assert [(type(m), m.content) for m in ours] == [(type(m), m.content) for m in expected]
    assert all(message.id for message in ours)


def test_a_written_message_gets_its_id_once_and_an_old_one_is_never_changed():
    old, new = HumanMessage("old", id=None), AIMessage("new", id=None)
    preview, merged = add_messages([old], new), add_messages([old], new)
    assert preview[1].id == merged[1].id == new.id is not None
    assert old.id is None
    assert merged[0].id


def test_an_old_message_given_a_new_id_and_written_back_is_not_doubled():
    messages = add_messages(conversation(30), [])
    messages[5].id = "renamed"
    assert len(add_messages(messages, [messages[5]])) == 30


def test_appending_to_a_long_conversation_does_not_read_its_old_messages():
    reads = []

    class Watched(HumanMessage):
        def __getattribute__(self, name):
            reads.append(name)
            return super().__getattribute__(name)

    messages = add_messages([], [Watched("old") for _ in range(50)])
    reads.clear()
    for _ in range(3):
        reply = AIMessage("new")
        add_messages(messages, reply)
        messages = add_messages(messages, reply)
    assert (len(messages), reads) == (53, [])


def test_a_conversation_that_is_loaded_again_leaves_no_old_copy_in_memory():
    messages = add_messages(conversation(20), [])
    first = weakref.ref(messages[0])
    messages = add_messages([each.model_copy() for each in messages], AIMessage("new"))
    assert (len(messages), first()) == (21, None)


def test_threads_that_branch_from_one_conversation_keep_their_own_messages():
    shared = add_messages(conversation(20), [])

    def talk(name):
        messages = shared
        for _ in range(300):
            messages = add_messages(messages, AIMessage(name))
        return [message.content for message in messages[20:]]

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(talk, "abcd")) == [[name] * 300 for name in "abcd"]


def test_the_openai_format_agrees_with_langgraph():
    image = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "1"}}
    left, right = conversation(1), [HumanMessage([image], id="image")]
    ours, expected = (f(format="langchain-openai")(left, right) for f in (add_messages, theirs))
    assert [m.content for m in ours] == [m.content for m in expected]
    with pytest.raises(ValueError, match="'yaml'"):
        add_messages(format="yaml")
    with pytest.raises(ValueError, match="None"):
        add_messages(left, None)
