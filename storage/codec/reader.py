"""Bytes to a value. The bytes are not trusted: they choose among known kinds, and nothing more."""

import sys
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from importlib import import_module
from typing import Any, Final

from ormsgpack import packb, unpackb

from pausepoint.engine.checkpoint.records import StoredObject
from pausepoint.engine.errors import DamagedDataError
from pausepoint.storage.codec import classes, instances, messages, standard, subclasses
from pausepoint.storage.codec.kinds import Origin, Unavailable, exactly
from pausepoint.storage.codec.limits import MAX_DEPTH, is_plain

# ormsgpack ignores bytes after the first value. Read as a pair with this mark, they show.
_MARK: Final = 0xC1C1C1C1
_END: Final = packb(_MARK)
_UNCHECKED_LEVELS: Final = 6


def decode(
    data: bytes,
    *,
    build: bool = True,
    unloaded: list[str] | None = None,
    filled: set[str] | None = None,
    checked: bool = False,
    known: Mapping[bytes, StoredObject] | None = None,
) -> Any:
    """The value that `encode` was given.

    An instance whose class is not available comes as a `StoredObject`, and the class's name is
    added to `unloaded`. With `build=False` every instance comes so, and no code of the user's or
    of another library is run. `checked` says that a checksum has shown where the bytes end.
    Each `Class.field` that is not stored, and so takes its default, is added to `filled`.
    `known` has messages that need not be read again, by the payload of their `origin`.
    """
    reader = _Reader(build, known, filled)
    try:
        if checked:
            value = unpackb(data, ext_hook=reader.extension)
        else:
            value, mark = unpackb(b"".join((b"\x92", data, _END)), ext_hook=reader.extension)
            if type(mark) is not int or mark != _MARK:
                raise ValueError("it does not end where it should")
    except ValueError as error:
        cause = reader.error or error
        if not isinstance(cause, Exception):
            raise cause from None
        raise DamagedDataError(
            f"A stored value is damaged and cannot be read ({type(cause).__name__})."
        ) from cause
    if unloaded is not None and reader.missing:
        unloaded.extend(name for name in dict.fromkeys(reader.missing) if name not in unloaded)
    return value


class _Reader:
    __slots__ = ("build", "depth", "error", "filled", "found", "known", "missing")

    def __init__(
        self, build: bool, known: Mapping[bytes, StoredObject] | None, filled: set[str] | None
    ) -> None:
        self.build = build
        self.filled = filled
        self.known = known
        self.depth = 0
        self.error: BaseException | None = None
        self.found: dict[str, type | None] = {}
        self.missing: list[str] = []

    def extension(self, code: int, payload: bytes) -> Any:
        if self.known and code == messages.MESSAGE and payload in self.known:
            return self.known[payload]
        try:
            self.depth += 1
            if self.depth > _UNCHECKED_LEVELS:
                self._check_depth(payload)
            missing = len(self.missing)
            parts = unpackb(payload, ext_hook=self.extension)
            self.depth -= 1
            if type(parts) is not list:
                raise ValueError("an extension without a list of parts")
            if code == messages.MESSAGE:
                return self._message(payload, *parts)
            if code in instances.CODES:
                return self._instance(code, payload, parts, whole=len(self.missing) == missing)
            if code == subclasses.SUBCLASS:
                return self._subclass(*parts)
            if code == subclasses.EXCEPTION:
                return self._exception(payload, *parts)
            return self._standard(code, payload, parts)
        except BaseException as error:
            # ormsgpack replaces whatever a hook raises, even KeyboardInterrupt.
            self.error = self.error or error
            raise

    def _check_depth(self, payload: bytes) -> None:
        """ormsgpack limits the depth of each call, but nested calls could fill the C stack."""
        outline = unpackb(payload, ext_hook=lambda code, payload: None)
        if not is_plain([outline], MAX_DEPTH + 3 - self.depth, sys.maxsize):
            raise ValueError("nested too deeply")

    def _message(
        self,
        payload: bytes,
        number: int,
        given: int,
        content: Any,
        identity: Any,
        others: dict[str, Any] | None = None,
    ) -> Any:
        form = messages.FORMS[number]
        if self.build and messages.import_classes():
            return form.build(given, content, identity, others)
        fields = form.show(content, identity, others)
        return self._stored(form.module, form.name, fields, messages.MESSAGE, payload)

    def _instance(self, code: int, payload: bytes, parts: list[Any], whole: bool) -> Any:
        name, fields = parts[:2]
        if type(name) is not str or type(fields) is not dict:
            raise ValueError("an instance without a class or fields")
        # A user's `from_data` cannot be expected to cope with a StoredObject.
        if self.build and (whole or code != instances.REGISTERED):
            if name.startswith(messages.MODULE + "."):
                messages.import_classes()
            try:
                value = instances.load(code, self._find(name), parts[1:])
                if self.filled is not None:
                    for field in instances.new_fields(code, type(value), *parts[1:]):
                        self.filled.add(f"{type(value).__name__}.{field}")
                return value
            except Exception:
                pass  # The class is gone or no longer fits. Its fields can still be read.
        wraps = code in (instances.ENUM, instances.REGISTERED) and "value" in fields
        return self._stored(*classes.split(name), fields, code, payload, wraps)

    def _find(self, name: str) -> type | None:
        if exactly(str, name) not in self.found:
            self.found[name] = classes.find(name)
        return self.found[name]

    def _subclass(self, name: str, contents: Any) -> Any:
        return subclasses.load_subclass(self._find(name) if self.build else None, contents)

    def _exception(self, payload: bytes, name: str, fields: dict[str, Any], base: str) -> Any:
        if self.build:
            cls = self._find(name)
            with suppress(Exception):  # The class no longer fits. Its fields can still be read.
                return subclasses.load_exception(cls, fields, base)
        fields = exactly(dict, fields)
        return self._stored(*classes.split(name), fields, subclasses.EXCEPTION, payload)

    def _standard(self, code: int, payload: bytes, parts: list[Any]) -> Any:
        kind = standard.BY_CODE[code]
        if self.build or kind.show is None:
            try:
                return kind.load(_class_of(kind.module, kind.name), *parts)
            except (Unavailable, ImportError, NotImplementedError):
                pass  # No numpy here, no such time zone, or a path of another system.
        fields = kind.show(*parts) if kind.show else {"value": parts}
        wraps = fields.keys() == {"value"}
        return self._stored(kind.module, kind.name, fields, code, payload, wraps)

    def _stored(
        self,
        module: str,
        name: str,
        fields: dict[str, Any],
        code: int,
        payload: bytes,
        wraps: bool = False,
    ) -> StoredObject:
        self.missing.append(f"{module}.{name}")
        return StoredObject(module, name, fields, Origin(code, payload, fields), wraps)


@cache
def _class_of(module: str, name: str) -> Any:
    return getattr(import_module(module), name)
