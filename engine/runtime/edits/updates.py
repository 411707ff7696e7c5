"""`update_state`: claims a thread, makes each superstep of edits a checkpoint, and stores them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import TYPE_CHECKING, Any, TypeVar

from pausepoint.engine.checkpoint.namespaces import node_path
from pausepoint.engine.checkpoint.threads import Status
from pausepoint.engine.constants import (
    COPY,
    EDIT,
    END,
    INPUT,
    START,
    Config,
    plain_name,
)
from pausepoint.engine.errors import InvalidUpdateError, NotPausedError, suggest
from pausepoint.engine.primitives import StateUpdate
from pausepoint.engine.runtime import checks, entry, travel
from pausepoint.engine.runtime.config import thread_id_of
from pausepoint.engine.runtime.edits.checkpoints import apply, conclude, inner_run
from pausepoint.engine.runtime.edits.pending import Edit
from pausepoint.engine.runtime.effects import Driver, Io, Steps
from pausepoint.engine.runtime.ledger import Ledger
from pausepoint.engine.runtime.outputs import read_output
from pausepoint.engine.runtime.run import Options, Run, extras_of
from pausepoint.engine.runtime.stopping import description, position, waiting_details
from pausepoint.engine.runtime.subgraph import owner_of

if TYPE_CHECKING:
    from pausepoint.engine.graph.compiled import CompiledStateGraph

T = TypeVar("T")


class _AnyKey:
    def __contains__(self, _key: object) -> bool:
        return True


def update(
    graph: CompiledStateGraph,
    config: Config,
    supersteps: Sequence[Sequence[Sequence[Any]]],
    options: Options,
    driver: Driver,
    finish: Callable[[Run, Run], T],
) -> Steps[T]:
    """Prepare the edits, then call `finish` with the root's run and the edited graph's."""
    if not supersteps or not all(supersteps):
        raise ValueError("There is nothing to update: every superstep needs at least one edit.")
    root = Run(graph, config, options)
    try:
        run = yield Io(partial(_open, root))
        for updates in supersteps:
            yield from _superstep(run, [StateUpdate(*each) for each in updates], driver)
        result: T = yield Io(partial(_finish, root, run, finish))
        return result
    finally:
        if root.ledger is not None:
            root.ledger.session.release()


def _finish(root: Run, run: Run, finish: Callable[[Run, Run], T]) -> T:
    result = finish(root, run)
    assert root.ledger is not None
    root.ledger.session.release()
    return result


def store(root: Run, run: Run) -> Config:
    """Commit the edits, with the pause that the thread is now at."""
    ledger = root.ledger
    assert ledger is not None
    root.save_progress()
    found = ledger.found
    gate = found.gate if found and found.gate and found.gate.reason == "after" else None
    if gate and (gate.ns or not set(gate.nodes) <= set(root.frame.causes)):
        gate = None
    status: Status = "paused"
    details: dict[str, Any] = {}
    if root.tasks or gate:
        details = waiting_details(root, gate)
    elif found and found.status == "rejected":
        status, details = "rejected", {"summary": found.summary}
    else:
        status = "done"
    details |= description(root) if found is None else {}
    root.parts.append(ledger.record(status, **position(root), **details))
    root.commit(durable=True)
    return run.events.config_of(run.mark.id)


def _open(root: Run) -> Run:
    """Stand at the checkpoint that the config names, in whichever graph that is."""
    saver = root.graph.require_saver()
    ledger = root.ledger = Ledger(saver, thread_id_of(root.config), root.options.signature)
    ledger.check_revision()
    try:
        levels = travel.locate(ledger, root.config)
    except NotPausedError:
        if ":" in (ns := root.config["configurable"]["checkpoint_ns"]):
            raise
        return _open_memory(root, ns)
    is_current = travel.is_current(levels)
    if not is_current:
        root.parts += travel.rewind(levels, include_last=False)
    run = root
    for level, inner in zip(levels, [*levels[1:], None], strict=True):
        run.open_lane(level.lane)
        run.restore(level.saved, with_progress=is_current or inner is not None)
        run.clock.stay_above(level.head_id or "")
        run.keeps_tasks = is_current
        if level.saved is not None:
            run.metadata = extras_of(level.saved) | run.metadata
        if inner is not None and level.task is not None:
            checks.require_nodes(run)
            task = next(task for task in run.tasks if task.key == level.task.key)
            run = inner_run(task, run.graph.subgraph_at(task.node.name), inner.ns)
            run.owner = owner_of(inner.require())
    return run


def _open_memory(root: Run, ns: str) -> Run:
    """Stand at what a subgraph keeps between calls, while none is under way."""
    root.restore(root.open_lane().load())
    graph = reduce(lambda outer, name: outer.subgraph_at(name), node_path(ns), root.graph)
    run = Run(graph, root.config, Options(), ns=ns)
    run.ledger, run.parts, run.parents = root.ledger, root.parts, {"": root.mark.id}
    run.restore(run.open_lane().load(), with_progress=False)
    return run


def _superstep(run: Run, updates: list[StateUpdate], driver: Driver) -> Steps[None]:
    special = [each for each in updates if each.as_node in (END, COPY, INPUT)]
    if special and len(updates) > 1:
        raise InvalidUpdateError(f"An update as {special[0].as_node} needs a superstep of its own.")
    if updates[0].as_node == COPY:
        yield Io(partial(_copy, run))
        if follow_up := updates[0].values:
            yield from _superstep(run, [StateUpdate(*each) for each in follow_up], driver)
    elif updates[0].as_node == INPUT:
        assert run.ledger is not None
        entry.take_input(run, updates[0].values)
        conclude(run, "input", run.ledger.decision("edit"), [])
    else:
        if len(updates) > 1 and any(each.as_node is None for each in updates):
            raise InvalidUpdateError("Several updates in one superstep each need an `as_node`.")
        edits = [_read(run, each) for each in updates]
        if edits[0].author == EDIT:
            checks.require_nodes(run)
        if run.stored_mark is None:
            writes = [write for edit in edits for write in edit.writes]
            run.frame.adopt(run.frame.state.after(entry.defaults(run, writes)))
        yield from apply(run, edits, driver)
    run.keeps_tasks = True


def _read(run: Run, update: StateUpdate) -> Edit:
    plan, author = run.plan, update.as_node
    if author not in (None, END) and author not in plan.sources:
        raise InvalidUpdateError(
            f"There is no node {author!r} to update as. {suggest(author, plan.nodes)} "
            "Nothing was changed."
        )
    writes, goto = read_output(plan, update.values, _AnyKey(), "the edit")
    for key, _ in writes:
        if key not in plan.channels:
            raise InvalidUpdateError(
                f"Thread {run.thread_id!r} has no key {key!r}. {suggest(key, plan.state_keys)} "
                "Nothing was changed."
            )
        if key in plan.untracked:
            raise InvalidUpdateError(
                f"Key {key!r} is never stored, so an edit of it would be lost. Nothing was changed."
            )
    awaits_input = START in run.frame.armed
    if author is None and (run.stored_mark is None or awaits_input):
        author = START
        if awaits_input and run.keeps_tasks:
            given, _ = read_output(plan, run.frame.stored[START], plan.state_keys, "the input")
            writes = [write for write in given if write[0] not in dict(writes)] + writes
    if author is None and goto:
        raise InvalidUpdateError("An edit with `goto` needs the `as_node` that it goes on from.")
    return Edit(plain_name(author or EDIT), writes, goto, update.task_id)


def _copy(run: Run) -> None:
    """Make the checkpoint again, beside itself, with tasks that start afresh."""
    if run.stored_mark is None or run.ledger is None:
        raise InvalidUpdateError(f"Thread {run.thread_id!r} has no checkpoint to copy.")
    frame, results = run.frame, []
    if run.loaded is not None and run.loaded.id == run.mark.id:
        run.lane = run.ledger.session.writer(run.ns)
        parent = run.lane.load(run.parent_id) if run.parent_id else None
        frame.changed = dict.fromkeys((*frame.versions, *frame.stored))
        frame.seen_changed = frame.seen.copy()
        run.stored_mark.known_id = parent.id if parent else None
        if whole := run.ledger.saver.read(run.loaded.config):
            results = whole.checkpoint.get("results", [])
    run.tasks = run.move_on(run.mark.step + 1)
    conclude(run, "fork", run.ledger.decision("fork"), results)
