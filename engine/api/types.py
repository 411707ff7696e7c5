"""Names that programs use only in annotations, such as the shapes of Agent Inbox's questions."""

from typing import Any, Literal, TypeAlias, TypedDict

from pausepoint.engine.checkpoint.saver import Saver

All: TypeAlias = Literal["*"]
Checkpointer: TypeAlias = Saver | bool | None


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
