"""Takes back a node's changes in place, where no stored checkpoint has the values as they were."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any
from zlib import crc32

from pausepoint.engine.checkpoint.baseline import Baseline
from pausepoint.engine.checkpoint.comparing import parts_of
from pausepoint.engine.constants import ATOMS, MISSING
from pausepoint.engine.persistence.in_place import is_altered
from pausepoint.engine.superstep.state import State, detached
from pausepoint.engine.superstep.task import Task


class StepStart:
    """The state as the open step was given it, so that its changes in place can be undone."""

    def __init__(
        self,
        fingerprint: Callable[[Any], bytes] | None = None,
        baselines: Mapping[str, Baseline] | None = None,
    ) -> None:
        self._fingerprint = fingerprint or _unstored_fingerprint
        self._baselines = {key: baseline.copy() for key, baseline in (baselines or {}).items()}
        self._values: dict[str, Any] = {}

    def note(self, state: State) -> None:
        self._values = _changeable({key: state.checkpoint(key) for key in state.values})
        old, self._baselines = self._baselines, {}
        for key, value in self._values.items():
            baseline = old.get(key)
            if baseline is None or not baseline.follow(value) or baseline.differs(value):
                baseline = Baseline(value, self._fingerprint)
            self._baselines[key] = baseline

    def note_argument(self, argument: Any, last: StepStart | None) -> None:
        """Many Sends carry the same large values, so they share baselines with the `last` one."""
        fields = None if isinstance(argument, list | tuple) else parts_of(argument)
        parts = {f"Send.arg[{name!r}]": part for name, part in _changeable(fields or {}).items()}
        for key, part in parts.items():
            baseline = last._baselines[key] if last and last._values.get(key) is part else None
            if baseline is None or baseline.differs(part):
                baseline = Baseline(part, self._fingerprint)
            self._baselines[key] = baseline
        self._baselines["Send.arg"] = Baseline(argument, self._fingerprint, besides=parts.values())
        self._values = parts | {"Send.arg": argument}

    def undo(self, is_shared: Callable[[Any], bool]) -> list[str]:
        """Return the keys whose change cannot be undone, such as one in an array.

        Nor can a change to something that parallel tasks were given, since it may be theirs.
        """
        baselines, values = self._baselines, self._values
        changed = [key for key in values if baselines[key].differs(values[key])]
        return [key for key in changed if not baselines[key].restore(values[key], is_shared)]

    def earlier_values(self, ignored: set[str]) -> dict[str, Any]:
        """What each key that the open step changed held before, or `MISSING` if that is lost."""
        earlier = {}
        for key, value in self._values.items():
            if key not in ignored and (baseline := self._baselines[key]).differs(value):
                changed = Baseline(value, self._fingerprint)
                old = detached(value) if baseline.restore(value) else MISSING
                changed.restore(value)
                if is_altered(old, value):
                    earlier[key] = old
        return earlier


class StepInputs:
    """Which parts of what a step's tasks were given belong to one task alone."""

    def __init__(self, tasks: Sequence[Task], state: State) -> None:
        self.tasks = tasks
        self._parts = Baseline([], lambda _: b"")
        """It keeps them alive, so that no other object gets the id of one."""
        self._first = self._first_given(tasks, state)
        self._last = self._first_given(reversed(tasks), state)

    def _first_given(self, tasks: Iterable[Task], state: State) -> dict[int, Task]:
        owners: dict[int, Task] = {}
        seen: set[int] = set()
        for task in tasks:
            for part in self._parts.add(state.values if task.arg is MISSING else task.arg, seen):
                owners.setdefault(id(part), task)
        return owners

    def has_beside(self, task: Task, part: Any) -> bool:
        return any(owners.get(id(part), task) is not task for owners in (self._first, self._last))


def _changeable(values: Mapping[str, Any]) -> dict[str, Any]:
    return {
        key: value
        for key, value in values.items()
        if type(value) not in ATOMS and value is not MISSING
    }


def _unstored_fingerprint(value: Any) -> bytes:
    """Of collections and arrays. Any other object may be a live one, such as a client."""
    try:
        if isinstance(value, dict | list | set | deque):
            return ascii(value).encode()
        return crc32(memoryview(value).tobytes()).to_bytes(4)
    except Exception:  # It is no array, or a part has a `repr` that fails.
        return b""
