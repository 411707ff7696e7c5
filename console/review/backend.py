"""The one interface between the screens and commands, and a source of threads.

Every call may block, may come from any thread, and refuses with a `PausepointError`.
"""

from collections.abc import Callable, Iterator, Mapping
from datetime import timedelta
from pathlib import Path
from typing import Any, Literal, Protocol

from pausepoint.console.review.requests import HEAD, Place, Request
from pausepoint.console.review.runs import Run
from pausepoint.console.review.views import (
    GraphInfo,
    Poll,
    Preview,
    Requirement,
    SourceInfo,
    State,
    ThreadView,
)
from pausepoint.engine.checkpoint.records import HistoryEntry, Write
from pausepoint.engine.checkpoint.team import Worker
from pausepoint.engine.checkpoint.threads import (
    Decision,
    Pruned,
    Status,
    Thread,
    ThreadQuery,
    ThreadRow,
)
from pausepoint.engine.tuples import NamedTuple


class Receipt(NamedTuple):
    """What became of a request that was not refused."""

    thread_id: str
    """For a start or a fork, the new thread."""
    outcome: Literal["running", "stored", "queued", "counted", "unchanged"]
    """`counted` is an approval that is on record, while the rules ask for more."""
    run: Run | None = None
    """If it is `running`."""
    approvals: tuple[int, int] = (1, 1)
    """If it is `counted`: how many it now has, and how many it needs."""


class Trial(NamedTuple):
    """What rules would do to a waiting thread, or would have done in place of a decision."""

    thread_id: str
    requirement: Requirement
    decision: Decision | None = None


class Admin(Protocol):
    """What is done to a database as a whole. A part that it lacks raises `UnavailableError`."""

    def require_removable(self) -> None:
        """Refuse now what `delete` and `prune` would refuse, so that nobody is asked in vain."""

    def delete(self, thread_id: str, expect: str | None = None) -> None: ...

    def prune(
        self,
        *,
        older_than: timedelta | None = None,
        keep_last: int | None = None,
        dry_run: bool = False,
        progress: Callable[[int, int], None] | None = None,
    ) -> Pruned: ...

    def export_thread(self, thread_id: str, file: Path) -> None: ...

    def import_thread(self, file: Path, thread_id: str | None = None) -> str:
        """Return the id under which it was stored. No thread is replaced."""

    def make_test(self, thread_id: str, at: Place = HEAD) -> str:
        """A pytest file for the step that led to a checkpoint, or that failed at the head."""

    def get_rules(self) -> str | None: ...

    def set_rules(self, text: str, note: str | None = None) -> None: ...

    def test_rules(self, text: str) -> Iterator[Trial]:
        """The waiting threads, then the past decisions whose checkpoints are still stored."""

    def forget(self, graph: str) -> None:
        """Stop queueing a graph's decisions for workers."""


class Backend(Protocol):
    @property
    def source(self) -> SourceInfo: ...

    @property
    def runs(self) -> Mapping[str, Run]:
        """By thread, the latest runs that `submit` started."""

    def list_threads(
        self, query: ThreadQuery | None = None, *, offset: int = 0, limit: int | None = None
    ) -> list[ThreadRow]:
        """A page of the inbox."""

    def count_threads(self, query: ThreadQuery | None = None) -> dict[Status, int]: ...

    def get_row(self, thread_id: str) -> ThreadRow | None:
        """One row, which is cheaper than a view."""

    def get_thread(self, thread_id: str) -> ThreadView:
        """This imports no graph. Once graphs are loaded, it also tells what they show."""

    def get_state(self, thread_id: str, at: Place = HEAD, thread: Thread | None = None) -> State:
        """A caller that reads many states passes the `thread`, whose proposal may be large."""

    def get_writes(self, thread_id: str, entry: HistoryEntry) -> list[Write]:
        """What the step that led to a checkpoint wrote to the state."""

    def history(
        self, thread_id: str, *, ns: str | None = None, before: str | None = None
    ) -> Iterator[HistoryEntry]:
        """Checkpoints with ids below `before`, newest first, by default of all namespaces.

        Pages are read as they are needed.
        """

    def decisions(
        self, thread_id: str | None = None, *, before: int | None = None, values: bool = False
    ) -> Iterator[Decision]:
        """The log entries with numbers below `before`, newest first, read as they are needed.

        Without `values`, an entry's `before` and `after` may map each key to None.
        """

    def graphs(self, *, reload: bool = False) -> list[GraphInfo]:
        """The first call imports them, and `reload` imports their code afresh."""

    def input_schema(self, graph: str) -> dict[str, Any]:
        """The JSON Schema of a new run's input. It requires only what no run can start without."""

    def workers(self) -> list[Worker]:
        """Those that are alive."""

    def poll(self, seconds: float = 0.0) -> Poll:
        """Cheap, except that a source which derives statuses works on them for `seconds`.

        From the first call on, such a source lists the threads that it has read so far.
        """

    def preview(self, request: Request) -> Preview:
        """Check a request as `submit` would. This stores nothing and claims nothing."""

    def submit(self, request: Request) -> Receipt:
        """Return once the request is on record, or raise why it is refused."""

    def admin(self) -> Admin:
        """A source that has none of it raises `UnavailableError`."""

    def close(self) -> None: ...
