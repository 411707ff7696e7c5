"""What a run asks of its driver.

A run is written once, as a generator that yields these. The sync driver and the asyncio driver
carry them out and send back the result, or throw in the error.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Generator
from contextvars import Context
from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias, TypeVar

from pausepoint.engine.drivers.pool import Jobs
from pausepoint.engine.tuples import NamedTuple

T = TypeVar("T")


class Cancelled(BaseException):
    """Thrown into a run whose caller has stopped listening."""


class Wakeup:
    """Wakes a waiting run, from any thread. Calls that come before it wakes count as one."""

    def __init__(self, wake: Callable[[], Any], waiter: Any) -> None:
        self._wake = wake
        self.waiter = waiter
        self.is_set = False

    def set(self) -> None:
        if not self.is_set:
            self.is_set = True
            self._wake()


@dataclass(slots=True, eq=False, repr=False)
class Io:
    """Use the saver. `attempt` does the same if it can without waiting, and says whether it did."""

    run: Callable[[], Any]
    attempt: Callable[[], bool] | None = None
    waits_for_nodes: bool = False


@dataclass(slots=True, eq=False, repr=False)
class CallAsync:
    """Await `function(argument, **keywords)` with these context variables."""

    function: Callable[..., Any]
    argument: Any
    keywords: dict[str, Any]
    variables: Context


@dataclass(slots=True, eq=False, repr=False)
class CallOnThread:
    """Call the user's sync code without blocking the event loop."""

    function: Callable[[], Any]
    jobs: Jobs
    is_often_quick: bool = False


class Await(NamedTuple):
    awaitable: Awaitable[Any]


class Wait(NamedTuple):
    """Wait to be woken or for the timeout, whichever comes first."""

    wakeup: Wakeup
    timeout: float | None = None


@dataclass(slots=True, eq=False, repr=False)
class Emit:
    """Hand an event to the caller of `stream`."""

    event: Any


Effect: TypeAlias = Io | CallAsync | CallOnThread | Await | Wait | Emit
Steps: TypeAlias = Generator[Effect, Any, T]


class Driver(Protocol):
    is_async: bool

    def wakeup(self) -> Wakeup: ...

    def spawn(self, steps: Steps[None], jobs: Jobs) -> Any:
        """Drive `steps` beside the caller. Under asyncio, return the task that does."""

    def spawn_on_thread(self, steps: Steps[None], jobs: Jobs) -> Any:
        """The same for steps that await nothing. Under asyncio they wait for a free thread."""
