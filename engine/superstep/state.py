"""The state at one moment, and how writes lead to the next."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

from pausepoint.engine.channels.kinds import keeps_old_items, reducer_of
from pausepoint.engine.checkpoint.records import Write
from pausepoint.engine.constants import ATOMS, MISSING, ROOT
from pausepoint.engine.errors import ConcurrentWriteError, EmptyChannelError
from pausepoint.engine.primitives import Overwrite
from pausepoint.engine.topology.plan import Plan
from pausepoint.engine.topology.schema import Channel, Values


class State:
    """Never changed once made, so that a step that fails leaves it as it was."""

    __slots__ = ("changed", "channels", "plan", "spares", "values")

    def __init__(
        self, plan: Plan, values: Values, channels: dict[str, Channel], changed: dict[str, None]
    ) -> None:
        self.plan = plan
        self.values = values
        """What each key that has a value reads as, in the schema's order."""
        self.channels = channels
        """The channels of all but the plain keys."""
        self.changed = changed
        """The keys that differ from the state it came from."""
        self.spares: dict[str, Any] = {}
        """Copies that an isolated update left as they were, and the next can use again."""

    @classmethod
    def restore(cls, plan: Plan, stored: Mapping[str, Any]) -> State:
        channels = {
            key: template.from_checkpoint(stored.get(key, MISSING))
            for key, template in plan.special.items()
        }
        values = {}
        for key in plan.channels:
            value = _read(channels[key]) if key in channels else stored.get(key, MISSING)
            if value is not MISSING:
                values[key] = value
        return cls(plan, values, channels, {})

    def after(self, writes: Iterable[Write], isolate: bool = False, tick: bool = True) -> State:
        """The state after one step's writes.

        With `isolate`, a reducer that works in place gets a copy, so this state stays usable.
        Without `tick` no step passes, so ephemeral keys keep their values.
        """
        plan = self.plan
        plain = plan.plain
        values = self.values.copy()
        changed: dict[str, None] = {}
        batches: dict[str, list[Any]] = {}
        for key, value in writes:
            if key not in plain:
                batches.setdefault(key, []).append(value)
            elif key in changed:
                raise ConcurrentWriteError(key)
            else:
                values[key] = value.value if type(value) is Overwrite else value
                changed[key] = None
        state = State(plan, values, self.channels, changed)
        if batches or plan.ticking or len(values) != len(self.values):
            self._reduce_into(state, batches, isolate, tick)
        return state

    def _reduce_into(
        self, state: State, batches: dict[str, list[Any]], isolate: bool, tick: bool
    ) -> None:
        """Finish the next state: update its channels, and put its keys in the schema's order."""
        values = state.values
        for key in self.plan.ticking if tick else ():
            if key in values:
                batches.setdefault(key, [])
        reorder = len(values) != len(self.values)
        state.channels = self.channels.copy()
        for key, batch in batches.items():
            if (channel := self._updated(key, batch, isolate)) is not None:
                state.channels[key] = channel
                state.changed[key] = None
                reorder = reorder or key not in values
                values[key] = _read(channel)
                if values[key] is MISSING:
                    del values[key]
        if reorder:
            state.values = {key: values[key] for key in self.plan.channels if key in values}

    def _updated(self, key: str, batch: list[Any], isolate: bool) -> Channel | None:
        channel = self.channels[key]
        if len(batch) == 1 and type(batch[0]) is Overwrite and not reducer_of(channel):
            channel = channel.from_checkpoint(MISSING)
            channel.update([batch[0].value])
            return channel
        if not isolate or keeps_old_items(channel):
            channel = channel.copy()
            return channel if channel.update(batch) else None
        # Each task of a wide step previews its writes. Comparing is far cheaper than copying.
        held = channel.checkpoint()
        if (spare := self.spares.pop(key, MISSING)) is MISSING:
            spare = detached(held)
        channel = channel.from_checkpoint(spare)
        has_changed = channel.update(batch)
        if channel.checkpoint() is not spare and same(spare, held):
            self.spares[key] = spare
        return channel if has_changed else None

    def with_finished(self, writes: Iterable[Write]) -> State:
        """With the writes of tasks that finished in an open step, as a reviewer sees it."""
        writes = [write for write in writes if write[0] in self.plan.channels]
        try:
            return self.after(writes, isolate=True, tick=False)
        except Exception:
            # The step failed on these very writes. Show those that can be applied, one at a time.
            state = self
            changed: dict[str, None] = {}
            for write in writes:
                with suppress(Exception):
                    state = state.after([write], isolate=True, tick=False)
                    changed[write[0]] = None
            return State(self.plan, state.values, state.channels, changed)

    def checkpoint(self, key: str) -> Any:
        """What is stored for a key, or `MISSING`."""
        channel = self.channels.get(key)
        return self.values.get(key, MISSING) if channel is None else channel.checkpoint()

    def select(self, keys: str | Iterable[str]) -> Any:
        """The state as a caller sees it: one key's value, or a dict of those that have one."""
        if isinstance(keys, str):
            return self.values.get(keys)
        if self.plan.is_root:
            return self.values.get(ROOT)
        values = self.values
        if keys is self.plan.state_keys and not self.plan.context_keys:
            return values.copy()
        return {key: values[key] for key in keys if key in values}


def _read(channel: Channel) -> Any:
    try:
        return channel.get()
    except EmptyChannelError:
        return MISSING


def detached(value: Any) -> Any:
    """A copy that can be changed freely, or the value itself where it cannot be copied."""
    if value is MISSING or type(value) in ATOMS:
        return value
    if type(value) in (list, set) and ATOMS.issuperset(map(type, value)):
        return value.copy()
    try:
        return copy.deepcopy(value)
    except TypeError:  # It holds a lock, a socket or the like.
        return copy.copy(value) if type(value) in (list, dict, set) else value


def same(one: Any, other: Any) -> bool:
    """Equality that also answers for arrays and other values that refuse to be one bool."""
    try:
        return one is other or bool(one == other)
    except (TypeError, ValueError):
        return False
