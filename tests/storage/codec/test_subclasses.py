import collections
import dataclasses
import json
import subprocess
import sys
import threading

import ormsgpack
import pytest
from langchain_core.messages import AIMessage

from pausepoint.engine.checkpoint.records import StoredObject
from pausepoint.storage.codec import decode, encode, register_type, subclasses

CALLS = []
CONTENTS = [
    *("text", "\ud800", 7, 2**80, 1.5, 2j, b"a", bytearray(b"a"), (1, [2]), [1, (2,)], {1, 2}),
    *(frozenset({1}), {"a": 1, 2: 3}, collections.OrderedDict(b=1, a=2)),
]


def spy(name):
    def method(self, *arguments):
        CALLS.append(name)

    return method


@pytest.mark.parametrize("contents", CONTENTS, ids=lambda contents: type(contents).__name__)
def test_a_subclass_of_a_built_in_type_comes_back_without_running_its_code(contents):
    cls = type("Mine", (type(contents),), {})
    value = cls(contents)
    for name in ("__new__", "__init__", "__setitem__", "__iter__", "__str__", "update", "extend"):
        setattr(cls, name, staticmethod(spy(name)) if name == "__new__" else spy(name))
    CALLS.clear()
    data = encode(value)
    loaded = decode(data)
    assert CALLS == []
    assert type(loaded) is cls and encode(loaded) == data
    assert repr(decode(data, build=False)) == repr(contents)


def test_the_text_of_a_message_is_stored_as_a_value_and_as_a_key():
    text = AIMessage("Hi").text
    ((key, (value,)),) = decode(encode({text: [text]})).items()
    assert (key, value, type(key), type(value)) == ("Hi", "Hi", type(text), type(text))


class Declined(ConnectionError):
    def __init__(self, card, *, code):
        CALLS.append("init")
        super().__init__(f"{card} was declined")
        self.code = code


class Missing(KeyError, OSError):
    pass


@dataclasses.dataclass
class Late(Exception):
    days: int


def raised(call):
    with pytest.raises(Exception) as caught:
        call()
    return caught.value


@pytest.mark.parametrize(
    "error",
    [
        ValueError("bad", 3),
        KeyboardInterrupt(),
        Declined("visa", code=51),
        Missing("a"),
        Late(3),
        OSError("no number"),
        ExceptionGroup("both", [KeyError("a"), Declined("amex", code=5)]),
        subprocess.CalledProcessError(2, ["ls"], b"out"),
        raised(lambda: open("/no/such/file")),  # noqa: SIM115
        raised(lambda: b"\xff".decode()),
        raised(lambda: json.loads("{")),
        raised(lambda: compile("a b", "file", "exec")),
    ],
    ids=lambda error: type(error).__name__,
)
def test_an_exception_comes_back_with_its_type_args_and_attributes(error):
    CALLS.clear()
    loaded = decode(encode(error))
    assert CALLS == []
    assert (type(loaded), repr(loaded.args), str(loaded)) == (
        type(error),
        repr(error.args),
        str(error),
    )
    assert vars(loaded) == vars(error)
    assert encode(loaded) == encode(error) == encode(decode(encode(error), build=False))


def test_an_exception_leaves_out_the_live_objects_that_hang_on_it():
    error = Declined("visa", code=51)
    error.response = {"connection": threading.Lock()}
    error.itself = error
    assert vars(decode(encode(error))) == {"code": 51}
    settings = {"password": "hunter2"}
    assert b"hunter2" not in encode(raised(lambda: settings.user))


def test_a_class_that_is_not_imported_loads_as_its_built_in_base():
    script = (
        "import sys; from pausepoint.storage.codec import decode\n"
        "missing = []; value = decode(sys.stdin.buffer.read(), unloaded=missing)\n"
        "print(value, type(value[0]), missing, {'langchain_core', 'tests'} & sys.modules.keys())"
    )
    data = encode([AIMessage("Hi").text, Declined("visa", code=51)])
    printed = subprocess.check_output([sys.executable, "-c", script], input=data).decode()
    assert printed == "['Hi', ConnectionError('visa was declined')] <class 'str'> [] set()\n"


def test_a_reader_without_classes_sees_what_an_exception_holds():
    shown = decode(encode(Declined("visa", code=51)), build=False)
    assert (shown.name, shown.fields) == ("Declined", {"args": ("visa was declined",), "code": 51})


@pytest.mark.parametrize("name", ["builtins:print", "pathlib:Path", "this:s"])
def test_the_data_cannot_name_something_else_to_call(name, capsys):
    def loaded(code, *parts):
        return decode(ormsgpack.packb(ormsgpack.Ext(code, encode(list(parts)))))

    assert loaded(subclasses.SUBCLASS, name, "called") == "called"
    assert type(loaded(subclasses.EXCEPTION, name, {"args": ("called",)}, "print")) is StoredObject
    assert capsys.readouterr().out == "" and "this" not in sys.modules


@pytest.mark.parametrize("base", [str, Exception])
def test_a_registered_type_wins(base):
    cls = type("Registered", (base,), {})
    register_type(cls, lambda value: f"{value}!", cls)
    assert str(decode(encode(cls("a")))) == "a!"
