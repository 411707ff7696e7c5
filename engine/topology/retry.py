"""When a node that raised is tried again."""

import sys
from collections.abc import Callable, Sequence
from typing import TypeAlias

from pausepoint.engine.tuples import NamedTuple

# Another try would meet these again.
_PERMANENT = (
    ArithmeticError, ImportError, LookupError, NameError, OSError, ReferenceError, RuntimeError,
    StopAsyncIteration, StopIteration, SyntaxError, TypeError, ValueError,
)  # fmt: skip


def is_transient(error: Exception) -> bool:
    """The default `retry_on`: lost connections, HTTP 5xx, and errors of no standard kind."""
    for module, name in (("httpx", "HTTPStatusError"), ("requests", "HTTPError")):
        if isinstance(error, getattr(sys.modules.get(module), name, ())):
            response = getattr(error, "response", None)
            return response is None or 500 <= response.status_code < 600
    return isinstance(error, ConnectionError) or not isinstance(error, _PERMANENT)


class RetryPolicy(NamedTuple):
    """Intervals are in seconds; `max_attempts` counts the first; `jitter` adds up to a second."""

    initial_interval: float = 0.5
    backoff_factor: float = 2.0
    max_interval: float = 128.0
    max_attempts: int = 3
    jitter: bool = True
    retry_on: type[Exception] | Sequence[type[Exception]] | Callable[[Exception], bool] = (
        is_transient
    )

    def covers(self, error: Exception) -> bool:
        if isinstance(self.retry_on, Sequence):
            return isinstance(error, tuple(self.retry_on))
        if isinstance(self.retry_on, type):
            return isinstance(error, self.retry_on)
        return self.retry_on(error)


Retries: TypeAlias = RetryPolicy | Sequence[RetryPolicy] | None


def listed_policies(given: Retries) -> tuple[RetryPolicy, ...]:
    return (given,) if hasattr(given, "max_attempts") else tuple(given or ())  # type: ignore[return-value]


def retry_delay(policies: Sequence[RetryPolicy], error: Exception, attempt: int) -> float | None:
    """The wait after a failed attempt under the first policy that covers it; `None` to give up."""
    policy = next((policy for policy in policies if policy.covers(error)), None)
    if policy is None or attempt >= policy.max_attempts:
        return None
    import random

    try:
        delay = policy.initial_interval * policy.backoff_factor ** (attempt - 1)
    except OverflowError:  # The growing interval passed `max_interval` long ago.
        delay = policy.max_interval if policy.initial_interval else 0
    return min(delay, policy.max_interval) + (random.random() if policy.jitter else 0)
