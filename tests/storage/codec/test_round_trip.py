import collections
import os
import subprocess
import sys

import numpy as np
import ormsgpack
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from langchain_core.messages import AIMessage, HumanMessage

from pausepoint.engine.errors import DamagedDataError, UnstorableValueError
from pausepoint.engine.primitives import Interrupt, Send
from pausepoint.storage.codec import Serde, decode, encode
from tests.scale import scale
from tests.storage.codec.samples import SAMPLES, Box, picture, values


class Text(str):
    pass


ODD = [Text("a"), {Text("a"): 1}, memoryview(b"a"), ormsgpack.Ext(1, b""), np.longlong(1), len]


@pytest.mark.parametrize("value", SAMPLES, ids=lambda value: type(value).__name__)
def test_every_kind_of_value_comes_back_exactly(value):
    data = encode(value)
    assert picture(decode(data)) == picture(value)
    assert encode(decode(data)) == data
    assert encode(decode(data, build=False)) == data


@pytest.mark.soak
@settings(max_examples=scale(300, 10_000))
@given(values(st.sampled_from(ODD)))
def test_any_value_comes_back_exactly_or_is_refused(value):
    try:
        data = encode(value)
    except UnstorableValueError as error:
        culprits = ("memoryview", "Ext", "longlong", "builtin_function")
        assert any(name in str(error) for name in culprits)
        return
    assert picture(decode(data)) == picture(value)
    assert encode(decode(data)) == data
    # Without its class, a subclass of str reads as a str.
    assert encode(decode(data, build=False)) == data or b":Text" in data


@pytest.mark.parametrize("count", [0, 15, 16, 2**16 - 1, 2**16])
def test_lists_and_dicts_are_a_header_and_the_bytes_of_their_items(count):
    items = [*SAMPLES[-count:][:count], *range(count)][:count]
    header = ormsgpack.packb([None] * count).removesuffix(b"\xc0" * count)
    assert encode(items) == header + b"".join(map(encode, items))

    fields = {str(place): item for place, item in enumerate(items)}
    pairs = b"".join(encode(key) + encode(item) for key, item in fields.items())
    assert encode(fields).endswith(pairs)
    assert decode(encode(fields)).keys() == fields.keys()


def test_the_bytes_are_the_same_in_every_process():
    script = (
        "import sys; from pausepoint.storage.codec import decode, encode\n"
        "import tests.storage.codec.samples\n"
        "sys.stdout.buffer.write(encode(decode(sys.stdin.buffer.read())))"
    )
    data = encode([SAMPLES, set("abcdefghij")])
    environment = {**os.environ, "PYTHONHASHSEED": "7"}
    again = subprocess.check_output([sys.executable, "-c", script], input=data, env=environment)
    assert again == data


def test_a_cached_property_is_no_part_of_a_value():
    box = Box(1)
    before = encode(box)
    assert box.opened
    assert encode(box) == before


def test_a_message_costs_little_more_than_its_text_and_id():
    for cls in (HumanMessage, AIMessage):
        assert len(encode(cls("x" * 500, id="i" * 36))) <= 500 + 36 + 14


def test_loaded_values_share_nothing_and_can_be_changed():
    first, second, array = decode(encode([AIMessage("a"), AIMessage("b"), np.zeros(2)]))
    first.tool_calls.append("call")
    first.name = "bot"
    array[0] = 1
    assert second.tool_calls == []
    assert "name" not in second.model_fields_set
    assert decode(encode(AIMessage("c"))).tool_calls == []


def test_an_empty_field_of_a_message_keeps_its_type():
    message = AIMessage("a")
    message.additional_kwargs = collections.OrderedDict()
    assert type(decode(encode(message)).additional_kwargs) is collections.OrderedDict


def test_the_serde_carries_a_checkpoint_and_its_pending_writes():
    checkpoint = {
        "channel_values": {"messages": [HumanMessage("hi")]},
        "pending_sends": [Send("a", {"n": 1})],
        "results": [(0, "a", [("key", {1})])],
    }
    for value in (checkpoint, [("task", "__interrupt__", [Interrupt("why?")])], None):
        assert picture(Serde().loads_typed(Serde().dumps_typed(value))) == picture(value)
    with pytest.raises(DamagedDataError, match="pickle"):
        Serde().loads_typed(("pickle", b"N."))
