"""Keeps untracked and context values out of everything that is stored."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable
from typing import Any, Final

from pausepoint.engine.checkpoint.format import Target
from pausepoint.engine.checkpoint.records import Write
from pausepoint.engine.checkpoint.writer import Step
from pausepoint.engine.constants import MISSING, START
from pausepoint.engine.primitives import Command, Send
from pausepoint.engine.topology.plan import Plan
from pausepoint.engine.topology.schema import values_of

_WITHHELD: Final = "__withheld__"


class UntrackedFilter:
    def __init__(self, plan: Plan) -> None:
        self.keys = plan.untracked

    def writes(self, writes: list[Write]) -> list[Write]:
        return [write for write in writes if write[0] not in self.keys] if self.keys else writes

    def strip(self, step: Step) -> None:
        step.sends = self.targets(step.sends)
        step.results = [(key, node, self.writes(writes)) for key, node, writes in step.results]
        if START in step.values:
            step.values = {**step.values, START: self._input(step.values[START])}

    def _input(self, given: Any) -> Any:
        if isinstance(given, Command):
            goto: Any = given.goto
            return Command(update=self.writes(given.update), goto=self.targets(goto))
        return dict(self.writes([*given.items()])) if isinstance(given, dict) else given

    def targets(self, targets: Iterable[Target]) -> list[Any]:
        """`Send(node, state)` is common, and carries every key of the state."""
        if not self.keys:
            return list(targets)
        return [
            Send(each.node, self._swap(each.arg, lambda key, value: _WITHHELD))
            if isinstance(each, Send)
            else each
            for each in targets
        ]

    def restore(self, sends: Iterable[Send], values: dict[str, Any]) -> None:
        """Give stored Sends the values of this run in place of the withheld ones."""

        def restored(key: str, value: Any) -> Any:
            is_withheld = isinstance(value, str) and value == _WITHHELD
            return values.get(key, MISSING) if is_withheld else value

        for send in sends:
            send.arg = self._swap(send.arg, restored)

    def _swap(self, arg: Any, replace: Callable[[str, Any], Any]) -> Any:
        if isinstance(arg, dict):
            swapped = {k: replace(k, v) if k in self.keys else v for k, v in arg.items()}
            return {key: value for key, value in swapped.items() if value is not MISSING}
        if held := [key for key in self.keys if key in (values_of(arg) or ())]:
            arg = copy.copy(arg)
            for key in held:
                value = replace(key, getattr(arg, key))
                object.__setattr__(arg, key, None if value is MISSING else value)
        return arg
