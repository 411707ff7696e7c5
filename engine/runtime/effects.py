"""What a run asks of its driver.

A run is written once, as a generator that yields these. The sync driver and the asyncio driver
carry them out and send back the result, or throw in the error.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Generator
from contextvars import Context
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias, TypeVar

if TYPE_CHECKING:
    from pausepoint.engine.graph.actions import Action
    from pausepoint.engine.runtime.pool import Jobs
    from pausepoint.engine.runtime.task import Task

T = TypeVar("T")


class Cancelled(BaseException):
    """Thrown into a run whose caller has stopped listening."""


class Bell:
    """Wakes a waiting run, from any thread. Rings that come before it wakes count as one."""

    def __init__(self, wake: Callable[[], Any], waiter: Any) -> None:
        self.wake = wake
        self.waiter = waiter
        self.rung = False

    def ring(self) -> None:
        if not self.rung:
            self.rung = True
            self.wake()


@dataclass(slots=True)
class Io:
    """Use the saver. `attempt` does the same if it can without waiting, and says whether it did."""

    run: Callable[[], Any]
    attempt: Callable[[], bool] | None = None
    waits_for_nodes: bool = False


@dataclass(slots=True)
class Call:
    """Call a node or a router from the event loop."""

    action: Action
    context: Context
    state: Any
    injected: dict[str, Any]
    task: Task
    is_router: bool


@dataclass(slots=True)
class Await:
    awaitable: Awaitable[Any]


@dataclass(slots=True)
class Wait:
    """Wait for the bell or the timeout, whichever comes first."""

    bell: Bell
    timeout: float | None = None


@dataclass(slots=True)
class Emit:
    """Hand an event to the caller of `stream`."""

    event: Any


Effect: TypeAlias = Io | Call | Await | Wait | Emit
Steps: TypeAlias = Generator[Effect, Any, T]


class Driver(Protocol):
    is_async: bool

    def bell(self) -> Bell: ...

    def spawn(self, steps: Steps[None], jobs: Jobs) -> Any:
        """Drive `steps` beside the caller. Under asyncio, return the task that does."""
