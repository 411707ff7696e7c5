import contextlib
import random
import subprocess
import sys

import ormsgpack
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pausepoint.engine.checkpoint.records import StoredObject
from pausepoint.engine.errors import DamagedDataError
from pausepoint.storage.codec import decode, encode, instances, messages, standard, subclasses
from tests.scale import scale
from tests.storage.codec.samples import SAMPLES

pytestmark = pytest.mark.filterwarnings("ignore")

CODES = [
    *standard.BY_CODE,
    *instances.CODES,
    messages.MESSAGE,
    subclasses.SUBCLASS,
    subclasses.EXCEPTION,
]


def extension(code, *parts):
    return ormsgpack.Ext(code, ormsgpack.packb(list(parts)))


def read_both_ways(data):
    """Any exception other than ours fails the test. Gives how many of the reads were refused."""
    refused = 2
    for build in (True, False):
        with contextlib.suppress(DamagedDataError):
            decode(data, build=build)
            refused -= 1
    return refused


def test_cut_or_lengthened_bytes_are_always_noticed():
    for data in map(encode, SAMPLES):
        assert read_both_ways(data + b"\x00") == 2
        assert all(read_both_ways(data[:end]) == 2 for end in range(len(data)))


@pytest.mark.soak
def test_changed_bytes_give_a_value_or_our_own_error():
    chance = random.Random(1)
    encoded = [*map(encode, SAMPLES)]
    refused = 0
    for _ in range(scale(20_000, 2_000_000)):
        data = bytearray(chance.choice(encoded))
        for _ in range(chance.randint(1, 3)):
            data[chance.randrange(len(data))] = chance.randrange(256)
        refused += read_both_ways(bytes(data))
    assert refused


parts = st.recursive(
    st.sampled_from([None, -1, 0, 2**40, 1.5, "", "O", "<f8", "1e999999999", b"", b"12345678"])
    | st.just(extension(28, 0, 2**40, 1)),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.just("value"), inner)
        | st.builds(lambda c, p: extension(c, *p), st.sampled_from(CODES), st.lists(inner))
    ),
    max_leaves=6,
)


@pytest.mark.soak
@settings(max_examples=scale(400, 20_000))
@given(st.sampled_from(CODES), st.lists(parts, max_size=5))
def test_known_kinds_with_the_wrong_parts_give_a_value_or_our_own_error(code, wrong):
    assert read_both_ways(ormsgpack.packb(extension(code, *wrong))) in (0, 1, 2)


@pytest.mark.parametrize(
    "data",
    [
        b"\xdd\xff\xff\xff\xff",
        ormsgpack.packb(extension(26, 2**40)),
        ormsgpack.packb(extension(80, "<f8", [2**40], b"")),
        ormsgpack.packb(extension(80, "O", [1], b"12345678")),
        ormsgpack.packb(extension(80, "<f8", extension(28, 0, 2**40, 1), b"")),
        ormsgpack.packb(extension(42, "1e999999999", None)),
        b"\x91" * 100_000 + b"\x90",
    ],
    ids=["list", "bytearray", "array", "pointers", "shape", "fraction", "depth"],
)
def test_a_size_that_the_data_only_claims_is_not_allocated(data):
    with pytest.raises(DamagedDataError):
        decode(data)


def test_deep_lists_within_deep_extensions_do_not_overflow_the_stack():
    data = b"\x01"
    for _ in range(300):
        data = ormsgpack.packb(ormsgpack.Ext(20, b"\x91" * 1000 + data))
    assert read_both_ways(data) == 2


@pytest.mark.parametrize("code", sorted(instances.CODES))
@pytest.mark.parametrize("name", ["this:s", "builtins:print", "pathlib:Path", "__main__/this:s#1"])
def test_the_data_cannot_name_something_to_import_or_call(code, name, capsys):
    value = decode(ormsgpack.packb(extension(code, name, {"value": "called"})))
    assert type(value) is StoredObject
    assert "this" not in sys.modules
    assert capsys.readouterr().out == ""


def test_importing_the_codec_and_reading_without_building_load_no_other_library():
    script = """
import sys
from pausepoint.storage.codec import decode
loaded = lambda *names: [name for name in names if name in sys.modules]
print(loaded("decimal", "zoneinfo", "fractions"))
decode(sys.stdin.buffer.read(), build=False)
print(loaded("pydantic", "langchain_core", "numpy", "tests"))
"""
    printed = subprocess.check_output([sys.executable, "-c", script], input=encode(SAMPLES))
    assert printed.split() == [b"[]", b"[]"]
