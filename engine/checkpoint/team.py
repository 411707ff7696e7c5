"""What workers and rules ask of a database. The built-in savers have it as `saver.team`."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from contextlib import AbstractContextManager
from typing import Literal, TypeAlias

from pausepoint.engine.checkpoint.threads import Breakpoints, Shape, ThreadRow
from pausepoint.engine.tuples import NamedTuple

Job: TypeAlias = Literal["run", "judge", "notify"]
"""What a worker owes a thread of a served graph.

Storing a thread's record makes these due at once, and drops those that no longer apply: `run`
while it is queued, `judge` while it is paused, `notify` while it is paused, failed or crashed.
"""


class ServedGraph(NamedTuple):
    """A graph whose decisions are queued for workers, whether or not one is alive."""

    name: str
    shape: Shape
    interrupt_before: Breakpoints = ()
    interrupt_after: Breakpoints = ()


class Worker(NamedTuple):
    name: str
    graphs: tuple[str, ...]
    started_at: float


class Team(ABC):
    @abstractmethod
    def get_rules(self) -> str | None:
        """The text of the rules file in force."""

    @abstractmethod
    def set_rules(self, text: str, *, reviewer: str, note: str | None = None) -> None:
        """Store and log checked rules, and make `judge` due for every paused thread."""

    @abstractmethod
    def serve(self, name: str, graphs: Sequence[ServedGraph]) -> AbstractContextManager[None]:
        """Record the graphs, and list the worker until the block or its process ends.

        Jobs become due for the threads that wait in a graph that was not served before.
        """

    @abstractmethod
    def served_graphs(self) -> dict[str, ServedGraph]: ...

    @abstractmethod
    def forget(self, graph: str) -> None:
        """Stop queueing a graph's decisions."""

    @abstractmethod
    def workers(self) -> list[Worker]:
        """Those that are alive."""

    @abstractmethod
    def due(self, job: Job, graphs: Collection[str], limit: int) -> list[ThreadRow]:
        """The longest due first. The cost does not grow with the number of other threads."""

    @abstractmethod
    def postpone(self, job: Job, thread_id: str, revision: str, until: float | None) -> bool:
        """Make a job due at `until` or, with None, never. False if the thread has changed."""

    @abstractmethod
    def lease(self, job: Job, thread_id: str, revision: str, seconds: float) -> bool:
        """Postpone a job only if it is due now, so that of several workers one gets True."""

    @abstractmethod
    def wait(self, timeout: float) -> None:
        """Block until a job may have become due since the last call, or `timeout` has passed."""
