"""A conversation as a key of the state."""

from functools import partial
from itertools import count
from operator import attrgetter
from typing import Annotated, Any, Final, Literal, cast

from langchain_core.messages import (
    AnyMessage,
    BaseMessage,
    BaseMessageChunk,
    RemoveMessage,
    convert_to_messages,
    convert_to_openai_messages,
    message_chunk_to_message,
)
from typing_extensions import TypedDict

from pausepoint.engine.agents.handing_up import hand_up
from pausepoint.engine.checkpoint.comparing import new_message_id

REMOVE_ALL_MESSAGES: Final = "__remove_all__"

_WORTH_REMEMBERING: Final = 16
_REMEMBERED: Final = 32

_id_of: Final = attrgetter("id")


class _Conversation:
    """A private copy of a list of messages, and the place of each id in it."""

    def __init__(self, items: list[Any]) -> None:
        # Each run reads its whole thread here, so these passes are written to run in C.
        are_messages = all(map(_is_message_class, set(map(type, items))))
        self.messages: list[BaseMessage] = [*(items if are_messages else map(_as_message, items))]
        self.places = _places_of(self.messages)
        if None in self.places:
            self.messages = [_with_id(message) for message in self.messages]
            self.places = _places_of(self.messages)
        self.objects = set(map(id, self.messages))
        self.middle_id: str | None = None
        """As it was first remembered. A later copy of the conversation is likely to have it."""

    def append(self, message: BaseMessage) -> None:
        self.places[message.id] = len(self.messages)
        self.objects.add(id(message))
        self.messages.append(message)

    def rewind_to(self, items: list[Any]) -> bool:
        """Become these messages by dropping the last few, which a router's preview added."""
        if len(self.places) != len(self.messages):
            return False
        while len(self.messages) > len(items):
            dropped = self.messages.pop()
            self.objects.discard(id(dropped))
            if self.places.pop(dropped.id, None) is None:
                return False
        # Lists compare items by identity first, so this runs at the speed of memory.
        try:
            return self.messages[-1] is items[-1] and self.messages == items
        except ValueError:  # An artifact that is an array has no plain equality.
            return False

    def is_new(self, message: BaseMessage) -> bool:
        return not (
            message.id in self.places
            or id(message) in self.objects
            or isinstance(message, RemoveMessage)
        )

    def merge(self, written: list[BaseMessage]) -> "_Conversation":
        removed = set()
        for message in written:
            place = self.places.get(message.id)
            if isinstance(message, RemoveMessage):
                if place is None:
                    raise ValueError(
                        f"No message has the id {message.id!r}, so it cannot be removed."
                    )
                removed.add(message.id)
            elif place is None:
                self.append(message)
            else:
                removed.discard(message.id)
                self.objects.add(id(message))
                self.messages[place] = message
        if removed:
            return _Conversation([each for each in self.messages if each.id not in removed])
        return self


# The latest long conversations, by the identity of their first message. An entry is taken out
# while it is in use, so threads never share one.
_recent: dict[int, _Conversation] = {}


def add_messages(
    left: Any = None, right: Any = None, *, format: Literal["langchain-openai"] | None = None
) -> Any:
    """Append messages; one with a known id replaces that message, and `RemoveMessage` removes it.

    Each side is a message, anything that langchain makes one of, or a list of those. Called with
    only `format`, this returns a reducer that puts the whole conversation in that format.
    """
    if format not in (None, "langchain-openai"):
        raise ValueError(f"The format is 'langchain-openai' or None, not {format!r}.")
    if left is None and right is None:
        reducer = partial(add_messages, format=format)
        vars(reducer).update(__name__="add_messages", settle=_settle)
        return reducer
    if left is None or right is None:
        raise ValueError("add_messages needs messages on both sides, not None. Use [] for none.")
    written = _settle(right)
    for place in range(len(written) - 1, -1, -1):
        if written[place].id == REMOVE_ALL_MESSAGES and isinstance(written[place], RemoveMessage):
            return _formatted(written[place + 1 :], format)
    conversation = _recall(left if isinstance(left, list) else [left], written).merge(written)
    merged = conversation.messages.copy()
    if len(merged) >= _WORTH_REMEMBERING:
        _remember(conversation)
    return _formatted(merged, format)


def _settle(write: Any) -> list[BaseMessage]:
    """A write as messages with ids, so that applying it again elsewhere gives the same ids."""
    messages = [_as_message(item) for item in (write if isinstance(write, list) else [write])]
    for message in messages:
        if message.id is None:
            message.id = new_message_id()
    return messages


vars(add_messages).update(keeps_old_items=True, settle=_settle, hand_up=hand_up)


class MessagesState(TypedDict):
    messages: Annotated[list[AnyMessage], add_messages]


def _recall(items: list[Any], written: list[BaseMessage]) -> _Conversation:
    """The remembered conversation if this is a plain append to it, or else one read afresh."""
    known = _recent.pop(id(items[0]), None) if items else None
    if known is not None and known.rewind_to(items) and all(map(known.is_new, written)):
        return known
    return _Conversation(items)


def _remember(conversation: _Conversation) -> None:
    messages = conversation.messages
    if conversation.middle_id is None:
        conversation.middle_id = messages[len(messages) // 2].id
        # Each run loads its thread anew, which would leave a copy here for every turn of a chat.
        for key, other in _recent.copy().items():
            if other.middle_id in conversation.places:
                _recent.pop(key, None)
    _recent[id(messages[0])] = conversation
    for oldest in [*_recent][:-_REMEMBERED]:
        _recent.pop(oldest, None)


def _places_of(messages: list[BaseMessage]) -> dict[str | None, int]:
    return dict(zip(map(_id_of, messages), count()))


def _is_message_class(cls: type) -> bool:
    # isinstance() on a pydantic class goes through ABCMeta, at ten times the cost.
    return BaseMessage in cls.__mro__ and BaseMessageChunk not in cls.__mro__


def _as_message(item: Any) -> BaseMessage:
    if _is_message_class(type(item)):
        return cast(BaseMessage, item)
    return message_chunk_to_message(convert_to_messages([item])[0])


def _with_id(message: BaseMessage) -> BaseMessage:
    return message.model_copy(update={"id": new_message_id()}) if message.id is None else message


def _formatted(messages: list[BaseMessage], format: str | None) -> list[BaseMessage]:
    return convert_to_messages(convert_to_openai_messages(messages)) if format else messages
