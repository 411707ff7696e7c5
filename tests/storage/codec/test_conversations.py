"""Templates only save time: the result is always that of `decode` and `encode` themselves."""

import datetime
import gc
import threading

import pytest
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, ToolMessage

from pausepoint.engine.errors import DamagedDataError, UnstorableValueError
from pausepoint.storage.codec import conversations, decode, encode, writer
from pausepoint.storage.codec.conversations import Conversations
from tests.storage.codec.samples import SAMPLES, Box, Memo, picture


def turn(n, artifact=None):
    call = {"name": "find", "args": {"n": 1, "tags": ["a"]}, "id": f"call-{n}"}
    return [
        HumanMessage(f"Question {n}", id=f"h{n}"),
        AIMessage("", id=f"c{n}", tool_calls=[call]),
        ToolMessage("Found", id=f"t{n}", tool_call_id=f"call-{n}", artifact=artifact),
        AIMessage(f"Answer {n}", id=f"a{n}"),
    ]


def chat(turns, artifact=None):
    return [message for n in range(turns) for message in turn(n, artifact)]


def familiar_with(messages):
    """As after a chat in which the messages came a few at a time."""
    known = Conversations()
    for count in (*range(0, len(messages), 7), len(messages)):
        assert known.encode("key", messages[:count]) == encode(messages[:count])
    return known, encode(messages)


def test_only_the_new_end_of_a_conversation_is_decoded():
    known, _ = familiar_with(chat(20))
    decoded = []
    loaded = known.decode(
        "key", encode(chat(21)), lambda data: decoded.append(data) or decode(data)
    )
    assert picture(loaded) == picture(chat(21))
    assert decoded == [encode(turn(20))]


def test_every_kind_of_value_within_a_message_comes_back_exactly():
    for artifact in SAMPLES:
        messages = chat(4, artifact)
        known, data = familiar_with(messages)
        loaded = known.decode("key", data, decode)
        assert picture(loaded) == picture(decode(data))
        assert known.encode("key", loaded) == data


@pytest.mark.parametrize("odd", [Memo("mine"), HumanMessage("a", mood="odd"), "text", {"a": 1}])
def test_an_unusual_item_among_the_messages_comes_back_exactly(odd):
    messages = [*chat(5), odd, *chat(10)]
    known, data = familiar_with(messages)
    assert picture(known.decode("key", data, decode)) == picture(messages)
    assert known.encode("key", messages) == data


CHANGES = {
    "text": lambda m: setattr(m[0], "content", "other"),
    "same value, now given": lambda m: setattr(m[0], "name", None),
    "nested": lambda m: m[1].tool_calls[0]["args"]["tags"].append("b"),
    "equal number": lambda m: m[1].tool_calls[0]["args"].update(n=1.0),
    "equal truth": lambda m: m[1].tool_calls[0]["args"].update(n=True),
    "list to tuple": lambda m: m[1].tool_calls[0]["args"].update(tags=("a",)),
    "subclass": lambda m: vars(m[0]).update(content=m[0].text),
    "key": lambda m: m[0].additional_kwargs.update({1: datetime.date.min}),
    "extra": lambda m: setattr(m[0], "mood", "odd"),
    "object": lambda m: setattr(m[2].artifact, "item", 2),
    "class": lambda m: setattr(m[0], "__class__", SystemMessage),
    "order": lambda m: m.reverse(),
    "fewer": lambda m: m.__delitem__(slice(17, None)),
    "first": lambda m: m.pop(0),
}


@pytest.mark.parametrize("change", CHANGES)
def test_any_change_in_place_is_encoded_and_reaches_no_later_reader(change):
    known, data = familiar_with(chat(12, Box(1)))
    loaded = known.decode("key", data, decode)
    CHANGES[change](loaded)
    assert known.encode("key", loaded) == encode(loaded) != data
    assert picture(known.decode("key", data, decode)) == picture(chat(12, Box(1)))


@pytest.mark.parametrize(
    "other", [chat(12)[1:], chat(5), [*chat(6), *chat(9)], chat(12, "x"), chat(1), "text", [1] * 20]
)
def test_other_bytes_under_the_same_key_are_read_as_they_are(other):
    known, _ = familiar_with(chat(12))
    assert picture(known.decode("key", encode(other), decode)) == picture(other)
    assert known.encode("key", other) == encode(other)


def test_inspecting_a_neighbouring_checkpoint_reads_only_the_messages_that_differ():
    known, edited = Conversations(), chat(9)
    edited[3].content = "edited"
    first, second = known.inspect(encode(chat(8))), known.inspect(encode(edited))
    assert second == decode(encode(edited), build=False)
    assert [place for place, each in enumerate(first) if each is not second[place]] == [3]


def test_a_refusal_names_the_place_in_the_whole_list():
    known, data = familiar_with(chat(12))
    loaded = known.decode("key", data, decode)
    loaded[20].additional_kwargs["raw"] = threading.Lock()
    with pytest.raises(UnstorableValueError, match=r"\[20\].additional_kwargs\['raw'\]"):
        known.encode("key", loaded)


def test_the_oldest_conversations_are_forgotten(monkeypatch):
    known, data = familiar_with(chat(8))
    monkeypatch.setattr(conversations, "MAX_KEPT", 3 * len(data))
    for key in range(3):
        known.encode(key, chat(8))
    decoded = []
    known.decode("key", data, lambda part: decoded.append(part) or decode(part))
    assert decoded == [data]


@pytest.mark.parametrize("collects", [True, False])
def test_the_garbage_collector_is_left_as_it_was_found(collects):
    known, data = familiar_with(chat(9))
    (gc.enable if collects else gc.disable)()
    try:
        with pytest.raises(DamagedDataError):
            known.decode("key", data[:-1], decode)
        assert gc.isenabled() == collects
    finally:
        gc.enable()


def test_a_conversation_past_the_size_limit_is_refused(monkeypatch):
    for module in (conversations, writer):
        monkeypatch.setattr(module, "MAX_BYTES", 2**21)
    with pytest.raises(UnstorableValueError, match="more than 2 MiB"):
        Conversations().encode("key", [AIMessage("x" * 2**15)] * 1_000_000)
