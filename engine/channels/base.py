"""The channel contract."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, Generic, Self, TypeVar

from pausepoint.engine.constants import MISSING
from pausepoint.engine.errors import EmptyChannelError

Value = TypeVar("Value")
Update = TypeVar("Update")
Saved = TypeVar("Saved")


class BaseChannel(ABC, Generic[Value, Update, Saved]):
    """Holds one key of the state, and decides how a step's writes change it.

    The instance in a state class is a template. A run works on `from_checkpoint` copies of it.
    """

    def __init__(self, typ: Any, key: str = "") -> None:
        self.typ = typ
        self.key = key

    @property
    def ValueType(self) -> Any:
        return self.typ

    @property
    def UpdateType(self) -> Any:
        return self.typ

    @abstractmethod
    def get(self) -> Value:
        """The value, or raise `EmptyChannelError`."""

    @abstractmethod
    def update(self, values: Sequence[Update]) -> bool:
        """Take one step's writes, of which there may be none. Return whether anything changed."""

    @abstractmethod
    def from_checkpoint(self, checkpoint: Saved) -> Self:
        """A new channel that holds what `checkpoint` returned, or nothing for `MISSING`."""

    def checkpoint(self) -> Any:
        """What to store, or `MISSING`."""
        try:
            return self.get()
        except EmptyChannelError:
            return MISSING

    def copy(self) -> Self:
        return self.from_checkpoint(self.checkpoint())

    def is_available(self) -> bool:
        try:
            self.get()
        except EmptyChannelError:
            return False
        return True
