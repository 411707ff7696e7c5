import enum
import sys
from collections import deque
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path
from uuid import uuid4

import ormsgpack
import pytest
from hypothesis import given
from hypothesis import strategies as st
from langchain_core.messages import AIMessage
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.types import Command
from pydantic import SecretStr, create_model

from pausepoint.engine.checkpoint.records import StoredObject, checkpoint_config
from pausepoint.engine.errors import DamagedDataError
from pausepoint.engine.proposals.plain import plain
from pausepoint.storage.langgraph.values import MAX_OBJECT_DEPTH, decode
from tests.console.backends.langgraph.apps import ask, build
from tests.storage.langgraph.files import Mirror


def stored(value):
    return decode(*JsonPlusSerializer().dumps_typed(value))


@pytest.mark.parametrize(
    "value",
    [
        None,
        b"\x00",
        {1: [2.5, "é"]},
        {1, 2},
        deque([1]),
        Decimal("1.10"),
        Path("/a/b"),
        uuid4(),
        date(2027, 1, 2),
        time(3, 4, tzinfo=UTC),
        timedelta(1, 2),
        datetime(2027, 1, 2, tzinfo=UTC),
    ],
    ids=type,
)
def test_standard_values_come_back_equal(value):
    assert stored(value) == value


def test_a_message_comes_as_its_fields():
    call = {"name": "refund", "args": {"amount": 1}, "id": "c", "type": "tool_call"}
    message = stored(AIMessage("hi", id="m", tool_calls=[call]))
    assert message.name == "AIMessage"
    shown = [message.fields[name] for name in ("type", "content", "id", "tool_calls")]
    assert shown == ["ai", "hi", "m", [call]]


def test_an_enum_comes_as_its_value_and_a_secret_without_its_own():
    assert stored(enum.Enum("Tone", {"CALM": "calm"}).CALM).fields == {"value": "calm"}
    assert plain(stored(enum.Enum("Tone", {"CALM": "calm"}).CALM)) == "calm"
    assert plain(stored(create_model("Vote", value=(int, 1))())) == {"value": 1}
    secret = stored(SecretStr("hunter2"))
    assert (secret.name, "hunter2" in repr(secret)) == ("SecretStr", False)


def ext(code, *payload):
    return ormsgpack.packb(ormsgpack.Ext(code, ormsgpack.packb(payload)))


def test_what_the_data_names_is_neither_imported_nor_called(tmp_path):
    assert decode("msgpack", ext(0, "os", "mkdir", str(tmp_path / "made"))).name == "mkdir"
    assert decode("msgpack", ext(1, "this", "s", [])) == StoredObject("this", "s", {})
    pickled = decode("pickle", b"cos\nmkdir\n(V%s\ntR." % bytes(tmp_path / "made"))
    assert (pickled.kind, "this" in sys.modules, [*tmp_path.iterdir()]) == ("pickled", False, [])


def test_objects_nested_past_the_limit_are_refused():
    def nest(depth, lists):
        data = b"\x01"
        for _ in range(depth):
            payload = b"\x93\xa1m\xa1C" + b"\x91" * lists + data
            data = ormsgpack.packb(ormsgpack.Ext(0, payload))
        return data

    assert decode("msgpack", nest(MAX_OBJECT_DEPTH, lists=200)).name == "C"
    with pytest.raises(DamagedDataError):
        decode("msgpack", nest(MAX_OBJECT_DEPTH + 1, lists=0))


_PLAIN = st.recursive(
    st.none() | st.integers(-(2**63), 2**63) | st.text(max_size=3) | st.floats(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=5), inner),
    max_leaves=5,
)
_NAMES = st.sampled_from(
    ["builtins set", "datetime timedelta", "uuid UUID", "decimal Decimal", "datetime datetime"]
    + [f"langgraph.types {name}" for name in ("Send", "Interrupt", "Overwrite")]
)


@given(st.integers(0, 9), _NAMES, _PLAIN)
def test_any_object_is_shown_or_reported_as_damaged(code, name, given):
    try:
        repr(decode("msgpack", ext(code, *name.split(), given)))
    except DamagedDataError as error:
        assert "msgpack" in str(error)


def test_an_encrypted_thread_is_labelled_and_its_question_still_shows_it_paused(app):
    app.saver.serde = EncryptedSerializer(Mirror())
    app.start(build("a q", q=ask("q")).compile())
    reader = app.reader()
    (value,) = reader.inspect(checkpoint_config("t")).checkpoint["channel_values"].values()
    pause = reader.get_pause("t")
    assert (value.kind, pause.interrupts[0].value.kind) == ("encrypted", "encrypted")
    assert pause.nodes == ("q",)
    app.invoke(Command(resume=1))
    assert reader.get_thread("t").status == "done"
