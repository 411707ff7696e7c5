"""Refusing a `goto`, a Send or a route to no node. LangGraph drops it, and the run looks done."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from functools import partial
from typing import Any

from pausepoint.console.backends.langgraph.checkpointers import Proxy
from pausepoint.engine.checkpoint.records import Write
from pausepoint.engine.constants import EDGE_PREFIX
from pausepoint.engine.errors import suggest
from pausepoint.storage.langgraph import layout


def require_targets(writes: Iterable[Write], nodes: Collection[str], source: str) -> None:
    for channel, value in writes:
        target = value.node if channel == layout.SENDS else channel.removeprefix(EDGE_PREFIX)
        if (channel == layout.SENDS or target != channel) and target not in nodes:
            # No retry policy takes a ValueError by default, so the node runs only once.
            raise ValueError(
                f"There is no node {target!r}, which {source!r} goes to. {suggest(target, nodes)}"
            )


class RouteCheck(Proxy):
    """Checks where an update goes, which is made as the node `source`."""

    def __init__(self, inner: Proxy, nodes: Collection[str], source: str) -> None:
        super().__init__(inner)
        self._check = partial(require_targets, nodes=nodes, source=source)

    def put_writes(self, config: Any, writes: Sequence[Write], *task: Any, **named: Any) -> None:
        self._check(writes)
        super().put_writes(config, writes, *task, **named)
