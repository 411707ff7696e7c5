"""A tool's arguments that come from the run, and that the model neither sees nor sets."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Annotated, Any, Generic, get_args, get_origin, get_type_hints

from langchain_core.messages import ToolCall
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool, InjectedToolArg
from langchain_core.tools.base import _DirectlyInjectedToolArg, get_all_basemodel_annotations
from typing_extensions import TypeVar

from pausepoint.engine.constants import MISSING
from pausepoint.engine.store.base import BaseStore

ContextT = TypeVar("ContextT", default=Any)
StateT = TypeVar("StateT", default=Any)


class InjectedState(InjectedToolArg):
    """`Annotated[T, InjectedState]` is the whole state; `InjectedState("key")` is one key of it."""

    def __init__(self, field: str | None = None) -> None:
        self.field = field


class InjectedStore(InjectedToolArg):
    """`Annotated[BaseStore, InjectedStore]` is the store that the graph was compiled with."""


@dataclass
class ToolRuntime(_DirectlyInjectedToolArg, Generic[ContextT, StateT]):
    """What a tool gets for an argument of this type."""

    state: StateT
    context: ContextT
    config: RunnableConfig
    stream_writer: Callable[[Any], None]
    tool_call_id: str | None
    store: BaseStore | None = None
    tools: list[Any] = field(default_factory=list)
    execution_info: Any = None
    server_info: None = None

    @classmethod
    def __get_pydantic_core_schema__(cls, source: Any, handler: Any) -> Any:
        # langchain validates every argument, which would hand the tool a copy of the state.
        return {
            "type": "any",
            "serialization": {"type": "function-plain", "function": lambda runtime: None},
        }


@dataclass(frozen=True)
class ToolCallRequest:
    """What `wrap_tool_call` is asked to run. `tool` is `None` if no tool has the called name."""

    tool_call: ToolCall
    tool: BaseTool | None
    state: Any
    runtime: ToolRuntime

    def override(self, **changes: Any) -> "ToolCallRequest":
        return replace(self, **changes)


Source = Callable[[ToolCallRequest], Any]


class Injection:
    """The injected arguments of one tool."""

    def __init__(self, tool: BaseTool) -> None:
        self.names: set[str] = set()
        self.sources: dict[str, Source] = {}
        for name, annotation in _annotations(tool).items():
            for mark in _marks(annotation):
                # By name, so that tools written for langchain or LangGraph work unchanged.
                cls = mark if isinstance(mark, type) else type(mark)
                bases = {base.__name__ for base in cls.__mro__}
                if "InjectedStore" in bases:
                    self.sources[name] = _the_store
                elif "InjectedState" in bases:
                    self.sources[name] = _from_state(getattr(mark, "field", None))
                elif "ToolRuntime" in bases:
                    self.sources[name] = lambda request: request.runtime
                if issubclass(cls, InjectedToolArg | _DirectlyInjectedToolArg):
                    self.names.add(name)

    @property
    def needs_state(self) -> bool:
        return any(source is not _the_store for source in self.sources.values())

    def arguments(self, request: ToolCallRequest) -> dict[str, Any]:
        """The model's arguments, without any that it may not set, and the injected ones."""
        given = request.tool_call["args"]
        allowed = {name: value for name, value in given.items() if name not in self.names}
        injected = ((name, source(request)) for name, source in self.sources.items())
        return allowed | {name: value for name, value in injected if value is not MISSING}


def key_of(state: Any, key: str, default: Any = None) -> Any:
    """A key of a state that is a dict or an object."""
    return state.get(key, default) if isinstance(state, Mapping) else getattr(state, key, default)


def _annotations(tool: BaseTool) -> dict[str, Any]:
    function = getattr(tool, "func", None) or getattr(tool, "coroutine", None) or tool._run
    hints = get_type_hints(function, include_extras=True) if inspect.isroutine(function) else {}
    hints.pop("return", None)
    return get_all_basemodel_annotations(tool.get_input_schema()) | hints


def _marks(annotation: Any) -> Iterator[Any]:
    origin = get_origin(annotation)
    yield origin or annotation
    if origin is Annotated or type(None) in get_args(annotation):
        for argument in get_args(annotation):
            yield from _marks(argument)


def _the_store(request: ToolCallRequest) -> BaseStore:
    if request.runtime.store is None:
        raise ValueError(
            f"The tool {request.tool_call['name']!r} needs a store: compile with `store=`."
        )
    return request.runtime.store


def _from_state(key: str | None) -> Source:
    def source(request: ToolCallRequest) -> Any:
        if key is None or isinstance(request.state, list):
            return request.state
        return key_of(request.state, key, MISSING)

    return source
