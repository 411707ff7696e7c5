"""Keys of a state that the run fills in for each step. They are never written or stored."""

from collections.abc import Callable
from typing import Annotated, Any

from pausepoint.engine.tuples import NamedTuple


class Managed(NamedTuple):
    read: Callable[[int], Any]
    """Gives the value from the number of steps that the recursion limit still allows."""


RemainingSteps = Annotated[int, Managed(lambda remaining: remaining)]
IsLastStep = Annotated[bool, Managed(lambda remaining: remaining == 1)]
