"""What a graph that is a node hands back to its parent."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from itertools import chain
from typing import Any

from pausepoint.engine.channels.kinds import reducer_of, replacement
from pausepoint.engine.checkpoint.format import owner_of, parent_id_of
from pausepoint.engine.checkpoint.records import CheckpointTuple, Write
from pausepoint.engine.constants import MISSING, PARENT, START
from pausepoint.engine.primitives import Overwrite
from pausepoint.engine.superstep.state import detached, same
from pausepoint.engine.topology.plan import Plan


class Handoff:
    """The writes of a subgraph's own nodes, so that its parent's reducers get only those."""

    def __init__(self, inner: Plan, outer: Plan) -> None:
        self.inner, self.outer = inner, outer
        self.writes: list[Write] = []
        self._given: dict[str, Any] = {}
        self._edited: set[str] = set()
        self._passed_down: list[Write] = []
        """The parent's edits."""
        self._settlers = {
            key: settle
            for key in inner.trusted
            if (settle := getattr(reducer_of(inner.channels[key]), "settle", None))
        }

    def settled(self, writes: list[Write]) -> list[Write]:
        """Give new messages their ids now, so that both graphs know them by the same ones."""
        if not self._settlers:
            return writes
        return [
            (key, self._settlers[key](value))
            if key in self._settlers and replacement(value) is MISSING
            else (key, value)
            for key, value in writes
        ]

    def recall(
        self, history: Callable[[], Iterable[CheckpointTuple]], resumed: CheckpointTuple
    ) -> None:
        """Add what the subgraph wrote up to the checkpoint that it was resumed from."""
        steps = []
        wanted: str | None = resumed.id
        for past in history():
            if past.id != wanted:
                continue
            if past.metadata["source"] == "input" or owner_of(past) != owner_of(resumed):
                break
            steps.append(results := past.checkpoint.get("results", []))
            if past.metadata["source"] == "update":
                own = (writes for _, author, writes in results if author != PARENT)
                self._edited.update(key for key, _ in chain.from_iterable(own))
            if (wanted := parent_id_of(past)) is None:
                break
        earlier: list[Write] = []
        for _, author, writes in chain.from_iterable(reversed(steps)):
            if author == START:
                self._given.update(writes)
            elif author == PARENT:
                self._passed_down += writes
            else:
                earlier += writes
        self.writes[:0] = earlier

    def for_parent(self, values: dict[str, Any], parents: dict[str, Any]) -> list[Write]:
        """The writes that bring the subgraph's work, which left `values`, into `parents`."""
        by_key: dict[str, list[Any]] = {}
        for key, value in self.writes:
            if key in self.inner.output_keys and key in self.outer.state_keys:
                by_key.setdefault(key, []).append(value)
        return [
            (key, value)
            for key, written in by_key.items()
            if key in values
            for value in self._handed(key, written, values[key], parents.get(key))
        ]

    def _handed(self, key: str, written: list[Any], final: Any, parents: Any) -> list[Any]:
        inner, outer = reducer_of(self.inner.channels[key]), reducer_of(self.outer.channels[key])
        if not (inner and outer):
            return [final]
        if inner is outer and (hand_up := getattr(inner, "hand_up", None)):
            edits = [value for name, value in self._passed_down if name == key]
            given = self._given.get(key, [])
            handed: list[Any] = hand_up(parents or [], given, final, written, edits)
            return handed
        if any(replacement(value) is not MISSING for value in written):
            return [self._replaced(key, final)]
        return written if inner is outer else [self._summed(key, written, final)]

    def _summed(self, key: str, written: list[Any], final: Any) -> Any:
        """Another reducer may not understand these writes, so it gets what they add up to."""
        channel = self.inner.channels[key].from_checkpoint(MISSING)
        try:
            channel.update(detached(written))
        except Exception:  # They need the old value, as a removal does.
            return final
        return channel.get()

    def _replaced(self, key: str, final: Any) -> Any:
        """A reviewer who replaces a subgraph's list means its items, not its siblings' too."""
        given = self._given.get(key, MISSING)
        if key in self._edited:
            if given is MISSING:
                return final
            if type(given) is type(final) is list and same(final[: len(given)], given):
                return final[len(given) :]
        return Overwrite(final)
