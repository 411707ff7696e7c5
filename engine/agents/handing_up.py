"""Which of a subgraph's messages its parent gets, where both reduce them with `add_messages`."""

from typing import Any

from langchain_core.messages import RemoveMessage

from pausepoint.engine.channels.kinds import replacement
from pausepoint.engine.constants import MISSING
from pausepoint.engine.superstep.handoff import KeyHistory


def hand_up(parents: list[Any], key: KeyHistory) -> list[list[Any]]:
    """The writes that give a parent the new and the rewritten messages, in the subgraph's order.

    A node trims only the subgraph's copy, while a reviewer's removal holds for the parent too.
    What a Send carried is new to the parent, as a supervisor's messages are.
    """
    held = _ids(parents) - {None}
    lists = (write if (new := replacement(write)) is MISSING else new for write in key.written)
    own = {identity for each in lists for identity in _ids(each)}
    is_all_new = key.is_sent or None in own
    removed: set[str | None] = set()
    early: set[str | None] = set()
    for edit in key.edits:
        if edit.is_parents:
            early = held - _ids(key.given)
        else:
            removed |= held & (_ids(edit.before) - _ids(edit.after) - _ids(key.final))
    handed, has_new = [], False
    for message in key.final:
        identity = _id_of(message)
        # An edit gave it to the parent before the subgraph's earlier messages, so it moves.
        if is_moved := has_new and identity in early:
            removed.add(identity)
        if is_moved or identity in own or (is_all_new and identity not in held):
            handed.append(message)
            has_new = has_new or identity not in held
    removals = [RemoveMessage(identity) for identity in sorted(map(str, removed))]
    return [removals, handed] if removals else [handed]


def _ids(messages: Any) -> set[str | None]:
    """None stands for any that has no id yet."""
    return {*map(_id_of, messages if isinstance(messages, list) else [messages])}


def _id_of(message: Any) -> str | None:
    return message.get("id") if isinstance(message, dict) else getattr(message, "id", None)
