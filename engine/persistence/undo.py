"""Takes back a node's changes in place, where no stored checkpoint has the values as they were."""

from __future__ import annotations

from typing import Any

from pausepoint.engine.checkpoint.baseline import Baseline
from pausepoint.engine.checkpoint.writer import NamespaceWriter
from pausepoint.engine.constants import ATOMS, MISSING
from pausepoint.engine.persistence.in_place import is_altered
from pausepoint.engine.superstep.state import State, detached


class StepStart:
    """The state as the open step was given it, so that its changes in place can be undone."""

    def __init__(self, writer: NamespaceWriter) -> None:
        self._fingerprint = writer.fingerprint
        self._baselines = {key: baseline.copy() for key, baseline in writer.baselines.items()}
        self._values: dict[str, Any] = {}

    def note(self, state: State) -> None:
        values = {key: state.checkpoint(key) for key in state.values}
        self._values = {
            key: value
            for key, value in values.items()
            if type(value) not in ATOMS and value is not MISSING
        }
        old, self._baselines = self._baselines, {}
        for key, value in self._values.items():
            baseline = old.get(key)
            if baseline is None or not baseline.follow(value) or baseline.differs(value):
                baseline = Baseline(value, self._fingerprint)
            self._baselines[key] = baseline

    def undo(self) -> list[str]:
        """Return the keys whose change cannot be undone, such as one in an array."""
        return [
            key
            for key, value in self._values.items()
            if (baseline := self._baselines[key]).differs(value) and not baseline.restore(value)
        ]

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
