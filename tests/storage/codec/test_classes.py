import dataclasses
import datetime
import subprocess
import sys
import types
from zoneinfo import ZoneInfo

import numpy as np
import pydantic
import pytest
from langchain_core.messages import AIMessage
from ormsgpack import Ext, packb, unpackb

from pausepoint.engine import ExecutionInfo, GraphOutput, RetryPolicy
from pausepoint.engine.api.drawing import Edge
from pausepoint.engine.checkpoint.records import StoredObject
from pausepoint.engine.errors import UnstorableValueError
from pausepoint.engine.primitives import Send
from pausepoint.storage.codec import decode, encode, register_type
from tests.storage.codec.samples import CALL, Box, Colour, Dog, Memo, Point

IMPORTS = "import dataclasses, enum, typing, pydantic\n"
DATACLASS = "@dataclasses.dataclass\nclass Draft:\n"
HEADS = [
    DATACLASS,
    "@dataclasses.dataclass(slots=True)\nclass Draft:\n",
    "class Draft(pydantic.BaseModel):\n",
    "class Draft(typing.NamedTuple):\n",
]


@pytest.fixture
def release(monkeypatch):
    """Puts a new version of the module `shop` in place."""

    def install(source):
        module = types.ModuleType("shop")
        monkeypatch.setitem(sys.modules, "shop", module)
        exec(IMPORTS + source, vars(module))
        return module

    return install


@pytest.mark.parametrize("head", HEADS)
def test_an_instance_whose_class_is_gone_is_readable_and_stored_unchanged(release, head):
    data = encode([release(head + " text: str").Draft(text="hi")] * 2)
    release("")
    unloaded = []
    value = decode(data, unloaded=unloaded)
    assert (value[0].module, value[0].name, value[0].fields) == ("shop", "Draft", {"text": "hi"})
    assert unloaded == ["shop.Draft"]
    assert encode(value) == data
    with pytest.raises(UnstorableValueError, match="only with its class loaded"):
        encode(dataclasses.replace(value[0], fields={"text": "edited"}))


@pytest.mark.parametrize("head", HEADS)
def test_a_class_may_lose_a_field_or_gain_one_with_a_default(release, head):
    data = encode(release(head + " text: str\n fax: str").Draft(text="hi", fax="1"))
    shop = release(head + " text: str\n tone: str = 'warm'")
    assert decode(data) == shop.Draft(text="hi")
    release(head + " text: str\n author: str")
    assert decode(data).fields == {"text": "hi", "fax": "1"}


@pytest.mark.parametrize(
    ("module", "value"),
    [
        ("runtime.calls", GraphOutput({"draft": "Hi"})),
        ("runtime.scope", ExecutionInfo("checkpoint", "", "task")),
        ("graph.retry", RetryPolicy(retry_on=())),
        ("graph.drawing", Edge("a", "b")),
    ],
)
def test_an_engine_class_is_found_under_the_name_that_the_first_release_stored(module, value):
    code, payload = unpackb(encode(value), ext_hook=lambda *parts: parts)
    _, *rest = unpackb(payload, ext_hook=Ext)
    name = f"pausepoint.engine.{module}:{type(value).__name__}"
    loaded = decode(packb(Ext(code, packb([name, *rest]))))
    assert (type(loaded), loaded) == (type(value), value)


def test_a_model_keeps_private_attributes_and_gains_new_ones(release):
    draft = release("class Draft(pydantic.BaseModel): pass").Draft()
    draft._seen = True
    data = encode(draft)
    release(
        "class Draft(pydantic.BaseModel):\n _log: list = pydantic.PrivateAttr(default_factory=list)"
    )
    assert (decode(data)._seen, decode(data)._log) == (True, [])


def test_an_enum_member_that_is_gone_stays_readable(release):
    data = encode(release("class Tone(enum.Enum):\n WARM = 1").Tone.WARM)
    release("class Tone(enum.Enum):\n COLD = 1")
    assert decode(data).fields == {"value": 1}


def test_a_time_zone_that_this_machine_lacks_stays_readable():
    data = encode(datetime.datetime(2027, 1, 2, tzinfo=ZoneInfo("Europe/Lisbon")))
    data = data.replace(b"Lisbon", b"Atlant")
    assert decode(data).name == "datetime"
    assert encode(decode(data)) == data


def test_classes_made_by_two_calls_of_one_function_are_kept_apart():
    def make():
        @dataclasses.dataclass
        class Draft:
            text: str

        return Draft("hi")

    drafts = [make(), make()]
    assert decode(encode(drafts)) == drafts


def test_without_building_instances_come_as_readable_fields():
    stored = [
        AIMessage("hi", id="m1", name="bot", tool_calls=[CALL]),
        Box((1,)),
        Dog(collar="red"),
        Colour.RED,
        Point(1),
        np.arange(4, dtype="<i2").reshape(2, 2),
    ]
    send = decode(encode(Send("node", stored)), build=False)
    calls = [{**CALL, "type": "tool_call"}]
    assert [(each.name, each.fields) for each in send.arg] == [
        (
            "AIMessage",
            {"type": "ai", "content": "hi", "id": "m1", "name": "bot", "tool_calls": calls},
        ),
        ("Box", {"item": (1,)}),
        ("Dog", {"name": "nameless", "tricks": 0, "collar": "red"}),
        ("Colour", {"value": 1}),
        ("Point", {"x": 1, "y": 0}),
        ("ndarray", {"dtype": "<i2", "shape": [2, 2], "values": [0, 1, 2, 3]}),
    ]
    assert decode(encode(Memo("a")), build=False).fields["type"] == "human"


def test_without_building_a_secret_is_masked_yet_a_change_to_it_shows():
    old, new = (decode(encode(pydantic.SecretStr(text)), build=False) for text in ("hunter2", "x"))
    assert old.name == "SecretStr"
    assert "hunter2" not in repr(old)
    assert old != new


def test_a_registered_type_is_stored_through_its_functions():
    class Money:
        def __init__(self, cents):
            self.cents = cents

    with pytest.raises(UnstorableValueError, match="register_type"):
        encode(Money(5))
    register_type(Money, lambda money: (money.cents,), lambda data: Money(*data))
    data = encode(Money(5))
    assert (type(decode(data)), decode(data).cents) == (Money, 5)
    assert decode(data, build=False).fields == {"value": (5,)}

    register_type(Money, lambda money: 1 / 0, lambda data: 1 / 0)
    assert type(decode(data)) is StoredObject
    with pytest.raises(UnstorableValueError, match="ZeroDivisionError"):
        encode(Money(5))
    with pytest.raises(ValueError, match="dict"):
        register_type(dict, list, dict)


def test_ctrl_c_while_loading_is_not_taken_for_damage():
    class Slow:
        pass

    def interrupted(data):
        raise KeyboardInterrupt

    register_type(Slow, lambda slow: None, interrupted)
    with pytest.raises(KeyboardInterrupt):
        decode(encode([(Slow(),)]))


SCRIPT = """
import dataclasses, pathlib, sys
from pausepoint.storage.codec import decode, encode

@dataclasses.dataclass
class Draft:
    text: str

def factory():
    @dataclasses.dataclass
    class Note:
        text: str
    return Note

def main(action):
    file, value = pathlib.Path("stored"), [Draft("a"), factory()("b")]
    if action == "write":
        file.write_bytes(encode(value))
    else:
        print(decode(file.read_bytes()) == value)

if __name__ == "__main__":
    main(sys.argv[1])
"""
AS_SCRIPT = ["app/flow.py"]
AS_MODULE = ["-m", "app.flow"]
IN_PACKAGE = ["-c", "import sys, app.flow; app.flow.main(sys.argv[1])"]
IMPORTED = ["-c", "import sys; sys.path.append('app'); import flow; flow.main(sys.argv[1])"]
LOADED = [
    "-c",
    "import sys, app.flow; from pausepoint.storage.codec import register_script\n"
    "register_script(app.flow); app.flow.main(sys.argv[1])",
]


@pytest.mark.parametrize(
    ("writer", "reader"),
    [
        (AS_SCRIPT, LOADED),
        (LOADED, AS_SCRIPT),
        (AS_SCRIPT, IMPORTED),
        (IMPORTED, LOADED),
        (AS_MODULE, IN_PACKAGE),
        (AS_MODULE, AS_MODULE),
    ],
)
def test_a_scripts_classes_are_found_however_it_was_loaded(tmp_path, writer, reader):
    (tmp_path / "app").mkdir()
    (tmp_path / "app" / "flow.py").write_text(SCRIPT)
    subprocess.check_call([sys.executable, *writer, "write"], cwd=tmp_path)
    assert subprocess.check_output([sys.executable, *reader, "read"], cwd=tmp_path) == b"True\n"


def test_a_reader_can_tell_an_enum_from_a_model_whose_one_field_is_value():
    reading = dataclasses.make_dataclass("Reading", ["value"])
    colour, measured = decode(encode([Colour.RED, reading(1)]), build=False)
    assert colour.fields == measured.fields == {"value": 1}
    assert (colour.wraps, measured.wraps) == (True, False)
