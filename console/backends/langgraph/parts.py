"""What a graph is made of, found by following what its nodes refer to.

LangGraph lists none of it: an agent keeps its middleware, tools and subagents in closures.
"""

from __future__ import annotations

import gc
from collections.abc import Iterator
from functools import cached_property, partial
from types import CodeType, FunctionType, MethodType
from typing import Any, Final

_FRAMEWORKS: Final = ("langgraph", "langchain", "deepagents")
_MAX_CONTAINER: Final = 2_000
_WRAPPERS: Final = ("wrap_model_call", "wrap_tool_call")
_STORE_TYPES: Final = ("BaseStore", "InjectedStore")


class Parts:
    def __init__(self, root: Any) -> None:
        """`root` is a node, or the nodes of a graph."""
        self._root = root

    @cached_property
    def needs_event_loop(self) -> bool:
        """Whether some node, router, tool or middleware is async only.

        Running everything as async will not do, since an agent's sync middleware refuses that.
        """
        return any(map(_is_async_only, _reachable(self._root, by_name=False)))

    @cached_property
    def store_user(self) -> str | None:
        """The name of a part that asks for the store, if one does."""
        return next(filter(None, map(_store_user, self._all)), None)

    @cached_property
    def tools(self) -> dict[str, Any]:
        """By name. The graph's own come before those of its subagents."""
        found = (part for part in reversed(self._all) if _is_a(part, "ToolNode", "_ToolNode"))
        return {name: tool for node in found for name, tool in node.tools_by_name.items()}

    @cached_property
    def graphs(self) -> list[Any]:
        """All that its nodes and tools may call."""
        return [part for part in self._all if _is_a(part, "Pregel")]

    @cached_property
    def _all(self) -> list[Any]:
        return _reachable(self._root, by_name=True)


def _reachable(start: Any, *, by_name: bool) -> list[Any]:
    """Nearest first. `by_name` also follows the globals that the user's functions name."""
    met, found = {id(start)}, [start]
    for part in found:
        named = _globals_of(part) if by_name and _is_users_function(part) else ()
        for inner in (*_held_by(part), *named):
            if id(inner) not in met:
                met.add(id(inner))
                found.append(inner)
    return found


def _held_by(value: Any) -> list[Any]:
    if isinstance(value, FunctionType):
        return gc.get_referents(*value.__closure__ or ())
    if type(value) in (list, tuple, dict):
        return gc.get_referents(value) if len(value) <= _MAX_CONTAINER else []
    if isinstance(value, MethodType | partial) or _is_a(value):
        return gc.get_referents(value)
    return []


def _globals_of(function: FunctionType) -> list[Any]:
    """Graphs, tools, and helpers from the function's own package."""
    package = str(function.__module__).partition(".")[0]
    named = (function.__globals__.get(name) for name in _names(function.__code__))
    return [
        each
        for each in named
        if not isinstance(each, FunctionType)
        or str(each.__module__).partition(".")[0] == package
        or "site-packages" not in each.__code__.co_filename
    ]


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)


def _is_a(value: Any, *names: str) -> bool:
    """Whether it derives from a class of the frameworks: one of these or, without names, any."""
    return any(
        str(kind.__module__).startswith(_FRAMEWORKS) and (not names or kind.__name__ in names)
        for kind in type(value).__mro__
    )


def _is_users_function(value: Any) -> bool:
    return isinstance(value, FunctionType) and not str(value.__module__).startswith(_FRAMEWORKS)


def _is_async_only(value: Any) -> bool:
    if _is_a(value, "AgentMiddleware"):
        kinds = type(value).__mro__
        base = next(kind for kind in kinds if kind.__name__ == "AgentMiddleware")
        own = {name for kind in kinds[: kinds.index(base)] for name in vars(kind)}
        return any(f"a{hook}" in own and hook not in own for hook in _WRAPPERS)
    if _is_a(value, "BaseTool") and hasattr(value, "coroutine"):
        return value.func is None
    is_runnable = _is_a(value, "RunnableCallable", "RunnableLambda")
    return is_runnable and getattr(value, "func", None) is None


def _store_user(part: Any) -> str | None:
    """`get_store()` and `runtime.store` are declared nowhere, so the code's names must tell.

    A wrong yes only refuses a run, which `--store none` overrides.
    """
    if _is_a(part, "StoreBackend") and getattr(part, "_store", None) is None:
        return type(part).__name__
    if _is_a(part, "RunnableCallable") and "store" in part.func_accepts:
        function = part.func or part.afunc
        is_ours = str(getattr(function, "__module__", "")).startswith(_FRAMEWORKS)
        return None if is_ours else str(part.name)
    if not _is_users_function(part):
        return None
    names = {*_names(part.__code__)}
    has_runtime = {"runtime", "get_runtime"} & {*names, *part.__code__.co_varnames}
    declared = repr(part.__annotations__)
    uses_it = "get_store" in names or ("store" in names and (has_runtime or "Runtime" in declared))
    return str(part.__name__) if uses_it or any(map(declared.__contains__, _STORE_TYPES)) else None
