"""Kept messages only save time: the result is always that of `decode`, and nobody else's."""

import datetime

import pytest
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, ToolMessage

from pausepoint.engine.errors import DamagedDataError
from pausepoint.storage.codec import conversations, decode, encode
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


class Loader:
    """Loads conversations as runs do, and notes which bytes had to be decoded."""

    def __init__(self, *earlier):
        self.known, self.decoded = Conversations(), []
        for messages in earlier:
            self(messages)

    def __call__(self, messages, key="key"):
        self.decoded = []
        read = lambda data: self.decoded.append(data) or decode(data)  # noqa: E731
        return self.known.load(key, encode(messages), read)[0]


def test_only_the_new_end_of_a_conversation_is_decoded():
    load = Loader(chat(19), chat(20))
    assert picture(load(chat(21))) == picture(chat(21))
    assert load.decoded == [encode(turn(20))]


def test_that_holds_too_while_the_caller_keeps_the_last_result():
    load = Loader()
    for turns in range(10, 15):
        result = load(chat(turns))
    assert load.decoded == [encode(turn(12) + turn(13))]
    assert picture(result) == picture(chat(14))


HELD = {
    "a message": lambda m: m[1],
    "its fields": lambda m: vars(m[1]),
    "a list": lambda m: m[1].tool_calls[0]["args"]["tags"],
    "an empty dict": lambda m: m[1].additional_kwargs,
    "its extras": lambda m: m[1].model_extra,
    "the names that were set": lambda m: m[1].model_fields_set,
}


@pytest.mark.parametrize("part", HELD)
def test_nothing_that_a_caller_still_holds_is_handed_to_another(part):
    load = Loader(chat(11))
    held = HELD[part](load(chat(12)))
    for turns in (12, 13, 14):
        assert HELD[part](load(chat(turns))) is not held


def test_every_kind_of_value_within_a_message_comes_back_exactly():
    for artifact in SAMPLES:
        messages = chat(4, artifact)
        assert picture(Loader(messages)(messages)) == picture(decode(encode(messages)))


@pytest.mark.parametrize("odd", [Memo("mine"), HumanMessage("a", mood="odd"), "text", {"a": 1}])
def test_an_unusual_item_among_the_messages_comes_back_exactly(odd):
    messages = [*chat(5), odd, *chat(10)]
    assert picture(Loader(chat(5), messages)(messages)) == picture(messages)


def test_instances_of_the_users_classes_are_always_made_afresh():
    load = Loader(chat(12, Box(1)))
    load(chat(12, Box(1)))
    assert load.decoded == [encode(chat(12, Box(1)))]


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
    "renamed key": lambda m: m[2].artifact.update(b=m[2].artifact.pop("a")),
    "class": lambda m: setattr(m[0], "__class__", SystemMessage),
    "order": lambda m: m.reverse(),
    "fewer": lambda m: m.__delitem__(slice(17, None)),
    "first": lambda m: m.pop(0),
}


@pytest.mark.parametrize("change", CHANGES)
def test_no_change_in_place_reaches_a_later_run(change):
    load = Loader()
    CHANGES[change](load(chat(12, {"a": 1})))
    assert picture(load(chat(12, {"a": 1}))) == picture(chat(12, {"a": 1}))


@pytest.mark.parametrize(
    "other", [chat(12)[1:], chat(5), [*chat(6), *chat(9)], chat(12, "x"), chat(1), "text", [1] * 20]
)
def test_other_bytes_under_the_same_key_are_read_as_they_are(other):
    assert picture(Loader(chat(12))(other)) == picture(other)


def test_inspecting_a_neighbouring_checkpoint_reads_only_the_messages_that_differ():
    known, edited = Conversations(), chat(9)
    edited[3].content = "edited"
    first, second = known.inspect(encode(chat(8))), known.inspect(encode(edited))
    assert second == decode(encode(edited), build=False)
    assert [place for place, each in enumerate(first) if each is not second[place]] == [3]


def test_the_oldest_conversations_are_forgotten(monkeypatch):
    monkeypatch.setattr(conversations, "MAX_KEPT", 300_000)
    load = Loader(chat(8))
    for key in range(4):
        load(chat(8), key)
    load(chat(8), 3)
    assert load.decoded == [encode([])]
    load(chat(8))
    assert load.decoded == [encode(chat(8))]


def test_a_damaged_end_is_refused_and_spoils_no_later_load():
    load = Loader(chat(8))
    with pytest.raises(DamagedDataError):
        load.known.load("key", encode(chat(9))[:-1], decode)
    assert picture(load(chat(9))) == picture(chat(9))
