"""What the shared logic asks of a database: sealed rows under keys, an index, and claims."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Hashable, Sequence
from dataclasses import dataclass
from typing import Final, Literal, TypeAlias

from pausepoint.engine.checkpoint.team import Job
from pausepoint.engine.checkpoint.threads import Status
from pausepoint.engine.errors import DamagedDataError
from pausepoint.engine.tuples import NamedTuple
from pausepoint.storage.compact.items import Items
from pausepoint.storage.compact.listing import Listing, Order, Selection
from pausepoint.storage.errors import busy
from pausepoint.storage.format import pack, unpack

FORMAT_VERSION: Final = 2

FIRST_TOKEN: Final = 2**62
"""Format 1's tokens are lower, which is how a migrated database knows a 0.1.0 process's claim."""

# Changes to a claimed thread. A commit applies any number of them, in order.


class PutCheckpoint(NamedTuple):
    ns: str
    id: str
    data: bytes


class PutPiece(NamedTuple):
    strand: int
    start: int
    data: bytes


class ExtendPiece(NamedTuple):
    """Replaces a piece with a longer one. Only for a backend that `extends_pieces`."""

    strand: int
    start: int
    data: bytes


class PutWrites(NamedTuple):
    """Replaces the task's earlier writes."""

    ns: str
    checkpoint_id: str
    task_id: str
    transient: int
    data: bytes


class PutThread(NamedTuple):
    """Replaces the thread's record, its place in the inbox and its jobs."""

    record: bytes
    proposal: bytes | None
    listing: Listing


class PutShape(NamedTuple):
    """A known digest is left alone."""

    digest: bytes
    data: bytes


class AddLogEntry(NamedTuple):
    thread_id: str
    data: bytes
    values: bytes
    summary: bytes | None = None
    outcome: Literal[""] | Status | None = None
    """The empty text stands for an entry that awaits `SetOutcome`."""


class SetOutcome(NamedTuple):
    """For the thread's newest log entry that has or awaits an outcome, if it still awaits one."""

    thread_id: str
    outcome: Status


class EraseLogValues(NamedTuple):
    thread_id: str


class EraseLogSummaries(NamedTuple):
    thread_id: str


class DropTransientWrites(NamedTuple):
    ns: str
    checkpoint_id: str


class DropWrites(NamedTuple):
    ns: str
    checkpoint_id: str


class DropCheckpoint(NamedTuple):
    ns: str
    id: str


class DropPieces(NamedTuple):
    """Those that start in this range."""

    strand: int
    start: int
    stop: int


class DropHistory(NamedTuple):
    """All checkpoints, writes and pieces."""


class DropThread(NamedTuple):
    """The thread's row, and with it the claim."""


Change: TypeAlias = (
    PutCheckpoint | PutPiece | ExtendPiece | PutWrites | PutThread | PutShape
    | AddLogEntry | SetOutcome | EraseLogValues | EraseLogSummaries
    | DropTransientWrites | DropWrites | DropCheckpoint | DropPieces | DropHistory | DropThread
)  # fmt: skip

# Rows as they are read.


class Entry(NamedTuple):
    """A thread's row. `status` and `record` are None from its first claim to its first record."""

    key: int
    thread_id: str
    token: int
    """Of the latest claim, alive or not."""
    status: Status | None
    record: bytes | None
    proposal: bytes | None = None
    """It may be large, so it is read only on request."""


class Head(NamedTuple):
    """A thread's row, with the newest root checkpoint that it had then or later."""

    entry: Entry
    id: str | None
    data: bytes | None
    has_writes: bool
    """False if that checkpoint is known to have no pending writes."""
    rules: str | None = None


class Listed(NamedTuple):
    """A thread's row for the inbox, with its newest root checkpoint."""

    thread_id: str
    token: int
    status: Status
    updated_at: float
    record: bytes
    head_id: str | None
    head: bytes | None


class StoredCheckpoint(NamedTuple):
    ns: str
    id: str
    data: bytes


class StoredWrites(NamedTuple):
    checkpoint_id: str
    task_id: str
    transient: int
    data: bytes


class StoredPiece(NamedTuple):
    start: int
    data: bytes


class PieceSize(NamedTuple):
    strand: int
    start: int
    size: int


class StoredLogEntry(NamedTuple):
    number: int
    data: bytes
    values: bytes | None
    summary: bytes | None
    outcome: Literal[""] | Status | None
    erased: bool
    """Whether the values are gone from the database, and not merely left unread."""


Bound: TypeAlias = tuple[Literal["<", "<=", ">"], str]
TeamKind: TypeAlias = Literal["rules", "graph", "worker"]


@dataclass(slots=True, eq=False, repr=False)
class Claim:
    """A random token in a thread's row, which counts while its holder keeps it alive.

    Every commit checks the token, so a holder that was taken for dead can store nothing more.
    """

    thread_id: str
    key: int
    token: int
    head: Head
    """With the proposal and the rules, as they were when the thread was claimed."""
    is_new: bool
    """The claim added the thread's row."""
    commits: int = 0
    replaces: int | None = None
    """The token that the row still has, where the first commit is to put this one in its place."""


def new_token() -> int:
    return FIRST_TOKEN + (int.from_bytes(os.urandom(8)) >> 3)


def seal_rules(text: str) -> bytes:
    return pack("rules", text)


def read_rules(sealed: bytes | None) -> str | None:
    try:
        return None if sealed is None else str(unpack("rules", sealed, "The rules file"))
    except DamagedDataError:
        raise DamagedDataError(
            "The stored rules are damaged, so nothing can be decided. Nothing was changed. "
            "Store them again with `pausepoint rules set FILE`."
        ) from None


class Backend(ABC):
    """A database. Before it is set up it reads as empty. Its failures are `StorageError`s."""

    location: str
    extends_pieces = False
    """Whether making a piece longer costs less than adding one, as it does in a file of pages."""

    @property
    @abstractmethod
    def account(self) -> str:
        """The system user, PostgreSQL role or Redis user that writes. Known once it is set up."""

    @property
    @abstractmethod
    def items(self) -> Items: ...

    @abstractmethod
    def stored_format(self) -> int | None:
        """The database's format version, or None if it has not been set up."""

    @abstractmethod
    def setup(self) -> None:
        """Create the database, or migrate it. Many processes may do so at once."""

    @abstractmethod
    def close(self) -> None: ...

    @abstractmethod
    def version(self) -> Hashable:
        """Differs after any commit."""

    @abstractmethod
    def reclaim(self) -> None:
        """Give back the space of what was dropped."""

    # One thread.

    @abstractmethod
    def entry(self, thread_id: str, with_proposal: bool = False) -> Entry | None: ...

    @abstractmethod
    def head(self, thread_id: str, for_claim: bool = False) -> Head | None:
        """Only `for_claim` are the proposal and the rules read."""

    @abstractmethod
    def checkpoints(
        self, key: int, ns: str | None, bound: Bound | None, limit: int
    ) -> list[StoredCheckpoint]:
        """Moving away from the bound; without one, newest first."""

    @abstractmethod
    def writes(self, key: int, ns: str, low: str, high: str) -> list[StoredWrites]:
        """For the checkpoint ids from `low` through `high`."""

    @abstractmethod
    def pieces(self, key: int, strand: int, start: int, stop: int) -> list[StoredPiece]:
        """In order: the last to start by `start`, and the rest that start before `stop`."""

    @abstractmethod
    def piece_sizes(self, key: int, strand: int | None = None) -> list[PieceSize]:
        """Of all pieces, or of the last one of `strand`."""

    @abstractmethod
    def shape(self, digest: bytes) -> bytes | None: ...

    @abstractmethod
    def log_entries(
        self, thread_id: str | None, before: int | None, limit: int | None, values: bool
    ) -> list[StoredLogEntry]:
        """Newest first."""

    # The inbox.

    @abstractmethod
    def threads(
        self, selection: Selection, order: Order, limit: int | None, offset: int
    ) -> list[Listed]: ...

    @abstractmethod
    def count(self, selection: Selection) -> int: ...

    @abstractmethod
    def running(self) -> list[int]:
        """The tokens of the threads whose status is `running`."""

    # Claims.

    @abstractmethod
    def claim(self, thread_id: str) -> Claim:
        """Set up, and take a thread or raise `ThreadBusyError`. `let_go` of its token frees it.

        A status of `running` becomes `crashed`.
        """

    def claim_record(self, thread_id: str) -> Claim:
        """For `Saver.claim_record`."""
        return self.claim(thread_id)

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
    def mark_crashed(self, thread_id: str, token: int) -> None:
        """If a thread is still `running` under this dead token, store that it has crashed."""

    @abstractmethod
    def commit(
        self, claim: Claim, changes: Sequence[Change], durable: bool, wait: bool = True
    ) -> bool:
        """Apply all changes in order or none; raise `ClaimLostError` unless the claim holds.

        Without `wait`, do nothing and return False if it would mean waiting.
        """

    # Rules, workers and their jobs.

    @abstractmethod
    def team_rows(self, kind: TeamKind) -> dict[str, bytes]:
        """By name. The rules are the one row of their kind."""

    @abstractmethod
    def put_team_row(self, kind: TeamKind, name: str, data: bytes | None) -> None:
        """With None, remove it. A graph that had no row gets the jobs of its waiting threads."""

    @abstractmethod
    def put_rules(self, data: bytes, entry: AddLogEntry) -> None:
        """Store and log the rules, and make `judge` due for the paused threads of served graphs."""

    @abstractmethod
    def due(self, job: Job, graphs: Collection[str], now: float, limit: int) -> list[Listed]:
        """The longest due first."""

    @abstractmethod
    def reschedule(self, job: Job, entry: Entry, until: float | None, due_by: float | None) -> bool:
        """Move a job if the thread's record is still the entry's, and it is `due_by`, if given."""

    @abstractmethod
    def wait(self, timeout: float) -> None:
        """Block until a job may have been added since the last call, or `timeout` has passed."""


Taken: TypeAlias = Literal["added", "replaced"]


def claim_on_server(
    backend: Backend, thread_id: str, take: Callable[[str, int], Taken | None]
) -> Claim:
    """`take` puts a token in the thread's row, unless the one that is there is alive."""
    backend.setup()
    token = new_token()
    backend.hold(token)
    try:
        taken = take(thread_id, token)
        head = backend.head(thread_id, for_claim=True) if taken else None
        if head is None or head.entry.token != token:
            raise busy(thread_id)
    except BaseException:
        backend.let_go(token)
        raise
    return Claim(thread_id, head.entry.key, token, head, is_new=taken == "added")
