"""Seeing to it that an answer reaches only the question that it was given to.

A server gives an answer to whatever the node asks under that id, and the API has no way to make
that conditional. So the node is first run without the answer, and what it asks is compared.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from pausepoint.console.backends.server.connection import Json
from pausepoint.console.backends.server.states import ServerState, ServerTask
from pausepoint.console.review.errors import UnavailableError
from pausepoint.engine.checkpoint.comparing import changed_parts
from pausepoint.engine.primitives import Interrupt
from pausepoint.engine.proposals.calls import read_calls, unanswered_calls
from pausepoint.storage.langgraph import Rewordings


def must_ask_first(head: ServerState, answers: Json) -> bool:
    """Not if every question is about tool calls that are in the state, from where they are run."""
    for state, task in head.innermost():
        stored = [call[:2] for call in unanswered_calls(state.values)]
        for asked in (each for each in task.questions if each.id in answers):
            convention, calls = read_calls(asked.value, asked.response_schema)
            is_middleware = convention in ("batched", "per call")
            if task.is_edited or not is_middleware or any(c[:2] not in stored for c in calls):
                return True
    return False


def asking_tool_nodes(head: ServerState) -> Iterator[tuple[ServerTask, int]]:
    """Each task that asks in one of several tool calls, with their number.

    The API does not say what a node is, so one is known by the name that it has by default.
    """
    for state, task in head.innermost():
        is_alone = task.node == "tools" and state.next.count(task.node) == 1
        if is_alone and task.questions and (calls := len(unanswered_calls(state.values))) > 1:
            yield task, calls


def require_one_asker(thread_id: str, head: ServerState, answers: Json) -> None:
    """A `ToolNode` runs its calls side by side, and an answer goes to the one that asks first."""
    for task, calls in asking_tool_nodes(head):
        if any(each.id in answers for each in task.questions):
            raise UnavailableError(
                f"In thread {thread_id!r}, 'tools' runs {calls} calls side by side, and a "
                "server gives an answer to whichever asks first. Nothing was run. If only one of "
                "them asks, answer with `pausepoint resume --accept-changes`."
            )


class Comparison:
    """Of the questions that were answered in `seen` with those that are open `now`."""

    def __init__(
        self, seen: ServerState, now: ServerState, answers: Json, history: Rewordings
    ) -> None:
        self.fitting: Json = {}
        """The answers that may be sent, by the ids that their questions have now."""
        self.changed: dict[str, tuple[str, Json]] = {}
        """By that id, the node and the entry of each question that has changed."""
        tasks = {task.id: task for _, task in now.innermost()}
        for _, task in seen.innermost():
            for old in (each for each in task.questions if each.id in answers):
                if (new := _successor(old, task, tasks)) is None:
                    continue
                if parts := changed_parts(old, new, history.accepted(old.id)):
                    entry = history.changed(old.id, parts, by_edit=task.is_edited)
                    self.changed[new.id] = task.node, entry | {"previous": old.value}
                else:
                    self.fitting[new.id] = answers[old.id]
        waited = {task.id for _, task in seen.innermost()}
        self.unseen = [t.node for t in tasks.values() if not t.questions and t.id not in waited]
        """The nodes that have since stopped at a breakpoint, which an answer would pass."""


def _successor(
    old: Interrupt, asker: ServerTask, tasks: Mapping[str, ServerTask]
) -> Interrupt | None:
    """After an edit a task asks under a new id."""
    if asker.is_edited:
        return next(iter(tasks[asker.id].questions), None) if asker.id in tasks else None
    return next(
        (new for task in tasks.values() for new in task.questions if new.id == old.id), None
    )
