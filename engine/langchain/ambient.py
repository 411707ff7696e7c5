"""Lets LangChain code inside a node find its config, and counts the tokens that it uses."""

from __future__ import annotations

from collections import UserDict
from contextvars import Context, ContextVar
from typing import Any

from pausepoint.engine.errors import missing_extra
from pausepoint.engine.execution.run import CURRENT_SCOPE

try:
    from langchain_core.callbacks import BaseCallbackHandler
    from langchain_core.runnables.config import var_child_runnable_config
    from langchain_core.tracers.context import register_configure_hook
except ImportError as error:
    raise missing_extra("Streaming messages and events", "agents") from error


class _NodeConfig(UserDict[str, Any]):
    """The running node's config as LangChain finds it, built only if LangChain looks."""

    def __init__(self) -> None:
        pass

    @property
    def data(self) -> dict[str, Any]:  # type: ignore[override]
        scope = CURRENT_SCOPE.get()
        return scope.config if scope else {}

    def items(self) -> Any:
        return self.data.items()

    def copy(self) -> Any:
        return dict(self.data)


_NODE_CONFIG: Any = _NodeConfig()


def ambient_config() -> Any:
    """The config of the LangChain runnable or tool that is calling a graph, if one is."""
    config = var_child_runnable_config.get()
    return None if config is _NODE_CONFIG else config


class _ModelCalls(BaseCallbackHandler):
    """Tells the running task, and those around it, of the models that it calls."""

    run_inline = True
    ignore_agent = ignore_chain = ignore_chat_model = ignore_retriever = True

    def on_llm_new_token(self, token: Any, **call: Any) -> None:
        if (scope := CURRENT_SCOPE.get()) is not None:
            scope.note_activity()

    def on_llm_end(self, response: Any, **call: Any) -> None:
        if (scope := CURRENT_SCOPE.get()) is None:
            return
        scope.note_activity()
        # Each choice of one request repeats the usage of the whole request.
        for choices in filter(None, response.generations):
            message = getattr(choices[0], "message", None)
            if used := getattr(message, "usage_metadata", None):
                scope.count_tokens(used["input_tokens"], used["output_tokens"])


class _OtherCalls(BaseCallbackHandler):
    """A node is not idle while the tools, retrievers and runnables that it calls start and end."""

    run_inline = True

    def _note(self, *args: Any, **call: Any) -> None:
        if (scope := CURRENT_SCOPE.get()) is not None:
            scope.note_activity()

    on_chain_start = on_chain_end = on_tool_start = on_tool_end = on_tool_error = _note
    on_retriever_start = on_retriever_end = on_custom_event = _note


_MODEL_CALLS = _ModelCalls()
_OTHER_CALLS = _OtherCalls()
_watching: ContextVar[_ModelCalls | None] = ContextVar("pausepoint_model_calls", default=None)
register_configure_hook(_watching, inheritable=True)
_watching_all: ContextVar[_OtherCalls | None] = ContextVar("pausepoint_calls", default=None)
register_configure_hook(_watching_all, inheritable=True)


def enter(variables: Context, counts_tokens: bool) -> None:
    """Prepare the context variables that a run's tasks start from."""
    variables.run(var_child_runnable_config.set, _NODE_CONFIG)
    if counts_tokens:
        variables.run(_watching.set, _MODEL_CALLS)


def watch_activity(variables: Context) -> None:
    """Let idle timeouts hear of what LangChain runs with these context variables."""
    variables.run(_watching.set, _MODEL_CALLS)
    variables.run(_watching_all.set, _OTHER_CALLS)
