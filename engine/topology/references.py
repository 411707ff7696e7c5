"""The objects that a node's code can be seen to reach, so that the graphs it calls are found."""

from __future__ import annotations

import inspect
from collections.abc import Iterator
from functools import partial
from itertools import islice
from types import FunctionType
from typing import Any, Final

_MOST: Final = 100
"""Of the functions that are followed, and of the items that are looked at in one container."""


def function_of(source: Any) -> Any:
    while isinstance(source, partial):
        source = source.func
    return source if inspect.isroutine(source) or not callable(source) else source.__call__


def references(source: Any) -> Iterator[Any]:
    """What a function or a runnable itself names or holds."""
    yield source
    for step in getattr(source, "steps", (source,)) if hasattr(source, "invoke") else ():
        inner = getattr(step, "bound", step)
        yield getattr(inner, "graph", inner)
    if isinstance(source, partial):
        yield from (*source.args, *source.keywords.values())
    function = inspect.unwrap(function_of(getattr(source, "func", None) or source))
    if (code := getattr(function, "__code__", None)) is None:
        return
    names = _names(code)
    owners = [getattr(source, "__self__", source), *(function.__defaults__ or ())]
    owners += [function.__globals__[name] for name in names if name in function.__globals__]
    for cell in function.__closure__ or ():
        try:
            owners.append(cell.cell_contents)
        except ValueError:  # The variable has no value yet.
            continue
    for owner in owners:
        yield owner
        yield from (inspect.getattr_static(owner, name, None) for name in names)


def reachable(source: Any) -> Iterator[Any]:
    """Also what is in those containers, and what those tools, tasks and helpers refer to."""
    sources = [source]
    for current in islice(sources, _MOST):
        module = getattr(function_of(current), "__module__", None)
        for found in (each for held in references(current) for each in _with_items(held)):
            yield found
            is_helper = type(found) is FunctionType and found.__module__ == module
            for function in [found] if is_helper else _wrapped_in(found):
                if not any(function is each for each in sources):
                    sources.append(function)


def _with_items(held: Any) -> Iterator[Any]:
    if held is not None:
        yield held
        items = inspect.getattr_static(held, "tools_by_name", held)
        if type(items) in (dict, list, tuple):
            yield from [*islice(items.values() if type(items) is dict else items, _MOST)]


def _wrapped_in(found: Any) -> list[Any]:
    """The functions of a tool or a `@task`. `getattr` would set off a global that is a proxy."""
    names = ("func", "coroutine", "__wrapped__")
    inner = (inspect.getattr_static(found, name, None) for name in names)
    return [each for each in inner if type(each) is FunctionType]


def _names(code: Any) -> list[str]:
    inner = (name for const in code.co_consts if inspect.iscode(const) for name in _names(const))
    return [*code.co_names, *inner]
