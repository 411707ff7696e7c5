"""Which of a subgraph's messages its parent gets, where both reduce them with `add_messages`."""

from typing import Any, Final

from langchain_core.messages import RemoveMessage

from pausepoint.engine.channels.kinds import replacement
from pausepoint.engine.constants import MISSING
from pausepoint.engine.superstep.handoff import KeyHistory

_BY_REVIEWER: Final = "reviewer"
"""Names a removal that was handed up, so that the next graph hands it on."""


def hand_up(parents: list[Any], key: KeyHistory) -> list[list[Any]]:
    """The writes that give a parent the new and the rewritten messages, in the subgraph's order.

    A node trims only the subgraph's copy, while a reviewer's removal holds for the parent too.
    What a Send carried is new to the parent, as a supervisor's messages are.
    """
    held = _ids(parents) - {None}
    lists = (write if (new := replacement(write)) is MISSING else new for write in key.written)
    own = {identity for each in lists for identity in _ids(each)}
    is_all_new = key.is_sent or None in own
    dropped = {_id_of(each) for write in key.written for each in _listed(write) if _is_marked(each)}
    early: set[str | None] = set()
    for edit in key.edits:
        if edit.is_parents:
            early = held - _ids(key.given)
        else:
            dropped |= _ids(edit.before) - _ids(edit.after)
    removed = sorted(map(str, held & (dropped - _ids(key.final)))) if dropped else []
    removals = [RemoveMessage(identity, name=_BY_REVIEWER) for identity in removed]
    handed, has_new = [], False
    for message in key.final:
        identity = _id_of(message)
        # An edit gave it to the parent early. It moves, to stand among the subgraph's others.
        if is_moved := identity in early and (has_new or identity in own):
            removals.append(RemoveMessage(str(identity)))
        if is_moved or identity in own or (is_all_new and identity not in held):
            handed.append(message)
            has_new = has_new or is_moved or identity not in held
    return [removals, handed] if removals else [handed]


def _ids(messages: Any) -> set[str | None]:
    """None stands for any that has no id yet."""
    return {*map(_id_of, _listed(messages))}


def _listed(messages: Any) -> list[Any]:
    return messages if isinstance(messages, list) else [messages]


def _is_marked(message: Any) -> bool:
    return type(message) is RemoveMessage and message.name == _BY_REVIEWER


def _id_of(message: Any) -> str | None:
    return message.get("id") if isinstance(message, dict) else getattr(message, "id", None)
