"""Which of a tool's errors are told to the model, and in what words."""

import inspect
from collections.abc import Callable
from typing import Any, TypeAlias, get_args, get_type_hints

from langchain_core.messages import ToolCall
from langchain_core.tools import ToolException
from pydantic import ValidationError

Handling: TypeAlias = (
    bool | str | Callable[..., str] | type[Exception] | tuple[type[Exception], ...]
)


class ToolInvocationError(ToolException):
    """The model called a tool with arguments that do not fit it."""


def misfit(call: ToolCall, error: ValidationError, injected: set[str]) -> Exception:
    """Say which arguments are wrong. pydantic's own text would show the model injected values."""
    correctable: list[str] = []
    others: list[str] = []
    for fault in error.errors():
        faults = others if injected.intersection(fault["loc"][:1]) else correctable
        faults.append(f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}")
    if not correctable:
        return TypeError(f"The state does not fit the tool {call['name']!r}. {'; '.join(others)}.")
    return ToolInvocationError(
        f"Error: the arguments {call['args']!r} do not fit the tool {call['name']!r}. "
        f"{'; '.join(correctable)}. Correct them and call it again."
    )


def report_bad_arguments(error: ToolInvocationError) -> str:
    """The default: the model can correct its own call. An error inside the tool fails the run."""
    return str(error)


def handler(handling: Handling) -> tuple[tuple[type[Exception], ...], Callable[[Any], str]]:
    """The errors to catch, and what words one for the model."""
    if isinstance(handling, bool):
        return (Exception,) if handling else (), _describe
    if isinstance(handling, str):
        return (Exception,), lambda error: handling
    if isinstance(handling, tuple):
        return _exception_types(handling), _describe
    if isinstance(handling, type):
        return _exception_types((handling,)), _describe
    if not callable(handling):
        raise ValueError(
            f"handle_tool_errors is a bool, text, exception types or a function, not {handling!r}."
        )
    first = next(iter(inspect.signature(handling).parameters), None)
    hints = get_type_hints(handling) if inspect.isroutine(handling) else {}
    caught = hints.get(first or "", Exception)
    return _exception_types(get_args(caught) or (caught,)), handling


def _exception_types(types: tuple[Any, ...]) -> tuple[type[Exception], ...]:
    for each in types:
        if not (isinstance(each, type) and issubclass(each, Exception)):
            raise ValueError(f"handle_tool_errors names {each!r}, which is not an exception type.")
    return types


def _describe(error: Exception) -> str:
    return f"Error: the tool failed with {error!r}. Correct the call, or try another way."
