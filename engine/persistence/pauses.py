"""What a thread's record says when its run stops: why it waits, or how it failed."""

from __future__ import annotations

import os

from pausepoint.engine.checkpoint.secrets import redacted
from pausepoint.engine.checkpoint.threads import Failure, Gate
from pausepoint.engine.constants import MISSING
from pausepoint.engine.persistence.recorder import Recorder
from pausepoint.engine.proposals import summary
from pausepoint.engine.superstep.position import Position

_ENGINE = os.path.dirname(os.path.dirname(__file__)) + os.sep
_FRAMES = 40


def record_pause(recorder: Recorder, own: Gate | None = None) -> None:
    """Every pause is recorded here. `own` is the root graph's breakpoint, if it stopped at one."""
    position = recorder.position
    gate, line = _of_questions(position) or _of_breakpoints(position, own)
    recorder.transaction.pause(recorder.head, gate, line)


def _of_questions(position: Position) -> tuple[Gate, str] | None:
    tasks = position.listed()
    if not (asking := [task.node.name for task in tasks if task.open_questions]):
        return None
    questions = [
        question
        for task in tasks
        for question in (task.progress.questions.values() if task.progress else ())
        if not task.is_done or question.answer is not MISSING
    ]
    return Gate("question", tuple(dict.fromkeys(asking))), summary.of_questions(questions)


def _of_breakpoints(position: Position, own: Gate | None) -> tuple[Gate, str]:
    begun = [task.progress for task in position.listed() if task.progress and not task.is_done]
    gates = [gate for progress in begun for gate in progress.gates]
    gates = gates or [own or Gate("before", position.unfinished_nodes())]
    values, versions = position.triggers.values, position.triggers.versions
    keys = [key for key in position.plan.state_keys if key in values]
    keys.sort(key=lambda key: -versions.get(key, 0))
    return gates[0], summary.of_gates(gates, (values[key] for key in keys))


def record_failure(recorder: Recorder, error: BaseException) -> None:
    node = next((task.node.name for task in recorder.tasks if task.error is error), None)
    context = recorder.context

    def storable(text: str, limit: int) -> str:
        safe = redacted(text, context.config, context.options.context)
        return safe[:limit].encode(errors="replace").decode()

    message, trace = storable(str(error), 2000), storable(_traceback(error), 20000)
    recorder.transaction.fail(recorder.head, Failure(node, type(error).__name__, message, trace))


def _traceback(error: BaseException) -> str:
    """Without the engine's frames, so that it starts at the user's."""
    import traceback

    frames = traceback.extract_tb(error.__traceback__)
    own = [frame for frame in frames if not frame.filename.startswith(_ENGINE)]
    report = traceback.TracebackException.from_exception(error, limit=-_FRAMES)
    report.stack = traceback.StackSummary.from_list(own[-_FRAMES:])
    return "".join(report.format())
