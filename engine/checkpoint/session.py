"""The claim on a thread, through which all changes to it are stored."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence, Set

from pausepoint.engine.checkpoint.threads import Decision, Thread
from pausepoint.engine.checkpoint.writer import NamespaceWriter, Prepared


class Session(ABC):
    """The exclusive right to change one thread. Parallel subgraphs share it across OS threads."""

    thread: Thread | None
    """The record when it was claimed. `running` reads as `crashed`, since nobody else held it."""

    rules: str | None = None
    """The text of the rules in force when it was claimed."""

    filled: Set[str] = frozenset()
    """Each `Class.field` that its writers' loads found missing, and gave its default."""

    @abstractmethod
    def writer(self, ns: str) -> NamespaceWriter:
        """A new writer. This touches no database."""

    @abstractmethod
    def prepare_thread(self, thread: Thread) -> Prepared:
        """A record that ends a run also gives the log entry that began it its `outcome`."""

    @abstractmethod
    def prepare_decision(self, decision: Decision) -> Prepared: ...

    @abstractmethod
    def prepare_copy(self, source_thread_id: str, checkpoint_id: str) -> Prepared:
        """Read a root checkpoint of another thread, to become this thread's history.

        The copy has its ancestors, their pending writes, and the subgraph checkpoints under them,
        all with the same ids. Alone among the `prepare` calls, this reads the database.
        """

    @abstractmethod
    def commit(self, parts: Sequence[Prepared], durable: bool = False, wait: bool = True) -> bool:
        """Store all parts or none, if the claim still holds; else raise `ClaimLostError`.

        Every commit survives a killed process. A `durable` one survives a power cut. Without
        `wait`, do nothing and return False if it would mean waiting: so an event loop can often
        do without a thread.
        """

    @abstractmethod
    def release(self) -> None:
        """Give up the claim. Never raises; a second call does nothing."""
