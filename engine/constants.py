"""Reserved names, spelled as LangGraph programs expect them."""

from typing import Any, Final, TypeAlias

START: Final = "__start__"
END: Final = "__end__"
COPY: Final = "__copy__"
INPUT: Final = "__input__"
EDIT: Final = "__edit__"
"""The author of an edit that stands in for no node."""
PARENT: Final = "__parent__"
"""The enclosing graph: the author of an edit passed down, and the target of a Command."""
INTERRUPT: Final = "__interrupt__"
ROOT: Final = "__root__"
"""The one channel of a state that is a single value."""

PREVIOUS: Final = "__previous__"
"""The key in which an `entrypoint` keeps a value from one call to the next."""
HANDLER: Final = "__error_handler__"
"""Followed by a node's name, it names that node's error handler, as in LangGraph."""
DEFAULT_HANDLER: Final = "__default_error_handler__"
TAG_NOSTREAM: Final = "nostream"
"""Keeps the tokens of a model with this tag out of the `messages` stream."""
TAG_HIDDEN: Final = "langsmith:hidden"
"""LangSmith folds away a runnable with this tag. It changes no stream."""

PULL: Final = "__pregel_pull"
PUSH: Final = "__pregel_push"
EDGE_PREFIX: Final = "branch:to:"
JOIN_PREFIX: Final = "join:"

NS_SEPARATOR: Final = "|"
"""A namespace is `node:task_id` for each level of subgraph, joined by this."""

Config: TypeAlias = dict[str, Any]


class _Missing:
    def __repr__(self) -> str:
        return "MISSING"

    def __bool__(self) -> bool:
        return False

    def __reduce__(self) -> str:
        return "MISSING"


MISSING: Final[Any] = _Missing()
"""No value at all, where `None` is a value."""
ATOMS: Final = frozenset({str, int, float, bool, bytes, type(None)})
"""The plain types that have no parts, and cannot be changed in place."""


def is_internal(channel: str) -> bool:
    """Whether a channel schedules nodes, as opposed to holding a key of the state."""
    return channel == START or channel.startswith((EDGE_PREFIX, JOIN_PREFIX))


def plain_name(name: str) -> str:
    """A node's name as it is stored: a member of a string enum becomes its text."""
    return str.__str__(name) if isinstance(name, str) else name
