"""Keeps the tasks that nobody has decided on from running.

Any resume makes LangGraph run every unfinished task of the step. One that waits for an answer
would repeat all that it does before asking, and one that waits at a subgraph's breakpoint would
pass it.
"""

from __future__ import annotations

import logging
from collections.abc import Collection, Iterator
from typing import Any

from langchain_core.callbacks import BaseCallbackHandler
from langgraph.errors import GraphInterrupt

from pausepoint.console.desk.langgraph.branches import load, writes_by_task
from pausepoint.console.desk.langgraph.savers import Relay
from pausepoint.engine.constants import INTERRUPT
from pausepoint.storage.langgraph.levels import Level
from pausepoint.storage.langgraph.tasks import Task


class HeldTasks(BaseCallbackHandler):
    """As a held task starts, this raises the pause that it was in."""

    raise_error = True
    run_inline = True

    def __init__(self, saver: Relay, root: Level, answered: Collection[str], passing: bool) -> None:
        """With `passing`, the reviewer has approved the breakpoints."""
        self.held: dict[str, list[Any]] = {}
        for level in root.walk():
            if tasks := list(_undecided(level, answered, passing)):
                recorded = writes_by_task(load(saver, level))
                for task in tasks:
                    waiting = {each.interrupt.id for each in level.progress[task.id].open}
                    asked = dict(recorded.get(task.id, ())).get(INTERRUPT, ())
                    self.held[level.ns_of(task)] = [each for each in asked if each.id in waiting]

    def on_chain_start(self, *_: Any, metadata: Any = None, **__: Any) -> None:
        ns = (metadata or {}).get("langgraph_checkpoint_ns")
        if ns in self.held:
            raise GraphInterrupt(self.held[ns])


def _undecided(level: Level, answered: Collection[str], passing: bool) -> Iterator[Task]:
    if level.stored.format < 2:  # LangGraph gives these tasks new ids as it loads them.
        return
    for task in level.unfinished:
        progress = level.progress[task.id]
        inner = [each for head in level.inner.get(task.id, ()) for each in head.walk()]
        # Without the subgraph's code, a breakpoint in it shows only as work that has not begun.
        stopped = bool(progress.gates) or any(
            not (each.progress[part.id].open or part.id in each.inner)
            for each in inner
            for part in each.unfinished
        )
        decided = any(question.interrupt.id in answered for question in progress.open)
        if (progress.open or stopped) and not (decided or progress.error or (passing and stopped)):
            yield task


# langchain logs every exception from a callback, also one that it is told to raise.
logging.getLogger("langchain_core.callbacks.manager").addFilter(
    lambda record: HeldTasks.__name__ not in record.getMessage()
)
