"""What an edit does to the state, and to the work that was under way on it."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from typing import Any, get_origin

from pausepoint.engine.checkpoint.records import StoredObject, TaskKey, TaskResult, Write
from pausepoint.engine.constants import MISSING, PARENT
from pausepoint.engine.errors import InvalidUpdateError
from pausepoint.engine.primitives import Send
from pausepoint.engine.proposals.calls import sent_calls
from pausepoint.engine.superstep.position import Position
from pausepoint.engine.superstep.state import State, same
from pausepoint.engine.superstep.task import Task
from pausepoint.engine.topology.schema import attributes_of, is_model


def state_after_edit(
    position: Position, writes: list[Write], ends_step: bool = False
) -> tuple[State, list[TaskResult]]:
    """Apply an edit on top of what the reviewer saw, or refuse it.

    That includes the writes of finished tasks. They are taken from those tasks, for the edited
    keys or with `ends_step` for all, so that they cannot undo the edit later, and are returned.
    A tool call's go together, since a router no longer sends a call that has its result.
    """
    edited = dict(writes)
    results: list[TaskResult] = []
    for task in position.tasks:
        if not task.writes:
            continue
        is_call = sent_calls(task.arg) and not edited.keys().isdisjoint(dict(task.writes))
        taken = dict(task.writes).keys() - {PARENT} if is_call else edited.keys()
        due = [write for write in task.writes if ends_step or write[0] in taken]
        if now := [write for write in due if write[0] != PARENT]:
            results.append((task.key, task.node.name, now))
        task.revise(writes=[w for w in task.writes if not (ends_step or w[0] in taken)])
    ticked = position.state.after((), tick=ends_step)
    seen = ticked.with_finished(write for _, _, own in results for write in own)
    try:
        state = seen.after(writes, isolate=True, tick=False)
    except (TypeError, AttributeError) as error:
        raise InvalidUpdateError(
            f"The reducer of {', '.join(map(repr, edited))} cannot take this value: {error}. "
            "Nothing was changed."
        ) from error
    _check_types(seen, state, edited)
    state.changed = dict.fromkeys((*ticked.changed, *seen.changed, *state.changed))
    return state, results


def _check_types(before: State, after: State, keys: Collection[str]) -> None:
    plan = after.plan
    is_validated = is_model(plan.state_schema)
    problems = _model_misfits(before, after, keys) if is_validated and keys else {}
    for key in keys:
        if key in after.values and not (is_validated and key in plan.state_schema.model_fields):
            typ = plan.channels[key].ValueType
            problem = _misfit(typ, after.values[key])
            if problem and not _misfit(typ, before.values.get(key, MISSING)):
                problems[key] = problem
    for key, problem in problems.items():
        what = f"key {key!r} ({plan.shape['channels'][key][2]})" if key else "the state"
        raise InvalidUpdateError(f"The edit does not fit {what}: {problem}. Nothing was changed.")


def _model_misfits(before: State, after: State, keys: Collection[str]) -> dict[str, str]:
    from pausepoint.engine.topology.typecheck import model_misfits

    model = after.plan.state_schema
    found = {k: why for k, why in model_misfits(model, after.values).items() if k in keys or not k}
    old = model_misfits(model, before.values) if found else {}
    return {key: why for key, why in found.items() if key not in old or _is_lost(before, key)}


def _is_lost(state: State, key: str) -> bool:
    return isinstance(state.values.get(key), StoredObject)


def _misfit(typ: Any, value: Any) -> str | None:
    is_plain = get_origin(typ) is None and type(value) is typ
    if value is MISSING or typ is Any or is_plain or isinstance(value, StoredObject):
        return None
    from pausepoint.engine.topology.typecheck import misfit

    return misfit(typ, value)


def match_sends(
    old: Sequence[Task], sends: Sequence[Send], before: State, after: State
) -> dict[TaskKey, Task]:
    """Which old task each Send continues, after the routers have made the Sends anew.

    One whose argument changed is other work than a task that has finished or is deep in a
    subgraph, unless all that changed is an edited key that the Send passes along whole. A tool
    call is the same work whatever state is sent with it.
    """

    def passes_along(task: Task, send: Send) -> bool:
        was, now = attributes_of(task.arg), attributes_of(send.arg)
        return (
            bool(now)
            and was.keys() <= now.keys()
            and all(
                same(was.get(key, MISSING), value)
                or key in after.plan.managed
                or (
                    same(value, after.values.get(key, MISSING))
                    and same(was.get(key, MISSING), before.values.get(key, MISSING))
                )
                for key, value in now.items()
            )
        )

    def has_same_calls(task: Task, send: Send) -> bool:
        calls = sent_calls(send.arg)
        return bool(calls) and same(calls, sent_calls(task.arg))

    rules: tuple[Callable[[Task, Send], bool], ...] = (
        lambda task, send: same(task.arg, send.arg),
        has_same_calls,
        passes_along,
        lambda task, send: not task.is_done and not _has_descended(task),
    )
    kept: dict[TaskKey, Task] = {}
    left = [task for task in old if isinstance(task.key, int)]
    for fits in rules:
        for index, send in enumerate(sends):
            if index not in kept:
                found = (t for t in left if t.node.name == send.node and fits(t, send))
                if (task := next(found, None)) is not None:
                    kept[index] = task
                    left.remove(task)
    return kept


def _has_descended(task: Task) -> bool:
    progress = task.track()
    asked_inside = any(question.ns != task.ns for question in progress.questions.values())
    return bool(task.node.subgraph or progress.gates or asked_inside)
