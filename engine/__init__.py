"""The graph engine: what a graph is and how it runs. It knows no database and no terminal."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from pausepoint.engine.checkpoint.records import StoredObject
from pausepoint.engine.checkpoint.threads import Decision, Pause, Thread
from pausepoint.engine.constants import END, MISSING, START
from pausepoint.engine.errors import (
    AmbiguousAnswerError,
    ClaimLostError,
    ConflictError,
    DamagedDataError,
    EmptyChannelError,
    EmptyInputError,
    GraphBubbleUp,
    GraphInterrupt,
    GraphMismatchError,
    GraphRecursionError,
    InvalidAnswerError,
    InvalidUpdateError,
    MissingClassError,
    NotPausedError,
    ParentCommand,
    PausepointError,
    StaleRevisionError,
    StorageError,
    ThreadBusyError,
    UnknownCheckpointError,
    UnknownInterruptError,
    UnknownThreadError,
    UnstorableValueError,
    UnsupportedFeatureError,
    missing_extra,
)
from pausepoint.engine.primitives import (
    Command,
    Durability,
    Interrupt,
    Overwrite,
    PregelTask,
    Send,
    StateSnapshot,
    StateUpdate,
    StreamMode,
    StreamWriter,
)

if TYPE_CHECKING:
    from pausepoint.engine.agents.injection import InjectedState as InjectedState
    from pausepoint.engine.agents.injection import ToolCallRequest as ToolCallRequest
    from pausepoint.engine.agents.injection import ToolRuntime as ToolRuntime
    from pausepoint.engine.agents.messages import REMOVE_ALL_MESSAGES as REMOVE_ALL_MESSAGES
    from pausepoint.engine.agents.messages import MessagesState as MessagesState
    from pausepoint.engine.agents.messages import add_messages as add_messages
    from pausepoint.engine.agents.react import AgentState as AgentState
    from pausepoint.engine.agents.react import create_react_agent as create_react_agent
    from pausepoint.engine.agents.tools import ToolNode as ToolNode
    from pausepoint.engine.agents.tools import tools_condition as tools_condition
    from pausepoint.engine.api.builder import StateGraph
    from pausepoint.engine.api.calls import GraphOutput
    from pausepoint.engine.api.compiled import CompiledStateGraph
    from pausepoint.engine.channels.base import BaseChannel
    from pausepoint.engine.channels.kinds import (
        BinaryOperatorAggregate,
        Context,
        EphemeralValue,
        LastValue,
        Topic,
        UntrackedValue,
    )
    from pausepoint.engine.channels.reducers import (
        accumulate_if_relevant,
        deduplicate,
        sliding_window,
    )
    from pausepoint.engine.execution.questions import interrupt
    from pausepoint.engine.execution.runtime import (
        Runtime,
        get_config,
        get_runtime,
        get_stream_writer,
        remaining_steps,
    )
    from pausepoint.engine.topology.branches import BranchSpec
    from pausepoint.engine.topology.retry import RetryPolicy

__all__ = [
    "END",
    "MISSING",
    "START",
    "AmbiguousAnswerError",
    "BaseChannel",
    "BinaryOperatorAggregate",
    "BranchSpec",
    "ClaimLostError",
    "Command",
    "CompiledStateGraph",
    "ConflictError",
    "Context",
    "DamagedDataError",
    "Decision",
    "Durability",
    "EmptyChannelError",
    "EmptyInputError",
    "EphemeralValue",
    "GraphBubbleUp",
    "GraphInterrupt",
    "GraphMismatchError",
    "GraphOutput",
    "GraphRecursionError",
    "Interrupt",
    "InvalidAnswerError",
    "InvalidUpdateError",
    "LastValue",
    "MissingClassError",
    "NotPausedError",
    "Overwrite",
    "ParentCommand",
    "Pause",
    "PausepointError",
    "PregelTask",
    "RetryPolicy",
    "Runtime",
    "Send",
    "StaleRevisionError",
    "StateGraph",
    "StateSnapshot",
    "StateUpdate",
    "StorageError",
    "StoredObject",
    "StreamMode",
    "StreamWriter",
    "Thread",
    "ThreadBusyError",
    "Topic",
    "UnknownCheckpointError",
    "UnknownInterruptError",
    "UnknownThreadError",
    "UnstorableValueError",
    "UnsupportedFeatureError",
    "UntrackedValue",
    "accumulate_if_relevant",
    "deduplicate",
    "get_config",
    "get_runtime",
    "get_stream_writer",
    "interrupt",
    "remaining_steps",
    "sliding_window",
]

# Loaded on first use: browsing threads needs none of these, and the agents need langchain-core.
_LAZY = {
    "agents.injection": ("InjectedState", "ToolCallRequest", "ToolRuntime"),
    "agents.messages": ("MessagesState", "REMOVE_ALL_MESSAGES", "add_messages"),
    "agents.react": ("AgentState", "create_react_agent"),
    "agents.tools": ("ToolNode", "tools_condition"),
    "channels.base": ("BaseChannel",),
    "channels.kinds": (
        "BinaryOperatorAggregate",
        "Context",
        "EphemeralValue",
        "LastValue",
        "Topic",
        "UntrackedValue",
    ),
    "channels.reducers": ("accumulate_if_relevant", "deduplicate", "sliding_window"),
    "topology.branches": ("BranchSpec",),
    "api.builder": ("StateGraph",),
    "api.compiled": ("CompiledStateGraph",),
    "topology.retry": ("RetryPolicy",),
    "api.calls": ("GraphOutput",),
    "execution.run": ("RunControl",),
    "execution.questions": ("interrupt",),
    "execution.runtime": (
        "Runtime",
        "get_config",
        "get_runtime",
        "get_stream_writer",
        "remaining_steps",
    ),
}
_LACKING = {
    "entrypoint": "functional API",
    "task": "functional API",
    "BaseStore": "store",
    "InMemoryStore": "store",
    "InjectedStore": "store",
    "get_store": "store",
    "CachePolicy": "node cache",
    "InMemoryCache": "node cache",
    "DeltaChannel": "DeltaChannel, since every list is stored compactly",
    "IsLastStep": "managed values; call remaining_steps()",
    "RemainingSteps": "managed values; call remaining_steps()",
    "AnyValue": "AnyValue; a reducer that returns its second argument does the same",
    "NamedBarrierValue": "NamedBarrierValue; add_edge([...], node) makes a join",
    "MessageGraph": "MessageGraph; use StateGraph(MessagesState)",
    "NodeInterrupt": "NodeInterrupt; call interrupt()",
    "TimeoutPolicy": "node timeouts; set the graph's step_timeout",
}


def __getattr__(name: str) -> Any:
    if name in _LACKING:
        raise UnsupportedFeatureError(f"Pausepoint does not have LangGraph's {_LACKING[name]}.")
    home = next((module for module, names in _LAZY.items() if name in names), None)
    if home is None:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    try:
        module = import_module(f"{__name__}.{home}")
    except ModuleNotFoundError as error:
        if (error.name or "").partition(".")[0] != "langchain_core":
            raise
        raise missing_extra(name, "agents") from error
    globals()[name] = getattr(module, name)
    return globals()[name]
