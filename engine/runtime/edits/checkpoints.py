"""An edit as a logged checkpoint, with its effects on the subgraphs below and the root above."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace
from typing import TYPE_CHECKING

from pausepoint.engine.channels.kinds import reducer_of
from pausepoint.engine.checkpoint.namespaces import is_within
from pausepoint.engine.checkpoint.records import Source, TaskKey, TaskResult, Write
from pausepoint.engine.checkpoint.threads import Decision, DecisionKind, Gate
from pausepoint.engine.constants import (
    EDIT,
    END,
    MISSING,
    PARENT,
)
from pausepoint.engine.primitives import Overwrite
from pausepoint.engine.runtime.edits.pending import Edit, revise
from pausepoint.engine.runtime.effects import Driver, Io, Steps
from pausepoint.engine.runtime.run import Options, Run
from pausepoint.engine.runtime.state import same
from pausepoint.engine.runtime.subgraph import namespace_of, owner_of
from pausepoint.engine.runtime.task import Task
from pausepoint.engine.topology.schema import fields_of

if TYPE_CHECKING:
    from pausepoint.engine.graph.compiled import CompiledStateGraph


def apply(
    run: Run, edits: list[Edit], driver: Driver, action: DecisionKind | None = None
) -> Steps[None]:
    """Make one checkpoint of these edits."""
    revised = yield from revise(run, edits, driver)
    writes = [write for edit in edits for write in edit.writes]
    step = max(run.mark.step + 1, 0)
    old_gate = run.mark.notes.get("gate")
    pending = [task.node.name for task in run.tasks if task.writes is None]
    run.tasks = run.move_on(step, revised.kept if run.keeps_tasks else None)
    if old_gate and revised.kept:
        run.mark.notes["gate"] = old_gate
    _hold_at_breakpoints(run, revised.kept)
    decision = None
    if edits[0].author != PARENT:
        assert run.ledger is not None
        action = action or ("skip" if revised.skipped else "edit")
        authors = [edit.author for edit in edits if edit.author != EDIT]
        decision = run.ledger.decision(action, pending if action == "reject" else authors)
    edited = dict(writes)
    if decision and revised.seen is not None:
        # The saver knows only the stored values, without what finished tasks had added to them.
        before = {key: revised.seen[key] for key in edited if key in revised.seen}
        after = {key: run.frame.state.values.get(key) for key in edited}
        decision, edited = replace(decision, before=before, after=after), {}
    conclude(run, "update", decision, revised.results, edited)
    for task in run.tasks if writes and run.keeps_tasks else ():
        if task.key in revised.kept and task.writes is None:
            yield from pass_down(task, revised.kept[task.key], writes, driver, edits[0].reroutes)
    run.save_progress()


def _hold_at_breakpoints(run: Run, kept: Collection[TaskKey]) -> None:
    """An answer to an open question must not let through a gated node that an edit has added."""
    if not any(task.progress and task.progress.open for task in run.tasks):
        return
    found = run.found
    watched = found.settings.interrupt_before if found else run.graph.default_options().before
    for task in run.tasks:
        if task.key not in kept and (watched == "*" or task.node.name in watched):
            task.track().gates = [Gate("before", (task.node.name,), run.ns, run.mark.id)]


def conclude(
    run: Run,
    source: Source,
    decision: Decision | None,
    results: list[TaskResult],
    edited: Collection[str] = (),
) -> None:
    if run.parent is not None:
        _tell_root(run)
    run.checkpoint(source, run.tasks, results, exact=True, decision=decision, edited=edited)


def pass_down(
    task: Task, was: Task, writes: list[Write], driver: Driver, reroutes: bool
) -> Steps[None]:
    """A subgraph that is under way has its own copy of the keys that it shares with its parent."""
    if (graph := task.node.graph) is None or graph.checkpointer is False:
        return
    outer, shared = task.run, []
    sent, sent_before = (fields_of(each.arg) for each in (task, was))
    for key, value in writes:
        if key not in graph.plan.input_keys:
            continue
        if task.arg is not MISSING:
            if not same(sent.get(key), sent_before.get(key)):
                shared.append((key, Overwrite(sent.get(key))))
        elif reducer_of(outer.plan.channels[key]) and reducer_of(graph.plan.channels[key]):
            shared.append((key, value))
        else:
            shared.append((key, Overwrite(outer.frame.state.values.get(key))))
    if not shared:
        return
    ns, owner = namespace_of(task, graph, "0")
    run = inner_run(task, graph, ns)
    saved = yield Io(run.open_lane().load)
    if saved is not None and owner_of(saved) == owner:
        run.owner, run.keeps_tasks = owner, True
        run.restore(saved)
        yield from apply(run, [Edit(PARENT, shared, reroutes=reroutes)], driver)


def _tell_root(run: Run) -> None:
    """After an edit in a subgraph, bring up to date what its root task is waiting for."""
    assert run.parent is not None
    top = run.parent.top
    progress = top.track()
    kept = run.mark.notes.get("task_ids", ())
    going_on = [task for task in run.tasks if task.writes is None and repr(task.key) in kept]

    def survives(ns: str) -> bool:
        return not is_within(ns, run.ns) or any(is_within(ns, task.ns) for task in going_on)

    progress.questions = {k: q for k, q in progress.questions.items() if survives(q.ns)}
    progress.gates = [gate for gate in progress.gates if survives(gate.ns)]
    held = (gate for task in run.tasks if task.progress for gate in task.progress.gates)
    progress.gates += [gate for gate in held if gate.ns == run.ns]
    for question in progress.questions.values():
        question.edited = question.edited or is_within(question.ns, run.ns)
    places = [question.ns for question in progress.open] + [gate.ns for gate in progress.gates]
    if not any(is_within(ns, run.ns) for ns in places):
        names = tuple(dict.fromkeys(t.node.name for t in run.tasks if t.writes is None)) or (END,)
        run.mark.notes["gate"] = ["before", list(names), run.mark.id]
        progress.gates.append(Gate("before", names, run.ns, run.mark.id))
    progress.ready, progress.error, top.is_saved = False, None, False


def inner_run(task: Task, graph: CompiledStateGraph, ns: str) -> Run:
    run = Run(graph, task.config, Options(), task, ns)
    run.parts = task.run.parts
    return run
