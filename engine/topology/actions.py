"""A user's function, callable object or runnable, in the one form that a run calls."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from functools import lru_cache
from types import FunctionType
from typing import Any, Literal, TypeVar, get_args, get_origin, get_type_hints
from weakref import WeakSet

from pausepoint.engine.errors import UnsupportedFeatureError
from pausepoint.engine.primitives import Command
from pausepoint.engine.topology.references import function_of
from pausepoint.engine.topology.schema import field_types

F = TypeVar("F", bound=Callable[..., Any])

_INJECTED = {
    "config": "RunnableConfig",
    "writer": "Callable",
    "runtime": "Runtime",
    "store": "BaseStore",
    "error": "NodeError",
}
"""The parameters that a run fills in, with a word that their annotation must have, if any."""

_never_blocking: WeakSet[Callable[..., Any]] = WeakSet()


def never_blocks(router: F) -> F:
    """Mark one of the engine's own routers. Under asyncio it then needs no trip to a thread."""
    _never_blocking.add(router)
    return router


class Action:
    """`sync` and `coroutine` take the state and, by keyword, the names in `injected`."""

    __slots__ = ("coroutine", "hints", "injected", "may_block", "name", "source", "sync")

    def __init__(self, source: Any) -> None:
        self.source = source
        self.name = name_of(source)
        self.sync: Callable[..., Any] | None = None
        self.coroutine: Callable[..., Any] | None = None
        self.injected: tuple[str, ...] = ()
        self.may_block = True
        self.hints: dict[str, Any] = {}
        """The annotations of its `"state"` and its `"return"`, where they can be resolved."""
        if any(kind.__module__.startswith("langgraph.pregel") for kind in type(source).__mro__):
            raise UnsupportedFeatureError(
                f"{self.name} is a LangGraph graph, whose pauses would go unnoticed inside this "
                "one. Build it with Pausepoint too."
            )
        if hasattr(source, "invoke") and hasattr(source, "ainvoke"):
            self.sync = lambda state, config: source.invoke(state, config)
            self.coroutine = lambda state, config: source.ainvoke(state, config)
            self.injected = ("config",)
        elif callable(source):
            self._inspect(source)
        else:
            raise TypeError(
                "A node or router must be a function, a runnable or a compiled graph, but this is "
                f"a {type(source).__name__}."
            )

    def _inspect(self, source: Callable[..., Any]) -> None:
        function = function_of(source)
        if inspect.iscoroutinefunction(function):
            self.coroutine = source
        else:
            self.sync = source
            self.may_block = type(function) is not FunctionType or function not in _never_blocking
        if _is_bare(source):
            return
        try:
            first, *others = inspect.signature(source).parameters.values()
        except ValueError:  # A built-in, or a function that takes nothing.
            return
        self.injected = tuple(parameter.name for parameter in others if is_injected(parameter))
        for role, name in (("state", first.name), ("return", "return")):
            if (hint := _hint(function, name)) is not None:
                self.hints[role] = hint

    @property
    def input_schema(self) -> Any:
        """The state class that its first parameter is annotated with, if any."""
        hint = self.hints.get("state")
        return hint if isinstance(hint, type) and _has_keys(hint) else None

    def literal_results(self) -> list[Any]:
        hint = self.hints.get("return")
        return list(get_args(hint)) if get_origin(hint) is Literal else []

    def command_targets(self) -> list[str]:
        """The nodes named by a return type of `Command[Literal[...]]`."""
        hint = self.hints.get("return")
        commands = [each for each in (hint, *get_args(hint)) if get_origin(each) is Command]
        literals = [get_args(command)[0] for command in commands]
        return [name for each in literals if get_origin(each) is Literal for name in get_args(each)]


def name_of(source: Any) -> str:
    if hasattr(source, "get_name"):
        return str(source.get_name())
    name = getattr(source, "__name__", None) or getattr(source, "name", None)
    return name if isinstance(name, str) else type(source).__name__


@lru_cache(maxsize=256)
def _has_keys(hint: type) -> bool:
    return bool(field_types(hint))


def _is_bare(source: Any) -> bool:
    """Whether it is a function of the state alone, unannotated, with nothing to inspect."""
    if type(source) is not FunctionType or source.__annotations__ or source.__dict__:
        return False
    return source.__code__.co_argcount + source.__code__.co_kwonlyargcount == 1


def is_injected(parameter: inspect.Parameter) -> bool:
    required = parameter.default is parameter.empty
    if parameter.name not in _INJECTED:
        return False
    # `config: Settings = DEFAULTS` is the user's own parameter.
    annotation = str(parameter.annotation).replace("StreamWriter", "Callable")
    unannotated = parameter.annotation is parameter.empty
    if parameter.name == "error":
        return "NodeError" in annotation or (required and unannotated)
    if parameter.name == "store":
        unannotated = unannotated and parameter.default is None
    return required or unannotated or _INJECTED[parameter.name] in annotation


def _hint(function: Any, name: str) -> Any:
    """One annotation, resolved alone: another may name a class imported only for type checks."""
    annotation = getattr(function, "__annotations__", {}).get(name)
    if not isinstance(annotation, str):
        return annotation
    holder = type("Holder", (), {"__annotations__": {name: annotation}})
    try:
        return get_type_hints(holder, getattr(inspect.unwrap(function), "__globals__", {}))[name]
    except (NameError, TypeError, SyntaxError):
        return None
