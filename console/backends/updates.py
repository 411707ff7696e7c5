"""An edit, a skip or an undo, worked out and checked before anything is stored."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from pausepoint.console.backends.declared import require_keys, typed_as
from pausepoint.console.backends.edits import edited
from pausepoint.console.backends.engines import Call, Runner, Update
from pausepoint.console.review.backend import Backend
from pausepoint.console.review.diff import diff_states
from pausepoint.console.review.errors import RequestError
from pausepoint.console.review.log import in_effect
from pausepoint.console.review.requests import Edit, Place, Skip, Undo
from pausepoint.console.review.values import Path, to_json
from pausepoint.console.review.views import Preview, State, ThreadView
from pausepoint.engine.constants import END, MISSING, ROOT
from pausepoint.engine.errors import suggest
from pausepoint.engine.proposals.tools import with_checked_calls
from pausepoint.engine.tuples import NamedTuple


class RequestedChange(NamedTuple):
    """What an edit, a skip or an undo asks for."""

    state: State
    pending: tuple[str, ...]
    is_branch: bool
    replaced: dict[str, Any]
    output: dict[str, Any]
    as_node: str | None
    values: Mapping[str, Any]
    """Those of `state`, in the same form as `replaced`."""

    @property
    def is_empty(self) -> bool:
        return not self.replaced and self.as_node is None

    def preview(self, values: Mapping[str, Any], then_pending: tuple[str, ...]) -> Preview:
        """From the state that it leads to."""
        touched = [*self.replaced, *self.output]
        changes = diff_states(_only(self.values, touched), _only(values, touched))
        return Preview(changes, self.pending, then_pending, self.as_node)


def would_lose(thread_id: str, what: str, advice: str) -> RequestError:
    return RequestError(
        f"On LangGraph this change to thread {thread_id!r} would lose {what}. Nothing was changed. "
        f"{advice}"
    )


def plan_update(
    backend: Backend, runner: Runner, call: Call, view: ThreadView, action: Edit | Skip | Undo
) -> tuple[Update, Preview]:
    change = _requested(
        backend,
        view,
        action,
        values_of=lambda state: runner.values(call, state.ns, state.id),
        finished_at=lambda state: runner.finished_values(call, state.ns, state.id),
        types_of=lambda state: runner.types(call, state.ns),
        tools=runner.tools(),
    )
    branch_from = change.state.id if change.is_branch else None
    update = Update(change.replaced, change.output, change.as_node, change.state.ns, branch_from)
    if change.is_empty:
        return update, change.preview({}, change.pending)
    return update, change.preview(*runner.preview(call, update))


def requested_change(
    backend: Backend, view: ThreadView, action: Edit | Skip | Undo
) -> RequestedChange:
    """In JSON types, from the stored values alone."""
    change = _requested(
        backend,
        view,
        action,
        values_of=lambda state: to_json(state.values),
        finished_at=lambda _: {},
        types_of=lambda state: dict.fromkeys(state.shape["channels"] if state.shape else (), Any),
        tools={},
    )
    shape, node = change.state.shape, change.as_node
    if shape and node not in (None, END, *shape["nodes"]):
        raise RequestError(f"The graph has no node {node!r}. {suggest(node, shape['nodes'])}")
    return change


def preview_without_graph(
    backend: Backend, view: ThreadView, action: Edit | Skip | Undo
) -> Preview:
    """A skip's output is shown as it is, before any reducer."""
    change = requested_change(backend, view, action)
    changes = diff_states(_only(change.values, [*change.replaced]), change.replaced | change.output)
    return Preview(changes, change.pending, change.pending, change.as_node, exact=False)


def _requested(
    backend: Backend,
    view: ThreadView,
    action: Edit | Skip | Undo,
    *,
    values_of: Callable[[State], Mapping[str, Any]],
    finished_at: Callable[[State], Mapping[str, Any]],
    types_of: Callable[[State], Mapping[str, Any]],
    tools: Mapping[str, Any],
) -> RequestedChange:
    if isinstance(action, Undo):
        ns, keys = _last_edit(backend, view)
        state, pending, _ = _target(backend, view, Place(ns))
        earlier = backend.get_state(view.thread_id, Place(ns, state.parent_id))
        restored = _restored({**values_of(earlier), **finished_at(earlier)}, keys)
        return RequestedChange(state, pending, False, restored, {}, None, values_of(state))
    state, pending, is_branch = _target(backend, view, action.at)
    values, types = values_of(state), types_of(state)
    require_keys(view.thread_id, (path[0] for path, _ in action.values), types)
    replaced = _replaced(values, action.values, types, tools)
    if replaced and not is_branch and (finished := _only(finished_at(state), [*replaced])):
        from pausepoint.engine.review.rebasing import rebased  # A server's console needs no engine.

        # The paths were typed for the stored values. What finished tasks added to those stays.
        replaced |= {k: rebased(values.get(k), replaced[k], now) for k, now in finished.items()}
        values = {**values, **finished}
    output, as_node = _skip(view, action, types) if isinstance(action, Skip) else ({}, None)
    return RequestedChange(state, pending, is_branch, replaced, output, as_node, values)


def _target(backend: Backend, view: ThreadView, at: Place) -> tuple[State, tuple[str, ...], bool]:
    """The state to change, what is pending there, and whether changing it starts a branch."""
    head = backend.get_state(view.thread_id, Place(at.ns)) if at.ns else view.head
    if at.checkpoint_id in (None, head.id):
        return head, head.next, False
    state = backend.get_state(view.thread_id, at)
    return state, tuple(task.node for task in state.tasks), True


def _last_edit(backend: Backend, view: ThreadView) -> tuple[str, list[str]]:
    """The namespace and the keys of the edit that made the present state."""
    for entry in in_effect(backend.decisions(view.thread_id)):
        if entry.action == "edit":
            ns = entry.details.get("ns", "")
            head = next(backend.history(view.thread_id, ns=ns), None)
            if head and head.source == "update" and head.parent_id and head.keys:
                return ns, list(head.keys)
        if entry.action in ("edit", "skip", "reject"):
            break
    raise RequestError(
        f"The last change to thread {view.thread_id!r} was not an edit, so there is nothing to "
        "undo. Nothing was changed."
    )


def _restored(earlier: Mapping[str, Any], keys: list[str]) -> dict[str, Any]:
    for key in keys:
        if key not in earlier:
            raise RequestError(
                f"{key!r} had no value before the edit, and a key cannot be emptied again. Nothing "
                "was changed. Give it another value, or branch from the checkpoint before."
            )
    return _only(earlier, keys)


def _replaced(
    values: Mapping[str, Any],
    typed: Sequence[tuple[Path, Any]],
    types: Mapping[str, Any],
    tools: Mapping[str, Any],
) -> dict[str, Any]:
    """The new value of each key that the typed parts change."""
    new = dict(values)
    for path, part in typed:
        new[path[0]] = edited(new.get(path[0], MISSING), path, part, types.get(path[0], Any))
    return {
        key: with_checked_calls(values.get(key), part, tools)
        for key, part in new.items()
        if part is not values.get(key, MISSING)
    }


def _skip(view: ThreadView, action: Skip, types: Mapping[str, Any]) -> tuple[dict[str, Any], str]:
    """A skip's output in the declared types, and its node."""
    output = action.output
    if output is None:
        output = {}
    elif ROOT in types:
        output = {ROOT: output}
    elif not isinstance(output, dict):
        raise RequestError("A node's output must be a JSON object with keys of the state.")
    require_keys(view.thread_id, output, types)
    typed = {key: typed_as(part, types.get(key, Any)) for key, part in output.items()}
    return typed, END if action.node == "END" else action.node


def _only(values: Mapping[str, Any], keys: list[str]) -> dict[str, Any]:
    return {key: values[key] for key in keys if key in values}
