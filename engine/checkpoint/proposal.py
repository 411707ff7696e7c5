"""The record of what deciding on a waiting thread will set going.

It is plain data, so it can be read without the graph's code. `engine.proposals` makes it.
"""

from typing import Any, Literal, TypeAlias

from pausepoint.engine.tuples import NamedTuple

Scalar: TypeAlias = str | int | float | bool
Fields: TypeAlias = dict[str, Scalar]
"""Short values by dotted name, such as `order.total`. They never hold a secret."""

STATE_PREFIX = "state."
SEARCHED_ACTIONS = 20
"""The inbox searches the fields of so many actions of a thread. Rules read all of them."""


class ProposedAction(NamedTuple):
    """One open question, tool call or pending node."""

    kind: Literal["question", "call", "node"]
    path: tuple[str, ...]
    """The pending node, after the nodes whose subgraphs it is in."""
    name: str
    """The tool's name for a call; otherwise the node's."""
    task_id: str
    question_id: str | None = None
    """For a question, and for a call that a question carries."""
    call_id: str | None = None
    payload: Any = None
    """Whole, with objects as dicts: the question's value, the call's arguments or the Send's.

    In a Send's, a long value that the state or an earlier Send has too is only named.
    """
    fields: Fields = {}  # noqa: RUF012
    """Of the payload or, if `reads_state`, of the state."""
    reads_state: bool = False
    """It is a node without a Send. The state is its input, and is not repeated in `payload`."""
    error: str | None = None
    """Why a malformed tool call could not be parsed. Its payload is then the raw text."""


class Headline(NamedTuple):
    """The part of a proposal that fits a row of the inbox."""

    title: str
    fields: Fields
    """Of the first action."""
    actions: int
    since: float


class Proposal(NamedTuple):
    graph: str | None
    title: str
    """The first action's name or, if it is a question with a wording, that wording."""
    actions: tuple[ProposedAction, ...]
    state_fields: Fields
    since: float
    """When the wait began, as a Unix time. An edit keeps it."""
    fingerprint: str | None = None
    """Of the pending nodes' code at the pause. It is shown and logged, and blocks nothing."""
    defaults: dict[str, str] = {}  # noqa: RUF012
    """A salted digest of the default that a pending node gets, by each unset key's path."""
    filled: tuple[str, ...] = ()
    """Each `Class.field` that a deploy had added by then, and that stored objects lack."""

    @property
    def headline(self) -> Headline:
        fields = self.actions[0].fields if self.actions else {}
        return Headline(self.title, fields, len(self.actions), self.since)

    @property
    def tools(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(each.name for each in self.actions if each.kind == "call"))

    @property
    def nodes(self) -> tuple[str, ...]:
        """Each pending node and each node around one, and their paths as `outer/inner`."""
        paths = dict.fromkeys(each.path for each in self.actions)
        return tuple(dict.fromkeys(name for path in paths for name in (*path, "/".join(path))))

    def searchable_fields(self) -> list[tuple[str, Scalar]]:
        """The names and values that a filter compares with. A name may have several values.

        A bare name is a field of an action or, where an action lacks it, of the state. Every field
        of the state is also listed under `STATE_PREFIX`.
        """
        found: dict[tuple[str, type, Scalar], None] = {}
        for action in self.actions[:SEARCHED_ACTIONS]:
            for name, value in (self.state_fields | action.fields).items():
                found[name, type(value), value] = None
        of_state = [(STATE_PREFIX + name, value) for name, value in self.state_fields.items()]
        return [(name, value) for name, _, value in found] + of_state

    def without_payloads(self) -> "Proposal":
        """What the log keeps once the thread's history is pruned."""
        return self._replace(actions=tuple(each._replace(payload=None) for each in self.actions))
