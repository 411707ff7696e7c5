"""One caller's stream: which modes it asked for, and the shape in which it gets their events."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, get_args

from pausepoint.engine.checkpoint.namespaces import stream_path
from pausepoint.engine.constants import INTERRUPT
from pausepoint.engine.errors import UnsupportedFeatureError, suggest
from pausepoint.engine.execution.observer import Outbox
from pausepoint.engine.primitives import Interrupt, StreamMode

_LIVE_MODES = ("custom", "messages")
"""Those whose events are made while a node runs."""


def stream_modes(given: str | Sequence[str]) -> frozenset[str]:
    modes = frozenset((given,) if isinstance(given, str) else given)
    for mode in modes.difference(get_args(StreamMode)):
        if mode == "tools":
            raise UnsupportedFeatureError(
                "Pausepoint does not have LangGraph's `tools` stream mode."
            )
        raise ValueError(f"There is no stream mode {mode!r}. {suggest(mode, get_args(StreamMode))}")
    return modes


class Stream:
    def __init__(
        self,
        mode: str | Sequence[str],
        printed: frozenset[str],
        *,
        subgraphs: bool,
        is_v2: bool,
        is_eager: bool = False,
    ) -> None:
        self.yielded = stream_modes(mode)
        self.modes = self.yielded | printed
        self.subgraphs = subgraphs
        self.is_v2 = is_v2
        self.outbox = Outbox(is_eager or subgraphs or not self.modes.isdisjoint(_LIVE_MODES))
        self.on_writes: Callable[..., None] | None = None
        """For the `messages` mode, which looks through what each node wrote."""
        self._printed = printed
        self._names_mode = isinstance(mode, list | tuple | set)

    def put(self, ns: str, mode: str, data: Any, interrupts: tuple[Interrupt, ...] = ()) -> None:
        is_question = bool(interrupts) or _tells_of_question(mode, data)
        if interrupts and not self.is_v2:
            data = {**(data if isinstance(data, dict) else {}), INTERRUPT: interrupts}
        if mode in self._printed:
            print(f"[{mode}]{f'[{ns}]' if ns else ''} {data!r}")
        if mode not in self.yielded:
            return
        if self.is_v2 or self.subgraphs or self._names_mode:
            data = self._labelled(ns, mode, data, interrupts)
        if is_question:
            self.outbox.hold(data)
        else:
            self.outbox.put(data)

    def _labelled(self, ns: str, mode: str, data: Any, interrupts: tuple[Interrupt, ...]) -> Any:
        path = stream_path(ns)
        if self.is_v2:
            extra = {"interrupts": interrupts} if mode == "values" else {}
            return {"type": mode, "ns": path, "data": data, **extra}
        if self.subgraphs:
            return (path, mode, data) if self._names_mode else (path, data)
        return mode, data


def _tells_of_question(mode: str, data: Any) -> bool:
    if mode == "updates":
        return bool(data.get(INTERRUPT))
    if mode == "tasks":
        return bool(data.get("interrupts"))
    return mode == "debug" and bool(data["payload"].get("interrupts"))
