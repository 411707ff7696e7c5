"""Which tasks of a step nobody has decided on.

Any resume makes LangGraph run every unfinished task of the step. One that waits for an answer
would repeat all that it does before asking, and one that waits at a breakpoint would pass it.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator
from typing import Any

from pausepoint.console.backends.langgraph.checkpointers import Proxy
from pausepoint.console.backends.langgraph.staging import load, writes_by_task
from pausepoint.engine.checkpoint.threads import Breakpoints
from pausepoint.engine.constants import INTERRUPT
from pausepoint.storage.langgraph import Snapshot, StoredTask


def held_tasks(root: Snapshot, decided: Collection[str], before: Breakpoints) -> set[str]:
    """Their namespaces. `decided` has the ids of questions. With none, breakpoints are approved."""
    held = {each.ns_of(task) for each in root.walk() for task in _undecided(each, decided)}
    # An edit may have routed to a gated node beside the one that asks.
    for task in root.unfinished if decided and root.checkpoint.source == "update" else ():
        has_begun = task.asked or task.error or task.id in root.inner
        if not has_begun and (before == "*" or task.node in before):
            held.add(root.ns_of(task))
    return held


def open_interrupts(saver: Proxy, root: Snapshot, tasks: Collection[str]) -> dict[str, list[Any]]:
    """By namespace, what each of these tasks raises to go on waiting as it does."""
    found = {}
    for snapshot in root.walk():
        wanted = [task for task in snapshot.unfinished if snapshot.ns_of(task) in tasks]
        recorded = writes_by_task(load(saver, snapshot)) if wanted else {}
        for task in wanted:
            waiting = {each.interrupt.id for each in snapshot.progress[task.id].open}
            asked = dict(recorded.get(task.id, ())).get(INTERRUPT, ())
            asked = asked if isinstance(asked, list | tuple) else [asked]  # As early releases do.
            found[snapshot.ns_of(task)] = [each for each in asked if each.id in waiting]
    return found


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
