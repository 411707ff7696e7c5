"""Holding a decision to the rules once more, on the values that its nodes will get.

The rules have judged what is stored. A state class then fills in defaults and converts values.
"""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from pausepoint.console.backends.langgraph.transaction import Transaction
from pausepoint.engine.constants import Config
from pausepoint.engine.errors import RuleError
from pausepoint.engine.proposals.admitting import admit
from pausepoint.engine.proposals.entries import is_rule
from pausepoint.engine.proposals.making import WaitingTask
from pausepoint.engine.proposals.plain import fields_of
from pausepoint.engine.proposals.reading import waiting_tasks
from pausepoint.engine.proposals.rules import parse_rules


def require_admitted(
    transaction: Transaction, config: Config, answers: Mapping[str, Any] | None
) -> None:
    reader, reviewer = transaction.bound.reader, transaction.call.reviewer
    team, thread = reader.side_store.team, transaction.thread
    if is_rule(reviewer) or not (rules := parse_rules(team.get_rules() if team else None)):
        return
    tasks = _as_read(transaction, config, waiting_tasks(reader, thread))
    admission = admit(rules, thread, tasks, reviewer, answers=answers)
    if not admission.complete:
        raise RuleError(
            f"On the values that its nodes get, the rules ask for {admission.needed} approvals of "
            f"thread {thread.thread_id!r}. Nothing was run. Edit the state to hold those values."
        )


def _as_read(
    transaction: Transaction, config: Config, tasks: list[WaitingTask]
) -> list[WaitingTask]:
    states: dict[str, Mapping[str, Any]] = {}
    for snapshot in transaction.derived.root.walk():
        own = {each.id for each in snapshot.unfinished}
        if not (first := next((task for task in tasks if task.task_id in own), None)):
            continue
        place = transaction.bound.namespace(snapshot.checkpoint, config)
        values = place.values(transaction.saver, snapshot.checkpoint.id)
        state = {**values, **first.state}  # The tasks of one graph share the object.
        for task in snapshot.unfinished:
            node = place.graph.nodes.get(task.node)
            if node and node.mapper:
                given = {key: values[key] for key in node.channels if key in values}
                with suppress(TypeError, ValueError):  # The node will fail on it in the same way.
                    state.update(fields_of(node.mapper(given)) or {})
        states |= dict.fromkeys(own, state)
    return [task._replace(state=states.get(task.task_id, task.state)) for task in tasks]
