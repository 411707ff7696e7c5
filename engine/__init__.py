"""The graph engine: what a graph is and how it runs. It knows no database and no terminal."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from pausepoint.engine.checkpoint.records import StoredObject
from pausepoint.engine.checkpoint.threads import Decision, Pause, Thread
from pausepoint.engine.constants import END, MISSING, START, TAG_HIDDEN, TAG_NOSTREAM
from pausepoint.engine.errors import (
    AmbiguousAnswerError,
    ClaimLostError,
    ConflictError,
    DamagedDataError,
    DisconnectedError,
    EmptyChannelError,
    EmptyInputError,
    GraphBubbleUp,
    GraphDrained,
    GraphInterrupt,
    GraphMismatchError,
    GraphRecursionError,
    InPlaceChangeError,
    InvalidAnswerError,
    InvalidUpdateError,
    MissingClassError,
    NodeError,
    NodeTimeoutError,
    NotPausedError,
    ParentCommand,
    PausepointError,
    ProposalChangedError,
    QuestionChangedError,
    RuleError,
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
    TimeoutPolicy,
)

if TYPE_CHECKING:
    from pausepoint.engine.agents.injection import InjectedState as InjectedState
    from pausepoint.engine.agents.injection import InjectedStore as InjectedStore
    from pausepoint.engine.agents.injection import ToolCallRequest as ToolCallRequest
    from pausepoint.engine.agents.injection import ToolRuntime as ToolRuntime
    from pausepoint.engine.agents.messages import REMOVE_ALL_MESSAGES as REMOVE_ALL_MESSAGES
    from pausepoint.engine.agents.messages import MessagesState as MessagesState
    from pausepoint.engine.agents.messages import add_messages as add_messages
    from pausepoint.engine.agents.react import AgentState as AgentState
    from pausepoint.engine.agents.react import create_react_agent as create_react_agent
    from pausepoint.engine.agents.tool_errors import ToolInvocationError as ToolInvocationError
    from pausepoint.engine.agents.tools import ToolNode as ToolNode
    from pausepoint.engine.agents.tools import tools_condition as tools_condition
    from pausepoint.engine.api.builder import StateGraph
    from pausepoint.engine.api.calls import GraphOutput
    from pausepoint.engine.api.compiled import CompiledStateGraph, ContextT, InputT, OutputT, StateT
    from pausepoint.engine.api.functional import entrypoint, task
    from pausepoint.engine.api.types import (
        ActionRequest,
        All,
        Checkpointer,
        HumanInterrupt,
        HumanInterruptConfig,
        HumanResponse,
        Prompt,
        StateSchemaType,
        StreamPart,
        StructuredResponseSchema,
    )
    from pausepoint.engine.channels.base import BaseChannel
    from pausepoint.engine.channels.kinds import (
        BinaryOperatorAggregate,
        Context,
        DeltaChannel,
        EphemeralValue,
        LastValue,
        Topic,
        UntrackedValue,
    )
    from pausepoint.engine.channels.managed import IsLastStep, RemainingSteps
    from pausepoint.engine.channels.reducers import (
        accumulate_if_relevant,
        deduplicate,
        sliding_window,
    )
    from pausepoint.engine.execution.questions import interrupt
    from pausepoint.engine.execution.run import RunControl
    from pausepoint.engine.execution.runtime import (
        ExecutionInfo,
        Runtime,
        get_config,
        get_runtime,
        get_store,
        get_stream_writer,
        remaining_steps,
    )
    from pausepoint.engine.store.base import BaseStore
    from pausepoint.engine.store.memory import InMemoryStore
    from pausepoint.engine.store.operations import (
        GetOp,
        InvalidNamespaceError,
        Item,
        ListNamespacesOp,
        MatchCondition,
        Op,
        PutOp,
        Result,
        SearchItem,
        SearchOp,
    )
    from pausepoint.engine.topology.branches import BranchSpec
    from pausepoint.engine.topology.retry import RetryPolicy

__all__ = [
    "END",
    "MISSING",
    "START",
    "TAG_HIDDEN",
    "TAG_NOSTREAM",
    "ActionRequest",
    "All",
    "AmbiguousAnswerError",
    "BaseChannel",
    "BaseStore",
    "BinaryOperatorAggregate",
    "BranchSpec",
    "Checkpointer",
    "ClaimLostError",
    "Command",
    "CompiledStateGraph",
    "ConflictError",
    "Context",
    "ContextT",
    "DamagedDataError",
    "Decision",
    "DeltaChannel",
    "DisconnectedError",
    "Durability",
    "EmptyChannelError",
    "EmptyInputError",
    "EphemeralValue",
    "ExecutionInfo",
    "GetOp",
    "GraphBubbleUp",
    "GraphDrained",
    "GraphInterrupt",
    "GraphMismatchError",
    "GraphOutput",
    "GraphRecursionError",
    "HumanInterrupt",
    "HumanInterruptConfig",
    "HumanResponse",
    "InMemoryStore",
    "InPlaceChangeError",
    "InputT",
    "Interrupt",
    "InvalidAnswerError",
    "InvalidNamespaceError",
    "InvalidUpdateError",
    "IsLastStep",
    "Item",
    "LastValue",
    "ListNamespacesOp",
    "MatchCondition",
    "MissingClassError",
    "NodeError",
    "NodeTimeoutError",
    "NotPausedError",
    "Op",
    "OutputT",
    "Overwrite",
    "ParentCommand",
    "Pause",
    "PausepointError",
    "PregelTask",
    "Prompt",
    "ProposalChangedError",
    "PutOp",
    "QuestionChangedError",
    "RemainingSteps",
    "Result",
    "RetryPolicy",
    "RuleError",
    "RunControl",
    "Runtime",
    "SearchItem",
    "SearchOp",
    "Send",
    "StaleRevisionError",
    "StateGraph",
    "StateSchemaType",
    "StateSnapshot",
    "StateT",
    "StateUpdate",
    "StorageError",
    "StoredObject",
    "StreamMode",
    "StreamPart",
    "StreamWriter",
    "StructuredResponseSchema",
    "Thread",
    "ThreadBusyError",
    "TimeoutPolicy",
    "Topic",
    "UnknownCheckpointError",
    "UnknownInterruptError",
    "UnknownThreadError",
    "UnstorableValueError",
    "UnsupportedFeatureError",
    "UntrackedValue",
    "accumulate_if_relevant",
    "deduplicate",
    "entrypoint",
    "get_config",
    "get_runtime",
    "get_store",
    "get_stream_writer",
    "interrupt",
    "remaining_steps",
    "sliding_window",
    "task",
]

# Loaded on first use: browsing threads needs none of these, and the agents need langchain-core.
_LAZY = {
    "agents.injection": "InjectedState InjectedStore ToolCallRequest ToolRuntime",
    "agents.messages": "REMOVE_ALL_MESSAGES MessagesState add_messages",
    "agents.react": "AgentState create_react_agent",
    "agents.tool_errors": "ToolInvocationError",
    "agents.tools": "ToolNode tools_condition",
    "api.builder": "StateGraph",
    "api.calls": "GraphOutput",
    "api.compiled": "CompiledStateGraph ContextT InputT OutputT StateT",
    "api.functional": "entrypoint task",
    "api.types": (
        "ActionRequest All Checkpointer HumanInterrupt HumanInterruptConfig HumanResponse "
        "Prompt StateSchemaType StreamPart StructuredResponseSchema"
    ),
    "channels.base": "BaseChannel",
    "channels.kinds": (
        "BinaryOperatorAggregate Context DeltaChannel EphemeralValue LastValue Topic UntrackedValue"
    ),
    "channels.managed": "IsLastStep RemainingSteps",
    "channels.reducers": "accumulate_if_relevant deduplicate sliding_window",
    "execution.questions": "interrupt",
    "execution.run": "RunControl",
    "execution.runtime": (
        "ExecutionInfo Runtime get_config get_runtime get_store get_stream_writer remaining_steps"
    ),
    "store.base": "BaseStore",
    "store.memory": "InMemoryStore",
    "store.operations": (
        "GetOp InvalidNamespaceError Item ListNamespacesOp MatchCondition Op PutOp Result "
        "SearchItem SearchOp"
    ),
    "topology.branches": "BranchSpec",
    "topology.retry": "RetryPolicy",
}
_LACKING = {
    "CachePolicy": "node cache",
    "InMemoryCache": "node cache",
    "IndexConfig": "vector index",
    "TTLConfig": "items that expire",
    "AnyValue": "AnyValue; a reducer that returns its second argument does the same",
    "NamedBarrierValue": "NamedBarrierValue; add_edge([...], node) makes a join",
    "MessageGraph": "MessageGraph; use StateGraph(MessagesState)",
    "NodeInterrupt": "NodeInterrupt; call interrupt()",
    "_messages_delta_reducer": "_messages_delta_reducer; use Annotated[list, add_messages]",
    "AgentStatePydantic": "AgentStatePydantic; declare `messages` in a model of your own",
    "AgentStateWithStructuredResponse": "AgentStateWithStructuredResponse; extend AgentState",
    "ValidationNode": "ValidationNode; a ToolNode reports arguments that do not fit",
    **dict.fromkeys(("AnyUIMessage", "push_ui_message", "ui_message_reducer"), "UI messages"),
    "RemoteGraph": "RemoteGraph; call the server's own client in a node",
    "RunnableCallable": "RunnableCallable; use LangChain's RunnableLambda",
    "Pregel": "Pregel; graphs and entrypoints are of the class CompiledStateGraph",
    "NodeCancelledError": "NodeCancelledError; a node that raises CancelledError cancels the run",
}


def __getattr__(name: str) -> Any:
    if name in _LACKING:
        raise UnsupportedFeatureError(f"Pausepoint does not have LangGraph's {_LACKING[name]}.")
    home = next((module for module, names in _LAZY.items() if name in names.split()), None)
    if home is None and name.endswith("StreamPart"):
        raise UnsupportedFeatureError(f"Pausepoint does not have {name}; use StreamPart.")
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
