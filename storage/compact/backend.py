"""What the shared logic asks of a database: sealed rows under keys, and claims."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, Final, Literal, NamedTuple, TypeAlias

from pausepoint.engine.checkpoint.threads import Status, ThreadQuery

FORMAT_VERSION: Final = 1

Kind: TypeAlias = Literal[
    "checkpoint",  # ns, id, data
    "piece",  # strand, start, data
    "regrow",  # strand, start, data; replaces a piece, where the backend `regrows`
    "write",  # ns, checkpoint id, task id, transient, data; replaces the task's earlier one
    "thread",  # status, updated_at, graph, nodes, search, record
    "shape",  # digest, data; a known digest is left alone
    "decision",  # thread id, data, values
    "drop_transient",  # ns, checkpoint id
    "drop_writes",  # ns, checkpoint id
    "drop_checkpoint",  # ns, id
    "drop_pieces",  # strand, start, stop: those that start in this range
    "drop_values",  # thread id: the values of its log entries
    "drop_history",  # all checkpoints, writes and pieces
    "drop_thread",  # the thread's entry, and with it the claim
]
Change: TypeAlias = tuple[Kind, tuple[Any, ...]]
Bound: TypeAlias = tuple[Literal["<", "<=", ">"], str]


class Entry(NamedTuple):
    """A thread's row. `status` and `record` are None from its first claim to its first record."""

    key: int
    thread_id: str
    token: int
    """Of the latest claim, alive or not."""
    status: Status | None
    record: bytes | None


class Head(NamedTuple):
    """A thread's row, with the newest root checkpoint that it had then or later."""

    entry: Entry
    id: str | None
    data: bytes | None
    has_writes: bool
    """False if that checkpoint is known to have no pending writes."""


class Listed(NamedTuple):
    """A thread's row for the inbox, with its newest root checkpoint."""

    thread_id: str
    token: int
    status: Status
    updated_at: float
    record: bytes
    head_id: str | None
    head: bytes | None


@dataclass(slots=True)
class Claim:
    thread_id: str
    key: int
    token: int
    commits: int = 0


def plain_text(text: str) -> str:
    """Text that any database can index: no NUL and no lone surrogate."""
    return text.encode(errors="backslashreplace").decode().replace("\0", "\\0")


def is_plain_text(text: str) -> bool:
    return text.isprintable() or plain_text(text) == text


def node_list(*nodes: str) -> str:
    """Names as one text, in which the list of any one of them can be found."""
    return plain_text("".join(f"\x1f{node}\x1f" for node in nodes))


class Backend(ABC):
    """A database. Before it is set up it reads as empty. Its failures are `StorageError`s."""

    location: str
    regrows = False
    """Whether making a piece longer costs less than adding one, as it does in a file of pages."""

    @abstractmethod
    def exists(self) -> bool: ...

    @abstractmethod
    def setup(self) -> None:
        """Create what is missing. Many processes may do so at once."""

    @abstractmethod
    def close(self) -> None: ...

    @abstractmethod
    def entry(self, thread_id: str) -> Entry | None: ...

    def head(self, thread_id: str) -> Head | None:
        if (entry := self.entry(thread_id)) is None:
            return None
        rows = self.checkpoints(entry.key, "", None, 1)
        return Head(entry, *rows[0][1:], True) if rows else Head(entry, None, None, False)

    @abstractmethod
    def threads(
        self, status: Status, query: ThreadQuery, limit: int | None, offset: int
    ) -> list[Listed]:
        """By latest change, newest first. `query.statuses` is not looked at."""

    @abstractmethod
    def count(self, status: Status, query: ThreadQuery) -> int: ...

    @abstractmethod
    def running(self) -> list[int]:
        """The tokens of the threads whose status is `running`."""

    @abstractmethod
    def checkpoints(
        self, key: int, ns: str | None, bound: Bound | None, limit: int
    ) -> list[tuple[str, str, bytes]]:
        """Namespace, id and data, moving away from the bound; without one, newest first."""

    @abstractmethod
    def writes(self, key: int, ns: str, low: str, high: str) -> list[tuple[str, str, int, bytes]]:
        """Checkpoint id, task id, transient and data, for the ids from `low` through `high`."""

    @abstractmethod
    def pieces(self, key: int, strand: int, start: int, stop: int) -> list[tuple[int, bytes]]:
        """Start and data, in order: the last to start by `start`, and the rest before `stop`."""

    @abstractmethod
    def piece_sizes(self, key: int, strand: int | None = None) -> list[tuple[int, int, int]]:
        """Strand, start and length of data: of all pieces, or of the last one of `strand`."""

    @abstractmethod
    def shape(self, digest: bytes) -> bytes | None: ...

    @abstractmethod
    def decisions(
        self, thread_id: str | None, before: int | None, limit: int | None, values: bool
    ) -> list[tuple[int, bytes, bytes | None]]:
        """Number, data and values, newest first."""

    @abstractmethod
    def version(self) -> Hashable:
        """Differs after any commit."""

    @abstractmethod
    def hold(self, token: int) -> None:
        """Make a new token alive, until `let_go` or the end of this process."""

    @abstractmethod
    def let_go(self, token: int) -> None:
        """Never raises."""

    @abstractmethod
    def dead(self, tokens: Collection[int]) -> set[int]:
        """Those that nobody holds. A dead token never comes back to life."""

    @abstractmethod
    def take(self, thread_id: str, previous: int | None, token: int) -> bool:
        """Replace a thread's token if it still is `previous`, or add the thread if that is None.

        A status of `running` becomes `crashed`.
        """

    @abstractmethod
    def commit(
        self, claim: Claim, changes: Sequence[Change], durable: bool, wait: bool = True
    ) -> bool:
        """Apply all changes in order or none; raise `ClaimLostError` unless the claim holds.

        Without `wait`, do nothing and return False if it would mean waiting.
        """

    @abstractmethod
    def reclaim(self) -> None:
        """Give back the space of what was dropped."""
