"""Names that programs use only in annotations, such as the shapes of Agent Inbox's questions."""

from typing import Any, Generic, Literal, NotRequired, TypeAlias, TypedDict

from pausepoint.engine.api.compiled import OutputT, StateT
from pausepoint.engine.checkpoint.saver import Saver
from pausepoint.engine.primitives import Interrupt, StreamMode

All: TypeAlias = Literal["*"]
Checkpointer: TypeAlias = Saver | bool | None
Prompt: TypeAlias = Any
StateSchemaType: TypeAlias = type[Any]
StructuredResponseSchema: TypeAlias = dict[str, Any] | type[Any]


class StreamPart(TypedDict, Generic[StateT, OutputT]):
    """An event of any mode, in a stream with `version="v2"`."""

    type: StreamMode
    ns: tuple[str, ...]
    data: Any
    interrupts: NotRequired[tuple[Interrupt, ...]]


class HumanInterruptConfig(TypedDict):
    allow_ignore: bool
    allow_respond: bool
    allow_edit: bool
    allow_accept: bool


class ActionRequest(TypedDict):
    action: str
    args: dict[str, Any]


class HumanInterrupt(TypedDict):
    action_request: ActionRequest
    config: HumanInterruptConfig
    description: str | None


class HumanResponse(TypedDict):
    type: Literal["accept", "ignore", "response", "edit"]
    args: str | ActionRequest | None
