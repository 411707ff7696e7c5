"""Carrying out a request that has been checked, through the graph's runner."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

from pausepoint.console.backends.catalog import Catalog, Graph
from pausepoint.console.backends.declared import typed_input
from pausepoint.console.backends.engines import Call, Launch, Runner
from pausepoint.console.backends.event_loop import LocalRun
from pausepoint.console.review.backend import Backend, Receipt
from pausepoint.console.review.background import waiting_states
from pausepoint.console.review.deciding import checked_breakpoints
from pausepoint.console.review.errors import RequestError
from pausepoint.console.review.requests import (
    RUNS_NODES,
    AskAgain,
    Edit,
    Fork,
    Reject,
    Repair,
    Replay,
    Request,
    Resume,
    SetBreakpoints,
    Skip,
    Start,
    Undo,
    new_thread_id,
)
from pausepoint.console.review.runs import Run
from pausepoint.console.review.views import Preview, ThreadView
from pausepoint.engine.proposals.entries import Admission
from pausepoint.engine.proposals.tools import check_edited_calls
from pausepoint.engine.tuples import NamedTuple

if TYPE_CHECKING:
    from pausepoint.engine import RunControl


class Job(NamedTuple):
    """A request, with all that checking it has found."""

    request: Request
    view: ThreadView | None
    """None for a new thread."""
    call: Call
    graph: Graph | None = None
    """None if it is not to be carried out in this process."""
    answers: Mapping[str, Any] = {}
    admission: Admission = Admission()
    control: RunControl | None = None


def preview(backend: Backend, catalog: Catalog, job: Job) -> Preview:
    action, view = job.request.action, job.view
    pending = view.head.next if view else ()
    if isinstance(action, Replay):
        return Preview([], pending, _replayed(backend, job, action))
    if view is None or not isinstance(action, Edit | Skip | Undo):
        return Preview([], pending, pending)
    from pausepoint.console.backends.updates import plan_update, preview_without_graph

    if job.graph is None:
        return preview_without_graph(backend, view, action)
    with catalog.runner_for(job.graph, job.call) as runner:
        return plan_update(backend, runner, job.call, view, action)[1]


def execute(backend: Backend, catalog: Catalog, job: Job, keep: Callable[[Run], None]) -> Receipt:
    """Return once the decision is stored. A run goes on in the background."""
    assert job.graph is not None
    with ExitStack() as holding:
        runner = holding.enter_context(catalog.runner_for(job.graph, job.call))
        if job.request.kind not in RUNS_NODES:
            return _change(backend, runner, job)
        stream = runner.run(job.call, _launch(backend, runner, job))
        run = LocalRun(job.call.thread_id, stream, holding.pop_all().close)
    try:
        run.wait_until_accepted()
    except KeyboardInterrupt:
        run.cancel()
        keep(run)  # A node may be running, which the caller will want to wait for.
        raise
    keep(run)
    return Receipt(run.thread_id, "running", run)


def execute_to_end(backend: Backend, catalog: Catalog, job: Job) -> None:
    """Return once the thread is at rest, or raise what stopped it. Nobody watches the run."""
    assert job.graph is not None
    with catalog.runner_for(job.graph, job.call) as runner:
        if job.request.kind in RUNS_NODES:
            runner.run_to_end(job.call, _launch(backend, runner, job))
        else:
            _change(backend, runner, job)


def _launch(backend: Backend, runner: Runner, job: Job) -> Launch:
    action, launch = job.request.action, Launch(control=job.control)
    if isinstance(action, Start):
        added = checked_breakpoints(runner.name, runner.shape, action.before, action.after)
        given = typed_input(action.input, runner.types(job.call, ""), runner.shape)
        return launch._replace(input=given, added=added)
    job.call.require_withheld()
    if isinstance(action, Replay):
        _replayed(backend, job, action)
        return launch._replace(ns=action.at.ns, checkpoint_id=action.at.checkpoint_id)
    if isinstance(action, AskAgain):
        return launch._replace(ask_again=True)
    assert isinstance(action, Resume) and job.view is not None
    for question in job.view.open:
        if question.calls and question.id in job.answers:
            given = job.answers[question.id]
            check_edited_calls(question.value, question.schema, given, runner.tools())
    return launch._replace(
        answers=job.answers or None,
        single_step=action.single_step,
        # Whoever took a single step over would run on to the end.
        control=None if action.single_step else job.control,
        accept_changes=action.accept_changes,
    )


def _replayed(backend: Backend, job: Job, replay: Replay) -> tuple[str, ...]:
    """The nodes that a replay starts with."""
    assert job.view is not None
    state = backend.get_state(job.call.thread_id, replay.at)
    if not state.tasks:
        raise RequestError("Nothing comes after this checkpoint. Choose an earlier one.")
    # Either engine would take it for a resume: an approval, or at a question nothing at all.
    if state.place in {each.place for each in (job.view.head, *waiting_states(backend, job.view))}:
        raise RequestError(
            "The thread still stands at this checkpoint. Nothing was run. Resume it, or replay "
            "from an earlier one."
        )
    return tuple(task.node for task in state.tasks)


def _change(backend: Backend, runner: Runner, job: Job) -> Receipt:
    call, view = job.call, job.view
    assert view is not None
    match job.request.action:
        case Reject():
            runner.reject(call)
        case Edit() | Skip() | Undo() as action:
            from pausepoint.console.backends.updates import plan_update

            update, effect = plan_update(backend, runner, call, view, action)
            if effect.empty:
                return Receipt(view.thread_id, "unchanged")
            runner.update(call, update)
        case Fork(at, to):
            to = new_thread_id(f"{view.thread_id}-fork") if to is None else to
            if not to.strip() or backend.get_row(to):
                raise RequestError(f"The id {to!r} is blank or taken. Nothing was changed.")
            runner.fork(call, at.checkpoint_id or view.head.id, to)
            return Receipt(to, "stored")
        case SetBreakpoints(before, after):
            wanted = checked_breakpoints(runner.name, runner.shape, before, after)
            runner.set_breakpoints(call, *wanted)
        case Repair():
            runner.repair(call)
    return Receipt(view.thread_id, "stored")
