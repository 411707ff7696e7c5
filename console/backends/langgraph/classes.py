"""Which classes LangGraph may build while the console uses it.

Left alone it imports and calls whatever the data names, and turns an object whose class is gone
into a dict, which the next checkpoint makes permanent.
"""

from __future__ import annotations

import ast
import builtins
import dataclasses
import importlib
import sys
import threading
import typing
from contextlib import suppress
from enum import Enum
from typing import Any, Final

from langgraph.checkpoint.base import BaseCheckpointSaver

from pausepoint.engine.errors import MissingClassError
from pausepoint.storage.langgraph import named_classes

_MAIN: Final = "__main__"
_STANDARD: Final = {
    "builtins": ("set", "frozenset"),
    "collections": ("deque",),
    "datetime": ("date", "datetime", "time", "timedelta", "timezone"),
    "decimal": ("Decimal",),
    "ipaddress": tuple(
        f"IPv{v}{kind}" for v in "46" for kind in ("Address", "Interface", "Network")
    ),
    "langgraph.constants": ("Send",),
    "langgraph.store.base": ("Item", "SearchItem"),
    "langgraph.types": ("Send",),
    "pathlib": ("Path", "PosixPath", "WindowsPath"),
    "pathlib._local": ("Path", "PosixPath", "WindowsPath"),
    "re": ("compile",),
    "uuid": ("UUID",),
    "zoneinfo": ("ZoneInfo",),
}


class CheckedSerializer:
    """A serializer that loads only standard types, and data classes that are already imported."""

    def __init__(self, own: Any, graph: Any) -> None:
        self._own = own
        self._graph = graph
        self._passed: set[tuple[str, str]] = set()
        self._checked = ("", b"")
        """The largest value that has passed. A run loads its state twice."""
        self._lock = threading.Lock()

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._own, name)

    @property
    def unencrypted(self) -> Any:
        return getattr(self._own, "serde", self._own)

    def dumps_typed(self, value: Any) -> tuple[str, bytes]:
        stored: tuple[str, bytes] = self._own.dumps_typed(value)
        return stored

    def loads_typed(self, stored: tuple[str, bytes]) -> Any:
        if stored != self._checked:
            self._check(stored)
            self._checked = max(stored, self._checked, key=lambda each: len(each[1] or b""))
        return self._own.loads_typed(stored)

    def _check(self, stored: tuple[str, bytes]) -> None:
        tag, _, cipher = stored[0].partition("+")
        encrypted = cipher and hasattr(self._own, "cipher")
        data = self._own.cipher.decrypt(cipher, stored[1]) if encrypted else stored[1]
        for module, name in named_classes(tag, data) - self._passed:
            if name not in _STANDARD.get(module, ()) and not _is_data(self._find(module, name)):
                raise MissingClassError(
                    f"The thread holds a {module}.{name}, which is not a data class that the graph "
                    "has imported. Nothing was changed. Import it in the graph's module."
                )
            self._allow(module, name)

    def _allow(self, module: str, name: str) -> None:
        """A strict serializer, too, would load a class that is not on its list as a dict."""
        with self._lock:
            if hasattr(self.unencrypted, "with_msgpack_allowlist"):
                holder: BaseCheckpointSaver[str] = BaseCheckpointSaver(serde=self._own)
                self._own = holder.with_allowlist([(module, name)]).serde
            self._passed.add((module, name))

    def _find(self, module: str, name: str) -> Any:
        if module.partition(".")[0] in ("langchain_core", "langgraph") and _MAIN not in module:
            with suppress(ImportError):  # They import their own parts only when they are used.
                importlib.import_module(module)
        if module not in sys.modules:
            return None
        home = vars(sys.modules[module])
        own = [vars(sys.modules[each]) for each in _modules_of(self._graph) if each in sys.modules]
        # An app that ran as a script has been imported here as a module.
        scopes = [*own, home] if module == _MAIN else [home]
        origin, is_generic, _ = name.partition("[")
        found = next((scope[origin] for scope in scopes if _is_data(scope.get(origin))), None)
        if found and is_generic:
            found = _parametrized(found, name, [*scopes, *own])
        if found:
            home[name] = found  # Where LangGraph will look for it.
        return found


def _parametrized(origin: Any, name: str, scopes: list[dict[str, Any]]) -> Any:
    """The generic model that is stored as, say, `Page[Line]`; or `Page` if `Line` is not found."""

    def resolve(node: ast.expr) -> Any:
        match node:
            case ast.Name(wanted) | ast.Attribute(attr=wanted):
                everywhere = (*scopes, vars(builtins), vars(typing))
                return next(scope[wanted] for scope in everywhere if wanted in scope)
            case ast.Subscript(generic, argument) if _is_type(outer := resolve(generic)):
                return outer[resolve(argument)]
            case ast.Tuple(items):
                return tuple([resolve(item) for item in items])
            case ast.Constant(value):
                return value
        raise TypeError(name)

    if made := [each for each in origin.__subclasses__() if each.__name__ == name]:
        return made[-1]
    with suppress(SyntaxError, TypeError, StopIteration, RecursionError):
        match ast.parse(name, mode="eval").body:
            case ast.Subscript(slice=arguments):
                return origin[resolve(arguments)]
    return origin


def _is_type(value: Any) -> bool:
    return isinstance(value, type) or type(value).__module__ == "typing"


def _is_data(kind: Any) -> bool:
    marks = ("model_fields", "__fields__", "_fields", "get_secret_value")
    return isinstance(kind, type) and (
        dataclasses.is_dataclass(kind)
        or issubclass(kind, Enum)
        or any(hasattr(kind, mark) for mark in marks)
    )


def _modules_of(graph: Any) -> set[str]:
    if not (builder := getattr(graph, "builder", None)):
        return set()
    actions = (node.runnable for node in builder.nodes.values())
    functions = [getattr(each, name, None) for each in actions for name in ("func", "afunc")]
    return {str(getattr(each, "__module__", "")) for each in (*builder.schemas, *functions)}
