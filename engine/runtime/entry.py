"""How a run begins: on new input, or from a checkpoint with a decision that is stored first."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from pausepoint.engine.checkpoint.records import CheckpointTuple, Write
from pausepoint.engine.checkpoint.tasks import Progress, Target, node_of
from pausepoint.engine.checkpoint.threads import DecisionKind, Gate
from pausepoint.engine.constants import INPUT, MISSING, ROOT, START
from pausepoint.engine.errors import EmptyInputError, GraphInterrupt, InvalidUpdateError
from pausepoint.engine.primitives import Command, Overwrite
from pausepoint.engine.runtime import checks, travel
from pausepoint.engine.runtime.config import thread_id_of
from pausepoint.engine.runtime.driver import SYNC, drive
from pausepoint.engine.runtime.edits.checkpoints import pass_down
from pausepoint.engine.runtime.edits.values import mark_edited, state_after_edit
from pausepoint.engine.runtime.ledger import Ledger
from pausepoint.engine.runtime.outputs import read_output
from pausepoint.engine.runtime.questions import match_answers
from pausepoint.engine.runtime.run import Run
from pausepoint.engine.runtime.stopping import description, position
from pausepoint.engine.runtime.subgraph import owner_of, remembered


def reads_storage(run: Run) -> bool:
    if run.parent is None:
        return run.graph.saver is not None
    # A task that is starting for the first time cannot have left a subgraph half done.
    task = run.parent
    may_have_run = task.attempt > 1 or task.mark.step == task.run.first_step
    return _is_stored(run) and (may_have_run or run.owner is not None)


def _is_stored(run: Run) -> bool:
    return bool(run.outer and run.outer.lane) and run.graph.checkpointer is not False


def begin(run: Run, input: Any) -> None:
    """Leave the run standing at the checkpoint that it goes on from."""
    if run.parent is not None:
        _begin_subgraph(run, input)
    elif (saver := run.graph.saver) is None:
        _start(run, None, input)
    else:
        ledger = run.ledger = Ledger(saver, thread_id_of(run.config), run.options.signature)
        ledger.check_revision()
        is_command = isinstance(input, Command)
        if input is None or (is_command and (ledger.found or input.resume is not MISSING)):
            _resume(run, ledger, input)
        else:
            _start_thread(run, ledger, input)


def _begin_subgraph(run: Run, input: Any) -> None:
    saved = None
    if _is_stored(run):
        lane = run.open_lane()
        saved = lane.load() if reads_storage(run) else None
        if saved is not None and owner_of(saved) != run.owner:
            run.clock.stay_above(saved.id)
            if (wanted := remembered(run, saved)) is None:
                saved, lane = None, run.open_lane()
            elif wanted is not saved:
                saved = lane.load(wanted.id)
    if saved is None or owner_of(saved) != run.owner:
        _start(run, saved, input)
    else:
        run.restore(saved)
        run.set_limit()
        checks.require_nodes(run)
        checks.require_classes(run)
        if run.handoff is not None:
            run.handoff.recall(run, saved)
        run.events.state_resumed()
    run.is_under_way = True


def check_gate(run: Run) -> None:
    """A subgraph that is entered again stays at its breakpoint until that has been approved."""
    if run.parent is not None and (noted := run.mark.notes.get("gate")):
        reason, nodes, checkpoint_id = noted
        if checkpoint_id not in run.parent.top.track().passed:
            raise GraphInterrupt(gates=[Gate(reason, tuple(nodes), run.ns, checkpoint_id)])


def _start_thread(run: Run, ledger: Ledger, input: Any) -> None:
    (level,) = travel.locate(ledger, run.config, root_only=True)
    run.open_lane(level.lane)
    _start(run, level.saved, input)
    found = ledger.found
    if superseded := found is not None and found.status == "paused":
        run.parts.append(ledger.log("supersede", found.next if found else ()))
    if run.stored_mark is not None:
        run.parts.append(ledger.record("running", **position(run), **description(run)))
    run.is_under_way = True
    if superseded:
        run.commit(durable=True)


def _start(run: Run, saved: CheckpointTuple | None, input: Any) -> None:
    run.restore(saved, with_progress=False)
    run.set_limit()
    checks.require_classes(run)
    # Whatever the durability, a retry after a crash must not take up the work that this drops.
    drops_work = bool(run.tasks)
    take_input(run, input)
    if run.lane is not None and (drops_work or not run.saves_at_exit):
        run.checkpoint("input", run.tasks, [])
    elif run.lane is not None:
        run.unstored_results = []


def take_input(run: Run, input: Any) -> None:
    """Drop any pending work, and make the input the one pending task."""
    plan, frame = run.plan, run.frame
    if isinstance(input, Command) and input.resume is not MISSING:
        raise RuntimeError(
            "Command(resume=...) needs a stored pause: compile the graph with a checkpointer, and "
            "give the answer to the outermost graph."
        )
    if input is None:
        raise EmptyInputError("There is no input, and no stored run to continue.")
    writes, goto = _read_input(run, input)
    frame.drop(frame.due())
    frame.sends, frame.causes, frame.was_wide = [], {}, False
    frame.adopt(frame.state.after(defaults(run, writes), tick=False))
    values = dict(writes)
    if goto or len(values) != len(writes) or (plan.is_root and not writes):
        frame.arm(plan.start, Command(update=writes, goto=goto))
    else:
        frame.arm(plan.start, values[ROOT] if plan.is_root else values)
    run.tasks = run.move_on(run.mark.step + 1)


def defaults(run: Run, writes: Sequence[Write]) -> list[Write]:
    """The declared default of each reduced key that has no value and is given none."""
    given = {key for key, _ in writes}
    return [
        (key, Overwrite(make()))
        for key, make in run.plan.defaults.items()
        if key not in run.frame.stored and key not in given
    ]


def _read_input(run: Run, input: Any) -> tuple[list[Write], list[Target]]:
    keys = run.plan.input_keys
    if isinstance(input, Command):
        keys = run.plan.state_keys
        if input.graph is not None:
            raise InvalidUpdateError("A Command given as input has no parent graph to go to.")
        if input.update is None and not input.goto and input.resume is MISSING:
            raise EmptyInputError("The Command is empty: give it `resume`, `update` or `goto`.")
    return read_output(run.plan, input, keys, "the input")


def _resume(run: Run, ledger: Ledger, command: Command[Any] | None) -> None:
    thread = ledger.require_thread()
    levels = travel.locate(ledger, run.config)
    run.open_lane(levels[0].lane)
    answer = MISSING if command is None else command.resume
    replaying = not travel.is_current(levels)
    asked_there = travel.first_questions(levels[-1]) if replaying else []
    if replaying:
        target = levels[-1].require()
        run.parts += [*travel.rewind(levels), ledger.log("replay", checkpoint_id=target.id)]
    run.restore(levels[0].saved)
    run.set_limit()
    run.last_step -= replaying  # The branch's first checkpoint counts as a step.
    checks.require_nodes(run)
    checks.require_classes(run)

    changed = replaying
    if command is not None:
        writes, goto = _read_input(run, command)
        if (writes or goto) and len(levels) > 1:
            raise InvalidUpdateError(
                "A Command's `update` and `goto` are for the root graph. Edit a subgraph with "
                "update_state and its config, then resume. Nothing was changed."
            )
        if writes or goto:
            _amend(run, ledger, writes, goto)
            changed = True
    action: DecisionKind | None = None
    if answer is not MISSING:
        action = "answer"
        _answer(run, ledger, answer, travel.offer(run, levels, asked_there) if replaying else None)
    elif not replaying:
        action = _approve(run, ledger)
    if changed and not replaying and thread.status == "rejected" and not run.tasks:
        run.parts.append(ledger.record("rejected", summary=thread.summary, **position(run)))
        run.commit(durable=True)
    elif action or changed:
        # Commit the decision first: if a node dies after its side effect, it is still on record.
        run.save_progress()
        past = {"answer": "answered", "retry": "retried", None: "replayed"}.get(action, "approved")
        described = description(run, thread.settings)
        summary = f"{past}, outcome unknown"
        run.parts.append(ledger.record("running", summary=summary, **position(run), **described))
        run.commit(durable=True)
        run.is_under_way = True
    run.events.state_resumed()


def _amend(run: Run, ledger: Ledger, writes: list[Write], goto: list[Target]) -> None:
    frame = run.frame
    state, results = state_after_edit(run, writes)
    frame.adopt(state)
    frame.causes = {name: [[*keys] for keys in chosen] for name, chosen in frame.causes.items()}
    frame.send_to(goto, frame.causes.setdefault(INPUT, [[], []])[0])
    if writes:
        mark_edited(run.tasks)
    decision = ledger.decision("edit", map(node_of, goto))
    run.amend("update", [*results, (INPUT, INPUT, writes)], decision=decision, edited=dict(writes))
    for task in run.tasks:
        if task.writes is None:
            drive(pass_down(task, task, writes, SYNC, reroutes=False))


def _answer(run: Run, ledger: Ledger, resume: Any, offered: travel.Offered | None) -> None:
    if offered is None:
        offered = [
            (each, task) for task in run.tasks if task.progress for each in task.progress.open
        ]
    owners = {question.interrupt.id: task for question, task in offered}
    status = ledger.require_thread().status
    pairs = match_answers(ledger.thread_id, status, [question for question, _ in offered], resume)
    for question, answer in pairs:
        task = owners[question.interrupt.id]
        progress = task.track()
        progress.questions[question.interrupt.id] = replace(question, answer=answer, edited=False)
        progress.ready, task.is_saved = True, False
    run.parts.append(
        ledger.log(
            "answer",
            (owners[question.interrupt.id].node.name for question, _ in pairs),
            before={question.interrupt.id: question.interrupt.value for question, _ in pairs},
            after={question.interrupt.id: answer for question, answer in pairs},
        )
    )


def _approve(run: Run, ledger: Ledger) -> DecisionKind | None:
    """Let through what waits for no answer. Return `None` if there is nothing to let through."""
    status = ledger.require_thread().status
    if status in ("done", "rejected"):
        return None
    for task in run.tasks:
        if status == "paused" and task.progress and task.writes is None and _release(task.progress):
            task.is_saved = False
    unfinished = [task for task in run.tasks if task.writes is None]
    going = [task.node.name for task in unfinished if not task.is_waiting()]
    if status == "paused" and unfinished and not going:
        return None
    action: DecisionKind = "approve" if status == "paused" else "retry"
    run.parts.append(ledger.log(action, (name for name in going if name != START)))
    return action


def _release(progress: Progress) -> bool:
    """Open a task's gates. A question that an edit has overtaken is asked again, if it still is."""
    overtaken = [question for question in progress.open if question.edited]
    if not (progress.gates or overtaken):
        return False
    for question in overtaken:
        del progress.questions[question.interrupt.id]
    progress.passed += [gate.checkpoint_id for gate in progress.gates]
    progress.gates, progress.ready = [], True
    return True
