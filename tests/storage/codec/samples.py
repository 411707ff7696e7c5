"""Values of every kind that can be stored, and a comparison that is stricter than `==`."""

import collections
import dataclasses
import datetime as dt
import enum
import functools
import ipaddress
import pathlib
import re
import types
import uuid
from decimal import Decimal
from fractions import Fraction
from typing import Any, Generic, NamedTuple, TypeVar
from zoneinfo import ZoneInfo

import numpy as np
import pydantic
from hypothesis import strategies as st
from langchain_core import messages as lc
from langchain_core.documents import Document

from pausepoint.engine.primitives import Command, Interrupt, Overwrite, Send

T = TypeVar("T")


class Colour(enum.Enum):
    RED = 1
    PAIR = (1, 2)


class Level(enum.IntEnum):
    LOW = 1


class Tone(enum.StrEnum):
    WARM = "warm"


class Access(enum.Flag):
    READ = 1
    WRITE = 2


class Point(NamedTuple):
    x: Any
    y: Any = 0


@dataclasses.dataclass
class Box:
    item: Any

    @functools.cached_property
    def opened(self):
        return object()

    class Lid(enum.Enum):
        ON = 1


@dataclasses.dataclass(frozen=True, slots=True)
class Tag:
    label: Any


@dataclasses.dataclass
class Doubled:
    number: int
    twice: int = dataclasses.field(init=False)

    def __post_init__(self):
        self.number += 1
        self.twice = self.number * 2


@dataclasses.dataclass
class Parcel(Generic[T]):
    item: T


@pydantic.dataclasses.dataclass
class Checked:
    number: int


class Pet(pydantic.BaseModel):
    name: Any = pydantic.Field("nameless", alias="petName")


class Dog(Pet):
    model_config = pydantic.ConfigDict(extra="allow")
    tricks: int = 0
    _chip: str = pydantic.PrivateAttr("0001")

    @pydantic.field_validator("tricks")
    @classmethod
    def learn_one(cls, tricks):
        return tricks + 1


class Home(pydantic.BaseModel):
    pet: Pet
    since: dt.datetime | None = None
    site: pydantic.HttpUrl | None = None


class Crate(pydantic.BaseModel, Generic[T]):
    item: T


class Memo(lc.HumanMessage):
    urgent: bool = False


class Names(pydantic.RootModel[list[str]]):
    pass


LISBON = ZoneInfo("Europe/Lisbon")
CALL = {"name": "refund", "args": {"amount": 1.5}, "id": "c1"}

SAMPLES = [
    *(None, True, 0, -1, 2**64 - 1, 2**64, -(2**63) - 1, 10**500, 1.5, -0.0, float("nan"), 2j),
    *("", "é中🙂", "\ud800", b"\xc4", bytearray(b"a"), [bytearray(b"a")], {"a": [bytearray()]}),
    *((), (1, (2,)), {("e", 4), ("c", 5)}, frozenset({1, "a"}), range(1, 9, 2), slice(1, None)),
    *({1: 2}, {None: 1, 1.5: 2, (1,): 3, b"": 4}, {Tone.WARM: 1}, {uuid.UUID(int=1): 1}),
    *({"\udc00": 1}, {Tag(1), Tag(2)}, {Colour.RED: 1, Colour.PAIR: 2}, [2**70, "a"]),
    collections.OrderedDict(b=1, a=2),
    collections.Counter(tea=3),
    collections.defaultdict(list, glass=["jar"]),
    collections.deque([1, 2], maxlen=2),
    types.SimpleNamespace(a=(1,)),
    *(dt.date(2027, 1, 2), dt.time(1, 2, 3, 4, dt.UTC, fold=1), dt.timedelta(-1, 2, 3)),
    dt.datetime(2025, 10, 26, 1, 30, tzinfo=LISBON, fold=1),
    dt.datetime(2025, 1, 1, tzinfo=dt.timezone(dt.timedelta(hours=-3), "BRT")),
    *(Decimal("1.10"), Decimal("-Infinity"), Fraction(1, 3), re.compile("a+", re.I)),
    *(pathlib.Path("a/b"), pathlib.PureWindowsPath("C:/a"), ipaddress.ip_network("10.0.0.0/8")),
    *(ipaddress.ip_address("::1"), ipaddress.ip_interface("10.0.0.1/8")),
    *(Colour.PAIR, Level.LOW, Tone.WARM, Access.READ | Access.WRITE, Access(0), Box.Lid.ON),
    *(Point(1, (2,)), Box([Colour.RED]), Tag("a"), Doubled(1)),
    *(Pet(petName="Rex"), Pet(), Dog(tricks=1, collar="red"), Crate[int](item=1), Names(["a"])),
    *(Crate[list[int]](item=[1]), Parcel[int](1), Checked("1")),
    Home(pet=Dog(), since="2027-01-02T03:04:05+01:00", site="https://example.com"),
    *(pydantic.SecretStr("hunter2"), pydantic.SecretBytes(b"hunter2"), Document("text")),
    *(Send("a", (1,)), Interrupt({"q": 1}, "id", {"type": "string"}), Overwrite([1])),
    *(Command(), Command(resume=None), Command(update={"a": 1}, goto=[Send("a", 1), "b"])),
    lc.HumanMessage("hi"),
    lc.HumanMessage([{"type": "text", "text": "hi"}], id=None, name="jo", mood="odd"),
    lc.AIMessage("", tool_calls=[CALL], response_metadata={"stop": ("a",)}),
    lc.ToolMessage("1", tool_call_id="c1", status="error", artifact=Box(1)),
    *(lc.SystemMessage("a"), lc.ChatMessage("a", role="b"), lc.FunctionMessage("a", name="f")),
    *(lc.RemoveMessage("id"), lc.AIMessageChunk("a"), lc.HumanMessageChunk("a"), Memo("a")),
    *(np.arange(6).reshape(2, 3), np.ones((2, 3), ">f4").T, np.zeros((0, 2)), np.array(True)),
    np.array([(1, "a")], dtype=[("n", "i4"), ("s", "U2")]),
    *(np.float64(1.5), np.int8(1), np.bool_(True), np.str_("a"), np.datetime64("2027-01-02")),
]


def picture(value):
    """Equal for two values only if they have the same types, order and hidden parts throughout."""
    if isinstance(value, pydantic.BaseModel):
        parts = (
            value.__dict__,
            value.model_fields_set,
            value.model_extra,
            value.__pydantic_private__,
        )
        inside = picture(parts)
    elif dataclasses.is_dataclass(value):
        inside = [picture(getattr(value, field.name)) for field in dataclasses.fields(value)]
    elif isinstance(value, dict):
        inside = getattr(value, "default_factory", None), [*map(picture, value.items())]
    elif isinstance(value, set | frozenset):
        inside = sorted(map(picture, value), key=repr)
    elif isinstance(value, list | tuple | collections.deque):
        inside = getattr(value, "maxlen", None), [*map(picture, value)]
    elif isinstance(value, np.ndarray):
        inside = value.dtype, value.shape, value.tobytes()
    elif isinstance(value, pydantic.SecretStr | pydantic.SecretBytes):
        inside = value.get_secret_value()
    else:
        inside = repr(value)
    return type(value), inside


_texts = st.text(st.characters(), max_size=8)
_zones = st.none() | st.sampled_from([dt.UTC, LISBON])
_hashables = st.recursive(
    st.one_of(
        st.none(), st.booleans(), st.integers(), st.floats(), _texts, st.binary(max_size=8),
        st.complex_numbers(), st.decimals(allow_nan=False), st.fractions(), st.uuids(),
        st.dates(), st.datetimes(timezones=_zones), st.timedeltas(), st.ip_addresses(),
        st.sampled_from([*Colour, *Level, *Tone, *Access]),
    ),
    lambda inner: st.tuples(inner, inner) | st.frozensets(inner) | st.builds(Tag, inner),
    max_leaves=4,
)  # fmt: skip


def values(*leaves):
    def holders(inner):
        lists = st.lists(inner, max_size=4)
        plain = st.dictionaries(_texts, inner, max_size=4)
        keyed = st.dictionaries(_hashables, inner, max_size=3)
        return st.one_of(
            lists, plain, keyed, lists.map(tuple), lists.map(collections.deque),
            keyed.map(collections.OrderedDict), st.sets(_hashables, max_size=3),
            inner.map(Box), inner.map(Point), inner.map(Overwrite),
            inner.map(lambda item: Pet(petName=item)),
            inner.map(lambda item: lc.ToolMessage("", tool_call_id="c", id="m", artifact=item)),
        )  # fmt: skip

    samples = st.integers(0, len(SAMPLES) - 1).map(SAMPLES.__getitem__)
    leaf = st.one_of(_hashables, samples, *leaves)
    return st.recursive(leaf, holders, max_leaves=10)
