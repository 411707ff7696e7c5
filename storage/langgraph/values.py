"""LangGraph's encoded values, read for display. Nothing that they name is imported or called."""

from __future__ import annotations

import json
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from pathlib import PurePosixPath, PureWindowsPath
from typing import Any, Final, TypeAlias
from uuid import UUID

import ormsgpack
from xxhash import xxh3_128_hexdigest

from pausepoint.engine.checkpoint.records import StoredObject, Unreadable
from pausepoint.engine.checkpoint.tasks import is_question_id
from pausepoint.engine.errors import DamagedDataError
from pausepoint.engine.primitives import Interrupt, Overwrite, Send
from pausepoint.storage.codec.standard import MASK

MAX_OBJECT_DEPTH: Final = 100
_NESTED_PARSERS: Final = 3

Decrypt: TypeAlias = Callable[[str, bytes], bytes]
"""Takes a cipher's name and the ciphertext."""

_ONE_ARGUMENT, _ARGUMENTS, _KEYWORDS, _METHOD, _MODEL_V1, _MODEL, _ARRAY, _DELTA, _LINK = range(9)

_STANDARD: Final[dict[tuple[str, str], Callable[..., Any]]] = {
    ("builtins", "set"): set,
    ("builtins", "frozenset"): frozenset,
    ("collections", "deque"): deque,
    ("datetime", "date"): date,
    ("datetime", "datetime"): datetime.fromisoformat,
    ("datetime", "time"): time,
    ("datetime", "timedelta"): timedelta,
    ("datetime", "timezone"): timezone,
    ("decimal", "Decimal"): Decimal,
    ("pathlib", "PosixPath"): PurePosixPath,
    ("pathlib", "WindowsPath"): PureWindowsPath,
    ("pathlib._local", "PosixPath"): PurePosixPath,  # As Python 3.13 names them.
    ("pathlib._local", "WindowsPath"): PureWindowsPath,
    ("uuid", "UUID"): UUID,
}


@dataclass(slots=True)
class PlacedInterrupt(Interrupt):
    """A question from before they had ids. It names its task at each level of subgraph."""

    place: tuple[str, ...] = ()


@dataclass(slots=True)
class Notice:
    """What a `NodeInterrupt` stored. It stops its node like a question, but takes no answer."""

    value: Any


def decode(tag: str, data: bytes, *, outline: bool = False, decrypt: Decrypt | None = None) -> Any:
    """A stored value. An `outline` leaves out messages and other models, which are most of it."""
    tag, _, cipher = tag.partition("+")
    if cipher:
        if decrypt is None:
            return Unreadable("encrypted", f"with {cipher}; the graph's checkpointer has the key")
        try:
            data = decrypt(cipher, data)
        except Exception:  # The cipher is the user's own class.
            return Unreadable("encrypted", f"with {cipher}, under another key than the graph's")
    if tag == "null":
        return None
    if tag in ("bytes", "bytearray"):
        return data
    if tag == "pickle":
        return Unreadable("pickled", f"{len(data):,} bytes; loading them could run any code")
    try:
        if tag == "msgpack":
            return _Unpacker(outline).unpack(data)
        if tag == "json":
            return json.loads(data, object_hook=_from_envelope)
    except (ValueError, TypeError, RecursionError) as error:
        raise DamagedDataError(f"a value is not valid {tag} ({error})") from None
    return Unreadable("encoded", f"by a serializer of the app's own, as {tag!r}")


def named_classes(tag: str, data: bytes) -> set[tuple[str, str]]:
    """Each module and name that LangGraph would import and call to load a value."""
    unpacker = _Unpacker(outline=False)
    if tag == "msgpack":
        try:
            unpacker.unpack(data)
        except (ValueError, TypeError) as error:
            raise DamagedDataError(f"A stored value is not valid msgpack ({error}).") from None
    return unpacker.named


class _Unpacker:
    def __init__(self, outline: bool) -> None:
        self.named: set[tuple[str, str]] = set()
        self._outline = outline
        self._depth = 0

    def unpack(self, data: bytes) -> Any:
        if self._depth > MAX_OBJECT_DEPTH:
            raise ValueError("objects are nested too deeply")
        self._depth += 1
        try:
            if self._depth <= _NESTED_PARSERS:
                return _parse(data, self._object)
            # Each object is a document of its own, and parsers within parsers fill the C stack.
            inner: list[tuple[int, bytes]] = []
            _parse(data, lambda *each: inner.append(each))
            objects = iter([self._object(*each) for each in inner])
            return _parse(data, lambda *_: next(objects))
        finally:
            self._depth -= 1

    def _object(self, code: int, data: bytes) -> Any:
        if self._outline and code >= _MODEL_V1:
            return None
        if code == _LINK:
            return Unreadable("transcript", "its entries are kept apart from the checkpoint")
        if not 0 <= code <= _DELTA:
            return Unreadable("encoded", f"by a newer LangGraph, as type {code}")
        payload = self.unpack(data)
        if code == _DELTA:
            return payload
        if code == _ARRAY:
            dtype, shape, _, content = payload
            return StoredObject(
                "numpy", "ndarray", {"dtype": dtype, "shape": shape, "data": content}
            )
        module, name, given = payload[:3]
        if not (isinstance(module, str) and isinstance(name, str)):
            raise ValueError("an object has no class")
        self.named.add((module, name))
        if code in (_ONE_ARGUMENT, _METHOD):
            return _instance(module, name, [given], {})
        if code == _ARGUMENTS:
            return _instance(module, name, list(given), {})
        if not isinstance(given, dict):  # A pydantic root model.
            return StoredObject(module, name, {"root": given})
        return _instance(module, name, [], given)


def _parse(data: bytes, build: Callable[..., Any]) -> Any:
    return ormsgpack.unpackb(data, ext_hook=build, option=ormsgpack.OPT_NON_STR_KEYS)


def _from_envelope(value: dict[str, Any]) -> Any:
    """An object as the JSON of early releases holds it."""
    path = value.get("id")
    if value.get("lc") in (1, 2) and value.get("type") == "constructor" and isinstance(path, list):
        *module, name = map(str, path)
        arguments, keywords = value.get("args") or (), value.get("kwargs") or {}
        return _instance(".".join(module), name, list(arguments), dict(keywords))
    return value


def _instance(module: str, name: str, arguments: list[Any], keywords: dict[str, Any]) -> Any:
    if name in ("SecretStr", "SecretBytes"):
        return StoredObject(module, name, {"value": MASK}, wraps=True)
    # Arguments that do not fit, such as a set of objects, are still shown as fields.
    with suppress(TypeError, ValueError, ArithmeticError, AttributeError):
        if build := _STANDARD.get((module, name)):
            return build(*arguments, **keywords)
        if module.startswith("langgraph.") and (build := _PRIMITIVES.get(name)):
            return build(*arguments, **keywords)
    if arguments:
        keywords = {"value": arguments[0] if len(arguments) == 1 else arguments, **keywords}
    fields = {str(key): value for key, value in keywords.items()}
    return StoredObject(module, name, fields, wraps=bool(arguments) and len(fields) == 1)


def _send(node: str, arg: Any, timeout: object = None) -> Send:
    return Send(str(node), arg)


def interrupt_of(
    value: Any, id: str = "", response_schema: Any = None, **old: Any
) -> Interrupt | Notice:
    """From the fields of LangGraph's `Interrupt`, in any release."""
    if is_question_id(id):
        return Interrupt(value, id, response_schema if isinstance(response_schema, dict) else None)
    if not (place := tuple(map(str, old.get("ns") or ()))):
        return Notice(value)
    return PlacedInterrupt(value, xxh3_128_hexdigest("|".join(place).encode()), None, place)


_PRIMITIVES: Final[dict[str, Callable[..., Any]]] = {
    "Send": _send,
    "Interrupt": interrupt_of,
    "Overwrite": Overwrite,
}
