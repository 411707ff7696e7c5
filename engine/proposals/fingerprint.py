"""A short digest of the code that a node runs, to tell a reviewer that it changed after a pause."""

from __future__ import annotations

import sys
import zlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from types import CodeType, FunctionType
from typing import Any, Final

_PYTHON: Final = "py{}{}".format(*sys.version_info)
_WRAPPED_IN: Final = ("__wrapped__", "__func__", "func", "afunc", "coroutine", "bound")
"""Where decorators, methods, partials, Runnables and tools keep the function that they call."""
_MOST_OBJECTS: Final = 500
"""A mock or a proxy has every attribute, and so wraps something without end."""
_LIBRARIES: Final = ("pausepoint.engine", "langgraph", "langchain", "functools", "builtins")


def fingerprint(nodes: Iterable[Any]) -> str:
    """Of the loaded code of these nodes, and of the functions of their modules that they name.

    Comments, line numbers and data play no part.
    """
    seen: dict[int, Any] = {}
    texts = [text for node in nodes for text in _code_of(node, seen)]
    return f"{_PYTHON}-{zlib.crc32(ascii(texts).encode()):08x}"


def has_changed(then: str | None, now: str | None) -> bool:
    """Bytecode differs between Python versions, so only one version's fingerprints compare."""
    if not then or not now:
        return False
    return then != now and then.partition("-")[0] == now.partition("-")[0]


def _code_of(thing: Any, seen: dict[int, Any]) -> Iterator[Any]:
    if thing is None or id(thing) in seen or len(seen) > _MOST_OBJECTS:
        return
    seen[id(thing)] = thing
    inner = [getattr(thing, name, None) for name in _WRAPPED_IN]
    if isinstance(thing, FunctionType):
        if not (thing.__module__ or "").startswith(_LIBRARIES):
            yield _described(thing.__code__)
            inner += _helpers(thing)
    else:
        inner += [getattr(type(thing), name, None) for name in ("__call__", "_run")]
        if isinstance(tools := getattr(thing, "tools_by_name", None), dict):
            inner += tools.values()
    for each in inner:
        if isinstance(each, FunctionType) or not _is_builtin(each):
            yield from _code_of(each, seen)


def _is_builtin(thing: Any) -> bool:
    return type(thing).__module__ == "builtins" and not hasattr(thing, "__func__")


def _helpers(function: FunctionType) -> list[FunctionType]:
    named = [function.__globals__.get(name) for name in _names(function.__code__)]
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # The variable has no value yet.
            named.append(cell.cell_contents)
    functions = (each for each in map(_unwrapped, named) if isinstance(each, FunctionType))
    return [each for each in functions if each.__module__ == function.__module__]


def _unwrapped(thing: Any) -> Any:
    """The function of a `@task`, or of another decorator that makes an object of it."""
    from inspect import getattr_static  # A global may be a proxy, which `getattr` would set off.

    return thing if type(thing) is FunctionType else getattr_static(thing, "__wrapped__", None)


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)


def _described(part: Any) -> Any:
    if isinstance(part, CodeType):
        return part.co_code, part.co_names, [_described(each) for each in part.co_consts]
    # The order of a set differs from one process to the next.
    return sorted(map(ascii, part)) if isinstance(part, frozenset) else part
