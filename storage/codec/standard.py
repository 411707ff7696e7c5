"""The fixed list of classes that loading may import and build.

Classes are named, not imported, so that a module is loaded only once a value needs it.
"""

import sys
from collections import deque
from collections.abc import Callable
from itertools import chain
from typing import Any, Final

from pausepoint.engine.checkpoint.records import StoredObject
from pausepoint.engine.checkpoint.secrets import MASK as MASK
from pausepoint.engine.constants import MISSING
from pausepoint.storage.codec import arrays, frames
from pausepoint.storage.codec.kinds import Attribute, Kind, Refusal, Unavailable, exactly, in_fields

_FACTORIES: Final[dict[str | None, Any]] = {
    None: None,
    **{cls.__name__: cls for cls in (list, dict, set, tuple, int, float, bool, str, bytes, deque)},
}


def _record(code: int, module: str, name: str, *names: str, by_name: bool = False) -> Kind:
    """A class that is made from its attributes."""

    def load(cls: type, *parts: Any) -> Any:
        named = dict(zip(names, parts, strict=True))
        if type(named.get("tzinfo")) is StoredObject:
            raise Unavailable
        return cls(**named) if by_name else cls(*parts)

    return Kind(
        code,
        module,
        name,
        lambda value: [getattr(value, each) for each in names],
        load,
        lambda value, path: [Attribute(names[path[0]]), *path[1:]],
    )


def _text(code: int, module: str, name: str, show: bool = False) -> Kind:
    """A class that is made from its own `str()`."""
    return Kind(
        code,
        module,
        name,
        lambda value: [str(value)],
        lambda cls, text: cls(exactly(str, text)),
        show=(lambda text: {"value": text}) if show else None,
    )


def _collection(code: int, name: str) -> Kind:
    return Kind(code, "builtins", name, list, lambda cls, *items: cls(items), lambda _, path: path)


def _flat(mapping: Any) -> list[Any]:
    return list(chain.from_iterable(mapping.items()))


def _paired(parts: tuple[Any, ...]) -> dict[Any, Any]:
    return dict(zip(parts[::2], parts[1::2], strict=True))


def _by_key(mapping: Any, path: list[Any]) -> list[Any]:
    place, is_value = divmod(path[0], 2)
    return [list(mapping)[place] if is_value else Attribute("keys()"), *path[1:]]


def _mapping(code: int, module: str, name: str) -> Kind:
    return Kind(code, module, name, _flat, lambda cls, *parts: cls(_paired(parts)), _by_key)


def _dump_defaultdict(value: Any) -> list[Any]:
    for name, factory in _FACTORIES.items():
        if value.default_factory is factory:
            return [*_flat(value), name]
    raise Refusal(value, "its default_factory is not a built-in type such as list or int")


def _dump_zone(zone: Any) -> list[Any]:
    if zone.key is None:
        raise Refusal(zone, "it was read from a file, and has no key")
    return [zone.key]


def _load_zone(cls: Callable[[str], Any], key: str) -> Any:
    try:
        return cls(key)
    except KeyError:
        raise Unavailable from None


def _load_pattern(cls: type, pattern: Any, flags: int) -> Any:
    import re

    return re.compile(pattern, flags & ~re.DEBUG.value)


def _secret(code: int, name: str) -> Kind:
    return Kind(
        code,
        "pydantic",
        name,
        lambda value: [value.get_secret_value()],
        show=lambda secret: {"value": MASK},
    )


_DATE = ("year", "month", "day")
_TIME = ("hour", "minute", "second", "microsecond", "tzinfo", "fold")
_PRIMITIVES = "pausepoint.engine.primitives"
_PATHS = ("PurePosixPath", "PureWindowsPath", "PosixPath", "WindowsPath")
_ADDRESSES = [f"IPv{n}{what}" for n in (4, 6) for what in ("Address", "Network", "Interface")]

SET: Final = _collection(21, "set")
FROZENSET: Final = _collection(22, "frozenset")

# `int`, `str` and `dict` are here for what msgpack cannot hold: more than 64 bits, lone
# surrogates, and keys that are not text.
_KINDS: Final = (
    _collection(20, "tuple"),
    SET,
    FROZENSET,
    _mapping(23, "builtins", "dict"),
    Kind(
        24, "builtins", "int",
        lambda value: [value.to_bytes(value.bit_length() // 8 + 1, signed=True)],
        lambda cls, data: cls.from_bytes(exactly(bytes, data), signed=True),
    ),
    Kind(
        25, "builtins", "str",
        lambda value: [value.encode("utf-8", "surrogatepass")],
        lambda cls, data: cls(data, "utf-8", "surrogatepass"),
    ),
    Kind(
        26, "builtins", "bytearray",
        lambda value: [bytes(value)],
        lambda cls, data: cls(exactly(bytes, data)),
    ),
    _record(27, "builtins", "complex", "real", "imag"),
    _record(28, "builtins", "range", "start", "stop", "step"),
    _record(29, "builtins", "slice", "start", "stop", "step"),
    _mapping(30, "collections", "OrderedDict"),
    _mapping(31, "collections", "Counter"),
    Kind(
        32, "collections", "defaultdict",
        _dump_defaultdict,
        lambda cls, *parts: cls(_FACTORIES[parts[-1]], _paired(parts[:-1])),
        _by_key,
    ),
    Kind(
        33, "collections", "deque",
        lambda value: [*value, value.maxlen],
        lambda cls, *parts: cls(parts[:-1], parts[-1]),
        lambda _, path: path,
    ),
    Kind(
        34, "types", "SimpleNamespace",
        lambda value: [vars(value)],
        lambda cls, fields: cls(**fields),
        in_fields,
    ),
    _record(35, "datetime", "date", *_DATE),
    _record(36, "datetime", "time", *_TIME, by_name=True),
    _record(37, "datetime", "datetime", *_DATE, *_TIME, by_name=True),
    _record(38, "datetime", "timedelta", "days", "seconds", "microseconds"),
    Kind(39, "datetime", "timezone", lambda value: list(value.__getinitargs__())),
    Kind(40, "zoneinfo", "ZoneInfo", _dump_zone, _load_zone),
    _text(41, "decimal", "Decimal"),
    Kind(
        42, "fractions", "Fraction",
        lambda value: [value.numerator, value.denominator],
        lambda cls, above, below: cls(exactly(int, above), exactly(int, below)),
    ),
    Kind(43, "uuid", "UUID", lambda value: [value.bytes], lambda cls, data: cls(bytes=data)),
    Kind(44, "re", "Pattern", lambda value: [value.pattern, value.flags], _load_pattern),
    *(_text(code, "pathlib", name) for code, name in enumerate(_PATHS, 45)),
    *(_text(code, "ipaddress", name) for code, name in enumerate(_ADDRESSES, 49)),
    _record(60, _PRIMITIVES, "Send", "node", "arg"),
    _record(61, _PRIMITIVES, "Interrupt", "value", "id", "response_schema"),
    _record(62, _PRIMITIVES, "Overwrite", "value"),
    _record(63, _PRIMITIVES, "Command", "graph", "update", "resume", "goto", by_name=True),
    Kind(64, "pausepoint.engine.constants", "_Missing", lambda _: [], lambda cls: MISSING),
    _secret(70, "SecretStr"),
    _secret(71, "SecretBytes"),
    _text(72, "pydantic", "AnyUrl", show=True),
    _text(73, "pydantic", "AnyHttpUrl", show=True),
    _text(74, "pydantic", "HttpUrl", show=True),
    # The zone of every datetime that pydantic parsed. It runs no code of the user's.
    Kind(75, "pydantic_core", "TzInfo", lambda zone: [zone.utcoffset(None).total_seconds()]),
    arrays.ARRAY,
    arrays.SCALAR,
    *frames.KINDS,
)  # fmt: skip

BY_CODE: Final = {kind.code: kind for kind in _KINDS}
_BY_NAME: Final = {kind.name: kind for kind in _KINDS}


def kind_of(cls: type) -> Kind | None:
    """The kind for exactly this class. A subclass may hold more than its base would store."""
    kind = _BY_NAME.get(cls.__name__)
    if kind and getattr(sys.modules.get(kind.module), kind.name, None) is cls:
        return kind
    if cls.__module__ == "numpy" and issubclass(cls, sys.modules["numpy"].generic):
        return arrays.SCALAR
    return frames.kind_of(cls)
