import collections
import dataclasses
import datetime
import threading
import time

import numpy as np
import pandas as pd
import pydantic
import pytest
from langchain_core.messages import AIMessage

from pausepoint.engine.errors import UnstorableValueError
from pausepoint.engine.primitives import Send
from pausepoint.storage.codec import MAX_DEPTH, decode, encode, writer
from tests.storage.codec.samples import Box, Dog, Home, Pet, Point


class Zone(datetime.tzinfo):
    pass


@dataclasses.dataclass
class Bag(dict):
    owner: str


class Tagged(str):
    def __init__(self, text):
        self.tag = 1


def refusal(value):
    with pytest.raises(UnstorableValueError) as caught:
        encode(value)
    return str(caught.value)


LOCK = threading.Lock()


@pytest.mark.parametrize(
    ("value", "where"),
    [
        ({"a": [1, LOCK]}, "['a'][1]"),
        ((Box({7: LOCK}),), "[0].item[7]"),
        ({LOCK: 1}, ".keys()"),
        ({(LOCK,)}, "{...}[0]"),
        (Send("node", Pet(petName=Point(LOCK))), ".arg.name.x"),
        ([AIMessage("", additional_kwargs={"raw": LOCK})], "[0].additional_kwargs['raw']"),
        (collections.defaultdict(list, k=[LOCK]), "['k'][0]"),
    ],
)
def test_a_refusal_names_the_type_and_the_path(value, where):
    assert f"type _thread.lock at {where} cannot be stored" in refusal(value)


@pytest.mark.parametrize(
    ("value", "named"),
    [
        (collections.defaultdict(lambda: 1), "default_factory"),
        (Tagged("a"), "the attribute 'tag' besides its str"),
        (time.gmtime(0), "struct_time"),
        (type("Queue", (collections.deque,), {})(), "Queue"),
        (ValueError("bad", LOCK), "lock at .args[1]"),
        (pydantic.ValidationError.from_exception_data("Pet", []), "store str(error)"),
        (pd.Series([LOCK]), "_thread.lock"),
        (pd.Series([1, 0], dtype="Sparse[int]"), "astype"),
        (Bag("jo"), "also a dict"),
        (datetime.datetime(2027, 1, 1, tzinfo=Zone()), "Zone at .tzinfo"),
        (np.array([LOCK]), "Python objects"),
        (np.ma.array([1]), "MaskedArray"),
        ([memoryview(b"a")], "memoryview"),
        (Box, "type type"),
        (Home.model_construct(), "lacks the field 'pet'"),
        (Dog(name="not the alias"), "both a field and an extra"),
    ],
)
def test_what_would_come_back_changed_is_refused(value, named):
    assert named in refusal(value)


def test_a_cyclic_value_is_refused_by_name():
    tree = {"text": "x" * 5_000_000, "children": []}
    tree["children"] += ({"parent": tree} for _ in range(10_000))
    assert "dict at ['children'][0]['parent'] cannot be stored: it contains itself" in refusal(tree)

    box = Box(None)
    box.item = [box]
    assert "cyclic" in refusal(box)


def test_a_part_that_appears_twice_is_no_cycle():
    shared = [(1,)]
    assert decode(encode([shared, shared])) == [[(1,)], [(1,)]]


@pytest.mark.parametrize(
    "wrap", [lambda v: [v], lambda v: {"k": v}, lambda v: {1: v}, lambda v: (v,), Box]
)
@pytest.mark.parametrize("core", [1, 2**70])
def test_nesting_works_up_to_the_limit_and_is_refused_past_it(wrap, core):
    value = core
    for _ in range(MAX_DEPTH):
        value = wrap(value)
    assert decode(encode(value)) == value
    message = refusal(wrap(value))
    assert f"more than {MAX_DEPTH} levels" in message
    assert len(message) < 250


def test_a_value_past_the_size_limit_is_refused_before_it_is_all_written(monkeypatch):
    monkeypatch.setattr(writer, "MAX_BYTES", 2**21)
    doubling = [1]
    for _ in range(80):
        doubling = [doubling, doubling]
    for value in ("x" * 2**21, ["x" * 2**20] * 1_000_000, doubling):
        assert "more than 2 MiB" in refusal(value)
