"""The proposal of a run that stops: its tasks, with the code and the defaults that they get."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from time import time
from typing import Any, Final
from weakref import WeakKeyDictionary

from pausepoint.engine.checkpoint.format import Progress
from pausepoint.engine.checkpoint.proposal import Proposal
from pausepoint.engine.checkpoint.tasks import PendingTask, pending_tasks
from pausepoint.engine.checkpoint.threads import Shape, shape_at
from pausepoint.engine.persistence.recorder import Recorder
from pausepoint.engine.persistence.untracked import UntrackedFilter
from pausepoint.engine.proposals.defaults import default_digests
from pausepoint.engine.proposals.fingerprint import fingerprint
from pausepoint.engine.proposals.making import WaitingTask, make_proposal
from pausepoint.engine.proposals.reading import PendingStep, tasks_under
from pausepoint.engine.superstep.position import Position
from pausepoint.engine.topology.plan import Plan

Path = tuple[str, ...]

_NOT_BEGUN: Final = Progress()
_fingerprints: WeakKeyDictionary[Plan, dict[frozenset[Path], str]] = WeakKeyDictionary()


def propose(recorder: Recorder, tasks: Sequence[WaitingTask] | None = None) -> Proposal:
    tasks = waiting_in(recorder) if tasks is None else tasks
    plan = recorder.position.plan
    made = make_proposal(
        recorder.transaction.graph_name,
        tasks,
        since=time(),
        fingerprint=code_fingerprint(plan, (task.path for task in tasks)),
        defaults=default_digests(unset_defaults(plan.shown_shape, tasks)),
    )
    return made._replace(filled=tuple(sorted(recorder.transaction.session.filled)))


def waiting_in(recorder: Recorder) -> list[WaitingTask]:
    """The innermost tasks that wait under the root graph's position."""
    transaction = recorder.transaction

    def read(ns: str) -> PendingStep | None:
        if position := transaction.left_at.get(ns):
            return _step_at(position)
        saved = transaction.session.writer(ns).load()
        if saved is None:
            return None
        return PendingStep.of(saved, pending_tasks(saved.checkpoint, saved.pending_writes or ()))

    return tasks_under(_step_at(recorder.position), None, recorder.position.plan.shape, read)


def _step_at(position: Position) -> PendingStep:
    state, sends, untracked = (
        position.state.values,
        position.triggers.sends,
        position.plan.untracked,
    )
    if untracked:
        state = {key: value for key, value in state.items() if key not in untracked}
        # As a later call would load them, which has none of this call's untracked values.
        sends = UntrackedFilter(position.plan).targets(sends)
        UntrackedFilter(position.plan).restore(sends, {})
    tasks = [
        PendingTask(task.id, task.key, task.node.name, task.progress or _NOT_BEGUN)
        for task in position.listed()
        if not task.is_done
    ]
    return PendingStep(state, tasks, sends, position.context.marks)


def unset_defaults(shape: Shape | None, tasks: Iterable[WaitingTask]) -> dict[str, str]:
    """In words, the default of each key that these tasks find unset, by the key's path."""
    found = {}
    for path, state in {task.path[:-1]: task.state for task in tasks}.items():
        inner = shape_at(shape, path)
        for key, words in inner.get("defaults", {}).items() if inner else ():
            if key not in state:
                found["/".join((*path, key))] = words
    return found


def code_fingerprint(plan: Plan, paths: Iterable[Path]) -> str:
    known, wanted = _fingerprints.setdefault(plan, {}), frozenset(paths)
    if wanted not in known:
        known[wanted] = fingerprint(code for path in sorted(wanted) for code in _code(plan, path))
    return known[wanted]


def _code(plan: Plan, path: Path) -> Iterator[Any]:
    """The innermost node that can be found on a path, or all the nodes of a graph that it is."""
    if (node := plan.nodes.get(path[0])) is None:
        return
    if path[1:] and node.subgraph:
        yield from _code(node.subgraph.plan, path[1:])
    elif node.graph:
        yield from (each.action.source for each in node.graph.plan.nodes.values())
    else:
        yield node.action.source
    if node.handler:
        yield node.handler.action.source
