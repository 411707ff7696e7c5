"""The built-in channels."""

from __future__ import annotations

import operator as operators
from collections import abc
from collections.abc import Callable, Sequence
from typing import Any, Self, get_origin

from pausepoint.engine.channels.base import BaseChannel, Value
from pausepoint.engine.constants import MISSING
from pausepoint.engine.errors import (
    ConcurrentWriteError,
    EmptyChannelError,
    InvalidUpdateError,
    refuse_foreign,
)
from pausepoint.engine.primitives import Overwrite

_OVERWRITE = "__overwrite__"
_CONCRETE: dict[Any, type] = {
    abc.Sequence: list,
    abc.MutableSequence: list,
    abc.Set: set,
    abc.MutableSet: set,
    abc.Mapping: dict,
    abc.MutableMapping: dict,
}


class _Cell(BaseChannel[Value, Any, Any]):
    """A channel whose whole state is one attribute."""

    value: Any = MISSING

    def get(self) -> Any:
        if self.value is MISSING:
            raise EmptyChannelError(f"Key {self.key!r} has no value yet.")
        return self.value

    def checkpoint(self) -> Any:
        return self.value

    def from_checkpoint(self, checkpoint: Any) -> Self:
        twin = self.copy()
        twin.value = checkpoint
        return twin

    def copy(self) -> Self:
        twin = object.__new__(type(self))
        twin.__dict__.update(self.__dict__)
        return twin


class LastValue(_Cell[Value]):
    """Keeps the latest write, and takes at most one a step."""

    guard = True

    def update(self, values: Sequence[Any]) -> bool:
        if not values:
            return False
        if self.guard and len(values) > 1:
            raise ConcurrentWriteError(self.key)
        self.value = values[-1]
        return True


class EphemeralValue(LastValue[Value]):
    """Keeps a write for the next step only. Without `guard`, the last of several writes wins."""

    def __init__(self, typ: Any, guard: bool = True) -> None:
        super().__init__(typ)
        self.guard = guard

    def update(self, values: Sequence[Any]) -> bool:
        if values:
            return super().update(values)
        held, self.value = self.value, MISSING
        return held is not MISSING


class UntrackedValue(LastValue[Value]):
    """Keeps the latest write until the run stops, and is never stored."""

    def __init__(self, typ: Any, guard: bool = True) -> None:
        super().__init__(typ)
        self.guard = guard

    def checkpoint(self) -> Any:
        return MISSING


class Context(UntrackedValue[Value]):
    """Shows the value of the same name in the run's `context`. It is read-only and never stored."""

    def update(self, values: Sequence[Any]) -> bool:
        # A node that returns its whole state hands the value back, which changes nothing.
        if any(value is not self.value and value != self.value for value in values):
            raise InvalidUpdateError(
                f"Key {self.key!r} comes from the run's context and cannot be written. "
                f"Pass it as `context={{{self.key!r}: ...}}`."
            )
        return False


class Topic(_Cell[Value]):
    """Collects the writes of the last step or, with `accumulate`, of all. Lists are flattened."""

    def __init__(self, typ: Any, accumulate: bool = False) -> None:
        super().__init__(typ)
        self.accumulate = accumulate

    @property
    def ValueType(self) -> Any:
        return Sequence[self.typ]  # type: ignore[name-defined]

    def from_checkpoint(self, checkpoint: Any) -> Self:
        return super().from_checkpoint(checkpoint or MISSING)

    def update(self, values: Sequence[Any]) -> bool:
        held = [] if self.value is MISSING else self.value
        new = [item for value in values for item in (value if isinstance(value, list) else [value])]
        if not new and (self.accumulate or not held):
            return False
        self.value = (held + new if self.accumulate else new) or MISSING
        return True


class BinaryOperatorAggregate(_Cell[Value]):
    """Folds each write into the value with a reducer, starting from the type's empty value."""

    def __init__(self, typ: Any, operator: Callable[[Any, Any], Any]) -> None:
        super().__init__(typ)
        self.operator = operator
        self.value = self._empty()

    def _empty(self) -> Any:
        kind = get_origin(self.typ) or self.typ
        try:
            return _CONCRETE.get(kind, kind)()
        except Exception:  # It has no empty value, so the first write will be the start.
            return MISSING

    def from_checkpoint(self, checkpoint: Any) -> Self:
        return super().from_checkpoint(self._empty() if checkpoint is MISSING else checkpoint)

    def update(self, values: Sequence[Any]) -> bool:
        if not values:
            return False
        replacements = [
            new
            for value in values
            if type(value) is not list and (new := replacement(value)) is not MISSING
        ]
        if replacements:
            if len(replacements) > 1:
                raise ConcurrentWriteError(self.key, overwrites=True)
            self.value = replacements[0]
        else:
            self.value = self._reduced(values)
        return True

    def _reduced(self, values: Sequence[Any]) -> Any:
        total, reduce = self.value, self.operator
        if total is MISSING:
            total, values = values[0], values[1:]
        if len(values) > 1 and reduce is operators.add and {*map(type, (total, *values))} == {list}:
            # Adding a wide step's lists one by one would copy the total once for each.
            total, reduce = total.copy(), operators.iadd
        for value in values:
            total = reduce(total, value)
        return total


class DeltaChannel(BinaryOperatorAggregate[Value]):
    """Gives its reducer all of a step's writes at once: `reducer(value, writes)`.

    Every value is stored as its change from the last one, so `snapshot_frequency` has no effect.
    """

    def __init__(
        self,
        reducer: Callable[[Any, Sequence[Any]], Any],
        typ: Any = None,
        *,
        snapshot_frequency: int = 100,
    ) -> None:
        super().__init__(typ or list, reducer)

    def declared_as(self, typ: Any) -> Self:
        return type(self)(self.operator, typ)

    def update(self, values: Sequence[Any]) -> bool:
        has_changed = super().update(values)
        if self.value is None and any(replacement(value) is None for value in values):
            self.value = self._empty()  # `Overwrite(None)` clears it.
        return has_changed

    def _reduced(self, values: Sequence[Any]) -> Any:
        return self.operator(self.value, list(values))


def replacement(write: Any) -> Any:
    """The value inside an `Overwrite` or its JSON form, or `MISSING` for any other write."""
    if type(write) is Overwrite:
        return write.value
    if type(write) is dict:
        if len(write) == 2 and type(tag := write.get("type")) is str and tag == _OVERWRITE:
            return write.get("value", MISSING)
        return write.get(_OVERWRITE, MISSING) if len(write) == 1 else MISSING
    if type(write).__name__ == "Overwrite":
        refuse_foreign(write)
    return MISSING


def reducer_of(channel: BaseChannel[Any, Any, Any] | None) -> Callable[[Any, Any], Any] | None:
    return channel.operator if isinstance(channel, BinaryOperatorAggregate) else None


def keeps_old_items(channel: BaseChannel[Any, Any, Any]) -> bool:
    """Whether an update is known to leave the old value, and everything in it, as it was."""
    if type(channel) is BinaryOperatorAggregate:
        reducer = channel.operator
        known = (operators.add, operators.concat, operators.or_, max, min)
        return reducer in known or getattr(reducer, "keeps_old_items", False)
    return type(channel) in (LastValue, EphemeralValue, UntrackedValue, Context, Topic)
