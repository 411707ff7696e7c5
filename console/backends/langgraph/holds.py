"""Keeps the tasks that nobody has decided on from running.

Any resume makes LangGraph run every unfinished task of the step. One that waits for an answer
would repeat all that it does before asking, and one that waits at a breakpoint would pass it.
"""

from __future__ import annotations

import logging
from collections.abc import Collection, Iterator
from typing import Any

from langchain_core.callbacks import BaseCallbackHandler
from langgraph.errors import GraphInterrupt

from pausepoint.console.backends.langgraph.checkpointers import Proxy
from pausepoint.console.backends.langgraph.staging import load, writes_by_task
from pausepoint.engine.checkpoint.threads import Breakpoints
from pausepoint.engine.constants import INTERRUPT
from pausepoint.storage.langgraph import Snapshot, StoredTask


class HeldTasks(BaseCallbackHandler):
    """As a held task starts, this raises the pause that it was in."""

    raise_error = True
    run_inline = True

    def __init__(
        self, saver: Proxy, root: Snapshot, decided: Collection[str], before: Breakpoints
    ) -> None:
        """`decided` has the ids of questions. With none, the breakpoints are approved."""
        self.held: dict[str, list[Any]] = {}
        for snapshot in root.walk():
            if tasks := list(_undecided(snapshot, decided)):
                recorded = writes_by_task(load(saver, snapshot))
                for task in tasks:
                    waiting = {each.interrupt.id for each in snapshot.progress[task.id].open}
                    asked = dict(recorded.get(task.id, ())).get(INTERRUPT, ())
                    self.held[snapshot.ns_of(task)] = [each for each in asked if each.id in waiting]
        # An edit may have routed to a gated node beside the one that asks.
        for task in root.unfinished if decided and root.checkpoint.source == "update" else ():
            has_begun = task.asked or task.error or task.id in root.inner
            if not has_begun and (before == "*" or task.node in before):
                self.held[root.ns_of(task)] = []

    def on_chain_start(self, *_: Any, metadata: Any = None, **__: Any) -> None:
        ns = (metadata or {}).get("langgraph_checkpoint_ns")
        if ns in self.held:
            raise GraphInterrupt(self.held[ns])


def _undecided(snapshot: Snapshot, decided: Collection[str]) -> Iterator[StoredTask]:
    if snapshot.checkpoint.format < 2:  # LangGraph gives these tasks new ids as it loads them.
        return
    for task in snapshot.unfinished:
        progress = snapshot.progress[task.id]
        inner = [each for head in snapshot.inner.get(task.id, ()) for each in head.walk()]
        # Without the subgraph's code, a breakpoint in it shows only as work that has not begun.
        is_stopped = bool(progress.gates) or any(
            not (each.progress[part.id].open or part.id in each.inner)
            for each in inner
            for part in each.unfinished
        )
        is_answered = any(question.interrupt.id in decided for question in progress.open)
        is_approved = is_stopped and not decided
        if (progress.open or is_stopped) and not (is_answered or is_approved or progress.error):
            yield task


# langchain logs every exception from a callback, also one that it is told to raise.
logging.getLogger("langchain_core.callbacks.manager").addFilter(
    lambda record: HeldTasks.__name__ not in record.getMessage()
)
