"""`update_state`: claims a thread, makes each superstep of edits a checkpoint, and stores them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar

from pausepoint.engine.checkpoint.format import marks_of, owner_of
from pausepoint.engine.checkpoint.namespaces import node_path, snapshot_config
from pausepoint.engine.checkpoint.records import Write
from pausepoint.engine.constants import COPY, EDIT, END, INPUT, START, Config, plain_name
from pausepoint.engine.drivers.effects import Driver, Io, Steps
from pausepoint.engine.errors import InvalidUpdateError, NotPausedError, suggest
from pausepoint.engine.persistence.opening import open_recorder
from pausepoint.engine.persistence.pauses import record_pause
from pausepoint.engine.persistence.recorder import Recorder, run_metadata
from pausepoint.engine.persistence.transaction import ThreadTransaction
from pausepoint.engine.primitives import StateSnapshot, StateUpdate
from pausepoint.engine.review import snapshots, travel
from pausepoint.engine.review.editor import Editor
from pausepoint.engine.review.guards import claim
from pausepoint.engine.review.passing_down import inner_context
from pausepoint.engine.review.revising import Edit
from pausepoint.engine.review.rules import refuse_bypass, refuse_skip
from pausepoint.engine.superstep.context import Options, RunContext
from pausepoint.engine.superstep.outputs import read_output
from pausepoint.engine.topology.marks import graph_at
from pausepoint.engine.topology.plan import Graph
from pausepoint.engine.tuples import NamedTuple

T = TypeVar("T")


class Opened(NamedTuple):
    root: Recorder
    editor: Editor
    """In whichever graph the config names."""


class _AnyKey:
    def __contains__(self, _key: object) -> bool:
        return True


Supersteps = Sequence[Sequence[Sequence[Any]]]


def update(context: RunContext, supersteps: Supersteps, driver: Driver) -> Steps[Config]:
    return _edit(context, supersteps, partial(claim, context), _store, driver)


def preview(context: RunContext, supersteps: Supersteps, driver: Driver) -> Steps[StateSnapshot]:
    def look(opened: Opened) -> StateSnapshot:
        return snapshots.preview(opened.editor.recorder)

    return _edit(context, supersteps, partial(claim, context, is_preview=True), look, driver)


def _edit(
    context: RunContext,
    supersteps: Supersteps,
    begin: Callable[[], ThreadTransaction],
    finish: Callable[[Opened], T],
    driver: Driver,
) -> Steps[T]:
    """Prepare the edits, then call `finish`, which stores them or only looks at the result."""
    if not supersteps or not all(supersteps):
        raise ValueError("There is nothing to update: every superstep needs at least one edit.")
    opened: Opened = yield Io(partial(_begin_and_open, context, begin, driver))
    transaction = opened.root.transaction

    def finish_and_release() -> T:
        with transaction:
            if skipped := opened.editor.skipped:
                refuse_skip(transaction, skipped)
            return finish(opened)

    try:
        for updates in supersteps:
            yield from _superstep(opened.editor, [StateUpdate(*each) for each in updates])
    except GeneratorExit:
        transaction.release()
        raise
    except BaseException:
        yield Io(transaction.release)
        raise
    result: T = yield Io(finish_and_release)
    return result


def _store(opened: Opened) -> Config:
    """Commit the edits, with the status that the thread now has."""
    root, edited = opened.root, opened.editor
    transaction, found = root.transaction, root.transaction.found
    root.record_progress()
    if found is None:
        transaction.describe(root.context)
    gate = found.gate if found and found.gate and found.gate.reason == "after" else None
    if gate and (gate.ns or not set(gate.nodes) <= set(root.position.triggers.causes)):
        gate = None
    if root.tasks or gate:
        record_pause(root, gate)
    elif found and found.status == "rejected":
        transaction.reject(root.head, found.summary)
    else:
        transaction.finish(root.head)
    transaction.commit(durable=True)
    ns, parents = edited.context.ns, edited.context.parents
    return snapshot_config(transaction.thread_id, ns, edited.position.ref.id, parents)


def _begin_and_open(
    context: RunContext, begin: Callable[[], ThreadTransaction], driver: Driver
) -> Opened:
    transaction = begin()
    try:
        if found := transaction.found:
            context = context.on_thread(found.settings)
        return _open(context, transaction, driver)
    except BaseException:
        transaction.release()
        raise


def _open(context: RunContext, transaction: ThreadTransaction, driver: Driver) -> Opened:
    try:
        levels = travel.locate(transaction, context.config)
    except NotPausedError:
        if ":" in (ns := context.config["configurable"]["checkpoint_ns"]):
            raise
        return _open_memory(context, transaction, ns, driver)
    is_current = travel.is_current(levels)
    if not is_current:
        refuse_bypass(transaction, "A branch from an earlier checkpoint")
        travel.rewind(transaction, levels, include_last=False)
    recorders = []
    for level, inner in zip(levels, [*levels[1:], None], strict=True):
        if level.saved is not None:
            context = context._replace(metadata=run_metadata(level.saved) | context.metadata)
        recorder = open_recorder(
            context,
            transaction,
            level.writer,
            level.saved,
            with_progress=is_current or inner is not None,
            head_id=level.head_id,
        )
        recorders.append(recorder)
        transaction.left_at[level.ns] = recorder.position
        if inner is not None and level.task is not None:
            # What waits inside that task is for the editor of the inner graph to check.
            recorder.require_nodes([t.node.name for t in recorder.tasks if t.key == level.task.key])
            task = next(task for task in recorder.tasks if task.key == level.task.key)
            graph = _graph_to_edit(recorders[0].context, inner.ns, marks_of(inner.saved))
            context = inner_context(context, task, graph, inner.ns, owner_of(inner.require()))
    return Opened(recorders[0], Editor(recorders[-1], driver, is_current))


def _open_memory(
    context: RunContext, transaction: ThreadTransaction, ns: str, driver: Driver
) -> Opened:
    """Stand at what a subgraph keeps between calls, while none is under way."""
    writer = transaction.session.writer("")
    root = open_recorder(context, transaction, writer, writer.load())
    writer = transaction.session.writer(ns)
    saved = writer.load()
    graph = _graph_to_edit(context, ns, marks := marks_of(saved))
    metadata = context.metadata | {"parents": {"": root.position.ref.id}}
    inner = context._replace(
        graph=graph, plan=graph.plan, options=Options(), ns=ns, metadata=metadata, marks=(*marks,)
    )
    recorder = open_recorder(inner, transaction, writer, saved, with_progress=False)
    return Opened(root, Editor(recorder, driver, is_current=False))


def _graph_to_edit(root: RunContext, ns: str, marks: list[str]) -> Graph:
    if (graph := graph_at(root.plan, node_path(ns), marks)) is None:
        raise InvalidUpdateError(
            f"The graph that runs in {'/'.join(node_path(ns))!r} cannot be told from the node's "
            "code, so it cannot be edited. Nothing was changed. Add it as a node, or have the "
            "node, its tool or its task refer to it by a global or enclosing name."
        )
    return graph


def _superstep(editor: Editor, updates: list[StateUpdate]) -> Steps[None]:
    special = [each for each in updates if each.as_node in (END, COPY, INPUT)]
    if special and len(updates) > 1:
        raise InvalidUpdateError(f"An update as {special[0].as_node} needs a superstep of its own.")
    if updates[0].as_node == COPY:
        yield Io(editor.copy)
        if follow_up := updates[0].values:
            yield from _superstep(editor, [StateUpdate(*each) for each in follow_up])
    elif updates[0].as_node == INPUT:
        editor.take_input(updates[0].values)
    else:
        yield from _apply_updates(editor, updates)
    editor.is_current = True


def _apply_updates(editor: Editor, updates: list[StateUpdate]) -> Steps[None]:
    if len(updates) > 1 and any(each.as_node is None for each in updates):
        raise InvalidUpdateError("Several updates in one superstep each need an `as_node`.")
    edits = [_read(editor, each) for each in updates]
    if editor.recorder.ref is None:
        editor.position.fill_defaults([write for edit in edits for write in edit.writes])
    return editor.apply(edits)


def _read(editor: Editor, update: StateUpdate) -> Edit:
    position, author = editor.position, update.as_node
    plan = position.plan
    if author not in (None, END) and author not in plan.sources:
        raise InvalidUpdateError(
            f"There is no node {author!r} to update as. {suggest(author, plan.nodes)} "
            "Nothing was changed."
        )
    writes, goto = read_output(plan, update.values, _AnyKey(), "the edit")
    _check_keys(editor.context, writes)
    awaits_input = START in position.triggers.armed and not plan.is_entrypoint
    if author is None and (editor.recorder.ref is None or awaits_input):
        author = plan.start.name
        if awaits_input and editor.is_current:
            input = position.triggers.values[START]
            given, _ = read_output(plan, input, plan.state_keys, "the input")
            writes = [write for write in given if write[0] not in dict(writes)] + writes
    if author is None and goto:
        raise InvalidUpdateError("An edit with `goto` needs the `as_node` that it goes on from.")
    return Edit(plain_name(author or EDIT), writes, goto, update.task_id)


def _check_keys(context: RunContext, writes: list[Write]) -> None:
    plan = context.plan
    for key, _ in writes:
        if key not in plan.channels:
            raise InvalidUpdateError(
                f"Thread {context.thread_id!r} has no key {key!r}. {suggest(key, plan.state_keys)} "
                "Nothing was changed."
            )
        if key in plan.untracked:
            raise InvalidUpdateError(
                f"Key {key!r} is never stored, so an edit of it would be lost. Nothing was changed."
            )
